//! A real API server on etcd. There are no controllers and no nodes.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::sender::client_builder;
use crate::{
    Authority, Link, Output, PATIENCE, Process, cli, eventually, eventually_within, free_address, output_with_input,
    to_yaml, tool,
};

/// The path of Waystation's API group.
const API_GROUP: &str = "apis/waystation.dev/v1alpha1";

/// The variable through which a process shares its server with its children.
const SHARED_SERVER: &str = "WAYSTATION_TEST_API_SERVER";

/// A running API server, and the administrator's ways to reach it.
pub struct Kubernetes {
    /// `None` if another process runs the server.
    parts: Option<Parts>,
    access: Access,
    client: reqwest::Client,
    folder: TempDir,
}

/// What must last for as long as the server runs.
struct Parts {
    api_server: Mutex<Process>,
    _etcd: Process,
    _authority: Authority,
}

/// All that it takes to reach a server as its administrator.
#[derive(Serialize, Deserialize)]
struct Access {
    address: SocketAddr,
    /// The file with the certificate of the server's authority.
    authority: PathBuf,
    token: String,
}

impl Kubernetes {
    /// An API server with the CRDs installed, shared by the tests that run at the same time. It stops with the last.
    ///
    /// Under nextest each test is a process. They share the server that `with-api-server` has started for them all.
    pub async fn shared() -> Arc<Self> {
        static SHARED: tokio::sync::Mutex<Weak<Kubernetes>> = tokio::sync::Mutex::const_new(Weak::new());
        if let Ok(access) = std::env::var(SHARED_SERVER) {
            let access = serde_json::from_str(&access).expect("the variable is as `share_with` wrote it");
            return Arc::new(Self::connect(access, None, TempDir::new().expect("a temporary folder")).await);
        }
        let mut shared = SHARED.lock().await;
        if let Some(running) = shared.upgrade() {
            return running;
        }
        let started = Arc::new(Self::start().await);
        started.install_crds().await;
        *shared = Arc::downgrade(&started);
        started
    }

    /// Makes this the [shared](Self::shared) server of a command and of its children.
    pub fn share_with(&self, command: &mut Command) {
        command.env(SHARED_SERVER, json!(self.access).to_string());
    }

    /// An API server of one's own, with RBAC on and nothing installed.
    pub async fn start() -> Self {
        let folder = TempDir::new().expect("a temporary folder");
        let authority = Authority::generate();
        let address = free_address();
        let token = format!("{:x}", fastrand::u128(..));
        let etcd_url = format!("http://{}", free_address());
        let etcd = start_etcd(folder.path(), &etcd_url);
        let api_server = start_api_server(folder.path(), address, &etcd_url, &authority, &token).into();
        let access = Access { address, authority: authority.path(), token };
        Self::connect(access, Some(Parts { api_server, _etcd: etcd, _authority: authority }), folder).await
    }

    async fn connect(access: Access, parts: Option<Parts>, folder: TempDir) -> Self {
        let pem = fs::read(&access.authority).expect("the authority's certificate");
        let root = reqwest::Certificate::from_pem(&pem).expect("a PEM certificate");
        // A pooled connection would die with the runtime of the test that opened it, and tests share this server.
        let client =
            client_builder().tls_certs_only([root]).pool_max_idle_per_host(0).build().expect("an HTTPS client");
        let kubernetes = Self { parts, access, client, folder };
        kubernetes.kubeconfig_for("admin", &kubernetes.access.token, "default");
        kubernetes.ready().await;
        kubernetes
    }

    /// The process of a server of [one's own](Self::start), for tests that freeze or restart it.
    pub fn api_server(&self) -> MutexGuard<'_, Process> {
        self.parts.as_ref().expect("this process has started the server").api_server.lock()
    }

    /// Waits until the server answers its readiness probe.
    pub async fn ready(&self) {
        eventually_within(PATIENCE * 3, "the API server is ready", async || {
            assert!(self.parts.is_none() || self.api_server().is_running(), "the API server has exited");
            self.read("readyz").await?.error_for_status().map(drop)
        })
        .await;
    }

    /// Applies what `waystation crds` prints.
    pub async fn install_crds(&self) {
        let crds = cli(["crds"]).await.success().stdout;
        self.kubectl_with_input(&["apply", "-f", "-"], &crds).await.success();
        let served = async || self.kubectl(&["get", "destinations,dispatchsettings"]).await.succeeded();
        eventually("the CRDs are served", served).await;
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.folder.path().join("admin.kubeconfig")
    }

    /// Writes a kubeconfig for a token, such as one from `kubectl create token`.
    pub fn kubeconfig_for(&self, name: &str, token: &str, namespace: &str) -> PathBuf {
        self.write_kubeconfig(name, token, namespace, self.access.address)
    }

    /// Opens a link to this server. Returns it with an administrator's kubeconfig that goes through it.
    pub(crate) async fn link(&self) -> (Link, PathBuf) {
        let link = Link::to(self.access.address).await;
        let name = format!("link-{}", link.address().port());
        let kubeconfig = self.write_kubeconfig(&name, &self.access.token, "default", link.address());
        (link, kubeconfig)
    }

    fn write_kubeconfig(&self, name: &str, token: &str, namespace: &str, address: SocketAddr) -> PathBuf {
        let server = format!("https://{address}");
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": server, "certificate-authority": self.access.authority}}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": name, "namespace": namespace}}],
        });
        let path = self.folder.path().join(format!("{name}.kubeconfig"));
        fs::write(&path, to_yaml(&[config])).expect("the kubeconfig is written");
        path
    }

    /// A tool, such as `kubectl` or `helm`, set up to reach this server as its administrator.
    pub fn command(&self, name: &str) -> Command {
        let mut command = Command::new(tool(name));
        command.env("KUBECONFIG", self.kubeconfig()).env("KUBECACHEDIR", self.folder.path().join("cache"));
        command
    }

    /// Runs kubectl as the administrator.
    pub async fn kubectl(&self, args: &[&str]) -> Output {
        self.kubectl_with_input(args, "").await
    }

    /// Runs kubectl as the administrator, with this text on its standard input.
    pub async fn kubectl_with_input(&self, args: &[&str], input: &str) -> Output {
        let mut command = self.command("kubectl");
        command.args(args);
        output_with_input(command, input.as_bytes()).await
    }

    /// Creates a namespace with a name of its own.
    pub async fn namespace(&self) -> String {
        let name = format!("test-{:08x}", fastrand::u32(..));
        self.kubectl(&["create", "namespace", &name]).await.success();
        name
    }

    /// Runs `kubectl apply` on these manifests.
    pub async fn apply(&self, namespace: &str, manifests: &[Value]) -> Output {
        self.kubectl_with_input(&["apply", "-n", namespace, "-f", "-"], &to_yaml(manifests)).await
    }

    /// A resource (`destination/billing`) or a list (`events`). `Null` if there is no such thing.
    pub async fn get(&self, namespace: &str, resource: &str) -> Value {
        // What tests poll most is read directly: each run of kubectl costs a tenth of a second of CPU.
        let path = match resource.split_once('/') {
            Some(("destination", name)) => format!("{API_GROUP}/namespaces/{namespace}/destinations/{name}"),
            Some(("dispatchsettings", _)) => format!("{API_GROUP}/namespaces/{namespace}/{resource}"),
            Some(("lease", name)) => format!("apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{name}"),
            None if resource == "events" => format!("api/v1/namespaces/{namespace}/events"),
            _ => {
                let found = self
                    .kubectl(&["get", "-n", namespace, resource, "-o", "json", "--ignore-not-found"])
                    .await
                    .success();
                return if found.stdout.trim().is_empty() { Value::Null } else { found.json() };
            }
        };
        eventually(&format!("the API server gives {path}"), async || {
            let response = self.read(&path).await?;
            if response.status() == 404 { Ok(Value::Null) } else { response.error_for_status()?.json().await }
        })
        .await
    }

    async fn read(&self, path: &str) -> reqwest::Result<reqwest::Response> {
        self.client.get(format!("https://{}/{path}", self.access.address)).bearer_auth(&self.access.token).send().await
    }

    /// Waits until a resource, which is `Null` while absent, meets a condition.
    pub async fn wait_for(&self, namespace: &str, resource: &str, what: &str, met: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("{resource} {what}"), async || {
            let found = self.get(namespace, resource).await;
            if met(&found) { Ok(found) } else { Err(found["status"].to_string()) }
        })
        .await
    }

    /// A resource's condition of this type, or `Null` if its status has none for the current generation.
    pub fn condition<'a>(resource: &'a Value, kind: &str) -> &'a Value {
        let current = resource["status"]["observedGeneration"] == resource["metadata"]["generation"];
        let conditions = resource["status"]["conditions"].as_array().filter(|_| current);
        conditions.and_then(|all| all.iter().find(|condition| condition["type"] == kind)).unwrap_or(&Value::Null)
    }

    /// Whether a resource's `Ready` condition is true for its current generation.
    pub fn is_ready(resource: &Value) -> bool {
        Self::condition(resource, "Ready")["status"] == "True"
    }
}

fn start_etcd(folder: &Path, client_url: &str) -> Process {
    let peer_url = format!("http://{}", free_address());
    let mut command = Command::new(tool("etcd"));
    command.current_dir(folder).args([
        "--data-dir=etcd",
        "--unsafe-no-fsync",
        &format!("--listen-client-urls={client_url}"),
        &format!("--advertise-client-urls={client_url}"),
        &format!("--listen-peer-urls={peer_url}"),
        &format!("--initial-advertise-peer-urls={peer_url}"),
        &format!("--initial-cluster=default={peer_url}"),
    ]);
    Process::spawn("etcd", command)
}

fn start_api_server(folder: &Path, address: SocketAddr, etcd_url: &str, authority: &Authority, token: &str) -> Process {
    authority.issue_for_loopback().write(folder, "serving");
    authority.issue(&["accounts"]).write(folder, "accounts");
    fs::write(folder.join("tokens.csv"), format!("{token},admin,admin,system:masters\n"))
        .expect("the token is written");
    let mut command = Command::new(tool("kube-apiserver"));
    command.current_dir(folder).args([
        &format!("--etcd-servers={etcd_url}"),
        &format!("--secure-port={}", address.port()),
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--tls-cert-file=serving.crt",
        "--tls-private-key-file=serving.key",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--service-cluster-ip-range=10.96.0.0/16",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-account-key-file=accounts.crt",
        "--service-account-signing-key-file=accounts.key",
        // No controller creates the `default` service account that this plugin would ask of a pod.
        "--disable-admission-plugins=ServiceAccount",
    ]);
    Process::spawn("kube-apiserver", command)
}
