//! What NATS has lately refused to do, with its own reasons.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// A refusal that has not come again for this long is forgotten.
const MEMORY: Duration = Duration::from_mins(5);

/// How often a silent stream is asked for its reason.
const INVESTIGATION_INTERVAL: Duration = Duration::from_secs(5);

/// What was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    /// A publish.
    Write,
    /// A pull, or the creation of its consumer.
    Pull,
}

/// The last refusal of one operation on one stream.
#[derive(Clone)]
pub struct Refusal {
    /// The stream's name.
    pub stream: String,
    /// What was refused.
    pub operation: Operation,
    /// NATS's own words.
    pub reason: String,
    /// When it was refused.
    pub at: Instant,
}

/// At most one refusal for each stream and operation.
#[derive(Default)]
pub struct Refusals {
    last: Mutex<HashMap<(String, Operation), Refusal>>,
    /// The streams whose silence has just been investigated, and when.
    investigated: Mutex<HashMap<String, Instant>>,
}

impl Refusals {
    /// Notes a refusal, in place of the last one.
    pub fn record(&self, stream: &str, operation: Operation, reason: String) {
        let refusal = Refusal { stream: stream.into(), operation, reason, at: Instant::now() };
        self.last.lock().insert((stream.into(), operation), refusal);
    }

    /// Forgets a refusal, because the same operation has now succeeded.
    pub(super) fn clear(&self, stream: &str, operation: Operation) {
        let mut refusals = self.last.lock();
        if !refusals.is_empty() {
            refusals.remove(&(stream.into(), operation));
        }
    }

    /// Forgets everything, because the server may have been restarted.
    pub(super) fn clear_all(&self) {
        self.last.lock().clear();
    }

    /// Whether it is time to ask a stream why it does not answer. Many writes may time out at once.
    pub(super) fn may_investigate(&self, stream: &str) -> bool {
        let mut investigated = self.investigated.lock();
        investigated.retain(|_, at| at.elapsed() < INVESTIGATION_INTERVAL);
        let is_due = !investigated.contains_key(stream);
        investigated.entry(stream.into()).or_insert_with(Instant::now);
        is_due
    }

    /// The refusals that have not been forgotten.
    pub fn recent(&self) -> Vec<Refusal> {
        let mut refusals = self.last.lock();
        refusals.retain(|_, refusal| refusal.at.elapsed() < MEMORY);
        refusals.values().cloned().collect()
    }
}
