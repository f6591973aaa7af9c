//! The hub's state, put together from the config, the streams and the pods.

use std::collections::{BTreeMap, HashSet};

use waystation_api::{
    Action, DestinationStatus, EndpointStatus, HubStatus, PodStatus, PoolStatus, QueueUse, Rates, Trouble,
};
use waystation_cluster::{ClusterState, Config, Entry, Hold, Report, Snapshot};
use waystation_crds::DestinationId;
use waystation_crds::config::Settings;
use waystation_crds::resource::{OrphanedQueues, State};
use waystation_jetstream::StreamInfo;
use waystation_message::timing::PRESENCE;
use waystation_message::{ENDPOINT, Queue, Timestamp};
use waystation_queue::{HubStream, Limits, Listing, Queues, Space, Terms};

use super::bulletins::Reported;
use super::delivery::Delivery;
use super::kind::Kind;
use super::{health, specs, troubles};
use crate::error::OperatorError;
use crate::finding::{Finding, Reason};
use crate::hub::Hub;

/// The hub's figures, and the troubles in them. [`health::conclude`] completes it.
pub(crate) async fn assemble(hub: &Hub, snapshot: &Snapshot, listing: &Listing, cluster: &ClusterState) -> HubStatus {
    let entries: Vec<_> = snapshot.destinations.iter().filter_map(|entry| Some((entry, entry.id()?))).collect();
    let all_queues: Vec<_> = entries.iter().map(|(_, id)| Queues::of(&hub.nats, id)).collect();
    hub.retry_ages.refresh(&all_queues, listing).await;

    hub.specs.keep_only(snapshot);

    let ledger = cluster.ledger().found().cloned().unwrap_or_default();
    let mut view = View {
        limits: ledger.limits(),
        hub,
        snapshot,
        listing,
        cluster,
        rates: hub.charts.rates(),
        settings: snapshot.compile_settings().unwrap_or_default(),
        reported: hub.bulletins.reported(),
        troubles: troubles::in_config(snapshot),
    };
    let endpoint_queue = view.endpoint();
    let destinations = entries.iter().zip(&all_queues).map(|((entry, id), queues)| view.destination(entry, id, queues));
    let destinations = destinations.collect();
    let View { settings, reported, mut troubles, .. } = view;
    troubles.extend(specs::flaw_in_settings(snapshot, &settings));
    // A destination goes by its first trouble. Refusals and drops matter more than the outage that has led to them.
    troubles.splice(..0, reported.iter().filter_map(|reported| troubles::from_pods(reported, snapshot)));
    let (history, history_trouble) = hub.history.status(&hub.nats, &settings.history, listing);
    troubles.extend(history_trouble.filter(|_| snapshot.generation > 0 && snapshot.closed.is_none()));
    troubles.extend(hub.sign_in_fault().map(|cause| Kind::SignInOff.of(None, format!("sign-in is off: {cause}"))));
    // The streams of orphaned queues can lose their leaders too.
    let endpoint = Queues::endpoint(&hub.nats);
    let wanted =
        all_queues.iter().chain([&endpoint]).flat_map(|queues| Queue::ALL.map(|queue| queues.stream(queue).name()));
    let wanted: HashSet<&str> = wanted.collect();
    let orphaned = listing.leaderless.iter().filter(|name| !wanted.contains(name.as_str()));
    troubles.extend(orphaned.filter_map(|name| troubles::degraded_stream(None, name, None)));

    let live = cluster.pods().map(|(_, pod)| pod).filter(|pod| !pod.has_lapsed() && pod.age <= PRESENCE);
    let pods: Vec<_> =
        live.map(|pod| PodStatus { name: pod.name, role: pod.role, version: pod.version, level: pod.level }).collect();
    troubles.extend(health::missing_pods(|role| pods.iter().any(|pod| pod.role == role)));

    HubStatus {
        hub_name: settings.hub_name.clone().unwrap_or_else(|| snapshot.generated_name.clone()),
        max_body_size: Config::body_limit(&settings, &hub.nats),
        pool: ledger.terms().size.map(|bytes| PoolStatus { bytes, used_bytes: ledger.used() }),
        endpoint_queue,
        destinations,
        orphaned_queues: orphans(entries.iter().map(|(_, id)| id.folded()).collect(), listing),
        history: Some(history),
        pods,
        troubles,
        ..HubStatus::default()
    }
}

/// The state of the last pass, with whatever NATS has refused since. It is for when NATS cannot be read.
pub(crate) fn last_seen(hub: &Hub, error: &OperatorError) -> HubStatus {
    let mut status = hub.last_status.lock().clone();
    let reported = hub.bulletins.reported();
    status.troubles.retain(|trouble| !Kind::NatsRefusing.is(trouble));
    status.troubles.extend(reported.iter().filter_map(|reported| troubles::refusal(&reported.sighting)));
    let message = format!("NATS cannot be read ({error}), so these are the last figures seen");
    status.troubles.insert(0, Kind::NatsUnreadable.of(None, message));
    status
}

/// What the state is read from, and the troubles that have been found so far.
struct View<'a> {
    hub: &'a Hub,
    snapshot: &'a Snapshot,
    listing: &'a Listing,
    cluster: &'a ClusterState,
    limits: Limits<'a>,
    settings: Settings,
    rates: Rates,
    reported: Vec<Reported>,
    troubles: Vec<Trouble>,
}

impl View<'_> {
    /// The use of a stream that should exist, if NATS has given it.
    fn queue_use(&mut self, id: &str, stream: &str) -> Option<QueueUse> {
        let info = self.listing.streams.get(stream);
        self.troubles.extend(troubles::degraded_stream(Some(id), stream, info));
        info.map(|info| QueueUse {
            messages: info.length(),
            bytes: info.bytes(),
            capacity_bytes: self.capacity(stream, info.queue(), info),
            oldest_age_seconds: info.oldest_age().map(|age| age.as_secs()),
        })
    }

    /// What new messages may fill of a stream now. `marked` is the stream itself, or else the queue that it would be
    /// created for.
    fn capacity(&self, stream: &str, queue: Queue, marked: &StreamInfo) -> u64 {
        let exists = marked.name() == stream;
        let mut size = if exists { marked.max_bytes() } else { 0 };
        if marked.is_elastic() || !exists {
            size = size.max(self.limits.limit(stream, queue, marked.namespace()));
        }
        let largest_message = Terms::new(None, None, &self.settings).largest_message;
        if queue == Queue::Retry { Space { size, bytes: 0 }.retry_capacity(largest_message) } else { size }
    }

    fn owner(&self, hash: &str) -> Option<String> {
        self.cluster.pod(self.cluster.owner(hash)?).filter(|pod| !pod.has_lapsed()).map(|pod| pod.name)
    }

    fn endpoint(&mut self) -> EndpointStatus {
        let used = self.queue_use(ENDPOINT, Queues::endpoint(&self.hub.nats).stream(Queue::Queue).name());
        let QueueUse { messages, bytes, capacity_bytes, oldest_age_seconds } = used.unwrap_or_default();
        EndpointStatus {
            held: used.map(|used| used.messages),
            holding: self.snapshot.hold == Hold::On,
            full: troubles::is_full(ENDPOINT, used, &self.reported),
            bytes,
            capacity_bytes,
            oldest_age_seconds,
            owner: self.owner(ENDPOINT),
            release_blocked_by: self.cluster.report(ENDPOINT).blocked.filter(|_| messages > 0),
        }
    }

    fn destination(&mut self, entry: &Entry, id: &DestinationId, queues: &Queues) -> DestinationStatus {
        let id = id.as_str();
        let is_durable = entry.spec.durable != Some(false);
        let mut uses = BTreeMap::new();
        let own_queue = self.listing.streams.get(queues.stream(Queue::Queue).name());
        let [queued, retrying, dead_letters] = Queue::ALL.map(|queue| {
            let name = queues.stream(queue).name();
            let is_there = self.listing.streams.contains_key(name) || self.listing.leaderless.contains(name);
            // The streams of a destination that is leaving may have been deleted since the config was read.
            let should_be_there = (is_durable || queue == Queue::Queue) && !entry.draining;
            if !is_there && !should_be_there {
                return Some(0);
            }
            if let Some(marked) = own_queue.filter(|info| !is_there && info.creates_on_need()) {
                uses.insert(
                    queue,
                    QueueUse { capacity_bytes: self.capacity(name, queue, marked), ..QueueUse::default() },
                );
                return Some(0);
            }
            let used = self.queue_use(id, name)?;
            uses.insert(queue, used);
            Some(used.messages)
        });

        let mut report = self.cluster.report(queues.hash());
        report.next_probe = report.next_probe.filter(|_| is_durable && entry.disabled.is_none());
        report.next_retry = report.next_retry.filter(|_| retrying != Some(0) && entry.disabled.is_none());

        // A probe needs a message, so one that is due does not come while the queues are empty.
        let will_come = |due: &Timestamp| *due > self.hub.nats.now() || (queued, retrying) != (Some(0), Some(0));
        let waiting = uses.iter().filter(|(queue, _)| **queue != Queue::Dead);
        let mut status = DestinationStatus {
            id: id.into(),
            namespace: entry.namespace.clone(),
            name: entry.name.clone(),
            state: Some(state(entry, &report)),
            full: troubles::is_full(id, uses.get(&Queue::Queue).copied(), &self.reported),
            queued,
            retrying,
            dead_letters,
            oldest_age_seconds: waiting.filter_map(|(_, used)| used.oldest_age_seconds).max(),
            blocked_keys: report.blocked_keys,
            blocked_by: entry.withheld.clone().or(report.blocked.clone()),
            owner: self.owner(queues.hash()),
            last_failure: report.last_failure.clone(),
            refuses: refused_actions(Some(entry)),
            next_probe: report.next_probe.filter(will_come).map(|time| time.to_string()),
            next_retry: report.next_retry.map(|time| time.to_string()),
            queues: uses,
            ..DestinationStatus::default()
        };
        if entry.draining {
            let finding = draining(&status, entry);
            status.reason = finding.reason.label();
            status.message = finding.message;
        }
        let spec = self.hub.specs.of(entry, self.snapshot, &self.settings);
        let delivery = Delivery {
            status: &status,
            report: &report,
            disabled: entry.disabled,
            first_error: self.hub.retry_ages.first_error(queues),
            rate: self.rates.destinations.get(id).copied().unwrap_or_default(),
            pace: spec.pace,
            drops_rejected: spec.drops_rejected,
            now: self.hub.nats.now(),
        };
        self.troubles.extend(delivery.troubles().into_iter().chain(spec.flaw));
        status
    }
}

/// The actions that would be refused or have no effect. `entry` is missing for queues that have no Destination.
pub fn refused_actions(entry: Option<&Entry>) -> Vec<Action> {
    let takes_messages = entry.is_some_and(|entry| !entry.draining);
    let is_sent_to =
        |entry: &Entry| entry.spec.suspend != Some(true) && entry.withheld.is_none() && entry.disabled.is_none();
    let allowed = [
        (Action::Retry, entry.is_some_and(is_sent_to)),
        (Action::Replay, takes_messages),
        (Action::Resend, takes_messages),
        (Action::Cancel, entry.is_some_and(|entry| entry.spec.durable != Some(false))),
    ];
    allowed.into_iter().filter(|(_, is_allowed)| !is_allowed).map(|(action, _)| action).collect()
}

fn state(entry: &Entry, report: &Report) -> State {
    if entry.draining {
        State::Draining
    } else if entry.disabled.is_some() {
        State::Disabled
    } else if entry.spec.suspend == Some(true) {
        State::Suspended
    } else if entry.withheld.is_some() || report.blocked.is_some() {
        State::Blocked
    } else if report.next_probe.is_some() {
        State::Offline
    } else {
        State::Online
    }
}

/// What a destination's deletion waits for.
pub(crate) fn draining(destination: &DestinationStatus, entry: &Entry) -> Finding {
    let suspension = (entry.spec.suspend == Some(true)).then_some("it is suspended");
    let obstacle = destination.blocked_by.as_deref().or(suspension).or(entry.disabled.map(|_| "it is disabled"));
    let obstacle = obstacle.map(|obstacle| format!("; {obstacle}")).unwrap_or_default();
    let messages = match destination.queued.zip(destination.retrying) {
        Some((queued, retrying)) => format!("{} messages ({queued} queued, {retrying} retrying)", queued + retrying),
        None => "an unknown number of messages".into(),
    };
    let quoted_id = destination.id.replace('\'', r"'\''");
    Reason::Draining.because(format!(
        "deletion waits for {messages}{obstacle}; to discard them, run `waystation purge '{quoted_id}' --queue all` \
         or set deletionPolicy: Purge"
    ))
}

/// The streams that have messages, and whose folded id is not `wanted`.
fn orphans(wanted: HashSet<&str>, listing: &Listing) -> Vec<OrphanedQueues> {
    let mut orphans = BTreeMap::new();
    for info in listing.streams.values().filter(|info| info.messages() > 0) {
        let Some(holder) = info.holder().filter(|holder| !wanted.contains(holder.id.folded())) else { continue };
        let new =
            OrphanedQueues { id: holder.id.to_string(), namespace: holder.namespace, ..OrphanedQueues::default() };
        let orphan = orphans.entry(holder.id.folded().to_owned()).or_insert(new);
        let length = match holder.queue {
            Queue::Queue => &mut orphan.queued,
            Queue::Retry => &mut orphan.retrying,
            Queue::Dead => &mut orphan.dead_letters,
        };
        *length = info.length() as i64;
    }
    orphans.into_values().collect()
}
