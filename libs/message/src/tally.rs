//! The sums of some attempts, from which charts are drawn.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Some attempts to one destination, added up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Tally {
    /// The attempts that were a success.
    pub delivered: u32,
    /// The attempts that were an error.
    pub errors: u32,
    /// The attempts that found the destination offline.
    pub offline: u32,
    /// How long the slowest attempt took. It stops at about 71 minutes.
    pub slowest_micros: u32,
    /// How long all the attempts took together.
    pub total_micros: u64,
}

impl Tally {
    /// The durations of one attempt. The caller sets the count that fits its result.
    pub fn lasting(took: Duration) -> Self {
        let micros = took.as_micros().try_into().unwrap_or(u32::MAX);
        Self { slowest_micros: micros, total_micros: micros.into(), ..Self::default() }
    }

    /// Adds other attempts to these.
    pub fn add(&mut self, other: &Self) {
        self.delivered = self.delivered.saturating_add(other.delivered);
        self.errors = self.errors.saturating_add(other.errors);
        self.offline = self.offline.saturating_add(other.offline);
        self.slowest_micros = self.slowest_micros.max(other.slowest_micros);
        self.total_micros = self.total_micros.saturating_add(other.total_micros);
    }

    /// The number of attempts, whatever their result.
    pub fn attempts(&self) -> u64 {
        u64::from(self.delivered) + u64::from(self.errors) + u64::from(self.offline)
    }
}
