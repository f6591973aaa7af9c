//! The JSON of the admin API, version 1. Fields may be added, and none is ever removed or changed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;
use waystation_crds::resource::{LastFailure, OrphanedQueues, State};
use waystation_queue::{Queue, Role};

/// Every request must carry this header, which a web page cannot send to another origin unasked.
pub const GUARD_HEADER: &str = "waystation-admin";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct HubStatus {
    pub hub_name: String,
    pub max_body_size: u64,
    pub endpoint_queue: EndpointStatus,
    pub destinations: Vec<DestinationStatus>,
    pub orphaned_queues: Vec<OrphanedQueues>,
    pub pods: Vec<PodStatus>,
    /// The parts that are down, and anything else that no one destination accounts for.
    pub problems: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct EndpointStatus {
    pub held: u64,
    /// New messages are being held.
    pub holding: bool,
    pub bytes: u64,
    pub capacity_bytes: u64,
    pub oldest_age_seconds: Option<u64>,
    pub owner: Option<String>,
    pub release_blocked_by: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct DestinationStatus {
    pub id: String,
    pub namespace: String,
    pub name: String,
    /// Missing for a resource that has no queues.
    pub state: Option<State>,
    pub ready: bool,
    pub reason: String,
    pub message: String,
    pub queued: u64,
    pub retrying: u64,
    pub dead_letters: u64,
    pub oldest_age_seconds: Option<u64>,
    pub blocked_keys: u64,
    pub blocked_by: Option<String>,
    pub owner: Option<String>,
    pub last_failure: Option<LastFailure>,
    pub next_probe: Option<String>,
    pub queues: BTreeMap<Queue, QueueUse>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct QueueUse {
    pub messages: u64,
    pub bytes: u64,
    pub capacity_bytes: u64,
    pub oldest_age_seconds: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PodStatus {
    pub name: String,
    pub role: Role,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MessageSummary {
    pub id: Uuid,
    pub queue: Queue,
    pub sequence: u64,
    pub accepted_at: String,
    pub attempts: u32,
    pub first_error_at: Option<String>,
    pub last_attempt_at: Option<String>,
    pub last_status: Option<u16>,
    pub excerpt: Option<String>,
    /// Why it is a dead letter.
    pub reason: Option<String>,
    /// The hash of its ordering key.
    pub key: Option<String>,
    pub path: String,
    pub size: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MessagePage {
    pub messages: Vec<MessageSummary>,
    /// The `after` of the next page, if there is one.
    pub next: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MessageDetail {
    #[serde(flatten)]
    pub summary: MessageSummary,
    pub sender: Option<String>,
    pub idempotency_key: Option<String>,
    pub headers: Vec<(String, String)>,
    pub body_base64: String,
}

/// One step of a replay. With no `messages`, every dead letter that the other fields allow is selected.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Replay {
    pub messages: Vec<Uuid>,
    pub status: Option<u16>,
    /// Only those that became dead letters this recently.
    pub within_millis: Option<u64>,
    pub dry_run: bool,
    /// From the last step's answer.
    pub after: u64,
    pub until: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Replayed {
    pub replayed: u64,
    /// Those of the named messages that were among them.
    pub found: Vec<Uuid>,
    pub scanned: u64,
    /// The dead letters that there were at the start of this step.
    pub total: u64,
    /// The `after` of the next step, if one is needed.
    pub next: Option<u64>,
    pub until: u64,
    /// The step stopped early, because the queue has no room.
    pub queue_full: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Cancel {
    pub messages: Vec<Uuid>,
    pub dry_run: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Cancelled {
    pub cancelled: Vec<Uuid>,
    pub in_flight: Vec<Uuid>,
    pub not_found: Vec<Uuid>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Purge {
    pub queues: Vec<Queue>,
    pub dry_run: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Purged {
    pub purged: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Retried {
    /// The messages in the retry queue, which are now due.
    pub retrying: u64,
}

/// A refusal, as `application/problem+json`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Problem {
    pub status: u16,
    pub detail: String,
}

impl Problem {
    /// The refusal of an id, with the `known` ones that are close to it.
    pub fn unknown_id<'a>(id: &str, known: impl Iterator<Item = &'a str>) -> Self {
        let wanted = id.to_lowercase();
        let likeness = |known: &str| match known.to_lowercase() {
            known if known.contains(&wanted) => 1.0,
            known => strsim::jaro_winkler(&known, &wanted),
        };
        let mut close: Vec<_> =
            known.map(|known| (likeness(known), known)).filter(|(likeness, _)| *likeness > 0.75).collect();
        close.sort_by(|a, b| b.0.total_cmp(&a.0));
        let close: Vec<_> = close.iter().take(5).map(|(_, known)| format!("{known:?}")).collect();
        let hint = if close.is_empty() {
            "`waystation status` lists them".into()
        } else {
            format!("did you mean {}?", close.join(" or "))
        };
        Self { status: 404, detail: format!("no destination has the id {id:?}: {hint}") }
    }
}
