//! The commands of the install and upgrade pages, run as they are written.

use serde_json::{Value, json};
use waystation_e2e::{destination, documented, merge, output, released_chart, repository, tool, waystation};

use crate::helm::{Release, chart};

/// Runs a code block from the repository's root, in the release's namespace.
async fn follow(release: &Release, script: &str) {
    let script = script.replace("-n waystation", "-n $NAMESPACE").replace("--namespace waystation", "-n $NAMESPACE");
    // No pod runs here, so there is nothing for Helm to wait for.
    let script = script.replace(" --wait", "");
    let functions = r#"helm() { "$HELM" "$@"; }; kubectl() { "$KUBECTL" "$@"; }; waystation() { "$HUB" "$@"; }"#;
    let mut command = release.kubernetes.command("bash");
    command.current_dir(repository()).env("NAMESPACE", &release.namespace);
    command.env("HELM", tool("helm")).env("KUBECTL", tool("kubectl")).env("HUB", waystation());
    command.args(["-eo", "pipefail", "-c", &format!("{functions}\n{script}")]);
    output(command).await.success();
}

#[tokio::test]
async fn a_hub_that_was_applied_with_kubectl_is_removed_without_hanging() {
    let release = Release::beside_others().await;
    let spec = json!({"url": "http://billing"});
    let values = json!({"destinations": {"billing": spec}});
    let manifests = release.template(&chart(), values.clone()).await;
    release.kubernetes.kubectl_with_input(&["apply", "-f", "-"], &manifests).await.success();
    let protected = merge(destination("billing", spec), json!({"metadata": {"finalizers": ["waystation.dev/queues"]}}));
    release.kubernetes.apply(&release.namespace, &[protected]).await.success();

    let script = documented("install.md", "kubectl delete -f").replace("values.yaml", &format!("<(echo '{values}')"));
    // The chart asks for a Kubernetes version, which an old Helm does not assume by itself.
    follow(&release, &script.replace("--no-hooks", "--no-hooks --kube-version=1.34.0")).await;

    for resource in ["destination/billing", "deployment/waystation-operator", "statefulset/waystation-nats"] {
        assert_eq!(release.get(resource).await, Value::Null, "{resource}");
    }
    release.kubernetes.kubectl(&["get", "crd/destinations.waystation.dev"]).await.success();
}

#[tokio::test]
async fn an_upgrade_after_kubectl_scale_puts_the_values_back_in_charge() {
    let release = Release::beside_others().await;
    release.apply(json!({})).await.success();
    let scale = ["scale", "deployment/waystation-dispatcher", "--replicas=7", "-n", &release.namespace];
    release.kubernetes.kubectl(&scale).await.success();

    let mut script = documented("install.md", "--force-conflicts");
    if release.helm(&["version", "--short"]).await.success().stdout.starts_with("v3.") {
        script = script.replace("--force-conflicts", "");
    } else {
        assert!(release.apply(json!({})).await.failure().stderr.contains("conflict"));
    }
    follow(&release, &script).await;

    assert_eq!(release.get("deployment/waystation-dispatcher").await["spec"]["replicas"], 4);
}

#[tokio::test]
async fn the_last_releases_chart_upgrades_with_its_own_values_and_rolls_back() {
    for nodes in [1, 3] {
        let release = Release::beside_others().await;
        let values = json!({"nats": {"replicas": nodes}, "image": {"tag": 20_260_101}, "settings": {"loopLimit": 3}});
        release.apply_chart(&released_chart(), values).await.success();
        let policy = "networkpolicy/waystation-nats";

        // With this flag, Helm leaves out every value that is new in the chart.
        release.helm(&["upgrade", "waystation", chart().to_str().unwrap(), "--reuse-values"]).await.success();
        let operator = release.get("deployment/waystation-operator").await;
        assert_eq!(operator["spec"]["template"]["spec"]["containers"][0]["image"], "waystation:20260101");
        assert!(release.get(policy).await.is_object());

        release.helm(&["rollback", "waystation"]).await.success();
        assert_eq!(release.get(policy).await, Value::Null);
    }
}
