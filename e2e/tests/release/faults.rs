//! A held message that cannot be read is never lost.

use futures::StreamExt;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;
use waystation_e2e::{Hub, Nats, NatsOptions, Receiver, settings};

use crate::support::{holding, wait_for_held};

const UNREADABLE: &[u8] = b"\xffnot an envelope\x00";

async fn hold_unreadable(hub: &Hub) {
    let client = hub.jetstream().await.client;
    client.request("WS._endpoint.q.durable", UNREADABLE.into()).await.expect("an acknowledgement");
}

async fn assert_has_the_dead_letter(hub: &Hub, id: &str) {
    hub.wait_for_queues(id, [0, 0, 1]).await;
    let file = hub.folder().join("body");
    hub.cli(&["show", id, "dead:1", "--body", file.to_str().expect("a UTF-8 path")]).await.success();
    assert_eq!(std::fs::read(file).expect("the body is written"), UNREADABLE);
    hub.wait_for_metric("dead_letters_total", &[("destination", id), ("reason", "unreadable")], 1).await;
}

#[tokio::test]
async fn an_unreadable_held_message_becomes_a_dead_letter_at_every_durable_destination() {
    let receiver = Receiver::start().await;
    let destinations = [
        receiver.destination("everything", json!({})),
        receiver.destination("filtered", json!({"include": [{"company": "acme"}]})),
        receiver.destination("not-durable", json!({"durable": false})),
    ];
    let hub = Hub::separate(&[&destinations[..], &[holding(json!({}))]].concat()).await;
    hold_unreadable(&hub).await;

    hub.write(&destinations).await;

    wait_for_held(&hub, 0).await;
    assert_has_the_dead_letter(&hub, "everything").await;
    assert_has_the_dead_letter(&hub, "filtered").await;
    assert_eq!(receiver.count(), 0);
    assert_eq!(hub.metrics().await.count("dropped_messages_total", &[]), 0);
}

#[tokio::test]
async fn an_unreadable_message_stays_held_until_a_destination_can_keep_it_and_holds_up_no_other() {
    let receiver = Receiver::start().await;
    let billing = |durable: bool| receiver.destination("billing", json!({"durable": durable}));
    let hub = Hub::separate(&[holding(json!({})), billing(false)]).await;
    hold_unreadable(&hub).await;
    hub.sender().post("behind it").await.accepted();

    hub.write(&[billing(false)]).await;
    receiver.wait_for_bodies(["behind it"]).await;
    wait_for_held(&hub, 1).await;

    hub.write(&[billing(true)]).await;
    assert_has_the_dead_letter(&hub, "billing").await;
    wait_for_held(&hub, 0).await;
    assert_eq!(receiver.count(), 1);
}

#[tokio::test]
async fn a_held_message_is_released_even_if_reading_it_again_finds_nothing() {
    // NATS answers a read that fails on its disk as if the message did not exist. Here every such read does.
    let extra_config = r#"mappings: {"$JS.API.STREAM.MSG.GET.WS_endpoint": "failing.disk"}"#.into();
    let nats = Nats::start_with(NatsOptions { extra_config, ..NatsOptions::default() }).await;
    let client = nats.jetstream().await.client;
    let mut reads = client.subscribe("failing.disk").await.unwrap();
    let _disk = AbortOnDropHandle::new(tokio::spawn(async move {
        let not_found = json!({"error": {"code": 404, "err_code": 10037, "description": "no message found"}});
        while let Some(read) = reads.next().await {
            client.publish(read.reply.unwrap(), not_found.to_string().into()).await.unwrap();
        }
    }));
    let receiver = Receiver::start().await;
    let billing = receiver.destination("billing", json!({}));
    let no_caching: Value = json!({"dispatcher": {"memoryQueueRefreshRate": 1}});
    let hub = Hub::builder().separate(1, 1).nats(nats).start(&[holding(no_caching.clone()), billing.clone()]).await;
    hub.sender().post_many(4, |number| number.to_string()).await;

    hub.write(&[settings(no_caching), billing]).await;

    receiver.wait_for_bodies(0..4).await;
    wait_for_held(&hub, 0).await;
    assert_eq!(receiver.count(), 4);
}
