//! `waystation status`.

use serde_json::json;
use waystation_e2e::{Hub, Receiver, cli, eventually, free_address, settings};

use crate::support::{
    PARTIAL, UNREACHABLE, assert_exit, assert_mentions, hub_with_every_queue_in_use, post_all, run, start, to,
};

#[tokio::test]
async fn status_says_what_is_stuck_and_why() {
    let (hub, _receiver) = hub_with_every_queue_in_use().await;

    let billing = hub.destination("billing").await;
    assert_eq!(billing["owner"], "run");
    assert_eq!(billing["lastFailure"]["result"], "offline");
    assert_eq!(billing["lastFailure"]["status"], 503);
    assert!(billing["nextProbe"].as_str() > billing["lastFailure"]["time"].as_str(), "{billing}");
    // It takes five seconds of failures to count as offline.
    assert!(billing["oldestAgeSeconds"].as_f64() >= Some(4.0), "{billing}");

    let table = run(&hub, "status").await.success().stdout;
    let row = table.lines().find(|line| line.contains("billing")).unwrap();
    let cells: Vec<&str> = row.split_whitespace().collect();
    assert!(cells.windows(3).any(|run| run == ["3", "2", "1"]), "{table}");
    assert_mentions(&table, &["Offline", "run", "503"]);
}

#[tokio::test]
async fn status_of_one_destination_takes_its_id_in_any_case_and_script() {
    let receiver = Receiver::start().await;
    let id = "Büro 東京/EU?";
    let hub =
        Hub::run(&[to("office", &receiver, json!({"id": id, "suspend": true})), to("audit", &receiver, json!({}))])
            .await;
    let message = hub.sender().post("waiting").await.id();
    hub.wait_for_state(id, "Suspended").await;

    let text = hub.cli(&["status", "büro 東京/eu?"]).await.success().stdout;

    assert_mentions(&text, &[id, "Suspended"]);
    assert!(!text.contains("audit"), "{text}");
    assert_mentions(&hub.cli(&["messages", id]).await.success().stdout, &[&message]);
}

#[tokio::test]
async fn status_counts_held_messages() {
    let hub = Hub::run(&[settings(json!({"dispatchFromEndpoint": false}))]).await;
    post_all(&hub, 0..17).await;

    hub.wait_for_status("17 are held", |status| status["endpointQueue"]["held"] == 17).await;
    assert_mentions(&run(&hub, "status").await.stdout.to_lowercase(), &["endpoint queue", "17"]);
}

#[tokio::test]
async fn watch_keeps_printing_as_things_change_and_outlasts_a_restart() {
    let receiver = Receiver::start().await;
    let mut hub = Hub::run(&[to("billing", &receiver, json!({}))]).await;
    let mut watch = start(&hub, "status --watch");
    eventually("the first status is printed", async || watch.log().contains("billing")).await;

    hub.main().stop().await;
    hub.write(&[to("billing", &receiver, json!({"suspend": true}))]).await;
    hub.main().restart();

    eventually("the change is printed", async || watch.log().contains("Suspended")).await;
    assert!(watch.is_running());
}

#[tokio::test]
async fn with_no_dispatcher_status_still_has_the_queue_lengths_and_says_what_is_missing() {
    let receiver = Receiver::start().await;
    let mut hub = Hub::builder().separate(1, 0).start(&[to("billing", &receiver, json!({}))]).await;
    post_all(&hub, 0..3).await;

    hub.wait_for_queues("billing", [3, 0, 0]).await;
    hub.wait_for_status("a problem is named", |status| status["problems"].to_string().contains("dispatcher")).await;
    let printed = run(&hub, "status").await;
    assert_exit(&printed, PARTIAL);
    assert_mentions(&printed.text(), &["billing", "dispatcher"]);

    hub.add_dispatcher().await;
    eventually("status is well again", async || run(&hub, "status").await.succeeded()).await;
}

#[tokio::test]
async fn with_nats_down_status_prints_what_it_can_and_says_so() {
    let receiver = Receiver::start().await;
    let mut hub = Hub::separate(&[to("billing", &receiver, json!({}))]).await;

    hub.nats().nodes[0].kill();

    hub.wait_for_status("NATS is named", |status| status["problems"].to_string().contains("NATS")).await;
    let printed = run(&hub, "status").await;
    assert_exit(&printed, PARTIAL);
    assert_mentions(&printed.text(), &["billing", "NATS"]);
    assert_mentions(&run(&hub, "messages billing").await.failure().stderr, &["NATS"]);

    hub.nats().nodes[0].restart();
    eventually("status is well again", async || run(&hub, "status").await.succeeded()).await;
}

#[tokio::test]
async fn a_hub_that_cannot_be_reached_is_named_and_has_its_own_exit_code() {
    let address = free_address().to_string();

    let printed = cli(["status", "--admin-url", &format!("http://{address}")]).await;

    assert_exit(&printed, UNREACHABLE);
    assert_mentions(&printed.stderr, &[&address]);
}
