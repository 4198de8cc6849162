//! Works out the text or the bytes that a constant in a statement stands for.

use super::clauses::Literal;
use super::dialect::extends_ascii;
use super::{Attempt, Context, give_up};
use crate::ddl::session::sql_mode;

impl Context<'_> {
    /// The text that a column in `charset` gets from the literal. `None` if that is not sure.
    pub(super) fn text(&self, literal: &Literal, charset: &str) -> Attempt<Option<String>> {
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
    pub(super) fn bytes(&self, literal: &Literal) -> Attempt<Option<Vec<u8>>> {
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
    fn check_connection_holds(&self, text: &str, charset: &str) -> Attempt<()> {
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
