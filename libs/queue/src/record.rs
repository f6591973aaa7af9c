//! A message, as it is read from a stream.

use waystation_jetstream::{RawMessage, Receipt};
use waystation_message::compressed::inflate;
use waystation_message::pack::{Part, SettledParts, unpack};
use waystation_message::{Envelope, Position};

/// A message, and where it is stored.
#[derive(Clone, Debug)]
pub struct Record {
    /// Its place in its stream, which the messages of a pack share.
    pub position: Position,
    /// Which of the messages in that place it is.
    pub part: Part,
    /// The message.
    pub envelope: Envelope,
    /// Present if a consumer in NATS has delivered it.
    pub receipt: Option<Receipt>,
}

impl Record {
    /// The messages that are stored in one place, but for those that are settled.
    pub(crate) fn unpack(RawMessage { position, payload, .. }: RawMessage, settled: SettledParts) -> Vec<Self> {
        let record =
            |(part, bytes)| Self { position, part, envelope: Envelope::decode(bytes, position.stored), receipt: None };
        unpack(payload).into_iter().filter(|(part, _)| !settled.has(*part)).map(record).collect()
    }

    /// A message from a stream or a subject that has no packs.
    pub(crate) fn single(RawMessage { position, payload, .. }: RawMessage) -> Self {
        Self {
            position,
            part: Part::ONLY,
            envelope: Envelope::decode(inflate(payload), position.stored),
            receipt: None,
        }
    }
}
