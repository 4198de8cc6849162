//! Sort keys for collated text. They come from the server's own weights: a collation is never approximated.
//!
//! Where the server shows that each ASCII character has weights of its own, whatever stands beside it, those of ASCII text are put
//! together here. For any other text it is asked.

use std::cmp::Ordering;

use plimsoll_engine::{Error, ErrorKind, Result};

use super::order::push_terminated;
use crate::server::Link;
use crate::sql;
use crate::types::Kind;

const DOING: &str = "fetching sort keys";

/// The most weights that one character has at one level.
const EXPANSION_MAX: usize = 18;

/// Texts on which the ways to build a sort key differ: padding, controls, case, accents, and characters that
/// expand or contract.
const SAMPLES: &str = "| |\t|\0|\u{7f}|\u{a0}|\u{301}|\u{e48}|-|a|a |a  |a\t|a\0|a \t|a\u{301}|a b|a  b|a-b|ab|aB|Ab|A|A |\
    A\t|á|á\t|áb|b|c|ch|h|ı|ss|ß|ßa|st|я|中|あ|ア|ก|เก";

#[derive(Debug)]
pub(crate) struct Collation {
    name: String,
    charset: String,
    method: Method,
    /// The weights of each ASCII character, or none if a text's cannot be put together from them.
    ascii: Vec<Vec<u8>>,
}

#[derive(Debug)]
enum Method {
    /// Weights compare as they are.
    Bare,
    /// PAD SPACE: the shorter text compares as if it went on with this weight for ever.
    Padded(Vec<u8>),
    /// The same on each of several levels, whose weights the server writes one level after another.
    Levels(Vec<[u8; 2]>),
}

impl Collation {
    /// Finds the method that agrees with the server's comparisons.
    pub(crate) async fn load(link: &mut Link, name: &str, charset: &str) -> Result<Self> {
        let mut collation = Self {
            name: name.to_owned(),
            charset: charset.to_owned(),
            method: Method::Bare,
            ascii: Vec::new(),
        };
        let space = collation.literal(" ");
        let empty = collation.literal("");
        let sql = format!("SELECT WEIGHT_STRING({space}), WEIGHT_STRING({empty} AS CHAR(1))");
        let (space, padding): (Vec<u8>, Vec<u8>) = link.row(DOING, &sql).await?;
        let padded = (!space.is_empty()).then_some(Method::Padded(space));
        let levels = match padding.as_chunks() {
            (levels @ [_, _, ..], []) => Some(Method::Levels(levels.to_vec())),
            _ => None,
        };
        for method in [Some(Method::Bare), padded, levels].into_iter().flatten() {
            collation.method = method;
            if collation.agrees(link).await? {
                return collation.learn_ascii(link).await.map(|()| collation);
            }
        }
        Err(unordered(name, "give the key column another collation, or exclude its table"))
    }

    async fn learn_ascii(&mut self, link: &mut Link) -> Result<()> {
        if matches!(self.method, Method::Levels(_)) {
            return Ok(());
        }
        let all = String::from_iter((0..128).map(char::from));
        // Every pair of characters is in one of these, so they show any that count as one letter, as `ch` does in Czech.
        let pairs = Vec::from_iter(
            all.chars().map(|first| String::from_iter(all.chars().flat_map(|next| [first, next]))),
        );
        let samples = Vec::from_iter(
            pairs.iter().map(String::as_str).chain(SAMPLES.split('|').filter(|sample| sample.is_ascii())),
        );
        let texts = Vec::from_iter((0..all.len()).map(|at| &all[at..=at]).chain(samples.iter().copied()));
        self.ascii = self.weights(link, &texts).await?;
        let theirs = self.ascii.split_off(all.len());
        let agrees = |(text, weights): (&&str, &Vec<u8>)| {
            let mut own = Vec::new();
            self.push_known(text, &mut own) && own == self.key(weights)
        };
        if !samples.iter().zip(&theirs).all(agrees) {
            self.ascii.clear();
        }
        Ok(())
    }

    /// Appends the text's sort key, and returns true, if that needs no server.
    pub(super) fn push_known(&self, text: &str, out: &mut Vec<u8>) -> bool {
        let is_known = self.knows(text);
        if is_known {
            let mut weights = Vec::with_capacity(2 * text.len());
            text.bytes().for_each(|byte| weights.extend_from_slice(&self.ascii[usize::from(byte)]));
            self.push_key(&weights, out);
        }
        is_known
    }

    pub(super) fn knows(&self, text: &str) -> bool {
        !self.ascii.is_empty() && text.is_ascii()
    }

    /// Refuses what no sample can show: an index that disagrees with the server's own comparisons.
    pub(crate) fn check_type(name: &str, kind: &Kind, is_mariadb: bool) -> Result<()> {
        // MariaDB's index compares a CHAR with its padding, and its WHERE without. That matters under NO PAD, and
        // in Thai, which moves tone marks behind the padding.
        let is_no_pad = name.contains("_nopad_") || is_mariadb && name.contains("_0900_");
        if matches!(kind, Kind::Char(_)) && (is_no_pad || name == "tis620_thai_ci") {
            return Err(unordered(
                name,
                "make the key column a VARCHAR, change its collation, or exclude its table",
            ));
        }
        Ok(())
    }

    /// A key that holds only the start of a text is sorted by the SQL layer, not read in the index's order. MySQL 5.7
    /// sorts by one weight for each character, which falls short where a letter expands.
    pub(crate) fn check_prefix(link: &Link, name: &str) -> Result<()> {
        let never_expands =
            name.ends_with("_bin") || name.ends_with("_general_ci") || name == "latin1_swedish_ci";
        if link.conn.server_version() < (8, 0, 0) && !never_expands {
            return Err(unordered(
                name,
                "key on the whole column, give it a _bin or _general_ci collation, or exclude its table",
            ));
        }
        Ok(())
    }

    async fn agrees(&self, link: &mut Link) -> Result<bool> {
        let samples: Vec<_> = SAMPLES.split('|').collect();
        let mut sorted: Vec<_> = self.sort_keys(link, &samples).await?.into_iter().zip(samples).collect();
        sorted.sort();
        let compare =
            |pair: &[(_, &str)]| format!("STRCMP({}, {})", self.literal(pair[0].1), self.literal(pair[1].1));
        let theirs: Vec<i8> = link.values(DOING, &sorted.windows(2).map(compare).collect::<Vec<_>>()).await?;
        Ok(sorted.windows(2).zip(theirs).all(|(pair, theirs)| pair[0].0.cmp(&pair[1].0) == theirs.cmp(&0)))
    }

    /// `text` as a value of this collation.
    pub(super) fn literal(&self, text: &str) -> String {
        format!(
            "CONVERT({} USING {}) COLLATE {}",
            sql::text(text),
            sql::name(&self.charset),
            sql::name(&self.name)
        )
    }

    /// A sort key for each text. None is the beginning of another, so more key columns may follow.
    pub(super) async fn sort_keys(&self, link: &mut Link, texts: &[&str]) -> Result<Vec<Vec<u8>>> {
        Ok(self.weights(link, texts).await?.iter().map(|weights| self.key(weights)).collect())
    }

    fn key(&self, weights: &[u8]) -> Vec<u8> {
        let mut key = Vec::new();
        self.push_key(weights, &mut key);
        key
    }

    async fn weights(&self, link: &mut Link, texts: &[&str]) -> Result<Vec<Vec<u8>>> {
        let call = |text: &&str| match self.method {
            // Padded to one width, the levels can be told apart.
            Method::Levels(_) => {
                let width = text.chars().count() * EXPANSION_MAX + 1;
                format!("WEIGHT_STRING({} AS CHAR({width}))", self.literal(text))
            }
            Method::Bare | Method::Padded(_) => format!("WEIGHT_STRING({})", self.literal(text)),
        };
        link.values(DOING, &Vec::from_iter(texts.iter().map(call))).await
    }

    /// Appends the sort key of a text with these weights.
    fn push_key(&self, weights: &[u8], out: &mut Vec<u8>) {
        match &self.method {
            Method::Bare => push_terminated(weights, out),
            Method::Padded(space) => push_padded(weights, space, out),
            Method::Levels(spaces) => {
                let levels = weights.chunks((weights.len() / spaces.len()).max(1));
                levels.zip(spaces).for_each(|(level, space)| push_padded(level, space, out));
            }
        }
    }
}

fn unordered(name: &str, remedy: &str) -> Error {
    let cause = format!("keys in the collation {name} cannot be ordered exactly as the index orders them");
    Error::new(ErrorKind::Source, cause).with_remedy(remedy)
}

/// Writes weights so that their bytes compare as if both sides were padded with `space` for ever.
///
/// Each space is followed by a byte that says whether the first weight after its run of spaces is lower or
/// higher than a space. The endless padding is one space with the byte between those two.
fn push_padded(weights: &[u8], space: &[u8], out: &mut Vec<u8>) {
    let marked = |order: Ordering| space.iter().copied().chain([(order as i8 + 1) as u8]);
    let mut spaces = 0;
    for weight in weights.chunks(space.len()) {
        match weight.cmp(space) {
            Ordering::Equal => spaces += 1,
            order => {
                (0..std::mem::take(&mut spaces)).for_each(|_| out.extend(marked(order)));
                out.extend_from_slice(weight);
            }
        }
    }
    out.extend(marked(Ordering::Equal));
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::push_padded;

    proptest! {
        #[test]
        fn padded_keys_compare_as_padded_text(a in vec(0..3u8, 0..6), b in vec(0..3u8, 0..6), after: (u8, u8)) {
            let key = |text: &[u8], after| {
                let mut key = Vec::new();
                push_padded(text, &[1], &mut key);
                key.push(after);
                key
            };
            let padded = |text: &[u8]| text.iter().copied().chain(std::iter::repeat(1)).take(6).collect::<Vec<_>>();
            prop_assert_eq!(key(&a, after.0).cmp(&key(&b, after.1)), (padded(&a), after.0).cmp(&(padded(&b), after.1)));
        }
    }
}
