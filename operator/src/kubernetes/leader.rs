//! Stands for election, and reconciles for as long as each term lasts.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};
use waystation_jetstream::{Deadline, Error};

use super::cache::Cache;
use super::election::Election;
use super::scope::Scope;
use super::status::Reporter;
use super::{account_tokens, deletion, events, finalizers, uninstall};
use crate::error::OperatorError;
use crate::hub::Hub;
use crate::keys::Keys;
use crate::reconcile::reconciler::{Reconciler, Start};
use crate::reconcile::store_check::StoreMark;

/// An election in NATS should not make every resource flap, so a shorter outage is not written to status.
const OUTAGE_GRACE: Duration = Duration::from_secs(5);
const PAUSE_BETWEEN_TERMS: Duration = Duration::from_secs(1);

/// How an operator in a cluster runs.
pub struct Options {
    /// The name of the Lease.
    pub lease: String,
    /// This operator's name in the Lease and in Events.
    pub pod: String,
    /// A first install keeps ingest closed until its settings have arrived.
    pub awaits_settings: bool,
}

/// Keeps the hub as the cluster says, whenever this operator is the leader, until `stop`.
pub async fn operate(hub: Arc<Hub>, keys: Keys, scope: Scope, options: Options, stop: CancellationToken) {
    _ = hub.issuers.cluster.set(scope.client.clone());
    let mut election = Election::new(&scope, &options.lease, &options.pod);
    let operator = Operator { hub, keys: Arc::new(keys), scope, options, mark: election.mark.clone() };
    let actions = events::record_actions(&operator.scope, &operator.options.pod, &operator.hub.action_events);
    stop.run_until_cancelled(futures::future::join(operator.serve(&mut election), actions)).await;

    // Deleting a namespace deletes its pods first, so this is the last chance to let its resources go.
    let scope = &operator.scope;
    if deletion::is_terminating(scope, &scope.namespace).await == Some(true)
        && let Err(error) = uninstall::release(scope, None).await
    {
        warn!(%error, "cannot remove the finalizers");
    }
    election.resign().await;
}

struct Operator {
    hub: Arc<Hub>,
    keys: Arc<Keys>,
    scope: Scope,
    options: Options,
    mark: watch::Sender<Option<StoreMark>>,
}

impl Operator {
    async fn serve(&self, election: &mut Election) {
        let mut cache = self.read_cluster().await;
        self.hub.mark_ready();
        loop {
            let deadline = election.win().await;
            let term = async {
                // A standby's cache may be behind what the last leader has acted on, so each term lists afresh.
                cache = self.read_cluster().await;
                info!("this operator leads");
                self.hub.token_users.lock().clear();
                tokio::select! {
                    () = self.lead(&cache, deadline.clone()) => {}
                    () = account_tokens::serve(&self.hub, &self.keys, &self.scope) => {}
                }
            };
            tokio::select! {
                biased;
                () = election.hold(&deadline) => {}
                () = term => {}
            }
            warn!("this operator no longer leads");
            sleep(PAUSE_BETWEEN_TERMS).await;
        }
    }

    /// Starts a cache, and returns it once it has listed the resources.
    async fn read_cluster(&self) -> Cache {
        let cache = Cache::start(&self.scope);
        cache.synced(&self.scope.namespace).await;
        self.hub.take_verdicts_from(cache.verdicts());
        cache
    }

    /// Returns only if the term cannot go on.
    async fn lead(&self, cache: &Cache, deadline: Deadline) {
        let scope = &self.scope;
        let mark = self.mark.borrow().clone();
        let start = Start { deadline: Some(deadline), mark, awaits_settings: self.options.awaits_settings };
        let mut reconciler = Reconciler::new(self.hub.clone(), self.keys.clone(), start);
        let mut reporter = Reporter::new(scope, &self.options.pod);
        let mut gone = HashSet::new();
        let mut doomed = HashSet::new();
        let mut failing_since = None;
        while cache.is_alive() {
            let mut view = cache.view();
            deletion::find_terminating(scope, &mut view, &mut doomed).await;
            finalizers::protect(scope, &view).await;
            gone = deletion::confirm_gone(scope, &view, reconciler.published().await, &gone).await;
            let released = match reconciler.reconcile(&view.resources(scope, gone.clone())).await {
                Ok(outcome) => {
                    failing_since = None;
                    let mark = Some(reconciler.mark());
                    self.mark.send_if_modified(|current| std::mem::replace(current, mark.clone()) != mark);
                    reporter.report(&view, &outcome).await;
                    outcome.released
                }
                Err(OperatorError::Nats(Error::Deposed)) => return,
                Err(error) => {
                    if error != OperatorError::Nats(Error::Disconnected) {
                        warn!(%error, "cannot reconcile");
                    }
                    if failing_since.get_or_insert_with(Instant::now).elapsed() > OUTAGE_GRACE {
                        reporter.report_outage(&view, &error).await;
                    }
                    HashSet::new()
                }
            };
            finalizers::let_go(scope, &view, &released).await;
            tokio::select! {
                () = reconciler.due() => {}
                () = cache.changed() => {}
            }
        }
    }
}
