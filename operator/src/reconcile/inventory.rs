//! The hub's streams, as the operator last saw them.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use tokio::time::Instant;
use tracing::warn;
use waystation_jetstream::{Error, StreamInfo};
use waystation_message::Queue;
use waystation_queue::{HubStream, Layout, Listing, Queues, StreamSpec};

use super::removal::Seen;
use crate::error::OperatorError;

/// How old the list of streams may be, in a small hub.
const LIST_AGE: Duration = Duration::from_secs(2);
/// Listing costs NATS and the operator in proportion to the streams. So with each so many, they look less often.
const STREAMS_PER_STEP: usize = 300;
const SLOWEST_PACE: usize = 5;

pub(super) struct Inventory {
    layout: Layout,
    /// What NATS listed last, with what the operator has learnt since.
    listing: Listing,
    /// The last known state of the streams that NATS did not list. They may be gone, or may only lack a leader.
    unlisted: HashMap<String, StreamInfo>,
    /// The last known state of the streams that someone else has deleted, and that a pod has since created anew.
    replaced: Vec<StreamInfo>,
    /// The empty streams that the operator has tried to delete, without learning whether it did.
    deleting: HashSet<String>,
    listed_at: Option<Instant>,
    packs_bucket: PacksBucket,
}

/// What the operator knows of the bucket for the notes of packs.
#[derive(PartialEq)]
enum PacksBucket {
    Unknown,
    /// NATS has refused to create it, and that has been logged.
    Refused,
    Seen,
}

impl Inventory {
    pub(super) fn new(layout: Layout) -> Self {
        Self {
            layout,
            listing: Listing::default(),
            unlisted: HashMap::new(),
            replaced: Vec::new(),
            deleting: HashSet::new(),
            listed_at: None,
            packs_bucket: PacksBucket::Unknown,
        }
    }

    /// How many times longer than a small hub's this hub's pauses are.
    pub(super) fn pace(&self) -> u32 {
        (1 + self.listing.streams.len() / STREAMS_PER_STEP).min(SLOWEST_PACE) as u32
    }

    /// Makes sure of the buckets and lists the streams, if that is due.
    pub(super) async fn survey(&mut self) -> Result<(), OperatorError> {
        self.layout.nats().check_server()?;
        if self.listed_at.is_some_and(|listed_at| listed_at.elapsed() < LIST_AGE * self.pace()) {
            return Ok(());
        }
        let [config, state, packs] = self.layout.buckets();
        ensure_bucket(&config).await?;
        ensure_bucket(&state).await?;
        // A hub from the first release may have no room for this one until the operator has shrunk its queues.
        match ensure_bucket(&packs).await {
            Ok(()) => self.packs_bucket = PacksBucket::Seen,
            Err(OperatorError::Nats(error @ (Error::NoSpace | Error::Refused { .. }))) => {
                if self.packs_bucket == PacksBucket::Unknown {
                    warn!(%error, stream = packs.stream.name(), "no message is packed until this bucket can be created");
                    self.packs_bucket = PacksBucket::Refused;
                }
            }
            Err(error) => return Err(error),
        }
        let listing = self.layout.list().await?;
        self.take_in(listing);
        self.listed_at = Some(Instant::now());
        Ok(())
    }

    pub(super) fn has_packs_bucket(&self) -> bool {
        self.packs_bucket == PacksBucket::Seen
    }

    fn take_in(&mut self, listing: Listing) {
        let listed_before = std::mem::replace(&mut self.listing, listing).streams;
        for (name, before) in std::mem::take(&mut self.unlisted).into_iter().chain(listed_before) {
            match self.listing.streams.get(&name) {
                None => _ = self.unlisted.insert(name, before),
                Some(now) if now.replaces(&before) && !self.deleting.contains(&name) => self.replaced.push(before),
                Some(_) => {}
            }
        }
        // A stream that is open again has outlived the attempt to delete it.
        self.deleting.retain(|name| self.listing.streams.get(name).is_none_or(StreamInfo::is_closed));
    }

    /// Notes that an attempt to delete an empty stream has failed, and may have taken effect all the same.
    pub(super) fn expect_deletion(&mut self, name: &str) {
        self.deleting.insert(name.into());
    }

    /// Whether the stream may have been deleted by the operator itself, so that its absence is no loss.
    pub(super) fn expects_deletion(&self, name: &str) -> bool {
        self.deleting.contains(name)
    }

    /// Makes the next survey ask NATS again.
    pub(super) fn expire(&mut self) {
        self.listed_at = None;
    }

    /// The streams that have been found replaced since the last call. What they held is lost.
    pub(super) fn take_replaced(&mut self) -> Vec<StreamInfo> {
        std::mem::take(&mut self.replaced)
    }

    pub(super) fn listing(&self) -> &Listing {
        &self.listing
    }

    /// A stream's state, if NATS has given it lately.
    pub(super) fn listed(&self, name: &str) -> Option<&StreamInfo> {
        self.listing.streams.get(name)
    }

    /// A stream's state, however old.
    pub(super) fn last_known(&self, name: &str) -> Option<&StreamInfo> {
        self.listed(name).or(self.unlisted.get(name))
    }

    /// Whether a stream has been seen, and has not been found to be gone.
    pub(super) fn has(&self, queues: &Queues, queue: Queue) -> bool {
        self.last_known(queues.stream(queue).name()).is_some()
    }

    /// Whether a destination has every stream that it cannot do without.
    pub(super) fn is_complete(&self, queues: &Queues, needed: &[Queue]) -> bool {
        let creates_on_need =
            self.last_known(queues.stream(Queue::Queue).name()).is_some_and(StreamInfo::creates_on_need);
        creates_on_need || needed.iter().all(|&queue| self.has(queues, queue))
    }

    /// Notes what NATS has just said about a stream. `None` means that it does not exist.
    pub(super) fn record(&mut self, name: &str, mut info: Option<StreamInfo>) {
        if let Some((now, before)) = info.as_mut().zip(self.last_known(name)) {
            // Only a listing counts the packed messages, so its count stands until the next.
            if now.messages() > 0 && now.beyond_records == 0 {
                now.beyond_records = before.beyond_records;
            }
        }
        let before = self.last_known(name).filter(|_| !self.expects_deletion(name));
        if let Some((before, _)) = before.zip(info.as_ref()).filter(|(before, now)| now.replaces(before)) {
            self.replaced.push(before.clone());
        }
        if !info.as_ref().is_some_and(StreamInfo::is_closed) {
            self.deleting.remove(name);
        }
        self.unlisted.remove(name);
        self.listing.leaderless.remove(name);
        match info {
            Some(info) => self.listing.streams.insert(name.into(), info),
            None => self.listing.streams.remove(name),
        };
    }

    /// Every stream that has been seen, and has not been found to be gone.
    pub(super) fn all(&self) -> impl Iterator<Item = &StreamInfo> {
        self.listing.streams.values().chain(self.unlisted.values())
    }

    /// The namespace that each destination's streams belong to, by folded id.
    pub(super) fn owners(&self) -> HashMap<String, String> {
        self.all().filter_map(StreamInfo::holder).map(|holder| (holder.id.folded().into(), holder.namespace)).collect()
    }

    /// Every destination's streams.
    pub(super) fn seen(&self) -> Vec<Seen> {
        let may_be_empty = |info: &StreamInfo| info.messages() == 0 || self.unlisted.contains_key(info.name());
        self.all().filter_map(|info| Some(Seen { id: info.holder()?.id, may_be_empty: may_be_empty(info) })).collect()
    }

    /// Whether any queue has had a message, or may have.
    pub(super) fn has_used_streams(&self) -> bool {
        !self.listing.leaderless.is_empty() || self.all().any(|info| info.last().sequence > 0)
    }
}

/// Creates a bucket, or corrects its settings.
async fn ensure_bucket(spec: &StreamSpec) -> Result<(), OperatorError> {
    match spec.stream.info().await {
        Ok(found) if spec.drift(&found).is_empty() => Ok(()),
        Ok(found) => Ok(spec.update(&found).await.map(drop)?),
        Err(Error::NoStream) => Ok(spec.create().await.map(drop)?),
        Err(Error::NoResponders) => Err(OperatorError::NoJetStream),
        Err(error) => Err(error.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reconcile::fixtures::{retry_queue, unreachable_layout};

    /// Lists an empty retry queue with this mark, and returns how many streams were found replaced.
    fn list(inventory: &mut Inventory, made: &str) -> usize {
        let info = retry_queue(made, 0, 3);
        inventory.take_in(Listing { streams: [(info.name().into(), info)].into(), ..Listing::default() });
        inventory.take_replaced().len()
    }

    #[tokio::test]
    async fn a_stream_that_was_last_seen_empty_is_lost_unless_the_operator_was_deleting_it() {
        let mut inventory = Inventory::new(unreachable_layout().await);
        assert_eq!(list(&mut inventory, "first"), 0);
        assert_eq!(list(&mut inventory, "second"), 1);

        inventory.expect_deletion("retry");
        inventory.take_in(Listing::default());
        assert!(inventory.expects_deletion("retry"));
        assert_eq!(list(&mut inventory, "third"), 0);

        inventory.expect_deletion("retry");
        assert_eq!(list(&mut inventory, "third"), 0);
        assert_eq!(list(&mut inventory, "fourth"), 1, "the stream had outlived the attempt");
    }
}
