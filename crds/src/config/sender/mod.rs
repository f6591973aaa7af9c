//! Validated senders: where each may post, how it proves itself, and how it is answered.

mod all;
mod fields;
mod jwt;
mod key;
mod path;
mod provider;
mod response;
mod signature;
#[cfg(test)]
mod tests;
mod verification;

use std::time::Duration;

pub(super) use all::compile_all;
pub use all::{AmbiguousPath, senders_at};
use http::Method;
pub use jwt::{Jwt, KeySource};
pub use key::{KeyForm, SenderKey, decode_base64, signing_key};
pub use path::HEALTH_PATH;
pub use provider::Handshake;
use provider::Provider;
pub use response::{FixedBody, Response};
pub use signature::{Algorithm, Signature, SignatureList, TIMESTAMP};
use verification::scheme_field;
pub use verification::{TokenPlace, Verification};
use waystation_routing::{Source, Split};

use super::source;
use super::values::{secret_ref, secret_refs};
use crate::Invalid;
use crate::invalid::require;
use crate::resource::{SecretRef, SenderMethod, SenderScheme, SenderSpec, SplitSpec};

/// A sender, with its defaults filled in.
#[derive(Clone, Debug, PartialEq)]
pub struct Sender {
    /// The name that filters and receivers see.
    pub name: String,
    /// How its proof is checked.
    pub verification: Verification,
    /// Where its tokens or signing secrets are. A proof made with any of them is valid.
    pub secret_refs: Vec<SecretRef>,
    /// Where the token is that proves Meta's challenge.
    pub verify_token_ref: Option<SecretRef>,
    /// The path that belongs to it. It has no `/` at its end, so the root is empty.
    pub path: Option<String>,
    /// The methods that it may use.
    pub methods: Vec<Method>,
    /// The sources of its idempotency key, unless it uses the hub's.
    pub idempotency_key: Option<Vec<Source>>,
    /// The answer to its accepted messages.
    pub response: Response,
    /// The request by which its provider tests the hub, if there is one.
    pub handshake: Option<Handshake>,
    /// How long its provider waits for an answer, if that is known.
    pub deadline: Option<Duration>,
    /// How its requests are divided into messages, if they are.
    pub split: Option<Split>,
}

impl Sender {
    fn compile(spec: &SenderSpec, hub_response: &Response) -> Result<Self, Invalid> {
        let verification = Verification::compile(spec)?;
        let provider = Provider::of(spec.scheme);
        let provider_response = provider.as_ref().map(|provider| provider.response.clone());
        let response = match &spec.response {
            Some(given) => {
                provider_response.unwrap_or_default().overridden(given).map_err(|invalid| invalid.under("response"))?
            }
            None => provider_response.unwrap_or_else(|| hub_response.clone()),
        };
        let idempotency_key = match &spec.idempotency_key {
            Some(given) => Some(source::key_sources("idempotencyKey", given)?),
            None => provider.as_ref().map(|provider| provider.idempotency_key.clone()),
        };
        if let Some(place) = verification.token_place() {
            let reads_token = idempotency_key.iter().flatten().any(|source| place.is_read_by(source));
            require(!reads_token, "idempotencyKey", "reads the token, which is removed before the key is looked for")?;
        }
        Ok(Self {
            name: spec.name.clone(),
            verification,
            secret_refs: secrets(spec)?,
            verify_token_ref: verify_token(spec)?,
            path: path::compile(spec)?,
            methods: methods(spec.methods.as_deref())?,
            idempotency_key,
            response,
            handshake: provider.as_ref().and_then(|provider| provider.handshake),
            deadline: provider.and_then(|provider| provider.deadline),
            split: spec.split.as_ref().map(split).transpose().map_err(|invalid| invalid.under("split"))?,
        })
    }

    /// The name under which its verify token is kept among the senders' secrets. No sender can have this name.
    pub fn verify_token_name(&self) -> String {
        format!("{}/verifyToken", self.name)
    }

    /// The name under which its public keys are kept there.
    pub fn public_keys_name(&self) -> String {
        format!("{}/publicKeys", self.name)
    }

    /// Whose keys sign its tokens, if it posts with JSON Web Tokens.
    pub fn key_source(&self) -> Option<&KeySource> {
        if let Verification::Jwt(jwt) = &self.verification { Some(&jwt.keys) } else { None }
    }
}

fn split(spec: &SplitSpec) -> Result<Split, Invalid> {
    match (spec.lines, &spec.array) {
        (Some(true), None) => Ok(Split::Lines),
        (Some(false), None) => Err(Invalid::new("lines", "can only be true")),
        (None, Some(pointer)) => {
            let cause = r#"must be a JSON pointer such as /events, or "" for the whole body"#;
            require(pointer.is_empty() || pointer.starts_with('/'), "array", cause)?;
            Ok(Split::Array(pointer.clone()))
        }
        _ => Err(Invalid::new("", "give exactly one of lines and array")),
    }
}

fn secrets(spec: &SenderSpec) -> Result<Vec<SecretRef>, Invalid> {
    let cause = match spec.scheme {
        SenderScheme::None => "would not be checked, since the scheme is None",
        SenderScheme::Jwt | SenderScheme::ServiceAccount => "would not be checked, since the issuer has the keys",
        _ => return secret_refs(&spec.secret_refs),
    };
    require(spec.secret_refs.is_empty(), "secretRefs", cause)?;
    Ok(Vec::new())
}

fn verify_token(spec: &SenderSpec) -> Result<Option<SecretRef>, Invalid> {
    let given = scheme_field(spec, "verifyTokenRef", &spec.verify_token_ref, SenderScheme::Meta)?;
    given.map(secret_ref).transpose().map_err(|invalid| invalid.under("verifyTokenRef"))
}

fn methods(given: Option<&[SenderMethod]>) -> Result<Vec<Method>, Invalid> {
    let Some(given) = given else { return Ok(vec![Method::POST]) };
    require(!given.is_empty(), "methods", "must not be empty")?;
    let mut methods = Vec::new();
    for method in given {
        let method = match method {
            SenderMethod::Post => Method::POST,
            SenderMethod::Put => Method::PUT,
            SenderMethod::Patch => Method::PATCH,
            SenderMethod::Delete => Method::DELETE,
        };
        require(!methods.contains(&method), "methods", format_args!("has {method} twice"))?;
        methods.push(method);
    }
    Ok(methods)
}
