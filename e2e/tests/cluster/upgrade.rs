//! A cluster's first install, an upgrade that changes the CRDs, and the way back.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use waystation_e2e::{Kubernetes, from_yaml, merge, output, to_yaml};

use crate::cluster::{CrdLock, items, kubectl};
use crate::installation::{Installation, chart, one_nats_node, receiver, subscribe, subscriber};

/// Copies the chart, and takes the field `headers` out of the Destination CRD.
async fn older_chart() -> TempDir {
    let folder = TempDir::new().unwrap();
    let mut copy = Command::new("cp");
    copy.arg("-R").arg(chart().join(".")).arg(folder.path());
    output(copy).await.success();
    let path = folder.path().join("files/crds/destinations.yaml");
    let mut crd = from_yaml(&fs::read_to_string(&path).unwrap());
    let fields = &mut crd[0]["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"];
    fields.as_object_mut().unwrap().remove("headers").unwrap();
    fs::write(path, to_yaml(&crd)).unwrap();
    folder
}

#[tokio::test]
async fn one_install_delivers_and_an_upgrade_with_a_new_field_rolls_back_without_loss() {
    let hub = Installation::prepare(CrdLock::alone().await).await;
    let namespace = &hub.namespace;
    let receiver = receiver(namespace).await;
    let values = merge(one_nats_node(), json!({"destinations": {"from-values": subscriber(json!({}))}}));
    hub.apply(older_chart().await.path(), values.clone()).await;
    hub.helm(&["test", "waystation"]).await.success();
    namespace.wait_for("destination/from-values", "is ready", Kubernetes::is_ready).await;
    let sender = hub.sender().await;
    sender.post("first").await.accepted();
    assert_eq!(receiver.wait_for(1).await[0].target, "/events");

    subscribe(namespace, "by-hand", json!({})).await;
    let identities = async || -> Vec<(Value, Value)> {
        let all = namespace.get("destinations,dispatchsettings").await;
        items(&all["items"])
            .iter()
            .map(|one| (one["metadata"]["uid"].clone(), one["metadata"]["deletionTimestamp"].clone()))
            .collect()
    };
    let before = identities().await;
    let password = namespace.get("secret/waystation-nats-auth").await["data"].clone();
    let add_header = ["patch", "destination/by-hand", "--type=merge", r#"-p={"spec":{"headers":{"X-Env":"prod"}}}"#];
    assert!(namespace.kubectl(&add_header).await.text().contains("unknown field"));

    receiver.answer_status(503);
    sender.post("second").await.accepted();
    hub.apply(&chart(), values).await;
    namespace.kubectl(&add_header).await.success();
    let has_header = async || receiver.requests().iter().any(|request| request.headers.contains_key("x-env"));
    waystation_e2e::eventually("the new field takes effect", has_header).await;

    hub.helm(&["rollback", "waystation", "1", "--wait"]).await.success();
    assert_eq!(identities().await, before);
    assert_eq!(namespace.get("secret/waystation-nats-auth").await["data"], password);
    receiver.answer_status(200);
    let both = async || receiver.delivered().iter().filter(|body| *body == "second").count() == 2;
    waystation_e2e::eventually("both destinations get what was queued", both).await;

    namespace.wait_for("destination/from-values", "is empty", |found| found["status"]["queued"] == 0).await;
    hub.apply(&chart(), one_nats_node()).await;
    assert_eq!(namespace.get("destination/from-values").await, Value::Null);

    hub.helm(&["uninstall", "waystation"]).await.success();
    assert_eq!(namespace.get("dispatchsettings/default").await, Value::Null);
    assert!(namespace.get("destination/by-hand").await.is_object());
    kubectl(&["get", "crd/destinations.waystation.dev"]).await.success();
}
