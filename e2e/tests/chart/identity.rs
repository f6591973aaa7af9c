//! ServiceAccounts as senders and as destinations' identities, with the real API server's tokens and the chart's rights.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};
use waystation_e2e::{
    Kubernetes, Nats, Received, Receiver, Reply, Sender, assert_signed_for_aws, documented, eventually, from_yaml,
    merge, settings, tenant,
};

use crate::helm::Release;
use crate::pod::{Pod, Running};

const STS_ANSWER: &str = r#"<AssumeRoleWithWebIdentityResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/">
    <AssumeRoleWithWebIdentityResult><Credentials><SessionToken>session</SessionToken><AccessKeyId>ASIA</AccessKeyId>
    <SecretAccessKey>temporary</SecretAccessKey></Credentials></AssumeRoleWithWebIdentityResult>
    </AssumeRoleWithWebIdentityResponse>"#;

/// A hub with one tenant.
struct Scene {
    release: Release,
    team: String,
    sts: Receiver,
    pods: [Running; 3],
    _nats: Nats,
}

impl Scene {
    /// `spec` makes more of the settings from the tenant's namespace.
    async fn start(spec: impl Fn(&str) -> Value) -> Self {
        let release = Release::beside_others().await;
        let (nats, team) = tokio::join!(Nats::start(), release.kubernetes.namespace());
        let sts = Receiver::answering(|_| Reply::status(200).body(STS_ANSWER)).await;
        let values = json!({
            "nats": {"enabled": false, "streamReplicas": 1, "external": {"url": nats.url()}},
            "watchNamespaces": [team],
            "dispatcher": {"extraEnv": [{"name": "WAYSTATION_STS_URL", "value": sts.url()}]},
            "settings": settings(merge(json!({"tenants": [tenant(&team, json!({}))]}), spec(&team)))["spec"],
        });
        release.apply(values).await.success();
        let operator = Pod::start(&release, "operator").await;
        let (ingest, dispatcher) = tokio::join!(Pod::start(&release, "ingest"), Pod::start(&release, "dispatcher"));
        release
            .kubernetes
            .wait_for(&release.namespace, "dispatchsettings/default", "is ready", Kubernetes::is_ready)
            .await;
        Self { release, team, sts, pods: [operator, ingest, dispatcher], _nats: nats }
    }

    fn sender(&self) -> Sender {
        Sender::new(self.pods[1].ingest_address)
    }

    /// Applies the manual's account `billing-caller` and its grant, with these names.
    async fn grant(&self, namespace: &str, account: &str) {
        let shown = documented("identity.md", "serviceaccounts/token")
            .replace("namespace: waystation", &format!("namespace: {}", self.release.namespace))
            .replace("billing-caller", account);
        let mut manifests = from_yaml(&shown);
        manifests.retain(|manifest| manifest["kind"] != "ServiceAccount" || !account.starts_with("waystation-"));
        self.release.kubernetes.apply(namespace, &manifests).await.success();
    }

    async fn add(&self, namespace: &str, receiver: &Receiver, name: &str, auth: Value) -> Value {
        let kubernetes = &self.release.kubernetes;
        kubernetes.apply(namespace, &[receiver.destination(name, json!({"auth": auth}))]).await.success();
        let is_settled =
            |found: &Value| Kubernetes::is_ready(found) || found.to_string().contains("IdentityUnavailable");
        kubernetes.wait_for(namespace, &format!("destination/{name}"), "is settled", is_settled).await
    }

    async fn wait_for_failure(&self, namespace: &str, name: &str, said: &str) {
        let says = |found: &Value| found["status"].to_string().contains(said) && found["status"]["queued"] == 1;
        self.release.kubernetes.wait_for(namespace, &format!("destination/{name}"), said, says).await;
    }
}

fn subject_and_audience(token: &str) -> Value {
    let claims: Value =
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap()).unwrap()).unwrap();
    json!([claims["sub"], claims["aud"]])
}

fn form(request: &Received) -> BTreeMap<String, String> {
    form_urlencoded::parse(&request.body).into_owned().collect()
}

#[tokio::test]
async fn only_a_listed_account_can_post_and_only_with_a_token_for_ingest() {
    let sender = |team: &str| json!({"name": "shop", "scheme": "ServiceAccount", "serviceAccounts": [format!("{team}/checkout")]});
    let scene = Scene::start(|team| json!({"ingest": {"senders": [sender(team)]}})).await;
    let (kubernetes, hub) = (&scene.release.kubernetes, &scene.release.namespace);
    for (namespace, name) in [(&scene.team, "checkout"), (&scene.team, "other"), (hub, "checkout")] {
        kubernetes.kubectl(&["create", "serviceaccount", name, "-n", namespace]).await.success();
    }
    let post = async |namespace: &str, name, audience: &[&str]| {
        let token =
            kubernetes.kubectl(&[&["create", "token", name, "-n", namespace], audience].concat()).await.success();
        scene.sender().post_to("/", &[("authorization", &format!("Bearer {}", token.stdout.trim()))], "order").await
    };
    let for_ingest = &["--audience=waystation-ingest"];

    post(&scene.team, "checkout", for_ingest).await.accepted();
    post(&scene.team, "checkout", &[]).await.refused(401);
    post(&scene.team, "other", for_ingest).await.refused(401);
    post(hub, "checkout", for_ingest).await.refused(401);
}

#[tokio::test]
async fn a_destination_proves_itself_with_a_token_an_assertion_or_a_role() {
    let scene = Scene::start(|_| json!({"egress": {"audiences": ["billing", "login", "sts.amazonaws.com"]}})).await;
    let team = &scene.team;
    let (direct, crm, queue) = tokio::join!(Receiver::start(), Receiver::start(), Receiver::start());
    let login = Receiver::answering(|request| Reply::status(400).body(format!("no: {}", request.text()))).await;
    scene.grant(team, "caller").await;
    let account = |audience| json!({"name": "caller", "audience": audience});
    scene.add(team, &direct, "direct", json!({"serviceAccount": account("billing")})).await;
    let client = json!({"tokenUrl": login.url(), "clientId": "hub", "serviceAccount": account("login")});
    scene.add(team, &crm, "crm", json!({"oauth2": client})).await;
    let role = json!({"region": "eu-north-1", "service": "sqs", "roleArn": "arn:aws:iam::1:role/hub", "serviceAccount": {"name": "caller"}});
    scene.add(team, &queue, "queue", json!({"aws": role})).await;

    scene.sender().post("first").await.accepted();
    scene.wait_for_failure(team, "crm", "client_assertion=[redacted]").await;
    login.answer(|_| Reply::status(200).body(r#"{"access_token": "issued"}"#));
    scene.sender().post("second").await.accepted();

    let subject = format!("system:serviceaccount:{team}:caller");
    let sent = direct.wait_for(2).await;
    let token = sent[0].header("authorization").unwrap();
    assert_eq!(subject_and_audience(token), json!([subject, ["billing"]]));
    assert_eq!(sent[1].header("authorization"), Some(token));
    assert_eq!(crm.wait_for(2).await[0].header("authorization"), Some("Bearer issued"));
    let grant = form(&login.requests()[0]);
    assert_eq!(subject_and_audience(&grant["client_assertion"]), json!([subject, ["login"]]));
    assert_eq!(grant["client_assertion_type"], "urn:ietf:params:oauth:client-assertion-type:jwt-bearer");
    assert_signed_for_aws(&queue.wait_for(2).await[0], ("ASIA", "temporary"), "sqs").await;
    let exchanges = Vec::from_iter(scene.sts.requests().iter().map(form));
    assert_eq!(Vec::from_iter(exchanges.iter().map(|form| &form["RoleArn"])), ["arn:aws:iam::1:role/hub"]);
    assert_eq!(subject_and_audience(&exchanges[0]["WebIdentityToken"]), json!([subject, ["sts.amazonaws.com"]]));
    assert!(scene.pods.iter().all(|pod| !pod.process.log().contains(token.rsplit('.').next().unwrap())));
}

#[tokio::test]
async fn nobody_gets_a_token_of_another_namespace_of_the_hub_or_for_the_api_server() {
    const API_SERVER: &str = "https://kubernetes.default.svc";
    let scene = Scene::start(|_| json!({"egress": {"audiences": ["billing", API_SERVER, "sts.amazonaws.com"]}})).await;
    let (team, hub) = (&scene.team, &scene.release.namespace);
    let receiver = Receiver::start().await;
    for (namespace, account) in [(team, "caller"), (hub, "owners"), (hub, "waystation-operator")] {
        scene.grant(namespace, account).await;
    }
    // `IdentityUnavailable` does not wait for ingest. The last of these becomes `Ready`, so ingest then has them all.
    let cases = [
        (team, "operator", "waystation-operator", "billing", "is forbidden"),
        (hub, "own", "waystation-operator", "billing", "the hub's own account"),
        (team, "api", "caller", API_SERVER, "the API server itself would take"),
        (team, "unlisted", "caller", "other", "egress.audiences in the hub's settings does not list"),
        (team, "foreign", "owners", "billing", "is forbidden"),
    ];
    for (namespace, name, account, audience, _) in cases {
        scene.add(namespace, &receiver, name, json!({"serviceAccount": {"name": account, "audience": audience}})).await;
    }
    let path = format!("../../{hub}/serviceaccounts/owners");
    for (name, account, audience) in
        [("path", path.as_str(), "billing"), ("sts", "caller", "sts.amazonaws.com"), ("admin", "caller", "waystation")]
    {
        let auth = json!({"auth": {"serviceAccount": {"name": account, "audience": audience}}});
        scene.release.kubernetes.apply(team, &[receiver.destination(name, auth)]).await.success();
        let is_refused = |found: &Value| Kubernetes::condition(found, "Ready")["reason"] == "InvalidSpec";
        scene.release.kubernetes.wait_for(team, &format!("destination/{name}"), "is refused", is_refused).await;
    }

    eventually("a message is taken", async || scene.sender().post("one").await.status == 202).await;

    for (namespace, name, _, _, cause) in cases {
        scene.wait_for_failure(namespace, name, cause).await;
    }
    assert_eq!(receiver.count(), 0);
}
