//! What the owner of a destination says about it, for status and for the next owner.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use waystation_crds::resource::LastFailure;
use waystation_jetstream::{Error, encode};
use waystation_message::Timestamp;
use waystation_queue::{Queues, state_bucket};

/// A worker's state, for status and for the next owner.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Report {
    /// When the next probe is due. It is set only while the destination is offline.
    pub next_probe: Option<Timestamp>,
    /// How many probes have been made since the destination went offline.
    pub probes: u32,
    /// Nothing is sent before this time, as the destination asked with `Retry-After`.
    pub paused_until: Timestamp,
    /// Every retry that was last attempted before this time is due.
    pub hurried: Timestamp,
    /// The last change of URL or credentials that has been acted on.
    pub retargeted: Timestamp,
    /// Why messages cannot move on. For the releaser, it is the id of the destination whose queue is full.
    pub blocked: Option<String>,
    /// How many ordering keys wait behind a rejected message.
    pub blocked_keys: u64,
    /// The last attempt that was not a success.
    pub last_failure: Option<LastFailure>,
    /// How many attempts got an answer that was a success or an error, over about the last five minutes.
    pub recent_answers: u64,
    /// How many of those answers were errors.
    pub recent_rejections: u64,
    /// When the earliest waiting retry is due.
    pub next_retry: Option<Timestamp>,
    /// How near it is to being disabled.
    pub failing: Failing,
    /// When it was last disabled, even if that has ended.
    pub last_disabled: Option<Disabled>,
    /// When it was last offline, even if that has ended.
    pub last_outage: Option<Outage>,
    /// When it last began to reject most of its requests.
    pub began_rejecting: Option<Timestamp>,
}

/// A receiver keeps rejecting if it has rejected half of at least this many recent requests.
const MIN_ANSWERS: u64 = 5;

/// A destination's failures since its last success, as far as they count toward disabling it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Failing {
    /// The [`crate::Entry::addressed`] that this is about. It says nothing about another URL.
    pub addressed: Option<Timestamp>,
    /// For how long messages have been tried, as of the last failure. It is empty if nothing has failed.
    pub tried_for: Option<Duration>,
    /// It is set while the destination is disabled.
    pub disabled: Option<Disabled>,
    /// When it was first disabled since its last success. It has missed messages from then on.
    pub first_disabled: Option<Timestamp>,
}

/// When and why a destination was disabled.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Disabled {
    /// When that was.
    pub at: Timestamp,
    /// The entry of `disableStatuses` that it answered. It is empty if `disableAfter` ran out.
    pub status: Option<u16>,
}

impl Disabled {
    /// Why, in words that read on from "since".
    pub fn cause(&self) -> String {
        match self.status {
            Some(status) => format!("it answered {status} (disableStatuses)"),
            None => "it had no success for too long (disableAfter)".into(),
        }
    }
}

/// A time for which a destination was offline.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outage {
    /// When it went offline.
    pub began: Timestamp,
    /// When it came back, if it has.
    pub ended: Option<Timestamp>,
}

/// What a new owner finds of the last owner's report.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "it is taken apart as soon as it is read")]
pub enum LastReport {
    /// No owner has saved a report.
    Absent,
    /// A report is stored, but this version cannot read it. So nothing is known of the destination's state.
    Unreadable(Box<dyn std::error::Error + Send + Sync>),
    /// A report is stored.
    Found {
        /// The report.
        report: Report,
        /// When it was saved, by NATS's clock.
        saved_at: Timestamp,
    },
}

impl Report {
    /// Whether the receiver keeps rejecting.
    pub fn is_rejecting(&self) -> bool {
        self.recent_answers >= MIN_ANSWERS && self.recent_rejections * 2 >= self.recent_answers
    }

    /// Notes when each state began or ended that differs from the report `before`.
    pub fn date_changes(&mut self, before: &Self, now: Timestamp) {
        let open_outage = self.last_outage.as_mut().filter(|outage| outage.ended.is_none());
        match (open_outage, self.next_probe) {
            (None, Some(_)) if self.failing.disabled.is_none() => {
                self.last_outage = Some(Outage { began: now, ended: None });
            }
            (Some(outage), None) => outage.ended = Some(now),
            _ => {}
        }
        if self.is_rejecting() && !before.is_rejecting() {
            self.began_rejecting = Some(now);
        }
        self.last_disabled = self.failing.disabled.or(self.last_disabled);
    }

    /// Reads the report that was last saved for these queues.
    pub async fn load(queues: &Queues) -> Result<LastReport, Error> {
        let slot = state_bucket(queues.nats()).get(&key(queues)).await?;
        Ok(slot.map_or(LastReport::Absent, |slot| Self::read(&slot.value, slot.position.stored)))
    }

    /// Replaces the report of these queues.
    pub async fn save(&self, queues: &Queues) -> Result<(), Error> {
        state_bucket(queues.nats()).put(&key(queues), encode(self), None).await?;
        Ok(())
    }

    pub(crate) fn read(value: &[u8], saved_at: Timestamp) -> LastReport {
        // An empty value is a deleted key's tombstone.
        if value.is_empty() {
            return LastReport::Absent;
        }
        match serde_json::from_slice::<Self>(value) {
            Ok(mut report) => {
                report.correct_clock(saved_at);
                LastReport::Found { report, saved_at }
            }
            Err(error) => LastReport::Unreadable(error.into()),
        }
    }

    /// The first release writes times by its pod's clock. A failure that is dated after the report was saved shows
    /// that this clock was ahead by at least that much, so the report's times are moved back.
    fn correct_clock(&mut self, saved_at: Timestamp) {
        let Some(failure) = &mut self.last_failure else { return };
        let Ok(failed_at) = failure.time.parse::<jiff::Timestamp>() else { return };
        let micros_ahead = u64::try_from(failed_at.as_microsecond()).unwrap_or(0).saturating_sub(saved_at.0);
        if micros_ahead == 0 {
            return;
        }
        failure.time = saved_at.to_string();
        let move_back = |time: Timestamp| Timestamp(time.0.saturating_sub(micros_ahead));
        self.next_probe = self.next_probe.map(move_back);
        self.paused_until = move_back(self.paused_until);
        self.hurried = move_back(self.hurried);
    }
}

fn key(queues: &Queues) -> String {
    format!("report.{}", queues.hash())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const SAVED_AT: Timestamp = Timestamp(1_800_000_000_000_000);
    const PAUSE: Duration = Duration::from_secs(30);

    fn paused_after_failing_at(time: Timestamp) -> Report {
        let failure =
            LastFailure { time: time.to_string(), result: "offline".into(), status: None, message: String::new() };
        Report { paused_until: time + PAUSE, last_failure: Some(failure), ..Report::default() }
    }

    fn saved_and_read(report: &Report) -> Report {
        match Report::read(&serde_json::to_vec(report).unwrap(), SAVED_AT) {
            LastReport::Found { report, .. } => report,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_deleted_report_is_absent_and_a_damaged_one_is_not() {
        assert!(matches!(Report::read(b"", SAVED_AT), LastReport::Absent));
        assert!(matches!(Report::read(br#"{"probes":"many"}"#, SAVED_AT), LastReport::Unreadable(_)));
        assert!(matches!(Report::read(br#"{"addedLater":1}"#, SAVED_AT), LastReport::Found { .. }));
    }

    #[test]
    fn only_times_from_a_clock_that_was_ahead_are_moved_back() {
        let right = paused_after_failing_at(Timestamp(SAVED_AT.0 - 1_000_000));
        assert_eq!(saved_and_read(&right), right);

        let ahead = paused_after_failing_at(SAVED_AT + Duration::from_hours(8 * 24));
        assert_eq!(saved_and_read(&ahead), paused_after_failing_at(SAVED_AT));
    }
}
