//! Whether the messages that a stream lacks have been removed since its snapshot was taken.
//!
//! A node whose snapshot came from its leader also lacks messages, until it has caught up. Nothing in the store says
//! where a snapshot came from. So each missing message must be accounted for.

use std::collections::HashSet;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use waystation_queue::StreamKind;

use super::block::Blocks;
use super::log::{Entry, Message};
use super::snapshot::Snapshot;
use super::streams::Config;

/// The subjects of a bucket's values.
type Keys = HashSet<Vec<u8>>;

/// What a node's files say about one stream.
pub(super) struct Evidence<'a> {
    pub config: &'a Config,
    pub snapshot: &'a Snapshot,
    pub snapshot_time: SystemTime,
    /// The log's entries after the snapshot.
    pub later: &'a [Entry],
}

impl Evidence<'_> {
    /// Whether the log shows that each of the `missing` sequences has been removed. See [`keys_on_disk`] for the rest.
    pub(super) fn shows_removal(&self, missing: Range<u64>, keys_on_disk: Option<&Keys>) -> bool {
        let replaced_unnamed = keys_on_disk.map_or(0, |keys| self.keys_written_blindly(keys));
        count_outside(missing, self.named_removals()) <= replaced_unnamed || self.has_overflowed()
    }

    /// When every message of the snapshot is past the stream's `max_age`, if it has one.
    pub(super) fn expiry(&self) -> Option<SystemTime> {
        let next_message = self.messages().next().map(|message| message.time);
        let stored_by = next_message.map_or(self.snapshot_time, |time| time.min(self.snapshot_time));
        (self.config.max_age > 0).then(|| stored_by + Duration::from_nanos(self.config.max_age))
    }

    fn messages(&self) -> impl Iterator<Item = &Message> {
        self.later.iter().filter_map(|entry| match entry {
            Entry::Message(message) => Some(message),
            Entry::Removal(_) => None,
        })
    }

    fn is_bucket(&self) -> bool {
        self.config.max_msgs_per_subject == 1
    }

    /// The snapshot's gaps, the log's removals, and the revisions that a bucket's writers said they were replacing.
    fn named_removals(&self) -> Vec<Range<u64>> {
        let logged = self.later.iter().filter_map(|entry| match entry {
            Entry::Removal(sequences) => Some(sequences.clone()),
            Entry::Message(message) => message.follows.filter(|_| self.is_bucket()).map(|old| old..old + 1),
        });
        logged.chain(self.snapshot.deleted.iter().cloned()).collect()
    }

    /// Whether the stream discards its oldest messages, and the later ones alone fill it.
    fn has_overflowed(&self) -> bool {
        let Ok(max_bytes @ 1..) = u64::try_from(self.config.max_bytes) else { return false };
        let discards_oldest = self.config.discard == "old" && !self.is_bucket();
        discards_oldest && self.messages().map(|message| message.bytes).sum::<u64>() >= max_bytes
    }

    /// How many keys were next written without a revision, and have no value on disk that this could have replaced.
    fn keys_written_blindly(&self, keys_on_disk: &Keys) -> u64 {
        let mut seen = HashSet::new();
        let first_writes = self.messages().filter(|message| seen.insert(&message.subject));
        first_writes.filter(|message| message.follows.is_none() && !keys_on_disk.contains(&message.subject)).count()
            as u64
    }
}

/// The keys whose values, as the snapshot has them, are still on disk.
///
/// Workers replace their reports without naming a revision, so the log shows only that some missing value was replaced,
/// or else that a key is new. That is weaker than a proof. So it counts only for the state bucket, whose values the pods
/// write again, and only if its blocks show a power cut. For any other stream this returns nothing.
pub(super) fn keys_on_disk(kind: StreamKind, blocks: &Blocks, snapshot: &Snapshot) -> anyhow::Result<Option<Keys>> {
    if kind != StreamKind::StateBucket || !blocks.has_lost_last_block()? {
        return Ok(None);
    }
    let mut keys = Keys::new();
    for &number in &blocks.numbers {
        blocks.read(number, |record| {
            if record.is_message && snapshot.has(record.sequence) {
                keys.insert(record.subject.into());
            }
        })?;
    }
    Ok(Some(keys))
}

/// How many sequences of `wanted` are in none of the ranges.
fn count_outside(wanted: Range<u64>, mut ranges: Vec<Range<u64>>) -> u64 {
    ranges.sort_unstable_by_key(|range| range.start);
    let mut outside = 0;
    let mut next = wanted.start;
    for range in ranges {
        outside += range.start.min(wanted.end).saturating_sub(next);
        next = next.max(range.end);
    }
    outside + wanted.end.saturating_sub(next)
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use super::*;

    const MISSING: Range<u64> = 5..7;
    const SNAPSHOT: &Snapshot = &Snapshot { index: 9, first: 1, last: 6, deleted: Vec::new() };

    fn queue() -> Config {
        Config {
            name: "queue".into(),
            created: UNIX_EPOCH,
            subjects: Vec::new(),
            metadata: [].into(),
            num_replicas: 3,
            compression: "none".into(),
            discard: "new".into(),
            max_bytes: 200,
            max_msgs_per_subject: -1,
            max_age: 0,
        }
    }

    fn second(number: u64) -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(number)
    }

    fn write(key: &str, follows: Option<u64>) -> Entry {
        Entry::Message(Message { time: second(40), subject: key.into(), follows, bytes: 100 })
    }

    fn evidence<'a>(config: &'a Config, later: &'a [Entry]) -> Evidence<'a> {
        Evidence { config, snapshot: SNAPSHOT, snapshot_time: second(50), later }
    }

    #[test]
    fn every_sequence_outside_the_ranges_is_counted() {
        let ranges = [0..2, 1..4, 3..4, 5..6, 6..9, 8..20, 30..31];
        for chosen in 0..1 << ranges.len() {
            let some: Vec<_> = (0..ranges.len()).filter(|n| chosen >> n & 1 == 1).map(|n| ranges[n].clone()).collect();
            let expected = (2..10).filter(|sequence| !some.iter().any(|range| range.contains(sequence))).count();
            assert_eq!(count_outside(2..10, some), expected as u64, "choice {chosen}");
        }
    }

    #[test]
    fn a_write_that_names_a_revision_removes_it_only_in_a_bucket() {
        let bucket = Config { max_msgs_per_subject: 1, ..queue() };
        let both = [write("a", Some(5)), write("b", Some(6))];
        assert!(evidence(&bucket, &both).shows_removal(MISSING, None));
        assert!(!evidence(&bucket, &both[..1]).shows_removal(MISSING, None));
        assert!(!evidence(&queue(), &both).shows_removal(MISSING, None));
    }

    #[test]
    fn a_write_that_names_no_revision_accounts_for_one_value_of_the_state_bucket_at_most() {
        let bucket = Config { max_msgs_per_subject: 1, ..queue() };
        let on_disk = Keys::from(["kept".into()]);
        let shows = |later: &[Entry], keys| evidence(&bucket, later).shows_removal(MISSING, keys);
        assert!(shows(&[write("a", Some(5)), write("b", None)], Some(&on_disk)));
        assert!(!shows(&[write("a", Some(5)), write("b", None)], None));
        assert!(!shows(&[write("a", Some(5)), write("a", None)], Some(&on_disk)));
        assert!(!shows(&[write("a", Some(5)), write("kept", None)], Some(&on_disk)));
        assert!(!shows(&[write("b", None), write("b", None)], Some(&on_disk)));
    }

    #[test]
    fn later_messages_push_out_the_missing_ones_only_if_they_fill_a_stream_that_discards() {
        let history = Config { discard: "old".into(), ..queue() };
        let later = [write("a", None), write("a", None)];
        assert!(evidence(&history, &later).shows_removal(MISSING, None));
        assert!(!evidence(&history, &later[..1]).shows_removal(MISSING, None));
        assert!(!evidence(&queue(), &later).shows_removal(MISSING, None));
        assert!(!evidence(&Config { max_bytes: -1, ..history }, &later).shows_removal(MISSING, None));
    }

    #[test]
    fn messages_are_no_younger_than_their_snapshot_or_than_the_next_message() {
        let dead_letters = Config { max_age: 7_000_000_000, ..queue() };
        assert_eq!(evidence(&dead_letters, &[]).expiry(), Some(second(57)));
        assert_eq!(evidence(&dead_letters, &[write("a", None)]).expiry(), Some(second(47)));
        assert_eq!(evidence(&queue(), &[]).expiry(), None);
    }
}
