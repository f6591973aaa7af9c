//! Opening history for one request, by the settings in force.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use tokio::sync::{Semaphore, SemaphorePermit};
use waystation_api::HistorySettings;
use waystation_cluster::Snapshot;
use waystation_crds::config::Settings;
use waystation_history::{HistoryStore, Reader};
use waystation_jetstream::Error;
use waystation_operator::Hub;

use crate::access::Reach;
use crate::error::ApiError;

/// The requests that may read history at once. Each has a bounded share of the operator's memory.
static READERS: Semaphore = Semaphore::const_new(2);

pub(crate) async fn settings(State(hub): State<Arc<Hub>>) -> Result<Json<HistorySettings>, ApiError> {
    let history = load_settings(&hub).await?.1.history;
    let fields = history.fields.iter().map(|(name, _)| name.clone()).collect();
    Ok(Json(HistorySettings { on: history.is_on(), bodies: history.bodies, fields }))
}

async fn load_settings(hub: &Hub) -> Result<(Snapshot, Settings), ApiError> {
    let snapshot = Snapshot::load(&hub.nats).await?.map(|(snapshot, _)| snapshot).unwrap_or_default();
    match snapshot.compile_settings() {
        Ok(settings) if snapshot.not_understood.is_none() => Ok((snapshot, settings)),
        _ => Err(ApiError::new(409, "the operator needs an upgrade to read the settings")),
    }
}

/// History, opened for one request.
pub(super) struct View {
    pub reader: Reader,
    pub snapshot: Snapshot,
    pub settings: Settings,
    _turn: Option<SemaphorePermit<'static>>,
}

impl View {
    /// Its stories tell only of the destinations within `reach`.
    pub(super) async fn open(hub: &Hub, reach: &Reach) -> Result<Self, ApiError> {
        let turn = READERS.acquire().await.ok();
        let (snapshot, settings) = load_settings(hub).await?;
        if !settings.history.is_on() {
            return Err(ApiError::new(409, "history is off, because history.retention is 0 in the settings"));
        }
        let pods = hub.pod_count();
        match Reader::open(HistoryStore::new(&hub.nats), pods).await {
            Ok(mut reader) => {
                if !reach.is_everything() {
                    reader.limit_to(reach.ids_in(&snapshot));
                }
                Ok(Self { reader, snapshot, settings, _turn: turn })
            }
            Err(Error::NoStream) => Err(ApiError::new(409, "the hub has no history: `waystation status` says why")),
            Err(error) => Err(error.into()),
        }
    }

    /// Fails unless bodies are kept, which `what` needs.
    pub(super) fn require_bodies(&self, what: &str) -> Result<(), ApiError> {
        if self.settings.history.bodies {
            return Ok(());
        }
        let advice = "set history.bodies: true in the settings, which keeps those of later messages";
        Err(ApiError::new(409, format!("{what} needs the messages' bodies, and history does not keep them: {advice}")))
    }
}
