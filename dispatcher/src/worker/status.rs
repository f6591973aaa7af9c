//! Turns a schedule's state into the report that status shows, and the last owner's report back into state.

use std::time::Duration;

use tokio::sync::watch;
use tracing::{info, warn};
use waystation_cluster::control::Answer;
use waystation_cluster::{LastReport, Report};
use waystation_crds::resource::LastFailure;
use waystation_message::Timestamp;

use super::setup::MAX_BLOCKED_KEYS;
use crate::schedule::{
    AnswerCounts, Cancellation, CarriedState, CircuitState, FailedAttempt, NoRoom, Obstacle, Predecessor, Summary,
};

/// How often a report is published for its count of answers alone. Every dispatcher reads every saved report, so a
/// healthy destination must not write one with each delivery.
const QUIET_INTERVAL: Duration = Duration::from_secs(30);
/// The same, while some of the answers are rejections and the count says what share they are.
const REJECTING_INTERVAL: Duration = Duration::from_secs(2);

/// One worker's latest report.
pub(super) struct Status {
    destination: String,
    latest: watch::Sender<Report>,
    published_at: Timestamp,
    /// The stored report is unreadable, and must be replaced even if this worker has nothing to say.
    must_replace: bool,
    has_history: bool,
    /// The receiver's answers from before this time have been erased with history.
    erased_at: Timestamp,
}

impl Status {
    /// Starts from the last owner's report, and returns what a schedule needs of it.
    pub(super) fn resume(destination: &str, last: LastReport) -> (Self, Predecessor) {
        let (report, predecessor) = match last {
            LastReport::Absent => (Report::default(), Predecessor::None),
            LastReport::Unreadable(error) => {
                warn!(destination, %error, "cannot read the last owner's report, so requests start one at a time");
                (Report::default(), Predecessor::Unknown)
            }
            LastReport::Found { report, saved_at } => {
                let state = carried_state(&report);
                (report, Predecessor::Known { state, as_of: saved_at })
            }
        };
        let status = Self {
            destination: destination.into(),
            latest: watch::Sender::new(report),
            published_at: Timestamp(0),
            must_replace: matches!(predecessor, Predecessor::Unknown),
            has_history: true,
            erased_at: Timestamp(0),
        };
        (status, predecessor)
    }

    /// Turning history off erases it, and the answer in the report with it.
    pub(super) fn follow_history(&mut self, is_on: bool, now: Timestamp) {
        if std::mem::replace(&mut self.has_history, is_on) && !is_on {
            self.erased_at = now;
        }
    }

    /// Follows the published reports.
    pub(super) fn subscribe(&self) -> watch::Receiver<Report> {
        self.latest.subscribe()
    }

    /// The report for this state. What the schedule does not know stays as it was last reported.
    pub(super) fn describe(&self, summary: &Summary<'_>, now: Timestamp) -> Report {
        let CarriedState { circuit, retries_due_before, retargeted, recent, failing } = summary.carried;
        let mut report = Report {
            next_probe: circuit.next_probe,
            probes: circuit.probes,
            paused_until: circuit.paused_until,
            hurried: retries_due_before,
            retargeted,
            recent_answers: recent.answers,
            recent_rejections: recent.rejections,
            failing,
            ..self.latest.borrow().clone()
        };
        report.date_changes(&self.latest.borrow(), now);
        if let Some(failure) = summary.last_failure {
            report.last_failure = Some(describe_failure(failure));
        }
        let is_erased = summary.last_failure.map_or(Timestamp(0), |failure| failure.at) < self.erased_at;
        if let Some(failure) = report.last_failure.as_mut().filter(|_| is_erased) {
            failure.message.truncate(failure.own_words().len());
        }
        if let Some(backlog) = &summary.backlog {
            report.blocked = backlog.obstacle.map(describe_obstacle);
            report.blocked_keys = backlog.blocked_keys as u64;
            report.next_retry = backlog.next_retry;
        }
        report
    }

    /// Publishes a report if it has changed. Returns when to call again for a change that was held back.
    pub(super) fn publish(&mut self, report: Report, now: Timestamp) -> Option<Timestamp> {
        let last = self.latest.borrow().clone();
        if report == last && !self.must_replace {
            return None;
        }
        let only_answers_changed = report == Report { recent_answers: report.recent_answers, ..last.clone() };
        let interval = if report.recent_rejections > 0 { REJECTING_INTERVAL } else { QUIET_INTERVAL };
        let due_at = self.published_at + interval;
        if only_answers_changed && now < due_at {
            return Some(due_at);
        }
        self.log_changes(&last, &report);
        self.latest.send_replace(report);
        self.published_at = now;
        self.must_replace = false;
        None
    }

    fn log_changes(&self, last: &Report, report: &Report) {
        let destination = self.destination.as_str();
        match (last.next_probe, report.next_probe) {
            (None, Some(_)) => {
                // An answer may quote the message, and a log cannot be erased. So it gets only the hub's own words.
                let failure = report.last_failure.as_ref();
                let status = failure.and_then(|failure| failure.status);
                let cause = failure.filter(|_| status.is_none()).map(LastFailure::own_words);
                warn!(destination, status, cause, "the destination is offline");
            }
            (Some(_), None) => info!(destination, "the destination is back online"),
            _ => {}
        }
        if let (None, Some(disabled)) = (last.failing.disabled, report.failing.disabled) {
            warn!(destination, cause = disabled.cause(), "the destination is disabled");
        }
        if let (None, Some(cause)) = (&last.blocked, &report.blocked) {
            warn!(destination, cause, "messages cannot move on");
        }
    }
}

fn carried_state(report: &Report) -> CarriedState {
    CarriedState {
        circuit: CircuitState {
            next_probe: report.next_probe,
            probes: report.probes,
            paused_until: report.paused_until,
        },
        retries_due_before: report.hurried,
        retargeted: report.retargeted,
        recent: AnswerCounts { answers: report.recent_answers, rejections: report.recent_rejections },
        failing: report.failing,
    }
}

fn describe_failure(failure: &FailedAttempt) -> LastFailure {
    LastFailure {
        time: failure.at.to_string(),
        result: failure.attempt.outcome.label().into(),
        status: failure.attempt.status.map(i32::from),
        message: failure.attempt.excerpt.clone(),
    }
}

/// What the user who asked for a cancellation is told.
pub(super) fn describe_cancellation(cancellation: Cancellation) -> Answer {
    match cancellation {
        Cancellation::Done => Answer::Done(1),
        Cancellation::InFlight => Answer::InFlight,
        Cancellation::Gone => Answer::Gone,
        Cancellation::NoRoom(NoRoom::QueueFull) => Answer::Failed("there is no room for another dead letter".into()),
        Cancellation::NoRoom(NoRoom::MessageTooLarge) => Answer::Failed(describe_obstacle(Obstacle::MessageTooLarge)),
    }
}

/// Names the limit that has been reached, and what to do about it.
fn describe_obstacle(obstacle: Obstacle) -> String {
    match obstacle {
        Obstacle::DeadLettersFull => {
            "there is no room for dead letters: replay or purge them, or raise storage.deadLetters".into()
        }
        Obstacle::RetryQueueFull => "the retry queue is full: raise storage.retry, or purge it".into(),
        Obstacle::TooManyBlockedKeys => format!(
            "the limit of {},{:03} blocked keys is reached: have the receiver accept the rejected messages, \
             or cancel or purge them",
            MAX_BLOCKED_KEYS / 1000,
            MAX_BLOCKED_KEYS % 1000,
        ),
        Obstacle::MessageTooLarge => {
            "a message is larger than NATS's max_payload, so it cannot be stored again: raise max_payload".into()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp(1_800_000_000_000_000);

    fn answered(recent_answers: u64) -> Report {
        Report { recent_answers, ..Report::default() }
    }

    #[test]
    fn the_count_of_answers_alone_is_published_seldom_and_an_idle_worker_publishes_nothing() {
        let (mut status, _) = Status::resume("d", LastReport::Absent);
        let mut reports = status.subscribe();
        assert_eq!(status.publish(answered(1), NOW), None);
        assert_eq!(status.publish(answered(2), NOW), Some(NOW + QUIET_INTERVAL));
        assert_eq!(*reports.borrow_and_update(), answered(1));

        assert_eq!(status.publish(answered(0), NOW + QUIET_INTERVAL), None);
        assert_eq!(*reports.borrow_and_update(), answered(0));
        assert_eq!(status.publish(answered(0), NOW + QUIET_INTERVAL * 10), None);
        assert!(!reports.has_changed().unwrap());
    }

    #[test]
    fn what_a_schedule_does_not_know_yet_stays_as_it_was_reported() {
        let report = Report { blocked: Some("full".into()), blocked_keys: 7, next_retry: Some(NOW), ..answered(3) };
        let (status, _) = Status::resume("d", LastReport::Found { report: report.clone(), saved_at: NOW });
        let before_the_scan = Summary { carried: carried_state(&report), last_failure: None, backlog: None };
        assert_eq!(status.describe(&before_the_scan, Timestamp(0)), report);
    }

    #[test]
    fn an_unreadable_report_is_replaced_and_is_not_taken_for_a_first_start() {
        let (mut status, predecessor) = Status::resume("d", LastReport::Unreadable("damaged".into()));
        let reports = status.subscribe();
        status.publish(Report::default(), NOW);
        assert!(matches!(predecessor, Predecessor::Unknown));
        assert!(reports.has_changed().unwrap());
    }
}
