//! What a pod says about itself with each heartbeat.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use waystation_routing::level::FIRST_RELEASE;

use crate::role::Role;

/// A pod that has been silent for this long writes to no queue, so the operator need not wait for it.
pub const PRESENCE: Duration = Duration::from_secs(12);

/// A pod's last heartbeat.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Presence {
    /// What the pod does.
    pub role: Role,
    /// The pod's name in status.
    pub name: String,
    /// The pod's version. The first release does not give one.
    pub version: Option<String>,
    /// How much of the config the pod understands. See [`waystation_crds::FEATURE_LEVEL`].
    #[serde(default = "first_release")]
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

fn first_release() -> u32 {
    FIRST_RELEASE
}

impl Presence {
    /// Reads a heartbeat. One that cannot be read still shows that a pod is there. It is taken for an ingest pod
    /// that has no config yet, so that the operator waits for it and no dispatcher ends its lease early.
    pub(super) fn read(id: &str, stored: &[u8], age: Duration) -> Self {
        let unknown = |_| Self {
            role: Role::Ingest,
            name: format!("unknown-{id}"),
            version: None,
            level: FIRST_RELEASE,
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
    fn a_pod_that_names_no_level_or_cannot_be_read_has_the_lowest() {
        let first = br#"{"role":"dispatcher","name":"d","generation":5,"leaseMillis":10000,"leaving":false}"#;
        let first = Presence::read("1", first, Duration::ZERO);
        assert_eq!((first.level, first.generation), (1, 5));
        let unknown = Presence::read("2", br#"{"role":"later"}"#, Duration::ZERO);
        assert_eq!((unknown.level, unknown.generation), (1, 0));
    }
}
