//! What a stream's Raft snapshot says about which of its messages exist.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Context;
use bytes::Buf;

use super::block::Checksum;
use super::folder::entries;

/// A stream's state starts with a marker and a version.
const STATE_VERSION_1: [u8; 2] = [42, 1];
/// A run of deleted sequences follows.
const RUN: u8 = 33;
/// A set of deleted sequences follows, as bitmaps.
const SET: u8 = 22;
const SET_VERSION: u8 = 2;
const BITMAP_BYTES: usize = 256;

/// The sequences that a stream had when a snapshot was taken.
#[derive(Debug, PartialEq)]
pub(super) struct Snapshot {
    /// The last record of the log that it includes.
    pub index: u64,
    pub first: u64,
    pub last: u64,
    /// Those between the first and the last that had no message.
    pub deleted: Vec<Range<u64>>,
}

impl Snapshot {
    /// Reads the snapshot that NATS would start from, if the group has one, and when it was written.
    pub(super) fn read_latest(folder: &Path, group: &str) -> anyhow::Result<Option<(Self, SystemTime)>> {
        // The files are `snap.TERM.INDEX`.
        let with_age = |path: PathBuf| {
            let (term, index) = path.file_name()?.to_str()?.strip_prefix("snap.")?.split_once('.')?;
            Some((term.parse::<u64>().ok()?, index.parse::<u64>().ok()?, path))
        };
        let latest = entries(&folder.join("snapshots"))?.into_iter().filter_map(with_age).max();
        let Some((_, _, path)) = latest else { return Ok(None) };
        let snapshot = Self::decode(&std::fs::read(&path)?, group).context("its snapshot is in an unknown format")?;
        Ok(Some((snapshot, path.metadata()?.modified()?)))
    }

    /// Whether the stream had a message at this sequence.
    pub(super) fn has(&self, sequence: u64) -> bool {
        (self.first..=self.last).contains(&sequence) && !self.deleted.iter().any(|range| range.contains(&sequence))
    }

    fn decode(file: &[u8], group: &str) -> Option<Self> {
        let (content, stored_checksum) = file.split_last_chunk::<8>()?;
        if Checksum::new(group).of(&[content]) != *stored_checksum {
            return None;
        }
        // The term, the index and the list of peers come before the stream's state.
        let mut rest = content.get(8..)?;
        let index = rest.try_get_u64_le().ok()?;
        let peers_length = rest.try_get_u32_le().ok()?;
        Self::decode_state(index, rest.get(peers_length as usize..)?)
    }

    fn decode_state(index: u64, state: &[u8]) -> Option<Self> {
        let mut rest = state.strip_prefix(&STATE_VERSION_1)?;
        let _messages = take_varint(&mut rest)?;
        let _bytes = take_varint(&mut rest)?;
        let first = take_varint(&mut rest)?;
        let last = take_varint(&mut rest)?;
        let _failed = take_varint(&mut rest)?;
        let _deleted = take_varint(&mut rest)?;
        let mut deleted = Vec::new();
        while let Ok(marker) = rest.try_get_u8() {
            match marker {
                RUN => {
                    let start = take_varint(&mut rest)?;
                    let length = take_varint(&mut rest)?;
                    deleted.push(start..start.checked_add(length)?);
                }
                SET => take_set(&mut rest, &mut deleted)?,
                _ => return None,
            }
        }
        Some(Self { index, first, last, deleted })
    }
}

pub(super) fn take_varint(rest: &mut &[u8]) -> Option<u64> {
    let (number, after) = postcard::take_from_bytes(rest).ok()?;
    *rest = after;
    Some(number)
}

/// Takes a set of sequences, and adds them to `ranges`.
fn take_set(rest: &mut &[u8], ranges: &mut Vec<Range<u64>>) -> Option<()> {
    rest.try_get_u8().ok().filter(|&version| version == SET_VERSION)?;
    let bitmaps = rest.try_get_u32_le().ok()?;
    let _size = rest.try_get_u32_le().ok()?;
    for _ in 0..bitmaps {
        let base = rest.try_get_u64_le().ok()?;
        let bitmap = rest.split_off(..BITMAP_BYTES)?;
        let _height = rest.try_get_u16_le().ok()?;
        for bit in (0..BITMAP_BYTES * 8).filter(|bit| bitmap[bit / 8] & (1 << (bit % 8)) != 0) {
            let sequence = base + bit as u64;
            match ranges.last_mut() {
                Some(last) if last.end == sequence => last.end += 1,
                _ => ranges.push(sequence..sequence + 1),
            }
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_that_nats_2_15_wrote_is_read_and_a_changed_one_is_not() {
        let mut file = hex::decode(
            "0100000000000000330500000000000022000000030000000300000053314e756e72365279727a4b4b524275\
             636e72747433656700002a015daff6078d31e931000035453985ced00ebc",
        )
        .unwrap();
        let expected = Snapshot { index: 1331, first: 6285, last: 6377, deleted: Vec::new() };
        assert_eq!(Snapshot::decode(&file, "S-R3F-AaIkl3za"), Some(expected));
        file[60] ^= 1;
        assert_eq!(Snapshot::decode(&file, "S-R3F-AaIkl3za"), None);
    }

    #[test]
    fn deleted_sequences_are_read_from_runs_and_from_sets() {
        let mut state = vec![42, 1, 9, 9, 1, 100, 0, 8, RUN, 3, 5, SET, SET_VERSION, 1, 0, 0, 0, 3, 0, 0, 0];
        state.extend(0_u64.to_le_bytes());
        state.extend([0, 0b1000_0100, 0b1].into_iter().chain([0; BITMAP_BYTES - 3]).chain([1, 0]));
        assert_eq!(Snapshot::decode_state(0, &state).unwrap().deleted, [3..8, 10..11, 15..17]);
        assert_eq!(Snapshot::decode_state(0, &state[..state.len() - 1]), None);
        assert_eq!(Snapshot::decode_state(0, &[42, 2, 9, 9, 1, 100, 0, 0]), None, "another version");
    }
}
