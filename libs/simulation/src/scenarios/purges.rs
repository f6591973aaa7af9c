//! A purge deletes the messages that were there when it was counted, whoever leaves, freezes or dies.

use std::time::Duration;

use serde_json::json;
use waystation_message::Queue;
use waystation_telemetry::metrics::Dropped;

use super::FOR_EVER;
use crate::hub::{PodName, Reply, Setup, World, counted};

const OWNER: PodName = PodName::Dispatcher(0);
const RECORD: &str = "$KV.WS_state.action.>";

/// Waits until exactly so many are counted as purged in the metrics and in history, and the purge is logged.
#[track_caller]
fn wait_for_purged(world: &mut World, count: usize) {
    world.run_until("every action has ended", |world| !world.has_unfinished_actions());
    world.poll_until("history has the purged as dropped", |world| world.in_history('a', "dropped") == count);
    assert_eq!(counted('a', Dropped::Purged), count as u64);
    assert!(world.log.contains("purge: messages are deleted"));
}

#[test]
fn a_purge_whose_caller_leaves_is_counted_logged_and_in_history() {
    let mut world = World::start(&Setup::of(json!({"timeout": "10m"})));
    world.receivers.answer(|_| Reply::NEVER);
    world.post_all("a", 2000);

    // The purge waits for the requests that hang, so the caller has left by the time that it deletes anything.
    let purge = world.purge('a', &[Queue::Queue], Duration::from_millis(500));
    assert!(world.wait_for(&purge).is_none());
    assert!(world.records('a')[0] > 0);

    world.wait_for_queues('a', [0, 0, 0]);
    wait_for_purged(&mut world, 2000);
}

#[test]
fn a_purge_that_a_frozen_owner_carries_out_late_leaves_the_newer_messages() {
    let with = |suspend| Setup::of(json!({"suspend": suspend})).with(json!({"dispatcher": {"restartPeriod": "5m"}}));
    let mut world = World::start(&with(true));
    world.post_all("a", 100);

    world.freeze(OWNER, FOR_EVER);
    let purge = world.purge('a', &[Queue::Queue], FOR_EVER);
    let failed = world.wait_for(&purge).unwrap();
    world.post_all("a", 500);
    world.freeze(OWNER, Duration::ZERO);

    world.wait_for_queues('a', [500, 0, 0]);
    wait_for_purged(&mut world, 100);
    assert_eq!(failed.status, 503);
    assert!(failed.json["detail"].as_str().unwrap().contains("the hub will finish it"), "{failed:?}");
    world.apply(&with(false));
    world.wait_for_queues('a', [0, 0, 0]);
    assert_eq!((world.audit.delivered('a'), world.receivers.requests()), (Vec::from_iter(100..600), 500));
}

#[test]
fn history_shows_exactly_the_purged_messages_as_dropped_while_senders_post() {
    let mut world = World::start(&Setup::of(json!({"suspend": true})));
    // These are old enough for history to cover them with one entry.
    world.post_all("a", 1200);
    world.run_for(Duration::from_secs(11));
    // Messages then arrive between the start of a purge and the moment at which the owner carries it out.
    world.set_latency(OWNER, Duration::from_millis(50));

    let mut purged = 0;
    for _ in 0..3 {
        let purge = world.purge('a', &[Queue::Queue], FOR_EVER);
        while !world.is_quiet() {
            world.post_all("a", 2);
            world.run_for(Duration::from_millis(50));
        }
        purged += world.wait_for(&purge).unwrap().json["purged"].as_u64().unwrap() as usize;
    }

    let left = world.audit.messages() - purged;
    assert!(left > 0 && purged > 1200, "no purge has met a sender");
    world.wait_for_queues('a', [left, 0, 0]);
    wait_for_purged(&mut world, purged);
    assert_eq!((world.in_history('a', "queued"), world.in_history('a', "unknown")), (left, 0));
}

#[test]
fn a_purge_is_finished_and_counted_once_whoever_dies_at_whichever_step() {
    for victim in [PodName::Operator, OWNER] {
        for (request, skip) in [(RECORD, 0), (RECORD, 1), ("$JS.API.STREAM.PURGE.>", 0)] {
            let settings = json!({"history": {"bodies": true}, "dispatcher": {"restartPeriod": "3s"}});
            let setup = Setup::of(json!({"suspend": true})).with(settings);
            let mut world = World::start(&Setup { dispatchers: usize::from(victim == OWNER), ..setup });
            world.post_all("a", 30);

            world.purge('a', &[Queue::Queue], FOR_EVER);
            world.run_until_request(request, skip);
            world.start_pod(victim);
            world.post_all("a", 1);

            wait_for_purged(&mut world, 30);
            world.wait_for_queues('a', [1, 0, 0]);
        }
    }
}

/// A hub whose operator has died, and whose owner has met a fault, after a purge had counted 30 messages and deleted none.
fn cut_short_after_counting(fault: fn(&mut World)) -> World {
    let mut world = World::start(&Setup::of(json!({"timeout": "10m"})));
    world.receivers.answer(|_| Reply::NEVER);
    world.post_all("a", 30);
    world.purge('a', &[Queue::Queue], FOR_EVER);
    world.run_until_request(RECORD, 1);
    fault(&mut world);
    world.kill(PodName::Operator);
    world.receivers.answer(|_| Reply::OK);
    world
}

#[test]
fn a_new_worker_sends_none_of_the_messages_that_an_unfinished_purge_has_counted() {
    let faults: [fn(&mut World); 2] =
        [|world| world.start_pod(OWNER), |world| world.disconnect(OWNER, Duration::from_secs(20))];
    for fault in faults {
        let mut world = cut_short_after_counting(fault);
        let requests = world.receivers.requests();
        world.run_for(Duration::from_secs(40));
        assert_eq!(world.receivers.requests(), requests);

        world.start_pod(PodName::Operator);
        world.post_all("a", 1);

        wait_for_purged(&mut world, 30);
        world.run_until("the later message is delivered", |world| world.audit.delivered('a') == [30]);
    }
}

#[test]
fn an_unfinished_purge_of_dead_letters_holds_up_no_delivery() {
    let mut world = World::start(&Setup::of(json!({"errorGiveup": 0})));
    world.receivers.answer(|request| Reply { status: if request.copy.number == 0 { 422 } else { 200 }, ..Reply::OK });
    world.post_all("a", 1);
    world.wait_for_queues('a', [0, 0, 1]);
    world.purge('a', &[Queue::Dead], FOR_EVER);
    world.run_until_request(RECORD, 0);
    world.kill(PodName::Operator);
    world.start_pod(OWNER);

    world.post_all("a", 1);

    world.run_until("it is delivered", |world| world.audit.delivered('a') == [1]);
}

#[test]
fn a_purge_that_is_asked_for_again_after_a_crash_is_counted_once() {
    let mut world = cut_short_after_counting(|world| world.start_pod(OWNER));
    world.start_pod(PodName::Operator);
    world.run_for(Duration::from_secs(1));

    let again = world.purge('a', &[Queue::Queue], FOR_EVER);

    assert_eq!(world.wait_for(&again).unwrap().status, 200);
    wait_for_purged(&mut world, 30);
}
