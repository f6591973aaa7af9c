//! A pod's way into history. Recording only adds to a buffer, which a background task writes twice a second.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use waystation_jetstream::{Error, Nats};
use waystation_message::timing::HISTORY_RETRY_FOR;
use waystation_message::{Envelope, StoryKey, Timestamp};

use crate::batch::{Batch, ClosedRecord, UNRECORDED, WRITES_AT_ONCE, count_unrecorded};
use crate::bodies::BodyWriter;
use crate::entry::{Attempt, AttemptResult, Entry, Fact, Step};
use crate::store::HistoryStore;

/// How long an entry waits in memory, which is what a kill can lose.
const WRITE_INTERVAL: Duration = Duration::from_millis(500);
/// How long the probes for one message are folded into one entry.
const PROBE_INTERVAL: Duration = Duration::from_mins(1);
const MAX_FOLDED_PROBES: usize = 1024;
/// The most that waits in memory. Any more entries are counted, and not recorded.
const MAX_BYTES: usize = 8 << 20;
/// How long a pod that stops tries to write its last entries.
const FINISH_TIMEOUT: Duration = Duration::from_secs(3);
const FINISH_PAUSE: Duration = Duration::from_millis(100);

/// Records what one pod does. It records nothing while the settings have history off. Clones share the buffer.
#[derive(Clone)]
pub struct Recorder(Arc<Shared>);

struct Shared {
    store: HistoryStore,
    is_on: Box<dyn Fn() -> bool + Send + Sync>,
    on_unrecorded: Box<dyn Fn(&str) + Send + Sync>,
    pending: Mutex<Pending>,
    /// It is held during a write, so that a flush also waits for the entries that are on their way.
    writing: tokio::sync::Mutex<()>,
    bodies: BodyWriter,
}

#[derive(Default)]
struct Pending {
    batch: Batch,
    /// The offline results that are being folded, by message and destination.
    probes: BTreeMap<(StoryKey, String), Probes>,
    /// The entries that found the buffer full, and have not been counted yet.
    overflow: u64,
}

/// Offline results in a row, of which all but the times and the count are the last one's.
struct Probes {
    first_started: Timestamp,
    ended: Timestamp,
    count: u64,
    status: Option<u16>,
    millis: u64,
    excerpt: String,
}

impl Pending {
    fn add(&mut self, entry: &Entry<'_>) {
        if self.batch.bytes() < MAX_BYTES {
            self.batch.add(entry);
        } else {
            self.overflow += 1;
        }
    }

    fn fold(&mut self, key: StoryKey, destination: &str, ended: Timestamp, attempt: Attempt<'_>) {
        if self.probes.len() >= MAX_FOLDED_PROBES {
            self.close_all_probes();
        }
        let Attempt { status, millis, .. } = attempt;
        let place = (key, destination.to_owned());
        let earlier = self.probes.get(&place);
        let first_started = earlier.map_or(ended.before(Duration::from_millis(millis)), |probes| probes.first_started);
        let count = earlier.map_or(0, |probes| probes.count) + 1;
        let excerpt = attempt.excerpt.into();
        self.probes.insert(place, Probes { first_started, ended, count, status, millis, excerpt });
    }

    fn close_probes(&mut self, key: StoryKey, destination: &str, probes: &Probes) {
        let lasted = probes.ended.since(probes.first_started).as_millis() as u64;
        let attempt = Attempt {
            result: AttemptResult::Offline,
            status: probes.status,
            millis: probes.millis,
            excerpt: &probes.excerpt,
            earlier: probes.count - 1,
            earlier_millis: lasted.saturating_sub(probes.millis),
        };
        self.add(&Entry { key, fact: Fact::Copy { destination, at: probes.ended, step: Step::Attempted(attempt) } });
    }

    fn close_all_probes(&mut self) {
        for ((key, destination), probes) in std::mem::take(&mut self.probes) {
            self.close_probes(key, &destination, &probes);
        }
    }

    fn add_step(&mut self, key: StoryKey, destination: &str, at: Timestamp, step: Step<'_>) {
        if let Step::Attempted(attempt @ Attempt { result: AttemptResult::Offline, .. }) = step {
            return self.fold(key, destination, at, attempt);
        }
        // The check spares nearly every entry an allocation, even while another destination is offline.
        if self.probes.range((key, String::new())..).next().is_some_and(|((probed, _), _)| *probed == key)
            && let Some(probes) = self.probes.remove(&(key, destination.to_owned()))
        {
            self.close_probes(key, destination, &probes);
        }
        self.add(&Entry { key, fact: Fact::Copy { destination, at, step } });
    }
}

impl Recorder {
    /// `is_on` says whether the settings have history on. `on_unrecorded` hears the cause when entries are given up.
    pub fn new(
        nats: &Nats,
        is_on: impl Fn() -> bool + Send + Sync + 'static,
        on_unrecorded: impl Fn(&str) + Send + Sync + 'static,
    ) -> Self {
        LazyLock::force(&UNRECORDED);
        let store = HistoryStore::new(nats);
        let bodies = BodyWriter::start(store.clone());
        Self(Arc::new(Shared {
            store,
            is_on: Box::new(is_on),
            on_unrecorded: Box::new(on_unrecorded),
            pending: Mutex::default(),
            writing: Default::default(),
            bodies,
        }))
    }

    fn is_on(&self) -> bool {
        (self.0.is_on)()
    }

    /// Records an entry, and never waits.
    pub fn record(&self, entry: &Entry<'_>) {
        if self.is_on() {
            self.0.pending.lock().add(entry);
        }
    }

    /// Records what has just happened to a destination's copy, and never waits.
    pub fn record_step(&self, key: StoryKey, destination: &str, step: Step<'_>) {
        if self.is_on() {
            let now = self.0.store.nats().now();
            self.0.pending.lock().add_step(key, destination, now, step);
        }
    }

    /// Fails if [`Self::record_with_body`] is likely to. It asks NATS only after a failure, and for the first message.
    pub async fn check_bodies(&self) -> Result<(), Error> {
        self.0.bodies.check().await
    }

    /// Stores a message's arrival with its headers and body, and returns only once NATS has confirmed both.
    pub fn record_with_body(
        &self,
        arrival: &Entry<'_>,
        envelope: &Envelope,
    ) -> impl Future<Output = Result<(), Error>> + use<> {
        self.0.bodies.write(arrival, envelope)
    }

    /// Writes the buffer at intervals, and whenever a reader asks.
    pub async fn keep_writing(self) {
        let store = &self.0.store;
        let mut readers = loop {
            match store.nats().subscribe(store.flush_subject()).await {
                Ok(readers) => break readers,
                Err(_) => sleep(WRITE_INTERVAL).await,
            }
        };
        let mut probes_closed_at = Instant::now();
        loop {
            let mut asking = Vec::new();
            match timeout(WRITE_INTERVAL, readers.next()).await {
                Ok(Some(request)) => asking.extend(request.reply),
                Ok(None) => sleep(WRITE_INTERVAL).await,
                Err(_elapsed) => {}
            }
            while let Some(Some(request)) = readers.next().now_or_never() {
                asking.extend(request.reply);
            }
            if !asking.is_empty() || probes_closed_at.elapsed() >= PROBE_INTERVAL {
                probes_closed_at = Instant::now();
                self.0.pending.lock().close_all_probes();
            }
            self.write().await;
            for reply in asking {
                store.nats().tell(reply, Bytes::new()).await;
            }
        }
    }

    /// Tries once to write the entries that wait, without the usual delay.
    pub async fn flush(&self) {
        // The write has a task of its own, since the entries that it has taken would be lost if it were dropped.
        let recorder = self.clone();
        _ = timeout(FINISH_TIMEOUT, tokio::spawn(async move { recorder.write().await })).await;
    }

    /// Writes the last entries of a pod that stops.
    pub async fn finish(&self) {
        self.0.pending.lock().close_all_probes();
        let write_all = async {
            // There is nothing to wait for if NATS has no stream for history.
            while !self.write().await && self.0.store.log.info().await.err() != Some(Error::NoStream) {
                sleep(FINISH_PAUSE).await;
            }
        };
        _ = timeout(FINISH_TIMEOUT, write_all).await;
        let left = self.0.pending.lock().batch.take();
        self.give_up(left.iter().map(|record| record.entries).sum(), "the pod has stopped");
    }

    /// Tries once to write the buffer, and returns whether nothing is left of it.
    async fn write(&self) -> bool {
        let _lock = self.0.writing.lock().await;
        let overflow = std::mem::take(&mut self.0.pending.lock().overflow);
        self.give_up(overflow, "NATS does not take the entries as fast as they come");
        let mut records = self.0.pending.lock().batch.take();
        if !self.is_on() {
            return true;
        }
        while !records.is_empty() {
            let wave: Vec<ClosedRecord> = records.drain(..records.len().min(WRITES_AT_ONCE)).collect();
            let append = |record: &ClosedRecord| self.0.store.append(record.topic, record.payload.clone());
            let appends: Vec<_> = wave.iter().map(append).collect();
            let results: Vec<_> = stream::iter(appends).buffered(WRITES_AT_ONCE).collect().await;
            if let Some(error) = results.iter().find_map(|result| result.as_ref().err()) {
                let failed = wave.into_iter().zip(&results).filter(|(_, result)| result.is_err());
                self.keep_for_later(failed.map(|(record, _)| record).chain(records), error);
                return false;
            }
        }
        true
    }

    fn keep_for_later(&self, records: impl Iterator<Item = ClosedRecord>, error: &Error) {
        let mut given_up = 0;
        for record in records {
            let batch = &mut self.0.pending.lock().batch;
            if record.closed_at.elapsed() < HISTORY_RETRY_FOR && batch.bytes() < MAX_BYTES {
                batch.put_back(record);
            } else {
                given_up += record.entries;
            }
        }
        self.give_up(given_up, &error.to_string());
    }

    fn give_up(&self, entries: u64, cause: &str) {
        if entries > 0 {
            count_unrecorded(entries, cause);
            (self.0.on_unrecorded)(cause);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::entry::entries;

    fn attempt(result: AttemptResult) -> Step<'static> {
        Step::Attempted(Attempt { result, status: None, millis: 10, excerpt: "", earlier: 0, earlier_millis: 0 })
    }

    #[test]
    fn the_probes_of_one_outage_make_one_entry() {
        let mut pending = Pending::default();
        let key = StoryKey::default();
        for second in 1..=50 {
            pending.add_step(key, "d", Timestamp(second * 1_000_000), attempt(AttemptResult::Offline));
        }
        pending.add_step(key, "d", Timestamp(51_000_000), attempt(AttemptResult::Success));
        let records = pending.batch.take();
        let facts: Vec<_> = entries(&records[0].payload).map(|entry| entry.fact).collect();
        let [Fact::Copy { step: Step::Attempted(probes), .. }, Fact::Copy { step: last, .. }] = facts[..] else {
            panic!("{facts:?}");
        };
        assert_eq!((probes.earlier, probes.earlier_millis), (49, 49_000));
        assert_eq!(last, attempt(AttemptResult::Success));
    }

    #[test]
    fn a_full_buffer_counts_what_it_turns_away() {
        let mut pending = Pending::default();
        let reason = "r".repeat(10_000);
        for _ in 0..1000 {
            pending.add_step(StoryKey::default(), "d", Timestamp(0), Step::Dropped(&reason));
        }
        assert!(pending.batch.bytes() < MAX_BYTES + 20_000);
        assert_eq!(pending.batch.take().iter().map(|record| record.entries).sum::<u64>() + pending.overflow, 1000);
    }
}
