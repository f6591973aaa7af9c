//! What a request offers as proof of its sender. Secrets are compared in constant time.

use std::borrow::Cow;
use std::time::Duration;

use http::HeaderMap;
use ring::digest::{SHA256, digest};
use ring::hmac;
use ring::signature::{ECDSA_P256_SHA256_ASN1, ED25519, UnparsedPublicKey, VerificationAlgorithm};
use subtle::ConstantTimeEq;
use waystation_crds::config::{Algorithm, SenderKey, signing_key};
use waystation_crds::resource::HmacAlgorithm;
use waystation_jwt::InvalidToken;

/// Each signature that needs a public key costs a pass over the body, so no more of them are tried.
const MAX_PUBLIC_KEY_SIGNATURES: usize = 4;

/// Why a request does not prove that it comes from a sender. A later variant says more than an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub(crate) enum Fault {
    #[error("no proof")]
    NoProof,
    #[error("wrong user name")]
    WrongUser,
    #[error("wrong token")]
    WrongToken,
    #[error("the issuer's keys have not been fetched")]
    NoKeys,
    #[error("wrong signature")]
    WrongSignature,
    #[error("old timestamp")]
    OldTimestamp,
    #[error(transparent)]
    Jwt(#[from] InvalidToken),
    #[error("the token is valid, and names a caller that is not listed")]
    WrongCaller,
}

/// One of a sender's keys.
pub(super) type Key<'a> = SenderKey<&'a [u8]>;

/// A request's proof under one scheme.
pub(super) enum Proof<'a> {
    /// The secret itself, in each way that it can be read.
    Token(Vec<Cow<'a, str>>),
    /// Each of these is one of the secrets.
    Tokens(Vec<String>),
    Signed(Signed<'a>),
    /// The body has not been read, and the proof needs it.
    Pending,
}

/// One of the signatures should be that of the text.
pub(super) struct Signed<'a> {
    pub algorithm: Algorithm,
    /// The text in pieces, so that a body need not be copied.
    pub text: [Cow<'a, [u8]>; 3],
    pub signatures: Vec<Vec<u8>>,
    /// The sender's secret is kept as it was written, with `whsec_` and base64.
    pub is_key_encoded: bool,
}

impl<'a> Proof<'a> {
    /// Signatures of the raw body, with a text on either side.
    pub(super) fn of_body(
        algorithm: Algorithm,
        (before, body, after): (String, Option<&'a [u8]>, String),
        signatures: Vec<Vec<u8>>,
    ) -> Self {
        let Some(body) = body else { return Self::Pending };
        let text = [before.into_bytes().into(), body.into(), after.into_bytes().into()];
        Self::Signed(Signed { algorithm, text, signatures, is_key_encoded: false })
    }

    /// Signatures of a text that is not the raw body.
    pub(super) fn of_text(hash: HmacAlgorithm, text: String, signatures: Vec<Vec<u8>>) -> Self {
        Self::of_body(Algorithm::Hmac(hash), (text, Some(&[]), String::new()), signatures)
    }

    /// The key that it was made with. A proof that is pending may have been made with any.
    pub(super) fn key_among<'k>(&self, keys: &[Key<'k>]) -> Option<Key<'k>> {
        let key_of = |token: &str| keys.iter().copied().find(|key| is_secret(*key, token));
        match self {
            Self::Token(readings) => readings.iter().find_map(|token| key_of(token)),
            Self::Tokens(all) => all.iter().try_fold(None, |_, token| key_of(token).map(Some))?,
            Self::Signed(signed) => keys.iter().copied().find(|key| signed.holds(*key)),
            Self::Pending => keys.first().copied(),
        }
    }

    /// What is wrong with it, if no key fits.
    pub(super) fn fault(&self) -> Fault {
        match self {
            Self::Token(_) | Self::Tokens(_) => Fault::WrongToken,
            Self::Signed(_) | Self::Pending => Fault::WrongSignature,
        }
    }
}

/// Comparing hashes hides the secret's length too.
fn is_secret(key: Key<'_>, token: &str) -> bool {
    let Key::Secret(secret) = key else { return false };
    digest(&SHA256, token.as_bytes()).as_ref().ct_eq(digest(&SHA256, secret).as_ref()).into()
}

impl Signed<'_> {
    fn holds(&self, key: Key<'_>) -> bool {
        match (self.algorithm, key) {
            (Algorithm::Hmac(hash), Key::Secret(secret)) if self.is_key_encoded => {
                secret.starts_with(b"whsec_") && signing_key(secret).is_ok_and(|secret| self.has_hmac(hash, &secret))
            }
            (Algorithm::Hmac(hash), Key::Secret(secret)) => self.has_hmac(hash, secret),
            (Algorithm::Ed25519, Key::Public(key)) => self.verifies(&ED25519, key),
            (Algorithm::EcdsaP256, Key::Public(key)) => self.verifies(&ECDSA_P256_SHA256_ASN1, key),
            (Algorithm::Hmac(_), Key::Public(_)) | (_, Key::Secret(_)) => false,
        }
    }

    fn has_hmac(&self, hash: HmacAlgorithm, secret: &[u8]) -> bool {
        let algorithm = match hash {
            HmacAlgorithm::Sha1 => hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY,
            HmacAlgorithm::Sha256 => hmac::HMAC_SHA256,
            HmacAlgorithm::Sha512 => hmac::HMAC_SHA512,
        };
        let mut mac = hmac::Context::with_key(&hmac::Key::new(algorithm, secret));
        for piece in &self.text {
            mac.update(piece);
        }
        let expected = mac.sign();
        self.signatures.iter().any(|signature| signature.ct_eq(expected.as_ref()).into())
    }

    fn verifies(&self, algorithm: &'static dyn VerificationAlgorithm, key: &[u8]) -> bool {
        let (key, text) = (UnparsedPublicKey::new(algorithm, key), self.text.concat());
        self.signatures.iter().take(MAX_PUBLIC_KEY_SIGNATURES).any(|signature| key.verify(&text, signature).is_ok())
    }
}

/// The text of a header that a proof needs.
pub(super) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Result<&'a str, Fault> {
    headers.get(name).and_then(|value| str::from_utf8(value.as_bytes()).ok()).ok_or(Fault::NoProof)
}

/// Fails unless a signed time, in seconds since 1970, is close to `now`. That keeps an old request from being replayed.
/// `time` is `None` if it could not be read.
pub(super) fn check_age(time: Option<u64>, now: u64, tolerance: Duration) -> Result<(), Fault> {
    match time {
        Some(time) if time.abs_diff(now) <= tolerance.as_secs() => Ok(()),
        Some(_) => Err(Fault::OldTimestamp),
        None => Err(Fault::WrongSignature),
    }
}
