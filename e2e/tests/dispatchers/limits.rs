//! Limits that hold for the whole hub, and the way back from an outage.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;
use waystation_e2e::{Hub, PATIENCE, Received, Receiver, Reply, eventually, eventually_within};

use crate::keyed::Load;
use crate::support::{assert_spaced, millis, post_numbers, to};

const ANSWER_TIME: Duration = millis(300);

/// Counts the requests in each of the first two rounds after an outage. A round lasts as long as one answer takes.
fn first_two_rounds(requests: &[Received]) -> (usize, usize) {
    let answered: Vec<&Received> = requests.iter().filter(|request| request.succeeded()).collect();
    let within = |span| answered.iter().filter(|request| request.at < answered[0].at + span).count();
    (within(ANSWER_TIME), within(ANSWER_TIME * 2) - within(ANSWER_TIME))
}

#[tokio::test]
async fn a_revived_destination_gets_one_probe_a_ramp_and_its_limits_from_three_dispatchers() {
    let receiver = Receiver::answering(|_| Reply::status(503)).await;
    let limited = |rate: u32| {
        [to("billing", &receiver, json!({"rateLimit": rate, "offlineRetry": "1s", "dispatcher": {"handlers": 5}}))]
    };
    let hub = Hub::builder().separate(1, 3).start(&limited(50)).await;
    post_numbers(&hub, 10_000).await;
    hub.wait_for_state("billing", "Offline").await;

    receiver.clear();
    let probes = receiver.wait_for(5).await;
    assert_spaced(&probes, Duration::from_secs(1));
    assert_eq!(probes.iter().map(Received::id).collect::<BTreeSet<_>>().len(), probes.len());

    // Slow answers leave `handlers` as the limit that binds.
    receiver.answer(|_| Reply::ok().after(ANSWER_TIME));
    let (probe, next) = first_two_rounds(&receiver.wait_for(45).await);
    assert!(probe == 1 && next < 5, "{probe} probes, and then {next} requests at once");
    assert_eq!(receiver.peak_concurrency(), 5);

    receiver.answer_status(200);
    let requests = receiver.wait_for(300).await;
    // A tenth of a second's burst, and requests that were already in flight, may crowd into a window.
    let crowded = requests.windows(2 * 50 + 5 + 5 + 1).map(|run| run[run.len() - 1].at - run[0].at).min();
    assert!(crowded >= Some(Duration::from_secs(2)), "over 110 requests came within {crowded:?}");

    hub.apply(&limited(1_000_000)).await;
    eventually_within(PATIENCE * 4, "the backlog is drained", async || receiver.successes() >= 10_000).await;
    receiver.wait_for_bodies(0..10_000).await;
    assert_eq!(receiver.peak_concurrency(), 5);
}

#[tokio::test]
async fn concurrency_ramps_up_to_handlers_after_an_outage() {
    let receiver = Receiver::stopped();
    let hub = Hub::run(&[to("billing", &receiver, json!({"offlineRetry": "500ms"}))]).await;
    post_numbers(&hub, 1000).await;
    hub.wait_for_state("billing", "Offline").await;

    receiver.answer(|_| Reply::ok().after(ANSWER_TIME));
    receiver.up().await;

    eventually("every handler is at work", async || receiver.peak_concurrency() == 32).await;
    let (probe, next) = first_two_rounds(&receiver.requests());
    assert!(probe == 1 && next <= 8, "{probe} probes, and then {next} requests at once");
}

async fn choking_on_poison() -> Receiver {
    Receiver::answering(|request| Reply::status(if request.body == "poison" { 503 } else { 200 })).await
}

#[tokio::test]
async fn a_message_that_is_always_offline_while_others_succeed_counts_as_an_error() {
    let receiver = choking_on_poison().await;
    let hub = Hub::run(&[to("billing", &receiver, json!({}))]).await;
    let load = Load::start(&[hub.sender().clone()], 2);

    hub.sender().post("poison").await.accepted();

    hub.wait_for("billing", "has moved it to the retry queue", |status| {
        assert_ne!(status["state"], "Offline");
        status["retrying"] == 1
    })
    .await;
    assert_eq!(receiver.requests_where(|request| request.body == "poison").len(), 10);
    receiver.wait_for_bodies(load.finish().await).await;
}

#[tokio::test]
async fn a_message_that_always_fails_cannot_keep_a_healthy_destination_offline() {
    let receiver = choking_on_poison().await;
    let spec = json!({"offlineRetry": "300ms", "dispatcher": {"handlers": 1, "dispatchListMultiplier": 2}});
    let hub = Hub::run(&[to("billing", &receiver, spec)]).await;
    hub.sender().post("poison").await.accepted();
    hub.wait_for_state("billing", "Offline").await;

    post_numbers(&hub, 50).await;

    receiver.wait_for_bodies(0..50).await;
}
