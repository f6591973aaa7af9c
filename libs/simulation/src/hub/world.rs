//! Time, and the step in which pods run, messages travel and the checks are made.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tempfile::TempDir;
use waystation_jetstream::Subscription;
use waystation_message::Queue;

use super::audit::Audit;
use super::log::Log;
use super::pod::{Pod, PodName, Service};
use super::receivers::Receivers;
use super::users::{Ended, Setup};
use crate::fake::{Fault, Network, Stream, Trap};

/// A step is this short while answers are coming. It is the resolution of tokio's timers.
const MIN_STEP: Duration = Duration::from_millis(1);
/// What a pod sends in the middle of a step leaves at its end, so no step is longer than this.
const MAX_STEP: Duration = Duration::from_millis(25);
/// How long anything may take. It outlasts the seven minutes for which a stream may stay closed.
const PATIENCE: Duration = Duration::from_mins(9);

/// A hub, with its NATS, its senders and its receivers.
pub(crate) struct World {
    pub now: Duration,
    pub network: Network,
    pub receivers: Receivers,
    pub audit: Audit,
    pub(super) pods: BTreeMap<PodName, Pod>,
    pub(super) folder: TempDir,
    /// The posts and the calls that have ended in this step.
    pub(super) ended: Arc<Mutex<Vec<Ended>>>,
    /// Each pod whose request has sprung a trap that has no fault of its own.
    pub caught: Vec<PodName>,
    latency: Duration,
    eavesdropper: Option<Subscription>,
    pub log: Log,
}

impl World {
    /// Starts the pods, and returns once every destination is ready.
    pub(crate) fn start(setup: &Setup) -> Self {
        let mut world = Self {
            now: Duration::ZERO,
            network: Network::default(),
            receivers: Receivers::new(),
            audit: Audit::new(setup),
            pods: BTreeMap::new(),
            folder: TempDir::new().unwrap(),
            ended: Arc::default(),
            caught: Vec::new(),
            latency: setup.latency,
            eavesdropper: None,
            log: Log::start(),
        };
        world.write_manifests(setup);
        for name in setup.pods() {
            world.start_pod(name);
        }
        world.wait_until_ready();
        world
    }

    /// Adds a line to the log.
    pub(crate) fn note(&mut self, line: impl Display) {
        self.log.note(self.now, line);
    }

    /// Lets every pod act on what it has got, carries the messages, and checks all that has happened.
    pub(crate) fn step(&mut self) {
        let has_delivered = self.network.exchange(self.now);
        self.audit.check_changes(&mut self.network.server);
        for (client, Trap { filter, fault, .. }) in self.network.take_sprung() {
            let Some((&name, _)) = self.pods.iter().find(|(_, pod)| pod.client == client) else { continue };
            self.note(format_args!("a request of {name} on {filter} meets the fault {fault:?}"));
            self.caught.extend((fault == Fault::None).then_some(name));
        }
        // Whoever has set the trap acts first, before the pod sees its answer.
        if !self.caught.is_empty() {
            return;
        }
        let next_arrival = self.network.next_arrival().unwrap_or(Duration::MAX);
        let longest = if has_delivered { MIN_STEP } else { MAX_STEP };
        self.run_pods(next_arrival.clamp(self.now + MIN_STEP, self.now + longest));
    }

    /// Lets the pods take up what has just been asked of them, so that all they send leaves at once.
    pub(super) fn run_pods_briefly(&mut self) {
        self.run_pods(self.now + MIN_STEP);
    }

    fn run_pods(&mut self, end: Duration) {
        for (name, pod) in &mut self.pods {
            pod.run(self.now, end);
            self.log.file(self.now, name);
        }
        self.now = end;
        for exchange in self.receivers.take_exchanges() {
            self.audit.check_delivery(&exchange, &self.network.server);
        }
        for ended in std::mem::take(&mut *self.ended.lock()) {
            self.audit.check_end(ended, self.now);
        }
    }

    pub(crate) fn run_for(&mut self, span: Duration) {
        let end = self.now + span;
        self.run_until("the time has passed", |world| world.now >= end);
    }

    /// Takes steps until the condition holds, and fails if it never does.
    #[track_caller]
    pub(crate) fn run_until(&mut self, what: &str, mut condition: impl FnMut(&mut Self) -> bool) {
        let deadline = self.now + PATIENCE;
        while !condition(self) {
            assert!(self.caught.is_empty(), "nobody has acted on a trap");
            assert!(self.now < deadline, "it never came true that {what}; the queues hold {:?}", self.audit.records());
            self.step();
        }
    }

    /// Runs until a request on `filter` has been carried out, after `skip` others. Its pod has not seen the answer.
    pub(crate) fn run_until_request(&mut self, filter: &str, skip: usize) -> PodName {
        self.network.set_trap(Trap { filter: filter.into(), skip, fault: Fault::None });
        self.run_until(&format!("a request on {filter} is made"), |world| !world.caught.is_empty());
        self.caught.remove(0)
    }

    pub(crate) fn is_running(&self, name: PodName) -> bool {
        self.pods.get(&name).is_some_and(|pod| !pod.has_exited())
    }

    /// Starts a pod, in the place of any that has its name.
    pub(crate) fn start_pod(&mut self, name: PodName) {
        self.kill(name);
        self.note(format_args!("{name} starts"));
        let link = self.network.connect(self.latency);
        let pod = Pod::start(name, link, self.folder.path(), self.receivers.reached_by(name), self.now);
        self.pods.insert(name, pod);
    }

    pub(crate) fn kill(&mut self, name: PodName) {
        if let Some(pod) = self.pods.remove(&name) {
            self.note(format_args!("{name} is gone"));
            self.network.remove(pod.client);
        }
    }

    /// Tells a dispatcher to hand its destinations over and exit.
    pub(crate) fn stop(&mut self, name: PodName) {
        if let Some(Pod { service: Service::Dispatcher(stop), .. }) = self.pods.get(&name) {
            stop.cancel();
            self.note(format_args!("{name} is told to stop"));
        }
    }

    /// Freezes a pod for this long from now. A span of zero thaws it.
    pub(crate) fn freeze(&mut self, name: PodName, span: Duration) {
        if let Some(pod) = self.pods.get_mut(&name) {
            pod.frozen_until = self.now + span;
            self.note(format_args!("{name} is frozen for {span:?}"));
        }
    }

    /// Breaks a pod's connection for a while.
    pub(crate) fn disconnect(&mut self, name: PodName, outage: Duration) {
        if let Some(pod) = self.pods.get(&name) {
            self.network.disconnect(pod.client, outage);
            self.log.file(self.now, name);
        }
    }

    pub(crate) fn set_latency(&mut self, name: PodName, latency: Duration) {
        self.network.set_latency(self.pods[&name].client, latency);
    }

    /// Subscribes to all of the hub's own subjects, as `nats sub` would. NATS then never says that nobody responds.
    pub(crate) fn eavesdrop(&mut self) {
        self.eavesdropper = Some(self.network.connect(Duration::ZERO).1.subscribe("WS.>".into()));
    }

    /// The dispatcher that owns a destination, if one does.
    pub(crate) fn owner(&self, destination: char) -> Option<PodName> {
        let name = self.audit.owner(destination, &self.network.server)?;
        self.pods.keys().copied().find(|pod| pod.to_string() == name)
    }

    /// One of a destination's streams, if it exists.
    pub(crate) fn stream(&self, destination: char, queue: Queue) -> Option<&Stream> {
        self.network.server.streams().find(|stream| self.audit.place_of(stream.name()) == Some((destination, queue)))
    }

    /// How many records a destination's queue, retry queue and dead letters have.
    pub(crate) fn records(&self, destination: char) -> [usize; 3] {
        Queue::ALL.map(|queue| self.audit.records().get(&(destination, queue)).copied().unwrap_or(0))
    }

    /// Whether any action, such as a purge, has a record.
    pub(crate) fn has_unfinished_actions(&self) -> bool {
        let mut state = self.network.server.stream("KV_WS_state").into_iter().flat_map(Stream::records);
        state.any(|record| record.subject.starts_with("$KV.WS_state.action.") && !record.payload.is_empty())
    }
}
