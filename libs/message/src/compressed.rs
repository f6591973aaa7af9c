//! A compressed record, which holds an envelope, a pack, or a record of history's bodies. All numbers are big-endian.
//!
//! | Bytes | Version 1 |
//! |---|---|
//! | 1 | 130, which no other record starts with |
//! | 1 | the first byte of the original, which tells its kind |
//! | 4 | the length of the original |
//! | 4 + n | a zstd frame of the original without its tail, with its length before it |
//! | 4 + n | the tail as it was, with its length before it. It is usually empty |
//! | any | zeros, so that the original is at most [`MAX_RATIO`] times as long as the record |

use std::cell::RefCell;

use bytes::{Buf, BufMut, Bytes};
use zstd::bulk::{Compressor, Decompressor};

use crate::envelope::{put, take};

const VERSION: u8 = 130;
/// The version, the kind and the three lengths.
const HEAD_BYTES: usize = 1 + 1 + 3 * 4;
/// No record inflates to more than this many times its length. NATS limits a read only by the stored bytes, so this is
/// what lets a reader limit its memory.
pub const MAX_RATIO: usize = 8;
/// A shorter record would save less than NATS adds to it.
const MIN_BYTES: usize = 512;
/// The fastest of zstd's usual levels.
const LEVEL: i32 = 1;

thread_local! {
    // Making a context costs more than compressing a small record.
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::new(Compressor::new(LEVEL).expect("the level is valid"));
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

/// The compressed form of a record, or the record itself if that would not be a quarter shorter.
///
/// The last `tail_bytes` are left as they are, so a change to them does not change the result's length.
pub fn compress(original: Bytes, tail_bytes: usize) -> Bytes {
    let (front, tail) = original.split_at(original.len() - tail_bytes);
    if front.len() < MIN_BYTES || Head::read(&original).is_some() {
        return original;
    }
    let frame = COMPRESSOR.with_borrow_mut(|compressor| compressor.compress(front));
    let Some(frame) = frame.ok().filter(|frame| HEAD_BYTES + frame.len() <= front.len() / 4 * 3) else {
        return original;
    };
    let length = (HEAD_BYTES + frame.len() + tail.len()).max(original.len().div_ceil(MAX_RATIO));
    let mut out = Vec::with_capacity(length);
    out.put_u8(VERSION);
    out.put_u8(original[0]);
    out.put_u32(original.len() as u32);
    put(&mut out, &frame);
    put(&mut out, tail);
    out.resize(length, 0);
    out.into()
}

/// The original of a compressed record. Any other record, and a damaged one, is returned as it is.
pub fn inflate(record: Bytes) -> Bytes {
    Head::read(&record).and_then(Head::original).map_or(record, Bytes::from)
}

/// At most what a record takes in memory once it is inflated.
pub fn inflated_len(record: &[u8]) -> usize {
    Head::read(record).map_or(record.len(), |head| head.length.max(record.len()))
}

/// The first byte of a record, or of its original if it is compressed.
pub(crate) fn kind(record: &[u8]) -> Option<u8> {
    Head::read(record).map(|head| head.kind).or(record.first().copied())
}

/// What a compressed record says of its original.
struct Head<'a> {
    kind: u8,
    length: usize,
    frame: &'a [u8],
    tail: &'a [u8],
}

impl<'a> Head<'a> {
    fn read(record: &'a [u8]) -> Option<Self> {
        let mut rest = record.strip_prefix(&[VERSION])?;
        let kind = rest.try_get_u8().ok()?;
        let length = rest.try_get_u32().ok()? as usize;
        let frame = take(&mut rest)?;
        let tail = take(&mut rest)?;
        (length <= record.len() * MAX_RATIO).then_some(Self { kind, length, frame, tail })
    }

    fn original(self) -> Option<Vec<u8>> {
        let mut original = Vec::with_capacity(self.length);
        DECOMPRESSOR
            .with_borrow_mut(|decompressor| decompressor.decompress_to_buffer(self.frame, &mut original))
            .ok()?;
        original.extend_from_slice(self.tail);
        (original.len() == self.length && original.first() == Some(&self.kind)).then_some(original)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// These bytes are what releases have stored. They must stay readable, so never edit them.
    #[test]
    fn version_1_opens_whole() {
        // The frame has one block, which repeats the letter 100 times.
        let stored = Bytes::from_static(b"\x82a\0\0\0\x65\0\0\0\x0a\x28\xb5\x2f\xfd\x20\x64\x23\x03\0a\0\0\0\x01z\0\0");
        assert_eq!((kind(&stored), inflated_len(&stored)), (Some(b'a'), 101));
        assert_eq!(inflate(stored), "a".repeat(100) + "z");
    }

    #[test]
    fn a_short_record_and_a_compressed_one_are_left_alone() {
        let short = Bytes::from(vec![1; MIN_BYTES - 1]);
        assert_eq!(compress(short.clone(), 0), short);
        let once = compress(vec![1; 1 << 20].into(), 0);
        assert_eq!(compress(once.clone(), 0), once);
    }

    #[test]
    fn a_record_that_would_inflate_beyond_the_ratio_is_kept_as_it_is() {
        let padded = compress(vec![1; 1 << 20].into(), 0);
        assert_eq!(padded.len(), (1 << 20) / MAX_RATIO);
        let bomb = padded.slice(..padded.len() - 1);
        assert_eq!((inflated_len(&bomb), inflate(bomb.clone())), (bomb.len(), bomb));
    }

    /// Bytes from an alphabet of any size, so some shrink to nothing and some not at all.
    fn records() -> impl Strategy<Value = Bytes> {
        let of_alphabet = |largest| prop::collection::vec(0..=largest, 0..3000);
        prop_oneof![0..4u8, any::<u8>()].prop_flat_map(of_alphabet).prop_map(Bytes::from)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_record_comes_back_whole_and_never_grows(original in records()) {
            let stored = compress(original.clone(), 0);
            prop_assert!(stored == original || stored.len() <= original.len() / 4 * 3);
            prop_assert!(stored.len() * MAX_RATIO >= original.len());
            prop_assert_eq!((kind(&stored), inflated_len(&stored)), (original.first().copied(), original.len()));
            prop_assert_eq!(inflate(stored), original);
        }

        #[test]
        fn the_tail_has_no_effect_on_the_length(front in records(), tail: [u8; 32]) {
            let original = Bytes::from([&front[..], &tail].concat());
            let stored = compress(original.clone(), tail.len());
            prop_assert_eq!(stored.len(), compress([&front[..], &[0; 32]].concat().into(), tail.len()).len());
            prop_assert_eq!(inflate(stored), original);
        }

        #[test]
        fn a_damaged_record_is_kept_or_has_the_length_that_it_states(original in records(), at: usize, byte: u8) {
            let mut damaged = compress(original, 0).to_vec();
            let place = at % damaged.len().max(1);
            damaged.get_mut(place).into_iter().for_each(|old| *old = byte);
            let inflated = inflate(damaged.clone().into());
            prop_assert!(inflated == damaged || inflated.len() == inflated_len(&damaged));
        }
    }
}
