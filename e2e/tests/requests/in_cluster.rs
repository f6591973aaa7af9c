//! The new fields on their way through a real API server.

use serde_json::{Value, json};
use waystation_e2e::{Hub, Kubernetes, Receiver, assert_mentions, destination, repository, secret};

use crate::support::reference;

#[tokio::test]
async fn the_api_server_takes_the_recipes_and_refuses_what_cannot_be_combined() {
    let kubernetes = Kubernetes::shared().await;
    let namespace = kubernetes.namespace().await;
    let recipes = repository().join("examples/recipes");
    kubernetes
        .kubectl(&["apply", "--dry-run=server", "-n", &namespace, "-f", recipes.to_str().unwrap()])
        .await
        .success();

    let url = "http://receiver.test";
    let client = json!({"tokenUrl": url, "clientId": "hub", "secretRef": reference("a")});
    for (spec, said) in [
        (json!({"url": url, "urlSecretRef": reference("a")}), "or else urlSecretRef"),
        (
            json!({"url": url, "auth": {"oauth2": client, "bearer": {"secretRef": reference("a")}}}),
            "give exactly one of",
        ),
        (json!({"url": url, "request": {"path": "/a", "forwardPath": true}}), "only one of path and forwardPath"),
        (json!({"url": url, "request": {"stripPrefix": "/a"}}), "stripPrefix needs forwardPath"),
        (json!({"url": url, "finalStatuses": [200]}), "spec.finalStatuses"),
    ] {
        assert_mentions(&kubernetes.apply(&namespace, &[destination("faulty", spec)]).await.failure().stderr, &[said]);
    }
}

#[tokio::test]
async fn a_json_template_is_kept_whole_and_a_bad_one_is_reported_in_status() {
    let kubernetes = Kubernetes::shared().await;
    let namespace = kubernetes.namespace().await;
    let receiver = Receiver::start().await;
    let with_json =
        |name, json| destination(name, json!({"urlSecretRef": reference("url"), "request": {"json": json}}));
    let object = with_json("object", json!({"a": [{"id": "${body.id}"}, 1.5, true], "none": "${null}"}));
    let manifests = [object, with_json("string", json!("${[body.id]}")), secret("url", &receiver.url())];
    let hub = Hub::builder().kubernetes(&kubernetes, &namespace).start(&manifests).await;

    hub.sender().post(r#"{"id": 7}"#).await.accepted();
    receiver.wait_for_bodies([r#"{"a":[{"id":7},1.5,true],"none":null}"#, "[7]"]).await;

    kubernetes.apply(&namespace, &[with_json("bad", json!({"a": "${bdy}"}))]).await.success();
    let is_invalid = |resource: &Value| Kubernetes::condition(resource, "Ready")["reason"] == "InvalidSpec";
    let resource = kubernetes.wait_for(&namespace, "destination/bad", "is invalid", is_invalid).await;
    assert_mentions(&resource["status"].to_string(), &["spec.request.json.a: `${bdy}` reads `bdy`"]);
}
