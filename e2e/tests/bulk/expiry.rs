//! `maxAge`, from the queue to a replay and a resend.

use serde_json::json;
use waystation_e2e::{Hub, Receiver, assert_mentions};

use crate::support::{dead_letters, post_lines, splitting};

#[tokio::test]
async fn a_suspended_backlog_expires_and_a_replay_or_a_resend_starts_its_age_again() {
    let receiver = Receiver::start().await;
    let settings = splitting(json!({"history": {"size": "64Mi", "bodies": true}}));
    let manifests =
        |suspend| [settings.clone(), receiver.destination("pager", json!({"maxAge": "5s", "suspend": suspend}))];
    let hub = Hub::run(&manifests(true)).await;
    let first = post_lines(&hub, 0..300).await;
    let first = first["id"].as_str().unwrap();

    hub.wait_for_queues("pager", [0, 0, 300]).await;
    assert_mentions(&dead_letters(&hub, "pager").await, &["expired"]);
    assert_mentions(&hub.cli(&["messages", "pager", "--queue", "dead"]).await.success().stdout, &["expired"]);
    hub.wait_for_metric("dead_letters_total", &[("reason", "expired")], 300).await;

    hub.apply(&manifests(false)).await;
    hub.wait_for_state("pager", "Online").await;
    hub.cli(&["replay", "pager", first]).await.success();
    receiver.wait_for(1).await;
    hub.cli(&["resend", "pager", first]).await.success();
    receiver.wait_for(2).await;
    assert_eq!(receiver.delivered(), ["0", "0"]);
}
