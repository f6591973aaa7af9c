//! What a request offers as proof of its sender. Secrets are compared in constant time.

use http::HeaderMap;
use ring::digest::{SHA256, digest};
use ring::hmac;
use subtle::ConstantTimeEq;

/// How far a signed timestamp may be from now, in seconds.
const TOLERANCE: u64 = 300;

/// Why a request does not prove that it comes from a sender. A later variant says more than an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub(crate) enum Fault {
    #[error("no proof")]
    NoProof,
    #[error("wrong token")]
    WrongToken,
    #[error("wrong signature")]
    WrongSignature,
    #[error("old timestamp")]
    OldTimestamp,
}

/// A request's proof under one scheme.
pub(super) enum Proof<'a> {
    Token(&'a str),
    /// One of the signatures should be the HMAC-SHA256 of the prefix and the raw body.
    Signed {
        prefix: String,
        signatures: Vec<Vec<u8>>,
    },
}

impl Proof<'_> {
    /// Whether it was made with `key`. Without the body, a signature still may have been.
    pub(super) fn may_hold(&self, key: &[u8], body: Option<&[u8]>) -> bool {
        match (self, body) {
            // Comparing hashes hides the token's length too.
            (Self::Token(token), _) => {
                digest(&SHA256, token.as_bytes()).as_ref().ct_eq(digest(&SHA256, key).as_ref()).into()
            }
            (Self::Signed { .. }, None) => true,
            (Self::Signed { prefix, signatures }, Some(body)) => {
                let mut mac = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, key));
                mac.update(prefix.as_bytes());
                mac.update(body);
                let expected = mac.sign();
                signatures.iter().any(|signature| signature.ct_eq(expected.as_ref()).into())
            }
        }
    }

    /// What is wrong with it, if no key fits.
    pub(super) fn fault(&self) -> Fault {
        match self {
            Self::Token(_) => Fault::WrongToken,
            Self::Signed { .. } => Fault::WrongSignature,
        }
    }
}

/// The text of a header that a proof needs.
pub(super) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Result<&'a str, Fault> {
    headers.get(name).and_then(|value| str::from_utf8(value.as_bytes()).ok()).ok_or(Fault::NoProof)
}

/// Fails unless a signed time, in seconds since 1970, is close to `now`. That keeps an old request from being replayed.
pub(super) fn check_timestamp(time: &str, now: u64) -> Result<(), Fault> {
    match time.parse::<u64>() {
        Ok(time) if time.abs_diff(now) <= TOLERANCE => Ok(()),
        Ok(_) => Err(Fault::OldTimestamp),
        Err(_) => Err(Fault::WrongSignature),
    }
}
