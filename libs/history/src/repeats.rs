//! Which arrivals of one id are the same message. Nothing here does I/O.
//!
//! An id that is made from an idempotency key arrives each time that the key is posted. Within the idempotency window
//! those arrivals are one message, although each may have reached other destinations. After it, the key starts a new
//! message.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use waystation_message::timing::STORED_WITHIN;
use waystation_message::{CopyState, ENDPOINT, StoryKey, Timestamp};

use crate::entry::{Arrival, Placement, Reception};
use crate::raw_story::RawStory;
use crate::store::{SLOT_MICROS, Window};
use crate::story::Story;

/// How many slots before a duplicate are searched for the copies of an arrival that was not recorded.
const UNRECORDED_SLOTS: u64 = 12;

/// The arrivals of one message, oldest first. One that was refused, or whose pod was killed, may have stored copies
/// and not have been recorded. Its story then has only what happened to those.
pub struct Arrivals(Vec<(StoryKey, RawStory)>);

impl RawStory {
    /// Divides the entries of one id into messages, oldest first. `window` is the idempotency window.
    pub fn messages(&self, window: Duration) -> Vec<Arrivals> {
        let mut messages: Vec<Arrivals> = Vec::new();
        // The queues that have had the last message, each with the time from which it would have called it a duplicate.
        let mut known_since = HashMap::new();
        for entries in self.entries().chunk_by(|one, other| one.key == other.key) {
            let key = entries[0].key;
            let mut raw = Self::of(entries);
            raw.is_shortened = self.is_shortened;
            let placements = entries.iter().find_map(|entry| entry.arrival()).map(placements).unwrap_or_default();
            let is_duplicate = placements.iter().any(|(_, placement)| *placement == Placement::Duplicate);
            // This tells a new message even if the window was shorter at the time.
            let is_queued_again = placements.iter().any(|(queue, placement)| {
                *placement == Placement::Queued && known_since.get(queue).is_some_and(|since| *since <= key.accepted)
            });
            let is_in_window = |last: &Arrivals| key.accepted < last.first().accepted + window;
            match messages.last_mut() {
                Some(last) if is_duplicate || (is_in_window(last) && !is_queued_again) => last.0.push((key, raw)),
                _ => {
                    messages.push(Arrivals(vec![(key, raw)]));
                    known_since.clear();
                }
            }
            for (queue, placement) in placements {
                let since = match placement {
                    Placement::Queued => key.accepted,
                    // Of two arrivals that race, the earlier can be the duplicate.
                    Placement::Duplicate => key.accepted + STORED_WITHIN,
                    Placement::Dropped(_) => continue,
                };
                known_since.entry(queue).or_insert(since);
            }
        }
        messages
    }
}

/// What each queue made of an arrival, the endpoint queue among them.
fn placements<'a>(arrival: &Arrival<'a>) -> Vec<(&'a str, Placement<'a>)> {
    match arrival.reception {
        Reception::Held => vec![(ENDPOINT, Placement::Queued)],
        Reception::Duplicate if arrival.routing.copies.is_empty() => vec![(ENDPOINT, Placement::Duplicate)],
        _ => arrival.routing.copies.clone(),
    }
}

impl Arrivals {
    pub(crate) fn first(&self) -> StoryKey {
        self.0[0].0
    }

    /// The key of each arrival.
    pub fn keys(&self) -> impl Iterator<Item = StoryKey> {
        self.0.iter().map(|(key, _)| *key)
    }

    /// The arrivals that are wanted, unless none is.
    pub fn filter(mut self, is_wanted: impl Fn(&RawStory) -> bool) -> Option<Self> {
        self.0.retain(|(_, raw)| is_wanted(raw));
        (!self.0.is_empty()).then_some(self)
    }

    /// The entries of them all.
    pub fn whole(&self) -> RawStory {
        let mut whole = RawStory::default();
        for (_, raw) in &self.0 {
            whole.join(raw);
        }
        whole
    }

    /// The recorded arrival that stands for the message at a destination. It is the one that came nearest to that.
    pub fn chosen_for(&self, destination: &str) -> Option<StoryKey> {
        let distance = |story: &Story<'_>| match story.delivery_to(destination) {
            Some(copy) if copy.state != CopyState::Dropped => 0,
            Some(_) => 1,
            None if story.is_duplicate_at(destination) => 2,
            None if story.arrival.as_ref().is_some_and(|arrival| arrival.reception != Reception::Duplicate) => 3,
            None => 4,
        };
        let recorded = self.0.iter().map(|(_, raw)| raw.read()).filter(|story| story.arrival.is_some());
        recorded.min_by_key(distance).map(|story| story.key)
    }

    /// The stories of the arrivals that were not recorded.
    pub(crate) fn unrecorded(&self) -> impl Iterator<Item = &RawStory> {
        self.0.iter().map(|(_, raw)| raw).filter(|raw| raw.read().arrival.is_none())
    }
}

/// An arrival that has an idempotency key.
#[derive(Clone, Copy)]
pub struct Keyed {
    pub(crate) key: StoryKey,
    /// Some queue had had its key.
    pub(crate) is_duplicate: bool,
}

impl Keyed {
    /// The arrival in a story, if it has an idempotency key.
    pub fn of(story: &Story<'_>) -> Option<Self> {
        let arrival = story.arrival.as_ref().filter(|arrival| !arrival.idempotency_key.is_empty())?;
        let is_duplicate = arrival.reception == Reception::Duplicate || !story.duplicates.is_empty();
        Some(Self { key: story.key, is_duplicate })
    }

    /// Whether it repeats an arrival that is not among the `times` of its id.
    pub(crate) fn repeats_unrecorded(self, times: &[Timestamp]) -> bool {
        self.is_duplicate && times.first().is_none_or(|first| *first >= self.key.accepted)
    }

    /// The slots that may have arrivals of the same message, given the `times` of its id. There are none if it is alone.
    pub(crate) fn slots(self, times: &[Timestamp], window: Duration) -> BTreeSet<Window> {
        let own = self.key.accepted;
        let mut times = [times, &[own]].concat();
        times.sort_unstable();
        times.dedup();
        let is_linked =
            |earlier: &Timestamp, later: &Timestamp| *later < *earlier + window || (self.is_duplicate && *later == own);
        let linked = times.chunk_by(is_linked).find(|linked| linked.contains(&own) && linked.len() > 1);
        let mut slots: BTreeSet<_> = linked.into_iter().flatten().copied().map(Window::slot_of).collect();
        if self.repeats_unrecorded(&times) {
            slots.extend(slots_up_to(own));
        }
        slots
    }
}

/// The slots in which an unrecorded arrival is looked for, if its duplicate arrived at this time.
pub(crate) fn slots_up_to(time: Timestamp) -> impl Iterator<Item = Window> {
    (0..=UNRECORDED_SLOTS).map(move |back| Window::slot_of(time.before(Duration::from_micros(back * SLOT_MICROS))))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::entry::{Entry, Fact, Routing};

    const WINDOW: Duration = Duration::from_secs(100);

    /// For arrivals at these seconds that fared like this at `d`, the second of the one that stands for each message.
    fn chosen(arrivals: &[(u64, Option<Placement<'static>>)]) -> Vec<u64> {
        let entry = |&(second, placement): &(u64, Option<Placement<'static>>)| {
            let copies = Vec::from_iter(placement.map(|placement| ("d", placement)));
            let arrival = Arrival { routing: Routing { copies, ..Routing::default() }, ..Arrival::default() };
            Entry { key: StoryKey::first_at(Timestamp(second * 1_000_000)), fact: Fact::Arrived(arrival) }
        };
        let entries: Vec<_> = arrivals.iter().map(entry).collect();
        let messages = RawStory::of(&entries).messages(WINDOW);
        messages.iter().map(|message| message.chosen_for("d").unwrap().accepted.0 / 1_000_000).collect()
    }

    #[test]
    fn arrivals_are_one_message_for_as_long_as_the_queues_took_them_to_be() {
        let [queued, duplicate, dropped] = [Placement::Queued, Placement::Duplicate, Placement::Dropped("")].map(Some);
        assert_eq!(chosen(&[(0, queued), (90, duplicate), (110, queued), (120, duplicate)]), [0, 110]);
        assert_eq!(chosen(&[(0, None), (90, None), (110, None)]), [0, 110]);
        assert_eq!(chosen(&[(0, dropped), (9, queued)]), [9]);
        assert_eq!(chosen(&[(0, None), (9, queued)]), [9]);
        assert_eq!(chosen(&[(0, duplicate), (1, queued)]), [1], "they have raced");
        assert_eq!(chosen(&[(0, queued), (9, queued)]), [0, 9], "the window was shorter");
        assert_eq!(chosen(&[(0, queued), (900, duplicate)]), [0], "the window was longer");
    }

    #[test]
    fn only_an_arrival_with_near_repeats_needs_other_slots() {
        let slots = |is_duplicate, seconds: &[u64]| {
            let times: Vec<_> = seconds.iter().map(|second| Timestamp(second * 1_000_000)).collect();
            Keyed { key: StoryKey::first_at(Timestamp(1_000_000_000)), is_duplicate }.slots(&times, WINDOW).len()
        };
        assert_eq!(slots(false, &[500, 1000, 1500]), 0);
        assert_eq!(slots(false, &[500, 850, 920, 1000, 1050]), 4);
        assert_eq!(slots(true, &[500, 1000]), 2);
        assert_eq!(slots(true, &[1000]), 13);
    }
}
