//! Pods of different versions in one hub.

use serde_json::{Value, json};
use waystation_e2e::{Hub, HubBuilder, Namespace, Receiver, eventually, first_release, throughout, waystation};

use crate::support::{A_WHILE, api_link, post_until_accepted, reached};

fn including(receiver: &Receiver, name: &str, expressions: &[&str]) -> Value {
    let entries = Vec::from_iter(expressions.iter().map(|expression| json!({"cel": expression})));
    receiver.destination(name, json!({"include": entries}))
}

/// Edits the config as an operator of a later version would. The hub's own operator only answers commands meanwhile,
/// until its link to the API server is restored.
async fn publish_from_a_later_version(hub: &mut Hub, edit: impl FnOnce(&mut Value)) {
    hub.operators[0].stop().await;
    api_link(hub).cut();
    hub.operators[0].restart();
    hub.jetstream().await.edit_config(edit).await;
}

#[tokio::test]
async fn a_destination_with_an_unknown_field_is_queued_for_and_sent_nothing() {
    let namespace = Namespace::create().await;
    let future = Receiver::start().await;
    let plain = Receiver::start().await;
    let manifests = [including(&future, "future", &["path == '/wanted'"]), plain.destination("plain", json!({}))];
    let mut hub = namespace.hub().api_links().start(&manifests).await;

    publish_from_a_later_version(&mut hub, |config| {
        let generation = config["generation"].clone();
        let entries = config["destinations"].as_array_mut().unwrap();
        let entry = entries.iter_mut().find(|entry| entry["name"] == "future").unwrap();
        entry["spec"]["fromALaterVersion"] = json!({"enabled": true});
        entry["since"] = generation;
    })
    .await;

    // The unknown field might widen the filter, so a message that the filter turns down is queued too.
    let is_queued = async || post_until_accepted(&hub, "/unwanted", "unwanted").await.json()["destinations"] == 2;
    eventually("every message is queued", is_queued).await;
    let trouble = hub.wait_for_trouble("NotUnderstood", &["dispatcher-0"]).await;
    assert_eq!(trouble["destination"], "future");
    assert_eq!(trouble["severity"], "warning");
    hub.wait_for_state("future", "Blocked").await;
    post_until_accepted(&hub, "/wanted", "wanted").await;
    plain.wait_for_bodies(["unwanted", "wanted"]).await;
    throughout(A_WHILE, "nothing is sent", async || future.count() == 0).await;

    api_link(&hub).restore();
    future.wait_for_bodies(["wanted"]).await;
    hub.wait_for_queues("future", [0, 0, 0]).await;
    assert!(future.requests().iter().all(|request| request.body == "wanted"), "the filter was not applied");
    hub.wait_for_end_of_trouble("NotUnderstood").await;
}

#[tokio::test]
async fn settings_with_an_unknown_field_are_not_ignored() {
    let namespace = Namespace::create().await;
    let receiver = Receiver::start().await;
    let mut hub = namespace.hub().api_links().start(&[receiver.destination("billing", json!({}))]).await;

    publish_from_a_later_version(&mut hub, |config| {
        config["settings"]["fromALaterVersion"] = json!({"enabled": true});
        config["settingsSince"] = config["generation"].clone();
    })
    .await;
    hub.wait_for_trouble("NotUnderstood", &["ingest-0", "settings"]).await;

    api_link(&hub).restore();
    hub.wait_for_end_of_trouble("NotUnderstood").await;
    assert_eq!(reached(&hub, &receiver, "/").await, ["billing"]);
}

/// Has the first release put a flawed filter in force, replaces every process, and asserts that the filter runs on.
async fn upgrade_with_a_flawed_filter(builder: HubBuilder, receiver: &Receiver) -> Hub {
    let flawed = including(receiver, "billing", &["path.startswith('/a')", "path == '/b'"]);
    let mut hub = builder.binary(first_release()).launch(&[flawed]).await;
    let is_in_force = async || post_until_accepted(&hub, "/b", "x").await.json()["destinations"] == 1;
    eventually("the filter is in force", is_in_force).await;
    for service in hub.services_mut() {
        service.stop().await;
    }
    for service in hub.services_mut() {
        service.restart_with(&waystation());
        service.ready().await;
    }

    let trouble = hub.wait_for_trouble("FilterFlawed", &["include[0].cel", "startsWith"]).await;
    assert_eq!(trouble["destination"], "billing");
    assert_eq!(trouble["severity"], "warning");
    hub.wait_for_trouble_gauge("billing", "FilterFlawed").await;
    hub.wait_for("billing", "is ready", |status| status["ready"] == true).await;
    assert_eq!(reached(&hub, receiver, "/b").await, ["billing"]);
    hub
}

#[tokio::test]
async fn in_a_cluster_a_flawed_filter_that_is_in_force_runs_on_and_a_new_flaw_is_refused() {
    let namespace = Namespace::create().await;
    let receiver = Receiver::start().await;
    let hub = upgrade_with_a_flawed_filter(namespace.hub(), &receiver).await;
    namespace.wait_for_event("billing", "FilterFlawed").await;

    hub.apply(&[including(&receiver, "billing", &["path.startswith('/a')", "path == '/c'"])]).await;
    assert_eq!(reached(&hub, &receiver, "/c").await, ["billing"]);

    hub.write(&[including(&receiver, "billing", &["path.endswith('/a')"])]).await;
    namespace.wait_for_reason("billing", "InvalidSpec").await;
    assert_eq!(reached(&hub, &receiver, "/c").await, ["billing"]);

    hub.apply(&[including(&receiver, "billing", &["path.startsWith('/a')"])]).await;
    hub.wait_for_end_of_trouble("FilterFlawed").await;
    assert_eq!(reached(&hub, &receiver, "/a").await, ["billing"]);
}

#[tokio::test]
async fn run_starts_on_a_flawed_filter_that_the_first_release_left_in_force() {
    upgrade_with_a_flawed_filter(Hub::builder(), &Receiver::start().await).await;
}
