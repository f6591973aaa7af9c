//! Spaces requests evenly at a rate, and allows no burst. A rate is in requests a second, and `None` is no limit.

use std::time::Duration;

use waystation_message::Timestamp;

use super::protocol::Id;

/// Timers are not exact, so a start may be this late without slowing the ones after it.
const SLACK: Duration = Duration::from_millis(4);
/// The longest that a new owner waits before its first request.
const MAX_FIRST_WAIT: Duration = Duration::from_secs(1);

/// When a rate allows the next request.
pub(super) struct Pacing {
    next_start: Timestamp,
    /// The message that started last, and what `next_start` was before it.
    last_start: Option<(Id, Timestamp)>,
}

impl Pacing {
    /// Starts with a wait, since the last owner may have sent something a moment ago.
    pub(super) fn new(rate: Option<f64>, now: Timestamp) -> Self {
        Self { next_start: now + interval(rate).min(MAX_FIRST_WAIT), last_start: None }
    }

    /// A higher rate applies at once.
    pub(super) fn configure(&mut self, rate: Option<f64>, now: Timestamp) {
        self.next_start = self.next_start.min(now + interval(rate));
    }

    /// The time until which no request may start, if that is still to come.
    pub(super) fn holds_until(&self, rate: Option<f64>, now: Timestamp) -> Option<Timestamp> {
        (rate.is_some() && self.next_start > now).then_some(self.next_start)
    }

    pub(super) fn started(&mut self, id: Id, rate: Option<f64>, now: Timestamp) {
        self.last_start = Some((id, self.next_start));
        let is_late = self.next_start + SLACK < now;
        let counted_from = if is_late { now } else { self.next_start };
        self.next_start = counted_from + interval(rate);
    }

    /// A message that started has made no request. Its turn is given back, unless another has started since.
    pub(super) fn withdrawn(&mut self, id: Id) {
        if let Some((_, before)) = self.last_start.take_if(|(last, _)| *last == id) {
            self.next_start = self.next_start.min(before);
        }
    }
}

/// The time between two starts.
fn interval(rate: Option<f64>) -> Duration {
    rate.map_or(Duration::ZERO, |rate| Duration::from_micros((1e6 / rate).ceil() as u64))
}
