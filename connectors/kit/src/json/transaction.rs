//! Writes the position and the time of a change's transaction.

use plimsoll_engine::{Result, Run, Transaction};

use super::{unwritable, write};

/// Gives `,"position":...,"time":...`. It keeps the last such text, since the next change mostly has the same, or the same time.
#[derive(Debug, Default)]
pub struct TransactionFields {
    transaction: Option<Transaction>,
    text: Vec<u8>,
    time: String,
}

impl TransactionFields {
    /// The text for `transaction`.
    pub fn of(&mut self, transaction: Transaction, run: &Run) -> Result<&[u8]> {
        let last = self.transaction.replace(transaction);
        if last == Some(transaction) {
            return Ok(&self.text);
        }
        if last.is_none_or(|last| last.unix_seconds != transaction.unix_seconds) {
            let time = jiff::Timestamp::from_second(transaction.unix_seconds as i64)
                .map_err(|_| unwritable(&transaction))?;
            self.time = format!(",\"time\":\"{time}\"");
        }
        self.text.clear();
        self.text.extend_from_slice(b",\"position\":");
        write(&run.spell(transaction.end), &mut self.text);
        self.text.extend_from_slice(self.time.as_bytes());
        Ok(&self.text)
    }
}
