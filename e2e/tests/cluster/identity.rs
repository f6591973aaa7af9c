//! A pod posts with its projected token, and no Secret exists for it.

use serde_json::{Value, json};
use waystation_e2e::{Kubernetes, documented, from_yaml, merge, settings};

use crate::cluster::{Namespace, items};
use crate::installation::{Installation, one_nats_node, receiver, subscribe};

#[tokio::test]
async fn a_pod_posts_with_its_own_identity() {
    let shop = Namespace::create().await;
    let sender = documented("identity.md", "scheme: ServiceAccount").replace("shop/", &format!("{}/", shop.name));
    let spec = settings(from_yaml(&sender)[0]["spec"].clone())["spec"].clone();
    let hub = Installation::start(merge(one_nats_node(), json!({"settings": spec}))).await;
    let orders = receiver(&hub.namespace).await;
    subscribe(&hub.namespace, "orders", json!({})).await;
    hub.namespace.wait_for("dispatchsettings/default", "is ready", Kubernetes::is_ready).await;
    let ingest = hub.namespace.get("service/waystation-ingest").await["spec"]["clusterIP"].as_str().unwrap().to_owned();
    let shown = documented("identity.md", "serviceAccountToken").replace("waystation-ingest.waystation", &ingest);
    let mut pod = from_yaml(&shown).remove(0);
    let container = &mut pod["spec"]["containers"][0];
    if let Ok(image) = std::env::var("WAYSTATION_TEST_BUSYBOX_IMAGE") {
        container["image"] = json!(image);
    }
    container["securityContext"] = json!({
        "runAsNonRoot": true, "runAsUser": 65534, "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
    });
    shop.kubectl(&["create", "serviceaccount", "checkout"]).await.success();

    shop.apply(&[pod]).await;

    shop.wait_for("pod/checkout", "has posted", |pod: &Value| pod["status"]["phase"] == "Succeeded").await;
    let order = orders.wait_for(1).await.remove(0);
    assert_eq!([order.header("waystation-sender"), order.header("authorization")], [Some("shop"), None]);
    assert!(items(&shop.get("secrets").await).is_empty());
    hub.sender().await.post("from a stranger").await.refused(401);
}
