//! NATS's clock, as this pod knows it. Times that several pods compare all come from it.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use waystation_message::Timestamp;

/// How far the estimate may run ahead of NATS before it is set back.
const TOLERANCE: Duration = Duration::from_millis(50);

/// The last reading of the server's clock, which runs on by this pod's monotonic clock.
#[derive(Default)]
pub(super) struct ServerClock(Mutex<Option<(Instant, Timestamp)>>);

impl ServerClock {
    /// The server's time. Before the first reading it is this pod's own.
    pub(super) fn now(&self) -> Timestamp {
        self.0.lock().map_or_else(Timestamp::now, |(read_at, reading)| reading + read_at.elapsed())
    }

    /// Takes the time from an answer to a request that took `round_trip`.
    pub(super) fn observe(&self, reading: Timestamp, round_trip: Duration) {
        let mut last = self.0.lock();
        // A slow answer carries an old time. Ignoring it keeps the clock from stepping back.
        let is_only_late = last.is_some_and(|(read_at, earlier)| {
            (reading..reading + round_trip + TOLERANCE).contains(&(earlier + read_at.elapsed()))
        });
        if !is_only_late {
            *last = Some((Instant::now(), reading));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_answer_does_not_set_the_clock_back_and_a_changed_clock_does() {
        let hour = Duration::from_hours(1);
        let clock = ServerClock::default();
        clock.observe(Timestamp(0) + hour * 10, Duration::ZERO);
        clock.observe(Timestamp(0) + hour * 9, hour * 2);
        assert!(clock.now() >= Timestamp(0) + hour * 10);
        clock.observe(Timestamp(0) + hour, Duration::ZERO);
        assert!(clock.now() < Timestamp(0) + hour * 2);
    }
}
