//! What can go wrong with a destination's queues. A call that can fail only in NATS returns NATS's own [`Error`].

use waystation_jetstream::{Cause, Error};

/// Why a queue could not be written to, resized or read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum QueueError {
    /// The queue has no room, and cannot grow.
    #[error("{}", Error::Full)]
    Full,
    /// NATS takes no message of this size.
    #[error("{}", Error::TooLarge)]
    TooLarge,
    /// A call to NATS has failed in any other way.
    #[error(transparent)]
    Nats(Error),
    /// The write's time has run out before its queue had room.
    #[error("cannot store a message: its queue is still growing")]
    StillGrowing,
    /// The task that grows the queue has ended with no result.
    #[error("cannot grow a queue: {0}")]
    GrowthAborted(Cause),
    /// The pool has no ledger yet.
    #[error("cannot change a queue's size: the operator has not written the pool's ledger")]
    NoLedger,
    /// The pool has a ledger that this version cannot read.
    #[error("cannot change a queue's size: the pool's ledger is damaged, or is of a later version: {0}")]
    UnreadableLedger(Cause),
    /// Each try to write the ledger has lost to another pod's.
    #[error("cannot write the pool's ledger: other pods kept writing first")]
    LedgerContended,
    /// This many of the queue's packs have notes, which is the limit.
    #[error("cannot note a settled message: {0} packs have notes already: let the queue drain, or purge it")]
    TooManyNotes(usize),
    /// The pod has lost its right to the queue.
    #[error("cannot take over the queue: the lease has run out")]
    NotOwner,
    /// The stream with this name has messages, and a setting that only a new stream can have right.
    #[error("cannot repair a stream: {0} was changed in a way that NATS cannot undo; save its messages and delete it")]
    Irreparable(String),
    /// A backup does not catch up with the moves between the queues.
    #[error(
        "cannot read every message: its messages move faster than they can be read: suspend the destination for the backup"
    )]
    MovingTooFast,
}

impl From<Error> for QueueError {
    fn from(error: Error) -> Self {
        match error {
            Error::Full => Self::Full,
            Error::TooLarge => Self::TooLarge,
            other => Self::Nats(other),
        }
    }
}

impl QueueError {
    /// Whether a message was refused for want of room, and so must wait where it is.
    pub fn is_no_room(&self) -> bool {
        matches!(self, Self::Full | Self::TooLarge)
    }
}
