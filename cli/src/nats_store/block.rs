//! The files `msgs/N.blk`, in which NATS keeps a stream's records, and a Raft log's too. Numbers are little-endian.
//!
//! | Bytes | A record |
//! |---|---|
//! | 4 | its length, with the top bit set if it has headers |
//! | 8, 8 | its sequence, with flags in the top two bits, and its time |
//! | 2 + n | its subject, with its length before it |
//! | 4, if it has headers | their length |
//! | n | its headers and its payload |
//! | 8 | a checksum of all but the lengths |

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;
use bytes::{Buf, BufMut};
use highway::{HighwayHash, HighwayHasher, Key};
use ring::digest::{SHA256, digest};
use waystation_message::Timestamp;

use super::folder::entries;

const HAS_HEADERS: u32 = 1 << 31;
const ERASED: u64 = 1 << 63;
/// The record says that the message with its sequence is gone.
const TOMBSTONE: u64 = 1 << 62;
const TOMBSTONE_BYTES: u32 = 30;
/// What a compressed block starts with.
const COMPRESSED: &[u8] = b"cmp\x01";
/// No stream gets this far, so a higher sequence shows that the bytes are not a record.
const MAX_SEQUENCE: u64 = 1 << 48;
/// A disk writes at least this much at a time.
const SECTOR_BYTES: usize = 512;

/// NATS's checksum, whose key is made from a name.
pub(super) struct Checksum(Key);

impl Checksum {
    pub(super) fn new(name: &str) -> Self {
        let hash = digest(&SHA256, name.as_bytes());
        let mut words = hash.as_ref();
        Self(Key(std::array::from_fn(|_| words.get_u64_le())))
    }

    pub(super) fn of(&self, parts: &[&[u8]]) -> [u8; 8] {
        let mut hasher = HighwayHasher::new(self.0);
        for part in parts {
            hasher.append(part);
        }
        hasher.finalize64().to_le_bytes()
    }
}

pub(super) struct Record<'a> {
    pub sequence: u64,
    /// It is neither a tombstone nor erased.
    pub is_message: bool,
    pub subject: &'a [u8],
    pub content: &'a [u8],
}

/// Takes the next record, unless it is cut short or corrupt.
fn take_record<'a>(block: &mut &'a [u8], checksum: &Checksum) -> Option<Record<'a>> {
    let length_and_flag = u32::from_le_bytes(*block.first_chunk()?);
    let whole = block.split_off(..(length_and_flag & !HAS_HEADERS) as usize)?;
    let (mut rest, stored_checksum) = whole.get(4..)?.split_last_chunk::<8>()?;
    let sequence_and_time = rest.split_off(..16)?;
    let subject_length = rest.try_get_u16_le().ok()?;
    let subject = rest.split_off(..usize::from(subject_length))?;
    if length_and_flag & HAS_HEADERS != 0 {
        rest.try_get_u32_le().ok()?;
    }
    let flagged = u64::from_le_bytes(*sequence_and_time.first_chunk()?);
    let sequence = flagged & !(ERASED | TOMBSTONE);
    let record = Record { sequence, is_message: sequence == flagged, subject, content: rest };
    (checksum.of(&[sequence_and_time, subject, rest]) == *stored_checksum).then_some(record)
}

/// Whether these bytes are the start of a record whose end never reached the disk. What was not written is either
/// missing or reads as zeros.
fn is_torn(rest: &[u8]) -> bool {
    let is_blank = |bytes: &[u8]| bytes.iter().all(|&byte| byte == 0);
    let before_hole = &rest[..rest.windows(SECTOR_BYTES).position(is_blank).unwrap_or(rest.len())];
    let written = before_hole.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    let mut header = &rest[..written];
    let (Ok(length), Ok(sequence)) = (header.try_get_u32_le(), header.try_get_u64_le()) else { return true };
    written < (length & !HAS_HEADERS) as usize && sequence & !(ERASED | TOMBSTONE) < MAX_SEQUENCE
}

/// Passes each record of a block to `visit`, and returns how many bytes they take. It fails if the block holds anything
/// else, but for a torn last record.
fn read_records(block: &[u8], checksum: &Checksum, mut visit: impl FnMut(Record<'_>)) -> anyhow::Result<usize> {
    anyhow::ensure!(!block.starts_with(COMPRESSED), "it is compressed");
    let mut rest = block;
    loop {
        let from_here = rest;
        let Some(record) = take_record(&mut rest, checksum) else {
            anyhow::ensure!(is_torn(from_here), "it is encrypted, damaged or in an unknown format");
            return Ok(block.len() - from_here.len());
        };
        visit(record);
    }
}

/// How long a block is without the zeros that follow what reached the disk. A whole record keeps any that it ends in.
fn written_length(block: &[u8], checksum: &Checksum) -> anyhow::Result<usize> {
    let records = read_records(block, checksum, |_| {})?;
    Ok(block.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1).max(records))
}

fn tombstone(sequence: u64, nanoseconds: u64, checksum: &Checksum) -> Vec<u8> {
    let mut record = Vec::new();
    record.put_u32_le(TOMBSTONE_BYTES);
    record.put_u64_le(sequence | TOMBSTONE);
    record.put_u64_le(nanoseconds);
    let sum = checksum.of(&[&record[4..]]);
    record.put_u16_le(0);
    record.extend(sum);
    record
}

/// The blocks of one stream or Raft log.
pub(super) struct Blocks {
    folder: PathBuf,
    name: String,
    /// Their numbers, the highest first.
    pub numbers: Vec<u32>,
}

impl Blocks {
    /// Lists the blocks of the stream or the Raft group with this folder and name.
    pub(super) fn open(owner: &Path, name: &str) -> anyhow::Result<Self> {
        let folder = owner.join("msgs");
        let number = |path: &PathBuf| path.file_name()?.to_str()?.strip_suffix(".blk")?.parse().ok();
        let mut numbers: Vec<u32> = entries(&folder)?.iter().filter_map(number).collect();
        numbers.sort_unstable_by(|one, other| other.cmp(one));
        Ok(Self { folder, name: name.into(), numbers })
    }

    fn path(&self, number: u32) -> PathBuf {
        self.folder.join(format!("{number}.blk"))
    }

    fn checksum(&self, number: u32) -> Checksum {
        Checksum::new(&format!("{}-{number}", self.name))
    }

    fn parse<T>(&self, number: u32, parse: impl FnOnce(&[u8], &Checksum) -> anyhow::Result<T>) -> anyhow::Result<T> {
        let path = self.path(number);
        let read = || {
            anyhow::ensure!(!path.with_extension("key").exists(), "it is encrypted");
            parse(&std::fs::read(&path)?, &self.checksum(number))
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    /// Passes each record of one block to `visit`.
    pub(super) fn read(&self, number: u32, visit: impl FnMut(Record<'_>)) -> anyhow::Result<()> {
        self.parse(number, |block, checksum| read_records(block, checksum, visit)).map(drop)
    }

    /// Removes the zeros that a power cut left at the end of the newest block, and returns whether there were any.
    ///
    /// NATS trusts its `index.db` if that block ends in the checksum which the index names. For an empty block it names
    /// zeros, so NATS would take a block that ends in zeros for still empty.
    pub(super) fn trim_zeros(&self) -> anyhow::Result<bool> {
        let Some(&newest) = self.numbers.first() else { return Ok(false) };
        let unwritten_from = |block: &[u8], checksum: &Checksum| {
            block.ends_with(&[0; 8]).then(|| written_length(block, checksum)).transpose()
        };
        let Some(length) = self.parse(newest, unwritten_from)? else { return Ok(false) };
        let file = File::options().write(true).open(self.path(newest))?;
        file.set_len(length as u64)?;
        file.sync_all()?;
        Ok(true)
    }

    /// Whether a block was begun after the first, and none of its records reached the disk.
    pub(super) fn has_lost_last_block(&self) -> anyhow::Result<bool> {
        let Some(&last) = self.numbers.first().filter(|&&last| last > 1) else { return Ok(false) };
        let mut is_empty = true;
        self.read(last, |_| is_empty = false)?;
        Ok(is_empty)
    }

    /// The highest sequence of which the blocks have a trace, or 0.
    pub(super) fn last_sequence(&self) -> anyhow::Result<u64> {
        let mut last = 0;
        for &number in &self.numbers {
            let mut has_message = false;
            self.read(number, |record| {
                last = last.max(record.sequence);
                has_message |= record.is_message;
            })?;
            // The blocks before one that has a message have only lower sequences.
            if has_message {
                break;
            }
        }
        Ok(last)
    }

    /// Adds a block with a tombstone, which is how NATS itself remembers a last sequence. No other file changes.
    pub(super) fn append_tombstone(&self, sequence: u64) -> std::io::Result<()> {
        let number = self.numbers.first().map_or(1, |highest| highest + 1);
        let mut file = File::create_new(self.path(number))?;
        file.write_all(&tombstone(sequence, Timestamp::now().0 * 1000, &self.checksum(number)))?;
        file.sync_all()?;
        File::open(&self.folder)?.sync_all()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tombstone_is_written_and_read_as_nats_2_15_has_it() {
        let stored = hex::decode("1e0000008c1800000000004000001a3deb03b2a10000a57203923bef1b3b").unwrap();
        let checksum = Checksum::new("WS_healthy_87695fdac81728b9d7f2_queue-17");
        assert_eq!(tombstone(6284, 0xa1b2_03eb_3d1a_0000, &checksum), stored);

        let record = take_record(&mut &stored[..], &checksum).unwrap();
        assert_eq!((record.sequence, record.is_message), (6284, false));
        for place in 0..stored.len() {
            assert!(take_record(&mut &stored[..place], &checksum).is_none(), "cut at {place}");
            let mut corrupt = stored.clone();
            corrupt[place] ^= 1;
            assert!(take_record(&mut &corrupt[..], &checksum).is_none(), "changed at {place}");
        }
    }

    fn count(block: &[u8]) -> anyhow::Result<usize> {
        let mut records = 0;
        read_records(block, &Checksum::new("s-1"), |_| records += 1).map(|_| records)
    }

    #[test]
    fn a_block_is_read_up_to_a_torn_record_wherever_the_power_went() {
        let block = [7, 8].map(|sequence| tombstone(sequence, u64::MAX, &Checksum::new("s-1"))).concat();
        for written in 0..=block.len() {
            let whole_records = written / TOMBSTONE_BYTES as usize;
            assert_eq!(count(&block[..written]).unwrap(), whole_records, "cut at {written}");
            let zeroed = [&block[..written], &[0; SECTOR_BYTES], b"a later sector"].concat();
            assert_eq!(count(&zeroed).unwrap(), whole_records, "zeros from {written}");
        }
    }

    #[test]
    fn only_zeros_that_are_part_of_no_whole_record_count_as_unwritten() {
        let checksum = Checksum::new("s-1");
        let ends_in_zero =
            (1..).map(|sequence| tombstone(sequence, 1, &checksum)).find(|record| record.ends_with(&[0]));
        let record = ends_in_zero.unwrap();
        let length = |written: &[u8]| written_length(&[written, &[0; 100]].concat(), &checksum).unwrap();

        assert_eq!(length(&[]), 0);
        assert_eq!(length(&record), record.len());
        assert_eq!(length(&[&record[..], &record[..12]].concat()), record.len() + 12);
    }

    #[test]
    fn a_block_that_cannot_be_read_is_not_taken_for_an_empty_one() {
        let mut damaged = tombstone(7, u64::MAX, &Checksum::new("s-1"));
        damaged[15] ^= 1;
        assert!(count(&damaged).is_err());
        assert!(count(&tombstone(7, u64::MAX, &Checksum::new("another-1"))).is_err());
        assert!(count(b"cmp\x01\x05abc").is_err());
        for seed in 0..100_u8 {
            assert!(count(digest(&SHA256, &[seed]).as_ref()).is_err(), "noise {seed}");
        }
    }
}
