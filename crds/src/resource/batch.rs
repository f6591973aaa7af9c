//! A Destination's `batch` and `compression`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::scalar::{Size, Span};

/// How messages are put together in one request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BatchSpec {
    /// `NDJSON` has one item on each line, and `JSONArray` has them in an array. `Bulk` is for the `_bulk` API of
    /// Elasticsearch and OpenSearch, whose answer is read item by item.
    pub format: BatchFormat,
    /// The most messages in one request. Default: 100.
    #[schemars(range(min = 1, max = 10_000))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_messages: Option<i32>,
    /// The largest body, before compression. A larger item goes alone. From 1Ki to 16Mi. Default: 1Mi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_bytes: Option<Size>,
    /// How long a message may wait for its batch to fill, up to 1m. Default: 0s, which sends what is there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_wait: Option<Span>,
    /// Text before the items.
    #[schemars(length(max = 1024))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefix: Option<String>,
    /// Text after the items.
    #[schemars(length(max = 1024))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suffix: Option<String>,
}

/// How a batch is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "a comment on a variant would change the schema")]
pub enum BatchFormat {
    #[default]
    #[serde(rename = "NDJSON")]
    Ndjson,
    #[serde(rename = "JSONArray")]
    JsonArray,
    Bulk,
}

/// How a request's body is compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "a comment on a variant would change the schema")]
pub enum Compression {
    Gzip,
}
