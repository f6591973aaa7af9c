//! What the tests of the pool share.

use std::collections::BTreeSet;

use futures::future::join_all;
use serde_json::Value;
use waystation_e2e::{Hub, Receiver, Sender, eventually, numbered_noise};

pub const MI: u64 = 1 << 20;

/// A body of 64 KiB that starts with its number.
pub fn body(number: usize) -> String {
    format!("{number:08}{}", numbered_noise(number, (64 << 10) - 8))
}

/// Posts the bodies with these numbers on eight connections to each sender. Returns the numbers that got 202.
pub async fn post(senders: &[Sender], path: &str, numbers: std::ops::Range<usize>) -> Vec<usize> {
    let lanes = senders.len() * 8;
    let lane = async |lane: usize| {
        let mut accepted = Vec::new();
        for number in numbers.clone().skip(lane).step_by(lanes) {
            let answer = senders[lane % senders.len()].request(http::Method::POST, path, &[], body(number)).await;
            accepted.extend(answer.is_ok_and(|answer| answer.status == 202).then_some(number));
        }
        accepted
    };
    join_all((0..lanes).map(lane)).await.concat()
}

/// Posts to `path` until a message is refused for a full queue, and returns how many were accepted.
pub async fn fill(hub: &Hub, path: &str) -> usize {
    for number in 0..5000 {
        let answer = hub.sender().post_to(path, &[], body(number)).await;
        if answer.status != 202 {
            assert!(answer.refused(503)["destination"].is_string(), "{:?}", answer.json());
            return number;
        }
    }
    panic!("nothing was refused");
}

pub fn senders(hub: &Hub) -> Vec<Sender> {
    hub.ingests.iter().map(|ingest| ingest.sender()).collect()
}

pub fn max_bytes(stream: &Value) -> u64 {
    stream["config"]["max_bytes"].as_u64().unwrap()
}

/// The size of a destination's stream, or 0 if it has none.
pub async fn size(hub: &Hub, id: &str, queue: &str) -> u64 {
    hub.jetstream().await.stream(id, queue).await.as_ref().map_or(0, max_bytes)
}

/// What all streams have reserved in NATS.
pub async fn reserved(hub: &Hub) -> u64 {
    hub.jetstream().await.streams().await.iter().map(max_bytes).sum()
}

pub async fn wait_for_numbers(receiver: &Receiver, numbers: &[usize]) {
    eventually("every accepted message is delivered", async || {
        let successes = receiver.requests_where(|request| request.succeeded());
        let delivered: BTreeSet<usize> =
            successes.iter().filter_map(|request| str::from_utf8(request.body.get(..8)?).ok()?.parse().ok()).collect();
        let missing = numbers.iter().filter(|number| !delivered.contains(number)).count();
        if missing == 0 { Ok(()) } else { Err(format!("{missing} are missing")) }
    })
    .await;
}
