//! Opaque names for stored messages, so that a scheduler need not know sequences, receipts and subjects.
//!
//! A [`MessageHandle`] names a message, a [`Cursor`] is a place in a queue, and a [`Claim`] removes a message that a
//! consumer has delivered.

use serde::{Deserialize, Serialize};
use waystation_jetstream::Receipt;
use waystation_message::pack::Part;
use waystation_message::{Envelope, Position, Queue, Timestamp};

use crate::record::Record;

/// Names one message in one of a destination's queues. A message that moves gets a new handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MessageHandle {
    queue: Queue,
    position: Position,
    part: Part,
}

impl MessageHandle {
    /// Names the message that is alone at `position`.
    pub fn new(queue: Queue, position: Position) -> Self {
        Self { queue, position, part: Part::ONLY }
    }

    /// Names a message in a pack. Only a destination's first queue has packs.
    pub fn packed(position: Position, part: Part) -> Self {
        Self { queue: Queue::Queue, position, part }
    }

    /// Names a message that was read from `queue`.
    pub fn of(queue: Queue, record: &Record) -> Self {
        Self { queue, position: record.position, part: record.part }
    }

    /// The place of its record.
    pub fn position(self) -> Position {
        self.position
    }

    /// Which of the record's messages it is.
    pub fn part(self) -> Part {
        self.part
    }

    /// The queue that the message is in.
    pub fn queue(self) -> Queue {
        self.queue
    }

    /// The message's place in its queue.
    pub fn cursor(self) -> Cursor {
        Cursor((self.position.sequence + 1) * PLACES_PER_RECORD - 1 - u64::from(self.part.followers()))
    }

    /// When the message entered its queue, by NATS's clock.
    pub fn stored_at(self) -> Timestamp {
        self.position.stored
    }
}

const PLACES_PER_RECORD: u64 = Part::MAX_PER_PACK as u64;

/// A place in a queue. Later messages have greater cursors.
///
/// Each record has as many places as the largest pack has messages. Its messages take the last of them, so the place
/// after its last message belongs to the next record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor(u64);

impl Cursor {
    /// The place before every message.
    pub const START: Self = Self(0);

    /// The first place after this one.
    #[must_use]
    pub fn after(self) -> Self {
        Self(self.0 + 1)
    }

    pub(crate) fn sequence(self) -> u64 {
        self.0 / PLACES_PER_RECORD
    }
}

/// Shows that a consumer has delivered a message. It is the quick way to remove that message.
#[derive(Clone, Debug)]
pub struct Claim(pub(crate) Receipt);

/// A message that has been read from one of a destination's queues.
#[derive(Clone, Debug)]
pub struct StoredMessage {
    /// Where it is stored.
    pub handle: MessageHandle,
    /// What is stored.
    pub envelope: Envelope,
    /// Present if it came through a consumer.
    pub claim: Option<Claim>,
}

impl StoredMessage {
    /// Wraps a record that was read from `queue`.
    pub fn new(queue: Queue, record: Record) -> Self {
        Self { handle: MessageHandle::of(queue, &record), envelope: record.envelope, claim: record.receipt.map(Claim) }
    }
}
