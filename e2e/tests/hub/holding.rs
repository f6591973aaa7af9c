//! The endpoint queue.

use serde_json::json;
use waystation_e2e::{Hub, Receiver, settings, throughout};

use crate::support::{bulky, fill, ms, post_numbers, requests_to};

async fn wait_for_held(hub: &Hub, count: usize) {
    hub.wait_for_status(&format!("{count} are held"), |status| status["endpointQueue"]["held"] == count).await;
}

#[tokio::test]
async fn messages_are_held_until_there_are_destinations_and_all_that_arrive_together_get_them() {
    let early = Receiver::start().await;
    let late = Receiver::start().await;
    let mut hub = Hub::run(&[]).await;
    let answer = hub.sender().post_to("/kept", &[("x-tag", "kept")], "first").await;
    assert_eq!(answer.accepted()["held"], true);
    post_numbers(&hub, 0..50).await;
    hub.wait_for_metric("ingest_messages_total", &[("result", "held")], 51).await;

    assert!(hub.main().stop().await.success());
    hub.main().restart();
    hub.main().ready().await;
    wait_for_held(&hub, 51).await;

    let first = [early.destination("early", json!({}))];
    hub.write(&first).await;
    hub.wait_until_ready(&first).await;
    hub.write(&[first[0].clone(), late.destination("late", json!({}))]).await;

    for receiver in [&early, &late] {
        receiver.wait_for_bodies(0..50).await;
        receiver.wait_for_bodies(["first"]).await;
        let request = &receiver.requests_where(|request| request.body == "first")[0];
        assert_eq!(request.id(), answer.id());
        assert_eq!(request.header("x-tag"), Some("kept"));
        assert_eq!(request.header("waystation-path"), Some("/kept"));
    }
    wait_for_held(&hub, 0).await;
    assert_eq!(early.count(), 51);
    assert_eq!(late.count(), 51);
}

#[tokio::test]
async fn backlogs_drain_during_a_hold_and_held_messages_follow_the_config_at_their_release() {
    let receiver = Receiver::stopped();
    let manifests = |dispatch, company| {
        [
            settings(json!({"dispatchFromEndpoint": dispatch, "offlineRetry": "200ms"})),
            receiver.destination("a", json!({"include": [{"company": company}]})),
        ]
    };
    let hub = Hub::separate(&manifests(true, "acme")).await;
    let post =
        async |company, body: &'static str| hub.sender().post_with(&[("x-ri-cid", company)], body).await.accepted();
    assert_eq!(post("acme", "backlog").await["destinations"], 1);

    hub.apply(&manifests(false, "acme")).await;
    assert_eq!(post("acme", "matched when held").await["held"], true);
    assert_eq!(post("globex", "matches when released").await["held"], true);
    receiver.up().await;
    receiver.wait_for_bodies(["backlog"]).await;
    throughout(ms(6000), "nothing is released", async || receiver.count() == 1).await;
    hub.wait_for_metric("queue_messages", &[("queue", "endpoint")], 2).await;

    hub.write(&manifests(true, "globex")).await;
    wait_for_held(&hub, 0).await;
    receiver.wait_for(2).await;
    assert_eq!(receiver.delivered(), ["backlog", "matches when released"]);
    hub.wait_for_metric("dropped_messages_total", &[("reason", "unmatched")], 1).await;
}

#[tokio::test]
async fn a_full_queue_stops_the_release_and_is_named_until_it_has_room() {
    let down = Receiver::stopped();
    let healthy = Receiver::start().await;
    let manifests = |dispatch| {
        [
            settings(json!({"dispatchFromEndpoint": dispatch, "offlineRetry": "200ms"})),
            down.destination("cramped", json!({"storage": {"queue": "256Ki"}})),
            healthy.destination("roomy", json!({})),
        ]
    };
    let hub = Hub::run(&manifests(false)).await;
    hub.sender().post_many(40, bulky).await;

    hub.write(&manifests(true)).await;
    hub.wait_for_status("the release is blocked", |status| status["endpointQueue"]["releaseBlockedBy"] == "cramped")
        .await;
    down.up().await;
    down.wait_for_bodies((0..40).map(bulky)).await;
    healthy.wait_for_bodies((0..40).map(bulky)).await;
    wait_for_held(&hub, 0).await;
    hub.wait_for_status("the release is free", |status| status["endpointQueue"]["releaseBlockedBy"].is_null()).await;
    assert_eq!(requests_to(&healthy, "roomy").len(), 40, "trying again does not repeat the copies that fitted");
}

#[tokio::test]
async fn a_full_endpoint_queue_refuses_and_shrinking_it_loses_nothing() {
    let receiver = Receiver::start().await;
    let sized = |size| settings(json!({"endpointQueueSize": size}));
    let hub = Hub::run(&[sized("1Mi")]).await;

    let (accepted, refusal) = fill(&hub).await;
    assert!((56..=64).contains(&accepted), "{accepted} messages of 16 KiB fit in 1 MiB");
    refusal.refused(503);
    assert!(refusal.header("retry-after").is_some());

    hub.write(&[sized("256Ki"), receiver.destination("a", json!({}))]).await;
    receiver.wait_for_bodies((0..accepted).map(bulky)).await;
}
