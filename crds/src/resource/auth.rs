//! A Destination's `auth`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::parts::HEADER_NAME;
use super::{OAuth2Auth, SecretRef};

/// The credentials to send. Give one of `bearer`, `basic`, `header`, `oauth2`, `serviceAccount` and `aws`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.bearer), has(self.basic), has(self.header), has(self.oauth2), has(self.serviceAccount), has(self.aws)].exists_one(x, x)",
    "message": "give exactly one of bearer, basic, header, oauth2, serviceAccount and aws",
}]))]
pub struct AuthSpec {
    /// Sends `Authorization: Bearer`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bearer: Option<BearerAuth>,
    /// Sends `Authorization: Basic`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub basic: Option<BasicAuth>,
    /// Sends the secret in a header of your choice.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub header: Option<HeaderAuth>,
    /// Fetches tokens by OAuth2's client credentials grant, and sends them as `Authorization: Bearer`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oauth2: Option<OAuth2Auth>,
    /// Sends a token of a ServiceAccount as `Authorization: Bearer`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_account: Option<ServiceAccountAuth>,
    /// Signs each request with AWS Signature Version 4.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub aws: Option<AwsAuth>,
}

/// A bearer token.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BearerAuth {
    /// The token.
    pub secret_ref: SecretRef,
}

/// A user and a password.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BasicAuth {
    /// The user's name.
    #[schemars(length(max = 256))]
    pub username: String,
    /// The password.
    pub secret_ref: SecretRef,
}

/// A secret in a header.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HeaderAuth {
    /// The header's name.
    #[schemars(regex(pattern = HEADER_NAME), length(max = 256))]
    pub name: String,
    /// The header's value.
    pub secret_ref: SecretRef,
}

/// A ServiceAccount in the Destination's namespace, which must let the operator request its tokens.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServiceAccountAuth {
    /// Its name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// The tokens' audience, which the settings' `egress.audiences` must list.
    #[schemars(length(min = 1, max = 256))]
    pub audience: String,
}

/// Who signs for AWS. Give `secretRef`, or else `roleArn` and `serviceAccount`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.secretRef) != has(self.roleArn) && has(self.roleArn) == has(self.serviceAccount)",
    "message": "give secretRef, or else roleArn and serviceAccount",
}]))]
pub struct AwsAuth {
    /// The region, such as `eu-north-1`.
    #[schemars(length(min = 1, max = 64))]
    pub region: String,
    /// The service's signing name, such as `sqs`, `s3` or `execute-api`.
    #[schemars(length(min = 1, max = 64))]
    pub service: String,
    /// A Secret with the entries `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`, and perhaps `AWS_SESSION_TOKEN`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<LocalRef>,
    /// The role to assume.
    #[schemars(length(min = 1, max = 1024))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role_arn: Option<String>,
    /// The ServiceAccount that the role trusts. The settings' `egress.audiences` must list `sts.amazonaws.com`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_account: Option<LocalRef>,
}

/// An object in the Destination's namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LocalRef {
    /// Its name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}
