//! A stream as it should be, and how to get it there without losing a message.

use std::borrow::Cow;
use std::time::Duration;

use async_nats::jetstream::stream::{Config, DiscardPolicy, RetentionPolicy, StorageType};
use waystation_jetstream::{Error, Stream, StreamInfo};

use crate::closing::{delete_if_empty, reopen};
use crate::error::QueueError;
use crate::metadata::{ELASTIC, HubStream, MADE, ON_NEED, PACKS, SHRUNK_TO};

/// The settings that NATS cannot change back.
const IRREVERSIBLE: [&str; 5] = ["retention", "storage", "sealed", "deny_delete", "deny_purge"];

/// How NATS writes "no limit".
const UNLIMITED: i64 = -1;

/// A stream as it should be. The operator has three for each destination, so it holds only the settings that vary.
#[derive(Clone)]
pub struct StreamSpec {
    /// The stream.
    pub stream: Stream,
    /// The part of the size that must stay free.
    pub(crate) headroom: u64,
    pub(crate) subjects: Vec<String>,
    pub(crate) replicas: usize,
    pub(crate) max_bytes: u64,
    pub(crate) keeps: Keeps,
    /// Zero leaves the choice to the server.
    pub(crate) duplicate_window: Duration,
    pub(crate) metadata: Vec<(&'static str, Cow<'static, str>)>,
}

/// Which messages a stream keeps.
#[derive(Clone, Copy)]
pub(crate) enum Keeps {
    /// Each one until it is acknowledged, as a work queue does.
    Unacknowledged,
    /// The last one on each subject, as a bucket does.
    LastOfSubject,
    /// Those up to this age, or all if it is zero.
    UpToAge(Duration),
}

impl StreamSpec {
    pub(crate) fn set_metadata(&mut self, key: &'static str, value: impl Into<Cow<'static, str>>) {
        self.metadata.push((key, value.into()));
    }

    fn has_metadata(&self, key: &str) -> bool {
        self.metadata.iter().any(|(name, _)| *name == key)
    }

    /// The spec in NATS's terms.
    fn config(&self) -> Config {
        let work_queue = Config {
            name: self.stream.name().into(),
            subjects: self.subjects.clone(),
            num_replicas: self.replicas,
            storage: StorageType::File,
            retention: RetentionPolicy::WorkQueue,
            discard: DiscardPolicy::New,
            max_bytes: self.max_bytes.cast_signed(),
            max_messages: UNLIMITED,
            max_messages_per_subject: UNLIMITED,
            max_message_size: UNLIMITED as i32,
            max_consumers: UNLIMITED as i32,
            duplicate_window: self.duplicate_window,
            metadata: self.metadata.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect(),
            ..Config::default()
        };
        let retention = RetentionPolicy::Limits;
        match self.keeps {
            Keeps::Unacknowledged => work_queue,
            Keeps::LastOfSubject => Config { retention, max_messages_per_subject: 1, ..work_queue },
            Keeps::UpToAge(max_age) => Config { retention, max_age, ..work_queue },
        }
    }

    /// The size that the stream should have. An elastic one starts with it, and is never shrunk below it.
    pub fn max_bytes(&self) -> u64 {
        self.max_bytes
    }

    /// Whether the stream grows from the pool.
    pub fn is_elastic(&self) -> bool {
        self.has_metadata(ELASTIC)
    }

    /// Whether the stream's metadata already says what it should: if it is elastic, and if it takes packs.
    pub fn has_same_sizing(&self, found: &StreamInfo) -> bool {
        [ELASTIC, ON_NEED, PACKS].iter().all(|key| self.has_metadata(key) == found.metadata(key).is_some())
    }

    /// The settings in which the stream differs, by NATS's names for them.
    pub fn drift(&self, found: &StreamInfo) -> Vec<&'static str> {
        let wanted = self.config();
        let actual = &found.config;
        // The server adds metadata of its own.
        let has_metadata = wanted.metadata.iter().all(|(key, value)| actual.metadata.get(key) == Some(value));
        let has_window = wanted.duplicate_window.is_zero() || actual.duplicate_window == wanted.duplicate_window;
        let checks = [
            ("deny_delete", actual.deny_delete == wanted.deny_delete),
            ("deny_purge", actual.deny_purge == wanted.deny_purge),
            ("discard", actual.discard == wanted.discard),
            ("duplicate_window", has_window),
            ("max_age", actual.max_age == wanted.max_age),
            ("max_bytes", self.has_right_size(found)),
            ("max_consumers", actual.max_consumers == wanted.max_consumers),
            ("max_msg_size", actual.max_message_size == wanted.max_message_size),
            ("max_msgs", actual.max_messages == wanted.max_messages),
            ("max_msgs_per_subject", actual.max_messages_per_subject == wanted.max_messages_per_subject),
            ("metadata", has_metadata && self.has_same_sizing(found)),
            ("no_ack", actual.no_ack == wanted.no_ack),
            ("num_replicas", actual.num_replicas == wanted.num_replicas),
            ("retention", actual.retention == wanted.retention),
            ("sealed", actual.sealed == wanted.sealed),
            ("storage", actual.storage == wanted.storage),
            ("subject_transform", actual.subject_transform == wanted.subject_transform),
            ("subjects", actual.subjects == wanted.subjects),
        ];
        checks.into_iter().filter(|(_, is_right)| !is_right).map(|(name, _)| name).collect()
    }

    fn has_right_size(&self, found: &StreamInfo) -> bool {
        if self.is_elastic() {
            return found.max_bytes() != u64::MAX;
        }
        let needed = found.bytes() + self.headroom;
        let cannot_shrink_all_the_way = found.max_bytes() > self.max_bytes() && needed > self.max_bytes();
        if cannot_shrink_all_the_way {
            // Shrinking stops at what the stream holds, and goes on once it has drained by half.
            return needed >= found.max_bytes() / 2;
        }
        found.max_bytes() == self.max_bytes()
    }

    /// Creates the stream.
    pub async fn create(&self) -> Result<StreamInfo, Error> {
        self.stream.configure("CREATE", &self.config()).await
    }

    /// Makes an existing stream as it should be, and deletes no message. An elastic one keeps its size.
    pub async fn update(&self, found: &StreamInfo) -> Result<StreamInfo, QueueError> {
        if self.drift(found).iter().any(|setting| IRREVERSIBLE.contains(setting)) {
            return self.replace_if_empty().await;
        }
        let mut wanted = self.config();
        wanted.metadata.extend(found.metadata(MADE).map(|made| (MADE.into(), made.into())));
        if self.is_elastic() && found.max_bytes() != u64::MAX {
            wanted.max_bytes = found.config.max_bytes;
        } else if found.max_bytes() > self.max_bytes() {
            // A retry queue that is above its size could not reschedule what it holds.
            let size = (found.bytes() + self.headroom).clamp(self.max_bytes(), found.max_bytes());
            wanted.max_bytes = size.cast_signed();
            wanted.metadata.insert(SHRUNK_TO.into(), size.to_string());
        }
        if found.is_closed() {
            Ok(reopen(&self.stream, wanted).await?)
        } else {
            Ok(self.stream.configure("UPDATE", &wanted).await?)
        }
    }

    async fn replace_if_empty(&self) -> Result<StreamInfo, QueueError> {
        if delete_if_empty(&self.stream, &self.subjects).await?.is_none() {
            return Ok(self.create().await?);
        }
        Err(QueueError::Irreparable(self.stream.name().into()))
    }
}

/// Shrinks an elastic stream to `size`, or as far as leaves it half empty. Returns its state, if it exists.
pub async fn shrink(stream: &Stream, size: u64) -> Result<Option<StreamInfo>, Error> {
    let Some(found) = stream.info_if_any().await? else { return Ok(None) };
    let size = size.max(found.bytes() * 2);
    if size >= found.max_bytes() || !found.is_elastic() || found.is_closed() {
        return Ok(Some(found));
    }
    stream.configure("UPDATE", &Config { max_bytes: size.cast_signed(), ..*found.config }).await.map(Some)
}
