//! An idle destination has one stream and no consumer.

use std::time::Duration;

use serde_json::{Value, json};
use waystation_message::Queue;

use crate::hub::{PodName, Reply, Setup, World};

#[test]
fn an_idle_destination_has_no_consumer_and_a_write_wakes_its_owner() {
    // With so long a pause between scans, only the writer's nudge can have a message delivered.
    let mut world = World::start(&Setup::of(json!({})).with(json!({"dispatcher": {"scanInterval": "1h"}})));
    let consumers = |world: &World| world.stream('a', Queue::Queue).unwrap().consumers();

    world.post_all("a", 1);
    world.run_until("the first is delivered", |world| world.audit.delivered('a') == [0]);
    assert_eq!(consumers(&world), 1);
    world.run_until("the consumer is given up", |world| consumers(world) == 0);
    assert_eq!(Queue::ALL.map(|queue| world.stream('a', queue).is_some()), [true, false, false]);

    world.post_all("a", 1);
    world.wait_for_queues('a', [0, 0, 0]);
    assert_eq!((world.audit.delivered('a'), world.receivers.requests()), (vec![0, 1], 2));
}

/// More destinations than a pod creates consumers for at a time.
const CROWD: &str = "abcdefghijklmnopqrstuvwxyz";

/// A hub whose destinations are all idle, and whose dispatcher is slow to hear from NATS.
fn idle_crowd(spec: &Value) -> World {
    let destinations = CROWD.chars().map(|letter| (letter, spec.clone())).collect();
    let setup = Setup { destinations, ..Setup::of(json!({})) };
    let mut world = World::start(&setup.with(json!({"dispatcher": {"scanInterval": "1h"}})));
    world.run_for(Duration::from_secs(3));
    world.set_latency(PodName::Dispatcher(0), Duration::from_millis(30));
    world
}

/// Wakes 16 queues, and the other 10 while those are still waiting for their consumers.
fn wake_crowd(world: &mut World) {
    let (first, rest) = CROWD.split_at(16);
    let post = world.new_post(first, 8);
    world.post(0, vec![post]);
    world.run_until_request("$JS.API.CONSUMER.NAMES.>", 0);
    world.post_all(rest, 1);
}

fn consumers_of_crowd(world: &World) -> usize {
    CROWD.chars().map(|letter| world.stream(letter, Queue::Queue).unwrap().consumers()).sum()
}

#[track_caller]
fn assert_crowd_gets_each_once(world: &mut World, later_posts: usize) {
    world.run_until("all is delivered", |world| CROWD.chars().all(|letter| world.records(letter) == [0, 0, 0]));
    world.run_for(Duration::from_secs(5));
    assert_eq!(world.audit.delivered('a'), [0]);
    assert_eq!(world.audit.delivered('z'), Vec::from_iter(1..=later_posts));
    assert_eq!(world.receivers.requests(), 16 + 10 * later_posts);
}

#[test]
fn a_lone_message_needs_no_consumer_while_many_queues_wait_for_theirs() {
    let mut world = idle_crowd(&json!({}));

    wake_crowd(&mut world);

    assert_crowd_gets_each_once(&mut world, 1);
    assert_eq!(consumers_of_crowd(&world), 16);
}

#[test]
fn a_message_that_follows_a_lone_one_with_no_nudge_is_delivered_after_it() {
    let mut world = idle_crowd(&json!({"ordering": {}}));
    wake_crowd(&mut world);
    world.run_until("a lone one is delivered", |world| world.audit.delivered('z') == [1]);
    assert_eq!(world.stream('z', Queue::Queue).unwrap().consumers(), 0);

    world.post_all(&CROWD[16..], 1);

    assert_crowd_gets_each_once(&mut world, 2);
}

#[test]
fn a_lone_message_that_is_still_being_sent_when_its_consumer_comes_is_sent_once() {
    let mut world = idle_crowd(&json!({}));
    world.receivers.answer(|_| Reply { after: Duration::from_secs(8), ..Reply::OK });
    wake_crowd(&mut world);
    world.run_until("each has a request", |world| world.receivers.requests() == CROWD.len());
    assert_eq!(world.stream('z', Queue::Queue).unwrap().consumers(), 0);

    assert_crowd_gets_each_once(&mut world, 1);
    assert_eq!(consumers_of_crowd(&world), CROWD.len());
}
