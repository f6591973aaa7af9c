//! The requests and answers of the calls that make and restore a backup.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use waystation_message::backup::Source;

/// The answer of `GET /v1/backup`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Catalog {
    /// The version of the frames that this hub writes and reads.
    pub version: u16,
    /// Every destination and every set of orphaned queues.
    pub sources: Vec<Source>,
    /// How many messages there are, held ones included.
    pub messages: u64,
    /// How many messages have ever left the endpoint queue.
    pub released: u64,
}

/// The first line of the answer to one step of a backup. Frames follow it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct BackupStep {
    /// The body of the next request. The first request's is `null`.
    pub walk: serde_json::Value,
    /// Every message has been read.
    pub finished: bool,
}

/// The query of the calls that restore a file's messages to one destination.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RestoreQuery {
    /// The file's name, as its digest gives it.
    pub file: String,
    /// The id that the messages have in the file.
    pub source: String,
    /// The namespace that they belonged to. A tenant's Destination in another namespace then refuses them.
    pub namespace: Option<String>,
    /// The number of the first message in the request's body, counted from 0.
    #[serde(default)]
    pub first: u64,
}

/// How far a file has been restored to one destination.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Restored {
    /// The number of the first message that is not restored.
    pub next: u64,
    /// How many messages are restored, by this call and by earlier ones.
    pub restored: u64,
    /// Why the call stopped early, if there is no room for the next message.
    pub no_room: Option<String>,
}
