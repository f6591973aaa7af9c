//! How a hub is put together.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::sync::Arc;

use serde_json::Value;
use tempfile::TempDir;

use crate::command::waystation_command;
use crate::{Hub, Kubernetes, Link, Nats, Process, Sender, Service, free_address, http_client, tool};

/// By default the hub is one `waystation run` with its own nats-server.
#[derive(Default)]
pub struct HubBuilder {
    /// The numbers of ingest and dispatcher processes.
    separate: Option<(usize, usize)>,
    nats: Option<Nats>,
    launcher: Launcher,
}

/// All that it takes to start one more process of a hub.
#[derive(Default)]
pub(crate) struct Launcher {
    pub kubernetes: Option<(Arc<Kubernetes>, String)>,
    links: bool,
    flags: Vec<(&'static str, String)>,
    env: Vec<(OsString, OsString)>,
}

impl HubBuilder {
    /// An operator, and this many ingest and dispatcher processes, on a nats-server of the test's.
    pub fn separate(mut self, ingests: usize, dispatchers: usize) -> Self {
        self.separate = Some((ingests, dispatchers));
        self
    }

    /// Uses this NATS, with streams replicated on all its nodes.
    pub fn nats(mut self, nats: Nats) -> Self {
        self.nats = Some(nats);
        self
    }

    /// The operator reads this namespace in place of files. Implies separate processes.
    pub fn kubernetes(mut self, kubernetes: &Arc<Kubernetes>, namespace: &str) -> Self {
        self.launcher.kubernetes = Some((kubernetes.clone(), namespace.to_owned()));
        self.separate.get_or_insert((1, 1));
        self
    }

    /// Each process reaches NATS through its own [`Service::links`].
    pub fn links(mut self) -> Self {
        self.launcher.links = true;
        self
    }

    /// Flags for `operator`, `ingest`, `dispatcher` or `all`. `run` gets every one.
    pub fn flags(mut self, role: &'static str, flags: &[&str]) -> Self {
        assert!(["operator", "ingest", "dispatcher", "all"].contains(&role), "no such role: {role}");
        self.launcher.flags.extend(flags.iter().map(|flag| (role, (*flag).to_owned())));
        self
    }

    /// A variable for every process.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.launcher.env.push((name.into(), value.as_ref().to_owned()));
        self
    }

    /// Starts the hub and waits until it and these destinations are ready.
    pub async fn start(self, manifests: &[Value]) -> Hub {
        let hub = self.launch(manifests).await;
        hub.wait_until_ready(manifests).await;
        hub
    }

    /// Starts the hub and waits for its processes only, not for the destinations.
    pub async fn launch(self, manifests: &[Value]) -> Hub {
        let nats = match self.nats {
            None if self.separate.is_some() || self.launcher.links => Some(Nats::start().await),
            given => given,
        };
        let mut hub = Hub {
            operators: Vec::new(),
            ingests: Vec::new(),
            dispatchers: Vec::new(),
            nats,
            launcher: self.launcher,
            sender: None,
            folder: TempDir::new().expect("a temporary folder"),
        };
        hub.write(manifests).await;
        match self.separate {
            None => {
                let run = hub.launch("run", "run").await;
                hub.operators.push(run);
            }
            Some((ingests, dispatchers)) => {
                hub.add_operator().await;
                for _ in 0..ingests {
                    hub.add_ingest().await;
                }
                for _ in 0..dispatchers {
                    hub.add_dispatcher().await;
                }
            }
        }
        let first = hub.services().find_map(|service| service.ingest_address);
        hub.sender = first.map(Sender::new);
        hub
    }
}

impl Launcher {
    pub async fn spawn(&self, role: &str, name: &str, folder: &Path, nats: Option<&Nats>) -> Service {
        let plays = |part: &str| part == "all" || role == part || role == "run";
        let metrics_address = free_address();
        let ingest_address = plays("ingest").then(free_address);
        let admin_address = plays("operator").then(free_address);

        let mut command = waystation_command();
        command.current_dir(folder).envs(self.env.iter().cloned());
        command.args([role, &format!("--pod-name={name}"), &format!("--metrics-listen={metrics_address}")]);
        command.args(ingest_address.map(|address| format!("--listen={address}")));
        command.args(admin_address.map(|address| format!("--admin-listen={address}")));
        command.arg(if role == "run" { "--data-dir=data" } else { "--key-dir=keys" });
        match &self.kubernetes {
            Some((kubernetes, namespace)) if plays("operator") => {
                command.env("KUBECONFIG", kubernetes.kubeconfig()).args(["--namespace", namespace]);
            }
            None if plays("operator") => _ = command.args(["-f", "manifests"]),
            _ => {}
        }

        let mut links = Vec::new();
        if let Some(nats) = nats {
            let mut addresses = nats.addresses().to_vec();
            for address in addresses.iter_mut().filter(|_| self.links) {
                let link = Link::to(*address).await;
                *address = link.address();
                links.push(link);
            }
            command.args(["--nats-url", &nats.url_through(&addresses)]).args(nats.client_flags());
            command.args(plays("operator").then(|| format!("--replicas={}", addresses.len())));
        } else {
            command.arg("--nats-server").arg(tool("nats-server"));
        }
        command.args(self.flags.iter().filter(|(part, _)| plays(part)).map(|(_, flag)| flag));

        let process = Process::spawn(name, command);
        Service { process, metrics_address, ingest_address, admin_address, links, client: http_client() }
    }
}
