//! The requests and answers of the calls about messages. Times are in RFC 3339.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use waystation_message::Queue;

use crate::address::Address;

/// Something that can be done with a destination's messages, and that not every destination allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    /// Probing now, and making every retry due.
    Retry,
    /// Queueing dead letters again.
    Replay,
    /// Queueing messages from history.
    Resend,
    /// Making waiting messages dead letters.
    Cancel,
}

/// A stored message, without its headers and body.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MessageSummary {
    /// The message's id.
    #[schemars(with = "String")]
    pub id: Uuid,
    /// What names this message alone, if it has an idempotency key and so may share its id with others.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<Address>,
    /// The queue that it is in.
    pub queue: Queue,
    /// Its number in that queue.
    pub sequence: u64,
    /// Its number among the messages that are packed under that sequence, from 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part: Option<u8>,
    /// When ingest took it.
    pub accepted_at: String,
    /// How many attempts are on record.
    pub attempts: u32,
    /// When it was first rejected.
    pub first_error_at: Option<String>,
    /// When it was last rejected.
    pub last_attempt_at: Option<String>,
    /// When it is next due, if it waits for a retry.
    pub next_retry_at: Option<String>,
    /// The status of the last answer.
    pub last_status: Option<u16>,
    /// The start of the last answer.
    pub excerpt: Option<String>,
    /// Why it is a dead letter.
    pub reason: Option<String>,
    /// The hash of its ordering key.
    pub key: Option<String>,
    /// It was rejected, and the later messages with its ordering key wait for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub blocks_key: bool,
    /// The path and query that it was posted to.
    pub path: String,
    /// The size of its body, in bytes.
    pub size: u64,
}

impl MessageSummary {
    /// What names this message alone.
    pub fn address(&self) -> Address {
        self.address.unwrap_or(self.id.into())
    }

    /// Its sequence, with its part if it is packed, such as `17` or `17.3`.
    pub fn number(&self) -> String {
        self.part.map_or_else(|| self.sequence.to_string(), |part| format!("{}.{part}", self.sequence))
    }

    /// Where it is, in the form that `show` takes, such as `dead:17`.
    pub fn place(&self) -> String {
        format!("{}:{}", self.queue.label(), self.number())
    }
}

/// Which page of which queue is wanted.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PageQuery {
    /// The queue. The default is the one for messages that wait for their first answer.
    pub queue: Option<Queue>,
    /// The last page's `next`.
    pub after: Option<u64>,
    /// The most messages on the page.
    pub limit: Option<usize>,
    /// Which end of the queue comes first.
    pub order: Order,
    /// Lists only the messages whose last answer had this status.
    pub status: Option<u16>,
    /// Lists only those that have this text in their id, their path or their last answer, whatever its case.
    pub contains: Option<String>,
}

/// Which end of a queue comes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    /// The message that has been in it longest. In a retry queue, those that block their keys come before all others.
    #[default]
    Oldest,
    /// The message that came last.
    Newest,
}

/// One page of a queue. A filtered page that has used up its time can be short, or empty, and still have a `next`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MessagePage {
    /// The messages, in the order that was asked for.
    pub messages: Vec<MessageSummary>,
    /// The `after` of the next page, if there is one.
    pub next: Option<u64>,
    /// If the page is empty, the lengths of the other queues that have messages.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub other_queues: BTreeMap<Queue, u64>,
}

/// A whole message.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MessageDetail {
    /// What a list shows of it.
    #[serde(flatten)]
    pub summary: MessageSummary,
    /// The method that it was sent with.
    #[serde(default)]
    pub method: Option<String>,
    /// The actions that its destination would refuse.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refuses: Vec<Action>,
    /// The sender's name.
    pub sender: Option<String>,
    /// The sender's own key for it.
    pub idempotency_key: Option<String>,
    /// The names and values of its headers.
    pub headers: Vec<(String, String)>,
    /// Its body.
    pub body_base64: String,
}

/// One step of a replay. With no `messages`, every dead letter that the other fields allow is selected.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Replay {
    /// Selects only the dead letters with these ids or addresses.
    pub messages: Vec<Address>,
    /// Selects only those whose last answer had this status.
    pub status: Option<u16>,
    /// Selects only those that have this text in their id, their path or their last answer, whatever its case.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub contains: Option<String>,
    /// Selects only those that became dead letters this recently.
    pub within_millis: Option<u64>,
    /// Counts them, and changes nothing.
    pub dry_run: bool,
    /// The last step's `next`.
    pub after: u64,
    /// The first step's `until`.
    pub until: Option<u64>,
}

/// What one step of a replay did.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Replayed {
    /// How many dead letters were queued again.
    pub replayed: u64,
    /// Those of the named messages that were among them.
    pub found: Vec<Address>,
    /// How many dead letters were looked at.
    pub scanned: u64,
    /// How many there were at the start of this step.
    pub total: u64,
    /// The `after` of the next step, if one is needed.
    pub next: Option<u64>,
    /// The last sequence that the replay covers, so that a message that dies again is not replayed again.
    pub until: u64,
    /// The step stopped early, because the queue has no room.
    pub queue_full: bool,
}

/// A request to make waiting messages dead letters.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Cancel {
    /// Their ids or addresses.
    pub messages: Vec<Address>,
    /// Finds them, and changes nothing.
    pub dry_run: bool,
}

/// What became of each message that was to be cancelled.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Cancelled {
    /// These are cancelled.
    pub cancelled: Vec<Address>,
    /// These were being sent.
    pub in_flight: Vec<Address>,
    /// These were not waiting.
    pub not_found: Vec<Address>,
}

/// A request to delete the messages in some queues.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Purge {
    /// The queues.
    pub queues: Vec<Queue>,
    /// Counts the messages, and changes nothing.
    pub dry_run: bool,
    /// A dry run's `end`, so that no message is deleted which that has not counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<String>,
}

/// What a purge did.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Purged {
    /// How many messages were deleted.
    pub purged: u64,
    /// Where the purge ends, as an opaque text.
    pub end: Option<String>,
}

/// What a retry did.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Retried {
    /// The messages in the retry queue, which are now due.
    pub retrying: u64,
    /// The destination is suspended, so nothing is sent until that ends.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub suspended: bool,
}
