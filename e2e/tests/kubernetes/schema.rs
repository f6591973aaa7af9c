//! What the API server accepts and refuses, with no operator running.

use serde_json::{Value, json};
use waystation_e2e::{destination, merge, repository, settings};

use crate::cluster::Namespace;

fn named(name: &str, spec: Value) -> Value {
    destination(name, merge(json!({"url": "http://receiver.example.internal/"}), spec))
}

#[tokio::test]
async fn a_bad_destination_is_refused_at_apply_with_its_field_and_cause() {
    let faults = [
        (json!({"url": "ftp://receiver.example.internal/"}), "url must start with http"),
        (json!({"url": null}), "exactly one of url and serviceRef"),
        (json!({"serviceRef": {"name": "svc"}}), "exactly one of url and serviceRef"),
        (json!({"id": "_hidden"}), "id must not start with _"),
        (json!({"id": "x".repeat(128)}), "127"),
        (json!({"id": format!("{}xx", "界".repeat(80))}), "241 bytes"),
        (json!({"timeout": "soon"}), "spec.timeout"),
        (json!({"errorRetry": -1}), "spec.errorRetry"),
        (json!({"errorRetry": "1.24:00"}), "spec.errorRetry"),
        (json!({"errorBackoff": vec!["1s"; 9]}), "spec.errorBackoff"),
        (json!({"include": []}), "spec.include"),
        (json!({"exclude": []}), "spec.exclude"),
        (json!({"include": [{"all": true}, {"company": "acme"}]}), "only entry"),
        (json!({"include": [{"all": false}]}), "spec.include[0]"),
        (json!({"include": [{"cel": "true", "applications": ["web"]}]}), "applications needs company"),
        (json!({"exclude": [{"company": "acme", "cel": "true"}]}), "spec.exclude[0]"),
        (json!({"offlineStatuses": [200]}), "spec.offlineStatuses"),
        (json!({"deletionPolicy": "Keep"}), "spec.deletionPolicy"),
        (json!({"storage": {"queue": "lots"}}), "spec.storage.queue"),
        (json!({"dispatcher": {"restartPeriod": "5s"}}), "restartPeriod"),
        (json!({"errorRetyr": "1s"}), "errorRetyr"),
    ];
    let namespace = Namespace::create().await;
    for (spec, said) in faults {
        let refused = namespace.apply(&[named("faulty", spec.clone())]).await.failure();
        assert!(refused.stderr.contains(said), "{spec}: {}", refused.stderr);
    }
}

#[tokio::test]
async fn bad_settings_are_refused_at_apply() {
    let faults = [
        (json!({"loopLimit": -1}), "spec.loopLimit"),
        (json!({"offlineRetry": "1.2345"}), "spec.offlineRetry"),
        (json!({"ingest": {"senders": [{"name": "a", "scheme": "None"}]}}), "need a path"),
        (json!({"ingest": {"senders": [{"name": "a", "scheme": "Slack"}]}}), "every other scheme needs them"),
        (json!({"ingest": {"response": {"status": 201}}}), "spec.ingest.response.status"),
        (json!({"hubName": "two words"}), "spec.hubName"),
        (json!({"ingest": {"company": [{"header": "X-A", "query": "a"}]}}), "spec.ingest.company[0]"),
        (json!({"storage": {"whenFull": "Panic"}}), "spec.storage.whenFull"),
    ];
    let namespace = Namespace::create().await;
    for (spec, said) in faults {
        let refused = namespace.apply(&[settings(spec.clone())]).await.failure();
        assert!(refused.stderr.contains(said), "{spec}: {}", refused.stderr);
    }
}

#[tokio::test]
async fn every_form_of_time_span_and_id_and_the_examples_are_accepted() {
    let namespace = Namespace::create().await;
    let spans = "[0, 86400, 1.5, '1.5', 24:00, '36:00', 1.00:00, 10675199.02:48:05.477]";
    let unquoted = waystation_e2e::to_yaml(&[named("spans", json!({"errorBackoff": "SPANS"}))]).replace("SPANS", spans);
    namespace.kubernetes.kubectl_with_input(&["apply", "-n", &namespace.name, "-f", "-"], &unquoted).await.success();
    let stored = namespace.get("destination/spans").await;
    let as_written = json!([0, 86400, 1.5, "1.5", "24:00", "36:00", "1.00:00", "10675199.02:48:05.477"]);
    assert_eq!(stored["spec"]["errorBackoff"], as_written);

    let others = [
        named("units", json!({"errorBackoff": ["500ms", "1h30m", "7d"]})),
        named("longest", json!({"id": "x".repeat(127)})),
        named("widest", json!({"id": format!("{}x", "界".repeat(80))})),
        named("spaced", json!({"id": "Malmö v2.0"})),
    ];
    namespace.apply(&others).await.success();
    namespace.kubectl(&["apply", "-f", repository().join("examples").to_str().unwrap()]).await.success();
}

#[tokio::test]
async fn an_id_cannot_be_changed_added_or_removed() {
    let namespace = Namespace::create().await;
    namespace.apply(&[named("given", json!({"id": "Given"})), named("implied", json!({}))]).await.success();

    for changed in
        [named("given", json!({"id": "Other"})), named("given", json!({})), named("implied", json!({"id": "New"}))]
    {
        let refused = namespace.apply(&[changed]).await.failure();
        assert!(refused.stderr.contains("id cannot be changed"), "{}", refused.stderr);
    }
    namespace.apply(&[named("given", json!({"id": "Given", "suspend": true}))]).await.success();
}

#[tokio::test]
async fn kubectl_explain_describes_the_fields() {
    let namespace = Namespace::create().await;
    for (field, said) in [("destination.spec.durable", "one attempt"), ("dispatchsettings.spec.offlineRetry", "probed")]
    {
        let explained = async || namespace.kubectl(&["explain", field]).await.stdout.contains(said);
        waystation_e2e::eventually(&format!("{field} is explained"), explained).await;
    }
}
