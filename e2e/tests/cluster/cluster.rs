//! The cluster in `KUBECONFIG`.

use std::env;
use std::net::{IpAddr, UdpSocket};
use std::process::Command;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::{Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};
use waystation_e2e::{Output, cli, eventually_within, output_with_input, to_yaml, tool};

/// How long a wait may take. It is long, because pods may have images to pull and volumes to wait for.
pub const LIMIT: Duration = Duration::from_secs(180);
const PREFIX: &str = "waystation-test-";
const CRDS: [&str; 3] =
    ["crd/destinations.waystation.dev", "crd/dispatchsettings.waystation.dev", "crd/logins.waystation.dev"];

static CRD_LOCK: RwLock<()> = RwLock::const_new(());

/// A test's right to the CRDs, of which a cluster has one set.
pub enum CrdLock {
    Shared { _guard: RwLockReadGuard<'static, ()> },
    Alone { _guard: RwLockWriteGuard<'static, ()> },
}

impl CrdLock {
    /// The CRDs are installed, and other tests may be running.
    pub async fn shared() -> Self {
        static INSTALLING: Mutex<()> = Mutex::const_new(());
        let lock = Self::Shared { _guard: CRD_LOCK.read().await };
        let _installing = INSTALLING.lock().await;
        refuse_a_cluster_in_use().await;
        let crds = cli(["crds"]).await.success().stdout;
        run("kubectl", &["apply", "--server-side", "--force-conflicts", "-f", "-"], &crds).await.success();
        let served = async || kubectl(&["get", "destinations,dispatchsettings"]).await.succeeded();
        eventually_within(LIMIT, "the CRDs are served", served).await;
        lock
    }

    /// The CRDs are absent, and no other test is running.
    pub async fn alone() -> Self {
        let lock = Self::Alone { _guard: CRD_LOCK.write().await };
        refuse_a_cluster_in_use().await;
        kubectl(&["delete", "--ignore-not-found", "--timeout=60s", CRDS[0], CRDS[1], CRDS[2]]).await.success();
        lock
    }
}

async fn refuse_a_cluster_in_use() {
    if kubectl(&["get", "--ignore-not-found", "-o", "name", CRDS[0], CRDS[1]]).await.success().stdout.is_empty() {
        return;
    }
    let listed =
        kubectl(&["get", "destinations,dispatchsettings", "-A", "-o", "jsonpath={.items[*].metadata.namespace}"]).await;
    let foreign = listed.success().stdout.split_whitespace().find(|name| !name.starts_with(PREFIX)).map(str::to_owned);
    assert_eq!(foreign, None, "these tests replace the CRDs, and this cluster has a hub: use a throw-away one");
}

pub fn command(name: &str) -> Command {
    let given = env::var_os("KUBECONFIG").is_some_and(|path| !path.is_empty());
    assert!(given, "set KUBECONFIG to a throw-away cluster");
    Command::new(tool(name))
}

pub async fn run(name: &str, args: &[&str], input: &str) -> Output {
    let mut command = command(name);
    command.args(args);
    output_with_input(command, input.as_bytes()).await
}

pub async fn kubectl(args: &[&str]) -> Output {
    run("kubectl", args, "").await
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The address of a node, where NodePorts answer.
pub async fn node_address() -> IpAddr {
    let path = r#"jsonpath={.items[0].status.addresses[?(@.type=="InternalIP")].address}"#;
    kubectl(&["get", "nodes", "-o", path]).await.success().stdout.split(' ').next().unwrap().parse().unwrap()
}

/// This machine's address on the way to the nodes, where pods reach a test's receiver.
pub async fn own_address() -> IpAddr {
    // Connecting a UDP socket picks a route and sends nothing.
    let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
    socket.connect((node_address().await, 9)).unwrap();
    socket.local_addr().unwrap().ip()
}

/// A namespace that enforces Pod Security `restricted`. Dropping it starts its deletion.
pub struct Namespace {
    pub name: String,
}

impl Namespace {
    pub async fn create() -> Self {
        let name = format!("{PREFIX}{:06x}", fastrand::u32(..1 << 24));
        kubectl(&["create", "namespace", &name]).await.success();
        kubectl(&["label", "namespace", &name, "pod-security.kubernetes.io/enforce=restricted"]).await.success();
        Self { name }
    }

    pub async fn kubectl(&self, args: &[&str]) -> Output {
        kubectl(&[&["-n", &self.name], args].concat()).await
    }

    pub async fn apply(&self, manifests: &[Value]) {
        run("kubectl", &["apply", "-n", &self.name, "-f", "-"], &to_yaml(manifests)).await.success();
    }

    /// Reads a resource or a list. Returns `Null` if there is no such thing.
    pub async fn get(&self, resource: &str) -> Value {
        let found = self.kubectl(&["get", resource, "-o", "json", "--ignore-not-found"]).await.success();
        if found.stdout.trim().is_empty() { Value::Null } else { found.json() }
    }

    pub async fn wait_for(&self, resource: &str, what: &str, met: impl Fn(&Value) -> bool) -> Value {
        eventually_within(LIMIT, &format!("{resource} {what}"), async || {
            let found = self.get(resource).await;
            if met(&found) { Ok(found) } else { Err(found["status"].to_string()) }
        })
        .await
    }

    /// Deletes the namespace and waits until it is gone.
    pub async fn delete(&self) {
        let deleted = kubectl(&["delete", "namespace", &self.name, "--timeout=120s"]).await;
        let left = kubectl(&["get", "namespace", &self.name, "--ignore-not-found", "-o", "jsonpath={.status}"]).await;
        assert!(deleted.succeeded(), "{} is stuck: {}", self.name, left.stdout);
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let _ = command("kubectl").args(["delete", "namespace", &self.name, "--wait=false"]).output();
    }
}
