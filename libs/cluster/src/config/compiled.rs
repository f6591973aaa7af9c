//! The published config, compiled for one pod.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use waystation_crds::Invalid;
use waystation_crds::config::{KeySource, Sender, Settings, router};
use waystation_jetstream::Nats;
use waystation_jwt::KeySet;
use waystation_message::{ENDPOINT, Envelope, Role};
use waystation_routing::{Busy, Decision, Incoming, Match, MessageRouter, Standing, Wanted};
use waystation_telemetry::metrics::Dropped;

use super::credentials::SenderSecrets;
use super::entry::Entry;
use super::routed::Routed;
use super::seal::SealingKey;
use super::snapshot::{Hold, Snapshot};
use super::target::{Compiler, Destined, Target};
use crate::trouble::Troubles;

/// The config that a pod runs by.
pub struct Config {
    /// Grows with each change.
    pub generation: u64,
    /// The settings, with their defaults filled in.
    pub settings: Arc<Settings>,
    /// The hub's name in `Via`.
    pub hub_name: String,
    /// Why ingest must refuse every message, if it must.
    pub closed: Option<String>,
    /// Whether new messages are held.
    pub hold: Hold,
    /// Every destination, the draining ones too.
    pub targets: Vec<Arc<Target>>,
    /// The same, by the hash of their queues.
    by_hash: HashMap<String, Arc<Target>>,
    /// The senders' keys. A dispatcher pod has none.
    pub senders: SenderSecrets,
    /// The issuers' keys that are among those.
    pub key_sets: HashMap<KeySource, KeySet>,
    /// Something that this pod needs could not be unsealed.
    pub(crate) locked: bool,
    /// Why this pod cannot read the settings, if it cannot.
    pub(crate) not_understood: Option<String>,
    /// It has a route for each of `routed`, and then one for each of `queueless`.
    router: MessageRouter,
    routed: Vec<Arc<Target>>,
    /// The ids of the Destinations that have no queues.
    pub(crate) queueless: Vec<Arc<str>>,
}

impl Config {
    pub(crate) fn compile(
        nats: &Nats,
        snapshot: &Snapshot,
        role: Role,
        key: Option<&SealingKey>,
        troubles: Troubles,
    ) -> Result<Self, Invalid> {
        let compiled = snapshot.compile_settings();
        let not_understood = snapshot.not_understood.clone().or(compiled.as_ref().err().map(Invalid::to_string));
        let settings = Arc::new(compiled.unwrap_or_default());
        let needs_upgrade = |cause| format!("this pod does not understand the settings, and needs an upgrade: {cause}");
        let closed = not_understood.as_ref().map(needs_upgrade).or(snapshot.closed.clone());
        let compiler = Compiler { nats, role, key, settings: settings.clone(), troubles, closed: closed.as_deref() };
        let mut targets = Vec::new();
        for entry in &snapshot.destinations {
            targets.push(Arc::new(compiler.target(entry)?));
        }

        let routed: Vec<_> = targets.iter().filter(|target| !target.entry.draining).cloned().collect();
        let mut routes: Vec<_> = routed.iter().map(|target| target.config.clone()).collect();
        let mut queueless = Vec::new();
        for destination in &snapshot.queueless {
            if let Some(config) = destination.compile(&settings) {
                routes.push(Arc::new(config));
                queueless.push(destination.id.as_str().into());
            }
        }

        let senders = match &snapshot.senders {
            Some(sealed) if role == Role::Ingest => key.and_then(|key| key.open(Snapshot::SENDERS, sealed)),
            _ => Some(SenderSecrets::new()),
        };
        let key_set = |source: &KeySource| {
            let published = senders.as_ref()?.get(&source.to_string())?.first()?;
            Some((source.clone(), KeySet::from_bytes(published).ok()?))
        };
        let sources = HashSet::<_>::from_iter(settings.senders.iter().filter_map(Sender::key_source));
        Ok(Self {
            key_sets: sources.into_iter().filter_map(key_set).collect(),
            generation: snapshot.generation,
            hub_name: settings.hub_name.clone().unwrap_or_else(|| snapshot.generated_name.clone()),
            // Routing by settings that are not the user's could send a held message to the wrong destinations.
            hold: if closed.is_some() { Hold::On } else { snapshot.hold },
            closed,
            locked: senders.is_none() || targets.iter().any(|target| target.is_locked()),
            senders: senders.unwrap_or_default(),
            router: router(&settings, &routes).into(),
            settings,
            by_hash: targets.iter().map(|target| (target.queues.hash().into(), target.clone())).collect(),
            targets,
            not_understood,
            routed,
            queueless,
        })
    }

    /// The published config as if it had only these destinations, and no credentials. It routes as ingest does.
    pub fn with_only(nats: &Nats, snapshot: Snapshot, destinations: Vec<Entry>) -> Result<Self, Invalid> {
        let snapshot = Snapshot { destinations, queueless: Vec::new(), senders: None, ..snapshot };
        Self::compile(nats, &snapshot, Role::Ingest, None, Troubles::default())
    }

    /// The destination whose queues have this hash.
    pub fn target_by_hash(&self, hash: &str) -> Option<&Arc<Target>> {
        self.by_hash.get(hash)
    }

    /// The destinations that get new messages.
    pub fn routed(&self) -> &[Arc<Target>] {
        &self.routed
    }

    /// Every value that the label `destination` takes under this config.
    pub(crate) fn metric_labels(&self) -> HashSet<&str> {
        let with_queues = self.targets.iter().map(|target| target.config.id.as_str());
        with_queues.chain(self.queueless.iter().map(|id| &**id)).chain([ENDPOINT]).collect()
    }

    /// The body limit in force: the settings', or less if the largest message would not fit in NATS or in history.
    pub fn body_limit(settings: &Settings, nats: &Nats) -> u64 {
        let allowed = settings.max_body_size.min(settings.history.largest_body().unwrap_or(u64::MAX));
        allowed.min((nats.max_payload() as u64).saturating_sub(Envelope::OVERHEAD))
    }

    /// Finds a new message's idempotency key and, unless everything is being held, its destinations.
    pub async fn route(&self, message: Incoming<'_>) -> Result<Routed, Busy> {
        let wanted = if self.hold == Hold::On { Wanted::IdempotencyKey } else { Wanted::Everything };
        Ok(self.resolve(self.router.route_unless_busy(message, wanted).await?))
    }

    /// Finds only a new message's idempotency key.
    pub async fn idempotency_key(&self, message: Incoming<'_>) -> Option<String> {
        self.router.route(message, Wanted::IdempotencyKey).await.idempotency_key
    }

    /// Finds the destinations of a stored message, or of one that the hub has made.
    pub async fn route_held(&self, envelope: &Envelope) -> Routed {
        let headers = envelope.headers();
        let body = envelope.body();
        let message = Incoming::stored(envelope, &headers, &body);
        self.resolve(self.router.route(message, Wanted::Everything).await)
    }

    /// Turns the router's positions into destinations, and reports the filters that failed.
    fn resolve(&self, decision: Decision) -> Routed {
        let mut routed =
            Routed { idempotency_key: decision.idempotency_key, fields: decision.fields, ..Routed::default() };
        for Match { destination: position, key, standing } in decision.matches {
            let Some(target) = self.routed.get(position) else {
                routed.missed.add(self.queueless[position - self.routed.len()].clone(), Dropped::NoQueue);
                continue;
            };
            if target.entry.disabled.is_some() {
                routed.missed.add(target.config.id.as_str().into(), Dropped::Disabled);
                continue;
            }
            let standing = if target.is_understood() { standing } else { Standing::Deferred };
            if let Standing::Undecided(error) = &standing {
                let cause = target.report(error);
                if !target.keeps_dead_letters() {
                    routed.missed.add(target.config.id.as_str().into(), Dropped::FilterFailed);
                    routed.failures.push((target.clone(), cause));
                    continue;
                }
            }
            routed.copies.push(Destined { target: target.clone(), key, standing });
        }
        routed
    }
}
