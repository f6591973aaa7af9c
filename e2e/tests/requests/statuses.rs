//! `successStatuses` and `finalStatuses`.

use serde_json::json;
use waystation_e2e::{Hub, Receiver, Reply, assert_mentions};

#[tokio::test]
async fn a_success_status_delivers_and_a_final_one_makes_a_dead_letter_at_once() {
    let receiver = Receiver::answering(|request| Reply::status(request.text().parse().unwrap()).body("no use")).await;
    let spec = json!({"successStatuses": [409], "finalStatuses": [400, 404], "errorRetry": "1h"});
    let hub = Hub::run(&[receiver.destination("api", spec)]).await;

    let mut ids = Vec::new();
    for status in ["400", "404", "409", "500"] {
        ids.push(hub.sender().post(status).await.id());
    }

    let status = hub.wait_for_queues("api", [0, 1, 2]).await;
    assert_eq!(status["state"], "Online");
    assert_eq!(receiver.count(), 4);
    hub.wait_for_metric("delivery_attempts_total", &[("destination", "api"), ("result", "success")], 1).await;
    assert_mentions(&hub.cli(&["show", "api", &ids[0]]).await.success().stdout, &["400", "no use"]);

    receiver.answer_status(200);
    hub.cli(&["replay", "api", "--all"]).await.success();
    receiver.wait_for_bodies(["400", "404"]).await;
}
