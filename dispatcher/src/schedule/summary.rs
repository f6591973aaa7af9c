//! What a schedule says about itself, for status and for the next owner.

use waystation_cluster::Failing;
use waystation_message::Timestamp;

use super::protocol::Attempt;

/// A schedule's state at one moment.
pub(crate) struct Summary<'a> {
    pub carried: CarriedState,
    /// The last failure that this schedule has seen itself.
    pub last_failure: Option<&'a FailedAttempt>,
    /// It is unknown until the first scan.
    pub backlog: Option<Backlog>,
}

/// What a schedule knows of the messages that wait.
pub(crate) struct Backlog {
    pub obstacle: Option<Obstacle>,
    pub blocked_keys: usize,
    /// When the earliest message in the retry queue is due.
    pub next_retry: Option<Timestamp>,
}

/// What keeps a message from moving to its next queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Obstacle {
    DeadLettersFull,
    RetryQueueFull,
    TooManyBlockedKeys,
    MessageTooLarge,
}

impl Obstacle {
    /// Every obstacle, in the order in which they are reported when there are several.
    pub(crate) const ALL: [Self; 4] =
        [Self::DeadLettersFull, Self::RetryQueueFull, Self::TooManyBlockedKeys, Self::MessageTooLarge];
}

/// An attempt that was not a success.
pub(crate) struct FailedAttempt {
    pub at: Timestamp,
    pub attempt: Attempt,
}

/// What one owner passes on to the next.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CarriedState {
    pub circuit: CircuitState,
    /// Every retry that was last attempted before this time is due.
    pub retries_due_before: Timestamp,
    /// The last change of URL or credentials that has been acted on.
    pub retargeted: Timestamp,
    pub recent: AnswerCounts,
    pub failing: Failing,
}

/// What the next owner needs to keep to the same probes and pauses.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CircuitState {
    /// It is set only while the destination is offline.
    pub next_probe: Option<Timestamp>,
    pub probes: u32,
    pub paused_until: Timestamp,
}

/// A count of the attempts that ended in a success or an error.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct AnswerCounts {
    pub answers: u64,
    /// How many of the answers were errors.
    pub rejections: u64,
}

/// What a new schedule knows of the one before it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Predecessor {
    /// There was none.
    None,
    /// There was one, but its state cannot be read. The destination may be offline.
    Unknown,
    Known {
        state: CarriedState,
        as_of: Timestamp,
    },
}
