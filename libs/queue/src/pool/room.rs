//! What a process knows of a stream's room, and when it checks again.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::time::{Instant, sleep};
use waystation_jetstream::{Cause, StreamInfo};
use waystation_message::Queue;
use waystation_message::timing::EXISTS_FOR;

use super::account::Pool;
use super::growth::{self, Checked, Need, holds_only_a_burst};
use super::ledger::Bound;
use crate::error::QueueError;
use crate::metadata::HubStream;
use crate::queues::Queues;

/// A writer checks again when it has written a quarter of the free space, or this much if that is more.
const MIN_BETWEEN_CHECKS: u64 = 64 << 10;
/// How long a stream that cannot grow is taken to have the room that it had.
const AT_LIMIT_FOR: Duration = Duration::from_millis(100);
/// How long a stream counts as nearly full after it was last seen so.
const NEARLY_FULL_FOR: Duration = Duration::from_mins(1);
/// How long a write waits for a receiver that keeps up to make room, when the pool has none.
const BURST_WAIT: Duration = Duration::from_secs(3);
const BURST_PAUSE: Duration = Duration::from_millis(20);

/// A stream's size and contents.
#[derive(Clone, Copy, Debug, Default)]
pub struct Space {
    /// The size at which it is full, unless it grows.
    pub size: u64,
    /// The bytes that it holds.
    pub bytes: u64,
}

impl Space {
    /// The bytes that still fit.
    pub fn free(self) -> u64 {
        self.size.saturating_sub(self.bytes)
    }

    /// What new messages may fill of a retry queue. Rescheduling stores the new copy before it removes the old one,
    /// so room is kept for one more message.
    pub fn retry_capacity(self, largest_message: u64) -> u64 {
        self.size - (self.size / 2).min(largest_message)
    }
}

/// The room in one destination's streams. Clones share what they know of it.
#[derive(Clone)]
pub struct Room {
    queues: Queues,
    streams: Arc<[StreamRoom; 3]>,
}

/// One process's knowledge of one stream.
#[derive(Default)]
pub(crate) struct StreamRoom {
    /// Holding the lock makes the checks go one at a time.
    last_check: Arc<tokio::sync::Mutex<Option<Check>>>,
    estimate: Mutex<Estimate>,
}

#[derive(Default)]
struct Estimate {
    /// What the last check that succeeded has found.
    seen: Option<Seen>,
    /// The bytes that have been stored since the last check began.
    written: u64,
    /// The bytes of the writes that have begun and have not ended.
    pending: u64,
    nearly_full_until: Option<Instant>,
}

struct Check {
    began: Instant,
    /// The free bytes that it tried for.
    asked: u64,
    outcome: Result<Seen, QueueError>,
}

/// What a check has found.
#[derive(Clone, Copy)]
pub struct Seen {
    /// The stream's size and contents.
    pub space: Space,
    /// The limit that the stream has met, if it could not grow.
    pub bound: Option<Bound>,
    /// How long the stream had been there under its present leader.
    pub(crate) tenure: Duration,
    pub(crate) at: Instant,
    holds_only_a_burst: bool,
    takes_packs: bool,
}

/// A write that has begun. The stream's room is counted as taken until this is dropped.
pub(crate) struct PendingWrite<'a> {
    room: &'a StreamRoom,
    bytes: u64,
}

impl Drop for PendingWrite<'_> {
    fn drop(&mut self) {
        self.room.estimate.lock().pending -= self.bytes;
    }
}

impl Check {
    /// Whether another check would be of no use to a writer whose need arose at `since`.
    fn answers(&self, need: Need, since: Instant) -> bool {
        let is_newer = self.began >= since;
        match &self.outcome {
            Ok(seen) if seen.bound.is_some() => {
                let is_hopeless = need.bytes <= self.asked.max(seen.space.size);
                let is_still_full = seen.space.free() < need.bytes && !seen.holds_only_a_burst;
                is_hopeless && (is_newer || (is_still_full && seen.at.elapsed() < AT_LIMIT_FOR))
            }
            Ok(seen) => {
                is_newer && seen.space.free() >= need.bytes && need.refused_at.is_none_or(|size| seen.space.size > size)
            }
            Err(_) => is_newer,
        }
    }
}

impl Room {
    pub(crate) fn new(queues: &Queues, streams: Arc<[StreamRoom; 3]>) -> Self {
        Self { queues: queues.clone(), streams }
    }

    pub(crate) fn queues(&self) -> &Queues {
        &self.queues
    }

    fn room(&self, queue: Queue) -> &StreamRoom {
        &self.streams[queue as usize]
    }

    /// Grows or creates an elastic stream until `bytes` are free, as far as the pool allows. Returns what it has then.
    pub async fn make_room(&self, queue: Queue, bytes: u64) -> Result<Space, QueueError> {
        Ok(self.check(queue, Need { bytes, ..Need::default() }, Instant::now()).await?.space)
    }

    /// What the queue holds, and the size up to which it may grow now.
    pub async fn capacity(&self) -> Result<Space, QueueError> {
        let info = self.queues.stream(Queue::Queue).info().await?;
        let mut size = info.max_bytes();
        if info.is_elastic() {
            let ledger = Pool::of(self.queues.nats()).recent().await?;
            size = size.max(ledger.limits().limit(info.name(), Queue::Queue, info.namespace()));
        }
        Ok(Space { size, bytes: info.bytes() })
    }

    /// The bytes that a replay or a resend may add to the queue. Half of it is always left to new messages.
    pub async fn spare_room(&self) -> Result<u64, QueueError> {
        let space = self.capacity().await?;
        Ok((space.size / 2).saturating_sub(space.bytes))
    }

    /// What the last check of a stream has found, if there has been one.
    pub fn seen(&self, queue: Queue) -> Option<Seen> {
        self.room(queue).estimate.lock().seen
    }

    /// Whether the queue has lately been found with little room, and unable to grow.
    pub fn is_nearly_full(&self) -> bool {
        self.room(Queue::Queue).estimate.lock().nearly_full_until.is_some_and(|until| Instant::now() < until)
    }

    /// Whether the queue took packs when it was last checked.
    pub(crate) fn takes_packs(&self) -> bool {
        self.seen(Queue::Queue).is_some_and(|seen| seen.takes_packs)
    }

    /// Counts a write as under way. If the stream may lack the room for it, or may not exist, it is checked first.
    pub(crate) async fn begin_write(&self, queue: Queue, bytes: u64) -> PendingWrite<'_> {
        let room = self.room(queue);
        let write = PendingWrite { room, bytes };
        let is_in_doubt = {
            let mut estimate = room.estimate.lock();
            estimate.pending += bytes;
            estimate.seen.is_none_or(|seen| {
                let may_be_gone = queue != Queue::Queue && seen.at.elapsed() > EXISTS_FOR;
                may_be_gone || (seen.bound.is_none() && estimate.written + estimate.pending > seen.space.free())
            })
        };
        if is_in_doubt {
            // If the check fails, NATS's answer to the write decides. Boxing the rare path keeps every write small.
            _ = Box::pin(self.make_room(queue, bytes)).await;
        }
        write
    }

    /// Counts a write as stored, and has the stream checked in the background if that is due.
    pub(crate) fn note_stored(&self, queue: Queue, write: &PendingWrite<'_>) {
        let mut estimate = write.room.estimate.lock();
        estimate.written += write.bytes;
        let free = estimate.seen.map_or(0, |seen| seen.space.free());
        let is_due = estimate.written > (free / 4).max(MIN_BETWEEN_CHECKS);
        drop(estimate);
        if is_due && let Ok(last_check) = write.room.last_check.clone().try_lock_owned() {
            tokio::spawn(self.clone().run_check(queue, Need::default(), last_check));
        }
    }

    /// Waits until a stream has `bytes` free. It fails with [`QueueError::Full`] only if the stream has no room and cannot
    /// grow. `refused_at` is the size at which NATS has just refused those bytes, if it has.
    pub async fn wait_for_room(&self, queue: Queue, bytes: u64, refused_at: Option<u64>) -> Result<Seen, QueueError> {
        let started = Instant::now();
        loop {
            let seen = self.check(queue, Need { bytes, refused_at, pending: 0 }, Instant::now()).await?;
            let Some(bound) = seen.bound.filter(|_| seen.space.free() < bytes) else { return Ok(seen) };
            self.room(queue).estimate.lock().nearly_full_until = Some(Instant::now() + NEARLY_FULL_FOR);
            // A limit that the destination or its tenant was given must not slow the hub's other senders down.
            let is_others_doing = matches!(bound, Bound::Pool | Bound::Server);
            let will_drain = seen.holds_only_a_burst && bytes <= seen.space.size;
            if !is_others_doing || !will_drain || started.elapsed() > BURST_WAIT {
                return Err(QueueError::Full);
            }
            sleep(BURST_PAUSE).await;
        }
    }

    /// The stream's state as of `since` or later. The writers that ask at the same time share one check.
    pub(crate) async fn seen_since(&self, queue: Queue, since: Instant) -> Result<Seen, QueueError> {
        self.check(queue, Need::default(), since).await
    }

    async fn check(&self, queue: Queue, need: Need, since: Instant) -> Result<Seen, QueueError> {
        let last_check = self.room(queue).last_check.clone().lock_owned().await;
        if let Some(check) = last_check.as_ref().filter(|check| check.answers(need, since)) {
            return check.outcome.clone();
        }
        // A check has a task of its own, so that it serves the other writers even if this one gives up.
        let task = tokio::spawn(self.clone().run_check(queue, need, last_check));
        task.await.map_err(|error| QueueError::GrowthAborted(Cause::new(error)))?
    }

    async fn run_check(
        self,
        queue: Queue,
        need: Need,
        mut last_check: OwnedMutexGuard<Option<Check>>,
    ) -> Result<Seen, QueueError> {
        let began = Instant::now();
        let pending = {
            let mut estimate = self.room(queue).estimate.lock();
            estimate.written = 0;
            estimate.pending
        };
        let outcome = growth::check(&self.queues, queue, Need { pending, ..need }).await.map(Seen::from);
        if let Ok(seen) = outcome {
            let mut estimate = self.room(queue).estimate.lock();
            estimate.seen = Some(seen);
            if seen.bound.is_some() && seen.space.free() < seen.space.size / 4 {
                estimate.nearly_full_until = Some(seen.at + NEARLY_FULL_FOR);
            }
        }
        *last_check = Some(Check { began, asked: need.bytes, outcome: outcome.clone() });
        outcome
    }
}

impl From<Checked> for Seen {
    fn from(Checked { info, bound }: Checked) -> Self {
        let info = info.as_ref();
        Self {
            space: info.map(|info| Space { size: info.max_bytes(), bytes: info.bytes() }).unwrap_or_default(),
            bound,
            tenure: info.map(StreamInfo::tenure).unwrap_or_default(),
            at: Instant::now(),
            holds_only_a_burst: info.is_some_and(holds_only_a_burst),
            takes_packs: info.is_some_and(StreamInfo::takes_packs),
        }
    }
}
