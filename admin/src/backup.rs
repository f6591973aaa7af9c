//! Making and restoring a backup, in short steps. The operator keeps nothing between two of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use serde_json::json;
use waystation_api::{BackupStep, Catalog, RestoreQuery, Restored};
use waystation_cluster::{Entry, Snapshot, largest_pack};
use waystation_crds::DestinationId;
use waystation_jetstream::Error;
use waystation_message::backup::{Frame, Saved, Source, VERSION};
use waystation_message::{ENDPOINT, Queue};
use waystation_operator::Hub;
use waystation_queue::backup::{Allowance, Restore, Walk};
use waystation_queue::{HubStream, QueueError, Queues};

use crate::access::Caller;
use crate::action::detach;
use crate::audit::{self, Done};
use crate::error::ApiError;
use crate::subject::Subject;

/// More than NATS adds to a message when it stores it.
const RECORD_OVERHEAD: u64 = 512;

const MAX_IN_BATCH: usize = 1000;

pub(crate) async fn catalog(State(hub): State<Arc<Hub>>) -> Result<Json<Catalog>, ApiError> {
    let snapshot = Snapshot::load(&hub.nats).await?.map(|(snapshot, _)| snapshot).unwrap_or_default();
    let listing = hub.layout().list().await?;
    // A stream without a leader does not say whose it is, so it could be an orphan that nothing else would list.
    let is_a_queue = |name: &&String| Queue::ALL.iter().any(|queue| name.ends_with(queue.label()));
    if let Some(name) = listing.leaderless.iter().find(is_a_queue) {
        return Err(ApiError::new(503, format!("the stream {name} has no leader, so its messages cannot be read")));
    }

    let endpoint = Queues::endpoint(&hub.nats);
    let mut messages = endpoint.stream(Queue::Queue).length().await?;
    let mut sources = BTreeMap::new();
    for info in listing.streams.values() {
        let Some(holder) = info.holder() else { continue };
        messages += info.length();
        sources
            .insert(holder.id.folded().to_owned(), Source { id: holder.id.to_string(), namespace: holder.namespace });
    }
    for entry in snapshot.destinations {
        let Some(id) = entry.id() else { continue };
        sources.insert(id.folded().to_owned(), Source { id: id.to_string(), namespace: entry.namespace });
    }
    let released = endpoint.departures().await?;
    Ok(Json(Catalog { version: VERSION, sources: sources.into_values().collect(), messages, released }))
}

/// Fails if a queue is missing that the config needs. The queues of a destination that has left are simply empty.
async fn require_queue(hub: &Hub, queues: &Queues) -> Result<(), ApiError> {
    let stream = queues.stream(Queue::Queue);
    if stream.info_unless_absent().await?.is_some() {
        return Ok(());
    }
    let Some((snapshot, _)) = Snapshot::load(&hub.nats).await? else { return Ok(()) };
    let mut ids = snapshot.destinations.iter().filter_map(Entry::id);
    if queues.hash() == ENDPOINT || ids.any(|id| Queues::hash_of(&id) == queues.hash()) {
        return Err(ApiError::new(503, format!("the stream {} is missing, so it cannot be read", stream.name())));
    }
    Ok(())
}

pub(crate) async fn step(
    State(hub): State<Arc<Hub>>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    Json(walk): Json<Option<Walk>>,
) -> Result<Vec<u8>, ApiError> {
    let queues = if id == ENDPOINT {
        Queues::endpoint(&hub.nats)
    } else {
        Queues::of(&hub.nats, &DestinationId::new(&id).map_err(|cause| ApiError::new(400, format!("the id {cause}")))?)
    };
    let mut walk = walk.unwrap_or_default();
    require_queue(&hub, &queues).await?;
    let frames = walk.step(&queues).await?;
    let messages =
        Frame::read_all(&frames).iter().flatten().filter(|frame| matches!(frame, Frame::Message(_))).count() as u64;
    audit::read(&caller.name, "backup: messages are read", &id, None, messages);
    let head = json!(BackupStep { walk: json!(walk), finished: walk.is_finished() });
    Ok([format!("{head}\n").into_bytes(), frames].concat())
}

/// Finds the queues to restore to, and how far that has got. It fails if they may not take the file's messages.
async fn open(hub: &Hub, id: &str, query: &RestoreQuery) -> Result<(Subject, Restore), ApiError> {
    let subject = Subject::find(hub, id).await?;
    if (subject.id == ENDPOINT) != (query.source == ENDPOINT) {
        return Err(ApiError::new(400, "held messages, and no others, are restored to the endpoint queue"));
    }
    if subject.id != ENDPOINT {
        let entry = subject.require_destination()?;
        if entry.draining {
            return Err(ApiError::new(409, format!("{:?} is being deleted, and takes no new messages", subject.id)));
        }
        let may_be_a_tenant =
            subject.settings.as_ref().is_none_or(|settings| settings.tenant(&entry.namespace).is_some());
        if let Some(owner) = query.namespace.as_ref().filter(|owner| may_be_a_tenant && **owner != entry.namespace) {
            let cause = format!(
                "{:?} belongs to the tenant {}, and its messages in the file to the namespace {owner}",
                subject.id, entry.namespace
            );
            return Err(ApiError::new(409, cause));
        }
    }
    let restore = Restore::load(&subject.queues, &query.file, &query.source).await?;
    Ok((subject, restore))
}

fn answer(restore: &Restore, no_room: Option<String>) -> Json<Restored> {
    let progress = restore.progress();
    Json(Restored { next: progress.restored, restored: progress.count(), no_room })
}

pub(crate) async fn progress(
    State(hub): State<Arc<Hub>>,
    Path(id): Path<String>,
    Query(query): Query<RestoreQuery>,
) -> Result<Json<Restored>, ApiError> {
    let (_, restore) = open(&hub, &id, &query).await?;
    Ok(answer(&restore, None))
}

pub(crate) async fn start_over(
    State(hub): State<Arc<Hub>>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    Query(query): Query<RestoreQuery>,
) -> Result<Json<Restored>, ApiError> {
    let (subject, mut restore) = open(&hub, &id, &query).await?;
    let restored = restore.progress().count();
    if restored > 0 {
        restore.start_over().await?;
        audit::action(&hub, &subject, &caller.name, Done::RestoreForgotten, restored);
    }
    Ok(answer(&restore, None))
}

pub(crate) async fn restore(
    State(hub): State<Arc<Hub>>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    Query(query): Query<RestoreQuery>,
    body: Bytes,
) -> Result<Json<Restored>, ApiError> {
    let batch = read_batch(&body)?;
    drop(body);
    detach(caller.clone(), async move { restore_batch(&hub, &id, &caller.name, &query, &batch).await }).await
}

fn read_batch(body: &[u8]) -> Result<Vec<Saved>, ApiError> {
    let frames = Frame::read_all(body).map_err(|cause| ApiError::new(400, format!("the body {cause}")))?;
    if frames.len() > MAX_IN_BATCH {
        return Err(ApiError::new(400, format!("the body has more than {MAX_IN_BATCH} messages")));
    }
    let as_message = |frame| match frame {
        Frame::Message(saved) => Ok(saved),
        _ => Err(ApiError::new(400, "the body has a frame that is not a message")),
    };
    frames.into_iter().map(as_message).collect()
}

async fn restore_batch(
    hub: &Hub,
    id: &str,
    user: &str,
    query: &RestoreQuery,
    batch: &[Saved],
) -> Result<Json<Restored>, ApiError> {
    let (subject, mut restore) = open(hub, id, query).await?;
    let rejected = batch.iter().filter(|saved| saved.queue == Queue::Retry);
    let rejected_bytes: u64 = rejected.map(|saved| saved.payload.len() as u64 + RECORD_OVERHEAD).sum();
    let config = subject.config().filter(|config| config.durable);
    let retry_room = if rejected_bytes > 0 { retry_room(&subject, rejected_bytes).await? } else { 0 };
    let before = restore.progress().count();
    let allowance = Allowance { retry_room, largest_pack: config.as_ref().map_or(1, largest_pack) };
    let outcome = restore.add(query.first, batch, allowance).await;
    let messages = restore.progress().count() - before;
    audit::action(hub, &subject, user, Done::Restored, messages);
    let no_room = match outcome {
        Ok(()) => None,
        Err(QueueError::TooLarge) => Some("a message is larger than NATS's max_payload".into()),
        Err(error) if error.is_no_room() => {
            let next = restore.progress().restored.saturating_sub(query.first);
            let is_dead_letter = batch.get(next as usize).is_some_and(|saved| saved.queue == Queue::Dead);
            Some(if is_dead_letter { "its dead letters are full" } else { "its queue is full" }.into())
        }
        // The batch of a command that was interrupted may still be running, so this is worth another try.
        Err(QueueError::Nats(Error::Conflict)) => {
            return Err(ApiError::new(503, "another restore of this file is under way"));
        }
        Err(error) => return Err(error.into()),
    };
    Ok(answer(&restore, no_room))
}

/// How many bytes the retry queue takes before it reaches the room that its worker needs for rescheduling. An
/// elastic one first grows to take `wanted`.
async fn retry_room(subject: &Subject, wanted: u64) -> Result<u64, QueueError> {
    let Some((config, settings)) = subject.config().filter(|config| config.durable).zip(subject.settings.as_ref())
    else {
        return Ok(0);
    };
    let largest_message = settings.max_body_size + waystation_message::Envelope::OVERHEAD;
    let space = match subject.writer.room().make_room(Queue::Retry, wanted + largest_message).await {
        Err(QueueError::Nats(Error::NoStream)) => return Ok(0),
        space => space?,
    };
    let capacity = space.retry_capacity(largest_message).min(config.storage.retry.unwrap_or(u64::MAX));
    Ok(capacity.saturating_sub(space.bytes))
}
