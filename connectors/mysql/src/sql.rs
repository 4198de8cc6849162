//! Writes names and text into SQL so that they stay names and text, and splits the server's SQL into tokens.

use std::fmt::Write;

use plimsoll_engine::TableName;

pub(crate) fn name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub(crate) fn table(table: &TableName) -> String {
    format!("{}.{}", name(&table.database), name(&table.table))
}

/// A binary string.
pub(crate) fn bytes(bytes: &[u8]) -> String {
    let mut literal = String::with_capacity(2 * bytes.len() + 3);
    literal.push_str("X'");
    bytes.iter().for_each(|byte| write!(literal, "{byte:02x}").expect("a string takes any text"));
    literal + "'"
}

pub(crate) fn text(text: &str) -> String {
    format!("_utf8mb4 {}", bytes(text.as_bytes()))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Token<'a> {
    /// A keyword, a bare name or a number.
    Word(&'a [u8]),
    /// What stood in backticks, or in double quotes under ANSI_QUOTES.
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

/// The parts of `sql_mode` that change how a statement splits into tokens.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Mode {
    pub(crate) ansi_quotes: bool,
    pub(crate) no_backslash_escapes: bool,
}

/// The tokens of a statement. Comments are dropped, but for the versioned ones, whose contents the server runs.
pub(crate) fn tokens(mut rest: &[u8], mode: Mode) -> impl Iterator<Item = Token<'_>> {
    let mut in_versioned = false;
    std::iter::from_fn(move || {
        loop {
            match rest {
                [] => return None,
                [space, after @ ..] if *space <= b' ' => rest = after,
                [b'/', b'*', b'!', after @ ..] | [b'/', b'*', b'M', b'!', after @ ..] => {
                    in_versioned = true;
                    rest = &after[after.iter().take_while(|byte| byte.is_ascii_digit()).count()..];
                }
                [b'*', b'/', after @ ..] if in_versioned => (in_versioned, rest) = (false, after),
                [b'/', b'*', after @ ..] => rest = skip_past(after, b"*/"),
                [b'#', ..] | [b'-', b'-'] | [b'-', b'-', ..=b' ', ..] => rest = skip_past(rest, b"\n"),
                [b'`', ..] => return Some(Token::Name(quoted(&mut rest, false))),
                [b'"', ..] if mode.ansi_quotes => return Some(Token::Name(quoted(&mut rest, false))),
                [b'"' | b'\'', ..] => {
                    return Some(Token::Text(quoted(&mut rest, !mode.no_backslash_escapes)));
                }
                [first, ..] if is_word_byte(*first) => {
                    let length = rest.iter().take_while(|byte| is_word_byte(**byte)).count();
                    return rest.split_off(..length).map(Token::Word);
                }
                _ => return rest.split_off_first().copied().map(Token::Symbol),
            }
        }
    })
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

fn skip_past<'a>(text: &'a [u8], end: &[u8]) -> &'a [u8] {
    text.windows(end.len()).position(|window| window == end).map_or(&[], |place| &text[place + end.len()..])
}

fn quoted(rest: &mut &[u8], backslash_escapes: bool) -> Vec<u8> {
    let quote = rest.split_off_first().copied();
    let mut contents = Vec::new();
    while let Some(&byte) = rest.split_off_first() {
        if Some(byte) == quote {
            if rest.first() != Some(&byte) {
                break;
            }
            rest.split_off_first();
        } else if byte == b'\\' && backslash_escapes {
            contents.extend(rest.split_off_first().map(|&escaped| match escaped {
                b'0' => 0,
                b'n' => b'\n',
                b'r' => b'\r',
                b't' => b'\t',
                b'b' => 8,
                b'Z' => 26,
                other => other,
            }));
            continue;
        }
        contents.push(byte);
    }
    contents
}

#[cfg(test)]
mod tests {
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
        let mode = Mode { ansi_quotes: true, no_backslash_escapes: true };
        let found: Vec<_> = tokens(br#"'a\' "b""#, mode).collect();
        assert_eq!(found, [Token::Text(b"a\\".to_vec()), Token::Name(b"b".to_vec())]);
    }

    #[test]
    fn names_and_text_cannot_end_their_quotes() {
        assert_eq!(table(&TableName::new("a`b", "c.d")), "`a``b`.`c.d`");
        assert_eq!(text("'é"), "_utf8mb4 X'27c3a9'");
    }
}
