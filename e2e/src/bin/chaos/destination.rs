//! The destinations: what each is sent, how it answers, and its manifest.

use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use waystation_e2e::{Received, Reply, destination, merge};

/// Names the message in history, unless it was split from others. Its body starts with the same number.
pub const NUMBER_HEADER: &str = "x-number";

/// The name under which history keeps a message's number.
pub const NUMBER_FIELD: &str = "number";
pub const KEY_HEADER: &str = "x-key";
/// Lists the destinations that the message is for.
pub const AUDIENCE_HEADER: &str = "x-audience";
/// The revision of the edited destination's filter that was ready when the message was posted.
pub const REVISION_HEADER: &str = "x-revision";
/// The name of the Secret that holds the flaky destination's token, and the token.
pub const SECRET: &str = "flaky-token";
pub const TOKEN: &str = "a-token-for-flaky";
/// The name of the Secret with which the batched destination's requests are signed, and the id of its key.
pub const AWS_SECRET: &str = "aws";
pub const AWS_KEY_ID: &str = "KEYFORBATCHED";
/// The tenant's namespace.
pub const TENANT: &str = "team";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    /// Gets every message and takes it.
    Healthy,
    /// Now and then is offline, hangs up, answers with an error, or is slow. It gets a token from a Secret.
    Flaky,
    /// Takes a message at the second attempt or never, and so has dead letters.
    Rejecting,
    /// Ordered by key, and a little flaky, so that keys get blocked.
    Ordered,
    /// Has large messages and a queue that fills in moments.
    Cramped,
    /// Has a filter that each revision widens. An operator that brought back an older one would make it miss messages.
    Edited,
    /// Is deleted and created again. It is a little slow, so that it has messages when it is deleted.
    Recreated,
    /// Has its backlog purged.
    Purged,
    /// Gets compressed batches that are signed for AWS, and now and then is offline or rejects a whole one.
    Batched,
    /// The same with no signature, and ordered by key.
    OrderedBatched,
    /// Rejects half of its messages until they expire.
    Expiring,
    /// Belongs to a tenant. Its filter matches everything, but it is offered only the partner's messages.
    Tenant,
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
    pub const COUNT: usize = 12;
    pub const ALL: [Self; Self::COUNT] = [
        Self::Healthy,
        Self::Flaky,
        Self::Rejecting,
        Self::Ordered,
        Self::Cramped,
        Self::Edited,
        Self::Recreated,
        Self::Purged,
        Self::Batched,
        Self::OrderedBatched,
        Self::Expiring,
        Self::Tenant,
    ];
    /// Those in the hub's own namespace, which are all but the last.
    pub const AT_HOME: [Self; Self::COUNT - 1] = *Self::ALL.first_chunk().unwrap();

    pub fn id(self) -> &'static str {
        [
            "healthy",
            "flaky",
            "rejecting",
            "ordered",
            "cramped",
            "edited",
            "recreated",
            "purged",
            "batched",
            "serial",
            "expiring",
            "team/tenant",
        ][self as usize]
    }

    pub fn is_batched(self) -> bool {
        matches!(self, Self::Batched | Self::OrderedBatched)
    }

    pub fn is_ordered(self) -> bool {
        matches!(self, Self::Ordered | Self::OrderedBatched)
    }

    /// Whether it is meant to have dead letters.
    pub fn gives_up(self) -> bool {
        matches!(self, Self::Rejecting | Self::Expiring)
    }

    /// The name of its resource, which is its id without a tenant's namespace.
    fn name(self) -> &'static str {
        self.id().rsplit('/').next().unwrap_or_default()
    }

    /// The name by which kubectl knows it.
    pub fn resource(self) -> String {
        format!("destination/{}", self.name())
    }

    /// A CEL filter for the messages that are meant for it. Its first condition puts it in the router's index.
    pub fn filter(self) -> String {
        format!("method == 'POST' && headers['{AUDIENCE_HEADER}'].contains('{}')", self.id())
    }

    /// Its manifest, with `spec` laid over its own fields.
    pub fn manifest(self, revision: u32, spec: Value) -> Value {
        let listed = json!({"include": [{"cel": self.filter()}]});
        let ordered = json!({"ordering": {"key": [{"header": KEY_HEADER}]}});
        let batched = json!({
            "batch": {"format": "NDJSON", "maxMessages": 20, "maxWait": "200ms"},
            "compression": "gzip",
            "request": {"json": ["${id}", "${raw}"]},
            "dispatcher": {"maxQueueSize": 128},
        });
        let own = match self {
            Self::Healthy | Self::Tenant => json!({"include": [{"all": true}]}),
            Self::Flaky => json!({
                "auth": {"bearer": {"secretRef": {"name": SECRET, "key": "token"}}},
                "successWhen": "response.status == 200",
                "disableAfter": "1h",
            }),
            Self::Rejecting => json!({"errorGiveup": "1s"}),
            Self::Ordered => ordered,
            Self::Batched => {
                let aws = json!({"region": "eu-north-1", "service": "es", "secretRef": {"name": AWS_SECRET}});
                merge(batched, json!({"auth": {"aws": aws}}))
            }
            Self::OrderedBatched => merge(ordered, batched),
            Self::Expiring => json!({"maxAge": "5s"}),
            Self::Edited => {
                json!({"include": [{"cel": format!("{} && int(headers['{REVISION_HEADER}']) <= {revision}", self.filter())}]})
            }
            Self::Cramped | Self::Recreated | Self::Purged => json!({}),
        };
        destination(self.name(), merge(merge(listed, own), spec))
    }

    /// Whether a request has the credentials that are meant for this destination, and no others.
    pub fn has_right_credentials(self, request: &Received) -> bool {
        match (self, request.header("authorization")) {
            (Self::Flaky, given) => given.and_then(|given| given.strip_prefix("Bearer ")) == Some(TOKEN),
            (Self::Batched, given) => {
                given.is_some_and(|given| given.starts_with(&format!("AWS4-HMAC-SHA256 Credential={AWS_KEY_ID}/")))
            }
            (_, given) => given.is_none(),
        }
    }

    /// Decides how to answer a request. The ranges are thousandths of all requests.
    pub fn answer(self, number: usize, request: &Received, random: &mut Rng) -> (Outcome, Reply) {
        let slow = |random: &mut Rng, most| Reply::ok().after(Duration::from_millis(random.u64(..most)));
        match (self, random.u32(..1000)) {
            (Self::Flaky, 0..10) | (Self::Ordered, 0..3) => (Outcome::Offline, Reply::status(503)),
            (Self::Flaky, 10..15) => (Outcome::Offline, Reply::close()),
            (Self::Flaky, 15..35) | (Self::Ordered, 3..8) => (Outcome::Error, Reply::status(500)),
            (Self::Flaky, 35..55) => (Outcome::Success, slow(random, 300)),
            (Self::Ordered, 8..58) | (Self::Recreated, _) => (Outcome::Success, slow(random, 30)),
            (Self::Batched | Self::OrderedBatched, 0..20) => (Outcome::Offline, Reply::status(503)),
            (Self::Batched | Self::OrderedBatched, 20..70) => (Outcome::Error, Reply::status(400)),
            (Self::Expiring, _) if number.is_multiple_of(2) => (Outcome::Error, Reply::status(400)),
            (Self::Rejecting, _) if number.is_multiple_of(2) || request.attempt() == 1 => {
                (Outcome::Error, Reply::status(400))
            }
            _ => (Outcome::Success, Reply::ok()),
        }
    }
}

/// The destinations that a message is for.
#[derive(Clone, Copy, Debug)]
pub struct Audience([bool; Destination::COUNT]);

impl Audience {
    /// These destinations, and the healthy one.
    pub fn with(destinations: impl IntoIterator<Item = Destination>) -> Self {
        let mut members = [false; Destination::COUNT];
        for destination in destinations.into_iter().chain([Destination::Healthy]) {
            members[destination as usize] = true;
        }
        Self(members)
    }

    pub fn has(self, destination: Destination) -> bool {
        self.0[destination as usize]
    }

    /// Whether the message must be one line of text, as it must for a batch or to be split from others.
    pub fn needs_text(self) -> bool {
        Destination::ALL.into_iter().any(|destination| destination.is_batched() && self.has(destination))
    }

    pub fn header(self) -> String {
        let members = Destination::ALL.into_iter().filter(|destination| self.has(*destination));
        members.map(Destination::id).collect::<Vec<_>>().join(",")
    }
}
