//! Seeded runs, in which the rules change and things go wrong at random.

use std::time::Duration;

use fastrand::Rng;
use waystation_message::{Queue, Timestamp};
use waystation_simulation::for_each_seed;
use waystation_telemetry::metrics::Dropped;

use super::destination::{Script, answer};
use super::nats::Room;
use super::world::{MEMORY, World, default_rules};
use crate::budget::Account;
use crate::schedule::protocol::{Attempt, BatchRules, Key, Outcome, Rules};

const SECOND: Duration = Duration::from_secs(1);
const STEPS: usize = 300;
const DEFAULT_SEEDS: u64 = 80;
const LARGE_BODY: usize = MEMORY / 8;

/// What may go wrong in a run.
#[derive(Clone, Copy, PartialEq)]
enum Severity {
    /// Owners change only gracefully, and nothing is lost on the way.
    Graceful,
    /// Owners also crash, requests are abandoned, and acknowledgements are lost.
    Harsh,
}

/// One seeded run.
struct Run {
    world: World,
    random: Rng,
    severity: Severity,
    /// How many ordering keys there are. With none, the destination is unordered.
    keys: Key,
    switches_durable: bool,
    is_batched: bool,
    has_large_bodies: bool,
    /// Other workers in the pod, which take a share of its memory and borrow more.
    neighbours: Vec<Account>,
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn shuffle_limits(rules: &mut Rules, random: &mut Rng) {
    rules.tuning.handlers = random.u32(1..6);
    rules.tuning.dispatch_list_multiplier = random.u32(1..5);
    rules.tuning.max_queue_size = random.u32(1..25);
    rules.tuning.memory_queue_refresh_rate = pick(random, &[0, 0, 1, 7]);
    rules.rate_limit = random.bool().then(|| random.u32(20..200).into());
    rules.retries.offline_retry = Duration::from_millis(random.u64(50..2000));
    rules.retries.error_retry = Duration::from_millis(random.u64(50..1000));
    rules.retries.probes_early = random.bool();
    let backoff = (0..random.usize(..9)).map(|_| Duration::from_millis(random.u64(50..300)));
    rules.retries.error_backoff = Some(backoff.collect());
}

fn any_batch(random: &mut Rng) -> BatchRules {
    BatchRules {
        max_messages: random.usize(1..20),
        max_bytes: pick(random, &[1 << 10, MEMORY]),
        max_wait: Duration::from_millis(pick(random, &[0, 30, 500])),
        is_itemized: random.u8(..3) == 0,
    }
}

/// A destination that is down a quarter of the time, always fails some messages, and fails others by chance.
fn flaky(mut random: Rng) -> Script {
    let asks_to_wait = random.bool();
    let offline_status = pick(&mut random, &[429, 503]);
    Box::new(move |n, now: Timestamp| {
        let is_down = now.0 / 3_000_000 % 4 == 3;
        let outcome = match random.u8(..10) {
            _ if is_down || n % 53 == 52 => Outcome::Offline,
            _ if n % 17 == 16 => Outcome::Error,
            _ if n % 23 == 22 => Outcome::Final,
            0 => Outcome::Offline,
            1 => Outcome::Error,
            _ => Outcome::Success,
        };
        let has_retry_after = asks_to_wait && outcome == Outcome::Offline && random.u8(..4) == 0;
        let retry_after = has_retry_after.then(|| Duration::from_millis(random.u64(..1500)));
        Attempt { status: (outcome == Outcome::Offline).then_some(offline_status), retry_after, ..answer(outcome) }
    })
}

impl Run {
    fn new(seed: u64, severity: Severity, is_batched: bool) -> Self {
        let mut random = Rng::with_seed(seed);
        let keys = pick(&mut random, &[0, 1, 3, 20]);
        let has_large_bodies = random.u8(..3) == 0;
        let mut rules = default_rules();
        shuffle_limits(&mut rules, &mut random);
        rules.retries.error_giveup = Duration::from_millis(random.u64(..1500));
        rules.tuning.max_ping_interval = SECOND;
        rules.block_on_giveup = random.bool();
        rules.one_key = keys == 1 && random.bool();
        rules.most_blocked_keys = pick(&mut random, &[2, usize::MAX, usize::MAX]);
        if has_large_bodies {
            rules.largest_message += LARGE_BODY;
        }
        rules.max_age = (random.u8(..4) == 0).then(|| Duration::from_millis(random.u64(100..8000)));
        rules.batch = is_batched.then(|| any_batch(&mut random));
        let mut world = World::new(seed, rules, flaky(random.fork()));
        world.is_irregular = true;
        world.loses_acknowledgements = severity == Severity::Harsh;
        world.destination.allows_repeats = severity == Severity::Harsh;
        world.destination.largest_batch = pick(&mut random, &[3, usize::MAX, usize::MAX]);
        let switches_durable = random.u8(..3) == 0 && !is_batched;
        Self { world, random, severity, keys, switches_durable, is_batched, has_large_bodies, neighbours: Vec::new() }
    }

    fn step(&mut self) {
        let Self { world, random, .. } = self;
        let is_harsh = self.severity == Severity::Harsh;
        match random.u8(..28) {
            0 | 1 if is_harsh => world.crash(),
            2 if is_harsh => world.rebuild(),
            3 if is_harsh => world.configure(|rules| rules.retargeted.0 += 1),
            4 => world.restart_consumers(),
            5 => world.scan(),
            6 => world.cancel(pick(random, &[Queue::Queue, Queue::Retry]), random.usize(..20)),
            7 => world.configure(|rules| shuffle_limits(rules, random)),
            8 => world.configure(|rules| rules.halted = random.u8(..4) == 0),
            9 if self.switches_durable => world.configure(|rules| rules.durable = random.bool()),
            10 => {
                let retry = pick(random, &[3, 30, usize::MAX]);
                world.nats.room = Room { retry, dead: pick(random, &[0, usize::MAX]) };
            }
            11 => self.hand_over(),
            12 => self.put_off_a_handover(),
            13 => self.change_neighbours(),
            14..20 => {
                for _ in 0..random.usize(..6) {
                    self.post();
                }
            }
            20 if random.u8(..4) == 0 => self.purge(),
            21 if self.is_batched => {
                world.configure(|rules| rules.batch = (random.u8(..8) > 0).then(|| any_batch(random)));
            }
            22 | 23 if self.is_batched => (0..random.usize(..15)).for_each(|_| self.post()),
            24 => world.retry_one(random.usize(..5)),
            _ => {}
        }
        let longest = pick(&mut self.random, &[2_000, 20_000, 400_000]);
        self.world.run_for(Duration::from_micros(self.random.u64(..longest)));
    }

    fn post(&mut self) {
        let key = (self.keys > 0).then(|| self.random.u128(..self.keys));
        if self.world.rules.durable && self.random.u8(..15) == 0 {
            return self.world.post_undecided(key, self.random.bool());
        }
        let is_large = self.has_large_bodies && self.random.u8(..3) == 0;
        self.world.post_sized(key, if is_large { self.random.usize(..LARGE_BODY) } else { 1 });
        let posted = self.world.destination.posted.last_mut().unwrap();
        posted.unwanted = self.random.u8(..20) == 0;
        if self.random.u8(..15) == 0 {
            posted.local_failures = self.random.u32(1..5);
        }
    }

    /// Closes the schedule, waits until it is quiet, and has a new owner or a rebuilt worker carry on.
    fn hand_over(&mut self) {
        self.neighbours.clear();
        self.world.close();
        let deadline = self.world.now + SECOND * 5;
        loop {
            self.world.run_for(Duration::from_millis(1));
            if self.world.schedule.is_quiet() {
                break;
            }
            assert!(self.world.now < deadline, "a closed schedule does not become quiet: {}", describe(&self.world));
        }
        if self.random.bool() { self.world.crash() } else { self.world.rebuild() }
    }

    /// Purges a queue while new messages come, and the other queue goes on.
    fn purge(&mut self) {
        self.neighbours.clear();
        let end = self.world.begin_purge(pick(&mut self.random, &[Queue::Queue, Queue::Retry]));
        let deadline = self.world.now + SECOND * 5;
        self.post();
        loop {
            self.world.run_for(Duration::from_millis(1));
            if self.world.schedule.is_ready_for_purge() {
                break;
            }
            if self.severity == Severity::Harsh && self.random.u8(..3) == 0 {
                self.world.abandon_purged();
            }
            assert!(self.world.now < deadline, "a purge waits for ever: {}", describe(&self.world));
        }
        self.world.run_for(Duration::from_millis(self.random.u64(..5)));
        self.world.finish_purge(&end);
    }

    fn put_off_a_handover(&mut self) {
        self.world.close();
        self.world.run_for(Duration::from_millis(self.random.u64(..50)));
        self.world.reopen();
    }

    fn change_neighbours(&mut self) {
        self.neighbours.clear();
        for _ in 0..pick(&mut self.random, &[0, 1, 40]) {
            let mut neighbour = self.world.budget.open();
            neighbour.ask(0, self.random.usize(..MEMORY));
            self.neighbours.push(neighbour);
        }
    }

    /// Once the faults end, the schedule must finish unaided: with no scan, and no new owner.
    fn finish(mut self) -> World {
        // The neighbours keep their shares, and give back their loans.
        for neighbour in &mut self.neighbours {
            neighbour.hold(0);
        }
        let mut world = self.world;
        world.destination.script = Box::new(|_, _| answer(Outcome::Success));
        world.nats.room = Room::ENDLESS;
        world.loses_acknowledgements = false;
        world.configure(|rules| rules.halted = false);
        world.restart_consumers();
        world.run_for(SECOND * 600);
        let stuck = world.destination.posted.iter().position(|posted| !posted.finished);
        assert_eq!(stuck, None, "a message is stuck: {}", describe(&world));
        world.scan();
        world.run_for(SECOND * 60);
        assert_eq!(world.nats.stored(), (0, 0));
        assert_eq!(world.schedule.blocked_keys(), Some(0));
        let (claimed, memory) = world.schedule.parts();
        assert_eq!(claimed.iter().count(), 0);
        assert!(memory.bytes_held(claimed, &world.rules) < MEMORY);
        world
    }
}

/// The state of a run that has failed.
fn describe(world: &World) -> String {
    let (claimed, memory) = world.schedule.parts();
    let in_hand: Vec<_> = claimed.iter().map(|(_, message)| (message.source, message.key, message.stage)).collect();
    let bytes = memory.bytes_held(claimed, &world.rules);
    format!("{:?} stored, {bytes} bytes held, {in_hand:?} in hand, {:?}", world.nats.stored(), world.rules)
}

/// Every other seed has batches.
fn run(seed: u64, severity: Severity) -> World {
    let mut run = Run::new(seed, severity, seed % 2 == 1);
    for _ in 0..STEPS {
        run.step();
    }
    run.finish()
}

#[test]
fn random_faults_lose_nothing_keep_order_and_respect_every_limit() {
    for_each_seed(DEFAULT_SEEDS, |seed| {
        let world = run(seed, Severity::Harsh);
        let is_allowed = |reason: &Dropped| {
            matches!(reason, Dropped::NotDurable | Dropped::Unmatched | Dropped::Purged | Dropped::Expired)
        };
        assert!(world.counted_drops.iter().all(is_allowed), "a durable message was dropped");
    });
}

#[test]
fn graceful_handovers_repeat_nothing_and_count_each_drop_once() {
    for_each_seed(DEFAULT_SEEDS, |seed| {
        let World { destination, nats, counted_drops, .. } = run(seed, Severity::Graceful);
        assert_eq!(destination.delivered.len() + nats.dead.len() + counted_drops.len(), destination.posted.len());
    });
}
