//! When a worker or the broker is rebuilt.

use waystation_crds::config::Tuning;
use waystation_queue::{Error, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rebuild {
    Recycled,
    Failures,
    Stalled,
}

impl Rebuild {
    pub(crate) const LABELS: [&str; 3] = ["recycled", "failures", "stalled"];

    pub(crate) fn announce(self, destination: &str) {
        let reason = Self::LABELS[self as usize];
        crate::metrics::RESTARTS.with_label_values(&[destination, reason]).inc();
        match self {
            Self::Recycled => tracing::debug!(destination, reason, "rebuilding the worker"),
            _ => tracing::warn!(destination, reason, "rebuilding the worker"),
        }
    }
}

#[derive(Default)]
pub(crate) struct Watchdog {
    attempts: u64,
    failures: u32,
    /// The last call to NATS failed, so there may be work that cannot be seen.
    blind: bool,
    stuck_since: Option<Timestamp>,
}

impl Watchdog {
    pub(crate) fn attempted(&mut self) {
        self.attempts += 1;
        self.progressed();
    }

    pub(crate) fn progressed(&mut self) {
        self.stuck_since = None;
    }

    pub(crate) fn succeeded(&mut self) {
        (self.failures, self.blind) = (0, false);
    }

    /// A lost connection is not the worker's failure, and rebuilding would not mend it.
    pub(crate) fn failed(&mut self, destination: &str, error: &Error) {
        self.blind = true;
        if *error != Error::Disconnected {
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
    pub(crate) fn check(&mut self, tuning: &Tuning, due: bool, running: bool, now: Timestamp) -> Option<Rebuild> {
        self.stuck_since = ((due || self.blind) && !running).then(|| self.stuck_since.unwrap_or(now));
        if self.attempts_left(tuning) == 0 {
            Some(Rebuild::Recycled)
        } else if tuning.allowed_consecutive_failures > 0 && self.failures >= tuning.allowed_consecutive_failures {
            Some(Rebuild::Failures)
        } else {
            self.deadline(tuning).is_some_and(|deadline| now >= deadline).then_some(Rebuild::Stalled)
        }
    }

    pub(crate) fn deadline(&self, tuning: &Tuning) -> Option<Timestamp> {
        self.stuck_since.map(|since| since + tuning.stall_timeout)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_failures_in_a_row_rebuild() {
        let (mut watchdog, tuning) = (Watchdog::default(), Tuning::default());
        watchdog.failed("d", &Error::Unanswered);
        watchdog.succeeded();
        watchdog.failed("d", &Error::Unanswered);
        watchdog.failed("d", &Error::Disconnected);
        assert_eq!(watchdog.check(&tuning, false, true, Timestamp(0)), None);
        watchdog.failed("d", &Error::NoResponders);
        assert_eq!(watchdog.check(&tuning, false, true, Timestamp(0)), Some(Rebuild::Failures));
        let never = Tuning { allowed_consecutive_failures: 0, ..tuning };
        assert_eq!(watchdog.check(&never, false, true, Timestamp(0)), None);
    }

    #[test]
    fn a_slow_request_is_no_stall() {
        let (mut watchdog, tuning) = (Watchdog::default(), Tuning::default());
        let mut at = |seconds: u64, running| watchdog.check(&tuning, true, running, Timestamp(seconds * 1_000_000));
        assert_eq!([at(0, true), at(500, true), at(501, false), at(650, false)], [None; 4]);
        assert_eq!(at(651, false), Some(Rebuild::Stalled));
    }
}
