//! Which request starts next. `results` has the other half of [`Attempts`], which learns from how each ends.

use waystation_message::Timestamp;

use super::answers::RecentAnswers;
use super::batches::{Batch, Batches};
use super::circuit::Circuit;
use super::claimed::{Claimed, ReadyList};
use super::context::Context;
use super::memory::Memory;
use super::message::{Seat, Stage};
use super::ordering::Ordering;
use super::pacing::Pacing;
use super::poison::PoisonDetector;
use super::protocol::{Action, Id, Item, Rules};
use super::summary::{AnswerCounts, FailedAttempt, Predecessor};
use super::throttle::Throttle;

/// Starts requests, and learns from their results. All of this outlives a rebuild.
pub(super) struct Attempts {
    pub(super) circuit: Circuit,
    pub(super) poison: PoisonDetector,
    /// Keeps all requests to `rateLimit`.
    pub(super) pacing: Pacing,
    pub(super) throttle: Throttle,
    /// Keeps the requests for durable messages to the throttle's pace.
    pub(super) throttled_pacing: Pacing,
    pub(super) recent: RecentAnswers,
    pub(super) last_failure: Option<FailedAttempt>,
    pub(super) batches: Batches,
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
            batches: Batches::default(),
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

    pub(super) fn last_failure(&self) -> Option<&FailedAttempt> {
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
        self.batches.forget_limits();
        self.throttle.forget();
    }

    /// The worker is rebuilt, and no result will come for any request that is under way.
    pub(super) fn clear(&mut self) {
        self.circuit.probe_ended();
        self.poison.attempts_abandoned();
        self.batches.clear();
        self.since_refresh = 0;
    }

    /// The worker drops the requests that are under way, so their messages are ready again.
    pub(super) fn abandon(&mut self, claimed: &mut Claimed, memory: &mut Memory, context: &Context) {
        let sending = claimed.iter().filter(|(_, message)| matches!(message.stage, Stage::Sending { .. }));
        let sending: Vec<Id> = sending.map(|(id, _)| id).collect();
        self.batches.abandon_with(&sending, memory);
        for id in sending {
            claimed.put_back(id, &context.rules);
        }
        self.poison.attempts_abandoned();
    }

    /// The worker drops the requests that have these messages. They have been made, so they keep their turns under the
    /// rate limit. Returns all of their messages.
    pub(super) fn abandon_with(
        &mut self,
        mut ids: Vec<Id>,
        claimed: &mut Claimed,
        memory: &mut Memory,
        context: &Context,
    ) -> Vec<Id> {
        ids.extend(self.batches.abandon_with(&ids, memory));
        ids.sort_unstable();
        ids.dedup();
        for &id in ids.iter().rev() {
            self.forget_result(id, claimed, context);
            claimed.put_back(id, &context.rules);
        }
        ids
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
    pub(super) fn start(
        &mut self,
        most: usize,
        ordering: &Ordering,
        claimed: &mut Claimed,
        memory: &mut Memory,
        context: &mut Context,
    ) {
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
            if context.rules.batch.is_some() {
                let is_trial = self.circuit.is_doubted();
                let Some(batch) = self.batches.start(id, is_trial, ordering, claimed, memory, context) else { return };
                self.send_batch(id, &batch, claimed, context);
                started += 1;
            } else if claimed.get(id).is_some_and(|message| message.envelope.is_some()) {
                self.send(id, claimed, context);
                started += 1;
            } else {
                // Under a rate limit only one request can start next, so one body is enough.
                let has_enough = context.rules.rate_limit.is_some() && claimed.counts().loading_to_send > 0;
                if has_enough || !memory.try_reload(id, Stage::LoadingToSend, claimed, context) {
                    return;
                }
                claimed.unlist(id);
            }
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
        let is_probe = self.count_request(id, claimed, context);
        if let Some(item) = self.begin(id, Seat::Alone, is_probe, claimed, context) {
            context.ask(Action::Send(item));
        }
        self.refresh_after(1, claimed, &context.rules);
    }

    fn send_batch(&mut self, first: Id, batch: &Batch, claimed: &mut Claimed, context: &mut Context) {
        let is_probe = self.count_request(first, claimed, context);
        let items = batch.members.iter().filter_map(|&(id, seat)| self.begin(id, seat, is_probe, claimed, context));
        let items: Vec<Item> = items.collect();
        self.refresh_after(items.len() as u32, claimed, &context.rules);
        context.ask(Action::SendBatch { items, max_bytes: batch.bytes });
    }

    /// Counts the request that starts with this message against the limits, and returns whether it is a probe.
    fn count_request(&mut self, id: Id, claimed: &Claimed, context: &Context) -> bool {
        let is_durable = claimed.get(id).is_some_and(|message| !message.gets_one_attempt(&context.rules));
        if is_durable {
            self.circuit.started(id, context.now);
            self.throttled_pacing.started(id, self.throttle.pace(context.now), context.now);
        }
        self.pacing.started(id, context.rules.rate_limit, context.now);
        is_durable && self.circuit.is_offline()
    }

    /// Begins the attempt of a message whose body is in memory.
    fn begin(&mut self, id: Id, seat: Seat, is_probe: bool, claimed: &mut Claimed, context: &Context) -> Option<Item> {
        let message = claimed.get(id)?;
        let mut envelope = message.envelope.clone()?;
        envelope.unfiltered &= !message.notes.has_matched;
        let number = message.notes.attempt_log.attempts.saturating_add(1);
        if !message.gets_one_attempt(&context.rules) && message.notes.offline_streak.count == 0 {
            self.poison.first_attempt_started();
        }
        claimed.update(id, |message| {
            message.notes.attempt_log.attempts = number;
            message.stage = Stage::Sending { started: context.now, is_probe, seat };
        });
        if seat != Seat::Behind {
            claimed.unlist(id);
        }
        Some(Item { id, envelope, number })
    }

    fn refresh_after(&mut self, attempts: u32, claimed: &mut Claimed, rules: &Rules) {
        self.since_refresh += attempts;
        let refresh_rate = rules.tuning.memory_queue_refresh_rate;
        if self.since_refresh >= refresh_rate {
            self.since_refresh = 0;
            if refresh_rate > 0 {
                claimed.unload_idle();
            }
        }
    }

    /// Stops waiting for a message's result. Returns when it started, or nothing if it was not being sent.
    pub(super) fn forget_result(&mut self, id: Id, claimed: &Claimed, context: &Context) -> Option<Timestamp> {
        let message = claimed.get(id)?;
        let Stage::Sending { started, is_probe, .. } = message.stage else { return None };
        if is_probe {
            self.circuit.probe_ended();
        }
        if !message.gets_one_attempt(&context.rules) && message.notes.offline_streak.count == 0 {
            self.poison.first_attempt_withdrawn();
        }
        Some(started)
    }
}

/// The ready durable message whose last offline result is the oldest. Probing with it makes the messages take turns.
fn longest_rested(claimed: &Claimed, rules: &Rules) -> Option<Id> {
    let ready = claimed.iter().filter(|(_, message)| message.stage == Stage::Ready && !message.gets_one_attempt(rules));
    ready.min_by_key(|(_, message)| message.notes.offline_streak.last).map(|(id, _)| id)
}
