//! Whether the metrics of the processes that run at the end agree with the ledger.
//!
//! Counters die with their process. So over the whole run they can only be bounded, and they are held to exact
//! figures over a last, calm stretch of load.

use std::cell::Cell;
use std::ops::RangeInclusive;

use waystation_e2e::Metrics;

use crate::destination::{Destination, Outcome};
use crate::ledger::Requests;
use crate::load::{ACCEPTED, Load};
use crate::recovery::{drained, patiently};
use crate::stage::Stage;

const CALM_MESSAGES: u64 = 1000;
const CALM_RATE: f64 = 500.0;

/// The hub's account and ours, at a moment when nothing moves.
struct Snapshot {
    metrics: Metrics,
    requests: Requests,
    accepted: u64,
    dead_letters: Vec<u64>,
}

impl Snapshot {
    async fn take(stage: &Stage, load: &Load) -> Result<Self, String> {
        let mut dead_letters = Vec::new();
        for [.., dead] in &stage.streams {
            dead_letters.push(stage.length(dead).await?);
        }
        let requests = stage.ledger.lock().requests();
        Ok(Self { metrics: stage.hub.metrics().await, requests, accepted: load.count(ACCEPTED), dead_letters })
    }
}

/// Returns what does not add up.
pub async fn check(stage: &Stage, load: &Load) -> Vec<String> {
    let checked = async {
        let before = patiently(async || Snapshot::take(stage, load).await).await?;
        load.run(CALM_RATE, CALM_MESSAGES, &Cell::new(false)).await?;
        drained(stage).await?;
        // Gauges follow the queues with a delay.
        patiently(async || {
            let after = Snapshot::take(stage, load).await?;
            let mut differences = Differences::default();
            differences.over_the_calm_stretch(&before, &after);
            differences.over_the_run(&after);
            for (index, ingest) in stage.hub.ingests.iter().enumerate() {
                let tally = load.tally(index);
                let metrics = ingest.try_metrics().await.unwrap_or_default();
                let what = format!("the 202s of {}", ingest.name());
                differences.within(&what, answered_202(&metrics), tally.accepted..=tally.accepted + tally.unknown);
            }
            if differences.0.is_empty() { Ok(()) } else { Err(differences.0.join("\n")) }
        })
        .await
    };
    checked.await.err().map_or_else(Vec::new, |problems| problems.lines().map(str::to_owned).collect())
}

#[derive(Default)]
struct Differences(Vec<String>);

impl Differences {
    fn over_the_calm_stretch(&mut self, before: &Snapshot, after: &Snapshot) {
        let rise = |name: &str, labels: &[(&str, &str)]| {
            count(&after.metrics, name, labels) - count(&before.metrics, name, labels)
        };
        let accepted = answered_202(&after.metrics) - answered_202(&before.metrics);
        self.equal("the rise in 202s", accepted, after.accepted - before.accepted);
        for (index, destination) in Destination::ALL.into_iter().enumerate() {
            let id = destination.id();
            let label = ("destination", id);
            for (outcome, result) in Outcome::LABELS.into_iter().enumerate() {
                let seen = after.requests[index][outcome] - before.requests[index][outcome];
                let counted = rise("delivery_attempts_total", &[label, ("result", result)]);
                self.equal(&format!("the rise in {id}'s {result} attempts"), counted, seen);
            }
            let given_up = after.dead_letters[index].saturating_sub(before.dead_letters[index]);
            self.equal(&format!("the rise in {id}'s dead letters"), rise("dead_letters_total", &[label]), given_up);
        }
    }

    fn over_the_run(&mut self, end: &Snapshot) {
        for (index, destination) in Destination::ALL.into_iter().enumerate() {
            let id = destination.id();
            let label = ("destination", id);
            let successes = count(&end.metrics, "delivery_attempts_total", &[label, ("result", "success")]);
            let taken = end.requests[index][Outcome::Success as usize];
            self.within(&format!("{id}'s successes"), successes, 0..=taken);
            let dropped = |reason| count(&end.metrics, "dropped_messages_total", &[label, ("reason", reason)]);
            let may_be_dropped = match destination {
                Destination::Purged => dropped("purged").cast_unsigned(),
                // It misses messages from when it is applied again until it has queues. The ledger checks all later ones.
                Destination::Recreated => dropped("no_queue").cast_unsigned(),
                _ => 0,
            };
            self.equal(
                &format!("{id}'s drops"),
                count(&end.metrics, "dropped_messages_total", &[label]),
                may_be_dropped,
            );
            for name in ["deliveries_in_flight", "blocked_keys"] {
                self.equal(&format!("{id}'s {name}"), count(&end.metrics, name, &[label]), 0);
            }
            self.equal(&format!("{id}'s destination_online"), count(&end.metrics, "destination_online", &[label]), 1);
            for (queue, length) in [("queue", 0), ("retry", 0), ("dead", end.dead_letters[index])] {
                let counted = count(&end.metrics, "queue_messages", &[label, ("queue", queue)]);
                self.equal(&format!("{id}'s queue_messages in {queue}"), counted, length);
            }
        }
    }

    fn equal(&mut self, what: &str, counted: i64, seen: u64) {
        if counted != seen.cast_signed() {
            self.0.push(format!("{what}: the metrics say {counted}, and it is {seen}"));
        }
    }

    fn within(&mut self, what: &str, counted: i64, seen: RangeInclusive<u64>) {
        if !u64::try_from(counted).is_ok_and(|counted| seen.contains(&counted)) {
            self.0.push(format!("{what}: the metrics say {counted}, and it is within {seen:?}"));
        }
    }
}

/// A metric as a signed number, so that a counter that falls shows as such.
fn count(metrics: &Metrics, name: &str, labels: &[(&str, &str)]) -> i64 {
    metrics.count(name, labels).cast_signed()
}

fn answered_202(metrics: &Metrics) -> i64 {
    let results = ["accepted", "held", "duplicate"];
    results.into_iter().map(|result| count(metrics, "ingest_messages_total", &[("result", result)])).sum()
}
