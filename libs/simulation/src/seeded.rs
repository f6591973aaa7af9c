//! Runs in which a seed chooses the hub, the load, the users' actions and the faults, and when each comes.
//!
//! The destination `a` refuses when it is full, `b` drops, and `c` is ordered. The audit checks every step. At the end
//! the faults stop, and the queues must drain and the counts must be right.
//!
//! A seed repeats all of those choices. It does not fix which branch of a `select!` goes first, the order of a hash map,
//! or the pods' ids. So a run that fails through a narrow race may need several tries to fail again.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use serde_json::json;
use waystation_message::Queue;
use waystation_telemetry::metrics::Dropped;

use crate::fake::{Fault, Stream, Trap};
use crate::for_each_seed;
use crate::hub::{PodName, Post, Reply, Request, Setup, World, counted};

const DEFAULT_SEEDS: u64 = 4;
const ACTIONS: usize = 70;
const DESTINATIONS: [char; 3] = ['a', 'b', 'c'];
const MI: u64 = 1 << 20;
const LARGE_POOL: u64 = 10 << 30;
/// The buckets take 104Mi and history 4Mi, so a few bursts fill this pool.
const SMALL_POOL: u64 = 120 * MI;

/// The requests on which faults wait. Most are rare, and a fault at a random time would seldom meet one.
const REQUESTS: [&str; 16] = [
    "WS.*.q.durable",
    "WS.*.q.durable",
    "WS.*.q.pack.*",
    "WS.*.r.*.*",
    "WS.*.p.*",
    "WS.*.dead",
    "$JS.ACK.>",
    "$JS.API.CONSUMER.>",
    "$JS.API.STREAM.CREATE.*",
    "$JS.API.STREAM.UPDATE.*",
    "$JS.API.STREAM.PURGE.*",
    "$JS.API.STREAM.MSG.DELETE.*",
    "$KV.WS_packs.*",
    "$KV.WS_state.pool",
    "$KV.WS_state.pod.*",
    "$KV.WS_state.action.>",
];

/// One seeded run.
struct Run {
    world: World,
    setup: Setup,
    random: Rng,
    /// It decides how the receivers answer each message.
    seed: u64,
    /// Without faults pods only stop gracefully, so nothing may be repeated and every count must be exact.
    has_faults: bool,
    keyed: Vec<Post>,
    /// The destination whose receiver is offline, if one is.
    offline: Option<char>,
    /// When each pod that is down starts again.
    restarts: BTreeMap<PodName, Duration>,
}

fn pick<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}

fn choose_setup(random: &mut Rng, pool: u64) -> Setup {
    let settings = json!({
        "storagePool": pool,
        "history": {"size": 4 * MI},
        "ingest": {"maxBodySize": MI, "idempotencyWindow": "1h"},
        "dispatcher": {"restartPeriod": pick(random, &["3s", "10s", "60s"])},
        "errorRetry": "1s",
        "errorGiveup": "1500ms",
        "offlineRetry": "1s",
    });
    let destinations = vec![
        ('a', json!({"timeout": "5s", "dispatcher": {"maxQueueSize": pick(random, &[16, 200])}})),
        ('b', json!({"timeout": "5s", "storage": {"whenFull": "Drop"}})),
        ('c', json!({"timeout": "5s", "ordering": {"onGiveup": "Continue"}})),
    ];
    let latency = Duration::from_millis(pick(random, &[0, 0, 1, 5]));
    Setup { settings, destinations, ingests: 2, dispatchers: 2, latency }
}

/// Most messages are taken at once. Some are slow, some are rejected once, and some are rejected until they are dead.
fn reply(seed: u64, offline: Option<char>, Request { copy, earlier }: Request) -> Reply {
    if offline == Some(copy.destination) {
        return Reply::OFFLINE;
    }
    match Rng::with_seed((seed << 32) ^ ((copy.number as u64) << 8) ^ u64::from(copy.destination)).u8(..100) {
        0..3 if earlier < 4 => Reply::REJECTED,
        3..8 if earlier < 1 => Reply::REJECTED,
        8..10 => Reply { after: Duration::from_millis(1200), ..Reply::OK },
        10..40 => Reply { after: Duration::from_millis(10), ..Reply::OK },
        _ => Reply::OK,
    }
}

impl Run {
    /// Any four seeds in a row have each size of pool, a run without faults, and one with an eavesdropper.
    fn start(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let has_plenty_of_room = seed.is_multiple_of(2);
        let setup = choose_setup(&mut random, if has_plenty_of_room { LARGE_POOL } else { SMALL_POOL });
        let mut world = World::start(&setup);
        world.note(format_args!("seed {seed}: {setup:?}"));
        world.audit.has_plenty_of_room = has_plenty_of_room;
        world.receivers.answer(move |request| reply(seed, None, request));
        if seed.is_multiple_of(3) {
            world.eavesdrop();
        }
        let has_faults = !matches!(seed % 8, 3 | 6);
        Self { world, setup, random, seed, has_faults, keyed: Vec::new(), offline: None, restarts: BTreeMap::new() }
    }

    /// A time of up to this many milliseconds. Short ones are more likely.
    fn span(&mut self, max_millis: u64) -> Duration {
        Duration::from_millis(self.random.u64(..=max_millis) >> self.random.u32(..4))
    }

    /// Lets time pass. A pod that springs a trap meanwhile is frozen or killed, and one that is down starts again.
    fn wait(&mut self, max_millis: u64) {
        let end = self.world.now + self.span(max_millis);
        // How many traps spring must not change the run's later choices.
        let mut random = self.random.fork();
        while self.world.now < end {
            self.world.step();
            while let Some(pod) = self.world.caught.pop() {
                self.strike(pod, &mut random);
            }
            let is_due = |pod: &PodName, at: &mut Duration| self.world.now >= *at && !self.world.is_running(*pod);
            for (pod, _) in Vec::from_iter(self.restarts.extract_if(.., is_due)) {
                self.world.start_pod(pod);
            }
        }
    }

    /// Freezes a pod, or kills it.
    fn strike(&mut self, pod: PodName, random: &mut Rng) {
        let span = Duration::from_millis(random.u64(..16_000) >> random.u32(..3));
        if random.bool() {
            self.world.freeze(pod, span);
        } else {
            self.world.kill(pod);
            self.restarts.insert(pod, self.world.now + span / 4);
        }
    }

    fn act(&mut self) {
        let destination = pick(&mut self.random, &DESTINATIONS);
        match self.random.u8(..100) {
            0..22 => self.post_a_few(),
            22..34 => self.post_burst(&["a", "b", "ab"], 60, 3000),
            34..42 => self.post_burst(&["a", "b"], 48, 300_000),
            42..46 => self.post_again(),
            46..52 => self.purge(destination),
            52..55 => _ = self.world.act(destination, "replay", &json!({})),
            55..58 => self.cancel(destination),
            58..64 => self.set_offline(self.offline.is_none().then_some(destination)),
            64..66 => self.roll_dispatcher(),
            _ if !self.has_faults => {}
            66..82 => self.set_trap(&REQUESTS),
            82..88 => {
                self.set_trap(&REQUESTS[..1]);
                self.post_a_few();
            }
            88..91 => self.purge_under_frozen_owner(destination),
            _ => self.break_something(),
        }
    }

    fn post(&mut self, posts: Vec<Post>) {
        let ingest = self.random.usize(..self.setup.ingests);
        let (first, count) = (&posts[0], posts.len());
        self.world.note(format_args!("post {count} to Ingest({ingest}), from {first:?} on"));
        self.world.post(ingest, posts);
    }

    fn post_a_few(&mut self) {
        let to = pick(&mut self.random, &["a", "b", "c", "c", "abc"]);
        let has_key = self.random.bool();
        let posts: Vec<Post> = (0..self.random.usize(1..4))
            .map(|_| Post { has_key, ..self.world.new_post(to, self.random.usize(..20_000)) })
            .collect();
        self.keyed.extend(posts.iter().filter(|post| post.has_key).cloned());
        self.post(posts);
    }

    fn post_burst(&mut self, choices: &[&str], max_count: usize, max_size: usize) {
        let to = pick(&mut self.random, choices);
        let size = self.random.usize(max_size / 8..max_size);
        let posts = (0..self.random.usize(2..max_count)).map(|_| self.world.new_post(to, size)).collect();
        self.post(posts);
    }

    /// Repeats a post that has an idempotency key.
    fn post_again(&mut self) {
        if !self.keyed.is_empty() {
            let post = pick(&mut self.random, &self.keyed);
            self.post(vec![post]);
        }
    }

    fn purge(&mut self, destination: char) {
        let queues = pick(&mut self.random, &[&Queue::ALL[..], &[Queue::Queue], &[Queue::Retry], &[Queue::Dead]]);
        let patience = self.span(4000);
        self.world.purge(destination, queues, patience);
    }

    /// The owner gets the command only once it has thawed, when its caller has left and more messages have come.
    fn purge_under_frozen_owner(&mut self, destination: char) {
        let span = Duration::from_secs(1) + self.span(8000);
        if let Some(owner) = self.world.owner(destination) {
            self.world.freeze(owner, span);
        }
        let to = destination.to_string();
        self.post_burst(&[&to], 8, 1000);
        self.wait(200);
        self.world.purge(destination, &Queue::ALL, span / 8);
        self.wait(span.as_millis() as u64);
        self.post_burst(&[&to], 8, 1000);
    }

    /// Cancels some of the latest messages, which may still wait.
    fn cancel(&mut self, destination: char) {
        let latest = self.world.audit.messages();
        let numbers: Vec<usize> = (0..3).map(|_| latest.saturating_sub(self.random.usize(1..40))).collect();
        let ids: Vec<&str> = numbers.iter().filter_map(|&number| self.world.audit.id(number)).collect();
        let request = json!({"messages": ids});
        self.world.act(destination, "cancel", &request);
    }

    fn set_offline(&mut self, offline: Option<char>) {
        self.world.note(format_args!("offline: {offline:?}"));
        self.offline = offline;
        let seed = self.seed;
        self.world.receivers.answer(move |request| reply(seed, offline, request));
    }

    fn roll_dispatcher(&mut self) {
        let pod = PodName::Dispatcher(self.random.usize(..self.setup.dispatchers));
        self.world.stop(pod);
        self.restarts.insert(pod, self.world.now);
    }

    fn set_trap(&mut self, requests: &[&str]) {
        let faults = [
            Fault::None,
            Fault::None,
            Fault::Unanswered,
            Fault::AnsweredLate(self.span(12_000)),
            Fault::ArrivesLate(self.span(12_000)),
            Fault::NoResponders,
            Fault::NewLeader(self.span(3000)),
            Fault::Reconnect(self.span(3000)),
            Fault::OutlivesConnection(self.span(20_000)),
        ];
        let fault = pick(&mut self.random, &faults);
        let filter = pick(&mut self.random, requests).into();
        self.world.network.set_trap(Trap { filter, skip: pick(&mut self.random, &[0, 0, 0, 1, 2]), fault });
    }

    /// Makes a fault that waits for no request.
    fn break_something(&mut self) {
        let pod = pick(&mut self.random, &self.setup.pods());
        let span = self.span(5000);
        let mut random = self.random.fork();
        match random.u8(..4) {
            0 => self.strike(pod, &mut random),
            1 => self.world.disconnect(pod, span),
            2 => {
                self.world.note(format_args!("NATS is paused for {span:?}"));
                self.world.network.pause(span);
            }
            _ => {
                let streams: Vec<&str> = self.world.network.server.streams().map(Stream::name).collect();
                let stream = pick(&mut random, &streams).to_owned();
                self.world.note(format_args!("{stream} has no leader for {span:?}"));
                self.world.network.server.replace_leader(&stream, span);
            }
        }
    }

    /// Ends the faults, and makes the pool large enough for every move.
    fn calm_down(&mut self) {
        self.world.note("the faults end");
        self.world.network.clear_traps();
        for pod in self.setup.pods() {
            self.world.freeze(pod, Duration::ZERO);
        }
        while !self.restarts.is_empty() {
            self.wait(1000);
        }
        self.set_offline(None);
        self.world.write_manifests(&self.setup.clone().with(json!({"storagePool": LARGE_POOL})));
    }

    fn finish(mut self) {
        self.calm_down();
        let mut world = self.world;
        world.poll_until("the queues drain, and every action is finished", |world| {
            let has_drained = |destination| world.records(destination)[..2] == [0, 0];
            DESTINATIONS.into_iter().all(has_drained) && !world.has_unfinished_actions() && world.is_quiet()
        });
        world.run_for(Duration::from_secs(1));
        for destination in DESTINATIONS {
            let purged = counted(destination, Dropped::Purged);
            let expected = world.audit.purged(destination);
            let is_right = if self.has_faults { purged >= *expected.start() } else { expected.contains(&purged) };
            assert!(is_right, "{destination} counts {purged} as purged, of {expected:?}");
            if !self.has_faults {
                assert_eq!(counted(destination, Dropped::QueueFull), world.audit.dropped(destination), "{destination}");
                let delivered = world.audit.delivered(destination);
                let has_repeats = delivered.windows(2).any(|pair| pair[0] == pair[1]);
                assert!(!has_repeats, "{destination} has got a message twice: {delivered:?}");
            }
        }
        let delivered = DESTINATIONS.map(|destination| world.audit.delivered(destination).len());
        let (seed, packs, now) = (self.seed, world.audit.packs, world.now);
        let purged =
            DESTINATIONS.map(|destination| (counted(destination, Dropped::Purged), world.audit.purged(destination)));
        let dropped = world.audit.dropped('b');
        println!("seed {seed}: {now:?}, {delivered:?} delivered, {packs} packs, {purged:?} purged, {dropped} dropped");
    }
}

#[test]
fn the_storage_simulation_loses_nothing_counts_every_drop_and_keeps_to_the_pool() {
    for_each_seed(DEFAULT_SEEDS, |seed| {
        let mut run = Run::start(seed);
        for _ in 0..ACTIONS {
            run.act();
            run.wait(1500);
        }
        run.finish();
    });
}
