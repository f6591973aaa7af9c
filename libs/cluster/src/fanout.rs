//! Storing a routed message: a copy in each destination's queue, or one in the endpoint queue.

use std::sync::OnceLock;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use tokio::time::timeout;
use waystation_crds::config::DestinationConfig;
use waystation_crds::resource::WhenFull;
use waystation_jetstream::{Error, Nats};
use waystation_message::{ENDPOINT, Envelope, Lane, Queue};
use waystation_queue::{MessageHandle, Move, QueueError, Queues, Record, Repeat, Stored, Writer, compress_if_allowed};
use waystation_telemetry::metrics::{self, Dropped};

use crate::config::compiled::Config;
use crate::config::target::{Destined, Target};
use crate::trouble::{Kind, Shortage, Troubles};

/// The most writes that one message has under way. Other messages' writes get their turns in between.
const WRITES_AT_ONCE: usize = 128;
/// How long a message waits for the copy of a destination that is not durable.
const BEST_EFFORT_TIMEOUT: Duration = Duration::from_secs(1);
/// An ordered copy is a copy in memory too, so the copies of a larger message are stored one after another.
const LARGE_MESSAGE: usize = 256 << 10;

/// Each pack is a copy in memory, so a message for several destinations is packed only up to this size.
const MAX_PACKED_FOR_SEVERAL: usize = 16 << 10;

/// Stores messages.
pub struct Fanout {
    endpoint: Writer,
    troubles: Troubles,
}

/// A message whose copies are being stored.
struct Outgoing<'a> {
    envelope: &'a Envelope,
    id: Option<&'a str>,
    may_be_packed: bool,
    /// The record of the copies that add nothing to the message. It is compressed once, and they all share it.
    plain_record: OnceLock<Bytes>,
}

impl<'a> Outgoing<'a> {
    fn new(envelope: &'a Envelope, id: Option<&'a str>, copies: usize) -> Self {
        // NATS spots a repeat by its record, so a message with an id is not packed.
        let may_be_packed = id.is_none() && (copies == 1 || envelope.size() <= MAX_PACKED_FOR_SEVERAL);
        Self { envelope, id, may_be_packed, plain_record: OnceLock::new() }
    }

    /// The record of a copy that is stored alone.
    fn record(&self, copy: &Envelope, nats: &Nats) -> Bytes {
        if copy.key.is_some() || copy.unfiltered {
            return copy.encode();
        }
        self.plain_record.get_or_init(|| compress_if_allowed(nats, copy.encode(), 0)).clone()
    }
}

/// Why a message could not be stored.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// The queue of the destination with this id has no room.
    #[error("the queue of {0} is full")]
    Full(String),
    /// NATS did not take it.
    #[error(transparent)]
    Unavailable(#[from] QueueError),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Unavailable(error.into())
    }
}

impl Fanout {
    /// Stores through this connection. A new message that a full queue refuses is noted in `troubles`.
    pub fn new(nats: &Nats, troubles: &Troubles) -> Self {
        Self { endpoint: Writer::new(&Queues::endpoint(nats)), troubles: troubles.clone() }
    }

    /// Whether no message is held.
    pub async fn endpoint_is_empty(&self) -> Result<bool, Error> {
        Ok(self.endpoint.queues().stream(Queue::Queue).info().await?.messages() == 0)
    }

    /// Stores a message in the endpoint queue, to be routed when it is released.
    pub async fn hold(&self, config: &Config, envelope: &Envelope) -> Result<Stored, Refusal> {
        let id = idempotency_id(config, envelope);
        match self.endpoint.store(Lane::Durable, envelope.encode(), id.as_deref(), Repeat::Reorders).await {
            Err(error) if error.is_no_room() => {
                self.report_refusal(ENDPOINT, &self.endpoint, envelope);
                Err(Refusal::Full(ENDPOINT.into()))
            }
            stored => Ok(stored?),
        }
    }

    /// Stores a new message's copies, and says how each fared. After a refusal some may have been stored.
    pub async fn store(
        &self,
        config: &Config,
        envelope: &Envelope,
        copies: &[Destined],
    ) -> Result<Vec<Stored>, Refusal> {
        let id = idempotency_id(config, envelope);
        if copies.len() > 1 && copies.iter().any(is_unchecked) {
            Box::pin(check_queues(copies)).await;
        }
        let message = Outgoing::new(envelope, id.as_deref(), copies.len());
        let stored = if copies.iter().any(may_refuse) {
            Box::pin(self.store_doubtful_first(&message, copies)).await
        } else {
            self.store_each(&message, copies).await.into_iter().collect()
        };
        if let Err(Refusal::Full(full)) = &stored
            && let Some(copy) = copies.iter().find(|copy| copy.target.config.id.as_str() == full)
        {
            self.report_refusal(full, &copy.target.writer, envelope);
        }
        stored
    }

    fn report_refusal(&self, destination: &str, writer: &Writer, envelope: &Envelope) {
        metrics::queue_full(destination);
        self.troubles.note(Kind::QueueFull, destination, &shortage(writer, envelope).detail());
    }

    /// Stores the copies that may be refused before the others, so that a refused message reaches no other destination.
    async fn store_doubtful_first(&self, message: &Outgoing<'_>, copies: &[Destined]) -> Result<Vec<Stored>, Refusal> {
        let mut outcomes = vec![None; copies.len()];
        for place in doubtful_places(message.envelope, copies).await? {
            outcomes[place] = Some(self.store_copy(message, &copies[place]).await?);
        }
        let unstored = copies.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_none());
        let others: Vec<_> = unstored.map(|(copy, _)| copy.clone()).collect();
        let mut stored_after = self.store_each(message, &others).await.into_iter();
        outcomes.into_iter().filter_map(|outcome| outcome.map(Ok).or_else(|| stored_after.next())).collect()
    }

    /// Stores a held message's copies, and says how each fared, up to a failure. Doing it again stores none twice.
    pub async fn release(
        &self,
        config: &Config,
        held: &Record,
        copies: &[Destined],
    ) -> Result<Vec<Result<Stored, Refusal>>, Refusal> {
        doubtful_places(&held.envelope, copies).await?;
        let id = idempotency_id(config, &held.envelope);
        let id = id.unwrap_or_else(|| Move::Release.id(MessageHandle::of(Queue::Queue, held)));
        Ok(self.store_each(&Outgoing::new(&held.envelope, Some(&id), copies.len()), copies).await)
    }

    async fn store_each(&self, message: &Outgoing<'_>, copies: &[Destined]) -> Vec<Result<Stored, Refusal>> {
        if let [only] = copies {
            return vec![self.store_copy(message, only).await];
        }
        let at_once = if message.envelope.size() <= LARGE_MESSAGE { WRITES_AT_ONCE } else { 1 };
        let mut outcomes = Vec::with_capacity(copies.len());
        for wave in copies.chunks(at_once) {
            outcomes.extend(join_all(wave.iter().map(|copy| self.store_copy(message, copy))).await);
            // The sender will post the message again, and every further copy would then be a repeat.
            if outcomes.iter().any(|outcome| matches!(outcome, Err(Refusal::Unavailable(_)))) {
                break;
            }
        }
        outcomes
    }

    async fn store_copy(&self, message: &Outgoing<'_>, destined: &Destined) -> Result<Stored, Refusal> {
        let Outgoing { envelope, id, .. } = *message;
        let Destined { target, key, .. } = destined;
        let Target { config, writer, .. } = &**target;
        target.introduce();
        let copy = destined.copy_of(envelope.clone());
        // A crash repeats a whole record, so a copy that has an order is not packed.
        let may_be_packed = message.may_be_packed && config.durable && key.is_none();
        if may_be_packed && writer.store_packed(copy.encode(), largest_pack(config)).await? {
            return Ok(Stored::New);
        }
        let record = message.record(&copy, target.queues.nats());
        let stored = if config.durable {
            let repeat = if key.is_some() { Repeat::Reorders } else { Repeat::Harmless };
            Box::pin(writer.store(Lane::Durable, record, id, repeat)).await
        } else {
            let publishing = writer.store(Lane::Once, record, id, Repeat::Forbidden);
            Box::pin(timeout(BEST_EFFORT_TIMEOUT, publishing)).await.unwrap_or(Err(Error::Unanswered.into()))
        };
        let reason = match stored {
            Ok(stored) => return Ok(stored),
            Err(error) if error.is_no_room() && refuses_when_full(target) => {
                return Err(Refusal::Full(config.id.to_string()));
            }
            Err(error) if error.is_no_room() => Dropped::QueueFull,
            Err(error) if config.durable || !target.queues.nats().is_connected() => return Err(error.into()),
            Err(_) => Dropped::NotStored,
        };
        metrics::dropped(config.id.as_str(), reason, 1);
        if reason == Dropped::QueueFull {
            self.troubles.note(Kind::Dropping, config.id.as_str(), &shortage(writer, envelope).detail());
        } else {
            self.troubles.note(Kind::Dropped, config.id.as_str(), reason.label());
        }
        Ok(Stored::Dropped)
    }
}

/// The places of the copies whose queues may refuse them, the fullest first. It refuses the message, before any copy
/// is written, if one of those queues has no room for it.
async fn doubtful_places(envelope: &Envelope, copies: &[Destined]) -> Result<Vec<usize>, Refusal> {
    let needed = envelope.stored_size();
    let mut free_and_place = Vec::new();
    for (place, Destined { target, .. }) in copies.iter().enumerate().filter(|(_, copy)| may_refuse(copy)) {
        match target.writer.room().wait_for_room(Queue::Queue, needed, None).await {
            Err(QueueError::Full) => return Err(Refusal::Full(target.config.id.to_string())),
            seen => free_and_place.push((seen?.space.free(), place)),
        }
    }
    free_and_place.sort_unstable();
    Ok(free_and_place.into_iter().map(|(_, place)| place).collect())
}

/// Finds out which queues are nearly full, of those that this process has not written to yet.
async fn check_queues(copies: &[Destined]) {
    for wave in copies.chunks(WRITES_AT_ONCE) {
        let unchecked = wave.iter().filter(|copy| is_unchecked(copy));
        join_all(unchecked.map(|copy| copy.target.writer.room().make_room(Queue::Queue, 0))).await;
    }
}

fn is_unchecked(copy: &Destined) -> bool {
    refuses_when_full(&copy.target) && copy.target.writer.room().seen(Queue::Queue).is_none()
}

fn shortage(writer: &Writer, envelope: &Envelope) -> Shortage {
    Shortage { bytes: envelope.stored_size(), bound: writer.room().seen(Queue::Queue).and_then(|seen| seen.bound) }
}

/// A worker takes a pack whole, so a pack must fit in its window. Behind a rate limit on single
/// messages, packs would gain nothing.
pub fn largest_pack(config: &DestinationConfig) -> usize {
    if config.rate_limit.is_some() && config.batch.is_none() { 1 } else { config.tuning.window() }
}

fn may_refuse(copy: &Destined) -> bool {
    refuses_when_full(&copy.target) && copy.target.writer.room().is_nearly_full()
}

fn refuses_when_full(target: &Target) -> bool {
    target.config.durable && target.config.storage.when_full == WhenFull::Reject
}

/// Each id costs the server memory for the whole window, so only a message with an idempotency key gets one.
fn idempotency_id(config: &Config, envelope: &Envelope) -> Option<String> {
    let needs_id = !envelope.idempotency_key().is_empty() && !config.settings.idempotency_window.is_zero();
    needs_id.then(|| envelope.id.to_string())
}
