//! The schemes whose proof is inside a JSON body. It does not cover the rest of the body, so whoever saw it could post
//! anything as the sender. It is therefore blanked before the message is stored.

use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;
use waystation_crds::config::{Signature, Verification};
use waystation_crds::resource::HmacAlgorithm;

use super::proof::{Fault, Proof, check_age};

const BLANK: &[u8] = br#""[redacted]""#;

#[derive(Deserialize)]
struct MailgunEvent<'a> {
    #[serde(borrow)]
    signature: MailgunSignature<'a>,
}

#[derive(Deserialize)]
struct MailgunSignature<'a> {
    timestamp: &'a RawValue,
    token: String,
    signature: &'a RawValue,
    /// An event of a subaccount is signed with its parent's key too.
    #[serde(rename = "parent-signature", borrow)]
    parent: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct GraphNotifications<'a> {
    #[serde(borrow)]
    value: Vec<GraphNotification<'a>>,
}

#[derive(Deserialize)]
struct GraphNotification<'a> {
    #[serde(rename = "clientState", borrow)]
    client_state: &'a RawValue,
}

impl<'a> MailgunSignature<'a> {
    fn of(body: &'a [u8]) -> Option<Self> {
        serde_json::from_slice(body).ok().map(|MailgunEvent { signature }| signature)
    }

    fn signatures(&self) -> Vec<&'a RawValue> {
        [self.signature].into_iter().chain(self.parent).collect()
    }
}

fn client_states(body: &[u8]) -> Option<Vec<&RawValue>> {
    let GraphNotifications { value } = serde_json::from_slice(body).ok()?;
    Some(value.into_iter().map(|notification| notification.client_state).collect())
}

fn text(value: &RawValue) -> Option<String> {
    serde_json::from_str(value.get()).ok()
}

pub(super) fn read_mailgun<'a>(body: Option<&[u8]>, now: u64) -> Result<Proof<'a>, Fault> {
    let Some(body) = body else { return Ok(Proof::Pending) };
    let given = MailgunSignature::of(body).ok_or(Fault::NoProof)?;
    let time = given.timestamp.get().trim_matches('"');
    check_age(time.parse().ok(), now, Signature::TOLERANCE_OF_RETRIES)?;
    let signatures = given.signatures().into_iter().filter_map(|value| hex::decode(text(value)?).ok()).collect();
    Ok(Proof::of_text(HmacAlgorithm::Sha256, format!("{time}{}", given.token), signatures))
}

pub(super) fn read_graph<'a>(body: Option<&[u8]>) -> Result<Proof<'a>, Fault> {
    let Some(body) = body else { return Ok(Proof::Pending) };
    let states = client_states(body).ok_or(Fault::NoProof)?;
    states.into_iter().map(text).collect::<Option<_>>().map(Proof::Tokens).ok_or(Fault::WrongToken)
}

/// The body with `[redacted]` in place of its proof, if the scheme has one there. Every other byte stays.
pub fn remove_proof(verification: &Verification, body: Bytes) -> Bytes {
    let secrets = match verification {
        Verification::Mailgun => MailgunSignature::of(&body).map(|given| given.signatures()),
        Verification::MicrosoftGraph => client_states(&body),
        _ => None,
    };
    let Some(mut secrets) = secrets else { return body };
    let start_of = |secret: &RawValue| secret.get().as_ptr().addr() - body.as_ptr().addr();
    secrets.sort_by_key(|secret| start_of(secret));
    let (mut blanked, mut copied) = (Vec::with_capacity(body.len()), 0);
    for secret in secrets {
        blanked.extend_from_slice(&body[copied..start_of(secret)]);
        blanked.extend_from_slice(BLANK);
        copied = start_of(secret) + secret.get().len();
    }
    blanked.extend_from_slice(&body[copied..]);
    blanked.into()
}
