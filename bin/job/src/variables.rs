//! Passwords in the config: brings them in from the environment, and keeps them out of messages.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use plimsoll_embed::{Error, ErrorKind, Result};

/// Replaces each `${NAME}` in `text`, which messages call `what`.
pub(crate) fn from_environment(what: &str, text: &str) -> Result<String> {
    expand(what, text, |name| std::env::var(name).ok())
}

pub(crate) fn is_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// A value in a URL's user or password stays text, whatever it holds.
fn expand(what: &str, url: &str, lookup: impl Fn(&str) -> Option<String>) -> Result<String> {
    let mut expanded = String::new();
    let mut rest = url;
    while let Some((before, after)) = rest.split_once("${") {
        let (name, after) = after.split_once('}').filter(|(name, _)| is_name(name)).ok_or_else(|| {
            Error::new(ErrorKind::Config, format!("{what} has a ${{ that begins no variable"))
                .with_remedy("write ${NAME}, or %24 for a $ in the password")
        })?;
        let value = lookup(name).ok_or_else(|| {
            Error::new(
                ErrorKind::Config,
                format!("{what} needs the environment variable {name}, which is not set"),
            )
            .with_remedy(format_args!("export {name} before starting the job"))
        })?;
        expanded += before;
        if expanded.contains("://") && after.contains('@') {
            expanded.extend(utf8_percent_encode(&value, NON_ALPHANUMERIC));
        } else {
            expanded += &value;
        }
        rest = after;
    }
    Ok(expanded + rest)
}

/// Blanks the user and password of any URL in a message.
pub(crate) fn hide_passwords(message: &str) -> String {
    match message.split_once("://").and_then(|(before, rest)| Some((before, rest.rsplit_once('@')?.1))) {
        Some((before, after)) => format!("{before}://***@{after}"),
        None => message.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lookup(name: &str) -> Option<String> {
        let values =
            [("PASSWORD", "p@/#%41${X}"), ("HOST", "localhost:3307"), ("URL", "mysql://a:b%40@localhost")];
        values.iter().find(|(known, _)| *known == name).map(|(_, value)| value.to_string())
    }

    #[test]
    fn a_password_stays_text_and_other_parts_stay_url() {
        let expanded = expand("it", "mysql://cdc:${PASSWORD}@${HOST}", lookup).unwrap();
        assert_eq!(expanded, "mysql://cdc:p%40%2F%23%2541%24%7BX%7D@localhost:3307");
        assert_eq!(expand("it", "${URL}", lookup).unwrap(), "mysql://a:b%40@localhost");
    }

    #[test]
    fn a_missing_variable_is_named_and_a_stray_brace_is_not_echoed() {
        assert!(expand("it", "mysql://cdc:${NOPE}@localhost", lookup).unwrap_err().cause().contains("NOPE"));
        assert!(
            !expand("it", "mysql://cdc:${se-cret}@localhost", lookup)
                .unwrap_err()
                .to_string()
                .contains("se-cret")
        );
    }
}
