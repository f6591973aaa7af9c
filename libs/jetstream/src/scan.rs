//! Reading many messages of a stream in order, with no consumer. The stream must allow direct gets.

use std::ops::RangeInclusive;

use async_nats::{Message, header};
use futures::StreamExt;
use serde_json::json;
use tokio::time::timeout;

use crate::connection::{REQUEST_TIMEOUT, encode};
use crate::error::Error;
use crate::stream::Stream;

/// A batch ends at whichever of these it reaches first. Its last message may take it over the bytes.
const BATCH_MESSAGES: usize = 2000;
const BATCH_BYTES: usize = 1 << 20;

/// A message that a scan has found.
pub struct Found {
    /// Its number in the stream.
    pub sequence: u64,
    /// Its stored bytes.
    pub payload: bytes::Bytes,
}

/// Reads the messages whose subjects match a filter, a bounded batch at a time.
///
/// Any replica may answer a direct get, and it may be behind. So the leader is always asked for what follows the last
/// batch.
pub struct Scan {
    stream: Stream,
    filter: String,
    next: u64,
    last: u64,
    /// The next read is a direct get.
    expects_batch: bool,
}

impl Scan {
    /// A scan of these sequences.
    pub fn new(stream: &Stream, filter: String, sequences: RangeInclusive<u64>) -> Self {
        let next = (*sequences.start()).max(1);
        Self { stream: stream.clone(), filter, next, last: *sequences.end(), expects_batch: true }
    }

    /// The next messages, or nothing at the end.
    pub async fn batch(&mut self) -> Result<Option<Vec<Found>>, Error> {
        if self.next > self.last {
            return Ok(None);
        }
        let mut found = Vec::new();
        if self.expects_batch && self.stream.nats.is_connected() {
            // What has come of a batch that fails is still in order, and the leader is asked for the rest.
            let has_more = timeout(REQUEST_TIMEOUT * 2, self.read_directly(&mut found)).await;
            self.expects_batch = has_more == Ok(Some(true));
        }
        if found.is_empty() {
            let message = self.stream.first_from(self.next, &self.filter).await?;
            found
                .extend(message.map(|message| Found { sequence: message.position.sequence, payload: message.payload }));
            self.expects_batch = true;
        }
        self.next = found.last().map_or(self.last, |message| message.sequence).saturating_add(1);
        found.retain(|message| message.sequence <= self.last);
        Ok((!found.is_empty()).then_some(found))
    }

    /// Adds one batch to `found`. Returns whether the replica has more, or nothing if the batch did not end properly.
    async fn read_directly(&self, found: &mut Vec<Found>) -> Option<bool> {
        let nats = &self.stream.nats;
        let inbox = nats.transport().new_inbox();
        let mut answers = nats.subscribe(inbox.clone()).await.ok()?;
        let subject = nats.api_subject(&format!("DIRECT.GET.{}", self.stream.name));
        let request =
            json!({"seq": self.next, "next_by_subj": self.filter, "batch": BATCH_MESSAGES, "max_bytes": BATCH_BYTES});
        nats.transport().publish_with_reply(subject, inbox, None, encode(&request)).await.ok()?;
        loop {
            let answer = answers.next().await?;
            if answer.status.is_some() {
                return Some(number(&answer, "Nats-Num-Pending")? > 0);
            }
            // Each answer names the one before it, which shows whether any was lost on the way.
            let previous = found.last().map_or(0, |message| message.sequence);
            if number(&answer, header::NATS_LAST_SEQUENCE)? != previous {
                return None;
            }
            found.push(Found { sequence: number(&answer, header::NATS_SEQUENCE)?, payload: answer.payload });
        }
    }
}

fn number(message: &Message, name: impl header::IntoHeaderName) -> Option<u64> {
    message.headers.as_ref()?.get(name)?.as_str().parse().ok()
}
