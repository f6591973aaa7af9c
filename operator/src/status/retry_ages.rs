//! How long the first message of each retry queue has been failing.
//!
//! A message is stored anew after each attempt, so its stream's own age does not tell. Only the message does.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use waystation_jetstream::Error;
use waystation_message::{Queue, Timestamp};
use waystation_queue::{Browser, Listing, Queues};

/// How often one retry queue is read.
const READ_INTERVAL: Duration = Duration::from_mins(1);
/// The most retry queues that one look at the hub reads.
const MAX_READS: usize = 4;

/// What was last read from each retry queue that has messages, by stream name.
#[derive(Default)]
pub(crate) struct RetryAges(Mutex<HashMap<String, Reading>>);

#[derive(Clone, Copy)]
struct Reading {
    at: Instant,
    first_error: Option<Timestamp>,
}

impl RetryAges {
    /// Reads a few of the retry queues whose readings are old or missing.
    pub(super) async fn refresh(&self, all_queues: &[Queues], listing: &Listing) {
        let has_messages = |name: &str| listing.streams.get(name).is_some_and(|info| info.messages() > 0);
        self.0.lock().retain(|name, _| has_messages(name));
        let is_due = |queues: &&Queues| {
            let name = queues.stream(Queue::Retry).name();
            has_messages(name) && self.0.lock().get(name).is_none_or(|reading| reading.at.elapsed() > READ_INTERVAL)
        };
        let due: Vec<_> = all_queues.iter().filter(is_due).take(MAX_READS).collect();
        for queues in due {
            let reading = Reading { at: Instant::now(), first_error: read_first_error(queues).await.ok().flatten() };
            self.0.lock().insert(queues.stream(Queue::Retry).name().into(), reading);
        }
    }

    /// When the first message in a retry queue was first rejected.
    pub(super) fn first_error(&self, queues: &Queues) -> Option<Timestamp> {
        self.0.lock().get(queues.stream(Queue::Retry).name())?.first_error
    }
}

async fn read_first_error(queues: &Queues) -> Result<Option<Timestamp>, Error> {
    let first = Browser::open(queues.stream(Queue::Retry).clone(), 0).await?.batch().await?.into_iter().next();
    Ok(first.map(|record| match record.envelope.attempt_log {
        Some(history) if history.errors > 0 => history.first_error,
        // It has waited behind a rejected message since it came.
        _ => record.position.stored,
    }))
}
