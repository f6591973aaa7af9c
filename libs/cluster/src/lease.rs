//! A pod's heartbeat. For a dispatcher it is also the lease under which it owns destinations.
//!
//! Each heartbeat replaces the last by a compare-and-set. So once another pod has revoked the lease, it cannot be
//! renewed, and the pod has to join again under a new id.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;
use waystation_crds::config::Settings;
use waystation_jetstream::{Bucket, Error, NO_REVISION, Nats, encode};
use waystation_message::Role;
use waystation_message::timing::PRESENCE;
use waystation_queue::state_bucket;

use crate::config_follower::ConfigFollower;
use crate::presence::{LEVEL, Presence};

const INTERVAL: Duration = Duration::from_secs(1);
/// The pause after a failed heartbeat, or while a write by an old config is under way.
const SOON: Duration = Duration::from_millis(100);
/// Most writes by an old config end within this time.
const AT_ONCE: Duration = Duration::from_millis(10);

/// The right to act on the queues claimed under one pod id.
#[derive(Clone)]
pub struct Lease {
    heartbeat: Arc<Heartbeat>,
    id: Arc<str>,
}

impl Lease {
    /// The pod id, which is stored as the owner of each claimed destination.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Turns false well before any other pod may take over.
    pub fn is_held(&self) -> bool {
        let state = self.heartbeat.state.lock();
        Arc::ptr_eq(&state.id, &self.id) && state.held_until.is_some_and(|until| Instant::now() < until)
    }
}

pub(crate) struct Heartbeat {
    bucket: Bucket,
    role: Role,
    name: String,
    follower: Arc<ConfigFollower>,
    state: Mutex<State>,
    beat_now: Notify,
}

#[derive(Default)]
struct State {
    /// Changes when the lease has been revoked, and with it all that the pod owned.
    id: Arc<str>,
    held_until: Option<Instant>,
    leaving: bool,
}

fn new_id() -> Arc<str> {
    uuid::Uuid::new_v4().simple().to_string().into()
}

impl Heartbeat {
    pub(crate) fn new(nats: &Nats, role: Role, name: String, follower: Arc<ConfigFollower>) -> Self {
        let state = Mutex::new(State { id: new_id(), ..State::default() });
        Self { bucket: state_bucket(nats), role, name, follower, state, beat_now: Notify::new() }
    }

    pub(crate) fn lease(self: &Arc<Self>) -> Lease {
        Lease { heartbeat: self.clone(), id: self.state.lock().id.clone() }
    }

    pub(crate) fn announce_leaving(&self) {
        self.state.lock().leaving = true;
        self.beat_now.notify_one();
    }

    /// Ends the lease. [`Self::keep_beating`] must have been stopped.
    pub(crate) async fn end(&self) {
        let id = std::mem::take(&mut *self.state.lock()).id;
        if self.bucket.put(&format!("pod.{id}"), Bytes::new(), None).await.is_ok() {
            self.bucket.nudge().await;
            _ = timeout(SOON, self.bucket.stream.nats.transport().flush()).await;
        }
    }

    pub(crate) async fn keep_beating(self: Arc<Self>) {
        let mut revision = NO_REVISION;
        let mut announced = None;
        loop {
            let uptake = self.follower.uptake();
            let presence = self.presence(uptake.generation);
            let usual = INTERVAL.min(Duration::from_millis(presence.lease_millis / 5));
            let pause = match self.beat(&presence, &mut revision).await {
                Ok(()) if announced.as_ref() != Some(&presence) => {
                    announced = Some(presence);
                    self.bucket.nudge().await;
                    if uptake.is_changing { AT_ONCE } else { usual }
                }
                Ok(()) if !uptake.is_changing => usual,
                _ => SOON,
            };
            tokio::select! {
                () = sleep(pause) => {}
                () = self.beat_now.notified() => {}
                () = self.follower.changed.notified() => {}
            }
        }
    }

    fn presence(&self, generation: u64) -> Presence {
        let lease = match (self.role, &*self.follower.latest.borrow()) {
            (Role::Ingest, _) => PRESENCE,
            (Role::Dispatcher, Some(config)) => config.settings.restart_period,
            (Role::Dispatcher, None) => Settings::default().restart_period,
        };
        Presence {
            role: self.role,
            name: self.name.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            level: LEVEL,
            generation,
            lease_millis: lease.as_millis() as u64,
            leaving: self.state.lock().leaving,
            age: Duration::ZERO,
        }
    }

    async fn beat(&self, presence: &Presence, revision: &mut u64) -> Result<(), Error> {
        let started = Instant::now();
        // The pod stops acting after four fifths of its lease, which leaves the rest for its requests to be dropped.
        let until = started + Duration::from_millis(presence.lease_millis * 4 / 5);
        let key = {
            // A shortened lease may be stored even if no answer comes.
            let mut state = self.state.lock();
            state.held_until = state.held_until.map(|held| held.min(until));
            format!("pod.{}", state.id)
        };
        let stored = self.bucket.put(&key, encode(presence), Some(*revision)).await;
        if stored == Err(Error::Conflict) {
            *revision = self.recover(&key).await?;
        }
        *revision = stored?;
        self.state.lock().held_until = Some(until);
        self.follower.heartbeat_stored(started);
        Ok(())
    }

    /// Finds the revision to expect after a conflict. Either an unanswered heartbeat was stored after all, or another
    /// pod has revoked the lease.
    async fn recover(&self, key: &str) -> Result<u64, Error> {
        if let Some(slot) = self.bucket.get(key).await?.filter(|slot| !slot.value.is_empty()) {
            return Ok(slot.position.sequence);
        }
        warn!("this pod was silent for too long, and joins again as a new one");
        let mut state = self.state.lock();
        state.id = new_id();
        state.held_until = None;
        Ok(NO_REVISION)
    }
}
