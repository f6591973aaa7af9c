//! When a worker stops sending, for a handover, a rebuild or the end of its pod. It has no I/O and no clock.
//!
//! A worker winds down by starting no request until those under way have ended. That is why a handover repeats
//! nothing and keeps to `handlers` and to order. But one request that hangs would then pause the whole destination
//! until its `timeout`. So no wind-down waits for a request that has become *slow*:
//!
//! | Goal | While a request is slow |
//! |---|---|
//! | A handover, or a rebuild after failures | It is put off, and the worker goes on |
//! | A recycle | Only the connections are renewed, and the worker goes on |
//! | The pod stops | The worker goes on while its other requests are quick, until the pod's time is nearly up |

use std::collections::BTreeSet;
use std::time::Duration;

use waystation_message::Timestamp;

use crate::schedule::{Id, Outcome};
use crate::watchdog::Rebuild;

/// A request that has been under way for this long is slow.
const SLOW: Duration = Duration::from_secs(3);
/// After a wind-down has been put off, a busy worker does not pause for another within this time.
const PUT_OFF_FOR: Duration = Duration::from_secs(10);
/// A stopping pod starts no request in this last part of its time.
const LAST_STRETCH: Duration = Duration::from_secs(6);
/// For this long after a slow request was answered, the destination is known to give slow answers.
const SLOW_ANSWER_MEMORY: Duration = Duration::from_mins(5);

/// What the pod wants of a worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Directive {
    /// Go on delivering.
    Keep,
    /// Another pod should own the destination. End when that costs little.
    HandOver,
    /// The pod is stopping. End within its shutdown timeout.
    Stop,
}

/// What a wind-down leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Goal {
    Rebuild(Rebuild),
    /// The worker ends.
    End,
}

/// What a worker should do now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Course {
    Work,
    /// Work, with new connections, and count that as the recycle.
    RenewConnections,
    /// Start nothing, and act on the goal once all is quiet.
    WindDown(Goal),
}

/// Watches a session's requests, and sets its course.
#[derive(Default)]
pub(super) struct WindDown {
    /// The requests under way, by the time at which they started.
    under_way: BTreeSet<(Timestamp, Id)>,
    /// The goal of the wind-down that has begun.
    goal: Option<Goal>,
    put_off_until: Timestamp,
    slow_answers_until: Timestamp,
    stopping: Option<Stopping>,
}

struct Stopping {
    since: Timestamp,
    /// No request starts from this time on.
    last_start: Timestamp,
    /// How many more requests may start. It begins at one, and grows with each that ends quickly.
    allowance: usize,
}

impl WindDown {
    pub(super) fn request_started(&mut self, id: Id, now: Timestamp) {
        self.under_way.insert((now, id));
        if let Some(stopping) = &mut self.stopping {
            stopping.allowance = stopping.allowance.saturating_sub(1);
        }
    }

    /// A request has ended. It has no outcome if its message was not wanted.
    pub(super) fn request_ended(&mut self, id: Id, started: Timestamp, outcome: Option<Outcome>, now: Timestamp) {
        self.under_way.remove(&(started, id));
        let was_slow = now >= started + SLOW;
        if was_slow && outcome != Some(Outcome::Offline) {
            self.slow_answers_until = now + SLOW_ANSWER_MEMORY;
        }
        if let Some(stopping) = &mut self.stopping
            && started >= stopping.since
            && !was_slow
        {
            stopping.allowance = stopping.allowance.saturating_add(2);
        }
    }

    /// The requests under way have been dropped.
    pub(super) fn requests_dropped(&mut self) {
        self.under_way.clear();
    }

    /// These requests have been dropped.
    pub(super) fn some_requests_dropped(&mut self, dropped: &[Id]) {
        self.under_way.retain(|(_, id)| !dropped.contains(id));
    }

    /// The pod is stopping, and will drop the worker after `timeout`.
    pub(super) fn pod_stops(&mut self, timeout: Duration, now: Timestamp) {
        let last_start = now + timeout.saturating_sub(LAST_STRETCH);
        self.stopping.get_or_insert(Stopping { since: now, last_start, allowance: 1 });
    }

    /// How many requests may start now, if the pod is stopping.
    pub(super) fn allowance(&self) -> Option<usize> {
        self.stopping.as_ref().map(|stopping| stopping.allowance)
    }

    /// Sets the course, given the goal that the worker has now.
    pub(super) fn steer(&mut self, wanted: Option<Goal>, now: Timestamp) -> Course {
        if let Some(stopping) = &self.stopping {
            return if self.may_work_while_stopping(stopping, now) {
                Course::Work
            } else {
                Course::WindDown(Goal::End)
            };
        }
        let Some(goal) = self.goal.or(wanted) else { return Course::Work };
        let is_recycle = goal == Goal::Rebuild(Rebuild::Recycled);
        if self.has_slow_request_since(Timestamp(0), now) {
            if self.goal.take().is_some() {
                self.put_off_until = now + PUT_OFF_FOR;
            }
            return if is_recycle { Course::RenewConnections } else { Course::Work };
        }
        // With no request under way, a wind-down costs nothing.
        let is_put_off = now < self.put_off_until && !self.under_way.is_empty();
        if is_put_off && self.goal.is_none() && !is_recycle {
            return Course::Work;
        }
        self.goal = Some(goal);
        Course::WindDown(goal)
    }

    /// A request that the pod's exit cuts short is repeated. So new ones start only while the pod must wait anyway,
    /// and only while nothing suggests that they will be slow too.
    fn may_work_while_stopping(&self, stopping: &Stopping, now: Timestamp) -> bool {
        let must_wait_anyway = self.has_slow_request_since(Timestamp(0), now);
        let others_are_slow = now < self.slow_answers_until || self.has_slow_request_since(stopping.since, now);
        must_wait_anyway && !others_are_slow && now < stopping.last_start
    }

    fn has_slow_request_since(&self, since: Timestamp, now: Timestamp) -> bool {
        self.under_way.range((since, 0)..).next().is_some_and(|&(started, _)| now >= started + SLOW)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HAND_OVER: Option<Goal> = Some(Goal::End);
    const ENDING: Course = Course::WindDown(Goal::End);
    const HANGING: Id = 1;

    fn second(n: u64) -> Timestamp {
        Timestamp(n * 1_000_000)
    }

    fn with_a_request_that_hangs() -> WindDown {
        let mut wind_down = WindDown::default();
        wind_down.request_started(HANGING, second(0));
        wind_down
    }

    #[test]
    fn a_handover_or_a_rebuild_is_put_off_until_a_slow_request_has_ended() {
        for goal in [Goal::End, Goal::Rebuild(Rebuild::Failures)] {
            let mut wind_down = with_a_request_that_hangs();
            assert_eq!(wind_down.steer(Some(goal), second(1)), Course::WindDown(goal));
            assert_eq!(wind_down.steer(Some(goal), second(3)), Course::Work);
            wind_down.request_started(2, second(29));
            assert_eq!(wind_down.steer(Some(goal), second(29)), Course::Work);
            wind_down.request_ended(HANGING, second(0), Some(Outcome::Offline), second(30));
            assert_eq!(wind_down.steer(Some(goal), second(30)), Course::WindDown(goal));
        }
    }

    #[test]
    fn a_busy_worker_does_not_pause_again_at_once_and_an_idle_one_does() {
        let mut wind_down = with_a_request_that_hangs();
        wind_down.steer(HAND_OVER, second(1));
        wind_down.steer(HAND_OVER, second(3));
        wind_down.request_started(2, second(4));
        wind_down.request_ended(HANGING, second(0), Some(Outcome::Success), second(4));
        assert_eq!(wind_down.steer(HAND_OVER, second(4)), Course::Work);
        wind_down.request_ended(2, second(4), Some(Outcome::Success), second(5));
        assert_eq!(wind_down.steer(HAND_OVER, second(5)), ENDING);
    }

    #[test]
    fn a_recycle_renews_only_the_connections_while_a_request_is_slow() {
        let recycle = Goal::Rebuild(Rebuild::Recycled);
        let mut wind_down = with_a_request_that_hangs();
        assert_eq!(wind_down.steer(Some(recycle), second(1)), Course::WindDown(recycle));
        assert_eq!(wind_down.steer(Some(recycle), second(3)), Course::RenewConnections);
        assert_eq!(wind_down.steer(None, second(3)), Course::Work);
    }

    #[test]
    fn a_stopping_pod_goes_on_with_quick_requests_until_its_time_is_nearly_up() {
        let mut wind_down = with_a_request_that_hangs();
        wind_down.pod_stops(Duration::from_secs(35), second(1));
        assert_eq!(wind_down.steer(None, second(1)), ENDING);
        assert_eq!(wind_down.steer(None, second(3)), Course::Work);
        wind_down.request_started(2, second(3));
        assert_eq!(wind_down.allowance(), Some(0));
        wind_down.request_ended(2, second(3), Some(Outcome::Success), second(4));
        assert_eq!(wind_down.allowance(), Some(2));
        assert_eq!(wind_down.steer(None, second(29)), Course::Work);
        assert_eq!(wind_down.steer(None, second(30)), ENDING);
    }

    #[test]
    fn a_stopping_pod_starts_nothing_once_another_request_has_been_slow() {
        let mut wind_down = with_a_request_that_hangs();
        wind_down.pod_stops(Duration::from_secs(35), second(5));
        wind_down.request_started(2, second(5));
        assert_eq!(wind_down.steer(None, second(8)), ENDING);
        wind_down.request_ended(2, second(5), Some(Outcome::Success), second(9));
        assert_eq!(wind_down.steer(None, second(9)), ENDING);
    }
}
