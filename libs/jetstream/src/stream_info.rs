//! What NATS says about a stream.

use std::collections::HashMap;
use std::time::Duration;

use async_nats::jetstream::stream::{Config, PeerInfo};
use serde::Deserialize;
use waystation_message::{Position, Timestamp};

use crate::time::server_time;

/// The shortest age or duplicate window that NATS takes.
pub const MIN_AGE: Duration = Duration::from_millis(100);
/// The longest one. NATS counts in signed nanoseconds.
pub const MAX_AGE: Duration = Duration::from_hours(100 * 365 * 24);
/// A replica that is behind, and has not been heard from for this long, counts as lost.
const REPLICA_TIMEOUT: Duration = Duration::from_secs(15);

/// A stream's config and contents at one moment.
#[derive(Clone, Debug, Deserialize)]
pub struct StreamInfo {
    /// Its settings.
    pub config: Box<Config>,
    pub(super) state: State,
    cluster: Option<Cluster>,
    #[serde(default, deserialize_with = "server_time")]
    created: Timestamp,
    /// The server's clock.
    #[serde(rename = "ts", deserialize_with = "server_time")]
    pub now: Timestamp,
    /// How many subjects matched the request's filter, on all pages together.
    #[serde(default, rename = "total")]
    pub(super) matching_subjects: usize,
    /// How many more messages than records it holds. NATS does not know this, so it is 0 until a caller that puts
    /// several messages in a record has counted them.
    #[serde(skip)]
    pub beyond_records: u64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Cluster {
    leader: String,
    #[serde(deserialize_with = "server_time")]
    leader_since: Timestamp,
    replicas: Vec<PeerInfo>,
}

#[derive(Clone, Debug, Deserialize)]
pub(super) struct State {
    messages: u64,
    bytes: u64,
    pub first_seq: u64,
    #[serde(deserialize_with = "server_time")]
    first_ts: Timestamp,
    pub last_seq: u64,
    #[serde(deserialize_with = "server_time")]
    last_ts: Timestamp,
    /// How many sequences between the first and the last have no message.
    #[serde(default)]
    pub num_deleted: u64,
    /// Those sequences, if the request asked for them.
    #[serde(default)]
    pub deleted: Vec<u64>,
    /// The number of messages on each subject that matched the request's filter.
    #[serde(default)]
    pub subjects: HashMap<String, u64>,
}

impl StreamInfo {
    /// The stream's name.
    pub fn name(&self) -> &str {
        &self.config.name
    }

    /// How many messages it holds, as NATS counts them.
    pub fn messages(&self) -> u64 {
        self.state.messages
    }

    /// The subjects that the request asked about, each with its number of records.
    pub fn subjects(&self) -> impl Iterator<Item = (&str, u64)> {
        self.state.subjects.iter().map(|(subject, records)| (subject.as_str(), *records))
    }

    /// Whether a position is between those of its first and last messages.
    pub fn may_hold(&self, position: Position) -> bool {
        // A stream that was made again uses the same sequences, at later times.
        (self.state.first_seq..=self.state.last_seq).contains(&position.sequence)
            && position.stored >= self.state.first_ts
    }

    /// How many bytes they take.
    pub fn bytes(&self) -> u64 {
        self.state.bytes
    }

    /// The size at which it is full.
    pub fn max_bytes(&self) -> u64 {
        // NATS writes "no limit" as -1.
        self.config.max_bytes.try_into().unwrap_or(u64::MAX)
    }

    /// The position of the last message that was ever stored.
    pub fn last(&self) -> Position {
        Position { sequence: self.state.last_seq, stored: self.state.last_ts }
    }

    /// How long the first message has been in this stream.
    pub fn oldest_age(&self) -> Option<Duration> {
        (self.messages() > 0).then(|| self.now.since(self.state.first_ts))
    }

    /// How long ago a message was last stored, if one ever was.
    pub fn idle_for(&self) -> Option<Duration> {
        (self.state.last_seq > 0).then(|| self.now.since(self.state.last_ts))
    }

    /// How long the stream has been there under its present leader.
    pub fn tenure(&self) -> Duration {
        let elected = self.cluster.as_ref().map(|cluster| cluster.leader_since).unwrap_or_default();
        self.now.since(self.created.max(elected))
    }

    /// The position of the first message, if there is one.
    pub fn first(&self) -> Option<Position> {
        (self.messages() > 0).then_some(Position { sequence: self.state.first_seq, stored: self.state.first_ts })
    }

    /// The servers that should hold a replica and do not answer.
    pub fn lost_replicas(&self) -> Vec<&str> {
        let replicas = self.cluster.iter().flat_map(|cluster| &cluster.replicas);
        let lost = replicas.filter(|peer| peer.offline || (!peer.current && peer.active > REPLICA_TIMEOUT));
        lost.map(|peer| peer.name.as_str()).collect()
    }

    /// Whether a follower gave this answer while the stream had no leader. Its figures may then be old.
    pub fn is_leaderless(&self) -> bool {
        let has_no_leader = |cluster: &Cluster| cluster.leader.is_empty();
        self.config.num_replicas > 1 && self.cluster.as_ref().is_some_and(has_no_leader)
    }
}
