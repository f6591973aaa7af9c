//! The `DispatchSettings` resource.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::parts::{CIDR, is_default};
use super::{
    DispatcherSpec, FieldSource, HistorySpec, ResponseSpec, SenderSpec, SettingsStatus, Size, Span, StorageSpec,
    TenantSpec,
};

/// The hub's settings, and the defaults for its destinations.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "waystation.dev",
    version = "v1alpha1",
    kind = "DispatchSettings",
    plural = "dispatchsettings",
    singular = "dispatchsettings",
    category = "waystation",
    doc = "The settings of a Waystation hub. Only the one named `default` in the hub's namespace counts.",
    namespaced,
    status = "SettingsStatus",
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name": "Hub", "type": "string", "jsonPath": ".status.hubName"}"#,
    printcolumn = r#"{"name": "Held", "type": "integer", "jsonPath": ".status.held"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct SettingsSpec {
    /// How often an offline destination is probed. Default: after 1s, 2s, 4s and so on, up to every 60s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offline_retry: Option<Span>,
    /// How often a rejected message is retried. Default: 6h.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_retry: Option<Span>,
    /// Up to 8 earlier delays before `errorRetry` applies, such as `[5s, 1m, 10m]`. Default: `[5s, 1m, 10m, 1h]`,
    /// or none if `errorRetry` is set.
    #[schemars(length(max = 8))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_backoff: Option<Vec<Span>>,
    /// A message that is still rejected this long after its first error becomes a dead letter. Default: 7d.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_giveup: Option<Span>,
    /// How long dead letters are kept. 0 discards a message when it is given up. Default: 14d.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dead_letter_retention: Option<Span>,
    /// A message whose `Via` names this hub more often than this is discarded. Default: 2.
    #[schemars(range(min = 0))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub loop_limit: Option<i32>,
    /// Whether a message with no body is discarded. Default: true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub discard_empty_messages: Option<bool>,
    /// When false, new messages are held in the endpoint queue. Default: true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dispatch_from_endpoint: Option<bool>,
    /// The hub's name in `Via`. Default: generated once for the installation.
    #[schemars(regex(pattern = "^[A-Za-z0-9][-A-Za-z0-9._]*$"), length(max = 63))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hub_name: Option<String>,
    /// The size of the endpoint queue. Default: elastic.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint_queue_size: Option<Size>,
    /// The disk that the hub may use in NATS, counting one copy of each message. Default: what the chart's volumes or
    /// the disk under `run` hold, or else the limit of NATS's account.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage_pool: Option<Size>,
    /// The queue sizes of each destination that sets none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub storage: StorageSpec,
    /// How messages are accepted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ingest: IngestSpec,
    /// Which addresses may be dialled.
    #[serde(default, skip_serializing_if = "is_default")]
    pub egress: EgressSpec,
    /// What is remembered of each message.
    #[serde(default, skip_serializing_if = "is_default")]
    pub history: HistorySpec,
    /// The parameters of every worker.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dispatcher: DispatcherSpec,
    /// What each watched namespace is given. In a cluster, one that no entry covers can put no Destination in force.
    #[schemars(length(max = 1000), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["namespace"]))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub tenants: Vec<TenantSpec>,
}

/// How messages are accepted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct IngestSpec {
    /// The largest body accepted, up to 32Mi. Default: 4Mi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_body_size: Option<Size>,
    /// Where to find a sender's idempotency key. The first source with a value wins, and an empty list turns keys
    /// off. Default: the header `Idempotency-Key`.
    #[schemars(length(max = 8))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idempotency_key: Option<Vec<FieldSource>>,
    /// How long a key is remembered, up to 24h. 0 suppresses no repeats. Default: 10m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idempotency_window: Option<Span>,
    /// Origins whose pages may post from a browser, such as `https://app.example.com`, or `*`. Default: none.
    #[schemars(length(max = 100), inner(length(min = 1, max = 256)))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub allowed_origins: Vec<String>,
    /// Headers to store although their names look like credentials, such as `X-Api-Key`. A name may end in `*`.
    /// Default: none.
    #[schemars(length(max = 32), inner(regex(pattern = super::parts::HEADER_NAME), length(max = 256)))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub keep_headers: Vec<String>,
    /// Where to find a message's company, in place of the built-in sources. The first with a value wins.
    #[schemars(length(max = 8))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub company: Vec<FieldSource>,
    /// Where to find a message's application, in place of the built-in sources. The first with a value wins.
    #[schemars(length(max = 8))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub application: Vec<FieldSource>,
    /// The answer to an accepted message, unless its sender has its own. Default: 202, with JSON that has the id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response: Option<ResponseSpec>,
    /// Who may post. With none listed, anyone may.
    #[schemars(length(max = 100), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub senders: Vec<SenderSpec>,
}

/// Which addresses may be dialled.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EgressSpec {
    /// CIDRs that are denied, besides link-local and cloud metadata addresses.
    #[schemars(length(max = 256), inner(regex(pattern = CIDR)))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub deny: Vec<String>,
    /// The audiences for which Destinations may get tokens of their ServiceAccounts. Default: none.
    #[schemars(length(max = 256), inner(length(min = 1, max = 256)))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub audiences: Vec<String>,
    /// CIDRs that are allowed even if denied.
    #[schemars(length(max = 256), inner(regex(pattern = CIDR)))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow: Vec<String>,
}
