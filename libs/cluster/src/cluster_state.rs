//! The state bucket: which pods are alive, who owns which queues, and how each worker is doing.
//!
//! | Key | Written by | Value |
//! |---|---|---|
//! | `pod.<id>` | the pod, about once a second | [`Presence`]. For a dispatcher it is the lease |
//! | `owner.<hash>` | the dispatcher that claims the queues | its pod id. Good for as long as that pod's key exists |
//! | `report.<hash>` | the owner, on change | [`Report`] |
//! | `told.<hash>` | the operator, with each event | what the hub's events have said of the destination |
//! | `pool` | the operator, and any pod that resizes a queue | [`waystation_queue::Ledger`] |
//! | `action.<kind>.<id>` | whoever carries the action out | what is left of it |

use std::collections::BTreeMap;
use std::ops::Bound;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;
use uuid::Uuid;
use waystation_jetstream::{Bucket, Error, NO_REVISION, Nats, Nudges, Slot, StreamInfo, parse};
use waystation_message::Timestamp;
use waystation_message::timing::{CHECKPOINT_LIFE, PRESENCE, TOMBSTONE_LIFE};
use waystation_queue::{LEDGER_KEY, StoredLedger, state_bucket};

use crate::action::{Action, key_of};
use crate::presence::Presence;
use crate::purge::Purge;
use crate::report::{LastReport, Report};

/// Over a slow link, heartbeats are replaced faster than they can be read. After this many rounds, a refresh reads
/// the latest value of every key instead.
const MAX_ROUNDS: usize = 4;

/// What a copy of the state bucket had read, for another copy to go on from.
#[derive(Clone)]
pub struct Checkpoint {
    slots: BTreeMap<String, Slot>,
    cursor: u64,
    taken_at: Instant,
}

/// A copy of the state bucket, as of the last [`ClusterState::refresh`].
pub struct ClusterState {
    bucket: Bucket,
    nudges: Nudges,
    slots: BTreeMap<String, Slot>,
    /// The last sequence that has been read.
    cursor: u64,
    /// NATS's clock, so that no two pods' clocks are ever compared.
    now: Timestamp,
}

impl ClusterState {
    /// An empty copy.
    pub async fn new(nats: &Nats) -> Result<Self, Error> {
        let bucket = state_bucket(nats);
        Ok(Self { nudges: bucket.nudges().await?, bucket, slots: BTreeMap::new(), cursor: 0, now: Timestamp(0) })
    }

    /// Returns when someone has made a change that should not wait for the next look.
    pub async fn nudged(&mut self) {
        self.nudges.next().await;
    }

    /// What this copy has read.
    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint { slots: self.slots.clone(), cursor: self.cursor, taken_at: Instant::now() }
    }

    /// Lets the next refresh read only what has been written since a checkpoint, if that is recent.
    pub fn resume(&mut self, checkpoint: Checkpoint) {
        if checkpoint.taken_at.elapsed() < CHECKPOINT_LIFE {
            self.slots = checkpoint.slots;
            self.cursor = checkpoint.cursor;
        }
    }

    /// Reads what has been written since the last time.
    pub async fn refresh(&mut self) -> Result<(), Error> {
        let info = self.bucket.stream.info().await?;
        // Keys go without a trace when old tombstones are swept, or when the bucket is made again.
        let keys_have_vanished = info.last().sequence < self.cursor || (info.messages() as usize) < self.slots.len();
        if keys_have_vanished {
            self.slots.clear();
            self.cursor = 0;
        }
        // A key that is written again moves to the end of the bucket. So a round that misses one is followed by another.
        let mut is_complete = self.read_up_to(&info).await?;
        for _ in 1..MAX_ROUNDS {
            if is_complete {
                break;
            }
            let later = self.bucket.stream.info().await?;
            is_complete = self.read_up_to(&later).await?;
        }
        if !is_complete {
            self.slots = self.bucket.read_all().await?;
        }
        self.now = info.now;
        Ok(())
    }

    /// Reads the new sequences, or every key if that takes fewer reads. Returns whether it is sure to have missed none.
    async fn read_up_to(&mut self, info: &StreamInfo) -> Result<bool, Error> {
        let last = info.last().sequence;
        let writes = last.saturating_sub(self.cursor);
        let mut is_complete = false;
        if writes > info.messages() {
            self.slots = self.bucket.read_all().await?;
        } else {
            let found = self.bucket.read_range(self.cursor + 1..=last).await?;
            is_complete = found.len() as u64 == writes;
            self.slots.extend(found);
        }
        self.cursor = self.cursor.max(last);
        // NATS also answers "no message" when it fails to read its disk, which leaves too few keys.
        Ok(is_complete && self.slots.len() as u64 >= info.messages())
    }

    /// A key's value, unless it has been deleted.
    fn live(&self, key: &str) -> Option<&Slot> {
        self.slots.get(key).filter(|slot| !slot.value.is_empty())
    }

    /// Every pod that has a key, by id.
    pub fn pods(&self) -> impl Iterator<Item = (&str, Presence)> {
        let keys = self.slots.range::<str, _>((Bound::Included("pod."), Bound::Unbounded));
        keys.map_while(|(key, _)| key.strip_prefix("pod.")).filter_map(|id| Some((id, self.pod(id)?)))
    }

    /// The last heartbeat of the pod with this id.
    pub fn pod(&self, id: &str) -> Option<Presence> {
        let slot = self.live(&format!("pod.{id}"))?;
        Some(Presence::read(id, &slot.value, self.now.since(slot.position.stored)))
    }

    /// The id of the pod that owns the queues with this hash.
    pub fn owner(&self, hash: &str) -> Option<&str> {
        let pod = str::from_utf8(&self.live(&format!("owner.{hash}"))?.value).ok()?;
        self.live(&format!("pod.{pod}")).map(|_| pod)
    }

    /// What the owner of the queues with this hash last said about them. One that cannot be read says so.
    pub fn report(&self, hash: &str) -> Report {
        let Some(slot) = self.live(&format!("report.{hash}")) else { return Report::default() };
        match Report::read(&slot.value, slot.position.stored) {
            LastReport::Found { report, .. } => report,
            LastReport::Absent => Report::default(),
            LastReport::Unreadable(error) => {
                Report { blocked: Some(format!("the owner's report cannot be read: {error}")), ..Report::default() }
            }
        }
    }

    /// The key that records the events about the queues with this hash, and what it holds.
    pub fn told(&self, hash: &str) -> (String, Option<&Slot>) {
        let key = format!("told.{hash}");
        let slot = self.slots.get(&key);
        (key, slot)
    }

    /// The kind and the id of each action that has not ended, and how long ago its record was written.
    pub fn actions(&self) -> impl Iterator<Item = (&str, Uuid, Duration)> {
        let slots = self.slots.range::<str, _>((Bound::Included("action."), Bound::Unbounded));
        let records = slots.map_while(|(key, slot)| Some((key.strip_prefix("action.")?, slot)));
        records.filter(|(_, slot)| !slot.value.is_empty()).filter_map(|(name, slot)| {
            let (kind, id) = name.split_once('.')?;
            Some((kind, id.parse().ok()?, self.now.since(slot.position.stored)))
        })
    }

    /// What is left of each purge that has not ended.
    pub fn purges(&self) -> impl Iterator<Item = Purge> {
        let ids = self.actions().filter(|(kind, ..)| *kind == Purge::KIND).map(|(_, id, _)| id);
        ids.filter_map(|id| parse(&self.live(&key_of::<Purge>(id))?.value).ok())
    }

    /// The pool's ledger.
    pub fn ledger(&self) -> StoredLedger {
        self.live(LEDGER_KEY).map_or(StoredLedger::Absent, |slot| StoredLedger::decode(&slot.value))
    }

    /// Writes a key unless it has changed since the last refresh.
    async fn swap(&self, key: &str, value: Bytes) -> Result<(), Error> {
        let revision = self.slots.get(key).map_or(NO_REVISION, |slot| slot.position.sequence);
        let mut stored = self.bucket.put(key, value.clone(), Some(revision)).await;
        // The tombstone of a deletion may have been swept since.
        if stored == Err(Error::Conflict) && revision != NO_REVISION && !value.is_empty() {
            stored = self.bucket.put(key, value, Some(NO_REVISION)).await;
        }
        stored.map(drop)
    }

    /// Ends a silent pod's lease, unless it has just renewed it. Its next renewal then fails.
    pub async fn revoke(&self, pod: &str) -> Result<(), Error> {
        self.swap(&format!("pod.{pod}"), Bytes::new()).await
    }

    /// Makes a pod the owner of the queues with this hash, unless their owner has changed since the last refresh.
    pub async fn claim(&self, hash: &str, pod: &str) -> Result<(), Error> {
        self.swap(&format!("owner.{hash}"), pod.to_owned().into()).await
    }

    /// Leaves the queues with this hash without an owner.
    pub async fn release(&self, hash: &str) -> Result<(), Error> {
        self.swap(&format!("owner.{hash}"), Bytes::new()).await?;
        self.bucket.nudge().await;
        Ok(())
    }

    /// Deletes the keys of the pods that have been silent for too long.
    pub async fn sweep_pods(&self) -> Result<(), Error> {
        for (id, pod) in self.pods() {
            if pod.age > PRESENCE && pod.has_lapsed() {
                self.revoke(id).await?;
            }
        }
        Ok(())
    }

    /// Deletes the keys of the queues for whose hash `is_wanted` is false, and the old tombstones of deleted keys.
    pub async fn sweep_queues(&mut self, is_wanted: impl Fn(&str) -> bool) -> Result<(), Error> {
        let mut removed = Vec::new();
        for (key, slot) in &self.slots {
            if slot.value.is_empty() {
                if self.now.since(slot.position.stored) > TOMBSTONE_LIFE {
                    self.bucket.stream.remove(slot.position, None).await?;
                    removed.push(key.clone());
                }
            } else if let Some(("owner" | "report" | "told", hash)) = key.split_once('.')
                && !is_wanted(hash)
            {
                self.swap(key, Bytes::new()).await?;
            }
        }
        for key in removed {
            self.slots.remove(&key);
        }
        Ok(())
    }
}
