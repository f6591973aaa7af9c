//! Which streams a hub has and how each is set up. Only the operator changes them.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use async_nats::jetstream::stream::{Config, DiscardPolicy, RetentionPolicy, StorageType};
use serde::Deserialize;
use serde_json::json;
use waystation_crds::DestinationId;
use waystation_crds::config::{DestinationConfig, Settings};
use waystation_crds::size::MI;

use super::envelope::Envelope;
use super::queues::{Queue, Queues};
use super::stream_spec::StreamSpec;
use crate::jetstream::connection::{LONG_TIMEOUT, Nats};
use crate::jetstream::error::Error;
use crate::jetstream::key_value::Bucket;
use crate::jetstream::stream::{EVERY_SUBJECT, Stream};
use crate::jetstream::stream_info::StreamInfo;

/// The metadata entries that say whose a stream is.
const ID: &str = "waystation.dev/id";
const QUEUE: &str = "waystation.dev/queue";
const NAMESPACE: &str = "waystation.dev/namespace";
const RESOURCE: &str = "waystation.dev/resource";

/// The shortest duplicate window or age that NATS takes.
const SHORTEST_SPAN: Duration = Duration::from_millis(100);
/// NATS counts in signed nanoseconds.
const LONGEST_AGE: Duration = Duration::from_hours(100 * 365 * 24);

/// The bucket that holds the published config.
pub(crate) fn config_bucket(nats: &Nats) -> Bucket {
    Bucket::new(nats, "config")
}

/// The bucket that holds the pods, the owners and their reports.
pub(crate) fn state_bucket(nats: &Nats) -> Bucket {
    Bucket::new(nats, "state")
}

/// Describes and lists the hub's streams.
#[derive(Clone)]
pub struct Layout {
    nats: Nats,
    replicas: u8,
}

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

/// The hub's streams, but for its buckets. A stream that is in neither list may still exist.
#[derive(Default)]
pub struct Listing {
    /// The streams whose leaders answered, by name.
    pub streams: HashMap<String, StreamInfo>,
    /// The names of the streams that exist, and of which nothing else is known.
    pub leaderless: BTreeSet<String>,
}

/// Rescheduling stores the new copy before it removes the old, so a retry queue keeps room for one more message.
fn headroom(retry_queue: u64, settings: &Settings) -> u64 {
    retry_queue.min(settings.max_body_size + Envelope::OVERHEAD)
}

impl StreamInfo {
    /// What new messages may fill, which for a retry queue is less than the stream's size.
    pub fn capacity(&self, settings: &Settings) -> u64 {
        let is_retry_queue = self.holder().is_some_and(|holder| holder.queue == Queue::Retry);
        if is_retry_queue { self.max_bytes() - headroom(self.max_bytes() / 2, settings) } else { self.max_bytes() }
    }

    /// Whose the stream is, if it is a destination's.
    pub fn holder(&self) -> Option<Holder> {
        let entry = |key: &str| self.config.metadata.get(key).map(String::as_str);
        Some(Holder {
            id: DestinationId::new(entry(ID)?).ok()?,
            namespace: entry(NAMESPACE)?.into(),
            queue: Queue::ALL.into_iter().find(|queue| Some(queue.label()) == entry(QUEUE))?,
        })
    }
}

impl Layout {
    /// The layout of a hub whose streams are each held by `replicas` servers.
    pub fn new(nats: Nats, replicas: u8) -> Self {
        Self { nats, replicas }
    }

    /// A work queue that never removes a message by itself. It remembers the id of a move for the server's default
    /// window, which is two minutes unless the server has a lower limit.
    fn work_queue(&self, stream: &Stream, subjects: Vec<String>, max_bytes: u64) -> StreamSpec {
        let config = Config {
            name: stream.name().into(),
            subjects,
            num_replicas: self.replicas.into(),
            storage: StorageType::File,
            retention: RetentionPolicy::WorkQueue,
            discard: DiscardPolicy::New,
            max_bytes: max_bytes.cast_signed(),
            // NATS writes "no limit" as -1.
            max_messages: -1,
            max_messages_per_subject: -1,
            max_message_size: -1,
            max_consumers: -1,
            ..Config::default()
        };
        StreamSpec { stream: stream.clone(), headroom: 0, config }
    }

    /// The two key-value buckets.
    pub fn buckets(&self) -> [StreamSpec; 2] {
        [(config_bucket(&self.nats), 64 * MI), (state_bucket(&self.nats), 32 * MI)].map(|(bucket, size)| {
            let mut spec = self.work_queue(&bucket.stream, vec![bucket.subject(EVERY_SUBJECT)], size);
            spec.config.retention = RetentionPolicy::Limits;
            spec.config.max_messages_per_subject = 1;
            spec
        })
    }

    /// The endpoint queue.
    pub fn endpoint(&self, settings: &Settings) -> StreamSpec {
        self.intake(&Queues::endpoint(&self.nats), settings.endpoint_queue_size, settings)
    }

    /// A stream that ingest writes to. It remembers idempotency keys.
    fn intake(&self, queues: &Queues, size: u64, settings: &Settings) -> StreamSpec {
        let mut spec = self.work_queue(queues.stream(Queue::Queue), queues.subjects(Queue::Queue), size);
        if !settings.idempotency_window.is_zero() {
            spec.config.duplicate_window = settings.idempotency_window.max(SHORTEST_SPAN);
        }
        spec
    }

    /// One of the queues of the Destination with this namespace and name.
    pub fn queue(
        &self,
        queue: Queue,
        config: &DestinationConfig,
        (namespace, name): (&str, &str),
        settings: &Settings,
    ) -> StreamSpec {
        let queues = Queues::of(&self.nats, &config.id);
        let storage = config.storage;
        let with_size = |size| self.work_queue(queues.stream(queue), queues.subjects(queue), size);
        let mut spec = match queue {
            Queue::Queue => self.intake(&queues, storage.queue, settings),
            Queue::Retry => {
                let headroom = headroom(storage.retry, settings);
                StreamSpec { headroom, ..with_size(storage.retry + headroom) }
            }
            Queue::Dead => {
                let mut spec = with_size(storage.dead_letters);
                spec.config.retention = RetentionPolicy::Limits;
                spec.config.max_age = match settings.dead_letter_retention {
                    // With no retention nothing new is stored, and what is there already still has to expire.
                    Duration::ZERO => Settings::default().dead_letter_retention,
                    age => age.clamp(SHORTEST_SPAN, LONGEST_AGE),
                };
                spec
            }
        };
        let metadata = [(ID, config.id.as_str()), (QUEUE, queue.label()), (NAMESPACE, namespace), (RESOURCE, name)];
        spec.config.metadata = metadata.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        spec
    }

    /// Lists the hub's streams.
    pub async fn list(&self) -> Result<Listing, Error> {
        #[derive(Deserialize)]
        struct Page {
            total: usize,
            limit: usize,
            streams: Option<Vec<StreamInfo>>,
            missing: Option<Vec<String>>,
        }
        let mut listing = Listing::default();
        let mut offset = 0;
        loop {
            let request = json!({"subject": format!("{}.>", self.nats.prefix()), "offset": offset});
            let page: Page = self.nats.api("STREAM.LIST", request, LONG_TIMEOUT).await?;
            listing.leaderless.extend(page.missing.into_iter().flatten());
            for info in page.streams.into_iter().flatten() {
                // A stream whose servers are all down is listed as empty, and is also named as missing.
                if info.is_leaderless() || listing.leaderless.contains(info.name()) {
                    listing.leaderless.insert(info.name().into());
                } else {
                    listing.streams.insert(info.name().into(), info);
                }
            }
            offset += page.limit.max(1);
            if offset >= page.total {
                return Ok(listing);
            }
        }
    }

    /// Fails if the server is too old to keep the hub's promise.
    pub fn check_server(&self) -> Result<(), Error> {
        if !self.nats.is_connected() {
            Err(Error::Disconnected)
        } else if self.replicas > 1 && !self.nats.server_is_at_least(2, 12) {
            Err(Error::Unsupported("replicated streams need NATS 2.12 or later"))
        } else if !self.nats.server_is_at_least(2, 10) {
            Err(Error::Unsupported("NATS 2.10 or later is needed"))
        } else {
            Ok(())
        }
    }

    /// The most that one more stream could reserve, which is less than `refused`.
    ///
    /// Only NATS's system account may read a server's limit. So this halves its way there with an empty stream, until
    /// it is within half a percent.
    pub async fn space_left(&self, refused: u64) -> Result<u64, Error> {
        let name = format!("{}_measure", self.nats.prefix());
        let stream = Stream::new(&self.nats, name.clone());
        let mut fits = 0;
        let mut too_much = refused;
        stream.delete().await?;
        while too_much - fits > (too_much / 200).max(4096) {
            let size = fits.midpoint(too_much);
            match self.work_queue(&stream, vec![name.clone()], size).create().await {
                Ok(_) => {
                    stream.delete().await?;
                    fits = size;
                }
                Err(Error::NoSpace) => too_much = size,
                Err(error) => {
                    // The stream may have been made although no answer came.
                    stream.delete().await?;
                    return Err(error);
                }
            }
        }
        Ok(fits)
    }
}
