//! A JSON Web Token in `Authorization: Bearer`. Nobody is called to check it.

use std::collections::HashMap;

use http::HeaderMap;
use waystation_crds::config::{Jwt, KeySource};
use waystation_jwt::{Claims, KeySet, is_jwt};

use super::proof::Fault;
use super::token::authorization;

/// Checks one request's token for any number of senders. Those that share an issuer and an audience share the work.
pub(super) struct Verifier<'a> {
    key_sets: &'a HashMap<KeySource, KeySet>,
    verified: HashMap<(&'a KeySource, &'a str), Result<Claims, Fault>>,
}

fn read(headers: &HeaderMap) -> Result<&str, Fault> {
    Some(authorization(headers, "bearer")?).filter(|token| is_jwt(token)).ok_or(Fault::WrongToken)
}

impl<'a> Verifier<'a> {
    pub(super) fn new(key_sets: &'a HashMap<KeySource, KeySet>) -> Self {
        Self { key_sets, verified: HashMap::new() }
    }

    pub(super) fn check(&mut self, rules: &'a Jwt, headers: &HeaderMap) -> Result<(), Fault> {
        let token = read(headers)?;
        let verify = || Ok(self.key_sets.get(&rules.keys).ok_or(Fault::NoKeys)?.verify(token, &rules.audience)?);
        let claims = self.verified.entry((&rules.keys, &rules.audience)).or_insert_with(verify);
        let claims = claims.as_ref().map_err(|fault| *fault)?;
        let is_listed = rules.claims.iter().all(|(name, allowed)| claims.has_any(name, allowed));
        if is_listed { Ok(()) } else { Err(Fault::WrongCaller) }
    }
}
