//! Repairs two faults that a power cut can leave in the store of a NATS 2.15 cluster node, before that node starts.
//!
//! After a power cut, a stream can end before its own Raft snapshot does. The node then waits for a leader to send it
//! the rest. If every node waits like that, the stream never has a leader again. `docs/internals/nats-power-cut.md`
//! has the cause.
//!
//! The repair writes the snapshot's last sequence again. It does so only if the node's own files show that every
//! message which it skips has been removed. A node that really lacks messages is left to catch up.
//!
//! A cut can also leave zeros at the end of a block, which NATS can mistake for an empty one. The repair removes them.
//!
//! | File | Job |
//! |---|---|
//! | `version` | Which versions of NATS the repair may act for |
//! | `streams` | Finds the hub's streams, and the Raft folder of each |
//! | `proof` | Decides whether the messages that a stream lacks have been removed |
//! | `block`, `snapshot`, `log`, `s2` | NATS's formats |

mod block;
mod folder;
mod log;
mod proof;
mod s2;
mod snapshot;
mod streams;
mod version;

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use self::block::Blocks;
use self::proof::Evidence;
use self::snapshot::Snapshot;
use self::streams::StoredStream;

/// How long the repair waits for missing messages to pass their stream's `max_age`. Their age is known only from a
/// snapshot, which NATS takes up to three minutes after they came.
const MAX_WAIT: Duration = Duration::from_mins(3);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The folder in which NATS's config has it store its data
    store_dir: PathBuf,
    /// The version of the NATS that will open the store [default: that of the nats-server on PATH]
    #[arg(long, env = "WAYSTATION_NATS_VERSION", value_name = "VERSION")]
    nats_version: Option<String>,
    /// What the hub's streams start with
    #[arg(long, env = "WAYSTATION_STREAM_PREFIX", value_name = "PREFIX", default_value = "WS")]
    stream_prefix: String,
}

/// Repairs each of the hub's streams that needs it. What cannot be read is reported, and does not keep NATS from starting.
pub(crate) fn repair(args: &Args) -> anyhow::Result<()> {
    let store_dir = &args.store_dir;
    anyhow::ensure!(store_dir.is_dir(), "{} is not a folder: give NATS's store_dir", store_dir.display());
    if let Err(error) = version::check(args.nats_version.as_deref()) {
        eprintln!("left the store as it is: {error:#}");
        return Ok(());
    }
    for stream in streams::find(&store_dir.join("jetstream"), &args.stream_prefix)? {
        if let Err(error) = repair_stream(&stream) {
            eprintln!("left the stream {:?} as it is: {error:#}", stream.config.name);
        }
    }
    Ok(())
}

/// Repairs one stream if it needs that, and says so.
fn repair_stream(stream: &StoredStream) -> anyhow::Result<()> {
    let name = &stream.config.name;
    let group = stream.group()?;
    let blocks = Blocks::open(&stream.folder, name)?;
    let raft_log = Blocks::open(&group.folder, &group.name)?;
    for (blocks, what) in [(&blocks, "stream"), (&raft_log, "Raft log of the stream")] {
        if blocks.trim_zeros()? {
            println!("repaired the {what} {name:?}, whose newest block ended in zeros");
        }
    }
    let Some((snapshot, snapshot_time)) = Snapshot::read_latest(&group.folder, &group.name)? else { return Ok(()) };
    anyhow::ensure!(snapshot_time >= stream.config.created, "its Raft snapshot is older than the stream");
    let missing = snapshot.first.max(blocks.last_sequence()? + 1)..snapshot.last + 1;
    if missing.is_empty() {
        return Ok(());
    }
    let later = log::entries_after(&raft_log, snapshot.index)?;
    let evidence = Evidence { config: &stream.config, snapshot: &snapshot, snapshot_time, later: &later };
    let keys_on_disk = proof::keys_on_disk(stream.kind, &blocks, &snapshot)?;
    if !evidence.shows_removal(missing, keys_on_disk.as_ref()) {
        let wait = evidence.expiry().map(|expiry| expiry.duration_since(SystemTime::now()).unwrap_or_default());
        let Some(wait) = wait.filter(|&wait| wait <= MAX_WAIT) else {
            println!("the stream {name:?} may lack messages here, and is left to catch up from its leader");
            return Ok(());
        };
        if !wait.is_zero() {
            println!("waiting {wait:.0?} for what the stream {name:?} lacks to expire");
            std::thread::sleep(wait);
        }
    }
    blocks.append_tombstone(snapshot.last)?;
    println!("repaired the stream {name:?}, which had lost its last sequence");
    Ok(())
}
