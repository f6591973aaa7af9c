//! Tells a message that is at fault from a destination that is.
//!
//! A "poison" message always has offline results, for example because it makes the receiver time out. The evidence
//! against it is that other messages, tried for the first time since its first failure, were answered.

use waystation_message::Timestamp;

use super::protocol::Outcome;

/// A message is not blamed before it has this many offline results.
const MIN_OFFLINE_RESULTS: u32 = 10;
/// Nor before this many other messages have been answered.
const MIN_ANSWERS: u64 = 3;
/// Nor unless the other messages had this many answers for each offline result.
const ANSWERS_PER_OFFLINE_RESULT: u64 = 9;

/// Counts how the first attempts of all messages end.
#[derive(Clone, Copy, Default)]
pub(super) struct PoisonDetector {
    answered: u64,
    offline: u64,
    in_flight: u64,
    last_was_answered: bool,
}

/// One message's offline results in a row.
#[derive(Clone, Copy, Default)]
pub(super) struct OfflineStreak {
    pub count: u32,
    /// The time of the last one.
    pub last: Timestamp,
    /// The detector as it stood at the first one.
    at_first: PoisonDetector,
}

impl PoisonDetector {
    pub(super) fn first_attempt_started(&mut self) {
        self.in_flight += 1;
    }

    /// A first attempt has ended without a request.
    pub(super) fn first_attempt_withdrawn(&mut self) {
        self.in_flight = self.in_flight.saturating_sub(1);
    }

    pub(super) fn first_attempt_ended(&mut self, outcome: Outcome) {
        self.in_flight = self.in_flight.saturating_sub(1);
        self.last_was_answered = outcome != Outcome::Offline;
        if self.last_was_answered {
            self.answered += 1;
        } else {
            self.offline += 1;
        }
    }

    /// No result will come for any attempt that is under way.
    pub(super) fn attempts_abandoned(&mut self) {
        self.in_flight = 0;
    }

    /// Adds an offline result to a message's streak.
    pub(super) fn extend(&self, streak: &mut OfflineStreak, now: Timestamp) {
        if streak.count == 0 {
            streak.at_first = *self;
        }
        streak.count = streak.count.saturating_add(1);
        streak.last = now;
    }

    /// Whether the message with this streak is at fault.
    pub(super) fn blames(&self, streak: &OfflineStreak) -> bool {
        // Requests that were under way at its first failure prove nothing: an outage may have begun just after them.
        let answered = (self.answered - streak.at_first.answered).saturating_sub(streak.at_first.in_flight);
        let offline = self.offline - streak.at_first.offline;
        streak.count >= MIN_OFFLINE_RESULTS
            && self.last_was_answered
            && answered >= MIN_ANSWERS
            && answered >= ANSWERS_PER_OFFLINE_RESULT * offline
    }
}
