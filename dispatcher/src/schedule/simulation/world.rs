//! NATS, a destination and a clock, in memory, around one real schedule. It checks every action as it is made.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use fastrand::Rng;
use waystation_queue::{
    DeadReason, Envelope, Lane, Message, Position, Pull, Queue, Record, Report, RetrySubject, RetrySubjects, Timestamp,
};

use super::super::*;
use crate::budget::Budget;

/// What the destination answers to a message, by its number.
pub type Receiver = Box<dyn FnMut(usize, Timestamp) -> Outcome>;

enum Pending {
    Event(Box<dyn FnOnce(&mut World) -> Event>),
    Deliver(Event),
    Store(Id, Settlement),
    Remove(Id, Settlement, Settled),
}

pub struct World {
    pub now: Timestamp,
    pub rules: Rules,
    pub schedule: Schedule,
    pub random: Rng,
    pub receiver: Receiver,
    /// How many messages the retry queue admits, and the dead letters.
    pub room: (usize, usize),
    pub loses_acknowledgements: bool,
    /// Every request: when, and for which message.
    pub requests: Vec<(Timestamp, usize)>,
    pub delivered: BTreeSet<usize>,
    pub dead: BTreeMap<usize, Envelope>,
    pub posted: Vec<Option<u128>>,
    queues: [BTreeMap<u64, Envelope>; 2],
    sequence: u64,
    moves: HashSet<(Queue, u64, Queue, bool)>,
    pending: BTreeMap<(Timestamp, u64), Pending>,
    pull: Option<Pull>,
    fed_to: u64,
    in_flight: HashMap<Id, usize>,
    first_errors: HashMap<usize, Timestamp>,
    last_request: Option<Timestamp>,
}

fn number(envelope: &Envelope) -> usize {
    envelope.id.as_u128() as usize
}

fn errors(envelope: &Envelope) -> u32 {
    envelope.history.as_ref().map_or(0, |history| history.errors)
}

fn record((&sequence, envelope): (&u64, &Envelope)) -> Record {
    Record { position: Position { sequence, stored: Timestamp(1) }, envelope: envelope.clone(), receipt: None }
}

impl World {
    pub fn new(seed: u64, rules: Rules, receiver: Receiver) -> Self {
        let now = Timestamp(1_000_000);
        let mut world = Self {
            schedule: Schedule::new(rules.clone(), Report::default(), Budget::new(1 << 20).open(), now),
            now,
            rules,
            random: Rng::with_seed(seed),
            receiver,
            room: (usize::MAX, usize::MAX),
            loses_acknowledgements: false,
            requests: Vec::new(),
            delivered: BTreeSet::new(),
            dead: BTreeMap::new(),
            posted: Vec::new(),
            queues: Default::default(),
            sequence: 0,
            moves: HashSet::new(),
            pending: BTreeMap::new(),
            pull: None,
            fed_to: 0,
            in_flight: HashMap::new(),
            first_errors: HashMap::new(),
            last_request: None,
        };
        world.scan();
        world
    }

    pub fn post(&mut self, key: Option<u128>) {
        let (id, headers) = (uuid::Uuid::from_u128(self.posted.len() as u128), &Default::default());
        let message =
            Message { id, accepted: self.now, sender: "", idempotency_key: "", target: "/", headers, body: b"." };
        let mut envelope = Envelope::new(&message);
        envelope.key = key;
        self.posted.push(key);
        self.store(Queue::Queue, envelope);
    }

    pub fn stored(&self) -> (usize, usize) {
        (self.queues[0].len(), self.queues[1].len())
    }

    pub fn is_finished(&self, n: usize) -> bool {
        self.delivered.contains(&n) || self.dead.contains_key(&n)
    }

    /// A new owner. What was under way stops wherever it had got to.
    pub fn crash(&mut self) {
        self.schedule =
            Schedule::new(self.rules.clone(), self.schedule.report(), Budget::new(1 << 20).open(), self.now);
        self.restart();
    }

    pub fn rebuild(&mut self) {
        self.schedule.reset();
        self.restart();
    }

    fn restart(&mut self) {
        (self.pending, self.in_flight, self.pull, self.fed_to, self.last_request) = Default::default();
        self.scan();
    }

    /// The feed starts again from the first stored message.
    pub fn reopen(&mut self) {
        self.fed_to = 0;
    }

    pub fn configure(&mut self, change: impl FnOnce(&mut Rules)) {
        change(&mut self.rules);
        self.last_request = None;
        if self.schedule.configure(self.rules.clone(), self.now) {
            self.in_flight.clear();
            self.pending.retain(|_, pending| !matches!(pending, Pending::Deliver(Event::Attempted(..))));
        }
    }

    pub fn cancel_any(&mut self) {
        let queue = [Queue::Queue, Queue::Retry][self.random.usize(..2)];
        if let Some(found) = self.queues[queue as usize].iter().nth(self.random.usize(..20)) {
            self.schedule.cancel(queue, record(found));
        }
    }

    pub fn scan(&mut self) {
        let mut retry_subjects = RetrySubjects::default();
        for envelope in self.queues[1].values() {
            match errors(envelope) {
                0 => retry_subjects.behind.extend(envelope.key),
                errors => {
                    retry_subjects.steps[RetrySubject::step_after(errors)] = true;
                    retry_subjects.rejected.extend(envelope.key);
                }
            }
        }
        self.schedule.handle(Event::Scanned(retry_subjects, false), self.now);
    }

    pub fn run_for(&mut self, span: Duration) {
        let end = self.now + span;
        for _ in 0..5_000_000 {
            let mut actions = Vec::new();
            let wake_at = self.schedule.poll(self.now, usize::MAX, &mut actions);
            let is_idle = actions.is_empty();
            actions.into_iter().for_each(|action| self.perform(action));
            if self.feed() || !is_idle {
                continue;
            }
            let next = self.pending.keys().next().map(|(at, _)| *at);
            self.now = [next, wake_at, Some(end)].into_iter().flatten().min().unwrap().max(self.now);
            match self.pending.first_entry().filter(|first| first.key().0 <= self.now).map(|first| first.remove()) {
                Some(pending) => self.complete(pending),
                None if self.now == end => return,
                None => {}
            }
        }
        panic!("the schedule spins");
    }

    fn later(&mut self, pending: Pending) {
        self.sequence += 1;
        self.pending.insert((self.now + Duration::from_micros(self.random.u64(100..3000)), self.sequence), pending);
    }

    /// The read and the arrival of its answer are two moments, and much can happen between them.
    fn read(&mut self, read: impl FnOnce(&mut World) -> Event + 'static) {
        self.later(Pending::Event(Box::new(read)));
    }

    fn store(&mut self, queue: Queue, envelope: Envelope) {
        self.sequence += 1;
        self.queues[queue as usize].insert(self.sequence, envelope);
    }

    fn feed(&mut self) -> bool {
        let (Some(pull), Some(next)) = (&mut self.pull, self.queues[0].range(self.fed_to + 1..).next()) else {
            return false;
        };
        self.fed_to = *next.0;
        let record = Record { receipt: Some(next.0.to_string().into()), ..record(next) };
        self.schedule.handle(Event::Fed(Lane::Durable, record), self.now);
        pull.messages -= 1;
        if self.pull.take_if(|pull| pull.messages == 0).is_some() {
            self.later(Pending::Deliver(Event::Pulled(Lane::Durable, false)));
        }
        true
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Send(id, envelope, _) => self.send(id, number(&envelope)),
            Action::Pull(_, pull) => {
                let claimed = self.schedule.held.table.counts().of(Slot::Durable);
                assert!(claimed + pull.messages <= self.rules.tuning.window(), "claims too many");
                assert!(self.pull.replace(pull).is_none(), "two pulls at once");
            }
            Action::Reload(id, queue, at) => {
                self.read(move |world| {
                    Event::Reloaded(id, world.queues[queue as usize].get_key_value(&at).map(record))
                });
            }
            Action::Read(step, from) => self.read(move |world| {
                let on_step = |(_, e): &(&u64, &Envelope)| errors(e) > 0 && RetrySubject::step_after(errors(e)) == step;
                Event::Read(step, world.queues[1].range(from..).find(on_step).map(record))
            }),
            Action::Lookup(key, for_rejected) => self.read(move |world| {
                let first =
                    |rejected| world.queues[1].iter().find(|(_, e)| e.key == Some(key) && (errors(e) > 0) == rejected);
                Event::Looked(key, first(true).filter(|_| for_rejected).or(first(false)).map(record))
            }),
            Action::Scout(from) => {
                self.read(move |world| Event::Scouted(world.queues[0].range(from..).next().map(record)))
            }
            Action::Settle(id, settlement) => self.later(Pending::Store(id, settlement)),
            Action::Acknowledge(_) if self.loses_acknowledgements && self.random.u8(..20) == 0 => {}
            Action::Acknowledge(receipt) => self.remove(Queue::Queue, receipt.as_ref().parse().unwrap()),
            Action::CountDrop(reason) => panic!("a durable message was dropped: {reason:?}"),
        }
    }

    fn send(&mut self, id: Id, n: usize) {
        assert!(!self.rules.halted, "sent while suspended");
        assert!(self.in_flight.len() < self.rules.tuning.handlers as usize, "more requests than handlers");
        if let (Some(rate), Some(last)) = (self.rules.rate_limit, self.last_request) {
            assert!(self.now.since(last).as_secs_f64() >= 1.0 / rate - 0.004, "over the rate limit");
        }
        if let Some(key) = self.posted[n] {
            let same_key = |other: &usize| self.posted[*other] == Some(key);
            assert!(!self.in_flight.values().any(same_key), "two of a key in flight, with {n}");
            assert_eq!((0..n).filter(same_key).find(|&earlier| !self.is_finished(earlier)), None, "{n} overtook");
            let latest = self.requests.iter().rev().map(|(_, other)| other).find(|other| same_key(other));
            assert!(latest.is_none_or(|&latest| latest <= n), "{n} was repeated after {latest:?}");
        }
        let outcome = (self.receiver)(n, self.now);
        match outcome {
            Outcome::Success => _ = self.delivered.insert(n),
            _ => _ = self.first_errors.entry(n).or_insert(self.now),
        }
        self.requests.push((self.now, n));
        self.last_request = Some(self.now);
        self.in_flight.insert(id, n);
        let attempt = Attempt { outcome, status: None, excerpt: String::new(), retry_after: None };
        self.later(Pending::Deliver(Event::Attempted(id, attempt)));
    }

    fn complete(&mut self, pending: Pending) {
        match pending {
            Pending::Event(read) => {
                let event = read(self);
                self.later(Pending::Deliver(event));
            }
            Pending::Deliver(event) => {
                if let Event::Attempted(id, _) = &event {
                    self.in_flight.remove(id);
                }
                self.schedule.handle(event, self.now);
            }
            Pending::Store(id, settlement) => match self.copy(&settlement) {
                Settled::Full => self.later(Pending::Deliver(Event::Settled(id, Settled::Full))),
                settled => self.later(Pending::Remove(id, settlement, settled)),
            },
            Pending::Remove(id, settlement, settled) => {
                self.remove(settlement.queue, settlement.position.sequence);
                self.later(Pending::Deliver(Event::Settled(id, settled)));
            }
        }
    }

    fn copy(&mut self, Settlement { queue, position, copy, .. }: &Settlement) -> Settled {
        let Some((to, envelope)) = copy else { return Settled::Done };
        let (id, n) = ((*queue, position.sequence, *to, errors(envelope) > 0), number(envelope));
        match to {
            _ if self.moves.contains(&id) && self.random.bool() => return Settled::DoneBefore,
            Queue::Dead if self.dead.len() >= self.room.1 => return Settled::Full,
            Queue::Dead => {
                if envelope.dead_reason() == DeadReason::GaveUp {
                    let last_attempt = self.requests.iter().rfind(|(_, other)| *other == n).unwrap().0;
                    assert!(
                        last_attempt.since(self.first_errors[&n]) >= self.rules.retries.error_giveup,
                        "gave up early"
                    );
                    assert!(!(envelope.key.is_some() && self.rules.block_on_giveup), "gave up a key that blocks");
                }
                self.dead.insert(n, envelope.clone());
            }
            _ if *queue == Queue::Queue && self.queues[1].len() >= self.room.0 => return Settled::Full,
            _ => self.store(Queue::Retry, envelope.clone()),
        }
        self.moves.insert(id);
        Settled::Done
    }

    fn remove(&mut self, queue: Queue, sequence: u64) {
        let Some(n) = self.queues[queue as usize].remove(&sequence).as_ref().map(number) else { return };
        assert!(self.is_finished(n) || self.queues[1].values().any(|other| number(other) == n), "{n} was lost");
    }
}
