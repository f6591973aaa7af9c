//! A stream as it should be, and how to get it there without losing a message.

use std::time::Duration;

use async_nats::jetstream::stream::Config;

use crate::jetstream::connection::LONG_TIMEOUT;
use crate::jetstream::error::Error;
use crate::jetstream::stream::Stream;
use crate::jetstream::stream_info::StreamInfo;

/// The metadata entry with the size at which shrinking had to stop, because of what the stream held.
const SHRUNK_TO: &str = "waystation.dev/shrunk-to";

/// The settings that NATS cannot change back.
const IRREVERSIBLE: [&str; 5] = ["retention", "storage", "sealed", "deny_delete", "deny_purge"];

/// A stream is at rest once nothing has been stored in it for this long.
const REST: Duration = Duration::from_millis(100);

/// A stream as it should be.
#[derive(Clone)]
pub struct StreamSpec {
    /// The stream.
    pub stream: Stream,
    /// The part of the size that must stay free.
    pub(super) headroom: u64,
    /// A `duplicate_window` of zero leaves the choice to the server.
    pub(super) config: Config,
}

impl StreamInfo {
    /// Whether the operator gave it its size, on the way down to a smaller one.
    pub fn is_shrinking(&self) -> bool {
        self.config.metadata.get(SHRUNK_TO) == Some(&self.max_bytes().to_string())
    }
}

impl StreamSpec {
    /// The size that the stream should have.
    pub fn max_bytes(&self) -> u64 {
        self.config.max_bytes.unsigned_abs()
    }

    /// The settings in which the stream differs, by NATS's names for them.
    pub fn drift(&self, found: &StreamInfo) -> Vec<&'static str> {
        let wanted = &self.config;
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
            ("metadata", has_metadata),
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
        self.send("CREATE", &self.config).await
    }

    /// Makes an existing stream as it should be, and deletes no message.
    pub async fn update(&self, found: &StreamInfo) -> Result<StreamInfo, Error> {
        if self.drift(found).iter().any(|setting| IRREVERSIBLE.contains(setting)) {
            self.replace_if_empty().await
        } else if found.max_bytes() > self.max_bytes() {
            self.shrink(found).await
        } else {
            self.send("UPDATE", &self.config).await
        }
    }

    async fn replace_if_empty(&self) -> Result<StreamInfo, Error> {
        if self.stream.info().await?.messages() > 0 {
            let name = self.stream.name();
            let cause = format!("{name} was changed in a way that NATS cannot undo; save its messages and delete it");
            return Err(Error::failed("repair a stream", cause));
        }
        self.stream.delete().await?;
        self.create().await
    }

    /// NATS deletes the oldest messages to meet a lowered limit, whatever the discard policy. So the stream is first
    /// taken off its subjects, which makes writers retry, and is then measured at rest.
    async fn shrink(&self, found: &StreamInfo) -> Result<StreamInfo, Error> {
        let closed = Config {
            subjects: vec![format!("{}.closed.{}", self.stream.nats.prefix(), self.stream.name)],
            max_bytes: found.config.max_bytes,
            ..self.config.clone()
        };
        self.send("UPDATE", &closed).await?;
        let mut at_rest = self.stream.info().await?;
        loop {
            tokio::time::sleep(REST).await;
            let before = std::mem::replace(&mut at_rest, self.stream.info().await?);
            if before.last() == at_rest.last() {
                break;
            }
        }
        let size = (at_rest.bytes() + self.headroom).clamp(self.max_bytes(), found.max_bytes());
        let mut shrunk = Config { max_bytes: size.cast_signed(), ..self.config.clone() };
        shrunk.metadata.insert(SHRUNK_TO.into(), size.to_string());
        self.send("UPDATE", &shrunk).await
    }

    async fn send(&self, operation: &str, config: &Config) -> Result<StreamInfo, Error> {
        self.stream.nats.api(&format!("STREAM.{operation}.{}", self.stream.name), config, LONG_TIMEOUT).await
    }
}
