//! Which messages a tenant's Destinations are offered, wherever messages are routed.

use serde_json::{Value, json};
use waystation_e2e::{Hub, Receiver, assert_mentions, cli, merge, noise, secret, settings, tenant};

/// A hub with the senders `shop` and `payments`, whose tokens are their names. The tenant `team` is offered `shop`.
fn shared_hub(more_settings: Value, destinations: &[Value]) -> Vec<Value> {
    let sender = |name| json!({"name": name, "scheme": "Bearer", "secretRefs": [{"name": name, "key": "value"}]});
    let spec = json!({
        "ingest": {"senders": [sender("shop"), sender("payments")]},
        "tenants": [tenant("team", json!({"senders": ["shop"], "destinations": 2}))],
    });
    let hub = [settings(merge(spec, more_settings)), secret("shop", "shop"), secret("payments", "payments")];
    [&hub[..], destinations].concat()
}

fn of_team(destination: Value) -> Value {
    merge(destination, json!({"metadata": {"namespace": "team"}}))
}

async fn start(manifests: &[Value], ids: &[&str]) -> Hub {
    let hub = Hub::builder().launch(manifests).await;
    for id in ids {
        hub.wait_for(id, "is ready", |status| status["ready"] == true).await;
    }
    hub
}

async fn post_as(hub: &Hub, sender: &str, body: &str) {
    hub.sender().post_with(&[("Authorization", &format!("Bearer {sender}"))], body.to_owned()).await.accepted();
}

#[tokio::test]
async fn the_sender_rule_holds_for_held_messages_for_missed_ones_and_in_explain() {
    let ours = Receiver::start().await;
    let theirs = Receiver::start().await;
    let destinations = [
        ours.destination("all", json!({})),
        of_team(theirs.destination("all", json!({}))),
        of_team(theirs.destination("prying", json!({"include": [{"cel": "int(body.card) > 0"}]}))),
        of_team(theirs.destination("third", json!({}))),
    ];
    let hub = start(&shared_hub(json!({"dispatchFromEndpoint": false}), &destinations), &["all", "team/all"]).await;
    assert_eq!(hub.destination("team/third").await["reason"], "OverLimit");
    post_as(&hub, "payments", r#"{"card": "held"}"#).await;
    post_as(&hub, "shop", r#"{"card": 0}"#).await;
    hub.write(&shared_hub(json!({}), &destinations)).await;
    ours.wait_for(2).await;
    post_as(&hub, "payments", r#"{"card": "new"}"#).await;
    post_as(&hub, "shop", r#"{"card": -1}"#).await;

    ours.wait_for(4).await;
    theirs.wait_for_bodies([r#"{"card": 0}"#, r#"{"card": -1}"#]).await;
    hub.wait_for_metric("dropped_messages_total", &[("destination", "team/third"), ("reason", "no_queue")], 2).await;
    assert_eq!(hub.metrics().await.count("filter_errors_total", &[("destination", "team/prying")]), 0);
    hub.wait_for_metric("destination_info", &[("destination", "team/third"), ("destination_namespace", "team")], 1)
        .await;

    let file = hub.manifest_file();
    let explained = cli(["explain", "--sender=payments", "-f", file.to_str().unwrap()]).await.success().stdout;
    let row = explained.lines().find(|line| line.starts_with("team/all")).unwrap();
    assert_mentions(row, &[" no ", "tenants[].senders"]);
}

#[tokio::test]
async fn a_pod_that_queues_unfiltered_still_applies_the_sender_rule() {
    let receiver = Receiver::start().await;
    let manifests = shared_hub(json!({}), &[of_team(receiver.destination("all", json!({})))]);
    let mut hub = Hub::builder().separate(1, 1).launch(&manifests).await;
    hub.wait_for("team/all", "is ready", |status| status["ready"] == true).await;
    hub.wait_for_status("nothing is held", |status| status["endpointQueue"]["holding"] == false).await;
    hub.main().stop().await;
    let jetstream = hub.jetstream().await;
    jetstream.edit_config(|config| config["destinations"][0]["spec"]["later"] = json!(true)).await;
    waystation_e2e::eventually("ingest has the config", async || hub.ingests[0].log().contains("later")).await;

    post_as(&hub, "payments", "theirs").await;
    post_as(&hub, "shop", "ours").await;
    assert_eq!(jetstream.messages("team/all", "queue").await, 1);
}

#[tokio::test]
async fn a_tenants_costly_filter_is_run_at_delivery_and_refuses_nobody() {
    let receiver = Receiver::start().await;
    let costly = json!([{"cel": "body.a.exists(x, body.b.exists(y, x == y))"}]);
    let manifests = |spec: Value, suspend| {
        shared_hub(spec, &[of_team(receiver.destination("costly", json!({"include": costly, "suspend": suspend})))])
    };
    let message = |from: u32| json!({"a": Vec::from_iter(0..150), "b": Vec::from_iter(from..from + 150)}).to_string();
    let hub = start(&manifests(json!({"dispatchFromEndpoint": false}), true), &["team/costly"]).await;
    post_as(&hub, "shop", &message(200)).await;
    hub.write(&manifests(json!({}), true)).await;
    hub.wait_for_queues("team/costly", [1, 0, 0]).await;

    post_as(&hub, "shop", &message(300)).await;
    post_as(&hub, "shop", &message(149)).await;
    post_as(&hub, "shop", r#"{"a": [1], "b": [2]}"#).await;
    // The three costly ones are queued unfiltered, and the cheap one is filtered out at once.
    hub.wait_for_queues("team/costly", [3, 0, 0]).await;

    hub.write(&manifests(json!({}), false)).await;
    hub.wait_for_queues("team/costly", [0, 0, 0]).await;
    assert_eq!(receiver.delivered(), [message(149)]);
}

#[tokio::test]
async fn a_copy_that_has_matched_at_delivery_is_never_filtered_again() {
    let receiver = Receiver::start().await;
    receiver.answer_status(400);
    let manifests = |cel: &str| {
        shared_hub(json!({}), &[of_team(receiver.destination("costly", json!({"include": [{"cel": cel}]})))])
    };
    let hub = start(&manifests("body.a.exists(x, body.b.exists(y, x == y))"), &["team/costly"]).await;
    let message = json!({"a": Vec::from_iter(0..150), "b": Vec::from_iter(149..299)}).to_string();
    post_as(&hub, "shop", &message).await;
    hub.wait_for_queues("team/costly", [0, 1, 0]).await;

    hub.write(&manifests("false")).await;
    waystation_e2e::eventually("the edit is in force", async || {
        let answer = hub.sender().post_with(&[("Authorization", "Bearer shop")], r#"{"a": [1], "b": [1]}"#).await;
        answer.accepted()["destinations"] == 0
    })
    .await;
    hub.wait_for("team/costly", "is ready", |status| status["ready"] == true).await;
    receiver.answer_status(200);
    hub.cli(&["retry", "team/costly"]).await.success();

    receiver.wait_for_bodies([message]).await;
}

#[tokio::test]
async fn a_tenant_that_reserves_more_than_its_new_limit_says_so_and_keeps_running() {
    let receiver = Receiver::start().await;
    let manifests = |limit: &str, queue: &str| {
        let reserving = of_team(receiver.destination("x", json!({"storage": {"queue": queue}})));
        [settings(json!({"tenants": [tenant("team", json!({"storage": limit}))]})), reserving]
    };
    let hub = start(&manifests("256Mi", "128Mi"), &["team/x"]).await;

    hub.write(&manifests("128Mi", "128Mi")).await;
    hub.wait_for("team/x", "is over its limit", |status| status["reason"] == "OverLimit").await;
    hub.sender().post("m").await.accepted();
    receiver.wait_for(1).await;

    hub.write(&manifests("128Mi", "8Mi")).await;
    hub.wait_for("team/x", "is ready", |status| status["ready"] == true).await;
}

#[tokio::test]
async fn status_says_that_a_tenants_full_queue_drops_messages() {
    let small = Receiver::stopped().destination("x", json!({"suspend": true, "storage": {"queue": "1Ki"}}));
    let hub = start(&shared_hub(json!({}), &[of_team(small)]), &["team/x"]).await;

    post_as(&hub, "shop", &noise(2000)).await;

    assert_eq!(hub.wait_for_trouble("Dropping", &["has dropped 1 message"]).await["destination"], "team/x");
}

#[tokio::test]
async fn a_backup_is_not_restored_to_another_namespaces_tenant_unasked() {
    let receiver = Receiver::stopped();
    let old = Hub::run(&[receiver.destination("squatted", json!({"id": "team/x", "suspend": true}))]).await;
    old.sender().post("secret").await.accepted();
    let file = old.folder().join("hub.backup");
    let file = file.to_str().unwrap();
    old.cli(&["backup", file]).await.success();

    let new = start(&shared_hub(json!({}), &[of_team(receiver.destination("x", json!({})))]), &["team/x"]).await;
    assert_mentions(&new.cli(&["restore", file]).await.failure().stderr, &["belongs to the tenant team", "default"]);
    new.cli(&["restore", file, "--rename", "team/x", "team/x"]).await.success();
    new.wait_for_queues("team/x", [1, 0, 0]).await;
}
