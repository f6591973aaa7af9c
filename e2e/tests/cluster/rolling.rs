//! Replacing pods under load.

use std::time::Instant;

use serde_json::{Value, json};
use waystation_e2e::{Receiver, Sent, under_load};

use crate::installation::{Installation, chart, image, receiver, subscribe};

const SERVICES: &str = "app.kubernetes.io/component in (operator, ingest, dispatcher)";
const NATS: &str = "app.kubernetes.io/component=nats";

/// The uid and the count of restarts of each of these pods.
async fn lives(hub: &Installation, selector: &str) -> Vec<(Value, Value)> {
    let life =
        |pod: &Value| (pod["metadata"]["uid"].clone(), pod["status"]["containerStatuses"][0]["restartCount"].clone());
    hub.pods(selector).await.iter().map(life).collect()
}

async fn log_lines(hub: &Installation) -> usize {
    hub.namespace.kubectl(&["logs", "-l", SERVICES, "--tail=-1"]).await.success().stdout.lines().count()
}

async fn assert_all_was_accepted_and_delivered(hub: &Installation, receiver: &Receiver, sent: &Sent) {
    assert_eq!(sent.refused, Vec::<u16>::new());
    assert_eq!(sent.broken, Vec::<String>::new());
    assert!(!sent.accepted.is_empty());
    receiver.wait_for_bodies(&sent.accepted).await;
    hub.namespace.wait_for("destination/billing", "is empty", |found| found["status"]["queued"] == 0).await;
}

async fn a_new_image_restarts_no_nats_pod_and_repeats_nothing(hub: &Installation, receiver: &Receiver) {
    let retagged = image("WAYSTATION_TEST_RETAGGED_IMAGE").expect("set WAYSTATION_TEST_RETAGGED_IMAGE to NAME:TAG");
    let nats_before = lives(hub, NATS).await;
    let services_before = lives(hub, SERVICES).await;

    let upgrade = async {
        hub.apply(&chart(), json!({"image": retagged})).await;
        hub.wait_until_rolled_out(&["statefulset/waystation-nats"]).await;
    };
    let sent = under_load(&hub.sender().await, upgrade).await;

    assert!(lives(hub, SERVICES).await.iter().all(|life| !services_before.contains(life)), "a pod was not replaced");
    assert_eq!((nats_before.len(), lives(hub, NATS).await), (3, nats_before));
    assert_all_was_accepted_and_delivered(hub, receiver, &sent).await;
    assert_eq!(receiver.count(), sent.accepted.len());
}

async fn rolling_nats_restarts_no_other_pod(hub: &Installation, receiver: &Receiver) {
    let before = lives(hub, SERVICES).await;
    let lines_before = log_lines(hub).await;
    let start = Instant::now();

    let sent = under_load(&hub.sender().await, hub.roll(&["statefulset/waystation-nats"])).await;

    assert_all_was_accepted_and_delivered(hub, receiver, &sent).await;
    assert_eq!(lives(hub, SERVICES).await, before);
    let lines = log_lines(hub).await - lines_before;
    assert!(
        lines <= before.len() * start.elapsed().as_secs() as usize,
        "{lines} lines: over one a second from each pod"
    );
}

/// The two rollouts share a hub, since three NATS nodes take long to install.
#[tokio::test]
async fn neither_a_new_image_nor_a_rolling_restart_of_nats_refuses_a_sender() {
    let hub = Installation::start(json!({})).await;
    let receiver = receiver(&hub.namespace).await;
    subscribe(&hub.namespace, "billing", json!({})).await;

    a_new_image_restarts_no_nats_pod_and_repeats_nothing(&hub, &receiver).await;
    receiver.clear();
    rolling_nats_restarts_no_other_pod(&hub, &receiver).await;
}
