//! What the operator reports on each resource.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::parts::is_default;

/// What the operator reports on a Destination.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DestinationStatus {
    /// `Ready` (the queues exist and every ingest pod routes to them), `Reconciling`, `Stalled` and `Degraded`.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
    /// The generation that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The id in force.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// What delivery is doing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<State>,
    /// Messages in the queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queued: Option<i64>,
    /// Messages in the retry queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retrying: Option<i64>,
    /// Dead letters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dead_letters: Option<i64>,
    /// Ordering keys that wait behind a rejected message.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocked_keys: Option<i64>,
    /// The dispatcher pod that delivers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// The latest attempt that did not succeed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_failure: Option<LastFailure>,
    /// When an offline destination is next tried.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_probe: Option<String>,
}

/// What delivery to a destination is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "a comment on a variant would change the schema")]
pub enum State {
    Online,
    Offline,
    Suspended,
    Blocked,
    Draining,
    Disabled,
}

/// An attempt that did not succeed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LastFailure {
    /// When it happened.
    pub time: String,
    /// `offline` or `error`.
    pub result: String,
    /// The HTTP status, if there was an answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<i32>,
    /// The cause, or the start of the answer.
    pub message: String,
}

impl LastFailure {
    /// The part of `message` that is the hub's own. The rest is an answer, which may quote a message or name a person.
    pub fn own_words(&self) -> &str {
        if self.status.is_some() {
            return "";
        }
        // A token endpoint's refusal is given as in `no OAuth2 token: tokenUrl answered 401: its answer`.
        let answer_at = |status_at: usize| Some(status_at + self.message[status_at..].find(':')?);
        self.message.find(" answered ").and_then(answer_at).map_or(&self.message, |end| &self.message[..end])
    }
}

/// What the operator reports on the settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SettingsStatus {
    /// `Ready` (every ingest pod runs these settings), `Reconciling`, `Stalled` and `Degraded`.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
    /// The generation that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The hub's name in `Via`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hub_name: Option<String>,
    /// The body limit in force, in bytes. NATS's `max_payload` can lower it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_body_size: Option<i64>,
    /// Messages in the endpoint queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<i64>,
    /// The destination whose full queue stops the release of held messages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release_blocked_by: Option<String>,
    /// Queues that hold messages and have no resource. The first 100 are listed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub orphaned_queues: Vec<OrphanedQueues>,
}

/// The queues of a destination that no longer has a resource.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OrphanedQueues {
    /// The id that would adopt them.
    pub id: String,
    /// The namespace that may adopt them.
    pub namespace: String,
    /// Messages in the queue.
    pub queued: i64,
    /// Messages in the retry queue.
    pub retrying: i64,
    /// Dead letters.
    pub dead_letters: i64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_answer_is_among_the_hubs_own_words() {
        for (status, message, own) in [
            (Some(422), "ann@example.com is locked", ""),
            (None, "no OAuth2 token: tokenUrl answered 401: ann is locked", "no OAuth2 token: tokenUrl answered 401"),
            (None, "no AWS keys: STS answered 403: not for: ann", "no AWS keys: STS answered 403"),
            (None, "timeout: no answer within 1s", "timeout: no answer within 1s"),
        ] {
            assert_eq!(LastFailure { status, message: message.into(), ..LastFailure::default() }.own_words(), own);
        }
    }
}
