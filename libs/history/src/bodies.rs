//! The headers and bodies in history.
//!
//! A record of bodies has one frame for each envelope, and is compressed. The messages that arrive while earlier ones are
//! being written share the next record, and a lone message is written at once.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use futures::future::try_join_all;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;
use waystation_jetstream::Error;
use waystation_message::compressed::inflate;
use waystation_message::{Envelope, StoryKey, Timestamp};
use waystation_queue::compress_if_allowed;

use crate::batch::Batch;
use crate::entry::{BodyPlace, Entry, VERSION, frames_of_record, put_frame, put_with_body};
use crate::store::{HistoryStore, Topic};

/// The size of a record that has more than one body. It fits in the smallest history.
const RECORD_BYTES: usize = 64 << 10;
/// How many records may be on their way while the next is still small.
const SMALL_WRITES_AT_ONCE: usize = 1;
/// How many full ones may be on their way besides.
const FULL_WRITES_AT_ONCE: usize = 32;

/// Writes the bodies of one pod.
pub(crate) struct BodyWriter {
    store: HistoryStore,
    line: mpsc::UnboundedSender<Waiting>,
    /// The last write was a success.
    is_working: Arc<AtomicBool>,
    _task: AbortOnDropHandle<()>,
}

/// A message whose sender waits for its answer.
struct Waiting {
    /// The frame of its arrival, which does not point to the body yet.
    arrival: Vec<u8>,
    topic: Topic,
    envelope: Bytes,
    done: oneshot::Sender<Result<(), Error>>,
}

impl BodyWriter {
    pub(crate) fn start(store: HistoryStore) -> Self {
        let (line, waiting) = mpsc::unbounded_channel();
        let is_working = Arc::new(AtomicBool::new(false));
        let task = tokio::spawn(keep_writing(store.clone(), waiting, is_working.clone()));
        Self { store, line, is_working, _task: AbortOnDropHandle::new(task) }
    }

    /// Unless the last write was a success, this tries one with an empty record. So no line forms while NATS fails.
    pub(crate) async fn check(&self) -> Result<(), Error> {
        if !self.is_working.load(Ordering::Relaxed) {
            Box::pin(self.store.append_patiently(Topic::Bodies, Bytes::from_static(&[VERSION]))).await?;
            self.is_working.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    pub(crate) fn write(
        &self,
        entry: &Entry<'_>,
        envelope: &Envelope,
    ) -> impl Future<Output = Result<(), Error>> + use<> {
        let mut arrival = Vec::with_capacity(128);
        entry.write(&mut arrival);
        let (done, outcome) = oneshot::channel();
        _ = self.line.send(Waiting { arrival, topic: Topic::of(entry), envelope: envelope.encode(), done });
        async { outcome.await.unwrap_or(Err(Error::Unanswered)) }
    }
}

async fn keep_writing(store: HistoryStore, mut line: mpsc::UnboundedReceiver<Waiting>, is_working: Arc<AtomicBool>) {
    let small_writes = Arc::new(Semaphore::new(SMALL_WRITES_AT_ONCE));
    let full_writes = Arc::new(Semaphore::new(FULL_WRITES_AT_ONCE));
    let mut left_over = None;
    loop {
        let first = if left_over.is_some() { left_over.take() } else { line.recv().await };
        let Some(first) = first else { return };
        let mut bytes = first.envelope.len();
        let mut group = vec![first];
        let permit = loop {
            if left_over.is_some() || bytes >= RECORD_BYTES {
                break full_writes.clone().acquire_owned().await;
            }
            let next = match line.try_recv() {
                Ok(next) => next,
                Err(_) => tokio::select! {
                    biased;
                    Some(next) = line.recv() => next,
                    permit = small_writes.clone().acquire_owned() => break permit,
                },
            };
            bytes += next.envelope.len();
            if bytes <= RECORD_BYTES {
                group.push(next);
            } else {
                left_over = Some(next);
            }
        };
        let store = store.clone();
        let is_working = is_working.clone();
        tokio::spawn(async move {
            let outcome = write_group(&store, &group).await;
            drop(permit);
            is_working.store(outcome.is_ok(), Ordering::Relaxed);
            for waiting in group {
                _ = waiting.done.send(outcome.clone());
            }
        });
    }
}

/// The bodies go first, so that an arrival never points to a body that was not stored.
async fn write_group(store: &HistoryStore, group: &[Waiting]) -> Result<(), Error> {
    let mut record = Vec::with_capacity(group.iter().map(|waiting| waiting.envelope.len() + 8).sum());
    record.push(VERSION);
    for waiting in group {
        put_frame(&mut record, &waiting.envelope);
    }
    let record_bytes = record.len() as u64;
    let sequence = store.append_patiently(Topic::Bodies, compress_if_allowed(store.nats(), record.into(), 0)).await?;
    let mut arrivals = Batch::default();
    let end = BodyPlace { sequence, record_bytes }.frame_end();
    for waiting in group {
        arrivals.add_frame(waiting.topic, |record| put_with_body(record, &waiting.arrival, &end));
    }
    arrivals.write(store).await
}

impl HistoryStore {
    /// Every envelope in these records, all read at once. A record that has been discarded gives none.
    pub async fn bodies(&self, places: &BTreeSet<BodyPlace>) -> Result<HashMap<StoryKey, Envelope>, Error> {
        let records = try_join_all(places.iter().map(|place| self.log.message(place.sequence))).await?;
        let mut envelopes = HashMap::new();
        for record in records.into_iter().flatten() {
            let payload = inflate(record.payload);
            for frame in frames_of_record(&payload) {
                let envelope = Envelope::decode(payload.slice_ref(frame), Timestamp(0));
                envelopes.insert(envelope.story_key(), envelope);
            }
        }
        Ok(envelopes)
    }
}
