//! Queueing messages from history. A resend is made in short steps, so that a command can show its progress, and
//! can be resumed.
//!
//! | File | Job |
//! |---|---|
//! | `step` | What one step works with |
//! | `judge` | Which messages it sends |
//! | `store` | Storing and counting them |

mod judge;
mod step;
mod store;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::{Extension, Json};
use tokio::time::Instant;
use uuid::Uuid;
use waystation_api::{Resend, Resent};
use waystation_cluster::Config;
use waystation_cluster::action::ActionRecord;
use waystation_history::{Batch, Order, RawStory, Reader, Story, Walk};
use waystation_jetstream::Error;
use waystation_message::StoryKey;
use waystation_operator::Hub;
use waystation_queue::QueueError;

use self::judge::Named;
use self::step::ResendStep;
pub(crate) use self::step::Resending;
use super::choice::{Choice, Goal};
use super::cursor::{Cursor, without_hidden_ids};
use super::group::Group;
use super::selector::{Selector, is_by_content};
use super::view::View;
use crate::access::{Caller, Reach};
use crate::action::detach;
use crate::audit::{self, Done};
use crate::error::ApiError;
use crate::subject::Subject;

/// How long one step runs.
const STEP: Duration = Duration::from_secs(2);
const MAX_NAMED: usize = 100;

impl Resending {
    /// Takes the step again. NATS drops the copies that are stored already, and history learns of them.
    pub(crate) async fn finish(self, hub: &Hub) -> Result<(), ApiError> {
        let (done, is_finished) = take_step(hub, &self, None).await?;
        if is_finished { Ok(()) } else { Err(ApiError::new(503, done.stopped_by.unwrap_or_default())) }
    }
}

pub(crate) async fn resend(
    State(hub): State<Arc<Hub>>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    Json(request): Json<Resend>,
) -> Result<Json<Resent>, ApiError> {
    if is_by_content(&request.select) {
        caller.require_right_to_read()?;
    }
    let is_scoped = !caller.reach.is_everything();
    let action = Resending { destination: id, user: caller.name.clone(), is_scoped, request };
    detach(caller, async move {
        let mut record = ActionRecord::new::<Resending>(&hub.nats, Uuid::new_v4());
        let (done, is_finished) =
            take_step(&hub, &action, Some(&mut record).filter(|_| !action.request.dry_run)).await?;
        if is_finished {
            // If the record stays, the step is taken again, and sends nothing twice.
            _ = record.end().await;
        }
        Ok(Json(done))
    })
    .await
}

/// It also says whether the step is finished. One that has stopped is, if taking it again could not get further.
async fn take_step(
    hub: &Hub,
    action: &Resending,
    record: Option<&mut ActionRecord>,
) -> Result<(Resent, bool), ApiError> {
    let Resending { destination: id, user, is_scoped, request } = action;
    if request.messages.len() > MAX_NAMED {
        return Err(ApiError::new(400, format!("messages: name at most {MAX_NAMED}")));
    }
    let subject = Subject::find(hub, id).await?;
    let destination = subject.require_destination()?;
    if destination.draining {
        return Err(ApiError::new(409, format!("{:?} is being deleted, and takes no new messages", subject.id)));
    }
    // It needs the messages that the destination never got too. Only counts of them are answered.
    let mut view = View::open(hub, &Reach::Everything).await?;
    view.require_bodies("resend")?;
    let mut selector = Selector::new(&view, &request.select, request.after.as_deref(), *is_scoped).await?;
    if *is_scoped {
        if request.select.destination.as_deref().is_some_and(|other| other != subject.id) {
            return Err(ApiError::new(403, "destination: only the hub's owners may choose by another destination"));
        }
        selector.only_senders = subject.config().map_or(Some(Arc::default()), |config| config.senders);
    }
    selector.only_origin = subject.config().map(|config| config.origin);
    // What is resent to a disabled destination waits in its queue.
    let config = Config::with_only(
        &hub.nats,
        std::mem::take(&mut view.snapshot),
        vec![waystation_cluster::Entry { disabled: None, ..destination.clone() }],
    );
    let config = config.map_err(|invalid| ApiError::new(409, invalid.to_string()))?;
    if config.closed.is_some() {
        return Err(ApiError::new(409, "nothing can be routed, since the settings are not in force"));
    }
    if !config.routed().iter().all(|target| target.is_understood()) {
        return Err(ApiError::new(409, format!("the operator needs an upgrade to run the filter of {:?}", subject.id)));
    }

    let mut step = ResendStep {
        hub,
        subject: &subject,
        action,
        request,
        record,
        config,
        goal: Goal { destination: &subject.id, missing: request.missing, run: selector.cursor.began },
        walk: Walk::new(selector.cursor.rest.clone(), Order::OldestFirst),
        seen: Walk::new(selector.cursor.rest.clone(), Order::OldestFirst),
        bodies: 0,
        selector: &selector,
        started: Instant::now(),
        first_time: None,
        done: Resent { history_starts_at: selector.history_starts_at.clone(), ..Resent::default() },
    };
    let reader = &mut view.reader;
    let outcome = if request.messages.is_empty() {
        step.send_range(reader).await
    } else {
        let named = step.find_named(reader).await?;
        step.send_named(reader, named).await
    };
    let ResendStep { walk, seen, bodies, first_time, mut done, .. } = step;
    audit::read(user, "history: bodies are searched", &subject.id, None, bodies);
    if !request.dry_run {
        audit::action(hub, &subject, user, Done::Resent, done.resent);
    }
    let is_finished = matches!(outcome, Ok(()) | Err(ResendError::Queue(QueueError::Full | QueueError::TooLarge)));
    match outcome {
        Ok(()) => {}
        Err(ResendError::Queue(QueueError::Full)) => done.queue_full = true,
        Err(error) => done.stopped_by = Some(error.to_string()),
    }
    let rest = if *is_scoped { without_hidden_ids(&walk, &seen) } else { walk.rest() };
    let first_time = selector.cursor.first_found.or(first_time);
    let whole = rest.end.accepted.since(first_time.unwrap_or(rest.start.accepted));
    let left = rest.end.accepted.since(rest.start.accepted);
    done.progress = if left.is_zero() { 1.0 } else { (1.0 - left.div_duration_f64(whole)).max(0.0) };
    done.next = Cursor { rest, first_found: first_time, ..selector.cursor }.text();
    Ok((done, is_finished))
}

/// What has stopped a step.
#[derive(Debug, thiserror::Error)]
enum ResendError {
    #[error(transparent)]
    Read(#[from] Error),
    #[error(transparent)]
    Queue(#[from] QueueError),
    #[error("cannot record the resend in history: {0}")]
    Unrecorded(Error),
}

impl ResendStep<'_> {
    async fn send_range(&mut self, reader: &mut Reader) -> Result<(), ResendError> {
        let selector = self.selector;
        // Reading a slice is in vain while the queue has no room.
        if self.room().await? == 0 {
            return Err(QueueError::Full.into());
        }
        while !self.walk.is_done() && self.started.elapsed() < STEP {
            let slice = reader.slice(&mut self.walk, usize::MAX, |arrival| selector.wants_arrival(arrival)).await?;
            let of_repeated = self.choose_for_repeated(reader, &slice.stories).await?;
            if !self.send_all(reader, &slice.stories, &of_repeated).await? {
                break;
            }
            self.walk.pass_slice(&slice);
        }
        Ok(())
    }

    async fn send_named(&mut self, reader: &Reader, named: Vec<Named>) -> Result<(), ResendError> {
        let choices = named.iter().map(|one| (one.key, one.choice)).collect();
        let stories = Vec::from_iter(named.into_iter().map(|one| (one.key, one.raw)));
        if self.send_all(reader, &stories, &choices).await? {
            self.walk.pass(self.walk.rest().end);
        }
        Ok(())
    }

    /// Returns whether the step had time for them all.
    async fn send_all(
        &mut self,
        reader: &Reader,
        mut stories: &[(StoryKey, RawStory)],
        of_repeated: &HashMap<StoryKey, Choice>,
    ) -> Result<bool, ResendError> {
        // A cursor shows this time, so for a team it is that of the first message which is counted.
        if !self.action.is_scoped {
            self.first_time = self.first_time.or(stories.first().map(|(key, _)| key.accepted));
        }
        // The next step has to read the stories again, so a slow read must still leave time to send.
        let ends = (self.started + STEP).max(Instant::now() + STEP / 2);
        loop {
            let choose = |story: &Story<'_>| of_repeated.get(&story.key).copied().unwrap_or_else(|| self.choose(story));
            let is_wanted = |story: &Story<'_>| choose(story) == Choice::Send;
            let Some(group) = Group::take(reader, &mut stories, is_wanted).await? else { return Ok(true) };
            let mut verdicts = Vec::new();
            for (key, story) in &group.stories {
                verdicts.push((*key, self.judge(story, choose(story), &group).await));
                if Instant::now() > ends + STEP {
                    break;
                }
            }
            if self.selector.cel.is_some() {
                self.bodies += group.stories.iter().filter_map(|(_, story)| group.body_of(story)).count() as u64;
            }
            let mut batch = Batch::default();
            let outcome = self.carry_out(&verdicts, &mut batch).await;
            reader.store().try_record(batch).await.map_err(ResendError::Unrecorded)?;
            outcome?;
            if Instant::now() > ends || (self.is_taken_again() && self.done.resent > 0) {
                return Ok(false);
            }
        }
    }
}
