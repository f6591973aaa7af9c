//! Runs the releaser's scheduler against a simulated NATS, with faults that a seed chooses, and checks every action.

mod world;

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use fastrand::Rng;
use waystation_cluster::Refusal;
use waystation_jetstream::{Error, Pull};
use waystation_message::{Position, Timestamp};
use waystation_queue::Record;
use waystation_simulation::for_each_seed;

use self::world::{Config, DESTINATIONS, Destination, Endpoint, MAX_PAYLOAD, Queues, is_unreadable};
use super::protocol::{Action, Conditions, CopyKind, Event, Outcome, Release, Removal};
use super::scheduler::{MAX_SETTLING, SETTLED_AFTER, Scheduler, TRUSTED_FOR};

const SEEDS: u64 = 150;
const STEPS_WITH_FAULTS: usize = 1500;
const MAX_STEPS_TO_DRAIN: usize = 20_000;

struct Simulation {
    rng: Rng,
    has_faults: bool,
    now: Timestamp,
    config: Config,
    config_is_confirmed: bool,
    destinations_changed_at: Timestamp,
    /// When the destinations had last been unchanged for long enough.
    settled_at: Timestamp,
    scheduler: Scheduler<Destination>,
    endpoint: Endpoint,
    queues: [Queues; DESTINATIONS],
    /// The messages that had every copy that the config asked for, at the end of some wave.
    complete: BTreeSet<u64>,
    /// The messages whose removal was confirmed, even if NATS then lost it.
    removed: BTreeSet<u64>,
    /// The copies that this process knows to be stored.
    confirmed_copies: BTreeSet<(u64, Destination)>,
    counted_unmatched: usize,
    crashes: usize,
    purged: BTreeSet<u64>,
    /// The last purge that the releaser was not told of, until the wave that was under way has ended.
    unannounced_purge: Option<Timestamp>,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let config = Config::random(1, &mut rng);
        let now = Timestamp(1);
        Self {
            scheduler: Scheduler::new(config.rules(), now),
            rng,
            has_faults: true,
            now,
            config,
            config_is_confirmed: true,
            destinations_changed_at: now,
            settled_at: now,
            endpoint: Endpoint::default(),
            queues: Default::default(),
            complete: BTreeSet::new(),
            removed: BTreeSet::new(),
            confirmed_copies: BTreeSet::new(),
            counted_unmatched: 0,
            crashes: 0,
            purged: BTreeSet::new(),
            unannounced_purge: None,
        }
    }

    fn fails_one_in(&mut self, times: u32) -> bool {
        self.has_faults && self.rng.u32(..times) == 0
    }

    fn disturb(&mut self) {
        match self.rng.u32(..1000) {
            0..250 => self.endpoint.hold(self.now, &mut self.rng),
            250..270 => self.queues[self.rng.usize(..DESTINATIONS)].is_full = self.rng.u8(..4) == 0,
            270..280 => self.endpoint.time_out_acknowledgements(),
            280..290 => self.config_is_confirmed = self.rng.u8(..5) > 0,
            290..300 => {
                let config = Config::random(self.config.generation + 1, &mut self.rng);
                self.configure(config);
            }
            300..303 => self.scheduler.start_over(),
            303..305 => self.crash(),
            305 => {
                self.scheduler.start_over();
                self.purge();
            }
            306 => {
                self.unannounced_purge = Some(self.now);
                self.purge();
            }
            _ => {}
        }
    }

    fn configure(&mut self, config: Config) {
        if config.destinations != self.config.destinations {
            if self.now >= self.destinations_changed_at + SETTLED_AFTER {
                self.settled_at = self.now;
            }
            self.destinations_changed_at = self.now;
        }
        self.scheduler.configure(config.rules(), self.now);
        self.config = config;
    }

    fn crash(&mut self) {
        self.crashes += 1;
        self.confirmed_copies.clear();
        self.endpoint.replace_consumer();
        self.scheduler = Scheduler::new(self.config.rules(), self.now);
    }

    fn purge(&mut self) {
        self.purged.extend(std::mem::take(&mut self.endpoint.held).into_keys());
    }

    fn step(&mut self) {
        self.now = self.now + Duration::from_millis(self.rng.u64(..60));
        self.endpoint.serve_pull(&mut self.rng);
        while let Some(event) = self.endpoint.events.pop_front() {
            self.scheduler.handle(event, self.now);
        }
        let attempts_left = if self.fails_one_in(10) { 2 } else { usize::MAX };
        let config_is_confirmed = self.config_is_confirmed;
        let conditions = Conditions { now: self.now, config_is_confirmed, attempts_left, max_payload: MAX_PAYLOAD };
        let event = match self.scheduler.next_action(conditions) {
            Action::ReplaceConsumer => return self.endpoint.replace_consumer(),
            Action::Pull(pull) => return self.pull(pull),
            Action::CountUnmatched(messages) => return self.counted_unmatched += messages as usize,
            Action::Wait(_) => return self.now = self.now + Duration::from_millis(200),
            Action::Scan => Event::Scanned { found_messages: !self.endpoint.held.is_empty() },
            Action::Read(positions) => Event::Read(positions.into_iter().map(|at| (at, self.read(at))).collect()),
            Action::Route(records) => {
                assert!(self.config_is_confirmed, "messages were routed by a config that is not confirmed");
                let positions = records.iter().map(|record| record.position);
                Event::Routed(positions.map(|at| (at, self.config.matches(at.sequence))).collect())
            }
            Action::Store(wave) => {
                self.check_wave(&wave, attempts_left);
                Event::Stored(wave.into_iter().map(|release| self.store(release)).collect())
            }
            Action::Remove(removals) => {
                Event::Removed(removals.iter().map(|removal| (removal.position, self.remove(removal))).collect())
            }
        };
        if self.fails_one_in(400) { self.crash() } else { self.scheduler.handle(event, self.now) }
    }

    fn pull(&mut self, pull: Pull) {
        assert!((1..=self.config.tuning.window()).contains(&pull.messages), "a pull is larger than the window");
        assert!(self.scheduler.bytes_in_memory() < MAX_PAYLOAD, "a pull started although memory is full");
        self.endpoint.start_pull(pull);
    }

    fn read(&mut self, position: Position) -> Result<Option<Record>, Error> {
        if self.fails_one_in(30) {
            return Err(Error::Unanswered);
        }
        let disk_fails = self.fails_one_in(30);
        Ok(self.endpoint.held.get(&position.sequence).filter(|_| !disk_fails).cloned())
    }

    fn check_wave(&mut self, wave: &[Release<Destination>], attempts_left: usize) {
        assert!(self.config_is_confirmed && !self.config.holding, "messages were released during a hold");
        assert!(!self.config.destinations.is_empty(), "messages were released to no destination");
        let earliest = (self.destinations_changed_at + SETTLED_AFTER).min(self.settled_at + MAX_SETTLING);
        assert!(self.now >= earliest, "the destinations had not settled");
        let most = attempts_left.min(self.config.tuning.handlers as usize);
        assert!((1..=most).contains(&wave.len()), "a wave has {} messages", wave.len());
        let may_be_purged = self.unannounced_purge.is_some();
        self.unannounced_purge.take_if(|at| self.now.since(*at) > TRUSTED_FOR);
        for release in wave {
            let sequence = release.record.position.sequence;
            assert!(may_be_purged || !self.purged.contains(&sequence), "{sequence} was released after a purge");
            assert_eq!(release.kind == CopyKind::DeadLetter, is_unreadable(sequence));
            self.check_order(sequence, release);
        }
    }

    /// No older message with one of this message's keys may still be waiting for its copies or its removal.
    fn check_order(&self, sequence: u64, release: &Release<Destination>) {
        let older = self.endpoint.held.range(..sequence).map(|(&older, _)| older);
        for older in older.filter(|older| !self.removed.contains(older) && !is_unreadable(*older)) {
            for theirs in self.config.matches(older).iter().filter(|theirs| theirs.key.is_some()) {
                let overtakes =
                    release.copies.iter().any(|ours| ours.destination == theirs.destination && ours.key == theirs.key);
                assert!(!overtakes, "{sequence} overtakes {older} at destination {}", theirs.destination);
            }
        }
    }

    fn store(&mut self, release: Release<Destination>) -> Outcome<Destination> {
        let sequence = release.record.position.sequence;
        let mut outcome = Outcome { position: release.record.position, served: Vec::new(), refusal: None };
        for destination in release.copies.iter().map(|copy| copy.destination) {
            assert!(!self.confirmed_copies.contains(&(sequence, destination)), "{sequence} was stored twice");
            if self.queues[destination].is_full {
                outcome.refusal = Some(Refusal::Full(destination.to_string()));
                continue;
            }
            let is_answered = !self.fails_one_in(25);
            let copies = &mut self.queues[destination].copies;
            if (is_answered || self.rng.bool()) && !copies.contains(&sequence) {
                copies.push(sequence);
            }
            if is_answered {
                outcome.served.push(destination);
                self.confirmed_copies.insert((sequence, destination));
            } else {
                outcome.refusal = Some(Error::Unanswered.into());
            }
        }
        if self.has_every_copy(sequence) {
            self.complete.insert(sequence);
        }
        outcome
    }

    fn has_every_copy(&self, sequence: u64) -> bool {
        let has_copy = |destination: Destination| self.queues[destination].copies.contains(&sequence);
        if is_unreadable(sequence) {
            return self.config.keeps_dead_letters && self.config.destinations.iter().copied().all(has_copy);
        }
        self.config.matches(sequence).iter().map(|copy| copy.destination).all(has_copy)
    }

    fn remove(&mut self, removal: &Removal) -> Result<(), Error> {
        let sequence = removal.position.sequence;
        assert!(self.complete.contains(&sequence), "{sequence} was removed before it had every copy");
        let is_answered = !self.fails_one_in(20);
        let is_lost = self.fails_one_in(20);
        if !is_lost {
            self.endpoint.held.remove(&sequence);
        }
        if !is_answered {
            return Err(Error::Unanswered);
        }
        self.removed.insert(sequence);
        Ok(())
    }

    /// Ends every fault, and runs until nothing is held.
    fn drain(&mut self) {
        self.has_faults = false;
        self.config_is_confirmed = true;
        for queues in &mut self.queues {
            queues.is_full = false;
        }
        let generation = self.config.generation + 1;
        let destinations = vec![0, 1, 2];
        self.configure(Config { generation, holding: false, keeps_dead_letters: true, destinations, ..self.config });
        for step in 0..MAX_STEPS_TO_DRAIN {
            if self.endpoint.held.is_empty() {
                return;
            }
            if step % 200 == 199 {
                self.endpoint.time_out_acknowledgements();
            }
            self.step();
        }
        panic!("{} messages are never released", self.endpoint.held.len());
    }

    fn check_result(&self) {
        let has_no_copy = |sequence: &u64| self.queues.iter().all(|queues| !queues.copies.contains(sequence));
        let not_purged = (1..=self.endpoint.last_sequence).filter(|sequence| !self.purged.contains(sequence));
        let dropped = not_purged.filter(has_no_copy).count();
        assert!(self.counted_unmatched >= dropped, "{dropped} were dropped, and {} counted", self.counted_unmatched);
        if self.crashes == 0 {
            // A message whose only copy was stored without an answer can be counted too.
            let has_confirmed_copy =
                |sequence: &u64| self.confirmed_copies.iter().any(|(copied, _)| copied == sequence);
            let at_most = self.complete.iter().filter(|sequence| !has_confirmed_copy(sequence)).count();
            assert!(self.counted_unmatched <= at_most, "a message was counted twice");
        }
        for key in 0..3 {
            let with_key = self.queues[0].copies.iter().filter(|&&sequence| sequence % 3 == key);
            let ordered: Vec<_> = with_key.filter(|&&sequence| !is_unreadable(sequence)).collect();
            assert!(ordered.is_sorted(), "the key {key} is out of order: {ordered:?}");
        }
    }
}

#[test]
fn held_messages_are_neither_lost_nor_reordered_under_faults() {
    let copies = Mutex::new(Vec::new());
    for_each_seed(SEEDS, |seed| {
        let mut simulation = Simulation::new(seed);
        for _ in 0..STEPS_WITH_FAULTS {
            simulation.disturb();
            simulation.step();
        }
        simulation.drain();
        simulation.check_result();
        copies.lock().unwrap().push(simulation.queues[0].copies.len());
    });
    let by_seed = copies.into_inner().unwrap();
    let copies: usize = by_seed.iter().sum();
    // A few seeds, as when a failure is repeated, may well store less.
    let proves_little = by_seed.len() >= SEEDS as usize && copies <= by_seed.len() * 100;
    assert!(!proves_little, "only {copies} copies were stored, so the run proves little");
}
