//! Storing a routed message: a copy in each destination's queue, or one in the endpoint queue.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use waystation_crds::resource::WhenFull;

use crate::metrics::{self, Dropped};
use crate::store::queues::move_id;
use crate::{Config, ENDPOINT, Envelope, Error, Lane, Nats, Queue, Queues, Record, Target};

const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// How long a publish goes on being tried while NATS elects a leader or the pod reconnects.
const TRYING: Duration = Duration::from_secs(2);
/// How long a message waits for a copy that may not make it fail.
const BEST_EFFORT: Duration = Duration::from_secs(1);
/// How long a queue is taken for full before NATS is asked again, and how long before that is forgotten.
const FULL_FOR: Duration = Duration::from_millis(100);
const FULL_FORGOTTEN: Duration = Duration::from_hours(1);
/// An ordered copy is a copy in memory too, so those of a larger message are stored one after another.
const LARGE: usize = 256 << 10;

pub struct Fanout {
    endpoint: Queues,
    /// For each queue that was found full: when it was last looked at, and the room that it had.
    full: Mutex<HashMap<String, (Instant, u64)>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stored {
    New,
    /// The queue has had this idempotency key.
    Duplicate,
    /// The destination's settings allow losing this copy, and it has been counted.
    Dropped,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the queue of {0} is full")]
    Full(String),
    #[error(transparent)]
    Unavailable(#[from] Error),
}

type Copy = (Arc<Target>, Option<u128>);

impl Fanout {
    pub fn new(nats: &Nats) -> Self {
        Self { endpoint: Queues::endpoint(nats), full: Mutex::default() }
    }

    pub async fn endpoint_is_empty(&self) -> Result<bool, Error> {
        Ok(self.endpoint.stream(Queue::Queue).info().await?.messages() == 0)
    }

    pub async fn hold(&self, config: &Config, envelope: &Envelope) -> Result<Stored, Refusal> {
        match publish(&self.endpoint, Lane::Durable, envelope, idempotency_id(config, envelope).as_deref(), false).await
        {
            Err(Error::Full | Error::TooLarge) => Err(Refusal::Full(ENDPOINT.into())),
            stored => Ok(stored?),
        }
    }

    /// Stores a new message's copies, and says how each fared. After a refusal some may have been stored.
    pub async fn store(&self, config: &Config, envelope: &Envelope, copies: &[Copy]) -> Result<Vec<Stored>, Refusal> {
        self.check_room(envelope, copies).await?;
        self.store_each(envelope, copies, idempotency_id(config, envelope).as_deref()).await.into_iter().collect()
    }

    /// Stores a held message's copies, and says how each fared. Doing it again stores none twice.
    pub async fn release(
        &self,
        config: &Config,
        held: &Record,
        copies: &[Copy],
    ) -> Result<Vec<Result<Stored, Refusal>>, Refusal> {
        self.check_room(&held.envelope, copies).await?;
        let id = idempotency_id(config, &held.envelope).unwrap_or_else(|| move_id('e', (Queue::Queue, held.position)));
        Ok(self.store_each(&held.envelope, copies, Some(&id)).await)
    }

    async fn store_each(&self, envelope: &Envelope, copies: &[Copy], id: Option<&str>) -> Vec<Result<Stored, Refusal>> {
        let stores = copies.iter().map(|copy| self.store_copy(envelope, copy, id));
        if copies.len() > 1 && envelope.size() <= LARGE {
            return join_all(stores).await;
        }
        let mut outcomes = Vec::with_capacity(copies.len());
        for copy in copies {
            outcomes.push(self.store_copy(envelope, copy, id).await);
        }
        outcomes
    }

    async fn store_copy(&self, envelope: &Envelope, (target, key): &Copy, id: Option<&str>) -> Result<Stored, Refusal> {
        let (Target { config, queues, .. }, mut copy) = (&**target, envelope.clone());
        copy.key = *key;
        let stored = if config.durable {
            publish(queues, Lane::Durable, &copy, id, key.is_none()).await
        } else {
            Box::pin(timeout(BEST_EFFORT, publish(queues, Lane::Once, &copy, id, false)))
                .await
                .unwrap_or(Err(Error::Unanswered))
        };
        let reason = match stored {
            Ok(stored) => return Ok(stored),
            Err(Error::Full | Error::TooLarge) if refuses_when_full(target) => {
                let mut full = self.full.lock();
                full.retain(|_, (seen, _)| seen.elapsed() < FULL_FORGOTTEN);
                full.insert(queues.hash().into(), (Instant::now(), copy.size() as u64));
                return Err(Refusal::Full(config.id.to_string()));
            }
            Err(Error::Full | Error::TooLarge) => Dropped::QueueFull,
            Err(error) if config.durable || !queues.nats().is_connected() => return Err(error.into()),
            Err(_) => Dropped::NotStored,
        };
        metrics::dropped(config.id.as_str(), reason, 1);
        Ok(Stored::Dropped)
    }

    /// Refuses a message before any copy is written, if one of its queues is known to be full.
    async fn check_room(&self, envelope: &Envelope, copies: &[Copy]) -> Result<(), Refusal> {
        if self.full.lock().is_empty() {
            return Ok(());
        }
        let needed = envelope.stored_size();
        for (target, _) in copies.iter().filter(|(target, _)| refuses_when_full(target)) {
            let hash = target.queues.hash();
            let Some((seen, mut room)) = self.full.lock().get(hash).copied() else { continue };
            if room >= needed || seen.elapsed() > FULL_FOR {
                let info = Box::pin(target.queues.stream(Queue::Queue).info()).await?;
                room = info.max_bytes().saturating_sub(info.bytes());
                // The queue stays under watch until it has a good deal of room, or it would flap.
                match room > (info.max_bytes() / 10).min(needed * 1000) && room >= needed {
                    true => self.full.lock().remove(hash),
                    false => self.full.lock().insert(hash.into(), (Instant::now(), room)),
                };
            }
            if room < needed {
                return Err(Refusal::Full(target.config.id.to_string()));
            }
        }
        Ok(())
    }
}

fn refuses_when_full(target: &Target) -> bool {
    target.config.durable && target.config.storage.when_full == WhenFull::Reject
}

/// Each id costs the server memory for the whole window, so only a message with an idempotency key gets one.
fn idempotency_id(config: &Config, envelope: &Envelope) -> Option<String> {
    (!envelope.idempotency_key().is_empty() && !config.settings.idempotency_window.is_zero())
        .then(|| envelope.id.to_string())
}

/// An unanswered publish may still land, at any time. It is sent again only where a late repeat does no harm.
async fn publish(
    queues: &Queues,
    lane: Lane,
    envelope: &Envelope,
    id: Option<&str>,
    may_repeat: bool,
) -> Result<Stored, Error> {
    let (payload, mut first_failure) = (envelope.encode(), None);
    loop {
        match queues.put(Queue::Queue, queues.lane(lane).clone(), id, payload.clone()).await {
            Ok(ack) => return Ok(if ack.duplicate { Stored::Duplicate } else { Stored::New }),
            Err(error) if first_failure.get_or_insert_with(Instant::now).elapsed() > TRYING => return Err(error),
            Err(Error::Unanswered) if may_repeat || id.is_some() => {}
            Err(error) if error.is_passing() => {}
            Err(error) => return Err(error),
        }
        sleep(RETRY_PAUSE).await;
    }
}
