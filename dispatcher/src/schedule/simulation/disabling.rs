//! When a destination is disabled, and what ends that.

use waystation_message::Timestamp;

use super::destination::answer;
use super::scenarios::{HOUR, SECOND, post_many, world};
use super::world::{World, fixed_rules};
use crate::schedule::protocol::{Attempt, BatchRules, Outcome, Rules};

fn after_a_day() -> Rules {
    Rules { addressed: Some(Timestamp(1)), disable_after: Some(HOUR * 24), ..fixed_rules() }
}

fn answer_with(world: &mut World, attempt: Attempt) {
    world.destination.script = Box::new(move |_, _| attempt.clone());
}

fn kept(world: &World) -> usize {
    let (queued, retrying) = world.nats.stored();
    queued + retrying
}

#[test]
fn a_day_of_failures_disables_across_owners_and_keeps_every_message() {
    let batch = BatchRules { max_messages: 10, max_bytes: 1 << 16, max_wait: SECOND, is_itemized: false };
    for outcome in [Outcome::Offline, Outcome::Error] {
        for (key, batch) in [(None, None), (Some(1), None), (None, Some(batch))] {
            let mut world = world(Rules { batch, ..after_a_day() }, move |_, _| outcome);
            world.destination.allows_repeats = true;
            post_many(&mut world, 5, key);
            world.run_for(HOUR * 12 + SECOND * 30);
            world.crash();
            world.run_for(HOUR * 11);
            assert!(!world.schedule.is_disabled(), "{outcome:?} {key:?}");
            world.run_for(HOUR * 8);
            assert!(world.schedule.is_disabled(), "{outcome:?} {key:?}");

            let requests = world.destination.requests.len();
            world.crash();
            world.configure(|rules| rules.retargeted.0 += 1);
            world.run_for(HOUR * 24 * 10);
            assert_eq!((world.destination.requests.len(), kept(&world)), (requests, 5));

            answer_with(&mut world, answer(Outcome::Success));
            world.schedule.enable(world.now);
            world.configure(|_| {});
            world.run_for(SECOND * 30);
            assert_eq!(world.destination.delivered.len(), 5);
        }
    }
}

#[test]
fn time_in_which_nothing_is_tried_does_not_count() {
    let mut idle = world(after_a_day(), |_, _| Outcome::Final);
    for _ in 0..3 {
        idle.post(None);
        idle.run_for(HOUR * 48);
    }
    assert!(!idle.schedule.is_disabled());

    let mut suspended = world(after_a_day(), |_, _| Outcome::Offline);
    suspended.post(None);
    suspended.run_for(HOUR);
    suspended.configure(|rules| rules.halted = true);
    suspended.run_for(HOUR * 48);
    suspended.configure(|rules| rules.halted = false);
    suspended.run_for(HOUR * 22);
    assert!(!suspended.schedule.is_disabled());
}

#[test]
fn idle_time_from_before_disable_after_was_set_does_not_count() {
    let mut world = world(Rules { disable_after: None, ..after_a_day() }, |_, _| Outcome::Final);
    world.post(None);
    world.run_for(HOUR * 48);
    world.configure(|rules| rules.disable_after = Some(HOUR * 24));
    world.post(None);
    world.run_for(HOUR);
    assert!(!world.schedule.is_disabled());
}

#[test]
fn a_late_answer_from_the_former_url_does_not_disable_the_new_one() {
    let mut world = world(after_a_day(), |_, _| Outcome::Success);
    world.latency = SECOND * 5;
    world.delays_refusals = true;
    answer_with(&mut world, Attempt { status: Some(410), disables: true, ..answer(Outcome::Offline) });
    world.post(None);
    world.run_for(SECOND * 2);
    assert_eq!((world.destination.requests.len(), world.schedule.is_disabled()), (1, false));

    answer_with(&mut world, answer(Outcome::Success));
    world.configure(|rules| rules.addressed = Some(Timestamp(2)));
    world.run_for(HOUR);

    assert_eq!((world.schedule.is_disabled(), world.destination.delivered.len()), (false, 1));
}

#[test]
fn one_success_starts_the_count_again() {
    let mut world = world(after_a_day(), |message, _| if message == 0 { Outcome::Error } else { Outcome::Success });
    for _ in 0..5 {
        world.post(None);
        world.run_for(HOUR * 20);
    }
    assert!(!world.schedule.is_disabled());
}

#[test]
fn a_disabling_status_acts_at_once_until_the_url_or_the_spec_changes() {
    for addressed in [Some(Timestamp(2)), None] {
        let mut world = world(Rules { disable_after: None, ..after_a_day() }, |_, _| Outcome::Success);
        answer_with(&mut world, Attempt { status: Some(410), disables: true, ..answer(Outcome::Offline) });
        world.post(None);
        world.run_for(HOUR);
        assert_eq!((world.destination.requests.len(), kept(&world)), (1, 1));
        assert_eq!(world.schedule.summary().carried.failing.disabled.unwrap().status, Some(410));

        answer_with(&mut world, answer(Outcome::Success));
        world.configure(|rules| rules.addressed = addressed);
        world.run_for(SECOND);
        assert_eq!(world.destination.delivered.len(), 1);
    }
}

#[test]
fn what_was_missed_counts_from_the_first_disabling_since_a_success() {
    let mut world = world(Rules { disable_after: None, ..after_a_day() }, |_, _| Outcome::Success);
    answer_with(&mut world, Attempt { status: Some(410), disables: true, ..answer(Outcome::Offline) });
    world.post(None);
    world.run_for(HOUR);
    let first = world.schedule.summary().carried.failing.disabled.unwrap().at;

    world.schedule.enable(world.now);
    world.configure(|_| {});
    world.run_for(HOUR);
    let failing = world.schedule.summary().carried.failing;
    assert!(failing.disabled.unwrap().at > first);
    assert_eq!(failing.first_disabled, Some(first));

    answer_with(&mut world, answer(Outcome::Success));
    world.schedule.enable(world.now);
    world.configure(|_| {});
    world.run_for(HOUR);
    assert_eq!(world.schedule.summary().carried.failing.first_disabled, None);
}

#[test]
fn a_destination_that_does_not_ask_for_it_is_never_disabled() {
    let mut world = world(fixed_rules(), |_, _| Outcome::Offline);
    world.post(None);
    world.run_for(HOUR * 24 * 10);
    assert!(!world.schedule.is_disabled());
}
