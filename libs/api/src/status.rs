//! The answer of `GET /v1/status`. Times are in RFC 3339. A length that NATS has not given is left out.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use waystation_crds::resource::{LastFailure, OrphanedQueues, State};
use waystation_message::{Queue, Role};

use crate::history::HistoryStatus;
use crate::messages::Action;
use crate::trouble::{Severity, Trouble};

/// The whole hub.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct HubStatus {
    /// The hub's name in `Via`.
    pub hub_name: String,
    /// It has only the caller's destinations. The pool, the endpoint queue, the pods and history's size are left out.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub scoped: bool,
    /// The body limit in force, in bytes.
    pub max_body_size: u64,
    /// The disk that the hub may use. It is missing if its size is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<PoolStatus>,
    /// The queue of held messages.
    pub endpoint_queue: EndpointStatus,
    /// Every Destination, with or without queues.
    pub destinations: Vec<DestinationStatus>,
    /// The queues that have messages and no Destination.
    pub orphaned_queues: Vec<OrphanedQueues>,
    /// What history keeps, and how far back it reaches.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history: Option<HistoryStatus>,
    /// The live ingest and dispatcher pods.
    pub pods: Vec<PodStatus>,
    /// No trouble is a warning or a problem.
    pub healthy: bool,
    /// A line for each kind and cause of the troubles whose severity is `problem`. Any makes `status` exit with 5.
    pub problems: Vec<String>,
    /// All that needs attention, the worst first.
    pub troubles: Vec<Trouble>,
}

impl HubStatus {
    /// Why it has nothing but its troubles, if the operator has never read NATS. It is then not that of an empty hub.
    pub fn why_unknown(&self) -> Option<&'static str> {
        (self.max_body_size == 0).then_some("the operator has not been able to read NATS since it started")
    }
}

/// The disk that the hub may use in NATS, counting one copy of each message.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PoolStatus {
    /// Its size.
    pub bytes: u64,
    /// The part that streams have reserved, or are sure to get.
    pub used_bytes: u64,
}

/// The endpoint queue.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct EndpointStatus {
    /// How many messages it holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<u64>,
    /// New messages are being held.
    pub holding: bool,
    /// It has no room, and senders have been refused.
    pub full: bool,
    /// The bytes that it uses.
    pub bytes: u64,
    /// The bytes that it may use.
    pub capacity_bytes: u64,
    /// How long its first message has been held.
    pub oldest_age_seconds: Option<u64>,
    /// The dispatcher pod that releases the messages.
    pub owner: Option<String>,
    /// The destination whose full queue stops the release.
    pub release_blocked_by: Option<String>,
}

impl EndpointStatus {
    /// What it holds, if NATS has said.
    pub fn queue_use(&self) -> Option<QueueUse> {
        let Self { bytes, capacity_bytes, oldest_age_seconds, .. } = *self;
        Some(QueueUse { messages: self.held?, bytes, capacity_bytes, oldest_age_seconds })
    }
}

/// One Destination.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DestinationStatus {
    /// Its id, as written.
    pub id: String,
    /// The resource's namespace.
    pub namespace: String,
    /// The resource's name.
    pub name: String,
    /// What delivery is doing. It is missing for a resource that has no queues.
    pub state: Option<State>,
    /// It has an owner, its figures are up to date, and none of its troubles is a warning or a problem.
    pub healthy: bool,
    /// The severity of its worst trouble.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub severity: Option<Severity>,
    /// The kinds of its troubles, the worst first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub troubles: Vec<String>,
    /// The actions that would be refused, or would have no effect.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refuses: Vec<Action>,
    /// Whether its `Ready` condition is true.
    pub ready: bool,
    /// That condition's reason.
    pub reason: String,
    /// That condition's message.
    pub message: String,
    /// Its queue has no room, and senders have been refused.
    pub full: bool,
    /// The length of its queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queued: Option<u64>,
    /// The length of its retry queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retrying: Option<u64>,
    /// The number of its dead letters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dead_letters: Option<u64>,
    /// How long the oldest undelivered message has been in its queue.
    pub oldest_age_seconds: Option<u64>,
    /// How many ordering keys wait behind a rejected message.
    pub blocked_keys: u64,
    /// Why nothing is sent, or messages cannot move on.
    pub blocked_by: Option<String>,
    /// The dispatcher pod that delivers.
    pub owner: Option<String>,
    /// The last attempt that was not a success.
    pub last_failure: Option<LastFailure>,
    /// When it is next probed, if it is offline.
    pub next_probe: Option<String>,
    /// When its earliest retry is due.
    pub next_retry: Option<String>,
    /// Each stream whose state is known.
    pub queues: BTreeMap<Queue, QueueUse>,
}

impl DestinationStatus {
    /// A key that sorts the destinations that most need a look first.
    pub fn urgency(&self) -> impl Ord + use<> {
        (std::cmp::Reverse(self.severity), self.healthy, self.state == Some(State::Online))
    }

    /// A resource that has no queues, and so is known to hold nothing.
    pub fn without_queues(id: String, namespace: String, name: String) -> Self {
        Self { id, namespace, name, queued: Some(0), retrying: Some(0), dead_letters: Some(0), ..Self::default() }
    }
}

/// What one queue holds.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct QueueUse {
    /// Its length.
    pub messages: u64,
    /// The bytes that it uses.
    pub bytes: u64,
    /// The bytes that it may use.
    pub capacity_bytes: u64,
    /// How long its first message has been in it.
    pub oldest_age_seconds: Option<u64>,
}

/// A live pod.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PodStatus {
    /// Its name.
    pub name: String,
    /// What it does.
    pub role: Role,
    /// Its version.
    pub version: String,
    /// A number that grows with each release that changes what pods read or store.
    pub level: u32,
}
