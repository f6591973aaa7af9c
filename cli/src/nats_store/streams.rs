//! Finds the hub's replicated streams in a store, and the Raft folder of each. NATS describes both in a `meta.inf`.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Context;
use serde::Deserialize;
use waystation_queue::StreamKind;

use super::folder::entries;

/// A stream's time of creation is by the clock of the cluster's leader, and its Raft folder's is by this node's.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(2);

/// A `meta.inf`. NATS writes "no limit" as -1, or as 0 for an age.
#[derive(Deserialize)]
pub(super) struct Config {
    pub name: String,
    #[serde(rename = "Created", deserialize_with = "time")]
    pub created: SystemTime,
    #[serde(default)]
    pub subjects: Vec<String>,
    #[serde(default)]
    pub metadata: HashMap<String, String>,
    pub num_replicas: u8,
    pub compression: String,
    pub discard: String,
    pub max_bytes: i64,
    pub max_msgs_per_subject: i64,
    /// In nanoseconds.
    pub max_age: u64,
}

fn time<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<SystemTime, D::Error> {
    let time: jiff::Timestamp = String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)?;
    Ok(time.into())
}

impl Config {
    fn read(folder: &Path) -> anyhow::Result<Self> {
        anyhow::ensure!(!folder.join("meta.key").exists(), "it is encrypted");
        let file = std::fs::read(folder.join("meta.inf")).context("cannot read its meta.inf")?;
        serde_json::from_slice(&file).context("its meta.inf is in an unknown format")
    }
}

/// A stream's Raft group.
pub(super) struct Group {
    pub folder: PathBuf,
    pub name: String,
    created: SystemTime,
}

/// One of the hub's streams.
pub(super) struct StoredStream {
    pub folder: PathBuf,
    pub config: Config,
    pub kind: StreamKind,
    /// Every Raft group that says that it is this stream's.
    groups: Vec<Group>,
}

impl StoredStream {
    /// The stream's Raft group. NATS can leave that of a deleted stream behind, whose sequences mean nothing in a later
    /// stream of the same name. So this fails if there is any doubt.
    pub(super) fn group(&self) -> anyhow::Result<&Group> {
        let [group] = &self.groups[..] else { anyhow::bail!("{} Raft folders name it", self.groups.len()) };
        let is_older = group.created + CLOCK_TOLERANCE < self.config.created;
        anyhow::ensure!(!is_older, "its Raft folder is older than the stream");
        Ok(group)
    }
}

/// The hub's streams that have several replicas and are not compressed.
pub(super) fn find(jetstream: &Path, prefix: &str) -> anyhow::Result<Vec<StoredStream>> {
    let mut streams = Vec::new();
    for (folder, groups) in groups_by_stream(jetstream)? {
        // The stream has been deleted, or is kept in memory.
        if !folder.is_dir() {
            continue;
        }
        let Some(config) = read_or_report(&folder) else { continue };
        let Some(kind) = StreamKind::of(prefix, &config.name, &config.subjects, &config.metadata) else { continue };
        if config.compression != "none" {
            eprintln!("left the stream {:?} as it is: it is compressed", config.name);
        } else if config.num_replicas > 1 {
            streams.push(StoredStream { folder, config, kind, groups });
        }
    }
    Ok(streams)
}

/// The Raft groups of streams, by the folder of the stream that they name.
fn groups_by_stream(jetstream: &Path) -> anyhow::Result<BTreeMap<PathBuf, Vec<Group>>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for system_account in entries(jetstream)? {
        for folder in entries(&system_account.join("_js_"))? {
            let Some(Config { name, created, metadata, .. }) = read_or_report(&folder) else { continue };
            let owner = ["type", "account", "stream"].map(|key| metadata.get(key).map(String::as_str));
            if let [Some("stream"), Some(account), Some(stream)] = owner {
                let stream = jetstream.join(account).join("streams").join(stream);
                groups.entry(stream).or_default().push(Group { folder, name, created });
            }
        }
    }
    Ok(groups)
}

fn read_or_report(folder: &Path) -> Option<Config> {
    // NATS was making or deleting this folder when it stopped.
    if folder.join("meta.inf").try_exists().is_ok_and(|exists| !exists) {
        return None;
    }
    Config::read(folder).inspect_err(|error| eprintln!("left {} as it is: {error:#}", folder.display())).ok()
}
