//! The schedule itself: it passes each event to the part that it concerns, and lets the parts act in turn.

use waystation_message::{DeadReason, Lane, Queue, Timestamp};
use waystation_queue::{PurgeEnd, StoredMessage};
use waystation_telemetry::metrics::Dropped;

use super::attempts::Attempts;
use super::claimed::Claimed;
use super::context::Context;
use super::disabling::Disabling;
use super::expiry::Expiry;
use super::lifecycle::Lifecycle;
use super::memory::Memory;
use super::message::{Message, Move, Source, Stage};
use super::prefetch::Prefetch;
use super::probe_lookahead::{self, ProbeLookahead};
use super::protocol::{Action, EarlyRetry, Event, Id, Key, Rules};
use super::purging::Purging;
use super::results::Verdict;
use super::summary::{Backlog, CarriedState, Predecessor, Summary};
use crate::budget::Account;

/// What the worker must do with the requests that are under way, after a change of rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub(crate) enum InFlight {
    Keep,
    /// They go to an address that has been failing and has just been replaced. No event for them may follow.
    Abandon,
}

/// Every decision of one worker.
pub(crate) struct Schedule {
    context: Context,
    claimed: Claimed,
    memory: Memory,
    attempts: Attempts,
    lifecycle: Lifecycle,
    prefetch: Prefetch,
    lookahead: ProbeLookahead,
    purging: Purging,
    expiry: Expiry,
    disabling: Disabling,
    /// When this schedule last learnt of a new URL.
    readdressed_at: Timestamp,
    /// Nothing starts before a scan has shown which keys are blocked.
    has_scanned: bool,
}

impl Schedule {
    /// Carries on from the last owner.
    pub(crate) fn new(mut rules: Rules, predecessor: Predecessor, account: Account, now: Timestamp) -> Self {
        let carried = match predecessor {
            Predecessor::Known { state, .. } => state,
            Predecessor::None | Predecessor::Unknown => CarriedState::default(),
        };
        let mut disabling = Disabling::new(carried.failing);
        disabling.configure(&mut rules);
        let mut attempts = Attempts::new(predecessor, &rules, now);
        let mut retries_due_before = carried.retries_due_before;
        // The URL or the credentials have changed since the last owner looked.
        if rules.retargeted != carried.retargeted {
            retries_due_before = retries_due_before.max(rules.retargeted);
            attempts.retry_now();
        }
        Self {
            context: Context::new(rules, now),
            claimed: Claimed::default(),
            memory: Memory::new(account),
            attempts,
            lifecycle: Lifecycle::new(retries_due_before.min(now)),
            prefetch: Prefetch::default(),
            lookahead: ProbeLookahead::default(),
            purging: Purging::default(),
            expiry: Expiry::default(),
            disabling,
            readdressed_at: Timestamp(0),
            has_scanned: false,
        }
    }

    /// The rules in force.
    pub(crate) fn rules(&self) -> &Rules {
        &self.context.rules
    }

    /// Puts new rules in force.
    pub(crate) fn configure(&mut self, mut rules: Rules, now: Timestamp) -> InFlight {
        self.disabling.configure(&mut rules);
        let old = std::mem::replace(&mut self.context.rules, rules);
        self.context.now = now;
        let rules = &self.context.rules;
        self.attempts.configure(&self.context);
        self.expiry = Expiry::default();
        if old.addressed != rules.addressed {
            self.readdressed_at = now;
        }
        if !old.durable {
            self.prefetch.expect_once_copies();
        }
        if rules.halted {
            self.claimed.unload_idle();
        }
        while self.claimed.counts().bodies > rules.most_bodies()
            && let Some(idle) = self.claimed.last_idle_body()
        {
            self.claimed.unload(idle);
        }
        if old.retargeted == rules.retargeted {
            return InFlight::Keep;
        }
        let mut in_flight = InFlight::Keep;
        if self.attempts.circuit().is_doubted() {
            self.attempts.abandon(&mut self.claimed, &mut self.memory, &self.context);
            in_flight = InFlight::Abandon;
        }
        self.retry_now(now);
        in_flight
    }

    /// Probes now, and makes every waiting retry due.
    pub(crate) fn retry_now(&mut self, now: Timestamp) {
        self.context.now = now;
        self.attempts.retry_now();
        self.lifecycle.retry_now(&mut self.claimed, &mut self.context);
    }

    /// Makes one rejected message in the retry queue due.
    pub(crate) fn retry_one(&mut self, stored: StoredMessage, now: Timestamp) -> EarlyRetry {
        self.context.now = now;
        self.lifecycle.retry_one(stored, &mut self.claimed, &mut self.context)
    }

    /// Ends the destination's being disabled, and tries its messages at once. [`Self::configure`] must follow.
    pub(crate) fn enable(&mut self, now: Timestamp) {
        self.disabling.enable();
        self.retry_now(now);
    }

    pub(crate) fn is_disabled(&self) -> bool {
        self.disabling.is_disabled()
    }

    /// Starts nothing more for the messages up to `end`, and lets go of each as soon as it can.
    pub(crate) fn begin_purge(&mut self, end: PurgeEnd) {
        self.purging.begin(end);
    }

    /// Whether the purge's messages may be deleted, because none is in hand.
    pub(crate) fn is_ready_for_purge(&self) -> bool {
        self.purging.in_hand(&self.claimed).next().is_none()
    }

    /// Gives up the requests for the purge's messages, and returns all the messages in those. No event for them may follow.
    pub(crate) fn abandon_purged(&mut self) -> Vec<Id> {
        let sending =
            self.purging.in_hand(&self.claimed).filter(|(_, message)| matches!(message.stage, Stage::Sending { .. }));
        let sending: Vec<Id> = sending.map(|(id, _)| id).collect();
        self.attempts.abandon_with(sending, &mut self.claimed, &mut self.memory, &self.context)
    }

    /// The purge's messages have been deleted. A scan must follow.
    pub(crate) fn end_purge(&mut self) {
        self.purging.ended();
    }

    /// A URL that has just been given up may well answer 410, and that says nothing of the new one.
    fn ends_request_to_former_url(&self, event: &Event) -> bool {
        let is_early = |id| matches!(self.claimed.stage(id), Some(Stage::Sending { started, .. }) if started < self.readdressed_at);
        match event {
            Event::Attempted(id, _) => is_early(*id),
            Event::BatchEnded(fates) => fates.iter().any(|(id, _)| is_early(*id)),
            _ => false,
        }
    }

    /// Takes in something that has happened. A [`Self::poll`] must follow, though several events may share one.
    pub(crate) fn handle(&mut self, event: Event, now: Timestamp) {
        self.context.now = now;
        if !self.ends_request_to_former_url(&event) {
            self.disabling.observe(&event, &self.context.rules, now);
        }
        if self.is_disabled() && !std::mem::replace(&mut self.context.rules.halted, true) {
            self.claimed.unload_idle();
        }
        let Self { context, claimed, memory, attempts, lifecycle, prefetch, lookahead, .. } = self;
        match event {
            Event::Attempted(id, attempt) => {
                let verdict = attempts.ended(id, attempt, claimed, context);
                self.follow(id, verdict);
            }
            Event::Withheld(id, withheld) => {
                let verdict = attempts.withheld(id, withheld, claimed, context);
                self.follow(id, verdict);
            }
            Event::BatchEnded(fates) => {
                for (id, verdict) in attempts.batch_ended(fates, claimed, memory, context) {
                    self.follow(id, Some(verdict));
                }
            }
            Event::Claimed(lane, stored) => self.take_claimed(lane, stored),
            Event::Resting(lane) => memory.pull_ended(lane),
            Event::PullEnded(lane, end) => prefetch.pull_ended(lane, end, memory),
            Event::Reloaded(id, found) => lifecycle.reloaded(id, found, claimed, context),
            Event::StepRead(step, found) => {
                memory.read_ended();
                lifecycle.step_read(step, found, claimed, context);
            }
            Event::KeyRead(key, found) => {
                memory.read_ended();
                lifecycle.key_read(key, found, claimed, context);
            }
            Event::ReadAhead(None) => {
                memory.read_ended();
                lookahead.found_nothing(attempts.circuit(), context);
            }
            Event::ReadAhead(Some(stored)) => {
                memory.read_ended();
                if let Some(probe) = lookahead.found(stored, prefetch, lifecycle.ordering(), claimed) {
                    let id = claimed.admit(Source::Ahead, probe, now);
                    lifecycle.arrived(id, claimed, context);
                }
            }
            Event::Settled(id, settled) => {
                if let Some(key) = lifecycle.settled(id, settled, claimed, context) {
                    lookahead.pass(key);
                }
            }
            Event::Scanned(inventory) => {
                if inventory.has_once {
                    prefetch.expect_once_copies();
                }
                lifecycle.scanned(&inventory, claimed);
                self.has_scanned = true;
            }
            Event::Cancel(stored) => lifecycle.cancel(stored, claimed, context),
        }
    }

    /// Acts on what an attempt's result means for its message.
    fn follow(&mut self, id: Id, verdict: Option<Verdict>) {
        let Self { context, claimed, lifecycle, lookahead, .. } = self;
        match verdict {
            Some(Verdict::Finished(planned)) => lifecycle.plan_move(id, planned, claimed, context),
            Some(Verdict::Rejected(rejection)) => lifecycle.rejected(id, rejection, claimed, context),
            Some(Verdict::Unanswered) if probe_lookahead::is_spare(id, claimed) => {
                if let Some(key) = claimed.get(id).and_then(|message| message.key) {
                    lookahead.pass(key);
                }
                lifecycle.let_go(id, claimed, context);
            }
            Some(Verdict::Unanswered) | None => {}
        }
    }

    /// A pull has brought a message, which may be one that it has brought before.
    fn take_claimed(&mut self, lane: Lane, stored: StoredMessage) {
        let Self { context, claimed, memory, attempts, lifecycle, prefetch, .. } = self;
        let has_expired = context.rules.expiry(stored.envelope.age_counts_from()).is_some_and(|at| at <= context.now);
        prefetch.received(lane, &stored, has_expired, memory);
        if let Some(id) = claimed.find(stored.handle) {
            claimed.update(id, |message| message.claim = stored.claim);
            if claimed.get(id).is_some_and(|message| message.source == Source::Ahead) {
                lifecycle.caught_up(id, lane, claimed, context);
            }
        } else if claimed.was_just_finished(stored.handle) {
            if let Some(claim) = stored.claim {
                context.ask(Action::Acknowledge(stored.handle, claim));
            }
        } else {
            let id = claimed.admit(lane.into(), stored, context.now);
            let is_crowded = memory.bodies(claimed) > context.rules.most_bodies();
            let waits_for_probe = attempts.circuit().is_offline() && lane == Lane::Durable;
            if is_crowded || ((waits_for_probe || context.rules.halted) && !has_expired) {
                claimed.unload(id);
            }
            lifecycle.arrived(id, claimed, context);
        }
    }

    /// Adds what should be done now to `actions`, with at most `max_requests` requests, and says when to poll again.
    pub(crate) fn poll(&mut self, now: Timestamp, max_requests: usize, actions: &mut Vec<Action>) -> Option<Timestamp> {
        if !self.has_scanned {
            return None;
        }
        let Self { context, claimed, memory, attempts, lifecycle, prefetch, lookahead, purging, expiry, .. } = self;
        context.now = now;
        for id in purging.take_idle(claimed) {
            lifecycle.let_go(id, claimed, context);
        }
        attempts.tick(claimed, context);
        lifecycle.end_waits(now, claimed, context);
        if !context.closed {
            for id in expiry.find(claimed, context) {
                lifecycle.plan_move(id, Move::DeadLetter(DeadReason::Expired), claimed, context);
            }
        }
        // The order is the priority for memory: what is in hand comes before what has yet to be read.
        let is_sending = !context.closed && !context.rules.halted;
        if is_sending {
            attempts.start(max_requests, lifecycle.ordering(), claimed, memory, context);
        }
        // Messages expire also while none may be sent.
        let is_working = is_sending || (!context.closed && context.rules.max_age.is_some());
        let reads_retries = is_working && !purging.pauses(Queue::Retry);
        if reads_retries {
            lifecycle.start_lookups(claimed, memory, context);
        }
        lifecycle.start_moves(claimed, memory, context);
        if reads_retries {
            lifecycle.start_step_reads(claimed, memory, context);
        }
        if is_working && !purging.pauses(Queue::Queue) {
            if is_sending {
                lookahead.start(attempts.circuit(), prefetch, claimed, memory, context);
            }
            prefetch.start(attempts.circuit(), claimed, memory, context);
        }
        if let Some(at) = claimed.next_timer() {
            context.wake_at(at);
        }
        if context.rules.addressed.is_some() {
            let has_messages =
                claimed.iter().next().is_some() || lifecycle.retries().next_due(&context.rules).is_some();
            self.disabling.tick(is_sending && has_messages, now);
        }
        memory.update_account(claimed, &context.rules);
        context.flush(actions)
    }

    /// Starts nothing more. What is under way goes on until [`Self::is_quiet`].
    pub(crate) fn close(&mut self) {
        self.context.closed = true;
    }

    /// Undoes [`Self::close`].
    pub(crate) fn reopen(&mut self, now: Timestamp) {
        self.context.closed = false;
        self.context.now = now;
        // The messages that were to be parked have stepped back into their lines.
        let keys: Vec<Key> = self.claimed.iter().map(|(_, message)| message).filter_map(Message::line).collect();
        for key in keys {
            self.lifecycle.advance(key, &mut self.claimed, &mut self.context);
        }
    }

    /// The reason for each drop whose removal has been asked for, and has not been confirmed.
    pub(crate) fn unconfirmed_drops(&self) -> impl Iterator<Item = Dropped> {
        self.claimed.iter().filter_map(|(id, _)| match self.claimed.stage(id)? {
            Stage::Moving(Move::Drop(reason)) => Some(reason),
            _ => None,
        })
    }

    /// Lets go of every message and forgets every action, as a new owner would. No event for those may follow.
    pub(crate) fn reset(&mut self) {
        self.context = Context::new(self.context.rules.clone(), self.context.now);
        self.claimed.clear(&self.context.rules);
        self.memory.clear();
        self.attempts.clear();
        self.lifecycle = Lifecycle::new(self.lifecycle.retries().due_before());
        self.prefetch = Prefetch::default();
        self.lookahead = ProbeLookahead::default();
        self.purging = Purging::default();
        self.expiry = Expiry::default();
        self.has_scanned = false;
    }

    /// Whether a scan has come since the start or the last reset.
    pub(crate) fn has_scanned(&self) -> bool {
        self.has_scanned
    }

    /// Whether no attempt and no move is under way.
    pub(crate) fn is_quiet(&self) -> bool {
        let counts = self.claimed.counts();
        counts.attempts + counts.moving == 0
    }

    /// Whether there is work that only an answer from NATS holds up.
    pub(crate) fn awaits_storage(&self) -> bool {
        let counts = self.claimed.counts();
        !self.has_scanned || counts.loading_to_send + counts.moving + self.memory.reads() > 0
    }

    /// Whether a message in the queue would have been claimed by now.
    pub(crate) fn would_claim(&self) -> bool {
        let counts = self.claimed.counts();
        let has_none = counts.of(Source::Durable) + counts.of(Source::Once) == 0;
        has_none
            && !self.context.rules.halted
            && !self.purging.pauses(Queue::Queue)
            && !self.attempts.circuit().is_offline()
    }

    /// A destination that is not durable is always online, even while its old backlog is being probed.
    pub(crate) fn is_online(&self) -> bool {
        !(self.context.rules.durable && self.attempts.circuit().is_offline())
    }

    /// How many keys wait behind a rejected message. It is unknown until the first scan.
    pub(crate) fn blocked_keys(&self) -> Option<usize> {
        self.has_scanned.then(|| self.lifecycle.ordering().blocked_keys())
    }

    /// The state that status shows and that the next owner needs.
    pub(crate) fn summary(&self) -> Summary<'_> {
        let rules = &self.context.rules;
        let retries = self.lifecycle.retries();
        let carried = CarriedState {
            circuit: self.attempts.circuit().state(rules),
            retries_due_before: retries.due_before(),
            retargeted: rules.retargeted,
            recent: self.attempts.recent_answers(),
            failing: self.disabling.state(),
        };
        let backlog = self.blocked_keys().map(|blocked_keys| Backlog {
            obstacle: self.lifecycle.obstacle(&self.claimed),
            blocked_keys,
            next_retry: retries.next_due(rules),
        });
        Summary { carried, last_failure: self.attempts.last_failure(), backlog }
    }

    /// Panics unless the parts agree with each other.
    #[cfg(test)]
    pub(super) fn check_invariants(&self) {
        self.claimed.check_invariants();
        self.lifecycle.check_invariants(&self.claimed);
    }

    /// The parts that the simulation compares with its world.
    #[cfg(test)]
    pub(super) fn parts(&self) -> (&Claimed, &Memory) {
        (&self.claimed, &self.memory)
    }
}
