//! Which streams a hub has and how each is set up. Only the operator changes them.

use std::collections::HashMap;
use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};
use waystation_crds::DestinationId;
use waystation_crds::config::{DestinationConfig, Settings};
use waystation_crds::size::MI;

use crate::jetstream::connection::LONG_TIMEOUT;
use crate::jetstream::key_value::Bucket;
use crate::{Envelope, Error, Nats, Queue, Queues, Stream, StreamInfo};

const ID: &str = "waystation.dev/id";
const QUEUE: &str = "waystation.dev/queue";
const NAMESPACE: &str = "waystation.dev/namespace";
/// The size at which shrinking had to stop, because of what the stream held.
const SHRUNK_TO: &str = "waystation.dev/shrunk-to";
const RESOURCE: &str = "waystation.dev/resource";

/// How long a stream remembers a move, so that repeating one after a crash stores no second copy.
const MOVE_WINDOW: Duration = Duration::from_secs(120);
const SHORTEST_WINDOW: Duration = Duration::from_millis(100);
/// NATS counts in signed nanoseconds.
const LONGEST_AGE: Duration = Duration::from_hours(100 * 365 * 24);

#[derive(Clone)]
pub struct Layout {
    nats: Nats,
    replicas: u8,
}

/// A stream as it should be.
#[derive(Clone)]
pub struct StreamSpec {
    pub stream: Stream,
    /// The part of the size that must stay free.
    headroom: u64,
    config: Map<String, Value>,
}

/// Whose a stream is, as its metadata says.
#[derive(Clone, Debug)]
pub struct Holder {
    pub id: DestinationId,
    pub namespace: String,
    pub queue: Queue,
}

/// Rescheduling stores the new copy before it removes the old, so a retry queue keeps room for one more message.
fn headroom(retry_queue: u64, settings: &Settings) -> u64 {
    retry_queue.min(settings.max_body_size + Envelope::OVERHEAD)
}

impl StreamInfo {
    /// What new messages may fill, which for a retry queue is less than the stream's size.
    pub fn capacity(&self, settings: &Settings) -> u64 {
        match self.holder().is_some_and(|holder| holder.queue == Queue::Retry) {
            true => self.max_bytes() - headroom(self.max_bytes() / 2, settings),
            false => self.max_bytes(),
        }
    }

    /// Whether the operator gave it its size, on the way down to a smaller one.
    pub fn is_shrinking(&self) -> bool {
        self.config
            .get("metadata")
            .is_some_and(|metadata| metadata[SHRUNK_TO].as_str() == Some(&self.max_bytes().to_string()))
    }

    pub fn holder(&self) -> Option<Holder> {
        let entry = |key: &str| self.config.get("metadata")?[key].as_str();
        Some(Holder {
            id: DestinationId::new(entry(ID)?).ok()?,
            namespace: entry(NAMESPACE)?.into(),
            queue: Queue::ALL.into_iter().find(|queue| Some(queue.label()) == entry(QUEUE))?,
        })
    }
}

impl StreamSpec {
    pub fn max_bytes(&self) -> u64 {
        self.config["max_bytes"].as_u64().unwrap_or(0)
    }

    /// The settings in which the stream differs.
    pub fn drift(&self, found: &StreamInfo) -> Vec<&str> {
        let differs = |key: &str, wanted: &Value| match (key, found.config.get(key), wanted) {
            // The server adds entries of its own.
            ("metadata", actual, Value::Object(entries)) => {
                entries.iter().any(|(k, v)| actual.is_none_or(|a| a[k] != *v))
            }
            // Shrinking stops at what the stream holds, and goes on once it has drained by a good part.
            ("max_bytes", _, _)
                if found.max_bytes() > self.max_bytes() && found.bytes() + self.headroom > self.max_bytes() =>
            {
                found.bytes() + self.headroom < found.max_bytes() / 2
            }
            (_, Some(actual), _) => actual != wanted,
            (_, None, _) => !(wanted.is_null() || *wanted == false || *wanted == 0),
        };
        self.config.iter().filter(|(key, wanted)| differs(key, wanted)).map(|(key, _)| key.as_str()).collect()
    }

    fn with(mut self, changes: Value) -> Self {
        if let Value::Object(changes) = changes {
            self.config.extend(changes);
        }
        self
    }

    async fn send(&self, operation: &str) -> Result<StreamInfo, Error> {
        let operation = format!("STREAM.{operation}.{}", self.stream.name);
        self.stream.nats.api(&operation, self.config.clone().into(), LONG_TIMEOUT).await
    }

    pub async fn create(&self) -> Result<StreamInfo, Error> {
        self.send("CREATE").await
    }

    /// Makes an existing stream as it should be, deleting no message.
    pub async fn update(&self, found: &StreamInfo) -> Result<StreamInfo, Error> {
        if self
            .drift(found)
            .iter()
            .any(|key| ["retention", "storage", "sealed", "deny_delete", "deny_purge"].contains(key))
        {
            if self.stream.info().await?.messages() > 0 {
                let cause = "was changed in a way that NATS cannot undo; save its messages and delete it";
                return Err(Error::Unexpected(format!("the stream {} {cause}", self.stream.name)));
            }
            self.stream.delete().await?;
            return self.create().await;
        }
        if found.max_bytes() <= self.max_bytes() {
            return self.send("UPDATE").await;
        }
        // NATS deletes the oldest messages to meet a lowered limit, whatever the discard policy. So the stream is
        // first taken off its subjects, which makes writers retry, and is then measured at rest.
        let closed = [format!("{}.closed.{}", self.stream.nats.prefix(), self.stream.name)];
        let limit = found.config.get("max_bytes");
        self.clone().with(json!({"subjects": closed, "max_bytes": limit})).send("UPDATE").await?;
        let mut held = self.stream.info().await?;
        loop {
            tokio::time::sleep(Duration::from_millis(100)).await;
            let before = std::mem::replace(&mut held, self.stream.info().await?);
            if before.last() == held.last() {
                break;
            }
        }
        let size = (held.bytes() + self.headroom).clamp(self.max_bytes(), found.max_bytes());
        let mut metadata = self.config.get("metadata").cloned().unwrap_or_default();
        metadata[SHRUNK_TO] = size.to_string().into();
        self.clone().with(json!({"max_bytes": size, "metadata": metadata})).send("UPDATE").await
    }
}

impl Stream {
    pub async fn delete(&self) -> Result<(), Error> {
        match self.nats.api::<IgnoredAny>(&format!("STREAM.DELETE.{}", self.name), Value::Null, LONG_TIMEOUT).await {
            Ok(_) | Err(Error::NoStream) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

impl Layout {
    pub fn new(nats: Nats, replicas: u8) -> Self {
        Self { nats, replicas }
    }

    /// A work queue that never removes a message by itself.
    fn spec(&self, stream: &Stream, subjects: Vec<String>, max_bytes: u64, window: Duration) -> StreamSpec {
        StreamSpec { stream: stream.clone(), headroom: 0, config: Map::new() }.with(json!({
            "name": &*stream.name, "subjects": subjects, "num_replicas": self.replicas,
            "storage": "file", "retention": "workqueue", "discard": "new",
            "max_bytes": max_bytes, "max_age": 0, "max_msgs": -1, "max_msgs_per_subject": -1, "max_msg_size": -1,
            "max_consumers": -1, "duplicate_window": window.as_nanos() as u64,
            "no_ack": false, "sealed": false, "deny_delete": false, "deny_purge": false, "subject_transform": null,
        }))
    }

    pub fn buckets(&self) -> [StreamSpec; 2] {
        [(Bucket::config(&self.nats), 64 * MI), (Bucket::state(&self.nats), 32 * MI)].map(|(bucket, size)| {
            self.spec(&bucket.stream, vec![bucket.subject(">")], size, MOVE_WINDOW)
                .with(json!({"retention": "limits", "max_msgs_per_subject": 1}))
        })
    }

    pub fn endpoint(&self, settings: &Settings) -> StreamSpec {
        self.intake(&Queues::endpoint(&self.nats), settings.endpoint_queue_size, settings)
    }

    fn intake(&self, queues: &Queues, size: u64, settings: &Settings) -> StreamSpec {
        let window = match settings.idempotency_window {
            Duration::ZERO => MOVE_WINDOW,
            window => window.max(SHORTEST_WINDOW),
        };
        self.spec(queues.stream(Queue::Queue), queues.subjects(Queue::Queue), size, window)
    }

    pub fn queue(
        &self,
        queue: Queue,
        config: &DestinationConfig,
        resource: (&str, &str),
        settings: &Settings,
    ) -> StreamSpec {
        let (queues, storage) = (Queues::of(&self.nats, &config.id), config.storage);
        let spec = |size, window| self.spec(queues.stream(queue), queues.subjects(queue), size, window);
        let spec = match queue {
            Queue::Queue => self.intake(&queues, storage.queue, settings),
            Queue::Retry => {
                let headroom = headroom(storage.retry, settings);
                StreamSpec { headroom, ..spec(storage.retry + headroom, MOVE_WINDOW) }
            }
            Queue::Dead => {
                // With no retention nothing new is stored, and what is there already still has to expire.
                let age = match settings.dead_letter_retention {
                    Duration::ZERO => Settings::default().dead_letter_retention,
                    age => age.clamp(SHORTEST_WINDOW, LONGEST_AGE),
                };
                spec(storage.dead_letters, MOVE_WINDOW.min(age))
                    .with(json!({"retention": "limits", "max_age": age.as_nanos() as u64}))
            }
        };
        spec.with(json!({"metadata": {ID: config.id.as_str(), QUEUE: queue.label(), NAMESPACE: resource.0, RESOURCE: resource.1}}))
    }

    /// The hub's streams by name, but for its buckets. One with no leader is left out, so absence proves nothing.
    pub async fn list(&self) -> Result<HashMap<String, StreamInfo>, Error> {
        #[derive(Deserialize)]
        struct Page {
            total: usize,
            limit: usize,
            streams: Option<Vec<StreamInfo>>,
        }
        let (mut streams, mut offset) = (HashMap::new(), 0);
        loop {
            let request = json!({"subject": format!("{}.>", self.nats.prefix()), "offset": offset});
            let page: Page = self.nats.api("STREAM.LIST", request, LONG_TIMEOUT).await?;
            streams.extend(page.streams.into_iter().flatten().map(|info| (info.name().to_owned(), info)));
            offset += page.limit.max(1);
            if offset >= page.total {
                return Ok(streams);
            }
        }
    }

    /// Why this server cannot keep the hub's promise, if it cannot.
    pub fn unfit(&self) -> Option<&'static str> {
        match self.replicas {
            _ if !self.nats.is_connected() => None,
            1 => (!self.nats.server_is_at_least(2, 10)).then_some("NATS 2.10 or later is needed"),
            _ => (!self.nats.server_is_at_least(2, 12)).then_some("replicated streams need NATS 2.12 or later"),
        }
    }

    /// The most that one more stream could reserve, which is less than `refused`.
    ///
    /// Only NATS's system account may read a server's limit. So this halves its way there with an empty stream.
    pub async fn space_left(&self, refused: u64) -> Result<u64, Error> {
        let name = format!("{}_measure", self.nats.prefix());
        let stream = Stream { nats: self.nats.clone(), name: name.as_str().into() };
        let (mut fits, mut too_much) = (0, refused);
        stream.delete().await?;
        while too_much - fits > (too_much / 200).max(4096) {
            let size = fits.midpoint(too_much);
            match self.spec(&stream, vec![name.clone()], size, MOVE_WINDOW).create().await {
                Ok(_) => fits = stream.delete().await.map(|()| size)?,
                Err(Error::NoSpace) => too_much = size,
                Err(error) => return stream.delete().await.and(Err(error)),
            }
        }
        Ok(fits)
    }
}
