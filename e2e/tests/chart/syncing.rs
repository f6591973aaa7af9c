//! What the chart's notes say when a power cut could lose messages, or keep the hub down.

use serde_json::json;

use crate::helm::Release;

#[tokio::test]
async fn the_notes_warn_of_a_nats_that_may_not_survive_a_power_cut() {
    let external = json!({"enabled": false, "streamReplicas": 1, "external": {"url": "nats://nats:4222"}});
    for (nats, warning) in [
        (json!({"image": {"tag": "2.15.1-alpine"}}), None),
        (json!({"image": {"tag": "latest"}}), Some("is not repaired")),
        (json!({"syncAlways": false}), Some("set nats.syncAlways=true")),
        (external, Some("sync_interval: always")),
    ] {
        let notes = Release::beside_others().await.apply(json!({"nats": nats})).await.success().stdout;
        assert!(warning.map_or(!notes.contains("power cut"), |warning| notes.contains(warning)), "{notes}");
    }
}
