//! Ending a destination's being disabled.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::{Extension, Json};
use tokio::time::{sleep, timeout};
use waystation_api::Enabled;
use waystation_cluster::control::{Answer, Command};
use waystation_cluster::{Disabled, Report};
use waystation_message::Role;
use waystation_message::timing::PRESENCE;
use waystation_operator::Hub;

use crate::access::Caller;
use crate::action::detach;
use crate::audit::{self, Done};
use crate::error::ApiError;
use crate::subject::Subject;

/// How long the owner's word may take to reach every ingest pod.
const UPTAKE_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// It answers once no more copies are dropped, so that a resend which follows finds all that is missing.
pub(crate) async fn enable(
    State(hub): State<Arc<Hub>>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Result<Json<Enabled>, ApiError> {
    let subject = Subject::find(&hub, &id).await?;
    let published = subject.require_destination()?.disabled;
    detach(caller.clone(), async move {
        let first_disabled = report(&hub, &subject).await?.failing.first_disabled;
        let answer = subject.ask_owner(&hub, &Command::Enable).await?;
        let Some(disabled) =
            published.or(report(&hub, &subject).await?.last_disabled.filter(|_| answer != Answer::Done(0)))
        else {
            return Ok(Json(Enabled::default()));
        };
        audit::action(&hub, &subject, &caller.name, Done::Enabled, 0);
        let late = |_| ApiError::new(503, "it is not enabled in every pod yet: run this again");
        timeout(UPTAKE_TIMEOUT, await_uptake(&hub, &subject, disabled)).await.map_err(late)??;
        Ok(Json(Enabled { disabled_at: Some(first_disabled.unwrap_or(disabled.at).to_string()) }))
    })
    .await
}

async fn report(hub: &Hub, subject: &Subject) -> Result<Report, ApiError> {
    Ok(hub.cluster().await?.report(subject.queues.hash()))
}

async fn await_uptake(hub: &Hub, subject: &Subject, ended: Disabled) -> Result<(), ApiError> {
    loop {
        let latest = Subject::find(hub, &subject.id).await?;
        let entry = latest.require_destination()?;
        let cluster = hub.cluster().await?;
        match cluster.report(subject.queues.hash()).failing.disabled {
            Some(again) if again != ended => {
                return Err(ApiError::new(409, format!("it was disabled again at once, since {}", again.cause())));
            }
            None if entry.disabled.is_none() => {
                let mut ingests = cluster.pods().filter(|(_, pod)| pod.role == Role::Ingest && pod.age <= PRESENCE);
                if ingests.all(|(_, pod)| pod.generation >= entry.since) {
                    return Ok(());
                }
            }
            _ => {}
        }
        sleep(POLL_INTERVAL).await;
    }
}
