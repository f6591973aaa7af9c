//! The troubles that a hub reports in its status and its metrics.

use serde_json::Value;

use crate::{Hub, eventually};

impl Hub {
    /// Waits until status lists a trouble of this kind whose message has each of these parts, and returns the trouble.
    pub async fn wait_for_trouble(&self, kind: &str, parts: &[&str]) -> Value {
        eventually(&format!("status has the trouble {kind} that says {parts:?}"), async || {
            let printed = self.cli(&["status", "-o", "json"]).await;
            let status: Value =
                serde_json::from_str(&printed.stdout).map_err(|error| format!("{error}: {}", printed.stderr))?;
            let says_all = |trouble: &&Value| {
                let message = trouble["message"].as_str().unwrap_or_default();
                parts.iter().all(|part| message.contains(part))
            };
            let found = troubles(&status, kind).find(says_all).cloned();
            found.ok_or_else(|| format!("{} and the problems {}", status["troubles"], status["problems"]))
        })
        .await
    }

    /// Whether status lists a trouble of this kind now.
    pub async fn has_trouble(&self, kind: &str) -> bool {
        troubles(&self.status().await, kind).next().is_some()
    }

    /// Waits until the gauge `trouble` says that this destination has this kind of trouble.
    pub async fn wait_for_trouble_gauge(&self, destination: &str, kind: &str) {
        self.wait_for_metric("trouble", &[("destination", destination), ("kind", kind)], 1).await;
    }

    /// Waits until neither status nor the gauge `trouble` has a trouble of this kind.
    pub async fn wait_for_end_of_trouble(&self, kind: &str) {
        self.wait_for_status(&format!("{kind} has ended"), |status| troubles(status, kind).next().is_none()).await;
        let has_no_series = async || self.metrics().await.get("trouble", &[("kind", kind)]).is_none();
        eventually(&format!("{kind} has no series"), has_no_series).await;
    }
}

fn troubles<'a>(status: &'a Value, kind: &'a str) -> impl Iterator<Item = &'a Value> {
    status["troubles"].as_array().into_iter().flatten().filter(move |trouble| trouble["kind"] == kind)
}
