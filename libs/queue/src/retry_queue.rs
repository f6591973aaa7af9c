//! The retry queue's subjects, and what they hold.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;
use waystation_crds::config::Retries;
use waystation_jetstream::{EVERY_SUBJECT, Error};
use waystation_message::{Queue, Timestamp};

use crate::queues::Queues;
use crate::record::Record;

/// How many backoff steps a retry queue has. A step holds the messages that have had the same number of errors, so
/// the order in which they arrive on it is the order in which they fall due.
pub const BACKOFF_STEPS: usize = Retries::MAX_BACKOFF_STEPS + 1;

/// The backoff step of a message that has had this many errors.
pub fn backoff_step(errors: u32) -> usize {
    (errors.saturating_sub(1) as usize).min(BACKOFF_STEPS - 1)
}

/// When a rejected message is next tried. `waystation retry` cuts the delay short for those rejected before it.
pub fn retry_due_at(rejected_at: Timestamp, delay: Duration, last_retry_command: Timestamp) -> Timestamp {
    let scheduled = rejected_at + delay;
    if rejected_at < last_retry_command { scheduled.min(last_retry_command) } else { scheduled }
}

/// What a destination's queue and retry queue held at one moment.
#[derive(Debug, Default)]
pub struct Inventory {
    /// The queue has durable copies.
    pub has_durable: bool,
    /// The queue has copies that were routed while the destination was not durable.
    pub has_once: bool,
    /// Which backoff steps have messages.
    pub steps_in_use: [bool; BACKOFF_STEPS],
    /// The ordering keys that have a rejected message in the retry queue.
    pub rejected_keys: BTreeSet<u128>,
    /// The ordering keys that have messages parked in the retry queue, behind a rejected one.
    pub parked_keys: BTreeSet<u128>,
}

/// A part of the retry queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RetrySubject {
    /// Rejected messages that have had the same number of errors. They fall due in the order in which they arrived.
    Step(usize),
    /// A key's rejected message, on whichever step.
    Rejected(u128),
    /// The messages that wait behind it.
    Behind(u128),
}

/// The first message of a part of the retry queue, at or after `sequence`.
pub(crate) async fn next_in_retry(
    queues: &Queues,
    subject: RetrySubject,
    sequence: u64,
) -> Result<Option<Record>, Error> {
    let filter = match subject {
        RetrySubject::Step(step) => queues.rejected_subject(step, "*"),
        RetrySubject::Rejected(key) => queues.rejected_subject("*", &key_token(Some(key))),
        RetrySubject::Behind(key) => queues.parked_subject(&key_token(Some(key))),
    };
    let retry = queues.stream(Queue::Retry);
    match retry.first_from(sequence, &filter).await {
        // If a key's rejected message were taken for gone, the next of that key would overtake it.
        Err(Error::NoStream) => retry.confirm_absence().await.map(|()| None),
        found => Ok(found?.map(Record::single)),
    }
}

/// Lists the parts of the retry queue that have messages. It also removes a fence that a crash left behind.
pub(crate) async fn retry_inventory(queues: &Queues) -> Result<Inventory, Error> {
    let mut found = Inventory::default();
    let subjects = match queues.stream(Queue::Retry).subjects(EVERY_SUBJECT).await {
        Err(Error::NoStream) => return Ok(found),
        other => other?,
    };
    let key = |token: &str| u128::from_str_radix(token, 16).ok();
    for subject in subjects.keys() {
        let tokens_after_root: Vec<&str> = subject.split('.').skip(2).collect();
        match tokens_after_root[..] {
            ["r", step, token] => {
                found.steps_in_use[step.parse().unwrap_or(0).min(BACKOFF_STEPS - 1)] = true;
                found.rejected_keys.extend(key(token));
            }
            ["p", token] => found.parked_keys.extend(key(token)),
            ["fence"] => clear_fence(queues).await?,
            _ => {}
        }
    }
    Ok(found)
}

pub(crate) async fn clear_fence(queues: &Queues) -> Result<(), Error> {
    queues.stream(Queue::Retry).purge_where(json!({"filter": queues.fence_subject()})).await?;
    Ok(())
}

/// What stands for an ordering key in a subject.
pub(crate) fn key_token(key: Option<u128>) -> String {
    key.map_or_else(|| "_".into(), |key| format!("{key:032x}"))
}
