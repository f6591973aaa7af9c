//! What `mend-nats-store` leaves alone. Each case changes one thing in a store that it would otherwise repair.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::UNIX_EPOCH;

use serde_json::{Value, json};
use tempfile::TempDir;
use waystation_e2e::{
    Hub, Nats, NatsOptions, Receiver, assert_mentions, eventually, merge, output, repair_store, stream_files,
};

/// A copy of a stopped node's store, in which one queue has lost its blocks.
struct Store {
    folder: TempDir,
    stream: PathBuf,
    raft: PathBuf,
}

impl Store {
    async fn copy(original: &Path, stream: &Value) -> Self {
        let folder = TempDir::new().unwrap();
        copy(&original.join("jetstream"), folder.path()).await;
        let [name, group] =
            [&stream["config"]["name"], &stream["cluster"]["raft_group"]].map(|name| name.as_str().unwrap());
        let stream = folder.path().join("jetstream/$G/streams").join(name);
        let raft = folder.path().join("jetstream/$SYS/_js_").join(group);
        fs::remove_dir_all(stream.join("msgs")).unwrap();
        fs::create_dir(stream.join("msgs")).unwrap();
        Self { folder, stream, raft }
    }

    async fn is_changed_by_repair(&self, variables: &[(&str, &str)]) -> bool {
        let before = stream_files(self.folder.path());
        repair_store(self.folder.path(), variables).await.success();
        stream_files(self.folder.path()) != before
    }

    fn write(&self, file: &str, content: &[u8]) {
        fs::write(self.stream.join(file), content).unwrap();
    }

    fn add_second_raft_folder(&self) {
        let second = self.raft.with_file_name("S-R3F-second");
        fs::create_dir(&second).unwrap();
        fs::copy(self.raft.join("meta.inf"), second.join("meta.inf")).unwrap();
    }

    fn backdate_snapshots(&self) {
        for snapshot in fs::read_dir(self.raft.join("snapshots")).unwrap() {
            File::open(snapshot.unwrap().path()).unwrap().set_modified(UNIX_EPOCH).unwrap();
        }
    }
}

async fn copy(from: &Path, to: &Path) {
    let mut command = Command::new("cp");
    command.arg("-a").arg(from).arg(to);
    output(command).await.success();
}

fn edit_meta(folder: &Path, change: Value) {
    let path = folder.join("meta.inf");
    let meta = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    fs::write(path, merge(meta, change).to_string()).unwrap();
}

/// Whether a file of this stream has this body in it.
fn has_stored(store: &Path, stream: &str, body: &[u8]) -> bool {
    let folder = store.join("jetstream/$G/streams").join(stream);
    let files = stream_files(store).into_iter().filter(|file| file.starts_with(&folder));
    files.filter_map(|file| fs::read(file).ok()).any(|bytes| bytes.windows(body.len()).any(|window| window == body))
}

type Doubt = (&'static str, fn(&Store));

const DOUBTS: [Doubt; 10] = [
    ("another application's", |store| edit_meta(&store.stream, json!({"metadata": null}))),
    ("an older Raft folder", |store| edit_meta(&store.raft, json!({"Created": "2020-01-01T00:00:00Z"}))),
    ("an older snapshot", Store::backdate_snapshots),
    ("two Raft folders", Store::add_second_raft_folder),
    ("one replica", |store| edit_meta(&store.stream, json!({"num_replicas": 1}))),
    ("a compressed stream", |store| edit_meta(&store.stream, json!({"compression": "s2"}))),
    ("a compressed block", |store| store.write("msgs/1.blk", b"cmp\x01\x80\x08\xff\x06\0\0S2sTwO")),
    ("an encrypted stream", |store| store.write("meta.key", b"a key")),
    ("an encrypted block", |store| ["msgs/1.blk", "msgs/1.key"].into_iter().for_each(|file| store.write(file, b"?"))),
    ("an unreadable block", |store| store.write("msgs/1.blk", &[0xa5; 100])),
];

#[tokio::test]
async fn a_stream_is_left_alone_at_any_doubt() {
    let receiver = Receiver::start().await;
    let destination = |name, suspend: bool| receiver.destination(name, json!({"suspend": suspend}));
    let nats = Nats::start_with(NatsOptions { nodes: 3, sync_always: true, ..NatsOptions::default() }).await;
    let manifests = [destination("drained", true), destination("waiting", true)];
    let mut hub = Hub::builder().nats(nats).separate(1, 1).start(&manifests).await;
    hub.sender().post("hello").await.accepted();
    // A follower stores the message after the sender has its answer, and every node's snapshot must cover it.
    for name in ["drained", "waiting"] {
        let stream = hub.jetstream().await.stream_name(name, "queue").await;
        for node in 0..3 {
            let store = hub.nats().store(node);
            eventually("the node has the message", async || has_stored(&store, &stream, b"hello")).await;
        }
    }
    hub.nats().take_snapshots().await;
    hub.apply(&[destination("drained", false), destination("waiting", true)]).await;
    hub.wait_for_queues("drained", [0, 0, 0]).await;
    let jetstream = hub.jetstream().await;
    let drained = jetstream.stream("drained", "queue").await.unwrap();
    let waiting = jetstream.stream("waiting", "queue").await.unwrap();
    let node = hub.nats().node_named(drained["cluster"]["leader"].as_str().unwrap()).unwrap();
    hub.nats().nodes[node].kill();
    let original = hub.nats().store(node);

    let mut changed = Vec::new();
    if Store::copy(&original, &waiting).await.is_changed_by_repair(&[]).await {
        changed.push("a message that still waits");
    }
    for (doubt, cause) in DOUBTS {
        let store = Store::copy(&original, &drained).await;
        cause(&store);
        if store.is_changed_by_repair(&[]).await {
            changed.push(doubt);
        }
    }
    for variable in [("WAYSTATION_NATS_VERSION", "2.16.0"), ("WAYSTATION_NATS_VERSION", "latest"), ("PATH", "/absent")]
    {
        if Store::copy(&original, &drained).await.is_changed_by_repair(&[variable]).await {
            changed.push(variable.1);
        }
    }
    assert_eq!(changed, [""; 0]);

    let as_the_chart = [("WAYSTATION_NATS_VERSION", "2.15.1-alpine"), ("PATH", "/absent")];
    for variables in [&[][..], &as_the_chart] {
        assert!(Store::copy(&original, &drained).await.is_changed_by_repair(variables).await, "{variables:?}");
    }
}

#[tokio::test]
async fn a_new_volume_needs_nothing_and_a_missing_one_is_named() {
    let folder = TempDir::new().unwrap();
    assert_eq!(repair_store(folder.path(), &[]).await.success().stdout, "");

    let refused = repair_store(&folder.path().join("typo"), &[]).await;
    assert_eq!(refused.code, Some(1));
    assert_mentions(&refused.stderr, &["typo", "store_dir"]);
}
