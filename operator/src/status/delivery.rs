//! What is wrong with one destination's deliveries. Nothing here does I/O.
//!
//! Whatever can be read from the queues is read from them, so that it outlasts a quiet spell and a restart.

use std::time::Duration;

use waystation_api::{DestinationStatus, Rate, Severity, Trouble};
use waystation_cluster::{Disabled, Report};
use waystation_crds::resource::{LastFailure, State};
use waystation_crds::timespan;
use waystation_message::{Queue, Timestamp};

use super::kind::{Kind, count};

/// A message that has been failing for this long is old.
const OLD_RETRY: Duration = Duration::from_hours(1);
/// An online destination lags if its oldest queued message is older than this.
pub(super) const MAX_LAG: Duration = Duration::from_mins(1);
/// A destination is without an owner for a moment at each handover. It is a warning once a message has waited longer.
const HANDOVER: Duration = Duration::from_secs(10);
/// A limit is the bound once the last minute's requests have used this share of it.
const BOUND_SHARE: f64 = 0.5;

/// What a destination's config says about how fast it is sent to.
#[derive(Clone, Copy, Default)]
pub(super) struct Pace {
    pub handlers: u32,
    pub rate_limit: Option<f64>,
    pub is_ordered: bool,
    pub is_batched: bool,
}

/// All that is known of one destination's deliveries.
#[derive(Clone)]
pub(super) struct Delivery<'a> {
    pub status: &'a DestinationStatus,
    pub report: &'a Report,
    pub disabled: Option<Disabled>,
    /// When the first message in its retry queue was first rejected, if that has been read.
    pub first_error: Option<Timestamp>,
    /// Its attempts in the last minute.
    pub rate: Rate,
    pub pace: Pace,
    /// A rejected message is dropped at once.
    pub drops_rejected: bool,
    pub now: Timestamp,
}

/// Why a destination is offline, after a colon. A receiver's answer is left out, since this text goes where erasing
/// history cannot reach it.
pub(crate) fn cause_of_outage(last_failure: Option<&LastFailure>) -> String {
    let Some(failure) = last_failure else { return String::new() };
    match failure.status {
        Some(status) => format!(": it answers {status}"),
        None => format!(": {}", failure.own_words()),
    }
}

impl Delivery<'_> {
    pub(super) fn troubles(&self) -> Vec<Trouble> {
        let troubles = [
            self.disabled(),
            self.offline(),
            self.blocked(),
            self.without_owner(),
            self.rejecting(),
            self.old_retries(),
            self.blocked_keys(),
            self.retrying(),
            self.dead_letters(),
            self.lagging(),
            self.suspended(),
        ];
        troubles.into_iter().flatten().collect()
    }

    fn id(&self) -> Option<&str> {
        Some(&self.status.id)
    }

    fn lag(&self) -> Duration {
        let oldest = self.status.queues.get(&Queue::Queue).and_then(|used| used.oldest_age_seconds);
        Duration::from_secs(oldest.unwrap_or(0))
    }

    fn next_retry(&self) -> String {
        self.report.next_retry.map(|due| format!("; the next retry is due at {due}")).unwrap_or_default()
    }

    fn disabled(&self) -> Option<Trouble> {
        let disabled = self.disabled?;
        let cause = format!("it is disabled, and its new messages are dropped, since {}", disabled.cause());
        Some(Kind::Disabled.caused(&cause, self.id(), format!("{cause} at {}", disabled.at)))
    }

    fn offline(&self) -> Option<Trouble> {
        self.report.next_probe.filter(|_| self.status.state != Some(State::Suspended))?;
        let cause = cause_of_outage(self.status.last_failure.as_ref());
        Some(Kind::Offline.of(self.id(), format!("the destination is offline{cause}")))
    }

    fn blocked(&self) -> Option<Trouble> {
        Some(Kind::Blocked.of(self.id(), format!("delivery is blocked: {}", self.status.blocked_by.as_ref()?)))
    }

    fn without_owner(&self) -> Option<Trouble> {
        let severity = if self.lag() > HANDOVER { Severity::Warning } else { Severity::Note };
        let trouble =
            || Trouble { severity, ..Kind::NoOwner.of(self.id(), "no dispatcher owns it, so nothing is sent") };
        self.status.owner.is_none().then(trouble)
    }

    fn rejecting(&self) -> Option<Trouble> {
        let Report { recent_answers: answers, recent_rejections: rejections, .. } = *self.report;
        if !self.report.is_rejecting() {
            return None;
        }
        let fate = if self.drops_rejected { ", and those messages were dropped" } else { "" };
        let share = rejections * 100 / answers;
        let message = format!("the receiver has rejected {share}% of its last {answers} requests{fate}");
        let cause = format!("the receiver rejects half or more of its requests{fate}");
        let lengths = [(Queue::Retry, self.status.retrying), (Queue::Dead, self.status.dead_letters)];
        let queue = lengths.into_iter().find(|(_, length)| *length != Some(0)).map(|(queue, _)| queue);
        Some(Trouble { queue, ..Kind::Rejecting.caused(cause, self.id(), message + &self.next_retry()) })
    }

    fn old_retries(&self) -> Option<Trouble> {
        let first_error = self.first_error.filter(|&time| self.now.since(time) > OLD_RETRY)?;
        let message = format!("a message has been waiting to be retried since {first_error}{}", self.next_retry());
        Some(Kind::RetriesOld.caused("a message has been waiting to be retried for over an hour", self.id(), message))
    }

    fn blocked_keys(&self) -> Option<Trouble> {
        let keys = Some(self.status.blocked_keys).filter(|keys| *keys > 0)?;
        let message = format!("a rejected message holds up {}", count(keys, "ordering key"));
        Some(Kind::KeysBlocked.caused("a rejected message holds up its ordering key", self.id(), message))
    }

    fn retrying(&self) -> Option<Trouble> {
        let messages = count(self.status.retrying.filter(|length| *length > 0)?, "message");
        let message = format!("it has {messages} waiting in the retry queue after a rejection{}", self.next_retry());
        Some(Kind::Retrying.caused("rejected messages wait in the retry queue", self.id(), message))
    }

    fn dead_letters(&self) -> Option<Trouble> {
        let letters = count(self.status.dead_letters.filter(|length| *length > 0)?, "dead letter");
        Some(Kind::DeadLetters.caused("there are dead letters", self.id(), format!("it has {letters}")))
    }

    fn lagging(&self) -> Option<Trouble> {
        let DestinationStatus { state, owner, .. } = self.status;
        if *state != Some(State::Online) || owner.is_none() || self.lag() <= MAX_LAG {
            return None;
        }
        let latency = match self.rate.latency_millis {
            Some(millis @ ..1000.0) => format!("the receiver takes {millis:.0} ms a request"),
            Some(millis) => format!("the receiver takes {:.1} s a request", millis / 1000.0),
            None => "no request has ended in the last minute".into(),
        };
        let bound = self.bound();
        let age = timespan::format(self.lag());
        let message = format!("its oldest queued message is {age} old: {latency}, and {bound}");
        Some(Kind::Lagging.caused(format!("queued messages are over a minute old, and {bound}"), self.id(), message))
    }

    /// What keeps the hub from sending faster.
    fn bound(&self) -> String {
        let Pace { handlers, rate_limit, is_ordered, is_batched } = self.pace;
        if self.report.paused_until > self.now {
            return "the receiver has asked for a pause with Retry-After".into();
        }
        // The rate counts messages, and so does not say how many requests their batches were.
        if is_batched {
            return "the size of its batches may be the bound: see delivery_batches_total".into();
        }
        let Some(millis) = self.rate.latency_millis else { return "the bound is not known yet".into() };
        let requests = self.rate.delivered + self.rate.failed;
        // The requests in flight are their rate times their duration.
        let share_of_handlers = requests * millis / 1000.0 / f64::from(handlers);
        match rate_limit {
            Some(limit) if requests / limit >= share_of_handlers.max(BOUND_SHARE) => {
                format!("rateLimit ({limit} a second) is the bound")
            }
            _ if share_of_handlers >= BOUND_SHARE => format!("handlers ({handlers} at a time) is the bound"),
            _ if is_ordered => "ordering (one at a time for each key) is the bound".into(),
            _ => "neither handlers nor rateLimit has been reached in the last minute".into(),
        }
    }

    fn suspended(&self) -> Option<Trouble> {
        let queued = self.status.queued.filter(|queued| *queued > 0 && self.status.state == Some(State::Suspended))?;
        let message = format!("it is suspended, with {} queued", count(queued, "message"));
        Some(Kind::Suspended.caused("delivery is suspended, and messages are queued", self.id(), message))
    }
}

#[cfg(test)]
mod tests;
