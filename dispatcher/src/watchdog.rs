//! When a worker or the releaser is rebuilt.

use waystation_crds::config::Tuning;
use waystation_jetstream::Error;
use waystation_message::Timestamp;
use waystation_queue::QueueError;

use crate::metrics;

/// Why a worker is rebuilt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rebuild {
    /// It has made `recycleCount` attempts.
    Recycled,
    /// `allowedConsecutiveFailures` calls to NATS have failed in a row.
    Failures,
    /// It has had work due and no request running for `stallTimeout`.
    Stalled,
    /// Its task has panicked.
    Panicked,
}

impl Rebuild {
    /// Logs the rebuild, and counts it.
    pub(crate) fn announce(self, destination: &str) {
        let reason = metrics::RESTART_REASONS[self as usize];
        metrics::restart(destination, reason);
        match self {
            Self::Recycled => tracing::debug!(destination, reason, "rebuilding the worker"),
            _ => tracing::warn!(destination, reason, "rebuilding the worker"),
        }
    }
}

/// Watches a worker from one rebuild to the next.
#[derive(Default)]
pub(crate) struct Watchdog {
    attempts: u64,
    /// Calls to NATS that have failed in a row.
    failures: u32,
    /// The last call to NATS failed, so there may be work that cannot be seen.
    blind: bool,
    /// Since when there has been work due, no request running and no progress.
    stuck_since: Option<Timestamp>,
}

impl Watchdog {
    /// An attempt has started.
    pub(crate) fn attempted(&mut self) {
        self.attempts += 1;
        self.progressed();
    }

    /// The worker has been recycled without a rebuild, so its attempts count from zero.
    pub(crate) fn recycled(&mut self) {
        self.attempts = 0;
    }

    /// Some work has been done, so the worker has not stalled.
    pub(crate) fn progressed(&mut self) {
        self.stuck_since = None;
    }

    /// A call to NATS has succeeded.
    pub(crate) fn succeeded(&mut self) {
        self.failures = 0;
        self.blind = false;
    }

    /// A call to NATS has failed. A lost connection does not count, since rebuilding would not fix it.
    pub(crate) fn failed(&mut self, destination: &str, error: &QueueError) {
        self.blind = true;
        if *error != QueueError::Nats(Error::Disconnected) {
            tracing::warn!(destination, %error, "a call to NATS failed");
            self.failures += 1;
        }
    }

    /// How many more attempts may start before the worker is recycled.
    pub(crate) fn attempts_left(&self, tuning: &Tuning) -> usize {
        match tuning.recycle_count {
            0 => usize::MAX,
            count => u64::from(count).saturating_sub(self.attempts) as usize,
        }
    }

    /// Whether to rebuild now. `due` means that there is work to do, and `running` that a request is under way.
    #[expect(clippy::fn_params_excessive_bools, reason = "callers pass named conditions")]
    pub(crate) fn check(&mut self, tuning: &Tuning, due: bool, running: bool, now: Timestamp) -> Option<Rebuild> {
        let is_stuck = (due || self.blind) && !running;
        self.stuck_since = is_stuck.then(|| self.stuck_since.unwrap_or(now));
        if self.attempts_left(tuning) == 0 {
            Some(Rebuild::Recycled)
        } else if tuning.allowed_consecutive_failures > 0 && self.failures >= tuning.allowed_consecutive_failures {
            Some(Rebuild::Failures)
        } else {
            self.deadline(tuning).is_some_and(|deadline| now >= deadline).then_some(Rebuild::Stalled)
        }
    }

    /// When the worker will count as stalled, unless it makes progress.
    pub(crate) fn deadline(&self, tuning: &Tuning) -> Option<Timestamp> {
        self.stuck_since.map(|since| since + tuning.stall_timeout)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_failures_in_a_row_rebuild() {
        let mut watchdog = Watchdog::default();
        let tuning = Tuning::default();
        watchdog.failed("d", &Error::Unanswered.into());
        watchdog.succeeded();
        watchdog.failed("d", &Error::Unanswered.into());
        watchdog.failed("d", &Error::Disconnected.into());
        assert_eq!(watchdog.check(&tuning, false, true, Timestamp(0)), None);
        watchdog.failed("d", &Error::NoResponders.into());
        assert_eq!(watchdog.check(&tuning, false, true, Timestamp(0)), Some(Rebuild::Failures));
        let never = Tuning { allowed_consecutive_failures: 0, ..tuning };
        assert_eq!(watchdog.check(&never, false, true, Timestamp(0)), None);
    }

    #[test]
    fn a_slow_request_is_no_stall() {
        let mut watchdog = Watchdog::default();
        let tuning = Tuning::default();
        let mut at = |seconds: u64, running| watchdog.check(&tuning, true, running, Timestamp(seconds * 1_000_000));
        assert_eq!([at(0, true), at(500, true), at(501, false), at(650, false)], [None; 4]);
        assert_eq!(at(651, false), Some(Rebuild::Stalled));
    }
}
