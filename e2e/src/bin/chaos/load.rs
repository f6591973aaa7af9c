//! The senders. Each has a key of its own and one request in flight, so a key's order is the order of its 202s.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use waystation_e2e::{PATIENCE, Sender};

use crate::destination::{AUDIENCE_HEADER, Audience, Destination, KEY_HEADER, NUMBER_HEADER, REVISION_HEADER};
use crate::ledger::Ledger;
use crate::plan::INGESTS;
use crate::senders::{self, LOGS, PARTNER};
use crate::stage::Stage;

pub const SENDERS: usize = 128;
/// Only this many senders post to the cramped destination, so that its full queue does not stop the rest of the load.
const CRAMPED_SENDERS: usize = 4;
/// After an outage a sender makes up for lost time, at up to this many times its rate.
const CATCH_UP: u32 = 3;
/// A sender gives up a little after the time in which ingest promises an answer.
const TIMEOUT: Duration = Duration::from_secs(6);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(200);
/// How many messages one resend names.
const RESENT_AT_ONCE: usize = 50;
/// How many messages a request has if its sender splits.
const LINES: usize = 3;

pub const ACCEPTED: &str = "accepted";
pub const QUEUE_FULL: &str = "503 for a full queue";
pub const UNAVAILABLE: &str = "other 503";
pub const UNANSWERED: &str = "no answer";

pub struct Load {
    ledger: Arc<Mutex<Ledger>>,
    random: RefCell<Rng>,
    ingests: Vec<(Sender, Cell<Tally>)>,
    answers: RefCell<BTreeMap<String, u64>>,
    /// The numbers and ids of the latest messages that were routed at their first post.
    latest: RefCell<VecDeque<(usize, String)>>,
    /// The latest revision of the edited destination that the hub has called ready.
    pub ready_revision: Cell<u32>,
    /// Since when the recreated destination has been ready, by the ledger's clock. `None` while it is away.
    pub recreated_since: Cell<Option<Duration>>,
    /// Each sender posts again as soon as it has an answer.
    pub is_unpaced: Cell<bool>,
}

/// A request that a sender is trying to have accepted.
#[derive(Clone, Copy)]
struct Message {
    key: usize,
    number: usize,
    /// How many messages the request has. Their numbers follow each other.
    items: usize,
    audience: Audience,
    first_sent: Duration,
    /// Whether the sender repeats it, under an idempotency key, until it is accepted.
    is_repeated: bool,
}

/// What one start of an ingest process has been seen to do.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    start: u32,
    pub accepted: u64,
    /// Posts that it may or may not have accepted.
    pub unknown: u64,
}

impl Load {
    pub fn new(stage: &Stage, seed: u64) -> Self {
        Self {
            ledger: stage.ledger.clone(),
            random: Rng::with_seed(seed).into(),
            ingests: stage.hub.ingests.iter().map(|ingest| (ingest.sender(), Cell::default())).collect(),
            answers: RefCell::default(),
            latest: RefCell::default(),
            ready_revision: Cell::new(0),
            recreated_since: Cell::new(Some(Duration::ZERO)),
            is_unpaced: Cell::new(false),
        }
    }

    /// Posts at this rate until `prolong` is false and `messages` more are accepted. Fails if the hub, left in
    /// peace, stops accepting.
    pub async fn run(&self, rate: f64, messages: u64, prolong: &Cell<bool>) -> Result<(), String> {
        let goal = self.count(ACCEPTED) + messages;
        let period = Duration::from_secs_f64(SENDERS as f64 / rate);
        let wanted = || prolong.get() || self.count(ACCEPTED) < goal;
        let senders = futures::future::join_all((0..SENDERS).map(|key| self.send(key, period, &wanted)));
        let stuck = async {
            loop {
                let before = self.count(ACCEPTED);
                let disturbed = prolong.get();
                sleep(PATIENCE).await;
                if !disturbed && self.count(ACCEPTED) == before {
                    return format!("ingest accepted nothing for {PATIENCE:?} after the last fault");
                }
            }
        };
        tokio::select! {
            _ = senders => Ok(()),
            problem = stuck => Err(problem),
        }
    }

    /// Senders with an even key repeat a message, under an idempotency key, until it is accepted. The others move on.
    async fn send(&self, key: usize, period: Duration, wanted: &impl Fn() -> bool) {
        let mut random = self.random.borrow_mut().fork();
        let mut ingest = key / 2 % INGESTS;
        let mut due = Instant::now() + period.mul_f64(random.f64());
        let mut next = due;
        loop {
            sleep_until(next).await;
            if !wanted() {
                return;
            }
            let began = Instant::now();
            let audience = audience(key, &mut random);
            let now = self.ledger.lock().clock();
            let items = if senders::of_key(key) == LOGS { LINES } else { 1 };
            let number = Vec::from_iter((0..items).map(|_| self.ledger.lock().sent(key, audience, now)))[0];
            let message = Message { key, number, items, audience, first_sent: now, is_repeated: key.is_multiple_of(2) };
            // A key's order must also hold from one ingest to the other.
            ingest = (ingest + usize::from(random.u8(..50) == 0)) % INGESTS;
            loop {
                if self.post(ingest, message).await {
                    due += period;
                    break;
                }
                ingest = (ingest + 1) % INGESTS;
                sleep(PAUSE_AFTER_REFUSAL).await;
                if !message.is_repeated || !wanted() {
                    break;
                }
                (number..number + items).for_each(|number| self.ledger.lock().resent(number));
            }
            if self.is_unpaced.get() {
                due = Instant::now();
            }
            next = if self.is_unpaced.get() { due } else { due.max(began + period / CATCH_UP) };
        }
    }

    /// Posts once, and returns whether the message was accepted.
    async fn post(&self, ingest: usize, message: Message) -> bool {
        let Message { number, items, .. } = message;
        let numbers = number..number + items;
        let (sender, tally) = &self.ingests[ingest];
        let key = message.key.to_string();
        let name = number.to_string();
        let audience = message.audience.header();
        let revision = self.ready_revision.get().to_string();
        let authorization = format!("Bearer {}", senders::token(senders::of_key(message.key)));
        let mut headers = vec![
            ("authorization", &*authorization),
            (KEY_HEADER, &*key),
            (AUDIENCE_HEADER, &*audience),
            (REVISION_HEADER, &*revision),
        ];
        headers.extend(message.is_repeated.then_some(("idempotency-key", &*name)));
        headers.extend((items == 1).then_some((NUMBER_HEADER, &*name)));
        let body = Vec::from_iter(numbers.clone().map(|number| self.ledger.lock().body(number))).join(&b'\n');

        let start = tally.get().start;
        let answer = timeout(TIMEOUT, sender.request(http::Method::POST, "/", &headers, body)).await;
        let answer = answer.ok().and_then(Result::ok);
        let status = answer.as_ref().map(|answer| answer.status);
        let json: Value = answer.and_then(|answer| serde_json::from_slice(&answer.body).ok()).unwrap_or_default();

        let mut seen = tally.get();
        match status {
            Some(202) if seen.start == start => seen.accepted += items as u64,
            Some(202) | None => seen.unknown += items as u64,
            // Some of a refused request's items may have been stored.
            Some(_) => seen.unknown += items as u64 - 1,
        }
        tally.set(seen);
        let class = match status {
            Some(202) => ACCEPTED.to_owned(),
            Some(503) if json["destination"].is_string() => QUEUE_FULL.to_owned(),
            Some(503) => UNAVAILABLE.to_owned(),
            Some(other) => format!("status {other}"),
            None => UNANSWERED.to_owned(),
        };
        *self.answers.borrow_mut().entry(class).or_default() += items as u64;
        if status == Some(202) {
            let id = json["id"].as_str().unwrap_or_default();
            self.ledger.lock().accepted(number, id);
            numbers.clone().for_each(|number| self.ledger.lock().accepted_with_others(number));
            if json["held"] != true && !self.ledger.lock().was_posted_again(number) {
                self.remember(number, id);
            }
            // A held message is routed later, when the recreated destination may be away.
            let was_present = self.recreated_since.get().is_some_and(|since| since <= message.first_sent);
            if !was_present || json["held"] == true {
                numbers.for_each(|number| self.ledger.lock().excuse(number, Destination::Recreated));
            }
        }
        status == Some(202)
    }

    fn remember(&self, number: usize, id: &str) {
        let mut latest = self.latest.borrow_mut();
        if latest.len() == RESENT_AT_ONCE {
            latest.pop_front();
        }
        latest.push_back((number, id.to_owned()));
    }

    /// The numbers and ids of some messages that history must be able to resend.
    pub fn take_latest(&self) -> VecDeque<(usize, String)> {
        self.latest.take()
    }

    /// This ingest is a new process, whose counters start at zero.
    pub fn restarted(&self, ingest: usize) {
        self.ingests[ingest].1.update(|tally| Tally { start: tally.start + 1, ..Tally::default() });
    }

    pub fn tally(&self, ingest: usize) -> Tally {
        self.ingests[ingest].1.get()
    }

    pub fn count(&self, class: &str) -> u64 {
        self.answers.borrow().get(class).copied().unwrap_or(0)
    }

    /// How many posts had each class of answer.
    pub fn answers(&self) -> BTreeMap<String, u64> {
        self.answers.borrow().clone()
    }
}

fn audience(key: usize, random: &mut Rng) -> Audience {
    let cramped = if key < CRAMPED_SENDERS { 100 } else { 0 };
    let tenant = if senders::of_key(key) == PARTNER { 100 } else { 0 };
    let percentages = [
        (Destination::Ordered, 30),
        (Destination::Flaky, 15),
        (Destination::Rejecting, 2),
        (Destination::Cramped, cramped),
        (Destination::Edited, 10),
        (Destination::Recreated, 5),
        (Destination::Purged, 10),
        (Destination::Batched, if senders::of_key(key) == LOGS { 100 } else { 10 }),
        (Destination::OrderedBatched, if senders::of_key(key) == LOGS { 50 } else { 5 }),
        (Destination::Expiring, 1),
        (Destination::Tenant, tenant),
    ];
    Audience::with(percentages.into_iter().filter(|(_, share)| random.u8(..100) < *share).map(|(chosen, _)| chosen))
}
