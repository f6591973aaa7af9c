//! The hub as it is measured: an operator, one ingest and one dispatcher with 64 handlers.

use std::fmt;
use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use waystation_e2e::{Hub, JetStream, Nats, NatsOptions, PATIENCE, Process, merge, settings};

use crate::wrk::{Posts, Wrk};

/// Short enough not to blur the end of a drain, and long enough to cost next to nothing.
pub const POLL: Duration = Duration::from_millis(20);
pub const MIB: f64 = 1024.0 * 1024.0;

pub struct Rig {
    pub hub: Hub,
    jetstream: JetStream,
    /// What the settings have beyond those of every rig.
    settings: Value,
}

/// The most that ingest and the dispatcher have had resident, in MiB.
#[derive(Clone, Copy)]
pub struct Memory {
    pub ingest: f64,
    pub dispatcher: f64,
}

/// Microseconds of CPU time for each of [`Cpu::PARTS`].
#[derive(Clone, Copy)]
pub struct Cpu(pub [f64; 6]);

impl Rig {
    pub async fn start(nodes: usize, destinations: &[Value]) -> Self {
        Self::with_history(nodes, destinations, json!({})).await
    }

    pub async fn with_history(nodes: usize, destinations: &[Value], history: Value) -> Self {
        Self::launch(nodes, destinations, json!({"history": history}), None).await
    }

    /// Starts this binary, or else the one under test, on this many NATS nodes that sync.
    pub async fn launch(nodes: usize, destinations: &[Value], settings: Value, binary: Option<&Path>) -> Self {
        let options = NatsOptions { nodes, sync_always: true, max_file_store: "128GB", ..NatsOptions::default() };
        let nats = Nats::start_with(options).await;
        let mut builder = Hub::builder().nats(nats).separate(1, 1);
        if let Some(binary) = binary {
            builder = builder.binary(binary.to_owned());
        }
        let hub = builder.start(&manifests(destinations, &settings)).await;
        let owned = |status: &Value| {
            status["destinations"].as_array().is_some_and(|all| all.iter().all(|entry| entry["owner"].is_string()))
        };
        hub.wait_for_status("every destination has an owner", owned).await;
        Self { jetstream: hub.jetstream().await, hub, settings }
    }

    /// Replaces the destinations, and does not wait.
    pub async fn rewrite(&self, destinations: &[Value]) {
        self.hub.write(&manifests(destinations, &self.settings)).await;
    }

    pub fn address(&self) -> SocketAddr {
        self.hub.sender().address()
    }

    /// The names of the streams in which these destinations' messages wait.
    pub async fn queues(&self, ids: &[&str]) -> Vec<String> {
        let mut streams = Vec::new();
        for id in ids {
            streams.extend([self.stream(id, "queue").await, self.stream(id, "retry").await]);
        }
        streams
    }

    pub async fn stream(&self, id: &str, queue: &str) -> String {
        self.jetstream.stream_name(id, queue).await
    }

    /// How many records these streams hold. A record in a queue can hold many messages.
    pub async fn length(&self, streams: &[String]) -> u64 {
        self.total(streams, "messages").await
    }

    /// The sum of one figure of these streams' states.
    pub async fn total(&self, streams: &[String], figure: &str) -> u64 {
        let mut total = 0;
        for stream in streams {
            let info = self.jetstream.api(&format!("STREAM.INFO.{stream}"), Value::Null).await;
            total += info["state"][figure].as_u64().expect("a stream's state");
        }
        total
    }

    /// Posts until at least `count` messages have been accepted, and returns how many were.
    pub async fn fill(&self, count: u64) -> u64 {
        let mut wrk = Wrk::start(self.address(), Posts::SMALL, 60 + count / 1000);
        while self.accepted().await < count {
            assert!(wrk.is_running(), "wrk ran out of time before {count} messages were stored");
            tokio::time::sleep(POLL * 5).await;
        }
        wrk.interrupt().await;
        self.accepted().await
    }

    pub async fn accepted(&self) -> u64 {
        self.hub.ingests[0].metrics().await.count("ingest_messages_total", &[("result", "accepted")])
    }

    /// Waits for these streams to be empty, for as long as they shrink.
    pub async fn drain(&self, streams: &[String]) {
        let mut least = u64::MAX;
        let mut since = Instant::now();
        while let length @ 1.. = self.length(streams).await {
            if length < least {
                (least, since) = (length, Instant::now());
            }
            assert!(since.elapsed() < PATIENCE, "the drain has stopped at {length} records");
            tokio::time::sleep(if length > 50_000 { POLL * 10 } else { POLL }).await;
        }
    }

    pub fn memory(&self) -> Memory {
        let peak = |process: &Process| process.peak_rss() as f64 / MIB;
        Memory { ingest: peak(&self.hub.ingests[0]), dispatcher: peak(&self.hub.dispatchers[0]) }
    }
}

impl Cpu {
    pub const PARTS: [&str; 6] = ["ingest", "dispatcher", "operator", "NATS", "nginx proxy", "receiver"];

    /// The time that they have used so far.
    pub fn read(hub: Option<&Hub>, proxy: Option<&Process>, receiver: Option<&Process>) -> Self {
        let time = |process: &Process| process.cpu_time().as_secs_f64() * 1e6;
        let [ingest, dispatcher, operator, nats] = hub.map_or([0.0; 4], |hub| {
            let nats = hub.nats.iter().flat_map(|nats| &nats.nodes).map(time).sum();
            [time(&hub.ingests[0]), time(&hub.dispatchers[0]), time(&hub.operators[0]), nats]
        });
        Self([ingest, dispatcher, operator, nats, proxy.map_or(0.0, time), receiver.map_or(0.0, time)])
    }

    /// The time since `before`, divided by `count`.
    pub fn per(self, count: f64, before: Self) -> Self {
        Self(std::array::from_fn(|part| (self.0[part] - before.0[part]) / count))
    }
}

impl fmt::Display for Cpu {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let busy = Self::PARTS.into_iter().zip(self.0).filter(|(_, time)| *time > 0.0);
        write!(out, "{}", busy.map(|(part, time)| format!("{part} {time:.1}")).collect::<Vec<_>>().join(", "))
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "ingest {:.0} MiB, dispatcher {:.0} MiB", self.ingest, self.dispatcher)
    }
}

fn manifests(destinations: &[Value], more: &Value) -> Vec<Value> {
    let storage = json!({"queue": "4Gi", "retry": "256Mi", "deadLetters": "16Mi"});
    let spec = merge(json!({"storage": storage, "dispatcher": {"handlers": 64}}), more.clone());
    [&[settings(spec)], destinations].concat()
}
