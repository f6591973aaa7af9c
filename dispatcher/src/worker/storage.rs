//! A schedule's reads and moves, carried out in NATS. Each is tried until it is done.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, mpsc};
use tokio::time::sleep;
use tracing::warn;
use waystation_queue::{Envelope, Error, Lane, Lease, Position, Queue, Queues, Record, RetrySubject, RetrySubjects};

use super::Input;
use crate::metrics;
use crate::schedule::{Settled, Settlement};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(200);
/// How long the retry queue is taken for full before NATS is asked again.
const FULL_FOR: Duration = Duration::from_millis(250);
/// The retry queue's spare room fits one message at a time, so a reschedule may have to wait its turn.
const RESCHEDULE_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Storage {
    id: String,
    queues: Queues,
    lease: Lease,
    inputs: mpsc::UnboundedSender<Input>,
    /// `storage.retry`. The stream is larger, by the room that is kept for rescheduling.
    pub retry_limit: AtomicU64,
    gauge: Mutex<Gauge>,
    /// Bytes that were let into the retry queue and may not have arrived yet.
    on_the_way: AtomicU64,
    /// What the next ordered move must expect. Holding the lock makes those moves one at a time.
    last_sequence: Mutex<Option<u64>>,
}

#[derive(Default)]
struct Gauge {
    /// No less than the retry queue holds.
    bytes: Option<u64>,
    found_full: Option<Instant>,
}

pub(super) struct Scan {
    pub retry_subjects: RetrySubjects,
    pub has_queued: bool,
    pub has_once: bool,
}

impl Storage {
    pub(super) fn new(id: &str, queues: &Queues, lease: &Lease, inputs: mpsc::UnboundedSender<Input>) -> Arc<Self> {
        Arc::new(Self {
            id: id.into(),
            queues: queues.clone(),
            lease: lease.clone(),
            inputs,
            retry_limit: AtomicU64::new(0),
            gauge: Mutex::default(),
            on_the_way: AtomicU64::new(0),
            last_sequence: Mutex::default(),
        })
    }

    /// Repeats a call until it succeeds, and tells the worker of each failure.
    async fn retry_forever<T, F: Future<Output = Result<T, Error>>>(&self, call: impl Fn() -> F) -> T {
        loop {
            match call().await {
                Ok(value) => return value,
                Err(error) => _ = self.inputs.send(Input::Failed(error)),
            }
            sleep(PAUSE_AFTER_FAILURE).await;
        }
    }

    pub(super) async fn get(&self, queue: Queue, sequence: u64) -> Option<Record> {
        let get = || async {
            match self.queues.stream(queue).get(sequence).await {
                Err(Error::NoStream) => Ok(None),
                other => other,
            }
        };
        self.retry_forever(get).await
    }

    pub(super) async fn read(&self, subject: RetrySubject, sequence: u64) -> Option<Record> {
        self.retry_forever(|| self.queues.next_in_retry(subject, sequence)).await
    }

    pub(super) async fn look(&self, key: u128, for_rejected: bool) -> Option<Record> {
        if for_rejected && let Some(rejected) = self.read(RetrySubject::Rejected(key), 0).await {
            return Some(rejected);
        }
        self.read(RetrySubject::Behind(key), 0).await
    }

    pub(super) async fn scout(&self, sequence: u64) -> Option<Record> {
        self.retry_forever(|| self.queues.next_queued(Lane::Durable, sequence)).await
    }

    /// With `fence`, first shuts out the moves of any former owner, so that what is found stays true.
    pub(super) async fn scan(&self, fence: bool) -> Scan {
        let scan = || async {
            if fence && self.queues.stream(Queue::Retry).info().await.err() != Some(Error::NoStream) {
                *self.last_sequence.lock().await = Some(self.queues.fence().await?);
            }
            let [has_durable, has_once] = self.queues.lanes_in_use().await?;
            Ok(Scan {
                retry_subjects: self.queues.retry_subjects().await?,
                has_queued: has_durable || has_once,
                has_once,
            })
        };
        self.retry_forever(scan).await
    }

    pub(super) async fn settle(&self, Settlement { queue, position, receipt, copy }: Settlement) -> Settled {
        let from = (queue, position);
        let settled = match copy {
            Some((Queue::Dead, envelope)) => self.retry_forever(|| self.dead_letter(from, &envelope)).await,
            Some((_, envelope)) if queue == Queue::Retry => self.reschedule(from, &envelope).await,
            Some((_, envelope)) if self.retry_forever(|| self.admit(envelope.stored_size())).await => {
                let settled = self.retry_forever(|| self.move_to_retry(from, &envelope)).await;
                self.on_the_way.fetch_sub(envelope.stored_size(), Relaxed);
                settled
            }
            Some(_) => Settled::Full,
            None => Settled::Done,
        };
        if settled != Settled::Full {
            self.retry_forever(|| self.queues.stream(queue).remove(position, receipt.clone())).await;
        }
        settled
    }

    async fn dead_letter(&self, from: (Queue, Position), envelope: &Envelope) -> Result<Settled, Error> {
        match self.queues.dead_letter(from, envelope).await {
            Err(Error::Full | Error::TooLarge) => return Ok(Settled::Full),
            stored => stored?,
        };
        let (reason, status) =
            (envelope.dead_reason().label(), envelope.history.as_ref().and_then(|history| history.status));
        metrics::dead_letter(&self.id, envelope.dead_reason());
        warn!(destination = self.id, id = %envelope.id, reason, status, "a message became a dead letter");
        Ok(Settled::Done)
    }

    async fn admit(&self, size: u64) -> Result<bool, Error> {
        let (mut gauge, limit) = (self.gauge.lock().await, self.retry_limit.load(Relaxed));
        let fits = |gauge: &Gauge| gauge.bytes.is_some_and(|bytes| bytes + size <= limit);
        if !fits(&gauge) && gauge.found_full.is_none_or(|at| at.elapsed() > FULL_FOR) {
            let on_the_way = self.on_the_way.load(Relaxed);
            gauge.bytes = Some(self.queues.stream(Queue::Retry).info().await?.bytes() + on_the_way);
            gauge.found_full = (!fits(&gauge)).then(Instant::now);
        }
        let admitted = fits(&gauge);
        if admitted {
            gauge.bytes = gauge.bytes.map(|bytes| bytes + size);
            self.on_the_way.fetch_add(size, Relaxed);
        }
        Ok(admitted)
    }

    async fn reschedule(&self, from: (Queue, Position), envelope: &Envelope) -> Settled {
        let started = Instant::now();
        loop {
            match self.retry_forever(|| self.move_to_retry(from, envelope)).await {
                Settled::Full if started.elapsed() < RESCHEDULE_TIMEOUT => sleep(Duration::from_millis(10)).await,
                settled => return settled,
            }
        }
    }

    async fn move_to_retry(&self, from: (Queue, Position), envelope: &Envelope) -> Result<Settled, Error> {
        let stored = match envelope.key {
            Some(_) => self.move_to_retry_in_order(from, envelope).await,
            None => self.queues.move_to_retry(from, envelope, None).await,
        };
        match stored {
            Ok(Some(_)) => Ok(Settled::Done),
            Ok(None) => Ok(Settled::DoneBefore),
            Err(Error::Full | Error::TooLarge) => Ok(Settled::Full),
            Err(error) => Err(error),
        }
    }

    async fn move_to_retry_in_order(&self, from: (Queue, Position), envelope: &Envelope) -> Result<Option<u64>, Error> {
        let mut last_sequence = self.last_sequence.lock().await;
        loop {
            let expected = match *last_sequence {
                Some(sequence) => sequence,
                None => self.queues.stream(Queue::Retry).info().await?.last().sequence,
            };
            // Asked after the sequence was read: if the lease still holds, no new owner had moved it.
            if !self.lease.is_held() {
                return Err(Error::Conflict);
            }
            let was_known = last_sequence.take().is_some();
            match self.queues.move_to_retry(from, envelope, Some(expected)).await {
                Err(Error::Conflict) if was_known => {}
                stored => return stored.inspect(|sequence| *last_sequence = *sequence),
            }
        }
    }
}
