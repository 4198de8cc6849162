//! Match keys: bytes that are equal exactly when a collation takes two texts to be. They are its sort keys.
//!
//! The server is asked for them. But where it shows that each ASCII character has weights of its own, whatever stands beside
//! it, those of ASCII text are put together here.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, RwLock};

use plimsoll_engine::source::Packed;
use plimsoll_engine::{ErrorKind, Result};

use super::collation::{Collation, PROBES};
use crate::server::Link;

/// The collations that one server has been asked about.
#[derive(Debug, Default)]
pub(crate) struct Matchers(RwLock<BTreeMap<String, Arc<Matcher>>>);

#[derive(Debug)]
struct Matcher {
    collation: Collation,
    /// The weights of each ASCII character, or none if a text's cannot be put together from them.
    ascii: Vec<Vec<u8>>,
}

impl Matchers {
    pub(crate) fn clear(&self) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).clear();
    }

    /// Appends the key, and returns true, if that needs no server.
    pub(crate) fn push(&self, collation: &str, text: &str, out: &mut Vec<u8>) -> bool {
        let known = self.0.read().unwrap_or_else(PoisonError::into_inner);
        known.get(collation).is_some_and(|matcher| matcher.push(text, out))
    }

    pub(crate) async fn ask(&self, link: &mut Link, collation: &str, texts: &Packed) -> Result<Packed> {
        let known = self.0.read().unwrap_or_else(PoisonError::into_inner).get(collation).cloned();
        let matcher = match known {
            Some(matcher) => matcher,
            None => Arc::new(Matcher::load(link, collation).await?),
        };
        self.0
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(collation.to_owned(), Arc::clone(&matcher));
        let texts =
            Vec::from_iter(texts.iter().map(|text| str::from_utf8(text).expect("the engine gives text")));
        let mut distinct = texts.clone();
        distinct.sort_unstable();
        distinct.dedup();
        let keys = matcher.collation.sort_keys(link, &distinct).await?;
        Ok(texts.iter().map(|text| &*keys[distinct.partition_point(|other| other < text)]).collect())
    }
}

impl Matcher {
    async fn load(link: &mut Link, name: &str) -> Result<Self> {
        let collation = Collation::load(link, name, name.split('_').next().unwrap_or_default())
            .await
            .map_err(|error| match error.kind() {
                ErrorKind::Source => error
                    .context("matching the values of a foreign key")
                    .with_remedy("give its columns another collation, or add it to accept_cascades"),
                _ => error,
            })?;
        let all = String::from_iter((0..128).map(char::from));
        let ascii = collation.weights(link, &Vec::from_iter((0..all.len()).map(|at| &all[at..=at]))).await?;
        let mut matcher = Self { collation, ascii };
        // Every pair of characters is in one of these, so they show any that count as one letter, as `ch` does in Czech.
        let pairs = Vec::from_iter(
            all.chars().map(|first| String::from_iter(all.chars().flat_map(|next| [first, next]))),
        );
        let probes = PROBES.split('|').filter(|probe| probe.is_ascii());
        let probes = Vec::from_iter(pairs.iter().map(String::as_str).chain(probes));
        let keys = matcher.collation.sort_keys(link, &probes).await?;
        let agrees = |(text, theirs): (&&str, &Vec<u8>)| {
            let mut own = Vec::new();
            matcher.push(text, &mut own) && own == *theirs
        };
        if !probes.iter().zip(&keys).all(agrees) {
            matcher.ascii.clear();
        }
        Ok(matcher)
    }

    fn push(&self, text: &str, out: &mut Vec<u8>) -> bool {
        let is_known = !self.ascii.is_empty() && text.is_ascii();
        if is_known {
            let mut weights = Vec::with_capacity(2 * text.len());
            text.bytes().for_each(|byte| weights.extend_from_slice(&self.ascii[usize::from(byte)]));
            self.collation.push_key(&weights, out);
        }
        is_known
    }
}
