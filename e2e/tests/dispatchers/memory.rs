//! A dispatcher's memory follows the bytes in flight, and never the backlog.

use bytes::Bytes;
use serde_json::json;
use waystation_e2e::{Hub, PATIENCE, Receiver, Reply, eventually, eventually_within};

use crate::support::{Stored, millis, to};

const MIB: u64 = 1 << 20;
const MAX_BODY_BYTES: usize = 4 << 20;

async fn post_largest(hub: &Hub, path: &str, count: usize) {
    let body = Bytes::from(vec![b'x'; MAX_BODY_BYTES]);
    for _ in 0..count {
        eventually("the message is accepted", async || {
            hub.sender().post_to(path, &[], body.clone()).await.status == 202
        })
        .await;
    }
}

#[tokio::test]
async fn a_backlog_of_300_000_small_messages_takes_no_memory_after_a_restart() {
    let receiver = Receiver::stopped();
    receiver.stop_recording();
    let mut hub = Hub::separate(&[to("billing", &receiver, json!({"storage": {"queue": "256Mi"}}))]).await;
    let jetstream = hub.jetstream().await;
    hub.dispatchers[0].stop().await;
    let idle = hub.ingests[0].peak_rss();
    hub.sender().post(vec![b'x'; 256]).await.accepted();
    let message = Stored::first_in(&jetstream, &jetstream.stream_name("billing", "queue").await).await;
    message.store(&jetstream, 299_999).await;
    assert_eq!(jetstream.messages("billing", "queue").await, 300_000);

    receiver.up().await;
    hub.dispatchers[0].restart();

    receiver.wait_for(10_000).await;
    // An idle process of the same binary shows what the program's own code takes.
    let grown = hub.dispatchers[0].peak_rss().saturating_sub(idle);
    assert!(grown < 40 * MIB, "{} MiB more than an idle process", grown / MIB);
}

#[tokio::test]
async fn a_backlog_of_200_of_the_largest_messages_stays_within_the_pods_memory_after_a_restart() {
    let receiver = Receiver::answering(|_| Reply::ok().after(millis(100))).await;
    receiver.stop_recording();
    let billing = to("billing", &receiver, json!({"storage": {"queue": "1Gi"}}));
    let mut hub =
        Hub::builder().separate(1, 1).flags("dispatcher", &["--dispatch-memory=64Mi"]).start(&[billing]).await;
    let idle = hub.dispatchers[0].peak_rss();
    hub.dispatchers[0].stop().await;
    post_largest(&hub, "/", 200).await;

    hub.dispatchers[0].restart();

    eventually_within(PATIENCE * 2, "all are delivered", async || receiver.successes() >= 200).await;
    // The limit allows 64 MiB for bodies and 96 MiB for read buffers and the allocator. The backlog is 800 MiB.
    let grown = hub.dispatchers[0].peak_rss().saturating_sub(idle);
    assert!(grown < 160 * MIB, "{} MiB more than when idle", grown / MIB);
}

#[tokio::test]
async fn a_hanging_destination_cannot_take_the_memory_that_another_needs() {
    let hanging = Receiver::answering(|_| Reply::hang()).await;
    let healthy = Receiver::start().await;
    let at = |path: &str| json!({"include": [{"cel": format!("path == '{path}'")}], "timeout": "10m", "storage": {"queue": "128Mi"}});
    let manifests = [to("hanging", &hanging, at("/hanging")), to("healthy", &healthy, at("/healthy"))];
    let hub = Hub::builder().flags("dispatcher", &["--dispatch-memory=32Mi"]).start(&manifests).await;
    post_largest(&hub, "/hanging", 20).await;
    hanging.wait_for(1).await;

    post_largest(&hub, "/healthy", 5).await;

    healthy.wait_for(5).await;
    assert!(hanging.peak_concurrency() <= 8, "{} bodies of 4 MiB were in flight", hanging.peak_concurrency());
}

#[tokio::test]
async fn idle_destinations_keep_no_memory_from_one_that_needs_a_loan() {
    let receiver = Receiver::start().await;
    let at = |id: &str| to(id, &receiver, json!({"include": [{"cel": format!("path == '/{id}'")}]}));
    let mut manifests = vec![at("first")];
    let hub = Hub::builder().flags("dispatcher", &["--dispatch-memory=16Mi"]).start(&manifests).await;
    // The first worker began its pull with a share that it no longer has.
    for id in ["second", "third", "last"] {
        manifests.push(at(id));
        hub.apply(&manifests).await;
    }

    post_largest(&hub, "/last", 1).await;

    receiver.wait_for(1).await;
}
