//! Reading through a stream without claiming anything. Work queues allow no second consumer, so it goes by sequence.

use futures::future::try_join_all;

use crate::{Error, Record, Stream};

const WIDEST: u64 = 64;
const MOST_BYTES: u64 = 8 << 20;

/// Walks the messages that a stream held when the walk began, a bounded batch at a time.
pub struct Browser {
    stream: Stream,
    next: u64,
    last: u64,
    width: u64,
}

impl Browser {
    /// Starts after the sequence `after`. A stream that does not exist is empty.
    pub async fn open(stream: Stream, after: u64) -> Result<Self, Error> {
        let last = match stream.info().await {
            Ok(info) => info.last().sequence,
            Err(Error::NoStream) => 0,
            Err(error) => return Err(error),
        };
        Ok(Self { stream, next: after.saturating_add(1), last, width: 1 })
    }

    /// Ends the walk at this sequence, or sooner.
    pub fn until(self, last: u64) -> Self {
        Self { last: self.last.min(last), ..self }
    }

    /// The last sequence that the walk covers.
    pub fn last(&self) -> u64 {
        self.last
    }

    /// The next messages, in order. Empty at the end.
    pub async fn batch(&mut self) -> Result<Vec<Record>, Error> {
        let sequences = self.next..self.next.saturating_add(self.width).min(self.last + 1);
        let found = try_join_all(sequences.map(|sequence| self.stream.next(sequence, ">"))).await?;
        let mut records: Vec<Record> =
            found.into_iter().flatten().filter(|r| r.position.sequence <= self.last).collect();
        records.sort_by_key(|record| record.position);
        records.dedup_by_key(|record| record.position);
        self.next = records.last().map_or(self.last, |record| record.position.sequence) + 1;
        // Asking for many at once pays only where sequences are dense and messages small.
        let largest = records.iter().map(|record| record.envelope.size() as u64).max().unwrap_or(1);
        self.width = (records.len() as u64 * 2).min(MOST_BYTES / largest).clamp(1, WIDEST);
        Ok(records)
    }
}
