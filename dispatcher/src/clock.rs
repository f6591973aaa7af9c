//! The time that a worker schedules by.

use std::time::{Duration, Instant};

use waystation_queue::Timestamp;

/// An `Instant` cannot hold the longest time span, so no timer is set further ahead than this.
const LONGEST_TIMER: Duration = Duration::from_hours(1);

/// Wall time that never jumps.
pub(crate) struct Clock {
    time_at_start: Timestamp,
    started: Instant,
}

impl Clock {
    /// Starts at this pod's own time.
    pub(crate) fn new() -> Self {
        Self { time_at_start: Timestamp::now(), started: Instant::now() }
    }

    /// The time now.
    pub(crate) fn now(&self) -> Timestamp {
        self.time_at_start + self.started.elapsed()
    }

    /// When to set a timer for `time`.
    pub(crate) fn instant(&self, time: Timestamp) -> tokio::time::Instant {
        let latest = self.started.elapsed() + LONGEST_TIMER;
        (self.started + time.since(self.time_at_start).min(latest)).into()
    }
}
