//! The settings' `ingest.senders` and `ingest.response`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::parts::{HEADER_NAME, is_default};
use super::{FieldSource, SecretRef};

/// A sender that may post.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "has(self.secretRefs) != (self.scheme in ['None', 'JWT', 'ServiceAccount'])",
        "message": "None, JWT and ServiceAccount take no secretRefs, and every other scheme needs them",
        "fieldPath": ".secretRefs",
    },
    {
        "rule": "has(self.path) || !(self.scheme in ['None', 'Meta', 'Mailgun', 'MicrosoftGraph'])",
        "message": "the schemes None, Meta, Mailgun and MicrosoftGraph need a path",
        "fieldPath": ".path",
    },
]))]
pub struct SenderSpec {
    /// The name that filters see as `sender`, and destinations as `Waystation-Sender`.
    #[schemars(regex(pattern = "^[A-Za-z0-9][-A-Za-z0-9._]*$"), length(max = 63))]
    pub name: String,
    /// How the sender proves who it is.
    pub scheme: SenderScheme,
    /// The sender's tokens, passwords, signing secrets or public keys. Any of them will do. Every scheme but `None`,
    /// `JWT` and `ServiceAccount` needs one.
    #[schemars(length(min = 1, max = 8))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_refs: Vec<SecretRef>,
    /// This path and those below it belong to the sender, and it may post nowhere else. `None`, `Meta`,
    /// `Mailgun` and `MicrosoftGraph` need one. Default: every path that belongs to no other sender.
    #[schemars(regex(pattern = "^/"), length(max = 256))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// The methods that the sender may use. Default: `[POST]`.
    #[schemars(length(min = 1, max = 4))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub methods: Option<Vec<SenderMethod>>,
    /// Where to find this sender's idempotency key. An empty list turns keys off. Default: the provider's own if it
    /// has defaults, and otherwise `ingest.idempotencyKey`.
    #[schemars(length(max = 8))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idempotency_key: Option<Vec<FieldSource>>,
    /// The answer to this sender's accepted messages. Default: the provider's own if it has defaults, and otherwise
    /// `ingest.response`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response: Option<ResponseSpec>,
    /// Where the token is. The scheme `Token` needs it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<TokenSpec>,
    /// The user's name. The scheme `Basic` needs it.
    #[schemars(length(min = 1, max = 256))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub username: Option<String>,
    /// How requests are signed. The scheme `HMAC` needs it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hmac: Option<HmacSpec>,
    /// The verify token that Meta sends with its challenge. The scheme `Meta` needs it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify_token_ref: Option<SecretRef>,
    /// Whose tokens are taken. The scheme `JWT` needs it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jwt: Option<JwtSpec>,
    /// The ServiceAccounts that may post, each as `namespace/name`, with a token for the audience `waystation-ingest`.
    /// The scheme `ServiceAccount` needs it.
    #[schemars(length(min = 1, max = 64), inner(length(max = 317), regex(pattern = "^[-a-z0-9]+/[-a-z0-9.]+$")))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_accounts: Option<Vec<String>>,
    /// The URL at which Twilio reaches the hub, without the sender's path, such as `https://hub.example`. The scheme
    /// `Twilio` needs it.
    #[schemars(length(max = 256), regex(pattern = "^https?://"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub public_url: Option<String>,
    /// Makes a message of each item in a request. Default: a request is one message.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub split: Option<SplitSpec>,
}

/// Where a request's items are. Give one of `lines` and `array`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.lines) != has(self.array)", "message": "give exactly one of lines and array"},
    {"rule": "!has(self.lines) || self.lines", "message": "lines can only be true"},
]))]
pub struct SplitSpec {
    /// Each line that is not blank is an item.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lines: Option<bool>,
    /// A JSON pointer to the array of items, such as `/events`. `""` is the whole body.
    #[schemars(regex(pattern = "^(/|$)"), length(max = 256))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub array: Option<String>,
}

/// How a sender proves who it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "a comment on a variant would change the schema")]
pub enum SenderScheme {
    #[default]
    Bearer,
    GitHub,
    Stripe,
    StandardWebhooks,
    None,
    Token,
    Basic,
    #[serde(rename = "HMAC")]
    Hmac,
    Slack,
    Shopify,
    GitLab,
    Zoom,
    Meta,
    #[serde(rename = "JWT")]
    Jwt,
    ServiceAccount,
    Twilio,
    Paddle,
    Mailgun,
    SendGrid,
    Discord,
    MicrosoftGraph,
}

/// Whose JSON Web Tokens are taken, in `Authorization: Bearer`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JwtSpec {
    /// The tokens' `iss`.
    #[schemars(length(min = 1, max = 256))]
    pub issuer: String,
    /// The tokens' `aud`.
    #[schemars(length(min = 1, max = 256))]
    pub audience: String,
    /// Who the caller is. A token must have each of these claims, with one of the values that are listed for it.
    #[schemars(extend("minProperties" = 1, "maxProperties" = 8))]
    pub claims: BTreeMap<String, Vec<String>>,
    /// Where the issuer's keys are. Default: the `jwks_uri` of its OpenID discovery document.
    #[schemars(length(max = 2048), regex(pattern = "^https?://"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jwks_url: Option<String>,
}

/// A method that a sender may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
#[expect(missing_docs, reason = "a comment on a variant would change the schema")]
pub enum SenderMethod {
    Post,
    Put,
    Patch,
    Delete,
}

/// The answer to an accepted message.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResponseSpec {
    /// 200, 202 or 204. Default: 202, or 200 if the sender's provider asks for that.
    #[schemars(extend("enum" = [200, 202, 204]))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<i32>,
    /// The type of `body`. Default: `text/plain; charset=utf-8`.
    #[schemars(length(min = 1, max = 256))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content_type: Option<String>,
    /// A fixed body of up to 4 KiB. Default: JSON with the message's id, or nothing if `contentType` is set or the
    /// scheme is `Slack`.
    #[schemars(length(max = 4096))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
}

/// Where a sender puts its token.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.header) != has(self.query)", "message": "give exactly one of header and query"},
]))]
pub struct TokenSpec {
    /// The header whose whole value is the token.
    #[schemars(regex(pattern = HEADER_NAME), length(max = 256))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub header: Option<String>,
    /// The query parameter whose value is the token.
    #[schemars(length(min = 1, max = 256))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
}

/// How a sender signs its requests.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HmacSpec {
    /// The header that holds the signature, or several with commas, semicolons or spaces between them.
    #[schemars(regex(pattern = HEADER_NAME), length(max = 256))]
    pub header: String,
    /// The text before the signature in that header, such as `sha256=`. Default: none.
    #[schemars(length(max = 256))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefix: Option<String>,
    /// The hash function. Default: `SHA256`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub algorithm: Option<HmacAlgorithm>,
    /// How the signature is written. Default: `Hex`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encoding: Option<HmacEncoding>,
    /// How the key is written in its Secret. `Base64` is decoded before use. Default: `Text`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_encoding: Option<KeyEncoding>,
    /// The text that is signed, in which `{body}` and `{timestamp}` stand for those. Default: `{body}`.
    #[schemars(length(max = 256))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signed: Option<String>,
    /// The header that holds `{timestamp}`, in seconds or milliseconds since 1970 or as in RFC 3339. It must be within
    /// five minutes of now.
    #[schemars(regex(pattern = HEADER_NAME), length(max = 256))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timestamp_header: Option<String>,
}

/// The hash function of an HMAC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
#[expect(missing_docs, reason = "a comment on a variant would change the schema")]
pub enum HmacAlgorithm {
    Sha1,
    Sha256,
    Sha512,
}

/// How a signature is written in its header.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "a comment on a variant would change the schema")]
pub enum HmacEncoding {
    Hex,
    Base64,
}

/// How a key is written in its Secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "a comment on a variant would change the schema")]
pub enum KeyEncoding {
    Text,
    Base64,
}
