//! The names of a destination's three streams, and of their subjects.
//!
//! With `P` for the hub's prefix and `H` for the hash of the folded id:
//!
//! | Subject | Stream | Holds |
//! |---|---|---|
//! | `P.H.q.durable`, `P.H.q.once` | queue | new copies |
//! | `P.H.q.pack.<count>` | queue | packs of new, durable copies |
//! | `P.H.r.<step>.<key>` | retry | rejected messages, by backoff step. `<key>` is `_` if unordered |
//! | `P.H.p.<key>` | retry | messages that wait behind a rejected one with the same key |
//! | `P.H.fence` | retry | an empty record that a new owner writes and removes |
//! | `P.H.dead` | dead | dead letters |

use std::fmt::Display;

use async_nats::Subject;
use ring::digest::{SHA256, digest};
use waystation_jetstream::{EVERY_SUBJECT, Error, Nats, Stream, StreamInfo};
use waystation_message::{DestinationId, ENDPOINT, Lane, Queue};

use crate::closing::delete_if_empty;
use crate::metadata::HubStream;
use crate::pack::length::PACK_TOKENS;
use crate::queue_stream::QueueStream;

/// How much of an id, and how many bytes of its hash, are in a stream's name.
const SLUG_BYTES: usize = 24;
const HASH_BYTES: usize = 10;

/// Names the streams of one destination, or the endpoint queue. It keeps no state.
#[derive(Clone)]
pub struct Queues {
    hash: String,
    /// What every subject starts with.
    root: String,
    streams: [QueueStream; 3],
    lanes: [Subject; 2],
}

impl Queues {
    /// The queues of the destination with this id.
    pub fn of(nats: &Nats, id: &DestinationId) -> Self {
        let hash = Self::hash_of(id);
        let name = |queue: Queue| format!("{}_{}_{hash}_{}", nats.prefix(), id.slug(SLUG_BYTES), queue.label());
        let names = Queue::ALL.map(name);
        Self::new(nats, hash, names)
    }

    /// What [`Self::hash`] is for the destination with this id.
    pub fn hash_of(id: &DestinationId) -> String {
        hex::encode(&digest(&SHA256, id.folded().as_bytes()).as_ref()[..HASH_BYTES])
    }

    /// The endpoint queue. Only its stream [`Queue::Queue`] exists.
    pub fn endpoint(nats: &Nats) -> Self {
        let names = ["", "_retry", "_dead"].map(|ending| format!("{}_endpoint{ending}", nats.prefix()));
        Self::new(nats, ENDPOINT.into(), names)
    }

    fn new(nats: &Nats, hash: String, names: [String; 3]) -> Self {
        let root = format!("{}.{hash}", nats.prefix());
        let streams = names.map(|name| QueueStream(Stream::new(nats, name)));
        let lanes = [Lane::Durable, Lane::Once].map(|lane| format!("{root}.q.{}", lane.label()).into());
        Self { hash, root, streams, lanes }
    }

    /// What stands for the destination in subjects and bucket keys.
    pub fn hash(&self) -> &str {
        &self.hash
    }

    /// The stream behind one of the queues.
    pub fn stream(&self, queue: Queue) -> &QueueStream {
        &self.streams[queue as usize]
    }

    /// The connection that the queues are reached through.
    pub fn nats(&self) -> &Nats {
        &self.stream(Queue::Queue).nats
    }

    pub(crate) fn lane(&self, lane: Lane) -> &Subject {
        &self.lanes[lane as usize]
    }

    /// The filter that matches the subjects of packs.
    pub(crate) fn pack_subjects(&self) -> String {
        format!("{}{PACK_TOKENS}*", self.root)
    }

    /// The subject of a pack of this many messages.
    pub(crate) fn pack_subject(&self, messages: usize) -> Subject {
        format!("{}{PACK_TOKENS}{messages}", self.root).into()
    }

    /// The subject of the rejected messages on a backoff step. Either token may be `*`.
    pub(crate) fn rejected_subject(&self, step: impl Display, key: &str) -> String {
        format!("{}.r.{step}.{key}", self.root)
    }

    /// The subject of the messages that wait behind a key's rejected one.
    pub(crate) fn parked_subject(&self, key: &str) -> String {
        format!("{}.p.{key}", self.root)
    }

    pub(crate) fn fence_subject(&self) -> String {
        format!("{}.fence", self.root)
    }

    pub(crate) fn dead_subject(&self) -> Subject {
        format!("{}.dead", self.root).into()
    }

    pub(crate) fn wake_subject(&self, lane: Lane) -> String {
        format!("{}.wake.{}.{}", self.nats().prefix(), self.hash, lane.label())
    }

    /// The filter for every lane's [`Self::wake_subject`].
    pub(crate) fn wake_subjects(nats: &Nats) -> String {
        format!("{}.wake.*.*", nats.prefix())
    }

    /// The lane of a message that is stored on this subject.
    pub(crate) fn lane_of(&self, subject: &str) -> Lane {
        if subject == self.lane(Lane::Once).as_str() { Lane::Once } else { Lane::Durable }
    }

    /// The filters that together match a lane's records.
    pub(crate) fn lane_filters(&self, lane: Lane) -> Vec<String> {
        let has_packs = lane == Lane::Durable && self.hash != ENDPOINT;
        [self.lane(lane).to_string()].into_iter().chain(has_packs.then(|| self.pack_subjects())).collect()
    }

    pub(crate) fn subjects(&self, queue: Queue) -> Vec<String> {
        let endings: &[&str] = match queue {
            Queue::Queue if self.hash == ENDPOINT => &["q.*"],
            Queue::Queue => return vec![format!("{}.q.*", self.root), self.pack_subjects()],
            Queue::Retry => &["r.*.*", "p.*", "fence"],
            Queue::Dead => &["dead"],
        };
        endings.iter().map(|ending| format!("{}.{ending}", self.root)).collect()
    }

    /// Whether a queue exists, or would be created by a write to it.
    pub async fn can_have(&self, queue: Queue) -> Result<bool, Error> {
        if self.stream(queue).info_if_any().await?.is_some() {
            return Ok(true);
        }
        Ok(self.stream(Queue::Queue).info_if_any().await?.is_some_and(|info| info.creates_on_need()))
    }

    /// The lanes that have messages.
    pub async fn lanes_in_use(&self) -> Result<Vec<Lane>, Error> {
        let subjects = self.stream(Queue::Queue).subjects(EVERY_SUBJECT).await?;
        let has_messages = |lane: &Lane| subjects.keys().any(|subject| self.is_in_lane(subject, *lane));
        Ok([Lane::Durable, Lane::Once].into_iter().filter(has_messages).collect())
    }

    /// Whether a record of the queue that has this subject belongs to `lane`.
    pub(crate) fn is_in_lane(&self, subject: &str, lane: Lane) -> bool {
        subject == self.lane(lane).as_str() || (lane == Lane::Durable && subject.contains(PACK_TOKENS))
    }

    /// How many messages have ever left the queue. For the endpoint queue it grows while held messages are released.
    pub async fn departures(&self) -> Result<u64, Error> {
        Ok(self.stream(Queue::Queue).census().await?.removed())
    }

    /// Deletes one of the streams unless it has a message. Returns what is left of it.
    pub async fn delete_if_empty(&self, queue: Queue) -> Result<Option<StreamInfo>, Error> {
        delete_if_empty(self.stream(queue), &self.subjects(queue)).await
    }
}
