//! The recipes of `docs/reference/providers.md`, with requests as each provider describes them.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use serde_json::json;
use standardwebhooks::Webhook;
use waystation_e2e::{Answer, Hub, Receiver};

use crate::support::{assert_delivered, now, recipes, recipes_with, secret_of, sign, start};

/// Posts to Slack's or Zoom's path, signed with the secret of `signer`.
async fn post_version_zero(hub: &Hub, sender: &str, signer: &str, body: &str) -> Answer {
    let prefix = if sender == "zoom" { "x-zm" } else { "x-slack" };
    let time = now();
    let signature = format!("v0={}", hex::encode(sign(signer, &format!("v0:{time}:{body}"))));
    let headers = [(&*format!("{prefix}-signature"), &*signature), (&format!("{prefix}-request-timestamp"), &time)];
    hub.sender().post_to(&format!("/{sender}"), &headers, body.to_owned()).await
}

#[tokio::test]
async fn each_provider_gets_its_own_answer_and_its_retry_is_known_by_its_own_key() {
    const BODY: &str = r#"{"id": 1}"#;
    let names = ["github", "gitlab", "meta", "shop", "shopify", "svix", "zoom"];
    let (hub, receiver) = start(recipes(&names)).await;
    let time = now();
    let of_body = |name| format!("sha256={}", hex::encode(sign(name, BODY)));
    let shopify = BASE64_STANDARD.encode(sign("shopify", BODY));
    let shop = format!("sha256={}", hex::encode(sign("shop", &format!("{time}.{BODY}"))));
    let zoom = format!("v0={}", hex::encode(sign("zoom", &format!("v0:{time}:{BODY}"))));
    let svix = Webhook::new(&secret_of("svix")).unwrap().sign("1", time.parse().unwrap(), BODY.as_bytes()).unwrap();
    // Each request's first header is its proof. All the keys are equal, and yet none may collide with another.
    let requests = [
        ("/github", 202, true, vec![("X-Hub-Signature-256", of_body("github")), ("X-GitHub-Delivery", "1".into())]),
        ("/gitlab", 200, true, vec![("X-Gitlab-Token", secret_of("gitlab")), ("Idempotency-Key", "1".into())]),
        ("/meta", 200, false, vec![("X-Hub-Signature-256", of_body("meta"))]),
        ("/shop", 202, false, vec![("X-Signature", shop), ("X-Timestamp", time.clone())]),
        ("/shopify", 200, true, vec![("X-Shopify-Hmac-SHA256", shopify), ("X-Shopify-Webhook-Id", "1".into())]),
        ("/svix", 202, true, vec![("svix-signature", svix), ("svix-id", "1".into()), ("svix-timestamp", time.clone())]),
        ("/zoom", 200, false, vec![("x-zm-signature", zoom), ("x-zm-request-timestamp", time.clone())]),
    ];

    for (path, status, has_key, headers) in &requests {
        let headers = Vec::from_iter(headers.iter().map(|(name, value)| (*name, value.as_str())));
        let answer = hub.sender().post_to(path, &headers, BODY).await;
        assert_eq!(answer.status, *status, "{path}: {answer:?}");
        if *has_key {
            assert_eq!(hub.sender().post_to(path, &headers, BODY).await.json()["duplicate"], true, "{path}");
        }
        hub.sender().post_to(path, &headers[1..], BODY).await.refused(401);
        for (other, ..) in requests.iter().filter(|(other, ..)| other != path) {
            hub.sender().post_to(other, &headers, BODY).await.refused(401);
        }
    }

    assert_delivered(&hub, &receiver, &names).await;
    assert!(receiver.requests().iter().all(|request| request.header("x-gitlab-token").is_none()));
}

#[tokio::test]
async fn one_of_several_signatures_is_enough_under_any_of_a_providers_names() {
    const BODY: &str = r#"{"notification_id": "ntf_1"}"#;
    let signing_token = format!("whsec_{}", secret_of("gitlab"));
    let secrets = [
        ("gitlab", signing_token.clone()),
        ("paddle", secret_of("paddle")),
        ("shop", secret_of("shop")),
        ("shopify", secret_of("shopify")),
        ("teams", BASE64_STANDARD.encode(secret_of("teams"))),
    ];
    let (hub, receiver) = start(recipes_with(&secrets)).await;
    let time = now();
    let gitlab = Webhook::new(&signing_token).unwrap().sign("1", time.parse().unwrap(), BODY.as_bytes()).unwrap();
    let paddle = format!("ts={time};h1=00;h1={}", hex::encode(sign("paddle", &format!("{time}:{BODY}"))));
    let shop = format!("sha256=00, sha256={},v2=00", hex::encode(sign("shop", &format!("{time}.{BODY}"))));
    let requests = [
        (
            "/gitlab",
            vec![("webhook-signature", gitlab), ("webhook-id", "1".into()), ("webhook-timestamp", time.clone())],
        ),
        ("/paddle", vec![("Paddle-Signature", paddle)]),
        ("/shop", vec![("X-Signature", shop), ("X-Timestamp", time.clone())]),
        ("/shopify", vec![("Shopify-Hmac-SHA256", BASE64_STANDARD.encode(sign("shopify", BODY)))]),
        ("/teams", vec![("Authorization", format!("HMAC {}", BASE64_STANDARD.encode(sign("teams", BODY))))]),
    ];

    for (path, headers) in &requests {
        let headers = Vec::from_iter(headers.iter().map(|(name, value)| (*name, value.as_str())));
        let answer = hub.sender().post_to(path, &headers, BODY).await;
        assert!((200..=202).contains(&answer.status), "{path}: {answer:?}");
        hub.sender().post_to(path, &headers, format!("{BODY} ")).await.refused(401);
    }

    assert_delivered(&hub, &receiver, &secrets.map(|(name, _)| name)).await;
}

#[tokio::test]
async fn a_senders_own_path_answers_head_and_the_handshake_of_cloudevents() {
    let (hub, receiver) = start(recipes(&["events"])).await;
    let origin = [("WebHook-Request-Origin", "eventgrid.azure.net")];
    let ask = async |method, path, headers| hub.sender().request(method, path, headers, "").await.unwrap();

    assert_eq!(ask(Method::HEAD, "/events", &[]).await.status, 200);
    let consent = ask(Method::OPTIONS, "/events", &origin).await;

    assert_eq!((consent.status, consent.header("webhook-allowed-origin")), (200, Some("eventgrid.azure.net")));
    assert_eq!(consent.header("allow"), Some("POST"));
    assert_eq!(ask(Method::OPTIONS, "/events", &[]).await.status, 405);
    assert_eq!(ask(Method::OPTIONS, "/other", &origin).await.status, 405);
    assert_eq!(ask(Method::HEAD, "/other", &[]).await.status, 405);
    assert_delivered(&hub, &receiver, &[]).await;
}

#[tokio::test]
async fn a_handshake_is_answered_only_with_its_proof_and_is_never_stored() {
    let (hub, receiver) = start(recipes(&["meta", "slack", "zoom"])).await;
    let slack = r#"{"token": "t", "challenge": "3eZbrw1aBm", "type": "url_verification"}"#;
    let zoom = r#"{"payload": {"plainToken": "qgg8vlvZRS"}, "event_ts": 1, "event": "endpoint.url_validation"}"#;
    let get = async |target: &str| hub.sender().request(Method::GET, target, &[], "").await.unwrap();
    let meta = "/meta?hub.mode=subscribe&hub.challenge=1158201444&hub.verify_token=";

    post_version_zero(&hub, "slack", "zoom", slack).await.refused(401);
    post_version_zero(&hub, "zoom", "slack", zoom).await.refused(401);
    hub.sender().post_to("/zoom", &[], zoom).await.refused(401);
    get(meta).await.refused(401);
    get(&format!("{meta}{}", secret_of("meta"))).await.refused(401);
    get("/meta?hub.verify_token=chosen+text").await.refused(400);
    get("/slack").await.refused(405);

    assert_eq!(post_version_zero(&hub, "slack", "slack", slack).await.body, "3eZbrw1aBm");
    for check in ["ssl_check=1&token=t", "token=t&ssl_check=1"] {
        assert_eq!(post_version_zero(&hub, "slack", "slack", check).await.status, 200);
    }
    let expected = json!({"plainToken": "qgg8vlvZRS", "encryptedToken": hex::encode(sign("zoom", "qgg8vlvZRS"))});
    assert_eq!(post_version_zero(&hub, "zoom", "zoom", zoom).await.json(), expected);
    let answer = get(&format!("{meta}chosen+text")).await;
    assert_eq!((answer.status, &answer.body[..]), (200, &b"1158201444"[..]));

    let command = post_version_zero(&hub, "slack", "slack", "command=%2Fdeploy&text=ssl_check=1").await;
    assert_eq!((command.status, command.body.len()), (200, 0));
    hub.wait_for_metric("ingest_messages_total", &[("result", "handshake")], 5).await;
    assert_delivered(&hub, &receiver, &["slack"]).await;
    assert_eq!(command.header("waystation-message-id"), Some(receiver.requests()[0].id()));

    post_version_zero(&hub, "slack", "slack", r#"{"event": {"text": "a&ssl_check=1&b"}}"#).await;
    assert_delivered(&hub, &receiver, &["slack", "slack"]).await;
}

#[tokio::test]
async fn slack_gets_its_503_before_its_deadline_when_nats_is_silent() {
    let manifests = [recipes(&["slack"]), vec![Receiver::stopped().destination("all", json!({}))]].concat();
    let hub = Hub::builder().separate(1, 1).links().start(&manifests).await;
    hub.ingests[0].stall_links();

    post_version_zero(&hub, "slack", "slack", r#"{"event_id": "Ev1"}"#).await.refused(503);

    let metrics = hub.ingests[0].metrics().await;
    let took = metrics.get("ingest_duration_seconds_sum", &[("result", "unavailable")]).unwrap();
    // A sender without a deadline waits for 4 s. The exact limit is tested on a paused clock, in ingest.
    assert!(took < 4.0, "{took}");
}
