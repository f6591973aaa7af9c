//! The hub under test, with its receivers and its manifests.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use serde_json::{Value, json};
use waystation_e2e::{Hub, JetStream, Nats, Process, Receiver, Reply, destination, settings};

use crate::destination::{AUDIENCE_HEADER, Destination, NUMBER_HEADER, Outcome};
use crate::ledger::{Arrival, Ledger};
use crate::plan::Edit;

pub const INGESTS: usize = 2;
pub const DISPATCHERS: usize = 3;

const HANDLERS: usize = 32;
const DISPATCH_LIST_MULTIPLIER: usize = 4;
/// The most messages of one destination that its owner has claimed at once.
pub const CLAIMED: usize = HANDLERS * DISPATCH_LIST_MULTIPLIER;

pub struct Stage {
    pub hub: Hub,
    pub ledger: Arc<Mutex<Ledger>>,
    pub jetstream: JetStream,
    /// The names of each destination's queue, retry and dead-letter streams.
    pub streams: Vec<[String; 3]>,
    cramped_is_offline: Arc<AtomicBool>,
    /// One for each destination, and a last one for the destination that comes and goes.
    receivers: Vec<Receiver>,
}

impl Stage {
    pub async fn set(seed: u64) -> Self {
        let ledger = Arc::new(Mutex::new(Ledger::new(seed)));
        let cramped_is_offline = Arc::<AtomicBool>::default();
        let mut receivers = Vec::new();
        for destination in Destination::ALL {
            let offline = if destination == Destination::Cramped { cramped_is_offline.clone() } else { Arc::default() };
            receivers.push(receiver(destination, seed, ledger.clone(), offline).await);
        }
        receivers.push(Receiver::start().await);
        receivers.iter().for_each(Receiver::stop_recording);

        let builder = Hub::builder().nats(Nats::cluster().await).separate(INGESTS, DISPATCHERS).links();
        let hub = builder.start(&manifests(&receivers, &[])).await;
        let jetstream = hub.jetstream().await;
        let mut streams = Vec::new();
        for destination in Destination::ALL {
            let name = async |queue| jetstream.stream_name(destination.id(), queue).await;
            streams.push([name("queue").await, name("retry").await, name("dead").await]);
        }
        Self { hub, ledger, jetstream, streams, cramped_is_offline, receivers }
    }

    /// Writes the manifests with these edits and no others.
    pub async fn configure(&self, edits: &[Edit]) {
        self.hub.write(&manifests(&self.receivers, edits)).await;
    }

    pub fn set_cramped_offline(&self, offline: bool) {
        self.cramped_is_offline.store(offline, Ordering::Relaxed);
    }

    /// How many messages a stream holds, as NATS says.
    pub async fn length(&self, stream: &str) -> Result<u64, String> {
        let info = self.jetstream.try_api(&format!("STREAM.INFO.{stream}"), Value::Null).await;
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
        let (hour, minute, second) = (now / 3600 % 24, now / 60 % 60, now % 60);
        eprintln!("{hour:02}:{minute:02}:{second:02} {:6.1}s  {what}", self.ledger.lock().clock().as_secs_f64());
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
        // A request that has lost its number is entered under one that no message has.
        let number = request.header(NUMBER_HEADER).and_then(|number| number.parse().ok()).unwrap_or(usize::MAX);
        let mut ledger = ledger.lock();
        let (outcome, reply) = if offline.load(Ordering::Relaxed) {
            (Outcome::Offline, Reply::status(503))
        } else if ledger.is_replaying() {
            (Outcome::Success, Reply::ok())
        } else {
            destination.answer(number, request, &mut random)
        };
        let now = ledger.clock();
        ledger.arrived(Arrival { destination, number, id: request.id(), body: &request.body, outcome }, now);
        reply
    })
    .await
}

fn manifests(receivers: &[Receiver], edits: &[Edit]) -> Vec<Value> {
    let retuned = edits.contains(&Edit::Retune);
    let mut manifests = vec![settings(json!({
        "offlineRetry": "1s",
        "errorBackoff": ["100ms", "300ms"],
        "errorRetry": "1s",
        "dispatchFromEndpoint": !edits.contains(&Edit::Hold),
        "endpointQueueSize": "1Gi",
        "storage": {"queue": "1Gi", "retry": "256Mi", "deadLetters": "256Mi"},
        "ingest": {"maxBodySize": "16Ki"},
        "dispatcher": {
            "handlers": if retuned { HANDLERS / 4 } else { HANDLERS },
            "recycleCount": if retuned { 500 } else { 0 },
            "dispatchListMultiplier": DISPATCH_LIST_MULTIPLIER,
            "restartPeriod": "4s",
        },
    }))];
    for (destination, receiver) in Destination::ALL.into_iter().zip(receivers) {
        let url = format!("{}/{}", receiver.url(), if retuned { "moved" } else { "" });
        let pausable = matches!(destination, Destination::Flaky | Destination::Ordered);
        manifests
            .push(destination.manifest(json!({"url": url, "suspend": pausable && edits.contains(&Edit::Suspend)})));
    }
    if let Some(receiver) = receivers.last().filter(|_| edits.contains(&Edit::AddDestination)) {
        let include = json!([{"cel": format!("headers['{AUDIENCE_HEADER}'].contains('flaky')")}]);
        let spec = json!({"url": receiver.url(), "include": include, "deletionPolicy": "Purge"});
        manifests.push(destination("visitor", spec));
    }
    manifests
}
