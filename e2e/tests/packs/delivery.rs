//! Delivering packed messages on a real server. The storage simulation has rejections, outages and handovers.

use serde_json::json;
use tokio_util::sync::CancellationToken;
use waystation_e2e::{Hub, Nats, Receiver, Reply, eventually};

use crate::support::{BACKLOG, assert_each_once_but, billing, hub_with_packs, packed_message, queued};

#[tokio::test]
async fn a_message_that_hangs_does_not_make_its_neighbours_wait_or_come_again_after_a_crash() {
    let receiver = Receiver::start().await;
    let mut hub = hub_with_packs(&receiver).await;
    let (id, stuck) = packed_message(&hub).await;
    let never = CancellationToken::new();
    let hanging = stuck.clone();
    receiver.answer(move |request| if request.body == hanging { Reply::ok().when(&never) } else { Reply::ok() });
    hub.apply(&billing(&receiver, json!({}))).await;

    hub.wait_for_queues("billing", [1, 0, 0]).await;
    assert_eq!(queued(&hub, "oldest").await[0]["id"], id);
    hub.dispatchers[0].kill();
    receiver.clear();
    receiver.answer_status(200);
    hub.dispatchers.clear();
    hub.add_dispatcher().await;

    hub.wait_for_queues("billing", [0, 0, 0]).await;
    assert_eq!(receiver.delivered(), [stuck]);
}

#[tokio::test]
async fn ordered_and_non_durable_copies_are_never_packed() {
    let receiver = Receiver::start().await;
    receiver.hang();
    let destinations = [
        receiver.destination("ordered", json!({"ordering": {}, "suspend": true})),
        receiver.destination("once", json!({"durable": false, "timeout": "10m"})),
        receiver.destination("plain", json!({"suspend": true})),
    ];
    let hub = Hub::separate(&destinations).await;
    hub.sender().post_many(BACKLOG, |number| number.to_string()).await;

    let jetstream = hub.jetstream().await;
    assert!(jetstream.messages("plain", "queue").await < BACKLOG as u64);
    for id in ["ordered", "once"] {
        eventually("each copy has a record", async || jetstream.messages(id, "queue").await == BACKLOG as u64).await;
    }
}

#[tokio::test]
async fn the_hub_works_without_packs_until_nats_lets_it_create_their_bucket() {
    let nats = Nats::start().await;
    let jetstream = nats.jetstream().await;
    // NATS refuses a stream whose subjects another has.
    jetstream.api("STREAM.CREATE.other", json!({"name": "other", "subjects": ["$KV.WS_packs.>"]})).await;
    let receiver = Receiver::start().await;
    let hub = Hub::builder().nats(nats).separate(1, 1).start(&billing(&receiver, json!({"suspend": true}))).await;

    hub.sender().post_many(BACKLOG, |number| number.to_string()).await;
    assert_eq!(jetstream.messages("billing", "queue").await, BACKLOG as u64);
    assert!(hub.logs().contains("no message is packed until this bucket can be created"));
    hub.apply(&billing(&receiver, json!({}))).await;
    hub.wait_for_queues("billing", [0, 0, 0]).await;
    assert_each_once_but(&receiver, None);

    jetstream.api("STREAM.DELETE.other", json!(null)).await;
    eventually("the queue takes packs", async || {
        let queue = jetstream.stream("billing", "queue").await.unwrap();
        queue["config"]["metadata"]["waystation.dev/packs"] == "true"
    })
    .await;
}
