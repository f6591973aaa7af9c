//! What the simulated releaser runs in: a config, the endpoint queue with its consumer, and the destinations' queues.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use http::HeaderMap;
use uuid::Uuid;
use waystation_crds::config::Tuning;
use waystation_jetstream::{Pull, PullEnd, Receipt};
use waystation_message::pack::Part;
use waystation_message::{Envelope, Message, Position, Timestamp};
use waystation_queue::Record;

use crate::release::protocol::{Event, Match, Rules};

/// A destination's number.
pub(super) type Destination = usize;

pub(super) const DESTINATIONS: usize = 4;
pub(super) const MAX_PAYLOAD: usize = 32 << 10;

/// A config. A message's sequence decides which destinations it matches, and its key at each.
#[derive(Clone)]
pub(super) struct Config {
    pub generation: u64,
    pub holding: bool,
    pub keeps_dead_letters: bool,
    /// Destination 0 is there whenever any is, and its filter and keys never change.
    pub destinations: Vec<Destination>,
    /// Changes the filters and the keys of the other destinations.
    pub salt: u64,
    pub tuning: Tuning,
}

impl Config {
    pub(super) fn random(generation: u64, rng: &mut Rng) -> Self {
        Self {
            generation,
            holding: rng.u8(..8) == 0,
            keeps_dead_letters: rng.u8(..4) > 0,
            destinations: (0..[0, 1, 3, 3, 3, DESTINATIONS][rng.usize(..6)]).collect(),
            salt: rng.u64(..5),
            tuning: Tuning {
                handlers: rng.u32(1..=6),
                dispatch_list_multiplier: rng.u32(1..=4),
                memory_queue_refresh_rate: [0, 0, 1, 7][rng.usize(..4)],
                ..Tuning::default()
            },
        }
    }

    pub(super) fn rules(&self) -> Rules<Destination> {
        Rules {
            generation: self.generation,
            holding: self.holding,
            destinations: self.destinations.clone(),
            dead_letter_destinations: if self.keeps_dead_letters { self.destinations.clone() } else { Vec::new() },
            tuning: self.tuning,
            offline_retry: Duration::from_millis(300),
        }
    }

    pub(super) fn matches(&self, sequence: u64) -> Vec<Match<Destination>> {
        let mut matches = Vec::new();
        for &destination in &self.destinations {
            let (is_match, key) = match destination {
                0 => (!sequence.is_multiple_of(5), Some(sequence % 3)),
                1 => ((sequence + self.salt).is_multiple_of(2), Some(sequence % (self.salt + 1))),
                _ => ((sequence + self.salt).is_multiple_of(3), None),
            };
            if is_match {
                matches.push(Match { destination, key: key.map(u128::from), standing: Default::default() });
            }
        }
        matches
    }
}

pub(super) fn is_unreadable(sequence: u64) -> bool {
    sequence.is_multiple_of(23)
}

/// The endpoint queue and its one consumer.
#[derive(Default)]
pub(super) struct Endpoint {
    pub held: BTreeMap<u64, Record>,
    pub last_sequence: u64,
    /// The messages that the consumer has brought, and that NATS does not bring again until they time out.
    brought: BTreeSet<u64>,
    pull: Option<Pull>,
    /// What the consumer has brought and the scheduler has not yet seen.
    pub events: VecDeque<Event<Destination>>,
}

impl Endpoint {
    pub(super) fn hold(&mut self, now: Timestamp, rng: &mut Rng) {
        self.last_sequence += 1;
        let position = Position { sequence: self.last_sequence, stored: now };
        let size = if rng.u8(..10) == 0 { MAX_PAYLOAD - 1000 } else { 10 };
        let envelope = if is_unreadable(position.sequence) {
            Envelope::decode(Bytes::from_static(b"garbage"), now)
        } else {
            Envelope::new(&Message {
                id: Uuid::from_u128(position.sequence.into()),
                accepted: now,
                sender: "",
                idempotency_key: "",
                target: "/",
                headers: &HeaderMap::new(),
                body: &vec![0; size],
            })
        };
        self.held.insert(position.sequence, Record { position, part: Part::ONLY, envelope, receipt: None });
    }

    pub(super) fn start_pull(&mut self, pull: Pull) {
        assert!(self.pull.replace(pull).is_none(), "a pull started before the last one had ended");
    }

    /// Brings some of what the pull asks for.
    pub(super) fn serve_pull(&mut self, rng: &mut Rng) {
        let Some(mut left) = self.pull.take() else { return };
        for _ in 0..rng.usize(1..10) {
            let Some(record) = self.held.values().find(|record| !self.brought.contains(&record.position.sequence))
            else {
                break;
            };
            if record.envelope.size() > left.bytes {
                return self.events.push_back(Event::PullEnded(Ok(PullEnd::NextTooLarge)));
            }
            left.bytes -= record.envelope.size();
            left.messages -= 1;
            self.brought.insert(record.position.sequence);
            let receipt = Some(Receipt::from(record.position.sequence.to_string()));
            self.events.push_back(Event::Arrived(Box::new(Record { receipt, ..record.clone() })));
            if left.messages == 0 {
                return self.events.push_back(Event::PullEnded(Ok(PullEnd::Finished)));
            }
        }
        self.pull = Some(left);
    }

    /// NATS brings again every message that is not acknowledged.
    pub(super) fn time_out_acknowledgements(&mut self) {
        self.brought.clear();
    }

    pub(super) fn replace_consumer(&mut self) {
        self.brought.clear();
        self.events.clear();
        self.pull = None;
    }
}

/// A destination's queue and dead letters.
#[derive(Default)]
pub(super) struct Queues {
    pub is_full: bool,
    /// The sequences of the held messages that it has a copy of, in the order in which they first came.
    pub copies: Vec<u64>,
}
