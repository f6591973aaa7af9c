//! `waystation run`: its own nats-server, its data, and its files.

use std::fs;

use serde_json::{Value, json};
use waystation_e2e::{Hub, Process, Receiver, Reply, Signal, cli, eventually, free_address, to_yaml};

use crate::support::{assert_apart, assert_mentions, ms, post_numbers};

#[tokio::test]
async fn it_starts_and_stops_its_own_nats_server() {
    let mut hub = Hub::run(&[]).await;
    for signal in [Signal::SIGTERM, Signal::SIGINT] {
        hub.main().ready().await;
        let children = hub.main().children();
        assert_eq!(children.len(), 1);
        hub.main().signal(signal);
        assert!(hub.main().exited().await.success());
        assert!(!Process::is_alive(children[0]));
        hub.main().restart();
    }
}

#[tokio::test]
async fn queues_retries_dead_letters_and_the_hubs_name_survive_a_stop_and_a_kill() {
    let receiver = Receiver::answering(|_| Reply::status(400)).await;
    let manifests = |waiting| {
        [
            receiver.destination("queued", json!({"suspend": waiting})),
            receiver.destination("retrying", json!({"errorRetry": if waiting { "1h" } else { "100ms" }})),
            receiver.destination("dead", json!({"errorGiveup": 0})),
        ]
    };
    let mut hub = Hub::run(&manifests(true)).await;

    for (round, signal) in (1..).zip([Signal::SIGTERM, Signal::SIGKILL]) {
        post_numbers(&hub, 0..5).await;
        let expect_all = async |hub: &Hub| {
            hub.wait_for_queues("queued", [5 * round, 0, 0]).await;
            hub.wait_for_queues("retrying", [0, 5 * round, 0]).await;
            hub.wait_for_queues("dead", [0, 0, 5 * round]).await;
        };
        expect_all(&hub).await;
        // The signal goes to the hub alone, so a kill gives it no chance to stop its server.
        hub.main().signal(signal);
        hub.main().exited().await;
        hub.main().restart();
        hub.main().ready().await;
        expect_all(&hub).await;
    }

    receiver.answer_status(200);
    hub.apply(&manifests(false)).await;
    eventually("all that waited is delivered", async || receiver.successes() == 20).await;
    let requests = receiver.requests();
    assert!(requests.iter().all(|request| request.header("via") == requests[0].header("via")));
}

#[tokio::test]
async fn a_restart_keeps_a_retrys_schedule_and_its_count_of_attempts() {
    let receiver = Receiver::answering(|request| Reply::status(if request.attempt() == 1 { 400 } else { 200 })).await;
    // Each start takes its own reading of NATS's clock, and leaves an error of up to 250 ms uncorrected.
    let mut hub = Hub::run(&[receiver.destination("a", json!({"errorRetry": "4250ms"}))]).await;
    hub.sender().post("x").await.accepted();
    receiver.wait_for(1).await;

    assert!(hub.main().stop().await.success());
    hub.main().restart();
    let requests = receiver.wait_for(2).await;
    assert_apart(&requests[0], &requests[1], ms(4000));
    assert_eq!(requests[1].attempt(), 2);
}

#[tokio::test]
async fn it_follows_the_files_in_its_folder() {
    let receiver = Receiver::start().await;
    let hub = Hub::run(&[receiver.destination("a", json!({}))]).await;
    let folder = hub.folder().join("manifests");
    let added = [receiver.destination("b", json!({}))];

    fs::write(folder.join("notes.txt"), "not: [a manifest").unwrap();
    fs::write(folder.join("more.yml"), to_yaml(&added)).unwrap();
    hub.wait_until_ready(&added).await;
    assert_eq!(receiver.destinations_of(&hub.sender().post("x").await).await.len(), 2);

    fs::remove_file(folder.join("more.yml")).unwrap();
    hub.wait_for("b", "is gone", Value::is_null).await;
    assert_eq!(hub.sender().post("y").await.accepted()["destinations"], 1);
}

#[tokio::test]
async fn a_second_hub_on_the_same_data_is_refused_and_the_first_goes_on() {
    let receiver = Receiver::start().await;
    let hub = Hub::run(&[receiver.destination("a", json!({}))]).await;

    let data = hub.folder().join("data").display().to_string();
    let nats_server = waystation_e2e::tool("nats-server").display().to_string();
    assert_mentions(&run_to_its_end(&hub.manifest_file(), &data, &nats_server).await, &[&data]);
    hub.sender().post("x").await.accepted();
    receiver.wait_for_bodies(["x"]).await;
}

#[tokio::test]
async fn it_says_what_is_wrong_when_it_cannot_start() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("hub.yaml");
    let data = folder.path().join("data").display().to_string();
    let nats_server = waystation_e2e::tool("nats-server").display().to_string();
    assert_mentions(&run_to_its_end(&file, &data, &nats_server).await, &["hub.yaml"]);

    fs::write(&file, to_yaml(&[Receiver::stopped().destination("billing", json!({"timeout": "soon"}))])).unwrap();
    assert_mentions(&run_to_its_end(&file, &data, &nats_server).await, &["hub.yaml", "billing", "timeout"]);

    fs::write(&file, to_yaml(&[Receiver::stopped().destination("billing", json!({}))])).unwrap();
    let missing = folder.path().join("absent").display().to_string();
    assert_mentions(&run_to_its_end(&file, &data, &missing).await, &["nats-server", "absent"]);
}

/// Starts a hub that must fail, and returns what it said.
async fn run_to_its_end(manifests: &std::path::Path, data: &str, nats_server: &str) -> String {
    let mut args = ["run", "-f", manifests.to_str().unwrap(), "--data-dir", data, "--nats-server", nats_server]
        .map(String::from)
        .to_vec();
    args.extend(["listen", "metrics-listen", "admin-listen"].map(|flag| format!("--{flag}={}", free_address())));
    let ended = tokio::time::timeout(waystation_e2e::PATIENCE, cli(args)).await;
    ended.expect("the hub should not have started").failure().stderr
}
