//! Taking a message out of its queue: for good, or to the next one.

use std::time::Duration;

use waystation_queue::metrics::Dropped;
use waystation_queue::{DeadReason, History, Position, Queue, Record, RetrySubject};

use super::claimed::{Move, Slot, Stage};
use super::{Action, Cancellation, Id, Schedule, Settled, Settlement};

/// How often a message that found no room looks again.
const ROOM_RETRY: Duration = Duration::from_secs(1);

impl Schedule {
    pub(super) fn plan_move(&mut self, id: Id, planned: Move) {
        let Some(item) = self.held.table.get(id) else { return };
        let planned = match planned {
            Move::DeadLetter(DeadReason::Unreadable) if self.is_once(item) => Move::Remove(Some(Dropped::NotDurable)),
            Move::DeadLetter(DeadReason::GaveUp) if !self.rules.keep_dead_letters => {
                Move::Remove(Some(Dropped::GaveUp))
            }
            Move::DeadLetter(DeadReason::Cancelled) if !self.rules.keep_dead_letters => {
                Move::Remove(Some(Dropped::Cancelled))
            }
            planned => planned,
        };
        // Where order does not depend on it, an acknowledgement needs no answer: if it is lost, the message comes again.
        if let (Move::Remove(_), None, Some(receipt), false) = (planned, item.key, &item.receipt, item.cancelled) {
            self.held.actions.push(Action::Acknowledge(receipt.clone()));
            return self.finish(id, planned, Settled::Done);
        }
        self.held.table.set_stage(id, Stage::ToMove(planned));
        self.held.to_move.push_back(id);
    }

    pub(super) fn start_moves(&mut self) {
        for _ in 0..self.held.to_move.len() {
            let Some(id) = self.held.to_move.pop_front() else { return };
            let Some(item) = self.held.table.get(id) else { continue };
            let Stage::ToMove(planned) = item.stage() else { continue };
            if planned == Move::Park && (self.held.closing || !self.may_park(id)) {
                self.step_back(id);
                continue;
            }
            if planned == Move::ToRetry && item.key.is_some_and(|key| !self.held.keys.has_room_for(key)) {
                self.no_room(id, planned);
                continue;
            }
            let (to, history) = match planned {
                Move::Remove(_) => (None, None),
                Move::Park => {
                    (Some(Queue::Retry), Some(History { attempts: item.notes.history.attempts, ..History::default() }))
                }
                Move::ToRetry => (Some(Queue::Retry), Some(item.notes.history.clone())),
                Move::DeadLetter(dead_reason) => {
                    (Some(Queue::Dead), Some(History { dead_reason, ..item.notes.history.clone() }))
                }
            };
            let copy = to.zip(item.envelope().cloned()).map(|(to, mut envelope)| {
                envelope.history = history;
                (to, envelope)
            });
            if to.is_none() || copy.is_some() {
                let settlement =
                    Settlement { queue: item.queue, position: item.position, receipt: item.receipt.clone(), copy };
                self.held.actions.push(Action::Settle(id, settlement));
                self.held.table.set_stage(id, Stage::Moving(planned));
                // The action has its own copy, which it holds only until it is stored.
                if to.is_none() {
                    self.held.table.set_body(id, None);
                }
            } else if !self.start_reload(id, Some(planned)) {
                self.held.to_move.push_back(id);
            }
        }
    }

    pub(super) fn settled(&mut self, id: Id, settled: Settled) {
        let Some(Stage::Moving(made)) = self.held.table.stage(id) else { return };
        if settled == Settled::Full { self.no_room(id, made) } else { self.finish(id, made, settled) }
    }

    fn finish(&mut self, id: Id, made: Move, settled: Settled) {
        let Some(item) = self.held.table.remove(id) else { return };
        self.recent.add(item.queue, item.position, self.rules.tuning.window());
        match made {
            Move::Remove(Some(reason)) => self.held.actions.push(Action::CountDrop(reason)),
            Move::Remove(None) if item.queue == Queue::Retry => self.held.dead_letters_full = false,
            Move::DeadLetter(_) => self.held.dead_letters_full = false,
            Move::ToRetry => self.held.steps.mark_nonempty(RetrySubject::step_after(item.notes.history.errors)),
            Move::Remove(None) | Move::Park => {}
        }
        if item.cancelled {
            self.held.cancellations.push(((item.queue, item.position), Cancellation::Done));
        }
        self.leave_line(id, &item, (made == Move::ToRetry).then_some(settled));
    }

    /// Someone else has removed the message.
    pub(super) fn vanished(&mut self, id: Id) {
        let Some(item) = self.held.table.remove(id) else { return };
        if item.cancelled {
            self.held.cancellations.push(((item.queue, item.position), Cancellation::Gone));
        }
        self.leave_line(id, &item, None);
    }

    /// The message waits where it is, on the same schedule.
    fn no_room(&mut self, id: Id, tried: Move) {
        let Some(item) = self.held.table.get(id) else { return };
        let (at, history) = ((item.queue, item.position), &item.notes.history);
        let mut until = self.now + ROOM_RETRY;
        match tried {
            Move::DeadLetter(DeadReason::Cancelled) => {
                self.held.cancellations.push((at, Cancellation::NoRoom));
                self.held.table.update(id, |item| item.cancelled = false);
                return self.resume(id);
            }
            Move::DeadLetter(dead_reason) => {
                self.held.dead_letters_full = true;
                if dead_reason == DeadReason::GaveUp {
                    return self.plan_move(id, Move::ToRetry);
                }
            }
            Move::ToRetry => until = until.min(self.due_at(history.last_attempt, history.errors)),
            Move::Park | Move::Remove(_) => {}
        }
        self.held.table.update(id, |item| item.stuck = true);
        self.wait(id, until);
        self.advance_line_of(id);
    }

    /// Makes a waiting message a dead letter. The answer comes through [`Self::cancellations`].
    pub(crate) fn cancel(&mut self, queue: Queue, record: Record) {
        let at = (queue, record.position);
        let id = match self.held.table.find(queue, record.position) {
            Some(id) if self.held.table.get(id).is_some_and(|item| item.is_busy() || item.cancelled) => {
                Err(Cancellation::InFlight)
            }
            Some(id) if matches!(self.held.table.stage(id), Some(Stage::ToMove(Move::Remove(_)))) => {
                Err(Cancellation::Gone)
            }
            Some(id) => Ok(id),
            None if self.recent.has(queue, record.position) => Err(Cancellation::Gone),
            None => {
                let id = self.admit(queue, Slot::Extra, record);
                self.join_line(id);
                Ok(id)
            }
        };
        match id {
            Ok(id) => {
                self.held.table.update(id, |item| item.cancelled = true);
                self.plan_move(id, Move::DeadLetter(DeadReason::Cancelled));
            }
            Err(refusal) => self.held.cancellations.push((at, refusal)),
        }
    }

    pub(crate) fn cancellations(&mut self) -> Vec<((Queue, Position), Cancellation)> {
        std::mem::take(&mut self.held.cancellations)
    }

    /// Puts a message back after a cancellation that failed.
    fn resume(&mut self, id: Id) {
        match self.held.table.get(id).map(|item| (item.slot(), item.queue, item.key)) {
            Some((Slot::Extra, _, key)) => {
                self.held.scout.pass(key);
                self.held.steps.rewind([true; RetrySubject::STEPS]);
                self.vanished(id);
            }
            Some((_, Queue::Queue, Some(_))) => {
                self.step_back(id);
                self.advance_line_of(id);
            }
            _ => self.release(id),
        }
    }
}
