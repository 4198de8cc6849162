//! Walks a statement's tokens with one of them in view.

use crate::sql::{self, Mode, Token, Tokens};

#[derive(Clone, Debug)]
pub(super) struct Cursor<'a> {
    ahead: Option<Token<'a>>,
    rest: Tokens<'a>,
}

impl<'a> Iterator for Cursor<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        std::mem::replace(&mut self.ahead, self.rest.next())
    }
}

impl<'a> Cursor<'a> {
    pub(super) fn new(text: &'a [u8], mode: Mode) -> Self {
        let mut rest = sql::tokens(text, mode);
        Self { ahead: rest.next(), rest }
    }

    pub(super) fn peek(&self) -> Option<&Token<'a>> {
        self.ahead.as_ref()
    }

    /// Whether one of these keywords is next.
    pub(super) fn sees(&self, keywords: &[&str]) -> bool {
        self.peek().is_some_and(|token| keywords.iter().any(|keyword| token.is(keyword)))
    }

    pub(super) fn sees_symbol(&self, symbol: u8) -> bool {
        self.ahead == Some(Token::Symbol(symbol))
    }

    /// Takes the keywords of `phrase` if all of them are next.
    pub(super) fn eat(&mut self, phrase: &str) -> bool {
        let mut keywords = phrase.split(' ');
        if !self.sees(keywords.next().as_slice()) {
            return false;
        }
        let mut rest = self.rest.clone();
        let matches = keywords.all(|keyword| rest.next().is_some_and(|token| token.is(keyword)));
        if matches {
            self.ahead = rest.next();
            self.rest = rest;
        }
        matches
    }

    /// Takes the first of these phrases that is next.
    pub(super) fn eat_any(&mut self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.eat(phrase))
    }

    pub(super) fn eat_symbol(&mut self, symbol: u8) -> bool {
        self.sees_symbol(symbol) && self.next().is_some()
    }

    /// Takes a bare word, in upper case.
    pub(super) fn keyword(&mut self) -> Option<String> {
        let Some(&Token::Word(word)) = self.peek() else { return None };
        self.next();
        Some(String::from_utf8_lossy(word).to_ascii_uppercase())
    }

    /// Takes a name, in the client's character set.
    pub(super) fn name(&mut self) -> Option<Vec<u8>> {
        match self.next()? {
            Token::Word(word) => Some(word.to_vec()),
            Token::Name(name) => Some(name),
            Token::Text(_) | Token::Symbol(_) => None,
        }
    }

    /// Takes a pair of parentheses and all between them, if one is next.
    pub(super) fn eat_parentheses(&mut self) -> bool {
        let mut depth = 0usize;
        self.sees_symbol(b'(')
            && self.any(|token| {
                depth += usize::from(token == Token::Symbol(b'('));
                depth -= usize::from(token == Token::Symbol(b')'));
                depth == 0
            })
    }
}
