//! Conditions, Events and the other fields of status.

use serde_json::json;
use waystation_e2e::{Kubernetes, Nats, NatsOptions, Receiver, Reply, merge, settings, throughout};

use crate::cluster::{Namespace, is_stalled, message, ready};

#[tokio::test]
async fn status_events_and_columns_follow_a_destination_through_an_outage() {
    let namespace = Namespace::create().await;
    let receiver = Receiver::answering(|request| Reply::status(if request.body == "bad" { 400 } else { 503 })).await;
    let spec = json!({"id": "Billing-EU", "offlineRetry": "1s"});
    let hub = namespace.hub().start(&[receiver.destination("billing", spec)]).await;
    namespace.wait_for_event("billing", "Ready").await;

    hub.sender().post("bad").await.accepted();
    receiver.wait_for(1).await;
    hub.sender().post_many(3, |number| number.to_string()).await;
    namespace.wait_for_event("billing", "Offline").await;
    let offline = namespace.wait_for("billing", "is offline", |found| {
        let status = &found["status"];
        let has_settled = status["queued"] == 3 && status["retrying"] == 1;
        status["state"] == "Offline" && has_settled && status["nextProbe"].is_string()
    });
    let offline = offline.await;
    assert!(Kubernetes::is_ready(&offline), "Ready does not depend on the receiver");
    assert_ne!(Kubernetes::condition(&offline, "Reconciling")["status"], "True");
    assert_eq!(offline["status"]["lastFailure"]["status"], 503);
    assert_eq!(offline["metadata"]["finalizers"], json!(["waystation.dev/queues"]));

    let table = namespace.kubectl(&["get", "destinations"]).await.success().stdout;
    let rows = Vec::from_iter(table.lines().map(|row| Vec::from_iter(row.split_whitespace().take(7)).join(" ")));
    assert_eq!(rows, ["NAME ID READY STATE QUEUED RETRYING DEAD", "billing Billing-EU True Offline 3 1 0"]);

    receiver.answer_status(200);
    namespace.wait_for_event("billing", "Online").await;
    // An Event is written before the status that it tells of.
    namespace.wait_for("billing", "is online", |found| found["status"]["state"] == "Online").await;
    assert_eq!(namespace.wait_for_queues("billing", [0, 1, 0]).await["status"]["state"], "Online");
}

#[tokio::test]
async fn ready_means_that_every_live_ingest_routes_to_the_destination() {
    let namespace = Namespace::create().await;
    let receiver = Receiver::start().await;
    let hub = namespace.hub().separate(2, 1).links().start(&[receiver.destination("first", json!({}))]).await;

    // The second ingest hears nothing of the new destination. So that ingest must have stopped accepting messages
    // by the time the destination is ready.
    hub.ingests[1].stall_links();
    hub.apply(&[receiver.destination("second", json!({}))]).await;
    assert_eq!(hub.ingests[1].probe("/readyz").await, Some(503));
    assert_eq!(hub.sender().post("x").await.accepted()["destinations"], 2);

    hub.ingests[1].restore_links();
    let sender = hub.ingests[1].sender();
    let accepted = async || Some(sender.post("y").await).filter(|answer| answer.status == 202);
    assert_eq!(waystation_e2e::eventually("it accepts again", accepted).await.json()["destinations"], 2);
}

#[tokio::test]
async fn what_the_schema_lets_through_is_reported_in_status_and_the_last_good_spec_runs_on() {
    let namespace = Namespace::create().await;
    let receiver = Receiver::start().await;
    let filtered = |cel| receiver.destination("edited", json!({"include": [{"cel": cel}]}));
    let mut hub = namespace.hub().start(&[filtered("path == '/a'")]).await;

    let never_good = receiver.destination("never-good", json!({"timeout": true}));
    namespace.apply(&[filtered("path == "), never_good, settings(json!({"errorRetry": true}))]).await.success();
    for (name, field) in [("edited", "include[0].cel"), ("never-good", "timeout")] {
        let found = namespace.wait_for_reason(name, "InvalidSpec").await;
        assert!(is_stalled(&found) && message(&found).contains(field), "{}", found["status"]);
        assert_eq!(namespace.wait_for_event(name, "InvalidSpec").await["type"], "Warning");
    }
    namespace.wait_for_settings("is invalid", |found| is_stalled(found) && message(found).contains("errorRetry")).await;

    // A new operator has only the bad specs to read, and must still keep the good ones.
    hub.operators[0].stop().await;
    hub.operators[0].restart();
    namespace.apply(&[receiver.destination("added", json!({}))]).await.success();
    namespace.wait_for_reason("added", "Ready").await;
    let reached =
        async |path| Vec::from_iter(receiver.destinations_of(&hub.sender().post_to(path, &[], "x").await).await);
    assert_eq!(reached("/a").await, ["added", "edited"]);
    assert_eq!(reached("/b").await, ["added"]);

    hub.apply(&[filtered("path == '/b'")]).await;
    assert_eq!(reached("/b").await, ["added", "edited"]);
    assert_ne!(Kubernetes::condition(&namespace.get("destination/edited").await, "Stalled")["status"], "True");
    namespace.delete("never-good").await;
    namespace.wait_until_gone("never-good").await;
}

#[tokio::test]
async fn only_the_default_settings_count_and_without_them_the_defaults_apply() {
    let namespace = Namespace::create().await;
    let receiver = Receiver::start().await;
    let nats = Nats::start_with(NatsOptions { max_payload: "1MB", ..NatsOptions::default() }).await;
    let holding = settings(json!({"dispatchFromEndpoint": false, "hubName": "hub-a"}));
    let hub = namespace.hub().nats(nats).start(&[holding.clone(), receiver.destination("a", json!({}))]).await;

    assert_eq!(hub.sender().post("held").await.accepted()["held"], true);
    let status =
        &namespace.wait_for_settings("counts the held message", |found| found["status"]["held"] == 1).await["status"];
    assert_eq!(status["hubName"], "hub-a");
    assert_eq!(status["maxBodySize"], (1024 - 128) * 1024);

    namespace.apply(&[merge(holding, json!({"metadata": {"name": "other"}}))]).await.success();
    let ignored = |found: &serde_json::Value| is_stalled(found) && ready(found)["reason"] == "Ignored";
    namespace.kubernetes.wait_for(&namespace.name, "dispatchsettings/other", "is ignored", ignored).await;

    namespace.kubectl(&["delete", "dispatchsettings", "default"]).await.success();
    receiver.wait_for_bodies(["held"]).await;
    hub.wait_for_metric("queue_capacity_bytes", &[("destination", "a"), ("queue", "queue")], 1 << 30).await;
}

#[tokio::test]
async fn a_quiet_hub_stops_writing_to_its_resources() {
    let namespace = Namespace::create().await;
    let receiver = Receiver::start().await;
    let _hub = namespace.hub().start(&[receiver.destination("a", json!({}))]).await;

    let settled = namespace.wait_for("a", "has an owner", |found| found["status"]["owner"] == "dispatcher-0").await;
    let unchanged =
        async || Some(namespace.get("destination/a").await).filter(|now| *now != settled).map_or(Ok(()), Err);
    throughout(std::time::Duration::from_secs(6), "the resource is unchanged", unchanged).await;
}

#[tokio::test]
async fn the_hub_is_not_healthy_while_an_edit_of_its_settings_is_refused() {
    let namespace = Namespace::create().await;
    let hub = namespace.hub().start(&[Receiver::stopped().destination("a", json!({}))]).await;

    namespace.apply(&[settings(json!({"ingest": {"idempotencyKey": [{"cel": "("}]}}))]).await.success();
    hub.wait_for_trouble("ConfigNotInForce", &["the settings", "idempotencyKey"]).await;

    namespace.apply(&[settings(json!({}))]).await.success();
    hub.wait_for_end_of_trouble("ConfigNotInForce").await;
}
