//! Storing a routed message: a copy in each destination's queue, or one in the endpoint queue.

use std::collections::HashMap;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use waystation_crds::resource::WhenFull;

use super::envelope::Envelope;
use super::queues::{ENDPOINT, Lane, Move, Queue, Queues};
use super::record::Record;
use crate::config::compiled::Config;
use crate::config::target::{Destined, Target};
use crate::jetstream::connection::Nats;
use crate::jetstream::error::Error;
use crate::metrics::{self, Dropped};

const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// How long a publish goes on being tried while NATS elects a leader or the pod reconnects.
const PUBLISH_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a message waits for the copy of a destination that is not durable.
const BEST_EFFORT_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a queue is taken for full before NATS is asked again.
const FULL_RECHECK: Duration = Duration::from_millis(100);
/// A full queue that no message has come for in this time is forgotten.
const FULL_MEMORY: Duration = Duration::from_hours(1);
/// A queue that was full is watched until it has room for this many messages, or a tenth of it is free.
const ROOMY_MESSAGES: u64 = 1000;
/// An ordered copy is a copy in memory too, so the copies of a larger message are stored one after another.
const LARGE_MESSAGE: usize = 256 << 10;

/// Stores messages, and remembers which queues are full.
pub struct Fanout {
    endpoint: Queues,
    /// The queues that were found full, by hash.
    full: Mutex<HashMap<String, Room>>,
}

/// The free bytes of a queue, and when they were measured.
#[derive(Clone, Copy)]
struct Room {
    bytes: u64,
    measured_at: Instant,
}

/// What became of a copy that needs nothing more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stored {
    /// It is in the queue.
    New,
    /// The queue has had this idempotency key.
    Duplicate,
    /// The destination's settings allow losing this copy, and it has been counted.
    Dropped,
}

/// Why a message could not be stored.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// The queue of the destination with this id has no room.
    #[error("the queue of {0} is full")]
    Full(String),
    /// NATS did not take it.
    #[error(transparent)]
    Unavailable(#[from] Error),
}

impl Fanout {
    /// Stores through this connection.
    pub fn new(nats: &Nats) -> Self {
        Self { endpoint: Queues::endpoint(nats), full: Mutex::default() }
    }

    /// Whether no message is held.
    pub async fn endpoint_is_empty(&self) -> Result<bool, Error> {
        Ok(self.endpoint.stream(Queue::Queue).info().await?.messages() == 0)
    }

    /// Stores a message in the endpoint queue, to be routed when it is released.
    pub async fn hold(&self, config: &Config, envelope: &Envelope) -> Result<Stored, Refusal> {
        let id = idempotency_id(config, envelope);
        match publish(&self.endpoint, Lane::Durable, envelope, id.as_deref(), Repeat::Harmful).await {
            Err(error) if error.is_no_room() => Err(Refusal::Full(ENDPOINT.into())),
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
        self.check_room(envelope, copies).await?;
        self.store_each(envelope, copies, idempotency_id(config, envelope).as_deref()).await.into_iter().collect()
    }

    /// Stores a held message's copies, and says how each fared. Doing it again stores none twice.
    pub async fn release(
        &self,
        config: &Config,
        held: &Record,
        copies: &[Destined],
    ) -> Result<Vec<Result<Stored, Refusal>>, Refusal> {
        self.check_room(&held.envelope, copies).await?;
        let id = idempotency_id(config, &held.envelope);
        let id = id.unwrap_or_else(|| Move::Release.id((Queue::Queue, held.position)));
        Ok(self.store_each(&held.envelope, copies, Some(&id)).await)
    }

    async fn store_each(
        &self,
        envelope: &Envelope,
        copies: &[Destined],
        id: Option<&str>,
    ) -> Vec<Result<Stored, Refusal>> {
        if copies.len() > 1 && envelope.size() <= LARGE_MESSAGE {
            return join_all(copies.iter().map(|copy| self.store_copy(envelope, copy, id))).await;
        }
        let mut outcomes = Vec::with_capacity(copies.len());
        for copy in copies {
            outcomes.push(self.store_copy(envelope, copy, id).await);
        }
        outcomes
    }

    async fn store_copy(&self, envelope: &Envelope, destined: &Destined, id: Option<&str>) -> Result<Stored, Refusal> {
        let Destined { target, key } = destined;
        let Target { config, queues, .. } = &**target;
        let mut copy = envelope.clone();
        copy.key = *key;
        copy.unfiltered = !target.is_understood();
        let stored = if config.durable {
            let repeat = if key.is_some() { Repeat::Harmful } else { Repeat::Harmless };
            publish(queues, Lane::Durable, &copy, id, repeat).await
        } else {
            let publishing = publish(queues, Lane::Once, &copy, id, Repeat::Harmful);
            Box::pin(timeout(BEST_EFFORT_TIMEOUT, publishing)).await.unwrap_or(Err(Error::Unanswered))
        };
        let reason = match stored {
            Ok(stored) => return Ok(stored),
            Err(error) if error.is_no_room() && refuses_when_full(target) => {
                let mut full = self.full.lock();
                full.retain(|_, room| room.measured_at.elapsed() < FULL_MEMORY);
                full.insert(queues.hash().into(), Room { bytes: copy.size() as u64, measured_at: Instant::now() });
                return Err(Refusal::Full(config.id.to_string()));
            }
            Err(error) if error.is_no_room() => Dropped::QueueFull,
            Err(error) if config.durable || !queues.nats().is_connected() => return Err(error.into()),
            Err(_) => Dropped::NotStored,
        };
        metrics::dropped(config.id.as_str(), reason, 1);
        Ok(Stored::Dropped)
    }

    /// Refuses a message before any copy is written, if one of its queues is known to be full.
    async fn check_room(&self, envelope: &Envelope, copies: &[Destined]) -> Result<(), Refusal> {
        if self.full.lock().is_empty() {
            return Ok(());
        }
        let needed = envelope.stored_size();
        for Destined { target, .. } in copies.iter().filter(|copy| refuses_when_full(&copy.target)) {
            let Some(room) = self.full.lock().get(target.queues.hash()).copied() else { continue };
            let is_still_full = room.bytes < needed && room.measured_at.elapsed() <= FULL_RECHECK;
            if is_still_full || Box::pin(self.measure_room(&target.queues, needed)).await? < needed {
                return Err(Refusal::Full(target.config.id.to_string()));
            }
        }
        Ok(())
    }

    /// The free bytes of a queue that was full. It stays under watch until it has a good deal, or it would flap.
    async fn measure_room(&self, queues: &Queues, needed: u64) -> Result<u64, Error> {
        let info = queues.stream(Queue::Queue).info().await?;
        let bytes = info.max_bytes().saturating_sub(info.bytes());
        let is_roomy = bytes >= needed && bytes > (info.max_bytes() / 10).min(needed * ROOMY_MESSAGES);
        if is_roomy {
            self.full.lock().remove(queues.hash());
        } else {
            self.full.lock().insert(queues.hash().into(), Room { bytes, measured_at: Instant::now() });
        }
        Ok(bytes)
    }
}

fn refuses_when_full(target: &Target) -> bool {
    target.config.durable && target.config.storage.when_full == WhenFull::Reject
}

/// Each id costs the server memory for the whole window, so only a message with an idempotency key gets one.
fn idempotency_id(config: &Config, envelope: &Envelope) -> Option<String> {
    let needs_id = !envelope.idempotency_key().is_empty() && !config.settings.idempotency_window.is_zero();
    needs_id.then(|| envelope.id.to_string())
}

/// What a second copy of a message would do, if it were stored at any later time.
#[derive(Clone, Copy, PartialEq)]
enum Repeat {
    Harmless,
    /// It could break an order, or be a second attempt where only one is promised.
    Harmful,
}

/// An unanswered publish may still land, at any time. It is sent again only if a repeat is harmless, or its id
/// lets NATS drop the repeat.
async fn publish(
    queues: &Queues,
    lane: Lane,
    envelope: &Envelope,
    id: Option<&str>,
    repeat: Repeat,
) -> Result<Stored, Error> {
    let payload = envelope.encode();
    let mut first_failure = None;
    loop {
        match queues.put(Queue::Queue, queues.lane(lane).clone(), id, payload.clone()).await {
            Ok(published) => return Ok(if published.duplicate { Stored::Duplicate } else { Stored::New }),
            Err(error) if first_failure.get_or_insert_with(Instant::now).elapsed() > PUBLISH_TIMEOUT => {
                return Err(error);
            }
            Err(Error::Unanswered) if repeat == Repeat::Harmless || id.is_some() => {}
            Err(error) if error.is_passing() => {}
            Err(error) => return Err(error),
        }
        sleep(RETRY_PAUSE).await;
    }
}
