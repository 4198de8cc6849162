//! A node's keys, as its folder keeps them, and the tree's access lists. Sealed text is only labelled.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use plimsoll_cluster::{Keyring, NO_KEY};
use plimsoll_engine::{Error, ErrorKind, Result};
use serde_json::Value;

pub type KeySet = BTreeSet<String>;

/// The key of each token in turn. The first stands for the release that had none.
pub fn key_of(token: u64) -> String {
    if token == 0 { NO_KEY.to_owned() } else { format!("key{token}") }
}

#[derive(Clone, Default)]
pub struct Ring {
    own: String,
    saved: Arc<Mutex<KeySet>>,
    /// What the process began with.
    known: KeySet,
}

impl Ring {
    /// That of a new process in the same folder.
    pub fn restart(&self, own: String) -> Self {
        let mut known = self.all();
        if known.is_empty() {
            known.insert(NO_KEY.to_owned());
        }
        known.insert(own.clone());
        Self { own, saved: Arc::new(Mutex::new(known.clone())), known }
    }

    pub fn all(&self) -> KeySet {
        self.saved.lock().unwrap().clone()
    }
}

impl Keyring for Ring {
    fn own(&self) -> &str {
        &self.own
    }

    fn earlier(&self) -> Vec<String> {
        self.all().into_iter().filter(|key| *key != self.own).collect()
    }

    fn forget_earlier(&self) -> Result<()> {
        self.saved.lock().unwrap().retain(|key| *key == self.own);
        Ok(())
    }

    fn seal(&self, key: &str, context: &str, text: &[u8]) -> String {
        assert!(self.known.contains(key));
        format!("{key}|{context}|{}", str::from_utf8(text).unwrap())
    }

    fn unseal(&self, key: &str, context: &str, sealed: &str) -> Option<Vec<u8>> {
        sealed.strip_prefix(&format!("{key}|{context}|")).filter(|_| self.known.contains(key)).map(Vec::from)
    }
}

/// A record with any secrets put back.
pub fn unsealed(mut record: Value) -> Value {
    if let Some(text) = record["secrets"].as_str().and_then(|sealed| sealed.splitn(3, '|').nth(2)) {
        (record["config"], record["failure"]) = serde_json::from_str(text).unwrap();
    }
    record
}

/// Whom each path lets in. One that is not listed, or that has [`NO_KEY`], is open.
#[derive(Default)]
pub struct Acls(pub BTreeMap<String, KeySet>);

impl Acls {
    pub fn is_open(&self, path: &str) -> bool {
        self.0.get(path).is_none_or(|acl| acl.contains(NO_KEY))
    }

    pub fn admit(&self, path: &str, keys: &KeySet) -> Result<()> {
        if self.is_open(path) || !self.0[path].is_disjoint(keys) {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Config, format!("{path} is closed to {keys:?}")))
    }
}
