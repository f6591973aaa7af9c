//! Messages numbered within a key, a steady load of them, and the check of their order.

use std::collections::BTreeMap;
use std::ops::Range;

use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use waystation_e2e::{Received, Receiver, Sender, eventually, merge};

use crate::support::{millis, to};

/// A destination ordered by the key of [`message`].
pub fn ordered(name: &str, receiver: &Receiver, spec: Value) -> Value {
    to(name, receiver, merge(json!({"ordering": {"key": [{"json": "/key"}]}}), spec))
}

pub fn message(key: &str, number: usize) -> String {
    json!({"key": key, "number": number}).to_string()
}

pub fn messages(key: &str, numbers: Range<usize>) -> impl Iterator<Item = String> {
    numbers.map(move |number| message(key, number))
}

pub fn read(request: &Received) -> (String, usize) {
    let body: Value = serde_json::from_slice(&request.body).expect("a keyed message");
    (body["key"].as_str().expect("a key").into(), body["number"].as_u64().expect("a number") as usize)
}

/// Posts each message only once the one before it is accepted, and returns their ids.
pub async fn post_in_order(sender: &Sender, key: &str, numbers: Range<usize>) -> Vec<String> {
    let mut ids = Vec::new();
    for body in messages(key, numbers) {
        ids.push(sender.post(body).await.id());
    }
    ids
}

/// The numbers of one key's requests, however they were answered.
pub fn numbers_seen(receiver: &Receiver, key: &str) -> Vec<usize> {
    receiver.requests().iter().map(read).filter(|(seen, _)| seen == key).map(|(_, number)| number).collect()
}

/// Counts the requests that repeated a delivered message. Each count is that of the key with the most such requests.
#[derive(Debug, Default, PartialEq)]
pub struct Repeats {
    /// Repeats of the key's latest message.
    pub latest: usize,
    /// Repeats of an earlier message.
    pub late: usize,
}

/// Asserts that no message was sent before all earlier ones of its key had succeeded.
#[track_caller]
pub fn assert_in_order(receiver: &Receiver) -> Repeats {
    let mut keys = BTreeMap::<String, (usize, Repeats)>::new();
    for request in receiver.requests() {
        let (key, number) = read(&request);
        let (next, repeats) = keys.entry(key.clone()).or_default();
        assert!(number <= *next, "{key}: {number} was sent before {next} succeeded");
        match *next - number {
            0 => *next += usize::from(request.succeeded()),
            1 => repeats.latest += 1,
            _ => repeats.late += 1,
        }
    }
    keys.into_values().fold(Repeats::default(), |most, (_, key)| Repeats {
        latest: most.latest.max(key.latest),
        late: most.late.max(key.late),
    })
}

/// Waits until the receiver has had this many more successes.
pub async fn progress(receiver: &Receiver, more: usize) {
    let goal = receiver.successes() + more;
    eventually("delivery goes on", async || receiver.successes() >= goal).await;
}

/// One sender per key, each posting its next message to the next ingest in turn.
pub struct Load {
    keys: JoinSet<Vec<String>>,
    stop: CancellationToken,
}

impl Load {
    pub fn start(senders: &[Sender], keys: usize) -> Self {
        let stop = CancellationToken::new();
        let keys = (0..keys).map(|key| keep_posting(senders.to_vec(), format!("key-{key}"), stop.clone())).collect();
        Self { keys, stop }
    }

    /// Stops the senders, and returns every accepted body.
    pub async fn finish(self) -> Vec<String> {
        self.stop.cancel();
        self.keys.join_all().await.concat()
    }
}

async fn keep_posting(senders: Vec<Sender>, key: String, stop: CancellationToken) -> Vec<String> {
    let mut accepted = Vec::new();
    while !stop.is_cancelled() {
        let body = message(&key, accepted.len());
        let answer =
            senders[accepted.len() % senders.len()].post_with(&[("Idempotency-Key", &body)], body.clone()).await;
        if answer.status != 503 {
            answer.accepted();
            accepted.push(body);
        }
        tokio::time::sleep(millis(40)).await;
    }
    accepted
}
