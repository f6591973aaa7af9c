//! The hub's events about its destinations.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use waystation_e2e::{Hub, Receiver, Reply, eventually, merge, settings, tenant};

/// Each event that has come, once, as its subject and the end of its type.
fn told(receiver: &Receiver) -> Vec<String> {
    let mut ids = BTreeSet::new();
    let events = receiver.delivered().into_iter().map(|body| serde_json::from_str::<Value>(&body).unwrap());
    let line = |event: Value| {
        let kind = event["type"].as_str().unwrap().strip_prefix("dev.waystation.destination.").unwrap();
        let count = event["data"].get("count").map(|count| format!(" {count}")).unwrap_or_default();
        format!("{} {kind}{count}", event["subject"].as_str().unwrap())
    };
    events.filter(|event| ids.insert(event["id"].to_string())).map(line).collect()
}

async fn wait_until_told(receiver: &Receiver, expected: &[&str]) {
    eventually("the events have come", async || {
        let mut told = told(receiver);
        told.sort();
        if told == expected { Ok(()) } else { Err(told) }
    })
    .await;
}

fn of_path(path: &str, spec: Value) -> Value {
    merge(json!({"include": [{"cel": format!("path == '{path}'")}], "offlineRetry": "200ms"}), spec)
}

#[tokio::test]
async fn an_outage_while_no_operator_runs_is_told_afterwards_and_no_restart_tells_it_twice() {
    let [billing, chat] = [Receiver::start().await, Receiver::start().await];
    let manifests = [
        billing.destination("billing", of_path("/", json!({}))),
        chat.destination("chat", json!({"hubEvents": true, "ordering": {}})),
    ];
    let mut hub = Hub::separate(&manifests).await;
    hub.operators[0].kill();
    billing.answer_status(503);
    hub.sender().post("first").await.accepted();
    let is_online =
        async |hub: &Hub| hub.dispatchers[0].metrics().await.get("destination_online", &[("destination", "billing")]);
    eventually("it is offline", async || is_online(&hub).await == Some(0.0)).await;
    billing.wait_for(billing.count() + 2).await;
    billing.answer_status(200);
    billing.wait_for_bodies(["first"]).await;
    hub.dispatchers[0].stop().await;
    hub.dispatchers[0].restart();
    hub.operators[0].restart();

    wait_until_told(&chat, &["billing offline", "billing online"]).await;
    assert_eq!(told(&chat), ["billing offline", "billing online"]);
    assert_eq!(chat.requests()[0].header("content-type"), Some("application/cloudevents+json"));

    hub.operators[0].kill();
    hub.operators[0].restart();
    billing.answer_status(503);
    hub.sender().post("second").await.accepted();
    wait_until_told(&chat, &["billing offline", "billing offline", "billing online"]).await;
    assert!(billing.requests().iter().all(|request| !request.text().contains("specversion")));
}

#[tokio::test]
async fn rejections_dead_letters_and_drops_are_summed_and_quote_no_answer() {
    let failing = Receiver::answering(|_| Reply::status(422).body("personal data")).await;
    let chat = Receiver::start().await;
    let manifests = |more: &[Value]| {
        let strict = failing.destination("strict", of_path("/strict", json!({"finalStatuses": [422]})));
        let lossy = failing.destination("lossy", of_path("/lossy", json!({"durable": false})));
        [&[strict, lossy], more].concat()
    };
    let hub = Hub::run(&manifests(&[])).await;
    for path in ["/strict"; 6] {
        hub.sender().post_to(path, &[], "m").await.accepted();
    }
    hub.wait_for_queues("strict", [0, 0, 6]).await;

    hub.apply(&manifests(&[chat.destination("chat", json!({"hubEvents": true}))])).await;
    hub.sender().post_to("/lossy", &[], "m").await.accepted();

    wait_until_told(&chat, &["lossy dropped 1", "strict deadlettered 6", "strict rejecting"]).await;
    assert!(chat.delivered().iter().all(|body| !body.contains("personal")));
    let id = chat.requests()[0].id().to_owned();
    eventually("history has the event", async || hub.cli(&["history", &id]).await.stdout.contains("delivered")).await;
}

#[tokio::test]
async fn a_tenant_hears_only_of_its_own_and_nobody_forges_or_resends_across_the_line() {
    let down = Receiver::answering(|_| Reply::status(503)).await;
    let [all, own, plain] = [Receiver::start().await, Receiver::start().await, Receiver::start().await];
    let of_team = |destination| merge(destination, json!({"metadata": {"namespace": "team"}}));
    let events = json!({"hubEvents": true, "offlineRetry": "200ms"});
    let hub = Hub::builder()
        .launch(&[
            settings(json!({"tenants": [tenant("team", json!({}))], "history": {"bodies": true}})),
            down.destination("ours", of_path("/", json!({}))),
            of_team(down.destination("theirs", of_path("/", json!({})))),
            plain.destination("plain", json!({})),
            all.destination("all", events.clone()),
            down.destination("deaf", events.clone()),
            of_team(own.destination("own", events)),
        ])
        .await;
    hub.wait_for_status("all are ready", |status| {
        status["destinations"]
            .as_array()
            .is_some_and(|all| all.len() == 6 && all.iter().all(|one| one["ready"] == true))
    })
    .await;
    let forged =
        json!({"specversion": "1.0", "type": "dev.waystation.destination.disabled", "subject": "ours"}).to_string();
    let headers = [("content-type", "application/cloudevents+json"), ("waystation-sender", "_hub/team")];
    hub.sender().post_with(&headers, forged.clone()).await.accepted();

    wait_until_told(&all, &["ours offline", "team/theirs offline"]).await;
    hub.wait_for_state("deaf", "Offline").await;
    hub.wait_for_queues("plain", [0, 0, 0]).await;
    for id in ["all", "team/own", "plain"] {
        let resent = hub.cli(&["resend", id, "--missing", "--since", "1h", "-o", "json"]).await.success().json();
        assert_eq!(resent["resent"], 0, "{id}");
    }
    wait_until_told(&own, &["team/theirs offline"]).await;
    assert_eq!((told(&all).len(), plain.delivered()), (2, vec![forged]));
}

#[tokio::test]
async fn a_hub_whose_only_destination_is_for_events_holds_its_messages() {
    let [billing, chat] = [Receiver::start().await, Receiver::start().await];
    let for_events = chat.destination("chat", json!({"hubEvents": true}));
    let hub = Hub::run(std::slice::from_ref(&for_events)).await;
    hub.sender().post("early").await.accepted();

    hub.apply(&[for_events, billing.destination("billing", json!({}))]).await;

    billing.wait_for_bodies(["early"]).await;
    assert_eq!(chat.count(), 0);
}

#[tokio::test]
async fn an_event_that_is_dropped_is_a_trouble() {
    let (away, chat) = (Receiver::stopped(), Receiver::start().await);
    // It keeps no dead letters, so an event on which its filter cannot decide is dropped.
    let undecided = json!({"hubEvents": true, "durable": false, "include": [{"cel": "body.subject > 1"}]});
    let hub = Hub::run(&[away.destination("away", json!({})), chat.destination("chat", undecided)]).await;

    hub.sender().post("undeliverable").await.accepted();

    hub.wait_for("chat", "has dropped the event", |status| status["troubles"].to_string().contains("Dropping")).await;
}
