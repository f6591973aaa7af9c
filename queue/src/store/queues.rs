//! A destination's three streams, their subjects, and the moves between them.
//!
//! With `P` for the hub's prefix and `H` for the hash of the folded id:
//!
//! | Subject | Stream | Holds |
//! |---|---|---|
//! | `P.H.q.durable`, `P.H.q.once` | queue | new copies |
//! | `P.H.r.<step>.<key>` | retry | rejected messages, by backoff step. `<key>` is `_` if unordered |
//! | `P.H.p.<key>` | retry | messages that wait behind a rejected one with the same key |
//! | `P.H.fence` | retry | a mark that a new owner writes and removes |
//! | `P.H.dead` | dead | dead letters |

use std::collections::HashSet;

use async_nats::Subject;
use bytes::Bytes;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use serde_json::json;
use waystation_crds::DestinationId;
use waystation_crds::config::Retries;

use crate::jetstream::stream::{Conditions, Published};
use crate::{DeadReason, ENDPOINT, Envelope, Error, Nats, Position, Record, Stream};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Queue {
    Queue,
    Retry,
    Dead,
}

impl Queue {
    /// In the order that messages move. Looking at them in this order misses none that is on its way.
    pub const ALL: [Self; 3] = [Self::Queue, Self::Retry, Self::Dead];

    pub fn label(self) -> &'static str {
        ["queue", "retry", "dead"][self as usize]
    }
}

/// The two halves of a queue. Copies routed while a destination is not durable go apart, so that an older backlog
/// does not hold them up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Durable,
    Once,
}

/// A part of the retry queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RetrySubject {
    /// Rejected messages that have had the same number of errors. Arrival order is due order.
    Step(usize),
    /// A key's rejected message, on whichever step.
    Rejected(u128),
    /// The messages behind it.
    Behind(u128),
}

impl RetrySubject {
    pub const STEPS: usize = Retries::MOST_BACKOFF_STEPS + 1;

    /// The step for a message that has had this many errors.
    pub fn step_after(errors: u32) -> usize {
        (errors.saturating_sub(1) as usize).min(Self::STEPS - 1)
    }
}

/// What a retry queue holds.
#[derive(Debug, Default)]
pub struct RetrySubjects {
    pub steps: [bool; RetrySubject::STEPS],
    pub rejected: HashSet<u128>,
    pub behind: HashSet<u128>,
}

#[derive(Clone)]
pub struct Queues {
    /// Stands for the destination in subjects and bucket keys.
    hash: String,
    root: String,
    streams: [Stream; 3],
    lanes: [Subject; 2],
}

impl Queues {
    pub fn of(nats: &Nats, id: &DestinationId) -> Self {
        let hash = Self::hash_of(id);
        let names = Queue::ALL.map(|queue| format!("{}_{}_{hash}_{}", nats.prefix(), id.slug(24), queue.label()));
        Self::new(nats, hash, names)
    }

    pub fn hash_of(id: &DestinationId) -> String {
        hex::encode(&digest(&SHA256, id.folded().as_bytes()).as_ref()[..10])
    }

    /// The endpoint queue. It has only the stream [`Queue::Queue`].
    pub fn endpoint(nats: &Nats) -> Self {
        Self::new(
            nats,
            ENDPOINT.into(),
            ["", "_retry", "_dead"].map(|tail| format!("{}_endpoint{tail}", nats.prefix())),
        )
    }

    fn new(nats: &Nats, hash: String, names: [String; 3]) -> Self {
        let root = format!("{}.{hash}", nats.prefix());
        let streams = names.map(|name| Stream { nats: nats.clone(), name: name.into() });
        Self { lanes: ["durable", "once"].map(|lane| format!("{root}.q.{lane}").into()), hash, root, streams }
    }

    pub fn hash(&self) -> &str {
        &self.hash
    }

    pub fn stream(&self, queue: Queue) -> &Stream {
        &self.streams[queue as usize]
    }

    pub(crate) fn nats(&self) -> &Nats {
        &self.streams[0].nats
    }

    pub(crate) fn lane(&self, lane: Lane) -> &Subject {
        &self.lanes[lane as usize]
    }

    pub(crate) fn subjects(&self, queue: Queue) -> Vec<String> {
        let tails: &[&str] = match queue {
            Queue::Queue => &["q.*"],
            Queue::Retry => &["r.*.*", "p.*", "fence"],
            Queue::Dead => &["dead"],
        };
        tails.iter().map(|tail| format!("{}.{tail}", self.root)).collect()
    }

    /// Whether each [`Lane`] has messages.
    pub async fn lanes_in_use(&self) -> Result<[bool; 2], Error> {
        let (_, subjects) = self.stream(Queue::Queue).subjects(">").await?;
        Ok(self.lanes.each_ref().map(|lane| subjects.contains_key(lane.as_str())))
    }

    /// Deletes every message in the queues listed, and says how many there were.
    pub async fn purge(&self, which: &[Queue]) -> Result<u64, Error> {
        let mut purged = 0;
        for &queue in which {
            purged += self.stream(queue).purge().await?;
        }
        Ok(purged)
    }

    /// The first message of a lane at or after `sequence`.
    pub async fn next_queued(&self, lane: Lane, sequence: u64) -> Result<Option<Record>, Error> {
        self.stream(Queue::Queue).next(sequence, self.lane(lane)).await
    }

    /// The first message of a subject at or after `sequence`.
    pub async fn next_in_retry(&self, subject: RetrySubject, sequence: u64) -> Result<Option<Record>, Error> {
        let filter = match subject {
            RetrySubject::Step(step) => format!("{}.r.{step}.*", self.root),
            RetrySubject::Rejected(key) => format!("{}.r.*.{key:032x}", self.root),
            RetrySubject::Behind(key) => format!("{}.p.{key:032x}", self.root),
        };
        match self.stream(Queue::Retry).next(sequence, &filter).await {
            Err(Error::NoStream) => Ok(None),
            other => other,
        }
    }

    pub async fn retry_subjects(&self) -> Result<RetrySubjects, Error> {
        let mut retry_subjects = RetrySubjects::default();
        let subjects = match self.stream(Queue::Retry).subjects(">").await {
            Err(Error::NoStream) => return Ok(retry_subjects),
            other => other?.1,
        };
        let key = |token: &str| u128::from_str_radix(token, 16).ok();
        for subject in subjects.keys() {
            match subject.split('.').skip(2).collect::<Vec<_>>()[..] {
                ["r", step, token] => {
                    retry_subjects.steps[step.parse().unwrap_or(0).min(RetrySubject::STEPS - 1)] = true;
                    retry_subjects.rejected.extend(key(token));
                }
                ["p", token] => retry_subjects.behind.extend(key(token)),
                ["fence"] => self.clear_fence().await?,
                _ => {}
            }
        }
        Ok(retry_subjects)
    }

    /// Advances the retry queue's sequence, so that any ordered move that a former owner still has on its way is
    /// refused. Returns the sequence that the next such move must expect.
    pub async fn fence(&self) -> Result<u64, Error> {
        let retry = self.stream(Queue::Retry);
        match retry.publish(format!("{}.fence", self.root).into(), None, Bytes::new()).await {
            Ok(mark) => self.clear_fence().await.map(|()| mark.seq),
            // What has no room for the mark has none for a message.
            Err(Error::Full) => Ok(retry.info().await?.last().sequence),
            Err(error) => Err(error),
        }
    }

    async fn clear_fence(&self) -> Result<(), Error> {
        self.stream(Queue::Retry).purge_where(json!({"filter": format!("{}.fence", self.root)})).await.map(drop)
    }

    /// Stores the copy of a message that is moving to the retry queue: on its step if it has had an error, and
    /// else behind its key's rejected message. Returns its sequence, or nothing if this move was made before.
    pub async fn move_to_retry(
        &self,
        from: (Queue, Position),
        envelope: &Envelope,
        last_sequence: Option<u64>,
    ) -> Result<Option<u64>, Error> {
        let key = envelope.key.map_or_else(|| "_".into(), |key| format!("{key:032x}"));
        let (mark, subject) = match envelope.history.as_ref().map_or(0, |history| history.errors) {
            0 => ('p', format!("{}.p.{key}", self.root)),
            errors => ('r', format!("{}.r.{}.{key}", self.root, RetrySubject::step_after(errors))),
        };
        let conditions = Conditions { id: Some(&move_id(mark, from)), last_sequence, ..Conditions::default() };
        let stored = self.stream(Queue::Retry).publish(subject.into(), conditions.headers(), envelope.encode()).await?;
        Ok((!stored.duplicate).then_some(stored.seq))
    }

    /// Stores a dead letter.
    pub async fn dead_letter(&self, from: (Queue, Position), envelope: &Envelope) -> Result<(), Error> {
        let subject = format!("{}.dead", self.root).into();
        self.put(Queue::Dead, subject, Some(&move_id('d', from)), envelope.encode()).await.map(drop)
    }

    /// Stores a dead letter in the queue again, as if it were new, and then removes it.
    pub async fn replay(&self, dead: &Record) -> Result<(), Error> {
        let mut envelope = dead.envelope.clone();
        envelope.history = None;
        let payload =
            if dead.envelope.dead_reason() == DeadReason::Unreadable { envelope.body() } else { envelope.encode() };
        let id = move_id('q', (Queue::Dead, dead.position));
        self.put(Queue::Queue, self.lane(Lane::Durable).clone(), Some(&id), payload).await?;
        match self.stream(Queue::Dead).delete_message(dead.position.sequence).await {
            Ok(()) => Ok(()),
            Err(_) => self.stream(Queue::Dead).remove(dead.position, None).await,
        }
    }

    pub(crate) async fn put(
        &self,
        queue: Queue,
        subject: Subject,
        id: Option<&str>,
        payload: Bytes,
    ) -> Result<Published, Error> {
        self.stream(queue).publish(subject, Conditions { id, ..Conditions::default() }.headers(), payload).await
    }
}

/// The same for each try of one move, and different for any other. Its length is fixed, as the envelope's is.
pub(crate) fn move_id(mark: char, (queue, position): (Queue, Position)) -> String {
    format!("{mark}{}{:016x}{:016x}", queue as u8, position.sequence, position.stored.0)
}
