//! One running `waystation` process and its addresses.

use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};

use crate::{Link, Metrics, Process, Sender, eventually};

/// An operator, an ingest, a dispatcher, or `run`. It derefs to its [`Process`].
pub struct Service {
    pub process: Process,
    pub metrics_address: SocketAddr,
    /// Ingest's and `run`'s.
    pub ingest_address: Option<SocketAddr>,
    /// The operator's and `run`'s.
    pub admin_address: Option<SocketAddr>,
    /// Its own link to each NATS node, if the hub was built with links.
    pub links: Vec<Link>,
    pub(crate) client: reqwest::Client,
}

impl Service {
    pub fn sender(&self) -> Sender {
        Sender::new(self.ingest_address.expect("a service that takes messages"))
    }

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

    /// `None` if nothing answers.
    pub async fn try_metrics(&self) -> Option<Metrics> {
        Some(Metrics::parse(self.get("/metrics").await.ok()?.error_for_status().ok()?.text().await.ok()?))
    }

    pub async fn metrics(&self) -> Metrics {
        self.try_metrics().await.unwrap_or_else(|| panic!("{} serves no metrics", self.name()))
    }

    pub fn cut_links(&self) {
        self.links.iter().for_each(Link::cut);
    }

    pub fn stall_links(&self) {
        self.links.iter().for_each(Link::stall);
    }

    pub fn restore_links(&self) {
        self.links.iter().for_each(Link::restore);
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
