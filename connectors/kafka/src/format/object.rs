//! A row as a record has it: a JSON object whose values stay as they are written.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

use super::quoted;

#[derive(Clone, Default)]
pub(crate) struct Object<'a>(pub(crate) Vec<(Cow<'a, str>, &'a RawValue)>);

#[derive(Deserialize)]
pub(super) struct Text<'a>(#[serde(borrow)] pub(super) Cow<'a, str>);

impl<'a> Object<'a> {
    pub(crate) fn parse(text: &'a str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(own, _)| own == name)
    }

    /// A field that is absent is NULL, as it is for consumers.
    pub(crate) fn get(&self, name: &str) -> &'a RawValue {
        self.0.iter().find(|(own, _)| own == name).map_or(RawValue::NULL, |(_, value)| value)
    }

    /// The same, for a field that is likely to be at this place.
    pub(super) fn get_near(&self, index: usize, name: &str) -> &'a RawValue {
        self.0.get(index).filter(|(own, _)| own == name).map_or_else(|| self.get(name), |(_, value)| value)
    }

    /// What it has in each field in which `other` differs.
    pub(crate) fn differences(&self, other: &Self) -> Self {
        let differs = |(index, (name, value)): &(usize, &(Cow<'_, str>, &RawValue))| {
            other.get_near(*index, name).get() != value.get()
        };
        let own = self.0.iter().enumerate().filter(differs).map(|(_, field)| field.clone());
        let added = other.0.iter().filter(|(name, value)| value.get() != "null" && !self.has(name));
        Self(own.chain(added.map(|(name, _)| (name.clone(), RawValue::NULL))).collect())
    }

    /// It, with the fields of `other` in place of its own.
    pub(super) fn overlaid_with(&self, other: &Self) -> Self {
        let kept = self.0.iter().filter(|(name, _)| !other.has(name));
        Self(kept.chain(&other.0).cloned().collect())
    }

    /// The same text for any two that a consumer takes for the same row.
    pub(crate) fn identity(mut self) -> String {
        self.0.retain(|(_, value)| value.get() != "null");
        self.0.sort_by(|own, other| own.0.cmp(&other.0));
        self.to_string()
    }
}

impl fmt::Display for Object<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fields = Vec::from_iter(self.0.iter().map(|(name, value)| format!("{}:{value}", quoted(name))));
        write!(f, "{{{}}}", fields.join(","))
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Object<'a> {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self::default())
    }
}

impl<'de: 'a, 'a> Visitor<'de> for Object<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a row")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some((Text(name), value)) = map.next_entry()? {
            self.0.push((name, value));
        }
        Ok(self)
    }
}
