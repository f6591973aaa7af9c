//! A key-value bucket. Reads go to the leader and nothing watches, so nothing can be stale unnoticed: a writer
//! nudges the readers, who also look by themselves.

use async_nats::{HeaderMap, Subscriber};
use bytes::Bytes;
use serde_json::json;

use crate::jetstream::stream::{Conditions, Raw};
use crate::{Error, Nats, Position, Stream};

#[derive(Clone)]
pub(crate) struct Bucket {
    pub stream: Stream,
    name: String,
}

/// A key's latest value. A deleted key's is empty.
#[derive(Clone)]
pub(crate) struct Slot {
    pub position: Position,
    pub value: Bytes,
}

impl Slot {
    fn from(raw: &Raw) -> Result<Self, Error> {
        Ok(Self { position: raw.position(), value: raw.payload()? })
    }
}

impl Bucket {
    pub(crate) fn config(nats: &Nats) -> Self {
        Self::new(nats, "config")
    }

    pub(crate) fn state(nats: &Nats) -> Self {
        Self::new(nats, "state")
    }

    fn new(nats: &Nats, purpose: &str) -> Self {
        let name = format!("{}_{purpose}", nats.prefix());
        Self { stream: Stream { nats: nats.clone(), name: format!("KV_{name}").into() }, name }
    }

    pub(crate) fn subject(&self, key: &str) -> String {
        format!("$KV.{}.{key}", self.name)
    }

    pub(crate) async fn get(&self, key: &str) -> Result<Option<Slot>, Error> {
        self.stream.get_raw(json!({"last_by_subj": self.subject(key)})).await?.as_ref().map(Slot::from).transpose()
    }

    /// The first key written at or after `sequence`.
    pub(crate) async fn next(&self, sequence: u64) -> Result<Option<(String, Slot)>, Error> {
        let raw = self.stream.get_raw(json!({"seq": sequence, "next_by_subj": ">"})).await?;
        raw.map(|raw| Ok((raw.subject.splitn(3, '.').last().unwrap_or_default().into(), Slot::from(&raw)?))).transpose()
    }

    /// Writes a key, if it is at the revision `expected` (0 for none), and returns the new one. Empty deletes it.
    pub(crate) async fn put(&self, key: &str, value: Bytes, expected: Option<u64>) -> Result<u64, Error> {
        let mut headers = Conditions { last_subject_sequence: expected, ..Conditions::default() }.headers();
        if value.is_empty() {
            headers.get_or_insert_with(HeaderMap::new).insert("KV-Operation", "DEL");
        }
        Ok(self.stream.publish(self.subject(key).into(), headers, value).await?.seq)
    }

    pub(crate) async fn nudge(&self) {
        self.stream.nats.tell(self.nudge_subject().into(), Bytes::new()).await;
    }

    pub(crate) async fn nudges(&self) -> Result<Subscriber, Error> {
        self.stream.nats.subscribe(self.nudge_subject()).await
    }

    fn nudge_subject(&self) -> String {
        format!("{}.nudge.{}", self.stream.nats.prefix(), self.name)
    }
}

/// Waits for a nudge, and takes any others that have come with it.
pub(crate) async fn nudged(nudges: &mut Subscriber) {
    use futures::{FutureExt, StreamExt};
    if nudges.next().await.is_none() {
        std::future::pending::<()>().await;
    }
    while let Some(Some(_)) = nudges.next().now_or_never() {}
}
