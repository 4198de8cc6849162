//! The labels of an ENUM or a SET. Rows hold only their numbers.

use plimsoll_engine::source::RowWriter;
use plimsoll_engine::{Result, Value};

use crate::reader::Flaw;
use crate::server::Link;

/// Each label in order, or `None` where it is not known.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Labels(Vec<Option<String>>);

impl Labels {
    pub(super) fn new(labels: Vec<String>) -> Self {
        Self(labels.into_iter().map(Some).collect())
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// The catalog writes `?` for a character beyond U+FFFF, so a label with one is taken from a row instead.
    /// `column` and `table` are quoted.
    pub(super) async fn learn(
        &mut self,
        link: &mut Link,
        is_set: bool,
        column: &str,
        table: &str,
    ) -> Result<()> {
        for (place, label) in
            self.0.iter_mut().enumerate().filter(|(_, label)| label.iter().any(|l| l.contains('?')))
        {
            let number = format!("CAST({column} AS UNSIGNED)");
            let text = format!("CONVERT({column} USING utf8mb4)");
            let sql = match is_set {
                // The members of a SET are listed in order, so count those up to this one.
                true => format!(
                    "SELECT SUBSTRING_INDEX(SUBSTRING_INDEX({text}, ',', BIT_COUNT({number} << {})), ',', -1) \
                     FROM {table} WHERE {number} >> {place} & 1 LIMIT 1",
                    63 - place
                ),
                false => format!("SELECT {text} FROM {table} WHERE {number} = {} LIMIT 1", place + 1),
            };
            *label = link.rows("reading a label", &sql).await?.pop();
        }
        Ok(())
    }

    fn label(&self, place: usize, in_key: bool) -> Result<&str, Flaw> {
        let label = self.0.get(place).ok_or(Flaw::Malformed)?.as_deref().ok_or(Flaw::UnknownLabel)?;
        if in_key && self.place(label) != Some(place) {
            return Err(Flaw::AmbiguousKey);
        }
        Ok(label)
    }

    fn place(&self, label: &str) -> Option<usize> {
        self.0.iter().position(|known| known.as_deref() == Some(label))
    }

    /// Appends an ENUM value. Number 0 is what the server stores for a label that it refused.
    #[inline]
    pub(crate) fn push_one(&self, number: u64, in_key: bool, row: &mut RowWriter<'_>) -> Result<(), Flaw> {
        row.push(Value::Text(match number.checked_sub(1) {
            Some(place) => self.label(place as usize, in_key)?,
            None if in_key && self.place("").is_some() => return Err(Flaw::AmbiguousKey),
            None => "",
        }));
        Ok(())
    }

    /// Appends a SET value.
    pub(crate) fn push_many(&self, bits: u64, in_key: bool, row: &mut RowWriter<'_>) -> Result<(), Flaw> {
        row.text_with(|out| {
            let start = out.len();
            for place in (0..64).filter(|place| bits >> place & 1 == 1) {
                let label = self.label(place, in_key)?;
                if in_key && label.is_empty() {
                    return Err(Flaw::AmbiguousKey);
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
        self.place(text).map(|place| place as u64 + 1).or(text.is_empty().then_some(0))
    }

    /// The bits of a SET value.
    pub(crate) fn bits(&self, text: &str) -> Option<u64> {
        text.split_terminator(',').try_fold(0, |bits, label| Some(bits | 1 << self.place(label)?))
    }
}
