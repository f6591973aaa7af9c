//! Starts the processes of a hub.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use crate::command::waystation_command;
use crate::{Kubernetes, Link, Nats, Process, Service, free_address, http_client, tool, waystation};

/// Has the allocator give freed memory back at once, as the chart has the operator's do.
pub const EAGER_ALLOCATOR: [(&str, &str); 2] = [("MIMALLOC_PURGE_DELAY", "0"), ("MIMALLOC_ALLOW_THP", "0")];

/// All that it takes to start one more process of a hub. The builder's methods describe the fields.
#[derive(Default)]
pub(crate) struct Launcher {
    /// The API server and the namespace that the operators read.
    pub kubernetes: Option<(Arc<Kubernetes>, String)>,
    pub links: bool,
    pub api_links: bool,
    pub without_settings: bool,
    pub synced: bool,
    pub replicas: Option<usize>,
    pub binary: Option<PathBuf>,
    pub data_dir: Option<PathBuf>,
    /// Each flag, after the role that it is for.
    pub flags: Vec<(&'static str, String)>,
    pub env: Vec<(OsString, OsString)>,
}

impl Launcher {
    /// Starts a process in the hub's folder. The role is `operator`, `ingest`, `dispatcher` or `run`.
    pub async fn spawn(&self, role: &str, name: &str, folder: &Path, nats: Option<&Nats>) -> Service {
        let plays = |part: &str| part == "all" || role == part || role == "run";
        let metrics_address = free_address();
        let ingest_address = plays("ingest").then(free_address);
        let admin_address = plays("operator").then(free_address);

        let mut command = waystation_command(&self.binary.clone().unwrap_or_else(waystation));
        command.current_dir(folder).envs(self.env.iter().cloned());
        if role == "operator" {
            command.envs(EAGER_ALLOCATOR);
        }
        command.args([role, &format!("--pod-name={name}"), &format!("--metrics-listen={metrics_address}")]);
        command.args(ingest_address.map(|address| format!("--listen={address}")));
        command.args(admin_address.map(|address| format!("--admin-listen={address}")));
        if role == "run" {
            command.arg("--data-dir").arg(self.data_dir.as_deref().unwrap_or(Path::new("data")));
        } else {
            command.arg("--key-dir=keys");
        }
        let api_link = if plays("operator") { self.point_at_manifests(&mut command).await } else { None };

        let mut links = Vec::new();
        if let Some(nats) = nats {
            links = self.point_at_nats(&mut command, nats).await;
            let replicas = self.replicas.unwrap_or(nats.addresses().len());
            command.args(plays("operator").then(|| format!("--replicas={replicas}")));
        } else {
            command.arg("--nats-server").arg(tool("nats-server"));
            // The first release ignores this variable, and would refuse the flag.
            command.envs((!self.synced).then_some(("WAYSTATION_NO_SYNC", "true")));
        }
        command.args(self.flags.iter().filter(|(part, _)| plays(part)).map(|(_, flag)| flag));

        let process = Process::spawn(name, command);
        Service { process, metrics_address, ingest_address, admin_address, links, api_link, client: http_client() }
    }

    /// Tells an operator where its resources are. Returns its link to the API server, if it is to have one.
    async fn point_at_manifests(&self, command: &mut Command) -> Option<Link> {
        let Some((kubernetes, namespace)) = &self.kubernetes else {
            command.args(["-f", "manifests"]);
            return None;
        };
        command.args(["--namespace", namespace]);
        if !self.api_links {
            command.env("KUBECONFIG", kubernetes.kubeconfig());
            return None;
        }
        let (link, kubeconfig) = kubernetes.link().await;
        command.env("KUBECONFIG", kubeconfig);
        Some(link)
    }

    /// Tells a process where NATS is. Returns its links to the nodes, if it is to have any.
    async fn point_at_nats(&self, command: &mut Command, nats: &Nats) -> Vec<Link> {
        let mut addresses = nats.addresses().to_vec();
        let mut links = Vec::new();
        if self.links {
            for address in &mut addresses {
                let link = Link::to(*address).await;
                *address = link.address();
                links.push(link);
            }
        }
        command.args(["--nats-url", &nats.url_through(&addresses)]).args(nats.client_flags());
        links
    }
}
