//! One dead receiver's queue grows under full load until it is full, drains, and gives its space back.

use std::fmt;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use waystation_e2e::{Hub, Nats, NatsOptions, PATIENCE, destination, elastic_settings, eventually_within};

use crate::nginx::Nginx;
use crate::rig::MIB;
use crate::wrk::{Posts, Wrk};

const POOL_MIB: u64 = 1024;

pub struct Elastic {
    /// The posts at full rate with the operator stopped, while the queue was below its limit.
    pub accepted: u64,
    pub refused: u64,
    pub first_mib: f64,
    pub grown_mib: f64,
    pub pool_mib: u64,
    /// What `status` said beforehand that the queue could hold, and what it held when it was full.
    pub capacity_mib: f64,
    pub backlog_mib: f64,
    /// From the empty queue until the pool is as it was.
    pub given_back: Duration,
}

pub async fn measure(seconds: u64) -> Elastic {
    let receiver = Nginx::receiver().await;
    let manifests = |suspend: bool| {
        let settings = json!({"storagePool": format!("{POOL_MIB}Mi"), "dispatcher": {"handlers": 64}});
        [elastic_settings(settings), destination("dead", json!({"url": receiver.url(), "suspend": suspend}))]
    };
    let nats = Nats::start_with(NatsOptions { nodes: 3, sync_always: true, ..NatsOptions::default() }).await;
    let mut hub = Hub::builder().nats(nats).separate(1, 1).start(&manifests(true)).await;
    let used_at_first = hub.status().await["pool"]["usedBytes"].clone();
    let capacity = hub.destination("dead").await["queues"]["queue"]["capacityBytes"].as_f64().expect("a capacity");
    let jetstream = hub.jetstream().await;
    let name = jetstream.stream_name("dead", "queue").await;
    let mib = async |part: &str, field: &str| {
        let info = jetstream.api(&format!("STREAM.INFO.{name}"), Value::Null).await;
        info[part][field].as_f64().expect("a size") / MIB
    };
    let first_mib = mib("config", "max_bytes").await;

    hub.operators[0].stop().await;
    let address = hub.sender().address();
    let answers = Wrk::start(address, Posts::SMALL, seconds * 2).finish().await;
    let grown_mib = mib("config", "max_bytes").await;
    while Wrk::start(address, Posts::of(64 << 10), 3).finish().await.accepted > 0 {}
    let backlog_mib = mib("state", "bytes").await;

    hub.write(&manifests(false)).await;
    hub.operators[0].restart();
    eventually_within(PATIENCE * 5, "the queue drains", async || mib("state", "bytes").await == 0.0).await;
    let drained = Instant::now();
    eventually_within(PATIENCE * 3, "the space is back", async || {
        hub.status().await["pool"]["usedBytes"] == used_at_first
    })
    .await;
    Elastic {
        accepted: answers.accepted,
        refused: answers.refused,
        first_mib,
        grown_mib,
        pool_mib: POOL_MIB,
        capacity_mib: capacity / MIB,
        backlog_mib,
        given_back: drained.elapsed(),
    }
}

impl fmt::Display for Elastic {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { accepted, refused, backlog_mib, given_back, .. } = self;
        write!(out, "{accepted} accepted and {refused} refused; {backlog_mib:.0} MiB held; back in {given_back:.0?}")
    }
}
