//! The senders that the hub knows, and their tokens.

use std::sync::LazyLock;

use serde_json::{Value, json};
use waystation_e2e::{IssuerKey, Receiver, merge, secret};

/// The sender of most messages.
pub const SHOP: &str = "shop";
/// The only sender whose messages the tenant is offered. It posts with a JWT, and the others with a secret.
pub const PARTNER: &str = "partner";
/// The sender whose requests have several lines, each of which is a message.
pub const LOGS: &str = "logs";

const ISSUER: &str = "https://issuer.example";
const AUDIENCE: &str = "hub";

pub static ISSUER_KEY: LazyLock<IssuerKey> = LazyLock::new(|| IssuerKey::generate("only"));
static PARTNER_TOKEN: LazyLock<String> = LazyLock::new(|| {
    ISSUER_KEY.sign(json!({"iss": ISSUER, "aud": AUDIENCE, "sub": PARTNER, "exp": 9_000_000_000_u64}))
});

/// The sender that posts the messages with this key.
pub fn of_key(key: usize) -> &'static str {
    // Two keys in a row, so that each posts both with and without an idempotency key.
    match key % 32 {
        30.. => PARTNER,
        28.. => LOGS,
        _ => SHOP,
    }
}

pub fn token(sender: &str) -> String {
    if sender == PARTNER { PARTNER_TOKEN.clone() } else { format!("a-token-for-{sender}") }
}

pub fn secrets() -> [Value; 2] {
    [SHOP, LOGS].map(|sender| secret(sender, &token(sender)))
}

/// The senders as the settings list them. `issuer` serves the key of the partner's token.
pub fn listed(issuer: &Receiver) -> Value {
    let bearer = |name| json!({"name": name, "scheme": "Bearer", "secretRefs": [{"name": name, "key": "value"}]});
    let keys = format!("{}/keys", issuer.url());
    let jwt = json!({"issuer": ISSUER, "audience": AUDIENCE, "claims": {"sub": [PARTNER]}, "jwksUrl": keys});
    json!([
        bearer(SHOP),
        {"name": PARTNER, "scheme": "JWT", "jwt": jwt},
        merge(bearer(LOGS), json!({"split": {"lines": true}})),
    ])
}
