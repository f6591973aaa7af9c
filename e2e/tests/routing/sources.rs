//! Field sources that are computed.

use serde_json::json;
use waystation_e2e::{Hub, Receiver, documented, from_yaml, released_waystation, secret, settings, waystation};

#[tokio::test]
async fn the_recipe_for_cloud_events_tells_one_id_from_two_sources_apart() {
    let receiver = Receiver::start().await;
    let senders = from_yaml(&documented("reference/providers.md", "- name: events\n")).remove(0);
    let mut token = secret("events", "unused");
    token["stringData"]["secret"] = json!("token");
    let hub =
        Hub::run(&[settings(json!({"ingest": {"senders": senders}})), token, receiver.destination("all", json!({}))])
            .await;
    let bearer = ("authorization", "Bearer token");

    for source in ["/shop", "/bank"] {
        let binary = [bearer, ("ce-specversion", "1.0"), ("ce-source", source), ("ce-id", "1")];
        assert!(hub.sender().post_to("/events", &binary, source).await.accepted()["duplicate"].is_null());
        let structured = json!({"specversion": "1.0", "source": source, "id": "1"}).to_string();
        assert_eq!(hub.sender().post_to("/events", &[bearer], structured).await.accepted()["duplicate"], true);
    }

    receiver.wait_for_bodies(["/shop", "/bank"]).await;
}

#[tokio::test]
async fn a_pod_of_the_previous_release_holds_a_computed_source_back_until_it_is_replaced() {
    let receiver = Receiver::start().await;
    let mut hub = Hub::separate(&[receiver.destination("ledger", json!({}))]).await;
    hub.ingests[0].stop().await;
    hub.ingests[0].restart_with(&released_waystation());
    hub.ingests[0].ready().await;
    hub.wait_for_status("the old pod is listed", |status| status["pods"].to_string().contains("\"0.2.0\"")).await;

    let edit = json!({"url": format!("{}/edited", receiver.url()), "ordering": {"key": [{"cel": "body.account"}]}});
    hub.write(&[receiver.destination("ledger", edit)]).await;

    let held_back = hub.wait_for("ledger", "is held back", |status| status["reason"] == "AwaitingUpgrade").await;
    waystation_e2e::assert_mentions(&held_back.to_string(), &["spec.ordering.key[0].cel", "ingest-0"]);
    hub.sender().post("before").await.accepted();
    assert_eq!(receiver.wait_for(1).await[0].target, "/ledger");

    hub.ingests[0].stop().await;
    hub.ingests[0].restart_with(&waystation());
    hub.ingests[0].ready().await;
    hub.wait_for("ledger", "is ready", |status| status["ready"] == true).await;
    hub.sender().post("after").await.accepted();
    assert_eq!(receiver.wait_for(2).await[1].target, "/edited");
}
