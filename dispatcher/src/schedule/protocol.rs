//! What a schedule is told, and what it asks for.

use std::time::Duration;

use waystation_cluster::{Disabled, Withheld};
use waystation_crds::config::{Retries, Tuning};
use waystation_jetstream::{Pull, PullEnd};
use waystation_message::{Envelope, Lane, Queue, StoryKey, Timestamp};
use waystation_queue::{Claim, Cursor, Inventory, MessageHandle, StoredMessage};
use waystation_telemetry::metrics::Dropped;

/// Names a message for as long as the schedule has it in hand. Later messages have higher ones.
pub(crate) type Id = u64;

/// The hash of an ordering key.
pub(crate) type Key = u128;

/// The part of a destination's config that decides anything.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rules {
    pub retries: Retries,
    pub tuning: Tuning,
    /// Requests a second.
    pub rate_limit: Option<f64>,
    pub durable: bool,
    /// Nothing may be sent, because the destination is suspended or disabled, or lacks its credentials.
    pub halted: bool,
    /// An ordered message is never given up.
    pub block_on_giveup: bool,
    /// All messages share one key.
    pub one_key: bool,
    pub keep_dead_letters: bool,
    /// When the URL or the credentials last changed.
    pub retargeted: Timestamp,
    /// The most bytes that one stored message can take.
    pub largest_message: usize,
    /// How many keys may wait behind a rejected message.
    pub most_blocked_keys: usize,
    pub max_age: Option<Duration>,
    pub batch: Option<BatchRules>,
    /// Since when the destination has had its URL, if it may be disabled.
    pub addressed: Option<Timestamp>,
    /// What the config says of its being disabled. It counts only if no owner's report says anything of this URL.
    pub disabled: Option<Disabled>,
    pub disable_after: Option<Duration>,
}

/// How large a batch may be, and how long it may take to fill.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct BatchRules {
    pub max_messages: usize,
    pub max_bytes: usize,
    pub max_wait: Duration,
    /// An answer has a result for each message.
    pub is_itemized: bool,
}

impl Rules {
    /// How many requests may be under way.
    pub(crate) fn handlers(&self) -> usize {
        self.tuning.handlers as usize
    }

    /// When a message expires whose age counts from this time, if it ever does.
    pub(crate) fn expiry(&self, born: Timestamp) -> Option<Timestamp> {
        self.max_age.map(|max_age| born + max_age)
    }

    /// How many bodies may be in memory.
    pub(crate) fn most_bodies(&self) -> usize {
        self.tuning.max_queue_size as usize
    }
}

/// What an attempt's result says about the message and the destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// The destination took the message.
    Success,
    /// The destination gave no answer, or said that it cannot take messages now.
    Offline,
    /// The destination rejected this message.
    Error,
    /// The destination rejected this message for good, so it is given up at once. For a key that blocks, which is
    /// never given up, this is like any other error.
    Final,
    /// No request could be made of this message, as when a template fails. That is an error for the message, and says
    /// nothing about the destination.
    Unsent,
}

impl Outcome {
    /// The results' names in metrics, logs and status.
    pub(crate) const LABELS: [&str; 3] = ["success", "offline", "error"];

    /// The place of this outcome's name in [`Self::LABELS`]. All kinds of error share one name.
    pub(crate) fn label_index(self) -> usize {
        match self {
            Self::Success => 0,
            Self::Offline => 1,
            Self::Error | Self::Final | Self::Unsent => 2,
        }
    }

    /// This outcome's name.
    pub(crate) fn label(self) -> &'static str {
        Self::LABELS[self.label_index()]
    }

    /// Whether the message is at fault.
    pub(crate) fn is_error(self) -> bool {
        matches!(self, Self::Error | Self::Final | Self::Unsent)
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
    /// The receiver itself has answered with one of `disableStatuses`.
    pub disables: bool,
}

/// A message that is to be sent.
#[derive(Debug)]
pub(crate) struct Item {
    pub id: Id,
    pub envelope: Envelope,
    /// It counts the message's attempts from 1.
    pub number: u32,
}

/// What has become of one message of a batch.
#[derive(Debug)]
pub(crate) enum Fate {
    /// It has a result of its own. An error is its own only if it was sent alone, or if the answer names it.
    Attempted(Attempt),
    Withheld(Withheld),
    /// It was one of several in a request that was rejected as a whole, with this status.
    Suspected(Option<u16>),
    /// It was left out, for want of room or to keep its key's order.
    PutBack,
}

impl Fate {
    /// The outcome of the request, as this message has had it. It has none if it was not in the request.
    pub(crate) fn outcome(&self) -> Option<Outcome> {
        match self {
            Self::Attempted(attempt) => Some(attempt.outcome).filter(|&outcome| outcome != Outcome::Unsent),
            Self::Suspected(_) => Some(Outcome::Error),
            Self::Withheld(_) | Self::PutBack => None,
        }
    }
}

/// What a schedule asks its worker to do.
#[derive(Debug)]
pub(crate) enum Action {
    /// Make a request. Answer with [`Event::Attempted`], or with [`Event::Withheld`].
    Send(Item),
    /// Make one request of as many of the items as fit in `max_bytes`, in order. Once an item is left out, so must the
    /// later ones of its key be. Answer with [`Event::BatchEnded`].
    SendBatch { items: Vec<Item>, max_bytes: usize },
    /// Claim messages from the queue. Answer with any number of [`Event::Claimed`], and then [`Event::PullEnded`].
    Pull(Lane, Pull),
    /// Read a claimed message's body again. Answer with [`Event::Reloaded`].
    Reload(Id, MessageHandle),
    /// Read the first message on a backoff step. Answer with [`Event::StepRead`].
    ReadStep { step: usize, from: Cursor },
    /// Read a blocked key's next message from the retry queue. Answer with [`Event::KeyRead`].
    ReadKey(Key, KeySearch),
    /// Read the first durable message in the queue from a cursor on. Answer with [`Event::ReadAhead`].
    ReadAhead(Cursor),
    /// Take a message out of its queue. Answer with [`Event::Settled`].
    Settle(Id, Settlement),
    /// Ask for a message's removal. It needs no answer.
    Acknowledge(MessageHandle, Claim),
    /// Count a dropped message, and add that to its story. It needs no answer.
    CountDrop(StoryKey, Dropped),
    /// Tell whoever asked for an [`Event::Cancel`] how it ended. It needs no answer.
    AnswerCancel(MessageHandle, Cancellation),
}

/// Where to look for a blocked key's next message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeySearch {
    /// Its rejected message, or the first parked one if there is none.
    RejectedOrParked,
    /// Its first parked message.
    Parked,
}

/// Store the copy, if there is one, and then remove the original.
#[derive(Debug)]
pub(crate) struct Settlement {
    pub original: MessageHandle,
    pub claim: Option<Claim>,
    /// The next queue, and what to store there.
    pub copy: Option<(Queue, Envelope)>,
}

/// How a settlement ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Settled {
    Done,
    /// The copy had been stored before, and may have moved on since.
    DoneBefore,
    /// The copy was not stored, and the original stays.
    Refused(NoRoom),
}

/// Why a copy was not stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NoRoom {
    QueueFull,
    /// The message was stored under a higher `max_payload` than NATS has now.
    MessageTooLarge,
}

/// What a worker tells its schedule. A read that found nothing carries `None`.
#[derive(Debug)]
pub(crate) enum Event {
    Attempted(Id, Attempt),
    /// No request was made, because the destination's filter has not matched the message.
    Withheld(Id, Withheld),
    /// It has every item of the batch, in order.
    BatchEnded(Vec<(Id, Fate)>),
    Claimed(Lane, StoredMessage),
    /// The lane is idle. Its pull will bring nothing, and may not end for hours.
    Resting(Lane),
    PullEnded(Lane, PullEnd),
    Reloaded(Id, Option<StoredMessage>),
    StepRead(usize, Option<StoredMessage>),
    KeyRead(Key, Option<StoredMessage>),
    ReadAhead(Option<StoredMessage>),
    Settled(Id, Settled),
    /// The worker has listed what the queues hold. A schedule starts nothing before the first scan.
    Scanned(Inventory),
    /// A user wants this waiting message to become a dead letter.
    Cancel(StoredMessage),
}

/// How a cancellation ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cancellation {
    Done,
    InFlight,
    Gone,
    NoRoom(NoRoom),
}

/// What has come of making one waiting retry due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EarlyRetry {
    Due,
    /// Its key is in the middle of a move or a lookup.
    NotNow,
    Gone,
}
