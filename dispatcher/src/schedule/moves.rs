//! Taking a message out of its queue: for good, or to the next queue.

use std::collections::VecDeque;

use waystation_message::{AttemptLog, DeadReason, Queue};
use waystation_telemetry::metrics::Dropped;

use super::claimed::Claimed;
use super::context::Context;
use super::memory::Memory;
use super::message::{Message, Move, Stage};
use super::ordering::Ordering;
use super::protocol::{Action, Id, Rules, Settlement};

/// The moves that are decided and have not started.
#[derive(Default)]
pub(super) struct Moves {
    /// It may name a message that has moved on. The message's stage is the truth.
    planned: VecDeque<Id>,
}

impl Moves {
    /// Decides that a message leaves its queue.
    pub(super) fn plan(&mut self, id: Id, wanted: Move, claimed: &mut Claimed, context: &mut Context) {
        let Some(message) = claimed.get(id) else { return };
        let planned = as_allowed(wanted, message, &context.rules);
        // An acknowledgement gets no answer, and if it is lost the message comes again. That is good enough unless
        // order or a user depends on the removal.
        let needs_confirming = message.key.is_some() || message.cancelled;
        if planned.is_removal() && message.claim.is_some() && !needs_confirming {
            acknowledge(id, planned, claimed, context);
        } else {
            claimed.set_stage(id, Stage::ToMove(planned));
            self.planned.push_back(id);
        }
    }

    /// A message's body has been read for its move. That move goes first, or another's read could drop the body again,
    /// and with memory for only one body the two would take turns for ever.
    pub(super) fn reloaded(&mut self, id: Id, planned: Move, claimed: &mut Claimed, context: &Context) {
        let Some(message) = claimed.get(id) else { return };
        claimed.set_stage(id, Stage::ToMove(as_allowed(planned, message, &context.rules)));
        self.planned.push_front(id);
    }

    /// Starts the planned moves. Returns the messages that stay, because they would block one key too many.
    pub(super) fn start(
        &mut self,
        ordering: &Ordering,
        claimed: &mut Claimed,
        memory: &mut Memory,
        context: &mut Context,
    ) -> Vec<Id> {
        let mut over_key_limit = Vec::new();
        for _ in 0..self.planned.len() {
            let Some(id) = self.planned.pop_front() else { break };
            let Some(message) = claimed.get(id) else { continue };
            let Stage::ToMove(planned) = message.stage else { continue };
            match (planned, message.key) {
                (Move::Park, Some(key)) if context.closed || !ordering.may_park(key) => {
                    claimed.set_stage(id, Stage::Behind);
                }
                (Move::ToRetry, Some(key)) if !ordering.may_block(key, &context.rules) => over_key_limit.push(id),
                _ if planned.is_removal() || message.envelope.is_some() => settle(id, planned, claimed, context),
                _ => {
                    if !memory.try_reload(id, Stage::LoadingToMove(planned), claimed, context) {
                        self.planned.push_back(id);
                    }
                }
            }
        }
        over_key_limit
    }

    /// Panics unless every move that has not started is listed.
    #[cfg(test)]
    pub(super) fn check_invariants(&self, claimed: &Claimed) {
        for (id, message) in claimed.iter() {
            let is_planned = matches!(message.stage, Stage::ToMove(_));
            assert!(!is_planned || self.planned.contains(&id), "a planned move is on no list");
        }
    }
}

/// Turns a dead letter into a drop where none is kept.
fn as_allowed(wanted: Move, message: &Message, rules: &Rules) -> Move {
    match wanted {
        Move::DeadLetter(DeadReason::Unreadable) if message.gets_one_attempt(rules) => Move::Drop(Dropped::NotDurable),
        Move::DeadLetter(DeadReason::GaveUp) if !rules.keep_dead_letters => Move::Drop(Dropped::GaveUp),
        Move::DeadLetter(DeadReason::Cancelled) if !rules.keep_dead_letters => Move::Drop(Dropped::Cancelled),
        Move::DeadLetter(DeadReason::FilterFailed) if !rules.keep_dead_letters || message.gets_one_attempt(rules) => {
            Move::Drop(Dropped::FilterFailed)
        }
        Move::DeadLetter(DeadReason::Expired) if !rules.keep_dead_letters || message.gets_one_attempt(rules) => {
            Move::Drop(Dropped::Expired)
        }
        other => other,
    }
}

fn acknowledge(id: Id, removal: Move, claimed: &mut Claimed, context: &mut Context) {
    let Some(message) = claimed.finish(id, &context.rules) else { return };
    if let Some(claim) = message.claim {
        context.ask(Action::Acknowledge(message.handle, claim));
    }
    if let Move::Drop(reason) = removal {
        context.ask(Action::CountDrop(message.story, reason));
    }
}

fn settle(id: Id, planned: Move, claimed: &mut Claimed, context: &mut Context) {
    let Some(message) = claimed.get(id) else { return };
    let attempt_log = &message.notes.attempt_log;
    let next = match planned {
        Move::Remove | Move::Drop(_) => None,
        // A parked message has no errors, which is how it is told from its key's rejected one.
        Move::Park if attempt_log.dead_reason == DeadReason::FilterFailed => {
            Some((Queue::Retry, AttemptLog::of_filter_failure(attempt_log.excerpt.clone())))
        }
        Move::Park => Some((Queue::Retry, AttemptLog { attempts: attempt_log.attempts, ..AttemptLog::default() })),
        Move::ToRetry => Some((Queue::Retry, attempt_log.clone())),
        Move::DeadLetter(dead_reason) => Some((Queue::Dead, AttemptLog { dead_reason, ..attempt_log.clone() })),
    };
    let copy = match (next, &message.envelope) {
        (None, _) => None,
        (Some((queue, attempt_log)), Some(envelope)) => {
            let mut copy = envelope.clone();
            copy.attempt_log = Some(attempt_log);
            copy.unfiltered &= !message.notes.has_matched;
            Some((queue, copy))
        }
        (Some(_), None) => unreachable!("a move that keeps a copy starts only with its body in memory"),
    };
    context.ask(Action::Settle(id, Settlement { original: message.handle, claim: message.claim.clone(), copy }));
    claimed.update(id, |message| {
        message.stage = Stage::Moving(planned);
        if planned.is_removal() {
            message.envelope = None;
        }
    });
}
