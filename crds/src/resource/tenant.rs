//! The limits of a namespace that shares the hub with others.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::parts::{CIDR, is_default};
use super::{Size, WhenFull};

/// The limits of the Destinations in one namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("required" = ["namespace", "senders", "whenFull"]))]
pub struct TenantSpec {
    /// The namespace, or `*` for each watched namespace that has no entry of its own. It cannot be the hub's own.
    #[schemars(regex(pattern = r"^(\*|[a-z0-9]([-a-z0-9]*[a-z0-9])?)$"), length(max = 63))]
    pub namespace: String,
    /// The senders whose messages its Destinations are offered. `["*"]` is everyone, and an empty list is nobody.
    #[schemars(length(max = 100), inner(length(min = 1, max = 63)))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub senders: Option<Vec<String>>,
    /// The most that all its queues may hold or reserve together. Default: no limit of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage: Option<Size>,
    /// The most Destinations that it may have. Default: no limit.
    #[schemars(range(min = 0))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub destinations: Option<i32>,
    /// What a full queue does to a new message, whatever its Destinations say. `Drop` drops and counts
    /// that destination's copy. `Reject` answers 503, and so refuses the message for every destination.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when_full: Option<WhenFull>,
    /// Which addresses its Destinations may reach, besides public ones and its own Services.
    #[serde(default, skip_serializing_if = "is_default")]
    pub egress: TenantEgressSpec,
}

/// Which private addresses a tenant may reach.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TenantEgressSpec {
    /// CIDRs that it may reach, unless the hub's own `egress` denies them.
    #[schemars(length(max = 256), inner(regex(pattern = CIDR)))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow: Vec<String>,
}
