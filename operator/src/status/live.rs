//! The hub's status as of now, for the admin API.

use std::time::Duration;

use waystation_api::HubStatus;
use waystation_cluster::Snapshot;
use waystation_jetstream::Error;

use super::{health, overview};
use crate::error::OperatorError;
use crate::hub::Hub;

const STATUS_TIMEOUT: Duration = Duration::from_secs(6);

/// Reads the hub's status. If NATS does not answer, it has the last figures and says so.
pub async fn read_status(hub: &Hub) -> HubStatus {
    let read = tokio::time::timeout(STATUS_TIMEOUT, read_live(hub)).await.unwrap_or(Err(Error::Unanswered.into()));
    let mut status = read.unwrap_or_else(|error| overview::last_seen(hub, &error));
    health::conclude(&mut status, hub.verdicts());
    status
}

async fn read_live(hub: &Hub) -> Result<HubStatus, OperatorError> {
    hub.nats.check_server()?;
    // The config is read first. Every stream that it names was made before it, and so is in the list.
    let snapshot = Snapshot::load(&hub.nats).await?.map(|(snapshot, _)| snapshot).unwrap_or_default();
    let layout = hub.layout();
    let (listing, cluster) = tokio::try_join!(layout.list(), hub.cluster())?;
    Ok(overview::assemble(hub, &snapshot, &listing, &cluster).await)
}
