//! The record of an action that changes messages.
//!
//! An action is recorded before it is carried out, under the key `action.<kind>.<id>` in the state bucket, and the
//! record is deleted once it has been counted. The leading operator finishes any that has been left alone, so each
//! step of an action must be safe to repeat.

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;
use waystation_jetstream::{Bucket, Error, NO_REVISION, Nats, encode, parse};
use waystation_queue::state_bucket;

/// The log target of each change and each read of a body. Its lines are never rate-limited.
pub const AUDIT_LOG: &str = "waystation::admin";

/// All that is needed to finish an action.
pub trait Action: Serialize + DeserializeOwned {
    /// The action's name in keys and logs.
    const KIND: &str;
}

/// The place of one action's record. A write fails with [`Error::Conflict`] if someone else has taken the action over.
pub struct ActionRecord {
    bucket: Bucket,
    key: String,
    revision: u64,
}

impl ActionRecord {
    /// The place for an action that has not been recorded yet.
    pub fn new<A: Action>(nats: &Nats, id: Uuid) -> Self {
        Self { bucket: state_bucket(nats), key: key_of::<A>(id), revision: NO_REVISION }
    }

    /// Reads an action, unless it has ended.
    pub async fn load<A: Action>(nats: &Nats, id: Uuid) -> Result<(Self, Option<A>), Error> {
        let record = Self::new::<A>(nats, id);
        let Some(slot) = record.bucket.get(&record.key).await? else { return Ok((record, None)) };
        let action = (!slot.value.is_empty()).then(|| parse(&slot.value)).transpose()?;
        Ok((Self { revision: slot.position.sequence, ..record }, action))
    }

    /// Records what is left to do.
    pub async fn save(&mut self, action: &impl Action) -> Result<(), Error> {
        self.revision = self.bucket.put(&self.key, encode(action), Some(self.revision)).await?;
        Ok(())
    }

    /// Deletes the record, if one was saved.
    pub async fn end(&mut self) -> Result<(), Error> {
        if self.revision != NO_REVISION {
            self.revision = self.bucket.put(&self.key, Bytes::new(), Some(self.revision)).await?;
        }
        Ok(())
    }
}

pub(crate) fn key_of<A: Action>(id: Uuid) -> String {
    format!("action.{}.{}", A::KIND, id.simple())
}
