//! The metadata on a stream, which says whose it is and how its size is kept. Pods go by the metadata and not by their
//! config, so a stream changes only once the operator has made room for that in the pool.

use std::time::Duration;

use waystation_jetstream::StreamInfo;
use waystation_message::{DestinationId, Queue, Timestamp};

/// The destination's id.
pub(crate) const ID: &str = "waystation.dev/id";
/// Which of its queues the stream is.
pub(crate) const QUEUE: &str = "waystation.dev/queue";
/// The Destination's namespace.
pub(crate) const NAMESPACE: &str = "waystation.dev/namespace";
/// The Destination's name.
pub(crate) const RESOURCE: &str = "waystation.dev/resource";
/// It is present if the stream grows from the pool.
pub(crate) const ELASTIC: &str = "waystation.dev/elastic";
/// It is present on a queue whose retry queue and dead letters a pod may create.
pub(crate) const ON_NEED: &str = "waystation.dev/on-need";
/// It is present on a queue that takes packs, which it does once the bucket for their notes exists.
pub(crate) const PACKS: &str = "waystation.dev/packs";
/// A random name that a pod gives a stream when it creates it.
pub(crate) const MADE: &str = "waystation.dev/made";
/// When the stream was closed in order to be deleted, in microseconds since 1970.
pub(crate) const CLOSED_AT: &str = "waystation.dev/closed-at";
/// The size at which shrinking had to stop, because of what the stream held.
pub(crate) const SHRUNK_TO: &str = "waystation.dev/shrunk-to";

/// A deletion that got no answer can arrive until NATS drops its connection, which by default takes six minutes.
const DELETION_MAY_ARRIVE_FOR: Duration = Duration::from_mins(7);

/// Whose a stream is, as its metadata says.
#[derive(Clone, Debug)]
pub struct Holder {
    /// The destination's id.
    pub id: DestinationId,
    /// The namespace of the Destination that it was made for.
    pub namespace: String,
    /// Which of the destination's queues it is.
    pub queue: Queue,
}

/// What a stream's info means to the hub.
pub trait HubStream {
    /// What NATS has said about the stream.
    fn info(&self) -> &StreamInfo;

    /// The value of one key of the metadata.
    fn metadata(&self, key: &str) -> Option<&str> {
        self.info().config.metadata.get(key).map(String::as_str)
    }

    /// Whose the stream is, if it is a destination's.
    fn holder(&self) -> Option<Holder> {
        let id = DestinationId::new(self.metadata(ID)?).ok()?;
        Some(Holder { id, namespace: self.metadata(NAMESPACE)?.into(), queue: self.queue() })
    }

    /// Which of a destination's queues the stream is. The endpoint queue counts as a queue.
    fn queue(&self) -> Queue {
        Queue::ALL.into_iter().find(|queue| Some(queue.label()) == self.metadata(QUEUE)).unwrap_or(Queue::Queue)
    }

    /// The namespace of the stream's Destination. It is empty for the hub's own streams.
    fn namespace(&self) -> &str {
        self.metadata(NAMESPACE).unwrap_or_default()
    }

    /// Whether the stream grows from the pool.
    fn is_elastic(&self) -> bool {
        self.metadata(ELASTIC).is_some()
    }

    /// Whether this is a queue whose retry queue and dead letters exist only while they are needed.
    fn creates_on_need(&self) -> bool {
        self.metadata(ON_NEED).is_some()
    }

    /// Whether a pod has created this stream because it needed it.
    fn was_made_on_need(&self) -> bool {
        self.metadata(MADE).is_some()
    }

    /// Whether new messages may be packed for this queue.
    fn takes_packs(&self) -> bool {
        self.metadata(PACKS).is_some()
    }

    /// Whether this is a destination's first queue, and has records. Its packs stay if it stops taking new ones.
    fn may_have_packs(&self) -> bool {
        self.metadata(QUEUE) == Some(Queue::Queue.label()) && self.info().messages() > 0
    }

    /// Whether a pod has created this stream in the place of the `earlier` one of the same name.
    fn replaces(&self, earlier: &Self) -> bool {
        self.was_made_on_need() && self.metadata(MADE) != earlier.metadata(MADE)
    }

    /// Whether the operator gave it its size, on the way down to a smaller one.
    fn is_shrinking(&self) -> bool {
        self.metadata(SHRUNK_TO) == Some(&self.info().max_bytes().to_string())
    }

    /// The bytes that it takes from the pool. A stream that has no limit, or is above it, takes what it holds.
    fn reserved(&self) -> u64 {
        if self.info().max_bytes() == u64::MAX {
            self.info().bytes()
        } else {
            self.info().max_bytes().max(self.info().bytes())
        }
    }

    /// Whether the stream is closed to writers.
    fn is_closed(&self) -> bool {
        self.info().config.subjects.iter().any(|subject| subject.ends_with(&format!(".closed.{}", self.info().name())))
    }

    /// Whether the stream must stay closed, because a request to delete it may still be on its way.
    fn awaits_deletion(&self) -> bool {
        let closed_at = self.metadata(CLOSED_AT).and_then(|time| time.parse().ok()).map(Timestamp);
        closed_at.is_some_and(|time| self.info().now.since(time) < DELETION_MAY_ARRIVE_FOR)
    }

    /// How many messages it holds, as users count them. Only a listing has the packed ones counted.
    fn length(&self) -> u64 {
        self.info().messages() + self.info().beyond_records
    }
}

impl HubStream for StreamInfo {
    fn info(&self) -> &StreamInfo {
        self
    }
}
