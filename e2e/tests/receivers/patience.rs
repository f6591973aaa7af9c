//! A destination that sets nothing gets over short trouble by itself. The simulation has the schedules and the rates.

use std::time::Duration;

use serde_json::json;
use waystation_e2e::{Hub, Receiver, Reply, eventually_within, settings};

#[tokio::test]
async fn by_default_one_error_and_one_outage_each_cost_seconds() {
    let rejecting = Receiver::answering(|request| Reply::status(if request.attempt() == 1 { 500 } else { 200 })).await;
    let away = Receiver::stopped();
    let hub = Hub::run(&[
        settings(json!({"errorRetry": null})),
        rejecting.destination("rejecting", json!({})),
        away.destination("away", json!({})),
    ])
    .await;

    hub.sender().post("m").await.accepted();

    hub.wait_for_state("away", "Offline").await;
    away.up().await;
    let limit = Duration::from_secs(40);
    let both_have_it = async || away.successes() == 1 && rejecting.successes() == 1;
    eventually_within(limit, "both destinations have the message", both_have_it).await;
}
