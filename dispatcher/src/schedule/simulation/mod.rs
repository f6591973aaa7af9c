//! The schedule on a virtual clock.

mod world;

use std::time::Duration;

use waystation_crds::config::{Retries, Tuning};
use waystation_queue::Timestamp;

use super::{Outcome, Rules};
use world::World;

const SECOND: Duration = Duration::from_secs(1);

fn defaults() -> Rules {
    Rules {
        retries: Retries::default(),
        tuning: Tuning::default(),
        rate_limit: None,
        durable: true,
        halted: false,
        block_on_giveup: false,
        one_key: false,
        keep_dead_letters: true,
        retargeted: Timestamp(0),
        largest: 1000,
    }
}

fn world(rules: Rules, mut answer: impl FnMut(usize, u64) -> Outcome + 'static) -> World {
    World::new(1, rules, Box::new(move |n, now| answer(n, now.0 / 1_000_000)))
}

fn shuffle_limits(rules: &mut Rules, random: &mut fastrand::Rng) {
    rules.tuning.handlers = random.u32(1..6);
    rules.tuning.dispatch_list_multiplier = random.u32(1..5);
    rules.tuning.max_queue_size = random.u32(1..25);
    rules.tuning.memory_queue_refresh_rate = [0, 0, 1, 7][random.usize(..4)];
    rules.rate_limit = random.bool().then(|| random.u32(20..200).into());
    rules.retries.offline_retry = Duration::from_millis(random.u64(50..2000));
    rules.retries.error_retry = Duration::from_millis(random.u64(50..1000));
    rules.retries.error_backoff = (0..random.usize(..9)).map(|_| Duration::from_millis(random.u64(50..300))).collect();
}

fn run_with_faults(seed: u64) {
    let (mut random, mut rules) = (fastrand::Rng::with_seed(seed), defaults());
    shuffle_limits(&mut rules, &mut random);
    (rules.retries.error_giveup, rules.block_on_giveup) = (Duration::from_millis(random.u64(..1500)), random.bool());
    let (keys, mut results) = ([0, 1, 3, 20][random.usize(..4)], random.fork());
    let flaky = move |n: usize, now: Timestamp| match results.u8(..10) {
        _ if now.0 / 3_000_000 % 4 == 3 || n % 53 == 52 => Outcome::Offline,
        _ if n % 17 == 16 => Outcome::Error,
        0 => Outcome::Offline,
        1 => Outcome::Error,
        _ => Outcome::Success,
    };
    let mut world = World::new(seed, rules, Box::new(flaky));
    world.loses_acknowledgements = true;
    for _ in 0..300 {
        match random.u8(..24) {
            0 | 1 => world.crash(),
            2 => world.rebuild(),
            3 => world.reopen(),
            4 => world.scan(),
            5 => world.cancel_any(),
            6 => world.configure(|rules| shuffle_limits(rules, &mut random)),
            7 => world.configure(|rules| rules.halted = random.u8(..4) == 0),
            8 => world.configure(|rules| rules.retargeted.0 += 1),
            9 => world.room = ([3, 30, usize::MAX][random.usize(..3)], [0, usize::MAX][random.usize(..2)]),
            10..16 => (0..random.usize(..6)).for_each(|_| world.post((keys > 0).then(|| random.u128(..keys)))),
            _ => {}
        }
        let longest = [2_000, 20_000, 400_000][random.usize(..3)];
        world.run_for(Duration::from_micros(random.u64(..longest)));
    }
    // Once the faults end it must finish unaided: with no scan, and no new owner.
    (world.receiver, world.room) = (Box::new(|_, _| Outcome::Success), (usize::MAX, usize::MAX));
    world.configure(|rules| rules.halted = false);
    world.loses_acknowledgements = false;
    world.reopen();
    world.run_for(SECOND * 600);
    assert_eq!((0..world.posted.len()).find(|&n| !world.is_finished(n)), None, "a message is stuck");
    world.scan();
    world.run_for(SECOND * 60);
    assert_eq!(
        (world.stored(), world.schedule.blocked_keys(), world.schedule.bytes_held() < 1 << 20),
        ((0, 0), 0, true)
    );
}

#[test]
fn random_faults_lose_nothing_keep_order_and_respect_every_limit() {
    let seeds = std::env::var("WAYSTATION_SIMULATIONS").map_or(150, |count| count.parse().unwrap());
    let failed: Vec<u64> =
        (0..seeds).filter(|&seed| std::panic::catch_unwind(|| run_with_faults(seed)).is_err()).take(5).collect();
    assert_eq!(failed, [0_u64; 0], "these seeds failed");
}

#[test]
fn a_rejected_message_is_retried_every_six_hours_for_seven_days() {
    let mut world = world(defaults(), |_, _| Outcome::Error);
    world.post(None);
    world.run_for(Duration::from_hours(7 * 24 - 1));
    assert_eq!((world.requests.len(), world.dead.len()), (28, 0));
    world.run_for(Duration::from_hours(1000));
    assert_eq!((world.dead[&0].history.as_ref().unwrap().attempts, world.stored()), (29, (0, 0)));
}

#[test]
fn a_new_retry_interval_applies_to_messages_that_already_wait() {
    let mut world = world(defaults(), |_, second| if second < 5 { Outcome::Error } else { Outcome::Success });
    world.post(None);
    world.run_for(SECOND * 10);
    world.configure(|rules| rules.retries.error_retry = SECOND * 20);
    world.run_for(SECOND * 9);
    assert!(world.delivered.is_empty());
    world.run_for(SECOND * 2);
    assert_eq!(world.delivered.len(), 1);
}

#[test]
fn an_offline_destination_gets_one_probe_an_interval_and_each_is_another_message() {
    let mut world = world(defaults(), |_, _| Outcome::Offline);
    (0..1000).for_each(|_| world.post(None));
    world.run_for(SECOND * 10);
    assert!(!world.schedule.is_online());
    world.requests.clear();
    for _ in 0..10 {
        world.run_for(SECOND * 60);
        // A new owner keeps to the last one's schedule.
        world.rebuild();
    }
    world.crash();
    world.run_for(SECOND * 30);
    assert_eq!((world.requests.len(), world.stored()), (10, (1000, 0)));
    world.requests.clear();
    world.run_for(SECOND * 600);
    assert_eq!(world.requests.iter().map(|(_, n)| n).collect::<std::collections::HashSet<_>>().len(), 10);
}

#[test]
fn a_message_that_always_fails_cannot_keep_a_healthy_destination_offline() {
    for keys in [[None, None], [Some(1), Some(2)]] {
        let mut rules = defaults();
        (rules.tuning.handlers, rules.tuning.dispatch_list_multiplier) = (1, 1);
        let mut world = world(rules, |n, _| if n == 0 { Outcome::Offline } else { Outcome::Success });
        world.post(keys[0]);
        (0..10).for_each(|_| world.post(keys[1]));
        world.run_for(SECOND * 600);
        assert_eq!((world.delivered.len(), world.stored(), world.schedule.is_online()), (10, (0, 1), true));
    }
}

#[test]
fn an_outage_is_never_blamed_on_a_message() {
    let mut world =
        world(
            defaults(),
            |_, second| if (2..4).contains(&(second % 10)) { Outcome::Offline } else { Outcome::Success },
        );
    for _ in 0..2000 {
        world.post(None);
        world.run_for(SECOND / 50);
    }
    world.run_for(SECOND * 10);
    assert_eq!(world.delivered.len(), 2000);
}

#[test]
fn a_blocked_key_holds_up_no_other_and_then_drains_in_order() {
    let mut rules = Rules { block_on_giveup: true, ..defaults() };
    (rules.tuning.max_queue_size, rules.retries.error_retry) = (10, SECOND * 30);
    let mut world = world(rules, |n, second| if n == 0 && second < 20 { Outcome::Error } else { Outcome::Success });
    (0..200).for_each(|_| world.post(Some(1)));
    world.post(Some(2));
    world.run_for(SECOND * 10);
    assert_eq!((world.delivered.first(), world.stored(), world.schedule.blocked_keys()), (Some(&200), (0, 200), 1));
    world.run_for(SECOND * 30);
    assert_eq!((world.delivered.len(), world.requests.len(), world.schedule.blocked_keys()), (201, 202, 0));
}

#[test]
fn probes_take_turns_with_one_handler_and_across_rebuilds() {
    for rebuilds in [false, true] {
        let mut rules = defaults();
        rules.tuning.handlers = 1;
        let mut world = world(rules, |_, _| Outcome::Offline);
        (0..3).for_each(|_| world.post(None));
        world.run_for(SECOND * 10);
        world.requests.clear();
        for _ in 0..6 {
            world.run_for(SECOND * 60);
            if rebuilds {
                world.rebuild();
            }
        }
        let turns = [0, 1, 2].map(|n| world.requests.iter().filter(|(_, other)| *other == n).count());
        assert_eq!(turns, [2, 2, 2]);
    }
}

#[test]
fn a_request_under_way_when_retries_are_made_due_is_due_too() {
    let mut world = world(defaults(), |_, _| Outcome::Error);
    world.post(None);
    world.run_for(Duration::from_micros(50));
    world.configure(|rules| rules.retargeted.0 += 1);
    world.run_for(SECOND);
    assert_eq!((world.requests.len(), world.stored()), (2, (0, 1)));
}
