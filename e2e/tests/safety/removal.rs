//! A Destination leaves the config only when it really is deleted.

use std::time::Duration;

use serde_json::{Value, json};
use waystation_e2e::{Hub, Namespace, Receiver, eventually, settings, tenant, to_yaml, under_load};

use crate::support::{api_link, post_until_accepted, reached};

const API_LATENCY: Duration = Duration::from_millis(200);
const EDITS: usize = 12;

/// Starts a hub with this Destination and one other. With no other, a missed message would be held and not lost.
async fn hub_with(namespace: &Namespace, destination: Value) -> Hub {
    let other = Receiver::stopped().destination("other", json!({"suspend": true}));
    namespace.hub().api_links().start(&[destination, other]).await
}

async fn strip_finalizer(namespace: &Namespace) {
    let patch = r#"{"metadata":{"finalizers":null}}"#;
    namespace.kubectl(&["patch", "destination/billing", "--type=merge", "-p", patch]).await.success();
}

/// Edits `billing` again and again under load, with a distant API server. Asserts that it misses no message.
async fn assert_nothing_is_missed(edit: impl AsyncFn(&Namespace, &Receiver, usize)) {
    let namespace = Namespace::create().await;
    let receiver = Receiver::start().await;
    let hub = hub_with(&namespace, receiver.destination("billing", json!({}))).await;
    api_link(&hub).delay(API_LATENCY);

    let edits = async {
        for round in 0..EDITS {
            edit(&namespace, &receiver, round).await;
            tokio::time::sleep(API_LATENCY).await;
        }
        let is_protected = |found: &Value| found["metadata"]["finalizers"] == json!(["waystation.dev/queues"]);
        namespace.wait_for("billing", "has its finalizer again", is_protected).await;
        namespace.wait_for_reason("billing", "Ready").await;
    };
    let sent = under_load(hub.sender(), edits).await;

    assert!(!sent.accepted.is_empty());
    receiver.wait_for_bodies(sent.accepted).await;
}

#[tokio::test]
async fn a_destination_misses_nothing_while_it_is_replaced() {
    assert_nothing_is_missed(async |namespace, receiver, round| {
        let manifest = to_yaml(&[receiver.destination("billing", json!({"headers": {"X-Round": round.to_string()}}))]);
        let args = ["replace", "-n", &namespace.name, "-f", "-"];
        // A replacement conflicts with any write of the operator's that comes between kubectl's read and its write.
        let replace = async || namespace.kubernetes.kubectl_with_input(&args, &manifest).await.succeeded();
        eventually("the Destination is replaced", replace).await;
    })
    .await;
}

#[tokio::test]
async fn a_destination_misses_nothing_while_its_finalizer_is_stripped() {
    assert_nothing_is_missed(async |namespace, _, round| {
        strip_finalizer(namespace).await;
        // The new label makes the operator's attempt to put the finalizer back conflict.
        namespace.kubectl(&["label", "destination/billing", &format!("round={round}"), "--overwrite"]).await.success();
    })
    .await;
}

/// Deletes `billing` past its finalizer. The operator's link must be stalled, or it would put the finalizer back.
async fn force_deletion(namespace: &Namespace) {
    strip_finalizer(namespace).await;
    namespace.delete("billing").await;
    namespace.wait_until_gone("billing").await;
}

#[tokio::test]
async fn a_destination_that_is_made_again_keeps_its_backlog_and_one_that_is_deleted_goes() {
    let namespace = Namespace::create().await;
    let receiver = Receiver::start().await;
    let suspended = receiver.destination("billing", json!({"suspend": true}));
    let hub = hub_with(&namespace, suspended.clone()).await;
    hub.sender().post_many(20, |number| number.to_string()).await;

    api_link(&hub).stall();
    force_deletion(&namespace).await;
    namespace.apply(&[receiver.destination("billing", json!({}))]).await.success();
    post_until_accepted(&hub, "/", "before the operator knows").await;
    api_link(&hub).restore();

    namespace.wait_for_reason("billing", "Ready").await;
    post_until_accepted(&hub, "/", "afterwards").await;
    receiver.wait_for_bodies(0..20).await;
    receiver.wait_for_bodies(["before the operator knows", "afterwards"]).await;
    hub.wait_for_queues("billing", [0, 0, 0]).await;

    hub.apply(&[suspended]).await;
    hub.wait_for_state("billing", "Suspended").await;
    post_until_accepted(&hub, "/", "left behind").await;
    api_link(&hub).stall();
    force_deletion(&namespace).await;
    api_link(&hub).restore();

    let status = hub.wait_for_status("its queues are orphaned", |status| status["orphanedQueues"][0].is_object()).await;
    assert_eq!(status["orphanedQueues"][0]["id"], "billing");
    assert!(status["orphanedQueues"][0]["queued"].as_u64() >= Some(1), "{status}");
    let reaches_one = async || post_until_accepted(&hub, "/", "x").await.json()["destinations"] == 1;
    eventually("ingest no longer routes to it", reaches_one).await;
}

#[tokio::test]
async fn a_deleted_role_binding_frees_the_finalizers_and_removes_no_destination() {
    let own = Namespace::create().await;
    let team = Namespace::on(own.kubernetes.clone()).await;
    let receiver = Receiver::start().await;
    team.kubectl(&["create", "rolebinding", "hub", "--clusterrole=view", "--user=hub"]).await.success();
    let flags = ["--watch-namespaces", &team.name, "--role-binding", "hub"];
    let settings = settings(json!({"tenants": [tenant("*", json!({}))]}));
    let hub =
        own.hub().flags("operator", &flags).start(&[settings.clone(), receiver.destination("own", json!({}))]).await;
    team.apply(&[receiver.destination("theirs", json!({}))]).await.success();
    team.wait_for_reason("theirs", "Ready").await;

    // kubectl returns once the operator has let the binding go.
    team.kubectl(&["delete", "rolebinding", "hub"]).await.success();

    hub.apply(&[settings, receiver.destination("later", json!({}))]).await;
    assert_eq!(reached(&hub, &receiver, "/").await, ["later", "own", "theirs"]);
}
