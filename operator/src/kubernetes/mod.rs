//! Resources from a cluster: `cache` watches them, `finalizers` holds them back, and `status` reports on them.

mod cache;
mod finalizers;
mod secrets;
mod status;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use kube::Client;
use kube_lease_manager::LeaseManagerBuilder;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};
use waystation_queue::Error;

pub use finalizers::release;
pub use secrets::{create_password, keys_in_secrets};

use crate::reconcile::Reconciler;
use crate::{Hub, Keys};
use cache::Cache;
use status::Reporter;

/// Only a Secret with this label, set to `"true"`, may be sent anywhere.
pub(crate) const SECRET_LABEL: &str = "waystation.dev/secret";

const LEASE_SECONDS: u64 = 15;
const RENEW_BEFORE_SECONDS: u64 = 10;
const PAUSE: Duration = Duration::from_secs(1);

/// Where in a cluster the hub lives.
#[derive(Clone)]
pub struct Scope {
    pub client: Client,
    pub namespace: String,
    /// The other namespaces whose Destinations count.
    pub watched: Vec<String>,
    /// The RoleBinding that lets the operator into each of those.
    pub role_binding: Option<String>,
}

impl Scope {
    fn namespaces(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&self.namespace).chain(&self.watched).map(String::as_str)
    }
}

/// Keeps the hub as the cluster says, whenever this operator is the leader, until `stop`.
pub async fn operate(hub: Arc<Hub>, keys: Keys, scope: Scope, lease: &str, identity: &str, stop: CancellationToken) {
    let (cache, keys) = (Cache::start(&scope, hub.clone()), Arc::new(keys));
    let Some(manager) = stop.run_until_cancelled(join_election(&scope, lease, identity)).await else { return };
    let (mut leading, election) = manager.watch().await;
    let serve = async {
        cache.synced().await;
        loop {
            hub.ready.store(true, Ordering::Relaxed);
            until(&mut leading, true).await;
            info!("this operator leads");
            tokio::select! {
                () = lead(&hub, &keys, &scope, &cache, identity) => {}
                () = until(&mut leading, false) => warn!("this operator no longer leads"),
            }
        }
    };
    stop.run_until_cancelled(serve).await;
    // Deleting a namespace deletes its pods first, so this is the last chance to let its resources go.
    if finalizers::is_terminating(&scope, &scope.namespace).await == Some(true)
        && let Err(error) = release(&scope, None).await
    {
        warn!(%error, "cannot remove the finalizers");
    }
    drop(leading);
    _ = timeout(PAUSE * 3, election).await;
}

async fn join_election(scope: &Scope, lease: &str, identity: &str) -> kube_lease_manager::LeaseManager {
    loop {
        let builder = LeaseManagerBuilder::new(scope.client.clone(), lease)
            .with_namespace(&scope.namespace)
            .with_identity(format!("{identity}_{:08x}", uuid::Uuid::new_v4().as_fields().0))
            .with_duration(LEASE_SECONDS)
            .with_grace(RENEW_BEFORE_SECONDS);
        match builder.build().await {
            Ok(manager) => return manager,
            Err(error) => warn!(%error, lease, "cannot join the election of a leading operator"),
        }
        sleep(PAUSE).await;
    }
}

async fn until(leading: &mut watch::Receiver<bool>, wanted: bool) {
    if leading.wait_for(|is_leading| *is_leading == wanted).await.is_err() && wanted {
        std::future::pending().await
    }
}

async fn lead(hub: &Arc<Hub>, keys: &Arc<Keys>, scope: &Scope, cache: &Cache, identity: &str) {
    let (mut reconciler, mut reporter) = (Reconciler::new(hub.clone(), keys.clone()), Reporter::new(scope, identity));
    let mut failing_since = None;
    loop {
        let mut view = cache.view();
        finalizers::find_terminating(scope, &mut view).await;
        finalizers::protect(scope, &mut view).await;
        let outcome = reconciler.reconcile(&view.resources(scope)).await;
        match &outcome {
            Ok(outcome) => {
                failing_since = None;
                reporter.report(&view, outcome).await;
                finalizers::let_go(scope, &view, &outcome.released).await;
            }
            Err(error) => {
                if *error != Error::Disconnected {
                    warn!(%error, "cannot reconcile");
                }
                // An election in NATS should not make every resource flap.
                if failing_since.get_or_insert_with(std::time::Instant::now).elapsed() > PAUSE * 5 {
                    reporter.report_outage(&view, error).await;
                }
                finalizers::let_go(scope, &view, &Default::default()).await;
            }
        }
        tokio::select! { () = reconciler.due(outcome.is_ok()) => {}, () = cache.changed() => {} }
    }
}
