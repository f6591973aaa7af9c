//! What the queues themselves say about the copies that history last saw in them.
//!
//! A purge names only its last messages, and a pod that is killed loses its last entries. Either would leave a copy shown as
//! queued for ever. But a queue cannot hold a copy that entered it before its first message did.

use std::borrow::Cow;
use std::collections::HashMap;

use waystation_message::timing::STORED_WITHIN;
use waystation_message::{DestinationId, Queue, Timestamp};

/// The form that all spellings of a destination's id share.
pub(crate) fn folded(id: &str) -> Cow<'_, str> {
    if id.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) {
        return id.into();
    }
    DestinationId::new(id).map_or(id.into(), |id| id.folded().to_owned().into())
}

/// What is known of each destination's queues, by folded id and then by queue.
#[derive(Default)]
pub(crate) struct Evidence {
    queues: HashMap<String, [QueueFacts; 3]>,
    /// Who asked for each purge, by folded id and the purge's time.
    purgers: HashMap<(String, Timestamp), String>,
}

#[derive(Default)]
struct QueueFacts {
    /// The queue holds nothing that was stored before this time.
    front: Option<Timestamp>,
    /// For each purge, when its oldest message had been stored, and the time up to which it took every copy.
    purges: Vec<(Timestamp, Timestamp)>,
}

/// What has become of a copy since its last entry.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fate {
    MayBeThere,
    Purged(Timestamp),
    Gone,
}

impl Evidence {
    fn facts(&self, destination: &str, queue: Queue) -> Option<&QueueFacts> {
        self.queues.get(&*folded(destination)).map(|queues| &queues[queue as usize])
    }

    fn facts_mut(&mut self, destination: &str, queue: Queue) -> &mut QueueFacts {
        &mut self.queues.entry(folded(destination).into()).or_default()[queue as usize]
    }

    pub(crate) fn add_front(&mut self, destination: &str, queue: Queue, front: Timestamp) {
        self.facts_mut(destination, queue).front = Some(front);
    }

    pub(crate) fn add_purge(&mut self, destination: &str, queue: Queue, front: Timestamp, began: Timestamp) {
        self.facts_mut(destination, queue).purges.push((front, began));
    }

    pub(crate) fn add_purger(&mut self, destination: &str, began: Timestamp, user: &str) {
        self.purgers.insert((folded(destination).into(), began), user.into());
    }

    pub(crate) fn purger(&self, destination: &str, began: Timestamp) -> Option<&String> {
        self.purgers.get(&(folded(destination).into(), began))
    }

    pub(crate) fn has_front(&self, destination: &str, queue: Queue) -> bool {
        self.facts(destination, queue).is_some_and(|facts| facts.front.is_some())
    }

    /// Whether a queue is known to hold nothing that entered it at this time.
    pub(crate) fn has_passed(&self, destination: &str, queue: Queue, entered: Timestamp) -> bool {
        self.facts(destination, queue)
            .and_then(|facts| facts.front)
            .is_some_and(|front| entered + STORED_WITHIN < front)
    }

    /// `place` is the queue that the copy was last known to enter, and when.
    pub(crate) fn fate_of(&self, destination: &str, place: Option<(Queue, Timestamp)>) -> Fate {
        let Some((queue, entered)) = place else { return Fate::MayBeThere };
        let Some(facts) = self.facts(destination, queue) else { return Fate::MayBeThere };
        // A copy that had left before a purge may well have been delivered.
        let found_it =
            facts.purges.iter().filter(|&&(front, began)| front <= entered + STORED_WITHIN && entered <= began);
        if let Some(began) = found_it.map(|&(_, began)| began).min() {
            return Fate::Purged(began);
        }
        if self.has_passed(destination, queue, entered) { Fate::Gone } else { Fate::MayBeThere }
    }
}
