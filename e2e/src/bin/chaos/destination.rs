//! The five destinations: what each is sent, how it answers, and its manifest.

use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use waystation_e2e::{Received, Reply, destination, merge};

/// Names the message in the ledger.
pub const NUMBER_HEADER: &str = "x-number";
pub const KEY_HEADER: &str = "x-key";
/// Lists the destinations that the message is for.
pub const AUDIENCE_HEADER: &str = "x-audience";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    /// Gets every message and takes it.
    Healthy,
    /// Now and then is offline, hangs up, answers with an error, or is slow.
    Flaky,
    /// Takes a message at the second attempt or never, and so has dead letters.
    Rejecting,
    /// Ordered by key, and a little flaky, so that keys get blocked.
    Ordered,
    /// Has large messages and a queue that fills in moments.
    Cramped,
}

/// What the hub should make of an answer. The names are those of the `result` label.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Success,
    Offline,
    Error,
}

impl Outcome {
    pub const LABELS: [&str; 3] = ["success", "offline", "error"];
}

impl Destination {
    pub const ALL: [Self; 5] = [Self::Healthy, Self::Flaky, Self::Rejecting, Self::Ordered, Self::Cramped];

    pub fn id(self) -> &'static str {
        ["healthy", "flaky", "rejecting", "ordered", "cramped"][self as usize]
    }

    pub fn manifest(self, spec: Value) -> Value {
        let listed = json!({"include": [{"cel": format!("headers['{AUDIENCE_HEADER}'].contains('{}')", self.id())}]});
        let own = match self {
            Self::Healthy => json!({"include": [{"all": true}]}),
            Self::Flaky => json!({}),
            Self::Rejecting => json!({"errorGiveup": "1s"}),
            Self::Ordered => json!({"ordering": {"key": [{"header": KEY_HEADER}]}}),
            Self::Cramped => json!({"storage": {"queue": "256Ki"}}),
        };
        destination(self.id(), merge(merge(listed, own), spec))
    }

    pub fn answer(self, number: usize, request: &Received, random: &mut Rng) -> (Outcome, Reply) {
        let slow = |random: &mut Rng, most| Reply::ok().after(Duration::from_millis(random.u64(..most)));
        match (self, random.u32(..1000)) {
            (Self::Flaky, 0..10) | (Self::Ordered, 0..3) => (Outcome::Offline, Reply::status(503)),
            (Self::Flaky, 10..15) => (Outcome::Offline, Reply::close()),
            (Self::Flaky, 15..35) | (Self::Ordered, 3..8) => (Outcome::Error, Reply::status(500)),
            (Self::Flaky, 35..55) => (Outcome::Success, slow(random, 300)),
            (Self::Ordered, 8..58) => (Outcome::Success, slow(random, 30)),
            (Self::Rejecting, _) if number.is_multiple_of(2) || request.attempt() == 1 => {
                (Outcome::Error, Reply::status(400))
            }
            _ => (Outcome::Success, Reply::ok()),
        }
    }
}

/// The destinations that a message is for.
#[derive(Clone, Copy, Debug)]
pub struct Audience([bool; 5]);

impl Audience {
    /// These, and the healthy one.
    pub fn with(destinations: impl IntoIterator<Item = Destination>) -> Self {
        let mut members = [false; 5];
        for destination in destinations.into_iter().chain([Destination::Healthy]) {
            members[destination as usize] = true;
        }
        Self(members)
    }

    pub fn has(self, destination: Destination) -> bool {
        self.0[destination as usize]
    }

    pub fn header(self) -> String {
        let members = Destination::ALL.into_iter().filter(|destination| self.has(*destination));
        members.map(Destination::id).collect::<Vec<_>>().join(",")
    }
}
