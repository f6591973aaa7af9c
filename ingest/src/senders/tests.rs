use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use ring::hmac;
use serde_json::{Value, json};
use waystation_crds::config::{Settings, TokenPlace, signing_key};

use super::*;

fn head(target: &str, headers: &[(&str, &str)]) -> Parts {
    let mut request = http::Request::post(target);
    for (name, value) in headers {
        request = request.header(*name, *value);
    }
    request.body(()).unwrap().into_parts().0
}

/// A hub whose one sender, `s`, has two secrets.
struct Hub {
    senders: Vec<Sender>,
    secrets: SenderSecrets,
}

impl Hub {
    fn new(mut sender: Value, key: &[u8]) -> Self {
        sender["name"] = json!("s");
        sender["secretRefs"] = json!([{"name": "old", "key": "k"}, {"name": "new", "key": "k"}]);
        let spec = serde_json::from_value(json!({"ingest": {"senders": [sender]}})).unwrap();
        let secrets = [("s".into(), vec![b"an older key".into(), key.into()])].into();
        Self { senders: Settings::compile(&spec).unwrap().senders, secrets }
    }

    /// The sender's name, or why the request is refused.
    fn verify(&self, head: &Parts, body: &[u8], now: u64) -> String {
        match Gate::at(head.uri.path(), &self.senders, &self.secrets, &HashMap::new()).unwrap().identify(
            head,
            Some(body),
            now,
        ) {
            Ok(identified) => identified.unwrap().sender.name.clone(),
            Err(refused) => refused.to_string(),
        }
    }
}

#[test]
fn githubs_published_example_verifies() {
    let hub = Hub::new(json!({"scheme": "GitHub"}), b"It's a Secret to Everybody");
    let signature = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";
    let signed = head("/", &[("x-hub-signature-256", signature)]);
    assert_eq!(hub.verify(&signed, b"Hello, World!", 0), "s");
    assert_eq!(hub.verify(&signed, b"Hello, World?", 0), "the sender s: wrong signature");
    assert_eq!(hub.verify(&head("/", &[]), b"Hello, World!", 0), "an unknown sender: no proof");
}

#[test]
fn slacks_published_example_verifies_for_five_minutes() {
    let hub = Hub::new(json!({"scheme": "Slack", "path": "/slack"}), b"8f742231b10e8888abcd99yyyzzz85a5");
    let body = b"token=xyzz0WbapA4vBCDEFasx0q6G&team_id=T1DC2JH3J&team_domain=testteamnow&channel_id=G8PSS9T3V\
        &channel_name=foobar&user_id=U2CERLKJA&user_name=roadrunner&command=%2Fwebhook-collect&text=\
        &response_url=https%3A%2F%2Fhooks.slack.com%2Fcommands%2FT1DC2JH3J%2F397700885554%2F96rGlfmibIGlgcZRskXaIFfN\
        &trigger_id=398738663015.47445629121.803a0bc887a14d10d2c447fce8b6703c";
    let headers = [
        ("x-slack-request-timestamp", "1531420618"),
        ("x-slack-signature", "v0=a2114d57b48eac39b9ad189dd8316235a7b4a8d21a10bd27519666489c69b503"),
    ];
    let time = 1_531_420_618;
    assert_eq!(hub.verify(&head("/slack", &headers), body, time + 300), "s");
    assert_eq!(hub.verify(&head("/slack", &headers), body, time + 301), "the sender s: old timestamp");
    assert_eq!(hub.verify(&head("/slack", &headers), &body[1..], time), "the sender s: wrong signature");
    assert_eq!(hub.verify(&head("/slack", &[]), body, time), "the sender s: no proof");
    assert_eq!(hub.verify(&head("/elsewhere", &headers), body, time), "an unknown sender: no proof");
}

#[test]
fn a_standard_webhooks_signature_holds_for_five_minutes_each_way_under_both_names() {
    let secret = "whsec_MTIzNDU2Nzg5MDEyMzQ1Njc4OTAxMjM0";
    let hub = Hub::new(json!({"scheme": "StandardWebhooks"}), &signing_key(secret.as_bytes()).unwrap());
    let signature = standardwebhooks::Webhook::new(secret).unwrap().sign("m", 1000, b"{}").unwrap();
    for prefix in ["webhook", "svix"] {
        let [id, time, signatures] = ["id", "timestamp", "signature"].map(|name| format!("{prefix}-{name}"));
        let signed = head("/", &[(&id, "m"), (&time, "1000"), (&signatures, &format!("v1,AAAA {signature}"))]);
        let verdicts = [699, 700, 1300, 1301].map(|now| hub.verify(&signed, b"{}", now));
        assert_eq!(verdicts, ["the sender s: old timestamp", "s", "s", "the sender s: old timestamp"]);
    }
}

#[test]
fn a_signing_key_is_read_in_every_form_that_the_reference_library_takes() {
    for secret in ["whsec_YWJjZA==", "whsec_YWJjZA", "YWJjZA==", "YWJjZA=", "whsec_YWJjZB==", "whsec_YWJjZA==="] {
        assert_eq!(signing_key(secret.as_bytes()).as_deref(), Ok(&b"abcd"[..]), "{secret}");
    }
}

/// These are the second test cases of RFC 2202 and RFC 4231.
#[test]
fn each_algorithm_and_encoding_verifies_its_published_example() {
    let sha512 = "164b7a7bfcf819e2e395fbe73b56e0a387bd64222e831fd610270cd7ea250554\
                  9758bf75c05a994a6d034f65f8f0e6fdcaeab1a34d4a6b4b636e070a38bce737";
    for (algorithm, encoding, signature) in [
        ("SHA1", "Hex", "EFFCDF6AE5EB2FA2D27416D5F184DF9C259A7C79"),
        ("SHA256", "Base64", "W9zBRr9gdU5qBCQmCJV1x1oAPwidJzmDnexYuWTsOEM="),
        ("SHA256", "Base64", "W9zBRr9gdU5qBCQmCJV1x1oAPwidJzmDnexYuWTsOEM"),
        ("SHA512", "Hex", sha512),
    ] {
        let hmac = json!({"header": "X-Sig", "algorithm": algorithm, "encoding": encoding, "signed": "what {body}?"});
        let hub = Hub::new(json!({"scheme": "HMAC", "hmac": hmac}), b"Jefe");
        let signed = head("/", &[("x-sig", signature)]);
        assert_eq!(hub.verify(&signed, b"do ya want for nothing", 0), "s", "{signature}");
        assert_eq!(hub.verify(&signed, b"do ya want", 0), "the sender s: wrong signature");
    }
}

#[test]
fn a_timestamp_may_be_in_seconds_in_milliseconds_or_a_date() {
    let hmac = json!({"header": "X-Sig", "prefix": "v=", "signed": "{timestamp}.{body}", "timestampHeader": "X-Time"});
    let hub = Hub::new(json!({"scheme": "HMAC", "hmac": hmac}), b"key");
    for time in ["1700000000", "1700000000999", "2023-11-14T23:13:20+01:00"] {
        let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, b"key"), format!("{time}.m").as_bytes());
        let signed = head("/", &[("x-sig", &format!("v={}", hex::encode(signature))), ("x-time", time)]);
        assert_eq!(hub.verify(&signed, b"m", 1_700_000_300), "s");
        assert_eq!(hub.verify(&signed, b"m", 1_700_000_301), "the sender s: old timestamp");
    }
}

#[test]
fn a_basic_login_needs_its_user_and_may_be_in_utf_8_or_latin_1() {
    // The first login is the example of RFC 7617.
    let hub = Hub::new(json!({"scheme": "Basic", "username": "test"}), "123£".as_bytes());
    let verify = |login: &str| hub.verify(&head("/", &[("authorization", &format!("Basic {login}"))]), b"", 0);
    assert_eq!(verify("dGVzdDoxMjPCow=="), "s");
    assert_eq!(verify("dGVzdDoxMjOj"), "s");
    assert_eq!(verify("dGVzdDoxMjM="), "the sender s: wrong token");
    assert_eq!(verify("YmVzdDoxMjPCow=="), "the sender s: wrong user name");
}

#[test]
fn a_token_in_the_query_may_be_encoded_or_pasted() {
    let hub = Hub::new(json!({"scheme": "Token", "token": {"query": "token"}}), b"a+b/c=");
    for target in ["/?token=a+b/c=", "/?x=1&token=a%2Bb%2Fc%3D", "/?%74oken=a+b/c="] {
        assert_eq!(hub.verify(&head(target, &[]), b"", 0), "s", "{target}");
    }
    for target in ["/?token", "/?token=", "/?token=a+b/c"] {
        assert_eq!(hub.verify(&head(target, &[]), b"", 0), "the sender s: wrong token", "{target}");
    }
}

#[test]
fn a_header_that_repeats_the_token_in_another_encoding_is_removed() {
    let headers = [
        ("x-decoded", "/in?token=a/b="),
        ("x-redirect", "/login?next=%2Fin%3Ftoken%3Da%252Fb%253D"),
        ("x-other", "/in?token=another"),
    ];
    let mut head = head("/in?token=a%2Fb%3D", &headers);
    remove_token(&TokenPlace::Query("token".into()), &mut head);
    assert_eq!(Vec::from_iter(head.headers.keys()), ["x-other"]);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn removing_a_token_leaves_the_rest_of_the_target_as_it_was_written(
        path in "(/[a-z%;/]{0,3}){1,2}",
        others in prop::collection::vec("[a-s+%0-9]{1,3}(=[a-z+%=?/]{0,3})?", 0..4),
        name in "token|%74oken",
        position in 0_usize..4,
    ) {
        let mut parameters = others.clone();
        parameters.insert(position.min(others.len()), format!("{name}=SECRET"));
        let target = format!("{path}?{}&token=SECRET", parameters.join("&"));
        let mut head = head(&target, &[("x-original-uri", &target), ("x-other", "token")]);

        remove_token(&TokenPlace::Query("token".into()), &mut head);

        prop_assert_eq!(head.uri.path(), path);
        prop_assert_eq!(head.uri.query().unwrap_or_default(), others.join("&"));
        prop_assert_eq!(Vec::from_iter(head.headers.keys()), ["x-other"]);
    }
}
