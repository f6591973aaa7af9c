//! The operator or the owner is killed at each step of an action, and the caller leaves with it.

use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use serde_json::{Value, json};
use tokio::time::timeout;
use waystation_e2e::{Hub, PATIENCE, Receiver, Reply, Service, eventually, settings};

use crate::support::{call, in_state, run, wait_for_history, wait_for_purged, wait_until_all_are_finished};

const MESSAGES: u64 = 30;
const RECORD: &str = "$KV.WS_state.action.>";
const DELETION: &str = "$JS.API.STREAM.PURGE.>";
const QUEUED: &str = "WS.*.q.durable";
const DEAD: &str = "WS.*.dead";

/// A step is the moment at which NATS has had so many requests on a subject.
type Step = (&'static str, usize);

#[derive(Clone, Copy, PartialEq)]
enum Victim {
    Operator,
    Owner,
}

impl Victim {
    fn of(self, hub: &mut Hub) -> &mut Service {
        if self == Self::Operator { &mut hub.operators[0] } else { &mut hub.dispatchers[0] }
    }
}

fn manifests(receiver: &Receiver, spec: Value) -> [Value; 2] {
    let hub = json!({"history": {"size": "64Mi", "bodies": true}, "dispatcher": {"restartPeriod": "3s"}});
    [settings(hub), receiver.destination("a", spec)]
}

async fn hub_with_messages(receiver: &Receiver, dispatchers: usize, spec: Value) -> (Hub, Vec<String>) {
    let hub = Hub::builder().separate(1, dispatchers).links().start(&manifests(receiver, spec)).await;
    if dispatchers > 0 {
        hub.wait_for_owner("a").await;
    }
    let mut ids = Vec::new();
    for number in 0..MESSAGES {
        ids.push(hub.sender().post(number.to_string()).await.id());
    }
    (hub, ids)
}

/// Starts an action, and kills the victim before it has heard the answer to this step. Then it starts the victim again.
async fn kill_at(hub: &mut Hub, victim: Victim, (subject, count): Step, start: impl AsyncFnOnce(&Hub)) {
    let jetstream = hub.jetstream().await;
    let requests = jetstream.client.subscribe(subject).await.unwrap();
    jetstream.api("INFO", Value::Null).await;
    victim.of(hub).links[0].delay(Duration::from_millis(100));
    let step = timeout(PATIENCE, requests.take(count).count());
    let leave_at_step = async {
        start(hub).await;
        std::future::pending::<()>().await;
    };
    tokio::select! {
        reached = step => assert!(reached.is_ok(), "the action never got to {subject}"),
        () = leave_at_step => {}
    }
    let victim = victim.of(hub);
    victim.kill();
    victim.restore_links();
    victim.restart();
    victim.ready().await;
}

async fn act(hub: &Hub, action: &str, request: Value) {
    call(hub, &format!("destinations/a/{action}"), &request, PATIENCE).await;
}

#[tokio::test]
async fn a_purge_is_finished_and_counted_once() {
    let steps = [(RECORD, 1), (RECORD, 2), (DELETION, 1)];
    let cases = [Victim::Operator, Victim::Owner].into_iter().flat_map(|victim| steps.map(|step| (victim, step)));
    join_all(cases.map(async |(victim, step)| {
        let dispatchers = usize::from(victim == Victim::Owner);
        let (mut hub, _) = hub_with_messages(&Receiver::stopped(), dispatchers, json!({"suspend": true})).await;
        wait_for_history(&hub, "queued", MESSAGES).await;

        kill_at(&mut hub, victim, step, async |hub| act(hub, "purge", json!({"queues": ["queue"]})).await).await;
        hub.sender().post("later").await.accepted();

        wait_until_all_are_finished(&hub).await;
        wait_for_purged(&hub, "a", MESSAGES).await;
        hub.wait_for_queues("a", [1, 0, 0]).await;
    }))
    .await;
}

#[tokio::test]
async fn the_messages_that_are_purged_with_their_destination_are_counted() {
    let spec = json!({"suspend": true, "deletionPolicy": "Purge"});
    let receiver = Receiver::stopped();
    let (mut hub, _) = hub_with_messages(&receiver, 1, spec.clone()).await;
    let [settings, _] = manifests(&receiver, spec);

    kill_at(&mut hub, Victim::Operator, (DELETION, 1), async |hub| hub.write(&[settings]).await).await;

    wait_until_all_are_finished(&hub).await;
    let labels = [("destination", "_deleted"), ("reason", "purged")];
    hub.wait_for_metric("dropped_messages_total", &labels, MESSAGES).await;
}

#[tokio::test]
async fn a_cancellation_is_finished_and_in_history() {
    let cases = [(Victim::Operator, (RECORD, 1)), (Victim::Operator, (DEAD, 2)), (Victim::Owner, (DEAD, 2))];
    join_all(cases.map(async |(victim, step)| {
        let (mut hub, ids) = hub_with_messages(&Receiver::stopped(), 1, json!({"suspend": true})).await;

        kill_at(&mut hub, victim, step, async |hub| act(hub, "cancel", json!({"messages": ids[..10]})).await).await;

        wait_until_all_are_finished(&hub).await;
        hub.wait_for_queues("a", [MESSAGES - 10, 0, 10]).await;
        wait_for_history(&hub, "dead", 10).await;
    }))
    .await;
}

#[tokio::test]
async fn a_replay_leaves_each_message_in_one_place_and_history_knows_which() {
    join_all([(RECORD, 1), (QUEUED, 1), ("$JS.API.STREAM.MSG.DELETE.>", 2)].map(async |step| {
        let (mut hub, ids) = hub_with_messages(&Receiver::stopped(), 1, json!({"suspend": true})).await;
        run(&hub, &format!("cancel a {}", ids.join(" "))).await.success();
        let replay_in_steps = async |hub: &Hub| {
            act(hub, "replay", json!({})).await;
            act(hub, "replay", json!({})).await;
        };

        kill_at(&mut hub, Victim::Operator, step, replay_in_steps).await;

        wait_until_all_are_finished(&hub).await;
        let queued = hub.jetstream().await.messages("a", "queue").await;
        assert!(queued > 0, "the replay was not finished");
        hub.wait_for_queues("a", [queued, 0, MESSAGES - queued]).await;
        wait_for_history(&hub, "queued", queued).await;
        wait_for_history(&hub, "dead", MESSAGES - queued).await;
    }))
    .await;
}

#[tokio::test]
async fn a_resend_is_in_history_and_sends_nothing_twice() {
    join_all([(RECORD, 1), (QUEUED, 1)].map(async |step| {
        let receiver = Receiver::answering(|_| Reply::ok()).await;
        let (mut hub, _) = hub_with_messages(&receiver, 1, json!({})).await;
        wait_for_history(&hub, "delivered", MESSAGES).await;
        hub.apply(&manifests(&receiver, json!({"suspend": true}))).await;

        let resend = async |hub: &Hub| act(hub, "resend", json!({"select": {"since": "1h"}})).await;
        kill_at(&mut hub, Victim::Operator, step, resend).await;

        wait_until_all_are_finished(&hub).await;
        let queued = hub.jetstream().await.messages("a", "queue").await;
        assert!((1..=MESSAGES).contains(&queued), "{queued} are queued");
        eventually("history has each copy", async || in_state(&hub, "queued").await == Some(queued)).await;
    }))
    .await;
}
