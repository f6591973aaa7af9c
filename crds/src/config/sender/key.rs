//! Reading a sender's key from the text in its Secret. No error repeats the text.

use base64::engine::general_purpose::{GeneralPurpose, NO_PAD};
use base64::prelude::BASE64_STANDARD_NO_PAD;
use base64::{Engine, alphabet};

const ED25519_BYTES: usize = 32;
const P256_BYTES: usize = 65;
/// What stands before the key itself in a `SubjectPublicKeyInfo` of each kind.
const ED25519_HEAD: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";
const P256_HEAD: &[u8] =
    b"\x30\x59\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\x03\x42\x00";

/// How a scheme's keys are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyForm {
    /// The text is the secret.
    Text,
    /// A secret in base64.
    Base64,
    /// A secret after `whsec_`, or an Ed25519 key after `whpk_`, in base64.
    StandardWebhooks,
    /// An Ed25519 key in hexadecimal.
    Ed25519Hex,
    /// A P-256 key in base64.
    P256Base64,
}

/// A sender's key. The two kinds are kept apart, since anyone could make an HMAC with a public key.
#[derive(Clone, Copy, PartialEq)]
pub enum SenderKey<Bytes = Vec<u8>> {
    /// The sender has it too.
    Secret(Bytes),
    /// The sender has its private half.
    Public(Bytes),
}

impl KeyForm {
    /// Reads a key. The error reads on from the name of the Secret's entry.
    pub fn read(self, text: &str) -> Result<SenderKey, &'static str> {
        match self {
            Self::Text => Ok(SenderKey::Secret(text.into())),
            Self::Base64 => decode_base64(text).map(SenderKey::Secret).ok_or("is not base64, as hmac.keyEncoding says"),
            Self::StandardWebhooks => match text.strip_prefix("whpk_") {
                Some(key) => public(decode_base64(key), ED25519_HEAD, ED25519_BYTES)
                    .ok_or("is not a Standard Webhooks public key, which is `whpk_` and then an Ed25519 key in base64"),
                None => signing_key(text.as_bytes()).map(SenderKey::Secret),
            },
            Self::Ed25519Hex => public(hex::decode(text).ok(), ED25519_HEAD, ED25519_BYTES)
                .ok_or("is not a public key, which is 64 hexadecimal digits"),
            Self::P256Base64 => public(decode_base64(text), P256_HEAD, P256_BYTES)
                .ok_or("is not a verification key, which is one line of base64 that starts with MFkw"),
        }
    }
}

/// Decodes the key in a Standard Webhooks secret. Like the standard's own libraries, it takes one with no prefix, with
/// any padding, or with spare bits in its last character.
pub fn signing_key(secret: &[u8]) -> Result<Vec<u8>, &'static str> {
    const BASE64: GeneralPurpose =
        GeneralPurpose::new(&alphabet::STANDARD, NO_PAD.with_decode_allow_trailing_bits(true));
    let mut encoded = secret.strip_prefix(b"whsec_").unwrap_or(secret);
    while let Some(unpadded) = encoded.strip_suffix(b"=") {
        encoded = unpadded;
    }
    let key = BASE64.decode(encoded).ok().filter(|key| !key.is_empty());
    key.ok_or("is not a Standard Webhooks secret, which is `whsec_` and then base64")
}

/// Decodes a key or a signature in base64, with or without its padding. An empty one is none.
pub fn decode_base64(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD_NO_PAD.decode(text.trim_end_matches('=')).ok().filter(|bytes| !bytes.is_empty())
}

fn public(bytes: Option<Vec<u8>>, head: &[u8], length: usize) -> Option<SenderKey> {
    let bytes = bytes?;
    let key = bytes.strip_prefix(head).unwrap_or(&bytes);
    (key.len() == length).then(|| SenderKey::Public(key.into()))
}
