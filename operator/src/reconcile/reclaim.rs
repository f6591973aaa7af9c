//! Giving space back to the pool: shrinking the elastic streams that have drained, and deleting the unneeded ones.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use futures::future::join_all;
use tokio::time::Instant;
use tracing::debug;
use waystation_jetstream::{Error, Nats, Stream, StreamInfo};
use waystation_message::{Position, Queue};
use waystation_queue::{HubStream, Ledger, Pool, Queues, shrink};

use super::inventory::Inventory;

/// A step is taken only when it has been due for this long, so that a queue whose length swings is left alone.
const DUE_FOR: Duration = Duration::from_secs(10);
/// A stream is in use if it has had a write within this time.
const IN_USE_FOR: Duration = Duration::from_secs(15);
/// A stream that is in use keeps this many times its floor. It would else have to grow again at each burst.
const FLOORS_IN_USE: u64 = 8;
/// The most steps that one pass takes.
const MAX_STEPS: usize = 32;

/// What is done to a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reclaim {
    Shrink(u64),
    Delete,
    /// The ledger has this much for it, which is more than it has, as after a pod has died while it grew the stream.
    Settle(u64),
}

/// What the step for an elastic stream is chosen by.
#[derive(Clone, Copy, Debug)]
struct Use {
    size: u64,
    floor: u64,
    bytes: u64,
    /// How long ago it had a write, if it ever had one.
    idle_for: Option<Duration>,
    /// How long it has been seen empty, with no write in between.
    empty_for: Duration,
    /// How long it may be empty before it is deleted, if a pod can create it again.
    unneeded_after: Option<Duration>,
}

impl Use {
    /// A stream grows when it is half full. It is shrunk to a third full, and only if that halves it or ends at its floor.
    fn step(self) -> Option<Reclaim> {
        let has_been_idle = |span: Duration| self.idle_for.is_none_or(|idle_for| idle_for > span);
        // A stream that has never had a write has nothing that NATS or a worker must forget first.
        let is_unneeded = |span: Duration| self.idle_for.is_none() || self.empty_for > span;
        if self.bytes == 0 && self.unneeded_after.is_some_and(is_unneeded) {
            return Some(Reclaim::Delete);
        }
        let least = if has_been_idle(IN_USE_FOR) { self.floor } else { self.floor * FLOORS_IN_USE };
        let size = least.max(self.bytes * 3);
        let is_worthwhile = size <= self.size / 2 || (size == self.floor && size < self.size);
        is_worthwhile.then_some(Reclaim::Shrink(size))
    }
}

/// Remembers since when each stream has been empty, and since when a step has been due for it.
#[derive(Default)]
pub(super) struct Reclaimer {
    /// It has only retry queues and dead letters, each with the last message that it had.
    empty_since: HashMap<String, (Position, Instant)>,
    due_since: HashMap<String, Instant>,
}

impl Reclaimer {
    /// Takes the steps that are due. What fails is tried again later.
    pub(super) async fn reclaim(
        &mut self,
        nats: &Nats,
        ledger: &Ledger,
        unneeded_after: Duration,
        may_delete: bool,
        inventory: &mut Inventory,
    ) {
        self.note_empty(inventory);
        let mut steps = self.steps(ledger, unneeded_after, inventory);
        let since = |name: &String| self.due_since.get(name).copied().unwrap_or_else(Instant::now);
        self.due_since = steps.iter().map(|(name, _)| (name.clone(), since(name))).collect();
        steps.retain(|(name, step)| {
            self.due_since[name].elapsed() > DUE_FOR && (may_delete || *step != Reclaim::Delete)
        });
        // The streams that give the most back go first.
        steps.sort_by_key(|(name, _)| std::cmp::Reverse(inventory.listed(name).map_or(u64::MAX, StreamInfo::reserved)));
        steps.truncate(MAX_STEPS);

        let outcomes = join_all(steps.iter().map(|(name, step)| take(nats, name, inventory.listed(name), *step))).await;
        for ((name, step), outcome) in steps.iter().zip(outcomes) {
            self.due_since.remove(name);
            match outcome {
                // A stream that has vanished by itself is left for the provisioner, which reports the loss.
                Ok(None) if *step != Reclaim::Delete => {}
                Ok(info) => inventory.record(name, info),
                Err(error) => {
                    debug!(stream = name, %error, "cannot give space back to the pool");
                    if *step == Reclaim::Delete {
                        inventory.expect_deletion(name);
                    }
                }
            }
        }
    }

    fn note_empty(&mut self, inventory: &Inventory) {
        let earlier = std::mem::take(&mut self.empty_since);
        let streams = inventory.listing().streams.values();
        for info in streams.filter(|info| info.messages() == 0 && info.queue() != Queue::Queue) {
            let unchanged = earlier.get(info.name()).copied().filter(|(last, _)| *last == info.last());
            self.empty_since.insert(info.name().into(), unchanged.unwrap_or((info.last(), Instant::now())));
        }
    }

    fn steps(&self, ledger: &Ledger, unneeded_after: Duration, inventory: &Inventory) -> Vec<(String, Reclaim)> {
        let mut steps = HashMap::new();
        for (name, granted) in ledger.granted() {
            if granted > inventory.listed(name).map_or(0, StreamInfo::reserved) {
                steps.insert(name.to_owned(), Reclaim::Settle(granted));
            }
        }
        let folded_id = |info: &StreamInfo| Some(info.holder()?.id.folded().to_owned());
        let marked_queues = inventory.listing().streams.values().filter(|info| info.creates_on_need());
        let created_on_need: HashSet<String> = marked_queues.filter_map(folded_id).collect();
        for info in inventory.listing().streams.values().filter(|info| info.is_elastic() && !info.is_closed()) {
            let grantee = ledger.elastic_grantee(info.name(), info.queue(), info.namespace());
            let can_be_made_again =
                info.queue() != Queue::Queue && folded_id(info).is_some_and(|id| created_on_need.contains(&id));
            let used = Use {
                size: info.max_bytes(),
                floor: grantee.floor,
                bytes: info.bytes(),
                idle_for: info.idle_for(),
                empty_for: self.empty_since.get(info.name()).map_or(Duration::ZERO, |(_, since)| since.elapsed()),
                unneeded_after: can_be_made_again.then_some(unneeded_after),
            };
            // A stream with too large a grant looks as if it were growing, and is not deleted until that is settled.
            let step = used.step().filter(|step| *step != Reclaim::Delete || !steps.contains_key(&grantee.stream));
            steps.extend(step.map(|step| (grantee.stream, step)));
        }
        steps.into_iter().collect()
    }
}

/// Takes a step on the stream that was `listed` like this, and returns its new state if it still exists.
async fn take(
    nats: &Nats,
    name: &str,
    listed: Option<&StreamInfo>,
    step: Reclaim,
) -> Result<Option<StreamInfo>, Error> {
    let stream = Stream::new(nats, name.into());
    let listed_size = listed.map_or(0, StreamInfo::reserved);
    let (before, info) = match (step, listed.and_then(StreamInfo::holder)) {
        (Reclaim::Shrink(size), _) => (listed_size, shrink(&stream, size).await?),
        (Reclaim::Delete, Some(holder)) => {
            (listed_size, Queues::of(nats, &holder.id).delete_if_empty(holder.queue).await?)
        }
        (Reclaim::Delete, None) => return Ok(listed.cloned()),
        (Reclaim::Settle(granted), _) => (granted, stream.info_unless_absent().await?),
    };
    // If this fails, a later pass settles the grant.
    _ = Pool::of(nats).give_back(name, before, info.as_ref().map_or(0, StreamInfo::reserved)).await;
    Ok(info)
}

#[cfg(test)]
mod tests {
    use waystation_message::timing::UNNEEDED_AFTER;

    use super::*;

    #[test]
    fn a_stream_is_never_shrunk_below_its_floor_or_to_where_it_would_grow_again() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let floor = random.u64(1..1000);
            let size = floor + random.u64(0..100_000);
            let bytes = random.u64(0..=size) >> random.u32(0..20);
            let idle_for = random.bool().then(|| Duration::from_secs(random.u64(0..600)));
            let empty_for = idle_for.unwrap_or_default() / random.u32(1..4);
            let unneeded_after = random.bool().then_some(UNNEEDED_AFTER);
            let used = Use { size, floor, bytes, idle_for, empty_for, unneeded_after };
            match used.step() {
                Some(Reclaim::Shrink(to)) => {
                    assert!(floor <= to && to < size && bytes <= to / 2, "{used:?}");
                    assert_eq!(Use { size: to, ..used }.step(), None, "{used:?}");
                }
                Some(Reclaim::Delete) => assert!(bytes == 0 && used.unneeded_after.is_some(), "{used:?}"),
                _ => assert!(bytes > 0 || size == floor || idle_for.is_some_and(|idle| idle <= IN_USE_FOR), "{used:?}"),
            }
        }
    }

    #[test]
    fn an_empty_retry_queue_stays_until_it_has_long_been_empty_however_old_its_last_write_is() {
        let after = |seconds| {
            let idle_for = Some(Duration::from_hours(6));
            let empty_for = Duration::from_secs(seconds);
            Use { size: 10, floor: 10, bytes: 0, idle_for, empty_for, unneeded_after: Some(UNNEEDED_AFTER) }.step()
        };
        assert_eq!(after(299), None);
        assert_eq!(after(301), Some(Reclaim::Delete));
    }
}
