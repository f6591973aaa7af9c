//! `restore` when it is interrupted, or a destination is missing or full.

use std::path::PathBuf;

use serde_json::{Value, json};
use waystation_e2e::{Hub, Receiver, eventually, merge, numbered_noise, settings};

use crate::backup::back_up;
use crate::support::{NOT_FOUND, PARTIAL, assert_exit, assert_mentions, run, start, to};

/// A hub whose suspended destinations each have `count` numbered messages, and its backup.
async fn saved(names: &[&str], spec: Value, count: usize) -> (Hub, PathBuf) {
    let spec = merge(json!({"suspend": true}), spec);
    let manifests: Vec<_> = names.iter().map(|name| to(name, &Receiver::stopped(), spec.clone())).collect();
    let hub = Hub::run(&manifests).await;
    for number in 0..count {
        hub.sender().post(body(number)).await.accepted();
    }
    let file = back_up(&hub, (names.len() * count) as u64).await;
    (hub, file)
}

fn body(number: usize) -> String {
    numbered_noise(number, 1000)
}

/// NATS forgets each message id almost at once, as it has when a restore is run again days later.
fn forgetful() -> Value {
    settings(json!({"ingest": {"idempotencyWindow": "100ms"}}))
}

#[tokio::test]
async fn a_missing_destination_stops_the_restore_before_it_begins() {
    let (_old, file) = saved(&["audit", "billing"], json!({}), 2).await;
    let receiver = Receiver::start().await;
    let suspended = |name| to(name, &receiver, json!({"suspend": true}));
    let new = Hub::run(&[suspended("audit"), suspended("billing-eu")]).await;
    let restore = format!("restore {}", file.display());

    let refused = run(&new, &restore).await;
    assert_exit(&refused, NOT_FOUND);
    assert_mentions(&refused.stderr, &["\"billing\"", "2 messages", "nothing was restored", "--rename"]);
    assert_eq!(new.destination("audit").await["queued"], 0);
    assert_exit(&run(&new, &format!("{restore} --skip biling")).await, NOT_FOUND);

    run(&new, &format!("{restore} --skip billing")).await.success();
    run(&new, &format!("{restore} --rename billing billing-eu")).await.success();
    new.wait_for_queues("audit", [2, 0, 0]).await;
    new.wait_for_queues("billing-eu", [2, 0, 0]).await;

    run(&new, &format!("{restore} --only audit --again")).await.success();
    new.wait_for_queues("audit", [4, 0, 0]).await;
}

#[tokio::test]
async fn a_full_destination_holds_up_no_other_and_gets_the_rest_on_a_later_run() {
    let (_old, file) = saved(&["a-small", "b-roomy"], json!({}), 100).await;
    let small = Receiver::start().await;
    let roomy = Receiver::start().await;
    let manifests = |suspend| {
        let storage = json!({"queue": "40Ki", "whenFull": "Drop"});
        [
            forgetful(),
            to("a-small", &small, json!({"suspend": suspend, "storage": storage})),
            to("b-roomy", &roomy, json!({})),
        ]
    };
    let new = Hub::run(&manifests(true)).await;
    let restore = format!("restore {}", file.display());

    let partial = run(&new, &restore).await;
    assert_exit(&partial, PARTIAL);
    assert_mentions(&partial.stderr, &["\"a-small\": its queue is full", "run this again"]);
    new.apply(&manifests(false)).await;
    run(&new, &restore).await.success();

    assert_mentions(&run(&new, &restore).await.success().stdout, &["Restored 0 messages", "200", "--again"]);
    for (id, receiver) in [("a-small", &small), ("b-roomy", &roomy)] {
        new.wait_for_queues(id, [0, 0, 0]).await;
        receiver.wait_for_bodies((0..100).map(body)).await;
        assert_eq!(receiver.count(), 100);
    }
}

#[tokio::test]
async fn a_restore_whose_operator_is_killed_in_a_batch_repeats_nothing_and_keeps_the_order() {
    const MESSAGES: usize = 200;
    let ordered = json!({"ordering": {}});
    let (_old, file) = saved(&["ledger"], ordered.clone(), MESSAGES).await;
    let receiver = Receiver::start().await;
    let suspended = to("ledger", &receiver, merge(ordered.clone(), json!({"suspend": true})));
    let mut new = Hub::builder().separate(1, 1).links().start(&[forgetful(), suspended]).await;
    let jetstream = new.jetstream().await;
    let restore = format!("restore {}", file.display());

    // Over a slow link, the one batch takes seconds.
    new.main().links[0].delay(std::time::Duration::from_millis(20));
    let mut command = start(&new, &restore);
    eventually("a few are restored", async || jetstream.messages("ledger", "queue").await >= 5).await;
    new.main().kill();
    command.kill();
    assert!(jetstream.messages("ledger", "queue").await < MESSAGES as u64);
    new.main().restore_links();
    tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    new.main().restart();
    new.main().ready().await;

    run(&new, &restore).await.success();
    assert_eq!(jetstream.messages("ledger", "queue").await, MESSAGES as u64);
    new.apply(&[forgetful(), to("ledger", &receiver, ordered)]).await;
    receiver.wait_for(MESSAGES).await;
    assert_eq!(receiver.delivered(), Vec::from_iter((0..MESSAGES).map(body)));
}
