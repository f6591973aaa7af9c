//! The circuit breaker: when a destination is offline, and when the next request may try it.
//!
//! | State | Entered | Requests |
//! |---|---|---|
//! | Online | On any success or error | Up to `handlers` at once. After an outage they ramp up from two |
//! | Doubted | After three offline results in a row | Trials: they start one at a time, at short and growing intervals |
//! | Offline | When the offline results have lasted 5 s | Probes: one at a time, at the probe interval |
//!
//! In any state, a `Retry-After` pauses all requests.

use std::time::Duration;

use waystation_message::Timestamp;

use super::protocol::{Id, Rules};
use super::summary::CircuitState;

/// A destination is doubted after this many offline results in a row.
const DOUBT_AFTER: u32 = 3;
/// A doubted destination is offline this long after the first of those results.
const OFFLINE_AFTER: Duration = Duration::from_secs(5);
const FIRST_BLIP_DELAY: Duration = Duration::from_millis(25);
const MAX_BLIP_DELAY: Duration = Duration::from_secs(1);
/// The ramp ends at the highest value that `handlers` can have.
const RAMP_END: usize = 4096;

/// The wait after the `n`th offline result of a blip, which is a failure too short to count as an outage.
pub(super) fn blip_delay(n: u32, rules: &Rules) -> Duration {
    let doubled = FIRST_BLIP_DELAY.saturating_mul(2_u32.saturating_pow(n.saturating_sub(1)));
    doubled.min(MAX_BLIP_DELAY).min(rules.retries.offline_retry)
}

/// One destination's circuit breaker.
#[derive(Default)]
pub(super) struct Circuit {
    /// Offline results in a row.
    streak: u32,
    streak_began: Timestamp,
    offline: bool,
    trials: Trials,
    /// The message that made the last trial, and the trials as they stood before it.
    before_last_trial: Option<(Id, Trials)>,
    probe_in_flight: bool,
    paused_until: Timestamp,
    /// The last result said when to come back, so silence until then says nothing.
    asked_to_wait: bool,
    /// The requests allowed in flight since a recovery. Each answer adds one.
    ramp: Option<usize>,
}

/// The trials since the destination was doubted, or the probes since it went offline.
#[derive(Clone, Copy, Default)]
struct Trials {
    count: u32,
    last_at: Timestamp,
    /// The next one need not wait for its interval.
    next_is_due: bool,
}

impl Circuit {
    /// Carries on from a former owner, so that a handover brings no extra probe.
    pub(super) fn restore(state: CircuitState, rules: &Rules, now: Timestamp) -> Self {
        let paused_until = state.paused_until.min(now + rules.tuning.max_ping_interval);
        let mut circuit = Self { paused_until, ..Self::default() };
        if let Some(next_probe) = state.next_probe {
            circuit.offline = true;
            circuit.streak = DOUBT_AFTER;
            circuit.trials.count = state.probes;
            let waited = circuit.probe_delay(rules).saturating_sub(next_probe.since(now));
            circuit.trials.last_at = Timestamp(now.0.saturating_sub(waited.as_micros() as u64));
        }
        circuit
    }

    /// Starts with one request at a time, for a destination that may be offline.
    pub(super) fn cautious() -> Self {
        Self { ramp: Some(1), ..Self::default() }
    }

    /// What the next owner needs for [`Self::restore`].
    pub(super) fn state(&self, rules: &Rules) -> CircuitState {
        CircuitState {
            next_probe: self.offline.then(|| self.next_request_at(rules)),
            probes: if self.offline { self.trials.count } else { 0 },
            paused_until: self.paused_until,
        }
    }

    pub(super) fn is_offline(&self) -> bool {
        self.offline
    }

    /// Whether requests start one at a time. An offline destination is doubted too.
    pub(super) fn is_doubted(&self) -> bool {
        self.streak >= DOUBT_AFTER
    }

    pub(super) fn has_probe_in_flight(&self) -> bool {
        self.probe_in_flight
    }

    /// How many requests the ramp allows in flight.
    pub(super) fn most_in_flight(&self) -> usize {
        self.ramp.unwrap_or(usize::MAX)
    }

    /// The time between the last probe and the next.
    pub(super) fn probe_delay(&self, rules: &Rules) -> Duration {
        let probe = self.trials.count.saturating_add(1);
        rules.tuning.probe_delay(rules.retries.fixed_probe_delay(probe), probe)
    }

    /// The earliest time for the next request.
    pub(super) fn next_request_at(&self, rules: &Rules) -> Timestamp {
        if self.trials.next_is_due || !self.is_doubted() {
            return self.paused_until;
        }
        let delay =
            if self.offline { self.probe_delay(rules) } else { blip_delay(self.trials.count.saturating_add(1), rules) };
        self.paused_until.max(self.trials.last_at + delay)
    }

    /// A request starts. It is a probe if the destination is offline.
    pub(super) fn started(&mut self, id: Id, now: Timestamp) {
        if self.is_doubted() {
            self.before_last_trial = Some((id, self.trials));
            self.trials.count = self.trials.count.saturating_add(1);
            self.trials.last_at = now;
        }
        self.trials.next_is_due = false;
        self.probe_in_flight = self.offline;
    }

    /// A message that started has made no request. If it was the latest trial, another may take its place.
    pub(super) fn withdrawn(&mut self, id: Id) {
        if let Some((_, before)) = self.before_last_trial.take_if(|(last, _)| *last == id) {
            self.trials = Trials { next_is_due: before.next_is_due || self.trials.next_is_due, ..before };
        }
    }

    pub(super) fn probe_ended(&mut self) {
        self.probe_in_flight = false;
    }

    /// A request has had a success or an error, so the destination is online.
    pub(super) fn answered(&mut self) {
        let ramp = if self.offline { Some(1) } else { self.ramp };
        let ramp = ramp.map(|allowed| allowed + 1).filter(|&allowed| allowed <= RAMP_END);
        *self = Self { ramp, paused_until: self.paused_until, ..Self::default() };
    }

    /// A request has had an offline result.
    pub(super) fn unanswered(&mut self, retry_after: Option<Duration>, rules: &Rules, now: Timestamp) {
        self.streak = self.streak.saturating_add(1);
        match self.streak {
            1 => self.streak_began = now,
            DOUBT_AFTER => self.trials.last_at = now,
            _ => {}
        }
        self.asked_to_wait = false;
        // Only a request made after a pause can show that the destination has stayed away.
        if now >= self.paused_until {
            self.tick(rules, now);
        }
        if let Some(wait) = retry_after {
            self.paused_until = self.paused_until.max(now + wait.min(rules.tuning.max_ping_interval));
        }
        self.asked_to_wait = now < self.paused_until;
    }

    /// Goes offline if it is time to, and otherwise says when that would be.
    pub(super) fn tick(&mut self, rules: &Rules, now: Timestamp) -> Option<Timestamp> {
        if self.offline || !self.is_doubted() || self.asked_to_wait {
            return None;
        }
        let offline_at = self.streak_began + OFFLINE_AFTER.min(rules.retries.offline_retry);
        if now < offline_at {
            return Some(offline_at);
        }
        self.offline = true;
        self.trials.count = 0;
        self.trials.last_at = now;
        self.before_last_trial = None;
        None
    }

    /// Lets the next request go at once.
    pub(super) fn retry_now(&mut self) {
        self.trials.next_is_due = true;
        self.probe_in_flight = false;
        self.paused_until = Timestamp(0);
        self.asked_to_wait = false;
    }
}
