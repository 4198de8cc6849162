//! The labels of an ENUM or a SET. Rows hold only their numbers.

use plimsoll_engine::source::RowWriter;
use plimsoll_engine::{ErrorKind, Result, Value};
use serde::{Deserialize, Serialize};

use crate::reader::DecodeError;
use crate::server::Link;

/// Each label in order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Labels(Vec<Label>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Label {
    text: String,
    /// The catalog writes `?` for a character beyond U+FFFF, so a label with one may really be another.
    #[serde(rename = "doubtful")]
    is_uncertain: bool,
}

impl Labels {
    pub(super) fn new(labels: Vec<String>) -> Self {
        Self(labels.into_iter().map(|text| Label { is_uncertain: text.contains('?'), text }).collect())
    }

    pub(super) fn has_uncertain(&self) -> bool {
        self.0.iter().any(|label| label.is_uncertain)
    }

    /// For a character set whose every character the catalog can show.
    pub(super) fn trust_catalog(&mut self) {
        self.0.iter_mut().for_each(|label| label.is_uncertain = false);
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// Takes each uncertain label from a row that has it, if there is one. `column` and `table` are quoted.
    pub(super) async fn learn(
        &mut self,
        link: &mut Link,
        is_set: bool,
        is_binary: bool,
        column: &str,
        table: &str,
    ) -> Result<()> {
        let number = format!("CAST({column} AS UNSIGNED)");
        // Converting would turn bytes that are not UTF-8 into `?`.
        let text = if is_binary { column.to_owned() } else { format!("CONVERT({column} USING utf8mb4)") };
        for index in 0..self.0.len() {
            if !self.0[index].is_uncertain {
                continue;
            }
            let has_it = match is_set {
                true => format!("{number} >> {index} & 1"),
                false => format!("{number} = {}", index + 1),
            };
            let sql = format!("SELECT {number}, {text} FROM {table} WHERE {has_it} LIMIT 1");
            // The server's table may be ahead of this schema, and may have lost the column or changed its labels.
            let found = match link.rows::<(u64, Vec<u8>)>("reading a label", &sql).await {
                Err(error) if error.kind() == ErrorKind::Source => return Ok(()),
                found => found?.pop(),
            };
            let Some((bits, text)) = found else { continue };
            // Members are listed in order. Counting from the end is not upset by an empty first one.
            let found = match is_set {
                true => text.rsplit(|&byte| byte == b',').nth((bits >> index).count_ones() as usize - 1),
                false => Some(&text[..]),
            };
            if let Some(found) = found.and_then(|found| str::from_utf8(found).ok())
                && is_shown_as(found, &self.0[index].text)
            {
                self.0[index] = Label { text: found.to_owned(), is_uncertain: false };
            }
        }
        Ok(())
    }

    #[inline]
    fn label(&self, index: usize, in_key: bool) -> Result<&str, DecodeError> {
        let label = self.0.get(index).ok_or(DecodeError::Malformed)?;
        if label.is_uncertain {
            return Err(DecodeError::UnknownLabel);
        }
        if in_key && self.index_of(&label.text) != Some(index) {
            return Err(DecodeError::AmbiguousKey);
        }
        Ok(&label.text)
    }

    fn index_of(&self, text: &str) -> Option<usize> {
        self.0.iter().position(|label| !label.is_uncertain && label.text == text)
    }

    /// Appends an ENUM value. Number 0 is what the server stores for a label that it refused.
    #[inline]
    pub(crate) fn push_one(
        &self,
        number: u64,
        in_key: bool,
        row: &mut RowWriter<'_>,
    ) -> Result<(), DecodeError> {
        row.push(Value::Text(match number.checked_sub(1) {
            Some(index) => self.label(index as usize, in_key)?,
            None if in_key && self.index_of("").is_some() => return Err(DecodeError::AmbiguousKey),
            None => "",
        }));
        Ok(())
    }

    /// Appends a SET value.
    pub(crate) fn push_many(
        &self,
        bits: u64,
        in_key: bool,
        row: &mut RowWriter<'_>,
    ) -> Result<(), DecodeError> {
        row.text_with(|out| {
            let start = out.len();
            for index in (0..64).filter(|index| bits >> index & 1 == 1) {
                let label = self.label(index, in_key)?;
                if in_key && label.is_empty() {
                    return Err(DecodeError::AmbiguousKey);
                }
                // Like the server, this writes no comma after an empty first label.
                if out.len() > start {
                    out.push(b',');
                }
                out.extend_from_slice(label.as_bytes());
            }
            Ok(())
        })
    }

    /// The number of an ENUM value.
    pub(crate) fn number(&self, text: &str) -> Option<u64> {
        self.index_of(text).map(|index| index as u64 + 1).or(text.is_empty().then_some(0))
    }

    /// The bits of a SET value.
    pub(crate) fn bits(&self, text: &str) -> Option<u64> {
        text.split_terminator(',').try_fold(0, |bits, label| Some(bits | 1 << self.index_of(label)?))
    }
}

/// Whether the catalog could show `label` as `shown`, in which question marks stand for what it cannot encode.
fn is_shown_as(label: &str, shown: &str) -> bool {
    let plain = |char: &char| *char != '?' && char.len_utf8() < 4;
    label.chars().filter(plain).eq(shown.chars().filter(plain))
}
