//! Creating, resizing and deleting history's streams. Only the operator does that.

use async_nats::jetstream::stream::{Config, DiscardPolicy, RetentionPolicy, StorageType};
use waystation_crds::config::HistorySettings;
use waystation_jetstream::{Error, MAX_AGE, MIN_AGE, Stream, StreamInfo};

use crate::store::HistoryStore;

/// The index has this part of history's size. That outlasts the main stream even if every message is indexed.
const INDEX_SHARE: u64 = 8;

/// One of history's streams as it should be. It has a fixed size, and discards its oldest records.
pub struct HistoryStream {
    /// The stream.
    pub stream: Stream,
    config: Config,
}

impl HistoryStore {
    /// The main stream and the index, which together reserve `size` bytes on each of `replicas` servers.
    pub fn streams(&self, settings: &HistorySettings, size: u64, replicas: u8) -> [HistoryStream; 2] {
        let size = size.max(HistorySettings::MIN_SIZE);
        let describe = |stream: &Stream, subject: String, max_bytes: u64| {
            let config = Config {
                name: stream.name().into(),
                subjects: vec![subject],
                num_replicas: replicas.into(),
                storage: StorageType::File,
                retention: RetentionPolicy::Limits,
                discard: DiscardPolicy::Old,
                max_bytes: max_bytes.cast_signed(),
                max_age: settings.retention.clamp(MIN_AGE, MAX_AGE),
                allow_direct: true,
                // NATS writes "no limit" as -1.
                max_messages: -1,
                max_messages_per_subject: -1,
                max_message_size: -1,
                max_consumers: -1,
                ..Config::default()
            };
            HistoryStream { stream: stream.clone(), config }
        };
        let index_size = size / INDEX_SHARE;
        [
            describe(&self.log, self.log_subjects(), size - index_size),
            describe(&self.index, self.index_subject(), index_size),
        ]
    }

    /// Deletes all of history.
    pub async fn erase(&self) -> Result<(), Error> {
        self.log.delete().await?;
        self.index.delete().await
    }

    /// Makes one of [`Self::streams`] as it should be. A smaller size or age discards records at once.
    pub async fn provide(&self, wanted: &HistoryStream) -> Result<StreamInfo, Error> {
        let operation = match wanted.stream.info().await {
            Ok(found) if wanted.is_met_by(&found) => return Ok(found),
            Ok(_) => "UPDATE",
            Err(Error::NoStream) => "CREATE",
            Err(error) => return Err(error),
        };
        // An index that has outlived its main stream has sequences that mean nothing in the new one.
        if operation == "CREATE" && wanted.stream.name() == self.log.name() {
            self.index.delete().await?;
        }
        wanted.stream.configure(operation, &wanted.config).await
    }
}

impl HistoryStream {
    /// The size that the stream should have.
    pub fn max_bytes(&self) -> u64 {
        self.config.max_bytes.unsigned_abs()
    }

    /// Whether a stream is set up like this.
    pub fn is_met_by(&self, found: &StreamInfo) -> bool {
        let wanted = &self.config;
        let actual = &found.config;
        actual.subjects == wanted.subjects
            && actual.num_replicas == wanted.num_replicas
            && actual.discard == wanted.discard
            && actual.max_bytes == wanted.max_bytes
            && actual.max_age == wanted.max_age
            && actual.max_messages == wanted.max_messages
            && actual.max_messages_per_subject == wanted.max_messages_per_subject
            && actual.max_message_size == wanted.max_message_size
            && actual.allow_direct == wanted.allow_direct
    }
}
