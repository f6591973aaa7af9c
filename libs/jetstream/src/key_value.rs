//! A key-value bucket. Reads go to the leader and nothing watches, so nothing can be stale unnoticed: a writer
//! nudges the readers, who also look by themselves.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use async_nats::HeaderMap;
use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryStreamExt};
use waystation_message::Position;

use crate::connection::Nats;
use crate::error::Error;
use crate::stream::{Conditions, EVERY_SUBJECT, RawMessage, Stream};
use crate::transport::Subscription;

/// The revision to expect of a key that has never been written.
pub const NO_REVISION: u64 = 0;

const READS_AT_ONCE: usize = 64;

/// A key-value bucket, by name. It need not exist.
#[derive(Clone)]
pub struct Bucket {
    /// The stream that holds it.
    pub stream: Stream,
    name: String,
}

/// A key's latest value.
#[derive(Clone)]
pub struct Slot {
    /// Its sequence is the key's revision.
    pub position: Position,
    /// It is empty if the key has been deleted.
    pub value: Bytes,
}

impl From<RawMessage> for Slot {
    fn from(message: RawMessage) -> Self {
        Self { position: message.position, value: message.payload }
    }
}

impl Bucket {
    /// The bucket whose name is the connection's prefix and `purpose`.
    pub fn new(nats: &Nats, purpose: &str) -> Self {
        let name = format!("{}_{purpose}", nats.prefix());
        Self { stream: Stream::new(nats, format!("KV_{name}")), name }
    }

    /// The subject that a key's values are stored on.
    pub fn subject(&self, key: &str) -> String {
        format!("$KV.{}.{key}", self.name)
    }

    /// A key's latest value, unless it has never been written.
    pub async fn get(&self, key: &str) -> Result<Option<Slot>, Error> {
        Ok(self.stream.last_on(&self.subject(key)).await?.map(Slot::from))
    }

    /// The keys whose latest values are at these sequences, with those values.
    pub async fn read_range(&self, sequences: RangeInclusive<u64>) -> Result<Vec<(String, Slot)>, Error> {
        let reads: Vec<_> = sequences.map(|sequence| self.stream.peek(sequence)).collect();
        let messages: Vec<_> = futures::stream::iter(reads).buffered(READS_AT_ONCE).try_collect().await?;
        Ok(messages.into_iter().flatten().map(|message| self.entry(message)).collect())
    }

    /// Every key and its value.
    pub async fn read_all(&self) -> Result<BTreeMap<String, Slot>, Error> {
        let subjects = self.stream.subjects(EVERY_SUBJECT).await?;
        let reads: Vec<_> = subjects.keys().map(|subject| self.stream.last_on(subject)).collect();
        let messages: Vec<_> = futures::stream::iter(reads).buffer_unordered(READS_AT_ONCE).try_collect().await?;
        Ok(messages.into_iter().flatten().map(|message| self.entry(message)).collect())
    }

    fn entry(&self, message: RawMessage) -> (String, Slot) {
        let key = message.subject.strip_prefix(&self.subject("")).unwrap_or_default().to_owned();
        (key, message.into())
    }

    /// Writes a key if it is at the revision `expected`, and returns the new revision. An empty value deletes it.
    pub async fn put(&self, key: &str, value: Bytes, expected: Option<u64>) -> Result<u64, Error> {
        let mut headers = Conditions { last_subject_sequence: expected, ..Conditions::default() }.headers();
        if value.is_empty() {
            headers.get_or_insert_with(HeaderMap::new).insert("KV-Operation", "DEL");
        }
        // A bucket's own subjects do not cross into a domain. The domain's API passes them on.
        let nats = &self.stream.nats;
        let subject = if nats.has_domain() { nats.api_subject(&self.subject(key)) } else { self.subject(key).into() };
        Ok(self.stream.publish(subject, headers, value).await?.sequence)
    }

    /// Tells the readers to look now.
    pub async fn nudge(&self) {
        self.stream.nats.tell(self.nudge_subject().into(), Bytes::new()).await;
    }

    /// Starts to listen for nudges.
    pub async fn nudges(&self) -> Result<Nudges, Error> {
        Ok(Nudges(self.stream.nats.subscribe(self.nudge_subject()).await?))
    }

    fn nudge_subject(&self) -> String {
        format!("{}.nudge.{}", self.stream.nats.prefix(), self.name)
    }
}

/// The nudges of a bucket's writers.
pub struct Nudges(Subscription);

impl Nudges {
    /// Waits for a nudge, and takes any others that have come with it.
    pub async fn next(&mut self) {
        if self.0.next().await.is_none() {
            std::future::pending::<()>().await;
        }
        while let Some(Some(_)) = self.0.next().now_or_never() {}
    }
}
