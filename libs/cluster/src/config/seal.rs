//! Credentials on their way through NATS, sealed with a key that only one role's pods and the operator have.

use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use waystation_message::Role;

/// Base64 of a nonce, and JSON encrypted with ChaCha20-Poly1305.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sealed(String);

/// One role's key.
#[derive(Clone)]
pub struct SealingKey {
    cipher: LessSafeKey,
    nonces: hmac::Key,
}

impl SealingKey {
    /// The name of a role's key, as a file and as a Secret's entry.
    pub fn file_name(role: Role) -> String {
        format!("{}.key", role.label())
    }

    /// 32 random bytes, as text.
    pub fn generate() -> io::Result<String> {
        let mut bytes = [0; 32];
        SystemRandom::new()
            .fill(&mut bytes)
            .map_err(|_unspecified| io::Error::other("the system has no randomness"))?;
        Ok(hex::encode(bytes))
    }

    /// Derives the key from what a key file holds.
    pub fn new(material: &[u8]) -> io::Result<Self> {
        let material = material.trim_ascii();
        if material.len() < 32 {
            return Err(io::Error::other("a sealing key needs at least 32 bytes"));
        }
        let derive = |purpose: &[u8]| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, material), purpose);
        let cipher =
            UnboundKey::new(&CHACHA20_POLY1305, derive(b"cipher").as_ref()).or(Err(io::ErrorKind::InvalidData))?;
        Ok(Self {
            cipher: LessSafeKey::new(cipher),
            nonces: hmac::Key::new(hmac::HMAC_SHA256, derive(b"nonces").as_ref()),
        })
    }

    pub(crate) fn read(folder: &Path, role: Role) -> io::Result<Self> {
        Self::new(&std::fs::read(folder.join(Self::file_name(role)))?)
    }

    /// Reads a role's key from a folder. If there is none, it is generated first.
    pub fn read_or_create(folder: &Path, role: Role) -> io::Result<Self> {
        let path = folder.join(Self::file_name(role));
        if !path.exists() {
            std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            // Linking a finished file lets one of two operators win, and no reader see half a key.
            let draft = folder.join(format!(".{}", uuid::Uuid::new_v4()));
            let mut file = std::fs::OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
            file.write_all(Self::generate()?.as_bytes()).and_then(|()| file.sync_all())?;
            let linked = std::fs::hard_link(&draft, &path);
            std::fs::remove_file(&draft)?;
            if !path.exists() {
                linked?;
            }
        }
        Self::read(folder, role)
    }

    /// Seals a value for one use, named by `context`. The nonce is a MAC of both, so the same value seals to the
    /// same text, and unchanged config is not published again.
    pub fn seal(&self, context: &str, value: &impl Serialize) -> Sealed {
        let mut bytes = serde_json::json!(value).to_string().into_bytes();
        let mut nonce = [0; NONCE_LEN];
        let mac = hmac::sign(&self.nonces, &[context.as_bytes(), &[0], &bytes].concat());
        nonce.copy_from_slice(&mac.as_ref()[..NONCE_LEN]);
        self.cipher
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(context), &mut bytes)
            .expect("only gigabytes of input make sealing fail");
        Sealed(BASE64_STANDARD.encode([&nonce[..], &bytes].concat()))
    }

    /// The sealed value, or nothing if it was sealed with another key or for another context.
    pub fn open<T: DeserializeOwned>(&self, context: &str, sealed: &Sealed) -> Option<T> {
        let mut bytes = BASE64_STANDARD.decode(&sealed.0).ok()?;
        let (nonce, text) = bytes.split_first_chunk_mut()?;
        let json = self.cipher.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(context), text).ok()?;
        serde_json::from_slice(json).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_role_and_context_can_open() {
        let folder = tempfile::tempdir().unwrap();
        let key = |role| SealingKey::read_or_create(folder.path(), role).unwrap();
        let sealed = key(Role::Dispatcher).seal("a", &"token");
        assert_eq!(key(Role::Dispatcher).open("a", &sealed), Some("token".to_owned()));
        assert_eq!(key(Role::Dispatcher).open::<String>("b", &sealed), None);
        assert_eq!(key(Role::Ingest).open::<String>("a", &sealed), None);
        assert_eq!(key(Role::Dispatcher).seal("a", &"token"), sealed);
    }
}
