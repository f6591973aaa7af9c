//! Queues that are full, shrink, or do not fit.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use waystation_e2e::{
    Hub, Nats, NatsOptions, Received, Receiver, Reply, eventually, noise, numbered_noise, settings, throughout,
};

use crate::support::{assert_mentions, bulky, fill, ms, requests_to};

const SMALL: u64 = 256 * 1024;

async fn post_bulky(hub: &Hub, count: usize) {
    for number in 0..count {
        hub.sender().post(bulky(number)).await.accepted();
    }
}

fn total(status: &Value) -> u64 {
    ["queued", "retrying", "deadLetters"].iter().filter_map(|queue| status[queue].as_u64()).sum()
}

#[tokio::test]
async fn a_full_queue_refuses_whole_messages_loses_nothing_and_recovers_unaided() {
    let down = Receiver::stopped();
    let healthy = Receiver::start().await;
    let small = json!({"offlineRetry": "200ms", "storage": {"queue": SMALL}, "exclude": [{"company": "other"}]});
    let hub = Hub::separate(&[down.destination("small", small), healthy.destination("healthy", json!({}))]).await;

    let (accepted, refusal) = fill(&hub).await;
    assert!((12..=16).contains(&accepted), "{accepted} messages of 16 KiB fit in 256 KiB");
    assert_eq!(refusal.refused(503)["destination"], "small");
    assert!(refusal.header("retry-after").is_some());
    for number in 100..110 {
        assert_eq!(hub.sender().post(bulky(number)).await.refused(503)["destination"], "small");
    }
    hub.wait_for_metric("ingest_queue_full_total", &[("destination", "small")], 11).await;
    hub.sender().post_with(&[("x-ri-cid", "other")], "does not match").await.accepted();
    healthy.wait_for_bodies(["does not match"]).await;

    down.up().await;
    down.wait_for_bodies((0..accepted).map(bulky)).await;
    eventually("ingest accepts again", async || hub.sender().post(bulky(200)).await.status == 202).await;
    down.wait_for_bodies([bulky(200)]).await;
    let delivered = healthy.delivered();
    assert!(!(100..110).any(|number| delivered.contains(&bulky(number))), "a copy was written past a known full queue");
}

#[tokio::test]
async fn when_full_drop_drops_and_counts_that_destinations_copy_only() {
    let down = Receiver::stopped();
    let healthy = Receiver::start().await;
    let small = json!({"offlineRetry": "200ms", "storage": {"queue": SMALL}});
    let dropping = settings(json!({"storage": {"whenFull": "Drop"}}));
    let hub = Hub::run(&[dropping, down.destination("small", small), healthy.destination("healthy", json!({}))]).await;

    post_bulky(&hub, 40).await;
    healthy.wait_for_bodies((0..40).map(bulky)).await;
    let dropped =
        hub.metrics().await.count("dropped_messages_total", &[("destination", "small"), ("reason", "queue_full")]);
    assert!((24..=28).contains(&dropped), "{dropped} were dropped");

    down.up().await;
    down.wait_for_bodies((0..40 - dropped as usize).map(bulky)).await;
    hub.wait_for_queues("small", [0, 0, 0]).await;
    assert_eq!(down.count() as u64, 40 - dropped);
}

#[tokio::test]
async fn a_full_retry_queue_blocks_and_still_reschedules_what_it_holds() {
    let receiver = Receiver::answering(|_| Reply::status(500)).await;
    let spec = json!({"errorRetry": "300ms", "storage": {"retry": SMALL}});
    let hub = Hub::run(&[receiver.destination("a", spec)]).await;

    post_bulky(&hub, 50).await;
    hub.wait_for("a", "is blocked", |status| status["state"] == "Blocked" && total(status) == 50).await;
    let fourth_attempts = || receiver.requests_where(|request| request.attempt() == 4).len();
    eventually("every message is retried, wherever it waits", async || fourth_attempts() >= 50).await;

    receiver.answer_status(200);
    receiver.wait_for_bodies((0..50).map(bulky)).await;
    hub.wait_for_queues("a", [0, 0, 0]).await;
    hub.wait_for_state("a", "Online").await;
}

#[tokio::test]
async fn a_message_waits_while_there_is_no_room_for_its_dead_letter() {
    let receiver = Receiver::answering(|_| Reply::status(500)).await;
    let with_room = |size| {
        let spec = json!({"errorRetry": "300ms", "errorGiveup": "100ms", "storage": {"deadLetters": size}});
        [receiver.destination("a", spec)]
    };
    let hub = Hub::run(&with_room(SMALL)).await;

    post_bulky(&hub, 30).await;
    let blocked = hub.wait_for("a", "is blocked", |status| status["state"] == "Blocked" && total(status) == 30).await;
    assert!(blocked["deadLetters"].as_u64() <= Some(16), "{blocked}");

    hub.apply(&with_room(SMALL * 16)).await;
    hub.wait_for_queues("a", [0, 0, 30]).await;
    hub.wait_for_state("a", "Online").await;
}

#[tokio::test]
async fn shrinking_storage_below_what_the_queues_hold_loses_nothing() {
    let receiver = Receiver::answering(|_| Reply::status(500)).await;
    let manifests = |size: u64, retry| {
        let storage = json!({"queue": size, "retry": size, "deadLetters": size});
        [
            settings(json!({"storage": storage, "errorRetry": retry})),
            receiver.destination("queued", json!({"suspend": retry == "1h"})),
            receiver.destination("retrying", json!({})),
            receiver.destination("dead", json!({"errorGiveup": 0})),
        ]
    };
    let hub = Hub::separate(&manifests(SMALL * 32, "1h")).await;
    post_bulky(&hub, 100).await;
    hub.wait_for_queues("retrying", [0, 100, 0]).await;
    hub.wait_for_queues("dead", [0, 0, 100]).await;

    hub.apply(&manifests(SMALL, "1h")).await;
    let jetstream = hub.jetstream().await;
    throughout(ms(1500), "every message is kept", async || {
        let queues = [("queued", "queue"), ("retrying", "retry"), ("dead", "dead")];
        let lengths = futures::future::join_all(queues.map(|(id, queue)| jetstream.messages(id, queue))).await;
        if lengths == [100; 3] { Ok(()) } else { Err(lengths) }
    })
    .await;
    assert_eq!(hub.sender().post(bulky(100)).await.refused(503)["destination"], "queued");

    receiver.answer_status(200);
    hub.apply(&manifests(SMALL, "100ms")).await;
    hub.wait_for_queues("queued", [0, 0, 0]).await;
    hub.wait_for_queues("retrying", [0, 0, 0]).await;
    for id in ["queued", "retrying"] {
        let delivered =
            BTreeSet::from_iter(requests_to(&receiver, id).iter().filter(|r| r.succeeded()).map(Received::text));
        assert!((0..100).all(|number| delivered.contains(&bulky(number))), "{id} lost a message");
    }
    let shrunk = async || jetstream.stream("queued", "queue").await.unwrap()["config"]["max_bytes"] == SMALL;
    eventually("the drained queue takes its new size", shrunk).await;
    hub.wait_for_metric("queue_capacity_bytes", &[("destination", "queued"), ("queue", "queue")], SMALL).await;
    assert!(!hub.logs().contains("repaired"), "the operator's own change is no repair");
}

#[tokio::test]
async fn a_destination_that_does_not_fit_in_nats_says_so_and_affects_no_other() {
    let receiver = Receiver::start().await;
    let nats = Nats::start_with(NatsOptions { max_file_store: "512MB", ..NatsOptions::default() }).await;
    let modest = receiver.destination("modest", json!({}));
    let wanting = |size| [modest.clone(), receiver.destination("greedy", json!({"storage": {"queue": size}}))];
    let hub = Hub::builder().nats(nats).start(std::slice::from_ref(&modest)).await;

    hub.write(&wanting("10Gi")).await;
    let status = hub.wait_for("greedy", "is refused", |status| status["reason"] == "InsufficientStorage").await;
    assert_eq!(status["ready"], false);
    assert_mentions(status["message"].as_str().unwrap(), &["10", "left"]);
    assert_eq!(hub.sender().post("x").await.accepted()["destinations"], 1);

    hub.apply(&wanting("10Mi")).await;
    assert_eq!(receiver.destinations_of(&hub.sender().post("y").await).await.len(), 2);
}

#[tokio::test]
async fn shrinking_a_queue_while_it_fills_loses_nothing_that_was_accepted() {
    let receiver = Receiver::start().await;
    let sized =
        |size: u64, suspend| [receiver.destination("a", json!({"suspend": suspend, "storage": {"queue": size}}))];
    let hub = Hub::separate(&sized(SMALL * 1024, true)).await;
    let body = |number: usize| numbered_noise(number, 512);

    post_bulky(&hub, 20).await;
    hub.write(&sized(SMALL, true)).await;
    let until_refused = async |lane: usize| {
        let mut accepted = Vec::new();
        for number in (lane..).step_by(8) {
            if hub.sender().post(body(number)).await.status != 202 {
                break;
            }
            accepted.push(number);
        }
        accepted
    };
    let accepted = futures::future::join_all((0..8).map(until_refused)).await.concat();

    hub.write(&sized(SMALL, false)).await;
    receiver.wait_for_bodies((0..20).map(bulky).chain(accepted.into_iter().map(body))).await;
}

#[tokio::test]
async fn a_queue_that_holds_more_than_its_new_size_is_left_in_peace() {
    let receiver = Receiver::start().await;
    let sized = |size: u64| [receiver.destination("a", json!({"suspend": true, "storage": {"queue": size}}))];
    let hub = Hub::separate(&sized(SMALL * 8)).await;
    post_bulky(&hub, 40).await;
    hub.apply(&sized(SMALL)).await;

    let jetstream = hub.jetstream().await;
    let mut updates = jetstream.client.subscribe("$JS.EVENT.ADVISORY.STREAM.UPDATED.>").await.unwrap();
    let update = tokio::time::timeout(ms(4000), futures::StreamExt::next(&mut updates)).await;
    assert!(update.is_err(), "the stream is still being updated");
}

#[tokio::test]
async fn a_message_stored_under_a_higher_max_payload_is_still_delivered() {
    let receiver = Receiver::start().await;
    let mut hub = Hub::separate(&[receiver.destination("a", json!({"suspend": true}))]).await;
    hub.sender().post(noise(3 << 20)).await.accepted();

    let nats = hub.nats();
    let path = nats.folder().join("nats-0.conf");
    let lowered = std::fs::read_to_string(&path).unwrap().replace("max_payload: 8MB", "max_payload: 1MB");
    std::fs::write(path, lowered).unwrap();
    nats.nodes[0].stop().await;
    nats.nodes[0].restart();
    nats.ready().await;

    hub.apply(&[receiver.destination("a", json!({}))]).await;
    assert_eq!(receiver.wait_for(1).await[0].body.len(), 3 << 20);
    hub.wait_for_status("the limit is lowered", |status| status["maxBodySize"].as_u64() < Some(1 << 20)).await;
}

#[tokio::test]
async fn a_config_too_large_for_one_part_reaches_the_pods_and_old_parts_are_removed() {
    let receiver = Receiver::start().await;
    let mut random = fastrand::Rng::with_seed(1);
    let mut noisy = |name: &str| {
        let mut value = || (0..4000).map(|_| random.alphanumeric()).collect::<String>();
        let headers: serde_json::Map<_, _> = (0..20).map(|n| (format!("x-{n}"), value().into())).collect();
        receiver.destination(name, json!({"headers": headers}))
    };
    let manifests = ["a", "b", "c", "d"].map(&mut noisy);
    let hub = Hub::separate(&manifests).await;
    let jetstream = hub.jetstream().await;
    let parts = async || jetstream.api("STREAM.INFO.KV_WS_config", Value::Null).await["state"]["messages"].as_u64();
    assert!(parts().await > Some(1));

    hub.sender().post("m").await.accepted();
    let received = receiver.wait_for(4).await;
    assert!(received.iter().any(|request| request.header("x-19") == manifests[3]["spec"]["headers"]["x-19"].as_str()));

    hub.apply(&[receiver.destination("a", json!({}))]).await;
    eventually("only the current config is left", async || parts().await == Some(1)).await;
}
