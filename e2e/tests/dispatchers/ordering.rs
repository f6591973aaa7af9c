//! One at a time within a key, and in parallel between keys.

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use waystation_e2e::{Hub, Receiver, Reply, Sender, Service, settings, throughout};

use crate::keyed::{Load, Repeats, assert_in_order, messages, ordered, post_in_order, progress};
use crate::support::{A_WHILE, millis, to};

/// Posts these messages, each with its headers, to a receiver that holds its answers. Asserts which are started.
async fn assert_started(ordering: Value, posts: &[(&str, &[(&str, &str)])], started: &[&str]) {
    let gate = CancellationToken::new();
    let held = Reply::ok().when(&gate);
    let receiver = Receiver::answering(move |_| held.clone()).await;
    let hub = Hub::run(&[to("ledger", &receiver, json!({"ordering": ordering}))]).await;
    for (body, headers) in posts {
        hub.sender().post_with(headers, body.to_string()).await.accepted();
    }

    receiver.wait_for(started.len()).await;
    throughout(A_WHILE, "the rest wait their turn", async || receiver.count() == started.len()).await;
    let mut seen = receiver.delivered();
    seen.sort();
    assert_eq!(seen, started);

    gate.cancel();
    receiver.wait_for_bodies(posts.iter().map(|(body, _)| body)).await;
}

#[tokio::test]
async fn keys_run_in_parallel_one_message_each_and_a_missing_value_is_the_empty_key() {
    let a = [("X-Account", "a")];
    let b = [("X-Account", "b")];
    let empty = [("X-Account", "")];
    let posts = [("a1", &a[..]), ("a2", &a), ("b1", &b), ("none1", &[]), ("b2", &b), ("none2", &empty)];
    assert_started(json!({"key": [{"header": "X-Account"}]}), &posts, &["a1", "b1", "none1"]).await;
}

#[tokio::test]
async fn a_key_of_several_fields_tells_their_values_apart() {
    let ids = |company, application| [("X-RI-CID", company), ("X-RI-AID", application)];
    let first = ids("ab", "c");
    let shifted = ids("a", "bc");
    let other = ids("ab", "d");
    let posts = [("1", &first[..]), ("2", &shifted), ("3", &other), ("4", &first)];
    assert_started(json!({"key": [{"field": "company"}, {"field": "application"}]}), &posts, &["1", "2", "3"]).await;
}

#[tokio::test]
async fn without_a_key_the_destination_is_one_lane() {
    assert_started(json!({}), &[("1", &[("X-Account", "a")]), ("2", &[("X-Account", "b")]), ("3", &[])], &["1"]).await;
}

#[tokio::test]
async fn order_holds_through_rejections_and_blips() {
    let mut dice = fastrand::Rng::with_seed(6);
    let receiver = Receiver::answering(move |_| match dice.u8(..20) {
        0 | 1 => Reply::status(500),
        2 => Reply::status(503),
        3 => Reply::close(),
        _ => Reply::ok().after(millis(dice.u64(..5))),
    })
    .await;
    let spec = json!({"errorBackoff": ["50ms", "80ms"], "errorRetry": "120ms", "offlineRetry": "200ms"});
    let hub = Hub::run(&[ordered("ledger", &receiver, spec)]).await;

    let load = Load::start(&[hub.sender().clone()], 10);
    progress(&receiver, 600).await;

    receiver.wait_for_bodies(load.finish().await).await;
    let status = hub.wait_for_queues("ledger", [0, 0, 0]).await;
    assert_eq!(assert_in_order(&receiver), Repeats::default(), "{status}");
}

#[tokio::test]
async fn order_holds_through_an_outage_and_its_probes() {
    let receiver = Receiver::answering(|_| Reply::status(503)).await;
    let hub = Hub::run(&[ordered("ledger", &receiver, json!({"offlineRetry": "100ms"}))]).await;
    for key in ["a", "b", "c"] {
        post_in_order(hub.sender(), key, 0..40).await;
    }
    hub.wait_for_state("ledger", "Offline").await;
    receiver.wait_for(receiver.count() + 8).await;

    receiver.answer_status(200);

    receiver.wait_for_bodies(["a", "b", "c"].into_iter().flat_map(|key| messages(key, 0..40))).await;
    assert_eq!(assert_in_order(&receiver), Repeats::default());
}

#[tokio::test]
async fn order_holds_with_no_repeat_while_dispatchers_are_added_and_removed() {
    let receivers = [Receiver::start().await, Receiver::start().await, Receiver::start().await];
    let manifests: Vec<Value> = (0..3).map(|n| ordered(&format!("d{n}"), &receivers[n], json!({}))).collect();
    let mut hub = Hub::separate(&manifests).await;
    let load = Load::start(&[hub.sender().clone()], 4);

    for leaving in 0..2 {
        hub.add_dispatcher().await;
        let newcomer = hub.dispatchers[leaving + 1].name();
        hub.wait_for_status("the new dispatcher has a share", |status| {
            status["destinations"].as_array().into_iter().flatten().any(|one| one["owner"] == newcomer)
        })
        .await;
        progress(&receivers[0], 50).await;
        assert!(hub.dispatchers[leaving].stop().await.success());
    }

    let accepted = load.finish().await;
    for receiver in &receivers {
        receiver.wait_for_bodies(&accepted).await;
        assert_eq!(assert_in_order(receiver), Repeats::default());
    }
}

#[tokio::test]
async fn order_holds_through_holds_and_releases_of_the_endpoint_queue() {
    let receiver = Receiver::start().await;
    let manifests =
        |release: bool| [settings(json!({"dispatchFromEndpoint": release})), ordered("ledger", &receiver, json!({}))];
    let hub = Hub::builder().separate(2, 2).start(&manifests(true)).await;
    let senders: Vec<Sender> = hub.ingests.iter().map(Service::sender).collect();
    let load = Load::start(&senders, 8);
    progress(&receiver, 50).await;

    for _ in 0..2 {
        hub.write(&manifests(false)).await;
        hub.wait_for_status("messages are held", |status| status["endpointQueue"]["held"].as_u64() > Some(200)).await;
        hub.write(&manifests(true)).await;
        hub.wait_for_status("the endpoint queue is empty", |status| status["endpointQueue"]["held"] == 0).await;
        progress(&receiver, 100).await;
    }

    receiver.wait_for_bodies(load.finish().await).await;
    assert_eq!(assert_in_order(&receiver), Repeats::default());
}
