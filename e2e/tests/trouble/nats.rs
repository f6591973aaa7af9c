//! What the commands say when NATS is absent, degraded, refusing or unable to read its disk.

use std::fs;

use serde_json::{Value, json};
use tokio::time::timeout;
use waystation_e2e::{
    Hub, Nats, NatsOptions, PATIENCE, Receiver, Reply, SmallDisk, assert_mentions, eventually, merge, noise,
};

use crate::support::{HAS_PROBLEMS, row, status_without_problems};

#[tokio::test]
async fn status_answers_while_run_waits_for_nats() {
    let receiver = Receiver::start().await;
    let mut hub = Hub::builder().nats(Nats::start().await).start(&[receiver.destination("billing", json!({}))]).await;
    hub.main().stop().await;
    hub.nats().nodes[0].stop().await;
    hub.main().restart();
    eventually("the hub has started", async || hub.operators[0].probe("/healthz").await == Some(200)).await;

    let answered = eventually("status gets an answer", async || {
        let printed = hub.cli(&["status"]).await;
        if printed.code == HAS_PROBLEMS { Ok(printed) } else { Err(printed) }
    });
    let printed = timeout(PATIENCE, answered).await.expect("status does not hang");
    assert_mentions(&printed.stdout, &["Problem: ", "NATS"]);

    hub.nats().nodes[0].restart();
    status_without_problems(&hub).await;
}

#[tokio::test]
async fn a_stream_that_has_lost_a_replica_is_named_until_the_node_is_back() {
    let receiver = Receiver::start().await;
    let builder = Hub::builder().separate(1, 1).nats(Nats::cluster().await);
    let mut hub = builder.start(&["billing", "b", "c", "d", "e"].map(|id| receiver.destination(id, json!({})))).await;
    let queue = hub.jetstream().await.stream("billing", "queue").await.unwrap();
    let follower = hub.nats().node_named(queue["cluster"]["replicas"][0]["name"].as_str().unwrap()).unwrap();

    hub.nats().nodes[follower].stop().await;

    let trouble = hub.wait_for_trouble("StreamDegraded", &[queue["config"]["name"].as_str().unwrap(), "replica"]).await;
    assert_eq!(trouble["severity"], "problem");
    assert_eq!(hub.cli(&["status"]).await.code, HAS_PROBLEMS);
    hub.wait_for_trouble_gauge("billing", "StreamDegraded").await;
    eventually("the streams that have lost the node are one line", async || {
        let text = hub.cli(&["status"]).await.stdout;
        let lines = Vec::from_iter(text.lines().filter(|line| line.contains("has lost its replica")));
        if matches!(lines[..], [line] if line.contains("6 destinations (")) { Ok(()) } else { Err(text) }
    })
    .await;

    hub.nats().nodes[follower].restart();
    hub.wait_for_end_of_trouble("StreamDegraded").await;
}

/// The node that [`hub_with_a_dispensable_node`] keeps the hub's buckets off.
const DISPENSABLE: usize = 2;

/// Starts a hub whose streams have one replica each, on three nodes. Returns it with the info of a destination's stream
/// on a node that holds nothing of the hub's own.
async fn hub_with_a_dispensable_node() -> (Hub, Value) {
    let mut nats = Nats::cluster().await;
    nats.nodes[DISPENSABLE].stop().await;
    let mut hub = Hub::builder().separate(1, 1).nats(nats).replicas(1).start(&[]).await;
    hub.nats().nodes[DISPENSABLE].restart();
    hub.nats().ready().await;

    let node = hub.nats().nodes[DISPENSABLE].name().to_owned();
    let jetstream = hub.jetstream().await;
    let mut manifests = Vec::new();
    let stream = eventually("NATS places a stream on that node", async || {
        manifests.push(Receiver::stopped().destination(&format!("billing-{}", manifests.len()), json!({})));
        hub.write(&manifests).await;
        hub.wait_until_ready(&manifests).await;
        jetstream.streams().await.into_iter().find(|stream| stream["cluster"]["leader"] == node)
    })
    .await;
    (hub, stream)
}

#[tokio::test]
async fn the_length_of_a_queue_whose_node_is_down_is_unknown_and_not_zero() {
    let (mut hub, stream) = hub_with_a_dispensable_node().await;
    let id = stream["config"]["metadata"]["waystation.dev/id"].as_str().unwrap();
    let queue = stream["config"]["metadata"]["waystation.dev/queue"].as_str().unwrap();
    let field = match queue {
        "queue" => "queued",
        "retry" => "retrying",
        _ => "deadLetters",
    };
    let labels = [("destination", id), ("queue", queue)];
    hub.wait_for_metric("queue_messages", &labels, 0).await;

    hub.nats().nodes[DISPENSABLE].stop().await;

    hub.wait_for(id, "has a queue of unknown length", |status| status.is_object() && status.get(field).is_none()).await;
    eventually("the table has a question mark", async || {
        let table = hub.cli(&["status"]).await.stdout;
        if row(&table, id).contains(&"?") { Ok(()) } else { Err(table) }
    })
    .await;
    eventually("the gauge has no series", async || hub.metrics().await.get("queue_messages", &labels).is_none()).await;
    hub.wait_for_trouble("StreamDegraded", &[stream["config"]["name"].as_str().unwrap()]).await;

    hub.nats().nodes[DISPENSABLE].restart();
    hub.wait_for_queues(id, [0, 0, 0]).await;
    assert!(!hub.has_trouble("MessagesLost").await, "a stream that was only out of reach is reported as lost");
}

#[tokio::test]
async fn writes_that_nats_refuses_are_reported_with_the_stream_and_the_reason() {
    let receiver = Receiver::start().await;
    let hub = Hub::separate(&[receiver.destination("billing", json!({}))]).await;
    let jetstream = hub.jetstream().await;
    let stream = jetstream.stream_name("billing", "queue").await;

    // Sealing is a change that the operator cannot undo.
    jetstream.update_stream(&stream, json!({"sealed": true})).await;
    hub.sender().post("refused").await.refused(503);

    assert_eq!(hub.wait_for_trouble("NatsRefusing", &[&stream, "sealed"]).await["severity"], "problem");
    assert_eq!(hub.cli(&["status"]).await.code, HAS_PROBLEMS);
}

#[tokio::test]
async fn a_full_disk_under_an_external_nats_is_named() {
    let disk = SmallDisk::mount(16).await;
    // Of two values for one key, NATS takes the last.
    let jetstream_config = format!("store_dir: {:?}", disk.path());
    let nats = Nats::start_with(NatsOptions { jetstream_config, ..NatsOptions::default() }).await;
    let billing = Receiver::stopped().destination("billing", json!({"suspend": true}));
    let hub = Hub::builder().separate(1, 1).nats(nats).start(&[billing]).await;
    hub.sender().post("stored").await.accepted();

    disk.fill();

    eventually("status gives NATS's reason", async || {
        hub.sender().post(noise(64 << 10)).await.refused(503);
        let text = hub.cli(&["status"]).await.text();
        if text.contains("no space left") { Ok(()) } else { Err(text) }
    })
    .await;
    assert_eq!(hub.wait_for_trouble("NatsRefusing", &["no space left"]).await["severity"], "problem");
    assert_eq!(hub.cli(&["status"]).await.code, HAS_PROBLEMS);
}

#[tokio::test]
async fn pulls_that_nats_refuses_are_reported_with_the_stream_and_the_reason() {
    let receiver = Receiver::start().await;
    let hub = Hub::separate(&[receiver.destination("billing", json!({}))]).await;
    let jetstream = hub.jetstream().await;
    let stream = jetstream.stream_name("billing", "queue").await;

    // The worker may replace its consumer at any time, so each poll limits the current one.
    eventually("the refusal is reported", async || {
        let listed = jetstream.api(&format!("CONSUMER.LIST.{stream}"), json!({})).await;
        for consumer in listed["consumers"].as_array().into_iter().flatten() {
            let config = merge(consumer["config"].clone(), json!({"max_expires": 1_000_000}));
            let operation = format!("CONSUMER.CREATE.{stream}.{}", consumer["name"].as_str().unwrap());
            jetstream.try_api(&operation, json!({"stream_name": stream, "config": config, "action": "update"})).await?;
        }
        hub.sender().post("x").await;
        hub.has_trouble("NatsRefusing").await.then_some(()).ok_or_else(String::new)
    })
    .await;
    hub.wait_for_trouble("NatsRefusing", &[&stream, "MaxRequestExpires"]).await;
}

#[tokio::test]
async fn a_message_that_nats_cannot_read_from_its_disk_is_an_error_and_not_absent() {
    const BODY: &str = "the body that the disk damages";
    const NOT_FOUND: Option<i32> = Some(3);
    let receiver = Receiver::answering(|_| Reply::status(400)).await;
    let mut hub = Hub::separate(&[receiver.destination("billing", json!({"errorGiveup": 0}))]).await;
    let id = hub.sender().post(BODY).await.id();
    hub.wait_for_queues("billing", [0, 0, 1]).await;
    let stream = hub.jetstream().await.stream_name("billing", "dead").await;

    // The restart empties NATS's cache. The record's checksum no longer fits, which NATS finds only when it reads.
    let nats = hub.nats();
    nats.nodes[0].stop().await;
    let block = nats.folder().join(format!("nats-0/jetstream/$G/streams/{stream}/msgs/1.blk"));
    let mut bytes = fs::read(&block).unwrap();
    let start = bytes.windows(BODY.len()).position(|window| window == BODY.as_bytes()).unwrap();
    bytes[start] ^= 0xff;
    fs::write(block, bytes).unwrap();
    nats.nodes[0].restart();
    status_without_problems(&hub).await;
    hub.wait_for_queues("billing", [0, 0, 1]).await;

    for args in
        [&["show", "billing", "dead:1"][..], &["show", "billing", &id], &["messages", "billing", "--queue=dead"]]
    {
        let printed = hub.cli(args).await.failure();
        assert_ne!(printed.code, NOT_FOUND, "`{}` printed:\n{}", printed.command, printed.text());
        assert_mentions(&printed.stderr, &["cannot read", &stream]);
    }
}
