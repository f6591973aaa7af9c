//! The operator itself: leadership, repair, and outages around it.

use std::sync::Arc;

use serde_json::{Value, json};
use waystation_e2e::{Kubernetes, Receiver, eventually};

use crate::cluster::Namespace;

#[tokio::test]
async fn one_operator_leads_and_another_takes_over_after_a_stop_and_after_a_kill() {
    let namespace = Namespace::create().await;
    let receiver = Receiver::start().await;
    let mut hub = namespace.hub().start(&[receiver.destination("a", json!({}))]).await;

    hub.add_operator().await;
    hub.apply(&[receiver.destination("b", json!({}))]).await;
    namespace.wait_for_leader("operator-0").await;
    let standby = hub.operators[1].metrics().await;
    assert_eq!(standby.count("reconciles_total", &[]), 0);
    assert_eq!(standby.get("queue_messages", &[]), None);

    assert!(hub.operators[0].stop().await.success());
    namespace.wait_for_leader("operator-1").await;
    hub.apply(&[receiver.destination("c", json!({}))]).await;

    hub.operators[0].restart();
    hub.operators[0].ready().await;
    hub.operators[1].kill();
    hub.apply(&[receiver.destination("d", json!({}))]).await;
    namespace.wait_for_leader("operator-0").await;
    assert_eq!(receiver.destinations_of(&hub.sender().post("x").await).await.len(), 4);
}

#[tokio::test]
async fn repairs_and_losses_are_told_in_events() {
    let namespace = Namespace::create().await;
    let receiver = Receiver::start().await;
    let suspended = |name| receiver.destination(name, json!({"suspend": true}));
    let hub = namespace.hub().start(&[suspended("changed"), suspended("deleted")]).await;
    hub.sender().post_many(7, |number| number.to_string()).await;
    namespace.wait_for_queues("deleted", [7, 0, 0]).await;

    let jetstream = hub.jetstream().await;
    jetstream.update_stream(&jetstream.stream_name("changed", "queue").await, json!({"discard": "old"})).await;
    jetstream.api(&format!("STREAM.DELETE.{}", jetstream.stream_name("deleted", "queue").await), Value::Null).await;

    namespace.wait_for_event("changed", "StreamRepaired").await;
    let loss = namespace.wait_for_event("deleted", "MessagesLost").await;
    assert!(loss["type"] == "Warning" && loss["message"].as_str().unwrap().contains('7'), "{loss}");
    assert_eq!(jetstream.stream("changed", "queue").await.unwrap()["config"]["discard"], "new");
    namespace.wait_for_queues("changed", [7, 0, 0]).await;
    assert!(Kubernetes::is_ready(&namespace.wait_for_queues("deleted", [0, 0, 0]).await));
}

#[tokio::test]
async fn without_nats_status_says_so_and_a_deletion_waits() {
    let namespace = Namespace::create().await;
    let receiver = Receiver::stopped();
    let mut hub = namespace.hub().start(&[receiver.destination("old", json!({"offlineRetry": "200ms"}))]).await;
    hub.sender().post("queued").await.accepted();

    hub.nats().nodes[0].stop().await;
    namespace.delete("old").await;
    namespace.apply(&[receiver.destination("new", json!({}))]).await.success();
    namespace.wait_for_reason("new", "NatsUnavailable").await;

    hub.nats().nodes[0].restart();
    namespace.wait_for_reason("new", "Ready").await;
    namespace.wait_for_reason("old", "Draining").await;
    receiver.up().await;
    receiver.wait_for_bodies(["queued"]).await;
    namespace.wait_until_gone("old").await;
}

#[tokio::test]
async fn delivery_goes_on_without_the_api_server_and_the_operator_resumes_after_it() {
    let kubernetes = Arc::new(Kubernetes::start().await);
    kubernetes.install_crds().await;
    let namespace = Namespace::on(kubernetes.clone()).await;
    let receiver = Receiver::start().await;
    let hub = namespace.hub().start(&[receiver.destination("a", json!({}))]).await;

    kubernetes.api_server().kill();
    hub.sender().post_many(100, |number| number.to_string()).await;
    receiver.wait_for_bodies(0..100).await;

    kubernetes.api_server().restart();
    kubernetes.ready().await;
    let added = [receiver.destination("b", json!({}))];
    eventually("the API server takes Destinations", async || namespace.apply(&added).await.succeeded()).await;
    hub.wait_until_ready(&added).await;
    assert_eq!(receiver.destinations_of(&hub.sender().post("x").await).await.len(), 2);
}
