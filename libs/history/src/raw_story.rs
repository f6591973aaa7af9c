//! A story's entries as they are stored, and the limit on their size.

use std::cmp::Reverse;
use std::time::Duration;

use waystation_message::StoryKey;

use crate::entry::{Attempt, AttemptResult, Entry, Fact, Reception, Step, frames, frames_of_record, put_frame};

/// The repeated failures in a story are folded once it has this many bytes, and again whenever it has doubled.
const FOLD_FROM: usize = 256 << 10;
/// The most that is left of a story after that. So no story is much more than twice as long.
const MAX_FOLDED_BYTES: usize = 1 << 20;

/// The entries of one message, as they are stored and in any order.
#[derive(Clone, Default)]
pub struct RawStory {
    frames: Vec<u8>,
    /// Its size after it was last folded.
    folded_bytes: usize,
    /// Some of its entries have been left out.
    pub(crate) is_shortened: bool,
}

impl RawStory {
    /// Takes every entry of a stored record to be about one message.
    pub fn from_record(record: &[u8]) -> Self {
        let mut story = Self::default();
        for frame in frames_of_record(record) {
            story.add(frame);
        }
        story
    }

    pub(crate) fn of<'a>(entries: impl IntoIterator<Item = &'a Entry<'a>>) -> Self {
        let mut story = Self::default();
        for entry in entries {
            entry.write(&mut story.frames);
        }
        story
    }

    /// Adds an entry. That can make a long story shorter.
    pub(crate) fn add(&mut self, frame: &[u8]) {
        put_frame(&mut self.frames, frame);
        if self.bytes() > FOLD_FROM.max(2 * self.folded_bytes) {
            *self = self.folded();
        }
    }

    /// Adds all the entries of another story.
    pub(crate) fn join(&mut self, other: &Self) {
        self.frames.extend_from_slice(&other.frames);
        self.is_shortened |= other.is_shortened;
    }

    /// The size of its entries.
    pub fn bytes(&self) -> usize {
        self.frames.len()
    }

    /// Each entry once, in the order of their keys.
    pub(crate) fn entries(&self) -> Vec<Entry<'_>> {
        // A record whose confirmation was lost is written twice.
        let mut frames: Vec<&[u8]> = frames(&self.frames).collect();
        frames.sort_unstable();
        frames.dedup();
        let mut entries: Vec<Entry<'_>> = frames.into_iter().filter_map(Entry::read).collect();
        entries.sort_by_key(|entry| entry.key);
        entries
    }

    fn folded(&self) -> Self {
        let mut entries = self.entries();
        entries.sort_by_key(|entry| match entry.fact {
            Fact::Copy { at, .. } => (copy_of(entry), at),
            _ => (None, entry.key.accepted),
        });
        let entries = fold_failures(entries);
        let mut story = Self::default();
        for entry in by_importance(&entries) {
            if story.bytes() >= MAX_FOLDED_BYTES {
                story.is_shortened = true;
                break;
            }
            entry.write(&mut story.frames);
        }
        story.is_shortened |= self.is_shortened;
        story.folded_bytes = story.bytes();
        story
    }
}

/// The arrival and the destination of the copy that an entry is about.
fn copy_of<'a>(entry: &Entry<'a>) -> Option<(StoryKey, &'a str)> {
    let Fact::Copy { destination, .. } = entry.fact else { return None };
    Some((entry.key, destination))
}

/// Makes one attempt of the failures in a row that have the same result and status. Each copy's entries must follow
/// one another, oldest first.
fn fold_failures(entries: Vec<Entry<'_>>) -> Vec<Entry<'_>> {
    let mut folded: Vec<Entry<'_>> = Vec::new();
    for mut entry in entries {
        let copy = copy_of(&entry);
        let of_this_copy = folded.iter().enumerate().rev().take_while(|(_, earlier)| copy_of(earlier) == copy);
        let previous = of_this_copy.take(3).find(|(_, earlier)| !is_rescheduling(earlier));
        if let Fact::Copy { at, step: Step::Attempted(attempt), .. } = &mut entry.fact
            && let Some((place, previous)) = previous
            && let Fact::Copy { at: ended, step: Step::Attempted(earlier), .. } = previous.fact
            && attempt.result != AttemptResult::Success
            && (earlier.result, earlier.status) == (attempt.result, attempt.status)
        {
            let began = ended.before(Duration::from_millis(earlier.millis.saturating_add(earlier.earlier_millis)));
            attempt.earlier = attempt.earlier.saturating_add(earlier.earlier).saturating_add(1);
            attempt.earlier_millis = (at.since(began).as_millis() as u64).saturating_sub(attempt.millis);
            // The last rescheduling stays, since it says which queue the copy is in.
            let rescheduling = folded.split_off(place).pop().filter(is_rescheduling);
            folded.extend(rescheduling);
        }
        // A rescheduling that follows another, or follows the attempt after another, replaces it.
        if is_rescheduling(&entry) {
            let last_two = folded.len().saturating_sub(2)..folded.len();
            let replaced = last_two.rev().find(|&place| is_rescheduling(&folded[place]));
            if let Some(place) = replaced.filter(|&place| copy_of(&folded[place]) == copy) {
                folded.remove(place);
            }
        }
        folded.push(entry);
    }
    folded
}

fn is_rescheduling(entry: &Entry<'_>) -> bool {
    matches!(entry.fact, Fact::Copy { step: Step::Rescheduled, .. })
}

/// The entries, with those first that a story can least do without: how the message was routed, where it was
/// delivered, and then each copy's latest steps.
fn by_importance<'a>(entries: &'a [Entry<'a>]) -> impl Iterator<Item = &'a Entry<'a>> {
    let mut ranked = Vec::with_capacity(entries.len());
    for of_one_copy in entries.chunk_by(|one, other| copy_of(one) == copy_of(other)) {
        for (later_entries, entry) in of_one_copy.iter().rev().enumerate() {
            let is_essential = match &entry.fact {
                Fact::Arrived(arrival) => arrival.reception != Reception::Duplicate,
                Fact::Copy { step, .. } => {
                    matches!(step, Step::Attempted(Attempt { result: AttemptResult::Success, .. }))
                }
                _ => true,
            };
            ranked.push((Reverse(is_essential), later_entries, entry));
        }
    }
    ranked.sort_by_key(|&(is_essential, later_entries, _)| (is_essential, later_entries));
    ranked.into_iter().map(|(_, _, entry)| entry)
}

#[cfg(test)]
mod tests {
    use waystation_message::{CopyState, Timestamp};

    use super::*;
    use crate::entry::Arrival;

    const ERRORS: u64 = 8000;

    /// A message that is rejected every second, with the statuses that `status` gives, and is then delivered.
    fn long_story(status: fn(u64) -> u16) -> RawStory {
        let excerpt = "e".repeat(400);
        let attempt = |result, status| {
            let status = Some(status);
            Step::Attempted(Attempt { result, status, millis: 0, excerpt: &excerpt, earlier: 0, earlier_millis: 0 })
        };
        let mut story = RawStory::default();
        let mut add = |fact| {
            story.add(&RawStory::of([&Entry { key: StoryKey::default(), fact }]).frames[size_of::<u32>()..]);
            assert!(story.bytes() < 2 * MAX_FOLDED_BYTES + 2000);
        };
        let step = |micros, step| Fact::Copy { destination: "d", at: Timestamp(micros), step };
        add(Fact::Arrived(Arrival::default()));
        for second in 0..ERRORS {
            add(step(second * 1_000_000, attempt(AttemptResult::Error, status(second))));
            add(step(second * 1_000_000 + 1, Step::Rescheduled));
        }
        add(step(ERRORS * 1_000_000, attempt(AttemptResult::Success, 200)));
        story
    }

    #[test]
    fn repeated_errors_are_folded_and_all_are_counted() {
        let raw = long_story(|_| 500);
        let story = raw.read();
        let attempts = story.deliveries[0].steps.iter().filter_map(|(_, step)| match step {
            Step::Attempted(attempt) => Some(attempt),
            _ => None,
        });
        let attempts: Vec<_> = attempts.collect();
        assert!(raw.bytes() <= FOLD_FROM && !story.is_shortened);
        assert_eq!(attempts.iter().map(|attempt| attempt.earlier + 1).sum::<u64>(), ERRORS + 1);
        assert_eq!(attempts[0].earlier_millis, attempts[0].earlier * 1000);
        assert_eq!(story.deliveries[0].state, CopyState::Delivered);
    }

    #[test]
    fn a_story_that_cannot_be_folded_keeps_its_arrival_and_its_end() {
        let raw = long_story(|second| 500 + (second % 2) as u16);
        let story = raw.read();
        assert!(story.is_shortened && story.arrival.is_some());
        assert_eq!(story.deliveries[0].state, CopyState::Delivered);
        assert!(story.deliveries[0].steps[0].0 > Timestamp(1_000_000_000), "the oldest errors are the ones to go");
    }
}
