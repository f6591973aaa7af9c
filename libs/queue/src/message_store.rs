//! Reading and removing a destination's messages by their handles.
//!
//! A *pack* is one record in NATS that holds several messages. A message is *settled* once it has been delivered, or
//! has moved to another queue. A pack is removed when its last message is settled, or by a purge. Until then a *note*
//! records which of its messages are settled, so that the next owner does not send those again.

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use waystation_jetstream::Error;
use waystation_message::{Lane, Queue};

use crate::error::QueueError;
use crate::handle::{Claim, Cursor, MessageHandle, StoredMessage};
use crate::pack::open::OpenPacks;
use crate::purge::PurgeEnd;
use crate::queues::Queues;
use crate::record::Record;
use crate::retry_queue::{Inventory, RetrySubject, next_in_retry, retry_inventory};
use crate::retry_remover::RetryRemover;
use crate::step_reader::StepReader;

/// Reads and removes one destination's messages by their handles. Its clones share what it knows of packs.
#[derive(Clone)]
pub struct MessageStore {
    pub(crate) queues: Queues,
    pub(crate) packs: Arc<OpenPacks>,
    steps: Arc<StepReader>,
    retry_remover: Arc<RetryRemover>,
}

impl MessageStore {
    /// The messages in these queues.
    pub fn new(queues: &Queues) -> Self {
        Self {
            queues: queues.clone(),
            packs: Arc::new(OpenPacks::new(queues.stream(Queue::Queue))),
            steps: Arc::default(),
            retry_remover: Arc::default(),
        }
    }

    /// Lists what the queue and the retry queue hold.
    pub async fn inventory(&self) -> Result<Inventory, Error> {
        let lanes = self.queues.lanes_in_use().await?;
        let retry = retry_inventory(&self.queues).await?;
        Ok(Inventory { has_durable: lanes.contains(&Lane::Durable), has_once: lanes.contains(&Lane::Once), ..retry })
    }

    /// The message with this handle, if it is still there.
    pub async fn get(&self, handle: MessageHandle) -> Result<Option<StoredMessage>, Error> {
        let record = if handle.part().is_packed() {
            self.packs.read(handle.position(), handle.part()).await?
        } else {
            self.queues.stream(handle.queue()).get(handle.position().sequence, None).await?
        };
        // A stream that was made again may have another message at the same sequence.
        let record = record.filter(|record| record.position == handle.position());
        Ok(record.map(|record| StoredMessage::new(handle.queue(), record)))
    }

    /// The first durable message in the queue, at or after `from`.
    pub async fn next_durable(&self, from: Cursor) -> Result<Option<StoredMessage>, Error> {
        self.packs.load().await?;
        let stream = self.queues.stream(Queue::Queue);
        let filters = self.queues.lane_filters(Lane::Durable);
        let mut sequence = from.sequence();
        loop {
            let mut found = try_join_all(filters.iter().map(|filter| stream.first_from(sequence, filter))).await?;
            if found.iter().any(Option::is_some) {
                // A filter that had no record may have got one just before the other's, so it is asked again.
                for (filter, stored) in filters.iter().zip(&mut found).filter(|(_, stored)| stored.is_none()) {
                    *stored = stream.first_from(sequence, filter).await?;
                }
            }
            let Some(first) = found.into_iter().flatten().min_by_key(|stored| stored.position) else { return Ok(None) };
            sequence = first.position.sequence + 1;
            let settled = self.packs.settled(first.position);
            let messages = Record::unpack(first, settled).into_iter();
            let mut messages = messages.map(|record| StoredMessage::new(Queue::Queue, record));
            if let Some(message) = messages.find(|message| message.handle.cursor() >= from) {
                return Ok(Some(message));
            }
        }
    }

    /// The first message on a backoff step, at or after `from`.
    pub async fn next_on_step(&self, step: usize, from: Cursor) -> Result<Option<StoredMessage>, Error> {
        let record = self.steps.next(&self.queues, step, from.sequence()).await?;
        Ok(record.map(|record| StoredMessage::new(Queue::Retry, record)))
    }

    /// The rejected message that blocks an ordering key.
    pub async fn rejected(&self, key: u128) -> Result<Option<StoredMessage>, Error> {
        self.first_in_retry(RetrySubject::Rejected(key)).await
    }

    /// The first of the messages that are parked behind an ordering key's rejected message.
    pub async fn first_parked(&self, key: u128) -> Result<Option<StoredMessage>, Error> {
        self.first_in_retry(RetrySubject::Behind(key)).await
    }

    async fn first_in_retry(&self, subject: RetrySubject) -> Result<Option<StoredMessage>, Error> {
        let record = next_in_retry(&self.queues, subject, 0).await?;
        Ok(record.map(|record| StoredMessage::new(Queue::Retry, record)))
    }

    /// Removes a message, and returns only once that is confirmed. A message in an unfinished pack is only settled, so
    /// another reader still finds it until [`Self::save_notes`] or [`Self::keep_notes`] has stored that.
    pub async fn remove(&self, handle: MessageHandle, claim: Option<Claim>) -> Result<(), Error> {
        let (queue, position, part) = (handle.queue(), handle.position(), handle.part());
        if queue == Queue::Retry {
            return self.retry_remover.remove(self.queues.stream(queue), position).await;
        }
        if part.is_packed() && !self.packs.settle(position, part) {
            return Ok(());
        }
        self.queues.stream(queue).remove(position, claim.map(|claim| claim.0)).await?;
        if part.is_packed() {
            self.packs.close(position);
        }
        Ok(())
    }

    /// Settles a claimed message. Returns whether it should be acknowledged, which it should unless others in its
    /// pack are still unsettled.
    pub fn settle(&self, handle: MessageHandle) -> bool {
        if !handle.part().is_packed() {
            return true;
        }
        let is_last = self.packs.settle(handle.position(), handle.part());
        if is_last {
            self.packs.close(handle.position());
        }
        is_last
    }

    /// Stores which messages of the unfinished packs are settled, and returns only once that is confirmed.
    pub async fn save_notes(&self) -> Result<(), QueueError> {
        self.packs.save(Duration::ZERO).await
    }

    /// Lets go of the packs that a purge is about to delete. Their notes are saved first, so that its count is right.
    pub async fn prepare_purge(&self, end: &PurgeEnd) -> Result<(), QueueError> {
        if let Some(&end) = end.0.get(&Queue::Queue) {
            self.save_notes().await?;
            self.packs.forget_up_to(end).await;
        }
        Ok(())
    }

    /// Goes on storing the notes of the packs that stay unfinished. It never returns.
    pub async fn keep_notes(self) {
        self.packs.keep_notes().await;
    }

    /// Asks for the removal of a record whose messages are settled, and waits for no answer. If the request is lost,
    /// the consumer delivers the record again.
    pub async fn acknowledge(&self, handle: MessageHandle, claim: Claim) {
        self.queues.stream(handle.queue()).acknowledge(claim.0).await;
    }

    /// Waits until an acknowledged message is gone, and with it all that were acknowledged before.
    pub async fn await_removal(&self, handle: MessageHandle, claim: Claim) -> Result<(), Error> {
        self.queues.stream(handle.queue()).await_removal(claim.0).await
    }
}
