//! A pod's place in the hub: it follows the published config, says which one it runs, and holds a lease.

use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};
use waystation_crds::config::Settings;

use crate::cluster::cluster_state::encode;
use crate::jetstream::key_value::{Bucket, nudged};
use crate::{Config, Error, Nats, Position, Presence, Role, SealingKey, Snapshot, metrics};

/// A pod that has been silent for this long writes to no queue, so the operator need not wait for it.
pub const PRESENCE: Duration = Duration::from_secs(12);

/// How long a pod acts on a config that it cannot confirm. The rest of [`PRESENCE`] is for writes under way.
const CONFIRMED_FOR: Duration = Duration::from_secs(8);

const BEAT: Duration = Duration::from_secs(1);
const SOON: Duration = Duration::from_millis(100);

pub struct Member {
    shared: Arc<Shared>,
    tasks: Mutex<Vec<AbortOnDropHandle<()>>>,
}

struct Shared {
    nats: Nats,
    role: Role,
    name: String,
    key_dir: PathBuf,
    config: watch::Sender<Option<Arc<Config>>>,
    state: Mutex<State>,
    beat_now: Notify,
    confirm_now: Notify,
}

#[derive(Default)]
struct State {
    /// Changes when the lease has been revoked, and with it all that the pod owned.
    id: Arc<str>,
    held_until: Option<Instant>,
    last_beat: Option<Instant>,
    confirmed_until: Option<Instant>,
    leaving: bool,
    /// Replaced configs, for as long as a request still uses them.
    outgoing: Vec<Weak<Config>>,
}

/// The right to write to queues by one config. While it lives, the operator neither says `Ready` of a later
/// config nor deletes a stream, so it should be held only for one write.
#[derive(Clone)]
pub struct ConfigGuard(Arc<Config>);

impl std::ops::Deref for ConfigGuard {
    type Target = Config;

    fn deref(&self) -> &Config {
        &self.0
    }
}

/// The right to act on the queues claimed under one pod id.
#[derive(Clone)]
pub struct Lease {
    shared: Arc<Shared>,
    id: Arc<str>,
}

impl Lease {
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Turns false well before any other pod may take over.
    pub fn is_held(&self) -> bool {
        let state = self.shared.state.lock();
        Arc::ptr_eq(&state.id, &self.id) && state.held_until.is_some_and(|until| Instant::now() < until)
    }
}

impl Member {
    pub fn join(nats: Nats, role: Role, name: String, key_dir: PathBuf) -> Self {
        let state = Mutex::new(State { id: new_id(), ..State::default() });
        let (config, beat_now, confirm_now) = (watch::Sender::new(None), Notify::new(), Notify::new());
        let shared = Arc::new(Shared { nats, role, name, key_dir, config, state, beat_now, confirm_now });
        let tasks = [tokio::spawn(shared.clone().keep_beating()), tokio::spawn(shared.clone().follow_config())];
        Self { shared, tasks: Mutex::new(tasks.map(AbortOnDropHandle::new).into()) }
    }

    pub fn nats(&self) -> &Nats {
        &self.shared.nats
    }

    /// The config, if it was confirmed lately. Hold it only while writing by it: the operator waits for that.
    pub fn confirmed_config(&self) -> Option<ConfigGuard> {
        let confirmed = self.shared.state.lock().confirmed_until.is_some_and(|until| Instant::now() < until);
        confirmed.then(|| self.shared.config.borrow().clone())?.map(ConfigGuard)
    }

    /// The latest config, confirmed or not.
    pub fn configs(&self) -> watch::Receiver<Option<Arc<Config>>> {
        self.shared.config.subscribe()
    }

    pub fn is_ready(&self) -> bool {
        self.shared.nats.is_connected() && self.confirmed_config().is_some()
    }

    pub fn lease(&self) -> Lease {
        Lease { shared: self.shared.clone(), id: self.shared.state.lock().id.clone() }
    }

    /// Tells the other pods to leave this one out when they spread the queues.
    pub fn announce_leaving(&self) {
        self.shared.state.lock().leaving = true;
        self.shared.beat_now.notify_one();
    }

    /// Ends the lease, so that nobody waits for it.
    pub async fn leave(&self) {
        self.tasks.lock().clear();
        let (bucket, id) = (Bucket::state(&self.shared.nats), std::mem::take(&mut *self.shared.state.lock()).id);
        if bucket.put(&format!("pod.{id}"), Bytes::new(), None).await.is_ok() {
            bucket.nudge().await;
            _ = tokio::time::timeout(SOON, self.shared.nats.client().flush()).await;
        }
    }
}

fn new_id() -> Arc<str> {
    uuid::Uuid::new_v4().simple().to_string().into()
}

impl Shared {
    /// What to say now, and whether that is about to change.
    fn presence(&self) -> (Presence, bool) {
        let config = self.config.borrow().clone();
        let lease = match (self.role, &config) {
            (Role::Ingest, _) => PRESENCE,
            (Role::Dispatcher, Some(config)) => config.settings.restart_period,
            (Role::Dispatcher, None) => Settings::default().restart_period,
        };
        let mut state = self.state.lock();
        state.outgoing.retain(|config| config.strong_count() > 0);
        let in_use = state.outgoing.iter().filter_map(Weak::upgrade).chain(config);
        let generation = in_use.map(|config| config.generation).min().unwrap_or(0);
        let (role, name, lease_millis) = (self.role, self.name.clone(), lease.as_millis() as u64);
        (
            Presence { role, name, generation, lease_millis, leaving: state.leaving, age: Duration::ZERO },
            !state.outgoing.is_empty(),
        )
    }

    async fn keep_beating(self: Arc<Self>) {
        let bucket = Bucket::state(&self.nats);
        let (mut revision, mut said) = (0, None);
        loop {
            let (presence, changing) = self.presence();
            let usual = BEAT.min(Duration::from_millis(presence.lease_millis / 5));
            let pause = match self.beat(&bucket, &presence, &mut revision).await {
                Ok(()) if said.as_ref() != Some(&presence) => {
                    said = Some(presence);
                    bucket.nudge().await;
                    if changing { SOON / 10 } else { usual }
                }
                Ok(()) if !changing => usual,
                _ => SOON,
            };
            tokio::select! { () = sleep(pause) => {}, () = self.beat_now.notified() => {} }
        }
    }

    async fn beat(&self, bucket: &Bucket, presence: &Presence, revision: &mut u64) -> Result<(), Error> {
        let started = Instant::now();
        let until = started + Duration::from_millis(presence.lease_millis * 4 / 5);
        let key = {
            // A shortened lease may be stored even if no answer comes.
            let mut state = self.state.lock();
            state.held_until = state.held_until.map(|held| held.min(until));
            format!("pod.{}", state.id)
        };
        let stored = bucket.put(&key, encode(presence), Some(*revision)).await;
        if stored == Err(Error::Conflict) {
            // Either an unanswered beat was stored after all, or another pod has revoked the lease.
            *revision =
                bucket.get(&key).await?.filter(|slot| !slot.value.is_empty()).map_or(0, |slot| slot.position.sequence);
            if *revision == 0 {
                warn!("this pod was silent for too long, and joins again as a new one");
                let mut state = self.state.lock();
                (state.id, state.held_until) = (new_id(), None);
            }
        }
        *revision = stored?;
        let mut state = self.state.lock();
        (state.held_until, state.last_beat) = (Some(until), Some(started));
        if state.confirmed_until.is_none_or(|until| until < started + CONFIRMED_FOR / 2) {
            self.confirm_now.notify_one();
        }
        Ok(())
    }

    async fn follow_config(self: Arc<Self>) {
        let bucket = Bucket::config(&self.nats);
        let mut nudges = loop {
            match bucket.nudges().await {
                Ok(nudges) => break nudges,
                Err(_) => sleep(SOON).await,
            }
        };
        let (mut seen, mut complaint) = (None, None);
        loop {
            // The beat comes first. Then either the operator sees this pod, or this pod sees the latest config.
            let beat = self.state.lock().last_beat;
            let pause = match self.refresh(&bucket, &mut seen).await {
                Ok(scan_interval) => {
                    self.state.lock().confirmed_until = beat.map(|beat| beat + CONFIRMED_FOR);
                    complaint = None;
                    BEAT.min(scan_interval)
                }
                Err(error) => {
                    match &error {
                        _ if complaint.as_ref() == Some(&error) => {}
                        Error::Disconnected => {}
                        Error::NoStream | Error::NoMessage => info!("waiting for the operator to publish the config"),
                        error => warn!(%error, "cannot confirm the config"),
                    }
                    complaint = Some(error);
                    SOON * 2
                }
            };
            tokio::select! { () = sleep(pause) => {}, () = nudged(&mut nudges) => {}, () = self.confirm_now.notified() => {} }
        }
    }

    /// Puts the published config in force, and returns its scan interval.
    async fn refresh(&self, bucket: &Bucket, seen: &mut Option<Position>) -> Result<Duration, Error> {
        let last = bucket.stream.info().await?.last();
        let current = self.config.borrow().clone();
        if let Some(config) = current.as_ref().filter(|config| *seen == Some(last) && !config.locked) {
            return Ok(config.settings.tuning.scan_interval);
        }
        let (snapshot, _) = Snapshot::load(&self.nats).await?.ok_or(Error::NoMessage)?;
        let key = SealingKey::read(&self.key_dir, self.role).ok();
        let config =
            Arc::new(Config::compile(&self.nats, &snapshot, self.role, key.as_ref()).map_err(Error::unexpected)?);
        let scan_interval = config.settings.tuning.scan_interval;
        *seen = Some(last);
        if current.as_ref().is_none_or(|old| (old.generation, old.locked) != (config.generation, config.locked)) {
            info!(generation = config.generation, destinations = config.targets.len(), "config in force");
            if config.locked {
                warn!(folder = %self.key_dir.display(), "cannot open credentials: the sealing key is missing or is not the operator's");
            }
            metrics::follow(current.as_deref(), &config);
            self.state.lock().outgoing.extend(current.as_ref().map(Arc::downgrade));
            self.config.send_replace(Some(config));
            self.beat_now.notify_one();
        }
        Ok(scan_interval)
    }
}
