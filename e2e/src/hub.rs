//! A whole hub: under `run`, or as separate processes that read files or an API server.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::launcher::Launcher;
use crate::{
    JetStream, Kubernetes, Metrics, Nats, Output, Sender, Service, cli, destination, eventually, free_address,
    settings, to_yaml,
};

/// A running hub. [`Hub::builder`] starts one, and dropping it stops every process.
pub struct Hub {
    /// The operators. Under `run`, the one process is here and the other two lists are empty.
    pub operators: Vec<Service>,
    /// The ingest processes.
    pub ingests: Vec<Service>,
    /// The dispatcher processes.
    pub dispatchers: Vec<Service>,
    /// The test's own NATS, or `None` when `run` starts a server for itself.
    pub nats: Option<Nats>,
    pub(crate) launcher: Launcher,
    pub(crate) sender: Option<Sender>,
    pub(crate) folder: TempDir,
}

impl Hub {
    /// Posts to the first ingest.
    pub fn sender(&self) -> &Sender {
        self.sender.as_ref().expect("a hub that started with an ingest")
    }

    /// The `run` process, or the first operator.
    pub fn main(&mut self) -> &mut Service {
        &mut self.operators[0]
    }

    /// The test's own NATS. Panics if `run` started a server for itself.
    pub fn nats(&mut self) -> &mut Nats {
        self.nats.as_mut().expect("a hub on the test's own NATS")
    }

    /// A direct connection to the test's own NATS.
    pub async fn jetstream(&self) -> JetStream {
        self.nats.as_ref().expect("a hub on the test's own NATS").jetstream().await
    }

    /// Every process: the operators, then the ingests, then the dispatchers.
    pub fn services(&self) -> impl Iterator<Item = &Service> {
        self.operators.iter().chain(&self.ingests).chain(&self.dispatchers)
    }

    /// Like [`Self::services`], for stopping and starting them.
    pub fn services_mut(&mut self) -> impl Iterator<Item = &mut Service> {
        self.operators.iter_mut().chain(&mut self.ingests).chain(&mut self.dispatchers)
    }

    /// The processes' working folder, which has `manifests/`, and `data/` or `keys/`.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The file that [`Self::write`] replaces.
    pub fn manifest_file(&self) -> PathBuf {
        self.folder().join("manifests/hub.yaml")
    }

    /// Starts `operator-N` and waits until it is ready.
    pub async fn add_operator(&mut self) {
        let service = self.launch("operator", &format!("operator-{}", self.operators.len())).await;
        self.operators.push(service);
    }

    /// Starts `ingest-N` and waits until it is ready.
    pub async fn add_ingest(&mut self) {
        let service = self.launch("ingest", &format!("ingest-{}", self.ingests.len())).await;
        self.ingests.push(service);
    }

    /// Starts `dispatcher-N` and waits until it is ready.
    pub async fn add_dispatcher(&mut self) {
        let service = self.launch("dispatcher", &format!("dispatcher-{}", self.dispatchers.len())).await;
        self.dispatchers.push(service);
    }

    pub(crate) async fn launch(&self, role: &str, name: &str) -> Service {
        let mut service = self.launcher.spawn(role, name, self.folder(), self.nats.as_ref()).await;
        service.ready().await;
        service
    }

    /// Hands these manifests to the hub and does not wait. Without a DispatchSettings among them, it adds
    /// [`settings`]. A file is replaced, so what is left out is removed; `kubectl apply` removes nothing.
    pub async fn write(&self, manifests: &[Value]) {
        let mut manifests = manifests.to_vec();
        if !has_settings(&manifests) {
            manifests.insert(0, settings(json!({})));
        }
        self.write_exactly(&manifests).await;
    }

    /// Like [`Self::write`], but adds no settings.
    pub async fn write_exactly(&self, manifests: &[Value]) {
        match &self.launcher.kubernetes {
            // kubectl refuses an empty input.
            Some(_) if manifests.is_empty() => {}
            Some((kubernetes, namespace)) => {
                kubernetes.apply(namespace, manifests).await.success();
            }
            None => self.write_text(&to_yaml(manifests)),
        }
    }

    /// Replaces the manifest file in one step.
    pub fn write_text(&self, text: &str) {
        let draft = self.folder().join("draft");
        fs::create_dir_all(self.folder().join("manifests")).expect("the manifest folder is made");
        fs::write(&draft, text).expect("the manifests are written");
        fs::rename(&draft, self.manifest_file()).expect("the manifests are moved into place");
    }

    /// [`Self::write`], then waits until ingest routes by these manifests.
    pub async fn apply(&self, manifests: &[Value]) {
        // A file has no generation to wait for. So the edit also adds a destination that takes no messages, the rider.
        // Once the rider is ready, the rest of the same file is in force.
        let rider = format!("rider-{:08x}", fastrand::u32(..));
        if self.launcher.kubernetes.is_none() {
            let spec =
                json!({"url": format!("http://{}", free_address()), "exclude": [{"all": true}], "durable": false});
            self.write(&[manifests, &[destination(&rider, spec)]].concat()).await;
            self.wait_for(&rider, "is ready", |status| status["ready"] == true).await;
        }
        self.write(manifests).await;
        if self.launcher.kubernetes.is_none() {
            self.wait_for(&rider, "is gone", Value::is_null).await;
        }
        self.wait_until_ready(manifests).await;
    }

    /// Waits until each Destination among these manifests is `Ready`.
    pub async fn wait_until_ready(&self, manifests: &[Value]) {
        let destinations = || manifests.iter().filter(|manifest| manifest["kind"] == "Destination");
        if let Some((kubernetes, namespace)) = &self.launcher.kubernetes {
            if has_settings(manifests) || !self.launcher.without_settings {
                kubernetes.wait_for(namespace, "dispatchsettings/default", "is ready", Kubernetes::is_ready).await;
            }
            for name in destinations().filter_map(|manifest| manifest["metadata"]["name"].as_str()) {
                kubernetes.wait_for(namespace, &format!("destination/{name}"), "is ready", Kubernetes::is_ready).await;
            }
            return;
        }
        let id = |manifest: &'_ Value| manifest["spec"].get("id").unwrap_or(&manifest["metadata"]["name"]).clone();
        self.wait_for_status("every destination is ready", |status| {
            destinations().all(|manifest| entry(status, id(manifest).as_str().unwrap_or_default())["ready"] == true)
        })
        .await;
    }

    /// Runs an operating command, such as `["purge", "billing", "--yes"]`, against the first operator.
    pub async fn cli(&self, args: &[&str]) -> Output {
        cli(args.iter().copied().chain(["--admin-url", &self.operators[0].admin_url()])).await
    }

    /// What `waystation status -o json` prints.
    pub async fn status(&self) -> Value {
        self.cli(&["status", "-o", "json"]).await.json()
    }

    /// One destination's entry in the status, or `Null`.
    pub async fn destination(&self, id: &str) -> Value {
        entry(&self.status().await, id).clone()
    }

    /// Waits until the output of `status` meets a condition, and returns that output.
    pub async fn wait_for_status(&self, what: &str, met: impl Fn(&Value) -> bool) -> Value {
        eventually(what, async || {
            let printed = self.cli(&["status", "-o", "json"]).await;
            serde_json::from_str(&printed.stdout).ok().filter(&met).ok_or_else(|| {
                format!("{:.3000}", printed.text().split_whitespace().collect::<Vec<_>>().join(" ").replace('"', "'"))
            })
        })
        .await
    }

    /// Waits until a destination's entry, which is `Null` while absent, meets a condition.
    pub async fn wait_for(&self, id: &str, what: &str, met: impl Fn(&Value) -> bool) -> Value {
        entry(&self.wait_for_status(&format!("{id} {what}"), |status| met(entry(status, id))).await, id).clone()
    }

    /// Waits until a destination is in this state, such as `Online`.
    pub async fn wait_for_state(&self, id: &str, state: &str) -> Value {
        self.wait_for(id, &format!("is {state}"), |status| status["state"] == state).await
    }

    /// Waits for exactly these numbers in the queue, the retry queue and the dead letters.
    pub async fn wait_for_queues(&self, id: &str, [queued, retrying, dead]: [u64; 3]) -> Value {
        self.wait_for(id, &format!("has {queued} queued, {retrying} retrying and {dead} dead"), |status| {
            status["queued"] == queued && status["retrying"] == retrying && status["deadLetters"] == dead
        })
        .await
    }

    /// The metrics of every process that answers, joined. A frozen process holds this up.
    pub async fn metrics(&self) -> Metrics {
        let scrapes = futures::future::join_all(self.services().map(Service::try_metrics)).await;
        Metrics::parse(scrapes.into_iter().flatten().map(|metrics| metrics.text).collect())
    }

    /// Waits until a dispatcher owns a destination. That may be after it is ready, and a command waits only a second.
    pub async fn wait_for_owner(&self, id: &str) {
        self.wait_for(id, "has an owner", |status| status["owner"].is_string()).await;
    }

    /// Waits until a metric, summed over the hub, has exactly this value.
    pub async fn wait_for_metric(&self, name: &str, labels: &[(&str, &str)], value: u64) {
        eventually(&format!("{name}{labels:?} is {value}"), async || {
            let seen = self.metrics().await.get(name, labels);
            if seen == Some(value as f64) { Ok(()) } else { Err(seen) }
        })
        .await;
    }

    /// Every process's log.
    pub fn logs(&self) -> String {
        self.services().map(|service| service.log()).collect()
    }
}

fn has_settings(manifests: &[Value]) -> bool {
    manifests.iter().any(|manifest| manifest["kind"] == "DispatchSettings")
}

/// A destination's entry in the output of `status`, or `Null`.
fn entry<'a>(status: &'a Value, id: &str) -> &'a Value {
    let destinations = status["destinations"].as_array();
    destinations.and_then(|all| all.iter().find(|entry| entry["id"] == id)).unwrap_or(&Value::Null)
}
