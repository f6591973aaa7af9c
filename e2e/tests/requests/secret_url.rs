//! `urlSecretRef`.

use serde_json::{Value, json};
use waystation_e2e::{Authority, Hub, Receiver, Reply, assert_mentions, destination, eventually, merge, secret};

use crate::sealing::Published;
use crate::support::{check, explain, reference, wait_for_failure};

const MARKER: &str = "m4rk3rOfASecretUrl";

fn to_secret(name: &str, spec: Value) -> Value {
    destination(name, merge(json!({"urlSecretRef": reference(name)}), spec))
}

#[tokio::test]
async fn messages_queue_while_the_secret_is_missing_or_wrong_and_then_follow_it() {
    let receiver = Receiver::start().await;
    let hook = to_secret("hook", json!({"request": {"path": "/${body}"}}));
    let at = |path| [hook.clone(), secret("hook", &format!("{}/{path}?key=k\r\n", receiver.url()))];
    let hub = Hub::builder().separate(1, 1).launch(std::slice::from_ref(&hook)).await;
    let waits_because = async |cause: &str| {
        let says = |status: &Value| status["reason"] == "SecretUnavailable" && status.to_string().contains(cause);
        hub.wait_for("hook", cause, says).await
    };

    waits_because("spec.urlSecretRef: the Secret hook is missing").await;
    hub.sender().post("1").await.accepted();
    hub.wait_for_queues("hook", [1, 0, 0]).await;
    hub.write(&[hook.clone(), secret("hook", MARKER)]).await;
    assert!(!waits_because("must start with http").await.to_string().contains(MARKER));

    hub.apply(&at("first")).await;
    assert_eq!(receiver.wait_for(1).await[0].target, "/first/1?key=k");

    // The last good spec still follows its Secret.
    let [_, second] = at("second");
    hub.write(&[merge(hook.clone(), json!({"spec": {"timeout": "soon"}})), second]).await;
    eventually("the second URL is in use", async || {
        hub.sender().post("2").await.accepted();
        receiver.requests().iter().any(|request| request.target == "/second/2?key=k")
    })
    .await;
}

#[tokio::test]
async fn a_secret_url_shows_nowhere_whatever_fails() {
    let echoing = Receiver::answering(|request| {
        Reply::status(500).body(format!("no {} at {}", request.target, request.header("host").unwrap()))
    })
    .await;
    let redirecting =
        Receiver::answering(|request| Reply::status(301).header("Location", &format!("/new{}", request.target))).await;
    let authority = Authority::generate();
    let misnamed = Receiver::start_tls(&authority.issue(&["other.test"]), None).await;
    let down = Receiver::stopped();
    let cases = [
        ("echoing", &echoing, json!({}), "no [redacted]"),
        ("redirecting", &redirecting, json!({}), "a redirect to /new[redacted]"),
        ("misnamed", &misnamed, json!({"tls": {"caRef": reference("ca")}}), "not for the name [redacted]"),
        ("down", &down, json!({}), "refused"),
        ("failing", &echoing, json!({"request": {"path": "/${body.id}"}}), "spec.request.path"),
    ];
    let mut manifests = vec![secret("ca", &authority.pem())];
    for (id, receiver, spec, _) in &cases {
        let origin = receiver.url().replace(&receiver.address().ip().to_string(), "localhost");
        manifests.push(secret(id, &format!("{origin}/services/{MARKER}?key={MARKER}")));
        manifests.push(to_secret(id, merge(json!({"errorGiveup": 0}), spec.clone())));
    }
    let builder = Hub::builder().separate(1, 1).flags("all", &["--log-level=trace"]);
    let hub = builder.flags("dispatcher", &["--delivery-log"]).start(&manifests).await;

    let message = hub.sender().post("{}").await.id();

    let mut shown = String::new();
    for (id, _, _, cause) in cases {
        wait_for_failure(&hub, id, cause).await;
        shown += &hub.cli(&["show", id, &message]).await.text();
    }
    let config = Published::read(&hub).await.json;
    assert_mentions(&config, &["urlSecretRef"]);
    let explained = explain(&manifests, r#"{"id": 7}"#, &[]).await;
    assert_mentions(&explained, &["POST [the URL in the Secret failing]/7\n"]);
    shown += &[hub.status().await.to_string(), hub.metrics().await.text, hub.logs(), config, explained].concat();
    for part in [MARKER, "localhost"] {
        assert_eq!(shown.lines().find(|line| line.contains(part)), None);
    }
}

#[tokio::test]
async fn check_does_not_repeat_a_url_that_is_written_in_place_of_its_reference() {
    let url = format!("https://hooks.test/{MARKER}");
    for wrong in [json!(url), json!({"name": "hook", "key": url})] {
        let refused = check(&[destination("hook", json!({"urlSecretRef": wrong}))]).await.failure().text();
        assert!(refused.contains("spec.urlSecretRef: ") && !refused.contains(MARKER), "{refused}");
    }
}
