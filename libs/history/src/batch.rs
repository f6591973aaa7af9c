//! Packing entries into records.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use prometheus::IntCounter;
use tokio::time::Instant;
use tracing::warn;
use waystation_jetstream::Error;
use waystation_message::timing::STORED_WITHIN;
use waystation_message::{Position, Queue, StoryKey};
use waystation_queue::{Browser, QueueStream, info_up_to};
use waystation_telemetry::metrics::{self, Dropped};

use crate::entry::{Entry, Fact, Step, UserAction, VERSION};
use crate::store::{HistoryStore, Topic};

/// A record is closed once it has this many bytes.
const RECORD_BYTES: usize = 32 << 10;
/// About what a record takes in memory, besides its entries.
const RECORD_OVERHEAD: usize = 128;
pub(crate) const WRITES_AT_ONCE: usize = 32;

/// Entries that have not been written yet.
#[derive(Default)]
pub struct Batch {
    open: BTreeMap<Topic, OpenRecord>,
    closed: Vec<ClosedRecord>,
    bytes: usize,
}

struct OpenRecord {
    payload: Vec<u8>,
    entries: u64,
}

/// A record that is ready to be written.
pub(crate) struct ClosedRecord {
    pub topic: Topic,
    pub payload: Bytes,
    pub entries: u64,
    pub closed_at: Instant,
}

impl OpenRecord {
    fn close(self, topic: Topic) -> ClosedRecord {
        ClosedRecord { topic, payload: self.payload.into(), entries: self.entries, closed_at: Instant::now() }
    }
}

impl Batch {
    /// Adds an entry to the record for its subject.
    pub fn add(&mut self, entry: &Entry<'_>) {
        self.add_frame(Topic::of(entry), |record| entry.write(record));
    }

    /// Adds the frame that `write` appends to a topic's record.
    pub(crate) fn add_frame(&mut self, topic: Topic, write: impl FnOnce(&mut Vec<u8>)) {
        let record = self.open.entry(topic).or_insert_with(|| {
            self.bytes += RECORD_OVERHEAD;
            OpenRecord { payload: vec![VERSION], entries: 0 }
        });
        let before = record.payload.len();
        write(&mut record.payload);
        record.entries += 1;
        self.bytes += record.payload.len() - before;
        if record.payload.len() >= RECORD_BYTES {
            // The next record takes over the buffer, and so does not have to grow one.
            let full = OpenRecord { payload: record.payload.clone(), entries: std::mem::take(&mut record.entries) };
            self.closed.push(full.close(topic));
            record.payload.truncate(size_of_val(&VERSION));
        }
    }

    /// About what the entries take in memory.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    fn entries(&self) -> u64 {
        self.open.values().map(|open| open.entries).chain(self.closed.iter().map(|closed| closed.entries)).sum()
    }

    /// Takes every record out.
    pub(crate) fn take(&mut self) -> Vec<ClosedRecord> {
        let Self { open, mut closed, .. } = std::mem::take(self);
        let begun = open.into_iter().filter(|(_, record)| record.entries > 0);
        closed.extend(begun.map(|(topic, record)| record.close(topic)));
        closed
    }

    /// Takes back a record that could not be written.
    pub(crate) fn put_back(&mut self, record: ClosedRecord) {
        self.bytes += record.payload.len() + RECORD_OVERHEAD;
        self.closed.push(record);
    }

    /// Writes every entry, and returns once NATS has confirmed them all.
    pub async fn write(mut self, store: &HistoryStore) -> Result<(), Error> {
        let records = stream::iter(self.take()).map(Ok);
        let write = async |record: ClosedRecord| store.append_patiently(record.topic, record.payload).await.map(drop);
        records.try_for_each_concurrent(WRITES_AT_ONCE, write).await
    }
}

impl HistoryStore {
    /// Writes the entries of something that has taken effect already, so a failure is only counted. It does nothing if
    /// the hub has no history.
    pub async fn record(&self, batch: Batch) {
        if batch.entries() > 0 && self.log.info().await.err() != Some(Error::NoStream) {
            _ = self.try_record(batch).await;
        }
    }

    /// Writes the entries of something that has taken effect already. A failure is counted, and returned.
    pub async fn try_record(&self, batch: Batch) -> Result<(), Error> {
        let entries = batch.entries();
        batch.write(self).await.inspect_err(|error| count_unrecorded(entries, &error.to_string()))
    }

    /// Records that one copy took a step just now.
    pub async fn record_step(&self, key: StoryKey, destination: &str, step: Step<'_>) {
        let mut batch = Batch::default();
        batch.add(&Entry { key, fact: Fact::Copy { destination, at: self.nats().now(), step } });
        self.record(batch).await;
    }

    /// Records that a queue is about to be purged up to `end`.
    ///
    /// One entry covers every copy that had entered the queue well before the end. An entry's time is not quite the
    /// time at which its copy was stored, so the copies near the end are named one by one.
    pub async fn record_purge(
        &self,
        destination: &str,
        stream: &QueueStream,
        queue: Queue,
        end: Position,
        user: &str,
    ) -> Result<(), Error> {
        if self.log.info().await.err() == Some(Error::NoStream) {
            return Ok(());
        }
        let Some(first) = info_up_to(stream, end).await?.and_then(|info| info.first()) else { return Ok(()) };
        let certain_until = end.stored.before(STORED_WITHIN);
        let asked = |at| Fact::Asked { destination, at, action: UserAction::Purge, user };
        let mut batch = Batch::default();
        if first.stored <= certain_until {
            let fact = Fact::Purged { destination, queues: vec![(queue, first.stored)] };
            let key = StoryKey::first_at(certain_until);
            batch.add(&Entry { key, fact });
            batch.add(&Entry { key, fact: asked(certain_until) });
        }
        let mut browser = Browser::open(stream.clone(), 0).await?.until(end.sequence);
        browser.skip_to(certain_until.before(STORED_WITHIN)).await?;
        loop {
            let records = browser.batch().await?;
            let (at, step) = (self.nats().now(), Step::Dropped(Dropped::Purged.label()));
            for record in &records {
                let key = record.envelope.story_key();
                batch.add(&Entry { key, fact: Fact::Copy { destination, at, step } });
                batch.add(&Entry { key, fact: asked(at) });
            }
            if records.is_empty() || batch.bytes() > RECORD_BYTES * WRITES_AT_ONCE {
                _ = self.try_record(std::mem::take(&mut batch)).await;
            }
            if records.is_empty() {
                return Ok(());
            }
        }
    }
}

pub(crate) static UNRECORDED: LazyLock<IntCounter> = LazyLock::new(|| {
    let help = "Entries that could not be written to history.";
    metrics::counter("history_unrecorded_total", help, &[]).with_label_values::<&str>(&[])
});

pub(crate) fn count_unrecorded(entries: u64, cause: &str) {
    UNRECORDED.inc_by(entries);
    warn!(entries, cause, "cannot write to history");
}

#[cfg(test)]
mod tests {
    use waystation_message::Timestamp;

    use super::*;
    use crate::entry::{Arrival, entries};

    #[test]
    fn a_second_of_heavy_traffic_makes_few_records_and_each_has_one_slot() {
        let mut batch = Batch::default();
        for number in 0..20_000 {
            let key = StoryKey::first_at(Timestamp(9_500_000 + number * 50));
            batch.add(&Entry { key, fact: Fact::Arrived(Arrival { path: "/orders", ..Arrival::default() }) });
        }
        let records = batch.take();
        assert!(records.len() < 30, "{} records", records.len());
        assert_eq!(records.iter().map(|record| entries(&record.payload).count()).sum::<usize>(), 20_000);
        assert!(records.iter().all(|record| entries(&record.payload).all(|entry| Topic::of(&entry) == record.topic)));
        assert_eq!(batch.bytes(), 0);
    }
}
