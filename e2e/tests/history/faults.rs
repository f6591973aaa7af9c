//! History when pods stop, and when room runs out.

use serde_json::{Value, json};
use waystation_e2e::{Hub, Nats, NatsOptions, Receiver, assert_mentions, eventually, noise, settings};

use crate::support::{copy_in, forget, found, post_orders, resend, run, story, with_bodies};

#[tokio::test]
async fn a_graceful_restart_leaves_no_gap_and_an_idle_hub_writes_nothing() {
    let receiver = Receiver::start().await;
    let mut hub = Hub::separate(&[receiver.destination("billing", json!({}))]).await;
    hub.sender().post_many(300, |number| number.to_string()).await;
    receiver.wait_for(300).await;

    hub.ingests[0].stop().await;
    hub.dispatchers[0].stop().await;

    assert_eq!(found(&hub, "--state delivered --limit 1000").await.len(), 300);
    let jetstream = hub.jetstream().await;
    let records = async || jetstream.api("STREAM.INFO.WS_history", Value::Null).await["state"]["last_seq"].as_u64();
    let before = records().await;
    assert!(before < Some(50), "{before:?} records");
    hub.add_dispatcher().await;
    assert_eq!(found(&hub, "--limit 1").await.len(), 1);
    assert_eq!(records().await, before);
}

#[tokio::test]
async fn a_kill_loses_no_body_and_a_lost_attempt_is_called_unknown() {
    let receiver = Receiver::start().await;
    let mut hub = Hub::separate(&[with_bodies(json!({})), receiver.destination("billing", json!({}))]).await;
    let ids = post_orders(&hub, 0..10).await;
    hub.ingests[0].kill();
    hub.wait_for_queues("billing", [0, 0, 0]).await;
    hub.dispatchers[0].stop().await;
    // Whether a kill catches entries in memory is a matter of chance, so the test removes the dispatcher's itself.
    forget(&hub, "e").await;

    copy_in(&hub, &ids[9], "billing", "unknown").await;

    let missing = run(&hub, "resend billing --missing -o json").await.success();
    assert_eq!(missing.json(), json!({"resent": 0, "unknown": 10}));
    assert_eq!(resend(&hub, "billing --state unknown").await, 10);
}

#[tokio::test]
async fn a_held_message_whose_release_was_lost_is_unknown_and_can_be_resent() {
    let receiver = Receiver::start().await;
    let manifests = |releases: bool, first_waits: bool| {
        let first = receiver.destination("first", json!({"suspend": first_waits}));
        let second = receiver.destination("second", json!({"suspend": true}));
        [with_bodies(json!({"dispatchFromEndpoint": releases})), first, second]
    };
    let hub = Hub::separate(&manifests(false, true)).await;
    let id = &post_orders(&hub, [1]).await[0];
    hub.write(&manifests(true, true)).await;
    copy_in(&hub, id, "second", "queued").await;
    forget(&hub, "e").await;
    hub.write(&manifests(true, false)).await;
    copy_in(&hub, id, "first", "delivered").await;

    eventually("its state is unknown", async || found(&hub, "--destination second --state unknown").await.len() == 1)
        .await;

    let missing = run(&hub, "resend second --missing -o json").await.success();
    assert_eq!(missing.json(), json!({"resent": 0, "unknown": 1}));
    assert_eq!(resend(&hub, "second --all --dry-run").await, 1);
    assert_eq!(resend(&hub, "second --state unknown").await, 1);
}

#[tokio::test]
async fn a_resend_that_cannot_be_recorded_is_counted_and_is_not_stored_twice() {
    let receiver = Receiver::start().await;
    let billing = |spec| [with_bodies(json!({})), receiver.destination("billing", spec)];
    let hub = Hub::separate(&billing(json!({"exclude": [{"all": true}]}))).await;
    post_orders(&hub, 0..3).await;
    hub.apply(&billing(json!({"suspend": true}))).await;
    let jetstream = hub.jetstream().await;
    jetstream.update_stream("WS_history", json!({"sealed": true})).await;

    for runs in 1..=2 {
        assert_mentions(&run(&hub, "resend billing --missing").await.failure().stderr, &["cannot record the resend"]);
        assert_eq!(jetstream.messages("billing", "queue").await, 3);
        // Each message has one entry for its copy, and one for who asked.
        hub.wait_for_metric("history_unrecorded_total", &[], 2 * 3 * runs).await;
    }
}

#[tokio::test]
async fn without_room_the_hub_works_and_says_so_unless_it_has_promised_bodies() {
    let receiver = Receiver::start().await;
    let billing = receiver.destination("billing", json!({}));
    let history = |history| [settings(json!({"history": history})), billing.clone()];
    let nats = Nats::start_with(NatsOptions { max_file_store: "512MB", ..NatsOptions::default() }).await;
    let hub = Hub::builder().nats(nats).start(&history(json!({"size": "2Gi"}))).await;

    post_orders(&hub, [1]).await;
    receiver.wait_for(1).await;
    hub.wait_for_trouble("HistoryUnavailable", &["works without history", "no room"]).await;
    assert_mentions(&run(&hub, "history").await.failure().stderr, &["has no history"]);

    hub.apply(&history(json!({"size": "2Gi", "bodies": true}))).await;
    assert_mentions(&hub.sender().post("unkept").await.refused(503).to_string(), &["history.bodies"]);

    hub.apply(&history(json!({"size": "8Mi", "bodies": true}))).await;
    hub.wait_for_end_of_trouble("HistoryUnavailable").await;
    let id = hub.sender().post("kept").await.id();
    assert_eq!(story(&hub, &id).await["hasBody"], true);
    receiver.wait_for_bodies(["kept"]).await;
    assert_eq!(receiver.count(), 2, "a refused message was delivered");

    // A history that cannot grow keeps its size, and the limit on a body that goes with it.
    hub.apply(&history(json!({"size": "256Ki", "bodies": true}))).await;
    hub.apply(&history(json!({"size": "2Gi", "bodies": true}))).await;
    assert_mentions(&hub.sender().post("x".repeat(70_000)).await.refused(413).to_string(), &["65536"]);
}

#[tokio::test]
async fn a_full_history_discards_its_oldest_entries_and_resend_says_so() {
    let receiver = Receiver::start().await;
    let small = with_bodies(json!({"history": {"size": "256Ki"}}));
    let hub = Hub::run(&[small, receiver.destination("billing", json!({}))]).await;
    let mut ids = Vec::new();
    for _ in 0..20 {
        ids.push(hub.sender().post(noise(30_000)).await.id());
    }
    hub.sender().post("x".repeat(70_000)).await.refused(413);

    assert_eq!(story(&hub, &ids[19]).await["hasBody"], true);
    let resent = run(&hub, "resend billing --since 1h --dry-run -o json").await;
    assert!(matches!(resent.json()["resent"].as_u64(), Some(5..=7)), "{}", resent.text());
    assert_mentions(&resent.stderr, &["only reaches back to"]);
}

#[tokio::test]
async fn a_message_with_an_idempotency_key_is_found_through_the_index() {
    let receiver = Receiver::start().await;
    let mut hub = Hub::separate(&[receiver.destination("billing", json!({}))]).await;
    let id = hub.sender().post_with(&[("idempotency-key", "k")], "keyed").await.id();
    copy_in(&hub, &id, "billing", "delivered").await;

    // An operator that starts brings the index up to date at once.
    hub.main().stop().await;
    hub.main().restart();
    let jetstream = hub.jetstream().await;
    let index = async || jetstream.api("STREAM.INFO.WS_history_index", Value::Null).await;
    eventually("the key is indexed", async || index().await["state"]["messages"] == 1).await;

    hub.main().ready().await;
    copy_in(&hub, &id, "billing", "delivered").await;
}
