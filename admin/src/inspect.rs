//! Listing and showing messages.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use waystation_api::{Address, MessageDetail, MessagePage, MessageSummary, PageQuery};
use waystation_cluster::{LastReport, Report};
use waystation_crds::config::Retries;
use waystation_jetstream::Error;
use waystation_message::{AttemptLog, DeadReason, Queue, Timestamp};
use waystation_operator::{Hub, refused_actions};
use waystation_queue::{Record, retry_due_at};

use crate::access::Caller;
use crate::error::ApiError;
use crate::paging::{self, Found};
use crate::subject::Subject;
use crate::{audit, history};

const DEFAULT_PAGE: usize = 50;
const MAX_PAGE_LENGTH: usize = 1000;

pub(crate) async fn messages(
    State(hub): State<Arc<Hub>>,
    Path(id): Path<String>,
    Query(page): Query<PageQuery>,
) -> Result<Json<MessagePage>, ApiError> {
    let queue = page.queue.unwrap_or(Queue::Queue);
    let limit = page.limit.unwrap_or(DEFAULT_PAGE);
    if !(1..=MAX_PAGE_LENGTH).contains(&limit) {
        return Err(ApiError::new(400, format!("limit: must be from 1 to {MAX_PAGE_LENGTH}")));
    }
    let subject = Subject::find(&hub, &id).await?;
    let schedule = RetrySchedule::of(&subject, queue).await?;
    let summarize = |record: &Record| summary(queue, record, schedule.as_ref());
    let stream = subject.queues.stream(queue);
    let is_ordered = subject.entry.as_ref().is_some_and(|entry| entry.spec.ordering.is_some());
    let Found { messages, next } = if is_ordered && queue == Queue::Retry {
        paging::read_blocking_first(stream, &page, limit, summarize).await?
    } else {
        paging::read(stream, &page, limit, summarize).await?
    };
    let other_queues = if messages.is_empty() { other_queues(&subject, queue).await? } else { BTreeMap::new() };
    Ok(Json(MessagePage { messages, next, other_queues }))
}

/// The lengths of the queues other than `listed` that have messages.
async fn other_queues(subject: &Subject, listed: Queue) -> Result<BTreeMap<Queue, u64>, Error> {
    let mut lengths = BTreeMap::new();
    for queue in Queue::ALL.into_iter().filter(|&queue| queue != listed) {
        lengths.insert(queue, subject.queues.stream(queue).length().await?);
    }
    lengths.retain(|_, length| *length > 0);
    Ok(lengths)
}

pub(crate) async fn show(
    State(hub): State<Arc<Hub>>,
    Extension(caller): Extension<Caller>,
    Path((id, message)): Path<(String, String)>,
) -> Result<Json<MessageDetail>, ApiError> {
    let subject = Subject::find(&hub, &id).await?;
    let found = find(&subject, &message).await?;
    let Some((queue, record)) = found else {
        let story = history::where_it_went(&hub, &caller.reach, &subject.id, &message).await;
        return Err(ApiError::new(404, format!("{:?} holds no message {message}{story}", subject.id)));
    };
    let envelope = &record.envelope;
    audit::read(&caller.name, "show: a body is read from a queue", &subject.id, Some(envelope.id), 1);
    Ok(Json(MessageDetail {
        summary: summary(queue, &record, RetrySchedule::of(&subject, queue).await?.as_ref()),
        method: Some(envelope.method.to_string()),
        refuses: refused_actions(subject.entry.as_ref()),
        sender: unless_empty(envelope.sender()),
        idempotency_key: unless_empty(envelope.idempotency_key()),
        headers: caller.headers_of(envelope, subject.config().as_slice()),
        body_base64: BASE64_STANDARD.encode(envelope.body()),
    }))
}

/// Finds a message by its id or address, or by a place such as `dead:17` or `queue:17.3`.
async fn find(subject: &Subject, message: &str) -> Result<Option<(Queue, Record)>, ApiError> {
    if let Ok(address) = message.parse() {
        return Ok(subject.search(&Queue::ALL, &[address], |_, queue, record| (queue, record)).await?.pop());
    }
    let place = message.split_once(':').and_then(|(label, number)| {
        let number = match number.split_once('.') {
            Some((sequence, part)) => (sequence.parse().ok()?, Some(part.parse().ok()?)),
            None => (number.parse().ok()?, None),
        };
        Some((Queue::ALL.into_iter().find(|queue| queue.label() == label)?, number))
    });
    let not_a_message =
        || ApiError::new(400, format!("{message:?} is neither a message id nor a place such as dead:17"));
    let (queue, (sequence, part)) = place.ok_or_else(not_a_message)?;
    Ok(subject.queues.stream(queue).get(sequence, part).await?.map(|record| (queue, record)))
}

/// When a destination's rejected messages are due.
struct RetrySchedule {
    retries: Retries,
    /// Every retry that was last attempted before this time is due, after a `retry` command or a change of URL.
    due_before: Timestamp,
}

impl RetrySchedule {
    /// The schedule for the messages in `queue`, if they have one.
    async fn of(subject: &Subject, queue: Queue) -> Result<Option<Self>, Error> {
        let destination = subject.entry.clone().zip(subject.settings.as_ref()).filter(|_| queue == Queue::Retry);
        let Some(config) = destination.and_then(|(mut entry, settings)| entry.compile(settings).ok()) else {
            return Ok(None);
        };
        let due_before = match Report::load(&subject.queues).await? {
            LastReport::Found { report, .. } => report.hurried,
            LastReport::Absent | LastReport::Unreadable(_) => Timestamp(0),
        };
        Ok(Some(Self { retries: config.retries, due_before }))
    }

    /// A message that waits behind another has no time of its own, and one that has been given up is not retried.
    fn due_at(&self, history: &AttemptLog) -> Option<Timestamp> {
        let due = retry_due_at(history.last_attempt, self.retries.delay_after(history.errors), self.due_before);
        (history.errors > 0 && history.dead_reason == DeadReason::Waiting).then_some(due)
    }
}

/// What a list shows of a dead letter.
pub(crate) fn summary_of_dead(record: &Record) -> MessageSummary {
    summary(Queue::Dead, record, None)
}

fn summary(queue: Queue, record: &Record, schedule: Option<&RetrySchedule>) -> MessageSummary {
    let Record { position, part, envelope, .. } = record;
    let history = envelope.attempt_log.clone().unwrap_or_default();
    let if_rejected = |time: Timestamp| (history.errors > 0).then(|| time.to_string());
    MessageSummary {
        id: envelope.id,
        address: Some(Address::of(envelope.id, envelope.accepted)).filter(|address| address.accepted.is_some()),
        queue,
        sequence: position.sequence,
        part: part.number(),
        accepted_at: envelope.accepted.to_string(),
        attempts: history.attempts,
        first_error_at: if_rejected(history.first_error),
        last_attempt_at: if_rejected(history.last_attempt),
        next_retry_at: schedule.and_then(|schedule| schedule.due_at(&history)).map(|due| due.to_string()),
        last_status: history.status,
        excerpt: unless_empty(&history.excerpt),
        reason: (history.dead_reason != DeadReason::Waiting).then(|| history.dead_reason.label().into()),
        key: envelope.key.map(|key| format!("{key:032x}")),
        blocks_key: queue == Queue::Retry && envelope.key.is_some() && history.errors > 0,
        path: envelope.target().into(),
        size: envelope.body().len() as u64,
    }
}

fn unless_empty(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.into())
}
