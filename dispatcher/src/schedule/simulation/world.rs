//! Plays the worker around one real schedule, and checks the schedule's invariants after every step.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use waystation_crds::config::{Retries, Tuning};
use waystation_jetstream::{Pull, PullEnd};
use waystation_message::{AttemptLog, DeadReason, Envelope, Lane, Message, Queue, Timestamp};
use waystation_queue::{Cursor, MessageHandle, PurgeEnd, StoredMessage};
use waystation_telemetry::metrics::Dropped;

use super::destination::{Destination, Posted, Script};
use super::nats::{Nats, number};
use crate::budget::Budget;
use crate::schedule::protocol::{Action, Event, Fate, Id, Item, Key, Outcome, Rules, Settled, Settlement};
use crate::schedule::scheduler::{InFlight, Schedule};
use crate::schedule::summary::Predecessor;

/// The pod's memory for bodies.
pub const MEMORY: usize = 1 << 20;
const PULL_EXPIRY: Duration = Duration::from_secs(5);

/// The rules of a destination that sets `offlineRetry: 60s` and `errorRetry: 6h`.
pub fn fixed_rules() -> Rules {
    let retries = Retries { probes_early: false, error_backoff: Some(Vec::new()), ..Retries::default() };
    Rules { retries, ..default_rules() }
}

/// The rules of a destination that sets nothing.
pub fn default_rules() -> Rules {
    Rules {
        retries: Retries::default(),
        tuning: Tuning::default(),
        rate_limit: None,
        durable: true,
        halted: false,
        block_on_giveup: false,
        one_key: false,
        keep_dead_letters: true,
        retargeted: Timestamp(0),
        largest_message: 1000,
        most_blocked_keys: usize::MAX,
        max_age: None,
        batch: None,
        addressed: None,
        disabled: None,
        disable_after: None,
    }
}

/// Something that is on its way. A read and the arrival of its answer are two moments, and so are a copy and the
/// removal of its original. Much can happen between them.
enum Pending {
    Read(Box<dyn FnOnce(&Nats) -> Event>),
    Answer(Event),
    Copy(Id, Settlement),
    Remove(Id, MessageHandle, Settled),
}

/// One lane's consumer.
#[derive(Default)]
struct Consumer {
    cursor: Cursor,
    /// What the pull under way may still bring, and when it expires.
    pull: Option<(Pull, Timestamp)>,
}

/// A schedule and all that surrounds it.
pub struct World {
    pub now: Timestamp,
    pub rules: Rules,
    pub schedule: Schedule,
    pub random: Rng,
    pub nats: Nats,
    pub destination: Destination,
    pub budget: Arc<Budget>,
    pub loses_acknowledgements: bool,
    /// Pulls expire and some requests are slow. Runs of many days leave this off, to be quick.
    pub is_irregular: bool,
    /// How much longer a request takes if the destination accepts it.
    pub latency: Duration,
    /// The other requests take that much longer too.
    pub delays_refusals: bool,
    /// Runs of many thousands of messages turn this off, to be quick. The destination still checks each request.
    pub checks_invariants: bool,
    /// The reason of each drop that the schedule has counted.
    pub counted_drops: Vec<Dropped>,
    /// The messages that a purge has begun on.
    purged: HashSet<MessageHandle>,
    is_closed: bool,
    consumers: [Consumer; 2],
    pending: BTreeMap<(Timestamp, u64), Pending>,
    last_pending: u64,
    /// The messages that have an action under way.
    awaited: HashSet<Id>,
    reads: usize,
}

impl World {
    pub fn new(seed: u64, rules: Rules, script: Script) -> Self {
        let now = Timestamp(0) + Duration::from_hours(1000);
        let budget = Budget::new(MEMORY);
        let mut world = Self {
            schedule: Schedule::new(rules.clone(), Predecessor::None, budget.open(), now),
            now,
            rules,
            random: Rng::with_seed(seed),
            nats: Nats::new(),
            destination: Destination::new(script),
            budget,
            loses_acknowledgements: false,
            is_irregular: false,
            latency: Duration::ZERO,
            delays_refusals: false,
            checks_invariants: true,
            counted_drops: Vec::new(),
            purged: HashSet::new(),
            is_closed: false,
            consumers: Default::default(),
            pending: BTreeMap::new(),
            last_pending: 0,
            awaited: HashSet::new(),
            reads: 0,
        };
        world.scan();
        world
    }

    /// Posts a message of one byte.
    pub fn post(&mut self, key: Option<Key>) {
        self.post_sized(key, 1);
    }

    pub fn post_sized(&mut self, key: Option<Key>, size: usize) {
        let envelope = self.accept(key, size);
        self.nats.enqueue(self.destination.posted[number(&envelope)].lane, envelope, self.now);
    }

    /// Posts a message on which the filter fails: in ingest, or else not until delivery.
    pub fn post_undecided(&mut self, key: Option<Key>, in_ingest: bool) {
        let mut envelope = self.accept(key, 1);
        envelope.attempt_log = in_ingest.then(|| AttemptLog::of_filter_failure("in ingest".into()));
        let posted = &mut self.destination.posted[number(&envelope)];
        posted.undecided = true;
        // Such a message may be dropped at any time, and is never sent.
        posted.finished = posted.lane == Lane::Once || !self.rules.keep_dead_letters;
        self.nats.enqueue(posted.lane, envelope, self.now);
    }

    /// Makes the next message, and leaves it to the caller to store.
    pub fn accept(&mut self, key: Option<Key>, size: usize) -> Envelope {
        let mut envelope = Envelope::new(&Message {
            id: uuid::Uuid::from_u128(self.destination.posted.len() as u128),
            accepted: self.now,
            sender: "",
            idempotency_key: "",
            target: "/",
            headers: &Default::default(),
            body: &vec![0; size],
        });
        let lane = if self.rules.durable { Lane::Durable } else { Lane::Once };
        // As in routing, the two lanes never share a key.
        envelope.key = key.map(|key| key * 2 + lane as Key);
        self.destination.posted.push(Posted::new(envelope.key, lane, self.now));
        envelope
    }

    /// A new owner takes over. What was under way stops wherever it had got to.
    pub fn crash(&mut self) {
        self.replace_owner(Predecessor::Known { state: self.schedule.summary().carried, as_of: self.now });
    }

    pub fn replace_owner(&mut self, predecessor: Predecessor) {
        self.schedule = Schedule::new(self.rules.clone(), predecessor, self.budget.open(), self.now);
        self.restart();
    }

    pub fn rebuild(&mut self) {
        self.schedule.reset();
        self.restart();
    }

    fn restart(&mut self) {
        self.pending.clear();
        self.awaited.clear();
        self.reads = 0;
        self.is_closed = false;
        self.consumers = Default::default();
        self.destination.requests_dropped();
        self.destination.forget_pace();
        self.scan();
    }

    pub fn close(&mut self) {
        self.is_closed = true;
        self.schedule.close();
    }

    pub fn reopen(&mut self) {
        self.is_closed = false;
        self.schedule.reopen(self.now);
    }

    /// The consumers start again from the first stored message.
    pub fn restart_consumers(&mut self) {
        for consumer in &mut self.consumers {
            consumer.cursor = Cursor::START;
        }
    }

    pub fn configure(&mut self, change: impl FnOnce(&mut Rules)) {
        change(&mut self.rules);
        self.destination.forget_pace();
        if self.rules.retargeted != self.schedule.rules().retargeted {
            self.destination.forget_pause();
        }
        if self.schedule.configure(self.rules.clone(), self.now) == InFlight::Abandon {
            self.destination.requests_dropped();
            self.pending.retain(|_, pending| match pending {
                Pending::Answer(Event::Attempted(id, _) | Event::Withheld(id, _)) => !self.awaited.remove(id),
                Pending::Answer(Event::BatchEnded(fates)) => {
                    fates.iter().all(|(id, _)| self.awaited.remove(id)) == fates.is_empty()
                }
                _ => true,
            });
        }
    }

    /// Cancels the `index`th message of a queue, if there is one.
    pub fn cancel(&mut self, queue: Queue, index: usize) {
        let handle = self.nats.messages(queue).nth(index).map(|stored| stored.handle);
        if let Some(stored) = handle.and_then(|handle| self.nats.get(handle)) {
            self.tell(Event::Cancel(stored));
        }
    }

    /// Makes the `index`th rejected message due, if there is one.
    pub fn retry_one(&mut self, index: usize) {
        let is_rejected = |stored: &&waystation_queue::StoredMessage| {
            stored.envelope.attempt_log.as_ref().is_some_and(|log| log.errors > 0)
        };
        let handle = self.nats.messages(Queue::Retry).filter(is_rejected).nth(index).map(|stored| stored.handle);
        if let Some(stored) = handle.and_then(|handle| self.nats.get(handle)) {
            self.schedule.retry_one(stored, self.now);
        }
    }

    /// Begins to purge all that a queue holds now. [`Self::finish_purge`] must follow.
    pub fn begin_purge(&mut self, queue: Queue) -> PurgeEnd {
        let end = PurgeEnd([(queue, self.nats.last(self.now))].into());
        self.schedule.begin_purge(end.clone());
        for stored in self.nats.messages(queue) {
            self.purged.insert(stored.handle);
            self.destination.posted[number(&stored.envelope)].is_being_purged = true;
        }
        end
    }

    /// Drops the requests of the purge's messages.
    pub fn abandon_purged(&mut self) {
        for id in self.schedule.abandon_purged() {
            self.destination.request_dropped(id);
            self.awaited.remove(&id);
            self.pending
                .retain(|_, pending| !matches!(pending, Pending::Answer(Event::BatchEnded(fates)) if fates[0].0 == id));
            self.pending.retain(|_, pending| !matches!(pending, Pending::Answer(Event::Attempted(other, _) | Event::Withheld(other, _)) if *other == id));
        }
    }

    /// Deletes the purge's messages, and counts them.
    pub fn finish_purge(&mut self, end: &PurgeEnd) {
        let stored = end.0.keys().flat_map(|queue| self.nats.messages(*queue)).map(|stored| stored.handle);
        let covered: Vec<MessageHandle> = stored.filter(|handle| end.covers(*handle)).collect();
        for &handle in &covered {
            let n = self.nats.remove(handle).unwrap();
            self.destination.posted[n].finished |= !self.nats.has(n);
            self.destination.posted[n].was_purged = true;
            self.counted_drops.push(Dropped::Purged);
        }
        for posted in &mut self.destination.posted {
            posted.is_being_purged = false;
        }
        self.schedule.end_purge();
        self.scan();
    }

    pub fn scan(&mut self) {
        self.tell(Event::Scanned(self.nats.inventory()));
    }

    pub fn run_for(&mut self, span: Duration) {
        let end = self.now + span;
        for _ in 0..5_000_000 {
            let mut actions = Vec::new();
            let wake_at = self.schedule.poll(self.now, usize::MAX, &mut actions);
            let is_idle = actions.is_empty();
            for action in actions {
                self.perform(action);
            }
            self.check_invariants();
            if self.serve_pull(Lane::Durable) || self.serve_pull(Lane::Once) || !is_idle {
                continue;
            }
            let next_pending = self.pending.keys().next().map(|(at, _)| *at);
            let expiries = self.consumers.iter().filter_map(|consumer| consumer.pull.map(|(_, expiry)| expiry));
            self.now = expiries.chain(next_pending).chain(wake_at).fold(end, Timestamp::min).max(self.now);
            match self.pending.first_entry().filter(|first| first.key().0 <= self.now).map(|first| first.remove()) {
                Some(pending) => self.complete(pending),
                None if self.now == end => return,
                None => {}
            }
        }
        panic!("the schedule spins");
    }

    fn check_invariants(&self) {
        if !self.checks_invariants {
            return;
        }
        self.schedule.check_invariants();
        let (claimed, memory) = self.schedule.parts();
        for (id, message) in claimed.iter() {
            assert_eq!(message.stage.awaits_answer(), self.awaited.contains(&id), "{:?}", message.stage);
        }
        assert_eq!(memory.reads(), self.reads);
    }

    fn tell(&mut self, event: Event) {
        match &event {
            Event::Attempted(id, _) | Event::Withheld(id, _) | Event::Reloaded(id, _) | Event::Settled(id, _) => {
                self.awaited.remove(id);
            }
            Event::BatchEnded(fates) => {
                self.awaited.retain(|awaited| fates.iter().all(|(id, _)| id != awaited));
                self.destination.batch_answered(fates, &self.rules, self.now);
            }
            Event::StepRead(..) | Event::KeyRead(..) | Event::ReadAhead(_) => self.reads -= 1,
            _ => {}
        }
        if let Event::Attempted(id, attempt) = &event {
            self.destination.answered(*id, attempt, &self.rules, self.now);
        }
        self.schedule.handle(event, self.now);
        self.check_invariants();
    }

    fn later(&mut self, pending: Pending) {
        let is_request = matches!(pending, Pending::Answer(Event::Attempted(..) | Event::BatchEnded(_)));
        let is_slow = is_request && self.is_irregular && self.random.u8(..50) == 0;
        let mut delay = Duration::from_micros(self.random.u64(100..if is_slow { 500_000 } else { 3000 }));
        if let Pending::Answer(Event::Attempted(_, attempt)) = &pending
            && (attempt.outcome == Outcome::Success || self.delays_refusals)
        {
            delay += self.latency;
        }
        self.last_pending += 1;
        self.pending.insert((self.now + delay, self.last_pending), pending);
    }

    /// Brings a pull its next message or its end. Returns whether it did either.
    fn serve_pull(&mut self, lane: Lane) -> bool {
        let consumer = &mut self.consumers[lane as usize];
        let Some((pull, expiry)) = &mut consumer.pull else { return false };
        let end = match self.nats.next_to_claim(lane, consumer.cursor) {
            _ if pull.messages == 0 || self.now >= *expiry => PullEnd::Finished,
            Some(next) if next.envelope.size() > pull.bytes => PullEnd::NextTooLarge,
            Some(next) => {
                pull.messages -= 1;
                pull.bytes -= next.envelope.size();
                // A queue's only message may come before there is a consumer, which then starts from the first.
                if consumer.cursor == Cursor::START && self.nats.stored().0 == 1 && self.random.u8(..4) == 0 {
                    pull.messages = 0;
                    self.tell(Event::Claimed(lane, StoredMessage { claim: None, ..next.clone() }));
                    return true;
                }
                consumer.cursor = next.handle.cursor().after();
                self.tell(Event::Claimed(lane, next.clone()));
                return true;
            }
            None => return false,
        };
        consumer.pull = None;
        self.later(Pending::Answer(Event::PullEnded(lane, end)));
        true
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Send(item) => self.send(&item),
            Action::SendBatch { items, max_bytes } => self.send_batch(&items, max_bytes),
            Action::Pull(lane, pull) => self.start_pull(lane, pull),
            Action::Reload(id, handle) => {
                self.awaits(id);
                self.check_memory();
                self.later(Pending::Read(Box::new(move |nats| Event::Reloaded(id, nats.get(handle)))));
            }
            Action::ReadStep { step, from } => {
                self.read(move |nats| Event::StepRead(step, nats.next_on_step(step, from)));
            }
            Action::ReadKey(key, search) => self.read(move |nats| Event::KeyRead(key, nats.next_of_key(key, search))),
            Action::ReadAhead(from) => self.read(move |nats| Event::ReadAhead(nats.next_durable(from))),
            Action::Settle(id, settlement) => {
                self.awaits(id);
                self.later(Pending::Copy(id, settlement));
            }
            Action::Acknowledge(..) if self.loses_acknowledgements && self.random.u8(..20) == 0 => {}
            Action::Acknowledge(handle, _) => self.remove(handle),
            Action::CountDrop(_, reason) => self.counted_drops.push(reason),
            Action::AnswerCancel(..) => {}
        }
    }

    fn awaits(&mut self, id: Id) {
        assert!(self.awaited.insert(id), "two actions are under way for one message");
    }

    /// Checks that a message may be sent now, and returns its number.
    fn check_sent(&mut self, Item { id, envelope, .. }: &Item) -> usize {
        assert!(!self.rules.halted && !self.is_closed, "sent while suspended or closed");
        assert!(self.rules.expiry(envelope.age_counts_from()).is_none_or(|at| self.now < at), "sent after its maxAge");
        self.awaits(*id);
        let handle = self.schedule.parts().0.get(*id).unwrap().handle;
        assert!(!self.purged.contains(&handle), "sent a message that is being purged");
        self.destination.posted[number(envelope)].sent_from = handle.queue();
        number(envelope)
    }

    fn send(&mut self, item: &Item) {
        let n = self.check_sent(item);
        let event = match self.destination.posted[n].withhold() {
            Some(why) => Event::Withheld(item.id, why),
            None => Event::Attempted(item.id, self.destination.receive(item.id, n, &self.rules, self.now)),
        };
        self.later(Pending::Answer(event));
    }

    fn send_batch(&mut self, items: &[Item], max_bytes: usize) {
        let rules = self.rules.batch.unwrap();
        assert!(items.len() <= rules.max_messages && max_bytes <= rules.max_bytes, "a batch is too large");
        // Memory is set aside for all but a batch of one.
        if max_bytes > 0 {
            let (claimed, memory) = self.schedule.parts();
            assert!(memory.bytes_held(claimed, &self.rules) <= MEMORY, "a batch has no memory");
        }
        let mut numbers = Vec::from_iter(items.iter().map(|item| self.check_sent(item)));
        // A template may make items too large to fit.
        if self.is_irregular && self.random.u8(..10) == 0 {
            numbers.truncate(self.random.usize(1..=numbers.len()));
        }
        let fates = self.destination.receive_batch(items[0].id, &numbers, &self.rules, self.now);
        let fates = fates.into_iter().chain(std::iter::repeat_with(|| Fate::PutBack));
        self.later(Pending::Answer(Event::BatchEnded(items.iter().map(|item| item.id).zip(fates).collect())));
    }

    fn start_pull(&mut self, lane: Lane, pull: Pull) {
        let (claimed, _) = self.schedule.parts();
        assert!(claimed.counts().of(lane.into()) + pull.messages <= self.rules.tuning.window(), "claims too many");
        let expiry = if self.is_irregular { self.now + PULL_EXPIRY } else { Timestamp(u64::MAX) };
        assert!(self.consumers[lane as usize].pull.replace((pull, expiry)).is_none(), "two pulls at once");
    }

    fn read(&mut self, read: impl FnOnce(&Nats) -> Event + 'static) {
        self.reads += 1;
        self.check_memory();
        self.later(Pending::Read(Box::new(read)));
    }

    fn check_memory(&self) {
        let (claimed, memory) = self.schedule.parts();
        assert!(memory.bodies(claimed) <= self.rules.most_bodies(), "more bodies than maxQueueSize");
        let bytes = memory.bytes_held(claimed, &self.rules);
        assert!(bytes <= MEMORY, "{bytes} bytes are held");
    }

    fn complete(&mut self, pending: Pending) {
        match pending {
            Pending::Read(read) => self.later(Pending::Answer(read(&self.nats))),
            Pending::Answer(event) => self.tell(event),
            Pending::Copy(id, Settlement { original, copy, .. }) => {
                match copy.map_or(Settled::Done, |(to, copy)| self.copy(original, to, copy)) {
                    refused @ Settled::Refused(_) => self.later(Pending::Answer(Event::Settled(id, refused))),
                    settled => self.later(Pending::Remove(id, original, settled)),
                }
            }
            Pending::Remove(id, original, settled) => {
                self.remove(original);
                self.later(Pending::Answer(Event::Settled(id, settled)));
            }
        }
    }

    fn copy(&mut self, original: MessageHandle, to: Queue, copy: Envelope) -> Settled {
        let posted = &mut self.destination.posted[number(&copy)];
        if copy.dead_reason() == DeadReason::GaveUp {
            let tried_for = posted.last_attempt.unwrap().since(posted.first_failure.unwrap());
            assert!(posted.had_final_answer || tried_for >= self.rules.retries.error_giveup, "gave up early");
            assert!(!(copy.key.is_some() && self.rules.block_on_giveup), "gave up a key that blocks");
        }
        if to == Queue::Dead && copy.dead_reason() == DeadReason::Expired {
            assert!(self.rules.expiry(copy.age_counts_from()).unwrap() <= self.now, "expired early");
        }
        let settled = self.nats.copy(original, to, copy, self.now, &mut self.random);
        posted.finished |= to == Queue::Dead && settled == Settled::Done;
        settled
    }

    fn remove(&mut self, handle: MessageHandle) {
        let Some(n) = self.nats.remove(handle) else { return };
        let posted = &mut self.destination.posted[n];
        // A purge may have taken, and counted, the copy of a move that was under way.
        posted.finished |= posted.was_purged && !self.nats.has(n);
        let may_be_dropped = posted.lane == Lane::Once || !self.rules.keep_dead_letters;
        let has_expired = self.rules.expiry(posted.accepted).is_some_and(|at| at <= self.now);
        posted.finished |= may_be_dropped && has_expired && !self.nats.has_in_retry(n);
        let is_discarded = posted.had_final_answer && !self.rules.keep_dead_letters;
        assert!(posted.finished || is_discarded || self.nats.has_in_retry(n), "{n} was lost");
    }
}
