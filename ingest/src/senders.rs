//! Telling who sent a request. Secrets are compared in constant time, and signatures cover the raw body.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::HeaderMap;
use ring::digest::{SHA256, digest};
use ring::hmac;
use subtle::ConstantTimeEq;
use waystation_crds::resource::{SenderScheme, SenderSpec};
use waystation_queue::SenderSecrets;

use crate::answer::Refused;

/// How far a signed timestamp may be from now, in seconds.
const TOLERANCE: u64 = 300;

/// What a request offers as proof under one scheme.
enum Claim<'a> {
    Token(&'a str),
    /// Each signature should be the HMAC-SHA256 of the prefix and the body.
    Signed {
        prefix: String,
        signatures: Vec<Vec<u8>>,
    },
}

impl<'a> Claim<'a> {
    fn read(scheme: SenderScheme, headers: &'a HeaderMap, now: u64) -> Option<Self> {
        let header = |name: &str| str::from_utf8(headers.get(name)?.as_bytes()).ok();
        let recent = |time: &&str| time.parse::<u64>().is_ok_and(|time| time.abs_diff(now) <= TOLERANCE);
        Some(match scheme {
            SenderScheme::Bearer => {
                let (_, token) =
                    header("authorization")?.split_once(' ').filter(|(kind, _)| kind.eq_ignore_ascii_case("bearer"))?;
                Self::Token(token.trim())
            }
            SenderScheme::GitHub => {
                let signature = hex::decode(header("x-hub-signature-256")?.strip_prefix("sha256=")?).ok()?;
                Self::Signed { prefix: String::new(), signatures: vec![signature] }
            }
            SenderScheme::Stripe => {
                let items = header("stripe-signature")?.split(',').map(str::trim);
                let time = items.clone().find_map(|item| item.strip_prefix("t=")).filter(recent)?;
                let signatures = items.filter_map(|item| hex::decode(item.strip_prefix("v1=")?).ok()).collect();
                Self::Signed { prefix: format!("{time}."), signatures }
            }
            SenderScheme::StandardWebhooks => {
                let (id, time) = (header("webhook-id")?, header("webhook-timestamp").filter(recent)?);
                let items = header("webhook-signature")?.split(' ');
                let signatures =
                    items.filter_map(|item| BASE64_STANDARD.decode(item.strip_prefix("v1,")?).ok()).collect();
                Self::Signed { prefix: format!("{id}.{time}."), signatures }
            }
        })
    }

    fn holds(&self, key: &[u8], body: &[u8]) -> bool {
        match self {
            // Comparing hashes hides the token's length too.
            Self::Token(token) => {
                digest(&SHA256, token.as_bytes()).as_ref().ct_eq(digest(&SHA256, key).as_ref()).into()
            }
            Self::Signed { prefix, signatures } => {
                let mut mac = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, key));
                mac.update(prefix.as_bytes());
                mac.update(body);
                let expected = mac.sign();
                signatures.iter().any(|signature| signature.ct_eq(expected.as_ref()).into())
            }
        }
    }
}

/// The name of the request's sender, which is empty if the hub lists none.
///
/// Without a `body` this refuses what it already can, so that a stranger's body is never read.
pub(crate) fn identify<'a>(
    senders: &'a [SenderSpec],
    secrets: &SenderSecrets,
    headers: &HeaderMap,
    body: Option<&[u8]>,
    now: u64,
) -> Result<&'a str, Refused> {
    if senders.is_empty() {
        return Ok("");
    }
    let mut refusal = Refused::UnknownSender;
    for sender in senders {
        let Some(claim) = Claim::read(sender.scheme, headers, now) else { continue };
        let keys = secrets.get(&sender.name).map_or(&[][..], Vec::as_slice);
        let undecided = body.is_none() && matches!(claim, Claim::Signed { .. });
        if keys.iter().any(|key| undecided || claim.holds(key, body.unwrap_or_default())) {
            return Ok(&sender.name);
        }
        // It may be this sender, with the secret that is missing. A 503 makes it try again, where a 401 might not.
        if keys.len() < sender.secret_refs.len() {
            refusal = Refused::Unavailable("a sender's Secret is missing".into());
        }
    }
    Err(refusal)
}

#[cfg(test)]
mod tests {
    use super::*;
    use waystation_crds::config::signing_key;
    use waystation_crds::resource::SecretRef;

    fn verify(
        scheme: SenderScheme,
        key: &[u8],
        headers: &[(&str, &str)],
        body: &[u8],
        now: u64,
    ) -> Result<(), Refused> {
        let senders = [SenderSpec { name: "s".into(), scheme, secret_refs: vec![SecretRef::default(); 2] }];
        let secrets = [("s".into(), vec![b"an older key".into(), key.into()])].into();
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        identify(&senders, &secrets, &headers, Some(body), now).map(drop)
    }

    #[test]
    fn githubs_published_example_verifies() {
        let headers =
            [("x-hub-signature-256", "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17")];
        let verify = |body| verify(SenderScheme::GitHub, b"It's a Secret to Everybody", &headers, body, 0);
        assert_eq!((verify(b"Hello, World!"), verify(b"Hello, World?")), (Ok(()), Err(Refused::UnknownSender)));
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
        let holds = [699, 700, 1300, 1301]
            .map(|now| verify(SenderScheme::StandardWebhooks, &key, &headers, b"{}", now).is_ok());
        assert_eq!(holds, [false, true, true, false]);
    }
}
