//! An issuer's keys. Each key decides its own algorithm, and a token never does.

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, Validation};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::crypto;

const MAX_KEYS: usize = 100;
/// A token that names no key is tried with at most this many, so that a stranger cannot cost much.
const MAX_KEYS_TRIED: usize = 4;
/// The members of a key that verifying needs. The rest, such as certificates, is not kept.
const KEPT_MEMBERS: [&str; 8] = ["alg", "crv", "e", "kid", "kty", "n", "x", "y"];

/// The keys with which an issuer signs tokens.
pub struct KeySet {
    document: Document,
    keys: Vec<Key>,
}

/// A JSON Web Key Set, with its issuer.
#[derive(Serialize, Deserialize)]
struct Document {
    #[serde(default)]
    issuer: String,
    keys: Vec<Map<String, Value>>,
}

struct Key {
    id: Option<String>,
    algorithm: Algorithm,
    public: DecodingKey,
}

/// What a valid token says.
pub struct Claims(Map<String, Value>);

/// Why a document gives no keys. No variant quotes it.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum InvalidKeySet {
    /// It is something else.
    #[error("the answer is not a JSON Web Key Set")]
    NotKeySet,
    /// It has only keys for other uses or other algorithms.
    #[error("the key set has no RSA, P-256, P-384 or Ed25519 key for signatures")]
    NoUsableKey,
    /// It is too large.
    #[error("the key set has more than {MAX_KEYS} keys")]
    TooManyKeys,
}

/// Why a token is refused. A later variant has passed more of the checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[expect(missing_docs, reason = "each has its text")]
pub enum InvalidToken {
    #[error("the token is not signed with a public-key algorithm that the hub knows")]
    Unsigned,
    #[error("the token is signed with a key that the issuer does not list")]
    UnknownKey,
    #[error("the token has a wrong signature")]
    WrongSignature,
    #[error("the token lacks a valid exp, iss or aud")]
    Incomplete,
    #[error("the token is from another issuer")]
    WrongIssuer,
    #[error("the token is for another audience")]
    WrongAudience,
    #[error("the token is not valid yet")]
    Early,
    #[error("the token has expired")]
    Expired,
}

/// Whether a token has the form of a JWT.
pub fn is_jwt(token: &str) -> bool {
    // `ey` is how base64 begins a JSON object.
    token.starts_with("ey") && token.split('.').count() == 3
}

impl KeySet {
    /// Reads the JSON Web Key Set that an issuer publishes. Keys that cannot verify a token are left out.
    pub fn published_by(issuer: &str, json: &[u8]) -> Result<Self, InvalidKeySet> {
        let mut document: Document = serde_json::from_slice(json).or(Err(InvalidKeySet::NotKeySet))?;
        document.issuer = issuer.into();
        document.keys.retain(|key| key.get("use").is_none_or(|purpose| purpose == "sig"));
        for key in &mut document.keys {
            key.retain(|name, _| KEPT_MEMBERS.contains(&name.as_str()));
        }
        document.keys.retain(|key| Key::read(key).is_some());
        // Some issuers list their keys in a new order each time.
        document.keys.sort_by_cached_key(|key| Value::from(key.clone()).to_string());
        Self::new(document)
    }

    /// Reads what [`Self::to_bytes`] has written.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, InvalidKeySet> {
        Self::new(serde_json::from_slice(bytes).or(Err(InvalidKeySet::NotKeySet))?)
    }

    fn new(document: Document) -> Result<Self, InvalidKeySet> {
        crypto::install();
        let keys = Vec::from_iter(document.keys.iter().filter_map(Key::read));
        match keys.len() {
            0 => Err(InvalidKeySet::NoUsableKey),
            1..=MAX_KEYS => Ok(Self { document, keys }),
            _ => Err(InvalidKeySet::TooManyKeys),
        }
    }

    /// The keys and their issuer. The same keys give the same bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::json!(self.document).to_string().into_bytes()
    }

    /// Checks a token's signature, issuer, audience and times. The clocks may differ by a minute.
    pub fn verify(&self, token: &str, audience: &str) -> Result<Claims, InvalidToken> {
        let header = jsonwebtoken::decode_header(token).or(Err(InvalidToken::Unsigned))?;
        if header.alg.family() == AlgorithmFamily::Hmac {
            return Err(InvalidToken::Unsigned);
        }
        let is_named = |key: &&Key| header.kid.is_none() || key.id.is_none() || key.id == header.kid;
        let mut fault = InvalidToken::UnknownKey;
        for key in self.keys.iter().filter(is_named).take(MAX_KEYS_TRIED) {
            let mut validation = Validation::new(key.algorithm);
            validation.validate_nbf = true;
            validation.set_required_spec_claims(&["exp", "iss", "aud"]);
            validation.set_issuer(&[&self.document.issuer]);
            validation.set_audience(&[audience]);
            match jsonwebtoken::decode(token, &key.public, &validation) {
                Ok(decoded) => return Ok(Claims(decoded.claims)),
                Err(error) => fault = fault.max(error.kind().into()),
            }
        }
        Err(fault)
    }
}

impl From<&ErrorKind> for InvalidToken {
    fn from(error: &ErrorKind) -> Self {
        match error {
            ErrorKind::ExpiredSignature => Self::Expired,
            ErrorKind::ImmatureSignature => Self::Early,
            ErrorKind::InvalidAudience => Self::WrongAudience,
            ErrorKind::InvalidIssuer => Self::WrongIssuer,
            ErrorKind::MissingRequiredClaim(_) | ErrorKind::InvalidClaimFormat(_) => Self::Incomplete,
            _ => Self::WrongSignature,
        }
    }
}

impl Key {
    fn read(members: &Map<String, Value>) -> Option<Self> {
        let text = |name| members.get(name).and_then(Value::as_str);
        let algorithm = match (text("kty")?, text("crv")) {
            ("RSA", _) => text("alg")
                .unwrap_or("RS256")
                .parse()
                .ok()
                .filter(|named: &Algorithm| named.family() == AlgorithmFamily::Rsa)?,
            ("EC", Some("P-256")) => Algorithm::ES256,
            ("EC", Some("P-384")) => Algorithm::ES384,
            ("OKP", Some("Ed25519")) => Algorithm::EdDSA,
            _ => return None,
        };
        let jwk: Jwk = serde_json::from_value(members.clone().into()).ok()?;
        Some(Self { id: text("kid").map(String::from), algorithm, public: DecodingKey::from_jwk(&jwk).ok()? })
    }
}

impl Claims {
    /// Whether a claim is one of these values, or is a list that has one. A number or a boolean counts as its text.
    pub fn has_any(&self, name: &str, allowed: &[String]) -> bool {
        let is_allowed = |value: &Value| match value {
            Value::String(text) => allowed.contains(text),
            Value::Bool(_) | Value::Number(_) => allowed.contains(&value.to_string()),
            _ => false,
        };
        match self.0.get(name) {
            Some(Value::Array(values)) => values.iter().any(is_allowed),
            value => value.is_some_and(is_allowed),
        }
    }
}
