//! A lane's messages, in order and with no gaps, for its one owner.
//!
//! The owner deletes any other consumer and creates its own, which fences a former owner and starts again from the
//! first message that is still stored. It does the same whenever it may have missed a message. So its reader sees
//! repeats, and never sees a message before an earlier one.
//!
//! A consumer is a Raft group, so an idle lane has none. It gets one when a writer or a scan says that it has messages.
//! If many lanes wait for theirs at once, one that holds a single record brings that without a consumer.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::{Notify, Semaphore, mpsc, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use waystation_jetstream::{Error, Pull, PullConsumer, PullEnd, RawMessage, Receipt};
use waystation_message::compressed::MAX_RATIO;
use waystation_message::pack::Part;
use waystation_message::timing::{IDLE_AFTER, NUDGE_INTERVAL};
use waystation_message::{ENDPOINT, Lane, Queue};

use crate::error::QueueError;
use crate::message_store::MessageStore;
use crate::pack::open::OpenPacks;
use crate::queues::Queues;
use crate::record::Record;
use crate::wake::listen;

const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(250);
/// How many lanes of one pod replace their consumers at a time. More would only wait in NATS, until they time out.
const CHANGES_AT_ONCE: usize = 16;
/// How many idle lanes of one pod give their consumers up at a time. That can wait, and a message cannot.
const RESTS_AT_ONCE: usize = 2;
/// How long a record that has come without a consumer gets to leave its queue, before its lane asks for one.
const LONE_RECORD_TIME: Duration = Duration::from_secs(2);

// A write that sent no nudge, since another just had, is stored by the time that the lane is looked at again.
const _: () = assert!(NUDGE_INTERVAL.as_millis() < LONE_RECORD_TIME.as_millis());

/// Limits a pod's changes of consumers, which all go through the cluster's one leader.
struct Changes {
    urgent: Semaphore,
    rests: Semaphore,
}

impl Default for Changes {
    fn default() -> Self {
        Self { urgent: Semaphore::new(CHANGES_AT_ONCE), rests: Semaphore::new(RESTS_AT_ONCE) }
    }
}

/// What a [`Consumer`] reports.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly every event is a record")]
pub enum ConsumerEvent {
    /// A message has arrived.
    Record(Record),
    /// The pull will bring nothing, and ends only when the lane may have messages again.
    Resting,
    /// A pull has ended.
    Ended(Result<PullEnd, QueueError>),
}

/// Brings the messages of one lane. It stops when it is dropped.
pub struct Consumer {
    pulls: mpsc::UnboundedSender<Pull>,
    wake: Arc<Notify>,
    _task: AbortOnDropHandle<()>,
}

impl Consumer {
    /// Starts a consumer whose events go to `emit`. `is_owner` says whether the pod still has the right to the queue.
    pub fn start(
        store: &MessageStore,
        lane: Lane,
        is_owner: impl Fn() -> bool + Send + Sync + 'static,
        emit: impl Fn(ConsumerEvent) + Send + Sync + 'static,
    ) -> Self {
        let (pulls, mut wanted) = mpsc::unbounded_channel();
        let wake = Arc::new(Notify::new());
        let mut reader = LaneReader {
            queues: store.queues.clone(),
            packs: store.packs.clone(),
            connections: store.queues.nats().connections(),
            messages_per_record: if lane == Lane::Durable { Part::MAX_PER_PACK } else { 1 },
            lane,
            is_owner: Box::new(is_owner),
            wake: wake.clone(),
            is_listening: false,
            traffic: Traffic::Unknown,
            current: None,
            may_have_consumer: true,
            has_brought_lone_record: false,
            changes: store.queues.nats().shared_state(),
        };
        let task = tokio::spawn(async move {
            // A former owner is fenced at once. If this fails, the first pull tries again and reports the error.
            _ = reader.fence().await;
            while let Some(pull) = wanted.recv().await {
                let ended = reader.pull(pull, &emit).await;
                if ended.is_err() {
                    sleep(PAUSE_AFTER_FAILURE).await;
                }
                emit(ConsumerEvent::Ended(ended));
            }
        });
        Self { pulls, wake, _task: AbortOnDropHandle::new(task) }
    }

    /// Asks for messages. The next pull may follow once this one has ended.
    ///
    /// A pack comes whole, so a pull may bring more messages than it asks for. It never brings more bytes,
    /// counted as they are once inflated.
    pub fn pull(&self, pull: Pull) {
        _ = self.pulls.send(pull);
    }

    /// Says that a scan has found messages in the lane.
    pub fn wake(&self) {
        self.wake.notify_one();
    }
}

/// What to ask of NATS, which counts records and their stored bytes, so that a pull keeps within its limits.
fn in_stored_terms(pull: Pull, messages_per_record: usize, max_payload: usize) -> Pull {
    // No record inflates to more than NATS takes.
    let has_room_for_any = pull.messages == 1 && pull.bytes >= max_payload;
    let bytes = if has_room_for_any { pull.bytes } else { pull.bytes.div_ceil(MAX_RATIO) };
    Pull { messages: pull.messages.div_ceil(messages_per_record), bytes }
}

/// What is known of a lane's traffic.
#[derive(Clone, Copy)]
enum Traffic {
    /// NATS has to be asked whether the lane has messages.
    Unknown,
    /// It had some at this time.
    Seen(Instant),
}

struct LaneReader {
    queues: Queues,
    packs: Arc<OpenPacks>,
    /// It has changed if the pod has reconnected since the notes of packs were read.
    connections: watch::Receiver<()>,
    /// The mean of the last pull that brought anything. It turns the messages that are asked for into records.
    /// It starts at the most, so that the first pull from a backlog of packs brings no more than was asked for.
    messages_per_record: usize,
    lane: Lane,
    is_owner: Box<dyn Fn() -> bool + Send + Sync>,
    wake: Arc<Notify>,
    /// The writers' nudges are passed on to `wake`.
    is_listening: bool,
    traffic: Traffic,
    current: Option<PullConsumer>,
    /// NATS may have a consumer of this lane, whether this owner's or a former one's.
    may_have_consumer: bool,
    /// A record has come without a consumer since the lane last rested. The next pull would only repeat it.
    has_brought_lone_record: bool,
    changes: Arc<Changes>,
}

impl LaneReader {
    async fn pull(&mut self, pull: Pull, emit: &(impl Fn(ConsumerEvent) + Sync)) -> Result<PullEnd, QueueError> {
        if self.is_idle().await? {
            emit(ConsumerEvent::Resting);
            self.rest().await?;
            // The pull may be hours old by now, so its sender decides anew.
            return Ok(PullEnd::Finished);
        }
        if self.connections.has_changed().unwrap_or(false) {
            let seen = self.queues.nats().connections();
            self.packs.reload().await?;
            self.connections = seen;
        }
        let pull = in_stored_terms(pull, self.messages_per_record, self.queues.nats().max_payload());
        if let Some(stored) = self.lone_record(pull.bytes).await? {
            let settled = self.packs.settled(stored.position);
            Record::unpack(stored, settled).into_iter().map(ConsumerEvent::Record).for_each(emit);
            self.has_brought_lone_record = true;
            let was_nudged = timeout(LONE_RECORD_TIME, self.wake.notified()).await.is_ok();
            self.traffic = if was_nudged { Traffic::Seen(Instant::now()) } else { Traffic::Unknown };
            return Ok(PullEnd::Finished);
        }
        let consumer = match self.current.take().filter(|consumer| !consumer.is_broken()) {
            Some(consumer) => consumer,
            // Boxing the rare paths keeps an idle lane small.
            None => Box::pin(self.take_over()).await?,
        };
        let (mut records, mut messages) = (0, 0);
        let arrived = |stored: RawMessage, receipt: Receipt| {
            let settled = self.packs.settled(stored.position);
            records += 1;
            for record in Record::unpack(stored, settled) {
                messages += 1;
                emit(ConsumerEvent::Record(Record { receipt: Some(receipt.clone()), ..record }));
            }
        };
        let ended = self.current.insert(consumer).pull(pull, arrived).await;
        if let Some(mean) = usize::checked_div(messages, records) {
            self.messages_per_record = mean.max(1);
        }
        Ok(ended?)
    }

    /// The queue's only record, if that is this lane's, fits in `bytes`, and would otherwise wait for a consumer.
    async fn lone_record(&self, bytes: usize) -> Result<Option<RawMessage>, Error> {
        let would_wait = !self.may_have_consumer && self.changes.urgent.available_permits() == 0;
        if !would_wait || self.has_brought_lone_record || self.queues.hash() == ENDPOINT {
            return Ok(None);
        }
        self.packs.load().await?;
        let stream = self.queues.stream(Queue::Queue);
        let info = stream.info().await?;
        let Some(first) = info.first().filter(|_| info.messages() == 1 && info.bytes() <= bytes as u64) else {
            return Ok(None);
        };
        let stored = stream.peek(first.sequence).await?;
        Ok(stored.filter(|stored| stored.position == first && self.queues.is_in_lane(&stored.subject, self.lane)))
    }

    /// Whether the lane is empty, and has had no write for a while.
    async fn is_idle(&mut self) -> Result<bool, Error> {
        // Listening starts before the look at the lane, so a message is either seen or announced.
        if !self.is_listening {
            Box::pin(listen(&self.queues, self.lane, &self.wake)).await?;
            self.is_listening = true;
        }
        let was_nudged = self.wake.notified().now_or_never().is_some();
        if !was_nudged && matches!(self.traffic, Traffic::Seen(at) if at.elapsed() < IDLE_AFTER) {
            return Ok(false);
        }
        let has_messages = was_nudged || self.queues.lanes_in_use().await?.contains(&self.lane);
        if !has_messages && self.lane == Lane::Durable {
            self.packs.found_none();
        }
        self.traffic = if has_messages { Traffic::Seen(Instant::now()) } else { Traffic::Unknown };
        Ok(!has_messages)
    }

    /// Gives the consumer up, and returns when the lane may have messages.
    async fn rest(&mut self) -> Result<(), QueueError> {
        let mut connections = self.queues.nats().connections();
        self.has_brought_lone_record = false;
        if self.may_have_consumer {
            let changes = self.changes.clone();
            let _permit = tokio::select! {
                permit = changes.rests.acquire() => permit,
                () = self.wake.notified() => {
                    self.traffic = Traffic::Seen(Instant::now());
                    return Ok(());
                }
            };
            self.current = None;
            self.delete_consumers().await?;
        }
        tokio::select! {
            () = self.wake.notified() => self.traffic = Traffic::Seen(Instant::now()),
            // A nudge may have been lost with the connection.
            _ = connections.changed() => {}
        }
        Ok(())
    }

    /// Deletes a former owner's consumer.
    async fn fence(&mut self) -> Result<(), QueueError> {
        let changes = self.changes.clone();
        let _permit = changes.urgent.acquire().await;
        self.delete_consumers().await
    }

    /// Deletes every consumer but the other lane's.
    async fn delete_consumers(&mut self) -> Result<(), QueueError> {
        let stream = self.queues.stream(Queue::Queue);
        let other_lane = if self.lane == Lane::Durable { Lane::Once } else { Lane::Durable };
        for name in PullConsumer::names(stream).await? {
            if !name.starts_with(&format!("{}_", other_lane.label())) {
                self.check_lease()?;
                PullConsumer::delete(stream, &name).await?;
            }
        }
        self.may_have_consumer = false;
        Ok(())
    }

    /// Replaces the lane's consumers with a new one.
    async fn take_over(&mut self) -> Result<PullConsumer, QueueError> {
        self.packs.load().await?;
        let changes = self.changes.clone();
        let _permit = changes.urgent.acquire().await;
        self.delete_consumers().await?;
        self.may_have_consumer = true;
        let name = format!("{}_{:08x}", self.lane.label(), uuid::Uuid::new_v4().as_fields().0);
        match self.create(&name).await {
            // A busy cluster may still be making it. Asking for the same one again keeps that work.
            Err(QueueError::Nats(Error::Unanswered)) => self.create(&name).await,
            created => created,
        }
    }

    async fn create(&self, name: &str) -> Result<PullConsumer, QueueError> {
        self.check_lease()?;
        Ok(PullConsumer::create(self.queues.stream(Queue::Queue), name, self.queues.lane_filters(self.lane)).await?)
    }

    fn check_lease(&self) -> Result<(), QueueError> {
        if (self.is_owner)() { Ok(()) } else { Err(QueueError::NotOwner) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pull_leaves_room_for_its_records_to_inflate_unless_it_has_room_for_any_one() {
        let asked = |messages, bytes| in_stored_terms(Pull { messages, bytes }, 64, 8000);
        assert_eq!(asked(100, 16_000), Pull { messages: 2, bytes: 2000 });
        assert_eq!(asked(1, 4000), Pull { messages: 1, bytes: 500 });
        assert_eq!(asked(1, 8000), Pull { messages: 1, bytes: 8000 });
    }
}
