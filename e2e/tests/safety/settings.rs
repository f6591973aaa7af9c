//! Settings that are invalid, deleted or late never open ingest.

use serde_json::{Value, json};
use waystation_e2e::{
    Hub, HubBuilder, Namespace, Nats, Receiver, assert_mentions, eventually, secret, settings, throughout,
};

use crate::support::{A_WHILE, HAS_PROBLEMS, bearer_sender, post_until_accepted, post_with_token};

const TOKEN: &str = "shop-token";

/// A hub whose settings come and go, with a Secret for the sender `shop` and one Destination.
struct Scene {
    hub: Hub,
    receiver: Receiver,
    /// The hub's namespace, or `None` if it reads files.
    namespace: Option<Namespace>,
}

impl Scene {
    async fn in_cluster(first_settings: Option<Value>, flags: &[&str]) -> Self {
        let namespace = Namespace::create().await;
        Self::launch(namespace.hub().flags("operator", flags), Some(namespace), first_settings).await
    }

    async fn with_files(first_settings: Option<Value>) -> Self {
        Self::launch(Hub::builder().separate(1, 1), None, first_settings).await
    }

    async fn launch(builder: HubBuilder, namespace: Option<Namespace>, first_settings: Option<Value>) -> Self {
        let receiver = Receiver::start().await;
        let hub = builder.without_settings().launch(&manifests(&receiver, first_settings)).await;
        Self { hub, receiver, namespace }
    }

    async fn write_settings(&self, settings: Value) {
        self.hub.write_exactly(&manifests(&self.receiver, Some(settings))).await;
    }

    async fn delete_settings(&self) {
        match &self.namespace {
            Some(namespace) => drop(namespace.kubectl(&["delete", "dispatchsettings/default"]).await.success()),
            None => self.hub.write_exactly(&manifests(&self.receiver, None)).await,
        }
    }

    /// Replaces the operator and the ingest pod, so that nothing is known from their memory.
    async fn restart(&mut self) {
        for service in [&mut self.hub.operators[0], &mut self.hub.ingests[0]] {
            service.stop().await;
            service.restart();
            service.ready().await;
        }
    }

    /// Waits until a post without a token is refused with this status, and with a `detail` that has this text.
    async fn wait_for_refusal(&self, status: u16, detail: &str) {
        eventually(&format!("an anonymous post gets {status} with {detail:?}"), async || {
            let answer = self.hub.sender().post("anonymous").await;
            let is_expected = answer.status == status && answer.json()["detail"].to_string().contains(detail);
            if is_expected { Ok(()) } else { Err(answer) }
        })
        .await;
    }

    async fn assert_anonymous_posts_stay_out(&self) {
        throughout(A_WHILE, "an anonymous post is refused", async || {
            let answer = self.hub.sender().post("anonymous").await;
            if matches!(answer.status, 401 | 503) { Ok(()) } else { Err(answer) }
        })
        .await;
    }

    async fn post_as_shop(&self, body: &str) {
        let is_accepted = async || post_with_token(&self.hub, TOKEN, body).await.status == 202;
        eventually("the sender's message is accepted", is_accepted).await;
    }

    /// Applies settings that admit only `shop`, and asserts that they open a closed ingest to it and to no other.
    async fn assert_good_settings_open_ingest(&self) {
        self.write_settings(settings(json!({"ingest": {"senders": [bearer_sender("shop")]}}))).await;
        self.wait_for_refusal(401, "").await;
        self.post_as_shop("from the shop").await;
        self.receiver.wait_for_bodies(["from the shop"]).await;
        self.hub.wait_for_end_of_trouble("IngestClosed").await;
    }
}

fn manifests(receiver: &Receiver, settings: Option<Value>) -> Vec<Value> {
    let mut manifests = vec![secret("shop", TOKEN), receiver.destination("billing", json!({"offlineRetry": "200ms"}))];
    manifests.extend(settings);
    manifests
}

/// Settings that pass the CRD's schema, but are invalid because an origin needs a scheme.
fn invalid_settings() -> Value {
    settings(json!({"ingest": {"senders": [bearer_sender("shop")], "allowedOrigins": ["app.example.com"]}}))
}

async fn assert_invalid_settings_close_ingest(mut scene: Scene) {
    scene.wait_for_refusal(503, "allowedOrigins").await;
    post_with_token(&scene.hub, TOKEN, "refused").await.refused(503);
    scene.hub.ingests[0].ready().await;
    assert_eq!(scene.hub.wait_for_trouble("IngestClosed", &["allowedOrigins"]).await["severity"], "problem");
    assert_eq!(scene.hub.cli(&["status"]).await.code, HAS_PROBLEMS);
    scene.hub.wait_for_trouble_gauge("_hub", "IngestClosed").await;
    if let Some(namespace) = &scene.namespace {
        namespace.wait_for_event("default", "IngestClosed").await;
        namespace.wait_until_degraded("dispatchsettings/default", "IngestClosed").await;
    }

    scene.delete_settings().await;
    scene.assert_anonymous_posts_stay_out().await;
    scene.restart().await;
    scene.assert_anonymous_posts_stay_out().await;

    scene.assert_good_settings_open_ingest().await;
}

#[tokio::test]
async fn in_a_cluster_settings_that_have_never_been_valid_close_ingest() {
    let scene = Scene::in_cluster(Some(invalid_settings()), &[]).await;
    scene.assert_anonymous_posts_stay_out().await;
    assert_invalid_settings_close_ingest(scene).await;
}

#[tokio::test]
async fn in_files_settings_that_have_never_been_valid_close_ingest() {
    // An operator does not start on invalid files, so the settings come afterwards.
    let scene = Scene::with_files(None).await;
    post_until_accepted(&scene.hub, "/", "while there are no settings").await;
    scene.write_settings(invalid_settings()).await;
    assert_invalid_settings_close_ingest(scene).await;
}

/// Settings with each field that outlives a deletion, and with a body limit that does not.
fn guarding_settings() -> Value {
    settings(json!({
        "ingest": {"senders": [bearer_sender("shop")], "maxBodySize": "1Ki"},
        "egress": {"deny": ["127.0.0.0/8"]},
        "deadLetterRetention": "90d",
    }))
}

async fn assert_deleted_settings_keep_guarding(mut scene: Scene) {
    let over_the_limit = "x".repeat(2048);
    scene.post_as_shop("small").await;
    post_with_token(&scene.hub, TOKEN, &over_the_limit).await.refused(413);

    scene.delete_settings().await;
    // Once this is accepted, ingest has taken up the default body limit.
    scene.post_as_shop(&over_the_limit).await;
    scene.assert_anonymous_posts_stay_out().await;
    let is_logged = async || scene.hub.operators[0].log().lines().any(|line| line.contains("deleted"));
    eventually("the deletion is logged", is_logged).await;
    if let Some(namespace) = &scene.namespace {
        assert_eq!(namespace.wait_for_event("default", "SettingsDeleted").await["type"], "Warning");
    }

    scene.restart().await;
    assert_eq!(scene.hub.wait_for_trouble("SettingsDeleted", &[]).await["severity"], "problem");
    let printed = scene.hub.cli(&["status"]).await;
    assert_eq!(printed.code, HAS_PROBLEMS);
    assert_mentions(&printed.stdout, &["Problem: ", "deleted"]);
    scene.hub.wait_for_trouble_gauge("_hub", "SettingsDeleted").await;
    scene.wait_for_refusal(401, "").await;
    assert_eq!(scene.receiver.connections(), 0, "the egress rules were dropped");
    let dead_letters = scene.hub.jetstream().await.stream("billing", "dead").await.unwrap();
    assert_eq!(dead_letters["config"]["max_age"], 90 * 86_400 * 1_000_000_000_u64);

    let mut empty = settings(json!({}));
    empty["spec"] = json!({});
    scene.write_settings(empty).await;
    post_until_accepted(&scene.hub, "/", "from anyone").await;
    scene.receiver.wait_for_bodies(["small", &over_the_limit, "from anyone"]).await;
    scene.hub.wait_for_end_of_trouble("SettingsDeleted").await;
}

#[tokio::test]
async fn in_a_cluster_deleted_settings_keep_their_senders_egress_rules_and_retention() {
    assert_deleted_settings_keep_guarding(Scene::in_cluster(Some(guarding_settings()), &[]).await).await;
}

#[tokio::test]
async fn in_files_deleted_settings_keep_their_senders_egress_rules_and_retention() {
    assert_deleted_settings_keep_guarding(Scene::with_files(Some(guarding_settings())).await).await;
}

async fn assert_ingest_awaits_the_settings(scene: Scene) {
    scene.assert_anonymous_posts_stay_out().await;
    scene.wait_for_refusal(503, "the settings have not arrived yet").await;
    scene.hub.wait_for_trouble("IngestClosed", &["not arrived"]).await;

    scene.assert_good_settings_open_ingest().await;
    assert!(!scene.receiver.delivered().contains(&"anonymous".to_owned()));
}

#[tokio::test]
async fn in_a_cluster_await_settings_keeps_ingest_closed_until_they_arrive() {
    assert_ingest_awaits_the_settings(Scene::in_cluster(None, &["--await-settings"]).await).await;
}

#[tokio::test]
async fn under_run_await_settings_keeps_ingest_closed_until_they_arrive() {
    let builder = Hub::builder().nats(Nats::start().await).env("WAYSTATION_AWAIT_SETTINGS", "true");
    assert_ingest_awaits_the_settings(Scene::launch(builder, None, None).await).await;
}
