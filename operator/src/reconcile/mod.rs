//! One pass over the whole hub. Passes are cheap, and each starts from what it finds, so a crash between any two
//! steps is mended by the next.

pub(crate) mod credentials;
mod hold;
pub(crate) mod plan;
pub(crate) mod provision;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::info;
use waystation_crds::config::{DestinationConfig, Settings};
use waystation_crds::size;
use waystation_queue::{
    ClusterState, Config, ENDPOINT, Entry, Error, Hold, PRESENCE, Queue, Queues, Role, Snapshot, Timestamp,
};

use self::hold::Situation;
use crate::admin::api::{DestinationStatus, HubStatus};
use crate::metrics::Gauges;
use crate::reconcile::plan::{Plan, Planned, Planner, id_of};
use crate::reconcile::provision::{Provisioner, purge_deleted};
use crate::resources::{Finding, Notice, Reason, Resources};
use crate::{Hub, Keys, metrics, overview};

/// A dispatcher that has been silent for longer does not keep a destination from being ready.
const DISPATCHER_TIMEOUT: Duration = Duration::from_secs(3);
/// How long the pods get to take up a new config before status says that they have not.
const UPTAKE: Duration = Duration::from_millis(40);
const IDLE: Duration = Duration::from_secs(1);

pub(crate) struct Reconciler {
    hub: Arc<Hub>,
    keys: Arc<Keys>,
    cluster: Option<ClusterState>,
    provisioner: Provisioner,
    snapshot: Snapshot,
    revision: u64,
    /// The latest generation that every pod has been seen to route by, and the latest that none writes before.
    routed: u64,
    settled: u64,
    gauges: Gauges,
    /// Keeps the compiled expressions alive for the next pass.
    last_plan: Option<Plan>,
}

pub(crate) struct Outcome {
    pub status: HubStatus,
    pub settings: Finding,
    /// By uid, for every resource and every entry of the config.
    pub findings: HashMap<String, Finding>,
    /// The place in `status.destinations` of each uid that has queues.
    pub holders: HashMap<String, usize>,
    /// Resources being deleted that need wait no longer.
    pub released: HashSet<String>,
    pub notices: Vec<Notice>,
}

impl Reconciler {
    pub(crate) fn new(hub: Arc<Hub>, keys: Arc<Keys>) -> Self {
        Self {
            provisioner: Provisioner::new(&hub.nats, &hub.layout),
            hub,
            keys,
            cluster: None,
            snapshot: Snapshot::default(),
            revision: 0,
            routed: 0,
            settled: 0,
            gauges: Gauges::new(),
            last_plan: None,
        }
    }

    /// Returns when another pass is due, though no resource has changed.
    pub(crate) async fn due(&mut self, succeeded: bool) {
        match &mut self.cluster {
            Some(cluster) if succeeded => _ = tokio::time::timeout(IDLE, cluster.nudged()).await,
            _ => tokio::time::sleep(IDLE / 5).await,
        }
    }

    pub(crate) async fn reconcile(&mut self, resources: &Resources) -> Result<Outcome, Error> {
        let started = Instant::now();
        let outcome = loop {
            match self.pass(resources).await {
                Ok((_, true)) if started.elapsed() < IDLE => tokio::time::sleep(UPTAKE).await,
                other => break other.map(|(outcome, _)| outcome),
            }
        };
        metrics::reconciled(outcome.as_ref().ok(), resources.destinations.len(), started.elapsed());
        if outcome.is_err() {
            self.provisioner.forget_survey();
        }
        outcome.map(|outcome| Outcome { notices: std::mem::take(&mut self.provisioner.notices), ..outcome })
    }

    /// Also says whether it published a new config.
    async fn pass(&mut self, resources: &Resources) -> Result<(Outcome, bool), Error> {
        if let Some(cause) = self.hub.layout.unfit() {
            return Err(Error::Unexpected(cause.into()));
        }
        self.provisioner.survey().await?;
        self.load().await?;
        let mut cluster = match self.cluster.take() {
            Some(cluster) => cluster,
            None => ClusterState::new(&self.hub.nats).await?,
        };
        let outcome = self.pass_with(resources, &mut cluster).await;
        self.cluster = Some(cluster);
        outcome
    }

    async fn pass_with(&mut self, resources: &Resources, cluster: &mut ClusterState) -> Result<(Outcome, bool), Error> {
        cluster.refresh().await?;
        self.note_uptake(cluster);
        let holders = self.provisioner.streams.values().filter_map(|info| info.holder());
        let stream_owners = &holders.map(|holder| (holder.id.folded().to_owned(), holder.namespace)).collect();
        let mut plan =
            Planner { resources, previous: &self.snapshot, stream_owners, keys: &self.keys, now: Timestamp::now() }
                .plan();

        let same_settings = plan.settings_spec == self.snapshot.settings;
        let mut failures = self.provisioner.provide(&plan, self.snapshot.generation == 0, same_settings).await;
        plan.settings_finding = plan.settings_finding.take().or(failures.remove(""));
        let mut kept = Vec::new();
        for planned in std::mem::take(&mut plan.destinations) {
            kept.extend(self.advance(planned, stream_owners, &plan.settings).await?);
        }
        plan.destinations = kept;
        failures.into_iter().for_each(|(uid, finding)| _ = plan.findings.entry(uid).or_insert(finding));
        let published = self.publish(&mut plan).await?;

        if self.settled >= self.snapshot.generation {
            let wanted: HashSet<&str> = plan.destinations.iter().map(|planned| planned.config.id.folded()).collect();
            self.provisioner.sweep(|folded| wanted.contains(folded)).await;
            let live: HashSet<String> =
                plan.destinations.iter().map(|planned| Queues::hash_of(&planned.config.id)).collect();
            // Losing a race with a pod here is harmless.
            _ = cluster.sweep(|hash| hash == ENDPOINT || live.contains(hash)).await;
        }
        let status = overview::assemble(&self.hub.nats, &self.snapshot, &self.provisioner.streams, cluster);
        self.gauges.show(&status);
        self.hub.last_status.lock().clone_from(&status);
        let outcome = self.judge(resources, &plan, status, cluster);
        self.last_plan = Some(plan);
        Ok((outcome, published))
    }

    async fn load(&mut self) -> Result<(), Error> {
        if Snapshot::revision(&self.hub.nats).await? != self.revision {
            // If the bucket has been lost, the config in memory is published again.
            let loaded = Snapshot::load(&self.hub.nats).await?;
            (self.snapshot, self.revision) = loaded.unwrap_or_else(|| (std::mem::take(&mut self.snapshot), 0));
        }
        Ok(())
    }

    fn note_uptake(&mut self, cluster: &ClusterState) {
        let oldest = |limit: fn(Role) -> Duration| {
            let live = cluster.pods().filter(|(_, pod)| pod.age <= limit(pod.role));
            live.map(|(_, pod)| pod.generation).fold(self.snapshot.generation, u64::min)
        };
        let routed = oldest(|role| if role == Role::Ingest { PRESENCE } else { DISPATCHER_TIMEOUT });
        (self.routed, self.settled) = (self.routed.max(routed), self.settled.max(oldest(|_| PRESENCE)));
    }

    /// Takes a destination through the steps of its life that depend on its streams. `None` leaves it out of the config.
    async fn advance(
        &mut self,
        mut planned: Planned,
        existing: &HashMap<String, String>,
        settings: &Settings,
    ) -> Result<Option<Planned>, Error> {
        let queues = Queues::of(&self.hub.nats, &planned.config.id);
        let needed = if planned.config.durable { &Queue::ALL[..] } else { &[Queue::Queue] };
        if !needed.iter().all(|&queue| self.provisioner.has(&queues, queue)) {
            let Some(previous) = planned.previous.clone() else { return Ok(None) };
            let config = DestinationConfig::compile(&previous.namespace, &previous.name, &previous.spec, settings);
            planned.config = config.map_err(|invalid| Error::Unexpected(invalid.to_string()))?;
            // A successor that cannot take over yet does not call off its predecessor's deletion.
            planned.entry = Entry { draining: planned.entry.draining || previous.uid != planned.entry.uid, ..previous };
        }
        let Planned { entry, config, previous } = &planned;
        let is_heir =
            previous.as_ref().map_or(existing.contains_key(config.id.folded()), |previous| previous.uid != entry.uid);
        if is_heir {
            let message = "took over the queues that were left with its id".into();
            self.provisioner.notices.push(Notice {
                uid: entry.uid.clone(),
                reason: "QueuesAdopted",
                message,
                is_warning: false,
            });
        }
        if previous.as_ref() != Some(entry) || self.settled < entry.since {
            return Ok(Some(planned));
        }
        // One destination's trouble with NATS must not hold up the others, and the next pass tries again.
        if planned.is_purging() {
            _ = purge_deleted(&queues, config.id.as_str()).await;
        }
        if entry.draining && self.provisioner.is_drained(&queues).await == Ok(true) {
            info!(destination = %config.id, "the destination has drained, and is removed");
            return Ok(None);
        }
        if !config.durable {
            _ = self.provisioner.trim(&queues).await;
        }
        Ok(Some(planned))
    }

    async fn publish(&mut self, plan: &mut Plan) -> Result<bool, Error> {
        let (last, generation) = (&self.snapshot, Timestamp::now().0.max(self.snapshot.generation + 1));
        let endpoint = Queues::endpoint(&self.hub.nats);
        let is_releasing = matches!(last.hold, Hold::Guarded | Hold::Closing);
        let situation = Situation {
            wants_hold: wants_hold(plan),
            any_ordered: plan
                .destinations
                .iter()
                .any(|planned| !planned.entry.draining && planned.config.ordering.is_some()),
            all_in_step: self.settled >= last.hold_since,
            endpoint_is_empty: is_releasing
                && endpoint.stream(Queue::Queue).info().await.is_ok_and(|info| info.messages() == 0),
        };
        let hold = hold::next(last.hold, &situation);
        let same_settings =
            (&last.settings, &last.senders) == (&plan.settings_spec, &plan.senders) && last.generation > 0;
        for planned in plan.destinations.iter_mut().filter(|planned| planned.previous.as_ref() != Some(&planned.entry))
        {
            planned.entry.since = generation;
        }
        let next = Snapshot {
            generation: last.generation,
            generated_name: match &*last.generated_name {
                "" => format!("waystation-{:08x}", uuid::Uuid::new_v4().as_fields().0),
                name => name.into(),
            },
            settings: plan.settings_spec.clone(),
            settings_since: if same_settings { last.settings_since } else { generation },
            senders: plan.senders.clone(),
            hold,
            hold_since: if hold == last.hold { last.hold_since } else { generation },
            destinations: plan.destinations.iter().map(|planned| planned.entry.clone()).collect(),
        };
        if next == *last && self.revision > 0 {
            return Ok(false);
        }
        let next = Snapshot { generation, ..next };
        self.revision = next.publish(&self.hub.nats, self.revision).await?;
        self.snapshot = next;
        Ok(true)
    }

    fn judge(&self, resources: &Resources, plan: &Plan, status: HubStatus, cluster: &ClusterState) -> Outcome {
        let waiting = || {
            let behind =
                cluster.pods().filter(|(_, pod)| pod.age <= PRESENCE && pod.generation < self.snapshot.generation);
            let names: Vec<_> = behind.map(|(_, pod)| pod.name).collect();
            Reason::Progressing.because(format!("waiting for the pods to take up the config: {}", names.join(", ")))
        };
        let (mut findings, mut holders) = (plan.findings.clone(), HashMap::new());
        let places: HashMap<&str, usize> =
            status.destinations.iter().enumerate().map(|(n, d)| (d.id.as_str(), n)).collect();
        for (entry, id) in self.snapshot.destinations.iter().filter_map(|entry| Some((entry, id_of(entry)?))) {
            let Some(&place) = places.get(id.as_str()) else { continue };
            holders.insert(entry.uid.clone(), place);
            if entry.draining {
                findings.insert(entry.uid.clone(), overview::draining(&status.destinations[place], entry));
            }
            let is_routed = self.routed >= entry.since;
            findings
                .entry(entry.uid.clone())
                .or_insert_with(|| if is_routed { ready(&status.destinations[place]) } else { waiting() });
        }
        let is_settled = self.settled >= self.snapshot.generation;
        let gone = resources.destinations.iter().filter(|r| r.deleting && !holders.contains_key(&r.uid) && is_settled);
        let released = gone.map(|resource| resource.uid.clone()).collect();

        let is_holding_as_wanted = match wants_hold(plan) {
            true => self.snapshot.hold == Hold::On && self.routed >= self.snapshot.hold_since,
            false => self.snapshot.hold != Hold::On,
        };
        let settings =
            plan.settings_finding.clone().unwrap_or_else(|| match self.routed >= self.snapshot.settings_since {
                true if is_holding_as_wanted => self.settings_ready(&plan.settings, &status),
                _ => waiting(),
            });
        Outcome { status, settings, findings, holders, released, notices: Vec::new() }
    }

    fn settings_ready(&self, settings: &Settings, status: &HubStatus) -> Finding {
        let mut message = String::from("the settings are in force");
        let limit = Config::body_limit(settings, &self.hub.nats);
        if limit < settings.max_body_size {
            message += &format!("; maxBodySize is lowered to {} to fit NATS's max_payload", size::format(limit));
        }
        if let Some(destination) = &status.endpoint_queue.release_blocked_by {
            message += &format!("; the full queue of {destination:?} stops the release of held messages");
        }
        Reason::Ready.because(message)
    }
}

fn wants_hold(plan: &Plan) -> bool {
    !plan.settings.dispatch_from_endpoint || plan.destinations.iter().all(|planned| planned.entry.draining)
}

fn ready(destination: &DestinationStatus) -> Finding {
    let mut message = String::from("the queues exist, and every ingest pod routes to them");
    if let Some(cause) = &destination.blocked_by {
        message += &format!("; {cause}");
    }
    if destination.blocked_keys > 0 {
        message += &format!(
            "; {} blocked keys wait until their rejected message succeeds or is cancelled",
            destination.blocked_keys
        );
    }
    Reason::Ready.because(message)
}
