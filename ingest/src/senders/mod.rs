//! Telling who sent a request. Each scheme has a file that reads its proof, and `proof` checks that against a key.

mod bearer;
mod github;
mod proof;
mod standard_webhooks;
mod stripe;

use std::fmt;

use http::HeaderMap;
use waystation_crds::resource::{SenderScheme, SenderSpec};
use waystation_queue::SenderSecrets;

use proof::{Fault, Proof};

/// A request that proved no sender.
#[derive(Debug, PartialEq)]
pub(crate) struct Unidentified {
    /// The sender that it claimed to be, if only one uses the scheme of its proof.
    sender: Option<String>,
    fault: Fault,
    /// It may come from a sender whose Secret the hub lacks at the moment.
    pub may_lack_secret: bool,
}

/// Says who was refused and why. Nothing in it comes from the request.
impl fmt::Display for Unidentified {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.sender {
            Some(name) => write!(f, "the sender {name}: ")?,
            None => f.write_str("an unknown sender: ")?,
        }
        if self.may_lack_secret { f.write_str("a Secret is missing") } else { self.fault.fmt(f) }
    }
}

fn read_proof(scheme: SenderScheme, headers: &HeaderMap, now: u64) -> Result<Proof<'_>, Fault> {
    match scheme {
        SenderScheme::Bearer => bearer::read(headers),
        SenderScheme::GitHub => github::read(headers),
        SenderScheme::Stripe => stripe::read(headers, now),
        SenderScheme::StandardWebhooks => standard_webhooks::read(headers, now),
    }
}

/// The name of the request's sender, which is empty if the hub lists none. `now` is in seconds since 1970.
///
/// Without a `body` this refuses what it already can, so that a stranger's body is never read.
pub(crate) fn identify<'a>(
    senders: &'a [SenderSpec],
    secrets: &SenderSecrets,
    headers: &HeaderMap,
    body: Option<&[u8]>,
    now: u64,
) -> Result<&'a str, Unidentified> {
    if senders.is_empty() {
        return Ok("");
    }
    let mut faults = Vec::new();
    let mut may_lack_secret = false;
    for sender in senders {
        let keys = secrets.get(&sender.name).map_or(&[][..], Vec::as_slice);
        match read_proof(sender.scheme, headers, now) {
            Ok(proof) if keys.iter().any(|key| proof.may_hold(key, body)) => return Ok(&sender.name),
            Ok(proof) => {
                may_lack_secret |= keys.len() < sender.secret_refs.len();
                faults.push((proof.fault(), &sender.name));
            }
            Err(Fault::NoProof) => {}
            Err(fault) => faults.push((fault, &sender.name)),
        }
    }
    let fault = faults.iter().map(|(fault, _)| *fault).max().unwrap_or(Fault::NoProof);
    faults.retain(|(other, _)| *other == fault);
    let sender = match faults[..] {
        [(_, name)] => Some(name.clone()),
        _ => None,
    };
    Err(Unidentified { sender, fault, may_lack_secret })
}

#[cfg(test)]
mod tests {
    use waystation_crds::config::signing_key;
    use waystation_crds::resource::SecretRef;

    use super::*;

    fn verify(scheme: SenderScheme, key: &[u8], headers: &[(&str, &str)], body: &[u8], now: u64) -> String {
        let senders = [SenderSpec { name: "s".into(), scheme, secret_refs: vec![SecretRef::default(); 2] }];
        let secrets = [("s".into(), vec![b"an older key".into(), key.into()])].into();
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        identify(&senders, &secrets, &headers, Some(body), now).map_or_else(|refused| refused.to_string(), String::from)
    }

    #[test]
    fn githubs_published_example_verifies() {
        let headers =
            [("x-hub-signature-256", "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17")];
        let verify = |headers, body| verify(SenderScheme::GitHub, b"It's a Secret to Everybody", headers, body, 0);
        assert_eq!(verify(&headers, b"Hello, World!"), "s");
        assert_eq!(verify(&headers, b"Hello, World?"), "the sender s: wrong signature");
        assert_eq!(verify(&[], b"Hello, World!"), "an unknown sender: no proof");
    }

    #[test]
    fn a_standard_webhooks_signature_holds_for_five_minutes_each_way() {
        let secret = "whsec_MTIzNDU2Nzg5MDEyMzQ1Njc4OTAxMjM0";
        let signature = standardwebhooks::Webhook::new(secret).unwrap().sign("m", 1000, b"{}").unwrap();
        let headers = [
            ("webhook-id", "m"),
            ("webhook-timestamp", "1000"),
            ("webhook-signature", &format!("v1,AAAA {signature}")),
        ];
        let key = signing_key(secret.as_bytes()).unwrap();
        let verdicts =
            [699, 700, 1300, 1301].map(|now| verify(SenderScheme::StandardWebhooks, &key, &headers, b"{}", now));
        assert_eq!(verdicts, ["the sender s: old timestamp", "s", "s", "the sender s: old timestamp"]);
    }
}
