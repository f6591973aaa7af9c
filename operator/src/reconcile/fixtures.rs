//! What the unit tests of a pass share.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::{Value, json};
use waystation_cluster::{Presence, SealingKey, Snapshot};
use waystation_crds::resource::{DestinationSpec, SettingsSpec};
use waystation_jetstream::{Nats, NatsOptions, StreamInfo};
use waystation_message::{Role, Timestamp};
use waystation_queue::Layout;

use super::next_config::Draft;
use super::plan::Plan;
use super::planner::Planner;
use super::settings::{InForce, Inputs};
use super::uptake::Uptake;
use crate::resources::{Resource, Resources, Source};

/// A Destination whose uid is its name. It has a URL unless `spec` gives one.
pub(super) fn destination(namespace: &str, name: &str, mut spec: Value) -> Resource<DestinationSpec> {
    spec.as_object_mut().unwrap().entry("url").or_insert(json!("http://h"));
    Resource::new(namespace.into(), name.into(), name.into(), Ok(serde_json::from_value(spec).unwrap()))
}

pub(super) fn settings(uid: &str, spec: Value) -> Resource<SettingsSpec> {
    Resource::new("hub".into(), "default".into(), uid.into(), Ok(serde_json::from_value(spec).unwrap()))
}

/// A live ingest pod of this version, on the config `generation`.
pub(super) fn pod(generation: u64) -> Presence {
    Presence {
        role: Role::Ingest,
        name: "ingest-0".into(),
        version: "test".into(),
        level: waystation_cluster::LEVEL,
        generation,
        lease_millis: 12_000,
        leaving: false,
        age: Duration::ZERO,
    }
}

/// A stream named `retry` that a pod has made on need, and has given the mark `made`.
pub(super) fn retry_queue(made: &str, messages: u64, last_sequence: u64) -> StreamInfo {
    let time = "2026-01-01T00:00:00Z";
    let config = json!({
        "name": "retry", "retention": "workqueue", "discard": "new", "storage": "file", "num_replicas": 1,
        "max_bytes": 1000, "max_msgs": -1, "max_msgs_per_subject": -1, "max_consumers": -1, "max_age": 0,
        "metadata": {"waystation.dev/made": made},
    });
    let state = json!({
        "messages": messages, "bytes": messages, "first_seq": last_sequence + 1 - messages, "first_ts": time,
        "last_seq": last_sequence, "last_ts": time,
    });
    serde_json::from_str(&json!({"config": config, "state": state, "ts": time}).to_string()).unwrap()
}

/// A layout whose every call to NATS fails.
pub(super) async fn unreachable_layout() -> Layout {
    let closed_port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let options = NatsOptions { url: format!("nats://{closed_port}"), ..NatsOptions::default() };
    Layout::new(Nats::connect(&options, "test").await.unwrap(), 1)
}

/// A hub in a cluster, without NATS: every stream can be made, and every config is published.
pub(super) struct Rig {
    pub resources: Resources,
    pub snapshot: Snapshot,
    pub uptake: Uptake,
    pub awaits_settings: bool,
}

impl Default for Rig {
    fn default() -> Self {
        let resources = Resources { source: Source::Cluster { namespace: "hub".into() }, ..Resources::default() };
        Self { resources, snapshot: Snapshot::default(), uptake: Uptake::default(), awaits_settings: false }
    }
}

impl Rig {
    /// Runs one pass over these Destinations.
    pub(super) fn apply(&mut self, destinations: &[&Resource<DestinationSpec>]) -> Plan {
        self.resources.destinations = destinations.iter().copied().cloned().collect();
        self.pass().1
    }

    /// The same for a hub that trusts every namespace, as release 0.2 did.
    pub(super) fn apply_trusting(&mut self, destinations: &[&Resource<DestinationSpec>]) -> Plan {
        let source = std::mem::take(&mut self.resources.source);
        let plan = self.apply(destinations);
        self.resources.source = source;
        plan
    }

    pub(super) fn pass(&mut self) -> (InForce, Plan) {
        let Self { resources, snapshot: previous, uptake, awaits_settings } = &*self;
        let key = &SealingKey::new(&[b'k'; 32]).unwrap();
        let now = Timestamp(previous.generation + 1);
        let settings = Inputs {
            issuers: &crate::issuers::Issuers::default(),
            resources,
            previous,
            uptake,
            key,
            awaits_settings: *awaits_settings,
        }
        .decide();
        let stream_owners = &HashMap::new();
        let plan =
            Planner { resources, previous, settings: &settings.compiled, uptake, stream_owners, key, now }.plan();
        let draft = Draft {
            history_size: None,
            previous,
            resources,
            settings: &settings,
            plan: &plan,
            uptake,
            term: 1,
            new_losses: &[],
            endpoint_is_empty: true,
            now,
        };
        self.snapshot = draft.finish();
        (settings, plan)
    }

    /// The uids of the destinations that get new messages.
    pub(super) fn routed(&self) -> Vec<&str> {
        self.snapshot.destinations.iter().filter(|entry| !entry.draining).map(|entry| &*entry.uid).collect()
    }
}
