//! The binary with the chart's arguments, variables and permissions.

use serde_json::{Value, json};
use waystation_e2e::{
    Kubernetes, Nats, NatsOptions, Receiver, Sender, destination, from_yaml, output, settings, tenant,
};

use crate::helm::{Release, find, items};
use crate::pod::{Pod, secret_entry};

fn secret(name: &str, entries: Value) -> Value {
    let metadata = json!({"name": name, "labels": {"waystation.dev/secret": "true"}});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": entries})
}

#[tokio::test]
async fn the_hub_works_under_the_charts_accounts_on_an_external_nats_with_tls() {
    let login = ("hub".to_owned(), "a password".to_owned());
    let nats = Nats::start_with(NatsOptions { tls: true, user_and_password: Some(login), ..Default::default() }).await;
    let release = Release::beside_others().await;
    let Release { kubernetes, namespace, .. } = &release;
    let team = kubernetes.namespace().await;
    let receiver = Receiver::start().await;
    let entries = json!({"user": "hub", "password": "a password", "ca.crt": nats.authority.as_ref().unwrap().pem()});
    kubernetes.apply(namespace, &[secret("nats", entries)]).await.success();
    let external =
        json!({"url": nats.url(), "auth": {"method": "password", "secret": "nats"}, "tls": {"caSecret": "nats"}});
    let values = json!({
        "nats": {"enabled": false, "streamReplicas": 1, "external": external},
        "watchNamespaces": [team],
        "settings": settings(json!({"tenants": [tenant("*", json!({}))]}))["spec"],
        "destinations": {"own": {"url": receiver.url(), "suspend": true}},
    });
    release.apply(values).await.success();
    let auth = json!({"bearer": {"secretRef": {"name": "token", "key": "token"}}});
    let theirs = [
        secret("token", json!({"token": "t0ken"})),
        destination("theirs", json!({"url": receiver.url(), "auth": auth})),
    ];
    kubernetes.apply(&team, &theirs).await.success();

    let mut operator = Pod::start(&release, "operator").await;
    let (ingest, _dispatcher) = tokio::join!(Pod::start(&release, "ingest"), Pod::start(&release, "dispatcher"));
    kubernetes.wait_for(namespace, "dispatchsettings/default", "is ready", Kubernetes::is_ready).await;
    kubernetes.wait_for(namespace, "destination/own", "is ready", Kubernetes::is_ready).await;
    kubernetes.wait_for(&team, "destination/theirs", "is ready", Kubernetes::is_ready).await;
    kubernetes.wait_for(&team, "events", "has one", |events| !items(&events["items"]).is_empty()).await;
    Sender::new(ingest.ingest_address).post("hello").await.accepted();
    assert_eq!(receiver.wait_for(1).await[0].headers["authorization"], "Bearer t0ken");

    let binding = format!("rolebinding/waystation:{namespace}:waystation");
    let finalizers = |object: &Value| items(&object["metadata"]["finalizers"]).len();
    kubernetes.wait_for(&team, &binding, "has a finalizer", |binding| finalizers(binding) == 1).await;
    assert!(operator.process.stop().await.success());
    assert!(!operator.process.log().to_lowercase().contains("forbidden"));
    assert_eq!(finalizers(&release.get("destination/own").await), 1);

    let hooks = from_yaml(&release.helm(&["get", "hooks", "waystation"]).await.success().stdout);
    let job = Pod::of(&release, find(&hooks, "Job", "waystation-uninstall")).await;
    output(job.command(&release, "containers").await).await.success();
    assert_eq!(release.get("deployment/waystation-operator").await["spec"]["replicas"], 0);
    for (namespace, resource) in [(namespace, "destination/own"), (&team, "destination/theirs"), (&team, &binding)] {
        assert_eq!(finalizers(&kubernetes.get(namespace, resource).await), 0, "{resource}");
    }
    let resources =
        [(namespace, "dispatchsettings/default"), (namespace, "destination/own"), (&team, "destination/theirs")];
    for (namespace, resource) in resources {
        let found = kubernetes.get(namespace, resource).await;
        let ready = Kubernetes::condition(&found, "Ready");
        assert_eq!(
            json!([ready["status"], ready["reason"], found["status"]["state"]]),
            json!(["False", "Uninstalled", null])
        );
    }
    release.helm(&["uninstall", "waystation", "--no-hooks"]).await.success();
    assert_eq!(release.get("destination/own").await, Value::Null);
    assert_eq!(nats.jetstream().await.messages("own", "queue").await, 1);
}

#[tokio::test]
async fn the_nats_password_is_made_once_and_differs_between_hubs() {
    let mut passwords = Vec::new();
    for _ in 0..2 {
        let release = Release::beside_others().await;
        for _ in 0..2 {
            release.apply(json!({})).await.success();
            let pod = Pod::of(&release, &release.get("deployment/waystation-operator").await).await;
            output(pod.command(&release, "initContainers").await).await.success();
            passwords.push(secret_entry(&release, "waystation-nats-auth", "password").await);
        }
    }
    assert!(passwords[0] == passwords[1] && passwords[2] == passwords[3] && passwords[0] != passwords[2]);
    // The password goes into the URLs of NATS's routes unescaped.
    let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"._~-".contains(byte);
    assert!(passwords.iter().all(|password| password.len() >= 16 && password.iter().all(plain)));
}

#[tokio::test]
async fn the_accounts_can_do_no_more_than_their_work() {
    let release = Release::beside_others().await;
    let kubernetes = &release.kubernetes;
    let own = release.namespace.as_str();
    let team = kubernetes.namespace().await;
    release.apply(json!({"watchNamespaces": [team]})).await.success();
    let cases = [
        ("operator", "list", "secrets", team.as_str(), true),
        ("operator", "list", "secrets", "default", false),
        ("operator", "list", "destinations", "default", false),
        ("operator", "create", "secrets", team.as_str(), false),
        ("operator", "update", "secrets", own, false),
        ("operator", "delete", "destinations", own, false),
        ("operator", "create", "pods", own, false),
        ("operator", "update", "leases/another", own, false),
        ("operator", "patch", "rolebindings/another", team.as_str(), false),
        ("operator", "update", "logins", own, false),
        ("operator", "list", "roles", "default", false),
        ("unprivileged", "list", "logins", own, false),
        ("unprivileged", "delete", "logins", own, false),
        ("uninstall", "get", "secrets", own, false),
        ("unprivileged", "list", "destinations", own, false),
    ];
    for (account, verb, resource, namespace, allowed) in cases {
        let user = format!("--as=system:serviceaccount:{own}:waystation-{account}");
        let answer = kubernetes.kubectl(&["auth", "can-i", verb, resource, "-n", namespace, &user]).await;
        assert_eq!(answer.stdout.trim(), if allowed { "yes" } else { "no" }, "{}", answer.command);
    }
}
