//! Reading through a stream without claiming anything. Work queues allow no second consumer, so it goes by sequence.

use futures::future::{try_join, try_join_all};
use waystation_jetstream::{EVERY_SUBJECT, Error, RawMessage};
use waystation_message::compressed::inflated_len;
use waystation_message::pack::{SettledParts, is_pack};
use waystation_message::{Position, RECORD_OVERHEAD, Timestamp};

use crate::pack::notes::{Notes, read_notes};
use crate::queue_stream::QueueStream;
use crate::record::Record;

/// The most messages that are asked for at once.
const MAX_WIDTH: u64 = 64;
/// The most bytes that one batch should bring, as they are stored and once they are inflated.
const MAX_BYTES: u64 = 16 << 20;

/// Walks the messages that a stream held when the walk began, a bounded batch at a time.
pub struct Browser {
    stream: QueueStream,
    next: u64,
    last: u64,
    /// How many sequences the next batch covers.
    width: u64,
    stream_messages: u64,
    stream_bytes: u64,
    /// The stored size of the smallest message so far.
    smallest: u64,
    /// They are read when the first pack is found.
    notes: Option<Notes>,
}

impl Browser {
    /// Starts after the sequence `after`. A stream that does not exist is empty.
    pub async fn open(stream: QueueStream, after: u64) -> Result<Self, Error> {
        let info = stream.info_unless_absent().await?;
        Ok(Self {
            stream,
            next: after.saturating_add(1),
            last: info.as_ref().map_or(0, |info| info.last().sequence),
            width: 1,
            stream_messages: info.as_ref().map_or(0, |info| info.messages()),
            stream_bytes: info.as_ref().map_or(0, |info| info.bytes()),
            smallest: u64::MAX,
            notes: None,
        })
    }

    /// Passes over the messages that were stored before `time`.
    pub async fn skip_to(&mut self, time: Timestamp) -> Result<(), Error> {
        let mut beyond = self.last + 1;
        while self.next < beyond {
            let middle = self.next.midpoint(beyond);
            match self.stream.first_from(middle, EVERY_SUBJECT).await? {
                Some(found) if found.position.stored < time => self.next = found.position.sequence + 1,
                _ => beyond = middle,
            }
        }
        Ok(())
    }

    /// Ends the walk at this sequence, or sooner.
    #[must_use]
    pub fn until(self, last: u64) -> Self {
        Self { last: self.last.min(last), ..self }
    }

    /// The last sequence that the walk covers.
    pub fn last(&self) -> u64 {
        self.last
    }

    /// The next messages, in order. It is empty at the end.
    pub async fn batch(&mut self) -> Result<Vec<Record>, Error> {
        loop {
            let stored = self.raw_batch().await?;
            let is_end = stored.is_empty();
            let unpack = |stored: RawMessage| {
                let settled = self.settled(stored.position);
                Record::unpack(stored, settled)
            };
            let records: Vec<_> = stored.into_iter().flat_map(unpack).collect();
            if is_end || !records.is_empty() {
                return Ok(records);
            }
        }
    }

    /// Which messages were settled in a record that the walk has brought.
    pub(crate) fn settled(&self, pack: Position) -> SettledParts {
        self.notes.as_ref().map(|notes| notes.of(pack)).unwrap_or_default()
    }

    /// The next records, with their subjects and their bytes as they are stored.
    pub(crate) async fn raw_batch(&mut self) -> Result<Vec<RawMessage>, Error> {
        if self.next > self.last {
            return Ok(Vec::new());
        }
        // Only the first read may jump over a gap. If all did, each would bring the same message from behind it.
        let end = self.next.saturating_add(self.width).min(self.last + 1);
        let first = self.stream.first_from(self.next, EVERY_SUBJECT);
        let others = try_join_all((self.next + 1..end).map(|sequence| self.stream.peek(sequence)));
        let (first, others) = match try_join(first, others).await {
            Err(Error::NoStream) => return self.stream.confirm_absence().await.map(|()| Vec::new()),
            read => read?,
        };
        let mut records: Vec<RawMessage> = others.into_iter().flatten().chain(first).collect();
        records.retain(|record| record.position.sequence <= self.last);
        records.sort_by_key(|record| record.position);
        records.dedup_by_key(|record| record.position);
        records.truncate(how_many_fit(&records));
        if self.notes.is_none() && records.iter().any(|record| is_pack(&record.payload)) {
            self.notes = Some(read_notes(&self.stream).await?);
        }

        self.next = records.last().map_or(self.last, |record| record.position.sequence) + 1;
        self.smallest =
            records.iter().map(|record| record.payload.len() as u64 + RECORD_OVERHEAD).fold(self.smallest, u64::min);
        // Asking for many at once pays only where the sequences are dense.
        self.width = (records.len() as u64 * 2).min(self.safe_width()).clamp(1, MAX_WIDTH);
        Ok(records)
    }

    /// How many messages fit in a batch. NATS does not tell a message's size in advance, so this goes by the totals.
    fn safe_width(&self) -> u64 {
        let bytes_in_larger = self.stream_bytes.saturating_sub(self.stream_messages.saturating_mul(self.smallest));
        let are_all_alike = bytes_in_larger <= MAX_BYTES;
        let expected_size = if are_all_alike { self.smallest } else { self.stream.nats.max_payload() as u64 };
        MAX_BYTES / expected_size.max(1)
    }
}

/// How many of the first records fit in a batch once they are inflated. The first always does.
fn how_many_fit(records: &[RawMessage]) -> usize {
    let mut bytes = 0;
    let fits = |record: &&RawMessage| {
        bytes += inflated_len(&record.payload) as u64;
        bytes <= MAX_BYTES
    };
    records.iter().take_while(fits).count().max(1)
}
