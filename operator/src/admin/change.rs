//! The calls that change something. Each is logged.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::{Path, State};
use futures::future::join_all;
use tracing::info;
use waystation_crds::config::Settings;
use waystation_queue::control::{self, Command};
use waystation_queue::metrics::{Dropped, dropped};
use waystation_queue::{Browser, DeadReason, ENDPOINT, Error, Queue, Record, Timestamp};

use super::api::{Cancel, Cancelled, Problem, Purge, Purged, Replay, Replayed, Retried};
use super::{AUDIT_LOG, Answer, Subject, refuse};
use crate::Hub;

/// How long one step of a replay runs.
const REPLAY_STEP: Duration = Duration::from_millis(500);
/// How long a command waits for a worker that is starting or stopping.
const WORKER_TIMEOUT: Duration = Duration::from_secs(10);
/// How long an owner may be without a worker while it hands over.
const HANDOVER: Duration = Duration::from_secs(1);
const MOST_NAMED: usize = 1000;

impl Subject {
    /// The worker's answer, or nothing if there is no worker.
    async fn command(&self, command: &Command) -> Result<Option<control::Answer>, Problem> {
        let started = Instant::now();
        loop {
            match control::send(&self.queues, command).await {
                Err(Error::NoResponders) if self.entry.is_none() || started.elapsed() > HANDOVER => return Ok(None),
                Ok(control::Answer::Busy) if started.elapsed() > WORKER_TIMEOUT => {
                    return Err(refuse(503, "the worker is starting or stopping: try again"));
                }
                Err(Error::NoResponders) | Ok(control::Answer::Busy) => {
                    tokio::time::sleep(Duration::from_millis(100)).await
                }
                Ok(control::Answer::Failed(cause)) => return Err(refuse(409, cause)),
                answer => return Ok(Some(answer?)),
            }
        }
    }

    fn require_destination(&self) -> Result<&waystation_queue::Entry, Problem> {
        self.entry.as_ref().ok_or_else(|| match &*self.id {
            ENDPOINT => refuse(409, "held messages can only be listed, shown and purged"),
            id => refuse(
                409,
                format!("the queues of {id:?} are orphaned: apply a Destination with that id to adopt them"),
            ),
        })
    }

    /// Does what the worker would, when there is none.
    async fn cancel_unowned(&self, queue: Queue, Record { position, mut envelope, .. }: Record) -> Result<(), Error> {
        let keeps =
            Settings::compile(&self.snapshot.settings).is_ok_and(|settings| !settings.dead_letter_retention.is_zero());
        envelope.history.get_or_insert_default().dead_reason = DeadReason::Cancelled;
        if keeps {
            self.queues.dead_letter((queue, position), &envelope).await?;
        }
        self.queues.stream(queue).remove(position, None).await?;
        if !keeps {
            dropped(self.metric_label(), Dropped::Cancelled, 1);
        }
        Ok(())
    }

    /// Orphaned queues have no series of their own.
    fn metric_label(&self) -> &str {
        if self.entry.is_some() || self.id == ENDPOINT { &self.id } else { crate::reconcile::provision::DELETED }
    }
}

pub(super) async fn retry(State(hub): State<Arc<Hub>>, Path(id): Path<String>) -> Answer<Retried> {
    let subject = Subject::find(&hub, &id).await?;
    subject.require_destination()?;
    let retrying = subject.queues.stream(Queue::Retry).messages().await?;
    subject
        .command(&Command::Retry)
        .await?
        .ok_or_else(|| refuse(503, format!("no dispatcher owns {:?}", subject.id)))?;
    info!(target: AUDIT_LOG, destination = subject.id, retrying, "retry: probing now, and every retry is due");
    Ok(Json(Retried { retrying }))
}

pub(super) async fn replay(
    State(hub): State<Arc<Hub>>,
    Path(id): Path<String>,
    Json(ask): Json<Replay>,
) -> Answer<Replayed> {
    let subject = Subject::find(&hub, &id).await?;
    if subject.require_destination()?.draining {
        return Err(refuse(409, format!("{:?} is being deleted, and takes no new messages", subject.id)));
    }
    let dead = subject.queues.stream(Queue::Dead);
    let mut browser = Browser::open(dead.clone(), ask.after).await?.until(ask.until.unwrap_or(u64::MAX));
    let mut done =
        Replayed { total: dead.messages().await?, until: browser.last(), next: Some(ask.after), ..Replayed::default() };
    let (named, now, started) = (ask.messages.iter().collect::<HashSet<_>>(), Timestamp::now(), Instant::now());
    let is_selected = |record: &&Record| {
        (named.is_empty() || named.contains(&record.envelope.id))
            && ask
                .status
                .is_none_or(|status| record.envelope.history.as_ref().is_some_and(|h| h.status == Some(status)))
            && ask.within_millis.is_none_or(|millis| now.since(record.position.stored) <= Duration::from_millis(millis))
    };
    let mut failure = None;
    while done.next.is_some() && failure.is_none() && started.elapsed() < REPLAY_STEP {
        let batch = browser.batch().await?;
        let selected: Vec<&Record> = batch.iter().filter(is_selected).collect();
        // Messages with a key go back one at a time, in the order in which they died.
        let at_once = if selected.iter().any(|record| record.envelope.key.is_some()) { 1 } else { usize::MAX };
        for group in selected.chunks(at_once) {
            let one = async |record: &&Record| if ask.dry_run { Ok(()) } else { subject.queues.replay(record).await };
            for (record, outcome) in group.iter().zip(join_all(group.iter().map(one)).await) {
                match outcome {
                    Ok(()) => {
                        done.replayed += 1;
                        done.found.extend(named.get(&record.envelope.id).copied());
                    }
                    Err(error) => failure = Some(error),
                }
            }
            if failure.is_some() {
                break;
            }
        }
        if failure.is_none() {
            done.scanned += batch.len() as u64;
            done.next = batch.last().map(|record| record.position.sequence);
        }
    }
    if done.replayed > 0 && !ask.dry_run {
        info!(target: AUDIT_LOG, destination = subject.id, messages = done.replayed, "replay: dead letters are queued again");
    }
    done.queue_full = failure == Some(Error::Full);
    failure.filter(|_| !done.queue_full).map_or(Ok(Json(done)), |error| Err(error.into()))
}

pub(super) async fn cancel(
    State(hub): State<Arc<Hub>>,
    Path(id): Path<String>,
    Json(ask): Json<Cancel>,
) -> Answer<Cancelled> {
    let subject = Subject::find(&hub, &id).await?;
    if !(1..=MOST_NAMED).contains(&ask.messages.len()) {
        return Err(refuse(400, format!("messages: name from 1 to {MOST_NAMED}")));
    }
    if subject.queues.stream(Queue::Dead).info().await.err() == Some(Error::NoStream) {
        return Err(refuse(409, format!("{:?} keeps no dead letters: use purge", subject.id)));
    }
    let mut done = Cancelled::default();
    // Later ones first, so that freeing a key sends none that is named.
    let mut places: Vec<_> = subject.search(&[Queue::Queue, Queue::Retry], &ask.messages).await?;
    places.sort_by_key(|(_, record)| std::cmp::Reverse(record.envelope.accepted));
    for (mut queue, mut record) in places {
        let id = record.envelope.id;
        // A message that is being retried often moves between the search and the command.
        for _ in 0..5 {
            match if ask.dry_run {
                Some(control::Answer::Done(1))
            } else {
                subject.command(&Command::Cancel(queue, record.position)).await?
            } {
                None => subject.cancel_unowned(queue, record).await?,
                Some(control::Answer::InFlight) => {
                    done.in_flight.push(id);
                    break;
                }
                Some(control::Answer::Gone) => match subject.search(&[Queue::Retry], &[id]).await?.pop() {
                    Some(moved) => {
                        (queue, record) = moved;
                        continue;
                    }
                    None => break,
                },
                Some(_) => {}
            }
            if !ask.dry_run {
                info!(target: AUDIT_LOG, destination = subject.id, %id, "cancel: a waiting message is now a dead letter");
            }
            done.cancelled.push(id);
            break;
        }
    }
    done.not_found =
        ask.messages.into_iter().filter(|id| !done.cancelled.contains(id) && !done.in_flight.contains(id)).collect();
    Ok(Json(done))
}

pub(super) async fn purge(
    State(hub): State<Arc<Hub>>,
    Path(id): Path<String>,
    Json(ask): Json<Purge>,
) -> Answer<Purged> {
    let subject = Subject::find(&hub, &id).await?;
    let queues: Vec<Queue> = Queue::ALL.into_iter().filter(|queue| ask.queues.contains(queue)).collect();
    if queues.is_empty() {
        return Err(refuse(400, "queues: name at least one of queue, retry and dead"));
    }
    let mut purged = 0;
    if ask.dry_run {
        for &queue in &queues {
            purged += subject.queues.stream(queue).messages().await?;
        }
        return Ok(Json(Purged { purged }));
    }
    // The worker does it, so that it sends nothing from memory afterwards.
    purged = match subject.command(&Command::Purge(queues.clone())).await? {
        Some(control::Answer::Done(purged)) => purged,
        _ => subject.queues.purge(&queues).await?,
    };
    dropped(subject.metric_label(), Dropped::Purged, purged);
    info!(target: AUDIT_LOG, destination = subject.id, messages = purged, ?queues, "purge: messages are deleted");
    Ok(Json(Purged { purged }))
}
