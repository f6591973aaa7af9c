//! Argo CD's health checks, in a real Lua interpreter and on statuses that a real operator wrote.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use waystation_e2e::{
    Kubernetes, Namespace, Receiver, assert_mentions, documented, from_yaml, merge, output, output_with_input,
    settings, tool,
};

use crate::helm::{Release, chart, find, items, render};

const PATCH: &str = "files/argocd/argocd-cm.yaml";

/// A JSON value as a Lua expression.
fn lua(value: &Value) -> String {
    match value {
        Value::Null => "nil".into(),
        Value::String(text) => format!("\"{}\"", String::from_iter(text.bytes().map(|byte| format!("\\{byte:03}")))),
        Value::Array(items) => format!("{{{}}}", Vec::from_iter(items.iter().map(lua)).join(",")),
        Value::Object(fields) => {
            let fields = fields.iter().map(|(name, value)| format!("[{}]={}", lua(&json!(name)), lua(value)));
            format!("{{{}}}", Vec::from_iter(fields).join(","))
        }
        other => other.to_string(),
    }
}

/// The status and the message that the check in `config_map` gives. As in Argo CD, it has none of Lua's libraries.
async fn health(config_map: &Value, resource: &Value) -> String {
    let key = format!("resource.customizations.health.waystation.dev_{}", resource["kind"].as_str().unwrap());
    let script = lua(&config_map["data"][key]);
    let program = format!(
        "local check = assert(loadstring({script}))\n\
         local health = setfenv(check, {{obj = {}, ipairs = ipairs}})()\n\
         io.write(health.status, ': ', health.message)",
        lua(resource)
    );
    let mut command = Command::new(tool("lua5.1"));
    command.arg("-");
    output_with_input(command, program.as_bytes()).await.success().stdout
}

#[tokio::test]
async fn the_health_checks_follow_what_the_operator_reports() {
    let namespace = Namespace::create().await;
    namespace.kubectl(&["create", "configmap", "argocd-cm"]).await.success();
    let patch = format!("--patch-file={}", chart().join(PATCH).display());
    namespace.kubectl(&["patch", "configmap", "argocd-cm", "--type=merge", &patch]).await.success();
    let config_map = namespace.get("configmap/argocd-cm").await;
    let health = async |resource: &Value| health(&config_map, resource).await;

    let receiver = Receiver::stopped();
    let offline = receiver.destination("offline", json!({}));
    namespace.apply(std::slice::from_ref(&offline)).await.success();
    assert_mentions(&health(&namespace.get("destination/offline").await).await, &["Progressing: waiting"]);

    let hub = namespace.hub().start(&[offline]).await;
    hub.sender().post("hello").await.accepted();
    let found = namespace.wait_for("offline", "is offline", |found| found["status"]["state"] == "Offline").await;
    assert_mentions(&health(&found).await, &["Healthy: Offline"]);
    let edited = merge(found, json!({"metadata": {"generation": 99}}));
    assert_mentions(&health(&edited).await, &["Progressing: waiting"]);
    assert_mentions(&health(&namespace.get("dispatchsettings/default").await).await, &["Healthy: "]);

    let no_secret = json!({"auth": {"bearer": {"secretRef": {"name": "absent", "key": "k"}}}});
    let faulty = [
        receiver.destination("invalid", json!({"include": [{"cel": "1 +"}]})),
        receiver.destination("locked", no_secret),
        settings(json!({"tenants": [{"namespace": "team", "senders": ["nobody"], "whenFull": "Drop"}]})),
    ];
    namespace.apply(&faulty).await.success();
    namespace.delete("offline").await;
    for (name, reason, status) in [
        ("invalid", "InvalidSpec", "Degraded"),
        ("locked", "SecretUnavailable", "Degraded"),
        ("offline", "Draining", "Progressing"),
    ] {
        assert_mentions(
            &health(&namespace.wait_for_reason(name, reason).await).await,
            &[&format!("{status}: {reason}")],
        );
    }
    let is_stalled = |found: &Value| Kubernetes::condition(found, "Stalled")["status"] == "True";
    let refused = health(&namespace.wait_for_settings("is stalled", is_stalled).await).await;
    assert_mentions(&refused, &["Degraded: InvalidSpec: spec.tenants[0].senders[0]: there is no sender \"nobody\""]);
}

#[tokio::test]
async fn the_documented_values_render_and_the_package_has_its_readme() {
    let application = from_yaml(&documented("gitops.md", "kind: Application")).remove(0);
    let helm_release = from_yaml(&documented("gitops.md", "kind: HelmRelease")).remove(1);
    for values in [&application["spec"]["source"]["helm"]["valuesObject"], &helm_release["spec"]["values"]] {
        assert!(render(values.clone()).await.iter().any(|object| object["kind"] == "DispatchSettings"));
    }

    let folder = TempDir::new().unwrap();
    let mut package = Command::new(tool("helm"));
    package.arg("package").arg(chart()).arg("--destination").arg(folder.path());
    output(package).await.success();
    let archive = fs::read_dir(folder.path()).unwrap().next().unwrap().unwrap().path();
    let mut show = Command::new(tool("helm"));
    show.args(["show", "readme"]).arg(archive);
    assert_mentions(&output(show).await.success().stdout, &["helm install", PATCH]);
}

/// Whether all that is `wanted` is `stored`. The API server may add defaults.
fn is_kept(wanted: &Value, stored: &Value) -> bool {
    match (wanted, stored) {
        (Value::Object(wanted), Value::Object(_)) => wanted.iter().all(|(name, value)| is_kept(value, &stored[name])),
        (Value::Array(wanted), Value::Array(stored)) => {
            wanted.len() == stored.len() && wanted.iter().zip(stored).all(|(one, other)| is_kept(one, other))
        }
        _ => wanted == stored,
    }
}

#[tokio::test]
async fn volumes_are_stored_as_they_are_rendered() {
    let release = Release::beside_others().await;
    let manifests = release.template(&chart(), json!({})).await;
    release.kubernetes.kubectl_with_input(&["apply", "-f", "-"], &manifests).await.success();

    let rendered = from_yaml(&manifests);
    let workloads = release.get("deployments,statefulsets").await;
    assert_eq!(items(&workloads["items"]).len(), 4);
    for stored in items(&workloads["items"]) {
        let name = stored["metadata"]["name"].as_str().unwrap();
        let wanted = find(&rendered, stored["kind"].as_str().unwrap(), name);
        let [wanted, stored] = [wanted, stored].map(|workload| &workload["spec"]["template"]["spec"]["volumes"]);
        assert!(is_kept(wanted, stored), "{name} has {stored} in place of {wanted}");
    }
}

#[tokio::test]
async fn argo_cd_may_neither_prune_nor_delete_the_crds() {
    let objects = render(json!({})).await;
    for name in ["destinations.waystation.dev", "dispatchsettings.waystation.dev", "logins.waystation.dev"] {
        let annotations = &find(&objects, "CustomResourceDefinition", name)["metadata"]["annotations"];
        assert_eq!(annotations["argocd.argoproj.io/sync-options"], "Prune=false,Delete=false");
    }
}
