//! The two special kinds of error: a final answer, and an attempt that makes no request.

use waystation_message::DeadReason;
use waystation_telemetry::metrics::Dropped;

use super::nats::Room;
use super::scenarios::{HOUR, SECOND, offline_world, post_many, world};
use super::world::{World, default_rules};
use crate::schedule::protocol::{Outcome, Rules};
use crate::schedule::summary::AnswerCounts;

/// A world whose destination rejects the first message for good, and takes the others.
fn first_is_final(rules: Rules) -> World {
    world(rules, |n, _| if n == 0 { Outcome::Final } else { Outcome::Success })
}

/// Posts messages of which no request can ever be made.
fn post_unsendable(world: &mut World, count: usize) {
    for _ in 0..count {
        world.post(None);
        world.destination.posted.last_mut().unwrap().local_failures = u32::MAX;
    }
}

#[test]
fn a_final_answer_makes_a_dead_letter_at_once_and_its_key_goes_on() {
    for key in [None, Some(1)] {
        let mut world = first_is_final(default_rules());
        post_many(&mut world, 3, key);
        world.run_for(SECOND);
        assert_eq!(world.nats.dead[&0].dead_reason(), DeadReason::GaveUp);
        assert_eq!((world.destination.requests.len(), world.nats.stored()), (3, (0, 0)));
        assert_eq!(world.schedule.summary().carried.recent, AnswerCounts { answers: 3, rejections: 1 });
    }
}

#[test]
fn a_final_answer_does_not_open_a_key_that_blocks() {
    let mut world = first_is_final(Rules { block_on_giveup: true, ..default_rules() });
    post_many(&mut world, 3, Some(1));
    world.run_for(HOUR * 1000);
    assert!(world.nats.dead.is_empty() && world.destination.delivered.is_empty());
    assert_eq!(world.nats.stored(), (0, 3));
}

#[test]
fn a_final_answer_is_a_counted_drop_where_no_dead_letter_is_kept() {
    let not_durable = Rules { durable: false, ..default_rules() };
    let no_retention = Rules { keep_dead_letters: false, ..default_rules() };
    for (rules, reason) in [(not_durable, Dropped::NotDurable), (no_retention, Dropped::GaveUp)] {
        let mut world = first_is_final(rules);
        world.post(None);
        world.run_for(SECOND);
        assert_eq!(world.counted_drops, [reason]);
        assert_eq!((world.nats.dead.len(), world.nats.stored()), (0, (0, 0)));
    }
}

#[test]
fn a_final_answer_waits_in_the_retry_queue_while_the_dead_letters_are_full() {
    let mut world = first_is_final(default_rules());
    world.nats.room.dead = 0;
    world.post(None);
    world.run_for(SECOND);
    assert_eq!(world.nats.stored(), (0, 1));
    world.nats.room = Room::ENDLESS;
    world.run_for(HOUR * 7);
    assert_eq!((world.nats.dead.len(), world.nats.stored()), (1, (0, 0)));
}

#[test]
fn an_undecided_message_is_never_sent_and_holds_up_no_other_while_the_dead_letters_are_full() {
    let mut world = world(default_rules(), |_, _| Outcome::Success);
    world.nats.room.dead = 0;
    for number in 0..2000 {
        world.post_undecided(None, number % 2 == 0);
    }
    world.post(None);
    world.run_for(SECOND);
    assert_eq!((world.destination.requests.len(), world.nats.stored()), (1, (0, 2000)));

    world.nats.room = Room::ENDLESS;
    world.run_for(HOUR);
    assert_eq!((world.destination.requests.len(), world.nats.stored()), (1, (0, 0)));
    for (number, cause) in [(0, "in ingest"), (1, "at delivery")] {
        let attempt_log = world.nats.dead[&number].attempt_log.as_ref().unwrap();
        assert_eq!(
            (attempt_log.dead_reason, attempt_log.attempts, &*attempt_log.excerpt),
            (DeadReason::FilterFailed, 0, cause)
        );
    }
}

#[test]
fn an_undecided_message_is_dropped_and_counted_where_no_dead_letter_is_kept() {
    for rules in [Rules { keep_dead_letters: false, ..default_rules() }, Rules { durable: false, ..default_rules() }] {
        let mut world = world(rules, |_, _| Outcome::Success);
        world.post_undecided(None, true);
        world.post_undecided(Some(1), false);
        world.run_for(SECOND);
        assert_eq!(world.counted_drops, [Dropped::FilterFailed; 2]);
        assert_eq!((world.destination.requests.len(), world.nats.dead.len(), world.nats.stored()), (0, 0, (0, 0)));
    }
}

#[test]
fn an_unsent_message_is_retried_and_given_up_like_a_rejected_one() {
    let mut world = world(default_rules(), |_, _| Outcome::Success);
    post_unsendable(&mut world, 2);
    world.run_for(SECOND);
    assert_eq!(world.nats.stored(), (0, 2));
    assert_eq!(world.schedule.summary().last_failure.unwrap().attempt.outcome, Outcome::Unsent);
    assert_eq!(world.schedule.summary().carried.recent, AnswerCounts { answers: 2, rejections: 2 });

    world.destination.posted[0].local_failures = 0;
    world.run_for(HOUR * 24 * 8);
    assert!(world.destination.delivered.contains(&0));
    assert_eq!(world.nats.dead[&1].dead_reason(), DeadReason::GaveUp);
}

#[test]
fn an_unsent_probe_does_not_bring_a_destination_back_and_another_message_takes_its_turn() {
    let mut world = offline_world(default_rules(), 1);
    world.run_for(SECOND * 600);
    world.destination.requests.clear();
    post_unsendable(&mut world, 20);
    for _ in 0..120 {
        world.run_for(SECOND);
        assert!(!world.schedule.is_online());
        assert_eq!(world.schedule.summary().last_failure.unwrap().attempt.outcome, Outcome::Offline);
    }
    assert_eq!((world.destination.requests.len(), world.nats.stored()), (2, (1, 20)));
}

#[test]
fn an_unsent_message_uses_up_no_turn_of_the_rate_limit() {
    let mut world = world(Rules { rate_limit: Some(0.1), ..default_rules() }, |_, _| Outcome::Success);
    post_unsendable(&mut world, 20);
    world.post(None);
    world.run_for(SECOND * 2);
    assert_eq!((world.destination.delivered.len(), world.nats.stored()), (1, (0, 20)));
}

#[test]
fn an_unsent_copy_that_is_not_durable_is_dropped_and_counted() {
    let mut world = world(Rules { durable: false, ..default_rules() }, |_, _| Outcome::Success);
    post_unsendable(&mut world, 1);
    world.run_for(SECOND);
    assert_eq!(world.counted_drops, [Dropped::NotDurable]);
    assert_eq!(world.nats.stored(), (0, 0));
}

#[test]
fn retrying_one_message_leaves_the_others_their_times() {
    for keys in [[None; 3], [Some(1), Some(2), Some(3)]] {
        let mut world = world(
            super::world::fixed_rules(),
            |_, seconds| if seconds < 5 { Outcome::Error } else { Outcome::Success },
        );
        for key in keys {
            world.post(key);
            world.run_for(SECOND);
        }
        world.run_for(SECOND * 10);

        world.retry_one(1);
        world.run_for(SECOND * 3600);
        assert_eq!((Vec::from_iter(&world.destination.delivered), world.destination.requests.len()), (vec![&1], 4));
        world.run_for(SECOND * 3600 * 6);
        assert_eq!((world.destination.delivered.len(), world.destination.requests.len()), (3, 6));
    }
}
