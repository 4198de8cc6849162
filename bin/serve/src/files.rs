//! The small files that a node keeps for itself.

use std::fmt::Display;
use std::fs;
use std::io::{self, Write};
use std::path::Path;

use plimsoll_embed::{Error, ErrorKind, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

const FORMAT: u64 = 1;

pub(crate) fn failed(path: &Path, why: impl Display) -> Error {
    Error::new(ErrorKind::State, format!("cannot use {}: {why}", path.display()))
        .with_remedy("check its permissions and its disk")
}

/// Replaces a file durably, in one step. Only its owner can read it.
pub(crate) fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    plimsoll_private::replace_file(path, |file| file.write_all(bytes))
        .map(drop)
        .map_err(|why| failed(path, why))
}

/// Writes a record as JSON, with its format's version.
pub(crate) fn save(path: &Path, record: &impl Serialize) -> Result<()> {
    let mut record = serde_json::to_value(record).map_err(|why| failed(path, why))?;
    record["format"] = FORMAT.into();
    replace(path, record.to_string().as_bytes())
}

pub(crate) fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let text = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        text => text.map_err(|why| failed(path, why))?,
    };
    let record: Value = serde_json::from_slice(&text).map_err(|why| failed(path, why))?;
    let format = record["format"].as_u64().ok_or_else(|| failed(path, "it does not say its format"))?;
    Error::check_format(path.display(), format, FORMAT..=FORMAT)?;
    serde_json::from_value(record).map(Some).map_err(|why| failed(path, why))
}
