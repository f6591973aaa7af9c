//! The console, through the port-forward.

use std::process::Command;

use serde_json::json;
use waystation_e2e::{Browser, Process, console_address, eventually, eventually_within, waystation};

use crate::cluster::LIMIT;
use crate::installation::{Installation, one_nats_node, receiver, subscribe};

async fn open_console(hub: &Installation) -> (Process, Browser) {
    let mut command = Command::new(waystation());
    command.args(["console", "--no-open", "-n", &hub.namespace.name]);
    let console = Process::spawn("console", command);
    let browser = Browser::start().await;
    browser.open(&eventually("the address is printed", async || console_address(&console.log())).await).await;
    (console, browser)
}

#[tokio::test]
async fn the_console_outlasts_the_operators_pod_and_replays_through_the_port_forward() {
    let hub = Installation::start(one_nats_node()).await;
    let receiver = receiver(&hub.namespace).await;
    receiver.answer_status(400);
    subscribe(&hub.namespace, "billing", json!({"errorGiveup": 0})).await;
    let (_console, browser) = open_console(&hub).await;
    browser.wait_for("waystation-dispatcher-").await;

    hub.roll(&["deployment/waystation-operator"]).await;
    hub.sender().await.post("rejected at first").await.accepted();
    browser.wait_for("It has 1 dead letter.").await;

    receiver.answer_status(200);
    browser.click("See the dead letters").await;
    browser.click("Replay all").await;
    browser.click("Replay 1 dead letter").await;
    browser.wait_for("Replayed 1 dead letter to billing").await;
    receiver.wait_for_bodies(["rejected at first"]).await;
}

#[tokio::test]
async fn the_console_says_that_nats_has_lost_a_leader_and_recovers_on_the_same_view() {
    let hub = Installation::start(json!({})).await;
    let receiver = receiver(&hub.namespace).await;
    subscribe(&hub.namespace, "billing", json!({"suspend": true})).await;
    let first = hub.sender().await.post("before").await.id();
    let (_console, browser) = open_console(&hub).await;
    browser.click("billing").await;
    browser.wait_for(&first).await;
    let view = browser.client.current_url().await.unwrap();

    // With one node of three, no stream has a leader.
    hub.namespace.kubectl(&["scale", "statefulset/waystation-nats", "--replicas=1"]).await.success();
    let says_so = async || {
        let text = browser.text().await;
        ["cannot be reached", "NATS cannot be read", "has no leader"].iter().any(|words| text.contains(words))
    };
    eventually_within(LIMIT, "the page says that NATS is down", says_so).await;
    hub.namespace.kubectl(&["scale", "statefulset/waystation-nats", "--replicas=3"]).await.success();
    hub.wait_until_rolled_out(&["statefulset/waystation-nats", "deployment/waystation-ingest"]).await;

    let second = eventually_within(LIMIT, "a message is accepted", async || {
        let answer = hub.sender().await.request(http::Method::POST, "/", &[], "after").await.ok()?;
        (answer.status == 202).then(|| answer.id())
    })
    .await;
    browser.wait_for(&second).await;
    assert_eq!(browser.client.current_url().await.unwrap(), view);
    assert!(browser.text().await.contains(&first) && receiver.count() == 0);
}
