//! `Authorization: Bearer <token>`.

use http::HeaderMap;

use super::proof::{Fault, Proof, header};

pub(super) fn read(headers: &HeaderMap) -> Result<Proof<'_>, Fault> {
    match header(headers, "authorization")?.split_once(' ') {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Ok(Proof::Token(token.trim())),
        _ => Err(Fault::NoProof),
    }
}
