//! Which sequences a stream holds at one moment.

use serde_json::json;
use waystation_message::Timestamp;

use crate::connection::LONG_TIMEOUT;
use crate::error::Error;
use crate::stream::Stream;
use crate::stream_info::StreamInfo;

/// The most gaps that are asked for. Their list then stays below NATS's default `max_payload`.
const MAX_GAPS: u64 = 80_000;

/// A stream's contents at one moment. The default is that of a stream that does not exist.
#[derive(Default)]
pub struct Census {
    /// NATS's clock.
    pub at: Timestamp,
    /// How many messages it holds.
    pub messages: u64,
    /// No message has a lower sequence.
    pub first: u64,
    /// The last sequence that was ever used.
    pub last: u64,
    /// Sequences between those two that have no message, in ascending order. It may lack some, or all.
    pub gaps: Vec<u64>,
    /// When the first message was stored, if there is one.
    pub first_stored: Option<Timestamp>,
}

impl Census {
    fn of(info: StreamInfo) -> Self {
        let last = info.last().sequence;
        let first_stored = info.oldest_age().map(|age| Timestamp(info.now.0.saturating_sub(age.as_micros() as u64)));
        let messages = info.messages();
        let first = if messages == 0 { last + 1 } else { info.state.first_seq };
        let mut gaps = info.state.deleted;
        gaps.sort_unstable();
        Self { at: info.now, messages, first, last, gaps, first_stored }
    }

    /// At most how many messages have a sequence above `after`. It is exact if no message is at or below it.
    pub fn messages_after(&self, after: u64) -> u64 {
        let start = self.first.max(after + 1);
        let gaps = self.gaps.iter().filter(|&&gap| (start..=self.last).contains(&gap)).count() as u64;
        (self.last + 1).saturating_sub(start + gaps).min(self.messages)
    }

    /// How many messages have ever left the stream.
    pub fn removed(&self) -> u64 {
        self.last.saturating_sub(self.messages)
    }
}

impl Stream {
    /// The stream's contents now, without the gaps.
    pub async fn census(&self) -> Result<Census, Error> {
        let absent = || Census { at: self.nats.now(), ..Census::default() };
        Ok(self.info_unless_absent().await?.map_or_else(absent, Census::of))
    }

    /// The stream's contents now, with the gaps unless there are too many.
    pub async fn census_with_gaps(&self) -> Result<Census, Error> {
        let census = self.census().await?;
        let gaps = (census.last + 1).saturating_sub(census.first + census.messages);
        if census.messages == 0 || !(1..=MAX_GAPS).contains(&gaps) {
            return Ok(census);
        }
        let operation = format!("STREAM.INFO.{}", self.name);
        let info: StreamInfo = self.nats.api(&operation, json!({"deleted_details": true}), LONG_TIMEOUT).await?;
        if info.is_leaderless() { Err(Error::NoResponders) } else { Ok(Census::of(info)) }
    }
}
