//! Every route needs its right, and tells a team nothing of another.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use http::Method;
use serde_json::{Value, json};
use waystation_e2e::{Answer, Sender, assert_mentions, cli, eventually};

use crate::helm::{Release, items};
use crate::shared_hub::{Account, MARKER, SharedHub, at};

/// One route of the OpenAPI description, with a request that it takes.
struct Call {
    name: String,
    method: Method,
    target: String,
    body: Value,
}

/// Every route, about this destination and this message. None changes anything that a test counts.
async fn every_route(destination: &str, message: &str) -> Vec<Call> {
    let description = cli(["openapi", "admin"]).await.success().json();
    let mut calls = Vec::new();
    for (path, methods) in description["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let name = operation["operationId"].as_str().unwrap().to_owned();
            let id = destination.replace('/', "%2F");
            let mut target = path.replace("{id}", &id).replace("{message}", message);
            let body = match name.as_str() {
                "Explain" => json!({"path": "/private", "bodyBase64": BASE64_STANDARD.encode(r#"{"to": "other"}"#)}),
                "Search" | "Ping" => json!({}),
                "RetryMessages" | "Replay" | "Cancel" => json!({"messages": [message], "dryRun": true}),
                "Resend" => json!({"missing": true, "dryRun": true}),
                "Purge" => json!({"queues": ["dead"], "dryRun": true}),
                _ => Value::Null,
            };
            match name.as_str() {
                "Messages" => target += "?queue=dead",
                _ if name.contains("Restore") => target += &format!("?file={}&source=a", "0".repeat(32)),
                _ => {}
            }
            calls.push(Call { name, method: method.to_uppercase().parse().unwrap(), target, body });
        }
    }
    calls
}

impl Call {
    async fn by(&self, account: &Account) -> Answer {
        account.call(self.method.clone(), &self.target, &self.body).await
    }
}

#[tokio::test]
async fn each_right_opens_its_own_routes_and_no_other() {
    let hub = SharedHub::start(Release::beside_others().await).await;
    let message = hub.post(&[], "billing", "").await;
    hub.wait_for_dead_letters(1).await;
    let calls = every_route(&hub.id("billing"), &message).await;
    let overview = "Status Chart Rates History";
    let status = format!("{overview} Explain Destination");
    let messages = format!("{overview} Messages Message Search Story Content");
    let operate = "Retry RetryMessages Ping Enable Replay Resend Cancel Purge Catalog Backup RestoreProgress Restore ForgetRestore";
    let (team, own) = (&hub.a, &hub.release.namespace);
    let rights = [
        (team, "get", "destinations", status.as_str()),
        (team, "get", "destinations/messages", &messages),
        (team, "create", "destinations/retry", "Retry RetryMessages"),
        (team, "create", "destinations/ping", "Ping"),
        (team, "create", "destinations/enable", "Enable"),
        (team, "create", "destinations/replay", "Replay"),
        (team, "create", "destinations/resend", "Resend"),
        (team, "create", "destinations/cancel", "Cancel"),
        (team, "create", "destinations/purge", "Purge"),
        (own, "get", "dispatchsettings", &status),
        (own, "get", "dispatchsettings/messages", &messages),
        (own, "create", "dispatchsettings/operate", operate),
        // The hub's rights count only in the hub's namespace.
        (team, "*", "dispatchsettings/operate", ""),
        (team, "list", "destinations", ""),
    ];

    for (number, (namespace, verb, resource, expected)) in rights.into_iter().enumerate() {
        let rule = json!({"verbs": [verb], "resources": [resource]});
        let account = hub.account_with(&format!("account-{number}"), namespace, rule).await;
        let mut open = BTreeSet::new();
        for call in &calls {
            let answer = call.by(&account).await;
            match answer.status {
                403 => assert_mentions(&answer.json()["detail"].to_string(), &[&account.name, "lacks the right"]),
                // A restore needs a file's frames.
                400 if call.name == "Restore" => _ = open.insert(call.name.as_str()),
                200 => _ = open.insert(call.name.as_str()),
                _ => panic!("{verb} on {resource}, {}: {:?}", call.name, answer.body),
            }
        }
        assert_eq!(open, expected.split_whitespace().chain(["Me"]).collect(), "{verb} on {resource}");
    }
    let stranger = Sender::new(hub.operator.sign_in_address);
    for Call { name, method, target, body } in calls {
        let answer = stranger.request(method, &target, &[("waystation-admin", "1")], body.to_string()).await.unwrap();
        assert_eq!(answer.status, 401, "{name}");
    }
}

/// An answer as text, with its body and its cursor decoded.
fn all_of(answer: &Answer) -> String {
    let json: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
    let body = BASE64_STANDARD.decode(json["bodyBase64"].as_str().unwrap_or_default()).unwrap();
    let cursor = BASE64_URL_SAFE_NO_PAD.decode(json["next"].as_str().unwrap_or_default()).unwrap();
    format!("{} {} {}", String::from_utf8_lossy(&answer.body), String::from_utf8_lossy(&body), hex::encode(cursor))
}

#[tokio::test]
async fn no_answer_tells_of_another_team_or_of_a_destination_that_the_right_does_not_name() {
    let hub = SharedHub::start(Release::beside_others().await).await;
    let signature = [("x-hub-signature-256", MARKER)];
    let shared = hub.post(&signature, "billing crm other", "for all").await;
    // A key's first post goes to the other team alone, and its repeat has another body.
    let key = [("idempotency-key", "k")];
    hub.post(&key, "other", MARKER).await;
    let repeat = hub.post(&key, "billing", "the repeat").await;
    let theirs = hub.post(&[], "other", MARKER).await;
    let own = hub.post(&[], "billing", "for billing").await;
    let private = json!({"to": "other billing", "note": MARKER}).to_string();
    let private = Sender::new(hub.ingest.ingest_address).post_to("/private", &[], private).await.id();
    hub.wait_for_dead_letters(8).await;
    let editor = hub.editor("editor").await;
    let rule = json!({"verbs": ["get"], "resources": ["destinations/messages"], "resourceNames": ["billing"]});
    let reader = hub.account_with("reader", &hub.a, rule).await;

    let other = format!("{}/{MARKER}", hub.b);
    let unknown = "019ca8e3-8a4e-7c31-9d52-6f1b0c7e2a94";
    for (account, also_hidden) in [(&editor, MARKER), (&reader, "/crm")] {
        for message in [&shared, &repeat, &own] {
            for call in every_route(&hub.id("billing"), message).await {
                let said = all_of(&call.by(account).await);
                let hidden = [MARKER, &hub.b, &theirs, &private, also_hidden];
                assert!(hidden.iter().all(|text| !said.contains(text)), "{} to {}: {said}", call.name, account.name);
            }
        }
        // What is another team's is answered as what does not exist.
        let absent = every_route("nowhere/nothing", unknown).await;
        for (call, absent) in every_route(&other, &theirs).await.iter().zip(absent) {
            if call.target != absent.target {
                let (answer, expected) = (call.by(account).await, absent.by(account).await);
                assert_eq!(all_of(&answer).replace(&theirs, unknown), all_of(&expected), "{}", call.name);
            }
        }
    }

    let ids = |page: &Value| Vec::from_iter(items(&page["messages"]).iter().map(|story| story["id"].clone()));
    let search = async |select: Value| reader.post("/v1/history/search", json!({"select": select})).await.json();
    assert_eq!(ids(&search(json!({})).await), [own.as_str(), &repeat, &shared]);
    for select in [json!({"fields": {"note": MARKER}}), json!({"cel": "body.note.startsWith('z') && 1 / 0 > 0"})] {
        let page = search(select).await;
        assert_eq!((ids(&page).len(), &page["unsearched"]), (0, &json!(0)), "{page}");
    }
    let by_signature = format!("headers['x-hub-signature-256'] == '{MARKER}'");
    assert_eq!(ids(&search(json!({"cel": by_signature})).await).len(), 0);
    // A resend looks at the messages that the destination never got too, and its counts must not tell what is in them.
    let probe = json!({"missing": true, "dryRun": true, "select": {"cel": "body.note.startsWith('z') && 1 / 0 > 0"}});
    let counted = editor.post(&at(&hub.id("billing"), "/resend"), probe).await.json();
    assert_eq!((&counted["resent"], &counted["unsearched"]), (&json!(0), &json!(0)), "{counted}");
    // Nor may a resend that names a message tell whether a guess at it is right.
    for note in [MARKER, "wrong"] {
        let guess =
            json!({"messages": [theirs], "missing": true, "dryRun": true, "select": {"fields": {"note": note}}});
        assert_eq!(editor.post(&at(&hub.id("billing"), "/resend"), guess).await.json()["notFound"], json!([theirs]));
    }
    let mut request = json!({"limit": 1});
    for expected in [&own, &repeat, &shared] {
        let answer = reader.post("/v1/history/search", request.clone()).await;
        assert_eq!(ids(&answer.json()), [expected.as_str()]);
        assert!([&theirs, &private].iter().all(|id| !all_of(&answer).contains(&id.replace('-', ""))));
        request["after"] = answer.json()["next"].clone();
        // The cursor stands at the message that was shown, and so has not even the time of a hidden one.
        assert!(
            request["after"].is_null() || all_of(&answer).ends_with(&expected.replace('-', "")) || *expected == repeat
        );
    }

    let status = editor.get("/v1/status").await.json();
    let listed = Vec::from_iter(items(&status["destinations"]).iter().map(|destination| &destination["name"]));
    assert_eq!((listed, &status["pods"]), (vec![&json!("billing"), &json!("crm")], &json!([])));
    eventually("the chart has only the team's own attempts", async || {
        let chart = editor.get("/v1/chart").await.json();
        items(&chart["points"]).iter().filter_map(|point| point["attempts"]["errors"].as_u64()).sum::<u64>() == 4
    })
    .await;
    let kept = hub.as_owner(Method::GET, &at(&hub.id("billing"), &format!("/messages/{shared}")), &Value::Null).await;
    assert!(kept["headers"].to_string().contains(MARKER), "the signature was never stored");
}

#[tokio::test]
async fn a_right_to_act_is_not_a_way_to_read_and_a_revoked_right_ends() {
    let hub = SharedHub::start(Release::beside_others().await).await;
    let rule = json!({"verbs": ["create"], "resources": ["destinations/replay", "destinations/resend"]});
    let actor = hub.account_with("actor", &hub.a, rule).await;
    let (replay, resend) = (at(&hub.id("billing"), "/replay"), at(&hub.id("billing"), "/resend"));

    for (target, request) in [(&replay, json!({"contains": "a"})), (&resend, json!({"select": {"cel": "true"}}))] {
        let refusal = actor.post(target, request).await.refused(403);
        assert_mentions(&refusal["detail"].to_string(), &["get on destinations/messages"]);
    }
    actor.post(&resend, json!({"select": {"destination": "another"}})).await.refused(403);
    assert_eq!(actor.post(&replay, json!({})).await.status, 200);

    hub.release.kubernetes.kubectl(&["delete", "rolebinding", "actor", "-n", &hub.a]).await.success();
    eventually("the right has ended", async || actor.post(&replay, json!({})).await.status == 403).await;
}
