//! The rate of retries that all come due at once.

use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::json;
use waystation_e2e::destination;

use crate::nginx::Nginx;
use crate::rate::Throughput;
use crate::rig::{Cpu, POLL, Rig};

/// Has the receiver reject this many messages, and then measures from `waystation retry` until all are delivered or
/// `limit` has passed. The hub is this binary, or else the one under test.
pub async fn measure(at_least: u64, limit: Duration, binary: Option<&Path>) -> Throughput {
    let receiver = Nginx::rejecting().await;
    let destinations = [destination("first", json!({"url": receiver.url(), "storage": {"retry": "4Gi"}}))];
    let rig = Rig::launch(1, &destinations, json!({}), binary).await;
    rig.fill(at_least).await;
    rig.drain(&[rig.stream("first", "queue").await]).await;
    // Retries are never packed, so each record is a message.
    let retry_queue = [rig.stream("first", "retry").await];
    let waiting = rig.length(&retry_queue).await;
    assert!(waiting >= at_least, "only {waiting} messages wait for a retry");

    receiver.relent();
    let rejected = receiver.requests().await;
    let cpu = || Cpu::read(Some(&rig.hub), None, Some(&receiver.process));
    let before = cpu();
    let start = Instant::now();
    rig.hub.cli(&["retry", "first"]).await.success();
    let mut left = waiting;
    while left > 0 && start.elapsed() < limit {
        tokio::time::sleep(POLL * 2).await;
        left = rig.length(&retry_queue).await;
    }
    let took = start.elapsed().as_secs_f64();

    let delivered = waiting - left;
    let received = receiver.requests().await - rejected;
    assert!(delivered > 0 && received >= delivered, "{delivered} left the retry queue, and {received} were received");
    let delivered = delivered as f64;
    Throughput { rate: delivered / took, cpu: cpu().per(delivered, before), memory: Some(rig.memory()), refused: 0 }
}
