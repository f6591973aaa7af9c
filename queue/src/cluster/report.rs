//! What the owner of a destination says about it, for status and for the next owner.

use serde::{Deserialize, Serialize};
use waystation_crds::resource::LastFailure;

use super::cluster_state::{decode, encode};
use crate::jetstream::key_value::Bucket;
use crate::{Error, Queues, Timestamp};

/// A worker's state, for status and for the next owner.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Report {
    /// Set while the destination is offline.
    pub next_probe: Option<Timestamp>,
    pub probes: u32,
    /// Nothing is sent before this, as the destination asked.
    pub paused_until: Timestamp,
    /// Retries last attempted before this are due.
    pub hurried: Timestamp,
    /// The last change of URL or credentials that has been acted on.
    pub retargeted: Timestamp,
    /// Why messages cannot move on. For the broker, the id of the destination whose queue is full.
    pub blocked: Option<String>,
    pub blocked_keys: u64,
    pub last_failure: Option<LastFailure>,
    /// How many attempts got an answer that was a success or an error, over about the last five minutes.
    pub recent_answers: u64,
    /// How many of those answers were errors.
    pub recent_rejections: u64,
    /// When the earliest waiting retry is due.
    pub next_retry: Option<Timestamp>,
}

impl Report {
    pub async fn load(queues: &Queues) -> Result<Self, Error> {
        let slot = Bucket::state(queues.nats()).get(&format!("report.{}", queues.hash())).await?;
        Ok(slot.as_ref().and_then(decode).unwrap_or_default())
    }

    pub async fn save(&self, queues: &Queues) -> Result<(), Error> {
        Bucket::state(queues.nats()).put(&format!("report.{}", queues.hash()), encode(self), None).await.map(drop)
    }
}
