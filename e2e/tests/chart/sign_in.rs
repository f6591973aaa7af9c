//! Only a login that the admission policy has vouched for, or a token for the hub, says who is calling.

use http::Method;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use waystation_e2e::{Answer, Output, Sender, assert_mentions, cli, eventually, merge, to_yaml};

use crate::helm::{Release, items, render};
use crate::shared_hub::SharedHub;

fn login_name(token: &str) -> String {
    hex::encode(digest(&SHA256, token.as_bytes()))
}

fn login(token: &str, spec: Value) -> Value {
    let honest = json!({"user": {"username": "developer", "groups": ["team", "system:authenticated"]}});
    let metadata = json!({"name": login_name(token)});
    json!({"apiVersion": "waystation.dev/v1alpha1", "kind": "Login", "metadata": metadata, "spec": merge(honest, spec)})
}

/// Creates logins as the user `developer` of the group `team`, who has been given no right.
async fn create(hub: &SharedHub, logins: &[Value]) -> Output {
    let args = ["create", "--as=developer", "--as-group=team", "-n", &hub.release.namespace, "-f", "-"];
    hub.release.kubernetes.kubectl_with_input(&args, &to_yaml(logins)).await
}

async fn who(hub: &SharedHub, header: (&str, &str)) -> Answer {
    Sender::new(hub.operator.sign_in_address).request(Method::GET, "/v1/me", &[header], "").await.unwrap()
}

async fn with_login(hub: &SharedHub, token: &str) -> Answer {
    who(hub, ("waystation-login", token)).await
}

/// Signs in, and returns the token. That fails for a few seconds after the policy has changed.
async fn sign_in(hub: &SharedHub) -> String {
    eventually("a login is taken", async || {
        let token = fastrand::u128(..).to_string();
        create(hub, &[login(&token, json!({}))]).await.success();
        let answer = with_login(hub, &token).await;
        if answer.status == 200 { Ok(token) } else { Err(answer.json().to_string()) }
    })
    .await
}

async fn wait_for_refusal(hub: &SharedHub, token: &str, status: u16, cause: &str) {
    eventually(&format!("the login is refused, since {cause}"), async || {
        let answer = with_login(hub, token).await;
        let said = answer.json().to_string();
        if answer.status == status && said.contains(cause) { Ok(()) } else { Err(said) }
    })
    .await;
}

#[tokio::test]
async fn a_login_that_is_forged_unknown_expired_or_revoked_is_refused() {
    let hub = SharedHub::start(Release::beside_others().await).await;
    let Release { kubernetes, namespace, .. } = &hub.release;
    let token = sign_in(&hub).await;
    assert_eq!(with_login(&hub, &token).await.json()["user"], "developer");

    let forgeries = [
        json!({"spec": {"user": {"username": "admin"}}}),
        json!({"spec": {"user": {"groups": ["team", "system:authenticated", "system:masters"]}}}),
        json!({"spec": {"user": {"uid": "0"}}}),
        json!({"spec": {"user": {"extra": {"scopes": ["all"]}}}}),
        json!({"metadata": {"finalizers": ["example.com/stay"]}}),
    ];
    for forgery in forgeries {
        let refused = create(&hub, &[merge(login("forged", json!({})), forgery)]).await.failure();
        assert_mentions(&refused.stderr, &["ValidatingAdmissionPolicy"]);
    }
    wait_for_refusal(&hub, "forged", 401, "is unknown").await;
    // The name of a login is not its token.
    wait_for_refusal(&hub, &login_name(&token), 401, "is unknown").await;
    let edit = ["patch", "login", &login_name(&token), "-n", namespace, "--type=merge", "-p"];
    kubernetes.kubectl(&[&edit[..], &[r#"{"spec": {"user": {"username": "admin"}}}"#]].concat()).await.failure();

    create(&hub, &[login("brief", json!({"expirationSeconds": 1}))]).await.success();
    wait_for_refusal(&hub, "brief", 401, "has expired").await;
    kubernetes.kubectl(&["delete", "login", &login_name(&token), "-n", namespace]).await.success();
    wait_for_refusal(&hub, &token, 401, "revoked").await;

    let many = Vec::from_iter((0..40).map(|number| login(&number.to_string(), json!({}))));
    create(&hub, &many).await.success();
    kubernetes.wait_for(namespace, "logins", "are within the limit", |all| items(&all["items"]).len() == 32).await;
}

#[tokio::test]
async fn a_slow_body_outlasts_no_login_and_one_that_needs_no_right_is_small() {
    let hub = SharedHub::start(Release::beside_others().await).await;
    let Release { kubernetes, namespace, .. } = &hub.release;
    let token = sign_in(&hub).await;
    let admin = Sender::new(hub.operator.sign_in_address);
    let large = admin.request(Method::GET, "/v1/me", &[("waystation-login", &token)], vec![b' '; 2000]).await;
    assert_eq!(large.unwrap().status, 413);

    let mut slow = admin.connect().await;
    let head = format!("GET /v1/me HTTP/1.1\r\nhost: hub\r\nwaystation-login: {token}\r\ncontent-length: 2\r\n\r\n{{");
    assert!(slow.write(head).await);
    kubernetes.kubectl(&["delete", "login", &login_name(&token), "-n", namespace]).await.success();
    wait_for_refusal(&hub, &token, 401, "revoked").await;
    // Only a call that has waited for a second is checked again.
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    slow.write("}").await;

    assert_eq!(slow.answer().await.unwrap().status, 401);
}

#[tokio::test]
async fn sign_in_is_off_without_the_policy_and_what_was_forged_meanwhile_is_never_trusted() {
    let hub = SharedHub::start(Release::beside_others().await).await;
    let Release { kubernetes, namespace, .. } = &hub.release;
    let honest = sign_in(&hub).await;
    let binding = format!("validatingadmissionpolicybinding/waystation-logins.{namespace}.waystation.dev");
    let mut saved = hub.release.get(&binding).await;
    saved["metadata"] = json!({"name": saved["metadata"]["name"]});
    let trouble = async || {
        let status = hub.as_owner(Method::GET, "/v1/status", &Value::Null).await;
        items(&status["troubles"]).iter().find(|trouble| trouble["kind"] == "SignInOff").cloned()
    };

    kubernetes.kubectl(&["delete", &binding]).await.success();
    let forged = ["used at once", "kept for later"].map(|token| login(token, json!({"user": {"username": "admin"}})));
    // The API server notices the deletion a moment later, which can fall between two objects of one command.
    for login in forged.chunks(1) {
        eventually("the API server takes a forgery", async || create(&hub, login).await.succeeded()).await;
    }
    let refusal = with_login(&hub, "used at once").await.refused(403);
    assert_mentions(&refusal["detail"].to_string(), &["sign-in is off", "ValidatingAdmissionPolicyBinding"]);
    wait_for_refusal(&hub, &honest, 403, "sign-in is off").await;
    assert_mentions(&eventually("status says why", trouble).await["message"].to_string(), &["is missing"]);

    kubernetes.apply(namespace, &[saved]).await.success();
    sign_in(&hub).await;
    for token in ["used at once", "kept for later"] {
        assert_mentions(&with_login(&hub, token).await.refused(401).to_string(), &["before the admission policy"]);
    }
    eventually("the trouble ends", async || trouble().await.is_none()).await;
}

#[tokio::test]
async fn a_program_needs_a_token_for_the_hub_and_gets_nothing_while_the_api_server_is_away() {
    let hub = SharedHub::start(Release::first().await).await;
    let kubernetes = &hub.release.kubernetes;
    let editor = hub.editor("program").await;
    let for_the_api_server = kubernetes.kubectl(&["create", "token", "program", "-n", &hub.a]).await.success().stdout;
    for token in [for_the_api_server.trim(), "not-a-token"] {
        let refusal = who(&hub, ("authorization", &format!("Bearer {token}"))).await.refused(401);
        assert_mentions(&refusal["detail"].to_string(), &["audience waystation"]);
    }

    let file = tempfile::NamedTempFile::new().unwrap();
    let url = format!("--admin-url=http://{}", hub.operator.sign_in_address);
    let status = async || cli(["status", &url, "--token-file", file.path().to_str().unwrap()]).await;
    for saved in [editor.token.clone(), format!("\u{feff}{}\r\n", editor.token)] {
        std::fs::write(file.path(), saved).unwrap();
        let shown = status().await.success().stdout;
        assert!(shown.contains(&hub.id("billing")) && !shown.contains("Pool"), "{shown}");
    }

    kubernetes.api_server().freeze();
    let refusal = eventually("the answer is no", async || {
        Some(editor.get("/v1/status").await).filter(|answer| answer.status != 200)
    });
    assert_mentions(&refusal.await.refused(503)["detail"].to_string(), &["so the answer is no"]);
    kubernetes.api_server().thaw();
}

#[tokio::test]
async fn with_sign_in_turned_off_the_chart_has_none_of_its_parts() {
    let objects = json!(render(json!({"signIn": {"enabled": false}, "crds": {"install": false}})).await).to_string();
    for part in ["waystation-admin", "sign-in", "logins", "subjectaccessreviews", "8082"] {
        assert!(!objects.contains(part), "{part}");
    }
}

#[tokio::test]
async fn only_the_listed_groups_may_create_a_login() {
    let objects = render(json!({"signIn": {"groups": ["developers"]}})).await;
    let is_for_signing_in = |object: &&Value| object["roleRef"]["name"] == "waystation-sign-in";
    let subjects = &objects.iter().find(is_for_signing_in).unwrap()["subjects"];
    assert_eq!(subjects, &json!([{"apiGroup": "rbac.authorization.k8s.io", "kind": "Group", "name": "developers"}]));
}
