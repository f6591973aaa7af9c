//! The calls that change nothing.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Query, State};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use uuid::Uuid;
use waystation_queue::{Browser, ClusterState, DeadReason, Error, Queue, Record, Snapshot};

use super::api::{DestinationStatus, HubStatus, MessageDetail, MessagePage, MessageSummary};
use super::{Answer, Subject, refuse};
use crate::resources::{Reason, Verdict};
use crate::{Hub, overview};

const LONGEST_PAGE: usize = 1000;
const STATUS_TIMEOUT: Duration = Duration::from_secs(6);

pub(super) async fn status(State(hub): State<Arc<Hub>>) -> Json<HubStatus> {
    let live = async {
        let mut cluster = ClusterState::new(&hub.nats).await?;
        let (snapshot, streams, ()) =
            tokio::try_join!(Snapshot::load(&hub.nats), hub.layout.list(), cluster.refresh())?;
        Ok(overview::assemble(&hub.nats, &snapshot.unwrap_or_default().0, &streams, &cluster))
    };
    let mut status = match tokio::time::timeout(STATUS_TIMEOUT, live).await.unwrap_or(Err(Error::Unanswered)) {
        Ok(status) => status,
        Err(error) => {
            let problems = vec![format!("NATS cannot be read ({error}), so these are the last figures seen")];
            HubStatus { problems, ..hub.last_status.lock().clone() }
        }
    };
    let unread = status.destinations.iter().filter(|destination| !destination.queues.contains_key(&Queue::Queue));
    let unread: Vec<_> =
        unread.map(|destination| format!("NATS does not list the queue of {:?}", destination.id)).collect();
    let (verdicts, problems) = hub.verdicts.lock()();
    status.problems.extend(problems.into_iter().chain(unread));
    for Verdict { namespace, name, id, reason, message } in verdicts {
        let is_same = |d: &DestinationStatus| (&d.namespace, &d.name, &d.id) == (&namespace, &name, &id);
        let place = status.destinations.iter().position(is_same);
        // A verdict can be a moment older than the queues, which alone say whether a destination is draining or gone.
        let is_leaving = place.map_or(reason == Reason::Ready.label(), |place| {
            status.destinations[place].reason == Reason::Draining.label()
        });
        if is_leaving || reason == Reason::Draining.label() {
            continue;
        }
        let destination = match place {
            Some(place) => &mut status.destinations[place],
            None => {
                status.destinations.push_mut(DestinationStatus { id, namespace, name, ..DestinationStatus::default() })
            }
        };
        (destination.ready, destination.reason, destination.message) =
            (reason == Reason::Ready.label(), reason, message);
    }
    Json(status)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Page {
    queue: Option<Queue>,
    after: Option<u64>,
    limit: Option<usize>,
}

pub(super) async fn messages(
    State(hub): State<Arc<Hub>>,
    Path(id): Path<String>,
    Query(page): Query<Page>,
) -> Answer<MessagePage> {
    let (queue, limit) = (page.queue.unwrap_or(Queue::Queue), page.limit.unwrap_or(50));
    if !(1..=LONGEST_PAGE).contains(&limit) {
        return Err(refuse(400, format!("limit: must be from 1 to {LONGEST_PAGE}")));
    }
    let subject = Subject::find(&hub, &id).await?;
    let mut browser = Browser::open(subject.queues.stream(queue).clone(), page.after.unwrap_or(0)).await?;
    let mut messages = Vec::new();
    while messages.len() <= limit
        && let batch @ [_, ..] = &browser.batch().await?[..]
    {
        messages.extend(batch.iter().map(|record| summary(queue, record)));
    }
    let next = (messages.len() > limit).then(|| messages[limit - 1].sequence);
    messages.truncate(limit);
    Ok(Json(MessagePage { messages, next }))
}

pub(super) async fn show(
    State(hub): State<Arc<Hub>>,
    Path((id, message)): Path<(String, String)>,
) -> Answer<MessageDetail> {
    let subject = Subject::find(&hub, &id).await?;
    let found = match message.split_once(':') {
        Some((queue, sequence)) => {
            let queue = Queue::ALL.into_iter().find(|known| known.label() == queue);
            let (queue, sequence) = queue.zip(sequence.parse().ok()).ok_or_else(|| not_a_message(&message))?;
            subject.queues.stream(queue).get(sequence).await?.map(|record| (queue, record))
        }
        None => subject.search(&Queue::ALL, &[message.parse().map_err(|_| not_a_message(&message))?]).await?.pop(),
    };
    let (queue, record) = found.ok_or_else(|| refuse(404, format!("{:?} holds no message {message}", subject.id)))?;
    let (envelope, some) = (&record.envelope, |text: &str| (!text.is_empty()).then(|| text.to_owned()));
    let header = |(name, value): (&http::HeaderName, &http::HeaderValue)| {
        (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into())
    };
    Ok(Json(MessageDetail {
        summary: summary(queue, &record),
        sender: some(envelope.sender()),
        idempotency_key: some(envelope.idempotency_key()),
        headers: envelope.headers().iter().map(header).collect(),
        body_base64: BASE64_STANDARD.encode(envelope.body()),
    }))
}

fn not_a_message(text: &str) -> super::Problem {
    refuse(400, format!("{text:?} is neither a message id nor a place such as dead:17"))
}

impl Subject {
    /// The first message with each id. There is no index, so this reads the queues until it has them all.
    pub(super) async fn search(&self, queues: &[Queue], ids: &[Uuid]) -> Result<Vec<(Queue, Record)>, Error> {
        let (mut missing, mut found) = (ids.iter().collect::<std::collections::HashSet<_>>(), Vec::new());
        // Side by side, so that a long queue does not delay a find in a short one.
        let mut browsers = Vec::new();
        for &queue in queues {
            browsers.push((queue, Browser::open(self.queues.stream(queue).clone(), 0).await?));
        }
        while !missing.is_empty() && !browsers.is_empty() {
            let (queue, mut browser) = browsers.remove(0);
            let batch = browser.batch().await?;
            browsers.extend((!batch.is_empty()).then_some((queue, browser)));
            found.extend(
                batch.into_iter().filter(|record| missing.remove(&record.envelope.id)).map(|record| (queue, record)),
            );
        }
        Ok(found)
    }
}

fn summary(queue: Queue, Record { position, envelope, .. }: &Record) -> MessageSummary {
    let history = envelope.history.clone().unwrap_or_default();
    let when_rejected = |time: waystation_queue::Timestamp| (history.errors > 0).then(|| time.to_string());
    MessageSummary {
        id: envelope.id,
        queue,
        sequence: position.sequence,
        accepted_at: envelope.accepted.to_string(),
        attempts: history.attempts,
        first_error_at: when_rejected(history.first_error),
        last_attempt_at: when_rejected(history.last_attempt),
        last_status: history.status,
        excerpt: Some(history.excerpt.clone()).filter(|excerpt| !excerpt.is_empty()),
        reason: (history.dead_reason != DeadReason::Waiting).then(|| history.dead_reason.label().into()),
        key: envelope.key.map(|key| format!("{key:032x}")),
        path: envelope.target().into(),
        size: envelope.body().len() as u64,
    }
}
