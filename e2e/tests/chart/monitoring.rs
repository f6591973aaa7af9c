//! The alerts and the dashboard, against promtool and against a Prometheus that scrapes a working hub.

use std::collections::BTreeSet;
use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use waystation_e2e::{
    Hub, Process, Receiver, Reply, destination, eventually, free_address, from_yaml, http_client, output, repository,
    settings, to_yaml, tool,
};

use crate::helm::{chart, find, items, render};

/// A body on which one filter fails to convert a value, and another only misses a key.
const MESSAGE: &str = r#"{"word": "hello"}"#;

fn read(path: &str) -> String {
    fs::read_to_string(chart().join(path)).unwrap()
}

fn rules(file: &Value) -> &[Value] {
    items(&file["groups"][0]["rules"])
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|character: char| !character.is_ascii_alphanumeric() && character != '_');
    words.filter_map(|word| word.strip_prefix("waystation_")).collect()
}

#[tokio::test]
async fn the_rule_tests_pass() {
    let mut command = Command::new(tool("promtool"));
    command.args(["test", "rules"]).arg(chart().join("tests/alerts.yaml"));
    output(command).await.success();
}

#[test]
fn every_alert_has_a_runbook_entry_and_a_test_in_which_it_fires() {
    let runbook = fs::read_to_string(repository().join("docs/reference/alerts.md")).unwrap();
    let tests = &from_yaml(&read("tests/alerts.yaml"))[0];
    let checks = || items(&tests["tests"]).iter().flat_map(|test| items(&test["alert_rule_test"]));
    for rule in rules(&from_yaml(&read("files/alerts.yaml"))[0]) {
        let name = rule["alert"].as_str().unwrap();
        assert!(runbook.contains(&format!("\n### {name}\n")), "{name} has no runbook entry");
        assert!(
            checks().any(|check| check["alertname"] == name && check["exp_alerts"].is_array()),
            "{name} has no test"
        );
    }
}

#[tokio::test]
async fn the_charts_rules_see_one_hub_and_its_monitor_finds_the_pods() {
    let alerts =
        json!({"enabled": true, "disabled": ["WaystationKeyBlocked"], "runbookUrl": "https://wiki.example/hub"});
    let monitor = json!({"enabled": true, "labels": {"release": "prometheus"}});
    let objects =
        render(json!({"monitoring": {"alerts": alerts, "podMonitor": monitor, "dashboard": {"enabled": true}}})).await;

    let own = rules(&find(&objects, "PrometheusRule", "waystation-monitoring")["spec"]);
    assert_eq!(own.len(), rules(&from_yaml(&read("files/alerts.yaml"))[0]).len() - 1);
    assert_eq!(own[0]["annotations"]["runbook_url"], "https://wiki.example/hub#waystationdestinationoffline");
    for expression in own.iter().map(|rule| rule["expr"].as_str().unwrap()) {
        assert_eq!(expression.matches("waystation_").count(), expression.matches("{namespace=\"hub\"").count());
    }

    let monitor = find(&objects, "PodMonitor", "waystation-monitoring");
    assert_eq!(monitor["metadata"]["labels"]["release"], "prometheus");
    let selector = &monitor["spec"]["selector"];
    for component in items(&selector["matchExpressions"][0]["values"]) {
        let pod =
            &find(&objects, "Deployment", &format!("waystation-{}", component.as_str().unwrap()))["spec"]["template"];
        assert!(
            selector["matchLabels"]
                .as_object()
                .unwrap()
                .iter()
                .all(|(name, value)| pod["metadata"]["labels"][name] == *value)
        );
        let ports = items(&pod["spec"]["containers"][0]["ports"]);
        let port = ports.iter().find(|port| port["name"] == monitor["spec"]["podMetricsEndpoints"][0]["port"]).unwrap();
        assert_eq!(pod["metadata"]["annotations"]["prometheus.io/port"], port["containerPort"].to_string());
    }

    let dashboard = &find(&objects, "ConfigMap", "waystation-monitoring")["data"]["waystation.json"];
    assert!(*dashboard == read("files/dashboard.json"));
}

struct Prometheus {
    _process: Process,
    address: SocketAddr,
    client: reqwest::Client,
    _folder: TempDir,
}

impl Prometheus {
    /// Scrapes the hub as the namespace `hub`, and evaluates the chart's PrometheusRule.
    async fn watching(hub: &Hub) -> Self {
        let folder = TempDir::new().unwrap();
        let address = free_address();
        let objects = render(json!({"monitoring": {"alerts": {"enabled": true}}})).await;
        let rules = find(&objects, "PrometheusRule", "waystation-monitoring")["spec"].clone();
        let targets: Vec<_> = hub.services().map(|service| service.metrics_address.to_string()).collect();
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": ["rules.yaml"],
            "scrape_configs": [{"job_name": "hub", "static_configs": [{"targets": targets, "labels": {"namespace": "hub"}}]}],
        });
        fs::write(folder.path().join("rules.yaml"), to_yaml(&[rules])).unwrap();
        fs::write(folder.path().join("prometheus.yaml"), to_yaml(&[config])).unwrap();
        let mut command = Command::new(tool("prometheus"));
        command.current_dir(folder.path()).args(["--config.file=prometheus.yaml", "--storage.tsdb.path=data"]);
        command.arg(format!("--web.listen-address={address}"));
        Self { _process: Process::spawn("prometheus", command), address, client: http_client(), _folder: folder }
    }

    /// Whether the query gives at least one number.
    async fn has_data(&self, query: &str) -> Result<(), String> {
        let url = reqwest::Url::parse_with_params(&format!("http://{}/api/v1/query", self.address), [("query", query)]);
        let answer = async { self.client.get(url.unwrap()).send().await?.json::<Value>().await };
        let answer = answer.await.map_err(|error| error.to_string())?;
        let found = items(&answer["data"]["result"]).iter().any(|series| series["value"][1] != "NaN");
        found.then_some(()).ok_or_else(|| answer.to_string())
    }

    async fn wait_for(&self, query: &str) {
        eventually(&format!("`{query}` has data"), async || self.has_data(query).await).await;
    }
}

#[tokio::test]
async fn a_working_hub_fills_every_panel_and_its_troubles_raise_the_alerts() {
    let healthy = Receiver::start().await;
    let down = Receiver::stopped();
    let picky = Receiver::answering(|_| Reply::status(400)).await;
    let mut manifests = vec![
        settings(json!({"offlineRetry": "1s"})),
        destination("healthy", json!({"id": "Billing EU", "url": healthy.url(), "dispatcher": {"recycleCount": 5}})),
        destination("down", json!({"url": down.url()})),
        destination("picky", json!({"url": picky.url(), "errorGiveup": 0})),
        destination("lossy", json!({"url": picky.url(), "durable": false})),
        destination("ledger", json!({"url": picky.url(), "ordering": {}})),
        destination("mistyped", json!({"url": healthy.url(), "include": [{"cel": "int(body.word) > 1"}]})),
        destination("keyless", json!({"url": healthy.url(), "include": [{"cel": "body.absent == 1"}]})),
    ];
    let mut hub = Hub::separate(&manifests).await;
    let prometheus = Prometheus::watching(&hub).await;
    prometheus.wait_for("sum(up) == 3").await;
    manifests.push(destination("late", json!({"url": healthy.url()})));
    hub.apply(&manifests).await;

    // A share of rejections is reported only after five answers.
    hub.sender().post_many(10, |_| MESSAGE).await;

    let dashboard: Value = serde_json::from_str(&read("files/dashboard.json")).unwrap();
    let targets = items(&dashboard["panels"]).iter().flat_map(|panel| items(&panel["targets"]));
    let queries: Vec<&str> = targets.map(|target| target["expr"].as_str().unwrap()).collect();
    assert!(queries.len() > 20);
    for query in queries {
        let query = query.replace("$namespace", "hub").replace("$destination", ".*").replace("$__rate_interval", "5m");
        eventually(&format!("`{query}` has data"), async || {
            hub.sender().post(MESSAGE).await.accepted();
            prometheus.has_data(&query).await
        })
        .await;
    }

    // An alert is listed as soon as its expression holds, before its `for` has passed.
    let alert = |name: &str, destination: &str| {
        format!(r#"ALERTS{{alertname="Waystation{name}", destination="{destination}"}}"#)
    };
    let raised = [
        ("DestinationOffline", "down"),
        ("DeadLetters", "picky"),
        ("MessagesDropped", "lossy"),
        ("KeyBlocked", "ledger"),
        ("DestinationRejecting", "picky"),
        ("MessagesRetrying", "ledger"),
        ("FilterFailing", "mistyped"),
    ];
    for (name, destination) in raised {
        prometheus.wait_for(&alert(name, destination)).await;
    }
    prometheus.wait_for(r#"absent(ALERTS{destination="Billing EU"})"#).await;
    prometheus.wait_for(r#"absent(waystation_filter_errors_total{destination="keyless"} > 0)"#).await;
    prometheus.has_data(r#"absent(ALERTS{destination="keyless"})"#).await.unwrap();

    let exposed = hub.metrics().await.text;
    let reference = fs::read_to_string(repository().join("docs/reference/metrics.md")).unwrap();
    let declared: String = exposed.lines().filter(|line| line.starts_with("# TYPE")).collect::<Vec<_>>().join("\n");
    for name in metric_names(&declared) {
        assert!(reference.contains(&format!("`{name}`")), "{name} is missing from docs/reference/metrics.md");
    }

    hub.dispatchers[0].stop().await;
    hub.sender().post("while no dispatcher runs").await.accepted();
    prometheus.wait_for(&alert("NoDispatcher", "")).await;
    prometheus.wait_for(r#"waystation_queue_messages{destination="Billing EU", queue="queue"} > 0"#).await;
    prometheus.wait_for(r#"waystation_queue_oldest_age_seconds{destination="Billing EU", queue="queue"} > 0"#).await;
    hub.nats().nodes[0].kill();
    prometheus.wait_for(&alert("HubFailing", "")).await;
    hub.operators[0].stop().await;
    prometheus.wait_for(&alert("NotReporting", "")).await;
}
