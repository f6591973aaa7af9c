//! Reading the backoff steps of a retry queue quickly, when many retries are due at once.
//!
//! A search for a step's next message takes a round trip. So while a step is being read without a pause, the records
//! that follow are fetched together, and kept for a moment.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;
use waystation_jetstream::Error;
use waystation_message::Queue;
use waystation_message::compressed::inflated_len;

use crate::browse::Browser;
use crate::queues::Queues;
use crate::record::Record;
use crate::retry_queue::{BACKOFF_STEPS, RetrySubject, next_in_retry};

/// A read that comes later than this after the last one starts afresh.
const MAX_PAUSE: Duration = Duration::from_millis(100);
/// Reading ahead starts after this many reads with no pause.
const READS_BEFORE_AHEAD: u32 = 16;
/// The most bytes that are kept for one step.
const MAX_KEPT_BYTES: usize = 128 << 10;

/// Reads the steps of one retry queue.
#[derive(Default)]
pub(crate) struct StepReader([Mutex<StepProgress>; BACKOFF_STEPS]);

#[derive(Default)]
struct StepProgress {
    /// The highest sequence that has been returned since the step was last empty. An earlier message may be in its
    /// reader's hands, and could be removed while it is kept here. So only later ones are read ahead.
    furthest: u64,
    run: Option<Run>,
}

/// Reads that have each gone on from the one before.
struct Run {
    reads: u32,
    last_read: Instant,
    browser: Option<Browser>,
    ahead: VecDeque<Record>,
}

impl StepReader {
    /// The first message on a step, at or after `sequence`.
    pub(crate) async fn next(&self, queues: &Queues, number: usize, sequence: u64) -> Result<Option<Record>, Error> {
        let mut step = self.0[number].lock().await;
        let goes_on = sequence == step.furthest + 1;
        let run = step.run.take().filter(|run| goes_on && run.last_read.elapsed() < MAX_PAUSE);
        let mut run = run.unwrap_or_else(Run::new);
        if run.ahead.is_empty() && run.reads >= READS_BEFORE_AHEAD {
            run.read_ahead(queues, number, sequence).await?;
        }
        let found = match run.ahead.pop_front() {
            Some(record) => Some(record),
            None => next_in_retry(queues, RetrySubject::Step(number), sequence).await?,
        };
        match &found {
            Some(record) if record.position.sequence > step.furthest => {
                step.furthest = record.position.sequence;
                step.run = Some(Run { reads: run.reads.saturating_add(1), last_read: Instant::now(), ..run });
            }
            None if sequence <= 1 => step.furthest = 0,
            _ => {}
        }
        Ok(found)
    }
}

impl Run {
    fn new() -> Self {
        Self { reads: 0, last_read: Instant::now(), browser: None, ahead: VecDeque::new() }
    }

    /// Keeps the step's messages among the next records. If that does not pay, the run starts over.
    async fn read_ahead(&mut self, queues: &Queues, number: usize, sequence: u64) -> Result<(), Error> {
        let mut browser = match self.browser.take() {
            Some(browser) => browser,
            None => Browser::open(queues.stream(Queue::Retry).clone(), sequence - 1).await?,
        };
        // A message with a key can also be found by that key, so reading ahead stops at one.
        let prefix = queues.rejected_subject(number, "");
        let mut bytes = 0;
        for stored in browser.raw_batch().await? {
            let Some(key) = stored.subject.strip_prefix(&prefix) else { continue };
            bytes += inflated_len(&stored.payload);
            if key != "_" || bytes > MAX_KEPT_BYTES {
                self.reads = 0;
                return Ok(());
            }
            self.ahead.push_back(Record::single(stored));
        }
        if self.ahead.is_empty() {
            self.reads = 0;
        } else {
            self.browser = Some(browser);
        }
        Ok(())
    }
}
