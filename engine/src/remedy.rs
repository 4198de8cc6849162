//! A remedy: a sentence for a person, and the commands in it as data.
//!
//! The engine does not know how a job is run, so its text shows a command with `CONFIG` in place of a path. The
//! command line and the service each format the same [`Command`] in their own way.
//!
//! A remedy is stored as its text. A command in stored or free text is recognised when the remedy is made from it.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Something that an operator can ask of a job. A table is named as `database.table`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Command {
    /// Copy this table again, or every table.
    Resync(Option<String>),
    /// Suspend this table.
    Park(String),
    /// Compare every table with the source, and deliver the rows that differ.
    Repair,
}

impl Command {
    /// The one table that it is for.
    pub fn table(&self) -> Option<&str> {
        match self {
            Self::Resync(table) => table.as_deref(),
            Self::Park(table) => Some(table),
            Self::Repair => None,
        }
    }

    /// The command that `text` begins with, which is in backticks.
    fn parse(text: &str) -> Option<Self> {
        let (verb, rest) = text.strip_prefix("`plimsoll ")?.split_once(" CONFIG")?;
        // A table's name may hold a backtick too, so the clause that explains the command is the surer end.
        let table = || {
            let rest = rest.strip_prefix(' ')?;
            let (table, _) = rest.split_once("`, which ").or_else(|| rest.split_once('`'))?;
            Some(table.to_owned())
        };
        match verb {
            "resync" if rest.starts_with('`') => Some(Self::Resync(None)),
            "resync" => Some(Self::Resync(Some(table()?))),
            "park" => Some(Self::Park(table()?)),
            "verify" if rest.starts_with(" --repair`") => Some(Self::Repair),
            _ => None,
        }
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Resync(None) => write!(f, "plimsoll resync CONFIG"),
            Self::Resync(Some(table)) => write!(f, "plimsoll resync CONFIG {table}"),
            Self::Park(table) => write!(f, "plimsoll park CONFIG {table}"),
            Self::Repair => write!(f, "plimsoll verify CONFIG --repair"),
        }
    }
}

/// What a person can do about an error. Two remedies are equal if their texts are.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Remedy {
    text: String,
    /// Each with the bytes of `text` that show it, in order.
    commands: Vec<(Range<usize>, Command)>,
}

impl Remedy {
    /// Appends words.
    #[must_use]
    pub fn text(mut self, text: &str) -> Self {
        self.text.push_str(text);
        self
    }

    /// Appends a command, in backticks.
    #[must_use]
    pub fn command(mut self, command: Command) -> Self {
        let start = self.text.len();
        self.text.push_str(&format!("`{command}`"));
        self.commands.push((start..self.text.len(), command));
        self
    }

    /// The whole sentence.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The command that gets the job going again: its first resync, or else the first table to park.
    pub fn advice(&self) -> Option<&Command> {
        let commands = || self.commands.iter().map(|(_, command)| command);
        let resync = commands().find(|command| matches!(command, Command::Resync(_)));
        resync.or_else(|| commands().find(|command| matches!(command, Command::Park(_))))
    }

    /// The same sentence as words alone, with each command as `format` gives it.
    #[must_use]
    pub fn format_commands(&self, format: impl Fn(&Command) -> String) -> Self {
        let mut text = self.text.clone();
        for (bytes, command) in self.commands.iter().rev() {
            text.replace_range(bytes.clone(), &format!("`{}`", format(command)));
        }
        Self { text, commands: Vec::new() }
    }
}

impl From<String> for Remedy {
    fn from(text: String) -> Self {
        let mut remedy = Self::default();
        while let Some(offset) = text[remedy.text.len()..].find('`') {
            let start = remedy.text.len();
            remedy = remedy.text(&text[start..start + offset]);
            remedy = match Command::parse(&text[start + offset..]) {
                Some(command) => remedy.command(command),
                None => remedy.text("`"),
            };
        }
        Self { text, commands: remedy.commands }
    }
}

impl From<Remedy> for String {
    fn from(remedy: Remedy) -> Self {
        remedy.text
    }
}

impl fmt::Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl PartialEq for Remedy {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Remedy {}

impl Hash for Remedy {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Error, ErrorKind, TableName};

    fn lost() -> Error {
        Error::new(ErrorKind::Source, "lost")
    }

    #[test]
    fn an_error_is_stored_as_three_fields_and_read_back_with_its_commands() {
        let name = TableName::new("shop", "or`dérs");
        for (error, advice) in [
            (lost().needing_new_copy(), Some(Command::Resync(None))),
            (lost().with_new_copy_of(&name, "set `a`, or"), Some(Command::Resync(Some(name.to_string())))),
            (lost().with_parking_of(&name, "make room"), Some(Command::Park(name.to_string()))),
            (lost().with_remedy("run `plimsoll resync CONFIG` now"), Some(Command::Resync(None))),
            (lost().with_remedy("see `plimsoll status CONFIG`, or `plimsoll park CONFIG "), None),
            (lost(), None),
        ] {
            let positional = postcard::to_stdvec(&(error.kind(), "lost", error.remedy())).unwrap();
            let named = serde_json::json!({ "kind": "Source", "cause": "lost", "remedy": error.remedy() });
            assert_eq!(postcard::to_stdvec(&error).unwrap(), positional);
            assert_eq!(serde_json::to_value(&error).unwrap(), named);
            assert_eq!(error.advice(), advice.as_ref());
            for read in [postcard::from_bytes(&positional).unwrap(), Error::deserialize(named).unwrap()] {
                assert_eq!(read, error);
                let commands = |error: &Error| error.structured_remedy().map(|own| own.commands.clone());
                assert_eq!(commands(&read), commands(&error));
            }
        }
    }

    #[test]
    fn a_table_that_is_named_like_a_command_stays_a_name() {
        let name = TableName::new("shop", "`plimsoll resync CONFIG`");
        assert_eq!(lost().with_parking_of(&name, "wait").advice(), Some(&Command::Park(name.to_string())));
    }

    #[test]
    fn every_command_is_formatted_and_no_other_word() {
        let lead = "keep `a`, run `plimsoll verify CONFIG --repair`, or";
        let error = lost().with_new_copy_of(&TableName::new("d", "t"), lead);
        let remedy = error.structured_remedy().unwrap().format_commands(|command| format!("{command:?}"));
        assert_eq!(
            remedy.as_str(),
            r#"keep `a`, run `Repair`, or run `Resync(Some("d.t"))`, which has it copied again"#
        );
    }
}
