//! The published config, compiled for one pod.

use std::sync::Arc;

use tokio::sync::Semaphore;
use waystation_crds::Invalid;
use waystation_crds::config::{DestinationConfig, Settings};
use waystation_crds::routing::{Request, Router};

use crate::{Credentials, Entry, Envelope, Hold, Nats, Queues, Role, SealingKey, SenderSecrets, Snapshot, metrics};

const LOCKED: &str = "this pod's sealing key is missing or is not the operator's: check --key-dir";

/// Bounds the memory and the threads that reading large or compressed bodies can take.
static COSTLY_ROUTES: Semaphore = Semaphore::const_new(2);

pub struct Config {
    pub generation: u64,
    pub settings: Settings,
    pub hub_name: String,
    pub hold: Hold,
    /// Every destination, the draining ones too.
    pub targets: Vec<Arc<Target>>,
    /// Empty in a dispatcher pod.
    pub senders: SenderSecrets,
    /// Something that this pod needs could not be unsealed.
    pub(crate) locked: bool,
    router: Router,
    /// The targets that get new messages, in the router's order.
    routed: Vec<Arc<Target>>,
}

pub struct Target {
    pub config: Arc<DestinationConfig>,
    pub entry: Entry,
    pub queues: Queues,
    /// What to send with, or why nothing may be sent. An ingest pod has no credentials.
    pub credentials: Result<Credentials, String>,
}

#[derive(Default)]
pub struct Routed {
    /// Each matching destination, and the message's ordering key there.
    pub copies: Vec<(Arc<Target>, Option<u128>)>,
    pub idempotency_key: Option<String>,
}

impl Config {
    pub(crate) fn compile(
        nats: &Nats,
        snapshot: &Snapshot,
        role: Role,
        key: Option<&SealingKey>,
    ) -> Result<Self, Invalid> {
        let settings = Settings::compile(&snapshot.settings)?;
        let senders = snapshot.senders.as_ref().filter(|_| role == Role::Ingest);
        let senders = senders.map(|sealed| key.and_then(|key| key.open(Snapshot::SENDERS, sealed)));
        let mut locked = matches!(senders, Some(None));
        let mut targets = Vec::new();
        for entry in &snapshot.destinations {
            let config = Arc::new(DestinationConfig::compile(&entry.namespace, &entry.name, &entry.spec, &settings)?);
            let queues = Queues::of(nats, &config.id);
            let credentials = match (&entry.withheld, &entry.credentials) {
                (Some(reason), _) => Err(reason.clone()),
                (None, Some(sealed)) if role == Role::Dispatcher => {
                    let opened = key.and_then(|key| key.open(&Credentials::context(&config), sealed));
                    locked |= opened.is_none();
                    opened.ok_or_else(|| LOCKED.into())
                }
                _ => Ok(Credentials::default()),
            };
            targets.push(Arc::new(Target { config, entry: entry.clone(), queues, credentials }));
        }
        let routed: Vec<_> = targets.iter().filter(|target| !target.entry.draining).cloned().collect();
        Ok(Self {
            generation: snapshot.generation,
            hub_name: settings.hub_name.clone().unwrap_or_else(|| snapshot.generated_name.clone()),
            hold: snapshot.hold,
            senders: senders.flatten().unwrap_or_default(),
            router: Router::new(&settings, routed.iter().map(|target| target.config.clone()).collect()),
            settings,
            targets,
            locked,
            routed,
        })
    }

    /// The destinations that get new messages.
    pub fn routed(&self) -> &[Arc<Target>] {
        &self.routed
    }

    /// The body limit in force: the settings', or less if the largest message would not fit in NATS.
    pub fn body_limit(settings: &Settings, nats: &Nats) -> u64 {
        settings.max_body_size.min((nats.max_payload() as u64).saturating_sub(Envelope::OVERHEAD))
    }

    /// Finds a message's idempotency key and, unless everything is being held, its destinations. A body that is
    /// costly to read is read on another thread, so that other requests and the pod's lease do not wait for it.
    pub async fn route(self: &Arc<Self>, request: Request<'_>, body: &bytes::Bytes) -> Routed {
        if !self.router.is_costly(&request) {
            return self.route_here(request);
        }
        let turn = COSTLY_ROUTES.acquire().await;
        let (config, headers, body) = (self.clone(), request.headers.clone(), body.clone());
        let (target, sender) = (request.target.to_owned(), request.sender.to_owned());
        let routing = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            config.route_here(Request { headers: &headers, target: &target, sender: &sender, body: &body })
        });
        // A failure must not pass for "matches nothing".
        routing.await.expect("routing does not panic")
    }

    fn route_here(&self, request: Request<'_>) -> Routed {
        let fields = self.router.fields(request);
        let idempotency_key = fields.idempotency_key().map(String::from);
        if self.hold == Hold::On {
            return Routed { copies: Vec::new(), idempotency_key };
        }
        let routing = self.router.route(&fields);
        routing.errors.iter().for_each(|&at| metrics::filter_error(self.routed[at].config.id.as_str()));
        let copies = routing.matches.iter().map(|found| (self.routed[found.destination].clone(), found.key)).collect();
        Routed { copies, idempotency_key }
    }
}
