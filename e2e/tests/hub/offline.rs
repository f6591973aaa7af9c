//! Destinations that do not answer, or answer that they are unavailable.

use std::collections::BTreeSet;
use std::time::{Instant, SystemTime};

use serde_json::json;
use waystation_e2e::{Hub, Receiver, Reply, eventually, settings, throughout};

use crate::support::{assert_apart, ms, post_numbers, requests_to};

#[tokio::test]
async fn each_status_is_a_success_offline_or_an_error() {
    let receiver = Receiver::answering(|request| match &request.target[request.target.len() - 3..] {
        "cut" => Reply::close(),
        "low" => Reply::hang(),
        status => Reply::status(status.parse().unwrap()),
    })
    .await;
    let success = ("success", [0, 0, 0]);
    let offline = ("offline", [1, 0, 0]);
    let error = ("error", [0, 1, 0]);
    let mut cases = vec![
        ("cut".to_owned(), json!({}), offline),
        ("slow".to_owned(), json!({"timeout": "200ms"}), offline),
        ("own-500".to_owned(), json!({"offlineStatuses": [500]}), offline),
        ("own-503".to_owned(), json!({"offlineStatuses": [500]}), error),
        ("none-404".to_owned(), json!({"offlineStatuses": []}), error),
    ];
    let by_default: [(&[u16], _); 3] = [
        (&[200, 202, 204, 299], success),
        (&[404, 408, 429, 501, 502, 503, 504, 505], offline),
        (&[304, 400, 401, 410, 500, 506], error),
    ];
    for (statuses, expected) in by_default {
        cases.extend(statuses.iter().map(|status| (format!("status-{status}"), json!({}), expected)));
    }
    let hub =
        Hub::run(&Vec::from_iter(cases.iter().map(|(name, spec, _)| receiver.destination(name, spec.clone())))).await;

    hub.sender().post("x").await.accepted();
    eventually("each destination has had its result", async || {
        let metrics = hub.metrics().await;
        let has =
            |name, result| metrics.count("delivery_attempts_total", &[("destination", name), ("result", result)]) > 0;
        cases.iter().find(|(name, _, (result, _))| !has(name, result)).map_or(Ok(()), Err)
    })
    .await;
    hub.wait_for_status("each message is where its result puts it", |status| {
        status["destinations"].as_array().unwrap().iter().all(|entry| {
            let (.., (_, queues)) = cases.iter().find(|(name, ..)| entry["id"] == **name).unwrap();
            json!([entry["queued"], entry["retrying"], entry["deadLetters"]]) == json!(queues)
        })
    })
    .await;
}

#[tokio::test]
async fn a_blip_is_retried_after_short_growing_delays_without_waiting_for_a_probe() {
    let receiver = Receiver::answering(|request| Reply::status(if request.attempt() <= 4 { 503 } else { 200 })).await;
    let hub = Hub::run(&[receiver.destination("a", json!({"offlineRetry": "1h"}))]).await;

    let id = hub.sender().post("x").await.id();
    let requests = receiver.wait_for(5).await;
    assert!(requests.iter().zip(1..).all(|(request, attempt)| request.id() == id && request.attempt() == attempt));
    assert_apart(&requests[3], &requests[4], ms(100));
    assert_eq!(hub.wait_for_queues("a", [0, 0, 0]).await["state"], "Online");
}

#[tokio::test]
async fn an_offline_destination_gets_one_probe_per_interval_each_with_another_message() {
    let receiver = Receiver::answering(|_| Reply::status(503)).await;
    let hub = Hub::run(&[settings(json!({"offlineRetry": "700ms"})), receiver.destination("a", json!({}))]).await;

    post_numbers(&hub, 0..50).await;
    let status = hub.wait_for_state("a", "Offline").await;
    assert_eq!(status["lastFailure"]["result"], "offline");
    assert_eq!(status["lastFailure"]["status"], 503);
    hub.wait_for("a", "shows its next probe", |status| status["nextProbe"].is_string()).await;
    hub.wait_for_metric("destination_online", &[("destination", "a")], 0).await;

    receiver.clear();
    // A probe may arrive long after it has started. Holding one for a whole interval fixes when the next can start.
    let mut holds = [ms(700)].into_iter();
    receiver.answer(move |_| Reply::status(503).after(holds.next().unwrap_or_default()));
    let requests = receiver.wait_for(5).await;
    let (held, probes) = (&requests[0], &requests[1..5]);
    assert_apart(held, &probes[3], ms(700 + 1800));
    assert_eq!(probes.iter().map(|probe| probe.id()).collect::<BTreeSet<_>>().len(), 4);

    receiver.answer_status(200);
    receiver.wait_for_bodies(0..50).await;
    hub.wait_for_state("a", "Online").await;
    hub.wait_for_metric("destination_online", &[("destination", "a")], 1).await;
}

#[tokio::test]
async fn an_outage_of_ten_times_error_giveup_loses_nothing() {
    let receiver = Receiver::stopped();
    let timing = settings(json!({"offlineRetry": "100ms", "errorRetry": "50ms", "errorGiveup": "300ms"}));
    let hub = Hub::run(&[timing, receiver.destination("a", json!({}))]).await;

    post_numbers(&hub, 0..200).await;
    hub.wait_for_state("a", "Offline").await;
    hub.wait_for_queues("a", [200, 0, 0]).await;
    throughout(ms(3000), "all stay queued", async || hub.destination("a").await["queued"] == 200).await;

    receiver.up().await;
    receiver.wait_for_bodies(0..200).await;
    hub.wait_for_queues("a", [0, 0, 0]).await;
    assert_eq!(receiver.count(), 200);
}

#[tokio::test]
async fn an_error_brings_a_destination_back_too() {
    let receiver = Receiver::answering(|_| Reply::status(503)).await;
    let hub = Hub::run(&[receiver.destination("a", json!({"offlineRetry": "200ms"}))]).await;
    post_numbers(&hub, 0..10).await;
    hub.wait_for_state("a", "Offline").await;

    receiver.answer_status(400);
    hub.wait_for_queues("a", [0, 10, 0]).await;
    hub.wait_for_state("a", "Online").await;
}

#[tokio::test]
async fn a_new_url_gets_the_backlog_and_the_retries_at_once_and_a_new_destination_starts_from_now() {
    let old = Receiver::answering(|request| Reply::status(if request.body == "rejected" { 400 } else { 503 })).await;
    let new = Receiver::start().await;
    let added = Receiver::start().await;
    let never = settings(json!({"offlineRetry": "1h", "errorRetry": "1h"}));
    let hub = Hub::run(&[never.clone(), old.destination("a", json!({}))]).await;
    hub.sender().post("rejected").await.accepted();
    hub.wait_for_queues("a", [0, 1, 0]).await;
    let outage = Instant::now();
    post_numbers(&hub, 0..20).await;
    hub.wait_for_state("a", "Offline").await;
    assert!(outage.elapsed() >= ms(5000), "anything shorter is a blip");

    hub.apply(&[never, new.destination("a", json!({})), added.destination("b", json!({}))]).await;
    new.wait_for_bodies(0..20).await;
    new.wait_for_bodies(["rejected"]).await;

    hub.sender().post("after").await.accepted();
    added.wait_for(1).await;
    hub.wait_for_queues("b", [0, 0, 0]).await;
    assert_eq!(added.delivered(), ["after"]);
}

#[tokio::test]
async fn retry_after_pauses_a_destination_if_valid_and_up_to_max_ping_interval() {
    let receiver = Receiver::answering(|request| {
        let date = httpdate::fmt_http_date(SystemTime::now() + ms(4000));
        let value = match &request.target[1..] {
            _ if request.body == "second" || request.attempt() > 1 => return Reply::ok(),
            "seconds" => "3",
            "date" => &date,
            "negative" => "-1",
            "word" => "abc",
            _ => "99999999999999999999",
        };
        Reply::status(429).header("retry-after", value)
    })
    .await;
    // If a bad value were not ignored or capped, its message would wait for an hour and so would never arrive here.
    let cases =
        [("seconds", "1h", 3000), ("date", "1h", 2900), ("negative", "1h", 0), ("word", "1h", 0), ("huge", "4s", 4000)];
    let capped = |cap| json!({"offlineRetry": "1h", "dispatcher": {"maxPingInterval": cap}});
    let hub = Hub::run(&cases.map(|(name, cap, _)| receiver.destination(name, capped(cap)))).await;

    hub.sender().post("first").await.accepted();
    hub.wait_for_metric("delivery_attempts_total", &[("result", "offline")], 5).await;
    hub.sender().post("second").await.accepted();

    receiver.wait_for(15).await;
    for (name, _, pause) in cases {
        let requests = requests_to(&receiver, name);
        assert_eq!(requests.len(), 3, "{name}");
        assert_apart(&requests[0], &requests[1], ms(pause));
    }
}

#[tokio::test]
async fn a_message_that_is_offline_while_the_others_succeed_counts_as_an_error() {
    let receiver = Receiver::answering(|request| Reply::status(if request.body == "poison" { 503 } else { 200 })).await;
    let hub = Hub::run(&[receiver.destination("a", json!({"offlineRetry": "1h", "errorGiveup": 0}))]).await;

    hub.sender().post("poison").await.accepted();
    eventually("the message is given up", async || {
        post_numbers(&hub, 0..3).await;
        hub.destination("a").await["deadLetters"] == 1
    })
    .await;
    assert_eq!(hub.wait_for_queues("a", [0, 0, 1]).await["state"], "Online");
    assert!(receiver.requests_where(|request| request.body == "poison").len() >= 10);
}
