//! Keeps a pod on the published config, and knows the oldest one that the pod still writes by.

use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};
use tracing::{info, warn};
use waystation_jetstream::{Cause, Error, Nats};
use waystation_message::timing::CONFIRMED_FOR;
use waystation_message::{ENDPOINT, Position, Role};
use waystation_queue::{allow_compression, config_bucket};
use waystation_telemetry::metrics;

use crate::config::compiled::Config;
use crate::config::error::ConfigError;
use crate::config::seal::SealingKey;
use crate::config::snapshot::Snapshot;
use crate::trouble::Troubles;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(200);

/// The right to write to queues by one config. While it lives, the operator neither says `Ready` of a later
/// config nor deletes a stream, so it should be held only for one write.
#[derive(Clone)]
pub struct ConfigGuard(Arc<InUse>);

/// The follower watches this, and not the config, so that only a guard can hold the operator up.
struct InUse(Arc<Config>);

impl std::ops::Deref for ConfigGuard {
    type Target = Config;

    fn deref(&self) -> &Config {
        &self.0.0
    }
}

pub(crate) struct ConfigFollower {
    nats: Nats,
    role: Role,
    key_dir: PathBuf,
    troubles: Troubles,
    /// The latest config, confirmed or not.
    pub latest: watch::Sender<Option<Arc<Config>>>,
    /// It is notified when a new config is in force.
    pub changed: Notify,
    confirm_now: Notify,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    current: Option<ConfigGuard>,
    /// The configs that have been replaced, for as long as a guard on them lives.
    replaced: Vec<Weak<InUse>>,
    last_heartbeat: Option<Instant>,
    confirmed_until: Option<Instant>,
}

/// Which configs a pod acts on.
pub(crate) struct Uptake {
    /// The generation of the oldest.
    pub generation: u64,
    /// A write by a replaced config is still under way.
    pub is_changing: bool,
}

impl ConfigFollower {
    pub(crate) fn new(nats: Nats, role: Role, key_dir: PathBuf, troubles: Troubles) -> Self {
        Self {
            nats,
            role,
            key_dir,
            troubles,
            latest: watch::Sender::new(None),
            changed: Notify::new(),
            confirm_now: Notify::new(),
            state: Mutex::default(),
        }
    }

    /// The config, if it was confirmed lately.
    pub(crate) fn confirmed(&self) -> Option<ConfigGuard> {
        let state = self.state.lock();
        state.current.clone().filter(|_| state.confirmed_until.is_some_and(|until| Instant::now() < until))
    }

    pub(crate) fn uptake(&self) -> Uptake {
        let mut state = self.state.lock();
        state.replaced.retain(|in_use| in_use.strong_count() > 0);
        let guards = state.replaced.iter().filter_map(Weak::upgrade).map(ConfigGuard).chain(state.current.clone());
        let generation = guards.map(|config| config.generation).min().unwrap_or(0);
        Uptake { generation, is_changing: !state.replaced.is_empty() }
    }

    /// Notes that a heartbeat that began at `started` has been stored.
    pub(crate) fn heartbeat_stored(&self, started: Instant) {
        let mut state = self.state.lock();
        state.last_heartbeat = Some(started);
        if state.confirmed_until.is_none_or(|until| until < started + CONFIRMED_FOR / 2) {
            self.confirm_now.notify_one();
        }
    }

    /// Withdraws the config, because the pod has told the operator that it is gone.
    pub(crate) fn withdraw(&self) {
        *self.state.lock() = State::default();
    }

    pub(crate) async fn follow(self: Arc<Self>) {
        let mut nudges = loop {
            match config_bucket(&self.nats).nudges().await {
                Ok(nudges) => break nudges,
                Err(_) => sleep(PAUSE_AFTER_FAILURE).await,
            }
        };
        let mut loaded = None;
        let mut last_error = None;
        loop {
            // The heartbeat comes first. Then either the operator sees this pod, or this pod sees the latest config.
            let heartbeat = self.state.lock().last_heartbeat;
            let pause = match self.refresh(&mut loaded).await {
                Ok(config) => {
                    self.state.lock().confirmed_until = heartbeat.map(|started| started + CONFIRMED_FOR);
                    last_error = None;
                    CHECK_INTERVAL.min(config.settings.tuning.scan_interval)
                }
                Err(error) => {
                    if last_error.as_ref() != Some(&error) {
                        log_failure(&error);
                    }
                    last_error = Some(error);
                    PAUSE_AFTER_FAILURE
                }
            };
            tokio::select! {
                () = sleep(pause) => {}
                () = nudges.next() => {}
                () = self.confirm_now.notified() => {}
            }
        }
    }

    /// Puts the published config in force, and returns it. `loaded` is where the bucket stood at the last load.
    async fn refresh(&self, loaded: &mut Option<Position>) -> Result<Arc<Config>, ConfigError> {
        let last_write = config_bucket(&self.nats).stream.info().await?.last();
        let current = self.latest.borrow().clone();
        // A locked config is compiled again each time, since the key may have been mounted since.
        if let Some(config) = current.as_ref().filter(|config| *loaded == Some(last_write) && !config.locked) {
            return Ok(config.clone());
        }
        let (snapshot, _) = Snapshot::load(&self.nats).await?.ok_or(Error::NoMessage)?;
        let key = SealingKey::read(&self.key_dir, self.role).ok();
        let config = Config::compile(&self.nats, &snapshot, self.role, key.as_ref(), self.troubles.clone());
        let config = Arc::new(config.map_err(|invalid| ConfigError::Invalid(Cause::new(invalid)))?);
        allow_compression(&self.nats, snapshot.compresses);
        *loaded = Some(last_write);
        let is_same = |old: &Arc<Config>| old.generation == config.generation && old.locked == config.locked;
        if !current.as_ref().is_some_and(is_same) {
            self.put_in_force(current.as_deref(), config.clone());
        }
        Ok(config)
    }

    fn put_in_force(&self, old: Option<&Config>, config: Arc<Config>) {
        info!(generation = config.generation, destinations = config.targets.len(), "config in force");
        if config.locked {
            let folder = self.key_dir.display();
            warn!(%folder, "cannot open credentials: the sealing key is missing or is not the operator's");
        }
        if let Some(cause) = &config.not_understood {
            warn!(cause, "this pod does not understand the settings, so it accepts and sends nothing");
        }
        for target in &config.targets {
            if let Some(part) = &target.entry.not_understood {
                let destination = target.config.id.as_str();
                warn!(
                    destination,
                    cause = part.cause,
                    "this pod does not understand a destination, and only queues for it"
                );
            }
        }

        self.troubles.keep_missed_of(&config.queueless);
        let old_labels = old.map(Config::metric_labels).unwrap_or_default();
        let new_labels = config.metric_labels();
        for gone in old_labels.difference(&new_labels) {
            metrics::forget(gone);
        }
        metrics::introduce(ENDPOINT);

        let mut state = self.state.lock();
        let replaced = state.current.replace(ConfigGuard(Arc::new(InUse(config.clone()))));
        state.replaced.extend(replaced.map(|guard| Arc::downgrade(&guard.0)));
        drop(state);
        self.latest.send_replace(Some(config.clone()));
        self.changed.notify_one();
    }
}

fn log_failure(error: &ConfigError) {
    match error {
        // The connection logs its own state.
        ConfigError::Nats(Error::Disconnected) => {}
        ConfigError::Nats(Error::NoStream | Error::NoMessage) => {
            info!("waiting for the operator to publish the config");
        }
        error => warn!(%error, "cannot confirm the config"),
    }
}
