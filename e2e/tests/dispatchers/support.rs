//! Helpers that several of these test files share.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde_json::{Value, json};
use waystation_e2e::{Hub, JetStream, Received, Receiver, destination, eventually, merge, throughout};

/// How long a test watches for something that must not happen.
pub const A_WHILE: Duration = Duration::from_secs(2);

/// A `restartPeriod` that is longer than any test, so that no lease expires.
pub const ENDLESS_LEASE: &str = "3540s";

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub fn to(name: &str, receiver: &Receiver, spec: Value) -> Value {
    destination(name, merge(json!({"url": receiver.url()}), spec))
}

pub async fn post_numbers(hub: &Hub, count: usize) {
    hub.sender().post_many(count, |number| number.to_string()).await;
}

/// The index among the hub's dispatchers of the live one that owns a destination.
pub async fn owner(hub: &mut Hub, id: &str) -> usize {
    eventually(&format!("{id} has a live owner"), async || {
        let status = hub.destination(id).await;
        hub.dispatchers.iter_mut().position(|pod| status["owner"] == pod.name() && pod.is_running()).ok_or(status)
    })
    .await
}

pub async fn restarts(hub: &Hub, id: &str, reason: &str) -> u64 {
    hub.metrics().await.count("worker_restarts_total", &[("destination", id), ("reason", reason)])
}

/// The times between one request and the next.
fn gaps(requests: &[Received]) -> Vec<Duration> {
    requests.windows(2).map(|pair| pair[1].at.saturating_duration_since(pair[0].at)).collect()
}

/// Asserts that these probes came at no more than one in each interval.
///
/// The interval counts from a probe's start, so one that arrives late seems close to the next. But the next starts only
/// after that arrival, so every further probe adds a whole interval.
#[track_caller]
pub fn assert_spaced(probes: &[Received], interval: Duration) {
    for (index, probe) in probes.iter().enumerate() {
        for (waits, later) in (0_u32..).zip(&probes[index + 1..]) {
            assert!(later.at >= probe.at + interval * waits, "the waits were {:?}, not {interval:?}", gaps(probes));
        }
    }
}

/// How many of a stream's messages have been handed to a worker and not acknowledged.
pub async fn claimed(jetstream: &JetStream, stream: &str) -> u64 {
    let listed = jetstream.api(&format!("CONSUMER.LIST.{stream}"), json!({})).await;
    listed["consumers"].as_array().into_iter().flatten().filter_map(|info| info["num_ack_pending"].as_u64()).sum()
}

/// Waits until more than `above` messages are claimed, and then asserts that at most `most` are for a while.
pub async fn claims_settle(jetstream: &JetStream, stream: &str, above: u64, most: u64) {
    eventually(&format!("over {above} messages are claimed"), async || {
        let count = claimed(jetstream, stream).await;
        if count > above { Ok(()) } else { Err(count) }
    })
    .await;
    throughout(A_WHILE, &format!("at most {most} messages are claimed"), async || {
        let count = claimed(jetstream, stream).await;
        if count <= most { Ok(()) } else { Err(count) }
    })
    .await;
}

/// A message as it lies in a stream, which a test can store again without the hub being told.
pub struct Stored {
    subject: String,
    payload: Bytes,
}

impl Stored {
    pub async fn first_in(jetstream: &JetStream, stream: &str) -> Self {
        let reply = jetstream.api(&format!("STREAM.MSG.GET.{stream}"), json!({"seq": 1, "next_by_subj": ">"})).await;
        let field = |name: &str| reply["message"][name].as_str().expect("a stored message");
        Self {
            subject: field("subject").into(),
            payload: BASE64_STANDARD.decode(field("data")).expect("base64").into(),
        }
    }

    pub async fn store(&self, jetstream: &JetStream, copies: usize) {
        self.store_on(jetstream, copies, |_| self.subject.clone()).await;
    }

    /// Stores copies of a rejected message, each on the subject of another ordering key.
    pub async fn store_under_other_keys(&self, jetstream: &JetStream, copies: usize) {
        let (step, _) = self.subject.rsplit_once('.').expect("a subject that ends in a key");
        self.store_on(jetstream, copies, |key| format!("{step}.{key:032x}")).await;
    }

    async fn store_on(&self, jetstream: &JetStream, copies: usize, subject_of: impl Fn(usize) -> String) {
        for left in (0..copies).rev() {
            let subject = subject_of(left);
            let payload = self.payload.clone();
            // Waiting for an acknowledgement now and then keeps the server's inbound queue from overflowing.
            if left % 2000 == 0 {
                jetstream.client.request(subject, payload).await.expect("an acknowledgement");
            } else {
                jetstream.client.publish(subject, payload).await.expect("a connection to NATS");
            }
        }
    }
}
