//! From `kubectl apply` to delivery, as a user goes through it.

use serde_json::json;
use waystation_e2e::data_hub::{CONFIG, assert_routes, import, manifests_for};
use waystation_e2e::{Receiver, Reply, eventually, settings};

use crate::cluster::{Namespace, message};

#[tokio::test]
async fn messages_are_delivered_retried_and_dead_lettered_through_edits_and_a_deletion() {
    let namespace = Namespace::create().await;
    let timing = settings(json!({"offlineRetry": "300ms", "errorRetry": "200ms", "errorGiveup": "1s"}));
    let mut hub = namespace.hub().start(&[timing]).await;
    let archive = Receiver::start().await;
    let billing = Receiver::start().await;
    let moved = Receiver::start().await;
    let post_all = async |numbers: std::ops::Range<u32>| {
        for number in numbers {
            assert_eq!(hub.sender().post(number.to_string()).await.accepted()["destinations"], 2);
        }
    };

    // Delivery to several destinations.
    namespace
        .apply(&[archive.destination("archive", json!({})), billing.destination("billing", json!({}))])
        .await
        .success();
    namespace.kubectl(&["wait", "--for=condition=Ready", "destinations", "--all", "--timeout=60s"]).await.success();
    post_all(0..20).await;
    archive.wait_for_bodies(0..20).await;
    billing.wait_for_bodies(0..20).await;

    // An outage, drained with nothing lost.
    billing.down().await;
    post_all(20..120).await;
    archive.wait_for_bodies(20..120).await;
    let offline = |found: &serde_json::Value| found["status"]["state"] == "Offline" && found["status"]["queued"] == 100;
    namespace.wait_for("billing", "is offline with its backlog", offline).await;
    billing.up().await;
    billing.wait_for_bodies(20..120).await;

    // A rejection, retried and then given up.
    billing.answer(|_| Reply::status(422));
    post_all(120..121).await;
    namespace.wait_for_queues("billing", [0, 0, 1]).await;
    assert!(billing.requests_where(|request| request.body == "120").len() > 1);

    // An edit.
    namespace.apply(&[moved.destination("billing", json!({"headers": {"X-Env": "new"}}))]).await.success();
    namespace.wait_for_reason("billing", "Ready").await;
    post_all(121..122).await;
    assert_eq!(moved.wait_for(1).await[0].header("x-env"), Some("new"));

    // A bad manifest.
    let refused =
        namespace.apply(&[moved.destination("billing", json!({"url": "billing.example.internal"}))]).await.failure();
    assert!(refused.stderr.contains("spec.url") && refused.stderr.contains("http://"), "{}", refused.stderr);

    // A deletion, held by queued messages.
    moved.down().await;
    post_all(122..139).await;
    namespace.delete("billing").await;
    let held = namespace.wait_for("billing", "says what holds it", |found| message(found).contains("17")).await;
    assert!(message(&held).contains("purge"), "{}", message(&held));
    assert_eq!(held["status"]["state"], "Draining");
    // The operator reports `Draining` without waiting for ingest.
    let reaches_one = async || hub.sender().post("after the deletion").await.accepted()["destinations"] == 1;
    eventually("ingest no longer routes to it", reaches_one).await;
    moved.up().await;
    moved.wait_for_bodies(122..139).await;
    namespace.wait_until_gone("billing").await;

    assert!(hub.services_mut().all(|service| service.is_running()), "nothing has restarted");
}

#[tokio::test]
async fn an_imported_data_hub_config_applies_and_routes_the_clients_messages() {
    let namespace = Namespace::create().await;
    let as_printed = import(CONFIG).await.success().stdout;
    let apply = ["apply", "-n", &namespace.name, "--dry-run=server", "-f", "-"];
    let applied = namespace.kubernetes.kubectl_with_input(&apply, &as_printed).await.success();
    assert_eq!(applied.stdout.lines().count(), 6, "{}", applied.stdout);

    let receiver = Receiver::start().await;
    let manifests = manifests_for(&receiver).await;
    assert_routes(&namespace.hub().start(&manifests).await, &receiver, &manifests).await;
}
