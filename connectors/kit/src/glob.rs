//! A glob over one name.

use globset::GlobBuilder;
use regex_automata::meta::Regex;

/// A glob whose `?` and classes each match one character, and whose braces may hold an empty choice.
#[derive(Clone, Debug)]
pub struct Glob {
    text: String,
    /// A plain name has none.
    regex: Option<Regex>,
}

impl Glob {
    /// Reads one, or says why it is not valid.
    pub fn new(text: &str) -> Result<Self, String> {
        if Self::is_literal(text) {
            return Ok(Self { text: text.to_owned(), regex: None });
        }
        let glob = GlobBuilder::new(text).backslash_escape(true).empty_alternates(true).build();
        let regex = over_characters(glob.map_err(|why| why.kind().to_string())?.regex());
        let regex = Regex::new(&regex).map_err(|_| "it is too complex".to_owned())?;
        Ok(Self { text: text.to_owned(), regex: Some(regex) })
    }

    /// The text of a glob that matches only `name`.
    pub fn escape(name: &str) -> String {
        globset::escape(name).replace('\\', "\\\\")
    }

    /// As it was written.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The one name that it matches, if that is written with no wildcard.
    pub fn literal(&self) -> Option<&str> {
        Some(self.text()).filter(|_| self.regex.is_none())
    }

    /// Whether this text has no wildcard.
    pub fn is_literal(text: &str) -> bool {
        !text.contains(['*', '?', '[', '{', '}', '\\'])
    }

    /// Whether it matches the whole of `name`.
    pub fn matches(&self, name: &str) -> bool {
        self.regex.as_ref().map_or_else(|| self.text == name, |regex| regex.is_match(name))
    }
}

/// The library is for paths, so its regex is over bytes, with `\xNN` for each that is not ASCII.
fn over_characters(regex: &str) -> String {
    let mut text = b"(?s)".to_vec();
    let mut rest = regex.trim_start_matches("(?-u)");
    while let Some(at) = rest.find('\\') {
        let byte = rest[at..].strip_prefix("\\x").and_then(|hex| u8::from_str_radix(hex.get(..2)?, 16).ok());
        text.extend(rest[..if byte.is_some() { at } else { at + 2 }].bytes().chain(byte));
        rest = &rest[at + if byte.is_some() { 4 } else { 2 }..];
    }
    text.extend(rest.bytes());
    String::from_utf8(text).expect("the bytes are those of the glob's characters")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_matches_by_characters() {
        for (glob, matched, missed) in [
            ("t?", &["ta", "tó", "t表", "t\n"][..], &["t", "tóa"][..]),
            ("t??", &["tóa"], &["tó"]),
            ("[óa-c]", &["ó", "b"], &["ò", "o"]),
            ("[а-я]*", &["заказ"], &["Заказ"]),
            ("[!ó]", &["ò", "a"], &["ó"]),
            ("users{,_old}", &["users", "users_old"], &["users_"]),
            (r"a\\xc3\?é", &[r"a\xc3?é"], &[r"a\xc3aé"]),
            (&Glob::escape(r"[é]*\{a,b}?"), &[r"[é]*\{a,b}?"], &[r"é*\a?"]),
        ] {
            let glob = Glob::new(glob).unwrap();
            matched.iter().for_each(|name| assert!(glob.matches(name), "{} misses {name}", glob.text()));
            missed.iter().for_each(|name| assert!(!glob.matches(name), "{} matches {name}", glob.text()));
        }
    }

    #[test]
    fn one_that_cannot_be_compiled_is_refused() {
        assert!(Glob::new(&format!("{}a{}", "{b,".repeat(500), "}".repeat(500))).is_err());
    }
}
