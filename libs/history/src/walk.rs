//! Reading the stories of a range of time, a bounded slice at a time.

use std::collections::BTreeMap;
use std::ops::Range;

use uuid::Uuid;
use waystation_jetstream::Error;
use waystation_message::{StoryKey, Timestamp};

use crate::entry::{Arrival, Entry, Fact, frames_of_record, key_of_frame};
use crate::raw_story::RawStory;
use crate::store::{HistoryStore, Topic, Window};

/// The most memory that one slice takes.
pub(crate) const SLICE_BYTES: usize = 12 << 20;
/// About what a story takes in memory, besides its entries.
const STORY_OVERHEAD: usize = 128;
/// An hour is read in one go, and not slot by slot, if its arrivals stay within both of these.
const QUIET_HOUR_RECORDS: u64 = 8000;
const QUIET_HOUR_BYTES: usize = 2 << 20;

/// The direction of a walk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// From the end of the range back to its start.
    NewestFirst,
    /// In the order in which the messages were accepted.
    OldestFirst,
}

/// A place in a walk through history.
pub struct Walk {
    /// The keys that have not been passed.
    rest: Range<StoryKey>,
    order: Order,
    hour: Option<ListedHour>,
}

/// The hour that the walk is in.
struct ListedHour {
    window: Window,
    /// The slots that have arrivals, each with its number of records.
    slots: BTreeMap<Window, u64>,
    /// It has proved too large to be read in one go.
    is_busy: bool,
}

/// The next stories of a walk. It may have none, if the walk has only crossed a time that has none.
pub struct Slice {
    /// The stories, in the walk's order.
    pub stories: Vec<(StoryKey, RawStory)>,
    /// The keys that follow these stories.
    rest: Range<StoryKey>,
}

/// The first stories of a window, in a walk's order, that fit in a slice.
struct Gathered {
    order: Order,
    most: usize,
    /// The keys that may be gathered. It shrinks as stories are put out to make room.
    keys: Range<StoryKey>,
    stories: BTreeMap<StoryKey, RawStory>,
    bytes: usize,
}

fn keys_of(times: Range<Timestamp>) -> Range<StoryKey> {
    StoryKey::first_at(times.start)..StoryKey::first_at(times.end)
}

fn overlap(one: &Range<StoryKey>, other: Range<StoryKey>) -> Range<StoryKey> {
    one.start.max(other.start)..one.end.min(other.end)
}

fn successor(key: StoryKey) -> StoryKey {
    match key.id.as_u128().checked_add(1) {
        Some(id) => StoryKey { id: Uuid::from_u128(id), ..key },
        None => StoryKey::first_at(Timestamp(key.accepted.0.saturating_add(1))),
    }
}

impl Walk {
    /// A walk through the messages that have these keys.
    pub fn new(keys: Range<StoryKey>, order: Order) -> Self {
        Self { rest: keys, order, hour: None }
    }

    /// The keys that have not been passed. A new walk through them goes on where this one is.
    pub fn rest(&self) -> Range<StoryKey> {
        self.rest.clone()
    }

    /// Whether every key has been passed.
    pub fn is_done(&self) -> bool {
        self.rest.is_empty()
    }

    /// Moves past one story of the last slice, and all before it.
    pub fn pass(&mut self, key: StoryKey) {
        self.rest = self.beyond(&(key..successor(key)));
    }

    /// Moves past the whole of the last slice.
    pub fn pass_slice(&mut self, slice: &Slice) {
        self.rest = slice.rest.clone();
    }

    fn beyond(&self, passed: &Range<StoryKey>) -> Range<StoryKey> {
        match self.order {
            Order::NewestFirst => self.rest.start..passed.start,
            Order::OldestFirst => passed.end..self.rest.end,
        }
    }

    /// Reads the next `most` stories, or fewer, whose arrivals are `wanted`. It reads up to the sequence `last`.
    pub(crate) async fn read(
        &mut self,
        store: &HistoryStore,
        last: u64,
        most: usize,
        wanted: &(impl Fn(&Arrival<'_>) -> bool + Sync),
    ) -> Result<Slice, Error> {
        'windows: loop {
            let (window, has_arrivals) = self.next_window(store).await?;
            let keys = overlap(&self.rest, keys_of(window.times()));
            let mut gathered = Gathered { order: self.order, most, keys, stories: BTreeMap::new(), bytes: 0 };
            let mut arrivals = store.scan(Topic::Arrivals(window), 1..=last);
            let mut bytes_read = 0;
            while has_arrivals && let Some(records) = arrivals.batch().await? {
                for record in records {
                    bytes_read += record.payload.len();
                    gathered.add_arrivals(&record.payload, wanted);
                }
                if let Some(hour) = self.hour.as_mut().filter(|hour| hour.window == window)
                    && bytes_read > QUIET_HOUR_BYTES
                {
                    hour.is_busy = true;
                    continue 'windows;
                }
            }
            let mut events = store.scan(Topic::Events(window), 1..=last);
            while !gathered.stories.is_empty()
                && let Some(records) = events.batch().await?
            {
                for record in records {
                    gathered.add_events(&record.payload);
                }
            }
            let rest = self.beyond(&gathered.keys);
            return Ok(Slice { stories: gathered.into_stories(), rest });
        }
    }

    /// The window to read next, and whether it has any arrivals that the walk has not passed.
    async fn next_window(&mut self, store: &HistoryStore) -> Result<(Window, bool), Error> {
        let edge = match self.order {
            Order::NewestFirst if self.rest.end.id.is_nil() => Timestamp(self.rest.end.accepted.0.saturating_sub(1)),
            Order::NewestFirst => self.rest.end.accepted,
            Order::OldestFirst => self.rest.start.accepted,
        };
        let window = Window::hour_of(edge);
        let hour = match self.hour.take().filter(|hour| hour.window == window) {
            Some(hour) => hour,
            None => ListedHour { window, slots: store.slots_in(window).await?, is_busy: false },
        };
        let hour = self.hour.insert(hour);
        let is_ahead = |slot: &&Window| !overlap(&self.rest, keys_of(slot.times())).is_empty();
        let ahead: Vec<Window> = hour.slots.keys().filter(is_ahead).copied().collect();
        let is_quiet = !hour.is_busy && hour.slots.values().sum::<u64>() <= QUIET_HOUR_RECORDS;
        let next_slot = if self.order == Order::NewestFirst { ahead.last() } else { ahead.first() };
        Ok(match next_slot {
            None => (window, false),
            Some(_) if is_quiet && ahead.len() > 2 => (window, true),
            Some(&slot) => (slot, true),
        })
    }
}

impl Gathered {
    fn add_arrivals(&mut self, record: &[u8], wanted: impl Fn(&Arrival<'_>) -> bool) {
        for frame in frames_of_record(record) {
            if key_of_frame(frame).is_some_and(|key| self.keys.contains(&key))
                && let Some(Entry { key, fact: Fact::Arrived(arrival) }) = Entry::read(frame)
                && wanted(&arrival)
            {
                let story = self.stories.entry(key).or_insert_with(|| {
                    self.bytes += STORY_OVERHEAD;
                    RawStory::default()
                });
                self.bytes -= story.bytes();
                story.add(frame);
                self.bytes += story.bytes();
                self.trim();
            }
        }
    }

    fn add_events(&mut self, record: &[u8]) {
        for frame in frames_of_record(record) {
            let key = key_of_frame(frame).filter(|key| self.keys.contains(key));
            if let Some(story) = key.and_then(|key| self.stories.get_mut(&key)) {
                self.bytes -= story.bytes();
                story.add(frame);
                self.bytes += story.bytes();
                self.trim();
            }
        }
    }

    /// Puts out the stories that come last, until the rest fit. The next slice begins with them.
    fn trim(&mut self) {
        while self.stories.len() > 1 && (self.stories.len() > self.most || self.bytes > SLICE_BYTES) {
            let is_backward = self.order == Order::NewestFirst;
            let last = if is_backward { self.stories.pop_first() } else { self.stories.pop_last() };
            let Some((key, story)) = last else { return };
            self.bytes -= STORY_OVERHEAD + story.bytes();
            if is_backward {
                self.keys.start = successor(key);
            } else {
                self.keys.end = key;
            }
        }
    }

    fn into_stories(self) -> Vec<(StoryKey, RawStory)> {
        match self.order {
            Order::NewestFirst => self.stories.into_iter().rev().collect(),
            Order::OldestFirst => self.stories.into_iter().collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::entry::VERSION;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn slices_of_any_size_give_each_message_once_and_in_order(
            arrivals in prop::collection::vec((0..5_u64, prop::sample::select(vec![0, 1, 2, u128::MAX])), 0..30),
            most in 1..6_usize,
            order in prop::sample::select(vec![Order::NewestFirst, Order::OldestFirst]),
        ) {
            let mut record = vec![VERSION];
            let mut expected = Vec::new();
            for (micros, id) in arrivals {
                let key = StoryKey { accepted: Timestamp(micros), id: Uuid::from_u128(id) };
                Entry { key, fact: Fact::Arrived(Arrival::default()) }.write(&mut record);
                expected.push(key);
            }
            expected.sort();
            expected.dedup();
            if order == Order::NewestFirst {
                expected.reverse();
            }
            let mut walk = Walk::new(keys_of(Timestamp(0)..Timestamp(5)), order);
            let mut found = Vec::new();
            while !walk.is_done() {
                let mut gathered = Gathered { order, most, keys: walk.rest(), stories: BTreeMap::new(), bytes: 0 };
                gathered.add_arrivals(&record, |_| true);
                walk.rest = walk.beyond(&gathered.keys);
                prop_assert!(gathered.stories.len() <= most);
                found.extend(gathered.into_stories().into_iter().map(|(key, _)| key));
            }
            prop_assert_eq!(found, expected);
        }
    }
}
