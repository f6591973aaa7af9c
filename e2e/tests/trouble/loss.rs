//! The loss of NATS's whole store is reported, even by an operator that never saw the old one.

use serde_json::{Value, json};
use waystation_e2e::{Hub, Namespace, Receiver, assert_mentions, eventually};

use crate::support::{HAS_PROBLEMS, status_without_problems};

const BACKLOG: u64 = 37;

fn suspended() -> [Value; 1] {
    [Receiver::stopped().destination("billing", json!({"suspend": true}))]
}

async fn queue_backlog(hub: &Hub) {
    for number in 0..BACKLOG {
        hub.sender().post(number.to_string()).await.accepted();
    }
    hub.wait_for_queues("billing", [BACKLOG, 0, 0]).await;
}

/// Waits until the hub works again on its empty store, and asserts that `status` goes on reporting the loss.
async fn assert_loss_is_reported(hub: &Hub) {
    hub.wait_for_status("the hub is rebuilt", |status| {
        let billing = &status["destinations"][0];
        billing["ready"] == true && billing["queued"] == 0 && billing["owner"].is_string()
    })
    .await;
    eventually("ingest accepts again", async || hub.sender().post("afterwards").await.status == 202).await;

    eventually("status reports the loss", async || {
        let printed = hub.cli(&["status"]).await;
        if printed.code == HAS_PROBLEMS && printed.stdout.contains("lost") { Ok(()) } else { Err(printed) }
    })
    .await;
    assert_eq!(hub.wait_for_trouble("MessagesLost", &[]).await["severity"], "problem");
    let has_series = async || hub.metrics().await.count("trouble", &[("kind", "MessagesLost")]) > 0;
    eventually("the gauge shows the loss", has_series).await;
}

async fn wipe_while_the_operator_is_away(hub: &mut Hub) {
    hub.operators[0].stop().await;
    hub.nats().wipe().await;
    hub.operators[0].restart();
}

#[tokio::test]
async fn in_a_cluster_a_wiped_store_is_reported_with_the_last_counts() {
    let namespace = Namespace::create().await;
    let mut hub = namespace.hub().start(&suspended()).await;
    queue_backlog(&hub).await;
    namespace.wait_for_queues("billing", [BACKLOG, 0, 0]).await;

    wipe_while_the_operator_is_away(&mut hub).await;

    assert_loss_is_reported(&hub).await;
    let event = namespace.wait_for_event("billing", "MessagesLost").await;
    assert_eq!(event["type"], "Warning");
    assert_mentions(event["message"].as_str().unwrap(), &[&format!("{BACKLOG} ")]);
}

#[tokio::test]
async fn with_files_a_wiped_store_is_reported_and_a_plain_restart_is_not() {
    let mut hub = Hub::separate(&suspended()).await;
    queue_backlog(&hub).await;

    hub.operators[0].stop().await;
    hub.nats().nodes[0].stop().await;
    hub.nats().nodes[0].restart();
    hub.operators[0].restart();
    hub.wait_until_ready(&suspended()).await;
    status_without_problems(&hub).await;

    wipe_while_the_operator_is_away(&mut hub).await;

    assert_loss_is_reported(&hub).await;
}

#[tokio::test]
async fn run_reports_that_its_store_was_wiped() {
    let mut hub = Hub::run(&suspended()).await;
    queue_backlog(&hub).await;

    hub.main().stop().await;
    std::fs::remove_dir_all(hub.folder().join("data/nats")).unwrap();
    hub.main().restart();

    assert_loss_is_reported(&hub).await;
}
