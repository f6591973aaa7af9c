//! A message that the worker has in hand, and the stages that it goes through.
//!
//! Every message enters as `Behind`. "Gone" means that the schedule has let go of it.
//!
//! | From | When | To |
//! |---|---|---|
//! | `Behind` | It has no key, or it is first in its key's line | `Ready` |
//! | `Behind`, `Waiting` | Its turn comes, but it is unreadable, its key is blocked, its filter has failed, or it owes a move | `ToMove` |
//! | `Ready` | A handler is free and its body is in memory | `Sending` |
//! | `Ready` | A handler is free and its body is not in memory | `LoadingToSend` |
//! | `LoadingToSend` | The body has been read | `Ready` |
//! | `Sending` | The result is a success or an error, its one attempt has failed, or the filter withholds it | `ToMove` |
//! | `Sending` | The result is offline, and the destination is not offline yet | `Waiting` |
//! | `Sending` | The destination is offline, the request was abandoned, or retries were made due meanwhile | `Ready` |
//! | `Behind` | It joins the batch of those before it in its key's line | `Sending`, or first `LoadingBehind` |
//! | `LoadingBehind` | The body has been read | `Behind` |
//! | `Sending` | Its batch was rejected as a whole, or it was left out | `Ready`, or `Behind` if it came from there |
//! | `Sending` | It came from `Behind`, and the result is a success | `Delivered` |
//! | `Delivered` | It is first in its key's line | `ToMove` |
//! | `Ready`, `Waiting` | It is older than `maxAge` | `ToMove` |
//! | `Waiting` | Its timer fires | `Ready` |
//! | `ToMove` | The move needs no body, or the body is in memory | `Moving` |
//! | `ToMove` | The move needs a body that is not in memory | `LoadingToMove` |
//! | `LoadingToMove` | The body has been read | `ToMove` |
//! | `ToMove` | Its move would block one key too many | `Waiting` |
//! | `ToMove`, `Waiting` | It was to be parked, but its key is being read or is free, or the schedule is closed | `Behind` |
//! | `Moving` | The move is confirmed | Gone |
//! | `Moving` | The next queue has no room | `Waiting` |
//! | `Moving` | It was given up, has expired or its filter has failed, but the dead letters have no room. It goes to the retry queue | `ToMove` |
//! | `Moving` | It was cancelled, but the dead letters have no room | `Behind`, `Ready` or `ToMove` |
//! | `Behind`, `Ready`, `Waiting`, `ToMove` | It is cancelled | `ToMove` |
//! | `LoadingToSend`, `LoadingBehind`, `LoadingToMove` | Someone else has removed it from its queue | Gone |
//! | `Behind`, `Ready`, `Waiting`, `ToMove` | It is being purged | Gone |
//!
//! There are two shortcuts to "Gone". A claimed message with no key is removed by an acknowledgement, which needs no
//! answer, so it skips `ToMove` and `Moving`. A message that was read ahead can be let go while it stays in the queue.

use waystation_message::{AttemptLog, DeadReason, Envelope, Lane, Queue, StoryKey, Timestamp};
use waystation_queue::{Claim, MessageHandle};
use waystation_telemetry::metrics::Dropped;

use super::poison::OfflineStreak;
use super::protocol::{Key, Rules};
use super::summary::Obstacle;

/// How a message came into the worker's hands, which says whose limit it counts against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    /// It was claimed from the queue's durable lane.
    Durable,
    /// It was claimed from the queue's non-durable lane.
    Once,
    /// It was read from the retry queue, because its turn had come.
    Retry,
    /// It was read before its turn, to be a probe or to be cancelled.
    Ahead,
}

impl From<Lane> for Source {
    fn from(lane: Lane) -> Self {
        match lane {
            Lane::Durable => Self::Durable,
            Lane::Once => Self::Once,
        }
    }
}

/// What a message is doing, or waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// It waits for an earlier message with its key.
    Behind,
    /// It waits for a handler.
    Ready,
    /// It waits until this time, after an offline result or a move that found no room.
    Waiting(Timestamp),
    /// Its body is being read again, for an attempt.
    LoadingToSend,
    /// Its body is being read again, so that it can join a batch while it is not first in its key's line.
    LoadingBehind,
    /// Its request is under way.
    Sending { started: Timestamp, is_probe: bool, seat: Seat },
    /// It has been delivered, and is removed after those before it in its key's line. So what a crash repeats always
    /// ends with the key's latest message.
    Delivered,
    /// Its move is decided, and has not started.
    ToMove(Move),
    /// Its body is being read again, for a move.
    LoadingToMove(Move),
    /// Its move is under way.
    Moving(Move),
}

/// A message's place in its request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Seat {
    /// The request is no batch.
    Alone,
    /// It is a batch's first, and stands for that request in the limits.
    First,
    /// It is a later one.
    Beside,
    /// It is a later one, and the batch has an earlier one with its key.
    Behind,
}

impl Stage {
    /// Whether an action for the message is under way.
    pub(super) fn awaits_answer(self) -> bool {
        self.is_loading() || matches!(self, Self::Sending { .. } | Self::Moving(_))
    }

    /// Whether its body is on its way to memory.
    pub(super) fn is_loading(self) -> bool {
        matches!(self, Self::LoadingToSend | Self::LoadingBehind | Self::LoadingToMove(_))
    }

    /// Whether all that is left to do is to remove it.
    pub(super) fn awaits_removal(self) -> bool {
        self == Self::Delivered || matches!(self, Self::ToMove(planned) if planned.is_removal())
    }

    /// Whether the table at the top of this file has this transition.
    #[cfg(test)]
    pub(super) fn may_become(self, next: Self) -> bool {
        use Stage::{
            Behind, Delivered, LoadingBehind, LoadingToMove, LoadingToSend, Moving, Ready, Sending, ToMove, Waiting,
        };
        match self {
            Behind => matches!(next, Ready | ToMove(_) | LoadingBehind | Sending { seat: Seat::Behind, .. }),
            Waiting(_) => matches!(next, Behind | Ready | ToMove(_)),
            LoadingBehind => next == Behind,
            Sending { seat: Seat::Behind, .. } => matches!(next, Behind | Delivered),
            Delivered => next == ToMove(Move::Remove),
            Ready => matches!(next, Sending { .. } | LoadingToSend | ToMove(_)),
            LoadingToSend => next == Ready,
            Sending { .. } => matches!(next, ToMove(_) | Waiting(_) | Ready),
            ToMove(_) => matches!(next, Moving(_) | LoadingToMove(_) | Waiting(_) | Behind | ToMove(_)),
            LoadingToMove(_) => matches!(next, ToMove(_)),
            Moving(_) => matches!(next, Waiting(_) | ToMove(_) | Behind | Ready),
        }
    }
}

/// A way for a message to leave its queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Move {
    /// It has been delivered, and is removed.
    Remove,
    /// It is removed undelivered, and counted.
    Drop(Dropped),
    /// It goes to the retry queue, to wait behind its key's rejected message.
    Park,
    /// It goes to the retry queue, to be tried again.
    ToRetry,
    DeadLetter(DeadReason),
}

impl Move {
    /// Whether no copy of the message is kept.
    pub(super) fn is_removal(self) -> bool {
        matches!(self, Self::Remove | Self::Drop(_))
    }
}

/// What is known of a message and is not yet stored with it.
#[derive(Clone, Default)]
pub(super) struct Notes {
    pub attempt_log: AttemptLog,
    pub offline_streak: OfflineStreak,
    /// The move that its last error calls for.
    pub owed_move: Option<Move>,
    /// It has got past the filter, which is then never run on it again.
    pub has_matched: bool,
}

/// A message that the worker has in hand.
pub(super) struct Message {
    pub handle: MessageHandle,
    pub claim: Option<Claim>,
    /// What history knows it by. It is needed when the envelope is no longer in memory.
    pub story: StoryKey,
    pub key: Option<Key>,
    /// The bytes that it takes when its body is in memory.
    pub size: usize,
    pub body_len: usize,
    /// The time from which its age counts.
    pub born: Timestamp,
    /// When the worker took it in hand.
    pub taken_at: Timestamp,
    /// Which half of a rejected batch it is in, if it is in one. It goes only with others of that half.
    pub half: Option<u64>,
    pub source: Source,
    pub stage: Stage,
    /// It is empty while the body is not in memory.
    pub envelope: Option<Envelope>,
    pub notes: Notes,
    /// Why its last move was refused.
    pub obstacle: Option<Obstacle>,
    /// A user waits to hear that it has become a dead letter.
    pub cancelled: bool,
}

impl Message {
    /// A copy that was queued as non-durable is kept like any other once its destination is durable.
    pub(super) fn gets_one_attempt(&self, rules: &Rules) -> bool {
        self.source == Source::Once && !rules.durable
    }

    /// The key in whose line it stands. A message from the retry queue stands in no line.
    pub(super) fn line(&self) -> Option<Key> {
        self.key.filter(|_| self.handle.queue() == Queue::Queue)
    }

    /// Whether its body is in memory, or is on its way there.
    pub(super) fn takes_memory(&self) -> bool {
        self.envelope.is_some() || self.stage.is_loading()
    }

    pub(super) fn has_expired(&self, rules: &Rules, now: Timestamp) -> bool {
        rules.expiry(self.born).is_some_and(|expiry| expiry <= now)
    }
}
