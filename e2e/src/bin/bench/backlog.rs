//! How fast a backlog drains, and the memory that it takes.

use std::fmt;
use std::time::Instant;

use serde_json::json;
use waystation_e2e::{PATIENCE, destination};

use crate::nginx::Nginx;
use crate::rig::{Cpu, Memory, POLL, Rig};

pub struct Drain {
    pub messages: u64,
    /// From the first delivery to the empty queue.
    pub rate: f64,
    pub cpu: Cpu,
    /// Over the filling and the drain.
    pub memory: Memory,
}

pub async fn measure(at_least: u64) -> Drain {
    let receiver = Nginx::receiver().await;
    let manifests = |suspend: bool| [destination("first", json!({"url": receiver.url(), "suspend": suspend}))];
    let rig = Rig::start(1, &manifests(true)).await;
    let queues = rig.queues(&["first"]).await;
    let messages = rig.fill(at_least).await;

    let cpu = || Cpu::read(Some(&rig.hub), None, Some(&receiver.process));
    let before = cpu();
    let resumed = Instant::now();
    rig.rewrite(&manifests(false)).await;
    let mut start = resumed;
    while receiver.requests().await == 0 {
        assert!(resumed.elapsed() < PATIENCE, "the destination did not resume");
        start = Instant::now();
        tokio::time::sleep(POLL / 2).await;
    }
    rig.drain(&queues).await;
    let rate = messages as f64 / start.elapsed().as_secs_f64();

    let received = receiver.requests().await;
    assert!(received >= messages, "{messages} queued and {received} received");
    Drain { messages, rate, cpu: cpu().per(messages as f64, before), memory: rig.memory() }
}

impl fmt::Display for Drain {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { messages, rate, cpu, memory } = self;
        write!(out, "{messages} at {rate:.0} a second; µs a message: {cpu}; {memory}")
    }
}
