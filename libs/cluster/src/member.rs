//! A pod's place in the hub: it follows the published config, holds a lease, and reports its troubles.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use waystation_history::Recorder;
use waystation_jetstream::Nats;
use waystation_message::Role;

use super::trouble;
use crate::activity::Activity;
use crate::config::compiled::Config;
use crate::config_follower::{ConfigFollower, ConfigGuard};
use crate::lease::{Heartbeat, Lease};
use crate::trouble::{Bulletin, Kind, Sighting, Troubles};

const BULLETIN_INTERVAL: Duration = Duration::from_secs(1);

/// The most destinations that one bulletin names as not understood.
const MAX_NOT_UNDERSTOOD: usize = 100;

/// An ingest or dispatcher pod, as the rest of the hub knows it.
pub struct Member {
    nats: Nats,
    follower: Arc<ConfigFollower>,
    heartbeat: Arc<Heartbeat>,
    troubles: Troubles,
    activity: Activity,
    history: Recorder,
    tasks: Mutex<Vec<AbortOnDropHandle<()>>>,
}

impl Member {
    /// Starts the pod's heartbeat, and starts to follow the config. `key_dir` has the role's sealing key.
    pub fn join(nats: Nats, role: Role, name: String, key_dir: PathBuf) -> Self {
        let troubles = Troubles::default();
        let activity = Activity::default();
        let follower = Arc::new(ConfigFollower::new(nats.clone(), role, key_dir, troubles.clone()));
        let heartbeat = Arc::new(Heartbeat::new(&nats, role, name.clone(), follower.clone()));
        let history = recorder(&nats, &follower, troubles.clone());
        let tasks = [
            tokio::spawn(heartbeat.clone().keep_beating()),
            tokio::spawn(follower.clone().follow()),
            tokio::spawn(send_bulletins(nats.clone(), name, troubles.clone(), follower.clone())),
            tokio::spawn(send_activity(nats.clone(), activity.clone())),
            tokio::spawn(history.clone().keep_writing()),
        ];
        Self {
            nats,
            follower,
            heartbeat,
            troubles,
            activity,
            history,
            tasks: Mutex::new(tasks.map(AbortOnDropHandle::new).into()),
        }
    }

    /// The pod's connection.
    pub fn nats(&self) -> &Nats {
        &self.nats
    }

    /// Where the pod notes what goes wrong.
    pub fn troubles(&self) -> &Troubles {
        &self.troubles
    }

    /// Where the pod notes its attempts.
    pub fn activity(&self) -> &Activity {
        &self.activity
    }

    /// Where the pod records what happens to messages.
    pub fn history(&self) -> &Recorder {
        &self.history
    }

    /// The config, if it was confirmed lately. Hold it only while writing by it: the operator waits for that.
    pub fn confirmed_config(&self) -> Option<ConfigGuard> {
        self.follower.confirmed()
    }

    /// The latest config, confirmed or not. Holding one gives no right to store new copies by it.
    pub fn configs(&self) -> watch::Receiver<Option<Arc<Config>>> {
        self.follower.latest.subscribe()
    }

    /// Whether the pod can do its work now.
    pub fn is_ready(&self) -> bool {
        self.nats.is_connected() && self.confirmed_config().is_some()
    }

    /// Whether the pod's background tasks all run. One ends only by a panic, and then only a restart helps.
    pub fn is_alive(&self) -> bool {
        !self.tasks.lock().iter().any(AbortOnDropHandle::is_finished)
    }

    /// The pod's lease under its current id.
    pub fn lease(&self) -> Lease {
        self.heartbeat.lease()
    }

    /// Tells the other pods to leave this one out when they spread the queues.
    pub fn announce_leaving(&self) {
        self.heartbeat.announce_leaving();
    }

    /// Writes what history still lacks, and ends the lease so that nobody waits for it.
    pub async fn leave(&self) {
        self.history.finish().await;
        self.tasks.lock().clear();
        self.follower.withdraw();
        self.activity.broadcast(&self.nats).await;
        self.heartbeat.end().await;
    }
}

/// A recorder that follows the pod's config, and has its failures shown in status.
fn recorder(nats: &Nats, follower: &ConfigFollower, troubles: Troubles) -> Recorder {
    let configs = follower.latest.subscribe();
    let is_on = move || configs.borrow().as_ref().is_some_and(|config| config.settings.history.is_on());
    Recorder::new(nats, is_on, move |cause| troubles.note(Kind::Unrecorded, "", cause))
}

async fn send_activity(nats: Nats, activity: Activity) {
    loop {
        tokio::time::sleep(BULLETIN_INTERVAL).await;
        activity.broadcast(&nats).await;
    }
}

async fn send_bulletins(nats: Nats, pod: String, troubles: Troubles, follower: Arc<ConfigFollower>) {
    let mut bulletin = Bulletin { source: uuid::Uuid::new_v4().to_string(), pod, sightings: Vec::new() };
    loop {
        tokio::time::sleep(BULLETIN_INTERVAL).await;
        let had_trouble = !bulletin.sightings.is_empty();
        bulletin.sightings = troubles.recent();
        bulletin.sightings.extend(trouble::refusals(&nats));
        bulletin.sightings.extend(follower.latest.borrow().as_deref().map(not_understood).unwrap_or_default());
        // One empty bulletin says that the trouble is over.
        if had_trouble || !bulletin.sightings.is_empty() {
            bulletin.broadcast(&nats).await;
        }
    }
}

fn not_understood(config: &Config) -> Vec<Sighting> {
    let settings = config.not_understood.iter().map(|cause| ("", cause));
    let destinations = config
        .targets
        .iter()
        .filter_map(|target| target.entry.not_understood.as_ref().map(|part| (target.config.id.as_str(), &part.cause)));
    let sighting = |(subject, cause): (&str, &String)| Sighting {
        kind: Kind::NotUnderstood,
        subject: subject.into(),
        detail: waystation_crds::text::clip(cause, 300).into(),
        count: 1,
        series: 0,
        age: Duration::ZERO,
        lasted: Duration::ZERO,
    };
    settings.chain(destinations).take(MAX_NOT_UNDERSTOOD).map(sighting).collect()
}

#[cfg(test)]
mod tests {
    use waystation_jetstream::NatsOptions;

    use super::*;

    #[tokio::test]
    async fn a_pod_whose_heartbeat_has_died_is_not_alive() {
        let closed_port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let options = NatsOptions { url: format!("nats://{closed_port}"), ..NatsOptions::default() };
        let nats = Nats::connect(&options, "test").await.unwrap();
        let member = Member::join(nats, Role::Ingest, "pod".into(), PathBuf::new());
        assert!(member.is_alive());
        member.tasks.lock()[0].abort();
        tokio::task::yield_now().await;
        assert!(!member.is_alive());
    }
}
