//! A message that is costly to filter holds up no other, and cannot take the pod's memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;
use tokio::task::JoinSet;
use waystation_e2e::{Hub, Receiver, eventually};

const NESTED: &str = "body.a.exists(x, body.b.exists(y, x == y))";
const COSTLY_SENDERS: usize = 32;

#[tokio::test(flavor = "multi_thread")]
async fn costly_messages_hold_up_neither_small_nor_large_ones() {
    let receiver = Receiver::start().await;
    let hub = Hub::separate(&[receiver.destination("overlap", json!({"include": [{"cel": NESTED}]}))]).await;
    // The lists share nothing, so every pair is compared. The padded body is read off the runtime's threads.
    let costly = |padding: usize| json!({"a": Vec::from_iter(0..1000), "b": Vec::from_iter(1000..2000), "padding": " ".repeat(padding)});
    let started = Arc::new(AtomicUsize::new(0));
    let mut flood = JoinSet::new();
    for number in 0..COSTLY_SENDERS {
        let sender = hub.sender().clone();
        let started = started.clone();
        let body = costly(number % 2 * 20_000).to_string();
        flood.spawn(async move {
            started.fetch_add(1, Ordering::Relaxed);
            loop {
                let status = sender.post(body.clone()).await.status;
                assert!(matches!(status, 202 | 503), "{status}");
            }
        });
    }
    eventually("every costly sender has begun", async || started.load(Ordering::Relaxed) == COSTLY_SENDERS).await;

    let mut ordinary = Vec::new();
    for number in 0..20 {
        let body = json!({"a": [number], "b": [number], "padding": " ".repeat(number % 2 * 100_000)}).to_string();
        assert_eq!(hub.sender().post(body.clone()).await.accepted()["destinations"], 1);
        ordinary.push(body);
    }
    receiver.wait_for_bodies(ordinary).await;
    assert!(flood.try_join_next().is_none(), "a costly sender got an unexpected answer");

    // Once the flood has ended, a costly message is routed like any other.
    flood.shutdown().await;
    let overlapping = json!({"a": Vec::from_iter(0..200), "b": Vec::from_iter(199..399)}).to_string();
    let answer = eventually("a costly message is accepted", async || {
        Some(hub.sender().post(overlapping.clone()).await).filter(|answer| answer.status == 202)
    });
    assert_eq!(answer.await.accepted()["destinations"], 1);
}

#[tokio::test]
async fn an_expression_that_would_fill_the_memory_fails_and_is_counted() {
    let receiver = Receiver::start().await;
    let copies = "size(body.list.map(x, body.text + body.text)) > 0 || true";
    let hub = Hub::separate(&[
        receiver.destination("greedy", json!({"include": [{"cel": copies}]})),
        receiver.destination("plain", json!({})),
    ])
    .await;
    let before = hub.ingests[0].peak_rss();

    let body = json!({"text": "a".repeat(1 << 20), "list": vec![0; 200]}).to_string();
    hub.sender().post(body).await.accepted();
    hub.wait_for_queues("greedy", [0, 0, 1]).await;
    assert_eq!(Vec::from_iter(receiver.wait_for(1).await.into_iter().map(|request| request.target)), ["/plain"]);
    hub.wait_for_metric("filter_errors_total", &[("destination", "greedy")], 1).await;
    let growth = hub.ingests[0].peak_rss().saturating_sub(before) >> 20;
    assert!(growth < 200, "ingest grew by {growth} MiB");
}
