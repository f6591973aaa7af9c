//! The hub's state, put together from the config, the streams and the cluster.

use std::collections::{BTreeMap, HashSet};

use waystation_crds::config::Settings;
use waystation_crds::resource::{OrphanedQueues, State};
use waystation_queue::{ClusterState, Config, ENDPOINT, Entry, Hold, Nats, PRESENCE, Queue, Queues, Role, Snapshot};

use crate::admin::api::{DestinationStatus, EndpointStatus, HubStatus, PodStatus, QueueUse};
use crate::reconcile::plan::id_of;
use crate::reconcile::provision::Streams;
use crate::resources::{Finding, Reason};

/// The conditions of destinations that are not draining are left for the caller to fill in.
pub(crate) fn assemble(nats: &Nats, snapshot: &Snapshot, streams: &Streams, cluster: &ClusterState) -> HubStatus {
    let settings = Settings::compile(&snapshot.settings).unwrap_or_default();
    let view = View { nats, streams, cluster, settings: &settings };
    let endpoint = view.queue_use(&Queues::endpoint(nats), Queue::Queue).unwrap_or_default();
    let live = cluster.pods().filter(|(_, pod)| !pod.has_lapsed() && pod.age <= PRESENCE);
    let mut status = HubStatus {
        hub_name: settings.hub_name.clone().unwrap_or_else(|| snapshot.generated_name.clone()),
        max_body_size: Config::body_limit(&settings, nats),
        endpoint_queue: EndpointStatus {
            held: endpoint.messages,
            holding: snapshot.hold == Hold::On,
            bytes: endpoint.bytes,
            capacity_bytes: endpoint.capacity_bytes,
            oldest_age_seconds: endpoint.oldest_age_seconds,
            owner: view.owner(ENDPOINT),
            release_blocked_by: cluster.report(ENDPOINT).blocked.filter(|_| endpoint.messages > 0),
        },
        destinations: snapshot.destinations.iter().filter_map(|entry| view.destination(entry)).collect(),
        orphaned_queues: orphans(snapshot, streams),
        pods: live.map(|(_, pod)| PodStatus { name: pod.name, role: pod.role }).collect(),
        problems: Vec::new(),
    };
    for (role, effect) in [(Role::Ingest, "no message is accepted"), (Role::Dispatcher, "nothing is delivered")] {
        if !status.pods.iter().any(|pod| pod.role == role) {
            status.problems.push(format!("no {} pod is running, so {effect}", role.label()));
        }
    }
    status
}

struct View<'a> {
    nats: &'a Nats,
    streams: &'a Streams,
    cluster: &'a ClusterState,
    settings: &'a Settings,
}

impl View<'_> {
    fn queue_use(&self, queues: &Queues, queue: Queue) -> Option<QueueUse> {
        let info = self.streams.get(queues.stream(queue).name())?;
        let (messages, bytes) = (info.messages(), info.bytes());
        let oldest_age_seconds = info.oldest_age().map(|age| age.as_secs());
        Some(QueueUse { messages, bytes, capacity_bytes: info.capacity(self.settings), oldest_age_seconds })
    }

    fn owner(&self, hash: &str) -> Option<String> {
        self.cluster.pod(self.cluster.owner(hash)?).filter(|pod| !pod.has_lapsed()).map(|pod| pod.name)
    }

    fn destination(&self, entry: &Entry) -> Option<DestinationStatus> {
        let id = id_of(entry)?;
        let queues = Queues::of(self.nats, &id);
        let report = self.cluster.report(queues.hash());
        let next_probe = report.next_probe.filter(|_| entry.spec.durable != Some(false));
        let state = match () {
            () if entry.draining => State::Draining,
            () if entry.spec.suspend == Some(true) => State::Suspended,
            () if entry.withheld.is_some() || report.blocked.is_some() => State::Blocked,
            () if next_probe.is_some() => State::Offline,
            () => State::Online,
        };
        let uses: BTreeMap<_, _> =
            Queue::ALL.into_iter().filter_map(|queue| Some((queue, self.queue_use(&queues, queue)?))).collect();
        let [queued, retrying, dead_letters] = Queue::ALL.map(|queue| uses.get(&queue).map_or(0, |used| used.messages));
        let waiting = uses.iter().filter(|(queue, _)| **queue != Queue::Dead);
        let mut status = DestinationStatus {
            id: id.to_string(),
            namespace: entry.namespace.clone(),
            name: entry.name.clone(),
            state: Some(state),
            queued,
            retrying,
            dead_letters,
            oldest_age_seconds: waiting.filter_map(|(_, used)| used.oldest_age_seconds).max(),
            blocked_keys: report.blocked_keys,
            blocked_by: entry.withheld.clone().or(report.blocked),
            owner: self.owner(queues.hash()),
            last_failure: report.last_failure,
            next_probe: next_probe.map(|time| time.to_string()),
            queues: uses,
            ..DestinationStatus::default()
        };
        if entry.draining {
            let Finding { reason, message } = draining(&status, entry);
            (status.reason, status.message) = (reason.label(), message);
        }
        Some(status)
    }
}

pub(crate) fn draining(destination: &DestinationStatus, entry: &Entry) -> Finding {
    let obstacle =
        destination.blocked_by.as_deref().or((entry.spec.suspend == Some(true)).then_some("it is suspended"));
    let obstacle = obstacle.map(|obstacle| format!("; {obstacle}")).unwrap_or_default();
    let DestinationStatus { id, queued, retrying, .. } = destination;
    Reason::Draining.because(format!(
        "deletion waits for {} messages ({queued} queued, {retrying} retrying){obstacle}; to discard them, \
         run `waystation purge '{}' --queue all` or set deletionPolicy: Purge",
        queued + retrying,
        id.replace('\'', r"'\''"),
    ))
}

fn orphans(snapshot: &Snapshot, streams: &Streams) -> Vec<OrphanedQueues> {
    let wanted: HashSet<String> = snapshot.destinations.iter().filter_map(id_of).map(|id| id.folded().into()).collect();
    let mut orphans = BTreeMap::new();
    for (messages, holder) in streams.values().filter_map(|info| Some((info.messages() as i64, info.holder()?))) {
        if messages > 0 && !wanted.contains(holder.id.folded()) {
            let new =
                OrphanedQueues { id: holder.id.to_string(), namespace: holder.namespace, ..OrphanedQueues::default() };
            let orphan = orphans.entry(holder.id.folded().to_owned()).or_insert(new);
            *[&mut orphan.queued, &mut orphan.retrying, &mut orphan.dead_letters][holder.queue as usize] = messages;
        }
    }
    orphans.into_values().collect()
}
