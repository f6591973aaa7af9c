//! Replay and restore leave room for new messages, and a backlog fits the settings that it came from.

use serde_json::{Value, json};
use waystation_e2e::{
    Hub, Receiver, Reply, elastic_settings, merge, noise, numbered_noise, settings, tenant, under_load,
};

use crate::support::run;

async fn dropped(hub: &Hub) -> u64 {
    hub.metrics().await.count("dropped_messages_total", &[("reason", "queue_full")])
}

async fn back_up(hub: &Hub) -> String {
    let file = hub.folder().join("hub.backup").display().to_string();
    run(hub, &format!("backup {file}")).await.success();
    file
}

async fn share_used(hub: &Hub) -> f64 {
    let state = hub.jetstream().await.stream("a", "queue").await.unwrap();
    state["state"]["bytes"].as_f64().unwrap() / state["config"]["max_bytes"].as_f64().unwrap()
}

#[tokio::test]
async fn a_replay_into_a_tenants_storage_drops_no_new_message() {
    let receiver = Receiver::answering(|_| Reply::status(500)).await;
    let with = |spec: Value| {
        let tenant = tenant("team", json!({"storage": "30Mi"}));
        let destination = receiver.destination("a", merge(json!({"errorGiveup": "0s"}), spec));
        [
            elastic_settings(json!({"storagePool": "1Gi", "tenants": [tenant]})),
            merge(destination, json!({"metadata": {"namespace": "team"}})),
        ]
    };
    let hub = Hub::builder().separate(1, 1).launch(&with(json!({}))).await;
    hub.wait_for("team/a", "is ready", |status| status["ready"] == true).await;
    for round in 1..=18 {
        hub.sender().post_many(50, |_| noise(12 << 10)).await;
        hub.wait_for_queues("team/a", [0, 0, round * 50]).await;
    }
    hub.write(&with(json!({"suspend": true}))).await;
    hub.wait_for_state("team/a", "Suspended").await;
    hub.sender().post_many(400, |_| noise(12 << 10)).await;

    let sent = under_load(hub.sender(), async { _ = run(&hub, "replay team/a").await }).await;
    hub.sender().post_many(20, |_| noise(12 << 10)).await;

    assert_eq!((dropped(&hub).await, sent.refused.len()), (0, 0));
    let status = hub.destination("team/a").await;
    let stored = status["queued"].as_u64().unwrap() + status["deadLetters"].as_u64().unwrap();
    assert_eq!(stored, 1320 + sent.accepted.len() as u64);
}

#[tokio::test]
async fn small_messages_that_nearly_filled_a_queue_fit_another_of_its_size() {
    for spec in [json!({}), json!({"rateLimit": 1000})] {
        let spec = merge(spec, json!({"suspend": true, "storage": {"queue": "512Ki"}}));
        let manifests = [Receiver::stopped().destination("a", spec)];
        let old = Hub::separate(&manifests).await;
        while share_used(&old).await < 0.93 {
            old.sender().post_many(50, |number| format!("{number:050}")).await;
        }
        let messages = old.destination("a").await["queued"].as_u64().unwrap();
        let new = Hub::separate(&manifests).await;

        run(&new, &format!("restore {}", back_up(&old).await)).await.success();

        new.wait_for_queues("a", [messages, 0, 0]).await;
    }
}

#[tokio::test]
async fn a_restore_that_does_not_fit_leaves_room_for_senders() {
    let with = |queue| {
        let spec = json!({"suspend": true, "storage": {"queue": queue, "whenFull": "Drop"}});
        [Receiver::stopped().destination("a", spec)]
    };
    let old = Hub::separate(&with("8Mi")).await;
    old.sender().post_many(2000, |number| numbered_noise(number, 1000)).await;
    let new = Hub::separate(&with("2Mi")).await;
    new.sender().post("live").await.accepted();

    run(&new, &format!("restore {}", back_up(&old).await)).await.failure();
    new.sender().post_many(50, |number| numbered_noise(number, 1000)).await;

    assert_eq!(dropped(&new).await, 0);
    assert!(share_used(&new).await > 0.8);
}

#[tokio::test]
async fn restored_retries_are_tried_as_soon_as_they_are_asked_for() {
    let receiver = Receiver::answering(|_| Reply::status(500)).await;
    let manifests = [settings(json!({"dispatcher": {"scanInterval": "1h"}})), receiver.destination("a", json!({}))];
    let old = Hub::separate(&manifests).await;
    old.sender().post("m").await.accepted();
    old.wait_for_queues("a", [0, 1, 0]).await;
    let new = Hub::separate(&manifests).await;
    new.wait_for("a", "has an owner", |status| status["state"] == "Online" && status["owner"].is_string()).await;
    run(&new, &format!("restore {}", back_up(&old).await)).await.success();
    receiver.answer_status(200);

    run(&new, "retry a").await.success();

    receiver.wait_for_bodies(["m"]).await;
}
