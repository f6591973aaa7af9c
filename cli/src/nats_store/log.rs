//! The entries of a stream's Raft log that add or remove messages. Numbers are little-endian.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use bytes::Buf;
use serde::Deserialize;

use super::block::Blocks;
use super::s2;

/// A log record starts with its leader, its term, and three more numbers of eight bytes.
const RECORD_HEADER_BYTES: usize = 40;
/// The type of an entry that is for the stream, and not for Raft itself. One of the operations below follows it.
const ORDINARY: u8 = 0;
const MESSAGE: u8 = 4;
const PURGE: u8 = 5;
const DELETION: u8 = 6;
const COMPRESSED_MESSAGE: u8 = 14;
/// The subjects and headers of the hub's messages fit in this, and their payloads are not needed.
const MESSAGE_START_BYTES: usize = 2048;
const EXPECTED_REVISION: &str = "Nats-Expected-Last-Subject-Sequence:";
/// What a stream counts for a message, beside its subject, its headers and its payload.
const MESSAGE_OVERHEAD: u64 = 30;
const HEADERS_OVERHEAD: u64 = 4;

#[derive(Debug, PartialEq)]
pub(super) enum Entry {
    /// These sequences are removed for certain. An acknowledgement is such an entry.
    Removal(Range<u64>),
    Message(Message),
}

#[derive(Debug, PartialEq)]
pub(super) struct Message {
    pub time: SystemTime,
    pub subject: Vec<u8>,
    /// The last sequence on its subject, if the writer made that a condition. The leader logs it only if that held.
    pub follows: Option<u64>,
    /// What it counts toward the stream's `max_bytes`.
    pub bytes: u64,
}

/// The entries that a log has after its record `index`, in order.
pub(super) fn entries_after(log: &Blocks, index: u64) -> anyhow::Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for &number in log.numbers.iter().rev() {
        log.read(number, |record| {
            if record.sequence > index {
                entries.extend(entries_in(record.content).into_iter().flatten());
            }
        })?;
    }
    Ok(entries)
}

fn entries_in(record: &[u8]) -> Option<Vec<Entry>> {
    let mut rest = record.get(RECORD_HEADER_BYTES..)?;
    let mut entries = Vec::new();
    for _ in 0..rest.try_get_u16_le().ok()? {
        let length = rest.try_get_u32_le().ok()?;
        entries.extend(decode(rest.split_off(..length as usize)?));
    }
    Some(entries)
}

fn decode(entry: &[u8]) -> Option<Entry> {
    #[derive(Deserialize)]
    struct Deletion {
        seq: u64,
    }
    #[derive(Deserialize)]
    struct Purge {
        last_seq: u64,
        request: UpTo,
    }
    /// A purge with any other field, such as a filter, may keep some messages.
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct UpTo {
        seq: u64,
    }
    match entry {
        [ORDINARY, MESSAGE, message @ ..] => decode_message(message).map(Entry::Message),
        [ORDINARY, COMPRESSED_MESSAGE, block @ ..] => {
            decode_message(&s2::decompress_start(block, MESSAGE_START_BYTES)?).map(Entry::Message)
        }
        [ORDINARY, PURGE, json @ ..] => {
            let Purge { last_seq, request } = serde_json::from_slice(json).ok()?;
            Some(Entry::Removal(0..request.seq.min(last_seq + 1)))
        }
        [ORDINARY, DELETION, json @ ..] => {
            let Deletion { seq } = serde_json::from_slice(json).ok()?;
            Some(Entry::Removal(seq..seq + 1))
        }
        _ => None,
    }
}

fn decode_message(mut rest: &[u8]) -> Option<Message> {
    let _last_sequence = rest.try_get_u64_le().ok()?;
    let time = SystemTime::UNIX_EPOCH + Duration::from_nanos(rest.try_get_u64_le().ok()?);
    let subject = take_field(&mut rest)?;
    let _reply = take_field(&mut rest)?;
    let headers = take_field(&mut rest)?;
    let payload_bytes = u64::from(rest.try_get_u32_le().ok()?);
    let header_bytes = if headers.is_empty() { 0 } else { HEADERS_OVERHEAD + headers.len() as u64 };
    let bytes = MESSAGE_OVERHEAD + subject.len() as u64 + header_bytes + payload_bytes;
    let headers = str::from_utf8(headers).ok()?;
    let follows = headers.lines().find_map(|line| line.strip_prefix(EXPECTED_REVISION)?.trim().parse().ok());
    Some(Message { time, subject: subject.into(), follows, bytes })
}

/// Takes bytes that have their length before them.
fn take_field<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = rest.try_get_u16_le().ok()?;
    rest.split_off(..usize::from(length))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_deletion_or_a_purge_that_keeps_nothing_is_a_removal() {
        let entry = |operation: u8, json: &str| decode(&[&[ORDINARY, operation], json.as_bytes()].concat());
        assert_eq!(entry(DELETION, r#"{"stream": "s", "seq": 7}"#), Some(Entry::Removal(7..8)));
        assert_eq!(entry(PURGE, r#"{"last_seq": 20, "request": {"seq": 9}}"#), Some(Entry::Removal(0..9)));
        assert_eq!(entry(PURGE, r#"{"last_seq": 5, "request": {"seq": 9}}"#), Some(Entry::Removal(0..6)));
        assert_eq!(entry(PURGE, r#"{"last_seq": 20, "request": {"seq": 9, "filter": "a"}}"#), None);
        assert_eq!(entry(MESSAGE, r#"{"seq": 7}"#), None);
    }
}
