//! One release of the chart, and the receivers and senders around it.

use std::env;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use waystation_e2e::{
    Kubernetes, Output, Receiver, Sender, eventually, free_address, merge, output, repository, settings, waystation,
};

use crate::cluster::{CrdLock, Namespace, command, items, node_address, own_address, run};

pub fn chart() -> PathBuf {
    repository().join("charts/waystation")
}

/// The release `waystation` in a namespace of its own.
pub struct Installation {
    pub namespace: Namespace,
    lock: CrdLock,
}

impl Installation {
    /// Creates the namespace, and installs nothing yet.
    pub async fn prepare(lock: CrdLock) -> Self {
        Self { namespace: Namespace::create().await, lock }
    }

    /// Installs the chart from its package, beside other tests' hubs.
    pub async fn start(values: Value) -> Self {
        let hub = Self::prepare(CrdLock::shared().await).await;
        let folder = tempfile::tempdir().unwrap();
        run("helm", &["package", chart().to_str().unwrap(), "-d", folder.path().to_str().unwrap()], "").await.success();
        let package = folder.path().read_dir().unwrap().next().expect("a package").unwrap().path();
        hub.apply(&package, values).await;
        hub
    }

    /// Installs or upgrades the release, and waits for its pods. Resource requests are small unless `values` say
    /// otherwise, and so are the queues unless `values` have settings.
    pub async fn apply(&self, chart: &Path, values: Value) {
        let small = json!({"resources": {"requests": {"cpu": "10m", "memory": "32Mi"}}});
        let small_queues = settings(json!({"offlineRetry": "1s"}));
        // The tests post through a NodePort, which takes nothing until a sender is listed.
        let anyone = json!({"name": "anyone", "scheme": "None", "path": "/"});
        let open = json!({"endpointQueueSize": "32Mi", "ingest": {"senders": [anyone]}});
        let base = json!({
            "crds": {"install": matches!(self.lock, CrdLock::Alone { .. })},
            "image": image("WAYSTATION_TEST_IMAGE").expect("set WAYSTATION_TEST_IMAGE to NAME:TAG"),
            "settings": merge(open, values.get("settings").unwrap_or(&small_queues["spec"]).clone()),
            "operator": small,
            "ingest": merge(small.clone(), json!({"service": {"type": "NodePort"}})),
            "dispatcher": small,
            "nats": merge(small.clone(), json!({
                "image": image("WAYSTATION_TEST_NATS_IMAGE").unwrap_or(json!({})),
                "storage": {"size": "1Gi"},
            })),
        });
        let namespace = &self.namespace.name;
        let chart = chart.to_str().unwrap();
        let args = ["upgrade", "--install", "waystation", chart, "-n", namespace, "-f", "-", "--wait", "--timeout=4m"];
        run("helm", &args, &merge(base, values).to_string()).await.success();
    }

    pub async fn helm(&self, args: &[&str]) -> Output {
        run("helm", &[args, &["-n", &self.namespace.name, "--timeout=3m"]].concat(), "").await
    }

    /// Runs an operating command, which finds the operator through the kubeconfig.
    pub async fn cli(&self, args: &[&str]) -> Output {
        let mut command = Command::new(waystation());
        command.args(args).args(["-n", &self.namespace.name]);
        output(command).await
    }

    /// Returns a sender that posts through the ingest Service.
    pub async fn sender(&self) -> Sender {
        let port = self.namespace.get("service/waystation-ingest").await["spec"]["ports"][0]["nodePort"].as_u64();
        let sender = Sender::new(SocketAddr::new(node_address().await, port.unwrap().try_into().unwrap()));
        eventually("the Service answers", async || sender.request(http::Method::GET, "/", &[], "").await).await;
        sender
    }

    pub async fn pods(&self, selector: &str) -> Vec<Value> {
        let listed = self.namespace.kubectl(&["get", "pods", "-l", selector, "-o", "json"]).await.success();
        items(&listed.json()["items"]).to_vec()
    }

    /// Replaces every pod of these workloads, and waits until the old ones are gone.
    pub async fn roll(&self, workloads: &[&str]) {
        self.namespace.kubectl(&[&["rollout", "restart"], workloads].concat()).await.success();
        self.wait_until_rolled_out(workloads).await;
    }

    /// Waits until these workloads have their new pods, and no pod in the namespace is still stopping.
    pub async fn wait_until_rolled_out(&self, workloads: &[&str]) {
        for workload in workloads {
            self.namespace.kubectl(&["rollout", "status", workload, "--timeout=4m"]).await.success();
        }
        let settled =
            |pods: &Value| items(&pods["items"]).iter().all(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        self.namespace.wait_for("pods", "have stopped", settled).await;
    }
}

impl Drop for Installation {
    fn drop(&mut self) {
        let namespace = &self.namespace.name;
        if std::thread::panicking() {
            let logs = "logs --selector=app.kubernetes.io/name=waystation --prefix --tail=25 --ignore-errors";
            for args in ["get pods,destinations", "events --types=Warning", logs] {
                if let Ok(printed) = command("kubectl").args(["-n", namespace]).args(args.split(' ')).output() {
                    eprintln!("{}", String::from_utf8_lossy(&printed.stdout));
                }
            }
        }
        let _ = command("helm").args(["uninstall", "waystation", "-n", namespace, "--timeout=90s"]).output();
        // These cluster-wide objects are left when a test has deleted the namespace, and the release's record with it.
        let roles = ["", ":view", ":edit", ":sign-in"]
            .map(|suffix| format!("clusterrole/waystation:{namespace}:waystation{suffix}"));
        let binding = format!("clusterrolebinding/waystation:{namespace}:waystation:sign-in");
        let policies = ["nats", "logins"].into_iter().flat_map(|name| {
            ["policy", "policybinding"]
                .map(|kind| format!("validatingadmission{kind}/waystation-{name}.{namespace}.waystation.dev"))
        });
        let _ = command("kubectl").args(["delete", "--ignore-not-found", &binding]).args(roles).args(policies).output();
    }
}

/// The chart's `image` values for the image that this variable names, if it is set.
pub fn image(variable: &str) -> Option<Value> {
    let name = env::var(variable).ok().filter(|name| !name.is_empty())?;
    let (repository, tag) = name.rsplit_once(':').unwrap_or_else(|| panic!("{variable} needs a tag"));
    Some(json!({"repository": repository, "tag": tag}))
}

pub fn one_nats_node() -> Value {
    json!({"nats": {"replicas": 1}})
}

/// A receiver on this machine, behind the Service `receiver` of this namespace.
pub async fn receiver(namespace: &Namespace) -> Receiver {
    let address = SocketAddr::new(own_address().await, free_address().port());
    let service = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": "receiver"},
        // A tenant may use only a Service that has a selector. This one selects no pod.
        "spec": {"selector": {"app": "receiver"}, "ports": [{"name": "http", "port": 80}]},
    });
    let endpoints = json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": "receiver", "labels": {"kubernetes.io/service-name": "receiver"}},
        "addressType": "IPv4",
        "ports": [{"name": "http", "port": address.port()}],
        "endpoints": [{"addresses": [address.ip().to_string()]}],
    });
    namespace.apply(&[service, endpoints]).await;
    Receiver::start_on(address).await
}

/// The spec of a Destination for [`receiver`].
pub fn subscriber(more: Value) -> Value {
    merge(json!({"serviceRef": {"name": "receiver", "port": 80, "path": "/events"}}), more)
}

/// Creates a Destination for [`receiver`], and waits until it is ready.
pub async fn subscribe(namespace: &Namespace, name: &str, more: Value) {
    namespace.apply(&[waystation_e2e::destination(name, subscriber(more))]).await;
    namespace.wait_for(&format!("destination/{name}"), "is ready", Kubernetes::is_ready).await;
}
