//! Replacing pods under load.

use std::time::Instant;

use serde_json::{Value, json};
use waystation_e2e::under_load;

use crate::installation::{Installation, one_nats_node, receiver, subscribe};

const SERVICES: &str = "app.kubernetes.io/component in (operator, ingest, dispatcher)";

#[tokio::test]
async fn rolling_ingest_and_dispatchers_refuses_nothing_and_repeats_nothing() {
    let hub = Installation::start(one_nats_node()).await;
    let receiver = receiver(&hub.namespace).await;
    subscribe(&hub.namespace, "billing", json!({})).await;

    let roll = hub.roll(&["deployment/waystation-ingest", "deployment/waystation-dispatcher"]);
    let sent = under_load(&hub.sender().await, roll).await;

    assert_eq!(sent.refused, Vec::<u16>::new());
    assert_eq!(sent.broken, Vec::<String>::new());
    assert!(!sent.accepted.is_empty());
    receiver.wait_for_bodies(&sent.accepted).await;
    hub.namespace.wait_for("destination/billing", "is empty", |found| found["status"]["queued"] == 0).await;
    assert_eq!(receiver.count(), sent.accepted.len());
}

#[tokio::test]
async fn rolling_three_nats_nodes_loses_nothing_and_restarts_no_pod() {
    let hub = Installation::start(json!({})).await;
    let receiver = receiver(&hub.namespace).await;
    subscribe(&hub.namespace, "billing", json!({})).await;
    let lives = async || -> Vec<(Value, Value)> {
        let life = |pod: &Value| {
            (pod["metadata"]["uid"].clone(), pod["status"]["containerStatuses"][0]["restartCount"].clone())
        };
        hub.pods(SERVICES).await.iter().map(life).collect()
    };
    let log_lines =
        async || hub.namespace.kubectl(&["logs", "-l", SERVICES, "--tail=-1"]).await.success().stdout.lines().count();
    let before = lives().await;
    let lines_before = log_lines().await;
    let start = Instant::now();

    let sender = hub.sender().await;
    let sent = under_load(&sender, hub.roll(&["statefulset/waystation-nats"])).await;

    assert_eq!(sent.broken, Vec::<String>::new());
    assert!(sent.refused.iter().all(|status| *status == 503), "{:?}", sent.refused);
    assert!(sent.accepted.len() > sent.refused.len());
    sender.post_many(1, |_| "afterwards").await;
    receiver.wait_for_bodies(sent.accepted.iter().map(String::as_str).chain(["afterwards"])).await;
    assert_eq!(lives().await, before);
    let lines = log_lines().await - lines_before;
    assert!(
        lines <= before.len() * start.elapsed().as_secs() as usize,
        "{lines} lines: over one a second from each pod"
    );
}
