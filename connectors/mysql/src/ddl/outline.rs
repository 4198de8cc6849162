//! A statement as messages show it: its keywords, names and sizes, with `?` for every value.

use super::cursor::Cursor;
use super::session::Session;
use super::statement::eat_settings;
use crate::sql::{self, Token};

const OUTLINE_MAX_BYTES: usize = 300;
/// How the names of the types end that take a size.
const SIZED: [&str; 10] =
    ["BINARY", "BIT", "CHAR", "DECIMAL", "DOUBLE", "FLOAT", "INT", "NUMERIC", "TIME", "TIMESTAMP"];

pub(super) fn outline(text: &[u8], session: &Session) -> String {
    let mut cursor = Cursor::new(text, session.mode());
    if eat_settings(&mut cursor) || session.is_partial {
        // Its quotes may have been read otherwise than the server read them.
        return cursor.keyword().unwrap_or_default() + " ...";
    }
    let mut shown = String::new();
    let mut takes_size = false;
    let mut is_joined = true;
    for token in cursor {
        if shown.len() > OUTLINE_MAX_BYTES {
            return shown + " ...";
        }
        let piece = match &token {
            Token::Word([b'0'..=b'9' | b'.', ..]) if !takes_size => "?".to_owned(),
            Token::Text(_) => "?".to_owned(),
            Token::Word(word) => String::from_utf8_lossy(word).into_owned(),
            Token::Name(name) => sql::name(&String::from_utf8_lossy(name)),
            Token::Symbol(symbol) => char::from(*symbol).into(),
        };
        let is_closing = matches!(token, Token::Symbol(b',' | b')' | b'.'));
        if !(is_joined || is_closing || takes_size && token == Token::Symbol(b'(')) {
            shown.push(' ');
        }
        shown.extend(piece.chars().filter(|char| !char.is_control()).take(OUTLINE_MAX_BYTES));
        is_joined = matches!(token, Token::Symbol(b'(' | b'.'));
        takes_size = match token {
            Token::Word([b'0'..=b'9', ..]) | Token::Symbol(b'(') => takes_size,
            Token::Symbol(b',') => takes_size && shown.trim_end_matches(',').ends_with(char::is_numeric),
            Token::Word(_) => SIZED.iter().any(|ending| piece.to_ascii_uppercase().ends_with(ending)),
            _ => false,
        };
    }
    shown
}
