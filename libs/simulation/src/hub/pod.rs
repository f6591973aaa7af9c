//! One service on a runtime of its own, which can be frozen or killed.
//!
//! The runtime's clock is paused, and moves only when the world runs the pod. So a pod that is not run is frozen with
//! all its tasks, and a pod that is dropped is killed with them.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;
use tokio::time::{Instant, advance, sleep_until};
use tokio_util::sync::CancellationToken;
use waystation_cluster::Member;
use waystation_dispatcher::StandIn as Receivers;
use waystation_ingest::Intake;
use waystation_jetstream::{Nats, NatsOptions, StandIn};
use waystation_message::Role;
use waystation_operator::files::{self, Manifests};
use waystation_operator::{Disk, Hub, Keys};

use crate::fake::ClientId;

/// The file in the world's folder that has the manifests.
pub(super) const MANIFESTS: &str = "hub.yaml";
const MEMORY: usize = 256 << 20;

/// A pod's place in the hub. One that is started again keeps it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum PodName {
    Operator,
    Ingest(usize),
    Dispatcher(usize),
}

impl fmt::Display for PodName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

/// How a pod is called from outside.
pub(super) enum Service {
    Operator(axum::Router),
    Ingest(Arc<Intake>, Arc<Member>),
    /// It stops when the token is cancelled.
    Dispatcher(CancellationToken),
}

pub(super) struct Pod {
    pub client: ClientId,
    pub service: Service,
    /// The task that the process would wait for, if it has one.
    main: Option<JoinHandle<()>>,
    pub runtime: Runtime,
    /// One moment, by the pod's clock and by the world's.
    started: (Instant, Duration),
    /// The world's time up to which it has run.
    time: Duration,
    pub frozen_until: Duration,
}

impl Pod {
    pub(super) fn start(
        name: PodName,
        (client, connection): (ClientId, Arc<dyn StandIn>),
        folder: &Path,
        receivers: Receivers,
        now: Duration,
    ) -> Self {
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let (service, main, started) = runtime.block_on(async {
            let options = NatsOptions { prefix: "WS".into(), ..NatsOptions::default() };
            let nats = Nats::over(connection, &options).await.unwrap();
            let join = |role| Arc::new(Member::join(nats.clone(), role, name.to_string(), folder.into()));
            let (service, main) = match name {
                PodName::Operator => start_operator(&nats, folder),
                PodName::Ingest(_) => (start_ingest(join(Role::Ingest)), None),
                PodName::Dispatcher(_) => start_dispatcher(join(Role::Dispatcher), receivers),
            };
            (service, main, Instant::now())
        });
        Self { client, service, main, runtime, started: (started, now), time: now, frozen_until: now }
    }

    /// Runs the pod from `now` to `end`, unless it is frozen. A pod that has been frozen finds that time has jumped.
    pub(super) fn run(&mut self, now: Duration, end: Duration) {
        if now < self.frozen_until {
            return;
        }
        let missed = now - std::mem::replace(&mut self.time, end);
        let end = self.started.0 + (end - self.started.1);
        self.runtime.block_on(async {
            if !missed.is_zero() {
                advance(missed).await;
            }
            sleep_until(end).await;
        });
    }

    /// Whether the process would have exited.
    pub(super) fn has_exited(&self) -> bool {
        self.main.as_ref().is_some_and(JoinHandle::is_finished)
    }
}

fn start_operator(nats: &Nats, folder: &Path) -> (Service, Option<JoinHandle<()>>) {
    let hub = Hub::new(nats.clone(), 3, Disk::default(), waystation_admin::finish_action);
    let manifests = Manifests::read(&[folder.join(MANIFESTS)]).unwrap();
    let options = files::Options { store_mark: folder.join("store-mark"), awaits_settings: false };
    let main = tokio::spawn(manifests.operate(hub.clone(), Keys::in_folder(folder).unwrap(), options));
    (Service::Operator(waystation_admin::routes_of_owner(hub)), Some(main))
}

fn start_ingest(member: Arc<Member>) -> Service {
    let options = waystation_ingest::Options {
        max_connections: 4096,
        max_copies: waystation_ingest::Options::DEFAULT_MAX_COPIES as usize,
        memory: MEMORY,
        request_timeout: Duration::from_secs(30),
        idle_timeout: Duration::from_secs(30),
        requires_senders: false,
        shutdown_delay: Duration::ZERO,
    };
    Service::Ingest(Arc::new(Intake::new(member.clone(), &options)), member)
}

fn start_dispatcher(member: Arc<Member>, receivers: Receivers) -> (Service, Option<JoinHandle<()>>) {
    #[allow(deprecated, reason = "the HTTP client needs a provider, and opens no connection with it")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let options = waystation_dispatcher::Options {
        memory: MEMORY,
        max_connections: 2048,
        connection_lifetime: Duration::from_mins(5),
        proxy: waystation_dispatcher::ProxySettings::default(),
        sts_url: None,
        delivery_log: false,
        shutdown_timeout: Duration::from_secs(35),
        stand_in: Some(receivers),
    };
    let stop = CancellationToken::new();
    let service = Service::Dispatcher(stop.clone());
    let main = tokio::spawn(async move {
        waystation_dispatcher::run(member.clone(), options, stop).await;
        member.leave().await;
    });
    (service, Some(main))
}
