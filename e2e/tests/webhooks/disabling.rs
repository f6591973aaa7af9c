//! Disabling, through real pods and their restarts.

use serde_json::{Value, json};
use waystation_e2e::{Hub, Receiver, Reply, assert_mentions, destination, eventually, secret};

const DROPPED: [(&str, &str); 2] = [("destination", "acme"), ("reason", "disabled")];

/// Waits until every pod knows that it is disabled.
async fn wait_until_disabled(hub: &Hub) -> Value {
    hub.wait_for("acme", "is disabled everywhere", |status| status["state"] == "Disabled").await;
    eventually("a copy is dropped", async || hub.sender().post("probe").await.json()["destinations"] == 0).await;
    hub.destination("acme").await
}

#[tokio::test]
async fn being_disabled_outlasts_every_restart_and_new_credentials_and_ends_with_a_new_url() {
    let old = Receiver::answering(|_| Reply::status(410)).await;
    let new = Receiver::start().await;
    let manifests = |url: &Receiver, token| {
        let of = |name| json!({"name": name, "key": "value"});
        let spec = json!({"urlSecretRef": of("url"), "auth": {"bearer": {"secretRef": of("token")}}, "disableStatuses": [410]});
        [destination("acme", spec), secret("url", &url.url()), secret("token", token)]
    };
    let mut hub = Hub::separate(&manifests(&old, "first-token")).await;
    hub.sender().post("kept").await.accepted();
    let status = wait_until_disabled(&hub).await;
    assert_eq!((&status["troubles"][0], &status["healthy"]), (&json!("Disabled"), &json!(false)));
    assert_mentions(&hub.cli(&["retry", "acme"]).await.failure().stderr, &["is disabled"]);

    for service in hub.services_mut() {
        service.kill();
        service.restart();
    }
    hub.apply(&manifests(&old, "second-token")).await;
    eventually("the owner has the new token", async || {
        hub.cli(&["ping", "acme"]).await;
        old.requests().last().unwrap().header("authorization") == Some("Bearer second-token")
    })
    .await;
    eventually("ingest accepts", async || hub.sender().post("dropped").await.status == 202).await;
    hub.wait_for_metric("dropped_messages_total", &DROPPED, 1).await;
    assert_eq!(old.requests_where(|request| request.header("waystation-ping").is_none()).len(), 1);

    hub.apply(&manifests(&new, "second-token")).await;
    hub.wait_for_state("acme", "Online").await;
    hub.wait_for_queues("acme", [0, 0, 0]).await;
    assert_eq!(Vec::from_iter(new.delivered().into_iter().filter(|body| body != "probe")), ["kept"]);
}

#[tokio::test]
async fn a_url_whose_secret_was_missing_for_a_while_is_not_a_new_one() {
    let receiver = Receiver::answering(|_| Reply::status(410)).await;
    let spec = json!({"urlSecretRef": {"name": "url", "key": "value"}, "disableStatuses": [410]});
    let manifests = [destination("acme", spec), secret("url", &receiver.url())];
    let hub = Hub::run(&manifests).await;
    hub.sender().post("kept").await.accepted();
    wait_until_disabled(&hub).await;
    receiver.answer_status(200);

    hub.write(&manifests[..1]).await;
    eventually("a ping names the Secret", async || {
        hub.cli(&["ping", "acme"]).await.stderr.contains("nothing can be sent to it: spec.urlSecretRef")
    })
    .await;
    hub.apply(&manifests).await;

    assert_eq!(hub.sender().post("dropped").await.json()["destinations"], 0);
    assert_eq!(hub.destination("acme").await["state"], "Disabled");
}

#[tokio::test]
async fn enabling_says_when_it_did_nothing_and_when_it_did_not_last() {
    let receiver = Receiver::answering(|_| Reply::status(410)).await;
    let mut hub = Hub::separate(&[receiver.destination("acme", json!({"disableStatuses": [410]}))]).await;
    hub.wait_for_owner("acme").await;
    assert_mentions(&hub.cli(&["enable", "acme"]).await.success().stdout, &["is not disabled"]);
    hub.sender().post("kept").await.accepted();
    wait_until_disabled(&hub).await;
    // The command succeeds once ingest has taken up the change, which must not come before the owner's next report.
    hub.ingests[0].freeze();

    assert_mentions(&hub.cli(&["enable", "acme"]).await.failure().stderr, &["disabled again at once", "410"]);
}
