//! A Destination's `auth.oauth2`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::parts::is_default;
use super::{SecretRef, ServiceAccountAuth};

/// An OAuth2 client that gets its tokens by the client credentials grant.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.secretRef) != has(self.serviceAccount)", "message": "give exactly one of secretRef and serviceAccount"},
]))]
pub struct OAuth2Auth {
    /// The `http` or `https` URL that issues tokens. It is not secret.
    #[schemars(length(max = 2048), regex(pattern = "^[hH][tT][tT][pP][sS]?://"))]
    pub token_url: String,
    /// The client's id.
    #[schemars(length(min = 1, max = 1024))]
    pub client_id: String,
    /// The client's secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretRef>,
    /// In place of a secret, a ServiceAccount whose token is sent as the client's assertion.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_account: Option<ServiceAccountAuth>,
    /// The scopes to ask for. Default: none.
    #[schemars(length(max = 64), inner(length(min = 1, max = 1024)))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub scopes: Vec<String>,
    /// Further parameters of the request for a token, such as `audience`. They are not secret.
    #[schemars(extend("maxProperties" = 16))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub params: BTreeMap<String, String>,
    /// Where the client's id and secret are sent. `Basic`, the default, is the `Authorization` header. `Body` is the
    /// form.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub style: Option<OAuth2Style>,
}

/// Where a client's id and secret are sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "a comment on a variant would change the schema")]
pub enum OAuth2Style {
    Basic,
    Body,
}
