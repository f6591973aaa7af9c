//! When the messages were accepted whose ids do not tell.
//!
//! Most ids carry their time, which leads straight to their slot. One that is made from an idempotency key does not.
//! The operator copies those from the arrivals to the index, and a reader scans the arrivals that it has not reached.
//!
//! A record is a version byte, the sequence up to which the main stream has been indexed, and any number of items. Each
//! of those is 8 bytes, big-endian. An item has the last 40 bits of an id, and then 24 bits with the microseconds into
//! the slot. If those 24 bits are all set, the 40 are the number of the slot of the items that follow.

use std::collections::HashMap;

use bytes::{Buf, BufMut};
use uuid::Uuid;
use waystation_jetstream::{Error, Scan};
use waystation_message::{StoryKey, Timestamp};

use crate::entry::{VERSION, frames_of_record, key_of_frame};
use crate::store::{HistoryStore, SLOT_MICROS, Topic, Window};

const OFFSET_BITS: u32 = 24;
const SLOT_TAG: u64 = (1 << OFFSET_BITS) - 1;
/// A record is written once it has this many items.
const RECORD_ITEMS: usize = 1536;
/// The most times that are returned for one id. They are its first, and its latest.
const MAX_TIMES: usize = 100;

/// The time that an id carries, if it is of version 7.
pub(crate) fn time_in(id: Uuid) -> Option<Timestamp> {
    let millis = (id.as_u128() >> 80) as u64;
    (id.get_version_num() == 7).then_some(Timestamp(millis * 1000))
}

fn hash(id: Uuid) -> u64 {
    (id.as_u128() as u64) << OFFSET_BITS >> OFFSET_BITS
}

/// The items of one record.
#[derive(Default)]
struct Items {
    items: Vec<u64>,
    slot: Option<u64>,
}

impl Items {
    /// Adds a key, unless its id leads to its slot.
    fn add(&mut self, key: StoryKey) {
        if time_in(key.id).map(Window::slot_of) == Some(Window::slot_of(key.accepted)) {
            return;
        }
        let slot = key.accepted.0 / SLOT_MICROS;
        if self.slot.replace(slot) != Some(slot) {
            self.items.push(slot << OFFSET_BITS | SLOT_TAG);
        }
        self.items.push(hash(key.id) << OFFSET_BITS | (key.accepted.0 % SLOT_MICROS));
    }

    fn into_record(self, indexed_to: u64) -> Vec<u8> {
        let mut record = vec![VERSION];
        record.put_u64(indexed_to);
        for item in self.items {
            record.put_u64(item);
        }
        record
    }
}

/// Passes the hash and the time of each item to `visit`, and returns the sequence that the record reaches.
fn read_record(record: &[u8], mut visit: impl FnMut(u64, Timestamp)) -> Option<u64> {
    let mut rest = record.strip_prefix(&[VERSION])?;
    let indexed_to = rest.try_get_u64().ok()?;
    let mut slot_start = 0;
    for item in rest.as_chunks().0.iter().copied().map(u64::from_be_bytes) {
        match item & SLOT_TAG {
            SLOT_TAG => slot_start = (item >> OFFSET_BITS).saturating_mul(SLOT_MICROS),
            offset => visit(item >> OFFSET_BITS, Timestamp(slot_start.saturating_add(offset))),
        }
    }
    Some(indexed_to)
}

impl HistoryStore {
    /// Indexes the arrivals that have come since the last time. If there are none, it writes nothing.
    pub async fn update_index(&self) -> Result<(), Error> {
        let last_record = self.index.last_on(&self.index_subject()).await?;
        let mut written_to = last_record.and_then(|record| read_record(&record.payload, |_, _| {})).unwrap_or(0);
        let mut read_to = written_to;
        let mut scan = self.scan(Topic::AllArrivals, written_to + 1..=self.log.info().await?.last().sequence);
        let mut items = Items::default();
        while let Some(records) = scan.batch().await? {
            for record in records {
                for key in frames_of_record(&record.payload).filter_map(key_of_frame) {
                    items.add(key);
                }
                read_to = record.sequence;
                if items.items.len() >= RECORD_ITEMS {
                    self.append_to_index(std::mem::take(&mut items), read_to).await?;
                    written_to = read_to;
                }
            }
        }
        if read_to > written_to {
            self.append_to_index(items, read_to).await?;
        }
        Ok(())
    }

    async fn append_to_index(&self, items: Items, indexed_to: u64) -> Result<(), Error> {
        self.index.publish(self.index_subject().into(), None, items.into_record(indexed_to).into()).await?;
        Ok(())
    }

    /// The times at which these ids were accepted, in order, as far as the main stream's sequence `last`. Now and then
    /// a time is another id's. The times of an id that carries its own may be left out.
    pub(crate) async fn times_of(&self, ids: &[Uuid], last: u64) -> Result<HashMap<Uuid, Vec<Timestamp>>, Error> {
        let mut hashes: Vec<u64> = ids.iter().copied().map(hash).collect();
        hashes.sort_unstable();
        hashes.dedup();
        let mut times = vec![Vec::new(); hashes.len()];
        let mut visit = |hash: u64, time: Timestamp| {
            let Ok(position) = hashes.binary_search(&hash) else { return };
            let times: &mut Vec<Timestamp> = &mut times[position];
            if let Err(place) = times.binary_search(&time) {
                times.insert(place, time);
            }
            if times.len() > MAX_TIMES {
                times.remove(1);
            }
        };

        let index_end = match self.index.info().await {
            Err(Error::NoStream) => 0,
            info => info?.last().sequence,
        };
        let mut indexed_to = 0;
        let mut scan = Scan::new(&self.index, self.index_subject(), 1..=index_end);
        while let Some(records) = scan.batch().await? {
            for record in records {
                indexed_to = indexed_to.max(read_record(&record.payload, &mut visit).unwrap_or(0));
            }
        }
        let mut scan = self.scan(Topic::AllArrivals, indexed_to.saturating_add(1)..=last);
        while let Some(records) = scan.batch().await? {
            for key in records.iter().flat_map(|record| frames_of_record(&record.payload)).filter_map(key_of_frame) {
                visit(hash(key.id), key.accepted);
            }
        }
        let times_of = |id: Uuid| Some((id, times[hashes.binary_search(&hash(id)).ok()?].clone()));
        Ok(ids.iter().copied().filter_map(times_of).collect())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn an_id_that_leads_to_its_slot_is_not_indexed() {
        let id = Uuid::now_v7();
        let mut items = Items::default();
        items.add(StoryKey { id, accepted: time_in(id).unwrap() });
        assert!(items.items.is_empty());
        // The pod's clock differs from NATS's.
        items.add(StoryKey { id, accepted: Timestamp(time_in(id).unwrap().0 + SLOT_MICROS) });
        assert_eq!(items.items.len(), 2);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn every_time_is_read_back(arrivals in prop::collection::vec((any::<u64>(), 0..50_000_000_u64), 0..50)) {
            let mut items = Items::default();
            let mut written = Vec::new();
            for (id, micros) in arrivals {
                let key = StoryKey { id: Uuid::from_u128(id.into()), accepted: Timestamp(1_800_000_000_000_000 + micros) };
                items.add(key);
                written.push((hash(key.id), key.accepted));
            }
            let mut read = Vec::new();
            prop_assert_eq!(read_record(&items.into_record(7), |hash, time| read.push((hash, time))), Some(7));
            prop_assert_eq!(read, written);
        }
    }
}
