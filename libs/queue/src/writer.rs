//! Every way to store a message in a destination's queues.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;
use waystation_jetstream::Published;
use waystation_message::{DeadReason, Envelope, Lane, Queue};

use crate::error::QueueError;
use crate::handle::MessageHandle;
use crate::moves::Move;
use crate::pack::packer::Packer;
use crate::pool::room::{Room, StreamRoom};
use crate::queues::Queues;
use crate::record::Record;
use crate::retry_queue::{backoff_step, clear_fence, key_token};
use crate::wake::LastNudges;
use crate::write::{RecordWriter, Repeat, Write};

/// Writes to one destination's queues, or to the endpoint queue.
///
/// All of a process's writers for the same queues share what they know, such as that a queue is nearly full. That
/// lasts for as long as any of them lives, so it outlasts a config.
#[derive(Clone)]
pub struct Writer {
    records: RecordWriter,
    shared: Arc<Shared>,
}

/// What the writers for the same queues share.
#[derive(Default)]
struct Shared {
    rooms: Arc<[StreamRoom; 3]>,
    nudges: Arc<LastNudges>,
    packer: Arc<Packer>,
}

/// The [`Shared`] of each hash that has a writer.
#[derive(Default)]
struct SharedByHash(Mutex<HashMap<String, Weak<Shared>>>);

impl SharedByHash {
    fn of(&self, hash: &str) -> Arc<Shared> {
        let mut by_hash = self.0.lock();
        if let Some(shared) = by_hash.get(hash).and_then(Weak::upgrade) {
            return shared;
        }
        if by_hash.len() == by_hash.capacity() {
            by_hash.retain(|_, shared| shared.strong_count() > 0);
        }
        let shared = Arc::default();
        by_hash.insert(hash.into(), Arc::downgrade(&shared));
        shared
    }
}

/// What became of a copy that needs nothing more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stored {
    /// It is in the queue.
    New,
    /// The queue has had this idempotency key.
    Duplicate,
    /// The destination's settings allow losing this copy, and it has been counted.
    Dropped,
}

impl From<Published> for Stored {
    fn from(published: Published) -> Self {
        if published.duplicate { Self::Duplicate } else { Self::New }
    }
}

impl Writer {
    /// A writer for these queues.
    pub fn new(queues: &Queues) -> Self {
        let shared = queues.nats().shared_state::<SharedByHash>().of(queues.hash());
        let records = RecordWriter { room: Room::new(queues, shared.rooms.clone()), nudges: shared.nudges.clone() };
        Self { records, shared }
    }

    /// The queues that it writes to.
    pub fn queues(&self) -> &Queues {
        self.room().queues()
    }

    /// The room in those queues.
    pub fn room(&self) -> &Room {
        &self.records.room
    }

    pub(crate) fn write(&self, write: Write<'_>) -> impl Future<Output = Result<Published, QueueError>> {
        self.records.write(write)
    }

    /// Stores a new copy in a record of its own. `repeat` is what a second one would do, unless the copy has an id.
    /// The copy's bytes may be compressed already.
    pub async fn store(&self, lane: Lane, copy: Bytes, id: Option<&str>, repeat: Repeat) -> Result<Stored, QueueError> {
        let write = Write::new(Queue::Queue, self.queues().lane(lane).clone(), id, copy);
        Ok(self.write(if id.is_some() { write } else { Write { repeat, ..write } }).await?.into())
    }

    /// Stores a new, durable copy in a pack of at most `most`. Returns false if the caller must store it alone.
    pub async fn store_packed(&self, envelope: Bytes, most: usize) -> Result<bool, QueueError> {
        self.shared.packer.store(&self.records, envelope, most).await
    }

    /// Stores the copy of a message that is moving to the retry queue: on its step if it has had an error, and
    /// else behind its key's rejected message. Returns its sequence, or nothing if this move was made before.
    pub async fn move_to_retry(
        &self,
        from: MessageHandle,
        envelope: &Envelope,
        last_sequence: Option<u64>,
    ) -> Result<Option<u64>, QueueError> {
        let key = key_token(envelope.key);
        let (kind, subject) = match envelope.attempt_log.as_ref().map_or(0, |log| log.errors) {
            0 => (Move::Park, self.queues().parked_subject(&key)),
            errors => (Move::Retry, self.queues().rejected_subject(backoff_step(errors), &key)),
        };
        let id = kind.id(from);
        let mut write = Write::new(Queue::Retry, subject.into(), Some(&id), envelope.encode());
        write.conditions.last_sequence = last_sequence;
        let stored = self.write(write).await?;
        Ok((!stored.duplicate).then_some(stored.sequence))
    }

    /// Advances the retry queue's sequence, so that any ordered move that a former owner still has on its way is
    /// refused. Returns the sequence that the next such move must expect.
    pub async fn fence(&self) -> Result<u64, QueueError> {
        let queues = self.queues();
        match self.write(Write::new(Queue::Retry, queues.fence_subject().into(), None, Bytes::new())).await {
            Ok(fence) => {
                clear_fence(queues).await?;
                Ok(fence.sequence)
            }
            // If the retry queue is too full for the fence, the former owner cannot write to it either.
            Err(QueueError::Full) => Ok(queues.stream(Queue::Retry).info().await?.last().sequence),
            Err(error) => Err(error),
        }
    }

    /// The retry queue's last sequence, for an ordered move to expect. The stream is created if it is missing.
    pub async fn last_retry_sequence(&self) -> Result<u64, QueueError> {
        let retry = self.queues().stream(Queue::Retry);
        if let Some(info) = retry.info_if_any().await? {
            return Ok(info.last().sequence);
        }
        if self.room().make_room(Queue::Retry, 0).await?.size == 0 {
            return Err(QueueError::Full);
        }
        Ok(retry.info().await?.last().sequence)
    }

    /// Stores a dead letter. The original stays where it is.
    pub async fn dead_letter(&self, from: MessageHandle, envelope: &Envelope) -> Result<(), QueueError> {
        let id = Move::DeadLetter.id(from);
        self.write(Write::new(Queue::Dead, self.queues().dead_subject(), Some(&id), envelope.encode())).await?;
        Ok(())
    }

    /// Stores a dead letter in the queue again, as if it were new, and then removes it.
    pub async fn replay(&self, dead: &Record) -> Result<Stored, QueueError> {
        let mut envelope = dead.envelope.clone();
        envelope.attempt_log = None;
        envelope.requeued = Some(self.queues().nats().now());
        let was_unreadable = dead.envelope.dead_reason() == DeadReason::Unreadable;
        let payload = if was_unreadable { envelope.body() } else { envelope.encode() };
        let id = Move::Replay.id(MessageHandle::of(Queue::Dead, dead));
        let subject = self.queues().lane(Lane::Durable).clone();
        let stored = self.write(Write::new(Queue::Queue, subject, Some(&id), payload)).await?;
        self.queues().stream(Queue::Dead).remove(dead.position, None).await?;
        Ok(stored.into())
    }
}
