//! Claims this pod's share of the queues, runs their workers, and hands them over.

mod spread;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, info, warn};
use waystation_queue::{ClusterState, ENDPOINT, Error, Lease, Member, Role};

use self::spread::spread;
use crate::budget::Budget;
pub(crate) use crate::pod::Pod;
use crate::{Options, metrics, release, worker};

const ROUND: Duration = Duration::from_millis(400);
/// After an outage of NATS every lease looks lapsed, so the other pods get this long to renew theirs.
const GRACE: Duration = Duration::from_millis(500);
const CLAIMS_AT_ONCE: usize = 16;

struct Supervisor {
    pod: Arc<Pod>,
    cluster: ClusterState,
    /// By the hash of their queues.
    workers: HashMap<String, Running>,
    /// The destinations that have series in this pod's metrics.
    metered: HashSet<String>,
    worker_ended: Arc<Notify>,
    held_since: Option<Instant>,
    leaving: bool,
}

struct Running {
    stop: CancellationToken,
    task: AbortOnDropHandle<()>,
}

/// Delivers until `stop`, and then finishes its requests and hands its queues over.
pub async fn run(member: Arc<Member>, options: Options, stop: CancellationToken) {
    let cluster = loop {
        match ClusterState::new(member.nats()).await {
            Ok(cluster) => break cluster,
            Err(_) if stop.is_cancelled() => return,
            Err(_) => sleep(ROUND).await,
        }
    };
    let shutdown_timeout = options.shutdown_timeout;
    let mut supervisor = Supervisor {
        pod: Arc::new(Pod { budget: Budget::new(options.memory), member: member.clone(), options }),
        cluster,
        workers: HashMap::new(),
        metered: HashSet::new(),
        worker_ended: Arc::default(),
        held_since: None,
        leaving: false,
    };
    stop.run_until_cancelled(supervisor.supervise()).await;
    member.announce_leaving();
    supervisor.leaving = true;
    supervisor.workers.values().for_each(|running| running.stop.cancel());
    if timeout(shutdown_timeout, supervisor.supervise()).await.is_err() {
        warn!("stopping with requests under way, which the next owner will repeat");
    }
}

impl Supervisor {
    /// Returns only when the pod is leaving and its last worker has ended.
    async fn supervise(&mut self) {
        let mut configs = self.pod.member.configs();
        loop {
            self.workers.retain(|_, running| !running.task.is_finished());
            if self.leaving && self.workers.is_empty() {
                return;
            }
            match self.round().await {
                Ok(true) => continue,
                Ok(false) => {}
                Err(error) => debug!(%error, "cannot settle who owns what"),
            }
            tokio::select! {
                () = sleep(ROUND) => {}
                () = self.cluster.nudged() => {}
                () = self.worker_ended.notified() => sleep(Duration::from_millis(10)).await,
                _ = configs.changed() => {}
            }
        }
    }

    /// Returns true if it changed the cluster, so that another round should follow at once.
    async fn round(&mut self) -> Result<bool, Error> {
        let lease = self.pod.member.lease();
        let config = self.pod.member.configs().borrow().clone();
        let Some(config) = config.filter(|_| lease.is_held()) else {
            if self.held_since.take().is_some() {
                warn!("the lease ran out, so this pod delivers nothing until it is renewed");
            }
            self.workers.clear();
            return Ok(false);
        };
        let held_for = self.held_since.get_or_insert_with(Instant::now).elapsed();
        let mut queues: Vec<_> =
            config.targets.iter().map(|t| (t.queues.hash().to_owned(), t.config.id.to_string())).collect();
        drop(config);
        let ids: HashSet<&str> = queues.iter().map(|(_, id)| id.as_str()).collect();
        self.metered.extract_if(|id| id != ENDPOINT && !ids.contains(id.as_str())).for_each(|id| metrics::forget(&id));

        self.cluster.refresh().await?;
        let cluster = &self.cluster;
        let dispatchers: Vec<_> = cluster.pods().filter(|(_, pod)| pod.role == Role::Dispatcher).collect();
        if let Some((id, pod)) =
            dispatchers.iter().find(|(id, pod)| pod.has_lapsed() && *id != lease.id() && held_for > GRACE)
        {
            cluster.revoke(id).await?;
            warn!(pod = pod.name, "a dispatcher has gone silent, and its destinations are taken over");
            return Ok(true);
        }
        let willing = dispatchers.iter().filter(|(id, pod)| !(pod.leaving || (self.leaving && *id == lease.id())));
        let willing: Vec<&str> = willing.map(|(id, _)| *id).collect();
        let mut owners: Vec<_> = queues.iter().map(|(hash, _)| cluster.owner(hash)).collect();
        // The broker is placed by itself, so that it does not make the destinations uneven.
        let wanted = [spread(&willing, &owners), spread(&willing, &[cluster.owner(ENDPOINT)])].concat();
        owners.push(cluster.owner(ENDPOINT));
        queues.push((ENDPOINT.into(), ENDPOINT.into()));

        let (me, mut changes, mut to_start) = (Some(lease.id()), Vec::new(), Vec::new());
        for (((hash, id), owner), wanted) in queues.into_iter().zip(owners).zip(wanted) {
            match (owner == me, wanted == me, self.workers.get(&hash)) {
                (true, true, None) => to_start.push((hash, id)),
                (true, false, Some(running)) => running.stop.cancel(),
                (true, false, None) => changes.push((hash, false)),
                (false, _, Some(_)) => _ = self.workers.remove(&hash),
                (false, true, None) if owner.is_none() => changes.push((hash, true)),
                _ => {}
            }
        }
        to_start.into_iter().for_each(|(hash, id)| self.start(hash, id, &lease));
        let (cluster, lease) = (&self.cluster, &lease);
        let change = |(hash, claim): (String, bool)| async move {
            if claim { cluster.claim(&hash, lease.id()).await } else { cluster.release(&hash).await }
        };
        let outcomes: Vec<_> =
            futures::stream::iter(changes).map(change).buffer_unordered(CLAIMS_AT_ONCE).collect().await;
        Ok(outcomes.iter().any(Result::is_ok))
    }

    fn start(&mut self, hash: String, id: String, lease: &Lease) {
        info!(destination = id, "this pod is the owner");
        self.metered.insert(id);
        let (pod, lease, stop, ended) =
            (self.pod.clone(), lease.clone(), CancellationToken::new(), self.worker_ended.clone());
        let (key, stopped) = (hash.clone(), stop.clone());
        let task = tokio::spawn(async move {
            let is_stopped = stopped.clone();
            if hash == ENDPOINT {
                release::run(pod, lease, stopped).await
            } else {
                worker::run(pod, hash, lease, stopped).await
            }
            // One that failed to start is tried again at the usual pace.
            if is_stopped.is_cancelled() {
                ended.notify_one();
            }
        });
        self.workers.insert(key, Running { stop, task: AbortOnDropHandle::new(task) });
    }
}
