//! Runs the steps of a pass, and keeps what one pass hands to the next.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};
use tracing::{error, info, warn};
use waystation_cluster::{ClusterState, Entry, Hold, Loss, SettingsOrigin, Snapshot};
use waystation_crds::DestinationId;
use waystation_crds::config::{DestinationConfig, Settings};
use waystation_jetstream::{Deadline, Nats};
use waystation_message::timing::UNNEEDED_AFTER;
use waystation_message::{ENDPOINT, Queue};
use waystation_queue::{Layout, Ledger, Queues, Terms, allow_compression};
use waystation_telemetry::metrics::{Dropped, dropped};

use super::cleanup::{Cleanup, purge_deleted};
use super::disk::PoolSize;
use super::inventory::Inventory;
use super::next_config::Draft;
use super::overdue::Progressing;
use super::plan::{Plan, Planned};
use super::planner::Planner;
use super::provision::{Provisioner, Wanted};
use super::published::{Published, Term};
use super::readiness::{Judge, Outcome};
use super::reclaim::Reclaimer;
use super::removal::{self, Removal};
use super::settings::{self, InForce};
use super::store_check::{self, CountedLoss, Found, StoreMark};
use super::uptake::Uptake;
use super::{history, tenants};
use crate::error::OperatorError;
use crate::finding::{Notice, Owner, Verdicts};
use crate::finisher::Finisher;
use crate::hub::Hub;
use crate::hub_events::Announcer;
use crate::keys::Keys;
use crate::metrics::{self, Gauges};
use crate::resources::Resources;
use crate::status::troubles::SETTINGS_DELETED;
use crate::status::{health, overview};

/// How long the pods get to take up a new config before status says that they have not.
const UPTAKE_PAUSE: Duration = Duration::from_millis(40);
/// The longest time between two passes, in a small hub.
const IDLE: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(200);
/// After an outage of NATS every pod looks silent, so the pods get this long to be heard again.
const HEARTBEAT_GRACE: Duration = Duration::from_secs(3);

/// How a reconciler starts.
pub(crate) struct Start {
    /// The end of the operator's term. One that reads files takes part in no election, and has none.
    pub deadline: Option<Deadline>,
    /// What an earlier operator knew of NATS's store.
    pub mark: Option<StoreMark>,
    /// A first install keeps ingest closed until its settings have arrived.
    pub awaits_settings: bool,
}

pub(crate) struct Reconciler {
    hub: Arc<Hub>,
    keys: Arc<Keys>,
    start: Start,
    /// The handle for every write. It refuses once the term has ended.
    nats: Nats,
    published: Published,
    has_checked_store: bool,
    /// The losses that the published config does not have yet.
    new_losses: Vec<Loss>,
    cluster: Option<ClusterState>,
    inventory: Inventory,
    pool_size: PoolSize,
    provisioner: Provisioner,
    reclaimer: Reclaimer,
    finisher: Finisher,
    announcer: Announcer,
    uptake: Uptake,
    progressing: Progressing,
    /// Since when every pass has succeeded.
    healthy_since: Option<Instant>,
    gauges: Gauges,
    /// Keeps the compiled expressions alive, so that the next pass need not compile them again.
    last_configs: Vec<Arc<DestinationConfig>>,
}

impl Reconciler {
    pub(crate) fn new(hub: Arc<Hub>, keys: Arc<Keys>, start: Start) -> Self {
        let nats = start.deadline.clone().map_or_else(|| hub.nats.clone(), |deadline| hub.nats.until(deadline));
        let term = if start.deadline.is_some() { Term::Elected } else { Term::Unelected };
        let layout = Layout::new(nats.clone(), hub.replicas);
        Self {
            inventory: Inventory::new(layout.clone()),
            pool_size: PoolSize::new(hub.disk, layout.clone()),
            reclaimer: Reclaimer::default(),
            finisher: Finisher::default(),
            announcer: Announcer::new(nats.clone()),
            provisioner: Provisioner::new(nats.clone(), layout),
            published: Published::new(nats.clone(), term),
            hub,
            keys,
            start,
            nats,
            has_checked_store: false,
            new_losses: Vec::new(),
            cluster: None,
            uptake: Uptake::default(),
            progressing: Progressing::default(),
            healthy_since: None,
            gauges: Gauges::new(),
            last_configs: Vec::new(),
        }
    }

    /// Returns when another pass is due, although no resource has changed.
    pub(crate) async fn due(&mut self) {
        match &mut self.cluster {
            Some(cluster) if self.healthy_since.is_some() => {
                _ = timeout(IDLE * self.inventory.pace(), cluster.nudged()).await;
            }
            _ => sleep(PAUSE_AFTER_FAILURE).await,
        }
    }

    /// The destinations in the published config, as far as that can be read.
    pub(crate) async fn published(&mut self) -> &[Entry] {
        if self.published.stored().is_none() {
            // The pass that follows tries again, and reports the error.
            _ = self.load().await;
        }
        &self.published.snapshot.destinations
    }

    /// What to remember of NATS's store, after a pass that succeeded.
    pub(crate) fn mark(&self) -> StoreMark {
        StoreMark::of(&self.published.snapshot)
    }

    /// Brings the hub in line with the resources. A change takes several passes, so it makes those that follow at once.
    pub(crate) async fn reconcile(&mut self, resources: &Resources) -> Result<Outcome, OperatorError> {
        let started = Instant::now();
        let mut outcome = loop {
            let generation = self.published.snapshot.generation;
            match self.pass(resources).await {
                Ok(_) if self.published.snapshot.generation != generation && started.elapsed() < IDLE => {
                    sleep(UPTAKE_PAUSE).await;
                }
                outcome => break outcome,
            }
        };
        let destinations = resources.destinations.len();
        let (failed_destinations, failed_settings) = match &mut outcome {
            Ok(outcome) => {
                self.healthy_since.get_or_insert(started);
                outcome.notices = std::mem::take(&mut self.provisioner.notices);
                let failed = outcome.findings.values().filter(|finding| finding.reason.is_error()).count();
                (failed, usize::from(outcome.settings.reason.is_error()))
            }
            Err(error) => {
                let mut status = overview::last_seen(&self.hub, error);
                health::conclude(&mut status, self.hub.verdicts());
                metrics::show_troubles(&status);
                self.healthy_since = None;
                self.inventory.expire();
                (destinations, 1)
            }
        };
        metrics::reconciled("Destination", destinations, failed_destinations, started.elapsed());
        metrics::reconciled("DispatchSettings", 1, failed_settings, started.elapsed());
        outcome
    }

    async fn pass(&mut self, resources: &Resources) -> Result<Outcome, OperatorError> {
        self.inventory.survey().await?;
        self.load().await?;
        self.check_store(resources);
        let mut cluster = match self.cluster.take() {
            Some(cluster) => cluster,
            None => ClusterState::new(&self.nats).await?,
        };
        let outcome = self.pass_with(resources, &mut cluster).await;
        self.cluster = Some(cluster);
        outcome
    }

    async fn pass_with(&mut self, resources: &Resources, cluster: &mut ClusterState) -> Result<Outcome, OperatorError> {
        cluster.refresh().await?;
        *self.hub.last_state.lock() = Some(cluster.checkpoint());
        self.uptake.observe(cluster.pods().map(|(_, pod)| pod).collect(), self.published.snapshot.generation);

        let stream_owners = self.inventory.owners();
        let (mut settings, mut plan) = self.decide(resources, &stream_owners).await;
        self.last_configs = plan.destinations.iter().map(|planned| planned.config.clone()).collect();
        let stored_pool = cluster.ledger().found().ok().and_then(|ledger| ledger.terms().size);
        let terms = self.pool_size.terms(&settings.compiled, stored_pool).await;
        let ledger = self.provide(resources, &mut settings, &mut plan, terms).await?;
        let with_streams = |planned| self.with_streams(planned, &settings.compiled);
        let destinations = Vec::from_iter(std::mem::take(&mut plan.destinations).into_iter().filter_map(with_streams));
        let to_purge = destinations.iter().filter(|planned| matches!(self.removal(planned), Removal::PurgeAndRemove));
        let purged = purge_deleted(&self.nats, to_purge.map(|planned| planned.config.id.clone()).collect()).await;
        let mut kept = Vec::new();
        for mut planned in destinations {
            planned.follow_owner(cluster);
            self.note_adoption(&planned, &stream_owners);
            if !self.clean_up(&planned, &purged).await {
                kept.push(planned);
            }
        }
        plan.destinations = kept;
        let losses = std::mem::take(&mut self.provisioner.losses);
        self.count(losses);
        *self.hub.token_users.lock() = plan.token_users(&settings.compiled);
        self.publish(resources, &settings, &plan).await?;
        allow_compression(&self.nats, self.published.snapshot.compresses);
        self.finisher.take_up(&self.hub, cluster);
        self.announcer.announce(&self.hub, &self.published.snapshot, self.inventory.listing(), cluster);
        self.sweep(cluster).await;
        self.reclaim(&ledger, &settings, &plan).await;

        let status = overview::assemble(&self.hub, &self.published.snapshot, self.inventory.listing(), cluster).await;
        self.gauges.show(&status);
        self.hub.last_status.lock().clone_from(&status);
        let judge = Judge {
            resources,
            published: &self.published.snapshot,
            settings: &settings,
            plan: &plan,
            uptake: &self.uptake,
        };
        let mut outcome = judge.outcome(status);
        self.progressing.mark_overdue(&mut outcome.findings, Instant::now());
        let verdicts = Verdicts { destinations: outcome.verdicts(resources), problems: self.hub.source_problems() };
        health::conclude(&mut outcome.status, verdicts);
        metrics::show_troubles(&outcome.status);
        metrics::show_namespaces(outcome.namespaces(resources));
        Ok(outcome)
    }

    /// Brings history's streams in line. They come after the queues, so that they never take the room of those.
    async fn keep_history(&mut self, settings: &InForce, size: u64, fits: bool) {
        // The user's own settings may want more history than the ones that stand in for them.
        if settings.closed.is_some() {
            return;
        }
        let published = &self.published.snapshot;
        let wanted = crate::history::Wanted {
            settings: &settings.compiled.history,
            size,
            fits,
            replicas: self.hub.replicas,
            is_in_force: settings.spec == published.settings && self.uptake.settled >= published.settings_since,
        };
        for (name, info) in self.hub.history.keep(&self.nats, self.inventory.listing(), wanted).await {
            self.inventory.record(&name, info);
        }
    }

    async fn load(&mut self) -> Result<(), OperatorError> {
        let known = self.mark();
        self.published.refresh().await?;
        // NATS may have come back with another store, or with an older copy of this one.
        self.has_checked_store &= known.is_of(&self.published.snapshot);
        Ok(())
    }

    fn check_store(&mut self, resources: &Resources) {
        if std::mem::replace(&mut self.has_checked_store, true) {
            return;
        }
        let found = Found { config: self.published.stored(), has_used_streams: self.inventory.has_used_streams() };
        let losses = store_check::losses(self.start.mark.as_ref(), &found, resources, self.nats.now());
        if !losses.is_empty() && self.start.mark.as_ref().is_some_and(|mark| mark.guarded) {
            // The settings in the store that was found may be more open than those that were in force.
            self.published.snapshot.settings_origin = SettingsOrigin::Awaited;
        }
        self.count(losses);
    }

    fn count(&mut self, losses: Vec<CountedLoss>) {
        for CountedLoss { loss, messages } in losses {
            error!(destination = loss.destination, "{}", loss.message);
            if messages > 0 {
                dropped(loss.destination.as_deref().unwrap_or(metrics::DELETED), Dropped::StreamLost, messages);
            }
            self.new_losses.push(loss);
        }
    }

    /// Decides on the settings and the destinations. Compiling their new expressions can take seconds, so it is done
    /// off the runtime's one thread, which must go on renewing the Lease and answering probes.
    async fn decide(&self, resources: &Resources, stream_owners: &HashMap<String, String>) -> (InForce, Plan) {
        let resources = resources.clone();
        let stream_owners = stream_owners.clone();
        let previous = self.published.snapshot.clone();
        let uptake = self.uptake.clone();
        let (hub, keys) = (self.hub.clone(), self.keys.clone());
        let now = self.nats.now();
        // The values that were kept from deleted settings are lost with the config, so they must be given again.
        let was_guarded = self.start.mark.as_ref().is_some_and(|mark| mark.guarded);
        let awaits_settings = self.start.awaits_settings || was_guarded;
        let deciding = spawn_blocking(move || {
            let (resources, previous, uptake) = (&resources, &previous, &uptake);
            let settings = settings::Inputs {
                resources,
                previous,
                uptake,
                key: &keys.ingest,
                issuers: &hub.issuers,
                awaits_settings,
            }
            .decide();
            let planner = Planner {
                resources,
                previous,
                settings: &settings.compiled,
                uptake,
                stream_owners: &stream_owners,
                key: &keys.dispatcher,
                now,
            };
            let plan = planner.plan();
            (settings, plan)
        });
        deciding.await.expect("planning does not panic")
    }

    /// Creates and repairs the streams, and adds what went wrong to the findings.
    async fn provide(
        &mut self,
        resources: &Resources,
        settings: &mut InForce,
        plan: &mut Plan,
        terms: Terms,
    ) -> Result<Arc<Ledger>, OperatorError> {
        let history_size = history::size(&settings.compiled.history, terms);
        let wanted = Wanted {
            plan,
            settings: &settings.compiled,
            resources,
            has_config: self.published.snapshot.generation > 0,
            knows_settings: settings.closed.is_none(),
            has_same_settings: settings.spec == self.published.snapshot.settings,
            terms,
            has_packs_bucket: self.inventory.has_packs_bucket(),
            history: history::demands(&self.nats, settings, history_size, &self.inventory),
        };
        let provided = self.provisioner.provide(&wanted, &mut self.inventory).await?;
        self.keep_history(settings, history_size, provided.history_fits).await;
        for (owner, finding) in provided.findings {
            match owner {
                Owner::Settings => settings.finding.get_or_insert(finding),
                Owner::Destination(uid) => plan.findings.entry(uid).or_insert(finding),
            };
        }
        tenants::report_excess(&provided.ledger, plan);
        Ok(provided.ledger)
    }

    /// Gives space back to the pool. Without valid settings, the streams are left as they are.
    async fn reclaim(&mut self, ledger: &Ledger, settings: &InForce, plan: &Plan) {
        if settings.closed.is_some() || !self.published.is_own() {
            return;
        }
        // A worker forgets its place in the retry queue at each scan. It must have done so before the stream starts over.
        let scan_intervals =
            plan.destinations.iter().map(|planned| planned.config.tuning.scan_interval.saturating_mul(2));
        let unneeded_after = scan_intervals.fold(UNNEEDED_AFTER, Duration::max);
        // A pod of release 0.2 would open a stream that is closed for its deletion.
        let may_delete = self.uptake.is_upgraded();
        self.reclaimer.reclaim(&self.nats, ledger, unneeded_after, may_delete, &mut self.inventory).await;
    }

    /// A destination whose streams are not all there goes on as it was published, or is not published yet.
    fn with_streams(&self, planned: Planned, settings: &Settings) -> Option<Planned> {
        let queues = Queues::of(&self.nats, &planned.config.id);
        let needed = if planned.config.durable { &Queue::ALL[..] } else { &[Queue::Queue] };
        if self.inventory.is_complete(&queues, needed) {
            return Some(planned);
        }
        let previous = planned.previous.as_ref()?;
        if planned.entry.draining {
            return Planned::draining(previous, planned.is_purging(), settings);
        }
        let mut as_it_was = Planned::unchanged(previous, settings)?;
        // A successor that cannot take over yet does not call off its predecessor's deletion.
        as_it_was.entry.draining = previous.uid != planned.entry.uid;
        Some(as_it_was)
    }

    fn note_adoption(&mut self, planned: &Planned, stream_owners: &HashMap<String, String>) {
        let has_adopted = match &planned.previous {
            Some(previous) => previous.uid != planned.entry.uid,
            None => stream_owners.contains_key(planned.config.id.folded()),
        };
        if has_adopted {
            let notice = Notice::normal("QueuesAdopted", "took over the queues that were left with its id");
            self.provisioner.notices.push((Owner::Destination(planned.entry.uid.clone()), notice));
        }
    }

    fn removal(&self, planned: &Planned) -> Removal {
        if self.published.is_own() { removal::step(planned, &self.uptake) } else { Removal::Keep }
    }

    /// Takes a destination's step toward removal, and returns whether it leaves the config.
    async fn clean_up(&mut self, planned: &Planned, purged: &[DestinationId]) -> bool {
        let step = self.removal(planned);
        let id = &planned.config.id;
        let is_drained = self.cleanup(id).take(step, purged.contains(id)).await;
        if is_drained {
            info!(destination = %id, "the destination has drained, and is removed");
        }
        is_drained
    }

    fn cleanup(&mut self, id: &DestinationId) -> Cleanup<'_> {
        Cleanup {
            inventory: &mut self.inventory,
            queues: Queues::of(&self.nats, id),
            losses: &mut self.provisioner.losses,
            now: self.nats.now(),
        }
    }

    async fn publish(&mut self, resources: &Resources, settings: &InForce, plan: &Plan) -> Result<(), OperatorError> {
        let is_releasing = matches!(self.published.snapshot.hold, Hold::Guarded | Hold::Closing);
        let endpoint = Queues::endpoint(&self.nats);
        let draft = Draft {
            previous: &self.published.snapshot,
            resources,
            settings,
            plan,
            uptake: &self.uptake,
            term: self.published.term(),
            new_losses: &self.new_losses,
            history_size: history::size_in_force(&self.nats, &self.inventory),
            endpoint_is_empty: is_releasing
                && endpoint.stream(Queue::Queue).info().await.is_ok_and(|info| info.messages() == 0),
            now: self.nats.now(),
        };
        let Some(replaced) = self.published.replace(draft.finish()).await? else { return Ok(()) };
        log_changes(&replaced, &self.published.snapshot);
        self.start.mark = Some(self.mark());
        self.new_losses.clear();
        Ok(())
    }

    /// Deletes the streams and the keys that nothing needs any more. What fails is tried again in the next pass.
    async fn sweep(&mut self, cluster: &mut ClusterState) {
        for id in removal::orphans_to_check(self.inventory.seen(), &self.published.snapshot, &self.uptake) {
            _ = self.cleanup(&id).delete_orphans().await;
        }
        if self.healthy_since.is_some_and(|since| since.elapsed() > HEARTBEAT_GRACE) {
            _ = cluster.sweep_pods().await;
        }
        if self.uptake.settled >= self.published.snapshot.generation {
            let ids = self.published.snapshot.destinations.iter().filter_map(Entry::id);
            let hashes: HashSet<String> = ids.map(|id| Queues::hash_of(&id)).collect();
            _ = cluster.sweep_queues(|hash| hash == ENDPOINT || hashes.contains(hash)).await;
        }
    }
}

/// Says so when the hub stops going by the user's own settings.
fn log_changes(before: &Snapshot, after: &Snapshot) {
    if after.settings_origin == SettingsOrigin::Deleted && before.settings_origin != SettingsOrigin::Deleted {
        warn!("{SETTINGS_DELETED}");
    }
    if let Some(cause) = after.closed.as_ref().filter(|_| after.closed != before.closed) {
        warn!(cause, "ingest refuses every message");
    }
}
