//! Whether a message fits in the retry queue, which keeps room to reschedule the messages that it holds.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;
use waystation_message::Queue;
use waystation_queue::{QueueError, Queues, Space, Writer};

/// How long the retry queue is taken for full before NATS is asked again.
const FULL_FOR: Duration = Duration::from_millis(250);
/// How long its size is trusted. The operator may shrink an elastic one.
const SIZE_TRUSTED_FOR: Duration = Duration::from_secs(1);

/// What the config says about the retry queue's size.
#[derive(Clone, Copy, Default)]
pub(super) struct RetrySize {
    /// The value of `storage.retry`, if that is set.
    pub limit: Option<u64>,
    /// The stored size of the largest message.
    pub largest_message: u64,
}

/// Lets new messages into one retry queue.
pub(super) struct RetryRoom {
    writer: Writer,
    size: parking_lot::Mutex<RetrySize>,
    last: tokio::sync::Mutex<Option<Measured>>,
    /// Bytes that were let in and may not have arrived yet.
    on_the_way: AtomicU64,
}

struct Measured {
    /// The stream holds no more than its `bytes`, which count what has been let in since.
    space: Space,
    at: Instant,
    was_full: bool,
}

impl RetrySize {
    fn fits(self, space: Space, message: u64) -> bool {
        space.bytes + message <= space.retry_capacity(self.largest_message).min(self.limit.unwrap_or(u64::MAX))
    }
}

impl RetryRoom {
    pub(super) fn new(queues: &Queues) -> Self {
        Self {
            writer: Writer::new(queues),
            size: Default::default(),
            last: Default::default(),
            on_the_way: AtomicU64::new(0),
        }
    }

    pub(super) fn set_size(&self, size: RetrySize) {
        *self.size.lock() = size;
    }

    /// Sets room aside for a message, and returns whether there was any. An elastic retry queue grows for it.
    pub(super) async fn try_reserve(&self, message: u64) -> Result<bool, QueueError> {
        let mut last = self.last.lock().await;
        let size = *self.size.lock();
        let is_good = |measured: &Measured| match measured.at.elapsed() {
            age if size.fits(measured.space, message) => age < SIZE_TRUSTED_FOR,
            age => measured.was_full && age < FULL_FOR,
        };
        let measured = match last.take().filter(is_good) {
            Some(measured) => last.insert(measured),
            None => last.insert(self.measure_and_grow(size, message).await?),
        };
        if !size.fits(measured.space, message) {
            return Ok(false);
        }
        measured.space.bytes += message;
        self.on_the_way.fetch_add(message, Relaxed);
        Ok(true)
    }

    /// A message that was let in has been stored, or never will be.
    pub(super) fn arrived(&self, message: u64) {
        self.on_the_way.fetch_sub(message, Relaxed);
    }

    async fn measure_and_grow(&self, size: RetrySize, message: u64) -> Result<Measured, QueueError> {
        let mut space = self.measure().await?;
        if !size.fits(space, message) && (size.limit.is_none() || space.size == 0) {
            let for_rescheduling = size.largest_message.min(space.bytes + message);
            self.writer
                .room()
                .make_room(Queue::Retry, self.on_the_way.load(Relaxed) + message + for_rescheduling)
                .await?;
            space = self.measure().await?;
        }
        Ok(Measured { space, at: Instant::now(), was_full: !size.fits(space, message) })
    }

    async fn measure(&self) -> Result<Space, QueueError> {
        let on_the_way = self.on_the_way.load(Relaxed);
        let info = self.writer.queues().stream(Queue::Retry).info_if_any().await?;
        Ok(info.map_or_else(Space::default, |info| Space { size: info.max_bytes(), bytes: info.bytes() + on_the_way }))
    }
}
