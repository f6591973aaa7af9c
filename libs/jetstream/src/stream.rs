//! One JetStream stream, read and written by sequence number. Every read is answered by the stream's leader.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::stream::Config;
use async_nats::{HeaderMap, Subject, header};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::Instant;
use waystation_message::{Position, Timestamp};

use crate::connection::{LONG_TIMEOUT, Nats, REQUEST_TIMEOUT, parse};
use crate::error::{ApiError, Cause, Error};
use crate::refusals::Operation;
use crate::stream_info::StreamInfo;
use crate::time::server_time;

/// The filter that matches every subject.
pub const EVERY_SUBJECT: &str = ">";

/// Room for the headers of a publish, which count toward `max_payload`.
const HEADER_BYTES: usize = 256;

/// The most gaps that are asked for, to find out whether a sequence is one of them.
const MAX_GAPS_LISTED: u64 = 10_000;

/// How long a patient publish goes on being tried.
const PATIENCE: Duration = Duration::from_secs(2);
/// The pause before a publish is tried again.
pub const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// A stream, by name. It need not exist.
#[derive(Clone)]
pub struct Stream {
    /// The connection that it is reached through.
    pub nats: Nats,
    pub(crate) name: Arc<str>,
}

/// A message as a stream holds it.
pub struct RawMessage {
    /// The subject that it was published to.
    pub subject: String,
    /// Its place in the stream.
    pub position: Position,
    /// Its stored bytes.
    pub payload: Bytes,
}

/// The quick way to remove a message that came through a consumer. It is the subject to acknowledge on.
#[derive(Clone, Debug)]
pub struct Receipt(pub(super) Subject);

impl Receipt {
    /// The number of the delivery, and the position of its message.
    pub(super) fn read(&self) -> Option<(u64, Position)> {
        // The subject is $JS.ACK.[domain.account.]stream.consumer.deliveries.sequence.delivery.time.pending
        let has_domain = self.0.split('.').count() > 9;
        let tokens_before_sequence = if has_domain { 7 } else { 5 };
        let mut numbers = self.0.split('.').skip(tokens_before_sequence).map(|token| token.parse::<u64>().ok());
        let sequence = numbers.next()??;
        let delivery = numbers.next()??;
        let stored = Timestamp::from_nanos(numbers.next()??);
        Some((delivery, Position { sequence, stored }))
    }
}

impl From<String> for Receipt {
    fn from(subject: String) -> Self {
        Self(subject.into())
    }
}

impl AsRef<str> for Receipt {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

/// What a publish must find to be stored.
#[derive(Clone, Copy, Default)]
pub struct Conditions<'a> {
    /// The stream has had no message with this id within its duplicate window.
    pub id: Option<&'a str>,
    /// The stream's last sequence is this.
    pub last_sequence: Option<u64>,
    /// The last sequence on the same subject is this.
    pub last_subject_sequence: Option<u64>,
}

impl Conditions<'_> {
    /// The headers that state the conditions, if there are any.
    pub fn headers(self) -> Option<HeaderMap> {
        let conditions = [
            (header::NATS_MESSAGE_ID, self.id.map(String::from)),
            (header::NATS_EXPECTED_LAST_SEQUENCE, self.last_sequence.map(|last| last.to_string())),
            (header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, self.last_subject_sequence.map(|last| last.to_string())),
        ];
        let mut headers = None;
        for (name, value) in conditions {
            if let Some(value) = value {
                headers.get_or_insert_with(HeaderMap::new).insert(name, value);
            }
        }
        headers
    }
}

/// NATS's answer to a publish.
#[derive(Deserialize)]
pub struct Published {
    /// The message's number in the stream.
    #[serde(default, rename = "seq")]
    pub sequence: u64,
    /// A message with the same id was there already, and nothing new was stored.
    #[serde(default)]
    pub duplicate: bool,
    error: Option<ApiError>,
}

impl Published {
    fn confirmed(mut self) -> Result<Self, Error> {
        match self.error.take() {
            Some(error) => Err(error.into()),
            None if self.sequence == 0 => Err(Error::NoSequence),
            None => Ok(self),
        }
    }
}

impl Stream {
    /// The stream with this name.
    pub fn new(nats: &Nats, name: String) -> Self {
        Self { nats: nats.clone(), name: name.into() }
    }

    /// The stream's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The stream's config and contents, as its leader has them now.
    pub async fn info(&self) -> Result<StreamInfo, Error> {
        self.info_with(Value::Null, REQUEST_TIMEOUT).await
    }

    /// Like [`Self::info`], for a stream that need not exist.
    pub async fn info_if_any(&self) -> Result<Option<StreamInfo>, Error> {
        match self.info().await {
            Err(Error::NoStream) => Ok(None),
            info => Ok(Some(info?)),
        }
    }

    async fn info_with(&self, request: Value, limit: Duration) -> Result<StreamInfo, Error> {
        let asked_at = Instant::now();
        let info: StreamInfo = self.nats.api(&format!("STREAM.INFO.{}", self.name), request, limit).await?;
        self.nats.clock().observe(info.now, asked_at.elapsed());
        if info.is_leaderless() { Err(Error::NoResponders) } else { Ok(info) }
    }

    /// Like [`Self::info`], with the totals of the subjects that match `filter`. There must be few of them.
    pub async fn info_with_subjects(&self, filter: &str) -> Result<StreamInfo, Error> {
        self.info_with(json!({"subjects_filter": filter}), REQUEST_TIMEOUT).await
    }

    /// The subjects that match `filter` and have messages, each with how many.
    pub async fn subjects(&self, filter: &str) -> Result<HashMap<String, u64>, Error> {
        let mut subjects = HashMap::new();
        let mut offset = 0;
        // The server lists 100,000 at a time.
        loop {
            let page = self.info_with(json!({"subjects_filter": filter, "offset": offset}), LONG_TIMEOUT).await?;
            offset += page.state.subjects.len();
            let is_last_page = page.state.subjects.is_empty() || offset >= page.matching_subjects;
            subjects.extend(page.state.subjects);
            if is_last_page {
                return Ok(subjects);
            }
        }
    }

    /// Stores a message, and returns only once that is confirmed.
    pub async fn publish(
        &self,
        subject: Subject,
        headers: Option<HeaderMap>,
        payload: Bytes,
    ) -> Result<Published, Error> {
        self.publish_within(REQUEST_TIMEOUT, subject, headers, payload).await
    }

    /// Like [`Self::publish`], but it outlasts an election or a reconnection. It tries again only after a failure that
    /// has certainly stored nothing.
    pub async fn publish_patiently(&self, subject: Subject, payload: Bytes) -> Result<Published, Error> {
        let started = tokio::time::Instant::now();
        loop {
            match self.publish(subject.clone(), None, payload.clone()).await {
                Err(error) if error.is_passing() && started.elapsed() < PATIENCE => {
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
                result => return result,
            }
        }
    }

    /// Like [`Self::publish`], and waits up to `limit` for the answer.
    pub async fn publish_within(
        &self,
        limit: Duration,
        subject: Subject,
        headers: Option<HeaderMap>,
        payload: Bytes,
    ) -> Result<Published, Error> {
        if self.nats.is_connected() && payload.len() + HEADER_BYTES > self.nats.max_payload() {
            return Err(Error::TooLarge);
        }
        let answer = self.nats.request(subject, headers, payload, limit).await;
        let published = answer.and_then(|answer| parse::<Published>(&answer)?.confirmed());
        match &published {
            Ok(_) => self.nats.refusals().clear(&self.name, Operation::Write),
            Err(error @ (Error::Refused { .. } | Error::NoSpace)) if !error.is_passing() => {
                self.nats.refusals().record(&self.name, Operation::Write, error.to_string());
            }
            Err(Error::Unanswered) => self.note_silence(),
            Err(_) => {}
        }
        published
    }

    /// Has the stream asked why it does not answer a publish, unless that has just been done.
    pub fn note_silence(&self) {
        if self.nats.refusals().may_investigate(&self.name) {
            tokio::spawn(self.clone().investigate_silence());
        }
    }

    /// After a write error, a stream with one replica answers no publish at all. It does give its reason when it is
    /// asked to delete a message, so this asks for one that cannot exist. A replicated stream changes its leader instead.
    async fn investigate_silence(self) {
        if !self.info().await.is_ok_and(|info| info.config.num_replicas == 1) {
            return;
        }
        // A sound stream refuses too, but only a disk's error names a file.
        if let Err(Error::Refused { description, .. }) = self.delete_message(i64::MAX.unsigned_abs()).await
            && description.contains('/')
        {
            self.nats.refusals().record(&self.name, Operation::Write, description);
        }
    }

    /// One read. NATS also answers "no message" when it fails to read its disk, so `None` proves nothing.
    async fn read(&self, request: &Value) -> Result<Option<RawMessage>, Error> {
        #[derive(Deserialize)]
        struct Answer {
            message: Found,
        }
        #[derive(Deserialize)]
        struct Found {
            subject: String,
            seq: u64,
            #[serde(deserialize_with = "server_time")]
            time: Timestamp,
            #[serde(default)]
            data: String,
        }
        let operation = format!("STREAM.MSG.GET.{}", self.name);
        let found = match self.nats.api::<Answer>(&operation, request, REQUEST_TIMEOUT * 2).await {
            Ok(answer) => answer.message,
            Err(Error::NoMessage) => return Ok(None),
            Err(error) => return Err(error),
        };
        let payload = BASE64_STANDARD.decode(&found.data).map_err(|error| Error::BadAnswer(Cause::new(error)))?;
        let position = Position { sequence: found.seq, stored: found.time };
        Ok(Some(RawMessage { subject: found.subject, position, payload: payload.into() }))
    }

    /// Reads a message, and believes "no message" only if `is_counted` agrees.
    async fn read_checked<F>(&self, request: &Value, is_counted: impl Fn() -> F) -> Result<Option<RawMessage>, Error>
    where
        F: Future<Output = Result<bool, Error>>,
    {
        // A message may be stored or removed between a read and a count, so one disagreement is not a fault.
        for _ in 0..3 {
            let found = self.read(request).await?;
            if found.is_some() || !is_counted().await? {
                return Ok(found);
            }
        }
        Err(Error::Unreadable(self.name.clone()))
    }

    /// Whether the stream's own figures show that it has a message at `sequence`.
    async fn counts(&self, sequence: u64) -> Result<bool, Error> {
        let mut info = self.info().await?;
        if info.messages() == 0 || !(info.state.first_seq..=info.state.last_seq).contains(&sequence) {
            return Ok(false);
        }
        if (1..=MAX_GAPS_LISTED).contains(&info.state.num_deleted) {
            info = self.info_with(json!({"deleted_details": true}), REQUEST_TIMEOUT).await?;
        }
        let state = &info.state;
        // Gaps at the end of a stream are not always counted, so the counts must add up too.
        let span = (state.last_seq + 1).saturating_sub(state.first_seq);
        let knows_every_gap = info.messages() + state.deleted.len() as u64 == span;
        let is_inside = sequence > state.first_seq && knows_every_gap && !state.deleted.contains(&sequence);
        Ok(info.messages() > 0 && (sequence == state.first_seq || is_inside))
    }

    async fn counts_any(&self, filter: &str) -> Result<bool, Error> {
        Ok(!self.subjects(filter).await?.is_empty())
    }

    /// The message at `sequence`, if it is still there.
    pub async fn message(&self, sequence: u64) -> Result<Option<RawMessage>, Error> {
        self.read_checked(&json!({"seq": sequence}), || self.counts(sequence)).await
    }

    /// Like [`Self::message`] but cheaper, for a caller that draws no conclusion from finding nothing.
    pub async fn peek(&self, sequence: u64) -> Result<Option<RawMessage>, Error> {
        self.read(&json!({"seq": sequence})).await
    }

    /// The first message at or after `sequence` whose subject matches `filter`.
    pub async fn first_from(&self, sequence: u64, filter: &str) -> Result<Option<RawMessage>, Error> {
        let request = json!({"seq": sequence, "next_by_subj": filter});
        // The stream's counts say nothing about a part of it, so only a search from the start can be checked.
        if sequence > 1 {
            return self.read(&request).await;
        }
        self.read_checked(&request, || self.counts_any(filter)).await
    }

    /// The last message on a subject.
    pub async fn last_on(&self, subject: &str) -> Result<Option<RawMessage>, Error> {
        self.read_checked(&json!({"last_by_subj": subject}), || self.counts_any(subject)).await
    }

    /// Asks for a message's removal. If the request is lost, the consumer delivers the message again.
    pub async fn acknowledge(&self, receipt: Receipt) {
        self.nats.tell(receipt.0, Bytes::new()).await;
    }

    /// Removes a message, and returns only once that is confirmed.
    pub async fn remove(&self, position: Position, receipt: Option<Receipt>) -> Result<(), Error> {
        if let Some(receipt) = receipt
            && self.nats.request(receipt.0, None, Bytes::new(), REQUEST_TIMEOUT).await.is_ok()
        {
            return Ok(());
        }
        // Looking first keeps an old position from deleting another message, in a stream that was made again.
        if self.holds_unless_gone(position).await? { self.remove_unchecked(position).await } else { Ok(()) }
    }

    /// Like [`Self::holds`], but a stream that does not exist holds nothing.
    pub async fn holds_unless_gone(&self, position: Position) -> Result<bool, Error> {
        match self.holds(position).await {
            Err(Error::NoStream) => Ok(false),
            other => other,
        }
    }

    /// Removes whichever message has this position's sequence. The caller knows that the stream was not made again.
    pub async fn remove_unchecked(&self, position: Position) -> Result<(), Error> {
        match self.delete_message(position.sequence).await {
            Err(Error::NoStream | Error::NoMessage) => Ok(()),
            Err(Error::Refused { .. }) if self.holds(position).await == Ok(false) => Ok(()),
            other => other,
        }
    }

    /// Acknowledges again, and waits until the message is gone. NATS acts on acknowledgements in order, so all the
    /// earlier ones have then taken effect too.
    pub async fn await_removal(&self, receipt: Receipt) -> Result<(), Error> {
        self.nats.request(receipt.0.clone(), None, Bytes::new(), REQUEST_TIMEOUT).await?;
        while let Some((_, position)) = receipt.read()
            && self.holds(position).await?
        {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        Ok(())
    }

    /// Whether the message at this position is still there.
    pub async fn holds(&self, position: Position) -> Result<bool, Error> {
        Ok(self.message(position.sequence).await?.is_some_and(|message| message.position == position))
    }

    pub(crate) async fn delete_message(&self, sequence: u64) -> Result<(), Error> {
        let request = json!({"seq": sequence, "no_erase": true});
        self.nats.api::<IgnoredAny>(&format!("STREAM.MSG.DELETE.{}", self.name), request, REQUEST_TIMEOUT).await?;
        Ok(())
    }

    /// Deletes the messages that a purge request selects, and says how many there were.
    pub async fn purge_where(&self, request: Value) -> Result<u64, Error> {
        #[derive(Deserialize)]
        struct Answer {
            purged: u64,
        }
        let answer: Answer = self.nats.api(&format!("STREAM.PURGE.{}", self.name), request, LONG_TIMEOUT).await?;
        Ok(answer.purged)
    }

    /// Creates or updates the stream, as `operation` says.
    pub async fn configure(&self, operation: &str, config: &Config) -> Result<StreamInfo, Error> {
        self.nats.api(&format!("STREAM.{operation}.{}", self.name), config, LONG_TIMEOUT).await
    }

    /// Deletes the stream with all that it holds.
    pub async fn delete(&self) -> Result<(), Error> {
        match self.nats.api::<IgnoredAny>(&format!("STREAM.DELETE.{}", self.name), (), LONG_TIMEOUT).await {
            Ok(_) | Err(Error::NoStream) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_real_sequence_means_stored() {
        let confirmed =
            |answer: &str| parse::<Published>(answer.as_bytes()).unwrap().confirmed().map(|stored| stored.sequence);
        assert_eq!(confirmed(r#"{"stream":"s","seq":4}"#), Ok(4));
        assert!(confirmed(r#"{"stream":"s","seq":0,"duplicate":true}"#).is_err());
        assert_eq!(
            confirmed(r#"{"error":{"err_code":10077,"description":"maximum bytes exceeded"},"seq":0}"#),
            Err(Error::Full)
        );
    }
}
