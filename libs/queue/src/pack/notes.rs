//! The stored notes of which parts of a queue's packs are settled.
//!
//! A queue's notes are one value in the bucket `packs`, under the stream's name. A settled message stays settled, so
//! writers merge what they know with what is there. If a note is lost, messages are repeated and none is lost.
//!
//! | Bytes, for each pack | Version 1 |
//! |---|---|
//! | 8, 8 | its sequence, and when it was stored |
//! | 1 | how many messages it has |
//! | 8 | a bit for each that is settled |

use std::collections::{BTreeMap, BTreeSet};

use bytes::{Buf, BufMut, Bytes};
use futures::{StreamExt, TryStreamExt};
use waystation_jetstream::{Error, NO_REVISION, Stream};
use waystation_message::pack::SettledParts;
use waystation_message::{Position, Timestamp};

use crate::buckets::packs_bucket;
use crate::error::QueueError;

const VERSION: u8 = 1;
/// The most packs of one queue that can have a note. They then take 100 KiB.
const MAX_NOTES: usize = 4096;
/// How many packs that have notes are looked for at a time.
const CHECKS_AT_ONCE: usize = 16;

/// What is settled of each pack that has a note.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Notes(pub(super) BTreeMap<Position, SettledParts>);

/// Whether a pack that has a note is still stored.
#[derive(Clone, Copy, PartialEq)]
enum PackState {
    InQueue,
    Gone,
}

impl Notes {
    pub(crate) fn of(&self, pack: Position) -> SettledParts {
        self.0.get(&pack).copied().unwrap_or_default()
    }

    fn encode(&self) -> Bytes {
        if self.0.is_empty() {
            return Bytes::new();
        }
        let mut out = vec![VERSION];
        for (position, settled) in &self.0 {
            out.put_u64(position.sequence);
            out.put_u64(position.stored.0);
            out.put_u8(settled.count);
            out.put_u64(settled.bits);
        }
        out.into()
    }

    fn decode(stored: &[u8]) -> Option<Self> {
        let mut rest = stored.strip_prefix(&[VERSION])?;
        let mut notes = Self::default();
        while !rest.is_empty() {
            let position = Position { sequence: rest.try_get_u64().ok()?, stored: Timestamp(rest.try_get_u64().ok()?) };
            let count = rest.try_get_u8().ok()?;
            notes.0.insert(position, SettledParts { count, bits: rest.try_get_u64().ok()? });
        }
        Some(notes)
    }
}

/// The queue's notes. Some may be of packs that have left it.
pub(crate) async fn read_notes(stream: &Stream) -> Result<Notes, Error> {
    Ok(notes_and_revision(stream).await?.0)
}

/// Notes that cannot be understood count as none, which keeps every message.
async fn notes_and_revision(stream: &Stream) -> Result<(Notes, u64), Error> {
    let bucket = packs_bucket(&stream.nats);
    match bucket.get(stream.name()).await {
        Ok(Some(slot)) => Ok((Notes::decode(&slot.value).unwrap_or_default(), slot.position.sequence)),
        Ok(None) => Ok((Notes::default(), NO_REVISION)),
        Err(Error::NoStream) => bucket.stream.confirm_absence().await.map(|()| (Notes::default(), NO_REVISION)),
        Err(error) => Err(error),
    }
}

/// Removes a pack if all its messages are settled, and says whether it is still in the queue.
async fn remove_if_settled(stream: &Stream, pack: Position, settled: SettledParts) -> Result<PackState, Error> {
    if settled.is_whole() {
        stream.remove(pack, None).await?;
    } else if stream.holds(pack).await? {
        return Ok(PackState::InQueue);
    }
    Ok(PackState::Gone)
}

/// Merges `settled` into the stored notes, and takes out those of the packs that are `gone`.
pub(crate) async fn update_notes(
    stream: &Stream,
    settled: &Notes,
    gone: impl Fn(Position) -> bool,
) -> Result<(), QueueError> {
    loop {
        let (stored, revision) = notes_and_revision(stream).await?;
        let mut merged = stored.clone();
        merged.0.retain(|&pack, _| !gone(pack));
        for (pack, parts) in &settled.0 {
            merged.0.entry(*pack).or_default().merge(*parts);
        }
        if merged == stored {
            return Ok(());
        }
        if merged.0.len() > MAX_NOTES {
            return Err(QueueError::TooManyNotes(MAX_NOTES));
        }
        match packs_bucket(&stream.nats).put(stream.name(), merged.encode(), Some(revision)).await {
            Err(Error::Conflict) => {}
            written => return Ok(written.map(drop)?),
        }
    }
}

/// Applies [`remove_if_settled`] to each of these packs, and returns those that are gone.
pub(super) async fn remove_settled(stream: &Stream, packs: Notes) -> Result<BTreeSet<Position>, Error> {
    let check = |(pack, settled)| async move {
        let state = remove_if_settled(stream, pack, settled).await?;
        Ok::<_, Error>((state == PackState::Gone).then_some(pack))
    };
    let checks = futures::stream::iter(packs.0).map(check).buffer_unordered(CHECKS_AT_ONCE);
    let gone: Vec<_> = checks.try_collect().await?;
    Ok(gone.into_iter().flatten().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// These bytes are what releases have stored. They must stay readable, so never edit them.
    #[test]
    fn version_1_opens_whole() {
        let stored = hex::decode("01 0000000000000007 0000000000000009 03 0000000000000005".replace(' ', "")).unwrap();
        let pack = Position { sequence: 7, stored: Timestamp(9) };
        let notes = Notes::decode(&stored).unwrap();
        assert_eq!(notes.of(pack), SettledParts { bits: 0b101, count: 3 });
        assert_eq!(notes.of(Position { stored: Timestamp(10), ..pack }), SettledParts::default());
        assert_eq!(notes.encode(), stored);
        assert!((2..stored.len()).all(|length| Notes::decode(&stored[..length]).is_none()));
    }
}
