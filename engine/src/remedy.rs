//! A remedy: a sentence for a person, and the commands in it as data.
//!
//! The engine does not know how a job is run, so its text shows a command with `CONFIG` in place of a path. The
//! command line and the service each format the same [`Command`] in their own way.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Something that an operator can ask of a job. A table is named as `database.table`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

/// What a person can do about an error. Any text converts into one with no commands. Two are equal if their texts are.
// It is not `Display`, so that `format!` cannot turn its commands into words.
#[derive(Clone, Debug)]
pub struct Remedy {
    text: String,
    /// Each with the bytes of `text` that show it, in order.
    commands: Vec<(Range<usize>, Command)>,
}

impl Remedy {
    /// Appends words.
    #[must_use]
    pub fn text(mut self, text: impl fmt::Display) -> Self {
        self.text += &text.to_string();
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

impl<T: fmt::Display> From<T> for Remedy {
    fn from(text: T) -> Self {
        Self { text: text.to_string(), commands: Vec::new() }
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

/// Stores a remedy as two fields of its owner, for `#[serde(flatten, with = "fields")]`. `remedy` is its text or null, and
/// `commands` is left out if it has none.
pub mod fields {
    use serde::de::Error as _;
    use serde::{Deserializer, Serializer};

    use super::{Command, Deserialize, Range, Remedy, Serialize};

    #[derive(Serialize, Deserialize)]
    struct Fields {
        remedy: Option<String>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        commands: Vec<(Range<usize>, Command)>,
    }

    /// Writes the fields.
    pub fn serialize<S: Serializer>(remedy: &Option<Box<Remedy>>, to: S) -> Result<S::Ok, S::Error> {
        let (text, commands) = remedy.clone().map(|remedy| (remedy.text, remedy.commands)).unzip();
        Fields { remedy: text, commands: commands.unwrap_or_default() }.serialize(to)
    }

    /// Reads them, and fails unless the commands lie in the text, in order.
    pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<Option<Box<Remedy>>, D::Error> {
        let Fields { remedy: Some(text), commands } = Fields::deserialize(from)? else { return Ok(None) };
        let are_in_text = commands.iter().all(|(bytes, _)| text.get(bytes.clone()).is_some());
        if !are_in_text || !commands.is_sorted_by(|(first, _), (next, _)| first.end <= next.start) {
            return Err(D::Error::custom("a remedy's commands do not fit its text"));
        }
        Ok(Some(Box::new(Remedy { text, commands })))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{Error, ErrorKind, TableName};

    fn lost() -> Error {
        Error::new(ErrorKind::Source, "lost")
    }

    #[test]
    fn an_error_is_read_back_with_its_commands() {
        let name = TableName::new("shop", "or`dérs");
        for (error, advice) in [
            (lost().needing_new_copy(), Some(Command::Resync(None))),
            (lost().with_resync("run", " now"), Some(Command::Resync(None))),
            (lost().with_new_copy_of(&name, "set `a`, or"), Some(Command::Resync(Some(name.to_string())))),
            (lost().with_parking_of(&name, "make room"), Some(Command::Park(name.to_string()))),
            (lost().with_remedy("words such as `plimsoll resync CONFIG`"), None),
            (lost(), None),
        ] {
            let json = serde_json::to_value(&error).unwrap();
            let packed = rmp_serde::to_vec_named(&error).unwrap();
            assert_eq!(json["remedy"], json!(error.remedy()));
            for read in [Error::deserialize(json).unwrap(), rmp_serde::from_slice(&packed).unwrap()] {
                assert_eq!((&read, read.advice()), (&error, advice.as_ref()));
                let commands = |error: &Error| error.structured_remedy().map(|own| own.commands.clone());
                assert_eq!(commands(&read), commands(&error));
            }
        }
    }

    #[test]
    fn an_error_with_no_commands_has_three_fields() {
        for error in [lost(), lost().with_remedy("wait")] {
            let stored = json!({ "kind": "Source", "cause": "lost", "remedy": error.remedy() });
            assert_eq!(serde_json::to_value(&error).unwrap(), stored);
            assert_eq!(Error::deserialize(stored).unwrap(), error);
        }
    }

    #[test]
    fn stored_commands_must_fit_their_text() {
        let read = |ranges: &[(usize, usize)]| {
            let commands =
                ranges.iter().map(|(start, end)| json!([{ "start": start, "end": end }, "Repair"]));
            let commands = Vec::from_iter(commands);
            Error::deserialize(json!({ "kind": "Sink", "cause": "", "remedy": "éab", "commands": commands }))
        };
        read(&[(0, 2), (2, 4)]).unwrap();
        for ranges in [&[(0, 5)][..], &[(1, 3)], &[(3, 2)], &[(0, 3), (2, 4)]] {
            assert!(read(ranges).unwrap_err().to_string().contains("do not fit"), "{ranges:?}");
        }
    }

    #[test]
    fn every_command_is_formatted_and_no_other_word() {
        let error =
            lost().with_repair_of(&TableName::new("d", "t"), "keep `plimsoll resync CONFIG`, and run");
        let remedy = error.structured_remedy().unwrap().format_commands(|command| format!("{command:?}"));
        assert_eq!(
            remedy.as_str(),
            r#"keep `plimsoll resync CONFIG`, and run `Repair`, or run `Resync(Some("d.t"))`, which has it copied again"#
        );
    }
}
