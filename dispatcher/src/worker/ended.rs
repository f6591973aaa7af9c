//! A request that has ended, and how each of its attempts is counted, recorded and logged.

use std::time::Duration;

use tracing::{info, warn};
use waystation_cluster::Withheld;
use waystation_history as history;
use waystation_history::{AttemptResult, Step};
use waystation_message::{Tally, Timestamp};

use super::state::Worker;
use crate::metrics;
use crate::options::DELIVERY_LOG;
use crate::schedule::{Attempt, Event, Fate, Id, Item, Outcome};

/// A request that has ended.
pub(super) struct Ended {
    pub started: Timestamp,
    pub results: Results,
}

/// What has become of a request's messages.
#[expect(clippy::large_enum_variant, reason = "a box would cost every single message an allocation")]
pub(super) enum Results {
    /// It is an error if the destination's filter held the message back, so that no request was made.
    One(Item, Result<Attempt, Withheld>),
    Batch(Vec<(Item, Fate)>),
}

impl Ended {
    /// The request is known by its first message.
    pub(super) fn id(&self) -> Id {
        match &self.results {
            Results::One(item, _) => item.id,
            Results::Batch(fates) => fates[0].0.id,
        }
    }

    /// How the request has ended, if one was made.
    pub(super) fn outcome(&self) -> Option<Outcome> {
        match &self.results {
            Results::One(_, attempt) => attempt.as_ref().ok().map(|attempt| attempt.outcome),
            Results::Batch(fates) => {
                fates.iter().filter_map(|(_, fate)| fate.outcome()).min_by_key(|outcome| outcome.label_index())
            }
        }
    }

    /// Records each message that has a result of its own. One in a batch that is halved has none yet.
    pub(super) fn record(&self, worker: &Worker, now: Timestamp) {
        let took = now.since(self.started);
        match &self.results {
            Results::One(item, Ok(attempt)) => record(item, attempt, took, worker, now),
            Results::One(_, Err(_)) => {}
            Results::Batch(fates) => {
                if let Some(outcome) = self.outcome() {
                    metrics::batch(worker.id(), outcome);
                }
                for (item, fate) in fates {
                    if let Fate::Attempted(attempt) = fate {
                        record(item, attempt, took, worker, now);
                    }
                }
            }
        }
    }
}

impl From<Ended> for Event {
    fn from(ended: Ended) -> Self {
        match ended.results {
            Results::One(item, Ok(attempt)) => Self::Attempted(item.id, attempt),
            Results::One(item, Err(withheld)) => Self::Withheld(item.id, withheld),
            Results::Batch(fates) => Self::BatchEnded(fates.into_iter().map(|(item, fate)| (item.id, fate)).collect()),
        }
    }
}

/// Counts an attempt, and adds it to history. It is logged if it was rejected, or if the delivery log is on.
///
/// An answer may hold personal data, and a log cannot be erased. So only the delivery log quotes it.
fn record(Item { envelope, number, .. }: &Item, attempt: &Attempt, took: Duration, worker: &Worker, now: Timestamp) {
    worker.meters.attempt(attempt.outcome, took, now.since(envelope.accepted));
    worker.pod.member.activity().note(worker.id(), tally(attempt.outcome, took));
    worker.pod.member.history().record_step(envelope.story_key(), worker.id(), step(attempt, took));
    let cause =
        Some(attempt.excerpt.as_str()).filter(|excerpt| !excerpt.is_empty() && attempt.outcome != Outcome::Success);
    if worker.pod.options.delivery_log {
        info!(
            target: DELIVERY_LOG,
            destination = worker.id(),
            id = %envelope.id,
            idempotency_key = Some(envelope.idempotency_key()).filter(|key| !key.is_empty()),
            attempt = number,
            result = attempt.outcome.label(),
            status = attempt.status,
            cause,
            millis = took.as_millis() as u64,
            "attempt",
        );
    } else if attempt.outcome == Outcome::Unsent {
        warn!(
            destination = worker.id(),
            id = %envelope.id,
            attempt = number,
            cause,
            "cannot make the request for a message",
        );
    } else if attempt.outcome.is_error() {
        warn!(
            destination = worker.id(),
            id = %envelope.id,
            attempt = number,
            status = attempt.status,
            "the destination rejected a message",
        );
    }
}

/// One attempt, as history keeps it.
fn step(attempt: &Attempt, took: Duration) -> Step<'_> {
    let result = match attempt.outcome {
        Outcome::Success => AttemptResult::Success,
        Outcome::Offline => AttemptResult::Offline,
        Outcome::Error | Outcome::Final | Outcome::Unsent => AttemptResult::Error,
    };
    let millis = took.as_millis() as u64;
    Step::Attempted(history::Attempt {
        result,
        status: attempt.status,
        millis,
        excerpt: &attempt.excerpt,
        earlier: 0,
        earlier_millis: 0,
    })
}

/// One attempt, as the console's charts count it.
fn tally(outcome: Outcome, took: Duration) -> Tally {
    Tally {
        delivered: (outcome == Outcome::Success).into(),
        errors: outcome.is_error().into(),
        offline: (outcome == Outcome::Offline).into(),
        ..Tally::lasting(took)
    }
}
