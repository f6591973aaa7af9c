use std::time::Duration;

use super::{Arrival, Ledger};
use crate::destination::Destination::{self, Flaky, Healthy, Ordered, Recreated, Rejecting};
use crate::destination::{Audience, Outcome};

fn second(second: u64) -> Duration {
    Duration::from_secs(second)
}

fn id(number: usize) -> String {
    format!("id-{number}")
}

/// Posts a message for this destination and the healthy one, and gets a 202.
fn accept(ledger: &mut Ledger, key: usize, destination: Destination, at: u64) -> usize {
    let number = ledger.sent(key, Audience::with([destination]), second(at));
    ledger.accepted(number, &id(number));
    number
}

fn request(ledger: &mut Ledger, destination: Destination, number: usize, outcome: Outcome, at: u64) {
    let body = ledger.body(number);
    ledger.arrived(Arrival { destination, number, id: &id(number), body: &body, outcome }, second(at));
}

fn deliver(ledger: &mut Ledger, destination: Destination, numbers: &[usize], at: u64) {
    for &number in numbers {
        request(ledger, destination, number, Outcome::Success, at);
    }
}

/// How many findings there are of loss, corruption, reordering and excess repeats.
fn findings(ledger: &Ledger) -> [usize; 4] {
    let audit = ledger.audit();
    [audit.lost.len(), audit.corrupted.len(), audit.reordered.len(), audit.excess_repeats.len()]
}

#[test]
fn an_accepted_message_is_lost_until_each_of_its_destinations_has_taken_it() {
    let mut ledger = Ledger::new(1);
    let number = accept(&mut ledger, 0, Flaky, 0);
    assert_eq!(findings(&ledger), [2, 0, 0, 0]);
    deliver(&mut ledger, Healthy, &[number], 1);
    request(&mut ledger, Flaky, number, Outcome::Offline, 1);
    request(&mut ledger, Flaky, number, Outcome::Error, 2);
    assert_eq!(findings(&ledger), [1, 0, 0, 0]);
    deliver(&mut ledger, Flaky, &[number], 3);
    assert_eq!((findings(&ledger), ledger.audit().delivered), ([0; 4], 2));
}

#[test]
fn a_message_with_no_202_may_arrive_late_or_never() {
    let mut ledger = Ledger::new(1);
    let [late, _never] = [(); 2].map(|()| ledger.sent(0, Audience::with([Ordered]), second(0)));
    let next = accept(&mut ledger, 0, Ordered, 1);
    deliver(&mut ledger, Healthy, &[next], 2);
    deliver(&mut ledger, Ordered, &[next, late], 2);
    assert_eq!(findings(&ledger), [0; 4]);
}

#[test]
fn an_excuse_covers_one_destination_of_one_message() {
    let mut ledger = Ledger::new(1);
    let [excused, owed] = [(); 2].map(|()| accept(&mut ledger, 0, Recreated, 0));
    ledger.excuse(excused, Recreated);
    assert_eq!(findings(&ledger), [3, 0, 0, 0]);
    deliver(&mut ledger, Healthy, &[excused, owed], 1);
    deliver(&mut ledger, Recreated, &[owed], 1);
    assert_eq!(findings(&ledger), [0; 4]);
}

#[test]
fn a_dead_letter_counts_only_if_it_was_rejected_and_can_be_replayed() {
    let mut ledger = Ledger::new(1);
    let [kept, vanished, never_tried] = [(); 3].map(|()| accept(&mut ledger, 0, Rejecting, 0));
    deliver(&mut ledger, Healthy, &[kept, vanished, never_tried], 1);
    request(&mut ledger, Rejecting, kept, Outcome::Error, 1);
    request(&mut ledger, Rejecting, vanished, Outcome::Error, 1);
    ledger.begin_replay();
    deliver(&mut ledger, Rejecting, &[kept, never_tried], 9);
    assert_eq!((findings(&ledger), ledger.audit().dead_letters), ([2, 0, 0, 0], 1));
}

#[test]
fn a_flipped_bit_a_short_body_and_another_messages_body_are_corruption() {
    let mut ledger = Ledger::new(1);
    let [number, other] = [(); 2].map(|()| accept(&mut ledger, 0, Healthy, 0));
    let whole = ledger.body(number);
    let mut flipped = whole.clone();
    *flipped.last_mut().unwrap() ^= 1;
    for body in [&flipped, &whole[..whole.len() - 1], &ledger.body(other)] {
        let arrival = Arrival { destination: Healthy, number, id: &id(number), body, outcome: Outcome::Offline };
        ledger.arrived(arrival, second(1));
    }
    deliver(&mut ledger, Healthy, &[number, other], 2);
    assert_eq!(findings(&ledger), [0, 3, 0, 0]);
}

#[test]
fn a_changed_id_a_wrong_destination_and_an_unknown_message_are_corruption() {
    let mut ledger = Ledger::new(1);
    let number = accept(&mut ledger, 0, Healthy, 0);
    let body = &ledger.body(number);
    let outcome = Outcome::Success;
    ledger.arrived(Arrival { destination: Healthy, number, id: "another", body, outcome }, second(1));
    deliver(&mut ledger, Flaky, &[number], 1);
    ledger.arrived(Arrival { destination: Healthy, number: 77, id: "unknown", body, outcome }, second(1));
    assert_eq!(findings(&ledger), [0, 3, 0, 0]);
}

#[test]
fn overtaking_is_reordering_within_a_key_and_not_between_keys() {
    let mut ledger = Ledger::new(1);
    let [a1, b1, a2, b2] = [0, 1, 0, 1].map(|key| accept(&mut ledger, key, Ordered, 0));
    deliver(&mut ledger, Healthy, &[b2, a2, b1, a1], 1);
    deliver(&mut ledger, Ordered, &[b1, b2], 1);
    request(&mut ledger, Ordered, a1, Outcome::Error, 1);
    deliver(&mut ledger, Ordered, &[a2, a1], 2);
    assert_eq!(findings(&ledger), [0, 0, 1, 0]);
}

#[test]
fn a_repeat_that_lands_late_is_not_reordering() {
    let mut ledger = Ledger::new(1);
    let [first, next] = [(); 2].map(|()| accept(&mut ledger, 0, Ordered, 0));
    ledger.disturbed(second(1)..second(2), 1);
    deliver(&mut ledger, Healthy, &[first, next], 1);
    deliver(&mut ledger, Ordered, &[first, next, first], 1);
    assert_eq!((findings(&ledger), ledger.audit().repeats), ([0; 4], 1));
}

#[test]
fn a_fault_excuses_no_more_repeats_than_were_in_flight() {
    let mut ledger = Ledger::new(1);
    let numbers = [(); 5].map(|()| accept(&mut ledger, 0, Healthy, 10));
    deliver(&mut ledger, Healthy, &numbers, 10);
    deliver(&mut ledger, Healthy, &numbers, 15);
    assert_eq!(findings(&ledger), [0, 0, 0, 5]);
    ledger.disturbed(second(10)..second(12), 3);
    assert_eq!(findings(&ledger), [0, 0, 0, 2]);
}

#[test]
fn a_fault_excuses_no_repeat_of_a_message_delivered_long_before_or_sent_long_after() {
    let mut ledger = Ledger::new(1);
    ledger.disturbed(second(30)..second(32), 100);
    for (sent, repeated) in [(10, 33), (60, 61)] {
        let number = accept(&mut ledger, 0, Healthy, sent);
        deliver(&mut ledger, Healthy, &[number], sent);
        deliver(&mut ledger, Healthy, &[number], repeated);
    }
    assert_eq!(findings(&ledger), [0, 0, 0, 2]);
}

#[test]
fn each_further_post_by_the_sender_excuses_one_repeat() {
    let mut ledger = Ledger::new(1);
    let number = accept(&mut ledger, 0, Healthy, 0);
    ledger.resent(number);
    deliver(&mut ledger, Healthy, &[number, number], 1);
    assert_eq!((findings(&ledger), ledger.audit().resent), ([0; 4], 1));
    deliver(&mut ledger, Healthy, &[number], 2);
    assert_eq!(findings(&ledger), [0, 0, 0, 1]);
}

#[test]
fn a_resent_copy_is_owed_beside_the_first_and_only_if_it_was_asked_for() {
    let mut ledger = Ledger::new(1);
    let [asked, unasked] = [(); 2].map(|()| accept(&mut ledger, 0, Healthy, 0));
    ledger.ask_for_resend(asked);
    assert_eq!(findings(&ledger), [3, 0, 0, 0]);
    for number in [asked, unasked] {
        let body = &ledger.body(number);
        let arrival = Arrival { destination: Healthy, number, id: &id(number), body, outcome: Outcome::Success };
        ledger.arrived_from_history(arrival, second(1));
    }
    assert_eq!(findings(&ledger), [2, 1, 0, 0]);
    deliver(&mut ledger, Healthy, &[asked, unasked], 2);
    assert_eq!(findings(&ledger), [0, 1, 0, 0]);
}

#[test]
fn a_purge_accounts_only_for_earlier_messages_that_it_has_counted() {
    let lost = |purged_at, counted| {
        let mut ledger = Ledger::new(1);
        let number = ledger.sent(0, Audience::with([Destination::Purged]), Duration::from_secs(5));
        ledger.accepted(number, "id");
        ledger.excuse(number, Destination::Healthy);
        ledger.purged_until(Duration::from_secs(purged_at));
        ledger.counted_as_purged(counted);
        ledger.audit().lost.len()
    };
    assert_eq!([lost(6, 1), lost(6, 0), lost(4, 1)], [0, 1, 1]);
}
