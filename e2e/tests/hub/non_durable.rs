//! `durable: false`.

use serde_json::json;
use waystation_e2e::{Hub, Receiver, Reply, eventually, settings};

use crate::support::{bulky, post_numbers};

const DROPPED: [(&str, &str); 2] = [("destination", "a"), ("reason", "not_durable")];

#[tokio::test]
async fn each_message_gets_one_attempt_and_failures_never_make_it_offline() {
    let receiver = Receiver::answering(|request| match request.text().parse::<u32>().unwrap() % 3 {
        0 => Reply::status(503).header("retry-after", "3600"),
        1 => Reply::status(500),
        _ => Reply::close(),
    })
    .await;
    let spec = json!({"durable": false, "offlineRetry": "50ms", "errorRetry": "50ms"});
    let hub = Hub::separate(&[receiver.destination("a", spec)]).await;

    for round in 1..=3 {
        post_numbers(&hub, 0..10).await;
        hub.wait_for_metric("dropped_messages_total", &DROPPED, round * 10).await;
        assert_eq!(hub.wait_for_queues("a", [0, 0, 0]).await["state"], "Online");
    }
    receiver.answer_status(200);
    hub.sender().post("fine").await.accepted();
    receiver.wait_for_bodies(["fine"]).await;
    assert_eq!(receiver.count(), 31);

    let jetstream = hub.jetstream().await;
    assert_eq!(jetstream.stream("a", "retry").await, None);
    assert_eq!(jetstream.stream("a", "dead").await, None);
}

#[tokio::test]
async fn a_full_queue_drops_the_copy_and_never_makes_ingest_refuse() {
    let hanging = Receiver::answering(|_| Reply::hang()).await;
    let healthy = Receiver::start().await;
    let spec = json!({"durable": false, "timeout": "1h", "storage": {"queue": "256Ki", "whenFull": "Reject"}});
    let hub = Hub::run(&[hanging.destination("a", spec), healthy.destination("b", json!({}))]).await;

    for number in 0..100 {
        hub.sender().post(bulky(number)).await.accepted();
    }
    healthy.wait_for_bodies((0..100).map(bulky)).await;
    let dropped = async || hub.metrics().await.count("dropped_messages_total", &[("destination", "a")]);
    eventually("the dropped copies are counted", async || dropped().await >= 50).await;
}

#[tokio::test]
async fn what_was_queued_while_durable_is_kept_and_retried_and_holds_up_nothing_new() {
    let receiver = Receiver::answering(|request| match &*request.text() {
        "rejected" => Reply::status(400),
        text if text.starts_with("new") => Reply::status(if text == "new and failing" { 503 } else { 200 }),
        _ => Reply::status(503),
    })
    .await;
    let timing = settings(json!({"offlineRetry": "300ms", "errorRetry": "300ms", "dispatcher": {"handlers": 2}}));
    let durable = |durable| [timing.clone(), receiver.destination("a", json!({"durable": durable}))];
    let hub = Hub::run(&durable(true)).await;
    hub.sender().post("rejected").await.accepted();
    hub.wait_for_queues("a", [0, 1, 0]).await;
    post_numbers(&hub, 0..100).await;

    hub.apply(&durable(false)).await;
    hub.sender().post("new").await.accepted();
    hub.sender().post("new and failing").await.accepted();
    receiver.wait_for_bodies(["new"]).await;
    hub.wait_for_metric("dropped_messages_total", &DROPPED, 1).await;
    receiver.wait_for(receiver.count() + 3).await;
    hub.wait_for("a", "keeps its backlog and is not offline", |status| {
        status["state"] == "Online" && status["queued"].as_u64().unwrap() + status["retrying"].as_u64().unwrap() == 101
    })
    .await;

    receiver.answer_status(200);
    receiver.wait_for_bodies(0..100).await;
    receiver.wait_for_bodies(["rejected"]).await;
    hub.wait_for_queues("a", [0, 0, 0]).await;
    assert_eq!(receiver.requests_where(|request| request.body == "new and failing").len(), 1);
}

#[tokio::test]
async fn a_destination_made_durable_delivers_its_backlog_and_keeps_what_fails_from_then_on() {
    let receiver = Receiver::answering(|request| Reply::status(if request.body == "new" { 400 } else { 200 })).await;
    let hub = Hub::run(&[receiver.destination("a", json!({"durable": false, "suspend": true}))]).await;
    post_numbers(&hub, 0..20).await;

    hub.apply(&[receiver.destination("a", json!({"errorRetry": "200ms", "dispatcher": {"scanInterval": "1h"}}))]).await;
    hub.sender().post("new").await.accepted();
    receiver.wait_for_bodies(0..20).await;
    hub.wait_for_queues("a", [0, 1, 0]).await;

    receiver.answer_status(200);
    receiver.wait_for_bodies(["new"]).await;
    assert_eq!(hub.metrics().await.count("dropped_messages_total", &[]), 0);
}

#[tokio::test]
async fn a_backlog_made_durable_is_probed_by_a_new_owner() {
    let receiver = Receiver::answering(|_| Reply::status(503)).await;
    let mut hub = Hub::separate(&[receiver.destination("a", json!({"durable": false, "suspend": true}))]).await;
    post_numbers(&hub, 0..20).await;
    hub.apply(&[receiver.destination("a", json!({"offlineRetry": "200ms"}))]).await;
    hub.wait_for_state("a", "Offline").await;

    hub.dispatchers[0].stop().await;
    receiver.answer_status(200);
    hub.dispatchers[0].restart();
    hub.wait_for_queues("a", [0, 0, 0]).await;
    assert_eq!(receiver.successes(), 20);
}
