//! What the releaser's scheduler is told, and what it asks for.
//!
//! `D` stands for a destination. The scheduler only compares destinations, and hands them back in its actions.

use std::time::Duration;

use waystation_cluster::Refusal;
use waystation_crds::config::Tuning;
use waystation_jetstream::{Error, Pull, PullEnd, Receipt};
use waystation_message::{Position, Timestamp};
use waystation_queue::{QueueError, Record};
use waystation_routing::Standing;

/// What one config means for the release.
pub(super) struct Rules<D> {
    pub generation: u64,
    /// The config says that held messages must stay held.
    pub holding: bool,
    /// The destinations that get new messages.
    pub destinations: Vec<D>,
    /// The destinations at which an unreadable message becomes a dead letter.
    pub dead_letter_destinations: Vec<D>,
    pub tuning: Tuning,
    pub offline_retry: Duration,
}

/// What can change from one decision to the next without a new config.
#[derive(Clone, Copy)]
pub(super) struct Conditions {
    pub now: Timestamp,
    /// The pod has confirmed lately that the [`Rules`] are those in force.
    pub config_is_confirmed: bool,
    /// How many more messages may be released before `recycleCount` rebuilds the releaser.
    pub attempts_left: usize,
    /// The size of the largest message that NATS takes.
    pub max_payload: usize,
}

/// A destination that a message matches.
#[derive(Clone)]
pub(super) struct Match<D> {
    pub destination: D,
    /// The hash of the message's ordering key there.
    pub key: Option<u128>,
    /// What its filter has made of the message so far.
    pub standing: Standing,
}

/// One message of a wave, with the copies that it still needs.
pub(super) struct Release<D> {
    pub record: Record,
    pub kind: CopyKind,
    pub copies: Vec<Match<D>>,
}

/// What a held message becomes at its destinations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CopyKind {
    Queued,
    /// The stored bytes cannot be read as a message.
    DeadLetter,
}

/// How a [`Release`] went.
pub(super) struct Outcome<D> {
    pub position: Position,
    /// The destinations that need nothing more. Each has its copy, or its settings dropped and counted it.
    pub served: Vec<D>,
    /// Why some copy is still missing, if one is.
    pub refusal: Option<Refusal>,
}

/// A held message that has all its copies, and so may leave the endpoint queue.
pub(super) struct Removal {
    pub position: Position,
    pub receipt: Option<Receipt>,
}

/// The scheduler's next step. If an event answers it, that event must be handled before the next step is asked for.
pub(super) enum Action<D> {
    /// Replace the consumer, and discard what the old one has brought. The new one starts from the first held message.
    ReplaceConsumer,
    /// Ask the consumer for messages. [`Event::Arrived`] and [`Event::PullEnded`] follow at any later time.
    Pull(Pull),
    /// Find out whether any message is held. [`Event::Scanned`] answers it.
    Scan,
    /// Read these messages again. [`Event::Read`] answers it.
    Read(Vec<Position>),
    /// Run the filters of the current config on these messages. [`Event::Routed`] answers it.
    Route(Vec<Record>),
    /// Store the copies of a wave, in any order. [`Event::Stored`] answers it.
    Store(Vec<Release<D>>),
    /// Count this many messages as dropped, because they match no destination.
    CountUnmatched(u64),
    /// Remove these messages from the endpoint queue. [`Event::Removed`] answers it.
    Remove(Vec<Removal>),
    /// There is nothing to do until an event comes, the config changes, or this time has come.
    Wait(Option<Timestamp>),
}

/// Something that has happened.
pub(super) enum Event<D> {
    /// The consumer has brought a message. It brings them in order, and may repeat any that is still stored.
    Arrived(Box<Record>),
    PullEnded(Result<PullEnd, QueueError>),
    Scanned {
        found_messages: bool,
    },
    /// `Ok(None)` means that NATS did not find the message.
    Read(Vec<(Position, Result<Option<Record>, Error>)>),
    Routed(Vec<(Position, Vec<Match<D>>)>),
    Stored(Vec<Outcome<D>>),
    Removed(Vec<(Position, Result<(), Error>)>),
}
