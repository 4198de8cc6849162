//! Masks the secrets of a config that the service shows, and puts them back into one that it is sent.

use std::ops::Range;

use plimsoll_embed::{Error, ErrorKind, Result};
use toml::{Table, Value};

const MASK: &str = "***";
/// The keys beside `url` that say where a password is sent, and how.
const WAYS: [&str; 3] = ["tls", "brokers", "sasl"];
/// A path is among them since it may be a URL that was put there by mistake.
const SECRET_KEYS: [(&str, &str); 4] =
    [("source", "url"), ("sink", "url"), ("sink", "path"), ("columns", "mask_key")];

/// The name, if `text` is one `${NAME}`.
pub(super) fn variable(text: &str) -> Option<&str> {
    let name = text.trim().strip_prefix("${")?.strip_suffix('}')?;
    crate::variables::is_name(name).then_some(name)
}

pub(super) fn password_of(url: &str) -> Option<Range<usize>> {
    let (before_host, _) = url.rsplit_once('@')?;
    // The first colon is the scheme's.
    let (colon, _) = before_host.match_indices(':').nth(1)?;
    Some(colon + 1..before_host.len())
}

fn secret_of(key: &str, value: &str) -> Option<Range<usize>> {
    let range = if key == "mask_key" { 0..value.len() } else { password_of(value)? };
    variable(&value[range.clone()]).is_none().then_some(range)
}

fn masked(key: &str, value: &str) -> String {
    let mut value = value.to_owned();
    secret_of(key, &value).into_iter().for_each(|range| value.replace_range(range, MASK));
    value
}

fn text_at<'a>(config: &'a mut Table, table: &str, key: &str) -> Option<&'a mut String> {
    match config.get_mut(table)?.get_mut(key)? {
        Value::String(text) => Some(text),
        _ => None,
    }
}

/// A valid config, written afresh: a comment may hold a password too.
pub fn mask(text: &str) -> String {
    let mut config: Table = text.parse().unwrap_or_default();
    for (table, key) in SECRET_KEYS {
        text_at(&mut config, table, key).into_iter().for_each(|value| *value = masked(key, value));
    }
    config.to_string()
}

/// Fills each mask of `text` from the `stored` config. A password goes only with the rest of its own URL.
pub fn unmask(text: &str, stored: Option<&str>) -> Result<String> {
    let Ok(mut config) = text.parse::<Table>() else { return Ok(text.to_owned()) };
    let (mut stored, mut has_masks): (Table, _) = (stored.unwrap_or("").parse().unwrap_or_default(), false);
    for (table, key) in SECRET_KEYS {
        let setting = |config: &Table, key| config.get(table)?.get(key).cloned();
        let goes_alike = WAYS.iter().all(|way| setting(&config, way) == setting(&stored, way));
        let Some(value) = text_at(&mut config, table, key) else { continue };
        if secret_of(key, value).is_some_and(|range| value[range] == *MASK) {
            let old = text_at(&mut stored, table, key).filter(|old| goes_alike && masked(key, old) == *value);
            let old = old.ok_or_else(|| {
                let cause =
                    format!("{table}.{key} has {MASK}, but no secret is stored for the same address and TLS");
                Error::new(ErrorKind::Config, cause).with_remedy("write the secret out in place of the mask")
            })?;
            value.clone_from(old);
            has_masks = true;
        }
    }
    Ok(if has_masks { config.to_string() } else { text.to_owned() })
}

/// Whether two configs differ only in how they are written.
pub fn is_same(one: &str, other: &str) -> bool {
    one.parse::<Table>().is_ok_and(|one| other.parse() == Ok(one))
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFIG: &str = "\u{feff}# was secret0\r\n[source]\nurl = 'mysql://cdc:se@c:ret1@db:1'\n\
        [sink]\nurl = 'redis://:secret2@[::1]:2'\n[columns]\nmask_key = 'secret3'";

    #[test]
    fn a_masked_config_comes_back_whole() {
        let shown = mask(CONFIG);
        assert!(!shown.contains("ret") && shown.contains("mysql://cdc:***@db:1"), "{shown}");
        assert!(is_same(&unmask(&shown, Some(CONFIG)).unwrap(), CONFIG));
        assert!(mask("[source]\nurl = 'mysql://cdc:${A}@db'").contains("${A}"));
        assert!(mask("[sink]\npath = 'mysql://to:secret@db'").contains("to:***@db"));
    }

    #[test]
    fn a_password_does_not_follow_a_changed_url() {
        for (old, new) in [
            ("db:1", "other:1"),
            ("cdc", "root"),
            ("redis:", "rediss:"),
            ("[sink]", "[sink]\nbrokers = ['b']"),
        ] {
            unmask(&mask(CONFIG).replace(old, new), Some(CONFIG)).unwrap_err();
        }
        unmask(&mask(CONFIG), None).unwrap_err();
    }
}
