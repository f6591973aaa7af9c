//! A hub comes back after all of its NATS nodes have lost their power, at the worst moment for each kind of stream.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use waystation_e2e::{
    Filler, Hub, Nats, NatsOptions, Receiver, eventually, merge, newest_block, settings, stream_files,
};

const NODES: [usize; 3] = [0, 1, 2];

async fn start(manifests: &[Value]) -> Hub {
    let options = NatsOptions { nodes: 3, sync_always: true, volatile_disks: true, ..NatsOptions::default() };
    Hub::builder().nats(Nats::start_with(options).await).separate(1, 1).start(manifests).await
}

/// Cuts every node's power, and starts them as the chart does. Each of the `harmed` streams must have needed a repair.
async fn cut_and_restart(hub: &mut Hub, harmed: &[String]) {
    let nats = hub.nats();
    nats.cut_power(&NODES).await;
    let mut repaired = BTreeSet::new();
    for node in NODES {
        // The cut has emptied these blocks, unless the test was so slow that Linux wrote them back first.
        for stream in harmed {
            std::fs::write(newest_block(&nats.store(node), stream), "").unwrap();
        }
        let before = stream_files(&nats.store(node));
        nats.repair_store(node).await;
        let after = stream_files(&nats.store(node));
        nats.repair_store(node).await;
        assert_eq!(stream_files(&nats.store(node)), after, "a second run has nothing to do");
        for added in after.difference(&before) {
            repaired.insert(added.iter().nth_back(2).unwrap().to_str().unwrap().to_owned());
        }
    }
    for node in NODES {
        nats.nodes[node].restart();
    }
    nats.ready().await;
    assert!(harmed.iter().all(|stream| repaired.contains(stream)), "{repaired:?} lacks some of {harmed:?}");
}

async fn info(hub: &Hub, stream: &str) -> Value {
    hub.jetstream().await.api(&format!("STREAM.INFO.{stream}"), Value::Null).await["state"].take()
}

#[tokio::test]
async fn buckets_that_had_just_begun_a_new_block_come_back_with_every_key_needs_root() {
    let receiver = Receiver::start().await;
    let suspended = |timeout| [receiver.destination("billing", json!({"suspend": true, "timeout": timeout}))];
    let mut hub = start(&suspended("5s")).await;
    hub.sender().post("before").await.accepted();
    let buckets = ["WS_config", "WS_packs", "WS_state"];
    let mut old_blocks = Vec::new();
    for bucket in buckets {
        let mut filler = Filler::new(hub.nats(), bucket).await;
        // Only in the state bucket does the hub write without naming a revision.
        filler.names_revisions = bucket != "WS_state";
        filler.cause_snapshot().await;
        old_blocks.push(filler.begin_new_block().await);
    }
    // The old blocks go once the config and the pods' keys have been written again.
    hub.apply(&suspended("6s")).await;
    eventually("the old blocks are gone", async || old_blocks.iter().all(|block| !block.exists())).await;
    let buckets = buckets.map(|bucket| format!("KV_{bucket}"));
    // The operator would change the counts: it removes old tombstones, and makes a silent pod join under a new key.
    hub.operators[0].freeze();
    let mut keys = Vec::new();
    for bucket in &buckets {
        keys.push(info(&hub, bucket).await["num_subjects"].take());
    }

    cut_and_restart(&mut hub, &buckets).await;

    for (bucket, keys) in buckets.iter().zip(keys) {
        assert_eq!(info(&hub, bucket).await["num_subjects"], keys, "{bucket}");
    }
    hub.operators[0].thaw();
    hub.apply(&[receiver.destination("billing", json!({}))]).await;
    eventually("ingest accepts", async || hub.sender().post("after").await.status == 202).await;
    receiver.wait_for_bodies(["before", "after"]).await;
}

#[tokio::test]
async fn a_queue_that_was_empty_at_the_last_restart_and_now_ends_in_zeros_comes_back() {
    let receiver = Receiver::start().await;
    let billing = |suspend| [receiver.destination("billing", json!({"suspend": suspend, "storage": {"queue": "8Mi"}}))];
    let nats = Nats::start_with(NatsOptions { nodes: 3, sync_always: true, ..NatsOptions::default() }).await;
    let mut hub = Hub::builder().nats(nats).separate(1, 1).start(&billing(true)).await;
    let stream = hub.jetstream().await.stream_name("billing", "queue").await;
    // A node that stops writes an index, which says that the queue's block is empty.
    for node in NODES {
        hub.nats().nodes[node].stop().await;
        hub.nats().nodes[node].restart();
        hub.nats().ready().await;
    }
    for body in ["first", "second", "third"] {
        let post = async || hub.sender().post_with(&[("Idempotency-Key", body)], body).await.status == 202;
        eventually("ingest accepts", post).await;
    }

    let nats = hub.nats();
    for node in NODES {
        let block = newest_block(&nats.store(node), &stream);
        let has_all = async || std::fs::read(&block).unwrap().windows(5).any(|bytes| bytes == b"third");
        eventually("the messages are in the block", has_all).await;
    }
    for node in NODES {
        nats.nodes[node].kill();
    }
    for node in NODES {
        // The file's length has reached the disk, and the end of its last page has not.
        let block = std::fs::File::options().write(true).open(newest_block(&nats.store(node), &stream)).unwrap();
        let written = block.metadata().unwrap().len();
        block.set_len(written.next_multiple_of(4096)).unwrap();
        nats.repair_store(node).await;
        assert_eq!(block.metadata().unwrap().len(), written);
        nats.nodes[node].restart();
    }
    nats.ready().await;

    hub.apply(&billing(false)).await;
    eventually("ingest accepts", async || hub.sender().post("after").await.status == 202).await;
    receiver.wait_for_bodies(["first", "second", "third", "after"]).await;
    hub.nats().ready().await;
}

/// Each destination is named for how its one message leaves the stream that it waits in.
const WAYS_OUT: [(&str, &str); 6] = [
    ("drained", "queue"),
    ("purged", "queue"),
    ("retried", "retry"),
    ("replayed", "dead"),
    ("discarded", "dead"),
    ("expired", "dead"),
];

/// The queues of the `suspended` destinations keep their messages. Dead letters and history are kept for `retention`.
fn manifests(receiver: &Receiver, suspended: &[&str], retention: &str) -> Vec<Value> {
    // Streams with a size of their own stay when they are empty.
    let storage = json!({"queue": "8Mi", "retry": "8Mi", "deadLetters": "8Mi"});
    let destination = |(name, queue)| {
        let spec = json!({"suspend": suspended.contains(&name), "storage": storage});
        let retries = if queue == "dead" {
            json!({"errorRetry": "100ms", "errorGiveup": "100ms"})
        } else {
            json!({"errorRetry": "1h"})
        };
        receiver.destination(name, merge(spec, retries))
    };
    let kept = settings(json!({"deadLetterRetention": retention, "history": {"retention": retention}}));
    WAYS_OUT.into_iter().map(destination).chain([kept]).collect()
}

#[tokio::test]
async fn queues_dead_letters_and_history_that_had_just_emptied_come_back_with_what_came_since_needs_root() {
    let receiver = Receiver::start().await;
    receiver.answer_status(422);
    let mut hub = start(&manifests(&receiver, &["drained", "purged"], "1h")).await;
    hub.sender().post_with(&[("Idempotency-Key", "first")], "first").await.accepted();
    let jetstream = hub.jetstream().await;
    let mut streams = vec!["WS_history".to_owned(), "WS_history_index".to_owned()];
    for (name, queue) in WAYS_OUT {
        hub.wait_for_queues(name, ["queue", "retry", "dead"].map(|other| u64::from(other == queue))).await;
        streams.push(jetstream.stream_name(name, queue).await);
    }
    eventually("the message is indexed", async || info(&hub, "WS_history_index").await["messages"] != 0).await;
    hub.nats().take_snapshots().await;

    receiver.answer_status(200);
    hub.apply(&manifests(&receiver, &["purged"], "1h")).await;
    hub.wait_for_state("purged", "Suspended").await;
    hub.cli(&["purge", "purged", "--queue", "queue", "--yes"]).await.success();
    hub.cli(&["purge", "discarded", "--queue", "dead", "--yes"]).await.success();
    hub.cli(&["replay", "replayed", "--all"]).await.success();
    eventually("the retry is made", async || hub.cli(&["retry", "retried"]).await.succeeded()).await;
    for name in ["drained", "retried", "replayed"] {
        hub.wait_for_queues(name, [0, 0, 0]).await;
    }
    let everyone = WAYS_OUT.map(|(name, _)| name);
    hub.apply(&manifests(&receiver, &everyone, "1s")).await;
    for stream in &streams {
        eventually("the stream is empty", async || info(&hub, stream).await["messages"] == 0).await;
    }
    // This message is only in the Raft logs. Syncing those also makes the deletion of the emptied blocks last.
    hub.sender().post("last").await.accepted();

    cut_and_restart(&mut hub, &streams).await;

    receiver.clear();
    hub.apply(&manifests(&receiver, &[], "1h")).await;
    let delivered = receiver.wait_for(WAYS_OUT.len()).await;
    assert!(delivered.iter().all(|request| request.text() == "last"));
}
