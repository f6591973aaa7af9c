//! The requests and answers of the calls about history. Times in answers are in RFC 3339.
//!
//! A bad time, expression, field or cursor is answered 400. A message that history does not have is answered 404.
//! The answer is 409 if history is off or has no room, or if the call needs `history.bodies`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;
pub use waystation_message::CopyState;

use crate::address::Address;
use crate::messages::Action;

/// Which messages a search or a resend is about. A message must meet every field that is set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Selection {
    /// It was accepted at or after this time. A time is as the hub prints it, `now`, or a span before now such as `2h`.
    pub since: Option<String>,
    /// It was accepted before this time.
    pub until: Option<String>,
    /// It was routed or resent to the destination with this id, or was a duplicate there.
    pub destination: Option<String>,
    /// Its copy for `destination`, or else any of its copies, is in this state.
    pub state: Option<CopyState>,
    /// It came from the sender with this name.
    pub sender: Option<String>,
    /// It was posted to this path, or to one below it.
    pub path: Option<String>,
    /// It has this idempotency key.
    pub key: Option<String>,
    /// It has these values in the fields that `history.fields` names.
    pub fields: BTreeMap<String, String>,
    /// This CEL filter is true of it. That needs `history.bodies`.
    pub cel: Option<String>,
}

/// A request for one page of a search.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Search {
    /// The messages to find.
    pub select: Selection,
    /// The most messages on the page, from 1 to 1,000. The default is 50.
    pub limit: Option<usize>,
    /// Lists the oldest message first, in place of the newest.
    pub oldest_first: bool,
    /// Ends the page after 1 s in place of 2 s, so that a web page that shows it loads quickly.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub brief: bool,
    /// The last page's `next`. It fixes `since` and `until` as they were for the first page.
    pub after: Option<String>,
}

/// One page of a search. A page that has used up its budget can be short, or empty, and still have a `next`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct HistoryPage {
    /// The messages. A repeat of an idempotency key is listed by itself, with the result `duplicate`.
    pub messages: Vec<Story>,
    /// The `after` of the next page, unless the search has reached its end.
    pub next: Option<String>,
    /// How many of the messages that this page has covered could not be searched. They meet the rest of the selection,
    /// but history lacks their field or their body, or the expression fails on them.
    pub unsearched: u64,
    /// The hub's time when the page was read.
    pub as_of: String,
    /// When history's oldest entry was written, if `since` is earlier than that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history_starts_at: Option<String>,
}

/// All that history knows of one message.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Story {
    /// The message's id.
    #[schemars(with = "String")]
    pub id: Uuid,
    /// What names this message alone, if it has an idempotency key and so may share its id with others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<Address>,
    /// The other messages that have used its idempotency key, oldest first. Only the story of one message has these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_uses: Vec<Address>,
    /// When ingest took it.
    pub accepted_at: String,
    /// The sender's name.
    pub sender: Option<String>,
    /// The path that it was posted to, without the query.
    pub path: String,
    /// `accepted`, `unmatched`, `duplicate`, `held`, `empty` or `loop`. A message that was held can also be `purged`,
    /// or `unknown` if its release was not recorded.
    pub result: String,
    /// The sender's own key for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idempotency_key: Option<String>,
    /// The size of its body, in bytes.
    pub size: u64,
    /// Its values in the fields that `history.fields` names.
    pub fields: BTreeMap<String, String>,
    /// Its headers and body were kept.
    pub has_body: bool,
    /// Its arrival is not in history, so only its id, its time and its attempts are known.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
    /// Its story was too long, and some of its older attempts or repeats are left out.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub shortened: bool,
    /// When it was released, if it was held.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub released_at: Option<String>,
    /// When the same idempotency key was posted again. Only the story of one message has these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub repeated_at: Vec<String>,
    /// Each destination that it was routed or resent to.
    pub destinations: Vec<CopyStory>,
    /// The destinations that got no copy, for another reason than that their filters said no.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skipped: Vec<Skipped>,
}

impl Story {
    /// What names this message alone.
    pub fn address(&self) -> Address {
        self.address.unwrap_or(self.id.into())
    }
}

/// What became of a message at one destination.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CopyStory {
    /// The destination's id.
    pub id: String,
    /// Where the copy is now.
    pub state: CopyState,
    /// Why it is dead or dropped, in the words of the metrics' `reason` label.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The actions that the destination would refuse. Only the story of one message has these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refuses: Vec<Action>,
    /// The attempts, oldest first.
    pub attempts: Vec<AttemptStory>,
    /// What else happened to it, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<CopyEvent>,
}

/// One attempt, all the probes of one outage, or the errors in a row of a long story.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AttemptStory {
    /// When the request began.
    pub time: String,
    /// `success`, `error` or `offline`.
    pub result: String,
    /// The status of the answer, if one came.
    pub status: Option<u16>,
    /// How long it took.
    pub millis: u64,
    /// The start of the answer, or why none came.
    pub excerpt: String,
    /// How many attempts this stands for, if more than one. The status, duration and excerpt are the last one's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    /// When the last of those attempts ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<String>,
}

/// Something other than an attempt that happened to a copy.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CopyEvent {
    /// When it happened.
    pub time: String,
    /// `parked`, `dead`, `dropped`, `replayed` or `resent`. A parked copy waits behind its key's rejected message.
    pub event: String,
    /// Why it became dead or was dropped, such as `gave_up`, `cancelled` or `purged`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The id that it was resent under, if that is not its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub new_id: Option<Uuid>,
    /// Who has replayed, resent, cancelled or purged it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
}

/// A destination that got no copy of a message.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Skipped {
    /// The destination's id.
    pub id: String,
    /// `duplicate` or `filter_failed`.
    pub reason: String,
    /// The filter's error.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

/// The headers and body of a message in history.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Content {
    /// The method that it was sent with.
    pub method: Option<String>,
    /// The path and query that it was posted to.
    pub path: String,
    /// The names and values of its headers.
    pub headers: Vec<(String, String)>,
    /// Its body.
    pub body_base64: String,
}

/// One step of a resend. With no `messages`, every message that `select` allows is chosen.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Resend {
    /// Chooses only the messages with these ids or addresses, of which there may be 100.
    pub messages: Vec<Address>,
    /// Chooses among the messages. Without a `destination`, its `state` is about the one that they are resent to.
    pub select: Selection,
    /// Sends what the destination never got, in place of what was routed to it.
    pub missing: bool,
    /// Gives each message a new id.
    pub new_ids: bool,
    /// Counts the messages, and changes nothing.
    pub dry_run: bool,
    /// The last step's `next`. A step that is repeated with the same `after` skips what it has sent.
    pub after: Option<String>,
}

/// What one step of a resend did. The counts are this step's alone.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Resent {
    /// How many messages were queued.
    pub resent: u64,
    /// How many had been routed to the destination, and do not pass its present filter.
    pub filtered: u64,
    /// How many could not be sent, because history does not have their bodies.
    pub without_body: u64,
    /// How many could not be searched, because history lacks their field or the expression fails on them.
    pub unsearched: u64,
    /// How many were left out of `missing`, because their state is `unknown`.
    pub unknown: u64,
    /// Those of the named messages that history does not have, or that the request does not choose.
    pub not_found: Vec<Address>,
    /// How much of the time range is done, from 0 to 1.
    pub progress: f64,
    /// The `after` of the next step, if one is needed.
    pub next: Option<String>,
    /// The step stopped early, to leave the rest of the queue to new messages. The next should follow after a pause.
    pub queue_full: bool,
    /// The failure that stopped the step early, if one did.
    pub stopped_by: Option<String>,
    /// When history's oldest entry was written, if `since` is earlier than that.
    pub history_starts_at: Option<String>,
}

/// What history keeps of the messages that come now.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct HistorySettings {
    /// History is on.
    pub on: bool,
    /// Headers and bodies are kept.
    pub bodies: bool,
    /// The names of the fields that can be searched.
    pub fields: Vec<String>,
}

/// History, as `GET /v1/status` shows it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct HistoryStatus {
    /// How long entries are kept. It is 0 if history is off.
    pub retention_seconds: u64,
    /// Headers and bodies are kept.
    pub bodies: bool,
    /// The names of the fields that can be searched.
    pub fields: Vec<String>,
    /// The bytes that it uses, if NATS has given them.
    pub bytes: Option<u64>,
    /// The bytes that it may use.
    pub capacity_bytes: Option<u64>,
    /// How far back it reaches, unless it is empty.
    pub oldest_age_seconds: Option<u64>,
}
