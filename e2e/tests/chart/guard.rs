//! The cluster itself refuses a change between one NATS node and several, however the chart is applied.

use std::path::Path;

use serde_json::{Value, json};
use waystation_e2e::{Output, eventually, released_chart};

use crate::helm::{Release, chart};

const REFUSAL: &str = "does not carry queues between one node and a cluster";

/// Renders a chart without a cluster, as Argo CD does, and applies the result with kubectl.
async fn apply(release: &Release, chart: &Path, nodes: u32, flags: &[&str]) -> Output {
    let manifests = release.template(chart, json!({"nats": {"replicas": nodes}})).await;
    release.kubernetes.kubectl_with_input(&[&["apply", "-f", "-"], flags].concat(), &manifests).await
}

/// The parts of the release that depend on the number of NATS nodes.
async fn dependent_parts(release: &Release) -> [Value; 3] {
    [
        release.get("statefulset/waystation-nats").await["spec"].take(),
        release.get("configmap/waystation-nats").await["data"].take(),
        release.get("deployment/waystation-operator").await["spec"].take(),
    ]
}

/// Waits until the API server has taken up the policy, which takes it a moment.
async fn wait_for_guard(release: &Release, other_nodes: u32) {
    let is_refused =
        async || apply(release, &chart(), other_nodes, &["--dry-run=server"]).await.stderr.contains(REFUSAL);
    eventually("the change is refused", is_refused).await;
}

#[tokio::test]
async fn a_hub_from_the_last_release_upgrades_and_then_cannot_change_between_one_node_and_three() {
    for (nodes, other_nodes) in [(1, 3), (3, 1)] {
        let release = Release::beside_others().await;
        apply(&release, &released_chart(), nodes, &[]).await.success();
        apply(&release, &chart(), nodes, &[]).await.success();
        wait_for_guard(&release, other_nodes).await;
        let before = dependent_parts(&release).await;

        assert!(apply(&release, &chart(), other_nodes, &[]).await.failure().stderr.contains(REFUSAL));
        assert_eq!(dependent_parts(&release).await, before);
        apply(&release, &chart(), nodes, &[]).await.success();
    }
}

#[tokio::test]
async fn one_node_cannot_be_scaled_up_and_a_cluster_can_grow() {
    let scale = async |release: &Release, replicas: &str| {
        let args = ["scale", "statefulset/waystation-nats", "--replicas", replicas, "-n", &release.namespace];
        release.kubernetes.kubectl(&args).await
    };
    let single = Release::beside_others().await;
    let cluster = Release::beside_others().await;
    apply(&single, &chart(), 1, &[]).await.success();
    apply(&cluster, &chart(), 3, &[]).await.success();
    wait_for_guard(&single, 3).await;
    wait_for_guard(&cluster, 1).await;

    assert!(scale(&single, "3").await.failure().stderr.contains("keep it at 1"));
    for replicas in ["0", "1"] {
        scale(&single, replicas).await.success();
    }
    apply(&cluster, &chart(), 5, &[]).await.success();
    scale(&cluster, "3").await.success();
}

#[tokio::test]
async fn an_install_over_the_volumes_of_one_node_cannot_be_a_cluster() {
    let release = Release::beside_others().await;
    let claim = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": "data-waystation-nats-0"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "50Gi"}}},
    });
    release.kubernetes.apply(&release.namespace, &[claim]).await.success();

    assert!(release.apply(json!({})).await.failure().stderr.contains("are left from one NATS node"));
    release.apply(json!({"nats": {"replicas": 1}})).await.success();
}
