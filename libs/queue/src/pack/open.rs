//! What a queue's owner knows of the packs that it has begun.
//!
//! A pack is *open* from when its first message is settled until it has left the queue. Nearly all are finished within
//! moments, and cost nothing more. One that stays open gets a note, so that a stuck message does not make its
//! neighbours count as waiting, or come again after a crash.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, OnceCell};
use tokio::time::{Instant, sleep};
use tracing::warn;
use waystation_jetstream::Error;
use waystation_message::Position;
use waystation_message::pack::{Part, SettledParts};

use super::length::has_packs;
use super::notes::{Notes, read_notes, remove_settled, update_notes};
use crate::error::QueueError;
use crate::queue_stream::QueueStream;
use crate::record::Record;

/// A pack gets a note once it has been open for this long, and notes are brought up to date this often.
const NOTE_AFTER: Duration = Duration::from_millis(500);

/// The most bytes of a pack that are kept for the next reads. They do not count toward the pod's memory for bodies.
const MAX_KEPT_BYTES: usize = 96 << 10;

/// The open packs of one queue.
pub(crate) struct OpenPacks {
    stream: QueueStream,
    table: Mutex<BTreeMap<Position, OpenPack>>,
    /// It is set once the table has the notes that former owners left.
    has_loaded: OnceCell<()>,
    /// What this owner has stored. Holding the lock makes the writes go one at a time.
    saved: tokio::sync::Mutex<Notes>,
    opened: Notify,
    /// The messages that follow the one that was last read from a pack by its sequence. They are usually wanted next.
    last_read: tokio::sync::Mutex<Vec<Record>>,
}

struct OpenPack {
    settled: SettledParts,
    since: Instant,
    /// It has a note, or is about to. It then stays in the table until it is known to have left the queue.
    is_noted: bool,
    /// It has been seen in the queue since it got its note. A former owner may have left a note of a pack that is gone.
    was_found: bool,
}

impl OpenPacks {
    pub(crate) fn new(stream: &QueueStream) -> Self {
        Self {
            stream: stream.clone(),
            table: Mutex::default(),
            has_loaded: OnceCell::new(),
            saved: tokio::sync::Mutex::default(),
            opened: Notify::new(),
            last_read: tokio::sync::Mutex::default(),
        }
    }

    /// Reads the notes that former owners left, if that has not been done. It must come before a pack is opened.
    pub(crate) async fn load(&self) -> Result<(), Error> {
        self.has_loaded.get_or_try_init(|| self.merge_stored_notes()).await.copied()
    }

    /// Says that the queue has no packs, so no former owner's note can matter and the bucket need not be asked.
    pub(crate) fn found_none(&self) {
        _ = self.has_loaded.set(());
    }

    /// Reads the notes anew. While an owner is out of reach, the operator may note a message as cancelled.
    pub(crate) async fn reload(&self) -> Result<(), Error> {
        if self.has_loaded.initialized() { self.merge_stored_notes().await } else { self.load().await }
    }

    async fn merge_stored_notes(&self) -> Result<(), Error> {
        if !has_packs(&self.stream).await? {
            return Ok(());
        }
        for (pack, settled) in read_notes(&self.stream).await?.0 {
            self.update(pack, |open| {
                open.settled.merge(settled);
                open.is_noted = true;
            });
        }
        Ok(())
    }

    fn update<T>(&self, pack: Position, change: impl FnOnce(&mut OpenPack) -> T) -> T {
        let mut table = self.table.lock();
        if table.is_empty() {
            self.opened.notify_one();
        }
        let new =
            || OpenPack { settled: SettledParts::default(), since: Instant::now(), is_noted: false, was_found: false };
        change(table.entry(pack).or_insert_with(new))
    }

    /// Which of a record's messages are settled.
    pub(crate) fn settled(&self, pack: Position) -> SettledParts {
        self.table.lock().get(&pack).map(|open| open.settled).unwrap_or_default()
    }

    /// Settles one message. Returns whether it was the pack's last, so that the pack should be removed.
    pub(crate) fn settle(&self, pack: Position, part: Part) -> bool {
        self.update(pack, |open| {
            open.settled.add(part);
            open.settled.is_whole()
        })
    }

    /// A finished pack's removal has been asked for. If it has a note, that must outlast it.
    pub(crate) fn close(&self, pack: Position) {
        let mut table = self.table.lock();
        if table.get(&pack).is_some_and(|open| !open.is_noted) {
            table.remove(&pack);
        }
        drop(table);
        if let Ok(mut last_read) = self.last_read.try_lock() {
            last_read.retain(|record| record.position != pack);
        }
    }

    /// Forgets the packs that a purge is about to delete. Their notes must have been saved.
    pub(crate) async fn forget_up_to(&self, end: Position) {
        self.saved.lock().await.0.retain(|pack, _| !end.covers(*pack));
        self.table.lock().retain(|pack, _| !end.covers(*pack));
    }

    /// Reads a packed message, unless it is settled or its pack is gone.
    pub(crate) async fn read(&self, pack: Position, part: Part) -> Result<Option<Record>, Error> {
        self.load().await?;
        let is_wanted = |record: &Record| record.position == pack && record.part == part;
        let mut last_read = self.last_read.lock().await;
        if !last_read.iter().any(is_wanted) {
            let stored = self.stream.message(pack.sequence).await?;
            *last_read = stored.map(|stored| Record::unpack(stored, self.settled(pack))).unwrap_or_default();
            keep_first_bytes_from(&mut last_read, part);
        }
        let found = last_read.iter().position(is_wanted).map(|index| last_read.swap_remove(index));
        Ok(found.filter(|_| !self.settled(pack).has(part)))
    }

    /// Keeps the notes up to date. It never returns, and sleeps while no pack is open. Boxing keeps it small meanwhile.
    pub(crate) async fn keep_notes(&self) {
        let mut was_failing = false;
        loop {
            if self.table.lock().is_empty() {
                self.opened.notified().await;
            }
            sleep(NOTE_AFTER).await;
            // A save fails if there are too many notes, so the tidying must not depend on it.
            let saved = Box::pin(self.save(NOTE_AFTER)).await;
            let outcome = Box::pin(self.tidy()).await.and(saved);
            if let Some(error) = outcome.as_ref().err().filter(|_| !was_failing) {
                warn!(stream = self.stream.name(), %error, "cannot note which packed messages are settled, so they may repeat");
            }
            was_failing = outcome.is_err();
        }
    }

    /// Stores a note for each pack that has been open for `age`.
    pub(crate) async fn save(&self, age: Duration) -> Result<(), QueueError> {
        let mut saved = self.saved.lock().await;
        let mut due = Notes::default();
        for (pack, open) in self.table.lock().iter_mut() {
            open.is_noted |= open.since.elapsed() >= age;
            if open.is_noted {
                due.0.insert(*pack, open.settled);
            }
        }
        if due != *saved {
            update_notes(&self.stream, &due, |_| false).await?;
            *saved = due;
        }
        Ok(())
    }

    /// Takes out the notes of the packs that have left the queue.
    async fn tidy(&self) -> Result<(), QueueError> {
        let may_be_gone = |open: &OpenPack| open.is_noted && (open.settled.is_whole() || !open.was_found);
        let mut doubtful = Notes::default();
        for (pack, open) in self.table.lock().iter().filter(|(_, open)| may_be_gone(open)) {
            doubtful.0.insert(*pack, open.settled);
        }
        let gone = remove_settled(&self.stream, doubtful.clone()).await?;
        for pack in doubtful.0.into_keys().filter(|pack| !gone.contains(pack)) {
            self.update(pack, |open| open.was_found = true);
        }
        if !gone.is_empty() {
            let mut saved = self.saved.lock().await;
            update_notes(&self.stream, &Notes::default(), |pack| gone.contains(&pack)).await?;
            saved.0.retain(|pack, _| !gone.contains(pack));
            self.table.lock().retain(|pack, _| !gone.contains(pack));
        }
        Ok(())
    }
}

/// Keeps a pack's message `first`, and those after it as far as [`MAX_KEPT_BYTES`] go.
fn keep_first_bytes_from(records: &mut Vec<Record>, first: Part) {
    let mut bytes = 0;
    records.retain(|record| record.part.number() >= first.number());
    records.retain(|record| {
        bytes += record.envelope.size();
        record.part == first || bytes <= MAX_KEPT_BYTES
    });
}
