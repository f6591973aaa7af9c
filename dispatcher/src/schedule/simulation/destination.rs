//! The receiver. It knows what became of every message, and checks order and limits as each request comes.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use waystation_queue::{Lane, Queue, Timestamp};

use crate::schedule::protocol::{Attempt, Id, Key, Outcome, Rules};

/// How early the rate limit lets a request start, in seconds.
const RATE_SLACK: f64 = 0.004;

/// What the destination answers to a message with this number, at this time.
pub type Script = Box<dyn FnMut(usize, Timestamp) -> Attempt>;

/// An answer that has nothing but its outcome.
pub fn answer(outcome: Outcome) -> Attempt {
    Attempt { outcome, status: None, excerpt: String::new(), retry_after: None }
}

/// One posted message.
pub struct Posted {
    pub key: Option<Key>,
    pub lane: Lane,
    /// The queue from which it was last sent.
    pub sent_from: Queue,
    /// The destination's filters do not want it.
    pub unwanted: bool,
    /// So many of its next attempts fail before a request is made.
    pub local_failures: u32,
    /// The destination has rejected it for good.
    pub had_final_answer: bool,
    /// It has been delivered, has become a dead letter, or may be dropped.
    pub finished: bool,
    pub first_failure: Option<Timestamp>,
    pub last_attempt: Option<Timestamp>,
}

impl Posted {
    pub fn new(key: Option<Key>, lane: Lane) -> Self {
        Self {
            key,
            lane,
            sent_from: Queue::Queue,
            unwanted: false,
            local_failures: 0,
            had_final_answer: false,
            finished: false,
            first_failure: None,
            last_attempt: None,
        }
    }
}

/// The receiver.
pub struct Destination {
    pub script: Script,
    /// Whether a finished message may be sent again, as it may after a crash or a lost acknowledgement.
    pub allows_repeats: bool,
    pub posted: Vec<Posted>,
    /// Every request: when it came, and its message's number.
    pub requests: Vec<(Timestamp, usize)>,
    pub delivered: BTreeSet<usize>,
    in_flight: HashMap<Id, usize>,
    /// The highest number that has been sent of each key.
    latest_of_key: HashMap<Key, usize>,
    /// The last request under the rate limit now in force.
    last_paced: Option<Timestamp>,
    paused_until: Timestamp,
}

impl Destination {
    pub fn new(script: Script) -> Self {
        Self {
            script,
            allows_repeats: false,
            posted: Vec::new(),
            requests: Vec::new(),
            delivered: BTreeSet::new(),
            in_flight: HashMap::new(),
            latest_of_key: HashMap::new(),
            last_paced: None,
            paused_until: Timestamp(0),
        }
    }

    /// Whether this message gets only one attempt. One that has reached the retry queue is durable for good.
    fn gets_one_attempt(&self, n: usize, rules: &Rules) -> bool {
        self.posted[n].lane == Lane::Once && self.posted[n].sent_from == Queue::Queue && !rules.durable
    }

    /// Checks an attempt for message `n`, and gives its result.
    pub fn receive(&mut self, id: Id, n: usize, rules: &Rules, now: Timestamp) -> Attempt {
        self.check_limits(n, rules, now);
        self.check_order(n);
        assert!(self.allows_repeats || !self.posted[n].finished, "{n} was repeated");
        self.in_flight.insert(id, n);
        let posted = &mut self.posted[n];
        posted.last_attempt = Some(now);
        if posted.local_failures > 0 {
            posted.local_failures -= 1;
            posted.first_failure.get_or_insert(now);
            return answer(Outcome::Unsent);
        }
        let attempt = (self.script)(n, now);
        posted.had_final_answer |= attempt.outcome == Outcome::Final;
        if attempt.outcome == Outcome::Success {
            posted.finished = true;
            self.delivered.insert(n);
        } else {
            posted.first_failure.get_or_insert(now);
        }
        self.requests.push((now, n));
        self.last_paced = Some(now);
        attempt
    }

    fn check_limits(&self, n: usize, rules: &Rules, now: Timestamp) {
        assert!(self.in_flight.len() < rules.handlers(), "more requests than handlers");
        assert!(now >= self.paused_until || self.gets_one_attempt(n, rules), "{n} was sent during a Retry-After");
        if let (Some(rate), Some(last)) = (rules.rate_limit, self.last_paced) {
            assert!(now.since(last).as_secs_f64() >= 1.0 / rate - RATE_SLACK, "over the rate limit");
        }
    }

    fn check_order(&mut self, n: usize) {
        let Some(key) = self.posted[n].key else { return };
        let is_in_flight = self.in_flight.values().any(|&other| self.posted[other].key == Some(key));
        assert!(!is_in_flight, "two of a key in flight, with {n}");
        let overtaken = self.posted[..n].iter().position(|earlier| earlier.key == Some(key) && !earlier.finished);
        assert_eq!(overtaken, None, "{n} overtook");
        let latest = self.latest_of_key.insert(key, n);
        assert!(latest <= Some(n), "{n} was repeated after {latest:?}");
    }

    /// An answer has reached the worker.
    pub fn answered(&mut self, id: Id, attempt: &Attempt, rules: &Rules, now: Timestamp) {
        let n = self.in_flight.remove(&id).expect("a request in flight");
        if self.gets_one_attempt(n, rules) {
            self.posted[n].finished = true;
        } else if attempt.outcome == Outcome::Offline {
            let pause = attempt.retry_after.unwrap_or(Duration::ZERO).min(rules.tuning.max_ping_interval);
            self.paused_until = self.paused_until.max(now + pause);
        }
    }

    /// The worker has dropped its requests.
    pub fn requests_dropped(&mut self) {
        self.in_flight.clear();
    }

    /// The rate limit may have changed, or a new owner keeps it.
    pub fn forget_pace(&mut self) {
        self.last_paced = None;
    }

    /// A user has asked for an attempt at once.
    pub fn forget_pause(&mut self) {
        self.paused_until = Timestamp(0);
    }
}
