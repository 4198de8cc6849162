//! Writes names and text into SQL so that they stay names and text, and splits the server's SQL into tokens.

use std::mem::take;
use std::ops::RangeInclusive;

pub(crate) use plimsoll_mysql_client::quote::{name, table};

/// A binary string.
pub(crate) fn bytes(bytes: &[u8]) -> String {
    format!("X'{}'", hex::encode(bytes))
}

pub(crate) fn text(text: &str) -> String {
    format!("_utf8mb4 {}", bytes(text.as_bytes()))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Token<'a> {
    /// A keyword, a bare name or a number.
    Word(&'a [u8]),
    /// What stood in backticks, in double quotes under ANSI_QUOTES, or beside the dot of a qualified name.
    Name(Vec<u8>),
    /// What stood in other quotes, with its escapes undone.
    Text(Vec<u8>),
    Symbol(u8),
}

impl Token<'_> {
    pub(crate) fn is(&self, keyword: &str) -> bool {
        matches!(self, Self::Word(word) if word.eq_ignore_ascii_case(keyword.as_bytes()))
    }
}

/// What changes how a statement splits into tokens.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Mode {
    pub(crate) ansi_quotes: bool,
    pub(crate) no_backslash_escapes: bool,
    /// Whether a name may stand in square brackets, as under MariaDB's MSSQL mode.
    pub(crate) brackets: bool,
    /// Whether `/*M! ... */` is a comment like any other, as it is to MySQL.
    pub(crate) skips_mariadb_comments: bool,
    /// The bytes that begin a character whose second byte may look like a backslash or a backtick.
    pub(crate) lead_bytes: &'static [RangeInclusive<u8>],
}

/// The tokens of a statement. Comments are dropped, but for the versioned ones, whose contents the server runs. One
/// that it does not run it turns into a plain comment before it logs the statement.
pub(crate) fn tokens(text: &[u8], mode: Mode) -> Tokens<'_> {
    Tokens { rest: text, mode, in_versioned: false, before_dot: false, after_dot: false }
}

#[derive(Clone, Debug)]
pub(crate) struct Tokens<'a> {
    rest: &'a [u8],
    mode: Mode,
    in_versioned: bool,
    /// A word on either side of the dot in `a.b` is a name, even if it is spelled like a keyword or a number.
    before_dot: bool,
    after_dot: bool,
}

impl<'a> Iterator for Tokens<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        let before_dot = take(&mut self.before_dot);
        let after_dot = take(&mut self.after_dot);
        self.skip_blanks();
        Some(match *self.rest {
            [] => return None,
            [b'`', ..] => Token::Name(self.quoted(false)),
            [b'[', ..] if self.mode.brackets => Token::Name(self.quoted(false)),
            [b'"', ..] if self.mode.ansi_quotes => Token::Name(self.quoted(false)),
            [b'"' | b'\'', ..] => Token::Text(self.quoted(!self.mode.no_backslash_escapes)),
            [b'.', next, ..] if is_word_byte(next) && (before_dot || !next.is_ascii_digit()) => {
                self.after_dot = true;
                self.rest = &self.rest[1..];
                Token::Symbol(b'.')
            }
            [b'.', b'0'..=b'9', ..] => Token::Word(self.rest.split_off(..number_length(self.rest))?),
            [first, ..] if is_word_byte(first) => self.word(after_dot)?,
            _ => Token::Symbol(*self.rest.split_off_first()?),
        })
    }
}

impl<'a> Tokens<'a> {
    fn skip_blanks(&mut self) {
        loop {
            self.rest = match self.rest {
                [space, after @ ..] if *space <= b' ' => after,
                [b'/', b'*', b'M', b'!', after @ ..] if self.mode.skips_mariadb_comments => {
                    skip_past(after, b"*/")
                }
                [b'/', b'*', b'!', after @ ..] | [b'/', b'*', b'M', b'!', after @ ..] => {
                    self.in_versioned = true;
                    let digits = count_digits(after);
                    &after[if digits < 5 { 0 } else { digits.min(6) }..]
                }
                [b'*', b'/', after @ ..] if take(&mut self.in_versioned) => after,
                [b'/', b'*', after @ ..] => skip_past(after, b"*/"),
                [b'#', ..] | [b'-', b'-'] | [b'-', b'-', ..=b' ' | 0x7f, ..] => skip_past(self.rest, b"\n"),
                _ => return,
            };
        }
    }

    fn word(&mut self, after_dot: bool) -> Option<Token<'a>> {
        let mut length = 0;
        while self.rest.get(length).is_some_and(|&byte| is_word_byte(byte)) {
            length += self.char_bytes(&self.rest[length..]);
        }
        if !after_dot && self.rest[0].is_ascii_digit() && number_length(self.rest) >= length {
            return self.rest.split_off(..number_length(self.rest)).map(Token::Word);
        }
        let word = self.rest.split_off(..length)?;
        self.before_dot = matches!(*self.rest, [b'.', next, ..] if is_word_byte(next));
        Some(if after_dot || self.before_dot { Token::Name(word.to_vec()) } else { Token::Word(word) })
    }

    /// How many bytes at the start of `text` must be taken together.
    fn char_bytes(&self, text: &[u8]) -> usize {
        match text {
            [lead, 0x40..=0xff, ..] if self.mode.lead_bytes.iter().any(|range| range.contains(lead)) => 2,
            _ => 1,
        }
    }

    fn quoted(&mut self, backslash_escapes: bool) -> Vec<u8> {
        let quote = self.rest.split_off_first().map(|&open| if open == b'[' { b']' } else { open });
        let mut contents = Vec::new();
        while let Some(char) = self.rest.split_off(..self.char_bytes(self.rest)) {
            match *char {
                [byte] if Some(byte) == quote => {
                    if self.rest.first() != Some(&byte) {
                        break;
                    }
                    contents.extend(self.rest.split_off_first());
                }
                [b'\\'] if backslash_escapes => match self.rest.split_off_first() {
                    Some(b'0') => contents.push(0),
                    Some(b'n') => contents.push(b'\n'),
                    Some(b'r') => contents.push(b'\r'),
                    Some(b't') => contents.push(b'\t'),
                    Some(b'b') => contents.push(8),
                    Some(b'Z') => contents.push(26),
                    // These two keep their backslash, for the sake of LIKE.
                    Some(&wildcard @ (b'%' | b'_')) => contents.extend([b'\\', wildcard]),
                    other => contents.extend(other),
                },
                _ => contents.extend(char),
            }
        }
        contents
    }
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

fn count_digits(text: &[u8]) -> usize {
    text.iter().take_while(|byte| byte.is_ascii_digit()).count()
}

/// The length of the digits, fraction and exponent that `text` begins with.
fn number_length(text: &[u8]) -> usize {
    let mut length = count_digits(text);
    if text.get(length) == Some(&b'.') {
        length += 1 + count_digits(&text[length + 1..]);
    }
    match &text[length..] {
        [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => length + 2 + count_digits(&text[length + 2..]),
        [b'e' | b'E', b'0'..=b'9', ..] => length + 1 + count_digits(&text[length + 1..]),
        _ => length,
    }
}

fn skip_past<'a>(text: &'a [u8], end: &[u8]) -> &'a [u8] {
    text.windows(end.len()).position(|window| window == end).map_or(&[], |index| &text[index + end.len()..])
}

#[cfg(test)]
mod tests {
    use plimsoll_engine::TableName;

    use super::*;

    #[test]
    fn comments_vanish_and_quotes_are_undone() {
        let sql = b"/* a */ x -- b\n#c\n/*!80000 y*/ `a``b`.'c''\\n' \"d\" 1--2";
        let found: Vec<_> = tokens(sql, Mode::default()).collect();
        let [word, name, text] = [
            |word: &'static [u8]| Token::Word(word),
            |name: &'static [u8]| Token::Name(name.to_vec()),
            |text: &'static [u8]| Token::Text(text.to_vec()),
        ];
        let minus = Token::Symbol(b'-');
        let wanted = [word(b"x"), word(b"y"), name(b"a`b"), Token::Symbol(b'.'), text(b"c'\n"), text(b"d")];
        assert_eq!(found, [&wanted[..], &[word(b"1"), minus.clone(), minus, word(b"2")]].concat());
    }

    #[test]
    fn the_mode_changes_quotes() {
        let mode = Mode { ansi_quotes: true, no_backslash_escapes: true, ..Mode::default() };
        let found: Vec<_> = tokens(br#"'a\' "b""#, mode).collect();
        assert_eq!(found, [Token::Text(b"a\\".to_vec()), Token::Name(b"b".to_vec())]);
    }

    #[test]
    fn numbers_are_whole_and_qualified_names_are_no_keywords() {
        let found: Vec<_> = tokens(b"1.5e-3 .5 1a view.1e2", Mode::default()).collect();
        let view = Token::Name(b"view".to_vec());
        let number = Token::Name(b"1e2".to_vec());
        let words = [&b"1.5e-3"[..], b".5", b"1a"].map(Token::Word);
        assert_eq!(found, [&words[..], &[view, Token::Symbol(b'.'), number]].concat());
    }

    #[test]
    fn the_second_byte_of_a_character_ends_nothing() {
        let mode = Mode { lead_bytes: &[0x81..=0xfe], ..Mode::default() };
        let found: Vec<_> = tokens(b"'\x95\\' `\x95`` \x95`", mode).collect();
        let quoted = [Token::Text(b"\x95\\".to_vec()), Token::Name(b"\x95`".to_vec())];
        assert_eq!(found, [&quoted[..], &[Token::Word(b"\x95`")]].concat());
    }

    #[test]
    fn names_and_text_cannot_end_their_quotes() {
        assert_eq!(table(&TableName::new("a`b", "c.d")), "`a``b`.`c.d`");
        assert_eq!(text("'é"), "_utf8mb4 X'27c3a9'");
    }
}
