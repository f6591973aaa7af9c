//! A real nats-server, alone or as a cluster.

use std::fmt::Write;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

use crate::{Authority, JetStream, Process, eventually, free_address, http_client, tool};

#[derive(Clone)]
pub struct NatsOptions {
    pub nodes: usize,
    /// Clients need TLS. The server's certificate is from [`Nats::authority`].
    pub tls: bool,
    pub user_and_password: Option<(String, String)>,
    pub max_payload: &'static str,
    pub max_file_store: &'static str,
    /// Syncs each message to disk before acknowledging it.
    pub sync_always: bool,
    /// More lines for each node's config file.
    pub extra_config: String,
}

impl Default for NatsOptions {
    fn default() -> Self {
        Self {
            nodes: 1,
            tls: false,
            user_and_password: None,
            max_payload: "8MB",
            max_file_store: "64GB",
            sync_always: false,
            extra_config: String::new(),
        }
    }
}

pub struct Nats {
    /// A node keeps its address and its data over a restart.
    pub nodes: Vec<Process>,
    pub authority: Option<Authority>,
    addresses: Vec<SocketAddr>,
    monitors: Vec<SocketAddr>,
    options: NatsOptions,
    folder: TempDir,
}

impl Nats {
    pub async fn start() -> Self {
        Self::start_with(NatsOptions::default()).await
    }

    pub async fn cluster() -> Self {
        Self::start_with(NatsOptions { nodes: 3, ..NatsOptions::default() }).await
    }

    pub async fn start_with(options: NatsOptions) -> Self {
        let addresses = || (0..options.nodes).map(|_| free_address()).collect::<Vec<_>>();
        let routes = addresses();
        let mut nats = Self {
            nodes: Vec::new(),
            authority: options.tls.then(Authority::generate),
            addresses: addresses(),
            monitors: addresses(),
            folder: TempDir::new().expect("a temporary folder"),
            options,
        };
        for node in 0..routes.len() {
            let path = nats.folder.path().join(format!("nats-{node}.conf"));
            std::fs::write(&path, nats.config(node, &routes)).expect("the config is written");
            let mut command = Command::new(tool("nats-server"));
            command.arg("-c").arg(path);
            nats.nodes.push(Process::spawn(&format!("nats-{node}"), command));
        }
        nats.ready().await;
        nats
    }

    fn config(&self, node: usize, routes: &[SocketAddr]) -> String {
        let NatsOptions { max_payload, max_file_store, extra_config, .. } = &self.options;
        let (listen, monitor) = (self.addresses[node], self.monitors[node]);
        let store = self.folder.path().join(format!("nats-{node}"));
        let sync = if self.options.sync_always { ", sync_interval: always" } else { "" };
        let mut config = format!(
            "server_name: nats-{node}\nlisten: \"{listen}\"\nhttp: \"{monitor}\"\n\
             max_payload: {max_payload}\nmax_pending: 256MB\n\
             jetstream {{ store_dir: {store:?}, max_file_store: {max_file_store}{sync} }}\n{extra_config}\n"
        );
        if routes.len() > 1 {
            let urls: Vec<String> = routes.iter().map(|route| format!("nats://{route}")).collect();
            // Advertised addresses would let a client get round a `Link`.
            let own = routes[node];
            let _ =
                writeln!(config, "cluster {{ name: test, listen: \"{own}\", routes: {urls:?}, no_advertise: true }}");
        }
        if let Some(authority) = &self.authority {
            let (certificate, key) = authority.issue_for_loopback().write(self.folder.path(), &format!("nats-{node}"));
            let _ = writeln!(config, "tls {{ cert_file: {certificate:?}, key_file: {key:?}, timeout: 10 }}");
        }
        if let Some((user, password)) = &self.options.user_and_password {
            let _ = writeln!(config, "authorization {{ user: {user:?}, password: {password:?}, timeout: 10 }}");
        }
        config
    }

    /// Waits until JetStream is healthy and current on every node.
    pub async fn ready(&self) {
        let client = http_client();
        for monitor in &self.monitors {
            let health = async || client.get(format!("http://{monitor}/healthz")).send().await?.error_for_status();
            eventually("NATS is healthy", health).await;
        }
    }

    /// A page of a node's monitoring endpoint, such as `jsz` or `connz`.
    pub async fn monitor(&self, node: usize, page: &str) -> reqwest::Result<Value> {
        let request = http_client().get(format!("http://{}/{page}", self.monitors[node]));
        request.timeout(Duration::from_secs(5)).send().await?.json().await
    }

    /// The index of the node that JetStream names, as in a stream's `cluster.leader`.
    pub fn node_named(&self, name: &str) -> Option<usize> {
        self.nodes.iter().position(|node| node.name() == name)
    }

    pub fn addresses(&self) -> &[SocketAddr] {
        &self.addresses
    }

    /// The folder with every node's data.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The value for `--nats-url`.
    pub fn url(&self) -> String {
        self.url_through(&self.addresses)
    }

    pub(crate) fn url_through(&self, addresses: &[SocketAddr]) -> String {
        let scheme = if self.options.tls { "tls" } else { "nats" };
        addresses.iter().map(|address| format!("{scheme}://{address}")).collect::<Vec<_>>().join(",")
    }

    /// The flags, other than the URL, that a service needs in order to connect.
    pub fn client_flags(&self) -> Vec<String> {
        let mut flags = Vec::new();
        if let Some(authority) = &self.authority {
            flags.push(format!("--nats-tls-ca={}", authority.path().display()));
        }
        if let Some((user, password)) = &self.options.user_and_password {
            flags.extend([format!("--nats-user={user}"), format!("--nats-password={password}")]);
        }
        flags
    }

    pub async fn jetstream(&self) -> JetStream {
        crate::certificates::install_crypto();
        let urls: Vec<String> = self.url().split(',').map(str::to_owned).collect();
        let connect = async || {
            let mut options = async_nats::ConnectOptions::new();
            if let Some(authority) = &self.authority {
                options = options.add_root_certificates(authority.path());
            }
            if let Some((user, password)) = self.options.user_and_password.clone() {
                options = options.user_and_password(user, password);
            }
            options.connect(&urls).await
        };
        JetStream { client: eventually("NATS takes a connection", connect).await }
    }
}
