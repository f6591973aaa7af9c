//! A namespace gets nothing that it was not given, and a tenant cannot reach into the cluster.

use serde_json::{Value, json};
use waystation_e2e::{Kubernetes, Namespace, Receiver, assert_mentions, destination, settings, tenant};

fn message(resource: &Value) -> String {
    Kubernetes::condition(resource, "Ready")["message"].to_string()
}

#[tokio::test]
async fn a_namespace_is_given_its_place_and_each_private_address_by_the_hubs_owner() {
    let home = Namespace::create().await;
    let team = Namespace::on(home.kubernetes.clone()).await;
    let inside = Receiver::start().await;
    let own = Receiver::stopped().destination("own", json!({"suspend": true}));
    let hub = home.hub().flags("operator", &["--watch-namespaces", &team.name]).start(&[own]).await;
    let with =
        |allow: &[&str]| [settings(json!({"tenants": [tenant(&team.name, json!({"egress": {"allow": allow}}))]}))];

    team.apply(&[inside.destination("d", json!({}))]).await.success();
    assert_mentions(&message(&team.wait_for_reason("d", "NoTenant").await), &[&team.name, "tenants"]);
    assert_eq!(hub.sender().post("too early").await.accepted()["destinations"], 1);

    hub.apply(&with(&[])).await;
    team.wait_for_reason("d", "Ready").await;
    hub.sender().post("waits").await.accepted();
    team.wait_for("d", "is denied", |found| found["status"]["lastFailure"].to_string().contains("not public")).await;
    assert_eq!(inside.connections(), 0);

    hub.apply(&with(&["127.0.0.0/8"])).await;
    assert_eq!(inside.wait_for(1).await[0].text(), "waits");
}

#[tokio::test]
async fn a_tenants_service_may_not_be_a_name_for_something_else() {
    let home = Namespace::create().await;
    let team = Namespace::on(home.kubernetes.clone()).await;
    let builder = home.hub().flags("operator", &["--watch-namespaces", &team.name]);
    let _hub = builder.start(&[settings(json!({"tenants": [tenant("*", json!({}))]}))]).await;
    let service = |spec| [json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "s"}, "spec": spec})];

    team.apply(&service(json!({"selector": {"app": "a"}, "ports": [{"port": 80}]}))).await.success();
    team.apply(&[destination("d", json!({"serviceRef": {"name": "s"}}))]).await.success();
    team.wait_for_reason("d", "Ready").await;

    team.apply(&service(json!({"type": "ExternalName", "externalName": "localhost"}))).await.success();
    assert_mentions(&message(&team.wait_for_reason("d", "ServiceUnavailable").await), &["ExternalName"]);
}
