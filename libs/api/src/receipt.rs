//! How ingest accepts a message.

use schemars::JsonSchema;
use serde::Serialize;
use uuid::Uuid;

/// The answer to a message that is accepted, unless the settings give another.
#[derive(Clone, Copy, Debug, Default, Serialize, JsonSchema)]
pub struct Receipt {
    /// The message's id, which receivers get as `Waystation-Message-Id`. For a request that was split, it is the first item's.
    #[schemars(with = "String")]
    pub id: Uuid,
    /// How many destinations have a copy. For a request that was split, it counts the copies of all items.
    pub destinations: usize,
    /// How many messages the request was split into, if its sender has `split`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub messages: Option<usize>,
    /// It waits in the endpoint queue, and is routed when it is released.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub held: bool,
    /// Its idempotency key had been seen, so it was not stored again.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub duplicate: bool,
    /// It was not stored, because it was `empty` or in a `loop`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub discarded: Option<&'static str>,
}
