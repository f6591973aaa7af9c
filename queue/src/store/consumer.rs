//! A lane's messages, in order and with no gaps, for its one owner.
//!
//! The owner deletes any other consumer and creates its own, which fences a former owner and starts again from the
//! first message that is still stored. It does the same whenever it may have missed a message. So its reader sees
//! repeats, and never sees a message before an earlier one.

use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::queues::{Lane, Queue, Queues};
use super::record::Record;
use crate::cluster::lease::Lease;
use crate::jetstream::consumer::{Pull, PullConsumer, PullEnd};
use crate::jetstream::error::Error;

const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(250);

/// What a [`Consumer`] reports.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly every event is a record")]
pub enum ConsumerEvent {
    /// A message has arrived.
    Record(Record),
    /// A pull has ended.
    Ended(Result<PullEnd, Error>),
}

/// Brings the messages of one lane. It stops when it is dropped.
pub struct Consumer {
    pulls: mpsc::UnboundedSender<Pull>,
    _task: AbortOnDropHandle<()>,
}

impl Consumer {
    /// Starts a consumer whose events go to `emit`.
    pub fn start(
        queues: &Queues,
        lane: Lane,
        lease: Lease,
        emit: impl Fn(ConsumerEvent) + Send + Sync + 'static,
    ) -> Self {
        let (pulls, mut wanted) = mpsc::unbounded_channel();
        let mut reader = Reader { queues: queues.clone(), lane, lease, current: None };
        let task = tokio::spawn(async move {
            // A former owner is fenced at once. If this fails, the first pull tries again and reports the error.
            reader.current = reader.take_over().await.ok();
            while let Some(pull) = wanted.recv().await {
                let ended = reader.pull(pull, &emit).await;
                if ended.is_err() {
                    sleep(PAUSE_AFTER_FAILURE).await;
                }
                emit(ConsumerEvent::Ended(ended));
            }
        });
        Self { pulls, _task: AbortOnDropHandle::new(task) }
    }

    /// Asks for messages. The next pull may follow once this one has ended.
    pub fn pull(&self, pull: Pull) {
        _ = self.pulls.send(pull);
    }
}

struct Reader {
    queues: Queues,
    lane: Lane,
    lease: Lease,
    current: Option<PullConsumer>,
}

impl Reader {
    async fn pull(&mut self, pull: Pull, emit: &(impl Fn(ConsumerEvent) + Sync)) -> Result<PullEnd, Error> {
        let consumer = match self.current.take().filter(|consumer| !consumer.is_broken()) {
            Some(consumer) => consumer,
            None => self.take_over().await?,
        };
        let arrived = |message, receipt| {
            emit(ConsumerEvent::Record(Record { receipt: Some(receipt), ..Record::from(message) }));
        };
        self.current.insert(consumer).pull(pull, arrived).await
    }

    /// Deletes every consumer but the other lane's, and creates a new one.
    async fn take_over(&self) -> Result<PullConsumer, Error> {
        let stream = self.queues.stream(Queue::Queue);
        let (own_prefix, other_prefix) = match self.lane {
            Lane::Durable => ("durable_", "once_"),
            Lane::Once => ("once_", "durable_"),
        };
        for name in PullConsumer::names(stream).await? {
            if !name.starts_with(other_prefix) {
                self.check_lease()?;
                PullConsumer::delete(stream, &name).await?;
            }
        }
        self.check_lease()?;
        let name = format!("{own_prefix}{:08x}", uuid::Uuid::new_v4().as_fields().0);
        PullConsumer::create(stream, &name, self.queues.lane(self.lane)).await
    }

    fn check_lease(&self) -> Result<(), Error> {
        if self.lease.is_held() { Ok(()) } else { Err(Error::failed("take over the queue", "the lease has run out")) }
    }
}
