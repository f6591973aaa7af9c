//! The parts that both resources use.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Size, Span, SpanWithUnit};

/// Where to find a value in a message. Give one of `header`, `query`, `json`, `form`, `xml`, `cel` and `field`, or
/// `form` with `json`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.header), has(self.query), has(self.json) || has(self.form), has(self.xml), has(self.cel), has(self.field)].exists_one(x, x)",
    "message": "give exactly one of header, query, json, form, xml, cel and field, or form with json",
}]))]
pub struct FieldSource {
    /// A request header's name.
    #[schemars(regex(pattern = HEADER_NAME), length(max = 256))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub header: Option<String>,
    /// A query parameter's name.
    #[schemars(length(min = 1, max = 256))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    /// A JSON pointer into the body, or into the `form` field, such as `/app/id`.
    #[schemars(regex(pattern = "^(/.*)?$"), length(max = 256))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub json: Option<String>,
    /// A field of a URL-encoded form, or a text field of a multipart one.
    #[schemars(length(min = 1, max = 256))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub form: Option<String>,
    /// The end of an XML element's path, by local names, such as `Business/CompanyId`.
    #[schemars(length(min = 1, max = 256))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub xml: Option<String>,
    /// A CEL expression that gives a text, such as `ce.source + ' ' + ce.id`. It has the variables of a filter.
    #[schemars(length(min = 1, max = 4096))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cel: Option<String>,
    /// The message's `company` or `application`. Not allowed in the sources of those two.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<BuiltInField>,
}

pub(super) const HEADER_NAME: &str = r"^[-!#$%&'*+.^_`|~0-9A-Za-z]+$";

/// An id that the hub finds in every message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(missing_docs, reason = "a comment on a variant would change the schema")]
pub enum BuiltInField {
    Company,
    Application,
}

/// One entry of a Secret in the resource's own namespace. In a cluster the Secret needs the label
/// `waystation.dev/secret: "true"`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SecretRef {
    /// The Secret's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// The entry's key.
    #[schemars(length(min = 1, max = 253))]
    pub key: String,
}

/// The sizes of a destination's queues. A size that is set is reserved, and is the limit. A queue without one is
/// elastic: it grows from the pool as it fills, and gives the space back as it drains.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StorageSpec {
    /// The size of the queue. Default: elastic.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<Size>,
    /// The size of the retry queue. Default: elastic.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry: Option<Size>,
    /// The space for dead letters. Default: elastic.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dead_letters: Option<Size>,
    /// What a full queue does to a new message. `Reject`, the default, answers 503 and so refuses it for every
    /// destination that it matches. `Drop` drops and counts this destination's copy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when_full: Option<WhenFull>,
}

/// What a full queue does to a new message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "a comment on a variant would change the schema")]
pub enum WhenFull {
    Reject,
    Drop,
}

/// The parameters of a destination's worker.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DispatcherSpec {
    /// Requests in flight, for the whole hub. Default: 32.
    #[schemars(range(min = 1, max = 4096))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub handlers: Option<i32>,
    /// At most `handlers` times this many messages are claimed at once. Default: 10.
    #[schemars(range(min = 1, max = 1000))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dispatch_list_multiplier: Option<i32>,
    /// At most this many messages are kept in memory. Default: 1000.
    #[schemars(range(min = 1, max = 100_000))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_queue_size: Option<i32>,
    /// After this many attempts, messages not yet started are dropped from memory and read again. Default: 0, never.
    #[schemars(range(min = 0))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_queue_refresh_rate: Option<i32>,
    /// After this many attempts the worker is rebuilt, connections included. Default: 0, never.
    #[schemars(range(min = 0))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recycle_count: Option<i32>,
    /// This many internal failures in a row rebuild the worker. 0 is never. Default: 2.
    #[schemars(range(min = 0))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowed_consecutive_failures: Option<i32>,
    /// How often a worker looks for work and config that it was not told of. At least 100ms. Default: 15s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scan_interval: Option<Span>,
    /// A worker with work due and no request running for this long starts afresh. At least 1s. Default: 150s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stall_timeout: Option<Span>,
    /// Work started by a pod that has gone silent restarts elsewhere after this. From 2s to 3540s. Default: 10s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart_period: Option<Span>,
    /// How an offline destination is probed. `Fixed`, the default: every `offlineRetry`. `Backoff`: after the
    /// number of attempts times `pingRate` per cent of `scanInterval`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offline_probe: Option<OfflineProbe>,
    /// The step of `Backoff` probing, in per cent of `scanInterval`. Default: 150.
    #[schemars(range(min = 1, max = 100_000))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ping_rate: Option<i32>,
    /// The longest wait between `Backoff` probes, and the longest `Retry-After` honoured. It needs a unit.
    /// Default: 1h.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_ping_interval: Option<SpanWithUnit>,
}

/// How an offline destination is probed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "a comment on a variant would change the schema")]
pub enum OfflineProbe {
    Fixed,
    Backoff,
}

/// Whether a field can be left out when a resource is written.
pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub(super) const CIDR: &str = "^[0-9A-Fa-f]*[.:][0-9A-Fa-f.:]+(/[0-9]{1,3})?$";
