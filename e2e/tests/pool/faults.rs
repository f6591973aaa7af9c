//! Resizing while pods and NATS servers fail.

use serde_json::{Value, json};
use waystation_e2e::{Hub, Nats, Receiver, Reply, elastic_settings, eventually};

use crate::support::{MI, fill, post, senders, size, wait_for_numbers};

fn suspended(receiver: &Receiver, suspend: bool) -> [Value; 2] {
    [elastic_settings(json!({"storagePool": "1Gi"})), receiver.destination("a", json!({"suspend": suspend}))]
}

#[tokio::test]
async fn the_next_operator_opens_a_queue_that_a_dead_one_has_left_closed() {
    let receiver = Receiver::start().await;
    let mut hub = Hub::separate(&suspended(&receiver, false)).await;
    hub.operators[0].kill();
    let jetstream = hub.jetstream().await;
    let queue = jetstream.stream_name("a", "queue").await;
    let closed = format!("WS.closed.{queue}");
    jetstream.update_stream(&queue, json!({"subjects": [closed]})).await;
    jetstream.client.request(closed, "".into()).await.unwrap();
    hub.operators[0].restart();

    eventually("a message is accepted", async || hub.sender().post("m").await.status == 202).await;
    receiver.wait_for_bodies(["m"]).await;
    eventually("the operator's marker is gone too", async || jetstream.messages("a", "queue").await == 0).await;
}

#[tokio::test]
async fn a_server_that_was_down_while_a_queue_grew_keeps_every_message() {
    let receiver = Receiver::start().await;
    let mut hub = Hub::builder().nats(Nats::cluster().await).separate(2, 1).start(&suspended(&receiver, true)).await;
    let senders = senders(&hub);
    let queue = hub.jetstream().await.stream("a", "queue").await.unwrap();
    let leader = queue["cluster"]["leader"].as_str().unwrap();
    let node = hub.nats().node_named(leader).unwrap();

    let mut accepted = post(&senders, "/", 0..20).await;
    hub.nats().nodes[node].kill();
    let mut next = 20;
    eventually("the queue has grown many times over", async || {
        accepted.extend(post(&senders, "/", next..next + 32).await);
        next += 32;
        accepted.len() > 200
    })
    .await;
    hub.nats().nodes[node].restart();
    hub.nats().ready().await;

    let name = queue["config"]["name"].as_str().unwrap();
    let jetstream = hub.jetstream().await;
    eventually("the server that was down leads the queue", async || {
        let request = json!({"placement": {"preferred": leader}});
        _ = jetstream.try_api(&format!("STREAM.LEADER.STEPDOWN.{name}"), request).await;
        let info = jetstream.try_api(&format!("STREAM.INFO.{name}"), Value::Null).await;
        info.is_ok_and(|info| info["cluster"]["leader"] == leader)
    })
    .await;
    hub.write(&suspended(&receiver, false)).await;
    wait_for_numbers(&receiver, &accepted).await;
}

#[tokio::test]
async fn a_retry_queue_that_was_deleted_is_reported_lost_whether_or_not_a_pod_has_made_it_again() {
    let receiver = Receiver::answering(|_| Reply::status(500)).await;
    let only =
        |name: &str| receiver.destination(name, json!({"include": [{"cel": format!("path.contains('{name}')")}]}));
    let mut hub = Hub::separate(&[elastic_settings(json!({})), only("gone"), only("remade")]).await;
    hub.sender().post_to("/gone/remade", &[], "m").await.accepted();
    let jetstream = hub.jetstream().await;
    for id in ["gone", "remade"] {
        hub.wait_for_metric("queue_messages", &[("destination", id), ("queue", "retry")], 1).await;
    }

    hub.operators[0].freeze();
    for id in ["gone", "remade"] {
        jetstream.api(&format!("STREAM.DELETE.{}", jetstream.stream_name(id, "retry").await), Value::Null).await;
    }
    hub.sender().post_to("/remade", &[], "n").await.accepted();
    eventually("the stream is made again", async || jetstream.messages("remade", "retry").await == 1).await;
    hub.operators[0].thaw();
    for id in ["gone", "remade"] {
        hub.wait_for_metric("dropped_messages_total", &[("destination", id), ("reason", "stream_lost")], 1).await;
    }
}

#[tokio::test]
async fn a_pool_that_is_larger_than_nats_allows_ends_in_a_full_queue() {
    let receiver = Receiver::start().await;
    let nats = Nats::start_with(waystation_e2e::NatsOptions { max_file_store: "110MB", ..Default::default() }).await;
    let manifests = |suspend: bool| {
        let settings = elastic_settings(json!({"storagePool": "1Gi"}));
        [settings, receiver.destination("a", json!({"suspend": suspend}))]
    };
    let hub = Hub::builder().nats(nats).separate(1, 1).start(&manifests(true)).await;
    let accepted = fill(&hub, "/").await;
    hub.wait_for_status("NATS's refusal is shown", |status| {
        status["problems"].to_string().contains("too little storage")
    })
    .await;
    hub.write(&manifests(false)).await;
    wait_for_numbers(&receiver, &Vec::from_iter(0..accepted)).await;
}

#[tokio::test]
async fn a_size_is_lowered_while_a_replica_is_away() {
    let receiver = Receiver::stopped();
    let with =
        |queue: &str| [elastic_settings(json!({})), receiver.destination("a", json!({"storage": {"queue": queue}}))];
    let mut hub = Hub::builder().nats(Nats::cluster().await).separate(1, 0).start(&with("8Mi")).await;
    let queue = hub.jetstream().await.stream("a", "queue").await.unwrap();
    let node = hub.nats().node_named(queue["cluster"]["replicas"][0]["name"].as_str().unwrap()).unwrap();
    hub.nats().nodes[node].stop().await;
    let name = queue["config"]["name"].as_str().unwrap();
    hub.wait_for_status("the replica is missed", |status| {
        status["troubles"].to_string().contains(&format!("{name} has lost its replica"))
    })
    .await;

    hub.write(&with("2Mi")).await;
    eventually("the size is lowered", async || size(&hub, "a", "queue").await == 2 * MI).await;
    assert!(!hub.logs().contains("repaired"), "a size that is lowered is no repair");
}
