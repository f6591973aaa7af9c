//! Counting and deleting a queue's messages up to an end. These are the steps of `waystation_cluster::Purge`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::Instant;
use waystation_jetstream::{Deadline, Error, Stream, StreamInfo};
use waystation_message::{Position, Queue};

use crate::browse::Browser;
use crate::error::QueueError;
use crate::handle::MessageHandle;
use crate::metadata::HubStream;
use crate::pack::length::{counted_info, has_packs, tidy_notes};
use crate::pack::notes::{Notes, update_notes};
use crate::pool::growth::FRESH_FOR;
use crate::queue_stream::QueueStream;
use crate::queues::Queues;

/// A worker may have messages in hand from this far into its queue, counted in records.
const IN_HAND: u64 = 10_000;

/// Where a purge ends in each queue that had messages: the last sequence, and the time at which that was read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PurgeEnd(pub BTreeMap<Queue, Position>);

impl PurgeEnd {
    /// The end of what these queues hold now.
    pub async fn now(queues: &Queues, which: &[Queue]) -> Result<Self, Error> {
        let mut end = Self::default();
        for &queue in which {
            if let Some(info) = queues.stream(queue).info_unless_absent().await?.filter(|info| info.messages() > 0) {
                end.0.insert(queue, Position { stored: info.now.max(info.last().stored), ..info.last() });
            }
        }
        Ok(end)
    }

    /// Whether the purge deletes this message.
    pub fn covers(&self, message: MessageHandle) -> bool {
        self.0.get(&message.queue()).is_some_and(|end| end.covers(message.position()))
    }

    /// How many messages it covers.
    pub async fn count(&self, queues: &Queues) -> Result<u64, QueueError> {
        let mut messages = 0;
        for (&queue, &end) in &self.0 {
            messages += count_up_to(queues.stream(queue), end).await?.messages;
        }
        Ok(messages)
    }
}

/// What a stream holds up to an end.
#[derive(Clone, Copy, Default)]
pub struct Count {
    /// The messages, as users count them.
    pub messages: u64,
    /// The records that hold them.
    pub records: u64,
}

/// The stream's state, if it holds anything up to `end`.
pub async fn info_up_to(stream: &QueueStream, end: Position) -> Result<Option<StreamInfo>, Error> {
    Ok(stream.info_unless_absent().await?.filter(|info| info.first().is_some_and(|first| end.covers(first))))
}

/// Counts what a stream holds up to `end`. NATS counts only whole streams, so this reads what is on one side
/// of the end.
pub async fn count_up_to(stream: &QueueStream, end: Position) -> Result<Count, QueueError> {
    let Some(mut info) = info_up_to(stream, end).await? else { return Ok(Count::default()) };
    if info.may_have_packs() && has_packs(stream).await? {
        tidy_notes(stream).await?;
        info = counted_info(stream).await?;
    }
    let last = info.last().sequence;
    let before = end.sequence.saturating_sub(info.first().unwrap_or(end).sequence);
    // The later messages can be subtracted only while none of them is being delivered.
    if last > end.sequence && before <= (last - end.sequence).max(IN_HAND) {
        return count_between(stream, 0, end.sequence).await;
    }
    let later = count_between(stream, end.sequence, last).await?;
    let records = info.messages().saturating_sub(later.records);
    Ok(Count { messages: info.length().saturating_sub(later.messages), records })
}

async fn count_between(stream: &QueueStream, after: u64, last: u64) -> Result<Count, QueueError> {
    let mut browser = Browser::open(stream.clone(), after).await?.until(last);
    let mut count = Count::default();
    while let batch = browser.batch().await?
        && !batch.is_empty()
    {
        count.messages += batch.len() as u64;
        count.records += batch.chunk_by(|one, next| one.position == next.position).count() as u64;
    }
    Ok(count)
}

async fn delete_records(stream: &QueueStream, end: Position) -> Result<u64, Error> {
    // A pod that is frozen after the check must not go on to purge a stream that has been made anew.
    let while_fresh = stream.nats.until(Deadline::new(Instant::now() + FRESH_FOR));
    let Some(info) = info_up_to(stream, end).await? else { return Ok(0) };
    let first_kept = end.sequence.min(info.last().sequence) + 1;
    Stream::new(&while_fresh, stream.name().into()).purge_where(json!({"seq": first_kept})).await
}

/// Deletes what a stream holds up to `end`, which was `counted` just before. Returns how many records were deleted.
pub async fn delete_up_to(stream: &QueueStream, end: Position, counted: Count) -> Result<u64, Error> {
    let records = delete_records(stream, end).await?;
    if counted.messages != counted.records {
        // The notes that stay behind are tidied by the next count, and do no harm until then.
        _ = update_notes(stream, &Notes::default(), |pack| end.covers(pack)).await;
    }
    Ok(records)
}
