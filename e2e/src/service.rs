//! One running `waystation` process and its addresses.

use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};
use std::path::Path;

use crate::{Link, Metrics, Process, Sender, eventually};

/// An operator, an ingest, a dispatcher, or `run`. It derefs to its [`Process`].
pub struct Service {
    /// The process itself.
    pub process: Process,
    /// Where it serves its metrics and its probes.
    pub metrics_address: SocketAddr,
    /// Where it takes messages. Only ingest and `run` do.
    pub ingest_address: Option<SocketAddr>,
    /// Where it serves the admin API. Only the operator and `run` do.
    pub admin_address: Option<SocketAddr>,
    /// Its own link to each NATS node, if the hub was built with links.
    pub links: Vec<Link>,
    /// An operator's own link to the API server, if the hub was built with [`crate::HubBuilder::api_links`].
    pub api_link: Option<Link>,
    pub(crate) client: reqwest::Client,
}

impl Service {
    /// A sender that posts to this service.
    pub fn sender(&self) -> Sender {
        Sender::new(self.ingest_address.expect("a service that takes messages"))
    }

    /// The value of `--admin-url` that reaches this service.
    pub fn admin_url(&self) -> String {
        format!("http://{}", self.admin_address.expect("a service with the admin API"))
    }

    async fn get(&self, path: &str) -> reqwest::Result<reqwest::Response> {
        self.client.get(format!("http://{}{path}", self.metrics_address)).send().await
    }

    /// The status of `/healthz` or `/readyz`, or `None` if nothing answers.
    pub async fn probe(&self, path: &str) -> Option<u16> {
        Some(self.get(path).await.ok()?.status().as_u16())
    }

    /// Waits for `/readyz`, and fails at once if the process exits.
    pub async fn ready(&mut self) {
        eventually(&format!("{} is ready", self.name()), async || {
            assert!(self.process.is_running(), "{} has exited", self.name());
            self.probe("/readyz").await == Some(200)
        })
        .await;
    }

    /// Starts it again from another binary, with the same flags and addresses, and does not wait until it is ready.
    ///
    /// A process that still runs is killed. For a graceful replacement, call [`Process::stop`] first.
    pub fn restart_with(&mut self, binary: &Path) {
        self.process.restart_with(binary);
    }

    /// Scrapes its metrics, or returns `None` if nothing answers.
    pub async fn try_metrics(&self) -> Option<Metrics> {
        Some(Metrics::parse(self.get("/metrics").await.ok()?.error_for_status().ok()?.text().await.ok()?))
    }

    /// Scrapes its metrics, and panics if nothing answers.
    pub async fn metrics(&self) -> Metrics {
        self.try_metrics().await.unwrap_or_else(|| panic!("{} serves no metrics", self.name()))
    }

    /// Cuts each of its links to NATS.
    pub fn cut_links(&self) {
        for link in &self.links {
            link.cut();
        }
    }

    /// Stalls each of its links to NATS.
    pub fn stall_links(&self) {
        for link in &self.links {
            link.stall();
        }
    }

    /// Restores each of its links to NATS.
    pub fn restore_links(&self) {
        for link in &self.links {
            link.restore();
        }
    }
}

impl Deref for Service {
    type Target = Process;
    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Service {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}
