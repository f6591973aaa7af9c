//! What goes wrong in a pod, on its way to the operators, who show it in status.
//!
//! A pod notes each occurrence in memory, and broadcasts its recent totals once a second. The bulletins are not
//! stored, so they still arrive when NATS refuses writes. Each repeats the totals, so a lost one costs nothing.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use waystation_jetstream::{Error, Nats, Operation, Subscription, encode};
use waystation_queue::Bound;

/// A trouble that has not come again for this long is forgotten.
pub const RECENT: Duration = Duration::from_mins(5);

/// The most troubles that a pod keeps. A bulletin then stays well under NATS's default `max_payload`.
const MAX_TROUBLES: usize = 500;

/// What went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    /// A sender was refused. The subject is the destination, and the detail is a [`Shortage`].
    QueueFull,
    /// A full queue has dropped a copy. The subject and the detail are the same.
    Dropping,
    /// The subject is the destination, and the detail is the error.
    FilterFailed,
    /// The subject is the Destination that missed a message. It is kept until that has queues or is gone.
    NoQueue,
    /// The subject says who was refused, and why.
    SenderRefused,
    /// The subject is the destination, or is empty for the settings. The detail is the cause.
    NotUnderstood,
    /// The subject is the stream, and the detail is NATS's reason.
    WriteRefused,
    /// The same, for a pull.
    PullRefused,
    /// Entries could not be written to history. The detail is the cause.
    Unrecorded,
    /// A copy was dropped for another cause than a full queue. The subject is the destination, and the detail is the
    /// metric's `reason`.
    Dropped,
    /// A request was refused for a cause that has no kind of its own. The subject is the status, and the detail is the
    /// cause.
    Refused,
    /// A kind that another version sends.
    #[serde(other)]
    Unknown,
}

/// Why a message has found no room in a queue.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Shortage {
    /// The bytes that it needed.
    pub bytes: u64,
    /// The limit that the queue had met, if that is known.
    pub bound: Option<Bound>,
}

impl Shortage {
    /// The shortage as a trouble's detail.
    pub fn detail(self) -> String {
        serde_json::json!(self).to_string()
    }
}

/// All occurrences of one trouble in one pod.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sighting {
    /// What went wrong.
    pub kind: Kind,
    /// What it is about. [`Kind`] says what that is.
    pub subject: String,
    /// More about the last occurrence.
    pub detail: String,
    /// How often it has happened since the pod last went without it for [`RECENT`].
    pub count: u64,
    /// It stays the same for as long as `count` goes on from the same start.
    #[serde(default)]
    pub series: u64,
    /// How long ago it last happened. It is zero for a trouble that lasts.
    pub age: Duration,
    /// How long it has gone on without a break, at the longest.
    #[serde(default)]
    pub lasted: Duration,
}

/// A pod's recent troubles.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Bulletin {
    /// It is the same in all of one pod's bulletins, and changes when the pod restarts.
    pub source: String,
    /// The pod's name.
    pub pod: String,
    /// The troubles.
    pub sightings: Vec<Sighting>,
}

/// Occurrences that are further apart than this are not one run. Ingest can take several seconds to refuse a sender.
const MAX_GAP: Duration = Duration::from_secs(15);

struct Occurrences {
    detail: String,
    count: u64,
    series: u64,
    /// When the latest run of occurrences began.
    first: Instant,
    last: Instant,
    /// How long the longest run has lasted.
    lasted: Duration,
}

/// The troubles of one pod. Clones share them.
#[derive(Clone, Default)]
pub struct Troubles(Arc<Mutex<HashMap<(Kind, String), Occurrences>>>);

impl Troubles {
    /// Notes one occurrence. Neither text may come from a message, since both are shown to everyone who can read status.
    pub fn note(&self, kind: Kind, subject: &str, detail: &str) {
        let mut by_trouble = self.0.lock();
        let key = (kind, subject.to_owned());
        if by_trouble.len() >= MAX_TROUBLES && !by_trouble.contains_key(&key) {
            return;
        }
        let last = Instant::now();
        let occurrences = by_trouble.entry(key).or_insert_with(|| Occurrences {
            detail: String::new(),
            count: 0,
            series: uuid::Uuid::new_v4().as_u64_pair().0,
            first: last,
            last,
            lasted: Duration::ZERO,
        });
        detail.clone_into(&mut occurrences.detail);
        occurrences.count += 1;
        if last - occurrences.last > MAX_GAP {
            occurrences.first = last;
        }
        occurrences.last = last;
        occurrences.lasted = occurrences.lasted.max(last - occurrences.first);
    }

    /// Forgets the missed messages of every Destination but these.
    pub(crate) fn keep_missed_of(&self, queueless: &[Arc<str>]) {
        self.0.lock().retain(|(kind, id), _| *kind != Kind::NoQueue || queueless.iter().any(|other| **other == **id));
    }

    /// What has been noted lately.
    pub fn recent(&self) -> Vec<Sighting> {
        let mut by_trouble = self.0.lock();
        by_trouble.retain(|(kind, _), occurrences| *kind == Kind::NoQueue || occurrences.last.elapsed() < RECENT);
        let sighting = |((kind, subject), occurrences): (&(Kind, String), &Occurrences)| Sighting {
            kind: *kind,
            subject: subject.clone(),
            detail: occurrences.detail.clone(),
            count: occurrences.count,
            series: occurrences.series,
            age: if *kind == Kind::NoQueue { Duration::ZERO } else { occurrences.last.elapsed() },
            lasted: occurrences.lasted,
        };
        by_trouble.iter().map(sighting).collect()
    }
}

/// What NATS has lately refused on this connection.
pub fn refusals(nats: &Nats) -> Vec<Sighting> {
    let refusals = nats.refusals().recent().into_iter().take(MAX_TROUBLES);
    let sightings = refusals.map(|refusal| Sighting {
        kind: match refusal.operation {
            Operation::Write => Kind::WriteRefused,
            Operation::Pull => Kind::PullRefused,
        },
        subject: refusal.stream,
        detail: refusal.reason,
        count: 1,
        series: 0,
        age: refusal.at.elapsed(),
        lasted: Duration::ZERO,
    });
    sightings.collect()
}

fn subject(nats: &Nats) -> String {
    format!("{}.trouble", nats.prefix())
}

impl Bulletin {
    pub(crate) async fn broadcast(&self, nats: &Nats) {
        nats.tell(subject(nats).into(), encode(self)).await;
    }
}

/// Receives the bulletins of all pods.
pub struct Listener(Subscription);

impl Listener {
    /// Starts to listen.
    pub async fn new(nats: &Nats) -> Result<Self, Error> {
        Ok(Self(nats.subscribe(subject(nats)).await?))
    }

    /// The next bulletin, or nothing once the connection is closed for good.
    pub async fn next(&mut self) -> Option<Bulletin> {
        loop {
            if let Ok(bulletin) = serde_json::from_slice(&self.0.next().await?.payload) {
                return Some(bulletin);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn troubles_are_bounded_and_those_that_are_known_go_on_counting() {
        let troubles = Troubles::default();
        for number in 0..MAX_TROUBLES * 2 {
            troubles.note(Kind::NoQueue, &number.to_string(), "first");
        }
        troubles.note(Kind::NoQueue, "0", "last");
        let recent = troubles.recent();
        assert_eq!(recent.len(), MAX_TROUBLES);
        let repeated = recent.iter().find(|sighting| sighting.subject == "0").unwrap();
        assert_eq!((repeated.count, repeated.detail.as_str()), (2, "last"));
    }
}
