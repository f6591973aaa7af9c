//! The name under which history files a message.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::time::Timestamp;

/// Which arrival of which message an entry is about. Keys sort by time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StoryKey {
    /// When ingest took the message.
    pub accepted: Timestamp,
    /// The id that its sender was told.
    pub id: Uuid,
}

impl StoryKey {
    /// The key before those of all messages that were accepted at `time` or later.
    pub fn first_at(time: Timestamp) -> Self {
        Self { accepted: time, id: Uuid::nil() }
    }
}
