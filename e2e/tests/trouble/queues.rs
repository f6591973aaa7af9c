//! Queues that are full, and Destinations that have none.

use serde_json::{Value, json};
use waystation_e2e::{
    Hub, Kubernetes, Namespace, Nats, NatsOptions, Receiver, assert_mentions, eventually, noise, settings,
};

use crate::support::{row, status_without_problems};

/// Posts until a full queue refuses a message.
async fn fill(hub: &Hub) {
    let refusals = async || hub.metrics().await.count("ingest_queue_full_total", &[]);
    eventually("a queue is full", async || {
        while hub.sender().post(noise(16 * 1024)).await.status == 202 {}
        refusals().await > 0
    })
    .await;
}

#[tokio::test]
async fn a_full_queue_is_reported_everywhere_and_its_refusals_are_still_shown_once_it_has_room() {
    let namespace = Namespace::create().await;
    let receiver = Receiver::stopped();
    let cramped = receiver.destination("cramped", json!({"offlineRetry": "200ms", "storage": {"queue": "256Ki"}}));
    let hub = namespace.hub().start(&[cramped]).await;

    fill(&hub).await;

    let says_full = |found: &Value| Kubernetes::condition(found, "Ready")["message"].to_string().contains("full");
    namespace.wait_for("cramped", "says that it is full", says_full).await;
    let trouble = hub.wait_for_trouble("QueueFull", &["full"]).await;
    assert_eq!(trouble["destination"], "cramped");
    assert_eq!(trouble["severity"], "warning");
    assert_eq!(hub.destination("cramped").await["full"], true);
    let table = status_without_problems(&hub).await;
    assert_mentions(&row(&table, "cramped").join(" "), &["full"]);
    assert_mentions(&table, &["Warning: "]);
    assert_eq!(namespace.wait_for_event("cramped", "QueueFull").await["type"], "Warning");
    assert_mentions(&namespace.wait_until_degraded("destination/cramped", "QueueFull").await, &["full"]);
    hub.wait_for_trouble_gauge("cramped", "QueueFull").await;

    receiver.up().await;

    hub.wait_for("cramped", "has room", |status| status["full"] != true).await;
    namespace.wait_for("cramped", "is ready", Kubernetes::is_ready).await;
    hub.wait_for_trouble("QueueFull", &["was full", "has refused", "storage.queue"]).await;
}

#[tokio::test]
async fn a_full_endpoint_queue_is_reported() {
    let hub = Hub::run(&[settings(json!({"endpointQueueSize": "256Ki"}))]).await;

    fill(&hub).await;

    assert_eq!(hub.wait_for_trouble("QueueFull", &["full"]).await["destination"], "_endpoint");
    hub.wait_for_trouble_gauge("_endpoint", "QueueFull").await;
}

async fn missed(hub: &Hub, id: &str) -> u64 {
    hub.metrics().await.count("dropped_messages_total", &[("destination", id), ("reason", "no_queue")])
}

#[tokio::test]
async fn a_destination_without_queues_counts_the_messages_that_it_misses() {
    let namespace = Namespace::create().await;
    let receiver = Receiver::start().await;
    let nats = Nats::start_with(NatsOptions { max_file_store: "512MB", ..NatsOptions::default() }).await;
    let hub = namespace.hub().nats(nats).start(&[receiver.destination("modest", json!({}))]).await;
    let greedy = |size: &str| {
        receiver.destination("greedy", json!({"storage": {"queue": size}, "include": [{"cel": "path == '/orders'"}]}))
    };
    let misspelt = |cel: &str| receiver.destination("misspelt", json!({"include": [{"cel": cel}]}));

    namespace.apply(&[greedy("10Gi"), misspelt("path.startswith('/orders')")]).await.success();

    // An edit is the only cure for the filter, and the operator keeps trying to make the queues.
    let invalid = namespace.wait_for_reason("misspelt", "InvalidSpec").await;
    assert_eq!(Kubernetes::condition(&invalid, "Stalled")["status"], "True");
    assert_mentions(
        &Kubernetes::condition(&invalid, "Ready")["message"].to_string(),
        &["include[0].cel", "startsWith"],
    );
    let too_large = namespace.wait_for_reason("greedy", "InsufficientStorage").await;
    assert_eq!(Kubernetes::condition(&too_large, "Reconciling")["status"], "True");
    assert_ne!(Kubernetes::condition(&too_large, "Stalled")["status"], "True");

    eventually("ingest counts for both", async || {
        hub.sender().post_to("/orders", &[], "early").await;
        missed(&hub, "greedy").await > 0 && missed(&hub, "misspelt").await > 0
    })
    .await;
    let greedy_before = missed(&hub, "greedy").await;
    let misspelt_before = missed(&hub, "misspelt").await;
    for path in ["/orders", "/other", "/orders", "/other", "/other"] {
        assert_eq!(hub.sender().post_to(path, &[], "x").await.accepted()["destinations"], 1);
    }

    // Nobody knows what the invalid filter was meant to match, so it misses every message.
    for (id, count) in [("greedy", greedy_before + 2), ("misspelt", misspelt_before + 5)] {
        hub.wait_for_metric("dropped_messages_total", &[("destination", id), ("reason", "no_queue")], count).await;
        // The other destination's count may pass through the same number.
        let words = format!("has missed {count} messages");
        let trouble_in = |status: &Value| {
            let mut troubles = status["troubles"].as_array().into_iter().flatten();
            let own = troubles.find(|trouble| trouble["kind"] == "NoQueue" && trouble["destination"] == id);
            own.filter(|trouble| trouble["message"].to_string().contains(&words)).cloned()
        };
        let status = hub.wait_for_status(&format!("{id} {words}"), |status| trouble_in(status).is_some()).await;
        assert_eq!(trouble_in(&status).unwrap()["severity"], "warning");
        namespace.wait_for_event(id, "NoQueue").await;
        hub.wait_for_trouble_gauge(id, "NoQueue").await;
    }

    hub.apply(&[greedy("10Mi"), misspelt("path.startsWith('/orders')")]).await;
    assert_eq!(hub.sender().post_to("/orders", &[], "x").await.accepted()["destinations"], 3);
    hub.wait_for_end_of_trouble("NoQueue").await;
}
