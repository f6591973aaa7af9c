//! Queueing dead letters again. A replay is made in short steps, so that a command can show its progress.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::{Extension, Json};
use futures::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use uuid::Uuid;
use waystation_api::{Replay, Replayed};
use waystation_cluster::action::{Action, ActionRecord};
use waystation_history as history;
use waystation_history::{Batch, Entry, Fact, HistoryStore, UserAction};
use waystation_message::{Position, Queue, StoryKey, Timestamp};
use waystation_operator::Hub;
use waystation_queue::{Browser, QueueError, Record, Stored};

use crate::access::Caller;
use crate::action::{conclude, detach};
use crate::audit::{self, Done};
use crate::error::ApiError;
use crate::inspect::summary_of_dead;
use crate::paging::Wanted;
use crate::subject::{Named, Subject};

/// How long one step runs.
const STEP: Duration = Duration::from_millis(500);

/// The dead letters that are being queued again.
#[derive(Serialize, Deserialize)]
pub(crate) struct Replaying {
    destination: String,
    user: String,
    /// When the first try began.
    at: Timestamp,
    letters: Vec<(Position, StoryKey)>,
}

impl Action for Replaying {
    const KIND: &str = "replay";
}

pub(crate) async fn replay(
    State(hub): State<Arc<Hub>>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    Json(request): Json<Replay>,
) -> Result<Json<Replayed>, ApiError> {
    if request.contains.is_some() {
        caller.require_right_to_read()?;
    }
    detach(caller.clone(), async move { take_step(&hub, &id, &caller.name, &request).await }).await.map(Json)
}

async fn take_step(hub: &Hub, id: &str, user: &str, request: &Replay) -> Result<Replayed, ApiError> {
    let subject = Subject::find(hub, id).await?;
    if subject.require_destination()?.draining {
        return Err(ApiError::new(409, format!("{:?} is being deleted, and takes no new messages", subject.id)));
    }
    let dead = subject.queues.stream(Queue::Dead);
    let browser = Browser::open(dead.clone(), request.after).await?.until(request.until.unwrap_or(u64::MAX));
    let total = dead.length().await?;
    let mut step = ReplayStep {
        hub,
        user,
        subject: &subject,
        record: ActionRecord::new::<Replaying>(&hub.nats, Uuid::new_v4()),
        request,
        named: Named::new(&request.messages),
        wanted: Wanted::new(request.status, request.contains.as_deref()),
        now: hub.nats.now(),
        done: Replayed { total, until: browser.last(), next: Some(request.after), ..Replayed::default() },
    };
    let outcome = match step.run(browser).await {
        Ok(()) => Ok(step.done),
        Err(QueueError::Full) => Ok(Replayed { queue_full: true, ..step.done }),
        Err(error) => Err(error.into()),
    };
    conclude(&mut step.record, outcome).await
}

struct ReplayStep<'a> {
    hub: &'a Hub,
    user: &'a str,
    subject: &'a Subject,
    record: ActionRecord,
    request: &'a Replay,
    named: Named,
    wanted: Wanted,
    now: Timestamp,
    done: Replayed,
}

impl ReplayStep<'_> {
    async fn run(&mut self, mut browser: Browser) -> Result<(), QueueError> {
        let started = Instant::now();
        while self.done.next.is_some() && started.elapsed() < STEP {
            let batch = browser.batch().await?;
            let selected: Vec<&Record> = batch.iter().filter(|record| self.selects(record)).collect();
            if self.request.dry_run {
                self.count(&selected);
            } else if !selected.is_empty() {
                self.replay_what_fits(&selected).await?;
            }
            self.done.scanned += batch.len() as u64;
            self.done.next = batch.last().map(|record| record.position.sequence);
        }
        Ok(())
    }

    fn selects(&self, record: &Record) -> bool {
        let dead_for = self.now.since(record.position.stored);
        (self.named.is_empty() || self.named.find(record).is_some())
            && (!self.wanted.is_selective() || self.wanted.allows(&summary_of_dead(record)))
            && self.request.within_millis.is_none_or(|millis| dead_for <= Duration::from_millis(millis))
    }

    fn count(&mut self, replayed: &[&Record]) {
        self.done.replayed += replayed.len() as u64;
        self.done.found.extend(replayed.iter().filter_map(|record| self.named.find(record)));
    }

    /// It fails with [`QueueError::Full`] unless they all fit beside new messages. The last may overdraw the room.
    async fn replay_what_fits(&mut self, selected: &[&Record]) -> Result<(), QueueError> {
        let mut room = self.subject.writer.room().spare_room().await?;
        let fits = |record: &&&Record| {
            let had_room = room > 0;
            room = room.saturating_sub(record.envelope.stored_size());
            had_room
        };
        let fitting = &selected[..selected.iter().take_while(fits).count()];
        if !fitting.is_empty() {
            let letters = fitting.iter().map(|record| (record.position, record.envelope.story_key())).collect();
            let at = self.subject.queues.nats().now();
            let action = Replaying { destination: self.subject.id.clone(), user: self.user.into(), at, letters };
            self.record.save(&action).await?;
            let (replayed, outcome) = action.carry_out(self.hub, self.subject, fitting, at).await;
            self.count(&replayed);
            outcome?;
        }
        if fitting.len() < selected.len() { Err(QueueError::Full) } else { Ok(()) }
    }
}

impl Replaying {
    pub(crate) async fn finish(self, hub: &Hub) -> Result<(), ApiError> {
        let subject = Subject::find(hub, &self.destination).await?;
        let dead = subject.queues.stream(Queue::Dead);
        let mut left = Vec::new();
        if dead.info_unless_absent().await?.is_some() {
            for (position, _) in &self.letters {
                left.extend(dead.get(position.sequence, None).await?.filter(|record| record.position == *position));
            }
        }
        // The queue of a destination that is being deleted takes nothing more, so those stay dead letters.
        let takes_messages = subject.entry.as_ref().is_some_and(|entry| !entry.draining);
        let left: Vec<&Record> = left.iter().collect();
        if !takes_messages {
            let messages = self.record(&subject, &left.iter().map(|record| (record.position, None)).collect()).await;
            audit::action(hub, &subject, &self.user, Done::Replayed, messages);
            return Ok(());
        }
        match self.carry_out(hub, &subject, &left, hub.nats.now()).await {
            (_, Ok(()) | Err(QueueError::Full)) => Ok(()),
            (_, Err(error)) => Err(error.into()),
        }
    }

    /// Replays those of the letters that are `left`. Returns the ones that it has, and the error that has stopped it.
    async fn carry_out<'a>(
        &self,
        hub: &Hub,
        subject: &Subject,
        left: &[&'a Record],
        now: Timestamp,
    ) -> (Vec<&'a Record>, Result<(), QueueError>) {
        // Messages with a key go back one at a time, in the order in which they died.
        let at_once = if left.iter().any(|record| record.envelope.key.is_some()) { 1 } else { usize::MAX };
        let mut outcomes = Vec::new();
        for group in left.chunks(at_once) {
            outcomes.extend(join_all(group.iter().map(|record| subject.writer.replay(record))).await);
            if outcomes.iter().any(Result::is_err) {
                break;
            }
        }
        let mut times: HashMap<_, _> = left.iter().map(|record| (record.position, None)).collect();
        let mut replayed = Vec::new();
        for (&record, stored) in
            left.iter().zip(&outcomes).filter_map(|(record, outcome)| Some((record, outcome.as_ref().ok()?)))
        {
            times.insert(record.position, Some(if *stored == Stored::New { now } else { self.at }));
            replayed.push(record);
        }
        let messages = self.record(subject, &times).await;
        // A full queue has certainly stored nothing, so any other error matters more.
        let error = outcomes.into_iter().filter_map(Result::err).min_by_key(QueueError::is_no_room);
        // The try that ends the step logs all of it.
        let failure = error.clone().filter(|error| *error != QueueError::Full).map(ApiError::from);
        if !failure.is_some_and(|failure| failure.may_pass()) {
            audit::action(hub, subject, &self.user, Done::Replayed, messages);
        }
        (replayed, error.map_or(Ok(()), Err))
    }

    /// Enters the replayed letters in history, and returns their number. `times` says when each letter that this try has
    /// found was queued, if it was. The others went in the first try.
    async fn record(&self, subject: &Subject, times: &HashMap<Position, Option<Timestamp>>) -> u64 {
        let mut batch = Batch::default();
        let mut messages = 0;
        for &(position, key) in &self.letters {
            let Some(at) = times.get(&position).copied().unwrap_or(Some(self.at)) else { continue };
            let Self { destination, user, .. } = self;
            batch.add(&Entry { key, fact: Fact::Copy { destination, at, step: history::Step::Replayed } });
            batch.add(&Entry { key, fact: Fact::Asked { destination, at, action: UserAction::Replay, user } });
            messages += 1;
        }
        HistoryStore::new(subject.queues.nats()).record(batch).await;
        messages
    }
}
