//! Who may reach the bundled NATS. No network plugin runs here, so this judges the policies as Kubernetes defines them.

use serde_json::{Value, json};

use crate::helm::{find, items, render};

fn selects(selector: &Value, labels: &Value) -> bool {
    let mut wanted = selector["matchLabels"].as_object().into_iter().flatten();
    let is_met = |rule: &Value| items(&rule["values"]).contains(&labels[rule["key"].as_str().unwrap()]);
    wanted.all(|(name, value)| labels[name] == *value) && items(&selector["matchExpressions"]).iter().all(is_met)
}

fn labels<'a>(objects: &'a [Value], kind: &str, component: &str) -> &'a Value {
    &find(objects, kind, &format!("waystation-{component}"))["spec"]["template"]["metadata"]["labels"]
}

/// The ports of NATS that are open to a pod in the same namespace with these labels.
fn open_ports(objects: &[Value], caller: &Value) -> Vec<u64> {
    let policy = &find(objects, "NetworkPolicy", "waystation-nats")["spec"];
    assert!(selects(&policy["podSelector"], labels(objects, "StatefulSet", "nats")));
    let admits = |rule: &&Value| {
        items(&rule["from"]).is_empty() || items(&rule["from"]).iter().any(|peer| selects(&peer["podSelector"], caller))
    };
    let ports = items(&policy["ingress"]).iter().filter(admits).flat_map(|rule| items(&rule["ports"]));
    ports.map(|port| port["port"].as_u64().unwrap()).collect()
}

#[tokio::test]
async fn by_default_nats_is_open_only_to_the_hub_and_to_those_who_read_metrics() {
    let prometheus = json!({"app": "prometheus"});
    let objects = render(json!({})).await;
    for service in ["operator", "ingest", "dispatcher"] {
        assert_eq!(open_ports(&objects, labels(&objects, "Deployment", service)), [4222]);
    }
    assert_eq!(open_ports(&objects, labels(&objects, "StatefulSet", "nats")), [6222]);
    assert!(open_ports(&objects, &prometheus).is_empty());

    let objects =
        render(json!({"networkPolicy": {"metricsFrom": [{"podSelector": {"matchLabels": prometheus}}]}})).await;
    assert_eq!(open_ports(&objects, &prometheus), [8222]);
}

#[tokio::test]
async fn the_other_pods_get_policies_only_on_request() {
    for (values, expected) in
        [(json!({}), 1), (json!({"nats": false}), 0), (json!({"nats": false, "enabled": true}), 4)]
    {
        let objects = render(json!({"networkPolicy": values})).await;
        assert_eq!(objects.iter().filter(|object| object["kind"] == "NetworkPolicy").count(), expected, "{values}");
    }
}
