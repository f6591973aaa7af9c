//! The `Destination` resource.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::parts::is_default;
use super::{
    AuthSpec, BatchSpec, Compression, DestinationStatus, DispatcherSpec, FieldSource, RequestSpec, SecretRef, Span,
    StorageSpec,
};

/// Where to deliver, which messages, and how.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "waystation.dev",
    version = "v1alpha1",
    kind = "Destination",
    category = "waystation",
    doc = "An HTTP endpoint that gets a copy of every message that its filter matches.",
    namespaced,
    status = "DestinationStatus",
    printcolumn = r#"{"name": "Id", "type": "string", "jsonPath": ".status.id"}"#,
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name": "State", "type": "string", "jsonPath": ".status.state"}"#,
    printcolumn = r#"{"name": "Queued", "type": "integer", "jsonPath": ".status.queued"}"#,
    printcolumn = r#"{"name": "Retrying", "type": "integer", "jsonPath": ".status.retrying"}"#,
    printcolumn = r#"{"name": "Dead", "type": "integer", "jsonPath": ".status.deadLetters"}"#,
    printcolumn = r#"{"name": "Owner", "type": "string", "priority": 1, "jsonPath": ".status.owner"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "priority": 1, "jsonPath": ".status.conditions[?(@.type==\"Ready\")].message"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "[has(self.url), has(self.serviceRef), has(self.urlSecretRef)].exists_one(x, x)",
        "message": "give exactly one of url and serviceRef, or else urlSecretRef",
    },
    {
        "rule": "has(self.id) == has(oldSelf.id) && (!has(self.id) || self.id == oldSelf.id)",
        "message": "id cannot be changed: create a new Destination instead",
        "fieldPath": ".id",
    },
]))]
pub struct DestinationSpec {
    /// The name in logs, metrics and commands, unique without regard to case. It cannot be changed.
    /// Default: `metadata.name`.
    #[schemars(length(min = 1, max = 127), extend("x-kubernetes-validations" = [
        {"rule": "!self.startsWith('_')", "message": "id must not start with _"},
        {"rule": "size(bytes(self)) <= 241", "message": "id may take 241 bytes in UTF-8"},
        {"rule": r"!self.matches('\\p{Cc}')", "message": "id must not contain control characters"},
    ]))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The `http` or `https` URL to post to.
    #[schemars(length(max = 2048), extend("x-kubernetes-validations" = [
        {"rule": "self.matches('^(?i)https?://[^/?# ]')", "message": "url must start with http:// or https:// and a host"},
    ]))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// A Service in this namespace to post to, in place of `url`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_ref: Option<Box<ServiceRef>>,
    /// The entry of a Secret that holds the URL, in place of `url`. It is for a URL that is a credential, such as a Slack
    /// webhook's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url_secret_ref: Option<SecretRef>,
    /// When false, each message gets one attempt, and a failure drops it. Default: true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub durable: Option<bool>,
    /// When true, messages are queued and none is sent. Default: false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspend: Option<bool>,
    /// When true, it gets the hub's events about other destinations, in place of senders' messages. Default: false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hub_events: Option<bool>,
    /// A message must meet one of these. Default: every message does.
    #[schemars(length(min = 1, max = 1000), extend("x-kubernetes-validations" = all_stands_alone()))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub include: Option<Vec<CriterionSpec>>,
    /// A message must meet none of these.
    #[schemars(length(min = 1, max = 1000), extend("x-kubernetes-validations" = all_stands_alone()))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exclude: Option<Vec<CriterionSpec>>,
    /// How long one attempt may take. Default: 30s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Span>,
    /// Statuses that mean the destination is offline, and not that the message is at fault.
    /// Default: 404, 408, 429 and 501 to 505.
    #[schemars(length(max = 300), inner(range(min = 227, max = 599)))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offline_statuses: Option<Vec<i32>>,
    /// Statuses that count as delivered, besides every 2xx. An example is the 409 of a receiver that has the message
    /// already.
    #[schemars(length(max = 300), inner(range(min = 200, max = 599)))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub success_statuses: Option<Vec<i32>>,
    /// Statuses that make a dead letter at once, with no retry. Default: none.
    #[schemars(length(max = 300), inner(range(min = 300, max = 599)))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub final_statuses: Option<Vec<i32>>,
    /// Statuses that disable the destination at once, such as 410. Default: none.
    #[schemars(length(max = 300), inner(range(min = 300, max = 599)))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disable_statuses: Option<Vec<i32>>,
    /// Disables the destination once messages have been tried for this long with no success. What is queued then stays,
    /// and new copies are dropped and counted. Default: never.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disable_after: Option<Span>,
    /// A CEL expression over `response.status`, `response.headers` and `response.body`. An answer whose status means
    /// success is an error unless this is true.
    #[schemars(length(min = 1, max = 4096))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub success_when: Option<String>,
    /// A message that was accepted longer ago is not sent, and becomes a dead letter. Default: no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_age: Option<Span>,
    /// Sends many messages in one request. Default: each has its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<Box<BatchSpec>>,
    /// `gzip` compresses each request's body. Default: none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compression: Option<Compression>,
    /// Requests a second, for the whole hub. Default: no limit.
    #[schemars(range(min = 0.001, max = 1_000_000))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate_limit: Option<f64>,
    /// Sends messages with the same key one at a time, in the order accepted. Default: unordered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ordering: Option<OrderingSpec>,
    /// What deleting this resource does. `Block`, the default, waits until the queued messages are delivered.
    /// `Purge` deletes them, and the dead letters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_policy: Option<DeletionPolicy>,
    /// Reshapes each message at delivery: its method, path, query, headers and body. In a template, `${…}` is a CEL
    /// expression and `$${` is a literal `${`. Default: the message is posted as it came.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<Box<RequestSpec>>,
    /// Headers to set on every request, in place of the sender's. They are not secret: use `auth` for credentials.
    #[schemars(extend("maxProperties" = 32))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub headers: BTreeMap<String, String>,
    /// When true, header names are written as `Content-Type` and not as `content-type`, for a receiver that insists on
    /// it. Default: false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title_case_headers: Option<bool>,
    /// The credentials to send.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auth: Option<Box<AuthSpec>>,
    /// A private CA and a client certificate. Certificates are always verified.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tls: TlsSpec,
    /// Signs each attempt by the Standard Webhooks scheme.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signing: Option<SigningSpec>,
    /// Overrides the settings' `offlineRetry`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offline_retry: Option<Span>,
    /// Overrides the settings' `errorRetry`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_retry: Option<Span>,
    /// Overrides the settings' `errorBackoff`.
    #[schemars(length(max = 8))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_backoff: Option<Vec<Span>>,
    /// Overrides the settings' `errorGiveup`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_giveup: Option<Span>,
    /// Overrides the settings' `storage`, field by field.
    #[serde(default, skip_serializing_if = "is_default")]
    pub storage: StorageSpec,
    /// Overrides the settings' `dispatcher`, field by field.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dispatcher: DispatcherSpec,
}

fn all_stands_alone() -> Value {
    json!([{"rule": "size(self) == 1 || !self.exists(e, has(e.all))", "message": "all must be the list's only entry"}])
}

/// A Service to post to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServiceRef {
    /// The Service's name.
    #[schemars(regex(pattern = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"), length(max = 63))]
    pub name: String,
    /// The Service's port. Default: the scheme's.
    #[schemars(range(min = 1, max = 65535))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<i32>,
    /// The path to post to. Default: `/`.
    #[schemars(regex(pattern = "^/"), length(max = 1024))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// Default: `http`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scheme: Option<Scheme>,
}

/// How a Service is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "a comment on a variant would change the schema")]
pub enum Scheme {
    Http,
    Https,
}

/// One entry of a filter. Give one of `all`, `company` and `cel`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "[has(self.all), has(self.company), has(self.cel)].exists_one(x, x)",
        "message": "give exactly one of all, company and cel",
    },
    {"rule": "!has(self.applications) || has(self.company)", "message": "applications needs company"},
    {"rule": "!has(self.all) || self.all", "message": "all can only be true"},
]))]
pub struct CriterionSpec {
    /// Met by every message. It must be the list's only entry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub all: Option<bool>,
    /// Met by messages from this company. GUIDs compare by value; write them without braces, or in quotes.
    #[schemars(length(min = 1, max = 256))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub company: Option<String>,
    /// Narrows `company` to these applications.
    #[schemars(length(min = 1, max = 1000), inner(length(min = 1, max = 256)))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub applications: Option<Vec<String>>,
    /// A CEL expression over `path`, `query`, `headers`, `body`, `raw`, `form`, `method`, `ce`, `sender`, `company`
    /// and `application`. It is met by a message on which it is true.
    #[schemars(length(min = 1, max = 4096))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cel: Option<String>,
}

/// How messages are grouped into keys, each of which is delivered in order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OrderingSpec {
    /// The key is the values of these sources together. Default: all messages share one key.
    #[schemars(length(max = 8))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Vec<FieldSource>,
    /// What `errorGiveup` does. `Block`, the default, goes on retrying, and the key waits. `Continue` makes a dead
    /// letter, and the key goes on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_giveup: Option<OnGiveup>,
}

/// What happens to a key whose first message is given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "a comment on a variant would change the schema")]
pub enum OnGiveup {
    Block,
    Continue,
}

/// What deleting a Destination does to its messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "a comment on a variant would change the schema")]
pub enum DeletionPolicy {
    Block,
    Purge,
}

/// The certificates for an `https` destination, and for its `tokenUrl`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TlsSpec {
    /// PEM certificates to trust, in place of the system's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_ref: Option<SecretRef>,
    /// A `kubernetes.io/tls` Secret with the client certificate and its key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_certificate_ref: Option<CertificateRef>,
}

/// A `kubernetes.io/tls` Secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CertificateRef {
    /// The Secret's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}

/// How requests are signed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SigningSpec {
    /// The signing secrets, each `whsec_` and base64. Every one signs, so list two during a rotation.
    #[schemars(length(min = 1, max = 8))]
    pub secret_refs: Vec<SigningKeyRef>,
}

/// The entry of a Secret that holds a signing secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SigningKeyRef {
    /// The Secret's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// The entry's key.
    #[schemars(length(min = 1, max = 253))]
    pub key: String,
    /// When it stops signing, such as `2027-03-01T00:00:00Z`. The entry may then be deleted. One secret must have no
    /// end. Default: never.
    #[schemars(length(max = 64), extend("format" = "date-time"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<String>,
}
