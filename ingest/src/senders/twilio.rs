//! `X-Twilio-Signature`, which signs the public URL and then the form's fields in order. If the body is not a form, the
//! URL has its hash.

use std::collections::BTreeSet;

use http::request::Parts;
use ring::digest::{SHA256, digest};
use waystation_crds::config::decode_base64;
use waystation_crds::resource::HmacAlgorithm;

use super::proof::{Fault, Proof, header};

/// Twilio's forms are small, and a stranger's must not take much memory to sort.
const MAX_FORM_BYTES: usize = 256 << 10;

/// One proof for each way to write the URL.
pub(super) fn read<'a>(roots: &[String], head: &Parts, body: Option<&[u8]>) -> Result<Vec<Proof<'a>>, Fault> {
    let signature = decode_base64(header(&head.headers, "x-twilio-signature")?).ok_or(Fault::WrongSignature)?;
    let Some(body) = body else { return Ok(vec![Proof::Pending]) };
    let mut query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
    let fields = match query.find(|(name, _)| name == "bodySHA256") {
        Some((_, hash)) if hash == hex::encode(digest(&SHA256, body)) => BTreeSet::new(),
        None if body.len() <= MAX_FORM_BYTES => form_urlencoded::parse(body).collect(),
        _ => return Err(Fault::WrongSignature),
    };
    let fields = String::from_iter(fields.into_iter().flat_map(<[_; 2]>::from));
    let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
    // An account can choose SHA-256, which shows in the signature's length.
    let hash = if signature.len() == SHA256.output_len() { HmacAlgorithm::Sha256 } else { HmacAlgorithm::Sha1 };
    Ok(roots
        .iter()
        .map(|root| Proof::of_text(hash, format!("{root}{target}{fields}"), vec![signature.clone()]))
        .collect())
}
