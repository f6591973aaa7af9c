//! One behaviour at a time, over spans that would take too long in real time.

use std::collections::HashSet;
use std::time::Duration;

use waystation_crds::resource::OfflineProbe;
use waystation_message::{AttemptLog, Queue, Timestamp};
use waystation_telemetry::metrics::Dropped;

use super::destination::answer;
use super::nats::Room;
use super::world::{World, fixed_rules};
use crate::schedule::protocol::{Attempt, Key, Outcome, Rules};
use crate::schedule::summary::{AnswerCounts, Backlog, Obstacle, Predecessor};

pub const SECOND: Duration = Duration::from_secs(1);
pub const HOUR: Duration = Duration::from_hours(1);

/// A world whose destination answers by the message's number and the seconds since the start.
pub fn world(rules: Rules, mut outcome: impl FnMut(usize, u64) -> Outcome + 'static) -> World {
    let mut world = World::new(1, rules, Box::new(|_, _| answer(Outcome::Success)));
    let start = world.now;
    world.destination.script = Box::new(move |n, now| answer(outcome(n, now.since(start).as_secs())));
    world
}

pub fn post_many(world: &mut World, count: usize, key: Option<Key>) {
    for _ in 0..count {
        world.post(key);
    }
}

fn backlog(world: &World) -> Backlog {
    world.schedule.summary().backlog.unwrap()
}

/// A world with this many messages, whose destination has just gone offline.
pub fn offline_world(rules: Rules, messages: usize) -> World {
    let mut world = world(rules, |_, _| Outcome::Offline);
    post_many(&mut world, messages, None);
    while world.schedule.is_online() {
        world.run_for(Duration::from_millis(10));
    }
    world.destination.requests.clear();
    world
}

/// The milliseconds between one request and the next.
pub fn gaps(world: &World) -> Vec<u128> {
    world.destination.requests.windows(2).map(|pair| pair[1].0.since(pair[0].0).as_millis()).collect()
}

#[test]
fn a_rejected_message_is_retried_every_six_hours_for_seven_days() {
    let mut world = world(fixed_rules(), |_, _| Outcome::Error);
    world.post(None);
    world.run_for(HOUR * (7 * 24 - 1));
    assert_eq!((world.destination.requests.len(), world.nats.dead.len()), (28, 0));
    world.run_for(HOUR * 1000);
    assert_eq!(world.nats.dead[&0].attempt_log.as_ref().unwrap().attempts, 29);
    assert_eq!(world.nats.stored(), (0, 0));
}

#[test]
fn a_new_retry_interval_applies_to_messages_that_already_wait() {
    let mut world = world(fixed_rules(), |_, second| if second < 4 { Outcome::Error } else { Outcome::Success });
    world.post(None);
    world.run_for(SECOND * 10);
    world.configure(|rules| rules.retries.error_retry = SECOND * 20);
    world.run_for(SECOND * 9);
    assert!(world.destination.delivered.is_empty());
    world.run_for(SECOND * 2);
    assert_eq!(world.destination.delivered.len(), 1);
}

#[test]
fn a_request_under_way_when_retries_are_made_due_is_due_too() {
    let mut world = world(fixed_rules(), |_, _| Outcome::Error);
    world.post(None);
    world.run_for(Duration::from_micros(50));
    world.configure(|rules| rules.retargeted.0 += 1);
    world.run_for(SECOND);
    assert_eq!((world.destination.requests.len(), world.nats.stored()), (2, (0, 1)));
}

#[test]
fn a_retry_that_was_stored_by_a_wrong_clock_keeps_to_the_schedule_of_a_right_one() {
    const EIGHT_DAYS: i64 = 8 * 24 * 3600 * 1_000_000;
    for error in [-EIGHT_DAYS, EIGHT_DAYS] {
        let mut world = world(fixed_rules(), |_, _| Outcome::Error);
        let wrong_time = Timestamp(world.now.0.saturating_add_signed(error));
        let mut envelope = world.accept(None, 1);
        envelope.attempt_log = Some(AttemptLog {
            attempts: 1,
            errors: 1,
            first_error: wrong_time,
            last_attempt: wrong_time,
            ..AttemptLog::default()
        });
        world.destination.posted[0].first_failure = Some(world.now);
        world.nats.store_retry(envelope, world.now);
        world.scan();

        world.run_for(HOUR * 5);
        assert_eq!(world.destination.requests.len(), 0);
        world.run_for(HOUR * (7 * 24 - 6));
        assert_eq!((world.destination.requests.len(), world.nats.dead.len()), (27, 0));
        world.run_for(HOUR * 8);
        assert_eq!(world.nats.dead.len(), 1);
    }
}

#[test]
fn an_offline_destination_gets_one_probe_an_interval_and_each_is_another_message() {
    let mut world = offline_world(fixed_rules(), 1000);
    world.run_for(SECOND * 5);
    for _ in 0..10 {
        world.run_for(SECOND * 60);
        world.rebuild();
    }
    // A new owner keeps to the last one's schedule.
    world.crash();
    world.run_for(SECOND * 30);
    assert_eq!((world.destination.requests.len(), world.nats.stored()), (10, (1000, 0)));
    world.destination.requests.clear();
    world.run_for(SECOND * 600);
    assert_eq!(world.destination.requests.iter().map(|(_, n)| n).collect::<HashSet<_>>().len(), 10);
}

#[test]
fn probes_take_turns_with_one_handler_and_across_rebuilds() {
    for rebuilds in [false, true] {
        let mut rules = fixed_rules();
        rules.tuning.handlers = 1;
        let mut world = offline_world(rules, 3);
        world.run_for(SECOND * 5);
        for _ in 0..6 {
            world.run_for(SECOND * 60);
            if rebuilds {
                world.rebuild();
            }
        }
        let turns = [0, 1, 2].map(|n| world.destination.requests.iter().filter(|(_, other)| *other == n).count());
        assert_eq!(turns, [2, 2, 2]);
    }
}

#[test]
fn fixed_probes_come_every_offline_retry_and_backoff_probes_wait_longer_each_time() {
    for (offline_probe, seconds) in [(OfflineProbe::Fixed, [60, 60, 60]), (OfflineProbe::Backoff, [140, 210, 280])] {
        let mut rules = fixed_rules();
        rules.tuning.offline_probe = offline_probe;
        rules.tuning.scan_interval = SECOND * 10;
        rules.tuning.ping_rate = 700;
        let mut world = offline_world(rules, 1);
        world.run_for(SECOND * 800);
        assert_eq!(gaps(&world).iter().map(|gap| gap / 1000).take(3).collect::<Vec<_>>(), seconds);
    }
}

#[test]
fn a_message_that_always_fails_cannot_keep_a_healthy_destination_offline() {
    for [poison_key, other_key] in [[None, None], [Some(1), Some(2)]] {
        let mut rules = fixed_rules();
        rules.tuning.handlers = 1;
        rules.tuning.dispatch_list_multiplier = 1;
        let mut world = world(rules, |n, _| if n == 0 { Outcome::Offline } else { Outcome::Success });
        world.post(poison_key);
        post_many(&mut world, 10, other_key);
        world.run_for(SECOND * 600);
        assert_eq!((world.destination.delivered.len(), world.nats.stored()), (10, (0, 1)));
        assert!(world.schedule.is_online());
    }
}

#[test]
fn an_outage_is_never_blamed_on_a_message() {
    let is_down = |second| (1..3).contains(&(second % 10));
    let mut world =
        world(fixed_rules(), move |_, second| if is_down(second) { Outcome::Offline } else { Outcome::Success });
    for _ in 0..2000 {
        world.post(None);
        world.run_for(SECOND / 50);
    }
    world.run_for(SECOND * 10);
    assert_eq!(world.destination.delivered.len(), 2000);
}

#[test]
fn a_retry_after_outlasts_a_handover_and_is_no_outage() {
    let mut world = world(fixed_rules(), |_, _| Outcome::Success);
    let start = world.now;
    let busy = Attempt { retry_after: Some(SECOND * 100), ..answer(Outcome::Offline) };
    world.destination.script =
        Box::new(move |_, now| if now < start + SECOND { busy.clone() } else { answer(Outcome::Success) });
    post_many(&mut world, 5, None);
    world.run_for(SECOND * 50);
    assert!(world.schedule.is_online());
    world.crash();
    world.run_for(SECOND * 49);
    assert!(world.destination.delivered.is_empty());
    world.run_for(SECOND * 2);
    assert_eq!(world.destination.delivered.len(), 5);
}

#[test]
fn an_unwanted_message_is_counted_and_uses_up_no_probe_and_no_turn_of_the_rate_limit() {
    let mut world = world(Rules { rate_limit: Some(0.1), ..fixed_rules() }, |_, _| Outcome::Offline);
    world.post(None);
    while world.schedule.is_online() {
        world.run_for(SECOND);
    }
    post_many(&mut world, 20, None);
    for posted in &mut world.destination.posted[1..] {
        posted.unwanted = true;
    }
    world.destination.requests.clear();
    world.run_for(SECOND * 125);
    assert_eq!(world.counted_drops, [Dropped::Unmatched; 20]);
    assert_eq!((world.destination.requests.len(), world.nats.stored()), (2, (1, 0)));
    assert!(!world.schedule.is_online());
    assert_eq!(world.schedule.summary().carried.circuit.probes, 2);
}

#[test]
fn a_new_owner_that_knows_nothing_of_the_last_starts_with_one_request() {
    let mut world = world(fixed_rules(), |_, _| Outcome::Success);
    post_many(&mut world, 50, None);
    world.replace_owner(Predecessor::Unknown);
    world.run_for(Duration::from_micros(50));
    assert_eq!(world.destination.requests.len(), 1);
    world.run_for(SECOND);
    assert_eq!(world.destination.delivered.len(), 50);
}

#[test]
fn a_blocked_key_holds_up_no_other_and_then_drains_in_order() {
    let mut rules = Rules { block_on_giveup: true, ..fixed_rules() };
    rules.tuning.max_queue_size = 10;
    rules.retries.error_retry = SECOND * 30;
    let mut world = world(rules, |n, second| if n == 0 && second < 20 { Outcome::Error } else { Outcome::Success });
    post_many(&mut world, 200, Some(1));
    world.post(Some(2));
    world.run_for(SECOND * 10);
    assert_eq!(world.destination.delivered.first(), Some(&200));
    assert_eq!((world.nats.stored(), world.schedule.blocked_keys()), ((0, 200), Some(1)));
    world.run_for(SECOND * 30);
    assert_eq!((world.destination.delivered.len(), world.destination.requests.len()), (201, 202));
    assert_eq!(world.schedule.blocked_keys(), Some(0));
}

#[test]
fn the_limit_that_holds_a_message_up_is_the_one_reported() {
    type Limit = fn(&mut World);
    let cases: [(Obstacle, Limit); 4] = [
        (Obstacle::RetryQueueFull, |world| world.nats.room.retry = 1),
        (Obstacle::TooManyBlockedKeys, |world| world.configure(|rules| rules.most_blocked_keys = 1)),
        (Obstacle::MessageTooLarge, |world| world.nats.max_payload = 1),
        (Obstacle::DeadLettersFull, |world| {
            world.nats.room = Room { dead: 0, ..Room::ENDLESS };
            world.configure(|rules| rules.retries.error_giveup = Duration::ZERO);
        }),
    ];
    for (obstacle, reach_limit) in cases {
        let mut world = world(fixed_rules(), |_, _| Outcome::Error);
        world.post(Some(1));
        world.run_for(SECOND);
        assert_eq!(backlog(&world).obstacle, None);
        reach_limit(&mut world);
        world.post(Some(2));
        world.run_for(SECOND * 5);
        assert_eq!(backlog(&world).obstacle, Some(obstacle));
    }
}

#[test]
fn recent_answers_outlast_a_handover_and_fall_back_to_zero() {
    let mut world = world(fixed_rules(), |n, _| if n < 3 { Outcome::Error } else { Outcome::Success });
    post_many(&mut world, 10, None);
    world.run_for(SECOND * 60);
    world.crash();
    world.run_for(SECOND * 60);
    assert_eq!(world.schedule.summary().carried.recent, AnswerCounts { answers: 10, rejections: 3 });
    world.run_for(SECOND * 200);
    assert_eq!(world.schedule.summary().carried.recent, AnswerCounts::default());
}

#[test]
fn the_next_retry_is_the_earliest_and_stays_known_through_a_scan() {
    let mut world = world(fixed_rules(), |_, _| Outcome::Error);
    let hours_to_next_retry = |world: &World| backlog(world).next_retry.map(|at| at.since(world.now).as_secs() / 3600);
    for _ in 0..2 {
        world.post(None);
        world.run_for(HOUR * 2);
    }
    world.scan();
    assert_eq!(hours_to_next_retry(&world), Some(2));
    for expected in [Some(3), None] {
        world.cancel(Queue::Retry, 0);
        world.run_for(SECOND);
        assert_eq!(hours_to_next_retry(&world), expected);
    }
}
