//! What someone with `edit` in one team's namespace can do to a shared hub.

use std::path::PathBuf;

use serde_json::{Value, json};
use waystation_e2e::{
    Kubernetes, Namespace, Nats, Output, Receiver, Sender, assert_mentions, documented, from_yaml, merge, noise,
    output_with_input, secret, settings, tenant, to_yaml,
};

use crate::helm::{Release, items};
use crate::pod::Pod;

const MIB: u64 = 1 << 20;

/// A team, whose only rights are those that the chart adds to `view` and `edit`, in its own namespace.
struct Team {
    namespace: Namespace,
    kubeconfig: PathBuf,
}

impl Team {
    async fn create(release: &Release) -> Self {
        let namespace = Namespace::on(release.kubernetes.clone()).await;
        let name = &namespace.name;
        namespace.kubectl(&["create", "serviceaccount", "developer"]).await.success();
        // No controller runs here to aggregate the chart's roles, so they are bound directly.
        for role in ["view", "edit"] {
            let cluster_role = format!("--clusterrole=waystation:{}:waystation:{role}", release.namespace);
            let account = format!("--serviceaccount={name}:developer");
            namespace.kubectl(&["create", "rolebinding", role, &cluster_role, &account]).await.success();
        }
        let token = namespace.kubectl(&["create", "token", "developer"]).await.success().stdout;
        let kubeconfig = release.kubernetes.kubeconfig_for(name, token.trim(), name);
        Self { namespace, kubeconfig }
    }

    async fn apply_in(&self, namespace: &str, manifests: &[Value]) -> Output {
        let mut command = self.namespace.kubernetes.command("kubectl");
        command.env("KUBECONFIG", &self.kubeconfig).args(["apply", "-n", namespace, "-f", "-"]);
        output_with_input(command, to_yaml(manifests).as_bytes()).await
    }

    /// Applies a Destination, and returns it once its `Ready` condition has this reason.
    async fn apply(&self, destination: Value, reason: &str) -> Value {
        let name = destination["metadata"]["name"].as_str().unwrap().to_owned();
        self.apply_in(&self.namespace.name, &[destination]).await.success();
        self.namespace.wait_for_reason(&name, reason).await
    }
}

async fn post_as(ingest: &Sender, sender: &str, body: impl Into<String>) {
    ingest.post_with(&[("Authorization", &format!("Bearer {sender}"))], body.into()).await.accepted();
}

#[tokio::test]
async fn a_tenant_cannot_read_refuse_crowd_out_or_impersonate_another() {
    let nats = Nats::start().await;
    let release = Release::beside_others().await;
    let (rogue, victim) = tokio::join!(Team::create(&release), Team::create(&release));
    let sender = |name| json!({"name": name, "scheme": "Bearer", "secretRefs": [{"name": name, "key": "value"}]});
    let secrets = [secret("shop", "shop"), secret("payments", "payments")];
    release.kubernetes.apply(&release.namespace, &secrets).await.success();
    let spec = json!({
        "ingest": {"senders": [sender("shop"), sender("payments")], "maxBodySize": "1Mi"},
        "tenants": [
            tenant("*", json!({"senders": ["shop"], "storage": "24Mi", "destinations": 3})),
            tenant(&victim.namespace.name, json!({})),
        ],
    });
    let values = json!({
        "nats": {"enabled": false, "streamReplicas": 1, "external": {"url": nats.url()}},
        "watchNamespaces": [rogue.namespace.name, victim.namespace.name],
        "settings": spec,
    });
    assert!(!release.apply(values).await.success().stdout.contains("WARNING"));
    let _operator = Pod::start(&release, "operator").await;
    let (ingest, _dispatcher) = tokio::join!(Pod::start(&release, "ingest"), Pod::start(&release, "dispatcher"));
    let ingest = Sender::new(ingest.ingest_address);
    let rogues = Receiver::start().await;
    let victims = Receiver::start().await;

    // It takes the other team's name before that team has applied anything.
    let wanted = format!("{}/billing", victim.namespace.name);
    let squatter = rogue.apply(rogues.destination("squatter", json!({"id": wanted})), "Ready").await;
    assert_eq!(squatter["status"]["id"], format!("{}/{wanted}", rogue.namespace.name));
    assert_eq!(victim.apply(victims.destination("billing", json!({})), "Ready").await["status"]["id"], wanted);

    // It asks for every message, and tries to lift its own limits.
    assert_mentions(&rogue.apply_in(&release.namespace, &[settings(json!({}))]).await.failure().stderr, &["orbidden"]);
    rogue.apply_in(&rogue.namespace.name, &[settings(json!({"tenants": []}))]).await.success();
    rogue
        .namespace
        .wait_for_settings("is ignored", |found| Kubernetes::condition(found, "Ready")["reason"] == "Ignored")
        .await;
    post_as(&ingest, "payments", "a card number").await;
    post_as(&ingest, "shop", "an order").await;
    victims.wait_for_bodies(["a card number", "an order"]).await;
    rogues.wait_for_bodies(["an order"]).await;

    // It has a queue that is full at once, and asks that senders are then refused.
    let clog = json!({"suspend": true, "storage": {"queue": "1Ki", "whenFull": "Reject"}});
    rogue.apply(rogues.destination("clog", clog), "Ready").await;
    post_as(&ingest, "shop", "x".repeat(2000)).await;
    victims.wait_for(3).await;

    // It reserves the disk, and then lets a backlog grow.
    let reserving = rogues.destination("hoard", json!({"storage": {"queue": "10Gi"}}));
    let refused = rogue.apply(reserving, "InsufficientStorage").await;
    assert_mentions(Kubernetes::condition(&refused, "Ready")["message"].as_str().unwrap(), &["24Mi"]);
    rogue.apply(rogues.destination("hoard", json!({"suspend": true})), "Ready").await;
    rogue.apply(rogues.destination("one-more", json!({})), "OverLimit").await;
    for _ in 0..40 {
        post_as(&ingest, "shop", noise(MIB as usize)).await;
    }
    victims.wait_for(43).await;
    let streams = nats.jetstream().await.streams().await;
    let own = streams
        .iter()
        .filter(|stream| stream["config"]["metadata"]["waystation.dev/namespace"] == rogue.namespace.name);
    let reserved: u64 = own.map(|stream| stream["config"]["max_bytes"].as_u64().unwrap()).sum();
    assert!((8 * MIB..=24 * MIB).contains(&reserved), "{reserved}");
    assert!(rogues.requests_where(|request| request.text() == "a card number").is_empty());
}

#[tokio::test]
async fn the_notes_warn_of_each_watched_namespace_that_no_tenant_covers() {
    let release = Release::beside_others().await;
    let covered = release.kubernetes.namespace().await;
    let uncovered = release.kubernetes.namespace().await;
    let example = from_yaml(&documented("secure.md", "watchNamespaces:")).remove(0);
    let mut tenants = items(&example["settings"]["tenants"])[..1].to_vec();
    tenants[0]["namespace"] = json!(covered);
    let values = json!({"watchNamespaces": [covered, uncovered, release.namespace], "settings": {"tenants": tenants}});

    let notes = release.apply(merge(example, values)).await.success().stdout;
    let warning = notes.split("\n\n").find(|paragraph| paragraph.starts_with("WARNING")).unwrap();
    assert_mentions(warning, &[&uncovered, "settings.tenants"]);
    assert!(!warning.contains(&covered) && !warning.contains(&release.namespace), "{warning}");
}
