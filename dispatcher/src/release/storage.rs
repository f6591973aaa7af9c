//! The scheduler's reads and writes, carried out in NATS. Each is tried once, and its result becomes an event.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use futures::future::join_all;
use tracing::warn;
use waystation_cluster::trouble::Troubles;
use waystation_cluster::{Config, Destined, Fanout, Member, Refusal, Target};
use waystation_jetstream::{Error, Nats, Receipt};
use waystation_message::{DeadReason, Position, Queue};
use waystation_queue::{MessageHandle, QueueStream, Queues, Record};

use super::history::Releases;
use super::protocol::{CopyKind, Event, Match, Outcome, Release, Removal};
use crate::metrics;

/// A destination, which stays the same from one config to the next for as long as it has the same queues.
#[derive(Clone)]
pub(super) struct Destination(pub Arc<Target>);

impl PartialEq for Destination {
    fn eq(&self, other: &Self) -> bool {
        self.0.queues.hash() == other.0.queues.hash()
    }
}

impl Eq for Destination {}

impl Hash for Destination {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.queues.hash().hash(state);
    }
}

/// The endpoint queue, and the way from it to the destinations' queues.
pub(super) struct Storage {
    pub endpoint: Queues,
    fanout: Fanout,
    /// The receipt of the last message that was removed.
    last_receipt: Option<Receipt>,
    nats: Nats,
    /// It also has the Destinations without queues that miss each routed message. They are counted when it is removed.
    releases: Releases,
}

impl Storage {
    pub(super) fn new(member: &Member) -> Self {
        let nats = member.nats();
        Self {
            endpoint: Queues::endpoint(nats),
            fanout: Fanout::new(nats, member.troubles()),
            last_receipt: None,
            nats: nats.clone(),
            releases: Releases::new(member.history()),
        }
    }

    fn stream(&self) -> &QueueStream {
        self.endpoint.stream(Queue::Queue)
    }

    pub(super) async fn scan(&self) -> Event<Destination> {
        Event::Scanned { found_messages: self.fanout.endpoint_is_empty().await == Ok(false) }
    }

    pub(super) async fn read(&self, positions: Vec<Position>) -> Event<Destination> {
        let reads =
            positions.into_iter().map(async |position| match self.stream().get(position.sequence, None).await {
                Err(Error::NoStream) => (position, Ok(None)),
                result => (position, result),
            });
        Event::Read(join_all(reads).await)
    }

    pub(super) async fn route(&mut self, config: &Config, records: Vec<Record>) -> Event<Destination> {
        let mut routes = Vec::new();
        for record in records {
            let mut routed = config.route_held(&record.envelope).await;
            let copies = std::mem::take(&mut routed.copies);
            self.releases.routed(record.position, routed);
            let matches = copies.into_iter().map(|copy| Match {
                destination: Destination(copy.target),
                key: copy.key,
                standing: copy.standing,
            });
            routes.push((record.position, matches.collect()));
        }
        Event::Routed(routes)
    }

    /// Forgets the routed messages, because the consumer is about to bring again those that are still held.
    pub(super) fn forget_routed_but(&mut self, is_kept: impl Fn(Position) -> bool) {
        self.releases.keep_only(is_kept);
    }

    pub(super) async fn store(&self, config: &Config, wave: Vec<Release<Destination>>) -> Event<Destination> {
        let releases = wave.into_iter().map(async |release| match release.kind {
            CopyKind::Queued => self.store_copies(config, release).await,
            CopyKind::DeadLetter => store_dead_letters(release).await,
        });
        Event::Stored(join_all(releases).await)
    }

    async fn store_copies(&self, config: &Config, release: Release<Destination>) -> Outcome<Destination> {
        let mut outcome = Outcome { position: release.record.position, served: Vec::new(), refusal: None };
        let copies: Vec<_> = release
            .copies
            .into_iter()
            .map(|copy| Destined { target: copy.destination.0, key: copy.key, standing: copy.standing })
            .collect();
        let started = self.nats.now();
        let results = match self.fanout.release(config, &release.record, &copies).await {
            Ok(results) => results,
            Err(refusal) => return Outcome { refusal: Some(refusal), ..outcome },
        };
        self.releases.record(&release.record, started, &copies, &results);
        for (Destined { target, .. }, result) in copies.into_iter().zip(results) {
            match result {
                Ok(_) => outcome.served.push(Destination(target)),
                Err(refusal) => outcome.refusal = Some(refusal),
            }
        }
        outcome
    }

    pub(super) async fn remove(&mut self, removals: Vec<Removal>, troubles: &Troubles) -> Event<Destination> {
        self.last_receipt = removals.last().and_then(|removal| removal.receipt.clone());
        let stream = self.stream();
        let results = removals
            .into_iter()
            .map(async |Removal { position, receipt }| (position, stream.remove(position, receipt).await));
        let results = join_all(results).await;
        // A removal that got no answer may have taken effect, so it counts too.
        for (position, _) in &results {
            self.releases.take(*position).missed.count(troubles);
        }
        Event::Removed(results)
    }

    /// Waits until the messages that were removed last have left the stream. NATS confirms a removal a moment
    /// before that, and never makes it if the consumer is deleted in between.
    pub(super) async fn await_removals(&mut self) -> Result<(), Error> {
        match self.last_receipt.take() {
            Some(receipt) => self.stream().await_removal(receipt).await,
            None => Ok(()),
        }
    }
}

/// The stored bytes of an unreadable message are the body of each of its dead letters.
async fn store_dead_letters(Release { record, copies, .. }: Release<Destination>) -> Outcome<Destination> {
    let mut outcome = Outcome { position: record.position, served: Vec::new(), refusal: None };
    let sequence = record.position.sequence;
    if copies.is_empty() {
        warn!(sequence, "an unreadable held message needs a durable destination that keeps dead letters");
    }
    for Match { destination, .. } in copies {
        let id = destination.0.config.id.as_str();
        match destination.0.writer.dead_letter(MessageHandle::of(Queue::Queue, &record), &record.envelope).await {
            Ok(()) => {
                metrics::dead_letter(id, DeadReason::Unreadable);
                warn!(destination = id, sequence, "an unreadable held message became a dead letter");
                outcome.served.push(destination);
            }
            Err(error) => {
                warn!(destination = id, sequence, %error, "an unreadable message stays held: it cannot be a dead letter");
                outcome.refusal = Some(if error.is_no_room() { Refusal::Full(id.into()) } else { error.into() });
            }
        }
    }
    outcome
}
