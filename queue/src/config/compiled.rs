//! The published config, compiled for one pod.

use std::sync::Arc;

use waystation_crds::Invalid;
use waystation_crds::config::{DestinationConfig, Settings};

use super::route::{Incoming, MessageRouter, Wanted};
use crate::{Credentials, Entry, Envelope, Hold, Nats, Queues, Role, SealingKey, SenderSecrets, Snapshot, metrics};

const LOCKED: &str = "this pod's sealing key is missing or is not the operator's: check --key-dir";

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
    router: MessageRouter,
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
            router: MessageRouter::new(&settings, routed.iter().map(|target| target.config.clone()).collect()),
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

    /// Finds a new message's idempotency key and, unless everything is being held, its destinations.
    pub async fn route(&self, message: Incoming<'_>) -> Routed {
        let wanted = if self.hold == Hold::On { Wanted::IdempotencyKey } else { Wanted::Everything };
        let decision = self.router.route(message, wanted).await;
        for failure in &decision.failures {
            metrics::filter_error(self.routed[failure.destination].config.id.as_str());
        }
        let copies = decision.matches.iter().map(|&(position, key)| (self.routed[position].clone(), key)).collect();
        Routed { copies, idempotency_key: decision.idempotency_key }
    }

    /// Finds the destinations of a held message.
    pub async fn route_held(&self, envelope: &Envelope) -> Routed {
        let headers = envelope.headers();
        let body = envelope.body();
        self.route(Incoming { headers: &headers, target: envelope.target(), sender: envelope.sender(), body: &body })
            .await
    }
}
