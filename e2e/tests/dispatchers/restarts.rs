//! The parameters that rebuild a worker.

use std::collections::BTreeMap;

use serde_json::json;
use tokio_util::sync::CancellationToken;
use waystation_e2e::{Hub, Receiver, Reply, eventually, settings, throughout};

use crate::support::{A_WHILE, ENDLESS_LEASE, post_numbers, restarts, to};

fn most_requests_on_a_connection(receiver: &Receiver) -> usize {
    let mut counts = BTreeMap::<usize, usize>::new();
    for request in receiver.requests() {
        *counts.entry(request.connection).or_default() += 1;
    }
    counts.into_values().max().unwrap_or(0)
}

#[tokio::test]
async fn recycle_count_rebuilds_the_worker_and_its_connections_with_no_duplicate() {
    let receiver = Receiver::start().await;
    let recycling =
        |count: u32| [to("billing", &receiver, json!({"dispatcher": {"handlers": 1, "recycleCount": count}}))];
    let hub = Hub::run(&recycling(0)).await;
    post_numbers(&hub, 30).await;
    receiver.wait_for_bodies(0..30).await;
    assert!(most_requests_on_a_connection(&receiver) > 5);
    assert_eq!(restarts(&hub, "billing", "recycled").await, 0);

    hub.apply(&recycling(5)).await;
    receiver.clear();
    post_numbers(&hub, 30).await;

    receiver.wait_for_bodies(0..30).await;
    hub.wait_for_queues("billing", [0, 0, 0]).await;
    assert_eq!(receiver.count(), 30);
    assert_eq!(most_requests_on_a_connection(&receiver), 5);
    assert!((5..=7).contains(&restarts(&hub, "billing", "recycled").await));
}

#[tokio::test]
async fn internal_failures_rebuild_the_worker_unless_any_number_is_allowed() {
    let strict = Receiver::start().await;
    let lenient = Receiver::start().await;
    let allowing = |count: u32| json!({"errorRetry": "200ms", "dispatcher": {"allowedConsecutiveFailures": count}});
    let mut hub = Hub::separate(&[to("strict", &strict, allowing(1)), to("lenient", &lenient, allowing(0))]).await;
    let jetstream = hub.jetstream().await;
    hub.sender().post("first").await.accepted();
    tokio::join!(strict.wait_for(1), lenient.wait_for(1));

    // With no operator to repair them, a rejected message has no retry queue to move to.
    hub.main().stop().await;
    for (id, receiver) in [("strict", &strict), ("lenient", &lenient)] {
        receiver.answer_status(500);
        jetstream.api(&format!("STREAM.DELETE.{}", jetstream.stream_name(id, "retry").await), json!(null)).await;
    }
    post_numbers(&hub, 5).await;

    eventually("the strict worker is rebuilt", async || restarts(&hub, "strict", "failures").await > 0).await;
    throughout(A_WHILE * 2, "the lenient one is not", async || restarts(&hub, "lenient", "failures").await == 0).await;
    let log = hub.dispatchers[0].log();
    assert!(log.lines().any(|line| line.contains("strict") && line.contains("failures")), "{log}");

    strict.answer_status(200);
    lenient.answer_status(200);
    hub.main().restart();
    tokio::join!(strict.wait_for_bodies(0..5), lenient.wait_for_bodies(0..5));
}

#[tokio::test]
async fn a_destinations_answers_are_not_internal_failures() {
    let mut replies = [Reply::status(500), Reply::status(503), Reply::close()].into_iter().cycle();
    let receiver = Receiver::answering(move |_| replies.next().unwrap()).await;
    let spec = json!({"errorRetry": "50ms", "offlineRetry": "50ms", "dispatcher": {"allowedConsecutiveFailures": 1}});
    let hub = Hub::run(&[to("billing", &receiver, spec)]).await;

    post_numbers(&hub, 10).await;
    receiver.wait_for(60).await;

    assert_eq!(hub.metrics().await.count("worker_restarts_total", &[("destination", "billing")]), 0);
}

#[tokio::test]
async fn a_worker_with_work_due_and_nothing_running_restarts_after_its_stall_timeout() {
    let gate = CancellationToken::new();
    let hasty = Receiver::start().await;
    let patient = Receiver::start().await;
    for receiver in [&hasty, &patient] {
        let held = Reply::ok().when(&gate);
        receiver.answer(move |_| held.clone());
    }
    let tuning = json!({"restartPeriod": ENDLESS_LEASE, "handlers": 2, "allowedConsecutiveFailures": 0});
    let manifests = [
        settings(json!({"dispatcher": tuning})),
        to("hasty", &hasty, json!({"dispatcher": {"stallTimeout": "1s", "scanInterval": "500ms"}})),
        to("patient", &patient, json!({"dispatcher": {"stallTimeout": "1h", "scanInterval": "500ms"}})),
    ];
    let hub = Hub::builder().separate(1, 1).links().start(&manifests).await;
    post_numbers(&hub, 100).await;
    tokio::join!(hasty.wait_for(1), patient.wait_for(1));
    // On a busy machine the first request can take longer to start than the stall timeout.
    let stalls = async || restarts(&hub, "hasty", "stalled").await;
    let at_first = stalls().await;
    throughout(A_WHILE, "a running request is no stall", async || stalls().await == at_first).await;

    hub.dispatchers[0].stall_links();
    gate.cancel();

    eventually("the hasty worker restarts", async || stalls().await > at_first).await;
    assert_eq!(restarts(&hub, "patient", "stalled").await, 0);
    hub.dispatchers[0].restore_links();
    tokio::join!(hasty.wait_for_bodies(0..100), patient.wait_for_bodies(0..100));
}

#[tokio::test]
async fn a_worker_that_is_idle_offline_or_suspended_has_not_stalled() {
    let idle = Receiver::start().await;
    let down = Receiver::stopped();
    let hub = Hub::run(&[
        settings(json!({"dispatcher": {"stallTimeout": "2s", "scanInterval": "200ms"}})),
        to("idle", &idle, json!({})),
        to("offline", &down, json!({"offlineRetry": "1h"})),
        to("suspended", &idle, json!({"suspend": true})),
    ])
    .await;
    post_numbers(&hub, 5).await;
    hub.wait_for_state("offline", "Offline").await;

    throughout(A_WHILE * 2, "no worker restarts", async || {
        hub.metrics().await.count("worker_restarts_total", &[("reason", "stalled")]) == 0
    })
    .await;
}
