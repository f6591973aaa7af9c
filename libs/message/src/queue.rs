//! The names of a destination's queues, and of the two halves of its first one.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What the endpoint queue is called wherever a destination's id would stand. No id starts with `_`.
pub const ENDPOINT: &str = "_endpoint";

/// One of a destination's three streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Queue {
    /// Messages that wait for their first answer.
    Queue,
    /// Rejected messages, and those that wait behind them.
    Retry,
    /// Dead letters.
    Dead,
}

impl Queue {
    /// The queues, in the order in which messages move. Looking at them in this order misses none that is on its way.
    pub const ALL: [Self; 3] = [Self::Queue, Self::Retry, Self::Dead];

    /// The queue's name in commands, metrics and stream names.
    pub fn label(self) -> &'static str {
        match self {
            Self::Queue => "queue",
            Self::Retry => "retry",
            Self::Dead => "dead",
        }
    }
}

/// The two halves of a queue. Copies routed while a destination is not durable go apart, so that an older backlog
/// does not hold them up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// Copies that are tried until they succeed or are given up.
    Durable,
    /// Copies that get one attempt.
    Once,
}

impl Lane {
    /// The lane's name in subjects and in the names of consumers.
    pub fn label(self) -> &'static str {
        match self {
            Self::Durable => "durable",
            Self::Once => "once",
        }
    }
}
