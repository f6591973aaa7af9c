//! `backup`, and what a hub makes of the file.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use serde_json::{Value, json};
use waystation_e2e::{Hub, Receiver, Reply, settings};

use crate::support::{
    FAILED, assert_exit, assert_mentions, hub_with_every_queue_in_use, ids, listed, post_all, rejecting, run, to,
};

/// Makes a backup in the hub's folder, and checks how many messages it has.
pub async fn back_up(hub: &Hub, messages: u64) -> PathBuf {
    let file = hub.folder().join("hub.backup");
    let saved = run(hub, &format!("backup {} -o json", file.display())).await.success().json();
    assert_eq!(saved["messages"], messages, "{saved}");
    file
}

/// A queue's messages, without what depends on when they were stored.
async fn contents(hub: &Hub, id: &str, queue: &str) -> Vec<Value> {
    let mut messages = listed(hub, id, queue).await;
    for message in &mut messages {
        message["sequence"].take();
        message.as_object_mut().unwrap().remove("part");
        message["nextRetryAt"].take();
    }
    messages
}

#[tokio::test]
async fn every_queue_and_the_held_messages_arrive_in_another_hub_as_they_were() {
    let (old, receiver) = hub_with_every_queue_in_use().await;
    let holding = settings(json!({"dispatchFromEndpoint": false}));
    let suspended = to("billing", &receiver, json!({"suspend": true}));
    old.apply(&[holding.clone(), suspended.clone()]).await;
    post_all(&old, ["held-1", "held-2"]).await;

    let file = back_up(&old, 8).await;
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    let new = Hub::run(&[holding, suspended]).await;
    let restore = format!("restore {}", file.display());
    assert_eq!(run(&new, &format!("{restore} --dry-run")).await.success().stdout, "Would restore 8 messages.\n");
    assert_eq!(run(&new, &restore).await.success().stdout, "Restored 8 messages.\n");

    for (id, queue) in [("billing", "queue"), ("billing", "retry"), ("billing", "dead"), ("_endpoint", "queue")] {
        assert_eq!(contents(&new, id, queue).await, contents(&old, id, queue).await, "{id} {queue}");
    }
    let healthy = Receiver::start().await;
    new.apply(&[to("billing", &healthy, json!({"errorRetry": "100ms", "dispatcher": {"scanInterval": "200ms"}}))])
        .await;
    healthy.wait_for_bodies(["retry-1", "retry-2", "queued-1", "queued-2", "queued-3", "held-1", "held-2"]).await;
    assert_eq!(healthy.requests_where(|request| request.text() == "retry-1")[0].attempt(), 2);
}

#[tokio::test]
async fn orphaned_queues_are_saved_too() {
    let receiver = rejecting().await;
    let old = Hub::run(&[to("billing", &receiver, json!({"errorGiveup": 0}))]).await;
    let posted = post_all(&old, ["left behind"]).await;
    old.wait_for_queues("billing", [0, 0, 1]).await;
    old.write(&[]).await;
    old.wait_for_status("the queues are orphaned", |status| status["orphanedQueues"][0]["id"] == "billing").await;

    let file = back_up(&old, 1).await;
    let new = Hub::run(&[to("billing", &receiver, json!({}))]).await;
    run(&new, &format!("restore {}", file.display())).await.success();
    assert_eq!(ids(&listed(&new, "billing", "dead").await), posted);
}

/// While this backup runs, held messages are released, rejected, parked, retried, given up and replayed.
#[tokio::test]
async fn messages_that_move_during_a_backup_are_not_missed_and_keep_their_order() {
    const MESSAGES: usize = 300;
    let receiver = Receiver::answering(|_| Reply::status(500)).await;
    let ordering = json!({"key": [{"header": "X-Key"}]});
    let manifests = |spec: Value, more: Value| {
        let with = |own| waystation_e2e::merge(own, more.clone());
        [
            settings(spec),
            to("dying", &receiver, with(json!({"errorRetry": "100ms", "errorGiveup": "300ms"}))),
            to("ordered", &receiver, with(json!({"errorRetry": "50ms", "ordering": ordering}))),
            to("retrying", &receiver, with(json!({"errorRetry": "500ms"}))),
        ]
    };
    let old = Hub::run(&manifests(json!({"dispatchFromEndpoint": false}), json!({}))).await;
    for number in 0..MESSAGES {
        old.sender().post_with(&[("X-Key", &(number % 5).to_string())], number.to_string()).await.accepted();
    }
    old.write(&manifests(json!({}), json!({}))).await;
    receiver.wait_for(1).await;

    let mut files = Vec::new();
    for round in 0..3 {
        let file = old.folder().join(format!("{round}.backup"));
        let backup = format!("backup {}", file.display());
        let (saved, _) = tokio::join!(run(&old, &backup), run(&old, "replay dying --all"));
        saved.success();
        files.push(file);
    }
    let mut old = old;
    old.main().stop().await;

    for file in files {
        let new = Hub::run(&manifests(json!({}), json!({"suspend": true}))).await;
        run(&new, &format!("restore {}", file.display())).await.success();
        new.wait_for_status("nothing is held", |status| status["endpointQueue"]["held"] == 0).await;
        for id in ["dying", "retrying", "ordered"] {
            let mut all = Vec::new();
            for queue in ["queue", "retry", "dead"] {
                let page = run(&new, &format!("messages {id} --queue {queue} --limit 1000 -o json")).await.json();
                all.extend(page["messages"].as_array().unwrap().clone());
            }
            assert_eq!(BTreeSet::from_iter(ids(&all)).len(), MESSAGES, "{id} in {file:?}");
            if id == "ordered" {
                let mut by_key = all.clone();
                by_key.sort_by_key(|message| message["key"].to_string());
                let order = |message: &Value| (message["key"].to_string(), message["id"].to_string());
                assert!(by_key.iter().map(order).is_sorted() && all.len() == MESSAGES, "{file:?}");
            }
        }
    }
}

#[tokio::test]
async fn a_bad_file_is_refused_with_the_cause_and_a_failed_backup_keeps_the_last_one() {
    let receiver = Receiver::start().await;
    let mut hub = Hub::run(&[to("billing", &receiver, json!({"suspend": true}))]).await;
    post_all(&hub, ["one", "two", "three"]).await;
    let file = back_up(&hub, 3).await;
    let whole = fs::read(&file).unwrap();
    let mut corrupt = whole.clone();
    corrupt[whole.windows(5).position(|window| window == b"three").unwrap()] ^= 1;

    let bad = hub.folder().join("bad.backup");
    for (bytes, cause) in [
        (&whole[..whole.len() - 1], "is cut short"),
        (&corrupt, "is corrupt at byte"),
        (b"kind: Destination", "is not a Waystation backup"),
    ] {
        fs::write(&bad, bytes).unwrap();
        let refused = run(&hub, &format!("restore {}", bad.display())).await;
        assert_exit(&refused, FAILED);
        assert_mentions(&refused.stderr, &["bad.backup", cause]);
    }
    assert_eq!(listed(&hub, "billing", "queue").await.len(), 3);

    assert_mentions(
        &run(&hub, &format!("backup {}", hub.folder().display())).await.failure().stderr,
        &["regular file"],
    );
    hub.main().stop().await;
    run(&hub, &format!("backup {}", file.display())).await.failure();
    assert_eq!(fs::read(&file).unwrap(), whole);
    let names = fs::read_dir(hub.folder()).unwrap().map(|entry| entry.unwrap().file_name());
    assert!(!names.into_iter().any(|name| name.to_string_lossy().ends_with(".partial")));
}
