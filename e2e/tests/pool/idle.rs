//! An idle destination has no consumer, and still finds its messages.

use serde_json::json;
use waystation_e2e::{Hub, Receiver, elastic_settings};

#[tokio::test]
async fn a_scan_finds_a_message_whose_nudge_was_lost() {
    let receiver = Receiver::start().await;
    let spec = json!({"dispatcher": {"scanInterval": "500ms"}});
    let mut hub =
        Hub::builder().separate(1, 0).start(&[elastic_settings(json!({})), receiver.destination("a", spec)]).await;
    hub.sender().post("m").await.accepted();
    let jetstream = hub.jetstream().await;
    let queue = jetstream.stream_name("a", "queue").await;
    let stored = jetstream.api(&format!("STREAM.MSG.GET.{queue}"), json!({"seq": 1})).await["message"].clone();
    jetstream.api(&format!("STREAM.PURGE.{queue}"), json!({})).await;
    hub.add_dispatcher().await;
    hub.wait_for_owner("a").await;

    let payload = base64::Engine::decode(&base64::prelude::BASE64_STANDARD, stored["data"].as_str().unwrap()).unwrap();
    jetstream.client.request(stored["subject"].as_str().unwrap().to_owned(), payload.into()).await.unwrap();
    receiver.wait_for_bodies(["m"]).await;
}
