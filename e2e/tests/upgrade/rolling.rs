//! Rolling upgrades from the previous release, under load.

use std::time::Duration;

use futures::future::join_all;
use serde_json::json;
use waystation_e2e::{
    Hub, Receiver, Service, elastic_settings, eventually, released_waystation, settings, throughout, waystation,
};

use crate::file_hub::FileHub;
use crate::scene::Scene;

/// Ingest learns that a queue takes packs after its first few hundred messages.
const BURST: usize = 400;

async fn upgrade(service: &mut Service) {
    assert!(service.stop().await.success());
    service.restart_with(&waystation());
    service.ready().await;
}

/// Upgrades one process, and lets the mixed hub work for a while.
async fn upgrade_under_load(service: &mut Service, scene: &Scene) {
    upgrade(service).await;
    scene.wait_for_more_load().await;
}

/// The writers go first, so the new operator's config is read by old pods, and the new ingests' messages too.
#[tokio::test]
async fn services_are_upgraded_one_at_a_time_while_messages_flow() {
    let builder = Hub::builder().separate(2, 2);
    let (mut files, scene) = FileHub::with_backlog(builder, released_waystation(), elastic_settings).await;
    let rollout = async {
        upgrade_under_load(&mut files.hub.operators[0], &scene).await;
        upgrade_under_load(&mut files.hub.ingests[0], &scene).await;
        // The old dispatchers release what both ingests held, and later hand over with messages in flight.
        scene.end_hold(&files).await;
        upgrade_under_load(&mut files.hub.ingests[1], &scene).await;
        for dispatcher in &mut files.hub.dispatchers {
            upgrade_under_load(dispatcher, &scene).await;
        }
    };
    scene.under_load(rollout).await;
    files.binary = waystation();
    scene.assert_all_is_delivered(&files).await;
}

/// The operator goes last, so the new pods run on the old one's config, and it reads their reports.
#[tokio::test]
async fn services_are_upgraded_one_at_a_time_during_a_hold() {
    let builder = Hub::builder().separate(2, 2);
    let (mut files, scene) = FileHub::with_backlog(builder, released_waystation(), settings).await;
    let rollout = async {
        let hub = &mut files.hub;
        for service in hub.dispatchers.iter_mut().chain(&mut hub.ingests).chain(&mut hub.operators) {
            upgrade_under_load(service, &scene).await;
        }
    };
    scene.under_load(rollout).await;
    files.binary = waystation();
    scene.assert_all_is_delivered(&files).await;
}

#[tokio::test]
async fn run_carries_on_from_the_previous_releases_data_folder() {
    let (mut files, scene) = FileHub::with_backlog(Hub::builder(), released_waystation(), elastic_settings).await;
    scene.under_load(upgrade_under_load(files.hub.main(), &scene)).await;
    files.binary = waystation();
    scene.assert_all_is_delivered(&files).await;
}

/// Posts a burst to every ingest at once. The bodies do not compress to nothing, so they make a queue grow.
async fn post_bursts(hub: &Hub, accepted: &mut Vec<String>) {
    let body = || String::from_iter((0..1000).map(|_| fastrand::alphanumeric()));
    let bursts = Vec::from_iter(hub.ingests.iter().map(|_| Vec::from_iter((0..BURST).map(|_| body()))));
    let post = async |(ingest, bodies): (&Service, &Vec<String>)| {
        ingest.sender().post_many(BURST, |index| bodies[index].clone()).await;
    };
    join_all(hub.ingests.iter().zip(&bursts).map(post)).await;
    accepted.extend(bursts.concat());
}

async fn backlog_size(hub: &Hub) -> u64 {
    hub.jetstream().await.stream("backlog", "queue").await.unwrap()["config"]["max_bytes"].as_u64().unwrap()
}

#[tokio::test]
async fn both_releases_pack_into_one_elastic_queue_and_read_each_others_packs() {
    let down = Receiver::stopped();
    let up = Receiver::start().await;
    let manifests = [
        elastic_settings(json!({"storagePool": "1Gi", "offlineRetry": "200ms"})),
        down.destination("backlog", json!({})),
        up.destination("flowing", json!({})),
    ];
    let mut hub = Hub::builder().separate(2, 1).binary(released_waystation()).start(&manifests).await;
    let mut accepted = Vec::new();
    for _ in 0..2 {
        post_bursts(&hub, &mut accepted).await;
    }
    let records = hub.jetstream().await.messages("backlog", "queue").await;
    assert!(records < accepted.len() as u64, "nothing was packed");
    let size_before = backlog_size(&hub).await;

    upgrade(&mut hub.ingests[0]).await;
    post_bursts(&hub, &mut accepted).await;
    upgrade(&mut hub.operators[0]).await;
    while backlog_size(&hub).await == size_before {
        post_bursts(&hub, &mut accepted).await;
    }
    upgrade(&mut hub.ingests[1]).await;
    post_bursts(&hub, &mut accepted).await;
    up.wait_for_bodies(&accepted).await;

    upgrade(&mut hub.dispatchers[0]).await;
    down.up().await;
    down.wait_for_bodies(&accepted).await;
    for id in ["backlog", "flowing"] {
        hub.wait_for_queues(id, [0, 0, 0]).await;
    }
}

#[tokio::test]
async fn nothing_is_compressed_until_the_last_pod_of_the_previous_release_has_gone() {
    let receiver = Receiver::start().await;
    let kept = receiver.destination("kept", json!({"suspend": true}));
    let manifests = [receiver.destination("flowing", json!({})), kept];
    let mut hub = Hub::builder().separate(1, 1).binary(released_waystation()).start(&manifests).await;
    let body = "x".repeat(50_000);
    let room_for_one_more = async |hub: &Hub| {
        let jetstream = hub.jetstream().await;
        let bytes = async || jetstream.stream("kept", "queue").await.unwrap()["state"]["bytes"].as_u64().unwrap();
        let before = bytes().await;
        hub.sender().post(body.clone()).await.accepted();
        bytes().await - before
    };

    upgrade(&mut hub.operators[0]).await;
    upgrade(&mut hub.ingests[0]).await;
    hub.wait_until_ready(&manifests).await;
    assert!(room_for_one_more(&hub).await > 50_000);
    receiver.wait_for_bodies([&body]).await;

    // The old dispatcher may yet come back.
    assert!(hub.dispatchers[0].stop().await.success());
    throughout(Duration::from_secs(2), "nothing is compressed", async || room_for_one_more(&hub).await > 50_000).await;

    hub.dispatchers[0].restart_with(&waystation());
    eventually("a message is compressed", async || room_for_one_more(&hub).await < 10_000).await;
    hub.wait_for_queues("flowing", [0, 0, 0]).await;
    assert!(receiver.delivered().iter().all(|delivered| *delivered == body));
}
