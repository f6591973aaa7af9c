//! What a schedule is told, and what it asks for.

use std::time::Duration;

use waystation_crds::config::{Retries, Tuning};
use waystation_queue::metrics::Dropped;
use waystation_queue::{Envelope, Lane, Position, Pull, Queue, Receipt, Record, RetrySubjects, Timestamp};

/// Names a message for as long as the schedule holds it. Later messages have higher ones.
pub(crate) type Id = u64;

/// The part of a destination's config that decides anything.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rules {
    pub retries: Retries,
    pub tuning: Tuning,
    pub rate_limit: Option<f64>,
    pub durable: bool,
    /// Suspended, or without its credentials.
    pub halted: bool,
    /// An ordered message is never given up.
    pub block_on_giveup: bool,
    /// All messages share one key.
    pub one_key: bool,
    pub keep_dead_letters: bool,
    /// When the URL or the credentials last changed.
    pub retargeted: Timestamp,
    /// The most that one stored message can take.
    pub largest: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Success,
    Offline,
    Error,
}

impl Outcome {
    pub(crate) const LABELS: [&str; 3] = ["success", "offline", "error"];

    pub(crate) fn label(self) -> &'static str {
        Self::LABELS[self as usize]
    }
}

/// How an attempt ended.
#[derive(Clone, Debug)]
pub(crate) struct Attempt {
    pub outcome: Outcome,
    pub status: Option<u16>,
    /// The cause, or the start of the answer. It is safe to show.
    pub excerpt: String,
    pub retry_after: Option<Duration>,
}

/// Each but `Acknowledge` and `CountDrop` is answered by the [`Event`] that its comment names.
#[derive(Debug)]
pub(crate) enum Action {
    /// `Attempted`. The number counts from 1.
    Send(Id, Envelope, u32),
    /// Any number of `Fed`, and then `Pulled`.
    Pull(Lane, Pull),
    /// `Reloaded`.
    Reload(Id, Queue, u64),
    /// `Read`: the first message on a backoff step, from a sequence on.
    Read(usize, u64),
    /// `Looked`: a key's rejected message, if asked for and there is one, and else the first one behind it.
    Lookup(u128, bool),
    /// `Scouted`: the first durable message in the queue, from a sequence on.
    Scout(u64),
    /// `Settled`.
    Settle(Id, Settlement),
    Acknowledge(Receipt),
    CountDrop(Dropped),
}

/// Store the copy, if there is one, and then remove the original.
#[derive(Debug)]
pub(crate) struct Settlement {
    pub queue: Queue,
    pub position: Position,
    pub receipt: Option<Receipt>,
    pub copy: Option<(Queue, Envelope)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Settled {
    Done,
    /// The copy had been stored before, and may have moved on since.
    DoneBefore,
    /// There was no room for the copy, and the original stays.
    Full,
}

#[derive(Debug)]
pub(crate) enum Event {
    Attempted(Id, Attempt),
    Fed(Lane, Record),
    /// Whether the next message was larger than the pull allowed.
    Pulled(Lane, bool),
    Reloaded(Id, Option<Record>),
    Read(usize, Option<Record>),
    Looked(u128, Option<Record>),
    Scouted(Option<Record>),
    Settled(Id, Settled),
    /// What the retry queue holds, and whether the queue has non-durable copies. The first must come before any poll.
    Scanned(RetrySubjects, bool),
}

/// How a cancellation ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cancellation {
    Done,
    InFlight,
    Gone,
    NoRoom,
}
