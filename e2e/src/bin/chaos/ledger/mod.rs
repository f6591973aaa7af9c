//! What the senders were told and what the receivers got. It does no I/O and asks the hub nothing.

mod audit;
mod history;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hasher};
use std::ops::Range;
use std::time::{Duration, Instant};

pub use audit::Audit;
pub use history::{HistoryAudit, Told};

use crate::bodies::{Bodies, as_line};
use crate::destination::{Audience, Destination, Outcome};

pub struct Ledger {
    opened: Instant,
    bodies: Bodies,
    /// The messages, by number. A key's messages are numbered in the order sent.
    messages: Vec<Message>,
    /// The numbers that the ordered destinations took, each at its first success.
    sequence: Vec<(Destination, usize)>,
    repeats: Vec<Repeat>,
    /// The messages that `waystation resend` was asked for, and whether each has come.
    from_history: BTreeMap<usize, bool>,
    disturbances: Vec<Disturbance>,
    corrupted: Vec<String>,
    requests: Requests,
    replaying: bool,
    /// No purge has reached a message that was first sent after this time.
    purged_until: Duration,
    /// How many messages the hub says that it has purged.
    counted_as_purged: u64,
}

/// How many requests there were, by destination and then by outcome.
pub type Requests = [[u64; 3]; Destination::COUNT];

struct Message {
    key: usize,
    audience: Audience,
    sent: Duration,
    /// How often the sender posted it again for want of a 202. Each time may have left a copy.
    resends: u32,
    accepted: bool,
    /// A hash of the id that the hub gave it.
    id: Option<u64>,
    fates: [Fate; Destination::COUNT],
}

/// What became of a message at one destination.
#[derive(Clone, Copy, Default)]
struct Fate {
    successes: u32,
    rejected: bool,
    /// It came out of the dead letters.
    dead: bool,
    /// The destination may have been absent when the message was routed, so it may or may not get the message.
    excused: bool,
    last_request: Duration,
}

/// A success for a message that the destination already had.
struct Repeat {
    destination: Destination,
    number: usize,
    /// From the post to the request before this one: the time in which a fault could have caught the message.
    under_way: Range<Duration>,
}

/// A fault that can cause repeats.
struct Disturbance {
    during: Range<Duration>,
    /// The most messages that it can have caught in flight to one destination.
    in_flight: usize,
}

/// One request, as a receiver saw and answered it.
pub struct Arrival<'a> {
    pub destination: Destination,
    pub number: usize,
    pub id: &'a str,
    pub body: &'a [u8],
    pub outcome: Outcome,
}

impl Ledger {
    pub fn new(seed: u64) -> Self {
        Self {
            opened: Instant::now(),
            bodies: Bodies::new(seed),
            messages: Vec::new(),
            sequence: Vec::new(),
            repeats: Vec::new(),
            from_history: BTreeMap::new(),
            disturbances: Vec::new(),
            corrupted: Vec::new(),
            requests: Requests::default(),
            replaying: false,
            purged_until: Duration::ZERO,
            counted_as_purged: 0,
        }
    }

    /// The time to give with an entry.
    pub fn clock(&self) -> Duration {
        self.opened.elapsed()
    }

    /// Enters a message that is about to be posted, and returns its number.
    pub fn sent(&mut self, key: usize, audience: Audience, at: Duration) -> usize {
        let fates = Default::default();
        self.messages.push(Message { key, audience, sent: at, resends: 0, accepted: false, id: None, fates });
        self.messages.len() - 1
    }

    pub fn body(&self, number: usize) -> Vec<u8> {
        let audience = self.messages[number].audience;
        let body = self.bodies.of(number, audience.has(Destination::Cramped));
        if audience.needs_text() { as_line(&body) } else { body }
    }

    pub fn resent(&mut self, number: usize) {
        self.messages[number].resends += 1;
    }

    pub fn was_posted_again(&self, number: usize) -> bool {
        self.messages[number].resends > 0
    }

    /// The healthy destination is owed one more copy of this message, from history.
    pub fn ask_for_resend(&mut self, number: usize) {
        self.from_history.insert(number, false);
    }

    pub fn accepted(&mut self, number: usize, id: &str) {
        self.accepted_with_others(number);
        self.identify(number, id);
    }

    /// The answer to a request that is split has only its first item's id.
    pub fn accepted_with_others(&mut self, number: usize) {
        self.messages[number].accepted = true;
    }

    /// This destination need not get the message.
    pub fn excuse(&mut self, number: usize, destination: Destination) {
        self.messages[number].fates[destination as usize].excused = true;
    }

    /// A purge may delete the purged destination's messages that were sent by this time.
    pub fn purged_until(&mut self, time: Duration) {
        self.purged_until = self.purged_until.max(time);
    }

    pub fn counted_as_purged(&mut self, messages: u64) {
        self.counted_as_purged = messages;
    }

    /// A request lacked its destination's credentials, or had others, such as its sender's.
    pub fn unauthorized(&mut self, number: usize, destination: Destination) {
        self.corrupted.push(format!("{} got message {number} with the wrong credentials", destination.id()));
    }

    /// Counts a request and checks its content. Returns whether it is of a message that was for this destination.
    fn inspect(&mut self, arrival: &Arrival) -> bool {
        let Arrival { destination, number, id, body, outcome } = *arrival;
        self.requests[destination as usize][outcome as usize] += 1;
        if !self.messages.get(number).is_some_and(|message| message.audience.has(destination)) {
            self.corrupted.push(format!("{} got message {number}, which was not for it", destination.id()));
            return false;
        }
        if body != self.body(number) {
            self.corrupted.push(format!("{} got message {number} with other bytes", destination.id()));
        }
        self.identify(number, id);
        true
    }

    /// Enters a request that is marked as resent. It does not stand in for the message's first copy.
    pub fn arrived_from_history(&mut self, arrival: Arrival, at: Duration) {
        if !self.inspect(&arrival) {
            return;
        }
        let Arrival { destination, number, .. } = arrival;
        self.messages[number].fates[destination as usize].last_request = at;
        match self.from_history.get_mut(&number).filter(|_| destination == Destination::Healthy) {
            Some(has_come) => *has_come = true,
            None => self.corrupted.push(format!("{} got message {number} resent, unasked", destination.id())),
        }
    }

    pub fn arrived(&mut self, arrival: Arrival, at: Duration) {
        if !self.inspect(&arrival) {
            return;
        }
        let Arrival { destination, number, outcome, .. } = arrival;
        let message = &mut self.messages[number];
        let fate = &mut message.fates[destination as usize];
        match outcome {
            Outcome::Offline => {}
            Outcome::Error => fate.rejected = true,
            Outcome::Success => {
                if fate.successes > message.resends {
                    // A message can expire at any time, so a fault can have caught it long after its last request.
                    let until = if destination == Destination::Expiring { at } else { fate.last_request };
                    self.repeats.push(Repeat { destination, number, under_way: message.sent..until });
                }
                if fate.successes == 0 && destination.is_ordered() {
                    self.sequence.push((destination, number));
                }
                fate.dead |= self.replaying && fate.successes == 0 && destination.gives_up();
                fate.successes += 1;
            }
        }
        if !self.replaying {
            fate.last_request = at;
        }
    }

    fn identify(&mut self, number: usize, id: &str) {
        let mut hasher = DefaultHasher::new();
        hasher.write(id.as_bytes());
        if *self.messages[number].id.get_or_insert(hasher.finish()) != hasher.finish() {
            self.corrupted.push(format!("message {number} has a second id, {id}"));
        }
    }

    pub fn disturbed(&mut self, during: Range<Duration>, in_flight: usize) {
        self.disturbances.push(Disturbance { during, in_flight });
    }

    /// What the destinations that give up get from now on comes from their dead letters.
    pub fn begin_replay(&mut self) {
        self.replaying = true;
    }

    /// Whether the healthy destination has yet to get a message that was accepted.
    pub fn is_owed_a_message(&self) -> bool {
        self.messages
            .iter()
            .any(|message| message.accepted && message.fates[Destination::Healthy as usize].successes == 0)
    }

    pub fn is_replaying(&self) -> bool {
        self.replaying
    }

    pub fn requests(&self) -> Requests {
        self.requests
    }
}
