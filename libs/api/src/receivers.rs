//! The requests and answers of the calls that look after a receiver.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::address::Address;

/// A test message. It goes through the destination's template, but not through its filter.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Ping {
    /// The path and query that it stands for having been posted to. The default is `/`.
    pub path: Option<String>,
    /// The names and values of its headers. `Content-Type` is `application/json` unless it is given.
    pub headers: Vec<(String, String)>,
    /// Its body, of up to 256 KiB. The default is `{"ping":true}`, or an event if the destination has `hubEvents`.
    pub body_base64: Option<String>,
}

/// How a test request has ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Pinged {
    /// What it would mean for a message: `success`, `offline` or `error`.
    pub result: String,
    /// The answer's status, if one came.
    pub status: Option<u16>,
    /// The start of the answer, or why there was none.
    pub excerpt: String,
    /// How long it took.
    pub millis: u64,
}

impl Pinged {
    /// Whether a message would count as delivered.
    pub fn is_success(&self) -> bool {
        self.result == "success"
    }
}

/// What enabling did.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Enabled {
    /// When the destination had been disabled. It is missing if it was not, and nothing has changed.
    pub disabled_at: Option<String>,
}

/// A request to make some waiting retries due.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct RetryMessages {
    /// Their ids or addresses.
    pub messages: Vec<Address>,
    /// Finds them, and changes nothing.
    pub dry_run: bool,
}

/// What became of each message that was to be retried.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RetriedMessages {
    /// These are due.
    pub due: Vec<Address>,
    /// These wait behind a rejected message with their ordering key.
    pub behind: Vec<Address>,
    /// These are not in the retry queue.
    pub not_found: Vec<Address>,
}
