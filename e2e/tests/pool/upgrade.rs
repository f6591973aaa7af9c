//! What earlier releases leave in the pool.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use waystation_e2e::{
    Hub, NatsOptions, Receiver, Reply, elastic_settings, eventually, first_release, released_waystation, waystation,
};

use crate::support::{MI, post, senders, size, wait_for_numbers};

/// Where release 0.2 keeps its ledger.
const LEDGER: &str = "$KV.WS_state.pool";

async fn stop_all(hub: &mut Hub) {
    for service in hub.services_mut() {
        service.stop().await;
    }
}

async fn start_all_upgraded(hub: &mut Hub) {
    for service in hub.services_mut() {
        service.restart_with(&waystation());
        service.ready().await;
    }
}

#[tokio::test]
async fn changes_of_size_that_the_previous_release_left_unfinished_hold_up_no_queue() {
    let receiver = Receiver::stopped();
    let manifests = [
        elastic_settings(json!({"storagePool": "1Gi", "offlineRetry": "200ms"})),
        receiver.destination("growing", json!({})),
        receiver.destination("shrinking", json!({})),
    ];
    let mut hub = Hub::builder().separate(1, 1).binary(released_waystation()).start(&manifests).await;
    let mut accepted = post(&senders(&hub), "/", 0..16).await;
    stop_all(&mut hub).await;

    // Release 0.2 marks its turn in the ledger before it resizes a queue, and closes one that it shrinks.
    let jetstream = hub.jetstream().await;
    let stored = jetstream.api("STREAM.MSG.GET.KV_WS_state", json!({"last_by_subj": LEDGER})).await;
    let stored = BASE64_STANDARD.decode(stored["message"]["data"].as_str().unwrap()).unwrap();
    let mut ledger: Value = serde_json::from_slice(&stored).unwrap();
    for id in ["growing", "shrinking"] {
        let grant = &mut ledger["grants"][jetstream.stream_name(id, "queue").await];
        assert!(grant.is_object(), "{id} has not grown");
        grant["turn"] = json!({"token": id, "since": 1});
    }
    jetstream.client.request(LEDGER, ledger.to_string().into()).await.unwrap();
    let closed = jetstream.stream_name("shrinking", "queue").await;
    jetstream.update_stream(&closed, json!({"subjects": [format!("WS.closed.{closed}")]})).await;
    let size_before = size(&hub, "growing", "queue").await;

    start_all_upgraded(&mut hub).await;
    hub.wait_until_ready(&manifests).await;
    accepted.extend(post(&senders(&hub), "/", 16..100).await);

    assert_eq!(accepted.len(), 100);
    for id in ["growing", "shrinking"] {
        hub.wait_for_queues(id, [100, 0, 0]).await;
        assert!(size(&hub, id, "queue").await > size_before);
    }
    receiver.up().await;
    wait_for_numbers(&receiver, &accepted).await;
}

#[tokio::test]
async fn what_the_first_release_reserved_and_did_not_use_is_given_back() {
    let down = Receiver::stopped();
    let rejecting = Receiver::answering(|_| Reply::status(500)).await;
    let manifests = [
        elastic_settings(json!({})),
        down.destination("queued", json!({"offlineRetry": "200ms"})),
        rejecting.destination("retrying", json!({})),
    ];
    let nats = waystation_e2e::Nats::start_with(NatsOptions { max_file_store: "5GB", ..NatsOptions::default() }).await;
    let mut hub = Hub::builder().nats(nats).separate(1, 1).binary(first_release()).launch(&manifests).await;
    let accepted = post(&senders(&hub), "/", 0..30).await;
    eventually("all wait for a retry", async || hub.jetstream().await.messages("retrying", "retry").await == 30).await;

    stop_all(&mut hub).await;
    start_all_upgraded(&mut hub).await;

    eventually("the reservations are given back", async || {
        let mut sizes = Vec::new();
        for (id, queue) in [("queued", "queue"), ("retrying", "queue"), ("retrying", "retry")] {
            sizes.push(size(&hub, id, queue).await);
        }
        let unused = size(&hub, "queued", "retry").await + size(&hub, "queued", "dead").await;
        if unused == 0 && sizes.iter().all(|size| (1..=40 * MI).contains(size)) { Ok(()) } else { Err((unused, sizes)) }
    })
    .await;
    let status = hub.status().await;
    assert!(!status["troubles"].to_string().contains("MessagesLost"), "{status}");

    down.up().await;
    rejecting.answer_status(200);
    hub.cli(&["retry", "retrying"]).await.success();
    wait_for_numbers(&down, &accepted).await;
    wait_for_numbers(&rejecting, &accepted).await;
}
