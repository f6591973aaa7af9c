//! The receiver. It knows what became of every message, and checks order and limits as each request comes.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use waystation_cluster::Withheld;
use waystation_message::{Lane, Queue, Timestamp};

use crate::schedule::protocol::{Attempt, Fate, Id, Key, Outcome, Rules};

/// How early the rate limit lets a request start, in seconds.
const RATE_SLACK: f64 = 0.004;

/// What the destination answers to a message with this number, at this time.
pub type Script = Box<dyn FnMut(usize, Timestamp) -> Attempt>;

/// An answer that has nothing but its outcome.
pub fn answer(outcome: Outcome) -> Attempt {
    Attempt { outcome, status: None, excerpt: String::new(), retry_after: None, disables: false }
}

/// One posted message.
pub struct Posted {
    pub key: Option<Key>,
    pub lane: Lane,
    pub accepted: Timestamp,
    /// The queue from which it was last sent.
    pub sent_from: Queue,
    /// The destination's filters do not want it.
    pub unwanted: bool,
    /// The destination's filter cannot decide on it.
    pub undecided: bool,
    /// So many of its next attempts fail before a request is made.
    pub local_failures: u32,
    /// The destination has rejected it for good.
    pub had_final_answer: bool,
    /// It has been delivered, has become a dead letter, or may be dropped.
    pub finished: bool,
    /// Later messages of its key need not wait for it.
    pub is_being_purged: bool,
    pub was_purged: bool,
    pub first_failure: Option<Timestamp>,
    pub last_attempt: Option<Timestamp>,
}

impl Posted {
    pub fn new(key: Option<Key>, lane: Lane, accepted: Timestamp) -> Self {
        Self {
            key,
            lane,
            accepted,
            sent_from: Queue::Queue,
            unwanted: false,
            undecided: false,
            local_failures: 0,
            had_final_answer: false,
            finished: false,
            is_being_purged: false,
            was_purged: false,
            first_failure: None,
            last_attempt: None,
        }
    }

    /// What the destination's filter says when the message is to be sent.
    pub fn withhold(&mut self) -> Option<Withheld> {
        self.finished |= self.unwanted;
        let undecided = self.undecided.then(|| Withheld::Undecided("at delivery".into()));
        self.unwanted.then_some(Withheld::Unwanted).or(undecided)
    }

    /// Whether no request can be made of the message this time.
    fn fails_locally(&mut self, now: Timestamp) -> bool {
        let fails = self.local_failures > 0;
        if fails {
            self.local_failures -= 1;
            self.note(Outcome::Unsent, now);
        }
        fails
    }

    fn note(&mut self, outcome: Outcome, now: Timestamp) {
        self.last_attempt = Some(now);
        self.had_final_answer |= outcome == Outcome::Final;
        self.finished |= outcome == Outcome::Success;
        if outcome != Outcome::Success {
            self.first_failure.get_or_insert(now);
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
    /// The numbers in each batch that has come.
    pub batches: Vec<Vec<usize>>,
    /// A batch of more messages gets 413.
    pub largest_batch: usize,
    in_flight: HashMap<Id, Vec<usize>>,
    /// The highest number that has been the first of its key in a request.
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
            batches: Vec::new(),
            largest_batch: usize::MAX,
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
        self.check_order(n, &[]);
        self.in_flight.insert(id, vec![n]);
        if self.posted[n].fails_locally(now) {
            return answer(Outcome::Unsent);
        }
        let attempt = (self.script)(n, now);
        self.note(n, attempt.outcome, now);
        self.requests.push((now, n));
        self.last_paced = Some(now);
        attempt
    }

    fn note(&mut self, n: usize, outcome: Outcome, now: Timestamp) {
        self.posted[n].note(outcome, now);
        self.delivered.extend((outcome == Outcome::Success).then_some(n));
    }

    /// Leaves messages out of a batch as the worker does, checks the request for the rest, and gives each one's fate.
    pub fn receive_batch(&mut self, id: Id, numbers: &[usize], rules: &Rules, now: Timestamp) -> Vec<Fate> {
        self.check_limits(numbers[0], rules, now);
        let mut fates = Vec::from_iter(numbers.iter().map(|_| Fate::PutBack));
        let (mut positions, mut sent) = (Vec::new(), Vec::new());
        let mut keys = HashMap::new();
        for (position, &n) in numbers.iter().enumerate() {
            let posted = &mut self.posted[n];
            let earlier = posted.key.and_then(|key| keys.get(&key).copied());
            let is_sound = !posted.unwanted && !posted.undecided && posted.local_failures == 0;
            keys.extend(posted.key.map(|key| (key, is_sound && earlier != Some(false))));
            if is_sound && earlier != Some(false) {
                self.check_order(n, &sent);
                positions.push(position);
                sent.push(n);
            } else if earlier.is_none() {
                fates[position] =
                    posted.withhold().map_or_else(|| Fate::Attempted(answer(Outcome::Unsent)), Fate::Withheld);
                posted.fails_locally(now);
            }
        }
        self.in_flight.insert(id, sent.clone());
        let Some(&first) = sent.first() else { return fates };
        self.requests.push((now, first));
        self.batches.push(sent.clone());
        self.last_paced = Some(now);

        let each = Vec::from_iter(sent.iter().map(|&n| (self.script)(n, now)));
        let is_too_large = sent.len() > self.largest_batch;
        let worst = each.iter().find(|attempt| attempt.outcome == Outcome::Offline);
        let worst = worst.or(each.iter().find(|attempt| attempt.outcome.is_error())).unwrap_or(&each[0]);
        for ((position, n), own) in positions.into_iter().zip(sent).zip(&each) {
            fates[position] = match worst.outcome {
                _ if is_too_large => Fate::Suspected(Some(413)),
                _ if rules.batch.unwrap().is_itemized => Fate::Attempted(Attempt { retry_after: None, ..own.clone() }),
                outcome if outcome.is_error() && each.len() > 1 => Fate::Suspected(worst.status),
                _ => Fate::Attempted(worst.clone()),
            };
            if let Fate::Attempted(attempt) = &fates[position] {
                self.note(n, attempt.outcome, now);
            }
        }
        fates
    }

    fn check_limits(&self, n: usize, rules: &Rules, now: Timestamp) {
        assert!(self.in_flight.len() < rules.handlers(), "more requests than handlers");
        assert!(now >= self.paused_until || self.gets_one_attempt(n, rules), "{n} was sent during a Retry-After");
        if let (Some(rate), Some(last)) = (rules.rate_limit, self.last_paced) {
            assert!(now.since(last).as_secs_f64() >= 1.0 / rate - RATE_SLACK, "over the rate limit");
        }
    }

    /// `before` are the messages that come before it in the same request.
    fn check_order(&mut self, n: usize, before: &[usize]) {
        assert!(self.allows_repeats || !self.posted[n].finished, "{n} was repeated");
        let Some(key) = self.posted[n].key else { return };
        let has_key = |other: &usize| self.posted[*other].key == Some(key);
        assert!(!self.in_flight.values().flatten().any(has_key), "two of a key in flight, with {n}");
        let is_waiting = |earlier: &usize| !self.posted[*earlier].finished && !self.posted[*earlier].is_being_purged;
        let overtaken = (0..n).filter(has_key).filter(is_waiting).find(|earlier| !before.contains(earlier));
        assert_eq!(overtaken, None, "{n} overtook");
        // A crash repeats the end of a batch, and never what comes before its start.
        let latest = match before.iter().copied().rfind(has_key) {
            None => self.latest_of_key.insert(key, n),
            in_this_request => in_this_request,
        };
        assert!(latest <= Some(n), "{n} was repeated after {latest:?}");
    }

    pub fn batch_answered(&mut self, fates: &[(Id, Fate)], rules: &Rules, now: Timestamp) {
        self.in_flight.remove(&fates[0].0).expect("a request in flight");
        for (_, fate) in fates {
            if let Fate::Attempted(attempt) = fate {
                self.pause_after(attempt, rules, now);
            }
        }
    }

    fn pause_after(&mut self, attempt: &Attempt, rules: &Rules, now: Timestamp) {
        if attempt.outcome == Outcome::Offline {
            let pause = attempt.retry_after.unwrap_or(Duration::ZERO).min(rules.tuning.max_ping_interval);
            self.paused_until = self.paused_until.max(now + pause);
        }
    }

    /// An answer has reached the worker.
    pub fn answered(&mut self, id: Id, attempt: &Attempt, rules: &Rules, now: Timestamp) {
        let n = self.in_flight.remove(&id).expect("a request in flight")[0];
        if self.gets_one_attempt(n, rules) {
            self.posted[n].finished = true;
        } else {
            self.pause_after(attempt, rules, now);
        }
    }

    /// The worker has dropped its requests.
    pub fn requests_dropped(&mut self) {
        self.in_flight.clear();
    }

    pub fn request_dropped(&mut self, id: Id) {
        self.in_flight.remove(&id);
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
