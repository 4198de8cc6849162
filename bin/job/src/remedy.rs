//! Formats the commands of a remedy: as a shell takes them, or as calls of the service's API.

use std::path::Path;

pub use plimsoll_engine::remedy::{Command, Remedy};

/// `plimsoll VERB CONFIG [WORD]`, fit to paste into a shell.
pub fn command_line(verb: &str, config: &Path, last: Option<&str>) -> String {
    let config = config.to_string_lossy();
    let words = ["plimsoll", verb, &config].into_iter().chain(last);
    Vec::from_iter(words.map(|word| shlex::try_quote(word).unwrap_or_default())).join(" ")
}

/// The command for the job whose config is at `config`.
pub fn for_shell(command: &Command, config: &Path) -> String {
    match command {
        Command::Resync(table) => command_line("resync", config, table.as_deref()),
        Command::Park(table) => command_line("park", config, Some(table)),
        Command::Repair => command_line("verify", config, Some("--repair")),
    }
}

/// The command for the service's job of this name.
pub fn for_api(command: &Command, job: &str) -> String {
    let route = match command {
        Command::Resync(_) => "resync",
        Command::Park(_) => "park",
        Command::Repair => "repair",
    };
    let body = command.table().map(|table| format!(" {}", serde_json::json!({ "tables": [table] })));
    format!("POST /api/jobs/{job}/{route}{}", body.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &str = "shop.or`ders\"; $x";

    #[test]
    fn a_shell_reads_a_command_back_word_for_word() {
        for (command, words) in [
            (Command::Resync(None), &["plimsoll", "resync", "my jobs/a.toml"][..]),
            (Command::Resync(Some(TABLE.to_owned())), &["plimsoll", "resync", "my jobs/a.toml", TABLE]),
            (Command::Park(TABLE.to_owned()), &["plimsoll", "park", "my jobs/a.toml", TABLE]),
            (Command::Repair, &["plimsoll", "verify", "my jobs/a.toml", "--repair"]),
        ] {
            assert_eq!(shlex::split(&for_shell(&command, Path::new("my jobs/a.toml"))).unwrap(), words);
        }
    }

    #[test]
    fn the_api_takes_a_table_as_json() {
        assert_eq!(for_api(&Command::Repair, "a"), "POST /api/jobs/a/repair");
        assert_eq!(
            for_api(&Command::Park(TABLE.to_owned()), "a"),
            r#"POST /api/jobs/a/park {"tables":["shop.or`ders\"; $x"]}"#
        );
    }
}
