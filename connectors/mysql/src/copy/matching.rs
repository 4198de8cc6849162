//! Match keys: bytes that are equal exactly when a collation takes two texts to be. They are its sort keys.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, RwLock};

use plimsoll_engine::source::Packed;
use plimsoll_engine::{ErrorKind, Result};

use super::collation::Collation;
use crate::server::Link;

/// The collations that one server has been asked about.
#[derive(Debug, Default)]
pub(crate) struct Matchers(RwLock<BTreeMap<String, Arc<Collation>>>);

impl Matchers {
    pub(crate) fn clear(&self) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).clear();
    }

    /// Appends the key, and returns true, if that needs no server.
    pub(crate) fn push(&self, collation: &str, text: &str, out: &mut Vec<u8>) -> bool {
        let known = self.0.read().unwrap_or_else(PoisonError::into_inner);
        known.get(collation).is_some_and(|matcher| matcher.push_known(text, out))
    }

    pub(crate) async fn ask(&self, link: &mut Link, collation: &str, texts: &Packed) -> Result<Packed> {
        let known = self.0.read().unwrap_or_else(PoisonError::into_inner).get(collation).cloned();
        let matcher = match known {
            Some(matcher) => matcher,
            None => Arc::new(load(link, collation).await?),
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
        let keys = matcher.sort_keys(link, &distinct).await?;
        Ok(texts.iter().map(|text| &*keys[distinct.partition_point(|other| other < text)]).collect())
    }
}

async fn load(link: &mut Link, name: &str) -> Result<Collation> {
    Collation::load(link, name, name.split('_').next().unwrap_or_default()).await.map_err(|error| match error
        .kind()
    {
        ErrorKind::Source => error
            .context("matching the values of a foreign key")
            .with_remedy("give its columns another collation, or add it to accept_cascades"),
        _ => error,
    })
}
