//! Saves an owner's report to NATS, where the operator and the next owner read it.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;
use tracing::debug;
use waystation_cluster::Report;
use waystation_queue::Queues;

/// The shortest time between two saves of one report.
const SAVE_INTERVAL: Duration = Duration::from_millis(500);

/// Saves each change of a report, and repeats a save that fails. It returns when the sender is dropped.
pub(crate) async fn keep_saving(mut reports: watch::Receiver<Report>, queues: Queues) {
    while reports.changed().await.is_ok() {
        let report = reports.borrow_and_update().clone();
        if let Err(error) = Box::pin(report.save(&queues)).await {
            debug!(%error, "cannot save a report");
            reports.mark_changed();
        }
        sleep(SAVE_INTERVAL).await;
    }
}
