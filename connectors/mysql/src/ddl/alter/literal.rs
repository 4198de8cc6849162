//! Constants as a statement writes them.

use super::clauses::Parser;
use super::dialect::extends_ascii;
use super::{Context, Step, expect, give_up, not_understood};
use crate::ddl::session::sql_mode;
use crate::sql::Token;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Literal {
    Null,
    /// With its sign.
    Number(String),
    /// With the character set that stood before it, if one did.
    Text(Vec<u8>, Option<String>),
    /// Written in hexadecimal or in bits, with whether every server also takes it for a number.
    Bytes(Vec<u8>, bool),
    /// A date or time, after the keyword of its type.
    Typed(String, Vec<u8>),
    /// `[]` or `{}`, made by a function.
    EmptyJson(&'static str),
    /// The time at which the statement began, with so many fractional digits.
    Now(u8),
    /// Not a constant, or not one that is understood.
    Computed,
}

impl Parser<'_> {
    /// What follows DEFAULT.
    pub(super) fn default_value(&mut self) -> Step<Literal> {
        if !self.cursor.sees_symbol(b'(') {
            return self.literal();
        }
        // MySQL gives TEXT and BLOB columns a default only as an expression, which it may copy the table for.
        self.clauses.copies = true;
        let start = self.cursor.clone();
        self.cursor.next();
        // The server keeps an expression as text, and not every character survives that.
        let survives = |literal: &Literal| match literal {
            Literal::Text(bytes, _) => {
                bytes.iter().all(|byte| (b' '..=b'~').contains(byte) && !b"'\\".contains(byte))
            }
            Literal::Now(_) => false,
            _ => true,
        };
        match self.literal() {
            Ok(literal) if survives(&literal) && self.cursor.eat_symbol(b')') => Ok(literal),
            _ => {
                self.cursor = start;
                expect(self.cursor.eat_parentheses()).map(|()| Literal::Computed)
            }
        }
    }

    pub(super) fn literal(&mut self) -> Step<Literal> {
        let sign = if self.cursor.eat_symbol(b'-') { "-" } else { "" };
        let is_signed = !sign.is_empty() || self.cursor.eat_symbol(b'+');
        if let Some(text) = self.strings().filter(|_| !is_signed) {
            return Ok(Literal::Text(text, None));
        }
        let word = self.cursor.keyword().ok_or_else(not_understood)?;
        let literal = match (&*word, word.as_bytes()) {
            (_, [b'0', b'X' | b'B', ..]) | ("X" | "B", _) => self.digits(&word)?,
            (_, [b'0'..=b'9' | b'.', ..]) => return Ok(Literal::Number(format!("{sign}{word}"))),
            ("NULL", _) => Literal::Null,
            ("TRUE", _) => Literal::Number("1".to_owned()),
            ("FALSE", _) => Literal::Number("0".to_owned()),
            ("CURRENT_TIMESTAMP" | "LOCALTIME" | "LOCALTIMESTAMP" | "NOW", _) => self.now(),
            ("N", _) => Literal::Text(self.strings().ok_or_else(not_understood)?, Some("utf8mb3".to_owned())),
            (_, [b'_', ..]) => self.introduced(word[1..].to_ascii_lowercase())?,
            _ => match self.strings() {
                Some(text) => Literal::Typed(word, text),
                None => self.call(&word),
            },
        };
        Ok(if is_signed { Literal::Computed } else { literal })
    }

    /// Takes what follows CURRENT_TIMESTAMP.
    fn now(&mut self) -> Literal {
        let ahead = Vec::from_iter(self.cursor.clone().take(3));
        match (self.cursor.eat_parentheses(), &ahead[..]) {
            (false, _) | (true, [_, Token::Symbol(b')'), ..]) => Literal::Now(0),
            (true, [_, Token::Word([digit @ b'0'..=b'6']), Token::Symbol(b')')]) => {
                Literal::Now(digit - b'0')
            }
            _ => Literal::Computed,
        }
    }

    /// Takes the arguments of a function, if it has any.
    fn call(&mut self, function: &str) -> Literal {
        let is_bare = self.cursor.clone().nth(1) == Some(Token::Symbol(b')'));
        match (self.cursor.eat_parentheses() && is_bare, function) {
            (true, "JSON_ARRAY") => Literal::EmptyJson("[]"),
            (true, "JSON_OBJECT") => Literal::EmptyJson("{}"),
            _ => Literal::Computed,
        }
    }

    /// Strings that stand side by side are one.
    pub(super) fn strings(&mut self) -> Option<Vec<u8>> {
        let mut joined = None::<Vec<u8>>;
        while let Some(Token::Text(text)) = self.cursor.peek() {
            joined.get_or_insert_default().extend(text);
            self.cursor.next();
        }
        joined
    }

    fn introduced(&mut self, charset: String) -> Step<Literal> {
        let bytes = match self.strings() {
            Some(text) => text,
            None => {
                let word = self.cursor.keyword().ok_or_else(not_understood)?;
                let Literal::Bytes(bytes, _) = self.digits(&word)? else { return Err(not_understood()) };
                bytes
            }
        };
        Ok(if charset == "binary" {
            Literal::Bytes(bytes, false)
        } else {
            Literal::Text(bytes, Some(charset))
        })
    }

    /// The rest of `0x61`, `X'61'`, `0b1` or `B'1'`.
    fn digits(&mut self, word: &str) -> Step<Literal> {
        let (base, digits) = match word.as_bytes() {
            [b'0', base @ (b'X' | b'B'), digits @ ..] => (*base, digits.to_vec()),
            [base @ (b'X' | b'B')] => (*base, self.strings().ok_or_else(not_understood)?),
            _ => return Err(not_understood()),
        };
        let (radix, width) = if base == b'X' { (16, 2) } else { (2, 8) };
        let byte = |digits: &[u8]| u8::from_str_radix(str::from_utf8(digits).ok()?, radix).ok();
        let bytes =
            digits.rchunks(width).rev().map(byte).collect::<Option<_>>().ok_or_else(not_understood)?;
        Ok(Literal::Bytes(bytes, word != "X"))
    }
}

impl Context<'_> {
    /// The text that a column in `charset` gets from the literal. `None` if that is not sure.
    pub(super) fn text(&self, literal: &Literal, charset: &str) -> Step<Option<String>> {
        let text = match literal {
            Literal::Text(bytes, _) if bytes.is_empty() && self.empty_is_null() => return Ok(None),
            Literal::Text(bytes, Some(own)) => self.decode(bytes, own)?,
            Literal::Text(bytes, None) => {
                let text = self.decode(bytes, self.charset_numbered(self.session.client)?)?;
                self.check_connection_holds(&text, charset)?;
                text
            }
            Literal::EmptyJson(text) => (*text).to_owned(),
            Literal::Bytes(bytes, _) if extends_ascii(charset) => {
                return self.decode(bytes, charset).map(Some);
            }
            Literal::Number(number) if is_canonical(number) => number.clone(),
            _ => return Ok(None),
        };
        self.check_held(&text, charset).map(|()| Some(text))
    }

    /// The bytes that a binary column gets from the literal. `None` if that is not sure.
    pub(super) fn bytes(&self, literal: &Literal) -> Step<Option<Vec<u8>>> {
        let client = self.charset_numbered(self.session.client)?;
        let connection = self.charset_numbered(self.session.connection)?;
        Ok(match literal {
            Literal::Text(bytes, _) | Literal::Bytes(bytes, _)
                if bytes.is_empty() && self.empty_is_null() =>
            {
                None
            }
            Literal::Text(bytes, Some(own)) => extends_ascii(own).then(|| bytes.clone()),
            Literal::Text(bytes, None) => {
                let is_plain = bytes.iter().all(|byte| byte.is_ascii() && *byte != b'\\');
                let is_unchanged =
                    client == connection || is_plain && [client, connection].into_iter().all(extends_ascii);
                is_unchanged.then(|| bytes.clone())
            }
            Literal::Bytes(bytes, _) => Some(bytes.clone()),
            Literal::Number(number) => is_canonical(number).then(|| number.clone().into_bytes()),
            Literal::Null
            | Literal::Typed(..)
            | Literal::EmptyJson(_)
            | Literal::Now(_)
            | Literal::Computed => None,
        })
    }

    /// The server converts a string to the connection's character set before it looks at the column's.
    fn check_connection_holds(&self, text: &str, charset: &str) -> Step<()> {
        let connection = self.charset_numbered(self.session.connection)?;
        let client = self.charset_numbered(self.session.client)?;
        if [client, connection].contains(&"binary") && !(text.is_ascii() && extends_ascii(charset)) {
            return give_up("has a text that was sent as bytes");
        }
        self.check_held(text, connection)
    }

    fn empty_is_null(&self) -> bool {
        self.session.is_mariadb() && self.session.has(sql_mode::EMPTY_STRING_IS_NULL)
    }
}

/// Whether the server prints the number as it is written.
fn is_canonical(number: &str) -> bool {
    let size = number.trim_start_matches('-');
    let (whole, fraction) = size.split_once('.').unwrap_or((size, "0"));
    let is_digits =
        |text: &str| (1..=30).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit());
    let is_negative_zero = size != number && size.bytes().all(|byte| b"0.".contains(&byte));
    is_digits(whole) && is_digits(fraction) && (whole == "0" || !whole.starts_with('0')) && !is_negative_zero
}
