//! NATS is slow, restarts, or has lost a part of itself.

use std::time::Duration;

use serde_json::{Value, json};
use waystation_e2e::{Hub, Nats, Receiver, Signal, eventually, under_load};

#[tokio::test]
async fn a_new_idempotency_key_is_no_duplicate_of_itself_when_nats_pauses() {
    let mut hub = Hub::separate(&[Receiver::stopped().destination("a", json!({"suspend": true}))]).await;
    let sender = hub.sender().clone();
    sender.post("first").await.accepted();

    hub.nats().nodes[0].freeze();
    let thaw = async {
        tokio::time::sleep(Duration::from_millis(2600)).await;
        hub.nats().nodes[0].thaw();
    };
    let (answer, ()) = tokio::join!(sender.post_with(&[("Idempotency-Key", "new")], "second"), thaw);

    // A busy machine may stretch the pause until ingest gives up.
    assert!(answer.status == 503 || answer.accepted()["duplicate"] != true, "{:?}", answer.json());
    hub.wait_for_queues("a", [2, 0, 0]).await;
}

#[tokio::test]
async fn a_rolling_restart_of_nats_refuses_no_sender() {
    let receiver = Receiver::start().await;
    let options = waystation_e2e::NatsOptions {
        nodes: 3,
        extra_config: "lame_duck_grace_period: 2s\nlame_duck_duration: 30s".into(),
        ..Default::default()
    };
    let manifests =
        [receiver.destination("plain", json!({})), receiver.destination("ordered", json!({"ordering": {}}))];
    let mut hub = Hub::builder().nats(Nats::start_with(options).await).separate(1, 1).start(&manifests).await;

    let sender = hub.sender().clone();
    let sent = under_load(&sender, async {
        for node in 0..3 {
            // Kubernetes stops a NATS pod in this way.
            hub.nats().nodes[node].signal(Signal::SIGUSR2);
            hub.nats().nodes[node].exited().await;
            hub.nats().nodes[node].restart();
            hub.nats().ready().await;
        }
    })
    .await;

    assert_eq!((sent.refused, sent.broken), (vec![], vec![]));
    receiver.wait_for_bodies(&sent.accepted).await;
}

#[tokio::test]
async fn a_destination_without_packs_delivers_while_the_bucket_of_their_notes_has_no_leader() {
    let receiver = Receiver::start().await;
    let manifests = [receiver.destination("a", json!({}))];
    let mut hub = Hub::builder().nats(Nats::cluster().await).separate(1, 1).start(&manifests).await;
    hub.operators[0].stop().await;
    hub.dispatchers[0].stop().await;
    let jetstream = hub.jetstream().await;
    jetstream.update_stream("KV_WS_packs", json!({"num_replicas": 1})).await;
    let holder = eventually("one server holds the bucket", async || {
        let info = jetstream.api("STREAM.INFO.KV_WS_packs", Value::Null).await;
        info["cluster"]["leader"].as_str().filter(|_| info["cluster"]["replicas"].is_null()).map(String::from)
    })
    .await;
    let node = hub.nats().node_named(&holder).unwrap();
    hub.nats().nodes[node].stop().await;

    hub.dispatchers[0].restart();
    eventually("a message is accepted", async || hub.sender().post("m").await.status == 202).await;

    receiver.wait_for_bodies(["m"]).await;
}
