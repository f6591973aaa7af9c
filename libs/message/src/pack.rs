//! A pack as it is stored. All numbers are big-endian.
//!
//! | Bytes | Version 1 |
//! |---|---|
//! | 1 | 129, which no envelope starts with |
//! | 4 + n, from 2 to 64 times | an envelope, with its length before it |

use bytes::{BufMut, Bytes};
use serde::{Deserialize, Serialize};

use crate::compressed;
use crate::envelope::take;

const VERSION: u8 = 129;
/// The bytes that a pack adds to each of its messages.
pub const LENGTH_BYTES: usize = 4;

/// Which of a record's messages is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "(u8, u8)", into = "(u8, u8)")]
pub struct Part {
    index: u8,
    count: u8,
}

impl Part {
    /// The most messages in a pack.
    pub const MAX_PER_PACK: usize = 64;

    /// The one message of a record that is no pack.
    pub const ONLY: Self = Self { index: 0, count: 1 };

    /// Whether the message shares its record with others.
    pub fn is_packed(self) -> bool {
        self.count > 1
    }

    /// The message's number in its pack, counted from 1.
    pub fn number(self) -> Option<u8> {
        self.is_packed().then_some(self.index + 1)
    }

    /// How many messages of its record come after it.
    pub fn followers(self) -> u8 {
        self.count - self.index - 1
    }
}

impl TryFrom<(u8, u8)> for Part {
    type Error = &'static str;

    fn try_from((index, count): (u8, u8)) -> Result<Self, Self::Error> {
        let exists = index < count && usize::from(count) <= Self::MAX_PER_PACK;
        exists.then_some(Self { index, count }).ok_or("no pack has such a part")
    }
}

impl From<Part> for (u8, u8) {
    fn from(part: Part) -> Self {
        (part.index, part.count)
    }
}

/// The parts of one pack that are settled. Bit 0 stands for its first message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SettledParts {
    /// A bit for each message.
    pub bits: u64,
    /// How many messages the pack has. It is 0 while none is settled.
    pub count: u8,
}

impl SettledParts {
    /// Whether this message is settled.
    pub fn has(self, part: Part) -> bool {
        self.bits & (1 << part.index) != 0
    }

    /// Settles a message.
    pub fn add(&mut self, part: Part) {
        self.merge(Self { bits: 1 << part.index, count: part.count });
    }

    /// Settles all that `other` has settled.
    pub fn merge(&mut self, other: Self) {
        self.bits |= other.bits;
        self.count = self.count.max(other.count);
    }

    /// How many messages are settled.
    pub fn messages(self) -> u64 {
        self.bits.count_ones().into()
    }

    /// Whether every message of the pack is settled.
    pub fn is_whole(self) -> bool {
        self.count > 0 && self.bits.trailing_ones() == u32::from(self.count)
    }
}

/// Puts from 2 to [`Part::MAX_PER_PACK`] stored envelopes into one record.
pub fn pack(envelopes: &[Bytes]) -> Bytes {
    let size: usize = envelopes.iter().map(|envelope| LENGTH_BYTES + envelope.len()).sum();
    let mut out = Vec::with_capacity(1 + size);
    out.put_u8(VERSION);
    for envelope in envelopes {
        out.put_u32(envelope.len() as u32);
        out.put_slice(envelope);
    }
    out.into()
}

/// Whether a record is meant to be a pack, compressed or not.
pub fn is_pack(record: &[u8]) -> bool {
    compressed::kind(record) == Some(VERSION)
}

/// The bytes of each message in a record, inflated. A record that is no sound pack is one message, which its reader keeps
/// as unreadable if it is no envelope either.
///
/// A packed message is copied out, so that one which waits does not keep its whole pack in memory.
pub fn unpack(record: Bytes) -> Vec<(Part, Bytes)> {
    let record = compressed::inflate(record);
    let Some(envelopes) = split(&record) else { return vec![(Part::ONLY, record)] };
    let count = envelopes.len() as u8;
    (0..).zip(envelopes).map(|(index, envelope)| (Part { index, count }, Bytes::copy_from_slice(envelope))).collect()
}

fn split(record: &[u8]) -> Option<Vec<&[u8]>> {
    let mut rest = record.strip_prefix(&[VERSION])?;
    let mut envelopes = Vec::with_capacity(Part::MAX_PER_PACK);
    while !rest.is_empty() && envelopes.len() < Part::MAX_PER_PACK {
        envelopes.push(take(&mut rest)?);
    }
    (rest.is_empty() && envelopes.len() > 1).then_some(envelopes)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// These bytes are what releases have stored. They must stay readable, so never edit them.
    #[test]
    fn version_1_opens_whole() {
        let stored = Bytes::from_static(b"\x81\0\0\0\x02ab\0\0\0\x01c");
        let parts: Vec<_> = unpack(stored.clone()).into_iter().map(|(part, bytes)| (part.number(), bytes)).collect();
        assert_eq!(parts, [(Some(1), "ab".into()), (Some(2), "c".into())]);
        assert_eq!(pack(&["ab".into(), "c".into()]), stored);
    }

    #[test]
    fn a_compressed_pack_is_still_a_pack() {
        let plain = pack(&[vec![1; 400].into(), vec![2; 400].into()]);
        let stored = compressed::compress(plain.clone(), 0);
        assert!(stored.len() < plain.len() && is_pack(&stored));
        assert_eq!(unpack(stored), unpack(plain));
        assert!(!is_pack(&compressed::compress(vec![1; 800].into(), 0)));
    }

    #[test]
    fn a_record_with_too_many_parts_is_kept_as_it_is() {
        let stored = pack(&vec![Bytes::from("a"); Part::MAX_PER_PACK + 1]);
        assert_eq!(unpack(stored.clone()), [(Part::ONLY, stored)]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_pack_is_whole_only_when_its_last_part_is_settled(
            order in (2..=Part::MAX_PER_PACK).prop_flat_map(|count| Just((0..count).collect::<Vec<_>>()).prop_shuffle())
        ) {
            let envelopes: Vec<Bytes> = (0..order.len()).map(|index| index.to_string().into()).collect();
            let parts = unpack(pack(&envelopes));
            let mut settled = SettledParts::default();
            for index in order {
                let (part, bytes) = &parts[index];
                prop_assert_eq!(bytes, &envelopes[index]);
                prop_assert!(!settled.is_whole() && !settled.has(*part));
                settled.add(*part);
                prop_assert!(settled.has(*part));
            }
            prop_assert!(settled.is_whole());
        }

        #[test]
        fn no_byte_of_a_damaged_pack_is_dropped(tail in prop::collection::vec(0..3u8, 0..40)) {
            let stored = Bytes::from([&[VERSION], &tail[..]].concat());
            let parts: Vec<Bytes> = unpack(stored.clone()).into_iter().map(|(_, bytes)| bytes).collect();
            prop_assert_eq!(if parts.len() == 1 { parts[0].clone() } else { pack(&parts) }, stored);
        }
    }
}
