//! "Full" means that there is no room, and a queue grows whatever else goes on.

use std::time::Duration;

use serde_json::{Value, json};
use waystation_message::Queue;

use super::FOR_EVER;
use crate::fake::{Fault, Trap};
use crate::hub::{PodName, Post, Reply, Setup, World};

const BULKY: usize = 64 << 10;

/// Posts messages of this size until one is refused for a full queue.
fn fill(world: &mut World, to: &str, size: usize) {
    loop {
        let answer = world.post_together(0, to, 1, size).remove(0);
        if answer.status != 202 {
            return assert!(answer.json["destination"].is_string(), "{answer:?}");
        }
    }
}

/// Waits until status says that a queue is full, with these words.
fn wait_for_trouble(world: &mut World, words: &str) {
    world.poll_until("status says that a queue is full", |world| {
        let status = world.ask("status", &Value::Null);
        let mut troubles = status["troubles"].as_array().into_iter().flatten();
        troubles.any(|trouble| trouble["kind"] == "QueueFull" && trouble["message"].as_str().unwrap().contains(words))
    });
}

/// The dispatcher empties the queue while ingest is growing it.
#[test]
fn a_burst_over_a_slow_link_is_not_dropped_from_a_queue_that_can_grow() {
    let mut world = World::start(&Setup::of(json!({"storage": {"whenFull": "Drop"}})));
    world.audit.has_plenty_of_room = true;
    world.set_latency(PodName::Ingest(0), Duration::from_millis(5));

    assert!(world.post_together(0, "a", 96, 300_000).iter().all(|answer| answer.status == 202));

    world.wait_for_queues('a', [0, 0, 0]);
    assert_eq!(world.audit.delivered('a'), Vec::from_iter(0..96));
}

#[test]
fn a_healthy_destination_takes_bursts_after_dead_ones_have_filled_the_pool() {
    let destinations = ['a', 'b', 'c', 'h'].map(|letter| (letter, json!({}))).into();
    let mut world =
        World::start(&Setup { destinations, ..Setup::of(json!({})).with(json!({"storagePool": 300 << 20})) });
    world.receivers.answer(|request| if request.copy.destination == 'h' { Reply::OK } else { Reply::OFFLINE });
    for dead in ["a", "b", "c"] {
        fill(&mut world, dead, 1_000_000);
        fill(&mut world, dead, BULKY);
    }

    for _ in 0..10 {
        for answer in world.post_together(0, "h", 8, 1_000_000) {
            assert_eq!(answer.status, 202, "{answer:?}");
        }
    }

    world.wait_for_queues('h', [0, 0, 0]);
    assert_eq!(world.audit.delivered('h').len(), 80);
    wait_for_trouble(&mut world, "its share of the pool");
}

#[test]
fn a_full_queue_still_refuses_first_after_the_config_has_changed() {
    let with = |timeout| {
        let cramped = json!({"suspend": true, "timeout": timeout, "storage": {"queue": "256Ki"}});
        let mut setup = Setup::of(json!({"suspend": true, "timeout": timeout}));
        setup.destinations.push(('b', cramped));
        setup
    };
    let mut world = World::start(&with("10s"));
    fill(&mut world, "ab", BULKY);
    let stored = world.records('a');

    for timeout in ["11s", "12s"] {
        world.apply(&with(timeout));
        assert_eq!(world.post_together(0, "ab", 1, BULKY)[0].status, 503);
    }

    assert_eq!(world.records('a'), stored);
    wait_for_trouble(&mut world, "storage.queue");
}

#[test]
fn an_ingest_pod_that_freezes_while_it_grows_a_queue_holds_up_no_other() {
    let with = |suspend| Setup { ingests: 2, ..Setup::of(json!({"suspend": suspend})) };
    let mut world = World::start(&with(true));
    let posts = (0..16).map(|_| world.new_post("a", BULKY)).collect();

    // The pod is frozen once it has been granted a size, and before it has told the stream.
    world.post(0, posts);
    assert_eq!(world.run_until_request("$KV.WS_state.pool", 0), PodName::Ingest(0));
    world.freeze(PodName::Ingest(0), FOR_EVER);
    for _ in 0..25 {
        assert!(world.post_together(1, "a", 8, BULKY).iter().all(|answer| answer.status == 202));
    }

    world.freeze(PodName::Ingest(0), Duration::ZERO);
    world.apply(&with(false));
    world.wait_for_queues('a', [0, 0, 0]);
    assert!(world.audit.delivered('a').ends_with(&Vec::from_iter(16..216)));
}

#[test]
fn a_missing_stream_is_made_although_someone_listens_to_every_subject() {
    let mut world = World::start(&Setup::of(json!({"errorGiveup": "0s"})));
    world.receivers.answer(|_| Reply::REJECTED);
    world.eavesdrop();
    assert!(world.stream('a', Queue::Dead).is_none());

    world.post_all("a", 1);

    world.wait_for_queues('a', [0, 0, 1]);
    let purge = world.purge('a', &Queue::ALL, FOR_EVER);
    assert_eq!(world.wait_for(&purge).unwrap().json["purged"], 1);
}

#[test]
fn a_key_whose_first_answer_from_nats_is_lost_is_new_and_its_repeat_is_not() {
    let moment = Duration::from_millis(200);
    let mut world = World::start(&Setup::of(json!({"suspend": true})));
    for fault in [Fault::NewLeader(moment), Fault::Reconnect(moment), Fault::AnsweredLate(moment * 13)] {
        world.network.set_trap(Trap { filter: "WS.*.q.durable".into(), skip: 0, fault });
        let post = Post { has_key: true, ..world.new_post("a", 8) };
        for is_repeat in [false, true] {
            let call = world.post(0, vec![post.clone()]).remove(0);
            let answer = world.wait_for(&call).unwrap();
            assert_eq!((answer.status, answer.json["duplicate"] == true), (202, is_repeat), "{fault:?}");
        }
    }
    assert_eq!(world.records('a'), [3, 0, 0]);
}
