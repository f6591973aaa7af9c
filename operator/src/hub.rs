//! What the operator's parts share.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use uuid::Uuid;
use waystation_api::{Chart, ChartSpan, HubStatus, Rates};
use waystation_cluster::{Checkpoint, ClusterState};
use waystation_crds::config::DestinationConfig;
use waystation_jetstream::{Error, Nats};
use waystation_queue::Layout;

use crate::action_events::ActionEvents;
use crate::finding::{VerdictSource, Verdicts};
use crate::history::HistoryKeeper;
use crate::issuers::{FetchDocument, Issuers};
use crate::reconcile::disk::Disk;
use crate::status::bulletins::Bulletins;
use crate::status::charts::Charts;
use crate::status::retry_ages::RetryAges;
use crate::status::specs::Specs;

/// Finishes the action of this kind and id, which was cut short. The admin API's server knows how.
pub type FinishAction = fn(Arc<Hub>, String, Uuid) -> BoxFuture<'static, ()>;

/// A destination whose `auth` names a ServiceAccount.
pub(crate) struct TokenUser {
    pub namespace: String,
    pub config: DestinationConfig,
}

/// The operator's connection, and what it has last learnt about the hub.
pub struct Hub {
    /// The connection.
    pub nats: Nats,
    /// The actions that wait for their Events.
    pub action_events: ActionEvents,
    pub(crate) finish_action: FinishAction,
    /// How many NATS servers hold each stream.
    pub(crate) replicas: u8,
    pub(crate) disk: Disk,
    pub(crate) specs: Specs,
    pub(crate) issuers: Issuers,
    /// The destinations that may have tokens of their ServiceAccounts, by the hash of their queues.
    pub(crate) token_users: Mutex<HashMap<String, Arc<TokenUser>>>,
    pub(crate) bulletins: Bulletins,
    pub(crate) charts: Charts,
    pub(crate) history: HistoryKeeper,
    pub(crate) retry_ages: RetryAges,
    /// The admin API shows this when NATS cannot be asked.
    pub(crate) last_status: Mutex<HubStatus>,
    /// The state bucket as of the last pass, so that the admin API need not read all of it.
    pub(crate) last_state: Mutex<Option<Checkpoint>>,
    verdicts: Mutex<Arc<dyn VerdictSource>>,
    sign_in_fault: Mutex<Option<String>>,
    ready: AtomicBool,
}

impl Hub {
    /// A hub whose streams are each held by `replicas` NATS servers.
    pub fn new(nats: Nats, replicas: u8, disk: Disk, finish_action: FinishAction) -> Arc<Self> {
        Arc::new(Self {
            bulletins: Bulletins::listen(&nats),
            charts: Charts::listen(&nats),
            nats,
            finish_action,
            replicas,
            disk,
            specs: Specs::default(),
            issuers: Issuers::default(),
            token_users: Mutex::default(),
            history: HistoryKeeper::default(),
            retry_ages: RetryAges::default(),
            last_status: Mutex::default(),
            last_state: Mutex::default(),
            verdicts: Mutex::new(Arc::new(Verdicts::default())),
            action_events: ActionEvents::default(),
            sign_in_fault: Mutex::default(),
            ready: AtomicBool::new(false),
        })
    }

    /// Lets the operator fetch issuers' keys.
    pub fn fetch_documents_with(&self, fetch: FetchDocument) {
        _ = self.issuers.documents.set(fetch);
    }

    /// Whether the resources have been read and acted on, or another operator leads.
    pub fn is_ready(&self) -> bool {
        self.ready.load(Ordering::Relaxed) && self.nats.is_connected()
    }

    /// Whether the operator's background task runs. It ends only by a panic, and then only a restart helps.
    pub fn is_alive(&self) -> bool {
        self.bulletins.is_listening()
    }

    /// The chart of some destinations together, by their ids as written, or else of the whole hub.
    pub fn chart(&self, destinations: Option<&[String]>, span: ChartSpan) -> Chart {
        self.charts.chart(destinations, span)
    }

    /// The attempts of the last minute.
    pub fn rates(&self) -> Rates {
        self.charts.rates()
    }

    /// How many ingest and dispatcher pods the last pass has found. It is 0 in an operator that does not lead.
    pub fn pod_count(&self) -> usize {
        self.last_status.lock().pods.len()
    }

    /// Has status say why nobody can sign in, or no longer say so.
    pub fn set_sign_in_fault(&self, cause: Option<String>) {
        *self.sign_in_fault.lock() = cause;
    }

    pub(crate) fn sign_in_fault(&self) -> Option<String> {
        self.sign_in_fault.lock().clone()
    }

    pub(crate) fn mark_ready(&self) {
        self.ready.store(true, Ordering::Relaxed);
    }

    /// The hub's streams.
    pub fn layout(&self) -> Layout {
        Layout::new(self.nats.clone(), self.replicas)
    }

    /// The state bucket as it is now.
    pub async fn cluster(&self) -> Result<ClusterState, Error> {
        let mut cluster = ClusterState::new(&self.nats).await?;
        let checkpoint = self.last_state.lock().clone();
        if let Some(checkpoint) = checkpoint {
            cluster.resume(checkpoint);
        }
        cluster.refresh().await?;
        Ok(cluster)
    }

    pub(crate) fn verdicts(&self) -> Verdicts {
        let source = self.verdicts.lock().clone();
        Verdicts { destinations: source.destinations(), problems: source.problems() }
    }

    /// What keeps the files or the namespaces from being read.
    pub(crate) fn source_problems(&self) -> Vec<String> {
        let source = self.verdicts.lock().clone();
        source.problems()
    }

    pub(crate) fn take_verdicts_from(&self, source: Arc<dyn VerdictSource>) {
        *self.verdicts.lock() = source;
    }
}
