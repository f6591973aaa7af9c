//! Growing a stream, or creating it, when it needs room. Any pod does this, with no help from the operator.

use std::time::Duration;

use tokio::time::Instant;
use tracing::debug;
use waystation_jetstream::{Deadline, Error, Operation, Stream, StreamInfo};
use waystation_message::Queue;

use super::account::Pool;
use super::ledger::{Bound, Growth};
use crate::error::QueueError;
use crate::layout::Layout;
use crate::metadata::HubStream;
use crate::queues::Queues;

/// A queue whose oldest message is younger than this holds a burst, and not a backlog.
const BURST: Duration = Duration::from_secs(2);
/// An update repeats the stream's whole config, so it is sent only while the reading of that config is this fresh.
pub(crate) const FRESH_FOR: Duration = Duration::from_secs(2);

/// What a process wants of a stream.
#[derive(Clone, Copy, Default)]
pub(super) struct Need {
    /// The bytes that must be free for one write.
    pub bytes: u64,
    /// The bytes of all the writes that the process has begun, and that are not stored yet.
    pub pending: u64,
    /// NATS has refused a write while the stream had this size. It also counts other pods' writes that are on their
    /// way, so the stream may not look full.
    pub refused_at: Option<u64>,
}

/// A stream after a check.
pub(super) struct Checked {
    /// It is missing if the stream does not exist, and the pool has no room for it.
    pub info: Option<StreamInfo>,
    /// The limit that it has met, if it needed to grow and could not.
    pub bound: Option<Bound>,
}

/// Whether this is a queue that is empty, or whose messages have all just come.
pub(super) fn holds_only_a_burst(info: &StreamInfo) -> bool {
    info.queue() == Queue::Queue && info.oldest_age().is_none_or(|age| age < BURST)
}

impl Need {
    /// A stream grows when it is half full, so that writers seldom wait for it.
    fn is_met_by(self, info: &StreamInfo) -> bool {
        let was_refused = self.refused_at.is_some_and(|size| info.max_bytes() <= size);
        !was_refused && info.bytes() + self.bytes.max(self.pending) <= info.max_bytes() / 2
    }

    fn growth(self, found: Option<&StreamInfo>, floor: u64) -> Growth {
        let size = found.map_or(0, StreamInfo::max_bytes);
        let held = found.map_or(0, StreamInfo::bytes);
        Growth {
            size: size.max(held + self.bytes.max(self.pending)).saturating_mul(2).max(floor),
            for_large_message: if self.bytes > size { held + self.bytes } else { 0 },
            // A backlog looks like a burst at first. A queue from which nothing has ever left may be one.
            is_burst: found
                .is_some_and(|info| holds_only_a_burst(info) && info.first().is_none_or(|first| first.sequence > 1)),
        }
    }
}

/// Reads a stream's state, and grows or creates it if it is elastic and short of room.
pub(super) async fn check(queues: &Queues, queue: Queue, need: Need) -> Result<Checked, QueueError> {
    let stream = queues.stream(queue);
    let found = stream.info_if_any().await?;
    // A stream that does not exist is modelled on the destination's queue.
    let model = match &found {
        Some(info) if !info.is_elastic() => return Ok(Checked { info: found, bound: Some(Bound::Size) }),
        Some(info) if need.is_met_by(info) || info.is_closed() => return Ok(Checked { info: found, bound: None }),
        Some(info) => info.clone(),
        None if queue == Queue::Queue => return Err(Error::NoStream.into()),
        None => Some(queues.stream(Queue::Queue).info().await?)
            .filter(StreamInfo::creates_on_need)
            .ok_or(Error::NoStream)?,
    };

    let pool = Pool::of(queues.nats());
    let ledger = pool.recent().await?;
    let grantee = ledger.elastic_grantee(stream.name(), queue, model.namespace());
    let size = found.as_ref().map_or(0, StreamInfo::max_bytes);
    let growth = need.growth(found.as_ref(), grantee.floor);
    let (limit, bound) = ledger.limits().limit_for(&grantee, queue, growth);
    let granted = if limit > size { pool.change(|ledger| ledger.raise(&grantee, queue, growth)).await? } else { 0 };
    if granted <= size {
        return Ok(Checked { info: found, bound: Some(bound) });
    }

    let grown = match found {
        Some(_) => grow(stream, granted).await,
        None => Layout::on_need(queues, queue, &model, granted, ledger.terms().dead_letter_millis).create().await,
    };
    match grown {
        Ok(info) => Ok(Checked { info: Some(info), bound: None }),
        Err(error @ Error::NoSpace) => {
            queues.nats().refusals().record(stream.name(), Operation::Write, error.to_string());
            Ok(Checked { info: found, bound: Some(Bound::Nats) })
        }
        // Another pod may have created the stream first.
        Err(error) if found.is_none() => Ok(Checked { info: Some(stream.info().await.or(Err(error))?), bound: None }),
        Err(error) => Err(error.into()),
    }
}

/// Raises a stream's size, unless someone has changed the stream meanwhile so that this is no longer wanted.
async fn grow(stream: &Stream, size: u64) -> Result<StreamInfo, Error> {
    let mut found = stream.info().await?;
    let while_fresh = stream.nats.until(Deadline::new(Instant::now() + FRESH_FOR));
    if found.max_bytes() >= size || !found.is_elastic() || found.is_closed() {
        return Ok(found);
    }
    debug!(stream = found.name(), size, "growing a queue");
    found.config.max_bytes = size.cast_signed();
    Stream::new(&while_fresh, found.name().into()).configure("UPDATE", &found.config).await
}
