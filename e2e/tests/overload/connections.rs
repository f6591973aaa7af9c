//! The connections that a dispatcher has to receivers.

use std::time::Duration;

use serde_json::{Value, json};
use waystation_e2e::{Hub, Receiver, Reply, eventually, eventually_within, merge};

const HANDLERS: usize = 32;

async fn hub_with_limit(limit: usize, manifests: &[Value]) -> Hub {
    Hub::builder().separate(1, 1).env("WAYSTATION_MAX_DELIVERY_CONNECTIONS", limit.to_string()).start(manifests).await
}

/// This many destinations, which take what is posted to `/`.
fn crowd(receiver: &Receiver, count: usize, spec: Value) -> Vec<Value> {
    let spec = merge(json!({"include": [{"cel": "path == '/'"}]}), spec);
    (0..count).map(|number| receiver.destination(&format!("crowd-{number}"), spec.clone())).collect()
}

/// A crowd, and one destination that takes what is posted to `/single`.
fn crowd_and_single(crowd_receiver: &Receiver, count: usize, single: &Receiver) -> Vec<Value> {
    let mut manifests = crowd(crowd_receiver, count, json!({"timeout": "10m"}));
    manifests.push(single.destination("single", json!({"include": [{"cel": "path == '/single'"}]})));
    manifests
}

async fn post_to_single(hub: &Hub, count: usize) {
    for answer in futures::future::join_all((0..count).map(|_| hub.sender().post_to("/single", &[], "m"))).await {
        answer.accepted();
    }
}

async fn answering_after(millis: u64) -> Receiver {
    Receiver::answering(move |_| Reply::ok().after(Duration::from_millis(millis))).await
}

#[tokio::test]
async fn many_backlogs_that_resume_together_keep_to_the_limit() {
    let (destinations, limit) = (30, 120);
    let receiver = answering_after(100).await;
    let hub = hub_with_limit(limit, &crowd(&receiver, destinations, json!({"suspend": true}))).await;
    hub.sender().post_many(40, |number| number.to_string()).await;
    let files_before = hub.dispatchers[0].open_files();

    hub.write(&crowd(&receiver, destinations, json!({}))).await;

    // Each destination may have its first connection even when the limit is reached.
    let most = limit + destinations;
    eventually("the backlogs are delivered", async || {
        let opened = hub.dispatchers[0].open_files().saturating_sub(files_before);
        assert!(opened <= most, "{opened} connections");
        receiver.successes() >= destinations * 40
    })
    .await;
    assert!(receiver.peak_concurrency() <= most, "{} requests at once", receiver.peak_concurrency());
    assert_eq!(receiver.count(), destinations * 40);
    assert!((1..=most as u64).contains(&hub.metrics().await.count("delivery_connections", &[])));
}

#[tokio::test]
async fn receivers_that_hang_leave_a_healthy_one_its_share() {
    let hanging = Receiver::answering(|_| Reply::hang()).await;
    let healthy = answering_after(200).await;
    // Each of the ten destinations is sure of four connections.
    let hub = hub_with_limit(80, &crowd_and_single(&hanging, 9, &healthy)).await;
    // A destination has its share only once its worker runs, which may be after it is ready.
    hub.wait_for_metric("destination_online", &[], 10).await;
    hub.sender().post_many(HANDLERS, |number| number.to_string()).await;
    hanging.wait_for(9 * 4 + 30).await;

    post_to_single(&hub, 20).await;

    healthy.wait_for(20).await;
    assert!(healthy.peak_concurrency() >= 4, "{} requests at once", healthy.peak_concurrency());
    assert!(hanging.in_flight() <= 80, "{} requests hang", hanging.in_flight());
}

#[tokio::test]
async fn idle_connections_give_way_to_a_busy_destination_which_then_keeps_its_own() {
    let others = answering_after(300).await;
    let busy = answering_after(300).await;
    let hub = hub_with_limit(200, &crowd_and_single(&others, 9, &busy)).await;
    let files_before = hub.dispatchers[0].open_files();
    hub.sender().post_many(HANDLERS, |number| number.to_string()).await;
    others.wait_for(9 * HANDLERS).await;

    // What stays is at most their shares, and half of the hundred that are lent.
    let are_closed = async || hub.dispatchers[0].open_files() <= files_before + 9 * 10 + 50;
    eventually_within(Duration::from_secs(30), "idle connections are closed", are_closed).await;
    post_to_single(&hub, HANDLERS * 12).await;

    busy.wait_for(HANDLERS * 12).await;
    assert_eq!(busy.peak_concurrency(), HANDLERS);
    assert!(busy.connections() < HANDLERS * 3, "{} connections", busy.connections());
}

#[tokio::test]
async fn waiting_for_a_connection_is_no_part_of_an_attempt() {
    // Each answer takes a small part of the timeout, and the last message waits for longer than all of it.
    let receiver = answering_after(100).await;
    let hub = hub_with_limit(1, &crowd(&receiver, 1, json!({"timeout": "2500ms"}))).await;

    hub.sender().post_many(HANDLERS, |number| number.to_string()).await;

    hub.wait_for_metric("delivery_attempts_total", &[("result", "success")], HANDLERS as u64).await;
    assert_eq!((receiver.count(), receiver.peak_concurrency()), (HANDLERS, 1));
    assert_eq!(hub.metrics().await.count("delivery_duration_seconds_bucket", &[("le", "2.5")]), HANDLERS as u64);
}
