//! `JWT` senders, against an issuer of the tests' own.

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use serde_json::{Value, json};
use waystation_e2e::{
    Answer, Hub, IssuerKey, Receiver, Reply, assert_mentions, eventually, eventually_within, merge, settings,
};

use crate::support::recipes;

/// A token as Pub/Sub would send it, with `changes` to its claims.
fn token_of(key: &IssuerKey, issuer: &Receiver, changes: Value) -> String {
    let claims = json!({
        "iss": issuer.url(), "aud": "https://hub.example/pubsub", "exp": 9_000_000_000_u64,
        "email": "push@project.iam.gserviceaccount.com", "email_verified": true,
    });
    key.sign(merge(claims, changes))
}

/// The recipe for Pub/Sub, with this issuer in place of Google.
fn settings_for(issuer: &Receiver) -> Value {
    let mut settings = recipes(&["pubsub"]).remove(0);
    settings["spec"]["ingest"]["senders"][0]["jwt"]["issuer"] = json!(issuer.url());
    settings
}

async fn post(hub: &Hub, token: &str) -> Answer {
    hub.sender().post_to("/pubsub", &[("authorization", &format!("Bearer {token}"))], "event").await
}

async fn wait_for_trouble(hub: &Hub, said: &str) {
    hub.wait_for_status(said, |status| status["troubles"].to_string().contains(said)).await;
}

#[tokio::test]
async fn each_bad_token_gets_401_with_its_cause_and_a_rotated_key_takes_over() {
    let (issuer, receiver) = tokio::join!(Receiver::start(), Receiver::start());
    let (old, new) = (IssuerKey::generate("old"), IssuerKey::generate("new"));
    old.publish(&issuer);
    let hub = Hub::run(&[settings_for(&issuer), receiver.destination("all", json!({}))]).await;
    let good = token_of(&old, &issuer, json!({}));
    eventually("the keys are in force", async || post(&hub, &good).await.status == 202).await;
    let delivered = receiver.wait_for(1).await.remove(0);
    assert_eq!([delivered.header("waystation-sender"), delivered.header("authorization")], [Some("pubsub"), None]);

    let unsigned = format!("{}.{}.", BASE64.encode(r#"{"alg":"none"}"#), good.split('.').nth(1).unwrap());
    for (token, cause) in [
        (token_of(&old, &issuer, json!({"exp": 1})), "has expired"),
        (unsigned, "is not signed"),
        (token_of(&old, &issuer, json!({"aud": "other"})), "for another audience"),
        (token_of(&old, &issuer, json!({"email": "stranger@example.com"})), "a caller that is not listed"),
        (token_of(&new, &issuer, json!({})), "a key that the issuer does not list"),
    ] {
        for _ in 0..10 {
            post(&hub, &token).await.refused(401);
        }
        wait_for_trouble(&hub, cause).await;
    }
    assert!(issuer.count() < 10, "a request makes no call to the issuer");

    new.publish(&issuer);
    let rotated = async || post(&hub, &token_of(&new, &issuer, json!({}))).await.status == 202;
    eventually_within(Duration::from_mins(2), "the new key works", rotated).await;
    post(&hub, &good).await.refused(401);
    assert!(!hub.logs().contains(good.split('.').nth(2).unwrap()));
}

#[tokio::test]
async fn without_keys_the_answer_is_503_and_the_last_good_ones_outlive_a_restart() {
    let (issuer, receiver) = tokio::join!(Receiver::start(), Receiver::start());
    let key = IssuerKey::generate("only");
    let token = token_of(&key, &issuer, json!({}));
    let all = receiver.destination("all", json!({}));
    let mut hub = Hub::run(std::slice::from_ref(&all)).await;

    let denying = merge(settings_for(&issuer), json!({"spec": {"egress": {"deny": ["127.0.0.0/8"]}}}));
    hub.write(&[denying, all.clone()]).await;
    wait_for_trouble(&hub, "is denied by the egress.deny rule").await;
    eventually("it is refused", async || post(&hub, &token).await.status == 503).await;
    assert_eq!(issuer.count(), 0);

    issuer.answer(|_| Reply::status(200).body(" ".repeat(300 << 10)));
    hub.write(&[settings_for(&issuer), all]).await;
    wait_for_trouble(&hub, "is larger than 256 KiB").await;
    post(&hub, &token).await.refused(503);

    key.publish(&issuer);
    eventually("the keys are in force", async || post(&hub, &token).await.status == 202).await;
    issuer.answer_status(500);
    issuer.clear();
    hub.main().restart();
    hub.main().ready().await;
    issuer.wait_for(2).await;
    post(&hub, &token).await.accepted();

    let discovery = json!({"issuer": issuer.url(), "jwks_uri": issuer.url(), "keys": []}).to_string();
    issuer.answer(move |_| Reply::status(200).body(discovery.clone()));
    eventually("the withdrawn key is out of force", async || post(&hub, &token).await.status == 503).await;
}

#[tokio::test]
async fn check_refuses_a_sender_that_would_let_an_issuers_other_users_in() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("hub.yaml");
    let check = async |settings: Value| {
        std::fs::write(&file, settings.to_string()).unwrap();
        waystation_e2e::cli(["check", "-f", file.to_str().unwrap()]).await
    };
    check(recipes(&["pubsub", "eventgrid", "checkout"]).remove(0)).await.success();
    for (jwt, cause) in [
        (json!({"claims": {"sub": ["a"]}}), "audience"),
        (json!({"audience": "", "claims": {"sub": ["a"]}}), "jwt.audience"),
        (json!({"audience": "hub", "claims": {}}), "names the caller"),
        (json!({"audience": "hub", "claims": {"aud": ["hub"], "email_verified": ["true"]}}), "names the caller"),
        (json!({"audience": "hub", "claims": {"sub": []}}), "must list a value"),
    ] {
        let sender = json!({"name": "a", "scheme": "JWT", "jwt": merge(json!({"issuer": "https://id.example"}), jwt)});
        assert_mentions(&check(settings(json!({"ingest": {"senders": [sender]}}))).await.failure().text(), &[cause]);
    }
}
