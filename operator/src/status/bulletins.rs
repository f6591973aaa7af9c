//! The troubles that the pods have lately reported. Every operator listens, so any can answer the admin API.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use waystation_cluster::trouble::{self, Bulletin, Kind, Listener, RECENT, Sighting, Troubles};
use waystation_jetstream::Nats;

/// The most pods whose bulletins are kept.
const MAX_PODS: usize = 1000;

/// The last bulletin of each pod, and when it came.
type Received = Arc<Mutex<HashMap<String, (Instant, Bulletin)>>>;

pub(crate) struct Bulletins {
    nats: Nats,
    received: Received,
    /// What this operator has met itself, when it stored the hub's events.
    pub own: Troubles,
    task: AbortOnDropHandle<()>,
}

/// One trouble, over all the pods that have seen it.
#[derive(Clone)]
pub(crate) struct Reported {
    /// The counts are added up. The detail and the age are those of the last occurrence.
    pub sighting: Sighting,
    pub pods: BTreeSet<String>,
}

impl Bulletins {
    pub(crate) fn listen(nats: &Nats) -> Self {
        let received = Received::default();
        let task = AbortOnDropHandle::new(tokio::spawn(receive(nats.clone(), received.clone())));
        Self { nats: nats.clone(), received, own: Troubles::default(), task }
    }

    pub(crate) fn is_listening(&self) -> bool {
        !self.task.is_finished()
    }

    /// Each pod's recent drops.
    pub(crate) fn drops(&self) -> Vec<Sighting> {
        let received = self.received.lock();
        let recent = received.values().filter(|(received_at, _)| received_at.elapsed() < RECENT);
        let sightings = recent.flat_map(|(_, bulletin)| &bulletin.sightings);
        sightings.filter(|sighting| matches!(sighting.kind, Kind::Dropping | Kind::Dropped)).cloned().collect()
    }

    /// The recent troubles of all pods, and those of this operator.
    pub(crate) fn reported(&self) -> Vec<Reported> {
        let mut merged = BTreeMap::new();
        for (received_at, bulletin) in self.received.lock().values() {
            for sighting in &bulletin.sightings {
                let sighting = Sighting { age: sighting.age.saturating_add(received_at.elapsed()), ..sighting.clone() };
                merge(&mut merged, sighting, &bulletin.pod);
            }
        }
        for sighting in trouble::refusals(&self.nats).into_iter().chain(self.own.recent()) {
            merge(&mut merged, sighting, "the operator");
        }
        merged.into_values().collect()
    }
}

fn merge(merged: &mut BTreeMap<(Kind, String), Reported>, sighting: Sighting, pod: &str) {
    if sighting.age >= RECENT {
        return;
    }
    let first = || Reported { sighting: Sighting { count: 0, ..sighting.clone() }, pods: BTreeSet::new() };
    let reported = merged.entry((sighting.kind, sighting.subject.clone())).or_insert_with(first);
    let count = reported.sighting.count.saturating_add(sighting.count);
    let lasted = reported.sighting.lasted.max(sighting.lasted);
    if sighting.age < reported.sighting.age {
        reported.sighting = sighting;
    }
    reported.sighting.count = count;
    reported.sighting.lasted = lasted;
    reported.pods.insert(pod.into());
}

async fn receive(nats: Nats, received: Received) {
    let mut listener = loop {
        match Listener::new(&nats).await {
            Ok(listener) => break listener,
            Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
        }
    };
    while let Some(bulletin) = listener.next().await {
        let mut received = received.lock();
        received.retain(|source, (received_at, _)| *source != bulletin.source && received_at.elapsed() < RECENT);
        if received.len() < MAX_PODS {
            received.insert(bulletin.source.clone(), (Instant::now(), bulletin));
        }
    }
}
