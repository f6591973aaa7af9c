//! Making waiting messages dead letters. The queues' owner does it, since it alone knows what is in flight.

use std::cmp::Reverse;
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use uuid::Uuid;
use waystation_api::{Address, Cancel, Cancelled};
use waystation_cluster::action::{Action, ActionRecord};
use waystation_cluster::control::{Answer, Command};
use waystation_history::{Batch, Entry, Fact, HistoryStore, Step, UserAction};
use waystation_message::{DeadReason, Queue, StoryKey};
use waystation_operator::Hub;
use waystation_operator::finisher::LEFT_ALONE;
use waystation_queue::{MessageHandle, MessageStore, QueueError, Record, StoredMessage};
use waystation_telemetry::metrics::{Dropped, dropped};

use crate::access::Caller;
use crate::action::{conclude, detach, require_room_for_action};
use crate::audit::{self, Done};
use crate::error::ApiError;
use crate::subject::{Subject, check_named};

/// How often a message is looked for again when it has moved between the search and the command.
const MAX_MOVES: usize = 5;

/// A cancellation that has been decided.
#[derive(Serialize, Deserialize)]
pub(crate) struct Cancelling {
    destination: String,
    user: String,
    /// The messages that are left.
    places: Vec<Place>,
    /// How many others have been cancelled.
    cancelled: u64,
}

impl Action for Cancelling {
    const KIND: &str = "cancel";
}

/// Where a message was found. Its body is not kept, since a request may name a thousand large ones.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Place {
    /// The message, as the request names it.
    id: Address,
    #[serde(skip)]
    key: StoryKey,
    handle: MessageHandle,
}

impl Place {
    fn of(id: Address, queue: Queue, record: Record) -> Self {
        Self { id, key: record.envelope.story_key(), handle: MessageHandle::of(queue, &record) }
    }
}

pub(crate) async fn cancel(
    State(hub): State<Arc<Hub>>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    Json(request): Json<Cancel>,
) -> Result<Json<Cancelled>, ApiError> {
    let subject = Subject::find(&hub, &id).await?;
    check_named(&request.messages)?;
    if !subject.queues.can_have(Queue::Dead).await? {
        return Err(ApiError::new(409, format!("{:?} keeps no dead letters: use purge", subject.id)));
    }
    let mut places = subject.search(&[Queue::Queue, Queue::Retry], &request.messages, Place::of).await?;
    // The later ones go first, so that freeing a key sends none that is named.
    places.sort_by_key(|place| Reverse(place.key.accepted));
    let mut done = if request.dry_run || places.is_empty() {
        Cancelled { cancelled: places.iter().map(|place| place.id).collect(), ..Cancelled::default() }
    } else {
        require_room_for_action(&hub).await?;
        detach(caller.clone(), async move {
            let action = Cancelling { destination: subject.id.clone(), user: caller.name, places, cancelled: 0 };
            let mut record = ActionRecord::new::<Cancelling>(&hub.nats, Uuid::new_v4());
            record.save(&action).await?;
            action.name_the_user(&hub).await;
            let outcome = action.carry_out(&hub, &subject, &mut record).await;
            conclude(&mut record, outcome).await
        })
        .await?
    };
    done.not_found = request.messages;
    done.not_found.retain(|id| !done.cancelled.contains(id) && !done.in_flight.contains(id));
    Ok(Json(done))
}

impl Cancelling {
    pub(crate) async fn finish(mut self, hub: &Hub, record: &mut ActionRecord) -> Result<(), ApiError> {
        let subject = Subject::find(hub, &self.destination).await?;
        // The first try may have gone further than its record says.
        let left = Vec::from_iter(self.places.iter().map(|place| place.id));
        let if_cancelled = |id, _, dead: Record| (dead.envelope.dead_reason() == DeadReason::Cancelled).then_some(id);
        let dead_letters = subject.search(&[Queue::Dead], &left, if_cancelled).await?;
        for place in std::mem::take(&mut self.places) {
            let is_done = dead_letters.contains(&Some(place.id))
                && MessageStore::new(&subject.queues).get(place.handle).await?.is_none();
            if is_done { self.cancelled += 1 } else { self.places.push(place) }
        }
        self.carry_out(hub, &subject, record).await.map(drop)
    }

    /// Enters in each message's story who has asked. That shows only once the message has been cancelled.
    async fn name_the_user(&self, hub: &Hub) {
        let Self { destination, user, places, .. } = self;
        let fact = Fact::Asked { destination, at: hub.nats.now(), action: UserAction::Cancel, user };
        let mut batch = Batch::default();
        for place in places {
            batch.add(&Entry { key: place.key, fact: fact.clone() });
        }
        HistoryStore::new(&hub.nats).record(batch).await;
    }

    async fn carry_out(&self, hub: &Hub, subject: &Subject, record: &mut ActionRecord) -> Result<Cancelled, ApiError> {
        let mut done = Cancelled::default();
        let outcome = self.cancel_each(hub, subject, record, &mut done).await;
        // The try that ends the action logs all of it.
        if !outcome.as_ref().is_err_and(ApiError::may_pass) {
            audit::action(hub, subject, &self.user, Done::Cancelled, self.cancelled + done.cancelled.len() as u64);
        }
        outcome.map(|()| done)
    }

    async fn cancel_each(
        &self,
        hub: &Hub,
        subject: &Subject,
        record: &mut ActionRecord,
        done: &mut Cancelled,
    ) -> Result<(), ApiError> {
        let mut saved_at = Instant::now();
        for (index, &place) in self.places.iter().enumerate() {
            if saved_at.elapsed() > LEFT_ALONE / 4 {
                let (destination, user) = (self.destination.clone(), self.user.clone());
                let cancelled = self.cancelled + done.cancelled.len() as u64;
                record.save(&Self { destination, user, places: self.places[index..].into(), cancelled }).await?;
                saved_at = Instant::now();
            }
            match cancel_one(hub, subject, place).await? {
                Answer::Done(_) => done.cancelled.push(place.id),
                Answer::InFlight => done.in_flight.push(place.id),
                _ => {}
            }
        }
        Ok(())
    }
}

async fn cancel_one(hub: &Hub, subject: &Subject, mut place: Place) -> Result<Answer, ApiError> {
    let id = place.id;
    for _ in 0..MAX_MOVES {
        let answer = match subject.command(hub, &Command::cancel(place.handle)).await? {
            Some(answer) => answer,
            None => cancel_without_owner(subject, place).await?,
        };
        if answer != Answer::Gone {
            return Ok(answer);
        }
        match subject.search(&[Queue::Retry], &[id], Place::of).await?.pop() {
            Some(moved) => place = moved,
            None => break,
        }
    }
    Ok(Answer::Gone)
}

/// Does what the worker would.
async fn cancel_without_owner(subject: &Subject, Place { handle, .. }: Place) -> Result<Answer, QueueError> {
    let store = MessageStore::new(&subject.queues);
    let Some(StoredMessage { mut envelope, .. }) = store.get(handle).await? else { return Ok(Answer::Gone) };
    let keeps_dead_letters = subject.settings.as_ref().is_none_or(|settings| !settings.dead_letter_retention.is_zero());
    if keeps_dead_letters {
        envelope.attempt_log.get_or_insert_default().dead_reason = DeadReason::Cancelled;
        subject.writer.dead_letter(handle, &envelope).await?;
    }
    let step = if keeps_dead_letters {
        Step::Dead(DeadReason::Cancelled.label())
    } else {
        Step::Dropped(Dropped::Cancelled.label())
    };
    HistoryStore::new(subject.queues.nats()).record_step(envelope.story_key(), &subject.id, step).await;
    if !keeps_dead_letters {
        dropped(subject.metric_label(), Dropped::Cancelled, 1);
    }
    // The removal comes last, so that another try finds the message unless all of this has been done.
    store.remove(handle, None).await?;
    store.save_notes().await?;
    Ok(Answer::Done(1))
}
