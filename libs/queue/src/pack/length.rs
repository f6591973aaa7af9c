//! Counting a queue's messages, and not its records.
//!
//! A pack's subject ends with the number of its messages, so NATS's totals for each subject give the count.

use waystation_jetstream::{EVERY_SUBJECT, Error, Stream, StreamInfo};

use super::notes::{Notes, read_notes, remove_settled, update_notes};
use crate::error::QueueError;

/// What stands between a queue's root and the count, in a pack's subject.
pub(crate) const PACK_TOKENS: &str = ".q.pack.";

/// NATS takes a stream's state and its totals one after the other, so they disagree if a write comes between.
const TRIES_TO_AGREE: usize = 3;

/// Whether it holds any pack.
pub(crate) async fn has_packs(stream: &Stream) -> Result<bool, Error> {
    Ok(stream.subjects(EVERY_SUBJECT).await?.keys().any(|subject| subject.contains(PACK_TOKENS)))
}

/// The state of a destination's first queue, with its packed messages counted.
pub(crate) async fn counted_info(stream: &Stream) -> Result<StreamInfo, Error> {
    let mut info = stream.info_with_subjects(EVERY_SUBJECT).await?;
    for _ in 1..TRIES_TO_AGREE {
        if info.subjects().map(|(_, records)| records).sum::<u64>() == info.messages() {
            break;
        }
        info = stream.info_with_subjects(EVERY_SUBJECT).await?;
    }
    let beyond_first = |(subject, records): (&str, u64)| {
        let count: u64 = subject.rsplit_once(PACK_TOKENS)?.1.parse().ok()?;
        Some(records * count.saturating_sub(1))
    };
    let packed: u64 = info.subjects().filter_map(beyond_first).sum();
    if packed > 0 {
        let notes = read_notes(stream).await?;
        // A finished pack has left the queue, or is about to.
        let current = notes.0.iter().filter(|(pack, settled)| info.may_hold(**pack) && !settled.is_whole());
        info.beyond_records = packed.saturating_sub(current.map(|(_, settled)| settled.messages()).sum());
    }
    Ok(info)
}

/// Removes the finished packs, and the notes that have outlasted their packs. A crash can leave either, and they
/// would make a count wrong.
pub(crate) async fn tidy_notes(stream: &Stream) -> Result<(), QueueError> {
    let gone = remove_settled(stream, read_notes(stream).await?).await?;
    update_notes(stream, &Notes::default(), |pack| gone.contains(&pack)).await
}
