//! The rate limit, which spaces requests evenly and allows no burst.

use std::time::Duration;

use waystation_queue::Timestamp;

use super::protocol::{Id, Rules};

/// Timers are not exact, so a start may be this late without slowing the ones after it.
const SLACK: Duration = Duration::from_millis(4);
/// The longest that a new owner waits before its first request.
const LONGEST_FIRST_WAIT: Duration = Duration::from_secs(1);

/// When the rate limit allows the next request.
pub(super) struct Pacing {
    next_start: Timestamp,
    /// The message that started last, and what `next_start` was before it.
    last_start: Option<(Id, Timestamp)>,
}

impl Pacing {
    /// Starts with a wait, since the last owner may have sent something a moment ago.
    pub(super) fn new(rules: &Rules, now: Timestamp) -> Self {
        Self { next_start: now + interval(rules).min(LONGEST_FIRST_WAIT), last_start: None }
    }

    /// A higher limit applies at once.
    pub(super) fn configure(&mut self, rules: &Rules, now: Timestamp) {
        self.next_start = self.next_start.min(now + interval(rules));
    }

    /// The time until which no request may start, if that is still to come.
    pub(super) fn holds_until(&self, rules: &Rules, now: Timestamp) -> Option<Timestamp> {
        (rules.rate_limit.is_some() && self.next_start > now).then_some(self.next_start)
    }

    pub(super) fn started(&mut self, id: Id, rules: &Rules, now: Timestamp) {
        self.last_start = Some((id, self.next_start));
        let is_late = self.next_start + SLACK < now;
        let counted_from = if is_late { now } else { self.next_start };
        self.next_start = counted_from + interval(rules);
    }

    /// A message that started has made no request. Its turn is given back, unless another has started since.
    pub(super) fn withdrawn(&mut self, id: Id) {
        if let Some((_, before)) = self.last_start.take_if(|(last, _)| *last == id) {
            self.next_start = self.next_start.min(before);
        }
    }
}

/// The time between two starts.
fn interval(rules: &Rules) -> Duration {
    rules.rate_limit.map_or(Duration::ZERO, |rate| Duration::from_micros((1e6 / rate).ceil() as u64))
}
