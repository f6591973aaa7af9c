//! Takes each message from stage to stage, as the table in `message` describes.
//!
//! It owns the three parts that say where a message goes between its attempts: `ordering`, `retries` and `moves`.

use std::time::Duration;

use waystation_message::{DeadReason, Lane, Queue, Timestamp};
use waystation_queue::{Inventory, StoredMessage};

use super::claimed::{Claimed, Place};
use super::context::Context;
use super::memory::Memory;
use super::message::{Message, Move, Source, Stage};
use super::moves::Moves;
use super::ordering::{Availability, Departure, Finding, Ordering};
use super::protocol::{Action, Cancellation, EarlyRetry, Id, Key, NoRoom, Settled};
use super::retries::{self, Head, Rejection, Retries, StepHead};
use super::summary::Obstacle;

/// How often a message that found no room tries its move again.
const ROOM_RETRY: Duration = Duration::from_secs(1);
/// How soon a step's head is read again when its key is in the middle of a move.
const KEY_BUSY_RETRY: Duration = Duration::from_millis(10);

/// Where the messages in hand go next.
pub(super) struct Lifecycle {
    ordering: Ordering,
    retries: Retries,
    moves: Moves,
    /// A dead letter has found no room. Its message may be back in the retry queue, and so not in hand.
    dead_letters_full: bool,
}

impl Lifecycle {
    pub(super) fn new(retries_due_before: Timestamp) -> Self {
        let retries = Retries::new(retries_due_before);
        Self { ordering: Ordering::default(), retries, moves: Moves::default(), dead_letters_full: false }
    }

    pub(super) fn ordering(&self) -> &Ordering {
        &self.ordering
    }

    pub(super) fn retries(&self) -> &Retries {
        &self.retries
    }

    /// What keeps messages from moving on, if anything does.
    pub(super) fn obstacle(&self, claimed: &Claimed) -> Option<Obstacle> {
        if self.dead_letters_full { Some(Obstacle::DeadLettersFull) } else { claimed.counts().obstacle() }
    }

    pub(super) fn scanned(&mut self, inventory: &Inventory, claimed: &Claimed) {
        if !inventory.steps_in_use.contains(&true) && claimed.counts().obstacle().is_none() {
            self.dead_letters_full = false;
        }
        self.retries.rewind(inventory.steps_in_use);
        self.ordering.scanned(inventory);
    }

    /// Makes every waiting retry due, and ends every wait.
    pub(super) fn retry_now(&mut self, claimed: &mut Claimed, context: &mut Context) {
        self.retries.retry_now(context.now);
        self.end_waits(Timestamp(u64::MAX), claimed, context);
    }

    /// Moves on the messages whose wait ends by `time`.
    pub(super) fn end_waits(&mut self, time: Timestamp, claimed: &mut Claimed, context: &mut Context) {
        while let Some(id) = claimed.pop_waited(time) {
            self.give_turn(id, claimed, context);
        }
    }

    /// A message has been taken in hand from the queue. It goes on at once, or in its key's turn.
    pub(super) fn arrived(&mut self, id: Id, claimed: &mut Claimed, context: &mut Context) {
        match claimed.get(id).and_then(Message::line) {
            Some(key) => {
                self.ordering.join(id, key);
                self.advance(key, claimed, context);
            }
            None => self.give_turn(id, claimed, context),
        }
    }

    /// A pull has reached a message that was read ahead.
    pub(super) fn caught_up(&mut self, id: Id, lane: Lane, claimed: &mut Claimed, context: &mut Context) {
        claimed.update(id, |message| message.source = lane.into());
        // A message that was read to be cancelled joined its line early. Now it gets its true place.
        if let Some(key) = claimed.get(id).filter(|message| message.cancelled).and_then(Message::line) {
            self.ordering.rejoin(id, key);
            self.advance(key, claimed, context);
        }
    }

    /// Gives the first in a key's line its turn, if it has been waiting for that.
    pub(super) fn advance(&mut self, key: Key, claimed: &mut Claimed, context: &mut Context) {
        if let Some(first) = self.ordering.advance(key, claimed) {
            self.give_turn(first, claimed, context);
        }
    }

    /// Sends a message on to an attempt, or to the move that must come first.
    fn give_turn(&mut self, id: Id, claimed: &mut Claimed, context: &mut Context) {
        let Some(message) = claimed.get(id) else { return };
        let attempt_log = &message.notes.attempt_log;
        let first_move = if message.stage == Stage::Delivered {
            Some(Move::Remove)
        } else if attempt_log.dead_reason == DeadReason::Unreadable {
            Some(Move::DeadLetter(DeadReason::Unreadable))
        } else if message.line().is_some_and(|key| self.ordering.is_blocked(key)) {
            Some(Move::Park)
        } else if attempt_log.dead_reason == DeadReason::FilterFailed {
            Some(Move::DeadLetter(DeadReason::FilterFailed))
        } else {
            // A message that could not make its move is tried again from where it is, once its retry is due.
            message.notes.owed_move.filter(|_| self.retries.due_at(attempt_log.into(), &context.rules) > context.now)
        };
        match first_move {
            Some(planned) => self.moves.plan(id, planned, claimed, context),
            None => claimed.make_ready(id, Place::Back, &context.rules),
        }
    }

    /// Decides that a message leaves its queue.
    pub(super) fn plan_move(&mut self, id: Id, planned: Move, claimed: &mut Claimed, context: &mut Context) {
        self.moves.plan(id, planned, claimed, context);
    }

    /// A message has had an error.
    pub(super) fn rejected(&mut self, id: Id, rejection: Rejection, claimed: &mut Claimed, context: &mut Context) {
        // If retries were made due while its request was under way, it has not had that turn yet.
        let is_due_again = rejection.started < self.retries.due_before() && !context.closed;
        match claimed.update(id, |message| retries::record_rejection(message, rejection, context)) {
            Some(Move::ToRetry) if is_due_again => claimed.make_ready(id, Place::Back, &context.rules),
            Some(owed) => self.moves.plan(id, owed, claimed, context),
            None => {}
        }
    }

    /// A message's body has been read again, or was not found.
    pub(super) fn reloaded(
        &mut self,
        id: Id,
        found: Option<StoredMessage>,
        claimed: &mut Claimed,
        context: &mut Context,
    ) {
        let Some(stage) = claimed.stage(id).filter(|stage| stage.is_loading()) else { return };
        let Some(stored) = found else { return self.let_go(id, claimed, context) };
        claimed.load(id, stored.envelope);
        match stage {
            Stage::LoadingToMove(planned) => self.moves.reloaded(id, planned, claimed, context),
            Stage::LoadingBehind => {
                claimed.set_stage(id, Stage::Behind);
                if let Some(key) = claimed.get(id).and_then(Message::line) {
                    self.advance(key, claimed, context);
                }
            }
            _ => claimed.make_ready(id, Place::Front, &context.rules),
        }
    }

    /// Asks for the next message of each blocked key that needs one.
    pub(super) fn start_lookups(&mut self, claimed: &mut Claimed, memory: &mut Memory, context: &mut Context) {
        while let Some((key, search)) = self.ordering.next_lookup(claimed) {
            let has_room = retries::has_room_for_retry(claimed, memory, &context.rules);
            if !has_room || !memory.try_read(Action::ReadKey(key, search), claimed, context) {
                return self.ordering.lookups_put_off();
            }
            self.ordering.lookup_started(key);
        }
    }

    pub(super) fn key_read(
        &mut self,
        key: Key,
        found: Option<StoredMessage>,
        claimed: &mut Claimed,
        context: &mut Context,
    ) {
        match (self.ordering.lookup_ended(key, found.as_ref(), claimed), found) {
            (Finding::TakeUp, Some(mut stored)) => {
                retries::correct_clock(&mut stored);
                self.take_up(stored, claimed, context);
            }
            (Finding::WaitsOnStep, _) => self.retries.rewind_all(),
            (Finding::Free(Some(first)), _) => claimed.set_stage(first, Stage::Behind),
            _ => {}
        }
        self.advance(key, claimed, context);
    }

    /// Asks for the retries that are due.
    pub(super) fn start_step_reads(&mut self, claimed: &mut Claimed, memory: &mut Memory, context: &mut Context) {
        self.retries.start_reads(claimed, memory, context);
    }

    pub(super) fn step_read(
        &mut self,
        step: usize,
        found: Option<StoredMessage>,
        claimed: &mut Claimed,
        context: &mut Context,
    ) {
        let head = found.map_or(StepHead::Empty, |stored| self.take_if_due(stored, claimed, context));
        self.retries.read_ended(step, head);
    }

    fn take_if_due(&mut self, mut stored: StoredMessage, claimed: &mut Claimed, context: &mut Context) -> StepHead {
        let passed = StepHead::Passed(stored.handle.cursor());
        if claimed.knows(stored.handle) {
            return passed;
        }
        retries::correct_clock(&mut stored);
        let head = Head::from(&stored.envelope);
        if self.retries.turn_at(head, &context.rules) > context.now {
            return StepHead::NotDue(head);
        }
        match stored.envelope.key.map_or(Availability::Now, |key| self.ordering.availability_of_rejected(key, claimed))
        {
            Availability::Now => _ = self.take_up(stored, claimed, context),
            Availability::Soon => return StepHead::BusyUntil(context.now + KEY_BUSY_RETRY),
            Availability::ByLookup => {}
        }
        passed
    }

    /// Takes a message in hand from the retry queue, because its turn has come.
    fn take_up(&mut self, stored: StoredMessage, claimed: &mut Claimed, context: &mut Context) -> Id {
        let key = stored.envelope.key;
        let id = claimed.admit(Source::Retry, stored, context.now);
        if let Some(key) = key {
            self.ordering.taken_up(id, key);
        }
        self.give_turn(id, claimed, context);
        id
    }

    /// Takes a rejected message in hand before its turn.
    pub(super) fn retry_one(
        &mut self,
        mut stored: StoredMessage,
        claimed: &mut Claimed,
        context: &mut Context,
    ) -> EarlyRetry {
        if claimed.knows(stored.handle) {
            return if claimed.find(stored.handle).is_some() { EarlyRetry::Due } else { EarlyRetry::Gone };
        }
        if let Some(key) = stored.envelope.key
            && !matches!(self.ordering.availability_of_rejected(key, claimed), Availability::Now)
        {
            return EarlyRetry::NotNow;
        }
        retries::correct_clock(&mut stored);
        let id = self.take_up(stored, claimed, context);
        // Its body was read outside the memory budget, and it may have left the queue since.
        claimed.unload(id);
        // It may have been the head of its step.
        self.retries.rewind_all();
        EarlyRetry::Due
    }

    pub(super) fn start_moves(&mut self, claimed: &mut Claimed, memory: &mut Memory, context: &mut Context) {
        for id in self.moves.start(&self.ordering, claimed, memory, context) {
            self.wait_for_room(id, Move::ToRetry, Obstacle::TooManyBlockedKeys, claimed, context);
        }
    }

    /// A move has ended. If that lets go of a keyed message that stays in its queue, its key is returned.
    pub(super) fn settled(
        &mut self,
        id: Id,
        settled: Settled,
        claimed: &mut Claimed,
        context: &mut Context,
    ) -> Option<Key> {
        let Some(Stage::Moving(made)) = claimed.stage(id) else { return None };
        match (settled, made) {
            (Settled::Refused(cause), Move::DeadLetter(DeadReason::Cancelled)) => {
                return self.undo_cancel(id, cause, claimed, context);
            }
            (Settled::Refused(cause), _) => self.refused(id, made, cause, claimed, context),
            (Settled::Done, Move::ToRetry) => self.moved(id, made, Departure::Rejected, claimed, context),
            (Settled::DoneBefore, Move::ToRetry) => self.moved(id, made, Departure::RejectedBefore, claimed, context),
            _ => self.moved(id, made, Departure::Other, claimed, context),
        }
        None
    }

    fn moved(&mut self, id: Id, made: Move, departure: Departure, claimed: &mut Claimed, context: &mut Context) {
        let Some(message) = claimed.finish(id, &context.rules) else { return };
        let left_retry_queue = message.handle.queue() == Queue::Retry;
        match made {
            Move::Drop(reason) => context.ask(Action::CountDrop(message.story, reason)),
            // This may be the message that the dead letters had no room for.
            Move::Remove if left_retry_queue => self.dead_letters_full = false,
            Move::DeadLetter(_) => self.dead_letters_full = false,
            Move::ToRetry => self.retries.mark_nonempty(message.notes.attempt_log.errors),
            Move::Remove | Move::Park => {}
        }
        if message.cancelled {
            context.ask(Action::AnswerCancel(message.handle, Cancellation::Done));
            if left_retry_queue {
                self.retries.rewind_all();
            }
        }
        self.departed(id, &message, departure, claimed, context);
    }

    /// Lets go of a message without moving it: someone else has removed it, or it was read ahead and is not needed.
    pub(super) fn let_go(&mut self, id: Id, claimed: &mut Claimed, context: &mut Context) {
        let Some(message) = claimed.let_go(id) else { return };
        if message.cancelled {
            context.ask(Action::AnswerCancel(message.handle, Cancellation::Gone));
        }
        self.departed(id, &message, Departure::Other, claimed, context);
    }

    fn departed(&mut self, id: Id, message: &Message, to: Departure, claimed: &mut Claimed, context: &mut Context) {
        if let Some(key) = message.key {
            self.ordering.departed(id, key, message, to);
            self.advance(key, claimed, context);
        }
    }

    fn refused(&mut self, id: Id, tried: Move, cause: NoRoom, claimed: &mut Claimed, context: &mut Context) {
        let obstacle = match (cause, tried) {
            (NoRoom::MessageTooLarge, _) => Obstacle::MessageTooLarge,
            (NoRoom::QueueFull, Move::DeadLetter(_)) => Obstacle::DeadLettersFull,
            (NoRoom::QueueFull, _) => Obstacle::RetryQueueFull,
        };
        self.dead_letters_full |= obstacle == Obstacle::DeadLettersFull;
        if let Move::DeadLetter(reason @ (DeadReason::FilterFailed | DeadReason::Expired)) = tried {
            // It waits for room in the retry queue, where only a message with an error has a time to come back.
            claimed.update(id, |message| {
                message.notes.attempt_log.dead_reason = reason;
                retries::count_error(&mut message.notes.attempt_log, context.now);
            });
        }
        if matches!(tried, Move::DeadLetter(DeadReason::GaveUp | DeadReason::FilterFailed | DeadReason::Expired)) {
            self.moves.plan(id, Move::ToRetry, claimed, context);
        } else {
            self.wait_for_room(id, tried, obstacle, claimed, context);
        }
    }

    /// The message waits where it is, and keeps to its retry schedule.
    fn wait_for_room(&mut self, id: Id, tried: Move, obstacle: Obstacle, claimed: &mut Claimed, context: &mut Context) {
        let Some(message) = claimed.get(id) else { return };
        let line = message.line();
        let mut until = context.now + ROOM_RETRY;
        if tried == Move::ToRetry {
            until = until.min(self.retries.due_at((&message.notes.attempt_log).into(), &context.rules));
        }
        claimed.update(id, |message| message.obstacle = Some(obstacle));
        claimed.wait(id, until);
        if let Some(key) = line {
            self.advance(key, claimed, context);
        }
    }

    /// Makes a waiting message a dead letter, or answers why not.
    pub(super) fn cancel(&mut self, mut stored: StoredMessage, claimed: &mut Claimed, context: &mut Context) {
        let handle = stored.handle;
        if let Some(refusal) = claimed.why_not_cancel(handle) {
            return context.ask(Action::AnswerCancel(handle, refusal));
        }
        let id = claimed.find(handle).unwrap_or_else(|| {
            retries::correct_clock(&mut stored);
            let id = claimed.admit(Source::Ahead, stored, context.now);
            if let Some(key) = claimed.get(id).and_then(Message::line) {
                self.ordering.join(id, key);
            }
            id
        });
        claimed.update(id, |message| message.cancelled = true);
        self.moves.plan(id, Move::DeadLetter(DeadReason::Cancelled), claimed, context);
    }

    /// Puts a message back after the dead letters had no room for it. Returns its key if it is let go.
    fn undo_cancel(&mut self, id: Id, cause: NoRoom, claimed: &mut Claimed, context: &mut Context) -> Option<Key> {
        claimed.update(id, |message| message.cancelled = false);
        let message = claimed.get(id)?;
        context.ask(Action::AnswerCancel(message.handle, Cancellation::NoRoom(cause)));
        if message.source == Source::Ahead {
            let key = message.key;
            // A read of its step may have passed over it while it was in hand.
            self.retries.rewind_all();
            self.let_go(id, claimed, context);
            return key;
        }
        match message.line() {
            Some(key) => {
                claimed.set_stage(id, Stage::Behind);
                self.advance(key, claimed, context);
            }
            None => self.give_turn(id, claimed, context),
        }
        None
    }

    #[cfg(test)]
    pub(super) fn check_invariants(&self, claimed: &Claimed) {
        self.ordering.check_invariants(claimed);
        self.moves.check_invariants(claimed);
    }
}
