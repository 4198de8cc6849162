//! Writes the position and the time of a change's transaction.

use plimsoll_engine::{Result, Run, Transaction};

use super::{unwritable, write};

/// Gives `,"position":...,"time":...`. It keeps the last such text, since the next mostly differs only in its offset.
#[derive(Debug, Default)]
pub struct TransactionFields {
    transaction: Option<Transaction>,
    text: Vec<u8>,
    /// Where the offset begins in `text`, and what follows it.
    offset_at: usize,
    after_offset: String,
}

impl TransactionFields {
    /// The text for `transaction`.
    pub fn of(&mut self, transaction: Transaction, run: &Run) -> Result<&[u8]> {
        let last = self.transaction.replace(transaction);
        if last == Some(transaction) {
            return Ok(&self.text);
        }
        if last.is_none_or(|last| last.end.file != transaction.end.file) {
            self.text = b",\"position\":".to_vec();
            write(&run.spell(transaction.end), &mut self.text);
            self.offset_at =
                self.text.iter().rposition(|byte| *byte == b':').expect("a position has an offset") + 1;
        }
        if last.is_none_or(|last| last.unix_seconds != transaction.unix_seconds) {
            let time = jiff::Timestamp::from_second(transaction.unix_seconds as i64)
                .map_err(|_| unwritable(&transaction))?;
            self.after_offset = format!("\",\"time\":\"{time}\"");
        }
        self.text.truncate(self.offset_at);
        self.text.extend_from_slice(itoa::Buffer::new().format(transaction.end.offset).as_bytes());
        self.text.extend_from_slice(self.after_offset.as_bytes());
        Ok(&self.text)
    }
}
