//! Who may post, who may operate, and what is left after an erasure.

use serde_json::json;
use waystation_e2e::{Hub, Receiver, Reply, as_root, assert_mentions, eventually, output, settings};

#[tokio::test]
async fn an_exposed_ingest_takes_nothing_until_a_sender_is_listed() {
    let destination = Receiver::stopped().destination("a", json!({}));
    let hub = Hub::builder().flags("ingest", &["--require-senders"]).start(std::slice::from_ref(&destination)).await;

    assert_mentions(&hub.sender().post("m").await.refused(503).to_string(), &["ingest.senders"]);
    hub.wait_for_trouble("SenderRefused", &["ingest.senders"]).await;

    let anyone = json!({"name": "anyone", "scheme": "None", "path": "/"});
    hub.apply(&[settings(json!({"ingest": {"senders": [anyone]}})), destination]).await;
    hub.sender().post("m").await.accepted();
}

#[tokio::test]
async fn another_user_of_the_machine_cannot_use_the_admin_api_of_run_needs_root() {
    let hub = Hub::run(&[]).await;
    let url = format!("{}/v1/status", hub.operators[0].admin_url());
    let as_user = async |user: &str| {
        let mut command = as_root("setpriv");
        command.args(["--reuid", user, "curl", "-sS", "--noproxy", "*", "-H", "Waystation-Admin: 1", &url]);
        output(command).await.success().stdout
    };

    assert_mentions(&as_user("nobody").await, &["403", "only the user who started this hub"]);
    assert_mentions(&as_user("root").await, &["destinations"]);
}

#[tokio::test]
async fn erasing_history_erases_the_receivers_answer_in_status_for_good() {
    let receiver = Receiver::answering(|_| Reply::status(422).body("no account for ann@example.com")).await;
    let with =
        |retention| [settings(json!({"history": {"retention": retention}})), receiver.destination("a", json!({}))];
    let hub = Hub::separate(&with("1d")).await;
    hub.sender().post("m").await.accepted();
    hub.wait_for("a", "shows the answer", |status| status.to_string().contains("ann@")).await;
    hub.wait_for_queues("a", [0, 1, 0]).await;

    hub.cli(&["purge", "a", "--queue", "all", "--yes"]).await.success();
    hub.apply(&with("0s")).await;
    hub.apply(&with("1d")).await;

    eventually("the answer is gone", async || !hub.status().await.to_string().contains("ann@")).await;
    assert_eq!(hub.destination("a").await["lastFailure"]["status"], 422);
}
