//! When an upgrade restarts the NATS pods, and which image then repairs their stores.

use serde_json::{Value, json};
use waystation_e2e::{merge, released_chart};

use crate::helm::{Release, find, render};

const NATS: &str = "statefulset/waystation-nats";

fn tagged(tag: &str) -> Value {
    json!({"image": {"repository": "registry.example/hub", "tag": tag}})
}

/// Installs or upgrades the release, and returns the template of its NATS pods.
async fn apply(release: &Release, values: Value) -> Value {
    release.apply(values).await.success();
    release.get(NATS).await["spec"]["template"].take()
}

async fn rendered(values: Value) -> Value {
    find(&render(values).await, "StatefulSet", "waystation-nats")["spec"]["template"].clone()
}

fn repair(pod: &Value) -> &Value {
    &pod["spec"]["initContainers"][0]
}

async fn set_status(release: &Release, status: Value) {
    let patch = format!("-p={}", json!({"status": status}));
    let args = ["patch", NATS, "--subresource=status", "--type=merge", &patch, "-n", &release.namespace];
    release.kubernetes.kubectl(&args).await.success();
}

#[tokio::test]
async fn a_new_tag_reaches_the_nats_pods_only_when_they_restart_anyway() {
    let release = Release::beside_others().await;
    let first = apply(&release, tagged("one")).await;
    assert_eq!(repair(&first)["image"], "registry.example/hub:one");
    let running = json!({"observedGeneration": 1, "replicas": 3, "readyReplicas": 3, "currentRevision": "a", "updateRevision": "a"});
    set_status(&release, running).await;

    for tag in ["two", "three"] {
        assert_eq!(apply(&release, tagged(tag)).await, first);
    }
    let ingest = release.get("deployment/waystation-ingest").await;
    assert_eq!(ingest["spec"]["template"]["spec"]["containers"][0]["image"], "registry.example/hub:three");

    let changed = apply(&release, merge(tagged("four"), json!({"nats": {"maxPayload": "9Mi"}}))).await;
    assert_eq!(repair(&changed)["image"], "registry.example/hub:four");
}

#[tokio::test]
async fn a_tag_with_which_the_nats_pods_do_not_start_can_be_corrected() {
    let release = Release::beside_others().await;
    apply(&release, tagged("typo")).await;
    set_status(&release, json!({"observedGeneration": 1, "replicas": 3})).await;
    assert_eq!(repair(&apply(&release, tagged("one")).await)["image"], "registry.example/hub:one");

    set_status(&release, json!({"readyReplicas": 2, "currentRevision": "a", "updateRevision": "b"})).await;
    assert_eq!(repair(&apply(&release, tagged("two")).await)["image"], "registry.example/hub:two");
}

#[tokio::test]
async fn the_last_releases_repair_is_replaced_even_if_the_chart_is_upgraded_first() {
    let release = Release::beside_others().await;
    release.apply_chart(&released_chart(), tagged("0.2.0")).await.success();
    apply(&release, tagged("0.2.0")).await;

    let pod = apply(&release, tagged("0.3.0")).await;
    assert_eq!(repair(&pod)["image"], "registry.example/hub:0.3.0");
    assert_eq!(pod["spec"]["initContainers"][1], Value::Null);
}

#[tokio::test]
async fn without_a_cluster_a_tag_of_its_own_keeps_the_nats_pods_as_they_are() {
    let pinned = |tag| merge(tagged(tag), json!({"nats": {"repairTag": "one"}}));
    assert_eq!(rendered(pinned("two")).await, rendered(tagged("one")).await);
}

#[tokio::test]
async fn only_a_synced_cluster_is_repaired_and_the_repair_is_told_the_version_and_the_prefix() {
    for nats in [json!({"replicas": 1}), json!({"syncAlways": false})] {
        assert_eq!(*repair(&rendered(json!({"nats": nats})).await), Value::Null);
    }
    let pod = rendered(json!({"nats": {"image": {"tag": "2.16.0"}, "streamPrefix": "HUB"}})).await;
    let told = json!([
        {"name": "WAYSTATION_NATS_VERSION", "value": "2.16.0"},
        {"name": "WAYSTATION_STREAM_PREFIX", "value": "HUB"},
    ]);
    assert_eq!(repair(&pod)["args"], json!(["mend-nats-store", "/data"]));
    assert_eq!(repair(&pod)["env"], told);
}
