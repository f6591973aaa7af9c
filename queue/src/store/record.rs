//! A stream whose messages are envelopes.

use std::ops::Deref;

use super::envelope::Envelope;
use crate::jetstream::error::Error;
use crate::jetstream::stream::{RawMessage, Receipt, Stream};
use crate::jetstream::stream_info::Position;

/// A message, and where it is stored.
#[derive(Clone, Debug)]
pub struct Record {
    /// Its place in its stream.
    pub position: Position,
    /// The message.
    pub envelope: Envelope,
    /// Present if it came through a [`crate::Consumer`].
    pub receipt: Option<Receipt>,
}

impl From<RawMessage> for Record {
    fn from(RawMessage { position, payload, .. }: RawMessage) -> Self {
        Self { position, envelope: Envelope::decode(payload, position.stored), receipt: None }
    }
}

/// The stream behind one queue.
#[derive(Clone)]
pub struct QueueStream(pub(super) Stream);

impl QueueStream {
    /// The message at `sequence`, if it is still there.
    pub async fn get(&self, sequence: u64) -> Result<Option<Record>, Error> {
        Ok(self.0.message(sequence).await?.map(Record::from))
    }

    /// The first message at or after `sequence` whose subject matches `filter`.
    pub(super) async fn next(&self, sequence: u64, filter: &str) -> Result<Option<Record>, Error> {
        Ok(self.0.first_from(sequence, filter).await?.map(Record::from))
    }
}

impl Deref for QueueStream {
    type Target = Stream;

    fn deref(&self) -> &Stream {
        &self.0
    }
}
