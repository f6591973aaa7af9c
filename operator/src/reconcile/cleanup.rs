//! Deleting streams and messages, as `removal` allows. Each deletion rests on a fresh answer from the stream's leader.

use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::Instant;
use tracing::warn;
use uuid::Uuid;
use waystation_cluster::action::ActionRecord;
use waystation_cluster::{Loss, Purge};
use waystation_crds::DestinationId;
use waystation_jetstream::{Error, Nats, StreamInfo};
use waystation_message::{Lane, Queue, Timestamp};
use waystation_queue::{HubStream, PurgeEnd, QueueError, Queues};

use super::inventory::Inventory;
use super::removal::Removal;
use super::store_check::CountedLoss;
use crate::metrics::DELETED;

/// A pass starts purges for this long, so that deleting many destinations does not hold up other changes.
const PURGE_TIME: Duration = Duration::from_secs(2);
const CONCURRENT_PURGES: usize = 8;

/// One destination's streams, to be checked and deleted.
pub(super) struct Cleanup<'a> {
    pub inventory: &'a mut Inventory,
    pub queues: Queues,
    /// Each stream that is found to have vanished with messages in it is added here.
    pub losses: &'a mut Vec<CountedLoss>,
    pub now: Timestamp,
}

impl Cleanup<'_> {
    /// Takes a step toward removal, and returns whether the destination has drained. One destination's trouble with NATS
    /// must not hold up the others, so a failure is left for the next pass.
    pub(super) async fn take(&mut self, step: Removal, is_purged: bool) -> bool {
        match step {
            Removal::Keep => false,
            Removal::Trim => {
                _ = self.trim().await;
                false
            }
            Removal::RemoveOnceDrained => self.is_drained().await == Ok(true),
            Removal::PurgeAndRemove => is_purged && self.is_drained().await == Ok(true),
        }
    }

    /// Whether a stream is empty or does not exist, as of now.
    async fn is_empty(&mut self, queue: Queue) -> Result<bool, Error> {
        let stream = self.queues.stream(queue);
        let info = stream.info_unless_absent().await?;
        let messages = self.inventory.last_known(stream.name()).map_or(0, StreamInfo::length);
        if info.is_none() && messages > 0 {
            let name = stream.name();
            let message =
                format!("the stream {name} has been deleted: the {messages} messages last seen in it are lost");
            self.losses.push(CountedLoss { loss: Loss { at: self.now, destination: None, message }, messages });
        }
        let is_empty = info.as_ref().is_none_or(|info| info.messages() == 0);
        self.inventory.record(stream.name(), info);
        Ok(is_empty)
    }

    /// Whether nothing is left to deliver. Once nobody adds to the queue, this stays true.
    async fn is_drained(&mut self) -> Result<bool, Error> {
        Ok(self.is_empty(Queue::Queue).await? && self.is_empty(Queue::Retry).await?)
    }

    async fn delete_if_empty(&mut self, which: &[Queue]) -> Result<(), Error> {
        for &queue in which {
            if self.inventory.has(&self.queues, queue) && self.is_empty(queue).await? {
                let stream = self.queues.stream(queue);
                stream.delete().await.inspect_err(|_| self.inventory.expect_deletion(stream.name()))?;
                self.inventory.record(stream.name(), None);
            }
        }
        Ok(())
    }

    /// Gives back the space of a destination that is no longer durable, once its backlog has gone.
    async fn trim(&mut self) -> Result<(), Error> {
        let last_known = |queue| self.inventory.last_known(self.queues.stream(queue).name());
        // A pod may create these again at any time, so they are left to `reclaim`.
        if last_known(Queue::Queue).is_some_and(StreamInfo::creates_on_need) {
            return Ok(());
        }
        let may_go = last_known(Queue::Retry).or(last_known(Queue::Dead)).is_some_and(|info| info.messages() == 0);
        if may_go && !self.queues.lanes_in_use().await?.contains(&Lane::Durable) && self.is_empty(Queue::Retry).await? {
            self.delete_if_empty(&[Queue::Retry, Queue::Dead]).await?;
        }
        Ok(())
    }

    /// Deletes the empty streams of a destination that is gone, unless it has messages left to deliver.
    pub(super) async fn delete_orphans(&mut self) -> Result<(), Error> {
        if !self.is_drained().await? {
            return Ok(());
        }
        // A replay that began before the deletion may still be moving dead letters into the queue.
        if !self.is_empty(Queue::Dead).await? && self.inventory.has(&self.queues, Queue::Queue) {
            if self.queues.delete_if_empty(Queue::Queue).await?.is_some() {
                return Ok(());
            }
            self.inventory.record(self.queues.stream(Queue::Queue).name(), None);
        }
        self.delete_if_empty(&Queue::ALL).await
    }
}

/// Purges destinations that are being deleted, and returns those that are done. The rest are left for the next pass.
pub(super) async fn purge_deleted(nats: &Nats, ids: Vec<DestinationId>) -> Vec<DestinationId> {
    let began = Instant::now();
    let in_time = ids.into_iter().take_while(|_| began.elapsed() < PURGE_TIME);
    let purges = stream::iter(in_time)
        .map(|id| async move { purge(&Queues::of(nats, &id), id.as_str()).await.ok().map(|()| id) });
    purges.buffer_unordered(CONCURRENT_PURGES).filter_map(std::future::ready).collect().await
}

/// Deletes all the messages of a destination that is being deleted, and counts them.
pub(crate) async fn purge(queues: &Queues, destination: &str) -> Result<(), QueueError> {
    // Every try has the same id, so that one which was cut short is taken up, and is not counted twice.
    let id = Uuid::from_u128(u128::from_str_radix(queues.hash(), 16).unwrap_or_default());
    if let (_, Some(earlier)) = ActionRecord::load::<Purge>(queues.nats(), id).await? {
        earlier.carry_out(queues).await?;
    }
    let end = PurgeEnd::now(queues, &Queue::ALL).await?;
    if !end.0.is_empty() {
        let messages = Purge::new(id, destination, DELETED, "deletionPolicy", end).carry_out(queues).await?;
        warn!(destination, messages, "purged the messages of a deleted destination");
    }
    Ok(())
}
