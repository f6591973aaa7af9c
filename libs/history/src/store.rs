//! History's two streams, and their subjects. With `P` for the hub's prefix:
//!
//! | Subject | Stream | Holds |
//! |---|---|---|
//! | `P.history.a.<hour>.<slot>` | `P_history` | The arrivals of a slot |
//! | `P.history.e.<hour>.<slot>` | `P_history` | All that happened to them later |
//! | `P.history.bodies` | `P_history` | Envelopes, which the arrivals point to |
//! | `P.history.purges` | `P_history` | When queues were emptied |
//! | `P.history-index` | `P_history_index` | The index. It has its own stream, so that NATS reads little to scan it |
//!
//! Hours and slots are numbered from 1970.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use tokio::time::timeout;
use waystation_jetstream::{Error, Nats, Scan, Stream};
use waystation_message::Timestamp;

use crate::entry::{Entry, Fact, entries};

pub(crate) const SLOT_MICROS: u64 = 10_000_000;
const SLOTS_IN_HOUR: u64 = 360;

/// How long a reader waits for the pods to write what they have in memory.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
/// How long it waits if it does not know how many pods there are, and so cannot tell when all have answered.
const BLIND_FLUSH_TIME: Duration = Duration::from_millis(300);

/// A span of the times at which messages were accepted, whose entries can be read with one filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Window {
    Slot(u64),
    Hour(u64),
}

impl Window {
    pub(crate) fn slot_of(time: Timestamp) -> Self {
        Self::Slot(time.0 / SLOT_MICROS)
    }

    pub(crate) fn hour_of(time: Timestamp) -> Self {
        Self::Hour(time.0 / SLOT_MICROS / SLOTS_IN_HOUR)
    }

    pub(crate) fn times(self) -> std::ops::Range<Timestamp> {
        let (number, micros) = match self {
            Self::Slot(slot) => (slot, SLOT_MICROS),
            Self::Hour(hour) => (hour, SLOT_MICROS * SLOTS_IN_HOUR),
        };
        let start = number.saturating_mul(micros);
        Timestamp(start)..Timestamp(start.saturating_add(micros))
    }

    fn tokens(self) -> String {
        match self {
            Self::Slot(slot) => format!("{}.{slot}", slot / SLOTS_IN_HOUR),
            Self::Hour(hour) => format!("{hour}.*"),
        }
    }
}

/// A part of history's main stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Topic {
    Arrivals(Window),
    AllArrivals,
    Events(Window),
    Bodies,
    Purges,
}

impl Topic {
    pub(crate) fn of(entry: &Entry<'_>) -> Self {
        let slot = Window::slot_of(entry.key.accepted);
        match entry.fact {
            Fact::Arrived(_) => Self::Arrivals(slot),
            Fact::Purged { .. } => Self::Purges,
            Fact::Asked { .. } if entry.key.id.is_nil() => Self::Purges,
            Fact::Released(..) | Fact::PartlyReleased(..) | Fact::Copy { .. } | Fact::Asked { .. } => {
                Self::Events(slot)
            }
        }
    }
}

/// The streams that hold history. They need not exist.
#[derive(Clone)]
pub struct HistoryStore {
    /// The entries and the bodies.
    pub log: Stream,
    /// When the messages were accepted whose ids do not tell. It is made from `log`.
    pub index: Stream,
}

impl HistoryStore {
    /// The history of the hub that this connection is for.
    pub fn new(nats: &Nats) -> Self {
        let stream = |name| Stream::new(nats, format!("{}_{name}", nats.prefix()));
        Self { log: stream("history"), index: stream("history_index") }
    }

    pub(crate) fn nats(&self) -> &Nats {
        &self.log.nats
    }

    /// The filter for every subject of the main stream.
    pub(crate) fn log_subjects(&self) -> String {
        format!("{}.history.>", self.nats().prefix())
    }

    pub(crate) fn index_subject(&self) -> String {
        format!("{}.history-index", self.nats().prefix())
    }

    /// Where pods hear that a reader wants their entries now.
    pub(crate) fn flush_subject(&self) -> String {
        format!("{}.history-flush", self.nats().prefix())
    }

    fn subject(&self, topic: Topic) -> String {
        let root = format!("{}.history", self.nats().prefix());
        match topic {
            Topic::Arrivals(window) => format!("{root}.a.{}", window.tokens()),
            Topic::AllArrivals => format!("{root}.a.>"),
            Topic::Events(window) => format!("{root}.e.{}", window.tokens()),
            Topic::Bodies => format!("{root}.bodies"),
            Topic::Purges => format!("{root}.purges"),
        }
    }

    /// Stores a record, and returns its sequence.
    pub(crate) async fn append(&self, topic: Topic, record: Bytes) -> Result<u64, Error> {
        Ok(self.log.publish(self.subject(topic).into(), None, record).await?.sequence)
    }

    /// Like [`Self::append`], but it outlasts an election. Readers drop an entry that is stored twice.
    pub(crate) async fn append_patiently(&self, topic: Topic, record: Bytes) -> Result<u64, Error> {
        Ok(self.log.publish_patiently(self.subject(topic).into(), record).await?.sequence)
    }

    /// Reads a topic's records that have these sequences.
    pub(crate) fn scan(&self, topic: Topic, sequences: std::ops::RangeInclusive<u64>) -> Scan {
        Scan::new(&self.log, self.subject(topic), sequences)
    }

    /// When the message was accepted whose arrival is the first in the stream.
    pub(crate) async fn first_arrival(&self) -> Result<Option<Timestamp>, Error> {
        let record = self.log.first_from(1, &self.subject(Topic::AllArrivals)).await?;
        Ok(record.and_then(|record| Some(entries(&record.payload).next()?.key.accepted)))
    }

    /// The slots of an hour that have arrivals, each with its number of records.
    pub(crate) async fn slots_in(&self, hour: Window) -> Result<BTreeMap<Window, u64>, Error> {
        let subjects = self.log.subjects(&self.subject(Topic::Arrivals(hour))).await?;
        let slot_of = |subject: &str| subject.rsplit('.').next()?.parse().ok().map(Window::Slot);
        Ok(subjects.iter().filter_map(|(subject, &records)| Some((slot_of(subject)?, records))).collect())
    }

    /// Asks the pods to write the entries that they have in memory, and waits for that many to say so. With
    /// `pods` at 0 their number counts as unknown. Returns how many to wait for the next time, which leaves out the silent ones.
    pub(crate) async fn flush_pods(&self, pods: usize) -> Result<usize, Error> {
        let transport = self.nats().transport();
        let inbox = transport.new_inbox();
        let answers = self.nats().subscribe(inbox.clone()).await?;
        let mut answered = 0;
        let exchange = async {
            if transport.publish_with_reply(self.flush_subject().into(), inbox, None, Bytes::new()).await.is_ok() {
                // An answer with a status is NATS's own, and says that no pod listens.
                let from_pods = answers.take_while(|answer| std::future::ready(answer.status.is_none()));
                from_pods.take(if pods == 0 { usize::MAX } else { pods }).inspect(|_| answered += 1).count().await;
            }
        };
        _ = timeout(if pods == 0 { BLIND_FLUSH_TIME } else { FLUSH_TIMEOUT }, exchange).await;
        Ok(pods.min(answered))
    }
}
