//! The requests and answers of the calls about config: what a destination gets, and where a message would go.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use waystation_crds::resource::DestinationSpec;

/// The config that is in force for one destination. It has no credential.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DestinationDetail {
    /// Its id, as written.
    pub id: String,
    /// Its URL with no login or query. It is missing if the URL is in a Secret.
    pub url: Option<String>,
    /// The entries of its filter of which a message must meet one, each in a few words.
    pub include: Vec<String>,
    /// The entries of which a message must meet none.
    pub exclude: Vec<String>,
    /// How long a rejected message is retried, as a time span.
    pub error_giveup: String,
    /// Its spec, as the pods have it.
    pub spec: DestinationSpec,
}

/// A message that is routed only to see what would become of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Trial {
    /// Its method. The default is `POST`.
    pub method: Option<String>,
    /// The path and query that it is posted to. The default is `/`.
    pub path: Option<String>,
    /// The name of its sender.
    pub sender: Option<String>,
    /// The names and values of its headers.
    pub headers: Vec<(String, String)>,
    /// Its body.
    pub body_base64: Option<String>,
}

/// What would become of a message.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Explanation {
    /// What would really happen, in a sentence.
    pub outcome: String,
    /// The status with which ingest would refuse the request. The verdicts then only say what the filters make of it.
    pub refused_with: Option<u16>,
    /// The message would be dropped at the door, since it is empty or in a loop.
    pub discarded: bool,
    /// The message would be stored for the destinations that match.
    pub routed: bool,
    /// The company that filters would see.
    pub company: Option<String>,
    /// The application that filters would see.
    pub application: Option<String>,
    /// What else is worth knowing, such as a header that is removed or a body that cannot be read.
    pub notes: Vec<String>,
    /// Each destination's verdict.
    pub destinations: Vec<RouteVerdict>,
}

impl Explanation {
    /// Each failure of a filter or a template, after its destination's id.
    pub fn failures(&self) -> impl Iterator<Item = String> {
        let of_each = self.destinations.iter();
        of_each.flat_map(|verdict| verdict.failures.iter().map(|failure| format!("{}: {failure}", verdict.id)))
    }
}

/// Whether one destination would get a message.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RouteVerdict {
    /// The destination's id.
    pub id: String,
    /// Whether its filter takes the message.
    pub matches: bool,
    /// The rule that decides, and any expression that failed.
    pub rule: String,
    /// The entries of its filter, each with its result. Of a long list, only the first and those that decide are here.
    pub rules: Vec<RuleResult>,
    /// How many entries are not in `rules`.
    pub rules_left_out: usize,
    /// The request that it would be sent. The admin API makes only those of the first [`MAX_REQUESTS_SHOWN`] matches.
    pub request: Option<PlannedRequest>,
    /// Why no request could be made of the message.
    pub request_error: Option<String>,
    /// Each way in which its filter or its template fails on the message, or on one of the request's items.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<String>,
}

/// What one entry of a filter makes of a message.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RuleResult {
    /// Its place, such as `include[0]`.
    pub entry: String,
    /// The rule, such as `cel path == '/orders'`.
    pub text: String,
    /// `met`, `not met`, `failed` or `not tried`.
    pub result: String,
    /// Why it has failed, or what it names that the message lacks.
    pub cause: Option<String>,
}

/// The most requests that the admin API makes for one [`Trial`].
pub const MAX_REQUESTS_SHOWN: usize = 20;

/// A first attempt's request, with `[redacted]` in place of each credential.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PlannedRequest {
    /// Its method.
    pub method: String,
    /// Its URL.
    pub url: String,
    /// The names and values of its headers, sorted by name.
    pub headers: Vec<(String, String)>,
    /// The name of each of the sender's stored headers that it does not have, and why.
    pub withheld: Vec<(String, String)>,
    /// The size of its body, in bytes.
    pub size: u64,
    /// Its body as text, unless that is the sender's own. The admin API gives at most the first 64 KiB.
    pub body: Option<String>,
}
