//! Making one message's story of its entries. Nothing here does I/O.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use waystation_message::{CopyState, DeadReason, ENDPOINT, Queue, StoryKey, Timestamp};
use waystation_telemetry::metrics::Dropped;

use crate::entry::{Arrival, AttemptResult, BodyPlace, Entry, Fact, Placement, Reception, Routing, Step, UserAction};
use crate::evidence::{Evidence, Fate, folded};
use crate::raw_story::RawStory;

/// How far the operator's reading of NATS's clock can be ahead of a dispatcher's.
const CLOCK_MARGIN: Duration = Duration::from_millis(100);

/// All that history knows of one message.
#[derive(Debug, Default)]
pub struct Story<'a> {
    /// The message, and the time of `arrival`.
    pub key: StoryKey,
    /// Its first arrival that was no duplicate, or else its first. It is missing if it was not recorded, or has expired.
    pub arrival: Option<Arrival<'a>>,
    /// The times of its other arrivals.
    pub repeats: Vec<Timestamp>,
    /// The first arrival whose headers and body were kept, and where those are.
    pub body: Option<(StoryKey, BodyPlace)>,
    /// When it was released, if it was held.
    pub released: Option<Timestamp>,
    /// Its stay in the endpoint queue, if it was held and the end of its release is not on record.
    pub hold: Option<Delivery<'a>>,
    /// Something shows that its release has begun, or that it has copies which were not resent.
    pub was_routed: bool,
    /// It was too long, and some of its older entries are left out.
    pub is_shortened: bool,
    /// It went to none of the destinations that the reader is limited to, so nothing of it may be shown.
    pub is_hidden: bool,
    /// Its copy for each destination that it was routed or resent to.
    pub deliveries: Vec<Delivery<'a>>,
    /// The destinations that got no copy, because they had had its idempotency key.
    pub duplicates: Vec<&'a str>,
    /// The destinations that got no copy because their filters failed, and the errors.
    pub failures: Vec<(&'a str, &'a str)>,
}

/// What became of a message at one destination.
#[derive(Debug)]
pub struct Delivery<'a> {
    /// The destination's id.
    pub destination: &'a str,
    /// Where the copy is.
    pub state: CopyState,
    /// Why it is dead or dropped.
    pub reason: Option<&'a str>,
    /// What has happened to it, in order.
    pub steps: Vec<(Timestamp, Step<'a>)>,
    /// Some attempt was a success, whatever has been resent since.
    pub was_delivered: bool,
    /// The queue that it was last known to enter and when, unless it has left them all.
    pub(crate) place: Option<(Queue, Timestamp)>,
    /// When someone asked for an action on it, which action, and who.
    requests: Vec<(Timestamp, UserAction, Cow<'a, str>)>,
}

/// A change of a copy. A new copy has no entry of its own, since its message's arrival or release lists it.
enum Change<'a> {
    Queued,
    /// A new copy was dropped, for this reason.
    NotQueued(&'a str),
    Step(Step<'a>),
}

impl RawStory {
    /// The story as the entries alone tell it. [`super::Reader::story`] also checks it against the queues.
    pub fn read(&self) -> Story<'_> {
        let entries = self.entries();
        let key = entries.first().map(|entry| entry.key).unwrap_or_default();
        let mut story = Story { key, is_shortened: self.is_shortened, ..Story::default() };
        let mut changes = Vec::new();
        let mut requests = Vec::new();
        for Entry { key, fact } in entries {
            match fact {
                Fact::Arrived(arrival) => {
                    story.add_routing(key, key.accepted, &arrival.routing, &mut changes);
                    story.add_arrival(key, arrival);
                }
                Fact::Released(at, routing) => {
                    story.add_routing(key, at, &routing, &mut changes);
                    story.released = story.released.max(Some(at));
                }
                Fact::Copy { destination, at, step } => changes.push((at, key, destination, Change::Step(step))),
                Fact::PartlyReleased(at, routing) => story.add_routing(key, at, &routing, &mut changes),
                Fact::Asked { destination, at, action, user } => requests.push((destination, at, action, user)),
                Fact::Purged { .. } => {}
            }
        }
        changes.sort_by_key(|(at, _, _, change)| (*at, change.rank()));
        story.apply(changes);
        for (destination, at, action, user) in requests {
            let is_its = |delivery: &&mut Delivery<'_>| folded(delivery.destination) == folded(destination);
            if let Some(delivery) = story.deliveries.iter_mut().find(is_its) {
                delivery.requests.push((at, action, user.into()));
            }
        }
        story
    }
}

impl Change<'_> {
    /// The order of the changes that have the same time.
    fn rank(&self) -> u8 {
        match self {
            Self::Queued | Self::Step(Step::Replayed | Step::Resent { .. }) => 0,
            Self::Step(Step::Attempted(_)) => 1,
            Self::NotQueued(_) | Self::Step(_) => 2,
        }
    }
}

type Changes<'a> = Vec<(Timestamp, StoryKey, &'a str, Change<'a>)>;

impl<'a> Story<'a> {
    fn add_arrival(&mut self, key: StoryKey, arrival: Arrival<'a>) {
        self.body = self.body.or(arrival.body.map(|place| (key, place)));
        let is_duplicate = |arrival: &Arrival<'_>| arrival.reception == Reception::Duplicate;
        match &self.arrival {
            // A body that was written twice gives one arrival two entries.
            Some(_) if key == self.key || self.repeats.contains(&key.accepted) => return,
            Some(first) if !is_duplicate(first) || is_duplicate(&arrival) => return self.repeats.push(key.accepted),
            Some(_) => self.repeats.insert(0, self.key.accepted),
            None => {}
        }
        self.key = key;
        self.arrival = Some(arrival);
    }

    fn add_routing(&mut self, key: StoryKey, at: Timestamp, routing: &Routing<'a>, changes: &mut Changes<'a>) {
        self.failures.extend(&routing.failures);
        for &(destination, placement) in &routing.copies {
            match placement {
                Placement::Queued => changes.push((at, key, destination, Change::Queued)),
                Placement::Dropped(reason) => changes.push((at, key, destination, Change::NotQueued(reason))),
                Placement::Duplicate => self.duplicates.push(destination),
            }
        }
    }

    fn apply(&mut self, changes: Changes<'a>) {
        let mut deliveries = BTreeMap::new();
        self.was_routed = self.released.is_some();
        for (at, key, destination, change) in changes {
            let is_new = !deliveries.contains_key(&folded(destination));
            self.was_routed |= is_new && !matches!(change, Change::Step(Step::Resent { .. }));
            let (delivery, last_key) =
                deliveries.entry(folded(destination)).or_insert_with(|| (Delivery::queued(destination, at), key));
            match change {
                // By the clocks of two pods, a copy can seem to be delivered, or to move on, before it is queued.
                Change::Queued if delivery.state == CopyState::Delivered && *last_key == key => {}
                Change::Queued if *last_key == key && delivery.has_just_moved(at) => {}
                Change::Queued => delivery.enter(CopyState::Queued, Queue::Queue, at),
                // The copy of an earlier arrival is still there.
                Change::NotQueued(_) if !is_new && delivery.place.is_some() => {}
                Change::NotQueued(reason) => delivery.take(at, Step::Dropped(reason)),
                Change::Step(step) => delivery.take(at, step),
            }
            *last_key = key;
        }
        self.duplicates.sort_unstable();
        self.duplicates.dedup();
        self.duplicates.retain(|id| !deliveries.contains_key(&folded(id)));
        self.failures.sort_unstable();
        self.failures.dedup_by_key(|(id, _)| *id);
        self.deliveries = deliveries.into_values().map(|(delivery, _)| delivery).collect();
        let was_held = self.arrival.as_ref().is_some_and(|arrival| arrival.reception == Reception::Held);
        self.hold = (was_held && self.released.is_none()).then(|| Delivery::queued(ENDPOINT, self.key.accepted));
    }

    /// Its copy for the destination with this id, in any letter case.
    pub fn delivery_to(&self, destination: &str) -> Option<&Delivery<'a>> {
        let wanted = folded(destination);
        self.deliveries.iter().find(|delivery| folded(delivery.destination) == wanted)
    }

    /// The state of its copy for a destination. After a release that was not recorded, it may have had one for any.
    pub fn state_at(&self, destination: &str) -> Option<CopyState> {
        let unrecorded = || self.hold.as_ref().map(|hold| hold.state).filter(|&state| state == CopyState::Unknown);
        self.delivery_to(destination).map(|copy| copy.state).or_else(unrecorded)
    }

    /// Whether the destination with this id matched it, and had had its idempotency key.
    pub fn is_duplicate_at(&self, destination: &str) -> bool {
        self.duplicates.iter().any(|id| folded(id) == folded(destination))
    }

    /// The destination of each copy that was last known to be in some queue, that queue, and when it entered.
    pub(crate) fn stored_copies(&self) -> impl Iterator<Item = (&'a str, Queue, Timestamp)> {
        let copies = self.deliveries.iter().chain(&self.hold);
        copies.filter_map(|copy| copy.place.map(|(queue, entered)| (copy.destination, queue, entered)))
    }

    /// Forgets every destination whose folded id is not one of these.
    pub(crate) fn keep_only(&mut self, ids: &HashSet<String>) {
        let is_kept = |id: &str| ids.contains(&*folded(id));
        self.deliveries.retain(|delivery| is_kept(delivery.destination));
        self.duplicates.retain(|id| is_kept(id));
        self.failures.retain(|(id, _)| is_kept(id));
        self.hold = None;
        self.is_hidden = self.deliveries.is_empty() && self.duplicates.is_empty();
    }

    /// Corrects the copies that are no longer where their entries left them.
    pub(crate) fn check_against(&mut self, evidence: &Evidence) {
        for delivery in self.deliveries.iter_mut().chain(&mut self.hold) {
            match evidence.fate_of(delivery.destination, delivery.place) {
                Fate::MayBeThere => {}
                Fate::Purged(at) => {
                    delivery.take(at, Step::Dropped(Dropped::Purged.label()));
                    let user = evidence.purger(delivery.destination, at);
                    delivery.requests.extend(user.map(|user| (at, UserAction::Purge, user.clone().into())));
                }
                Fate::Gone => delivery.leave(CopyState::Unknown, None),
            }
        }
    }
}

impl<'a> Delivery<'a> {
    fn queued(destination: &'a str, at: Timestamp) -> Self {
        Self {
            destination,
            state: CopyState::Queued,
            reason: None,
            steps: Vec::new(),
            was_delivered: false,
            place: Some((Queue::Queue, at)),
            requests: Vec::new(),
        }
    }

    /// Who asked for the step that was taken at this time, if someone did.
    pub fn user_behind(&self, at: Timestamp, step: Step<'_>) -> Option<&str> {
        let action = match step {
            Step::Replayed => UserAction::Replay,
            Step::Resent { .. } => UserAction::Resend,
            Step::Dead(reason) | Step::Dropped(reason) if reason == DeadReason::Cancelled.label() => UserAction::Cancel,
            Step::Dropped(reason) if reason == Dropped::Purged.label() => UserAction::Purge,
            _ => return None,
        };
        let earlier = self.requests.iter().filter(|(asked, other, _)| *other == action && *asked <= at + CLOCK_MARGIN);
        earlier.min_by_key(|(asked, ..)| asked.0.abs_diff(at.0)).map(|(.., user)| &**user)
    }

    /// Whether its last step took it out of the queue, so shortly before `at` that the clocks may differ by that much.
    fn has_just_moved(&self, at: Timestamp) -> bool {
        self.steps
            .last()
            .is_some_and(|(taken, step)| !matches!(step, Step::Attempted(_)) && at <= *taken + CLOCK_MARGIN)
    }

    fn enter(&mut self, state: CopyState, queue: Queue, at: Timestamp) {
        self.state = state;
        self.reason = None;
        self.place = Some((queue, at));
    }

    fn leave(&mut self, state: CopyState, reason: Option<&'a str>) {
        self.state = state;
        self.reason = reason;
        self.place = None;
    }

    fn take(&mut self, at: Timestamp, step: Step<'a>) {
        self.steps.push((at, step));
        match step {
            Step::Attempted(attempt) if attempt.result == AttemptResult::Success => {
                self.was_delivered = true;
                self.leave(CopyState::Delivered, None);
            }
            Step::Replayed | Step::Resent { .. } => self.enter(CopyState::Queued, Queue::Queue, at),
            // A crash can repeat a copy. What becomes of the repeat does not undo the delivery.
            _ if self.state == CopyState::Delivered => {}
            Step::Attempted(attempt) if attempt.result == AttemptResult::Error && self.state == CopyState::Queued => {
                self.state = CopyState::Retrying;
            }
            Step::Attempted(_) => {}
            Step::Rescheduled => self.enter(CopyState::Retrying, Queue::Retry, at),
            Step::Parked => self.enter(CopyState::Queued, Queue::Retry, at),
            Step::Dead(reason) => {
                self.enter(CopyState::Dead, Queue::Dead, at);
                self.reason = Some(reason);
            }
            Step::Dropped(reason) => self.leave(CopyState::Dropped, Some(reason)),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::entry::Attempt;

    const SECOND: u64 = 1_000_000;

    fn attempt(result: AttemptResult) -> Step<'static> {
        Step::Attempted(Attempt { result, status: None, millis: 0, excerpt: "", earlier: 0, earlier_millis: 0 })
    }

    /// The entries of a message that was queued for `billing`, and took one of these steps each second.
    fn entries_of(steps: &[Step<'static>]) -> Vec<Entry<'static>> {
        let routing = Routing { copies: vec![("billing", Placement::Queued)], ..Routing::default() };
        let mut facts = vec![Fact::Arrived(Arrival { routing, ..Arrival::default() })];
        for (second, &step) in (1..).zip(steps) {
            facts.push(Fact::Copy { destination: "Billing", at: Timestamp(second * SECOND), step });
        }
        facts.into_iter().map(|fact| Entry { key: StoryKey::default(), fact }).collect()
    }

    fn raw(entries: &[Entry<'_>]) -> RawStory {
        RawStory::of(entries)
    }

    fn state(steps: &[Step<'static>], evidence: &Evidence) -> CopyState {
        let raw = raw(&entries_of(steps));
        let mut story = raw.read();
        story.check_against(evidence);
        assert_eq!(story.deliveries.len(), 1);
        story.deliveries[0].state
    }

    #[test]
    fn the_steps_decide_the_state() {
        let [success, offline, error] =
            [AttemptResult::Success, AttemptResult::Offline, AttemptResult::Error].map(attempt);
        let resent = Step::Resent { run: Timestamp(0), new_id: None };
        let cases: [(&[Step<'static>], CopyState); 8] = [
            (&[offline], CopyState::Queued),
            (&[error, Step::Rescheduled, offline], CopyState::Retrying),
            (&[error, Step::Dead("gave_up")], CopyState::Dead),
            (&[Step::Dead("cancelled"), Step::Replayed], CopyState::Queued),
            (&[offline, Step::Dropped("not_durable")], CopyState::Dropped),
            (&[success, error, Step::Rescheduled], CopyState::Delivered),
            (&[success, resent], CopyState::Queued),
            (&[Step::Parked, success], CopyState::Delivered),
        ];
        for (steps, expected) in cases {
            assert_eq!(state(steps, &Evidence::default()), expected, "{steps:?}");
        }
    }

    #[test]
    fn a_copy_that_has_left_its_queue_unrecorded_is_unknown() {
        let mut evidence = Evidence::default();
        evidence.add_front("billing", Queue::Queue, Timestamp(60 * SECOND));
        evidence.add_front("billing", Queue::Retry, Timestamp(SECOND));
        assert_eq!(state(&[], &evidence), CopyState::Unknown);
        assert_eq!(state(&[Step::Parked], &evidence), CopyState::Queued);
        for again in [Step::Replayed, Step::Resent { run: Timestamp(0), new_id: None }] {
            assert_eq!(state(&[attempt(AttemptResult::Success), again], &evidence), CopyState::Unknown);
        }
        assert_eq!(state(&[Step::Dead("gave_up")], &evidence), CopyState::Dead);
    }

    #[test]
    fn a_purge_drops_only_what_was_in_that_queue_at_the_time() {
        let mut evidence = Evidence::default();
        evidence.add_purge("BILLING", Queue::Retry, Timestamp(SECOND), Timestamp(SECOND + 1));
        assert_eq!(state(&[Step::Rescheduled], &evidence), CopyState::Dropped);
        assert_eq!(state(&[Step::Rescheduled, Step::Rescheduled], &evidence), CopyState::Retrying);
        assert_eq!(state(&[], &evidence), CopyState::Queued);
    }

    #[test]
    fn a_purge_does_not_explain_a_copy_that_had_left_before_it() {
        let mut evidence = Evidence::default();
        evidence.add_purge("billing", Queue::Queue, Timestamp(50 * SECOND), Timestamp(60 * SECOND));
        evidence.add_front("billing", Queue::Queue, Timestamp(70 * SECOND));
        assert_eq!(state(&[], &evidence), CopyState::Unknown);
    }

    #[test]
    fn a_step_counts_even_if_its_clock_is_behind_that_of_ingest() {
        for (step, state) in [
            (attempt(AttemptResult::Success), CopyState::Delivered),
            (Step::Dropped("not_durable"), CopyState::Dropped),
            (Step::Dead("rejected"), CopyState::Dead),
        ] {
            let mut entries = entries_of(&[step]);
            for entry in &mut entries {
                entry.key.accepted = Timestamp(SECOND + 1);
            }
            assert_eq!(raw(&entries).read().state_at("billing"), Some(state));
        }
    }

    #[test]
    fn each_action_has_the_name_of_whoever_asked_for_it_last() {
        let mut entries = entries_of(&[Step::Dead("cancelled"), Step::Replayed, Step::Dead("gave_up"), Step::Replayed]);
        for (micros, action, user) in [
            (SECOND / 4, UserAction::Cancel, "too early"),
            (SECOND / 2, UserAction::Cancel, "first"),
            (2 * SECOND, UserAction::Replay, "second"),
            (4 * SECOND, UserAction::Replay, "third"),
        ] {
            let fact = Fact::Asked { destination: "billing", at: Timestamp(micros), action, user };
            entries.push(Entry { key: StoryKey::default(), fact });
        }
        let mut evidence = Evidence::default();
        evidence.add_purge("billing", Queue::Queue, Timestamp(0), Timestamp(9 * SECOND));
        evidence.add_purger("billing", Timestamp(9 * SECOND), "fourth");

        let raw = raw(&entries);
        let mut story = raw.read();
        story.check_against(&evidence);

        let copy = &story.deliveries[0];
        let users = Vec::from_iter(copy.steps.iter().map(|&(at, step)| copy.user_behind(at, step)));
        assert_eq!(users, [Some("first"), Some("second"), None, Some("third"), Some("fourth")]);
    }

    fn any_step() -> impl Strategy<Value = Step<'static>> {
        let attempts = [AttemptResult::Success, AttemptResult::Offline, AttemptResult::Error].map(attempt);
        let resent = Step::Resent { run: Timestamp(0), new_id: None };
        let others = [Step::Rescheduled, Step::Parked, Step::Dead("d"), Step::Dropped("d"), Step::Replayed, resent];
        prop::sample::select([&attempts[..], &others[..]].concat())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn neither_the_order_of_entries_nor_repeats_change_a_story(
            (entries, shuffled) in prop::collection::vec(any_step(), 0..8).prop_flat_map(|steps| {
                let entries = entries_of(&steps);
                (Just(entries.clone()), Just([&entries[..], &entries[..]].concat()).prop_shuffle())
            })
        ) {
            prop_assert_eq!(format!("{:?}", raw(&entries).read()), format!("{:?}", raw(&shuffled).read()));
        }

        #[test]
        fn only_a_success_is_called_delivered_and_nothing_waits_in_empty_queues(
            steps in prop::collection::vec(any_step(), 0..8)
        ) {
            let mut evidence = Evidence::default();
            evidence.add_front("billing", Queue::Queue, Timestamp(60 * SECOND));
            evidence.add_front("billing", Queue::Retry, Timestamp(60 * SECOND));
            let state = state(&steps, &evidence);
            prop_assert!(state != CopyState::Delivered || steps.contains(&attempt(AttemptResult::Success)));
            prop_assert!(!matches!(state, CopyState::Queued | CopyState::Retrying));
        }
    }
}
