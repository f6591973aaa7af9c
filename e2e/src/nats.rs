//! A real nats-server, alone or as a cluster.

use std::fmt::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Authority, JetStream, Process, VolatileDisk, eventually, free_address, http_client, tool};

/// The default pool of three, and the system account's own.
const ROUTES_PER_PEER: usize = 4;

/// How to set up a [`Nats`]. The default is one node that asks nothing of its clients.
#[derive(Clone)]
pub struct NatsOptions {
    /// The number of servers. More than one make a cluster.
    pub nodes: usize,
    /// Whether clients need TLS. The server's certificate is from [`Nats::authority`].
    pub tls: bool,
    /// The credentials that clients must give.
    pub user_and_password: Option<(String, String)>,
    /// The largest message, as NATS writes sizes.
    pub max_payload: &'static str,
    /// The most that streams may reserve on each node, as NATS writes sizes.
    pub max_file_store: &'static str,
    /// Syncs each message to disk before acknowledging it.
    pub sync_always: bool,
    /// Gives each node a disk of its own, for [`Nats::cut_power`].
    pub volatile_disks: bool,
    /// More lines for each node's config file.
    pub extra_config: String,
    /// More lines for the `jetstream` block of each node's config file.
    pub jetstream_config: String,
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
            volatile_disks: false,
            extra_config: String::new(),
            jetstream_config: String::new(),
        }
    }
}

/// Running NATS servers with JetStream.
pub struct Nats {
    /// The servers' processes. A node keeps its address and its data over a restart.
    pub nodes: Vec<Process>,
    /// The authority behind the servers' certificates, if they use TLS.
    pub authority: Option<Authority>,
    addresses: Vec<SocketAddr>,
    /// The address of the leafnode server that clients use, if there is one.
    leafnode: Option<SocketAddr>,
    monitors: Vec<SocketAddr>,
    routes: Vec<SocketAddr>,
    options: NatsOptions,
    /// Each node's disk, if they have their own.
    disks: Vec<VolatileDisk>,
    folder: TempDir,
}

impl Nats {
    /// Starts one node.
    pub async fn start() -> Self {
        Self::start_with(NatsOptions::default()).await
    }

    /// Starts three nodes.
    pub async fn cluster() -> Self {
        Self::start_with(NatsOptions { nodes: 3, ..NatsOptions::default() }).await
    }

    /// Starts the nodes, and waits until they are healthy.
    pub async fn start_with(options: NatsOptions) -> Self {
        let addresses = || (0..options.nodes).map(|_| free_address()).collect::<Vec<_>>();
        let mut nats = Self {
            nodes: Vec::new(),
            authority: options.tls.then(Authority::generate),
            addresses: addresses(),
            leafnode: None,
            monitors: addresses(),
            routes: addresses(),
            disks: Vec::new(),
            folder: TempDir::new().expect("a temporary folder"),
            options,
        };
        for node in 0..nats.routes.len() {
            if nats.options.volatile_disks {
                nats.disks.push(VolatileDisk::mount().await);
            }
            nats.spawn(&format!("nats-{node}"), &nats.config(node));
        }
        nats.ready().await;
        nats
    }

    /// Starts a server with this JetStream domain, and a leafnode server without JetStream that connects to it.
    ///
    /// A hub gets the leafnode's address, so it has to be told the domain. [`Self::jetstream`] goes to the first server.
    pub async fn leafnode_of_domain(domain: &str) -> Self {
        let uplink = free_address();
        let mut nats = Self::start_with(NatsOptions {
            extra_config: format!("leafnodes {{ listen: \"{uplink}\", no_advertise: true }}"),
            jetstream_config: format!("domain: {domain:?}"),
            ..NatsOptions::default()
        })
        .await;

        let listen = free_address();
        let monitor = free_address();
        let max_payload = nats.options.max_payload;
        let config = format!(
            "server_name: leafnode\nlisten: \"{listen}\"\nhttp: \"{monitor}\"\n\
             max_payload: {max_payload}\nmax_pending: 256MB\n\
             leafnodes {{ remotes: [{{ url: \"nats://{uplink}\" }}] }}\n"
        );
        nats.spawn("leafnode", &config);
        nats.leafnode = Some(listen);
        nats.monitors.push(monitor);
        nats.ready().await;
        nats
    }

    /// Adds a node to a cluster, and waits until it is healthy.
    pub async fn add_node(&mut self) {
        let node = self.routes.len();
        for addresses in [&mut self.addresses, &mut self.monitors, &mut self.routes] {
            addresses.push(free_address());
        }
        self.spawn(&format!("nats-{node}"), &self.config(node));
        self.ready().await;
    }

    fn spawn(&mut self, name: &str, config: &str) {
        let path = self.folder.path().join(format!("{name}.conf"));
        std::fs::write(&path, config).expect("the config is written");
        let mut command = Command::new(tool("nats-server"));
        command.arg("-c").arg(path);
        self.nodes.push(Process::spawn(name, command));
    }

    /// Stops every node, empties its store, and starts it again, as when the volumes are replaced.
    pub async fn wipe(&mut self) {
        for node in &mut self.nodes {
            node.kill();
        }
        for node in 0..self.addresses.len() {
            std::fs::remove_dir_all(self.store(node)).expect("the store is removed");
        }
        for node in &mut self.nodes {
            node.restart();
        }
        self.ready().await;
    }

    /// Kills these nodes at one moment, and has their disks forget what was not synced. It does not start them again.
    pub async fn cut_power(&mut self, nodes: &[usize]) {
        // No node may live to see another one go.
        for &node in nodes {
            self.nodes[node].freeze();
        }
        for &node in nodes {
            self.nodes[node].kill();
        }
        assert!(self.options.volatile_disks, "a power cut needs `volatile_disks`");
        let disks = self.disks.iter_mut().enumerate().filter(|(node, _)| nodes.contains(node));
        futures::future::join_all(disks.map(|(_, disk)| disk.cut_power())).await;
    }

    /// Does for a stopped node what the chart does before each start of a synced cluster's. Returns what it printed.
    pub async fn repair_store(&self, node: usize) -> String {
        if self.addresses.len() == 1 || !self.options.sync_always {
            return String::new();
        }
        let repaired = crate::repair_store(&self.store(node), &[]).await.success();
        repaired.stdout + &repaired.stderr
    }

    /// A node's `store_dir`.
    pub fn store(&self, node: usize) -> PathBuf {
        let disk = self.disks.get(node).map_or_else(|| self.folder.path().to_owned(), VolatileDisk::path);
        disk.join(format!("nats-{node}"))
    }

    fn config(&self, node: usize) -> String {
        let routes = &self.routes;
        let NatsOptions { max_payload, max_file_store, extra_config, jetstream_config, .. } = &self.options;
        let listen = self.addresses[node];
        let monitor = self.monitors[node];
        let store = self.store(node);
        let sync = if self.options.sync_always { ", sync_interval: always" } else { "" };
        let mut config = format!(
            "server_name: nats-{node}\nlisten: \"{listen}\"\nhttp: \"{monitor}\"\n\
             max_payload: {max_payload}\nmax_pending: 256MB\n\
             jetstream {{ store_dir: {store:?}, max_file_store: {max_file_store}{sync}\n{jetstream_config}\n}}\n{extra_config}\n"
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

    /// Waits until JetStream is healthy and current on every node, and a cluster can place streams on them all.
    pub async fn ready(&self) {
        let client = http_client();
        for monitor in &self.monitors {
            let health = async || client.get(format!("http://{monitor}/healthz")).send().await?.error_for_status();
            eventually("NATS is healthy", health).await;
        }
        // Two nodes that dial each other at once may both close a route, and open it again a second later. They are
        // healthy meanwhile, since the system account has a route of its own, but clients' messages between them are lost.
        let routes = ROUTES_PER_PEER * (self.routes.len() - 1);
        for node in 0..self.routes.len() {
            let has_all = async || self.monitor(node, "routez").await.is_ok_and(|page| page["num_routes"] == routes);
            eventually("NATS has all its routes", has_all).await;
        }
        if self.routes.len() > 1 {
            self.every_peer_is_online().await;
        }
        if self.leafnode.is_some() {
            let is_connected = async || self.monitor(0, "leafz").await.is_ok_and(|page| page["leafnodes"] == 1);
            eventually("the leafnode is connected", is_connected).await;
        }
    }

    /// The leader takes a healthy node for offline until its first statistics come, and no monitoring page shows that.
    /// The refusal of a stream that no node can hold does, since it gives every node's reason.
    async fn every_peer_is_online(&self) {
        let jetstream = self.jetstream().await;
        let stream = json!({"name": "NOWHERE", "num_replicas": 3, "placement": {"tags": ["none"]}});
        let are_online = async || {
            let answer = jetstream.try_api("STREAM.CREATE.NOWHERE", stream.clone()).await;
            answer.is_err_and(|refusal| refusal.contains("tags not matched") && !refusal.contains("peer offline"))
        };
        eventually("NATS's leader has heard from every node", are_online).await;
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

    /// The addresses that a hub connects to.
    pub fn addresses(&self) -> &[SocketAddr] {
        self.leafnode.as_ref().map_or(&self.addresses, std::slice::from_ref)
    }

    /// The folder with every node's data.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The value for `--nats-url`.
    pub fn url(&self) -> String {
        self.url_through(self.addresses())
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

    /// Connects to JetStream directly, past any link or leafnode.
    pub async fn jetstream(&self) -> JetStream {
        crate::certificates::install_crypto();
        let urls: Vec<String> = self.url_through(&self.addresses).split(',').map(str::to_owned).collect();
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
