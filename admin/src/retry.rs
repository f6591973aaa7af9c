//! Making a destination's retries due.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::{Extension, Json};
use waystation_api::{Action, Address, Retried, RetriedMessages, RetryMessages};
use waystation_cluster::Entry;
use waystation_cluster::control::{Answer, Command};
use waystation_message::Queue;
use waystation_operator::{Hub, refused_actions};
use waystation_queue::{MessageHandle, Record};

use crate::access::Caller;
use crate::action::detach;
use crate::audit::{self, Done};
use crate::error::ApiError;
use crate::subject::{Subject, check_named};

pub(crate) async fn retry(
    State(hub): State<Arc<Hub>>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Result<Json<Retried>, ApiError> {
    detach(caller.clone(), async move { make_due(&hub, &caller.name, &id).await }).await.map(Json)
}

async fn make_due(hub: &Hub, user: &str, id: &str) -> Result<Retried, ApiError> {
    let subject = Subject::find(hub, id).await?;
    let entry = subject.require_destination()?;
    refuse_if_disabled(&subject.id, entry)?;
    let suspended = entry.spec.suspend == Some(true);
    let retrying = subject.queues.stream(Queue::Retry).length().await?;
    subject.ask_owner(hub, &Command::Retry).await?;
    audit::action(hub, &subject, user, Done::Retried, retrying);
    Ok(Retried { retrying, suspended })
}

fn refuse_if_disabled(id: &str, entry: &Entry) -> Result<(), ApiError> {
    entry.disabled.map_or(Ok(()), |_| Err(ApiError::new(409, format!("{id:?} is disabled: enable it first"))))
}

pub(crate) async fn retry_messages(
    State(hub): State<Arc<Hub>>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    Json(request): Json<RetryMessages>,
) -> Result<Json<RetriedMessages>, ApiError> {
    check_named(&request.messages)?;
    let subject = Subject::find(&hub, &id).await?;
    let entry = subject.require_destination()?;
    refuse_if_disabled(&subject.id, entry)?;
    if refused_actions(Some(entry)).contains(&Action::Retry) {
        return Err(ApiError::new(409, format!("{:?} is suspended or blocked, so nothing would be sent", subject.id)));
    }
    let place = |address, queue, record: Record| {
        let is_rejected = record.envelope.attempt_log.as_ref().is_some_and(|log| log.errors > 0);
        (address, is_rejected.then(|| MessageHandle::of(queue, &record)))
    };
    let found = subject.search(&[Queue::Retry], &request.messages, place).await?;
    detach(caller.clone(), async move {
        let mut done = RetriedMessages::default();
        let outcome = make_each_due(&hub, &subject, found, request.dry_run, &mut done).await;
        if !request.dry_run {
            audit::action(&hub, &subject, &caller.name, Done::RetriedSome, done.due.len() as u64);
        }
        done.not_found = request.messages;
        done.not_found.retain(|address| !done.due.contains(address) && !done.behind.contains(address));
        outcome.map(|()| Json(done))
    })
    .await
}

/// A message that was `found` has no handle if it only waits behind its key.
async fn make_each_due(
    hub: &Hub,
    subject: &Subject,
    found: Vec<(Address, Option<MessageHandle>)>,
    is_dry_run: bool,
    done: &mut RetriedMessages,
) -> Result<(), ApiError> {
    for (address, handle) in found {
        let Some(handle) = handle else {
            done.behind.push(address);
            continue;
        };
        if is_dry_run || subject.ask_owner(hub, &Command::RetryOne(handle)).await? != Answer::Gone {
            done.due.push(address);
        }
    }
    Ok(())
}
