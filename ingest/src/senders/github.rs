//! GitHub's `X-Hub-Signature-256: sha256=<hex>`, which signs the body alone.

use http::HeaderMap;

use super::proof::{Fault, Proof, header};

pub(super) fn read(headers: &HeaderMap) -> Result<Proof<'_>, Fault> {
    let hex = header(headers, "x-hub-signature-256")?.strip_prefix("sha256=");
    let signature = hex.and_then(|hex| hex::decode(hex).ok()).ok_or(Fault::WrongSignature)?;
    Ok(Proof::Signed { prefix: String::new(), signatures: vec![signature] })
}
