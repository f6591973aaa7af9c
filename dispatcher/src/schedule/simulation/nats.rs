//! A destination's three queues, in memory.

use std::collections::{BTreeMap, HashSet};

use fastrand::Rng;
use waystation_message::pack::Part;
use waystation_message::{Envelope, Lane, Position, Queue, Timestamp};
use waystation_queue::{Cursor, Inventory, MessageHandle, Record, StoredMessage, backoff_step};

use crate::schedule::protocol::{Key, KeySearch, NoRoom, Settled};

/// A message's number, which counts the posts from 0.
pub fn number(envelope: &Envelope) -> usize {
    envelope.id.as_u128() as usize
}

fn errors(envelope: &Envelope) -> u32 {
    envelope.attempt_log.as_ref().map_or(0, |log| log.errors)
}

/// How many messages the retry queue and the dead letters take.
#[derive(Clone, Copy)]
pub struct Room {
    pub retry: usize,
    pub dead: usize,
}

impl Room {
    pub const ENDLESS: Self = Self { retry: usize::MAX, dead: usize::MAX };
}

/// The queues.
pub struct Nats {
    pub room: Room,
    /// No larger message can be stored again.
    pub max_payload: usize,
    /// The dead letters, by their numbers.
    pub dead: BTreeMap<usize, Envelope>,
    lanes: [BTreeMap<Cursor, StoredMessage>; 2],
    retry: BTreeMap<Cursor, StoredMessage>,
    last_sequence: u64,
    /// The copies that have been stored: their original, their queue, and whether they had an error.
    copies: HashSet<(MessageHandle, Queue, bool)>,
}

impl Nats {
    pub fn new() -> Self {
        Self {
            room: Room::ENDLESS,
            max_payload: usize::MAX,
            dead: BTreeMap::new(),
            lanes: Default::default(),
            retry: BTreeMap::new(),
            last_sequence: 0,
            copies: HashSet::new(),
        }
    }

    /// How many messages the queue has, and how many the retry queue.
    pub fn stored(&self) -> (usize, usize) {
        (self.lanes[0].len() + self.lanes[1].len(), self.retry.len())
    }

    /// The messages of the queue and of the retry queue.
    pub fn messages(&self, queue: Queue) -> impl Iterator<Item = &StoredMessage> {
        let parts = if queue == Queue::Queue { &self.lanes[..] } else { std::slice::from_ref(&self.retry) };
        parts.iter().flat_map(BTreeMap::values)
    }

    pub fn has_in_retry(&self, n: usize) -> bool {
        self.retry.values().any(|stored| number(&stored.envelope) == n)
    }

    pub fn has(&self, n: usize) -> bool {
        self.has_in_retry(n) || self.messages(Queue::Queue).any(|stored| number(&stored.envelope) == n)
    }

    pub fn last(&self, now: Timestamp) -> Position {
        Position { sequence: self.last_sequence, stored: now }
    }

    pub fn enqueue(&mut self, lane: Lane, envelope: Envelope, now: Timestamp) {
        let stored = self.wrap(Queue::Queue, envelope, now);
        self.lanes[lane as usize].insert(stored.handle.cursor(), stored);
    }

    pub fn store_retry(&mut self, envelope: Envelope, now: Timestamp) {
        let stored = self.wrap(Queue::Retry, envelope, now);
        self.retry.insert(stored.handle.cursor(), stored);
    }

    /// Each message keeps a claim, which only [`Self::next_to_claim`] hands out.
    fn wrap(&mut self, queue: Queue, envelope: Envelope, now: Timestamp) -> StoredMessage {
        self.last_sequence += 1;
        let position = Position { sequence: self.last_sequence, stored: now };
        StoredMessage::new(
            queue,
            Record { position, part: Part::ONLY, envelope, receipt: Some(String::from("receipt").into()) },
        )
    }

    pub fn next_to_claim(&self, lane: Lane, from: Cursor) -> Option<&StoredMessage> {
        self.lanes[lane as usize].range(from..).next().map(|(_, stored)| stored)
    }

    pub fn get(&self, handle: MessageHandle) -> Option<StoredMessage> {
        self.lanes.iter().chain([&self.retry]).find_map(|part| part.get(&handle.cursor())).map(unclaimed)
    }

    pub fn next_durable(&self, from: Cursor) -> Option<StoredMessage> {
        self.next_to_claim(Lane::Durable, from).map(unclaimed)
    }

    pub fn next_on_step(&self, step: usize, from: Cursor) -> Option<StoredMessage> {
        let is_on_step = |errors| errors > 0 && backoff_step(errors) == step;
        let mut rest = self.retry.range(from..).map(|(_, stored)| stored);
        rest.find(|stored| is_on_step(errors(&stored.envelope))).map(unclaimed)
    }

    pub fn next_of_key(&self, key: Key, search: KeySearch) -> Option<StoredMessage> {
        let of_key = || self.retry.values().filter(|stored| stored.envelope.key == Some(key));
        let rejected = of_key().find(|stored| search == KeySearch::RejectedOrParked && errors(&stored.envelope) > 0);
        rejected.or_else(|| of_key().find(|stored| errors(&stored.envelope) == 0)).map(unclaimed)
    }

    pub fn inventory(&self) -> Inventory {
        let mut inventory = Inventory {
            has_durable: !self.lanes[Lane::Durable as usize].is_empty(),
            has_once: !self.lanes[Lane::Once as usize].is_empty(),
            ..Inventory::default()
        };
        for StoredMessage { envelope, .. } in self.retry.values() {
            match errors(envelope) {
                0 => inventory.parked_keys.extend(envelope.key),
                errors => {
                    inventory.steps_in_use[backoff_step(errors)] = true;
                    inventory.rejected_keys.extend(envelope.key);
                }
            }
        }
        inventory
    }

    /// Stores a copy in the next queue. NATS spots a repeated copy only for a while, so this does at random.
    pub fn copy(
        &mut self,
        from: MessageHandle,
        to: Queue,
        copy: Envelope,
        now: Timestamp,
        random: &mut Rng,
    ) -> Settled {
        let identity = (from, to, errors(&copy) > 0);
        if copy.size() > self.max_payload {
            return Settled::Refused(NoRoom::MessageTooLarge);
        }
        if self.copies.contains(&identity) && random.bool() {
            return Settled::DoneBefore;
        }
        if to == Queue::Dead {
            if self.dead.len() >= self.room.dead {
                return Settled::Refused(NoRoom::QueueFull);
            }
            self.dead.insert(number(&copy), copy);
        } else {
            // A full retry queue can still reschedule what it holds.
            if from.queue() == Queue::Queue && self.retry.len() >= self.room.retry {
                return Settled::Refused(NoRoom::QueueFull);
            }
            self.store_retry(copy, now);
        }
        self.copies.insert(identity);
        Settled::Done
    }

    /// Removes a message, and returns its number if it was still there.
    pub fn remove(&mut self, handle: MessageHandle) -> Option<usize> {
        let removed = self.lanes.iter_mut().chain([&mut self.retry]).find_map(|part| part.remove(&handle.cursor()));
        removed.map(|stored| number(&stored.envelope))
    }
}

fn unclaimed(stored: &StoredMessage) -> StoredMessage {
    StoredMessage { claim: None, ..stored.clone() }
}
