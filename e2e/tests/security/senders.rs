//! Only known senders get in.

use std::time::{SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::hmac;
use serde_json::json;
use standardwebhooks::Webhook;
use waystation_e2e::{Answer, Hub, Receiver, eventually};

use crate::support::{secret, sender, senders, to};

const OLD_KEY: &str = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";
const NEW_KEY: &str = "whsec_YSBuZXcga2V5IGZvciB0aGUgdGVzdHM=";
const UNKNOWN_KEY: &str = "whsec_bm90IGEga2V5IG9mIHRoaXMgaHViISE=";

fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).expect("a clock").as_secs().cast_signed()
}

fn mac(key: &[u8], parts: &[&[u8]]) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), &parts.concat())
}

/// A hub whose one sender, `partner`, has this scheme and two secrets.
async fn hub_for(scheme: &str, old: &str, new: &str) -> (Hub, Receiver) {
    let receiver = Receiver::start().await;
    let partner = senders(&[sender("partner", scheme, &["old", "new"])]);
    let hub = Hub::run(&[partner, secret("old", old), secret("new", new), to("billing", &receiver, json!({}))]).await;
    (hub, receiver)
}

/// Asserts that the accepted messages, and no refused one, were stored, and that each names its sender.
async fn assert_only_delivered(hub: &Hub, receiver: &Receiver, accepted: usize) {
    receiver.wait_for(accepted).await;
    let status = hub.wait_for_queues("billing", [0, 0, 0]).await;
    assert_eq!(receiver.count(), accepted, "{status}");
    assert_eq!(hub.status().await["endpointQueue"]["held"], 0);
    assert!(receiver.requests().iter().all(|request| request.header_values("waystation-sender") == ["partner"]));
}

#[tokio::test]
async fn a_bearer_sender_gets_in_with_any_of_its_tokens_and_the_token_goes_no_further() {
    let (hub, receiver) = hub_for("Bearer", "old-token", "new-token").await;
    let post = async |value| hub.sender().post_with(&[("Authorization", value)], "body").await;

    hub.sender().post("body").await.refused(401);
    for wrong in [
        "Bearer other",
        "Bearer old-toke",
        "Bearer old-token2",
        "Bearer OLD-TOKEN",
        "Bearer",
        "Basic old-token",
        "old-token",
    ] {
        post(wrong).await.refused(401);
    }
    for right in ["Bearer old-token", "Bearer new-token", "bearer new-token"] {
        post(right).await.accepted();
    }

    assert_only_delivered(&hub, &receiver, 3).await;
    assert!(receiver.requests().iter().all(|request| request.header("authorization").is_none()));
    hub.wait_for_metric("ingest_messages_total", &[("result", "unauthorized")], 8).await;
}

#[tokio::test]
async fn a_github_sender_is_checked_as_in_githubs_published_example() {
    // The secret, body and signature of "Validating webhook deliveries" in GitHub's documentation.
    let published = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";
    let (hub, receiver) = hub_for("GitHub", "It's a Secret to Everybody", "new-secret").await;
    let post = async |signature: &str, body: &'static [u8]| {
        hub.sender().post_with(&[("X-Hub-Signature-256", signature)], body).await
    };
    let sign = |key: &[u8], body| format!("sha256={}", hex::encode(mac(key, &[body])));

    post(published, b"Hello, World?").await.refused(401);
    post(published, b"Hello, World!\n").await.refused(401);
    for wrong in [&published[..39], &published[7..], "sha256=", "sha256=zz", &sign(b"other", b"Hello, World!")] {
        post(wrong, b"Hello, World!").await.refused(401);
    }
    hub.sender().post_with(&[("Authorization", "Bearer new-secret")], "Hello, World!").await.refused(401);
    post(published, b"Hello, World!").await.accepted();
    post(&sign(b"new-secret", b"\x00\xff not text"), b"\x00\xff not text").await.accepted();

    assert_only_delivered(&hub, &receiver, 2).await;
}

#[tokio::test]
async fn a_stripe_sender_is_checked_as_stripes_own_library_does() {
    const BODY: &str = r#"{"id": "evt_1",  "amount": 1.10}"#;
    let (hub, receiver) = hub_for("Stripe", OLD_KEY, NEW_KEY).await;
    let post = async |header: String| hub.sender().post_with(&[("Stripe-Signature", &header)], BODY).await;
    // Stripe's key is the secret's whole text, and its tolerance is five minutes.
    let sign = |key: &str, time: i64| hex::encode(mac(key.as_bytes(), &[format!("{time}.{BODY}").as_bytes()]));
    let header = |key: &str, time: i64| format!("t={time},v1={}", sign(key, time));
    let time = now();

    for wrong in [
        header(UNKNOWN_KEY, time),
        header(OLD_KEY, time - 400),
        header(OLD_KEY, time + 400),
        header(OLD_KEY, i64::MIN),
        format!("t={},v1={}", time + 1, sign(OLD_KEY, time)),
        format!("t={time},v0={}", sign(OLD_KEY, time)),
        format!("t={time},{}", header(OLD_KEY, time - 400)),
        format!("{},t={time}", header(OLD_KEY, time - 400)),
        format!("v1={}", sign(OLD_KEY, time)),
        format!("t={time}"),
    ] {
        post(wrong).await.refused(401);
    }
    hub.sender().post_with(&[("Stripe-Signature", &header(OLD_KEY, time))], BODY.replace("  ", " ")).await.refused(401);
    post(header(OLD_KEY, time)).await.accepted();
    post(header(NEW_KEY, time - 200)).await.accepted();
    post(format!("{},v1={},v0=00", header(UNKNOWN_KEY, time), sign(NEW_KEY, time))).await.accepted();

    assert_only_delivered(&hub, &receiver, 3).await;
}

#[tokio::test]
async fn a_standard_webhooks_sender_is_checked_as_the_reference_library_signs() {
    const ID: &str = "msg_p5jXN8AQM9LWM0D4loKWxJek";
    const BODY: &[u8] = br#"{"test": 2432232314}"#;
    let published_time = 1_614_265_330;
    let published = "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=";
    let sign = |key: &str, time: i64| Webhook::new(key).unwrap().sign(ID, time, BODY).unwrap();
    assert_eq!(sign(OLD_KEY, published_time), published);
    let (hub, receiver) = hub_for("StandardWebhooks", OLD_KEY, NEW_KEY).await;
    let post = async |id: &str, time: i64, signature: &str, body: &'static [u8]| -> Answer {
        let time = time.to_string();
        let headers = [("webhook-id", id), ("webhook-timestamp", &time), ("webhook-signature", signature)];
        hub.sender().post_with(&headers, body).await
    };
    let time = now();

    // The published example is genuine, but years old.
    post(ID, published_time, published, BODY).await.refused(401);
    post(ID, time + 400, &sign(OLD_KEY, time + 400), BODY).await.refused(401);
    post(ID, time, &sign(UNKNOWN_KEY, time), BODY).await.refused(401);
    post("msg_other", time, &sign(OLD_KEY, time), BODY).await.refused(401);
    post(ID, time, &sign(OLD_KEY, time), b"{}").await.refused(401);
    post(ID, time, &sign(OLD_KEY, time).replace("v1,", "v2,"), BODY).await.refused(401);
    post(ID, time, "v1,", BODY).await.refused(401);
    post(ID, time, &sign(OLD_KEY, time), BODY).await.accepted();
    post(ID, time, &format!("{} {}", sign(UNKNOWN_KEY, time), sign(NEW_KEY, time)), BODY).await.accepted();
    let key = BASE64_STANDARD.decode(&OLD_KEY["whsec_".len()..]).unwrap();
    let of_bytes = BASE64_STANDARD.encode(mac(&key, &[format!("{ID}.{time}.").as_bytes(), b"\x00\xff"]));
    post(ID, time, &format!("v1,{of_bytes}"), b"\x00\xff").await.accepted();

    assert_only_delivered(&hub, &receiver, 3).await;
}

#[tokio::test]
async fn filters_see_the_verified_sender_and_not_one_that_a_request_claims() {
    let all = Receiver::start().await;
    let shop_only = Receiver::start().await;
    let hub = Hub::run(&[
        senders(&[sender("shop", "Bearer", &["shop"]), sender("blog", "Bearer", &["blog"])]),
        secret("shop", "shop-token"),
        secret("blog", "blog-token"),
        to("all", &all, json!({})),
        to("shop-only", &shop_only, json!({"include": [{"cel": "sender == 'shop'"}]})),
    ])
    .await;

    let claiming = [("Authorization", "Bearer blog-token"), ("Waystation-Sender", "shop")];
    assert_eq!(hub.sender().post_with(&claiming, "blog").await.accepted()["destinations"], 1);
    assert_eq!(
        hub.sender().post_with(&[("Authorization", "Bearer shop-token")], "shop").await.accepted()["destinations"],
        2
    );

    for request in all.wait_for(2).await {
        assert_eq!(request.header_values("waystation-sender"), [request.text()]);
    }
    assert_eq!(shop_only.wait_for(1).await[0].body, "shop");
}

#[tokio::test]
async fn a_senders_secret_rotates_live_and_while_it_is_missing_that_sender_gets_503() {
    let receiver = Receiver::start().await;
    let fixed = [
        senders(&[sender("shop", "Bearer", &["shop"]), sender("blog", "Bearer", &["blog"])]),
        secret("blog", "blog-token"),
        to("billing", &receiver, json!({})),
    ];
    let with_token = |token: &str| [&fixed[..], &[secret("shop", token)]].concat();
    let hub = Hub::separate(&with_token("first")).await;
    let post =
        async |token: &str| hub.sender().post_with(&[("Authorization", &format!("Bearer {token}"))], "body").await;
    post("first").await.accepted();

    hub.write(&with_token("second")).await;
    eventually("the new token is taken", async || post("second").await.status == 202).await;
    post("first").await.refused(401);

    hub.write(&fixed).await;
    eventually("the sender is told to come back", async || post("second").await.status == 503).await;
    assert!(post("second").await.header("retry-after").is_some());
    assert_ne!(post("").await.status, 202);
    post("blog-token").await.accepted();

    hub.write(&with_token("third")).await;
    eventually("the sender is back", async || post("third").await.status == 202).await;
}

#[tokio::test]
async fn an_empty_secret_lets_nobody_in() {
    let receiver = Receiver::start().await;
    let listed = senders(&[sender("shop", "Bearer", &["empty"]), sender("code", "GitHub", &["empty"])]);
    let hub =
        Hub::builder().separate(1, 1).launch(&[listed, secret("empty", ""), to("billing", &receiver, json!({}))]).await;

    let signature = format!("sha256={}", hex::encode(mac(b"", &[b"body"])));
    for header in [("Authorization", "Bearer "), ("X-Hub-Signature-256", &signature)] {
        assert!([401, 503].contains(&hub.sender().post_with(&[header], "body").await.status), "{header:?}");
    }
}
