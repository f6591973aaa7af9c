//! Installing and upgrading on a real API server.

use serde_json::{Value, json};
use waystation_e2e::{from_yaml, merge};

use crate::helm::{Release, every_option, items};

#[tokio::test]
async fn every_option_installs_and_every_pod_is_restricted() {
    let release = Release::beside_others().await;
    let Release { kubernetes, namespace, .. } = &release;
    kubernetes
        .kubectl(&["label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted"])
        .await
        .success();
    let notes = release.apply(every_option()).await.success().stdout;
    assert!(notes.contains("https://hub.example/") && notes.contains("settings.ingest.senders"), "{notes}");

    let mut objects = from_yaml(&release.helm(&["get", "hooks", "waystation"]).await.success().stdout);
    objects.extend_from_slice(items(&release.get("deployments,statefulsets").await["items"]));
    assert_eq!(objects.len(), 8);
    for object in objects {
        let template = if object["kind"] == "Pod" { &object } else { &object["spec"]["template"] };
        let mut spec = template["spec"].clone();
        if object["kind"] == "StatefulSet" {
            let claim = json!({"name": "data", "persistentVolumeClaim": {"claimName": "data"}});
            spec["volumes"].as_array_mut().unwrap().push(claim);
        }
        let pod =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": object["metadata"]["name"]}, "spec": spec});
        kubernetes.apply(namespace, &[pod]).await.success();
    }
}

#[tokio::test]
async fn resources_from_a_first_install_follow_later_upgrades_and_rollbacks() {
    let release = Release::first().await;
    let destinations =
        json!({"kept": {"url": "http://one"}, "removed": {"url": "http://one"}, "busy": {"url": "http://one"}});
    let first = json!({"settings": {"loopLimit": 3}, "destinations": destinations});
    release.apply(first.clone()).await.success();
    assert_eq!(release.get("dispatchsettings/default").await["spec"]["loopLimit"], 3);
    let uid = release.get("destination/kept").await["metadata"]["uid"].clone();
    let kept = async || {
        let kept = release.get("destination/kept").await;
        assert_eq!(kept["metadata"]["uid"], uid, "the Destination was deleted");
        kept["spec"]["url"].clone()
    };
    let with = |destinations: Value| merge(first.clone(), json!({"destinations": destinations}));

    // Deleting a Destination that has a backlog can take any time, so Helm must not wait for it.
    let backlog =
        ["patch", "destination/busy", "--subresource=status", "--type=merge", r#"-p={"status":{"queued":7}}"#];
    release.kubernetes.kubectl(&[&backlog[..], &["-n", &release.namespace]].concat()).await.success();
    let refusal = release.apply(with(json!({"busy": null}))).await.failure().stderr;
    assert!(refusal.contains("7 messages") && refusal.contains("delete destination busy --wait=false"), "{refusal}");

    let second = with(json!({"kept": {"url": "http://two"}, "removed": null, "added": {"url": "http://two"}}));
    let helm_3 = release.helm(&["version", "--short"]).await.success().stdout.starts_with("v3.");
    if helm_3 {
        assert!(
            release.apply(second.clone()).await.failure().stderr.contains("Upgrade once with its values unchanged")
        );
        release.apply(with(json!({"removed": null}))).await.success();
    }
    release.apply(second).await.success();
    assert_eq!(kept().await, "http://two");
    assert_eq!(release.get("destination/removed").await, Value::Null);
    assert_eq!(release.get("destination/added").await["spec"]["url"], "http://two");

    release.helm(&["rollback", "waystation", "1"]).await.success();
    assert_eq!(kept().await, if helm_3 { "http://two" } else { "http://one" });
    assert_eq!(release.get("destination/added").await, Value::Null);

    release.apply(merge(with(json!({"kept": {"url": "http://two"}})), json!({"settings": null}))).await.success();
    assert_eq!(kept().await, "http://two");
    assert_eq!(release.get("dispatchsettings/default").await, Value::Null);
}

#[tokio::test]
async fn values_that_are_wrong_for_the_cluster_fail_with_the_fix() {
    let release = Release::beside_others().await;
    release.apply(json!({})).await.success();
    let cases = [
        (json!({"crds": {"install": true}}), "set crds.install=false"),
        (json!({"watchNamespaces": ["absent"]}), "take it out of watchNamespaces"),
        (json!({"monitoring": {"podMonitor": {"enabled": true}}}), "install the Prometheus Operator"),
        (json!({"nats": {"replicas": 1}}), "keep nats.replicas at 3"),
        (json!({"nats": {"storage": {"size": "80Gi"}}}), "delete statefulset waystation-nats --cascade=orphan"),
    ];
    for (values, fix) in cases {
        let refusal = release.apply(values.clone()).await.failure().stderr;
        assert!(refusal.contains(fix), "{values} should be refused with {fix:?}:\n{refusal}");
    }
    release.apply(json!({"nats": {"replicas": 5}})).await.success();
}
