//! One JetStream stream, read and written by sequence number. Every read is answered by the stream's leader.

use std::collections::HashMap;
use std::sync::Arc;

use async_nats::{HeaderMap, Subject, header};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::jetstream::connection::{LONG_TIMEOUT, REQUEST_TIMEOUT, parse};
use crate::jetstream::error::ApiError;
use crate::jetstream::time::server_time;
use crate::{Envelope, Error, Nats, Timestamp};

#[derive(Clone)]
pub struct Stream {
    pub(crate) nats: Nats,
    pub(crate) name: Arc<str>,
}

/// Names one stored message for good. A sequence alone does not: a stream that is made again starts over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Position {
    pub sequence: u64,
    pub stored: Timestamp,
}

#[derive(Clone, Debug)]
pub struct Record {
    pub position: Position,
    pub envelope: Envelope,
    /// Present if it came through a [`crate::Consumer`].
    pub receipt: Option<Receipt>,
}

/// The quick way to remove a message that came through a feed.
#[derive(Clone, Debug)]
pub struct Receipt(pub(crate) Subject);

impl Receipt {
    /// The number of the delivery, and the position of its message.
    pub(crate) fn read(&self) -> Option<(u64, Position)> {
        // $JS.ACK.[domain.account.]stream.consumer.deliveries.sequence.delivery.time.pending
        let before_sequence = if self.0.bytes().filter(|&byte| byte == b'.').count() == 8 { 5 } else { 7 };
        let mut numbers = self.0.split('.').skip(before_sequence).map(|token| token.parse::<u64>().ok());
        let (sequence, delivery, nanos) = (numbers.next()??, numbers.next()??, numbers.next()??);
        Some((delivery, Position { sequence, stored: Timestamp::from_nanos(nanos) }))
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

#[derive(Clone, Debug, Deserialize)]
pub struct StreamInfo {
    pub(crate) config: Map<String, Value>,
    pub(crate) state: State,
    /// The server's clock.
    #[serde(deserialize_with = "server_time")]
    pub(crate) ts: Timestamp,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct State {
    messages: u64,
    bytes: u64,
    #[serde(deserialize_with = "server_time")]
    first_ts: Timestamp,
    last_seq: u64,
    #[serde(deserialize_with = "server_time")]
    last_ts: Timestamp,
    #[serde(default)]
    subjects: HashMap<String, u64>,
}

impl StreamInfo {
    pub fn name(&self) -> &str {
        self.config.get("name").and_then(Value::as_str).unwrap_or_default()
    }

    pub fn messages(&self) -> u64 {
        self.state.messages
    }

    pub fn bytes(&self) -> u64 {
        self.state.bytes
    }

    pub fn max_bytes(&self) -> u64 {
        self.config.get("max_bytes").and_then(Value::as_u64).unwrap_or(u64::MAX)
    }

    /// Of the last message that was ever stored.
    pub fn last(&self) -> Position {
        Position { sequence: self.state.last_seq, stored: self.state.last_ts }
    }

    /// How long the first message has been in this stream.
    pub fn oldest_age(&self) -> Option<std::time::Duration> {
        (self.messages() > 0).then(|| self.ts.since(self.state.first_ts))
    }
}

/// A message as the server returns it.
#[derive(Deserialize)]
pub(crate) struct Raw {
    pub subject: String,
    seq: u64,
    #[serde(deserialize_with = "server_time")]
    time: Timestamp,
    #[serde(default)]
    data: String,
}

impl Raw {
    pub(crate) fn position(&self) -> Position {
        Position { sequence: self.seq, stored: self.time }
    }

    pub(crate) fn payload(&self) -> Result<Bytes, Error> {
        BASE64_STANDARD.decode(&self.data).map(Bytes::from).map_err(Error::unexpected)
    }

    fn record(self) -> Result<Record, Error> {
        Ok(Record { position: self.position(), envelope: Envelope::decode(self.payload()?, self.time), receipt: None })
    }
}

/// What a publish must find to be stored.
#[derive(Clone, Copy, Default)]
pub(crate) struct Conditions<'a> {
    /// No message with this id within the stream's duplicate window.
    pub id: Option<&'a str>,
    pub last_sequence: Option<u64>,
    pub last_subject_sequence: Option<u64>,
}

impl Conditions<'_> {
    pub(crate) fn headers(self) -> Option<HeaderMap> {
        let mut headers = None;
        let mut set = |name, value: String| headers.get_or_insert_with(HeaderMap::new).insert(name, value);
        self.id.inspect(|id| set(header::NATS_MESSAGE_ID, id.to_string()));
        self.last_sequence.inspect(|n| set(header::NATS_EXPECTED_LAST_SEQUENCE, n.to_string()));
        self.last_subject_sequence.inspect(|n| set(header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, n.to_string()));
        headers
    }
}

#[derive(Deserialize)]
pub(crate) struct Published {
    #[serde(default)]
    pub seq: u64,
    #[serde(default)]
    pub duplicate: bool,
    error: Option<ApiError>,
}

impl Published {
    fn confirmed(mut self) -> Result<Self, Error> {
        match self.error.take() {
            Some(error) => Err(error.into()),
            // A replicated 2.10 stream answers the retry of a refused publish so, and stores nothing.
            None if self.seq == 0 => Err(Error::unexpected("NATS acknowledged a message that it did not store")),
            None => Ok(self),
        }
    }
}

impl Stream {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub async fn info(&self) -> Result<StreamInfo, Error> {
        let info: StreamInfo =
            self.nats.api(&format!("STREAM.INFO.{}", self.name), Value::Null, REQUEST_TIMEOUT).await?;
        self.nats
            .0
            .clock_offset
            .store(info.ts.0 as i64 - Timestamp::now().0 as i64, std::sync::atomic::Ordering::Relaxed);
        Ok(info)
    }

    /// How many messages it holds. A stream that does not exist holds none.
    pub async fn messages(&self) -> Result<u64, Error> {
        match self.info().await {
            Err(Error::NoStream) => Ok(0),
            info => Ok(info?.messages()),
        }
    }

    /// The subjects that match `filter` and have messages. The server lists up to 100,000.
    pub(crate) async fn subjects(&self, filter: &str) -> Result<(StreamInfo, HashMap<String, u64>), Error> {
        let request = json!({"subjects_filter": filter});
        let mut info: StreamInfo = self.nats.api(&format!("STREAM.INFO.{}", self.name), request, LONG_TIMEOUT).await?;
        let subjects = std::mem::take(&mut info.state.subjects);
        Ok((info, subjects))
    }

    pub(crate) async fn publish(
        &self,
        subject: Subject,
        headers: Option<HeaderMap>,
        payload: Bytes,
    ) -> Result<Published, Error> {
        // A message that was stored under a higher limit has no room anywhere, and waits as for any full queue.
        if self.nats.is_connected() && payload.len() + 256 > self.nats.max_payload() {
            return Err(Error::TooLarge);
        }
        parse::<Published>(&self.nats.request(subject, headers, payload, REQUEST_TIMEOUT).await?)?.confirmed()
    }

    pub(crate) async fn get_raw(&self, request: Value) -> Result<Option<Raw>, Error> {
        #[derive(Deserialize)]
        struct Found {
            message: Raw,
        }
        match self.nats.api::<Found>(&format!("STREAM.MSG.GET.{}", self.name), request, REQUEST_TIMEOUT * 2).await {
            Ok(found) => Ok(Some(found.message)),
            Err(Error::NoMessage) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The message at `sequence`, if it is still there.
    pub async fn get(&self, sequence: u64) -> Result<Option<Record>, Error> {
        self.get_raw(json!({"seq": sequence})).await?.map(Raw::record).transpose()
    }

    /// The first message at or after `sequence` whose subject matches `filter`.
    pub(crate) async fn next(&self, sequence: u64, filter: &str) -> Result<Option<Record>, Error> {
        self.get_raw(json!({"seq": sequence, "next_by_subj": filter})).await?.map(Raw::record).transpose()
    }

    /// Asks for a message's removal. If the request is lost, the message comes through the feed again.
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
        let deleted = match self.holds(position).await {
            Ok(true) => self.delete_message(position.sequence).await,
            other => other.map(drop),
        };
        match deleted {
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
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
        Ok(())
    }

    async fn holds(&self, position: Position) -> Result<bool, Error> {
        Ok(self.get_raw(json!({"seq": position.sequence})).await?.is_some_and(|raw| raw.position() == position))
    }

    pub(crate) async fn delete_message(&self, sequence: u64) -> Result<(), Error> {
        let request = json!({"seq": sequence, "no_erase": true});
        self.nats
            .api::<IgnoredAny>(&format!("STREAM.MSG.DELETE.{}", self.name), request, REQUEST_TIMEOUT)
            .await
            .map(drop)
    }

    /// Deletes every message, and says how many there were.
    pub(crate) async fn purge(&self) -> Result<u64, Error> {
        match self.purge_where(Value::Null).await {
            Err(Error::NoStream) => Ok(0),
            other => other,
        }
    }

    pub(crate) async fn purge_where(&self, request: Value) -> Result<u64, Error> {
        let answer: Value = self.nats.api(&format!("STREAM.PURGE.{}", self.name), request, LONG_TIMEOUT).await?;
        Ok(answer["purged"].as_u64().unwrap_or(0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_real_sequence_means_stored() {
        let confirmed = |answer: &str| parse::<Published>(answer.as_bytes()).unwrap().confirmed().map(|ack| ack.seq);
        assert_eq!(confirmed(r#"{"stream":"s","seq":4}"#), Ok(4));
        assert!(confirmed(r#"{"stream":"s","seq":0,"duplicate":true}"#).is_err());
        assert_eq!(
            confirmed(r#"{"error":{"err_code":10077,"description":"maximum bytes exceeded"},"seq":0}"#),
            Err(Error::Full)
        );
    }
}
