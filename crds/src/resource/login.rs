//! The `Login` resource, which the commands create. Nobody writes one by hand.

use std::time::Duration;

use k8s_openapi::api::authentication::v1::UserInfo;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The longest that a login lasts. A change of a user's groups takes effect with their next login.
const MAX_SECONDS: u32 = 600;

/// Who has signed in. The resource's name is the hash of their token.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "waystation.dev",
    version = "v1alpha1",
    kind = "Login",
    doc = "A short sign-in to the hub's admin API. The waystation command creates it, and the operator deletes it.",
    namespaced,
    printcolumn = r#"{"name": "User", "type": "string", "jsonPath": ".spec.user.username"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct LoginSpec {
    /// Whoever creates it, exactly as the API server knows them. An admission policy refuses anyone else.
    pub user: UserInfo,
    /// How long it lasts. Default and maximum: 600.
    #[schemars(range(min = 1, max = MAX_SECONDS))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expiration_seconds: Option<u32>,
}

impl LoginSpec {
    /// How long the login lasts from its creation.
    pub fn lifetime(&self) -> Duration {
        Duration::from_secs(self.expiration_seconds.unwrap_or(MAX_SECONDS).min(MAX_SECONDS).into())
    }
}
