//! Telling who sent a request. The path says which senders it may be from. Each kind of scheme has a file that reads
//! its proof, and `proof` checks that against a key.

mod handshake;
mod identified;
mod in_body;
mod jwt;
mod proof;
mod signature;
mod standard_webhooks;
#[cfg(test)]
mod tests;
mod token;
mod twilio;

use std::collections::HashMap;
use std::fmt;

pub(crate) use handshake::HandshakeAnswer;
use http::Method;
use http::request::Parts;
pub(crate) use identified::Identified;
pub use in_body::remove_proof;
use proof::{Fault, Key, Proof};
pub use token::remove_token;
use waystation_cluster::SenderSecrets;
use waystation_crds::config::{AmbiguousPath, Handshake, KeySource, Sender, Verification, senders_at};
use waystation_jwt::KeySet;

/// A request that proved no sender.
#[derive(Debug, PartialEq)]
pub(crate) struct Unidentified {
    /// The sender that it claimed to be, if its path or the scheme of its proof fits only one.
    sender: Option<String>,
    fault: Fault,
    /// It may come from a sender whose keys the hub lacks at the moment.
    pub lack: Option<Lack>,
    /// A sender that may post to its path uses `Basic`. Some clients send their password only when they are asked to.
    pub may_use_basic: bool,
}

/// What the hub lacks to check a request.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Lack {
    #[error("a Secret is missing")]
    Secret,
    #[error("the issuer's keys have not been fetched")]
    IssuersKeys,
}

/// Says who was refused and why. Nothing in it comes from the request.
impl fmt::Display for Unidentified {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.sender {
            Some(name) => write!(f, "the sender {name}: ")?,
            None => f.write_str("an unknown sender: ")?,
        }
        match self.lack {
            Some(lack) => lack.fmt(f),
            None => self.fault.fmt(f),
        }
    }
}

/// The hub's senders as one request meets them.
pub(crate) struct Gate<'a> {
    all: &'a [Sender],
    /// The senders that may post to the request's path.
    candidates: Vec<&'a Sender>,
    secrets: &'a SenderSecrets,
    key_sets: &'a HashMap<KeySource, KeySet>,
}

impl<'a> Gate<'a> {
    /// The gate for a request to `path`.
    pub(crate) fn at(
        path: &str,
        all: &'a [Sender],
        secrets: &'a SenderSecrets,
        key_sets: &'a HashMap<KeySource, KeySet>,
    ) -> Result<Self, AmbiguousPath> {
        Ok(Self { all, candidates: senders_at(all, path)?.collect(), secrets, key_sets })
    }

    /// The methods in which some sender may send a message to this path.
    pub(crate) fn methods(&self) -> Vec<Method> {
        let mut methods = Vec::new();
        for method in self.candidates.iter().flat_map(|sender| &sender.methods) {
            if !methods.contains(method) {
                methods.push(method.clone());
            }
        }
        if methods.is_empty() { vec![Method::POST] } else { methods }
    }

    /// The answer to a request that only tests a sender's own path, and needs no proof.
    pub(crate) fn answer_unproved(&self, head: &Parts, has_body: bool) -> Option<HandshakeAnswer> {
        handshake::unproved(self.candidates.first().filter(|sender| sender.path.is_some())?, head, has_body)
    }

    /// The sender whose provider tests this path with a `GET`, if there is one.
    pub(crate) fn challenger(&self) -> Option<&'a Sender> {
        self.candidates.iter().copied().find(|sender| sender.handshake == Some(Handshake::Meta))
    }

    /// Checks the verify token of the [`Self::challenger`]. The answer is `None` if the request has no challenge.
    pub(crate) fn answer_challenge(
        &self,
        sender: &Sender,
        head: &Parts,
    ) -> Result<Option<HandshakeAnswer>, Unidentified> {
        let keys = Vec::from_iter(self.stored(&sender.verify_token_name()).map(Key::Secret));
        let fault = match token::read_parameter(&head.uri, "hub.verify_token") {
            Ok(proof) if proof.key_among(&keys).is_some() => return Ok(handshake::meta(&head.uri)),
            Ok(proof) => proof.fault(),
            Err(fault) => fault,
        };
        let lack = (keys.is_empty() && fault != Fault::NoProof).then_some(Lack::Secret);
        Err(Unidentified { sender: Some(sender.name.clone()), fault, lack, may_use_basic: false })
    }

    /// The request's sender, which is `None` if the hub lists none. `now` is in seconds since 1970.
    ///
    /// Without a `body` this refuses what it already can, so that a stranger's body is never read.
    pub(crate) fn identify(
        &self,
        head: &Parts,
        body: Option<&[u8]>,
        now: u64,
    ) -> Result<Option<Identified<'a>>, Unidentified> {
        if self.all.is_empty() {
            return Ok(None);
        }
        let mut faults = Vec::new();
        let mut lack = None;
        let mut tokens = jwt::Verifier::new(self.key_sets);
        for &sender in &self.candidates {
            let checked = match &sender.verification {
                Verification::None => Ok(&[][..]),
                Verification::Jwt(rules) => tokens.check(rules, &head.headers).map(|()| &[][..]),
                scheme => {
                    read_proofs(scheme, head, body, now).and_then(|proofs| self.check(sender, &proofs, &mut lack))
                }
            };
            match checked {
                Ok(key) => return Ok(Some(Identified { sender, key })),
                Err(Fault::NoProof) if sender.path.is_none() => {}
                Err(fault) => {
                    lack = lack.or((fault == Fault::NoKeys).then_some(Lack::IssuersKeys));
                    faults.push((fault, &sender.name));
                }
            }
        }
        let fault = faults.iter().map(|(fault, _)| *fault).max().unwrap_or(Fault::NoProof);
        faults.retain(|(other, _)| *other == fault);
        let sender = match faults[..] {
            [(_, name)] => Some(name.clone()),
            _ => None,
        };
        let uses_basic = |sender: &&Sender| matches!(sender.verification, Verification::Basic { .. });
        Err(Unidentified { sender, fault, lack, may_use_basic: self.candidates.iter().any(uses_basic) })
    }

    /// The sender's key that one of the proofs was made with. If there is none, `lack` learns of a missing Secret.
    fn check(&self, sender: &Sender, proofs: &[Proof<'_>], lack: &mut Option<Lack>) -> Result<&'a [u8], Fault> {
        let keys = self.keys(sender);
        if let Some(Key::Secret(key) | Key::Public(key)) = proofs.iter().find_map(|proof| proof.key_among(&keys)) {
            return Ok(key);
        }
        *lack = lack.or((keys.len() < sender.secret_refs.len()).then_some(Lack::Secret));
        Err(proofs.iter().map(Proof::fault).max().unwrap_or(Fault::NoProof))
    }

    /// Removes what is in the place of the sender's token, and any other sender's token that the request has too.
    /// `Authorization` needs no removing, since it is never stored.
    pub(crate) fn remove_tokens(&self, identified: &Identified<'_>, head: &mut Parts) {
        for sender in self.all {
            let Some(place) = sender.verification.token_place() else { continue };
            let is_valid = |proof: Proof<'_>| proof.key_among(&self.keys(sender)).is_some();
            if sender.name == identified.sender.name || token::read(place, head).is_ok_and(is_valid) {
                remove_token(place, head);
            }
        }
    }

    fn keys(&self, sender: &Sender) -> Vec<Key<'a>> {
        let mut keys = Vec::from_iter(self.stored(&sender.name).map(Key::Secret));
        if keys.len() < sender.secret_refs.len() {
            keys.extend(self.stored(&sender.public_keys_name()).map(Key::Public));
        }
        keys
    }

    fn stored(&self, name: &str) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        self.secrets.get(name).into_iter().flatten().map(Vec::as_slice)
    }
}

/// Whether a request has all that a scheme asks for. The proof may still be wrong.
pub fn has_proof(verification: &Verification, head: &Parts) -> bool {
    !matches!(read_proofs(verification, head, None, 0), Err(Fault::NoProof))
}

/// The request's proofs that need a key of the sender's own. Any one of them is enough.
fn read_proofs<'a>(
    verification: &Verification,
    head: &'a Parts,
    body: Option<&'a [u8]>,
    now: u64,
) -> Result<Vec<Proof<'a>>, Fault> {
    let headers = &head.headers;
    Ok(match verification {
        Verification::None => Vec::new(),
        Verification::Bearer | Verification::Jwt(_) => vec![token::read_bearer(headers)?],
        Verification::Basic { username } => vec![token::read_basic(headers, username)?],
        Verification::Token(place) => vec![token::read(place, head)?],
        Verification::Signature(scheme) => vec![signature::read(scheme, headers, body, now)?],
        Verification::SignatureList(list) => vec![signature::read_list(list, headers, body, now)?],
        Verification::StandardWebhooks => standard_webhooks::read(headers, body, now)?.into(),
        Verification::TokenOrStandardWebhooks(place) => {
            match (token::read(place, head), standard_webhooks::read_for_tokens(headers, body, now)) {
                (Err(_), Err(fault)) => return Err(fault),
                (token, signature) => token.into_iter().chain(signature).collect(),
            }
        }
        Verification::Twilio { roots } => twilio::read(roots, head, body)?,
        Verification::Mailgun => vec![in_body::read_mailgun(body, now)?],
        Verification::MicrosoftGraph => vec![in_body::read_graph(body)?],
    })
}
