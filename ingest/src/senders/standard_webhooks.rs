//! Standard Webhooks' `Webhook-Signature: v1,<base64> v1a,<base64> …`, which signs `<id>.<time>.<body>`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::HeaderMap;
use waystation_crds::config::{Algorithm, Signature};
use waystation_crds::resource::HmacAlgorithm;

use super::proof::{Fault, Proof, check_age, header};

/// One proof for the signatures that are made with a secret, and one for those made with a private key.
pub(super) fn read<'a>(headers: &HeaderMap, body: Option<&'a [u8]>, now: u64) -> Result<[Proof<'a>; 2], Fault> {
    // Svix, where the standard comes from, still sends the same headers under its own names.
    let either = |standard, svix| header(headers, standard).or_else(|_| header(headers, svix));
    let id = either("webhook-id", "svix-id")?;
    let time = either("webhook-timestamp", "svix-timestamp")?;
    let items = either("webhook-signature", "svix-signature")?.split(' ');
    check_age(time.parse().ok(), now, Signature::TOLERANCE)?;
    Ok([("v1,", Algorithm::Hmac(HmacAlgorithm::Sha256)), ("v1a,", Algorithm::Ed25519)].map(|(version, algorithm)| {
        let signatures = items.clone().filter_map(|item| BASE64_STANDARD.decode(item.strip_prefix(version)?).ok());
        Proof::of_body(algorithm, (format!("{id}.{time}."), body, String::new()), signatures.collect())
    }))
}

/// Reads the signature of a sender whose secrets are kept as they were written, since each may also be a plain token.
pub(super) fn read_for_tokens<'a>(headers: &HeaderMap, body: Option<&'a [u8]>, now: u64) -> Result<Proof<'a>, Fault> {
    let [mut proof, _] = read(headers, body, now)?;
    if let Proof::Signed(signed) = &mut proof {
        signed.is_key_encoded = true;
    }
    Ok(proof)
}
