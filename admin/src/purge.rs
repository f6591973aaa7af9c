//! Deleting a destination's messages up to an end.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::{Extension, Json};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::json;
use tokio::time::{Instant, sleep};
use uuid::Uuid;
use waystation_api::{self as api, Purged};
use waystation_cluster::Purge;
use waystation_cluster::action::ActionRecord;
use waystation_cluster::control::{Answer, Command};
use waystation_operator::Hub;
use waystation_operator::finisher::LEFT_ALONE;
use waystation_queue::PurgeEnd;

use crate::access::Caller;
use crate::action::{conclude, detach, require_room_for_action};
use crate::audit::{self, Done};
use crate::error::ApiError;
use crate::subject::Subject;

/// This is long enough for the operator to take up a purge that was cut short.
const EARLIER_PURGE_TIMEOUT: Duration = LEFT_ALONE.saturating_mul(2);
const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub(crate) async fn purge(
    State(hub): State<Arc<Hub>>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    Json(request): Json<api::Purge>,
) -> Result<Json<Purged>, ApiError> {
    let subject = Subject::find(&hub, &id).await?;
    if request.queues.is_empty() {
        return Err(ApiError::new(400, "queues: name at least one of queue, retry and dead"));
    }
    let mut end = PurgeEnd::now(&subject.queues, &request.queues).await?;
    if let Some(text) = &request.end {
        end = earlier_of(end, &read_end(text, &subject)?);
    }
    let text = BASE64_URL_SAFE_NO_PAD.encode(json!([subject.queues.hash(), end]).to_string());
    let purged = if request.dry_run || end.0.is_empty() {
        end.count(&subject.queues).await?
    } else {
        require_room_for_action(&hub).await?;
        await_earlier_purge(&hub, &subject).await?;
        detach(caller.clone(), async move {
            let purge = Purge::new(Uuid::new_v4(), &subject.id, subject.metric_label(), &caller.name, end);
            let mut record = ActionRecord::new::<Purge>(&hub.nats, purge.id);
            record.save(&purge).await?;
            match carry_out(&hub, &subject, &purge).await {
                Ok(purged) => Ok(purged),
                failed => conclude(&mut record, failed).await,
            }
        })
        .await?
    };
    Ok(Json(Purged { purged, end: Some(text) }))
}

/// A purge that was cut short may have counted its messages, and this one would count them again.
async fn await_earlier_purge(hub: &Hub, subject: &Subject) -> Result<(), ApiError> {
    let began = Instant::now();
    while hub.cluster().await?.purges().any(|earlier| earlier.destination == subject.id) {
        if began.elapsed() > EARLIER_PURGE_TIMEOUT {
            return Err(ApiError::new(
                503,
                format!("an earlier purge of {:?} has not ended: try again later", subject.id),
            ));
        }
        sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

fn read_end(text: &str, subject: &Subject) -> Result<PurgeEnd, ApiError> {
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(text).unwrap_or_default();
    match serde_json::from_slice::<(String, PurgeEnd)>(&bytes) {
        Ok((hash, end)) if hash == subject.queues.hash() => Ok(end),
        _ => Err(ApiError::new(400, format!("end: {text:?} is not one that a dry run has given for {:?}", subject.id))),
    }
}

/// The end that goes no further than either. A queue that one of them lacks had no messages, and is left alone.
fn earlier_of(mut end: PurgeEnd, other: &PurgeEnd) -> PurgeEnd {
    end.0.retain(|queue, place| {
        let Some(other) = other.0.get(queue) else { return false };
        place.sequence = place.sequence.min(other.sequence);
        place.stored = place.stored.min(other.stored);
        true
    });
    end
}

async fn carry_out(hub: &Hub, subject: &Subject, purge: &Purge) -> Result<u64, ApiError> {
    let purged = delete(hub, subject, purge).await?;
    audit::action(hub, subject, &purge.user, Done::Purged, purged);
    Ok(purged)
}

/// The owner does it if there is one, so that it sends none of the messages from memory afterwards.
async fn delete(hub: &Hub, subject: &Subject, purge: &Purge) -> Result<u64, ApiError> {
    if purge.has_only_dead_letters() {
        return Ok(purge.carry_out(&subject.queues).await?);
    }
    let command = Command::Purge(purge.clone());
    if let Some(Answer::Done(purged)) = subject.command(hub, &command).await? {
        return Ok(purged);
    }
    let purged = purge.carry_out(&subject.queues).await?;
    // An owner that has started meanwhile lets go of what it has read.
    _ = subject.command(hub, &command).await;
    Ok(purged)
}

/// Finishes a purge that was cut short.
pub(crate) async fn finish(hub: &Hub, purge: Purge) -> Result<(), ApiError> {
    let subject = match Subject::find(hub, &purge.destination).await {
        // The streams have been deleted since they were emptied, and the count is still owed.
        Err(problem) if problem.status == 404 => Subject::gone(hub, &purge.destination)?,
        subject => subject?,
    };
    // An owner of another version refuses it, and it must then wait, since it may have deleted what it has not counted.
    carry_out(hub, &subject, &purge).await.map(drop).map_err(|problem| ApiError::new(503, problem.detail))
}
