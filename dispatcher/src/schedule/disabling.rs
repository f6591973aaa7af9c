//! When a destination is disabled: at one of its `disableStatuses`, or after `disableAfter` with no success.
//!
//! Only the time in which messages are being tried counts. So neither a quiet week nor a stopped hub disables anyone.

use std::time::Duration;

use waystation_cluster::{Disabled, Failing};
use waystation_message::Timestamp;

use super::protocol::{Event, Fate, Outcome, Rules};

/// One destination's way toward being disabled.
pub(super) struct Disabling {
    failing: Failing,
    /// For how long messages have been tried since the last failure.
    since_failure: Duration,
    /// The time up to which that has been counted, while messages are being tried.
    counted_to: Option<Timestamp>,
}

impl Disabling {
    pub(super) fn new(failing: Failing) -> Self {
        Self { failing, since_failure: Duration::ZERO, counted_to: None }
    }

    /// What the next owner needs for [`Self::new`].
    pub(super) fn state(&self) -> Failing {
        self.failing
    }

    pub(super) fn is_disabled(&self) -> bool {
        self.failing.disabled.is_some()
    }

    /// Forgets every failure, but not what the destination has missed.
    pub(super) fn enable(&mut self) {
        *self = Self::new(Failing { tried_for: None, disabled: None, ..self.failing });
    }

    /// Starts from the config if the URL is new, or the last report is lost. It halts the `rules` of a destination that
    /// is disabled.
    pub(super) fn configure(&mut self, rules: &mut Rules) {
        if self.failing.addressed != rules.addressed {
            let Rules { addressed, disabled, .. } = *rules;
            let first_disabled = disabled.map(|disabled| disabled.at);
            *self = Self::new(Failing { addressed, tried_for: None, disabled, first_disabled });
        }
        rules.halted |= self.is_disabled();
    }

    /// Counts the time up to `now`, and notes whether messages are being tried from then on.
    pub(super) fn tick(&mut self, is_trying: bool, now: Timestamp) {
        self.since_failure += self.counted_to.map_or(Duration::ZERO, |counted_to| now.since(counted_to));
        self.counted_to = is_trying.then_some(now);
    }

    /// Learns from an event, if that is the end of a request.
    pub(super) fn observe(&mut self, event: &Event, rules: &Rules, now: Timestamp) {
        if rules.addressed.is_none() || self.is_disabled() {
            return;
        }
        let (outcome, attempt) = match event {
            Event::Attempted(_, attempt) => (Some(attempt.outcome), Some(attempt)),
            Event::BatchEnded(fates) => {
                let best = fates.iter().filter_map(|(_, fate)| fate.outcome()).min_by_key(|best| best.label_index());
                let mut attempts = fates.iter().filter_map(|(_, fate)| match fate {
                    Fate::Attempted(attempt) => Some(attempt),
                    _ => None,
                });
                (best, attempts.find(|attempt| attempt.disables))
            }
            _ => return,
        };
        match outcome {
            None | Some(Outcome::Unsent) => {}
            Some(Outcome::Success) => *self = Self::new(Failing { addressed: rules.addressed, ..Failing::default() }),
            Some(_) => {
                let status = attempt.filter(|attempt| attempt.disables).and_then(|attempt| attempt.status);
                self.failed(status, rules, now);
            }
        }
    }

    fn failed(&mut self, disabling_status: Option<u16>, rules: &Rules, now: Timestamp) {
        self.tick(true, now);
        let since_failure = std::mem::take(&mut self.since_failure);
        let tried_for = self.failing.tried_for.map_or(Duration::ZERO, |earlier| earlier + since_failure);
        self.failing.tried_for = Some(tried_for);
        if disabling_status.is_some() || rules.disable_after.is_some_and(|limit| tried_for >= limit) {
            self.failing.disabled = Some(Disabled { at: now, status: disabling_status });
            self.failing.first_disabled.get_or_insert(now);
        }
    }
}
