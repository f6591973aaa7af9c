//! Carrying out a purge, and counting what it deletes.
//!
//! For each queue, the count is saved and history is written before anything is deleted. So whoever takes over a purge
//! that was cut short can still say what it has deleted.

use serde::{Deserialize, Serialize};
use tracing::info;
use uuid::Uuid;
use waystation_history::HistoryStore;
use waystation_jetstream::Error;
use waystation_message::{Position, Queue};
use waystation_queue::{PurgeEnd, QueueError, QueueStream, Queues, count_up_to, delete_up_to};
use waystation_telemetry::metrics::{Dropped, dropped};

use crate::action::{AUDIT_LOG, Action, ActionRecord};

/// A purge that has been decided.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Purge {
    /// It names the purge's record.
    pub id: Uuid,
    /// The destination's id.
    pub destination: String,
    /// What stands for the destination in metrics.
    pub label: String,
    /// Who asked for it.
    pub user: String,
    /// The queues that are still to be purged.
    pub end: PurgeEnd,
    /// How many messages the first of them had, if its deletion may have begun.
    counted: Option<u64>,
    /// How many messages were in the queues that are done.
    purged: u64,
}

impl Action for Purge {
    const KIND: &str = "purge";
}

impl Purge {
    /// A purge that has not been recorded yet.
    pub fn new(id: Uuid, destination: &str, label: &str, user: &str, end: PurgeEnd) -> Self {
        Self {
            id,
            destination: destination.into(),
            label: label.into(),
            user: user.into(),
            end,
            counted: None,
            purged: 0,
        }
    }

    /// Whether it is of dead letters alone, which no owner sends.
    pub fn has_only_dead_letters(&self) -> bool {
        self.end.0.keys().all(|queue| *queue == Queue::Dead)
    }

    /// Does what is left of the purge, and says how many messages it has deleted in all.
    pub async fn carry_out(&self, queues: &Queues) -> Result<u64, QueueError> {
        let (mut record, left) = ActionRecord::load::<Self>(queues.nats(), self.id).await?;
        // Without a record the purge has ended, and then finds nothing, or else the bucket has been lost.
        let mut left = left.unwrap_or_else(|| Self { counted: None, purged: 0, ..self.clone() });
        while let Some((&queue, &end)) = left.end.0.first_key_value() {
            let messages = left.purge_one(queues.stream(queue), queue, end, &mut record).await?;
            left.end.0.remove(&queue);
            left.counted = None;
            left.purged += messages;
            if messages > 0 {
                let (user, destination, queues) = (&self.user, &self.destination, [queue]);
                info!(target: AUDIT_LOG, audit = true, user, destination, messages, ?queues, "purge: messages are deleted");
            }
            let saved = if left.end.0.is_empty() { record.end().await } else { record.save(&left).await };
            // After a refusal the record still stands, and the next try counts. Else counting twice is better than never.
            if !matches!(saved, Err(Error::Conflict | Error::Full | Error::NoSpace)) {
                dropped(&self.label, Dropped::Purged, messages);
            }
            saved?;
        }
        Ok(left.purged)
    }

    async fn purge_one(
        &mut self,
        stream: &QueueStream,
        queue: Queue,
        end: Position,
        record: &mut ActionRecord,
    ) -> Result<u64, QueueError> {
        let counted_before = self.counted;
        let count = count_up_to(stream, end).await?;
        if count.records == 0 {
            return Ok(counted_before.unwrap_or(0));
        }
        self.counted = Some(count.messages);
        record.save(self).await?;
        HistoryStore::new(&stream.nats).record_purge(&self.destination, stream, queue, end, &self.user).await?;
        let records = delete_up_to(stream, end, count).await?;
        Ok(match records {
            _ if counted_before.is_some() => count.messages,
            0 => 0,
            // A record may hold several messages. Dead letters have one each, and are the only records that may have
            // gone since the count, because they expire or are replayed.
            _ => (count.messages + records).saturating_sub(count.records),
        })
    }
}
