//! The place of a message in a stream.

use serde::{Deserialize, Serialize};

use crate::time::Timestamp;

/// Names one stored message for good. A sequence alone does not: a stream that is made again starts over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Position {
    /// The message's number in its stream.
    pub sequence: u64,
    /// When it was stored, by NATS's clock.
    pub stored: Timestamp,
}

impl Position {
    /// Whether a message is at or before this place. One in a stream that was made again later is not.
    pub fn covers(self, message: Self) -> bool {
        message.sequence <= self.sequence && message.stored <= self.stored
    }
}
