//! Delivering packed messages through rejections, outages, handovers and crashes.

use serde_json::{Value, json};
use waystation_message::Queue;

use crate::hub::{PodName, Reply, Setup, World};

const BACKLOG: usize = 600;

fn setup(mut spec: Value) -> Setup {
    spec["timeout"] = "10m".into();
    Setup::of(spec)
}

/// A hub whose suspended destination has the numbers below [`BACKLOG`] in its queue, most of them packed.
fn hub_with_packs() -> World {
    let mut world = World::start(&setup(json!({"suspend": true})));
    world.post_all("a", BACKLOG);
    assert!(world.records('a')[0] < BACKLOG / 2, "little was packed");
    world
}

#[track_caller]
fn assert_each_is_delivered_once(world: &mut World) {
    world.wait_for_queues('a', [0, 0, 0]);
    assert_eq!(world.audit.delivered('a'), Vec::from_iter(0..BACKLOG));
}

#[test]
fn a_message_that_hangs_does_not_make_its_neighbours_wait_or_come_again_after_a_crash() {
    const STUCK: usize = BACKLOG - 10;
    let mut world = hub_with_packs();
    world.receivers.answer(|request| if request.copy.number == STUCK { Reply::NEVER } else { Reply::OK });
    world.apply(&setup(json!({})));

    world.wait_for_queues('a', [1, 0, 0]);
    let listed = world.list('a', Queue::Queue);
    assert_eq!(listed[0]["id"].as_str(), world.audit.id(STUCK));
    assert!(listed[0]["part"].is_number(), "it is not packed");
    world.receivers.answer(|_| Reply::OK);
    world.start_pod(PodName::Dispatcher(0));

    assert_each_is_delivered_once(&mut world);
}

#[test]
fn handovers_in_the_middle_of_packs_repeat_nothing() {
    let mut world = hub_with_packs();
    // Each rebuild and each stop leaves packs unfinished.
    world.write_manifests(&setup(json!({"rateLimit": 300, "dispatcher": {"recycleCount": 101}})));

    for (pod, requests) in [(0, 230), (1, 420)] {
        world.run_until("enough are delivered", |world| world.receivers.requests() >= requests);
        world.start_pod(PodName::Dispatcher(pod + 1));
        world.stop(PodName::Dispatcher(pod));
    }

    assert_each_is_delivered_once(&mut world);
}

#[test]
fn rejected_messages_leave_their_packs_one_by_one_and_are_all_retried() {
    let mut world = hub_with_packs();
    world.receivers.answer(|request| if request.copy.number % 10 == 7 { Reply::OK } else { Reply::REJECTED });
    world.apply(&setup(json!({"errorRetry": "1h"})));
    world.wait_for_queues('a', [0, BACKLOG / 10 * 9, 0]);
    assert_eq!(world.receivers.requests(), BACKLOG);

    world.receivers.answer(|_| Reply::OK);
    world.act('a', "retry", &json!({}));
    assert_each_is_delivered_once(&mut world);
}

#[test]
fn packs_outlast_an_outage_in_which_their_bodies_are_dropped_from_memory() {
    let mut world = hub_with_packs();
    world.receivers.answer(|_| Reply::OFFLINE);
    world.apply(&setup(json!({"offlineRetry": "200ms", "dispatcher": {"maxQueueSize": 8}})));
    world.poll_until("the destination is offline", |world| world.status('a')["state"] == "Offline");

    world.receivers.answer(|_| Reply::OK);
    assert_each_is_delivered_once(&mut world);
}
