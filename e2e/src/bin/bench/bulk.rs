//! Batches out and arrays in, on three nodes.

use std::time::Instant;

use serde_json::json;
use waystation_e2e::destination;

use crate::nginx::Nginx;
use crate::orders::orders;
use crate::rate::Throughput;
use crate::rig::{Cpu, Rig};
use crate::wrk::{CONNECTIONS, Posts, Wrk};

const ITEMS: usize = 100;
/// A sender of arrays needs fewer connections to keep the hub busy.
const CONNECTIONS_FOR_ARRAYS: u64 = 16;

/// Where many messages share a request.
#[derive(Clone, Copy, PartialEq)]
pub enum Packing {
    Out,
    InAndOut,
}

pub async fn measure(packing: Packing, seconds: u64, receiver: &Nginx) -> Throughput {
    let mut bodies = orders(Posts::SMALL.bytes);
    let mut sender = json!({"name": "bench", "scheme": "None", "path": "/"});
    let (mut items, mut connections) = (1, CONNECTIONS);
    if packing == Packing::InAndOut {
        bodies = bodies.chunks_exact(ITEMS).map(|events| format!("[{}]", events.join(","))).collect();
        sender["split"] = json!({"array": ""});
        (items, connections) = (ITEMS as u64, CONNECTIONS_FOR_ARRAYS);
    }
    let spec = json!({"url": receiver.url(), "batch": {"format": "NDJSON", "maxMessages": ITEMS}});
    let rig = Rig::launch(3, &[destination("first", spec)], json!({"ingest": {"senders": [sender]}}), None).await;
    let queues = rig.queues(&["first"]).await;
    // nginx cannot count a batch's items, so the dispatcher's count is held against wrk's.
    let successes = async || rig.hub.metrics().await.count("delivery_attempts_total", &[("result", "success")]);
    rig.hub.sender().post_many(bodies.len(), |number| bodies[number].clone()).await;
    rig.drain(&queues).await;
    let warm_up = successes().await;

    let cpu = || Cpu::read(Some(&rig.hub), None, Some(&receiver.process));
    let before = cpu();
    let wrk = Wrk::in_turn(rig.address(), &bodies, connections, seconds);
    let start = Instant::now();
    let answers = wrk.finish().await;
    rig.drain(&queues).await;
    let took = start.elapsed().as_secs_f64();

    let (accepted, delivered) = (answers.accepted * items, successes().await - warm_up);
    assert!(accepted > 0 && delivered >= accepted, "{accepted} accepted, and {delivered} delivered");
    let delivered = delivered.min(accepted + connections * items) as f64;
    Throughput {
        rate: delivered / took,
        cpu: cpu().per(delivered, before),
        memory: Some(rig.memory()),
        refused: answers.refused,
    }
}
