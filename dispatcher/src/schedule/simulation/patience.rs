//! Destinations that come and go, limit their rate, or fail by chance: how much they get, and at what cost.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use waystation_message::{AttemptLog, Timestamp};

use super::destination::{Script, answer};
use super::scenarios::{HOUR, SECOND, gaps, offline_world, post_many, world};
use super::world::{World, default_rules};
use crate::schedule::protocol::{Attempt, Outcome, Rules};

const MILLISECOND: Duration = Duration::from_millis(1);
/// The two ways to answer 429: with no `Retry-After`, and with one.
const BOTH_WAYS: [Option<Duration>; 2] = [None, Some(SECOND)];

fn busy(status: u16, retry_after: Option<Duration>) -> Attempt {
    Attempt { status: Some(status), retry_after, ..answer(Outcome::Offline) }
}

/// A token bucket that answers 429 when it is empty. Its rate can be changed.
fn limited(rate: &Rc<Cell<f64>>, burst: f64, retry_after: Option<Duration>) -> Script {
    let rate = rate.clone();
    let mut tokens = burst;
    let mut filled_at = Timestamp(0);
    Box::new(move |_, now| {
        tokens = burst.min(tokens + now.since(filled_at).as_secs_f64() * rate.get());
        filled_at = now;
        if tokens < 1.0 {
            return busy(429, retry_after);
        }
        tokens -= 1.0;
        answer(Outcome::Success)
    })
}

/// A destination that gives this answer to a share of its requests, whatever their rate.
fn by_chance(share: f64, failure: Attempt) -> Script {
    let mut random = Rng::with_seed(1);
    Box::new(move |_, _| if random.f64() < share { failure.clone() } else { answer(Outcome::Success) })
}

/// What a destination got in a span.
#[derive(Debug)]
struct Got {
    per_second: f64,
    requests_each: f64,
}

/// Runs a world whose queue is never empty.
fn run_with_backlog(world: &mut World, seconds: u32) -> Got {
    world.checks_invariants = false;
    let delivered_before = world.destination.delivered.len();
    let requests_before = world.destination.requests.len();
    for _ in 0..seconds * 10 {
        post_many(world, 500_usize.saturating_sub(world.nats.stored().0), None);
        world.run_for(SECOND / 10);
    }
    let delivered = (world.destination.delivered.len() - delivered_before) as f64;
    let requests = (world.destination.requests.len() - requests_before) as f64;
    Got { per_second: delivered / f64::from(seconds), requests_each: requests / delivered }
}

#[test]
fn by_default_a_rejected_message_is_retried_early_and_then_every_six_hours_for_seven_days() {
    let mut world = world(default_rules(), |_, _| Outcome::Error);
    world.post(None);
    world.run_for(HOUR * 7 * 24);
    let seconds: Vec<u128> = gaps(&world).iter().map(|gap| gap / 1000).collect();
    assert_eq!(seconds[..6], [5, 60, 600, 3600, 21_600, 21_600]);
    assert!(world.nats.dead.is_empty());
    world.run_for(HOUR * 6);
    assert_eq!((world.nats.dead.len(), world.nats.stored()), (1, (0, 0)));
}

#[test]
fn retries_that_the_first_release_left_waiting_join_the_backoff_by_their_number_of_errors() {
    let mut world = world(default_rules(), |_, _| Outcome::Success);
    for errors in [20, 5, 4, 3, 2, 1] {
        let mut envelope = world.accept(None, 1);
        let now = world.now;
        envelope.attempt_log =
            Some(AttemptLog { attempts: errors, errors, first_error: now, last_attempt: now, ..AttemptLog::default() });
        world.nats.store_retry(envelope, now);
    }
    let stored_at = world.now;
    world.run_for(SECOND * 100);
    world.crash();
    world.run_for(HOUR * 7);
    let waited: Vec<u64> = world.destination.requests.iter().map(|(at, _)| at.since(stored_at).as_secs()).collect();
    assert_eq!(waited, [100, 100, 600, 3600, 21_600, 21_600]);
}

#[test]
fn by_default_probes_start_a_second_apart_and_slow_down_to_one_a_minute_across_handovers() {
    let mut world = offline_world(default_rules(), 1);
    for _ in 0..10 {
        world.run_for(MILLISECOND * 25_500);
        world.crash();
    }
    let seconds: Vec<u128> = gaps(&world).iter().map(|gap| (gap + 500) / 1000).collect();
    assert_eq!(seconds, [2, 4, 8, 16, 32, 60, 60, 60]);
}

#[test]
fn a_destination_that_is_up_for_eight_seconds_and_down_for_seven_gets_most_of_what_it_could_take() {
    let rules = Rules { rate_limit: Some(50.0), ..default_rules() };
    let mut world = world(rules, |_, second| if second % 15 < 8 { Outcome::Success } else { Outcome::Offline });
    let got = run_with_backlog(&mut world, 90);
    assert!(got.per_second > 0.75 * 50.0 * 8.0 / 15.0, "{got:?}");
}

#[test]
fn a_destination_that_takes_a_hundred_a_second_gets_most_of_that_with_few_refusals() {
    for retry_after in BOTH_WAYS {
        for (seed, latency) in [0, 0, 20, 100].into_iter().enumerate() {
            let script = limited(&Rc::new(Cell::new(100.0)), 20.0, retry_after);
            let mut world = World::new(seed as u64, default_rules(), script);
            world.latency = MILLISECOND * latency;
            let first = run_with_backlog(&mut world, 10);
            let later = run_with_backlog(&mut world, 30);
            let case = format!("{retry_after:?}, {latency} ms: {first:?}, then {later:?}");
            assert!(first.per_second >= 60.0 && first.requests_each < 1.5, "{case}");
            assert!(later.per_second >= 75.0 && later.requests_each < 1.1, "{case}");
            assert_eq!(world.schedule.summary().carried.recent.rejections, 0, "{case}");
        }
    }
}

#[test]
fn other_limits_are_found_too() {
    for retry_after in BOTH_WAYS {
        for (rate, burst) in [(1.0, 1.0), (5.0, 50.0), (20.0, 2.0), (50.0, 500.0), (400.0, 20.0)] {
            let mut world = World::new(1, default_rules(), limited(&Rc::new(Cell::new(rate)), burst, retry_after));
            run_with_backlog(&mut world, 10);
            let got = run_with_backlog(&mut world, if rate < 100.0 { 60 } else { 15 });
            let case = format!("{retry_after:?}, {rate} with a burst of {burst}: {got:?}");
            assert!(got.per_second >= 0.6 * rate && got.requests_each < 1.5, "{case}");
        }
    }
}

#[test]
fn a_limit_for_each_second_on_the_clock_is_found() {
    for retry_after in BOTH_WAYS {
        let mut second = 0;
        let mut count = 0;
        let script = move |_, now: Timestamp| {
            count = if now.0 / 1_000_000 == second { count + 1 } else { 1 };
            second = now.0 / 1_000_000;
            if count > 100 { busy(429, retry_after) } else { answer(Outcome::Success) }
        };
        let got = run_with_backlog(&mut World::new(1, default_rules(), Box::new(script)), 40);
        assert!(got.per_second >= 60.0 && got.requests_each < 1.5, "{retry_after:?}: {got:?}");
    }
}

#[test]
fn the_pace_follows_a_limit_down_and_up_and_stays_under_the_rate_limit() {
    for retry_after in BOTH_WAYS {
        let rate = Rc::new(Cell::new(100.0));
        let rules = Rules { rate_limit: Some(200.0), ..default_rules() };
        let mut world = World::new(1, rules, limited(&rate, 20.0, retry_after));
        run_with_backlog(&mut world, 10);

        rate.set(10.0);
        run_with_backlog(&mut world, 10);
        let lowered = run_with_backlog(&mut world, 30);
        assert!(lowered.per_second >= 7.0 && lowered.requests_each < 1.5, "{retry_after:?}: {lowered:?}");

        rate.set(1e6);
        let at_first = run_with_backlog(&mut world, 1);
        assert!(at_first.per_second < 40.0, "{retry_after:?}: {at_first:?}");
        run_with_backlog(&mut world, 25);
        let lifted = run_with_backlog(&mut world, 2);
        assert!(lifted.per_second >= 195.0, "{retry_after:?}: {lifted:?}");
    }
}

/// The rate at which a destination with 50 ms answers is served.
fn rate_with(script: Script) -> f64 {
    let mut world = World::new(1, default_rules(), script);
    world.latency = MILLISECOND * 50;
    world.delays_refusals = true;
    run_with_backlog(&mut world, 20).per_second
}

#[test]
fn random_503s_are_not_paced() {
    let possible = rate_with(by_chance(0.0, busy(503, None)));
    let with_503s = rate_with(by_chance(0.3, busy(503, None)));
    assert!(with_503s >= 0.65 * possible, "{with_503s} of {possible}");
    // An attempt with no answer at all has never been paced.
    assert_eq!(with_503s, rate_with(by_chance(0.3, answer(Outcome::Offline))));
}

#[test]
fn random_429s_do_not_bring_a_destination_to_a_crawl() {
    for share in [0.02, 0.3] {
        let unpaced = rate_with(by_chance(share, busy(503, None)));
        let paced = rate_with(by_chance(share, busy(429, None)));
        assert!(paced >= 0.5 * unpaced, "{share}: {paced} of {unpaced}");
    }
}

#[test]
fn one_message_that_always_gets_a_429_does_not_starve_the_others() {
    for retry_after in BOTH_WAYS {
        let refusing_first = |status| -> Script {
            Box::new(move |n, _| if n == 0 { busy(status, retry_after) } else { answer(Outcome::Success) })
        };
        let unpaced = rate_with(refusing_first(503));
        let paced = rate_with(refusing_first(429));
        assert!(paced >= 0.5 * unpaced, "{retry_after:?}: {paced} of {unpaced}");
    }
}

#[test]
fn a_destination_that_answers_only_429_is_offline_and_comes_back_at_full_speed() {
    let rate = Rc::new(Cell::new(10.0));
    let mut world = World::new(1, default_rules(), limited(&rate, 20.0, None));
    run_with_backlog(&mut world, 5);
    rate.set(0.0);
    run_with_backlog(&mut world, 7);
    assert!(!world.schedule.is_online());

    rate.set(1e6);
    world.run_for(SECOND * 3);
    assert_eq!(world.nats.stored(), (0, 0));
}

#[test]
fn copies_that_get_one_attempt_are_not_paced() {
    let rules = Rules { durable: false, ..default_rules() };
    let mut world = World::new(1, rules, limited(&Rc::new(Cell::new(10.0)), 20.0, Some(SECOND)));
    post_many(&mut world, 500, None);
    world.run_for(SECOND);
    assert_eq!((world.destination.requests.len(), world.nats.stored()), (500, (0, 0)));
}
