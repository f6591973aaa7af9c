//! Ordering: one message of a key at a time.
//!
//! A key's claimed messages stand in a line, and only the first may act. Once one is rejected, the key is blocked:
//! the messages that follow are parked in the retry queue, in order, so that they take no memory and hold up no
//! other key. When the rejected one is gone the parked ones are sent, and when none is left the key is free again.

use std::collections::{HashMap, VecDeque};

use waystation_queue::{Queue, Record, RetrySubject, RetrySubjects};

use super::claimed::{Item, Move, Slot, Stage};
use super::{Action, Id, Schedule, Settled};

/// Each blocked key takes a little memory. Beyond this many, the retry queue counts as full.
const MOST_BLOCKED: usize = 50_000;

#[derive(Default)]
pub(super) struct Keys {
    lines: HashMap<u128, VecDeque<Id>>,
    blocked: HashMap<u128, BlockedKey>,
    /// Keys whose state may be `Unknown`.
    to_look: VecDeque<u128>,
}

/// Where a blocked key stands with its messages in the retry queue.
#[derive(Clone, Copy, Debug, PartialEq)]
enum BlockedKey {
    /// Its rejected message waits on a step.
    Rejected,
    Unknown(Lookup),
    Looking(Lookup),
    /// This message from the retry queue is held.
    Active(Id),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Lookup {
    /// A parked message has just gone, so there is no rejected one.
    Behind,
    /// The rejected one has just gone. A crash may have left a twin of it, which need not wait.
    AfterRejected,
    Everywhere,
}

/// When a rejected message that is due may be taken up.
pub(super) enum Turn {
    Now,
    Soon,
    /// A look for its key will find it.
    Elsewhere,
}

impl Keys {
    pub(super) fn blocked(&self) -> usize {
        self.blocked.len()
    }

    pub(super) fn is_blocked(&self, key: u128) -> bool {
        self.blocked.contains_key(&key)
    }

    pub(super) fn is_known(&self, key: u128) -> bool {
        self.is_blocked(key) || self.lines.contains_key(&key)
    }

    pub(super) fn has_room_for(&self, key: u128) -> bool {
        self.blocked.len() < MOST_BLOCKED || self.is_blocked(key)
    }

    fn first(&self, key: u128) -> Option<Id> {
        self.lines.get(&key)?.front().copied()
    }

    fn look_for(&mut self, key: u128, look: Lookup) {
        self.blocked.insert(key, BlockedKey::Unknown(look));
        self.to_look.push_back(key);
    }
}

impl Schedule {
    fn key_in_queue(&self, id: Id) -> Option<u128> {
        self.held.table.get(id).filter(|item| item.queue == Queue::Queue)?.key
    }

    pub(super) fn join_line(&mut self, id: Id) {
        if let Some(key) = self.key_in_queue(id) {
            self.held.keys.lines.entry(key).or_default().push_back(id);
        }
    }

    /// Lets a message from the queue go, at once or in its turn.
    pub(super) fn enter_line(&mut self, id: Id) {
        self.join_line(id);
        match self.key_in_queue(id) {
            Some(key) => self.advance(key),
            None => self.release(id),
        }
    }

    /// A message that was fetched to be cancelled joined its line early. Now that it is claimed, it gets its place.
    pub(super) fn requeue_if_cancelled(&mut self, id: Id) {
        if let Some(key) = self.key_in_queue(id).filter(|_| self.held.table.get(id).is_some_and(|item| item.cancelled))
        {
            self.held.keys.lines.entry(key).or_default().retain(|&other| other != id);
            self.join_line(id);
            self.advance(key);
        }
    }

    pub(super) fn step_back(&mut self, id: Id) {
        self.held.table.set_stage(id, Stage::Behind);
    }

    pub(super) fn advance_line_of(&mut self, id: Id) {
        if let Some(key) = self.key_in_queue(id) {
            self.advance(key);
        }
    }

    fn advance(&mut self, key: u128) {
        if matches!(self.held.keys.blocked.get(&key), Some(BlockedKey::Unknown(_)))
            && self.held.keys.to_look.back() != Some(&key)
        {
            self.held.keys.to_look.push_back(key);
        }
        if let Some(first) = self.held.keys.first(key).filter(|&id| self.held.table.stage(id) == Some(Stage::Behind)) {
            self.release(first);
        }
    }

    /// No message is parked during a look, or the look could find nothing and free the key just before it lands.
    pub(super) fn may_park(&self, id: Id) -> bool {
        let aside = self.key_in_queue(id).and_then(|key| self.held.keys.blocked.get(&key));
        !matches!(aside, Some(BlockedKey::Looking(_)))
    }

    /// Takes a message that has gone out of its key's state. `shelved` is set if it is now the key's rejected one.
    pub(super) fn leave_line(&mut self, id: Id, item: &Item, shelved: Option<Settled>) {
        let Some(key) = item.key else { return };
        let keys = &mut self.held.keys;
        if let Some(line) = keys.lines.get_mut(&key).filter(|_| item.queue == Queue::Queue) {
            if line.pop_front_if(|first| *first == id).is_none() {
                line.retain(|&other| other != id);
            }
            if line.is_empty() {
                keys.lines.remove(&key);
            }
        }
        match (shelved, keys.blocked.get(&key).copied()) {
            (Some(Settled::Done), _) => _ = keys.blocked.insert(key, BlockedKey::Rejected),
            (Some(_), _) => keys.look_for(key, Lookup::Everywhere),
            (None, Some(BlockedKey::Active(active))) if active == id => {
                let was_parked = item.notes.history.errors == 0;
                keys.look_for(key, if was_parked { Lookup::Behind } else { Lookup::AfterRejected });
            }
            (None, Some(BlockedKey::Rejected)) if item.queue == Queue::Retry => keys.look_for(key, Lookup::Everywhere),
            _ => {}
        }
        self.advance(key);
    }

    /// Whether the first in a key's line is doing anything that a message from the retry queue must not overlap.
    fn line_is_busy(&self, key: u128) -> bool {
        self.held.keys.first(key).and_then(|id| self.held.table.get(id)).is_some_and(|item| match item.stage() {
            Stage::Behind | Stage::ToMove(Move::Park) => false,
            Stage::Waiting(_) => !item.stuck,
            _ => true,
        })
    }

    pub(super) fn start_looks(&mut self) {
        while let Some(&key) = self.held.keys.to_look.front() {
            if let Some(&BlockedKey::Unknown(look)) =
                self.held.keys.blocked.get(&key).filter(|_| !self.line_is_busy(key))
            {
                if !(self.has_room_for_retry() && self.start_read(Action::Lookup(key, look != Lookup::Behind))) {
                    // Each key is listed again whenever it changes, so repeats pile up while looks cannot start.
                    if self.held.keys.to_look.len() > 2 * self.held.keys.blocked.len() + 64 {
                        let mut seen = std::collections::HashSet::new();
                        self.held.keys.to_look.retain(|key| seen.insert(*key));
                    }
                    return;
                }
                self.held.keys.blocked.insert(key, BlockedKey::Looking(look));
            }
            self.held.keys.to_look.pop_front();
        }
    }

    pub(super) fn looked(&mut self, key: u128, record: Option<Record>) {
        self.held.reads -= 1;
        let Some(&BlockedKey::Looking(look)) = self.held.keys.blocked.get(&key) else { return self.advance(key) };
        match record {
            Some(record) if self.knows(Queue::Retry, &record) => self.held.keys.look_for(key, look),
            Some(record)
                if look == Lookup::Everywhere && record.envelope.history.as_ref().is_some_and(|h| h.errors > 0) =>
            {
                self.held.keys.blocked.insert(key, BlockedKey::Rejected);
                self.held.steps.rewind([true; RetrySubject::STEPS]);
            }
            Some(record) => self.take_up(record),
            None => {
                self.held.keys.blocked.remove(&key);
                if let Some(first) = self.held.keys.first(key).filter(|_| !self.line_is_busy(key)) {
                    self.step_back(first);
                }
            }
        }
        self.advance(key);
    }

    pub(super) fn turn_of_rejected(&mut self, key: u128) -> Turn {
        let is_moving = |id| matches!(self.held.table.stage(id), Some(Stage::Moving(_)));
        match self.held.keys.blocked.get(&key).copied() {
            Some(BlockedKey::Rejected) => Turn::Now,
            Some(BlockedKey::Active(id)) if is_moving(id) => Turn::Soon,
            Some(BlockedKey::Active(_)) => Turn::Elsewhere,
            Some(BlockedKey::Unknown(_)) => {
                self.held.keys.look_for(key, Lookup::Everywhere);
                Turn::Elsewhere
            }
            Some(BlockedKey::Looking(_)) => Turn::Soon,
            None if self.held.keys.first(key).is_some_and(is_moving) => Turn::Soon,
            None => {
                self.held.keys.look_for(key, Lookup::Everywhere);
                Turn::Elsewhere
            }
        }
    }

    /// Holds a message from the retry queue, whose turn it is.
    pub(super) fn take_up(&mut self, record: Record) {
        let key = record.envelope.key;
        let id = self.admit(Queue::Retry, Slot::Retry, record);
        self.held.keys.blocked.extend(key.map(|key| (key, BlockedKey::Active(id))));
        self.release(id);
    }

    /// Squares the blocked keys with what the retry queue held a moment ago.
    pub(super) fn learn_keys(&mut self, retry_subjects: &RetrySubjects) {
        let keys = &mut self.held.keys;
        let unlisted = keys
            .blocked
            .iter()
            .filter(|(key, aside)| **aside == BlockedKey::Rejected && !retry_subjects.rejected.contains(key));
        unlisted
            .map(|(key, _)| *key)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|key| keys.look_for(key, Lookup::Everywhere));
        for &key in retry_subjects.rejected.iter().chain(&retry_subjects.behind) {
            if !keys.is_known(key) {
                if retry_subjects.rejected.contains(&key) {
                    keys.blocked.insert(key, BlockedKey::Rejected);
                } else {
                    keys.look_for(key, Lookup::Everywhere);
                }
            }
        }
    }
}
