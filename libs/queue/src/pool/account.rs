//! Reading and writing the ledger, which is the key `pool` in the state bucket. Each write is a compare-and-set.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;
use waystation_jetstream::{Cause, Error, NO_REVISION, Nats, encode};

use super::ledger::Ledger;
use crate::buckets::state_bucket;
use crate::error::QueueError;

/// The ledger's key.
pub const LEDGER_KEY: &str = "pool";

/// How old a ledger may be that only decides whether growing is worth a try.
const RECENT: Duration = Duration::from_millis(500);
/// How many times a write is tried when other pods write first.
const MAX_TRIES: usize = 50;

/// The pool, as one process uses it.
#[derive(Clone)]
pub struct Pool {
    nats: Nats,
    shared: Arc<Shared>,
}

/// What all users of one connection share.
#[derive(Default)]
struct Shared {
    /// The ledger as it was last read. Holding the lock makes this process's writes go one at a time.
    last_read: Mutex<Option<(Instant, Arc<Ledger>)>>,
}

/// What the ledger's key holds.
#[derive(Debug)]
pub enum StoredLedger {
    /// The operator has not written a ledger.
    Absent,
    /// It is damaged, or is from a later version. Any stream may have a grant in it.
    Unreadable(Cause),
    /// The ledger.
    Found(Ledger),
}

impl StoredLedger {
    /// Reads the key's value, which is empty if the key has been deleted.
    pub fn decode(stored: &[u8]) -> Self {
        if stored.is_empty() {
            return Self::Absent;
        }
        serde_json::from_slice(stored).map_or_else(|error| Self::Unreadable(Cause::new(error)), Self::Found)
    }

    /// The ledger, or why there is none to go by.
    pub fn found(&self) -> Result<&Ledger, QueueError> {
        match self {
            Self::Absent => Err(QueueError::NoLedger),
            Self::Unreadable(cause) => Err(QueueError::UnreadableLedger(cause.clone())),
            Self::Found(ledger) => Ok(ledger),
        }
    }

    /// Whether a pod may have been allowed to make this stream larger than `size`.
    pub(crate) fn may_grant_above(&self, stream: &str, size: u64) -> bool {
        match self {
            Self::Absent => false,
            Self::Unreadable(_) => true,
            Self::Found(ledger) => ledger.granted().any(|(name, granted)| name == stream && granted > size),
        }
    }
}

impl Pool {
    /// The pool that this connection reaches.
    pub fn of(nats: &Nats) -> Self {
        Self { nats: nats.clone(), shared: nats.shared_state() }
    }

    /// The ledger and its revision.
    pub(crate) async fn read(&self) -> Result<(StoredLedger, u64), Error> {
        let slot = state_bucket(&self.nats).get(LEDGER_KEY).await?;
        Ok(slot.map_or((StoredLedger::Absent, NO_REVISION), |slot| {
            (StoredLedger::decode(&slot.value), slot.position.sequence)
        }))
    }

    /// The ledger as it was a moment ago.
    pub(super) async fn recent(&self) -> Result<Arc<Ledger>, QueueError> {
        let mut last_read = self.shared.last_read.lock().await;
        if let Some((_, ledger)) = last_read.as_ref().filter(|(at, _)| at.elapsed() < RECENT) {
            return Ok(ledger.clone());
        }
        let ledger = Arc::new(self.read().await?.0.found()?.clone());
        *last_read = Some((Instant::now(), ledger.clone()));
        Ok(ledger)
    }

    /// Replaces the ledger with what `next` makes of it, and returns the new ledger. `next` may be called many times.
    pub async fn rewrite<T>(
        &self,
        next: impl Fn(&StoredLedger) -> Result<(Ledger, T), QueueError>,
    ) -> Result<(Arc<Ledger>, T), QueueError> {
        let mut last_read = self.shared.last_read.lock().await;
        for _ in 0..MAX_TRIES {
            let (stored, revision) = self.read().await?;
            let (ledger, outcome) = next(&stored)?;
            if stored.found() != Ok(&ledger) {
                match state_bucket(&self.nats).put(LEDGER_KEY, encode(&ledger), Some(revision)).await {
                    Err(Error::Conflict) => continue,
                    written => written?,
                };
            }
            let ledger = Arc::new(ledger);
            *last_read = Some((Instant::now(), ledger.clone()));
            return Ok((ledger, outcome));
        }
        Err(QueueError::LedgerContended)
    }

    /// Gives back what a stream no longer takes, after it has gone from `before` to `size` bytes.
    pub async fn give_back(&self, stream: &str, before: u64, size: u64) -> Result<(), QueueError> {
        self.change(|ledger| ledger.lower(stream, before, size)).await
    }

    /// Changes the ledger that the operator has written.
    pub(super) async fn change<T>(&self, change: impl Fn(&mut Ledger) -> T) -> Result<T, QueueError> {
        let next = |stored: &StoredLedger| {
            let mut ledger = stored.found()?.clone();
            let outcome = change(&mut ledger);
            Ok((ledger, outcome))
        };
        Ok(self.rewrite(next).await?.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ledger_that_cannot_be_read_is_not_taken_for_none() {
        let unreadable = StoredLedger::decode(br#"{"fromALaterVersion": 1}"#);
        assert!(matches!(unreadable.found(), Err(QueueError::UnreadableLedger(_))));
        assert!(unreadable.may_grant_above("queue", 0));

        let deleted = StoredLedger::decode(b"");
        assert_eq!(deleted.found(), Err(QueueError::NoLedger));
        assert!(!deleted.may_grant_above("queue", 0));

        let empty = StoredLedger::decode(&encode(&Ledger::default()));
        assert_eq!(empty.found(), Ok(&Ledger::default()));
        assert!(!empty.may_grant_above("queue", 0));
    }
}
