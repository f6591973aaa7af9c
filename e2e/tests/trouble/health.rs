//! Every view shows the one judgement of health. Its rules are tested as a table, beside the operator's code.

use std::process::Command;
use std::time::Duration;

use serde_json::json;
use waystation_e2e::{
    Hub, Kubernetes, Namespace, PATIENCE, Receiver, Reply, assert_mentions, eventually, eventually_within, output,
    settings, waystation,
};

use crate::support::{row, status_without_problems};

#[tokio::test]
async fn rejected_messages_show_in_status_conditions_events_and_the_gauge_for_as_long_as_they_wait() {
    let receiver =
        Receiver::answering(|request| Reply::status(if request.target == "/picky" { 422 } else { 200 })).await;
    let namespace = Namespace::create().await;
    let destinations = ["calm", "picky"].map(|id| receiver.destination(id, json!({"errorRetry": "1h"})));
    let mut hub = namespace.hub().start(&destinations).await;
    hub.sender().post("one is too few to be a share").await.accepted();
    namespace.wait_for_event("picky", "Retrying").await;

    for service in hub.services_mut() {
        service.stop().await;
        service.restart();
    }

    hub.wait_for_trouble_gauge("picky", "Retrying").await;
    assert_mentions(&namespace.wait_until_degraded("destination/picky", "Retrying").await, &["1 message"]);
    hub.wait_for("calm", "is healthy", |calm| calm["healthy"] == true).await;
    assert_eq!(
        json!([hub.status().await["healthy"], hub.destination("picky").await["healthy"]]),
        json!([false, false])
    );
    let table = status_without_problems(&hub).await;
    assert!(
        table.lines().nth(1).unwrap().starts_with("picky") && row(&table, "picky").contains(&"Retrying"),
        "{table}"
    );

    receiver.answer_status(200);
    eventually("the retry is taken", async || hub.cli(&["retry", "picky"]).await.succeeded()).await;
    hub.wait_for_end_of_trouble("Retrying").await;
    namespace.wait_for("picky", "is well", |found| Kubernetes::condition(found, "Degraded").is_null()).await;
}

#[tokio::test]
async fn a_slow_receiver_with_a_growing_queue_is_lagging() {
    let receiver = Receiver::answering(|_| Reply::ok().after(Duration::from_secs(8))).await;
    let hub = Hub::run(&[receiver.destination("slow", json!({"dispatcher": {"handlers": 2}}))]).await;
    hub.sender().post_many(100, |number| number.to_string()).await;

    eventually_within(PATIENCE * 2, "it lags", async || hub.has_trouble("Lagging").await).await;

    hub.wait_for_trouble("Lagging", &["the receiver takes 8.", "handlers (2 at a time) is the bound"]).await;
    hub.wait_for_trouble_gauge("slow", "Lagging").await;
}

#[tokio::test]
async fn what_a_destination_that_is_not_durable_misses_is_said_to_be_dropped() {
    let picky = Receiver::answering(|_| Reply::status(400)).await;
    let once = json!({"durable": false});
    let hub =
        Hub::run(&[picky.destination("picky", once.clone()), Receiver::stopped().destination("down", once)]).await;
    hub.sender().post_many(6, |number| number.to_string()).await;

    hub.wait_for_trouble("Rejecting", &["100%", "those messages were dropped"]).await;
    hub.wait_for_trouble("Dropping", &["has dropped 6 messages", "not durable"]).await;
    hub.wait_for_trouble_gauge("down", "Dropping").await;
}

#[tokio::test]
async fn a_refusal_of_any_cause_is_a_trouble_once_it_has_lasted() {
    let receiver = Receiver::start().await;
    let small = settings(json!({"ingest": {"maxBodySize": "1Ki"}}));
    let hub = Hub::run(&[small, receiver.destination("billing", json!({}))]).await;

    eventually("the refusals are a trouble", async || {
        hub.sender().post(vec![b'x'; 2000]).await.refused(413);
        hub.has_trouble("SenderRefused").await
    })
    .await;

    hub.wait_for_trouble("SenderRefused", &["413", "1024 bytes"]).await;
}

#[tokio::test]
async fn a_command_names_the_right_that_is_missing() {
    let namespace = Namespace::create().await;
    namespace.kubectl(&["create", "serviceaccount", "nobody"]).await.success();
    let token = namespace.kubectl(&["create", "token", "nobody"]).await.success().stdout;
    let refusal = async |user: &str, token: &str| {
        let kubeconfig =
            namespace.kubernetes.kubeconfig_for(&format!("{user}-{}", namespace.name), token, &namespace.name);
        let mut command = Command::new(waystation());
        command.arg("status").env("KUBECONFIG", kubeconfig);
        let said = output(command).await.failure().stderr;
        assert!(said.len() < 350, "{said}");
        said
    };

    assert_mentions(&refusal("nobody", token.trim()).await, &["list on pods", &namespace.name]);
    assert_mentions(&refusal("stranger", "not-a-token").await, &["credentials"]);

    namespace.kubectl(&["create", "role", "lister", "--verb=list", "--resource=pods"]).await.success();
    let account = format!("--serviceaccount={}:nobody", namespace.name);
    namespace.kubectl(&["create", "rolebinding", "lister", "--role=lister", &account]).await.success();
    let labels = json!({"app.kubernetes.io/name": "waystation", "app.kubernetes.io/component": "operator"});
    let spec = json!({"serviceAccountName": "nobody", "containers": [{"name": "operator", "image": "none"}]});
    let pod =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "operator", "labels": labels}, "spec": spec});
    namespace.apply(&[pod]).await.success();
    let running =
        ["patch", "pod/operator", "--subresource=status", "--type=merge", r#"-p={"status":{"phase":"Running"}}"#];
    namespace.kubectl(&running).await.success();
    eventually("the next right is named", async || refusal("nobody", token.trim()).await.contains("pods/portforward"))
        .await;
}
