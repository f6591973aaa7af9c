//! When messages expire under `maxAge`.

use waystation_message::{DeadReason, Queue};
use waystation_telemetry::metrics::Dropped;

use super::nats::Room;
use super::scenarios::{HOUR, SECOND, post_many, world};
use super::world::{World, fixed_rules};
use crate::schedule::protocol::{Outcome, Rules};

fn expiring() -> Rules {
    Rules { max_age: Some(HOUR), ..fixed_rules() }
}

fn expired(world: &World) -> usize {
    world.nats.dead.values().filter(|dead| dead.dead_reason() == DeadReason::Expired).count()
}

#[test]
fn a_backlog_expires_on_time_while_the_destination_is_offline_suspended_or_rejecting() {
    for (halted, outcome) in [(false, Outcome::Offline), (true, Outcome::Success), (false, Outcome::Error)] {
        for key in [None, Some(1)] {
            let mut world = world(Rules { halted, ..expiring() }, move |_, _| outcome);
            world.checks_invariants = false;
            post_many(&mut world, 500, key);
            world.run_for(HOUR / 2);
            post_many(&mut world, 5, key);
            world.run_for(HOUR / 2 - SECOND);
            assert_eq!(expired(&world), 0);
            world.run_for(SECOND * 20);
            assert_eq!(expired(&world), 500, "{halted} {outcome:?} {key:?}");
            world.run_for(HOUR / 2);
            assert_eq!((expired(&world), world.nats.stored()), (505, (0, 0)));
        }
    }
}

#[test]
fn only_the_front_of_a_suspended_backlog_is_read() {
    let mut world = world(Rules { halted: true, ..expiring() }, |_, _| Outcome::Success);
    post_many(&mut world, 1000, None);
    world.run_for(HOUR / 2);
    assert_eq!(world.schedule.parts().0.iter().count(), 1);
}

#[test]
fn without_dead_letters_an_expired_message_is_counted() {
    let mut world = world(Rules { keep_dead_letters: false, ..expiring() }, |_, _| Outcome::Offline);
    world.post(None);
    world.run_for(HOUR * 2);
    assert_eq!((&world.counted_drops[..], world.nats.stored()), (&[Dropped::Expired][..], (0, 0)));
}

#[test]
fn while_the_dead_letters_are_full_an_expired_message_is_kept_and_holds_up_no_other() {
    let mut world = world(Rules { halted: true, ..expiring() }, |_, _| Outcome::Success);
    world.nats.room.dead = 0;
    world.post(None);
    world.run_for(HOUR * 2);
    world.configure(|rules| rules.halted = false);
    world.post(None);
    world.run_for(HOUR * 24);
    assert_eq!(
        (Vec::from_iter(&world.destination.delivered), world.nats.messages(Queue::Retry).count()),
        (vec![&1], 1)
    );
    world.nats.room = Room::ENDLESS;
    world.run_for(HOUR * 7);
    assert_eq!((expired(&world), world.destination.requests.len()), (1, 1));
}
