//! A schedule's reads and moves, carried out in NATS. Each is tried until it is done.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};
use tracing::warn;
use waystation_cluster::{Lease, Purge};
use waystation_history::{Recorder, Step};
use waystation_jetstream::Error;
use waystation_message::{DeadReason, Envelope, Queue};
use waystation_queue::{
    Cursor, HubStream, Inventory, MessageHandle, MessageStore, QueueError, Queues, StoredMessage, Writer,
};

use super::retry_room::{RetryRoom, RetrySize};
use crate::metrics;
use crate::schedule::{KeySearch, NoRoom, Settled, Settlement};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(200);
/// The retry queue's spare room fits one message at a time, so a reschedule may have to wait this long for its turn.
const RESCHEDULE_TIMEOUT: Duration = Duration::from_secs(2);
const RESCHEDULE_PAUSE: Duration = Duration::from_millis(10);

/// Hears of each call that has failed.
pub(super) type OnFailure = Box<dyn Fn(QueueError) + Send + Sync>;

/// One destination's queues, as a session uses them.
pub(super) struct Storage {
    destination: String,
    writer: Writer,
    store: MessageStore,
    lease: Lease,
    history: Recorder,
    on_failure: OnFailure,
    retry_room: RetryRoom,
    /// The retry queue's last sequence, which the next ordered move must find there. Holding the lock makes those
    /// moves go one at a time.
    last_sequence: Mutex<Option<u64>>,
}

impl Storage {
    pub(super) fn new(
        destination: &str,
        queues: &Queues,
        lease: &Lease,
        history: &Recorder,
        on_failure: OnFailure,
    ) -> Self {
        Self {
            destination: destination.into(),
            writer: Writer::new(queues),
            store: MessageStore::new(queues),
            lease: lease.clone(),
            history: history.clone(),
            on_failure,
            retry_room: RetryRoom::new(queues),
            last_sequence: Mutex::default(),
        }
    }

    pub(super) fn store(&self) -> &MessageStore {
        &self.store
    }

    pub(super) fn set_retry_size(&self, size: RetrySize) {
        self.retry_room.set_size(size);
    }

    /// Repeats a call until it succeeds, and tells the worker of each failure.
    async fn retry_forever<T, E, F>(&self, call: impl Fn() -> F) -> T
    where
        E: Into<QueueError>,
        F: Future<Output = Result<T, E>>,
    {
        loop {
            match call().await {
                Ok(value) => return value,
                Err(error) => (self.on_failure)(error.into()),
            }
            sleep(PAUSE_AFTER_FAILURE).await;
        }
    }

    /// Reads a claimed message again.
    ///
    /// A missing stream counts as a failure here. If the message were taken for gone while it is still stored, the
    /// next of its key would overtake it.
    pub(super) async fn reload(&self, handle: MessageHandle) -> Option<StoredMessage> {
        self.retry_forever(|| self.store.get(handle)).await
    }

    /// Reads a message that a user has named.
    pub(super) async fn find(&self, handle: MessageHandle) -> Option<StoredMessage> {
        let get = || async {
            match self.store.get(handle).await {
                Err(Error::NoStream) => Ok(None),
                other => other,
            }
        };
        self.retry_forever(get).await
    }

    pub(super) async fn read_step(&self, step: usize, from: Cursor) -> Option<StoredMessage> {
        self.retry_forever(|| self.store.next_on_step(step, from)).await
    }

    pub(super) async fn read_key(&self, key: u128, search: KeySearch) -> Option<StoredMessage> {
        if search == KeySearch::RejectedOrParked
            && let Some(rejected) = self.retry_forever(|| self.store.rejected(key)).await
        {
            return Some(rejected);
        }
        self.retry_forever(|| self.store.first_parked(key)).await
    }

    pub(super) async fn read_ahead(&self, from: Cursor) -> Option<StoredMessage> {
        self.retry_forever(|| self.store.next_durable(from)).await
    }

    pub(super) async fn scan(&self) -> Inventory {
        self.retry_forever(|| self.store.inventory()).await
    }

    pub(super) async fn purge(&self, purge: &Purge) -> u64 {
        let carry_out = || async {
            self.store.prepare_purge(&purge.end).await?;
            purge.carry_out(self.writer.queues()).await
        };
        self.retry_forever(carry_out).await
    }

    /// Stores that a cancelled message is settled, so that no later owner sends it and history shows it.
    pub(super) async fn confirm_cancel(&self) -> Result<(), QueueError> {
        self.history.flush().await;
        self.store.save_notes().await
    }

    /// Shuts out the ordered moves that a former owner still has on their way, so that what a scan finds stays true.
    pub(super) async fn fence(&self) {
        let fence = || async {
            // A former owner checks its lease after it has seen the retry queue, so a missing one needs no fence.
            // Nor does one that is closed for its deletion, since that takes no move.
            let retry = self.writer.queues().stream(Queue::Retry).info_unless_absent().await?;
            if retry.is_some_and(|info| !info.awaits_deletion()) {
                *self.last_sequence.lock().await = Some(self.writer.fence().await?);
            }
            Ok::<_, QueueError>(())
        };
        self.retry_forever(fence).await;
    }

    /// Stores the copy, if there is one, and then removes the original.
    pub(super) async fn settle(&self, settlement: Settlement) -> Settled {
        let Settlement { original, claim, copy } = settlement;
        let settled = match copy {
            None => Settled::Done,
            Some((Queue::Dead, copy)) => self.retry_forever(|| self.dead_letter(original, &copy)).await,
            Some((_, copy)) if original.queue() == Queue::Retry => self.reschedule(original, &copy).await,
            Some((_, copy)) => self.enter_retry_queue(original, &copy).await,
        };
        if !matches!(settled, Settled::Refused(_)) {
            self.retry_forever(|| self.store.remove(original, claim.clone())).await;
        }
        settled
    }

    async fn dead_letter(&self, original: MessageHandle, copy: &Envelope) -> Result<Settled, QueueError> {
        if let Err(error) = self.writer.dead_letter(original, copy).await {
            return as_refusal(error);
        }
        let reason = copy.dead_reason();
        let status = copy.attempt_log.as_ref().and_then(|log| log.status);
        metrics::dead_letter(&self.destination, reason);
        self.history.record_step(copy.story_key(), &self.destination, Step::Dead(reason.label()));
        warn!(
            destination = self.destination,
            id = %copy.id,
            reason = reason.label(),
            status,
            "a message became a dead letter",
        );
        // Once the original is gone, whoever finishes the cancellation has nothing to record.
        if reason == DeadReason::Cancelled {
            self.history.flush().await;
        }
        Ok(Settled::Done)
    }

    /// Copies a message from the queue to the retry queue, if it fits within `storage.retry`.
    async fn enter_retry_queue(&self, original: MessageHandle, copy: &Envelope) -> Settled {
        let size = copy.stored_size();
        if !self.retry_forever(|| self.retry_room.try_reserve(size)).await {
            return Settled::Refused(NoRoom::QueueFull);
        }
        let settled = self.retry_forever(|| self.copy_to_retry(original, copy)).await;
        self.retry_room.arrived(size);
        settled
    }

    /// Copies a message within the retry queue, which may use the room that is kept for this.
    async fn reschedule(&self, original: MessageHandle, copy: &Envelope) -> Settled {
        let started = Instant::now();
        loop {
            let settled = self.retry_forever(|| self.copy_to_retry(original, copy)).await;
            if settled != Settled::Refused(NoRoom::QueueFull) || started.elapsed() >= RESCHEDULE_TIMEOUT {
                return settled;
            }
            sleep(RESCHEDULE_PAUSE).await;
        }
    }

    async fn copy_to_retry(&self, original: MessageHandle, copy: &Envelope) -> Result<Settled, QueueError> {
        let stored = match copy.key {
            Some(_) => self.copy_to_retry_in_order(original, copy).await,
            None => self.writer.move_to_retry(original, copy, None).await,
        };
        if stored.is_ok() {
            let has_errors = copy.attempt_log.as_ref().is_some_and(|log| log.errors > 0);
            let step = if has_errors { Step::Rescheduled } else { Step::Parked };
            self.history.record_step(copy.story_key(), &self.destination, step);
        }
        match stored {
            Ok(Some(_)) => Ok(Settled::Done),
            Ok(None) => Ok(Settled::DoneBefore),
            Err(error) => as_refusal(error),
        }
    }

    /// Stores the copy only if nobody else has written to the retry queue, as a new owner's fence does.
    async fn copy_to_retry_in_order(
        &self,
        original: MessageHandle,
        copy: &Envelope,
    ) -> Result<Option<u64>, QueueError> {
        let mut last_sequence = self.last_sequence.lock().await;
        loop {
            let remembered = last_sequence.take();
            let expected = match remembered {
                Some(sequence) => sequence,
                None => self.writer.last_retry_sequence().await?,
            };
            // The lease is checked after the sequence was read. If it still holds, no new owner had moved the sequence.
            if !self.lease.is_held() {
                return Err(Error::Conflict.into());
            }
            match self.writer.move_to_retry(original, copy, Some(expected)).await {
                // An unordered move has come between, so the sequence must be read again.
                Err(QueueError::Nats(Error::Conflict)) if remembered.is_some() => {}
                Err(error) => return Err(error),
                Ok(sequence) => {
                    *last_sequence = sequence;
                    return Ok(sequence);
                }
            }
        }
    }
}

/// Tells a want of room, which the schedule deals with, from a failure, which is tried again.
fn as_refusal(error: QueueError) -> Result<Settled, QueueError> {
    match error {
        QueueError::Full => Ok(Settled::Refused(NoRoom::QueueFull)),
        QueueError::TooLarge => Ok(Settled::Refused(NoRoom::MessageTooLarge)),
        other => Err(other),
    }
}
