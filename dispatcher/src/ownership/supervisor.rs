//! Claims this pod's share of the jobs, runs them, and hands them over.
//!
//! Every dispatcher runs the same rounds. In each it reads who owns what, works out who should, and takes its own
//! next step for each job. A job changes hands only when its owner has released it, or has lost its lease.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{debug, info, warn};
use waystation_cluster::{ClusterState, Lease, Member};
use waystation_jetstream::Error;
use waystation_message::{ENDPOINT, Role};

use super::spread::spread;
use super::task::{Job, Task};
use crate::budget::Budget;
use crate::metrics;
use crate::options::Options;
use crate::pod::Pod;
use crate::slots::Slots;
use crate::worker::Directive;

/// The longest time between two rounds.
const ROUND_INTERVAL: Duration = Duration::from_millis(400);
/// After an outage of NATS every lease looks lapsed, so the other pods get this long to renew theirs.
const RENEWAL_GRACE: Duration = Duration::from_millis(500);
/// A task says that it has ended just before it does, so the next round waits this long.
const TASK_EXIT_DELAY: Duration = Duration::from_millis(10);
const CLAIMS_AT_ONCE: usize = 16;
/// The most tasks that one round starts. Workers that start together also make all their later scans together, and
/// hundreds of those at once would time out.
const STARTS_IN_ROUND: usize = 64;

/// Delivers until `stop`, and then finishes its requests and hands its queues over.
pub async fn run(member: Arc<Member>, options: Options, stop: CancellationToken) {
    let cluster = loop {
        match ClusterState::new(member.nats()).await {
            Ok(cluster) => break cluster,
            Err(_) if stop.is_cancelled() => return,
            Err(_) => sleep(ROUND_INTERVAL).await,
        }
    };
    let shutdown_timeout = options.shutdown_timeout;
    let mut supervisor = Supervisor {
        pod: Arc::new(Pod {
            budget: Budget::new(options.memory),
            slots: Slots::new(options.max_connections),
            member: member.clone(),
            options,
        }),
        cluster,
        tasks: HashMap::new(),
        metered: HashSet::new(),
        task_ended: Arc::default(),
        lease_held_since: None,
        leaving: false,
    };
    stop.run_until_cancelled(supervisor.supervise()).await;
    member.announce_leaving();
    supervisor.leaving = true;
    for task in supervisor.tasks.values() {
        task.direct(Directive::Stop);
    }
    if timeout(shutdown_timeout, supervisor.supervise()).await.is_err() {
        warn!("stopping with requests under way, which the next owner will repeat");
    }
}

struct Supervisor {
    pod: Arc<Pod>,
    cluster: ClusterState,
    tasks: HashMap<Job, Task>,
    /// The destinations that have series in this pod's metrics.
    metered: HashSet<String>,
    task_ended: Arc<Notify>,
    lease_held_since: Option<Instant>,
    /// The pod is stopping.
    leaving: bool,
}

/// When the next round should come.
enum NextRound {
    /// This round has changed who owns something.
    AtOnce,
    AsUsual,
}

/// A job, and the pods that own it and that should.
struct Placement {
    job: Job,
    /// The destination's id, or the endpoint queue's name.
    name: String,
    standing: Standing,
}

/// How a job stands for this pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    /// This pod owns it, and should.
    Mine,
    /// This pod owns it, and another should.
    ToHandOver,
    /// No pod owns it, and this one should.
    ToClaim,
    /// Another pod owns it, or should claim it.
    NotMine,
}

impl Standing {
    fn of(me: &str, owner: Option<&str>, wanted: Option<&str>) -> Self {
        match (owner, wanted == Some(me)) {
            (Some(owner), true) if owner == me => Self::Mine,
            (Some(owner), false) if owner == me => Self::ToHandOver,
            (None, true) => Self::ToClaim,
            _ => Self::NotMine,
        }
    }
}

/// A change of a job's stored owner.
enum Change {
    Claim(Job),
    Release(Job),
}

impl Supervisor {
    /// Returns only when the pod is leaving and its last task has ended.
    async fn supervise(&mut self) {
        let mut configs = self.pod.member.configs();
        loop {
            // If this pod still owns the job of a task that has ended, the round starts it again.
            self.tasks.retain(|_, task| !task.has_ended());
            if self.leaving && self.tasks.is_empty() {
                return;
            }
            match self.round().await {
                Ok(NextRound::AtOnce) => continue,
                Ok(NextRound::AsUsual) => {}
                Err(error) => debug!(%error, "cannot settle who owns what"),
            }
            tokio::select! {
                () = sleep(ROUND_INTERVAL) => {}
                () = self.cluster.nudged() => {}
                () = self.task_ended.notified() => sleep(TASK_EXIT_DELAY).await,
                _ = configs.changed() => {}
            }
        }
    }

    async fn round(&mut self) -> Result<NextRound, Error> {
        let lease = self.pod.member.lease();
        if !lease.is_held() {
            if self.lease_held_since.take().is_some() {
                warn!("the lease ran out, so this pod delivers nothing until it is renewed");
            }
            self.tasks.clear();
            return Ok(NextRound::AsUsual);
        }
        let Some(destinations) = self.destinations() else { return Ok(NextRound::AsUsual) };
        let held_for = self.lease_held_since.get_or_insert_with(Instant::now).elapsed();
        self.forget_metrics_of_removed(&destinations);

        self.cluster.refresh().await?;
        if held_for > RENEWAL_GRACE
            && let Some((id, name)) = self.silent_dispatcher(lease.id())
        {
            self.cluster.revoke(id).await?;
            warn!(pod = name, "a dispatcher has gone silent, and its destinations are taken over");
            return Ok(NextRound::AtOnce);
        }
        let mut placements = self.place(destinations, lease.id());
        // The releaser is placed by itself, so that it does not make the destinations uneven.
        placements.extend(self.place(vec![(Job::Release, ENDPOINT.into())], lease.id()));
        self.await_purges(&mut placements);
        self.defer_starts(&mut placements);
        let changes = placements.into_iter().filter_map(|placement| self.act_on(placement, &lease)).collect();
        Ok(self.store(changes, &lease).await)
    }

    /// The job and the id of each destination, once there is a config.
    fn destinations(&self) -> Option<Vec<(Job, String)>> {
        let config = self.pod.member.configs().borrow().clone()?;
        let jobs = config
            .targets
            .iter()
            .map(|target| (Job::Deliver { hash: target.queues.hash().into() }, target.config.id.to_string()));
        Some(jobs.collect())
    }

    fn forget_metrics_of_removed(&mut self, destinations: &[(Job, String)]) {
        let ids: HashSet<&str> = destinations.iter().map(|(_, id)| id.as_str()).collect();
        for removed in self.metered.extract_if(|id| !ids.contains(id.as_str())) {
            metrics::forget(&removed);
        }
    }

    /// The id and the name of another dispatcher whose lease has lapsed.
    fn silent_dispatcher(&self, me: &str) -> Option<(&str, String)> {
        let mut others = self.cluster.pods().filter(|(id, pod)| pod.role == Role::Dispatcher && *id != me);
        others.find(|(_, pod)| pod.has_lapsed()).map(|(id, pod)| (id, pod.name))
    }

    /// Spreads these jobs evenly over the dispatchers that want work.
    fn place(&self, jobs: Vec<(Job, String)>, me: &str) -> Vec<Placement> {
        let mut willing = Vec::new();
        for (id, pod) in self.cluster.pods() {
            let is_leaving = pod.leaving || (id == me && self.leaving);
            if pod.role == Role::Dispatcher && !is_leaving {
                willing.push(id);
            }
        }
        let owners: Vec<Option<&str>> = jobs.iter().map(|(job, _)| self.cluster.owner(job.key())).collect();
        let wanted = spread(&willing, &owners);
        let standings = owners.into_iter().zip(wanted).map(|(owner, wanted)| Standing::of(me, owner, wanted));
        jobs.into_iter().zip(standings).map(|((job, name), standing)| Placement { job, name, standing }).collect()
    }

    /// Starts no task for queues whose purge is unfinished, since it would send messages that have been counted. The
    /// task that runs finishes the purge, or else the operator does.
    fn await_purges(&self, placements: &mut [Placement]) {
        let purges = self.cluster.purges().filter(|purge| !purge.has_only_dead_letters());
        let being_purged: HashSet<String> = purges.map(|purge| purge.destination).collect();
        for placement in placements.iter_mut().filter(|placement| being_purged.contains(&placement.name)) {
            placement.standing = match (placement.standing, self.tasks.contains_key(&placement.job)) {
                (Standing::ToClaim, _) => Standing::NotMine,
                (Standing::Mine, false) => Standing::ToHandOver,
                (Standing::ToHandOver, true) if !self.leaving => Standing::Mine,
                (standing, _) => standing,
            };
        }
    }

    /// Leaves the jobs beyond those that one round starts for a later round.
    fn defer_starts(&self, placements: &mut Vec<Placement>) {
        let mut starts = 0;
        placements.retain(|placement| {
            let would_start = placement.standing == Standing::Mine && !self.tasks.contains_key(&placement.job);
            starts += usize::from(would_start);
            !would_start || starts <= STARTS_IN_ROUND
        });
    }

    /// Starts, directs or drops a job's task. Returns the change of owner to store, if there is one.
    fn act_on(&mut self, placement: Placement, lease: &Lease) -> Option<Change> {
        let Placement { job, name, standing } = placement;
        match (standing, self.tasks.get(&job)) {
            (Standing::Mine, None) => self.start(job, name, lease),
            (Standing::Mine, Some(task)) => task.direct(Directive::Keep),
            (Standing::ToHandOver, Some(task)) => {
                task.direct(if self.leaving { Directive::Stop } else { Directive::HandOver });
            }
            (Standing::ToHandOver, None) => return Some(Change::Release(job)),
            (Standing::ToClaim, None) => return Some(Change::Claim(job)),
            (Standing::ToClaim | Standing::NotMine, _) => drop(self.tasks.remove(&job)),
        }
        None
    }

    fn start(&mut self, job: Job, name: String, lease: &Lease) {
        info!(destination = name, "this pod is the owner");
        if job != Job::Release {
            self.metered.insert(name.clone());
        }
        let task = Task::start(job.clone(), name, self.pod.clone(), lease.clone(), self.task_ended.clone());
        self.tasks.insert(job, task);
    }

    /// A change that fails has usually lost to another pod's. The next round works it out again.
    async fn store(&self, changes: Vec<Change>, lease: &Lease) -> NextRound {
        let store_one = |change| async move {
            match change {
                Change::Claim(job) => self.cluster.claim(job.key(), lease.id()).await,
                Change::Release(job) => self.cluster.release(job.key()).await,
            }
        };
        let outcomes: Vec<_> =
            futures::stream::iter(changes).map(store_one).buffer_unordered(CLAIMS_AT_ONCE).collect().await;
        if outcomes.iter().any(Result::is_ok) { NextRound::AtOnce } else { NextRound::AsUsual }
    }
}
