//! A stream whose records are envelopes, or packs of them.

use std::ops::Deref;

use waystation_jetstream::{Error, Stream};
use waystation_message::pack::{SettledParts, is_pack};

use crate::metadata::HubStream;
use crate::pack::length::counted_info;
use crate::pack::notes::read_notes;
use crate::record::Record;

/// The stream behind one queue.
#[derive(Clone)]
pub struct QueueStream(pub(crate) Stream);

impl QueueStream {
    /// How many messages it holds. A stream that does not exist holds none.
    pub async fn length(&self) -> Result<u64, Error> {
        match self.info_if_any().await? {
            Some(info) if info.may_have_packs() => Ok(counted_info(self).await?.length()),
            info => Ok(info.map_or(0, |info| info.length())),
        }
    }

    /// The message at `sequence`, if it is still there. In a pack it is the one with this `number`.
    pub async fn get(&self, sequence: u64, number: Option<u8>) -> Result<Option<Record>, Error> {
        let Some(stored) = self.0.message(sequence).await? else { return Ok(None) };
        let settled = if is_pack(&stored.payload) {
            read_notes(self).await?.of(stored.position)
        } else {
            SettledParts::default()
        };
        Ok(Record::unpack(stored, settled).into_iter().find(|record| record.part.number() == number))
    }

    /// The first message of a retry queue after `sequence` that was rejected itself, and does not only wait behind one.
    pub async fn next_rejected(&self, sequence: u64) -> Result<Option<Record>, Error> {
        match self.0.first_from(sequence.saturating_add(1), "*.*.r.*.*").await {
            Err(Error::NoStream) => Ok(None),
            found => Ok(found?.map(Record::single)),
        }
    }
}

impl Deref for QueueStream {
    type Target = Stream;

    fn deref(&self) -> &Stream {
        &self.0
    }
}
