//! Which message is sent next, and what its result means.

use http::StatusCode;
use waystation_queue::Timestamp;
use waystation_queue::metrics::Dropped;

use super::answers::RecentAnswers;
use super::circuit::{Circuit, blip_delay};
use super::claimed::{Claimed, Place, ReadyList};
use super::context::Context;
use super::memory::Memory;
use super::message::{Move, Stage};
use super::pacing::Pacing;
use super::poison::{OfflineStreak, PoisonDetector};
use super::protocol::{Action, Attempt, Id, Outcome, Rules};
use super::retries::Rejection;
use super::summary::{AnswerCounts, Failure, Predecessor};
use super::throttle::Throttle;

/// What a result means for its message.
pub(super) enum Verdict {
    /// It is done with, and must leave its queue in this way.
    Finished(Move),
    /// It has had an error.
    Rejected(Rejection),
    /// It has had an offline result, and already waits for its next attempt.
    Unanswered,
}

/// Starts requests, and learns from their results. All of this outlives a rebuild.
pub(super) struct Attempts {
    circuit: Circuit,
    poison: PoisonDetector,
    /// Keeps all requests to `rateLimit`.
    pacing: Pacing,
    throttle: Throttle,
    /// Keeps the requests for durable messages to the throttle's pace.
    throttled_pacing: Pacing,
    recent: RecentAnswers,
    last_failure: Option<Failure>,
    /// Attempts since the bodies in memory were last dropped, for `memoryQueueRefreshRate`.
    since_refresh: u32,
}

impl Attempts {
    pub(super) fn new(predecessor: Predecessor, rules: &Rules, now: Timestamp) -> Self {
        let mut attempts = Self {
            circuit: Circuit::default(),
            poison: PoisonDetector::default(),
            pacing: Pacing::new(rules.rate_limit, now),
            throttle: Throttle::default(),
            throttled_pacing: Pacing::new(None, now),
            recent: RecentAnswers::default(),
            last_failure: None,
            since_refresh: 0,
        };
        match predecessor {
            Predecessor::None => {}
            Predecessor::Unknown => attempts.circuit = Circuit::cautious(),
            Predecessor::Known { state, as_of } => {
                attempts.circuit = Circuit::restore(state.circuit, rules, now);
                attempts.recent = RecentAnswers::inherit(state.recent, as_of.min(now));
                attempts.recent.expire(now);
            }
        }
        attempts
    }

    pub(super) fn circuit(&self) -> &Circuit {
        &self.circuit
    }

    pub(super) fn last_failure(&self) -> Option<&Failure> {
        self.last_failure.as_ref()
    }

    pub(super) fn recent_answers(&self) -> AnswerCounts {
        self.recent.total()
    }

    /// The rules have changed.
    pub(super) fn configure(&mut self, context: &Context) {
        self.pacing.configure(context.rules.rate_limit, context.now);
    }

    /// Lets the next request go at once.
    pub(super) fn retry_now(&mut self) {
        self.circuit.retry_now();
        self.throttle.forget();
    }

    /// The worker is rebuilt, and no result will come for any request that is under way.
    pub(super) fn clear(&mut self) {
        self.circuit.probe_ended();
        self.poison.attempts_abandoned();
        self.since_refresh = 0;
    }

    /// The worker drops the requests that are under way, so their messages are ready again.
    pub(super) fn abandon(&mut self, claimed: &mut Claimed, context: &Context) {
        let sending = claimed.iter().filter(|(_, message)| matches!(message.stage, Stage::Sending { .. }));
        let sending: Vec<Id> = sending.map(|(id, _)| id).collect();
        for id in sending {
            claimed.make_ready(id, Place::Front, &context.rules);
        }
        self.poison.attempts_abandoned();
    }

    /// Acts on the passing of time.
    pub(super) fn tick(&mut self, claimed: &mut Claimed, context: &mut Context) {
        let was_offline = self.circuit.is_offline();
        if let Some(at) = self.circuit.tick(&context.rules, context.now) {
            context.wake_at(at);
        }
        if self.circuit.is_offline() && !was_offline {
            claimed.unload_idle();
            self.throttle.forget();
        }
        if let Some(at) = self.recent.expire(context.now) {
            context.wake_at(at);
        }
    }

    /// Starts as many requests as the limits allow, but no more than `most`.
    pub(super) fn start(&mut self, most: usize, claimed: &mut Claimed, memory: &mut Memory, context: &mut Context) {
        if context.rules.durable {
            claimed.promote_once_list();
        }
        let mut started = 0;
        while started < most && claimed.counts().attempts < context.rules.handlers() {
            let next = claimed.first_ready(ReadyList::Once).or_else(|| self.next_durable(claimed, context));
            let Some(id) = next else { return };
            if let Some(until) = self.pacing.holds_until(context.rules.rate_limit, context.now) {
                context.wake_at(until);
                return;
            }
            if claimed.get(id).is_some_and(|message| message.envelope.is_some()) {
                self.send(id, claimed, context);
                started += 1;
            } else {
                // Under a rate limit only one request can start next, so one body is enough.
                let has_enough = context.rules.rate_limit.is_some() && claimed.counts().loading_to_send > 0;
                if has_enough || !memory.try_reload(id, Stage::LoadingToSend, claimed, context) {
                    return;
                }
            }
            claimed.unlist(id);
        }
    }

    /// The next durable message, if the circuit and the throttle let one go.
    fn next_durable(&self, claimed: &mut Claimed, context: &mut Context) -> Option<Id> {
        let untried = claimed.first_ready(ReadyList::Untried);
        let tried = claimed.first_ready(ReadyList::Tried);
        // A trial says most about the destination if its message has not failed before.
        let next = if self.circuit.is_doubted() { untried.or(tried) } else { tried.or(untried) }?;
        let paced_until = self.throttled_pacing.holds_until(self.throttle.pace(context.now), context.now);
        let allowed_at = self.circuit.next_request_at(&context.rules).max(paced_until.unwrap_or_default());
        if allowed_at > context.now {
            context.wake_at(allowed_at);
            return None;
        }
        if !self.has_durable_handler(claimed, &context.rules) {
            return None;
        }
        if self.circuit.is_offline() && untried.is_none() {
            return longest_rested(claimed, &context.rules).or(Some(next));
        }
        Some(next)
    }

    fn has_durable_handler(&self, claimed: &Claimed, rules: &Rules) -> bool {
        let counts = claimed.counts();
        let trial_is_loading = self.circuit.is_doubted() && counts.loading_to_send > 0;
        if self.circuit.has_probe_in_flight() || trial_is_loading {
            return false;
        }
        let ramp = self.circuit.most_in_flight();
        if rules.durable {
            counts.attempts < rules.handlers().min(ramp)
        } else {
            // The backlog of a destination that is no longer durable leaves half the handlers to new copies.
            counts.attempts - counts.once_attempts < rules.handlers().div_ceil(2).min(ramp)
        }
    }

    fn send(&mut self, id: Id, claimed: &mut Claimed, context: &mut Context) {
        let Some(message) = claimed.get(id) else { return };
        let Some(envelope) = message.envelope.clone() else { return };
        let number = message.notes.history.attempts.saturating_add(1);
        let is_durable = !message.gets_one_attempt(&context.rules);
        if is_durable {
            if message.notes.offline_streak.count == 0 {
                self.poison.first_attempt_started();
            }
            self.circuit.started(id, context.now);
            self.throttled_pacing.started(id, self.throttle.pace(context.now), context.now);
        }
        self.pacing.started(id, context.rules.rate_limit, context.now);
        let is_probe = is_durable && self.circuit.is_offline();
        claimed.update(id, |message| {
            message.notes.history.attempts = number;
            message.stage = Stage::Sending { started: context.now, is_probe };
        });
        context.ask(Action::Send { id, envelope, number });

        self.since_refresh += 1;
        let refresh_rate = context.rules.tuning.memory_queue_refresh_rate;
        if self.since_refresh >= refresh_rate {
            self.since_refresh = 0;
            if refresh_rate > 0 {
                claimed.unload_idle();
            }
        }
    }

    /// A message that was to be sent is not wanted, and has made no request.
    pub(super) fn unwanted(&mut self, id: Id, claimed: &Claimed, context: &Context) -> Option<Verdict> {
        self.withdraw(id, claimed, context)?;
        Some(Verdict::Finished(Move::Drop(Dropped::Unmatched)))
    }

    /// A message has started and made no request. The circuit learns nothing from it, and its turn as a probe or under
    /// the rate limit is given back. Returns when it started, or nothing if it was not being sent.
    fn withdraw(&mut self, id: Id, claimed: &Claimed, context: &Context) -> Option<Timestamp> {
        let message = claimed.get(id)?;
        let Stage::Sending { started, is_probe } = message.stage else { return None };
        if is_probe {
            self.circuit.probe_ended();
        }
        if !message.gets_one_attempt(&context.rules) && message.notes.offline_streak.count == 0 {
            self.poison.first_attempt_withdrawn();
        }
        self.circuit.withdrawn(id);
        self.pacing.withdrawn(id);
        self.throttled_pacing.withdrawn(id);
        Some(started)
    }

    /// No request could be made of a message.
    fn unsent(&mut self, id: Id, attempt: Attempt, claimed: &Claimed, context: &Context) -> Option<Verdict> {
        let started = self.withdraw(id, claimed, context)?;
        self.recent.record(attempt.outcome, context.now);
        let verdict = if claimed.get(id)?.gets_one_attempt(&context.rules) {
            Verdict::Finished(Move::Drop(Dropped::NotDurable))
        } else {
            Verdict::Rejected(Rejection::new(started, &attempt))
        };
        // While the destination is offline, status must go on saying why.
        if !self.circuit.is_doubted() {
            self.last_failure = Some(Failure { at: context.now, attempt });
        }
        Some(verdict)
    }

    /// A request has ended. Returns nothing if its message was not being sent.
    pub(super) fn ended(
        &mut self,
        id: Id,
        mut attempt: Attempt,
        claimed: &mut Claimed,
        context: &Context,
    ) -> Option<Verdict> {
        if attempt.outcome == Outcome::Unsent {
            return self.unsent(id, attempt, claimed, context);
        }
        let message = claimed.get(id)?;
        let Stage::Sending { started, is_probe } = message.stage else { return None };
        let is_durable = !message.gets_one_attempt(&context.rules);
        let mut streak = message.notes.offline_streak;
        if is_probe {
            self.circuit.probe_ended();
        }
        if is_durable {
            attempt.outcome = self.judge(&attempt, &mut streak, context.now);
            if attempt.outcome != Outcome::Offline {
                self.circuit.answered();
                self.throttle.taken(started, context.now);
            }
        }
        self.recent.record(attempt.outcome, context.now);
        let verdict = match attempt.outcome {
            Outcome::Success => return Some(Verdict::Finished(Move::Remove)),
            _ if !is_durable => Verdict::Finished(Move::Drop(Dropped::NotDurable)),
            Outcome::Error | Outcome::Final | Outcome::Unsent => Verdict::Rejected(Rejection::new(started, &attempt)),
            Outcome::Offline => {
                self.unanswered(id, started, &attempt, streak, claimed, context);
                Verdict::Unanswered
            }
        };
        self.last_failure = Some(Failure { at: context.now, attempt });
        Some(verdict)
    }

    /// What a durable message's result counts as. An offline result is an error if the message is at fault.
    fn judge(&mut self, attempt: &Attempt, streak: &mut OfflineStreak, now: Timestamp) -> Outcome {
        if streak.count == 0 {
            self.poison.first_attempt_ended(attempt.outcome);
        }
        if attempt.outcome != Outcome::Offline {
            return attempt.outcome;
        }
        self.poison.extend(streak, now);
        // With Retry-After the destination has said that the trouble is its own.
        if attempt.retry_after.is_none() && self.poison.blames(streak) { Outcome::Error } else { Outcome::Offline }
    }

    fn unanswered(
        &mut self,
        id: Id,
        started: Timestamp,
        attempt: &Attempt,
        streak: OfflineStreak,
        claimed: &mut Claimed,
        context: &Context,
    ) {
        let was_offline = self.circuit.is_offline();
        self.circuit.unanswered(attempt.retry_after, &context.rules, context.now);
        claimed.update(id, |message| message.notes.offline_streak = streak);
        if !self.circuit.is_offline() {
            let mut wait = blip_delay(streak.count, &context.rules);
            if attempt.status == Some(StatusCode::TOO_MANY_REQUESTS.as_u16()) {
                let pause = attempt.retry_after.unwrap_or_default().min(context.rules.tuning.max_ping_interval);
                self.throttle.refused(started, pause, context.now);
                // Paced requests go one by one. A message that is always refused must not be first after every pause.
                wait = wait.saturating_add(pause);
            }
            claimed.wait(id, context.now + wait);
            return;
        }
        // Probes have their own schedule.
        self.throttle.forget();
        // An offline destination keeps no bodies in memory.
        claimed.make_ready(id, Place::Back, &context.rules);
        if was_offline {
            claimed.unload(id);
        } else {
            claimed.unload_idle();
        }
    }
}

/// The ready durable message whose last offline result is the oldest. Probing with it makes the messages take turns.
fn longest_rested(claimed: &Claimed, rules: &Rules) -> Option<Id> {
    let ready = claimed.iter().filter(|(_, message)| message.stage == Stage::Ready && !message.gets_one_attempt(rules));
    ready.min_by_key(|(_, message)| message.notes.offline_streak.last).map(|(id, _)| id)
}
