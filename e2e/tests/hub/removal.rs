//! Taking destinations out of the manifests.

use serde_json::{Value, json};
use waystation_e2e::{EAGER_ALLOCATOR, Hub, Receiver, Reply, eventually, merge, settings, tenant};

use crate::support::{MIB, assert_mentions, post_numbers};

#[tokio::test]
async fn a_removed_destination_takes_nothing_new_and_goes_once_its_queues_have_drained() {
    let leaving = Receiver::answering(|request| Reply::status(if request.body == "0" { 500 } else { 503 })).await;
    let staying = Receiver::start().await.destination("staying", json!({"suspend": true}));
    let timing = json!({"offlineRetry": "200ms", "errorRetry": "200ms"});
    let hub = Hub::separate(&[staying.clone(), leaving.destination("leaving", timing)]).await;
    post_numbers(&hub, 0..7).await;

    hub.apply(&[staying]).await;
    let status = hub.wait_for_state("leaving", "Draining").await;
    assert_mentions(status["message"].as_str().unwrap(), &["purge"]);
    assert_eq!(hub.sender().post("too late").await.accepted()["destinations"], 1);

    leaving.answer_status(200);
    leaving.wait_for_bodies(0..7).await;
    hub.wait_for("leaving", "is gone", Value::is_null).await;
    assert_eq!(leaving.successes(), 7);
    let jetstream = hub.jetstream().await;
    eventually("its queue is deleted", async || jetstream.stream("leaving", "queue").await.is_none()).await;
}

#[tokio::test]
async fn dead_letters_outlive_their_destination_unless_its_policy_is_purge() {
    let receiver = Receiver::answering(|request| Reply::status(if request.body == "dead" { 400 } else { 503 })).await;
    let kept = receiver.destination("kept", json!({"errorGiveup": 0, "exclude": [{"company": "acme"}]}));
    let purged = receiver.destination("purged", json!({"errorGiveup": 0, "deletionPolicy": "Purge"}));
    let hub = Hub::separate(&[kept.clone(), purged]).await;
    hub.sender().post("dead").await.accepted();
    hub.wait_for_queues("purged", [0, 0, 1]).await;
    hub.sender().post_with(&[("x-ri-cid", "acme")], "queued").await.accepted();
    hub.wait_for_queues("kept", [0, 0, 1]).await;

    hub.write(&[]).await;
    let status = hub.wait_for_status("both are gone", |status| {
        status["destinations"] == json!([]) && status["orphanedQueues"].as_array().unwrap().len() == 1
    });
    let orphan = &status.await["orphanedQueues"][0];
    assert_eq!(orphan["id"], "kept");
    assert_eq!(orphan["deadLetters"], 1);
    let jetstream = hub.jetstream().await;
    for queue in ["queue", "retry", "dead"] {
        assert_eq!(jetstream.messages("purged", queue).await, 0);
        eventually("the stream is deleted", async || jetstream.stream("purged", queue).await.is_none()).await;
    }

    hub.apply(&[kept]).await;
    hub.wait_for_queues("kept", [0, 0, 1]).await;
    hub.wait_for_status("nothing is orphaned", |status| status["orphanedQueues"] == json!([])).await;
}

#[tokio::test]
async fn run_does_not_start_without_a_destination_that_has_messages_unless_told_to_purge() {
    let receiver = Receiver::start().await;
    let waiting = [receiver.destination("waiting", json!({"id": "Still Waiting", "suspend": true}))];
    let mut hub = Hub::run(&waiting).await;
    post_numbers(&hub, 0..3).await;
    let restart_on = async |hub: &mut Hub, manifests: &[Value]| {
        hub.main().stop().await;
        hub.write(manifests).await;
        hub.main().restart();
    };

    restart_on(&mut hub, &[]).await;
    assert_eq!(hub.main().exited().await.code(), Some(1));
    assert_mentions(
        hub.logs().lines().rev().take(5).collect::<String>().as_str(),
        &["Still Waiting", "--purge-removed"],
    );

    restart_on(&mut hub, &waiting).await;
    hub.main().ready().await;
    hub.wait_for_queues("Still Waiting", [3, 0, 0]).await;

    hub.main().add_args(["--purge-removed"]);
    restart_on(&mut hub, &[]).await;
    hub.main().ready().await;
    hub.wait_for_status("it is gone", |status| {
        status["destinations"] == json!([]) && status["orphanedQueues"] == json!([])
    })
    .await;
    hub.apply(&waiting).await;
    hub.wait_for_queues("Still Waiting", [0, 0, 0]).await;
}

#[tokio::test]
async fn creating_and_deleting_a_hundred_destinations_leaves_nothing_behind() {
    let receiver = Receiver::start().await;
    let lasting = [receiver.destination("lasting", json!({}))];
    // The allocator would otherwise keep freed pages and huge pages for each thread, which swings by tens of megabytes.
    let builder = EAGER_ALLOCATOR.into_iter().fold(Hub::builder(), |builder, (name, value)| builder.env(name, value));
    let hub = builder.nats(waystation_e2e::Nats::start().await).start(&lasting).await;
    let run = &hub.operators[0];
    let nats = hub.nats.as_ref().unwrap();
    let jetstream = hub.jetstream().await;
    let footprint = async || {
        let clients = nats.monitor(0, "connz").await.unwrap();
        let subscriptions = clients["connections"].as_array().unwrap().iter().map(|client| &client["subscriptions"]);
        let subscriptions: u64 = subscriptions.filter_map(Value::as_u64).sum();
        let mut labelled = hub.metrics().await.label_values("destination");
        labelled.retain(|id| id.starts_with("brief"));
        [jetstream.streams().await.len(), labelled.len(), subscriptions as usize, run.open_files()]
    };
    receiver.destinations_of(&hub.sender().post("warm up").await).await;
    let [streams, _, subscriptions, files] = footprint().await;

    let mut memory = Vec::new();
    for round in 0..2 {
        let brief = (0..100).map(|number| receiver.destination(&format!("brief-{round}-{number}"), json!({})));
        let manifests = Vec::from_iter(brief.chain(lasting.clone()));
        hub.write(&manifests).await;
        hub.wait_until_ready(&manifests).await;
        assert_eq!(receiver.destinations_of(&hub.sender().post("x").await).await.len(), 101);

        hub.write(&lasting).await;
        eventually("streams, series, subscriptions and files are back to where they were", async || {
            let now = footprint().await;
            let back = now[..2] == [streams, 0] && now[2] <= subscriptions + 5 && now[3] <= files + 10;
            back.then_some(()).ok_or((now, "were", [streams, 0, subscriptions, files]))
        })
        .await;
        memory.push(run.anonymous_rss());
    }
    // Tables keep the size that the first round needed, so only the second round shows a leak.
    assert!(memory[1] < memory[0] + 8 * MIB, "{memory:?}");
}

#[tokio::test]
async fn a_tenants_destination_that_is_renamed_while_run_is_stopped_keeps_the_queues_of_its_short_id() {
    let receiver = Receiver::start().await;
    let named = |name| {
        let spec = json!({"id": "short", "suspend": true, "deletionPolicy": "Purge"});
        merge(receiver.destination(name, spec), json!({"metadata": {"namespace": "team"}}))
    };
    let mut hub = Hub::run(&[named("old")]).await;
    post_numbers(&hub, 0..3).await;
    hub.main().stop().await;

    hub.write(&[settings(json!({"tenants": [tenant("team", json!({}))]})), named("new")]).await;
    hub.main().restart();
    hub.main().ready().await;

    hub.wait_for("short", "is adopted", |status| status["name"] == "new" && status["queued"] == 3).await;
}
