//! Destinations share the pool fairly, and the hub stays within it.

use serde_json::{Value, json};
use waystation_e2e::{Hub, Nats, NatsOptions, Receiver, Reply, elastic_settings, noise, settings};

use crate::support::{MI, body, fill, post, reserved, senders, wait_for_numbers};

fn on_path(receiver: &Receiver, name: &str) -> Value {
    let filter = format!("path == '/{name}'");
    receiver.destination(name, json!({"include": [{"cel": filter}], "offlineRetry": "200ms"}))
}

#[tokio::test]
async fn stuck_destinations_leave_room_for_a_healthy_one_and_a_new_one() {
    let down = Receiver::stopped();
    let healthy = Receiver::start().await;
    let pool = 200 * MI;
    let stuck = ["s0", "s1", "s2", "s3", "s4", "s5"];
    let mut manifests = vec![elastic_settings(json!({"storagePool": pool})), on_path(&healthy, "healthy")];
    manifests.extend(stuck.map(|name| on_path(&down, name)));
    let hub = Hub::separate(&manifests).await;
    let free = pool - hub.status().await["pool"]["usedBytes"].as_u64().unwrap();
    let capacity = hub.destination("s0").await["queues"]["queue"]["capacityBytes"].as_u64().unwrap();

    let first_backlog = fill(&hub, "/s0").await;
    let first_bytes = first_backlog as u64 * (64 << 10);
    assert!(first_bytes > free / 2 && first_bytes.abs_diff(capacity) < MI, "{first_bytes} of {free}, told {capacity}");
    hub.wait_for("s0", "is full", |status| status["full"] == true).await;
    for name in &stuck[1..] {
        fill(&hub, &format!("/{name}")).await;
    }
    assert!(reserved(&hub).await <= pool);

    hub.sender().post_to("/healthy", &[], noise(2 << 20)).await.accepted();
    healthy.wait_for(1).await;
    manifests.push(on_path(&healthy, "new"));
    hub.write(&manifests).await;
    hub.wait_until_ready(&manifests).await;
    hub.sender().post_to("/new", &[], "m").await.accepted();
    healthy.wait_for_bodies(["m"]).await;
    assert!(reserved(&hub).await <= pool);

    down.up().await;
    wait_for_numbers(&down, &Vec::from_iter(0..first_backlog)).await;
}

#[tokio::test]
async fn many_destinations_at_once_never_reserve_more_than_the_pool_and_sizes_can_be_lowered() {
    let receiver = Receiver::start().await;
    let nats = Nats::start_with(NatsOptions { nodes: 3, max_file_store: "512MB", ..NatsOptions::default() }).await;
    let with = |storage: Value| -> Vec<Value> {
        let destinations = (0..40).map(|number| receiver.destination(&format!("d{number}"), json!({})));
        destinations.chain([elastic_settings(json!({"storage": storage}))]).collect()
    };
    let builder = Hub::builder().nats(nats).separate(1, 1).flags("operator", &["--storage-pool", "512Mi"]);
    let hub = builder.launch(&with(json!({"queue": "30Mi"}))).await;
    let count = |status: &Value, reason: &str| {
        status["destinations"].as_array().unwrap().iter().filter(|found| found["reason"] == reason).count()
    };
    let is_settled = |status: &Value| count(status, "Ready") + count(status, "InsufficientStorage") == 40;
    let status = hub.wait_for_status("each is ready or refused", is_settled).await;
    assert_eq!(count(&status, "Ready"), 13);
    assert!(status["destinations"].to_string().contains("is left of the pool's 512Mi"));
    assert!(reserved(&hub).await <= 512 * MI);

    hub.write(&with(json!({"queue": "4Mi"}))).await;
    hub.wait_for_status("all are ready", |status| count(status, "Ready") == 40).await;
    assert_eq!(hub.sender().post("m").await.accepted()["destinations"], 40);
    receiver.wait_for(40).await;
}

#[tokio::test]
async fn the_pool_is_the_accounts_limit_or_the_disk_under_run_or_else_unknown() {
    let manifests = [elastic_settings(json!({})), Receiver::stopped().destination("a", json!({}))];
    let own = Hub::run(&manifests).await;
    assert!(own.status().await["pool"]["bytes"].as_u64() > Some(1024 * MI));

    let unknown = Hub::separate(&manifests).await;
    assert_eq!(unknown.status().await["pool"], Value::Null);
    let queues = &unknown.destination("a").await["queues"];
    let capacities = ["queue", "retry", "dead"].map(|queue| queues[queue]["capacityBytes"].as_u64().unwrap());
    assert_eq!(capacities, [1024 * MI, 256 * MI, 256 * MI]);
    assert!(unknown.cli(&["status"]).await.success().stdout.contains("set storagePool"));

    let account = "accounts { A { jetstream { max_file: 300MB }, users: [{user: a, password: a}] } }\nno_auth_user: a";
    let nats = Nats::start_with(NatsOptions { extra_config: account.into(), ..NatsOptions::default() }).await;
    let limited = Hub::builder().nats(nats).start(&manifests).await;
    assert_eq!(limited.status().await["pool"]["bytes"], 300 * MI);
}

#[tokio::test]
async fn a_queue_that_hovers_at_full_does_not_leak_refused_messages_to_the_others() {
    let slow = Receiver::start().await;
    let other = Receiver::start().await;
    let hovering = json!({"storage": {"queue": "1Mi"}, "rateLimit": 50});
    let manifests = [settings(json!({})), other.destination("other", json!({})), slow.destination("slow", hovering)];
    let hub = Hub::separate(&manifests).await;

    let accepted = post(&senders(&hub), "/", 0..1500).await;
    assert!(accepted.len() < 1000, "the queue was seldom full");
    hub.wait_for_queues("other", [0, 0, 0]).await;
    wait_for_numbers(&other, &accepted).await;
    let leaked = other.count() - accepted.len();
    assert!(leaked <= 8, "{leaked} messages that were refused reached the other destination");
    assert_eq!(other.requests()[0].body.len(), body(0).len());
}

#[tokio::test]
async fn sizes_that_do_not_fit_leave_a_destination_able_to_make_its_retry_queue() {
    let receiver = Receiver::answering(|_| Reply::status(500)).await;
    let with = |spec| [elastic_settings(json!({"storagePool": "1Gi"})), receiver.destination("a", spec)];
    let hub = Hub::separate(&with(json!({}))).await;
    hub.write(&with(json!({"storage": {"retry": "2Gi", "deadLetters": "1Mi"}}))).await;
    hub.wait_for("a", "does not fit", |status| status["reason"] == "InsufficientStorage").await;

    hub.sender().post("m").await.accepted();
    hub.wait_for_queues("a", [0, 1, 0]).await;
}
