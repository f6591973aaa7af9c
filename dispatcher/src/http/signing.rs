//! Signing a request by the Standard Webhooks scheme.

use std::time::SystemTime;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderMap, HeaderName, HeaderValue};
use ring::hmac;
use waystation_message::Timestamp;

const WEBHOOK_ID: HeaderName = HeaderName::from_static("webhook-id");
pub(super) const WEBHOOK_TIMESTAMP: HeaderName = HeaderName::from_static("webhook-timestamp");
pub(super) const WEBHOOK_SIGNATURE: HeaderName = HeaderName::from_static("webhook-signature");

/// A destination's signing keys. It has several while one is being rotated.
pub(super) struct Signer {
    /// Each key, and when it stops signing.
    keys: Vec<(hmac::Key, Option<Timestamp>)>,
}

impl Signer {
    /// Returns `None` if there is no key to sign with. An empty key is one that had expired when it was published.
    pub(super) fn new<'a>(keys: impl IntoIterator<Item = (&'a [u8], Option<Timestamp>)>) -> Option<Self> {
        let keys = keys.into_iter().filter(|(key, _)| !key.is_empty());
        let keys: Vec<_> = keys.map(|(key, until)| (hmac::Key::new(hmac::HMAC_SHA256, key), until)).collect();
        (!keys.is_empty()).then_some(Self { keys })
    }

    /// Sets the scheme's three headers. Each key signs `ID.TIME.BODY`.
    pub(super) fn sign(&self, id: &HeaderValue, body: &[u8], now: SystemTime, headers: &mut HeaderMap) {
        let now = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let seconds = now.as_secs();
        let mut signatures = Vec::new();
        for (key, _) in self.keys.iter().filter(|(_, until)| until.is_none_or(|until| Timestamp(0) + now < until)) {
            let mut mac = hmac::Context::with_key(key);
            mac.update(id.as_bytes());
            mac.update(format!(".{seconds}.").as_bytes());
            mac.update(body);
            signatures.push(format!("v1,{}", BASE64_STANDARD.encode(mac.sign())));
        }
        let signatures = HeaderValue::try_from(signatures.join(" ")).expect("base64 is valid in a header");
        headers.insert(WEBHOOK_ID, id.clone());
        headers.insert(WEBHOOK_TIMESTAMP, seconds.into());
        headers.insert(WEBHOOK_SIGNATURE, signatures);
    }
}
