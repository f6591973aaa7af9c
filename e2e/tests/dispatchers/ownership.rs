//! Who owns a destination as dispatchers come, go, die and freeze.

use std::time::Duration;

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use waystation_e2e::{Hub, Receiver, Reply, eventually, eventually_within, settings, throughout};

use crate::keyed::{Load, Repeats, assert_in_order, messages, ordered, post_in_order, progress};
use crate::support::{A_WHILE, ENDLESS_LEASE, millis, owner, post_numbers, to};

fn lease(period: &str) -> Value {
    settings(json!({"dispatcher": {"restartPeriod": period}}))
}

/// Waits until these pods own every destination, each within one of an even share. The releaser counts as one.
async fn spread_over(hub: &Hub, pods: &[&str]) {
    hub.wait_for_status(&format!("the destinations are spread over {pods:?}"), |status| {
        let all = status["destinations"].as_array().map_or(&[][..], Vec::as_slice);
        let owned: Vec<usize> = pods.iter().map(|pod| all.iter().filter(|one| one["owner"] == *pod).count()).collect();
        !all.is_empty()
            && owned.iter().sum::<usize>() == all.len()
            && owned.iter().all(|count| count.abs_diff(all.len() / pods.len()) <= 1)
    })
    .await;
}

#[tokio::test]
async fn destinations_spread_evenly_and_rebalance_as_dispatchers_come_and_go() {
    let receiver = Receiver::start().await;
    let mut manifests: Vec<Value> = (0..12).map(|n| to(&format!("d{n}"), &receiver, json!({}))).collect();
    manifests.push(lease("4s"));
    let mut hub = Hub::separate(&manifests).await;
    spread_over(&hub, &["dispatcher-0"]).await;

    hub.add_dispatcher().await;
    spread_over(&hub, &["dispatcher-0", "dispatcher-1"]).await;
    hub.add_dispatcher().await;
    spread_over(&hub, &["dispatcher-0", "dispatcher-1", "dispatcher-2"]).await;
    assert!(hub.dispatchers[0].stop().await.success());
    spread_over(&hub, &["dispatcher-1", "dispatcher-2"]).await;
    hub.dispatchers[1].kill();
    spread_over(&hub, &["dispatcher-2"]).await;

    hub.sender().post("to all").await.accepted();
    receiver.wait_for(12).await;
    throughout(A_WHILE, "each destination has it once", async || receiver.count() == 12).await;
}

#[tokio::test]
async fn a_graceful_stop_hands_over_with_no_duplicate_and_no_wait_for_the_lease() {
    let receiver = Receiver::answering(|_| Reply::ok().after(millis(30))).await;
    let manifests = [lease(ENDLESS_LEASE), to("billing", &receiver, json!({}))];
    let mut hub = Hub::builder().separate(1, 3).start(&manifests).await;
    let load = Load::start(&[hub.sender().clone()], 8);

    for _ in 0..2 {
        progress(&receiver, 100).await;
        let leaving = owner(&mut hub, "billing").await;
        assert!(hub.dispatchers[leaving].stop().await.success());
    }
    progress(&receiver, 100).await;

    let accepted = load.finish().await;
    receiver.wait_for_bodies(&accepted).await;
    hub.wait_for_queues("billing", [0, 0, 0]).await;
    assert_eq!(receiver.count(), accepted.len());
}

#[tokio::test]
async fn killed_and_frozen_dispatchers_lose_and_reorder_nothing() {
    let mut dice = fastrand::Rng::with_seed(4);
    let receiver = Receiver::answering(move |_| match dice.u8(..100) {
        0 => Reply::status(500),
        1 => Reply::status(503),
        _ => Reply::ok().after(millis(dice.u64(..10))),
    })
    .await;
    let manifests = [lease("3s"), ordered("ledger", &receiver, json!({"errorRetry": "100ms", "offlineRetry": "1s"}))];
    let mut hub = Hub::builder().separate(1, 3).start(&manifests).await;
    let load = Load::start(&[hub.sender().clone()], 8);

    for freeze in [false, true, false, true] {
        progress(&receiver, 100).await;
        let victim = owner(&mut hub, "ledger").await;
        let name = hub.dispatchers[victim].name().to_owned();
        if freeze {
            hub.dispatchers[victim].freeze();
        } else {
            hub.dispatchers[victim].kill();
        }
        hub.wait_for("ledger", "has a new owner", |status| status["owner"].as_str().is_some_and(|now| now != name))
            .await;
        progress(&receiver, 100).await;
        if freeze {
            hub.dispatchers[victim].thaw();
        } else {
            hub.dispatchers[victim].restart();
        }
        hub.dispatchers[victim].ready().await;
    }

    receiver.wait_for_bodies(load.finish().await).await;
    hub.wait_for_queues("ledger", [0, 0, 0]).await;
    // A fault may repeat a key's latest message, and a freeze may catch one request on its way out.
    let Repeats { latest, late } = assert_in_order(&receiver);
    assert!(latest <= 6 && late <= 2, "one key had {latest} repeats and {late} late ones");
}

#[tokio::test]
async fn a_thawed_owner_sends_none_of_what_it_had_claimed() {
    let gate = CancellationToken::new();
    let held = Reply::ok().when(&gate);
    let receiver = Receiver::answering(move |_| held.clone()).await;
    let manifests = [lease("3s"), ordered("ledger", &receiver, json!({}))];
    let mut hub = Hub::builder().separate(1, 2).start(&manifests).await;
    post_in_order(hub.sender(), "a", 0..30).await;
    receiver.wait_for(1).await;

    let old = owner(&mut hub, "ledger").await;
    hub.dispatchers[old].freeze();
    gate.cancel();
    receiver.wait_for_bodies(messages("a", 0..30)).await;
    let before = receiver.count();
    hub.dispatchers[old].thaw();
    hub.dispatchers[old].ready().await;

    throughout(A_WHILE, "the old owner sends nothing", async || receiver.count() == before).await;
    assert_eq!(assert_in_order(&receiver).late, 0);
}

#[tokio::test]
async fn an_owner_cut_off_from_nats_ends_its_requests_before_another_starts() {
    let receiver = Receiver::answering(|_| Reply::hang()).await;
    let manifests = [lease("5s"), ordered("ledger", &receiver, json!({"timeout": "10m"}))];
    let mut hub = Hub::builder().separate(1, 2).links().start(&manifests).await;
    let old = owner(&mut hub, "ledger").await;
    post_in_order(hub.sender(), "a", 0..5).await;
    receiver.wait_for(1).await;

    receiver.answer_status(200);
    hub.dispatchers[old].stall_links();

    receiver.wait_for_bodies(messages("a", 0..5)).await;
    assert_eq!(receiver.peak_concurrency(), 1);
    assert_eq!(assert_in_order(&receiver), Repeats::default());
}

#[tokio::test]
async fn a_silent_pods_work_restarts_after_a_restart_period_that_was_just_shortened() {
    let receiver = Receiver::answering(|_| Reply::hang()).await;
    let billing = to("billing", &receiver, json!({"timeout": "10m"}));
    let mut hub = Hub::builder().separate(1, 2).start(&[lease(ENDLESS_LEASE), billing.clone()]).await;
    hub.apply(&[lease("2s"), billing]).await;
    post_numbers(&hub, 1).await;
    receiver.wait_for(1).await;

    let old = owner(&mut hub, "billing").await;
    hub.dispatchers[old].kill();
    receiver.answer_status(200);

    // The hub promises a restart within the period plus 2 s. This limit leaves room for a busy machine, and is still
    // shorter than the default period.
    eventually_within(Duration::from_secs(7), "the message is sent again", async || receiver.successes() == 1).await;
}

#[tokio::test]
async fn a_silent_pod_keeps_its_work_for_the_whole_restart_period() {
    let receiver = Receiver::start().await;
    let manifests = [lease(ENDLESS_LEASE), to("billing", &receiver, json!({}))];
    let mut hub = Hub::builder().separate(1, 2).start(&manifests).await;
    hub.sender().post("before").await.accepted();
    hub.wait_for_metric("delivery_attempts_total", &[("result", "success")], 1).await;
    let silent = owner(&mut hub, "billing").await;

    hub.dispatchers[silent].freeze();
    hub.sender().post("meanwhile").await.accepted();
    let past_the_default = Duration::from_secs(13);
    throughout(past_the_default, "no other pod takes over", async || receiver.count() == 1).await;

    hub.dispatchers[silent].thaw();
    receiver.wait_for_bodies(["meanwhile"]).await;
}

#[tokio::test]
async fn a_live_pods_slow_request_is_never_restarted() {
    let receiver = Receiver::answering(|_| Reply::ok().after(Duration::from_secs(9))).await;
    let impatient = json!({"dispatcher": {"stallTimeout": "4s", "scanInterval": "200ms"}});
    let hub = Hub::builder().separate(1, 2).start(&[lease("4s"), to("slow", &receiver, impatient)]).await;

    hub.sender().post("slow").await.accepted();

    eventually("the request is made", async || receiver.count() > 0).await;
    hub.wait_for_metric("delivery_attempts_total", &[("destination", "slow"), ("result", "success")], 1).await;
    assert_eq!(receiver.count(), 1);
    assert_eq!(hub.metrics().await.count("worker_restarts_total", &[("destination", "slow")]), 0);
}

#[tokio::test]
async fn a_handover_in_the_middle_of_a_drain_at_full_speed_repeats_nothing() {
    let receiver = Receiver::start().await;
    let manifests = |suspend| {
        [lease(ENDLESS_LEASE), to("billing", &receiver, json!({"suspend": suspend, "dispatcher": {"handlers": 256}}))]
    };
    let mut hub = Hub::builder().separate(1, 4).start(&manifests(true)).await;
    hub.sender().post_many(12_000, |number| number.to_string()).await;
    hub.write(&manifests(false)).await;

    for _ in 0..3 {
        let leaving = owner(&mut hub, "billing").await;
        let before = receiver.count();
        eventually("the drain is under way", async || receiver.count() >= (before + 1000).min(12_000)).await;
        assert!(hub.dispatchers[leaving].stop().await.success());
    }
    receiver.wait_for_bodies(0..12_000).await;
    hub.wait_for_queues("billing", [0, 0, 0]).await;
    assert_eq!(receiver.count(), 12_000);
}
