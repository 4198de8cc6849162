//! The keys that a cluster's node makes from its token, and the earlier ones that it keeps in `service/keys.json`.
//!
//! A key is an HMAC of the token, and each of its uses has an HMAC of that. So none gives away the token or another.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, Mac};
use plimsoll_cluster::{Keyring, NO_KEY};
use plimsoll_embed::Result;
use plimsoll_job::monitor::Token;
use plimsoll_zookeeper::Credentials;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use crate::files;

/// The HMAC-SHA256 of `text`.
pub(crate) fn sign(secret: &[u8], text: &str) -> [u8; 32] {
    let mac = Hmac::<Sha256>::new_from_slice(secret).expect("a key may have any length");
    mac.chain_update(text).finalize().into_bytes().into()
}

/// ChaCha20-Poly1305, with a random nonce ahead of each message.
pub(crate) struct Cipher(LessSafeKey);

impl Cipher {
    pub(crate) fn seal(&self, context: &[u8], mut text: Vec<u8>) -> Vec<u8> {
        let mut nonce = [0; NONCE_LEN];
        getrandom::fill(&mut nonce).expect("the system has a source of randomness");
        let sealed = self.0.seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::from(context),
            &mut text,
        );
        sealed.expect("a message is far under 256 GiB");
        text.splice(..0, nonce);
        text
    }

    /// The text, if it was sealed with this key for this `context`.
    pub(crate) fn unseal(&self, context: &[u8], sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, rest) = sealed.split_first_chunk()?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let mut text = rest.to_vec();
        let length = self.0.open_in_place(nonce, Aad::from(context), &mut text).ok()?.len();
        text.truncate(length);
        Some(text)
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Key([u8; 32]);

impl Key {
    /// With a ZooKeeper `credential`, it takes both to make the key.
    pub(crate) fn new(token: &Token, credential: Option<&str>) -> Self {
        Self(sign(token.reveal().as_bytes(), &format!("cluster key {}", credential.unwrap_or_default())))
    }

    pub(crate) fn cipher(&self, purpose: &str) -> Cipher {
        let key = UnboundKey::new(&CHACHA20_POLY1305, &sign(&self.0, purpose));
        Cipher(LessSafeKey::new(key.expect("it takes 32 bytes")))
    }

    fn name(&self) -> String {
        hex::encode(&sign(&self.0, "name")[..8])
    }

    fn credential(&self) -> String {
        format!("plimsoll-{}:{}", self.name(), hex::encode(sign(&self.0, "zookeeper")))
    }
}

#[derive(Serialize, Deserialize)]
struct Saved {
    keys: Vec<Key>,
    /// Whether the node has yet to see its tree protected.
    accepts_open_tree: bool,
}

pub(crate) struct Keys {
    path: PathBuf,
    own: (String, Key),
    /// The operator's, in place of the one that is made from the key.
    credential: Option<String>,
    earlier: Vec<(String, Key)>,
    accepts_open_tree: bool,
    has_forgotten: AtomicBool,
}

impl Keys {
    /// `own` is made durable first, since the tree may come to need it.
    pub(crate) fn open(path: PathBuf, own: Key, credential: Option<String>) -> Result<Self> {
        let mut saved = files::load(&path)?.unwrap_or(Saved { keys: Vec::new(), accepts_open_tree: true });
        saved.keys.retain(|key| key.name() != own.name());
        let earlier = saved.keys.iter().map(|key| (key.name(), *key)).collect();
        saved.keys.push(own);
        files::save(&path, &saved)?;
        let own = (own.name(), own);
        let accepts_open_tree = saved.accepts_open_tree;
        Ok(Self { path, own, credential, earlier, accepts_open_tree, has_forgotten: AtomicBool::new(false) })
    }

    pub(crate) fn credentials(&self) -> Credentials {
        let earlier = self.earlier.iter().filter(|_| !self.has_forgotten.load(Ordering::SeqCst));
        Credentials {
            own: self.credential.clone().unwrap_or_else(|| self.own.1.credential()),
            earlier: earlier.map(|(_, key)| key.credential()).collect(),
        }
    }

    fn cipher(&self, name: &str) -> Option<Cipher> {
        self.earlier
            .iter()
            .chain([&self.own])
            .find(|(own, _)| own == name)
            .map(|(_, key)| key.cipher("records"))
    }
}

impl Keyring for Keys {
    fn own(&self) -> &str {
        &self.own.0
    }

    fn earlier(&self) -> Vec<String> {
        if self.has_forgotten.load(Ordering::SeqCst) {
            return Vec::new();
        }
        let names = self.earlier.iter().map(|(name, _)| name.clone());
        names.chain(self.accepts_open_tree.then(|| NO_KEY.to_owned())).collect()
    }

    fn forget_earlier(&self) -> Result<()> {
        files::save(&self.path, &Saved { keys: vec![self.own.1], accepts_open_tree: false })?;
        self.has_forgotten.store(true, Ordering::SeqCst);
        Ok(())
    }

    fn seal(&self, key: &str, context: &str, text: &[u8]) -> String {
        STANDARD
            .encode(self.cipher(key).expect("the node has the key").seal(context.as_bytes(), text.to_vec()))
    }

    fn unseal(&self, key: &str, context: &str, sealed: &str) -> Option<Vec<u8>> {
        self.cipher(key)?.unseal(context.as_bytes(), &STANDARD.decode(sealed).ok()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_opens_only_unchanged_with_its_key_purpose_and_context() {
        let cipher = Key([1; 32]).cipher("one");
        let sealed = cipher.seal(b"here", b"secret".to_vec());
        assert_ne!(sealed, cipher.seal(b"here", b"secret".to_vec()));
        assert_eq!(cipher.unseal(b"here", &sealed).unwrap(), b"secret");
        assert_eq!(cipher.unseal(b"there", &sealed), None);
        for other in [Key([2; 32]).cipher("one"), Key([1; 32]).cipher("two")] {
            assert_eq!(other.unseal(b"here", &sealed), None);
        }
        for index in 0..sealed.len() {
            let mut changed = sealed.clone();
            changed[index] ^= 1;
            assert_eq!(
                [&changed[..], &sealed[..index]].map(|bytes| cipher.unseal(b"here", bytes)),
                [None, None]
            );
        }
    }
}
