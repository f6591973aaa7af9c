//! Every action and every read of a body has a name on it.

use http::Method;
use serde_json::{Value, json};
use waystation_e2e::eventually;

use crate::helm::{Release, items};
use crate::shared_hub::{SharedHub, at};

/// The first word, the user, the destination and the count of each line of the audit trail.
fn audit_lines(hub: &SharedHub) -> Vec<Value> {
    let log = hub.operator.process.log() + &hub.dispatcher.process.log();
    let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let brief = |line: Value| {
        let word = line["message"].as_str().unwrap().split(':').next();
        json!([word, line["user"], line["destination"], line["messages"]])
    };
    lines.filter(|line| line["audit"] == true).map(brief).collect()
}

#[tokio::test]
async fn the_log_the_events_and_the_story_say_who_did_what() {
    let hub = SharedHub::start(Release::beside_others().await).await;
    let message = hub.post(&[], "billing", "").await;
    hub.wait_for_dead_letters(1).await;
    let (first, second) = (hub.editor("first").await, hub.editor("second").await);
    let billing = hub.id("billing");
    let is_done = |answer: waystation_e2e::Answer| assert_eq!(answer.status, 200, "{:?}", answer.body);
    let suspend = ["patch", "destination/billing", "-n", &hub.a, "--type=merge", r#"-p={"spec":{"suspend":true}}"#];

    is_done(first.get(&at(&billing, &format!("/messages/{message}"))).await);
    is_done(first.get(&format!("/v1/history/messages/{message}/content")).await);
    is_done(first.post("/v1/history/search", json!({"select": {"cel": "true"}})).await);
    is_done(first.post(&at(&billing, "/retry"), Value::Null).await);
    hub.release.kubernetes.kubectl(&suspend).await.success();
    let is_suspended =
        |found: &Value| found["status"]["state"] == "Suspended" && waystation_e2e::Kubernetes::is_ready(found);
    hub.release.kubernetes.wait_for(&hub.a, "destination/billing", "is suspended", is_suspended).await;
    is_done(first.post(&at(&billing, "/replay"), json!({"dryRun": true})).await);
    is_done(first.post(&at(&billing, "/replay"), json!({})).await);
    is_done(second.post(&at(&billing, "/cancel"), json!({"messages": [message]})).await);
    is_done(first.post(&at(&billing, "/resend"), json!({"messages": [message]})).await);
    let backup = waystation_e2e::Sender::new(hub.operator.admin_address);
    let headers = [("waystation-admin", "1"), ("content-type", "application/json")];
    is_done(backup.post_to(&at(&billing, "/backup"), &headers, "null").await);
    hub.as_owner(Method::POST, &at(&billing, "/purge"), &json!({"queues": ["queue"]})).await;

    let (forwarded, first_name) = ("a forwarded port", &first.name);
    let expected = [
        json!(["show", first_name, billing, 1]),
        json!(["history", first_name, billing, 1]),
        json!(["history", first_name, "", 1]),
        json!(["retry", first_name, billing, 0]),
        json!(["replay", first_name, billing, 1]),
        json!(["cancel", second.name, billing, 1]),
        json!(["resend", first_name, billing, 1]),
        json!(["backup", forwarded, billing, 2]),
        json!(["purge", forwarded, billing, 1]),
    ];
    eventually("the purge is logged", async || audit_lines(&hub).len() >= expected.len()).await;
    assert_eq!(audit_lines(&hub), expected);

    let actions =
        [("Replayed", first_name.as_str()), ("Cancelled", &second.name), ("Resent", first_name), ("Purged", forwarded)];
    for (reason, user) in actions {
        let is_it = |event: &Value| {
            event["reason"] == reason
                && event["message"] == format!("1 message, by {user}")
                && event["involvedObject"]["name"] == "billing"
        };
        hub.release.kubernetes.wait_for(&hub.a, "events", reason, |all| items(&all["items"]).iter().any(is_it)).await;
    }
    let story = second.get(&format!("/v1/history/messages/{message}")).await.json();
    let users = Vec::from_iter(items(&story["destinations"][0]["events"]).iter().map(|event| event["user"].as_str()));
    assert_eq!(users, Vec::from_iter([None].into_iter().chain(actions.map(|(_, user)| Some(user)))), "{story}");
}
