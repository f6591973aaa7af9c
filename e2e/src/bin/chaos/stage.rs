//! The hub under test, with its API server and its receivers.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use flate2::read::GzDecoder;
use parking_lot::Mutex;
use serde_json::Value;
use waystation_e2e::{
    Hub, JetStream, Kubernetes, Nats, NatsOptions, Output, Process, Received, Receiver, Reply, to_yaml,
};

use crate::bodies::number_of;
use crate::destination::{Destination, Outcome, TENANT};
use crate::ledger::{Arrival, Ledger};
use crate::manifests::Manifests;
use crate::plan::{DISPATCHERS, INGESTS, OPERATORS};
use crate::senders::{self, ISSUER_KEY};

pub struct Stage {
    pub hub: Hub,
    pub manifests: Manifests,
    pub ledger: Arc<Mutex<Ledger>>,
    pub jetstream: JetStream,
    /// The names of each destination's queue, retry and dead-letter streams.
    pub streams: Vec<[String; 3]>,
    /// The manifests as the API server has them.
    applied: Vec<Value>,
    /// Whether each destination's receiver answers 503 to everything.
    offline: [Arc<AtomicBool>; Destination::COUNT],
    kubernetes: Arc<Kubernetes>,
    namespace: String,
    _receivers: Vec<Receiver>,
}

impl Stage {
    pub async fn set(seed: u64, sync_always: bool) -> Self {
        let ledger = Arc::new(Mutex::new(Ledger::new(seed)));
        let offline: [Arc<AtomicBool>; Destination::COUNT] = Default::default();
        let mut receivers = Vec::new();
        for destination in Destination::ALL {
            receivers.push(receiver(destination, seed, ledger.clone(), offline[destination as usize].clone()).await);
        }
        let (visitor, issuer) = tokio::join!(Receiver::start(), Receiver::start());
        ISSUER_KEY.publish(&issuer);
        let manifests =
            Manifests::new(receivers.iter().map(Receiver::url).collect(), visitor.url(), senders::listed(&issuer));
        receivers.extend([visitor, issuer]);
        for receiver in &receivers {
            receiver.stop_recording();
        }

        let options = NatsOptions { nodes: 3, sync_always, volatile_disks: true, ..NatsOptions::default() };
        let (kubernetes, nats) = tokio::join!(Kubernetes::start(), Nats::start_with(options));
        let kubernetes = Arc::new(kubernetes);
        kubernetes.install_crds().await;
        kubernetes.kubectl(&["create", "namespace", TENANT]).await.success();
        let namespace = kubernetes.namespace().await;
        let builder = Hub::builder().nats(nats).separate(INGESTS, DISPATCHERS).kubernetes(&kubernetes, &namespace);
        let builder = builder.flags("operator", &["--watch-namespaces", TENANT]);
        let mut hub = builder.links().api_links().start(&manifests.render()).await;
        kubernetes.apply(TENANT, &[manifests.of_tenant()]).await.success();
        kubernetes.wait_for(TENANT, &Destination::Tenant.resource(), "is ready", Kubernetes::is_ready).await;
        while hub.operators.len() < OPERATORS {
            hub.add_operator().await;
        }
        let jetstream = hub.jetstream().await;
        let mut streams = Vec::new();
        for destination in Destination::ALL {
            let queue = jetstream.stream_name(destination.id(), "queue").await;
            let stem = queue.strip_suffix("queue").expect("the name of a queue");
            streams.push(["queue", "retry", "dead"].map(|ending| format!("{stem}{ending}")));
        }
        Self {
            hub,
            applied: manifests.render(),
            manifests,
            ledger,
            jetstream,
            streams,
            offline,
            kubernetes,
            namespace,
            _receivers: receivers,
        }
    }

    /// Runs `kubectl apply` on the manifests that have changed. The other faults wait meanwhile, so it has to be quick.
    pub async fn apply(&mut self) {
        let manifests = self.manifests.render();
        let changed = Vec::from_iter(manifests.iter().filter(|manifest| !self.applied.contains(manifest)).cloned());
        self.hub.write_exactly(&changed).await;
        self.applied = manifests;
    }

    /// Runs `kubectl replace` on the manifests, which also strips the finalizers.
    pub async fn replace(&self) -> Output {
        let args = ["replace", "--save-config", "-n", &self.namespace, "-f", "-"];
        self.kubernetes.kubectl_with_input(&args, &to_yaml(&self.manifests.render())).await
    }

    /// Begins the deletion of a resource, such as `destination/visitor`.
    pub async fn delete(&mut self, resource: &str) {
        self.delete_all(&[resource.into()]).await;
    }

    /// Begins the deletion of several resources.
    pub async fn delete_all(&mut self, resources: &[String]) {
        self.applied = self.manifests.render();
        let mut args = vec!["delete", "--wait=false", "-n", &self.namespace];
        args.extend(resources.iter().map(String::as_str));
        self.kubernetes.kubectl(&args).await.success();
    }

    /// A resource as the API server has it, or `Null`.
    pub async fn get(&self, resource: &str) -> Value {
        self.kubernetes.get(&self.namespace, resource).await
    }

    /// The index of the operator that holds the Lease.
    pub async fn leading_operator(&self) -> Option<usize> {
        let lease = self.get("lease/waystation-operator").await;
        let holder = lease["spec"]["holderIdentity"].as_str()?;
        self.hub.operators.iter().position(|operator| holder.starts_with(operator.name()))
    }

    /// The time by the ledger's clock.
    pub fn clock(&self) -> Duration {
        self.ledger.lock().clock()
    }

    pub fn set_offline(&self, destination: Destination, offline: bool) {
        self.offline[destination as usize].store(offline, Ordering::Relaxed);
    }

    /// How many messages a stream holds, as NATS says.
    pub async fn length(&self, stream: &str) -> Result<u64, String> {
        let info = self.jetstream.try_api(&format!("STREAM.INFO.{stream}"), Value::Null).await;
        // A retry queue and dead letters exist only while they are needed.
        if info.as_ref().is_err_and(|error| error.contains("stream not found")) && !stream.ends_with("queue") {
            return Ok(0);
        }
        let info = info.map_err(|error| format!("{stream}: {error}"))?;
        // With no leader, a replica may answer from what it has.
        let length = info["state"]["messages"].as_u64().filter(|_| info["cluster"]["leader"].is_string());
        length.ok_or_else(|| format!("{stream} has no leader"))
    }

    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        let nodes = self.hub.nats.iter().flat_map(|nats| &nats.nodes);
        self.hub.services().map(|service| &service.process).chain(nodes)
    }

    /// Prints progress, with the ledger's time and the time of day that the logs use.
    pub fn note(&self, what: impl Display) {
        let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let hour = now / 3600 % 24;
        let minute = now / 60 % 60;
        let second = now % 60;
        eprintln!("{hour:02}:{minute:02}:{second:02} {:6.1}s  {what}", self.clock().as_secs_f64());
    }

    pub fn save_logs(&self) -> std::io::Result<PathBuf> {
        let folder = tempfile::Builder::new().prefix("waystation-chaos-").tempdir()?.keep();
        for process in self.processes() {
            std::fs::write(folder.join(format!("{}.log", process.name())), process.log())?;
        }
        Ok(folder)
    }
}

async fn receiver(
    destination: Destination,
    seed: u64,
    ledger: Arc<Mutex<Ledger>>,
    offline: Arc<AtomicBool>,
) -> Receiver {
    let mut random = fastrand::Rng::with_seed(seed ^ destination as u64);
    Receiver::answering(move |request| {
        let items = items_of(destination, request);
        let number = items.first().map_or(usize::MAX, |(_, body)| number_of(body));
        let mut ledger = ledger.lock();
        if !destination.has_right_credentials(request) {
            ledger.unauthorized(number, destination);
        }
        let (outcome, reply) = if offline.load(Ordering::Relaxed) {
            (Outcome::Offline, Reply::status(503))
        } else if ledger.is_replaying() {
            (Outcome::Success, Reply::ok())
        } else {
            destination.answer(number, request, &mut random)
        };
        let now = ledger.clock();
        // The rejection of a whole batch is no attempt of any of its messages.
        for (id, body) in items.iter().filter(|_| outcome != Outcome::Error || items.len() == 1) {
            let arrival = Arrival { destination, number: number_of(body), id, body, outcome };
            if request.header("waystation-resent").is_some() {
                ledger.arrived_from_history(arrival, now);
            } else {
                ledger.arrived(arrival, now);
            }
        }
        reply
    })
    .await
}

/// The id and the body of each message in a request.
fn items_of(destination: Destination, request: &Received) -> Vec<(String, Vec<u8>)> {
    if !destination.is_batched() {
        return vec![(request.id().into(), request.body.to_vec())];
    }
    let lines = serde_json::Deserializer::from_reader(GzDecoder::new(&request.body[..]));
    // An item that cannot be read has no number, which the ledger reports.
    lines
        .into_iter::<(String, String)>()
        .map(Result::unwrap_or_default)
        .map(|(id, body)| (id, body.into_bytes()))
        .collect()
}
