//! The key with which a test's own issuer signs tokens.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING as ES256, EcdsaKeyPair, KeyPair};
use serde_json::{Value, json};

use crate::receiver::Receiver;
use crate::reply::Reply;

/// A key for ES256.
pub struct IssuerKey {
    id: &'static str,
    pair: EcdsaKeyPair,
}

impl IssuerKey {
    /// A new key with this id.
    pub fn generate(id: &'static str) -> Self {
        let document = EcdsaKeyPair::generate_pkcs8(&ES256, &SystemRandom::new()).expect("a new key");
        Self {
            id,
            pair: EcdsaKeyPair::from_pkcs8(&ES256, document.as_ref(), &SystemRandom::new()).expect("a valid key"),
        }
    }

    /// Has the issuer list this key alone, at `/keys`. Any other path gives its discovery document.
    pub fn publish(&self, issuer: &Receiver) {
        let (x, y) = self.pair.public_key().as_ref()[1..].split_at(32);
        let key = json!({"kty": "EC", "crv": "P-256", "kid": self.id, "x": BASE64.encode(x), "y": BASE64.encode(y)});
        let keys = json!({"keys": [key]});
        let discovery =
            json!({"issuer": issuer.url(), "jwks_uri": format!("{}/keys", issuer.url().trim_end_matches('/'))});
        issuer.answer(move |request| {
            Reply::status(200).body(if request.target == "/keys" { &keys } else { &discovery }.to_string())
        });
    }

    /// A token with these claims.
    pub fn sign(&self, claims: Value) -> String {
        let parts = [json!({"alg": "ES256", "kid": self.id}), claims];
        let signed = parts.map(|part| BASE64.encode(part.to_string())).join(".");
        format!(
            "{signed}.{}",
            BASE64.encode(self.pair.sign(&SystemRandom::new(), signed.as_bytes()).expect("a signature"))
        )
    }
}
