//! Nests a value as MessagePack with field names, for `#[serde(with = "named")]`.
//!
//! Postcard goes by the order of fields, so a type that it stores could never gain a field. One that is nested can, with
//! `#[serde(default)]`.

use serde::de::{DeserializeOwned, Error as _};
use serde::ser::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Writes `value` as one string of bytes.
pub fn serialize<S: Serializer>(value: &impl Serialize, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(&rmp_serde::to_vec_named(value).map_err(S::Error::custom)?)
}

/// Reads what [`serialize`] wrote.
pub fn deserialize<'a, T: DeserializeOwned, D: Deserializer<'a>>(from: D) -> Result<T, D::Error> {
    rmp_serde::from_slice(<&[u8]>::deserialize(from)?).map_err(D::Error::custom)
}
