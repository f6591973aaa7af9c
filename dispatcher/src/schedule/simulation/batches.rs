//! How many requests a destination with `batch` gets, and who is charged for a rejection.

use std::time::Duration;

use super::destination::answer;
use super::scenarios::{HOUR, SECOND, post_many, world};
use super::world::{World, default_rules};
use crate::schedule::protocol::{Attempt, BatchRules, Key, Outcome, Rules};

const HUNDRED: BatchRules = BatchRules { max_messages: 100, max_bytes: 1 << 16, max_wait: SECOND, is_itemized: false };

/// Each message is given up at its first error.
fn batched(batch: BatchRules) -> Rules {
    let mut rules = Rules { batch: Some(batch), ..default_rules() };
    rules.tuning.dispatch_list_multiplier = 100;
    rules.retries.error_giveup = Duration::ZERO;
    rules
}

fn sizes(world: &World) -> Vec<usize> {
    world.destination.batches.iter().map(Vec::len).collect()
}

fn deliver(
    rules: Rules,
    count: usize,
    key: Option<Key>,
    outcome: impl FnMut(usize, u64) -> Outcome + 'static,
) -> World {
    let mut world = world(rules, outcome);
    world.checks_invariants = count <= 100;
    post_many(&mut world, count, key);
    world.run_for(HOUR);
    assert_eq!(world.nats.stored(), (0, 0));
    world
}

#[test]
fn a_full_batch_goes_at_once_and_the_rest_after_the_longest_wait() {
    let mut world = world(batched(HUNDRED), |_, _| Outcome::Success);
    post_many(&mut world, 230, None);
    world.run_for(Duration::from_millis(990));
    assert_eq!(sizes(&world), [100, 100]);
    world.run_for(Duration::from_millis(20));
    assert_eq!(sizes(&world), [100, 100, 30]);
}

#[test]
fn a_batch_keeps_to_its_bytes_and_a_larger_message_goes_alone() {
    let mut world =
        world(Rules { largest_message: 5000, ..batched(BatchRules { max_bytes: 1024, ..HUNDRED }) }, |_, _| {
            Outcome::Success
        });
    for size in [400, 400, 400, 2000, 1] {
        world.post_sized(None, size);
    }
    world.run_for(HOUR);
    assert_eq!(world.destination.batches, [vec![0, 1], vec![2], vec![3], vec![4]]);
}

#[test]
fn one_bad_message_in_a_hundred_costs_at_most_fourteen_more_requests_wherever_it_is() {
    for (bad, handlers) in [0, 37, 99].into_iter().flat_map(|bad| [(bad, 1), (bad, 32)]) {
        let mut rules = batched(HUNDRED);
        rules.tuning.handlers = handlers;
        let world = deliver(rules, 100, None, move |n, _| if n == bad { Outcome::Error } else { Outcome::Success });
        assert!(sizes(&world).len() <= 15, "{:?}", sizes(&world));
        assert_eq!(Vec::from_iter(world.nats.dead.keys()), [&bad]);
        assert_eq!(world.nats.dead[&bad].attempt_log.as_ref().unwrap().attempts, 1);
        assert_eq!(world.destination.delivered.len(), 99);
    }
}

#[test]
fn a_receiver_that_rejects_everything_gets_little_more_than_one_request_for_each_message() {
    let world = deliver(batched(HUNDRED), 1000, None, |_, _| Outcome::Error);
    assert_eq!(world.nats.dead.len(), 1000);
    assert!(sizes(&world).len() <= 1030, "{}", sizes(&world).len());
}

#[test]
fn after_a_413_later_batches_start_at_the_size_that_worked() {
    let mut world = world(batched(HUNDRED), |_, _| Outcome::Success);
    world.destination.largest_batch = 30;
    for expected in [&[100, 50, 50, 25, 25, 25, 25][..], &[25; 4]] {
        post_many(&mut world, 100, None);
        world.run_for(HOUR);
        let mut sent = sizes(&world);
        sent.sort_unstable_by(|a, b| b.cmp(a));
        assert!(sent == expected || (sent.len() <= expected.len() && sent.ends_with(&[25; 4])), "{sent:?}");
        world.destination.batches.clear();
    }
    assert_eq!(world.destination.delivered.len(), 200);
}

#[test]
fn one_message_that_is_too_large_does_not_shrink_later_batches() {
    let mut world = world(batched(HUNDRED), |_, _| Outcome::Success);
    let too_large = Attempt { status: Some(413), ..answer(Outcome::Error) };
    world.destination.script = Box::new(move |n, _| if n == 37 { too_large.clone() } else { answer(Outcome::Success) });
    for _ in 0..2 {
        world.destination.batches.clear();
        post_many(&mut world, 100, None);
        world.run_for(HOUR);
    }
    assert_eq!((sizes(&world), world.nats.dead.len()), (vec![100], 1));
}

#[test]
fn an_itemized_answer_needs_no_halving() {
    let rules = batched(BatchRules { is_itemized: true, ..HUNDRED });
    let outcome = |n, second| match n {
        7 => Outcome::Error,
        8 | 9 if second == 0 => Outcome::Offline,
        _ => Outcome::Success,
    };
    let world = deliver(rules, 100, None, outcome);
    assert_eq!(Vec::from_iter(world.nats.dead.keys()), [&7]);
    assert!(world.destination.batches[1..].iter().flatten().all(|n| [8, 9].contains(n)));
}

#[test]
fn one_key_fills_a_batch_in_order_unless_answers_are_itemized() {
    let world = deliver(batched(HUNDRED), 100, Some(1), |_, _| Outcome::Success);
    assert_eq!(world.destination.batches, [Vec::from_iter(0..100)]);
    let world =
        deliver(batched(BatchRules { is_itemized: true, max_wait: Duration::ZERO, ..HUNDRED }), 5, Some(1), |_, _| {
            Outcome::Success
        });
    assert_eq!(sizes(&world), [1; 5]);
}

#[test]
fn after_an_outage_the_backlog_goes_in_full_batches_within_the_rate_limit() {
    for key in [None, Some(1)] {
        let rules = Rules { rate_limit: Some(1.0), ..batched(HUNDRED) };
        let world =
            deliver(rules, 1000, key, |_, second| if second < 600 { Outcome::Offline } else { Outcome::Success });
        let start = world.destination.requests[0].0;
        let after = world.destination.requests.iter().filter(|(at, _)| at.since(start).as_secs() >= 600).count();
        assert_eq!(world.destination.delivered.len(), 1000);
        assert!(after <= 40, "{after} requests: {:?}", sizes(&world));
    }
}

#[test]
fn a_message_that_makes_every_batch_time_out_ends_up_alone() {
    let mut world = world(batched(HUNDRED), |n, _| if n == 50 { Outcome::Offline } else { Outcome::Success });
    post_many(&mut world, 100, None);
    world.run_for(HOUR);
    assert_eq!(world.destination.delivered.len(), 99);
    assert_eq!(world.nats.stored().0 + world.nats.dead.len(), 1);
}
