//! What a pod says about itself with each heartbeat.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use waystation_message::Role;
use waystation_message::timing::PRESENCE;

/// The number of this release among all that have changed what pods read or store. Release 0.2 has the level 2.
pub const LEVEL: u32 = 3;

/// A pod's last heartbeat.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Presence {
    /// What the pod does.
    pub role: Role,
    /// The pod's name in status.
    pub name: String,
    /// The pod's version.
    pub version: String,
    /// The pod's [`LEVEL`].
    pub level: u32,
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
    /// Reads a heartbeat. One that cannot be read still shows that a pod is there. It is taken for an ingest pod
    /// that has no config yet, so that the operator waits for it and no dispatcher ends its lease early.
    pub(crate) fn read(id: &str, stored: &[u8], age: Duration) -> Self {
        let unknown = |_| Self {
            role: Role::Ingest,
            name: format!("unknown-{id}"),
            version: "unknown".into(),
            level: 0,
            generation: 0,
            lease_millis: PRESENCE.as_millis() as u64,
            leaving: false,
            age,
        };
        Self { age, ..serde_json::from_slice(stored).unwrap_or_else(unknown) }
    }

    /// Whether the pod has been silent for longer than its lease.
    pub fn has_lapsed(&self) -> bool {
        self.age > Duration::from_millis(self.lease_millis)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_that_cannot_be_read_counts_as_older_and_as_having_no_config() {
        let unknown = Presence::read("2", br#"{"role":"later"}"#, Duration::ZERO);
        assert_eq!((unknown.level, unknown.generation), (0, 0));
    }
}
