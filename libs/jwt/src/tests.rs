use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use ring::hmac;
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::{Value, json};

use super::*;

fn pair(seed: u8) -> Ed25519KeyPair {
    Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap()
}

fn jwk(seed: u8) -> Value {
    json!({"kty": "OKP", "crv": "Ed25519", "kid": seed.to_string(), "x": BASE64.encode(pair(seed).public_key())})
}

fn published(keys: &[Value]) -> Result<KeySet, InvalidKeySet> {
    KeySet::published_by("issuer", json!({"keys": keys}).to_string().as_bytes())
}

fn token(header: &Value, changes: Value, sign: impl Fn(&[u8]) -> Vec<u8>) -> String {
    let mut claims = json!({"iss": "issuer", "aud": ["hub"], "exp": 9_000_000_000_u64});
    claims.as_object_mut().unwrap().extend(serde_json::from_value::<serde_json::Map<_, _>>(changes).unwrap());
    let signed = format!("{}.{}", BASE64.encode(header.to_string()), BASE64.encode(claims.to_string()));
    format!("{signed}.{}", BASE64.encode(sign(signed.as_bytes())))
}

fn signed_by(seed: u8, key_id: Option<&str>, changes: Value) -> String {
    token(&json!({"alg": "EdDSA", "kid": key_id}), changes, |text| pair(seed).sign(text).as_ref().into())
}

#[test]
fn each_fault_of_a_token_has_its_own_name() {
    use InvalidToken::*;
    let keys = KeySet::from_bytes(&published(&[jwk(1), jwk(2)]).unwrap().to_bytes()).unwrap();
    let with = |changes| signed_by(2, Some("2"), changes);
    let public_as_secret = hmac::Key::new(hmac::HMAC_SHA256, pair(2).public_key().as_ref());
    let forged = |text: &[u8]| hmac::sign(&public_as_secret, text).as_ref().into();
    let signed = |text: &[u8]| pair(2).sign(text).as_ref().into();
    for (token, fault) in [
        (with(json!({})), None),
        (signed_by(2, None, json!({})), None),
        (with(json!({"exp": 1})), Some(Expired)),
        (with(json!({"exp": null})), Some(Incomplete)),
        (with(json!({"aud": null})), Some(Incomplete)),
        (with(json!({"nbf": 8_000_000_000_u64})), Some(Early)),
        (with(json!({"aud": "other"})), Some(WrongAudience)),
        (with(json!({"aud": []})), Some(WrongAudience)),
        (with(json!({"iss": "other"})), Some(WrongIssuer)),
        (signed_by(3, Some("2"), json!({})), Some(WrongSignature)),
        (signed_by(3, Some("3"), json!({})), Some(UnknownKey)),
        (token(&json!({"alg": "none"}), json!({}), |_| Vec::new()), Some(Unsigned)),
        (token(&json!({"alg": "HS256", "kid": "2"}), json!({}), forged), Some(Unsigned)),
        (token(&json!({"alg": "ES256", "kid": "2"}), json!({}), signed), Some(WrongSignature)),
    ] {
        assert!(is_jwt(&token));
        assert_eq!(keys.verify(&token, "hub").err(), fault, "{token}");
    }
}

#[test]
fn only_public_keys_for_signatures_are_kept_and_in_one_order() {
    let mut for_encryption = jwk(3);
    for_encryption["use"] = json!("enc");
    let unusable = [json!({"kty": "oct", "k": "AAAA"}), json!({"kty": "new"}), for_encryption];
    assert_eq!(published(&unusable).err(), Some(InvalidKeySet::NoUsableKey));
    let mixed = [&[jwk(2)], &unusable[..], &[jwk(1)]].concat();
    assert_eq!(published(&mixed).unwrap().to_bytes(), published(&[jwk(1), jwk(2)]).unwrap().to_bytes());
    assert_eq!(published(&Vec::from_iter((0..=100).map(jwk))).err(), Some(InvalidKeySet::TooManyKeys));
    assert_eq!(KeySet::published_by("issuer", b"<html>").err(), Some(InvalidKeySet::NotKeySet));
}

#[test]
fn a_claim_is_compared_whole() {
    let token = signed_by(1, None, json!({"sub": "ann", "roles": ["a", "b"], "ok": true, "nested": {"sub": "x"}}));
    let claims = published(&[jwk(1)]).unwrap().verify(&token, "hub").unwrap();
    let has = |name, value: &str| claims.has_any(name, &[value.into()]);
    assert!(has("sub", "ann") && has("roles", "b") && has("ok", "true"));
    assert!(!has("sub", "an") && !has("sub", "ANN") && !has("nested", "x") && !has("missing", "null"));
}
