//! Who holds an id, and who gets the queues that are left without a resource.

use serde_json::{Value, json};
use waystation_e2e::{Receiver, settings, tenant};

use crate::cluster::{Namespace, is_stalled, message};

#[tokio::test]
async fn a_duplicate_id_waits_and_takes_over_the_queues_when_the_holder_is_deleted() {
    let namespace = Namespace::create().await;
    let old = Receiver::stopped();
    let new = Receiver::start().await;
    let hub = namespace.hub().start(&[old.destination("the-holder", json!({"id": "Billing"}))]).await;

    namespace.apply(&[new.destination("a-successor", json!({"id": "BILLING"}))]).await.success();
    let duplicate = namespace.wait_for_reason("a-successor", "DuplicateId").await;
    assert!(is_stalled(&duplicate) && message(&duplicate).contains("the-holder"), "{}", duplicate["status"]);
    namespace.wait_for_event("a-successor", "DuplicateId").await;
    for number in 0..10 {
        assert_eq!(hub.sender().post(number.to_string()).await.accepted()["destinations"], 1);
    }
    namespace.wait_for_queues("the-holder", [10, 0, 0]).await;
    assert_eq!(new.count(), 0);

    namespace.delete("the-holder").await;
    namespace.wait_until_gone("the-holder").await;
    assert_eq!(namespace.wait_for_reason("a-successor", "Ready").await["status"]["id"], "BILLING");
    new.wait_for_bodies(0..10).await;
}

#[tokio::test]
async fn deleting_a_duplicate_leaves_the_holders_queues_alone() {
    let namespace = Namespace::create().await;
    let receiver = Receiver::start().await;
    let hub = namespace.hub().start(&[receiver.destination("holder", json!({"suspend": true}))]).await;
    hub.sender().post("kept").await.accepted();

    namespace
        .apply(&[receiver.destination("twin", json!({"id": "holder", "deletionPolicy": "Purge"}))])
        .await
        .success();
    namespace.wait_for_reason("twin", "DuplicateId").await;
    namespace.delete("twin").await;
    namespace.wait_until_gone("twin").await;

    hub.apply(&[receiver.destination("holder", json!({}))]).await;
    receiver.wait_for_bodies(["kept"]).await;
}

#[tokio::test]
async fn orphaned_queues_are_kept_reported_and_adopted_only_from_their_own_namespace() {
    let home = Namespace::create().await;
    let other = Namespace::create().await;
    let unwatched = Namespace::create().await;
    let rightful = Receiver::start().await;
    let stranger = Receiver::start().await;
    unwatched.apply(&[stranger.destination("unwatched", json!({}))]).await.success();
    let hub = home.hub().flags("operator", &["--watch-namespaces", &other.name]);
    // The hub's own namespace may write any id, even one that a tenant's Destination would get.
    let id = format!("{}/billing", other.name);
    let settings = settings(json!({"tenants": [tenant("*", json!({}))]}));
    let mut hub =
        hub.start(&[settings.clone(), rightful.destination("billing", json!({"id": id, "suspend": true}))]).await;
    for number in 0..5 {
        assert_eq!(hub.sender().post(number.to_string()).await.accepted()["destinations"], 1);
    }

    // The resource is deleted while no operator runs, as in an uninstall.
    hub.operators[0].stop().await;
    home.kubectl(&["patch", "destination", "billing", "--type=merge", "-p", r#"{"metadata":{"finalizers":null}}"#])
        .await
        .success();
    home.delete("billing").await;
    hub.operators[0].restart();
    let orphans = json!([{"id": id, "namespace": home.name, "queued": 5, "retrying": 0, "deadLetters": 0}]);
    home.wait_for_settings("reports the orphan", |found| found["status"]["orphanedQueues"] == orphans).await;

    other
        .apply(&[stranger.destination("billing", json!({})), stranger.destination("guest", json!({}))])
        .await
        .success();
    other.wait_for_reason("billing", "QueuesOwnedElsewhere").await;
    other.wait_for_reason("guest", "Ready").await;

    hub.apply(&[settings, rightful.destination("renamed", json!({"id": id.to_uppercase()}))]).await;
    rightful.wait_for_bodies(0..5).await;
    home.wait_for_event("renamed", "QueuesAdopted").await;
    let no_orphans = |found: &Value| found["status"]["orphanedQueues"].as_array().is_none_or(Vec::is_empty);
    home.wait_for_settings("reports no orphan", no_orphans).await;
    assert_eq!(stranger.count(), 0);
    assert_eq!(unwatched.get("destination/unwatched").await["status"], Value::Null);
}
