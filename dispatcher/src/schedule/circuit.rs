//! Whether a destination is offline, and when the next request may try it.

use std::time::Duration;

use waystation_queue::{Report, Timestamp};

use super::Rules;

/// A destination is doubted after this many offline results in a row, and offline once that has lasted.
const DOUBT_AFTER: u32 = 3;
const OFFLINE_AFTER: Duration = Duration::from_secs(5);

/// The wait after the `n`th offline result of a blip: 25 ms, doubling to a second.
pub(super) fn blip_delay(n: u32, rules: &Rules) -> Duration {
    Duration::from_millis((25 << n.saturating_sub(1).min(6)).min(1000)).min(rules.retries.offline_retry)
}

#[derive(Default)]
pub(super) struct Health {
    /// Offline results in a row, and the time of the first.
    streak: u32,
    since: Timestamp,
    offline: bool,
    /// Requests made one at a time, while in doubt or since going offline, and the time of the last.
    trials: u32,
    last_trial: Timestamp,
    probing: bool,
    hurried: bool,
    paused_until: Timestamp,
    /// The last result said when to come back, so silence until then says nothing.
    asked_to_wait: bool,
    /// The requests allowed in flight since a recovery. Each answer adds one.
    ramp: Option<usize>,
}

impl Health {
    /// Carries on from a former owner, so that a handover brings no extra probe.
    pub(super) fn restore(report: &Report, rules: &Rules, now: Timestamp) -> Self {
        let paused_until = report.paused_until.min(now + rules.tuning.max_ping_interval);
        let mut health = Self { paused_until, ..Self::default() };
        if let Some(next_probe) = report.next_probe {
            (health.offline, health.streak, health.trials) = (true, DOUBT_AFTER, report.probes);
            let waited = health.probe_delay(rules).saturating_sub(next_probe.since(now));
            health.last_trial = Timestamp(now.0.saturating_sub(waited.as_micros() as u64));
        }
        health
    }

    pub(super) fn describe(&self, rules: &Rules, report: &mut Report) {
        report.next_probe = self.offline.then(|| self.opens_at(rules));
        report.probes = if self.offline { self.trials } else { 0 };
        report.paused_until = self.paused_until;
    }

    pub(super) fn is_offline(&self) -> bool {
        self.offline
    }

    /// Requests go one at a time.
    pub(super) fn is_doubted(&self) -> bool {
        self.streak >= DOUBT_AFTER
    }

    pub(super) fn is_probing(&self) -> bool {
        self.probing
    }

    pub(super) fn ramp(&self) -> usize {
        self.ramp.unwrap_or(usize::MAX)
    }

    pub(super) fn probe_delay(&self, rules: &Rules) -> Duration {
        rules.tuning.probe_delay(rules.retries.offline_retry, self.trials.saturating_add(1))
    }

    /// The earliest time for the next request.
    pub(super) fn opens_at(&self, rules: &Rules) -> Timestamp {
        let gate = match self.offline {
            _ if self.hurried || !self.is_doubted() => Timestamp(0),
            true => self.last_trial + self.probe_delay(rules),
            false => self.last_trial + blip_delay(self.trials + 1, rules),
        };
        gate.max(self.paused_until)
    }

    /// Notes a request, and says whether it is a probe.
    pub(super) fn started(&mut self, now: Timestamp) -> bool {
        if self.is_doubted() {
            (self.trials, self.last_trial) = (self.trials.saturating_add(1), now);
        }
        (self.probing, self.hurried) = (self.offline, false);
        self.offline
    }

    pub(super) fn probe_ended(&mut self) {
        self.probing = false;
    }

    /// A success or an error: someone is there.
    pub(super) fn answered(&mut self) {
        let ramp = if self.offline { Some(1) } else { self.ramp };
        let ramp = ramp.map(|allowed| allowed + 1).filter(|&allowed| allowed <= 4096);
        *self = Self { ramp, paused_until: self.paused_until, ..Self::default() };
    }

    pub(super) fn unanswered(&mut self, retry_after: Option<Duration>, rules: &Rules, now: Timestamp) {
        self.streak = self.streak.saturating_add(1);
        match self.streak {
            1 => self.since = now,
            DOUBT_AFTER => self.last_trial = now,
            _ => {}
        }
        // Only a request made after a pause can show that the destination has stayed away.
        let was_paused = now < self.paused_until;
        self.asked_to_wait = false;
        if !was_paused {
            self.tick(rules, now);
        }
        if let Some(wait) = retry_after {
            self.paused_until = self.paused_until.max(now + wait.min(rules.tuning.max_ping_interval));
        }
        self.asked_to_wait = now < self.paused_until;
    }

    /// Goes offline if it is time to, and else says when that would be.
    pub(super) fn tick(&mut self, rules: &Rules, now: Timestamp) -> Option<Timestamp> {
        if self.offline || !self.is_doubted() || self.asked_to_wait {
            return None;
        }
        let at = self.since + OFFLINE_AFTER.min(rules.retries.offline_retry);
        if now < at {
            return Some(at);
        }
        (self.offline, self.trials, self.last_trial) = (true, 0, now);
        None
    }

    /// Lets the next request go at once.
    pub(super) fn retry_now(&mut self) {
        (self.hurried, self.probing, self.paused_until, self.asked_to_wait) = (true, false, Timestamp(0), false);
    }
}

/// Tells a message that is at fault from a destination that is. It counts how the first attempts of all messages end.
#[derive(Clone, Copy, Default)]
pub(super) struct PoisonDetector {
    answered: u64,
    offline: u64,
    in_flight: u64,
    last_was_answered: bool,
}

/// A message's offline results, and the witnesses as they stood at the first.
#[derive(Clone, Copy, Default)]
pub(super) struct OfflineStreak {
    pub count: u32,
    pub last: Timestamp,
    before: PoisonDetector,
}

impl PoisonDetector {
    pub(super) fn started(&mut self) {
        self.in_flight += 1;
    }

    pub(super) fn abandoned(&mut self) {
        self.in_flight = 0;
    }

    pub(super) fn ended(&mut self, answered: bool) {
        self.in_flight = self.in_flight.saturating_sub(1);
        self.last_was_answered = answered;
        *(if answered { &mut self.answered } else { &mut self.offline }) += 1;
    }

    /// Counts an offline result, and says whether the message is at fault. Requests that were already under way
    /// at its first prove nothing: an outage may have begun just after them.
    pub(super) fn strike(&self, strikes: &mut OfflineStreak) -> bool {
        if strikes.count == 0 {
            strikes.before = *self;
        }
        strikes.count = strikes.count.saturating_add(1);
        let answered = (self.answered - strikes.before.answered).saturating_sub(strikes.before.in_flight);
        let offline = self.offline - strikes.before.offline;
        strikes.count >= 10 && self.last_was_answered && answered >= 3 && answered >= 9 * offline
    }
}
