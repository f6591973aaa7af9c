//! What a power cut does to `waystation run`.

use serde_json::json;
use waystation_e2e::{Hub, HubBuilder, Receiver, VolatileDisk, assert_mentions, cli, free_address};

const MESSAGES: u64 = 200;

/// Has a hub accept messages for a receiver that is down, and cuts its power. Returns the hub once it is back.
async fn after_a_power_cut(builder: HubBuilder, receiver: &Receiver) -> (Hub, VolatileDisk) {
    let mut disk = VolatileDisk::mount().await;
    let manifests = [receiver.destination("billing", json!({"offlineRetry": "200ms"}))];
    let mut hub = builder.data_dir(disk.path().join("data")).start(&manifests).await;
    for number in 0..MESSAGES {
        hub.sender().post(number.to_string()).await.accepted();
    }
    hub.main().kill();
    disk.cut_power().await;
    hub.main().restart();
    hub.main().ready().await;
    (hub, disk)
}

#[tokio::test]
async fn by_default_a_power_cut_loses_nothing_needs_root() {
    let receiver = Receiver::stopped();
    let (_hub, _disk) = after_a_power_cut(Hub::builder().synced(), &receiver).await;

    receiver.up().await;

    receiver.wait_for_bodies(0..MESSAGES).await;
}

#[tokio::test]
async fn with_no_sync_a_power_cut_loses_the_latest_messages_needs_root() {
    let builder = Hub::builder().synced().flags("all", &["--no-sync"]);
    let (hub, _disk) = after_a_power_cut(builder, &Receiver::stopped()).await;

    let billing = hub.wait_for("billing", "has a length", |status| status["queued"].is_u64()).await;

    assert!(billing["queued"].as_u64().unwrap() < MESSAGES, "{billing}");
}

#[tokio::test]
async fn no_sync_is_refused_for_a_server_that_the_hub_does_not_start() {
    let url = format!("--nats-url=nats://{}", free_address());
    let refusal = cli(["run", "-f", "hub.yaml", "--no-sync", &url]).await.failure();
    assert_mentions(&refusal.stderr, &["--no-sync", "--nats-url"]);
}
