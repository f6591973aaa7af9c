//! What every service does: health, metrics, logs, shutdown, and life without NATS.

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use waystation_e2e::{Hub, Nats, Receiver, Reply, Service, Signal, eventually, throughout};

use crate::support::{ms, post_numbers};

async fn wait_for_probe(service: &Service, path: &str, status: u16) {
    let what = format!("{path} of {} is {status}", service.name());
    eventually(&what, async || service.probe(path).await == Some(status)).await;
}

#[tokio::test]
async fn every_service_has_probes_metrics_and_json_logs_and_stops_cleanly() {
    let receiver = Receiver::start().await;
    let hub = Hub::builder().separate(1, 1).flags("dispatcher", &["--delivery-log"]);
    let mut hub = hub.start(&[receiver.destination("a", json!({}))]).await;
    let id = hub.sender().post_with(&[("idempotency-key", "order-7")], "x").await.id();

    let destination = ("destination", "a");
    hub.wait_for_metric("delivery_attempts_total", &[destination, ("result", "success")], 1).await;
    hub.wait_for_metric("delivery_duration_seconds_count", &[destination, ("result", "success")], 1).await;
    hub.wait_for_metric("delivery_lag_seconds_count", &[destination], 1).await;
    hub.wait_for_metric("ingest_duration_seconds_count", &[("result", "accepted")], 1).await;
    hub.wait_for_metric("queue_messages", &[destination, ("queue", "queue")], 0).await;
    assert!(hub.operators[0].metrics().await.count("reconciles_total", &[("result", "success")]) > 0);

    for service in hub.services_mut() {
        assert_eq!(service.probe("/healthz").await, Some(200));
        assert_eq!(service.probe("/readyz").await, Some(200));
        assert!(service.metrics().await.count("process_resident_memory_bytes", &[]) > 0);
        assert!(service.stop().await.success(), "{}", service.name());
        assert!(!service.log().is_empty());
        for line in service.log().lines() {
            assert!(serde_json::from_str::<Value>(line).is_ok_and(|entry| entry["level"].is_string()), "{line}");
        }
    }
    let log = hub.dispatchers[0].log();
    assert!(log.lines().any(|line| line.contains(&id) && line.contains("order-7")), "{log}");
}

#[tokio::test]
async fn without_nats_ingest_refuses_and_every_service_rides_out_its_restart() {
    let receiver = Receiver::stopped();
    let destination = receiver.destination("a", json!({"offlineRetry": "200ms"}));
    let mut hub = Hub::separate(std::slice::from_ref(&destination)).await;

    for (round, signal) in [Signal::SIGTERM, Signal::SIGKILL].into_iter().enumerate() {
        let numbers = round * 50..round * 50 + 50;
        receiver.down().await;
        post_numbers(&hub, numbers.clone()).await;
        hub.nats().nodes[0].signal(signal);
        hub.nats().nodes[0].exited().await;

        let answer = hub.sender().post("not stored").await;
        answer.refused(503);
        assert!(answer.header("retry-after").unwrap().parse::<u32>().is_ok());
        for service in hub.services() {
            wait_for_probe(service, "/readyz", 503).await;
            assert_eq!(service.probe("/healthz").await, Some(200));
        }

        hub.nats().nodes[0].restart();
        receiver.up().await;
        for service in hub.services_mut() {
            service.ready().await;
        }
        receiver.wait_for_bodies(numbers).await;
    }
    hub.apply(&[destination, receiver.destination("b", json!({}))]).await;
    assert_eq!(receiver.destinations_of(&hub.sender().post("after").await).await.len(), 2);
}

#[tokio::test]
async fn services_that_start_before_nats_wait_for_it() {
    let receiver = Receiver::start().await;
    let mut hub = Hub::separate(&[receiver.destination("a", json!({}))]).await;
    for service in hub.services_mut() {
        service.stop().await;
    }
    hub.nats().nodes[0].stop().await;

    for service in hub.services_mut() {
        service.restart();
    }
    for service in hub.services() {
        wait_for_probe(service, "/healthz", 200).await;
        assert_eq!(service.probe("/readyz").await, Some(503));
    }
    assert!(hub.dispatchers[0].stop().await.success(), "waiting for NATS does not stand in the way of stopping");
    hub.dispatchers[0].restart();

    hub.nats().nodes[0].restart();
    for service in hub.services_mut() {
        service.ready().await;
    }
    hub.sender().post("x").await.accepted();
    receiver.wait_for_bodies(["x"]).await;
}

#[tokio::test]
async fn replicated_queues_survive_the_loss_of_their_leader() {
    let receiver = Receiver::stopped();
    let hub = Hub::builder().separate(1, 1).nats(Nats::cluster().await);
    let mut hub = hub.start(&[receiver.destination("a", json!({"offlineRetry": "200ms"}))]).await;
    post_numbers(&hub, 0..100).await;

    let queue = hub.jetstream().await.stream("a", "queue").await.unwrap();
    assert_eq!(queue["config"]["num_replicas"], 3);
    let leader = hub.nats().node_named(queue["cluster"]["leader"].as_str().unwrap()).unwrap();
    hub.nats().nodes[leader].kill();

    post_numbers(&hub, 100..120).await;
    receiver.up().await;
    receiver.wait_for_bodies(0..120).await;
}

#[tokio::test]
async fn messages_flow_while_the_operator_is_down() {
    let receiver = Receiver::start().await;
    let mut hub = Hub::separate(&[receiver.destination("a", json!({}))]).await;
    hub.operators[0].kill();
    for service in hub.ingests.iter_mut().chain(&mut hub.dispatchers) {
        assert!(service.stop().await.success());
        service.restart();
        service.ready().await;
    }
    post_numbers(&hub, 0..10).await;
    receiver.wait_for_bodies(0..10).await;
}

#[tokio::test]
async fn a_stopping_ingest_finishes_the_request_that_it_is_reading() {
    let receiver = Receiver::start().await;
    let mut hub = Hub::separate(&[receiver.destination("a", json!({}))]).await;
    let _idle = hub.sender().connect().await;
    let mut connection = hub.sender().connect().await;
    connection.write("POST / HTTP/1.1\r\nHost: hub\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n").await;
    assert_eq!(connection.answer().await.unwrap().status, 100);

    hub.ingests[0].signal(Signal::SIGTERM);
    eventually("it is not ready", async || hub.ingests[0].probe("/readyz").await != Some(200)).await;
    connection.write("last").await;
    connection.answer().await.unwrap().accepted();
    assert!(hub.ingests[0].exited().await.success());
    receiver.wait_for_bodies(["last"]).await;
}

#[tokio::test]
async fn during_the_shutdown_delay_ingest_is_not_ready_and_still_serves() {
    let receiver = Receiver::start().await;
    let hub = Hub::builder().separate(1, 1).flags("ingest", &["--shutdown-delay=10m"]);
    let mut hub = hub.start(&[receiver.destination("a", json!({}))]).await;

    hub.ingests[0].signal(Signal::SIGTERM);
    wait_for_probe(&hub.ingests[0], "/readyz", 503).await;
    let answer = hub.sender().post("late").await;
    answer.accepted();
    assert_eq!(answer.header("connection"), Some("close"));
    receiver.wait_for_bodies(["late"]).await;
}

#[tokio::test]
async fn a_stopping_dispatcher_finishes_its_requests_so_nothing_is_sent_twice() {
    let gate = CancellationToken::new();
    let held = Reply::ok().when(&gate);
    let receiver = Receiver::answering(move |_| held.clone()).await;
    let mut hub = Hub::separate(&[receiver.destination("a", json!({"dispatcher": {"handlers": 4}}))]).await;
    post_numbers(&hub, 0..40).await;
    receiver.wait_for(4).await;

    hub.dispatchers[0].signal(Signal::SIGTERM);
    throughout(ms(500), "it waits for its requests", async || receiver.in_flight() == 4).await;
    gate.cancel();
    assert!(hub.dispatchers[0].exited().await.success());

    hub.dispatchers[0].restart();
    receiver.wait_for_bodies(0..40).await;
    hub.wait_for_queues("a", [0, 0, 0]).await;
    assert_eq!(receiver.count(), 40);
}
