//! What `helm template` gives, and what it refuses.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use waystation_e2e::{merge, output, tool};

use crate::helm::{find, items, render, template};

fn external(more: Value) -> Value {
    json!({"nats": merge(json!({"enabled": false, "streamReplicas": 3, "external": {"url": "nats://nats:4222"}}), more)})
}

#[tokio::test]
async fn bad_values_fail_with_the_fix() {
    let url = "http://billing";
    let cases = [
        (json!({"ingest": {"replica": 3}}), "replica"),
        (json!({"log": {"level": "loud"}}), "debug"),
        (json!({"nats": {"storage": {"size": "50GB"}}}), "Mi|Gi|Ti"),
        (json!({"nats": {"replicas": 2}}), "set nats.replicas to 1, or to 3"),
        (json!({"nats": {"replicas": 1, "streamReplicas": 3}}), "lower nats.streamReplicas to 1"),
        (json!({"nats": {"storage": {"size": "1Gi"}}}), "raise nats.storage.size"),
        (json!({"nats": {"image": {"tag": "2.14.2-alpine"}}}), "set nats.image.tag to 2.15 or later"),
        (json!({"nats": {"maxPayload": "65Mi"}}), "lower nats.maxPayload"),
        (json!({"nats": {"auth": {"password": "short"}}}), "use 16 or more"),
        (json!({"nats": {"auth": {"password": "0123456789abcdef", "existingSecret": "s"}}}), "only one of"),
        (json!({"nats": {"external": {"url": "nats://nats"}}}), "set nats.enabled=false"),
        (json!({"nats": {"external": {"domain": "hub"}}}), "set nats.enabled=false"),
        (json!({"image": {"tag": 20_260_101_120_000_123_u64}}), "put it in quotes"),
        (json!({"nats": {"enabled": false}}), "set nats.external.url"),
        (external(json!({"streamReplicas": null})), "set nats.streamReplicas"),
        (external(json!({"external": {"url": "nats://u:p@nats"}})), "set nats.external.auth"),
        (external(json!({"external": {"auth": {"method": "token"}}})), "nats.external.auth.secret"),
        (external(json!({"auth": {"existingSecret": "s"}})), "only the bundled NATS"),
        (json!({"ingest": {"ingress": {"enabled": true}}}), "set ingest.ingress.host"),
        (json!({"ingest": {"autoscaling": {"enabled": true, "maxReplicas": 1}}}), "ingest.autoscaling.maxReplicas"),
        (json!({"ingest": {"autoscaling": {"enabled": true}, "resources": null}}), "ingest.resources.requests.cpu"),
        (json!({"dispatcher": {"bodyMemory": "1Gi"}}), "raise dispatcher.resources.limits.memory"),
        (json!({"settings": {"ingest": {"maxBodySize": "8Mi"}}}), "raise nats.maxPayload to 9Mi"),
        (json!({"settings": {"ingest": {"maxBodySize": 16_777_216}}}), "raise nats.maxPayload to 17Mi"),
        (json!({"settings": {"storage": {"queues": "1Gi"}}}), "use one of deadLetters, queue, retry, whenFull"),
        (json!({"destinations": {"a": {"url": url, "include": [{"firm": "x"}]}}}), "destinations.a.include[0].firm"),
        (json!({"destinations": {"a": {"durable": true}}}), "exactly one of url and serviceRef"),
        (
            json!({"monitoring": {"alerts": {"enabled": true, "disabled": ["Nope"]}}}),
            "one of WaystationDestinationOffline",
        ),
    ];
    for (values, fix) in cases {
        let refusal = template(&values).await.failure().stderr;
        assert!(refusal.contains(fix), "{values} should be refused with {fix:?}:\n{refusal}");
    }
}

#[tokio::test]
async fn a_destination_with_a_secret_url_and_a_template_is_passed_on_whole() {
    let request = json!({"json": {"text": "Order ${body.id}", "n": [{"any": 1}]}});
    let spec = json!({"urlSecretRef": {"name": "slack", "key": "url"}, "request": request});
    let objects = render(json!({"destinations": {"slack": spec}})).await;
    assert_eq!(find(&objects, "Destination", "slack")["spec"], spec);
}

#[tokio::test]
async fn the_default_hub_is_replicated_and_only_the_operator_has_an_api_token() {
    let objects = render(json!({})).await;
    let workloads = [
        ("Deployment", "operator", 1),
        ("Deployment", "ingest", 2),
        ("Deployment", "dispatcher", 2),
        ("StatefulSet", "nats", 3),
    ];
    for (kind, component, replicas) in workloads {
        let name = format!("waystation-{component}");
        let spec = &find(&objects, kind, &name)["spec"];
        assert_eq!(spec["replicas"], replicas, "{name}");
        assert_eq!(
            spec["template"]["spec"]["automountServiceAccountToken"] == false,
            component != "operator",
            "{name}"
        );
        assert_eq!(find(&objects, "PodDisruptionBudget", &name)["spec"]["selector"], spec["selector"]);
    }
    let operator = &find(&objects, "Deployment", "waystation-operator")["spec"]["template"]["spec"];
    assert!(items(&operator["containers"][0]["args"]).contains(&json!("--replicas=3")));
}

#[tokio::test]
async fn two_renders_are_the_same_and_hold_no_credential() {
    let first = render(json!({})).await;
    let second = render(json!({})).await;
    assert!(first == second);
    assert!(first.iter().all(|object| object["kind"] != "Secret"));
}

#[tokio::test]
async fn a_given_nats_password_replaces_the_generated_one() {
    let given = [
        (json!({"existingSecret": "mine"}), "mine"),
        (json!({"password": "0123456789abcdef"}), "waystation-nats-password"),
    ];
    for (auth, secret) in given {
        let objects = render(json!({"nats": {"auth": auth}})).await;
        let text = Value::from(objects).to_string();
        assert!(!text.contains("init-secret") && !text.contains("waystation-nats-auth"));
        assert_eq!(text.matches(&json!({"key": "password", "name": secret}).to_string()).count(), 4);
    }
}

#[tokio::test]
async fn without_a_cluster_settings_and_destinations_are_ordinary_resources() {
    let spec = json!({"url": "http://billing", "timeout": 1.5, "errorGiveup": 86_400_000});
    let objects = render(json!({"settings": {"loopLimit": 3}, "destinations": {"billing": spec, "gone": null}})).await;
    let own: Vec<_> = objects.iter().filter(|object| object["apiVersion"] == "waystation.dev/v1alpha1").collect();
    assert_eq!(own.len(), 2);
    assert!(own.iter().all(|object| object["metadata"]["annotations"].is_null()));
    assert_eq!(find(&objects, "Destination", "billing")["spec"], spec);
    assert_eq!(find(&objects, "DispatchSettings", "default")["spec"], json!({"loopLimit": 3}));
}

fn container<'a>(objects: &'a [Value], component: &str) -> &'a Value {
    let kind = if component == "nats" { "StatefulSet" } else { "Deployment" };
    &find(objects, kind, &format!("waystation-{component}"))["spec"]["template"]["spec"]["containers"][0]
}

/// The value of a variable in a component's container, or `Null`.
fn variable<'a>(objects: &'a [Value], component: &str, name: &str) -> &'a Value {
    let found = items(&container(objects, component)["env"]).iter().find(|variable| variable["name"] == name);
    found.map_or(&Value::Null, |variable| &variable["value"])
}

#[tokio::test]
async fn numbers_in_the_values_are_written_out_where_text_is_needed() {
    let extra_env = json!([{"name": "SIZE", "value": 16_777_216}, {"name": "ON", "value": false}]);
    let objects = render(json!({
        "image": {"tag": 20_260_101},
        "ingest": {"extraEnv": extra_env, "resources": {"limits": {"memory": 1_073_741_824}}},
        "nats": {"image": {"tag": 20_260_101_120_000_u64}, "extraEnv": extra_env},
    }))
    .await;
    assert_eq!(container(&objects, "ingest")["image"], "waystation:20260101");
    assert_eq!(container(&objects, "nats")["image"], "nats:20260101120000");
    assert_eq!(container(&objects, "ingest")["resources"]["limits"]["memory"], 1_073_741_824);
    for component in ["ingest", "nats"] {
        assert_eq!(variable(&objects, component, "SIZE"), "16777216");
        assert_eq!(variable(&objects, component, "ON"), "false");
    }
}

#[tokio::test]
async fn the_operator_awaits_settings_only_when_the_values_have_some() {
    let name = "WAYSTATION_AWAIT_SETTINGS";
    assert_eq!(variable(&render(json!({"settings": {"loopLimit": 3}})).await, "operator", name), "true");
    assert!(variable(&render(json!({})).await, "operator", name).is_null());
}

#[tokio::test]
async fn every_service_is_told_the_jetstream_domain() {
    let objects = render(external(json!({"external": {"domain": "hub"}}))).await;
    for component in ["operator", "ingest", "dispatcher"] {
        assert_eq!(variable(&objects, component, "WAYSTATION_NATS_DOMAIN"), "hub");
    }
}

#[tokio::test]
async fn the_hosts_that_skip_the_proxy_become_one_flag() {
    let objects = render(json!({"dispatcher": {"noProxy": [".svc", "10.0.0.0/8"]}})).await;
    assert!(items(&container(&objects, "dispatcher")["args"]).contains(&json!("--no-proxy=.svc,10.0.0.0/8")));
}

#[tokio::test]
async fn the_admission_policy_can_be_left_out() {
    let objects = render(json!({"nats": {"admissionPolicy": false}})).await;
    assert!(objects.iter().all(|object| object["apiVersion"] != "admissionregistration.k8s.io/v1"));
}

#[tokio::test]
async fn an_external_nats_leaves_the_bundled_one_out() {
    let auth = json!({"auth": {"method": "creds", "secret": "account"}, "tls": {"clientCertificateSecret": "client"}});
    let objects = render(external(json!({"external": auth}))).await;
    assert!(objects.iter().all(|object| object["metadata"]["labels"]["app.kubernetes.io/component"] != "nats"));
    for component in ["operator", "ingest", "dispatcher"] {
        let pod = &find(&objects, "Deployment", &format!("waystation-{component}"))["spec"]["template"]["spec"];
        let sources = items(&pod["volumes"][0]["projected"]["sources"]);
        for name in ["WAYSTATION_NATS_CREDS", "WAYSTATION_NATS_TLS_CERT", "WAYSTATION_NATS_TLS_KEY"] {
            let variable =
                items(&pod["containers"][0]["env"]).iter().find(|variable| variable["name"] == name).unwrap();
            let path = variable["value"].as_str().unwrap().strip_prefix("/etc/waystation/").unwrap();
            assert!(
                sources.iter().any(|source| source["secret"]["items"][0]["path"] == path),
                "{component} lacks {path}"
            );
        }
    }
}

#[tokio::test]
async fn nats_accepts_its_config_with_a_password_that_looks_like_a_number() {
    let folder = TempDir::new().unwrap();
    for (nats, synced) in [(json!({"replicas": 1}), true), (json!({"replicas": 5, "syncAlways": false}), false)] {
        let objects = render(json!({"nats": nats})).await;
        let config = find(&objects, "ConfigMap", "waystation-nats")["data"]["nats.conf"].as_str().unwrap();
        assert_eq!(config.contains("sync_interval: always"), synced);
        fs::write(folder.path().join("nats.conf"), config).unwrap();

        let mut command = Command::new(tool("nats-server"));
        command.current_dir(folder.path()).args(["-t", "-c", "nats.conf"]).env("POD_NAME", "waystation-nats-0");
        let container = &find(&objects, "StatefulSet", "waystation-nats")["spec"]["template"]["spec"]["containers"][0];
        for variable in items(&container["env"]) {
            if let (Some(name), Some(value)) = (variable["name"].as_str(), variable["value"].as_str()) {
                command.env(name, value.replace("$(PASSWORD)", "12e45678-0123456789.k"));
            }
        }
        output(command).await.success();
    }
}

#[tokio::test]
async fn ingest_can_be_fitted_to_the_proxy_in_front() {
    let service = json!({"appProtocol": "kubernetes.io/h2c"});
    let objects = render(json!({"ingest": {"idleTimeoutSeconds": 620, "service": service}})).await;
    let container = &find(&objects, "Deployment", "waystation-ingest")["spec"]["template"]["spec"]["containers"][0];
    assert!(items(&container["args"]).contains(&json!("--idle-timeout=620s")));
    assert_eq!(find(&objects, "Service", "waystation-ingest")["spec"]["ports"][0]["appProtocol"], "kubernetes.io/h2c");
}

#[tokio::test]
async fn the_operator_has_the_allocator_settings_that_its_memory_is_measured_with() {
    let objects = render(json!({})).await;
    for (name, value) in waystation_e2e::EAGER_ALLOCATOR {
        assert_eq!(variable(&objects, "operator", name), value);
    }
}
