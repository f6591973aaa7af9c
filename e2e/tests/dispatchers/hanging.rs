//! One request that hangs does not pause its destination when the worker has to wind down.

use std::time::Duration;

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use waystation_e2e::{Hub, Receiver, Reply, Signal, eventually_within, merge, throughout};

use crate::keyed::{Load, Repeats, assert_in_order, message, ordered};
use crate::support::{A_WHILE, owner, restarts};

/// The longest pause that a wind-down may cause.
const MAX_PAUSE: Duration = Duration::from_secs(10);
const HANDLERS: usize = 4;

/// Starts a receiver that answers at once, except that the message with the key `hangs` waits for the gate.
async fn receiver_with(gate: &CancellationToken) -> Receiver {
    let held = Reply::ok().when(gate);
    Receiver::answering(move |request| if request.body == message("hangs", 0) { held.clone() } else { Reply::ok() })
        .await
}

fn patient(name: &str, receiver: &Receiver, spec: Value) -> Value {
    ordered(name, receiver, merge(json!({"timeout": "10m", "dispatcher": {"handlers": HANDLERS}}), spec))
}

/// Posts the message that hangs, and then starts a steady load.
async fn hang_one_and_load(hub: &Hub, receivers: &[&Receiver]) -> Load {
    hub.sender().post(message("hangs", 0)).await.accepted();
    for receiver in receivers {
        receiver.wait_for(1).await;
    }
    Load::start(&[hub.sender().clone()], 2)
}

/// Gives a wind-down time to begin, and then asserts that deliveries go on.
async fn assert_delivery_goes_on(receivers: &[&Receiver]) {
    throughout(A_WHILE, "the request hangs", async || receivers.iter().all(|receiver| receiver.in_flight() > 0)).await;
    for receiver in receivers {
        let before = receiver.successes();
        eventually_within(MAX_PAUSE - A_WHILE, "delivery goes on", async || receiver.successes() > before + 5).await;
    }
}

async fn assert_each_arrives_once_and_in_order(load: Load, receivers: &[&Receiver]) {
    let mut accepted = load.finish().await;
    accepted.push(message("hangs", 0));
    for receiver in receivers {
        receiver.wait_for_bodies(&accepted).await;
        assert_eq!(receiver.count(), accepted.len());
        assert_eq!(assert_in_order(receiver), Repeats::default());
        assert!(receiver.peak_concurrency() <= HANDLERS);
    }
}

#[tokio::test]
async fn a_rebalance_waits_for_a_request_that_hangs_and_the_destination_does_not() {
    let gate = CancellationToken::new();
    let receivers = [&receiver_with(&gate).await, &receiver_with(&gate).await];
    let mut hub = Hub::separate(&[patient("a", receivers[0], json!({})), patient("b", receivers[1], json!({}))]).await;
    let load = hang_one_and_load(&hub, &receivers).await;

    hub.add_dispatcher().await;
    assert_delivery_goes_on(&receivers).await;

    gate.cancel();
    hub.wait_for_status("each pod owns one destination", |status| {
        let owners = [0, 1].map(|index| status["destinations"][index]["owner"].as_str());
        owners.contains(&Some("dispatcher-0")) && owners.contains(&Some("dispatcher-1"))
    })
    .await;
    assert_each_arrives_once_and_in_order(load, &receivers).await;
}

#[tokio::test]
async fn a_stopping_pod_goes_on_delivering_while_it_waits_for_a_request_that_hangs() {
    let gate = CancellationToken::new();
    let receiver = receiver_with(&gate).await;
    let builder = Hub::builder().separate(1, 2).flags("dispatcher", &["--shutdown-timeout=10m"]);
    let mut hub = builder.start(&[patient("a", &receiver, json!({}))]).await;
    let load = hang_one_and_load(&hub, &[&receiver]).await;

    let leaving = owner(&mut hub, "a").await;
    hub.dispatchers[leaving].signal(Signal::SIGTERM);
    assert_delivery_goes_on(&[&receiver]).await;

    gate.cancel();
    assert!(hub.dispatchers[leaving].exited().await.success());
    assert_each_arrives_once_and_in_order(load, &[&receiver]).await;
}

#[tokio::test]
async fn a_recycle_renews_the_connections_without_waiting_for_a_request_that_hangs() {
    let gate = CancellationToken::new();
    let receiver = receiver_with(&gate).await;
    let hub = Hub::run(&[patient("a", &receiver, json!({"dispatcher": {"recycleCount": 3}}))]).await;
    let load = hang_one_and_load(&hub, &[&receiver]).await;

    assert_delivery_goes_on(&[&receiver]).await;
    assert!(restarts(&hub, "a", "recycled").await > 0 && receiver.connections() > 3);

    gate.cancel();
    assert_each_arrives_once_and_in_order(load, &[&receiver]).await;
}
