//! Notices when nats-server runs but can no longer store.
//!
//! After a write error, as from a full disk, NATS freezes the stream until the server restarts. Older versions turn
//! JetStream off instead. Only the server's health check shows either.

use std::time::Duration;

use http::Request;
use serde_json::Value;
use tokio::time::sleep;

use crate::http_client::Connection;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const CHECK_TIMEOUT: Duration = Duration::from_secs(10);
/// A check can fail by chance while a stream is being created or deleted, so it takes this many in a row.
const FAILURES_IN_A_ROW: u32 = 3;

/// The server's monitoring pages.
pub(super) struct Monitor {
    url: String,
    base_path: String,
}

impl Monitor {
    /// The pages on this loopback port, under this path.
    pub fn new(port: u16, base_path: &str) -> Self {
        Self { url: format!("http://127.0.0.1:{port}"), base_path: base_path.to_owned() }
    }

    /// The bytes that the server may store. It has worked that out by the time that it listens.
    pub async fn storage_limit(&self) -> Option<u64> {
        self.page("jsz").await?["config"]["max_storage"].as_u64().filter(|bytes| *bytes > 0)
    }

    /// Reads a page. Returns `None` if the server does not answer, which says nothing about its streams.
    async fn page(&self, name: &str) -> Option<Value> {
        let request = Request::get(format!("{}/{name}", self.base_path));
        let mut connection = Connection::to(&self.url).await.ok()?;
        let (_status, body) = connection.send(request, Vec::new(), CHECK_TIMEOUT).await.ok()?;
        serde_json::from_slice(&body).ok()
    }
}

/// Returns NATS's own reason, once the server needs a restart.
pub(super) async fn until_broken(monitor: &Monitor) -> String {
    let mut has_been_healthy = false;
    let mut failures = 0;
    loop {
        sleep(CHECK_INTERVAL).await;
        let Some(health) = monitor.page("healthz").await else { continue };
        let Some(reason) = health["error"].as_str() else {
            has_been_healthy = true;
            failures = 0;
            continue;
        };
        // A server that has never been healthy is still opening its streams, or has a fault that no restart fixes.
        if has_been_healthy || reason.contains("write error") {
            failures += 1;
        }
        if failures == FAILURES_IN_A_ROW {
            return reason.to_owned();
        }
    }
}
