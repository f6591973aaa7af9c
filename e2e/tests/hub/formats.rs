//! What a release has stored, and every later one must still find. Never edit these values.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use waystation_e2e::{Hub, Receiver, eventually};

#[tokio::test]
async fn stream_names_message_ids_and_key_hashes_keep_their_recipes() {
    let spec = json!({"id": "Zürich EU", "suspend": true, "ordering": {"key": [{"header": "Idempotency-Key"}]}});
    let hub = Hub::separate(&[Receiver::stopped().destination("a", spec)]).await;
    hub.sender().request(http::Method::POST, "/", &[("Idempotency-Key", "k")], "m").await.unwrap().accepted();

    assert_eq!(
        hub.jetstream().await.stream_name("Zürich EU", "queue").await,
        "WS_z-rich-eu_c331942bfe19d65886ee_queue"
    );
    let listed: Value = hub.cli(&["messages", "zürich eu", "-o", "json"]).await.success().json();
    assert_eq!(listed["messages"][0]["id"], "f6dc1034-b093-8d79-91b9-6f328cb1e489");
    assert_eq!(listed["messages"][0]["key"], "f4d01c8ba81fc09c386766c456e010d1");
}

#[tokio::test]
async fn pods_run_on_a_config_of_version_1() {
    let receiver = Receiver::start().await;
    let mut hub = Hub::separate(&[receiver.destination("a", json!({}))]).await;
    hub.main().stop().await;

    let generation = u64::MAX / 2;
    let snapshot = json!({
        "generation": generation, "generatedName": "from-version-1", "settings": {"loopLimit": 1}, "settingsSince": 1,
        "senders": null, "hold": "Off", "holdSince": 1,
        "destinations": [{
            "namespace": "default", "name": "a", "uid": "u", "spec": {"url": receiver.url(), "headers": {"x-from": "1"}},
            "credentials": null, "withheld": null, "draining": false, "since": 1, "retargeted": 0,
        }],
    });
    let mut stored = GzEncoder::new([&[1, 0, 0, 0, 0][..], &generation.to_be_bytes()].concat(), Compression::fast());
    stored.write_all(snapshot.to_string().as_bytes()).unwrap();
    let client = async_nats::connect(hub.nats().url()).await.unwrap();
    client.request("$KV.WS_config.current", stored.finish().unwrap().into()).await.unwrap();

    eventually("both pods run it", async || {
        hub.sender().post("m").await.accepted();
        receiver
            .requests()
            .iter()
            .any(|r| r.header("via") == Some("1.1 from-version-1") && r.header("x-from") == Some("1"))
    })
    .await;
}
