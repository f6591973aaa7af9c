//! An action that is cut short is logged with the number of all its messages, once.

use serde_json::{Value, json};
use waystation_message::Queue;

use crate::fake::{Fault, Trap};
use crate::hub::{PodName, Setup, World};

/// A suspended destination with ten messages, and their ids.
fn ten_waiting() -> (World, Vec<Value>) {
    let mut world = World::start(&Setup::of(json!({"suspend": true})));
    let answers = world.post_together(0, "a", 10, 8);
    (world, answers.iter().map(|answer| answer.json["id"].clone()).collect())
}

fn wait_until_finished(world: &mut World) {
    world.run_until("every action has ended", |world| !world.has_unfinished_actions());
}

#[test]
fn a_cancellation_whose_operator_dies_is_logged_whole() {
    let (mut world, ids) = ten_waiting();

    world.act('a', "cancel", &json!({"messages": ids}));
    world.run_until("most are cancelled", |world| world.records('a')[Queue::Dead as usize] >= 7);
    world.start_pod(PodName::Operator);

    wait_until_finished(&mut world);
    world.wait_for_queues('a', [0, 0, 10]);
    assert_eq!(world.log.audited("cancel"), [10]);
}

#[test]
fn a_replay_that_fails_halfway_is_logged_once() {
    let (mut world, ids) = ten_waiting();
    let cancel = world.act('a', "cancel", &json!({"messages": ids}));
    world.wait_for(&cancel);
    world.network.set_trap(Trap { filter: "$JS.API.STREAM.MSG.DELETE.>".into(), skip: 6, fault: Fault::Unanswered });

    let replay = world.act('a', "replay", &json!({}));

    assert_eq!(world.wait_for(&replay).unwrap().status, 503);
    wait_until_finished(&mut world);
    let left = world.records('a')[Queue::Dead as usize];
    world.wait_for_queues('a', [10 - left, 0, left]);
    assert_eq!(world.log.audited("replay").iter().sum::<u64>(), 10 - left as u64);
}
