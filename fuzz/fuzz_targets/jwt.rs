//! No text passes for a token of an issuer whose private key nobody has, and any text can be read as a key set.
#![no_main]

use std::sync::LazyLock;

use waystation_jwt::KeySet;

static KEYS: LazyLock<KeySet> = LazyLock::new(|| {
    let key = serde_json::json!({"kty": "RSA", "e": "AQAB", "n": "_".repeat(344)});
    KeySet::published_by("issuer", serde_json::json!({"keys": [key]}).to_string().as_bytes()).expect("it has a key")
});

libfuzzer_sys::fuzz_target!(|text: &str| {
    assert!(KEYS.verify(text, "hub").is_err());
    if let Ok(keys) = KeySet::published_by("issuer", text.as_bytes()) {
        KeySet::from_bytes(&keys.to_bytes()).expect("what was written can be read");
    }
});
