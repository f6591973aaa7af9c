//! The state bucket: which pods are alive, who owns which queues, and how each worker is doing.
//!
//! | Key | Written by | Value |
//! |---|---|---|
//! | `pod.<id>` | the pod, about once a second | [`Presence`]. For a dispatcher it is the lease |
//! | `owner.<hash>` | the dispatcher that claims the queues | its pod id. Good for as long as that pod's key exists |
//! | `report.<hash>` | the owner, on change | [`Report`] |

use std::collections::BTreeMap;
use std::time::Duration;

use async_nats::Subscriber;
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::jetstream::key_value::{Bucket, Slot, nudged};
use crate::{Error, Nats, PRESENCE, Report, Timestamp};

/// How long the mark of a deleted key stays, for readers to see it.
const TOMBSTONE_LIFE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Ingest,
    Dispatcher,
}

impl Role {
    pub fn label(self) -> &'static str {
        ["ingest", "dispatcher"][self as usize]
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Presence {
    pub role: Role,
    pub name: String,
    /// The oldest config that the pod still acts on.
    pub generation: u64,
    /// How long after this was written the pod may be taken for dead.
    pub lease_millis: u64,
    /// It is shutting down, and wants no more queues.
    pub leaving: bool,
    /// How long ago this was written, by NATS's clock.
    #[serde(skip)]
    pub age: Duration,
}

impl Presence {
    pub fn has_lapsed(&self) -> bool {
        self.age > Duration::from_millis(self.lease_millis)
    }
}

pub(crate) fn encode(value: &impl Serialize) -> Bytes {
    serde_json::json!(value).to_string().into()
}

pub(crate) fn decode<T: DeserializeOwned>(slot: &Slot) -> Option<T> {
    serde_json::from_slice(&slot.value).ok()
}

/// A copy of the state bucket, as of the last [`ClusterState::refresh`].
pub struct ClusterState {
    bucket: Bucket,
    nudges: Subscriber,
    slots: BTreeMap<String, Slot>,
    cursor: u64,
    /// NATS's clock, so that no two pods' clocks are ever compared.
    now: Timestamp,
}

impl ClusterState {
    pub async fn new(nats: &Nats) -> Result<Self, Error> {
        let bucket = Bucket::state(nats);
        Ok(Self { nudges: bucket.nudges().await?, bucket, slots: BTreeMap::new(), cursor: 0, now: Timestamp(0) })
    }

    /// Returns when someone has made a change that should not wait for the next look.
    pub async fn nudged(&mut self) {
        nudged(&mut self.nudges).await;
    }

    pub async fn refresh(&mut self) -> Result<(), Error> {
        let info = self.bucket.stream.info().await?;
        // Keys have gone without a trace: old marks were swept, or the bucket was made again.
        if info.last().sequence < self.cursor || (info.messages() as usize) < self.slots.len() {
            (self.slots, self.cursor) = (BTreeMap::new(), 0);
        }
        while info.last().sequence > 0
            && let Some((key, slot)) = self.bucket.next(self.cursor + 1).await?
        {
            self.cursor = slot.position.sequence;
            self.slots.insert(key, slot);
        }
        self.now = info.ts;
        Ok(())
    }

    /// Every pod that has a key, by id.
    pub fn pods(&self) -> impl Iterator<Item = (&str, Presence)> {
        let keys = self.slots.range::<str, _>((std::ops::Bound::Included("pod."), std::ops::Bound::Unbounded));
        keys.map_while(|(key, _)| key.strip_prefix("pod.")).filter_map(|id| Some((id, self.pod(id)?)))
    }

    pub fn pod(&self, id: &str) -> Option<Presence> {
        let slot = self.slots.get(&format!("pod.{id}"))?;
        Some(Presence { age: self.now.since(slot.position.stored), ..decode(slot)? })
    }

    /// The id of the pod that owns the queues with this hash.
    pub fn owner(&self, hash: &str) -> Option<&str> {
        let pod = str::from_utf8(&self.slots.get(&format!("owner.{hash}"))?.value).ok()?;
        self.slots.get(&format!("pod.{pod}")).is_some_and(|slot| !slot.value.is_empty()).then_some(pod)
    }

    pub fn report(&self, hash: &str) -> Report {
        self.slots.get(&format!("report.{hash}")).and_then(decode).unwrap_or_default()
    }

    /// Writes a key unless it has changed since the last refresh.
    async fn swap(&self, key: String, value: Bytes) -> Result<(), Error> {
        let revision = self.slots.get(&key).map_or(0, |slot| slot.position.sequence);
        match self.bucket.put(&key, value.clone(), Some(revision)).await {
            // The mark of a deletion may have been swept since.
            Err(Error::Conflict) if revision > 0 && !value.is_empty() => self.bucket.put(&key, value, Some(0)).await,
            other => other,
        }
        .map(drop)
    }

    /// Ends a silent pod's lease, unless it has just renewed it. Its next renewal then fails.
    pub async fn revoke(&self, pod: &str) -> Result<(), Error> {
        self.swap(format!("pod.{pod}"), Bytes::new()).await
    }

    pub async fn claim(&self, hash: &str, pod: &str) -> Result<(), Error> {
        self.swap(format!("owner.{hash}"), pod.to_owned().into()).await
    }

    pub async fn release(&self, hash: &str) -> Result<(), Error> {
        self.swap(format!("owner.{hash}"), Bytes::new()).await?;
        self.bucket.nudge().await;
        Ok(())
    }

    /// Deletes the keys of dead pods, and those of queues for which `is_live` is false.
    pub async fn sweep(&mut self, is_live: impl Fn(&str) -> bool) -> Result<(), Error> {
        let mut swept = Vec::new();
        for (key, slot) in &self.slots {
            let age = self.now.since(slot.position.stored);
            match key.split_once('.').unwrap_or_default() {
                _ if slot.value.is_empty() && age > TOMBSTONE_LIFE => {
                    self.bucket.stream.remove(slot.position, None).await?;
                    swept.push(key.clone());
                }
                _ if slot.value.is_empty() => {}
                ("pod", id) if age > PRESENCE && self.pod(id).is_none_or(|pod| pod.has_lapsed()) => {
                    self.revoke(id).await?;
                }
                ("owner" | "report", hash) if !is_live(hash) => self.swap(key.clone(), Bytes::new()).await?,
                _ => {}
            }
        }
        swept.iter().for_each(|key| _ = self.slots.remove(key));
        Ok(())
    }
}
