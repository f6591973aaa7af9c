//! Time spans, ids, overrides and bad edits, in a running hub.

use serde_json::json;
use waystation_e2e::{Hub, Receiver, Reply, eventually, settings, to_yaml};

use crate::support::{assert_apart, assert_mentions, ms, requests_to, routed};

#[tokio::test]
async fn every_form_of_time_span_means_what_it_says() {
    let receiver = Receiver::answering(|request| Reply::status(if request.attempt() == 1 { 500 } else { 200 })).await;
    let short =
        [json!(1.5), json!("1.5"), json!("00:00:01.500"), json!("0.00:00:01.5"), json!("1500ms"), json!("1s500ms")];
    let long =
        [json!(86400), json!("24:00"), json!("1.00:00"), json!("36:00"), json!("0:01"), json!("1h30m"), json!("7d")];
    let mut manifests = vec![settings(json!({}))];
    for (kind, spans) in [("short", &short[..]), ("long", &long[..])] {
        let named = |(index, span)| receiver.destination(&format!("{kind}-{index}"), json!({"errorRetry": span}));
        manifests.extend(spans.iter().enumerate().map(named));
    }
    let hub = Hub::run(&manifests).await;

    hub.sender().post("x").await.accepted();
    eventually("the short ones are retried", async || receiver.successes() >= short.len()).await;
    for index in 0..short.len() {
        let requests = requests_to(&receiver, &format!("short-{index}"));
        assert_apart(&requests[0], &requests[1], ms(1500));
    }
    for index in 0..long.len() {
        hub.wait_for_queues(&format!("long-{index}"), [0, 1, 0]).await;
    }
}

#[tokio::test]
async fn a_zero_interval_acts_as_50_ms_and_the_longest_span_does_not_overflow() {
    const MAX_SPAN: &str = "10675199.02:48:05.477";
    let receiver =
        Receiver::answering(|request| Reply::status(if request.target == "/offline" { 503 } else { 500 })).await;
    let all_longest = json!({"errorGiveup": MAX_SPAN, "deadLetterRetention": MAX_SPAN, "offlineRetry": MAX_SPAN});
    let hub = Hub::run(&[
        settings(all_longest),
        receiver.destination("eager", json!({"errorRetry": 0})),
        receiver.destination("patient", json!({"errorRetry": MAX_SPAN, "timeout": MAX_SPAN})),
        receiver.destination("offline", json!({})),
        receiver.destination("dead", json!({"errorGiveup": 0})),
    ])
    .await;

    hub.sender().post("x").await.accepted();
    hub.wait_for_state("offline", "Offline").await;
    eventually("there are 20 retries", async || requests_to(&receiver, "eager").len() > 20).await;
    let eager = requests_to(&receiver, "eager");
    assert_apart(&eager[0], &eager[20], ms(980));
    hub.wait_for_queues("patient", [0, 1, 0]).await;
    hub.wait_for_queues("dead", [0, 0, 1]).await;
    assert_eq!(requests_to(&receiver, "patient").len(), 1);
    assert_eq!(hub.metrics().await.count("worker_restarts_total", &[]), 0);
}

#[tokio::test]
async fn any_valid_id_has_its_own_queues_and_is_shown_as_written() {
    let longest = "x".repeat(127);
    let widest = format!("{}x", "界".repeat(80));
    let ids = ["Billing EU", "Billing.EU", "billing-eu", "请求", "*.>", "a/\"b\"\\", &longest, &widest];
    let receiver = Receiver::answering(|_| Reply::status(400)).await;
    let named = |(index, id)| receiver.destination(&format!("d{index}"), json!({"id": id}));
    let hub = Hub::run(&Vec::from_iter(ids.iter().enumerate().map(named))).await;

    assert_eq!(receiver.destinations_of(&hub.sender().post("x").await).await.len(), ids.len());
    for id in ids {
        hub.wait_for_queues(id, [0, 1, 0]).await;
        hub.wait_for_metric("delivery_attempts_total", &[("destination", id), ("result", "error")], 1).await;
    }
    assert_mentions(&hub.logs(), &["Billing EU", "请求"]);
}

#[tokio::test]
async fn the_holder_of_an_id_keeps_it_against_a_newcomer_in_another_letter_case() {
    let receiver = Receiver::start().await;
    let holder = receiver.destination("the-holder", json!({"id": "Zürich"}));
    let hub = Hub::run(std::slice::from_ref(&holder)).await;

    hub.write(&[receiver.destination("a-newcomer", json!({"id": "ZÜRICH"})), holder]).await;
    hub.wait_for_status("the clash is reported", |status| status.to_string().contains("DuplicateId")).await;
    assert_eq!(routed(&receiver, hub.sender().post("x").await).await, "the-holder");
}

#[tokio::test]
async fn after_a_bad_edit_the_last_good_spec_keeps_running_and_other_edits_apply() {
    let receiver = Receiver::start().await;
    let filtered = |cel| receiver.destination("a", json!({"include": [{"cel": cel}]}));
    let other = receiver.destination("b", json!({}));
    let hub = Hub::run(&[settings(json!({"discardEmptyMessages": false})), filtered("path == '/a'")]).await;

    hub.write(&[settings(json!({"errorRetry": "soon"})), filtered("path == "), other.clone()]).await;
    let status = hub.wait_for("a", "is invalid", |status| status["reason"] == "InvalidSpec").await;
    assert_mentions(status["message"].as_str().unwrap(), &["include[0].cel"]);
    hub.wait_for_status("the settings are reported", |status| status["problems"].to_string().contains("errorRetry"))
        .await;
    hub.wait_until_ready(std::slice::from_ref(&other)).await;
    assert_eq!(routed(&receiver, hub.sender().post_to("/a", &[], "").await).await, "a b");
    assert_eq!(routed(&receiver, hub.sender().post_to("/b", &[], "x").await).await, "b");

    hub.apply(&[filtered("path == '/b'"), other]).await;
    assert_eq!(routed(&receiver, hub.sender().post_to("/b", &[], "x").await).await, "a b");
    hub.wait_for_status("there are no problems", |status| status["problems"] == json!([])).await;
}

#[tokio::test]
async fn a_file_that_no_longer_parses_removes_nothing() {
    let receiver = Receiver::start().await;
    let manifests =
        [settings(json!({})), receiver.destination("a", json!({"deletionPolicy": "Purge", "suspend": true}))];
    let hub = Hub::run(&manifests).await;
    hub.sender().post("before").await.accepted();

    hub.write_text(&to_yaml(&manifests).replace("suspend: true", "suspend: [true"));
    hub.wait_for_status("the file is reported", |status| status["problems"].to_string().contains("hub.yaml")).await;
    assert_eq!(hub.sender().post("during").await.accepted()["destinations"], 1);

    hub.apply(&[receiver.destination("a", json!({}))]).await;
    receiver.wait_for_bodies(["before", "during"]).await;
}

#[tokio::test]
async fn a_destination_overrides_the_settings_field_by_field() {
    let receiver = Receiver::answering(|_| Reply::status(500)).await;
    let hub = Hub::run(&[
        settings(
            json!({"errorRetry": "100ms", "errorGiveup": "300ms", "storage": {"queue": "2Mi", "deadLetters": "3Mi"}}),
        ),
        receiver.destination("inherits", json!({})),
        receiver.destination("overrides", json!({"errorGiveup": "1h", "storage": {"queue": "5Mi"}})),
    ])
    .await;

    hub.sender().post("x").await.accepted();
    hub.wait_for_queues("inherits", [0, 0, 1]).await;
    eventually("the other goes on retrying", async || requests_to(&receiver, "overrides").len() > 10).await;
    hub.wait_for_queues("overrides", [0, 1, 0]).await;
    for (id, queue, mebibytes) in [("inherits", "queue", 2), ("overrides", "queue", 5), ("inherits", "dead", 3)] {
        hub.wait_for_metric("queue_capacity_bytes", &[("destination", id), ("queue", queue)], mebibytes << 20).await;
    }
    // Empty dead letters have no series for their capacity.
    assert_eq!(hub.destination("overrides").await["queues"]["dead"]["capacityBytes"], 3 << 20);
}

#[tokio::test]
async fn an_idle_destination_has_twelve_series_and_its_first_message_starts_its_counters_at_zero() {
    let receiver = Receiver::start().await;
    let only = |id: &str| receiver.destination(id, json!({"include": [{"cel": format!("path == '/{id}'")}]}));
    let hub = Hub::separate(&[only("idle"), only("busy")]).await;
    hub.sender().post_to("/busy", &[], "m").await.accepted();
    hub.wait_for_metric("delivery_attempts_total", &[("destination", "busy"), ("result", "success")], 1).await;

    eventually("the idle one has all its gauges, and nothing else", async || {
        let series = hub.metrics().await.text.matches("destination=\"idle\"").count();
        if series == 12 { Ok(()) } else { Err(series) }
    })
    .await;
    let busy = [("destination", "busy"), ("reason", "gave_up")];
    assert_eq!(hub.ingests[0].metrics().await.get("dropped_messages_total", &busy), Some(0.0));
    for counter in ["dropped_messages_total", "dead_letters_total"] {
        assert_eq!(hub.dispatchers[0].metrics().await.get(counter, &busy), Some(0.0));
    }
}
