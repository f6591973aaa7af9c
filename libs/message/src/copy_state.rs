//! The states that history gives to a message's copies.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Where a message's copy for one destination is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum CopyState {
    /// It waits for its first answer.
    Queued,
    /// It has been rejected, and will be tried again.
    Retrying,
    /// The destination has taken it.
    Delivered,
    /// It has become a dead letter.
    Dead,
    /// It was not delivered, and was not kept.
    Dropped,
    /// It has left its queue, and the pod that knew how was stopped before it could record that.
    Unknown,
}

impl CopyState {
    /// Every state.
    pub const ALL: [Self; 6] =
        [Self::Queued, Self::Retrying, Self::Delivered, Self::Dead, Self::Dropped, Self::Unknown];

    /// The state's name in commands and JSON.
    pub fn label(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Retrying => "retrying",
            Self::Delivered => "delivered",
            Self::Dead => "dead",
            Self::Dropped => "dropped",
            Self::Unknown => "unknown",
        }
    }
}
