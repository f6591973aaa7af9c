//! Storing a backup's messages in a destination's queues, each once, however often the restore is interrupted.
//!
//! Three things keep a message from being stored twice:
//!
//! 1. The state bucket has the [`Progress`] of each file at each destination, which is written after every batch.
//! 2. Before a batch, it notes where each stream ends. If the batch is cut short, the next try looks there for the
//!    messages that were stored.
//! 3. Each record has an id for NATS, which covers one that was stored and has been delivered since.
//!
//! A backlog must take no more room than it did. So messages are packed as ingest would pack them, and one that is
//! alone gets no id once it has a long queue to wait behind.

use std::collections::HashSet;
use std::time::Duration;

use futures::future::join_all;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use waystation_jetstream::{Bucket, Error, NO_REVISION, encode, parse};
use waystation_message::backup::Saved;
use waystation_message::pack::unpack;
use waystation_message::{CopyIdentity, ENDPOINT, Envelope, Lane, Queue, RECORD_OVERHEAD, Timestamp};

use crate::browse::Browser;
use crate::buckets::state_bucket;
use crate::error::QueueError;
use crate::pack::packer::{PackLimits, record_of};
use crate::queues::Queues;
use crate::retry_queue::{backoff_step, key_token};
use crate::write::{Repeat, Write};
use crate::writer::Writer;

const KEY_PREFIX: &str = "restore";

/// How many destinations' progress the hub remembers, over all files.
const MAX_REMEMBERED: usize = 2000;

/// The most records that are stored at once.
const MAX_WAVE_RECORDS: usize = 64;

/// How far into each stream the messages of a batch that was cut short are looked for.
const MAX_SEARCHED_MESSAGES: usize = 10_000;

/// For this long after a sender's message has entered the queue, a tenth of the queue is left to senders.
const LIVE_FOR: Duration = Duration::from_mins(1);

/// How far one file has been restored to one destination. Messages are numbered from 0, in the order of restoring.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    /// Every message with a lower number is restored.
    pub restored: u64,
    /// The later ones that are restored too, because they were stored at the same time as one that failed.
    pub ahead: Vec<u64>,
    /// Each stream's last sequence before a batch of which it is not known how much was stored.
    unsure_after: Option<[u64; 3]>,
    /// It is part of each id for NATS, so that a restore that starts over is not taken for a repeat.
    run: Uuid,
    /// The last sequence that the queue has, unless someone else has written to it since the last batch began.
    #[serde(default)]
    own_last: u64,
    /// When someone else last did.
    #[serde(default)]
    live_at: Timestamp,
}

impl Progress {
    fn new() -> Self {
        Self {
            restored: 0,
            ahead: Vec::new(),
            unsure_after: None,
            run: Uuid::new_v4(),
            own_last: 0,
            live_at: Timestamp(0),
        }
    }

    fn has(&self, number: u64) -> bool {
        number < self.restored || self.ahead.contains(&number)
    }

    fn add(&mut self, number: u64) {
        self.ahead.push(number);
        while let Some(position) = self.ahead.iter().position(|&ahead| ahead == self.restored) {
            self.ahead.swap_remove(position);
            self.restored += 1;
        }
    }

    /// How many messages are restored.
    pub fn count(&self) -> u64 {
        self.restored + self.ahead.len() as u64
    }
}

/// The restore of one source of one file to one destination.
pub struct Restore {
    queues: Queues,
    writer: Writer,
    bucket: Bucket,
    key: String,
    revision: u64,
    progress: Progress,
}

/// What a batch may take.
#[derive(Clone, Copy)]
pub struct Allowance {
    /// The bytes that may still go to the retry queue.
    pub retry_room: u64,
    /// The most messages in one pack.
    pub largest_pack: usize,
}

/// A message that is still to be stored.
struct Pending<'a> {
    number: u64,
    saved: &'a Saved,
    /// Two messages with the same key are never stored at once.
    key: Option<u128>,
    identity: CopyIdentity,
    queue: Queue,
}

impl Restore {
    /// Reads how far the messages of `source`, in the file with the name `file`, have been restored to these queues.
    pub async fn load(queues: &Queues, file: &str, source: &str) -> Result<Self, Error> {
        let bucket = state_bucket(queues.nats());
        let name = digest(&SHA256, &encode(&[file, source, queues.hash()]));
        let key = format!("{KEY_PREFIX}.{}", hex::encode(&name.as_ref()[..16]));
        let slot = bucket.get(&key).await?;
        let revision = slot.as_ref().map_or(NO_REVISION, |slot| slot.position.sequence);
        let stored = slot.filter(|slot| !slot.value.is_empty()).map(|slot| parse(&slot.value)).transpose()?;
        Ok(Self {
            queues: queues.clone(),
            writer: Writer::new(queues),
            bucket,
            key,
            revision,
            progress: stored.unwrap_or_else(Progress::new),
        })
    }

    /// How far it has got.
    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    /// Forgets the progress, so that every message is stored again.
    pub async fn start_over(&mut self) -> Result<(), Error> {
        self.progress = Progress::new();
        self.save().await
    }

    /// Stores those messages of a batch that are not restored yet. The batch's first has the number `first`.
    ///
    /// After an error, [`Self::progress`] says how far it got. [`Error::Conflict`] means that the same file is being
    /// restored by someone else.
    pub async fn add(&mut self, first: u64, batch: &[Saved], allowance: Allowance) -> Result<(), QueueError> {
        if first > self.progress.restored {
            return Err(Error::Conflict.into());
        }
        let mut pending = self.pending(first, batch, allowance.retry_room);
        match self.progress.unsure_after {
            Some(ends) => self.find_stored(ends, &pending).await?,
            None => self.note_stream_ends().await?,
        }
        let mut errors = Vec::new();
        // If a pack finds no room, some of its messages may still find it alone.
        for largest_pack in [allowance.largest_pack, 1] {
            pending.retain(|message| !self.progress.has(message.number));
            if !pending.is_empty() && errors.iter().all(QueueError::is_no_room) {
                errors = self.store(&pending, largest_pack).await.unwrap_or_else(|error| vec![error]);
            }
        }
        // NATS has said of each message whether it was stored, unless it failed in some other way.
        if errors.iter().all(QueueError::is_no_room) {
            self.progress.unsure_after = None;
        }
        self.save().await?;
        errors.into_iter().min_by_key(QueueError::is_no_room).map_or(Ok(()), Err)
    }

    fn pending<'a>(&self, first: u64, batch: &'a [Saved], mut retry_room: u64) -> Vec<Pending<'a>> {
        let is_held = self.queues.hash() == ENDPOINT;
        let mut pending = Vec::new();
        for (number, saved) in (first..).zip(batch).filter(|(number, _)| !self.progress.has(*number)) {
            let envelope = saved.envelope();
            // A held message has no key until it is routed, so any two may turn out to share one.
            let key = if is_held { Some(0) } else { envelope.key };
            let queue = place(saved, key, &mut retry_room);
            pending.push(Pending { number, saved, key, identity: CopyIdentity::from(&envelope), queue });
        }
        pending
    }

    async fn note_stream_ends(&mut self) -> Result<(), Error> {
        if self.revision == NO_REVISION {
            self.forget_oldest().await?;
        }
        let mut ends = [0; 3];
        for queue in Queue::ALL {
            ends[queue as usize] = self.queues.stream(queue).census().await?.last;
        }
        self.progress.unsure_after = Some(ends);
        self.save().await
    }

    /// Counts as restored the messages that a batch which was cut short has stored after these `ends`.
    async fn find_stored(&mut self, ends: [u64; 3], pending: &[Pending<'_>]) -> Result<(), Error> {
        let mut stored = HashSet::new();
        for queue in Queue::ALL {
            let mut browser = Browser::open(self.queues.stream(queue).clone(), ends[queue as usize]).await?;
            let limit = stored.len() + MAX_SEARCHED_MESSAGES;
            loop {
                // The messages of a pack that have been delivered count too.
                let records = browser.raw_batch().await?;
                for (_, bytes) in records.iter().flat_map(|record| unpack(record.payload.clone())) {
                    stored.insert(CopyIdentity::from(&Envelope::decode(bytes, Timestamp(0))));
                }
                if records.is_empty() || stored.len() >= limit {
                    break;
                }
            }
        }
        for number in numbers_stored(stored, pending) {
            self.progress.add(number);
        }
        Ok(())
    }

    /// Stores waves of records until one has errors, and returns those.
    async fn store(&mut self, pending: &[Pending<'_>], largest_pack: usize) -> Result<Vec<QueueError>, QueueError> {
        let (mut room, room_with_ids) = self.survey_queue().await?;
        let short_until = room.saturating_sub(room_with_ids);
        let largest_pack = if self.writer.room().takes_packs() { largest_pack } else { 1 };
        let records = into_records(pending, PackLimits::new(largest_pack, self.queues.nats().max_payload()));
        let mut rest = &records[..];
        let mut errors = Vec::new();
        while !rest.is_empty() && errors.is_empty() {
            let is_short = room > short_until;
            let (wave, later) = rest.split_at(wave_length(rest, &mut room));
            rest = later;
            if wave.is_empty() {
                return Err(QueueError::Full);
            }
            for (record, outcome) in
                wave.iter().zip(join_all(wave.iter().map(|record| self.put(record, is_short))).await)
            {
                match outcome {
                    Ok(()) => record.iter().for_each(|message| self.progress.add(message.number)),
                    Err(error) => errors.push(error),
                }
                self.progress.own_last +=
                    u64::from(record[0].queue == Queue::Queue && self.progress.has(record[0].number));
            }
        }
        Ok(errors)
    }

    /// The bytes that may be added to the queue, and how many of them while it holds so little that ids cost nothing.
    async fn survey_queue(&mut self) -> Result<(u64, u64), QueueError> {
        self.writer.room().make_room(Queue::Queue, 0).await?;
        let info = self.queues.stream(Queue::Queue).info().await?;
        if std::mem::replace(&mut self.progress.own_last, info.last().sequence) != info.last().sequence {
            self.progress.live_at = info.last().stored;
        }
        let space = self.writer.room().capacity().await?;
        let has_senders = info.now.since(self.progress.live_at) < LIVE_FOR;
        let room = if has_senders { space.free().saturating_sub(space.size / 10) } else { u64::MAX };
        Ok((room, (space.size / 100).saturating_sub(space.bytes)))
    }

    async fn put(&self, record: &[Pending<'_>], queue_is_short: bool) -> Result<(), QueueError> {
        let Pending { number, saved, queue, key, .. } = record[0];
        let id = format!("b{:016x}{number:014x}{:02x}", self.progress.run.as_u64_pair().1, record.len() - 1);
        let id = (queue != Queue::Queue || record.len() > 1 || queue_is_short).then_some(id.as_str());
        let alone = |subject| Write::new(queue, subject, id, saved.payload.clone());
        let write = match queue {
            Queue::Queue if record.len() == 1 => alone(self.queues.lane(saved.lane).clone()),
            Queue::Queue => record_of(
                &self.queues,
                &record.iter().map(|message| message.saved.payload.clone()).collect::<Vec<_>>(),
                id,
            ),
            Queue::Retry => {
                let errors = saved.envelope().attempt_log.unwrap_or_default().errors;
                alone(self.queues.rejected_subject(backoff_step(errors), &key_token(None)).into())
            }
            Queue::Dead => alone(self.queues.dead_subject()),
        };
        let repeat = match (id, saved.lane, key) {
            (None, Lane::Once, _) => Repeat::Forbidden,
            (None, _, Some(_)) => Repeat::Reorders,
            _ => Repeat::Harmless,
        };
        self.writer.write(Write { repeat, ..write }).await.map(drop)
    }

    async fn save(&mut self) -> Result<(), Error> {
        self.revision = self.bucket.put(&self.key, encode(&self.progress), Some(self.revision)).await?;
        Ok(())
    }

    /// Makes room for one more key.
    async fn forget_oldest(&self) -> Result<(), Error> {
        let stream = &self.bucket.stream;
        let keys = self.bucket.subject(&format!("{KEY_PREFIX}.*"));
        if stream.subjects(&keys).await?.len() >= MAX_REMEMBERED
            && let Some(oldest) = stream.first_from(1, &keys).await?
        {
            stream.remove(oldest.position, None).await?;
        }
        Ok(())
    }
}

/// The numbers of the pending messages that have certainly been stored, given the copies that are `found` in the queues.
fn numbers_stored(mut found: HashSet<CopyIdentity>, pending: &[Pending<'_>]) -> Vec<u64> {
    // A crash during a move leaves one copy in two queues. What is found then stands only for the first.
    let is_found = Vec::from_iter(pending.iter().map(|message| found.remove(&message.identity)));
    // The messages of a key are stored one by one. So those before one that is found were stored too, and must not come
    // again after it. A dead letter proves nothing, since an earlier batch may have stored the same copy.
    let mut keys_found = HashSet::new();
    let mut numbers = Vec::new();
    for (message, is_found) in pending.iter().zip(is_found).rev() {
        if is_found || message.key.is_some_and(|key| keys_found.contains(&key)) {
            keys_found.extend(message.key.filter(|_| message.queue != Queue::Dead));
            numbers.push(message.number);
        }
    }
    numbers
}

/// Groups the messages by the record that each is stored in. A pack has no gap in its numbers, so its first number and
/// its length name its messages.
fn into_records<'a>(mut pending: &'a [Pending<'a>], limits: PackLimits) -> Vec<&'a [Pending<'a>]> {
    let mut records = Vec::new();
    while let Some(first) = pending.first() {
        let packable = pending.iter().zip(first.number..).take_while(|(message, number)| {
            let is_plain = message.queue == Queue::Queue && message.saved.lane == Lane::Durable;
            is_plain && message.key.is_none() && message.number == *number
        });
        let (record, rest) =
            pending.split_at(limits.how_many_fit(packable.map(|(message, _)| message.saved.payload.len())).max(1));
        records.push(record);
        pending = rest;
    }
    records
}

/// How many records from the front may be stored at once. What goes to the queue is taken from `room`.
fn wave_length(records: &[&[Pending<'_>]], room: &mut u64) -> usize {
    let mut keys = HashSet::new();
    let may_go = |record: &&&[Pending<'_>]| {
        let is_queued = record[0].queue == Queue::Queue;
        if (is_queued && *room == 0) || record[0].key.is_some_and(|key| !keys.insert(key)) {
            return false;
        }
        let bytes: u64 = record.iter().map(|message| message.saved.payload.len() as u64).sum();
        *room = room.saturating_sub(if is_queued { bytes + RECORD_OVERHEAD } else { 0 });
        true
    };
    records.iter().take(MAX_WAVE_RECORDS).take_while(may_go).count()
}

/// The queue that a message is restored to. What goes to the retry queue is taken from `retry_room`.
///
/// Only a destination's worker may put a message with a key in the retry queue, since it must know which keys are
/// blocked. So those go to the queue, with their attempts, and the worker moves them again if they are rejected.
fn place(saved: &Saved, key: Option<u128>, retry_room: &mut u64) -> Queue {
    if saved.queue != Queue::Retry {
        return saved.queue;
    }
    let size = saved.envelope().stored_size();
    if key.is_some() || !saved.is_rejected() || size > *retry_room {
        return Queue::Queue;
    }
    *retry_room -= size;
    Queue::Retry
}

#[cfg(test)]
mod tests {
    use waystation_message::{Message, Position};

    use super::*;

    /// A copy of the message with this number. All have the same ordering key.
    fn saved(number: u128, queue: Queue, requeued: Option<Timestamp>) -> Saved {
        let (id, accepted, headers) = (Uuid::from_u128(number), Timestamp(1), &Default::default());
        let mut envelope =
            Envelope::new(&Message { id, accepted, sender: "", idempotency_key: "", target: "/", headers, body: b"" });
        envelope.requeued = requeued;
        let position = Position { sequence: 1, stored: accepted };
        Saved { queue, lane: Lane::Durable, has_moved: false, position, payload: envelope.encode() }
    }

    fn taken_for_stored(batch: &[Saved], found: &Saved) -> Vec<u64> {
        let identity = |saved: &Saved| CopyIdentity::from(&saved.envelope());
        let pending = (0..).zip(batch).map(|(number, saved)| Pending {
            number,
            saved,
            key: Some(7),
            identity: identity(saved),
            queue: saved.queue,
        });
        let mut numbers = numbers_stored(HashSet::from([identity(found)]), &Vec::from_iter(pending));
        numbers.sort_unstable();
        numbers
    }

    #[test]
    fn a_message_that_is_found_stands_for_the_earlier_ones_of_its_key() {
        let batch = [1, 2, 3].map(|number| saved(number, Queue::Queue, None));
        assert_eq!(taken_for_stored(&batch, &batch[1]), [0, 1]);
    }

    #[test]
    fn a_copy_does_not_stand_for_a_dead_letter_of_the_same_message_or_for_those_in_between() {
        for requeued in [Some(Timestamp(2)), None] {
            let batch = [saved(1, Queue::Queue, requeued), saved(2, Queue::Queue, None), saved(1, Queue::Dead, None)];
            assert_eq!(taken_for_stored(&batch, &batch[0]), [0]);
            // The copy may also have come with an earlier batch.
            assert!(!taken_for_stored(&batch[1..], &batch[0]).contains(&0));
        }
    }
}
