//! The hub's events about its destinations. Only the leading operator makes them, and only while some destination
//! has `hubEvents`.
//!
//! An owner's report says when each state last began and ended, and a record says what has been told. The difference
//! is what is due, so nothing waits in memory. An event is recorded before it is stored, and a new operator stores
//! it again under the same id.
//!
//! | File | Job |
//! |---|---|
//! | `told` | Which event is due for one destination |
//! | `pace` | How many may go out |
//! | `event`, `store` | The message that an event is, and storing it |

mod event;
mod pace;
mod store;
mod told;

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use tokio_util::task::AbortOnDropHandle;
use tracing::warn;
use waystation_cluster::trouble::{Kind, Sighting, Troubles};
use waystation_cluster::{ClusterState, Config, Entry, Refusal, Snapshot};
use waystation_jetstream::{NO_REVISION, Nats, StreamInfo, encode};
use waystation_message::{Queue, Timestamp};
use waystation_queue::{Listing, Queues, state_bucket};
use waystation_telemetry::metrics::Dropped;

pub use self::event::Event;
use self::pace::Pace;
use self::told::{DeadLetters, Drops, Facts, Told};
use crate::hub::Hub;

/// Makes the events. Its work stops when it is dropped.
pub(crate) struct Announcer {
    nats: Nats,
    pace: Pace,
    /// The drops of each destination, by its id. A series is kept until it has been told and its pod has forgotten it.
    drops: HashMap<String, Drops>,
    sending: Option<AbortOnDropHandle<()>>,
}

/// A record that has an event to send.
struct Due<E> {
    about: E,
    key: String,
    /// The revision of the record that this replaces.
    revision: u64,
    told: Told,
}

impl Announcer {
    pub(crate) fn new(nats: Nats) -> Self {
        Self { nats, pace: Pace::default(), drops: HashMap::new(), sending: None }
    }

    /// Begins to send the events that are due, and does not wait for that.
    pub(crate) fn announce(&mut self, hub: &Hub, snapshot: &Snapshot, listing: &Listing, cluster: &ClusterState) {
        let Some(since) = snapshot.events_since.filter(|_| snapshot.closed.is_none()) else { return };
        if self.sending.as_ref().is_some_and(|sending| !sending.is_finished()) {
            return;
        }
        let now = self.nats.now();
        let mut lines = BTreeMap::<&str, VecDeque<_>>::new();
        let mut due = self.find_due(snapshot, since, hub.bulletins.drops(), listing, cluster);
        due.sort_by_key(|due| urgency(&due.told, due.revision));
        for due in due {
            lines.entry(&due.about.namespace).or_default().push_back(due);
        }
        let chosen = self.pace.choose(lines, now).into_iter();
        let chosen = chosen.map(|Due { about, key, revision, told }| Due { about: about.clone(), key, revision, told });
        let chosen = Vec::from_iter(chosen);
        if !chosen.is_empty() {
            let sending = send_all(self.nats.clone(), hub.bulletins.own.clone(), snapshot.clone(), chosen);
            self.sending = Some(AbortOnDropHandle::new(tokio::spawn(sending)));
        }
    }

    fn find_due<'a>(
        &mut self,
        snapshot: &'a Snapshot,
        since: Timestamp,
        sightings: Vec<Sighting>,
        listing: &Listing,
        cluster: &ClusterState,
    ) -> Vec<Due<&'a Entry>> {
        let live_series: HashSet<u64> = sightings.iter().map(|sighting| sighting.series).collect();
        let mut all_drops = std::mem::take(&mut self.drops);
        for Sighting { kind, subject, detail, count, series, .. } in sightings {
            let drops = all_drops.entry(subject).or_default();
            if drops.counts.insert(series, count) != Some(count) {
                drops.reason = if kind == Kind::Dropping { Dropped::QueueFull.label().into() } else { detail };
            }
        }
        let mut due = Vec::new();
        // No event is about a destination that gets events, so delivering one never causes another.
        for about in snapshot.destinations.iter().filter(|entry| !gets_events(entry)) {
            let Some(id) = about.id() else { continue };
            let queues = Queues::of(&self.nats, &id);
            let (key, slot) = cluster.told(queues.hash());
            let mut told = Told::read(slot.map_or(&[], |slot| &slot.value), &about.uid, since);
            let mut drops = all_drops.remove(id.as_str()).unwrap_or_default();
            drops.counts.retain(|series, count| live_series.contains(series) || *count > told.counted(*series));
            told.advance(&Facts {
                report: &cluster.report(queues.hash()),
                dead_letters: listing.streams.get(queues.stream(Queue::Dead).name()).and_then(dead_letters),
                drops: &drops,
                now: self.nats.now(),
            });
            if !drops.counts.is_empty() {
                self.drops.insert(id.to_string(), drops);
            }
            if told.unsent.is_some() {
                due.push(Due { about, key, revision: slot.map_or(NO_REVISION, |slot| slot.position.sequence), told });
            }
        }
        due
    }
}

fn gets_events(entry: &Entry) -> bool {
    entry.spec.hub_events == Some(true)
}

/// Changes of state go before sums. Among each, the destination goes first whose record was written longest ago.
fn urgency(told: &Told, revision: u64) -> (bool, u64) {
    (told.unsent.as_ref().is_some_and(|event| event.count.is_some()), revision)
}

fn dead_letters(stream: &StreamInfo) -> Option<DeadLetters> {
    let first = stream.first().filter(|_| stream.messages() > 0)?;
    Some(DeadLetters { length: stream.messages(), first, last: stream.last() })
}

async fn send_all(nats: Nats, troubles: Troubles, mut snapshot: Snapshot, chosen: Vec<Due<Entry>>) {
    let receivers = std::mem::take(&mut snapshot.destinations).into_iter().filter(gets_events).collect();
    let config = match Config::with_only(&nats, snapshot, receivers) {
        Ok(config) => config,
        Err(error) => return warn!(%error, "cannot route the hub's events"),
    };
    for due in chosen {
        if let Err(error) = send(&nats, &troubles, &config, due).await {
            warn!(%error, "cannot store an event about a destination, and will try again");
        }
    }
}

async fn send(nats: &Nats, troubles: &Troubles, config: &Config, due: Due<Entry>) -> Result<(), Refusal> {
    let Due { about, key, revision, mut told } = due;
    let bucket = state_bucket(nats);
    let revision = match bucket.put(&key, encode(&told), Some(revision)).await {
        // The record was read before the last event was done with. The next pass has the new one.
        Err(waystation_jetstream::Error::Conflict) => return Ok(()),
        written => written?,
    };
    if let Some(event) = told.unsent.take() {
        store::store(nats, troubles, config, &event.envelope(&about, &config.hub_name, nats.now())).await?;
    }
    bucket.put(&key, encode(&told), Some(revision)).await?;
    Ok(())
}
