//! Brings NATS's stores to the states in which a power cut harms them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use async_nats::HeaderMap;
use serde_json::{Value, json};

use crate::{JetStream, Nats, eventually};

/// So many values of this size are more than a Raft log holds before a snapshot.
const FILLERS: usize = 10;
const FILLER_BYTES: usize = 900_000;

/// The files that hold the messages of a store's streams.
pub fn stream_files(store: &Path) -> BTreeSet<PathBuf> {
    let list = |folder: PathBuf| std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    list(store.join("jetstream/$G/streams")).flat_map(|stream| list(stream.join("msgs"))).collect()
}

/// The file of the block that a stream writes to.
pub fn newest_block(store: &Path, stream: &str) -> PathBuf {
    let folder = store.join("jetstream/$G/streams").join(stream);
    let number = |file: &PathBuf| file.file_name()?.to_str()?.strip_suffix(".blk")?.parse::<u32>().ok();
    let files = stream_files(store).into_iter().filter(|file| file.starts_with(&folder));
    files.max_by_key(number).expect("a block")
}

impl Nats {
    /// Has every node take a snapshot of every stream, which it otherwise does every few minutes.
    pub async fn take_snapshots(&mut self) {
        for node in 0..self.nodes.len() {
            self.nodes[node].stop().await;
            // A node that stops also writes an index, from which it could recover a last sequence. One that takes a
            // snapshot as it runs does not.
            for index in stream_files(&self.store(node)).iter().filter(|file| file.ends_with("index.db")) {
                std::fs::remove_file(index).expect("the index is removed");
            }
            self.nodes[node].restart();
            self.ready().await;
        }
    }
}

/// Writes one key of a bucket again and again.
pub struct Filler {
    /// Whether each write names the revision that it replaces. It does unless this is changed.
    pub names_revisions: bool,
    jetstream: JetStream,
    bucket: String,
    /// The first node's store.
    store: PathBuf,
}

impl Filler {
    /// A filler for the bucket with this name, such as `WS_state`.
    pub async fn new(nats: &Nats, bucket: &str) -> Self {
        Self { names_revisions: true, jetstream: nats.jetstream().await, bucket: bucket.into(), store: nats.store(0) }
    }

    /// Has NATS take a snapshot of the bucket, in a block that has none of its older values.
    pub async fn cause_snapshot(&self) {
        self.begin_new_block().await;
        let mut noise = vec![0; FILLER_BYTES];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        for _ in 0..FILLERS {
            eventually("the bucket takes a value", async || self.write(&noise).await).await;
        }
    }

    /// Has the bucket begin a new block, and returns the file of the old one on the first node.
    pub async fn begin_new_block(&self) -> PathBuf {
        // This compresses so well that the Raft log hardly grows, so no snapshot is taken.
        let value = vec![b'x'; FILLER_BYTES];
        let old = self.newest_block();
        let has_begun = async || self.write(&value).await.is_ok() && self.newest_block() != old;
        eventually("the bucket begins a new block", has_begun).await;
        old
    }

    fn newest_block(&self) -> PathBuf {
        newest_block(&self.store, &format!("KV_{}", self.bucket))
    }

    async fn write(&self, value: &[u8]) -> Result<(), String> {
        let subject = format!("$KV.{}.filler", self.bucket);
        let mut headers = HeaderMap::new();
        if self.names_revisions {
            let read = format!("STREAM.MSG.GET.KV_{}", self.bucket);
            let last = self.jetstream.try_api(&read, json!({"last_by_subj": subject})).await.unwrap_or_default();
            let revision = last["message"]["seq"].as_u64().unwrap_or(0);
            headers.insert("Nats-Expected-Last-Subject-Sequence", revision.to_string());
        }
        let reply = self.jetstream.client.request_with_headers(subject, headers, value.to_vec().into()).await;
        let reply = reply.map_err(|error| error.to_string())?;
        let reply: Value = serde_json::from_slice(&reply.payload).map_err(|error| error.to_string())?;
        reply.get("error").map_or(Ok(()), |error| Err(error.to_string()))
    }
}
