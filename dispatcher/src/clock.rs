//! The time that a worker schedules by.
//!
//! Retry times are stored, and are read by later owners. So all pods must agree on the time, and they take NATS's. A
//! reading of NATS's clock is a little off each time, and a schedule's time must never go back. So a [`Clock`] runs
//! by itself, and is steered toward those readings.

use std::time::Duration;

use tokio::time::Instant;
use waystation_message::Timestamp;

/// An `Instant` cannot hold the longest time span, so no timer is set further ahead than this.
const MAX_TIMER: Duration = Duration::from_hours(1);
/// A clock that is within this of NATS's is left alone.
const CLOSE_ENOUGH: Duration = Duration::from_millis(250);
/// A clock that is catching up or falling back does so by one part in this many.
const STEERING_RATIO: u32 = 100;
/// A clock that is further than this from NATS's would take too long to steer.
const TOO_FAR: Duration = Duration::from_secs(30);
/// The distance must last this long. When the pod's own clock is set, readings are wrong for a moment.
const TOO_FAR_FOR: Duration = Duration::from_secs(5);

/// Wall time that never jumps.
pub(crate) struct Clock {
    /// The time at the instant `set_at`.
    set_to: Timestamp,
    set_at: Instant,
    /// What the clock has yet to gain and to lose, counted from `set_at`. At least one of the two is zero.
    to_gain: Duration,
    to_lose: Duration,
    too_far_since: Option<Instant>,
}

impl Clock {
    /// Starts at this pod's own time. That is good enough for times that are never stored.
    pub(crate) fn new() -> Self {
        Self::starting_at(Timestamp::now())
    }

    /// Starts at a reading of NATS's clock.
    pub(crate) fn starting_at(time: Timestamp) -> Self {
        Self {
            set_to: time,
            set_at: Instant::now(),
            to_gain: Duration::ZERO,
            to_lose: Duration::ZERO,
            too_far_since: None,
        }
    }

    /// The time now. It is never earlier than the last one returned.
    pub(crate) fn now(&self) -> Timestamp {
        self.time_at(Instant::now())
    }

    fn time_at(&self, instant: Instant) -> Timestamp {
        let elapsed = instant - self.set_at;
        let steered = elapsed / STEERING_RATIO;
        self.set_to + (elapsed + self.to_gain.min(steered) - self.to_lose.min(steered))
    }

    /// When to set a timer for `time`. The timer may fire early, so its owner must look at the time again.
    pub(crate) fn instant(&self, time: Timestamp) -> Instant {
        let instant = Instant::now();
        instant + time.since(self.time_at(instant)).min(MAX_TIMER)
    }

    /// Steers toward a reading of NATS's clock.
    pub(crate) fn follow(&mut self, reading: Timestamp) {
        self.follow_at(reading, Instant::now());
    }

    fn follow_at(&mut self, reading: Timestamp, instant: Instant) {
        let now = self.time_at(instant);
        self.set_to = now;
        self.set_at = instant;
        self.to_gain = reading.since(now).saturating_sub(CLOSE_ENOUGH);
        self.to_lose = now.since(reading).saturating_sub(CLOSE_ENOUGH);
        let is_too_far = self.to_gain.max(self.to_lose) > TOO_FAR;
        self.too_far_since = is_too_far.then(|| self.too_far_since.unwrap_or(instant));
    }

    /// Whether NATS's clock has been set. Then the worker must start again, with a new clock.
    pub(crate) fn is_lost(&self) -> bool {
        self.too_far_since.is_some_and(|since| self.set_at - since >= TOO_FAR_FOR)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Timestamp = Timestamp(1_800_000_000_000_000);
    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_clock_reaches_unsteady_readings_from_either_side_and_never_jumps() {
        let mut random = fastrand::Rng::with_seed(1);
        for mut truth in [Timestamp(START.0 - 5_000_000), START + SECOND * 5] {
            let mut clock = Clock::starting_at(START);
            for _ in 0..1000 {
                let before = clock.time_at(clock.set_at);
                let instant = clock.set_at + SECOND;
                truth = truth + SECOND;
                clock.follow_at(Timestamp(truth.0 - random.u64(..100_000)), instant);
                assert!(clock.time_at(instant).since(before).abs_diff(SECOND) <= SECOND / STEERING_RATIO);
                assert!(!clock.is_lost());
            }
            assert!(clock.time_at(clock.set_at).0.abs_diff(truth.0) < 400_000);
        }
    }

    #[test]
    fn only_a_lasting_distance_loses_the_clock() {
        let mut clock = Clock::starting_at(START);
        let far = START + Duration::from_hours(8 * 24);
        for reading in [far, START, far] {
            clock.follow_at(reading, clock.set_at + TOO_FAR_FOR);
            assert!(!clock.is_lost());
        }
        clock.follow_at(far, clock.set_at + TOO_FAR_FOR);
        assert!(clock.is_lost());
    }
}
