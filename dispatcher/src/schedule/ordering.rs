//! Ordering: one message of a key at a time.
//!
//! A key's claimed messages stand in a line, and only the first may act, though those behind it may join its batch.
//! Once one is rejected, the key is blocked:
//! the messages that follow are parked in the retry queue, in order, so that they take no memory and hold up no
//! other key. When the rejected one is gone the parked ones are sent, and when none is left the key is free again.

use std::collections::{HashMap, HashSet, VecDeque};

use waystation_message::Queue;
use waystation_queue::{Inventory, StoredMessage};

use super::claimed::Claimed;
use super::message::{Message, Move, Stage};
use super::protocol::{Id, Key, KeySearch, Rules};

/// The list of keys to look up may hold this many repeats, beyond one for each blocked key, before it is tidied.
const SPARE_LOOKUPS: usize = 64;

/// The lines and the blocked keys.
#[derive(Default)]
pub(super) struct Ordering {
    lines: HashMap<Key, VecDeque<Id>>,
    blocked: HashMap<Key, BlockedKey>,
    /// Every key that is `Unknown` and whose line is not busy is listed here. So are others, which are passed over.
    to_look_up: VecDeque<Key>,
}

/// Where a blocked key stands with its messages in the retry queue.
#[derive(Clone, Copy, Debug, PartialEq)]
enum BlockedKey {
    /// Its rejected message waits on a backoff step.
    Rejected,
    /// Its next message must be looked up.
    Unknown(Lookup),
    /// Its next message is being looked up.
    Looking(Lookup),
    /// Its next message is in hand.
    Active(Id),
}

/// What is known before a key's next message is looked up.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Lookup {
    /// A parked message has just gone, so there is no rejected one.
    AfterParked,
    /// The rejected message has just gone. A crash may have left a twin of it, which need not wait.
    AfterRejected,
    /// Nothing is known.
    Everywhere,
}

/// Where a message has gone, as far as its key is concerned.
#[derive(Clone, Copy)]
pub(super) enum Departure {
    /// It is now the key's rejected message, on a backoff step.
    Rejected,
    /// It had been stored as the key's rejected message before, and that copy may have moved on since.
    RejectedBefore,
    /// It was finished, parked or let go.
    Other,
}

/// When a rejected message that is due may be taken in hand.
pub(super) enum Availability {
    Now,
    /// Its key is in the middle of a move or a lookup.
    Soon,
    /// A lookup of its key will find it.
    ByLookup,
}

/// What a lookup calls for.
pub(super) enum Finding {
    Nothing,
    /// The message that was found is the key's next.
    TakeUp,
    /// The key's rejected message waits on a backoff step.
    WaitsOnStep,
    /// The key is free. If the first in its line was about to be parked, it is named here, and must be `Behind` again.
    Free(Option<Id>),
}

impl Ordering {
    pub(super) fn blocked_keys(&self) -> usize {
        self.blocked.len()
    }

    pub(super) fn is_blocked(&self, key: Key) -> bool {
        self.blocked.contains_key(&key)
    }

    /// Whether the key is blocked or has a line.
    pub(super) fn is_known(&self, key: Key) -> bool {
        self.is_blocked(key) || self.lines.contains_key(&key)
    }

    /// Whether the limit on blocked keys allows this one to be blocked.
    pub(super) fn may_block(&self, key: Key, rules: &Rules) -> bool {
        self.blocked.len() < rules.most_blocked_keys || self.is_blocked(key)
    }

    /// No message is parked during a lookup, or the lookup could find nothing and free the key just before it lands.
    pub(super) fn may_park(&self, key: Key) -> bool {
        !matches!(self.blocked.get(&key), Some(BlockedKey::Looking(_)))
    }

    /// Puts a message at the back of its key's line.
    pub(super) fn join(&mut self, id: Id, key: Key) {
        self.lines.entry(key).or_default().push_back(id);
    }

    /// Moves a message that stands in its key's line to the back.
    pub(super) fn rejoin(&mut self, id: Id, key: Key) {
        self.leave_line(id, key);
        self.join(id, key);
    }

    /// Something about a key has changed. Returns the first in its line, if that has been waiting for its turn.
    pub(super) fn advance(&mut self, key: Key, claimed: &Claimed) -> Option<Id> {
        let is_unknown = matches!(self.blocked.get(&key), Some(BlockedKey::Unknown(_)));
        if is_unknown && self.to_look_up.back() != Some(&key) {
            self.to_look_up.push_back(key);
        }
        self.first_in_line(key).filter(|&id| matches!(claimed.stage(id), Some(Stage::Behind | Stage::Delivered)))
    }

    /// The messages that stand behind the first in a key's line. A blocked key has none, since they will be parked.
    pub(super) fn followers(&self, key: Key) -> impl Iterator<Item = Id> {
        self.lines.get(&key).filter(|_| !self.is_blocked(key)).into_iter().flatten().skip(1).copied()
    }

    /// A message with this key is no longer in hand.
    pub(super) fn departed(&mut self, id: Id, key: Key, message: &Message, departure: Departure) {
        if message.line().is_some() {
            self.leave_line(id, key);
        }
        match (departure, self.blocked.get(&key).copied()) {
            (Departure::Rejected, _) => {
                self.blocked.insert(key, BlockedKey::Rejected);
            }
            (Departure::RejectedBefore, _) => self.look_up(key, Lookup::Everywhere),
            (Departure::Other, Some(BlockedKey::Active(active))) if active == id => {
                let was_parked = message.notes.attempt_log.errors == 0;
                self.look_up(key, if was_parked { Lookup::AfterParked } else { Lookup::AfterRejected });
            }
            // A cancellation has taken one of the key's messages, which may be the rejected one.
            (Departure::Other, Some(BlockedKey::Rejected)) if message.handle.queue() == Queue::Retry => {
                self.look_up(key, Lookup::Everywhere);
            }
            (Departure::Other, _) => {}
        }
    }

    /// A key's next message has been taken in hand from the retry queue.
    pub(super) fn taken_up(&mut self, id: Id, key: Key) {
        self.blocked.insert(key, BlockedKey::Active(id));
    }

    /// The next key to look up. The caller answers with [`Self::lookup_started`] or [`Self::lookups_put_off`].
    pub(super) fn next_lookup(&mut self, claimed: &Claimed) -> Option<(Key, KeySearch)> {
        loop {
            let key = *self.to_look_up.front()?;
            if let Some(&BlockedKey::Unknown(lookup)) = self.blocked.get(&key)
                && !self.line_is_busy(key, claimed)
            {
                let search =
                    if lookup == Lookup::AfterParked { KeySearch::Parked } else { KeySearch::RejectedOrParked };
                return Some((key, search));
            }
            self.to_look_up.pop_front();
        }
    }

    pub(super) fn lookup_started(&mut self, key: Key) {
        if let Some(&BlockedKey::Unknown(lookup)) = self.blocked.get(&key) {
            self.blocked.insert(key, BlockedKey::Looking(lookup));
        }
    }

    /// No lookup can start now. A key is listed again whenever it changes, so this clears out the repeats.
    pub(super) fn lookups_put_off(&mut self) {
        if self.to_look_up.len() > 2 * self.blocked.len() + SPARE_LOOKUPS {
            let mut seen = HashSet::new();
            self.to_look_up.retain(|key| seen.insert(*key));
        }
    }

    /// A lookup has been answered.
    pub(super) fn lookup_ended(&mut self, key: Key, found: Option<&StoredMessage>, claimed: &Claimed) -> Finding {
        let Some(&BlockedKey::Looking(lookup)) = self.blocked.get(&key) else { return Finding::Nothing };
        let Some(found) = found else {
            self.blocked.remove(&key);
            return Finding::Free(self.first_in_line(key).filter(|_| !self.line_is_busy(key, claimed)));
        };
        if claimed.knows(found.handle) {
            self.look_up(key, lookup);
            return Finding::Nothing;
        }
        let is_rejected = found.envelope.attempt_log.as_ref().is_some_and(|log| log.errors > 0);
        if is_rejected && lookup == Lookup::Everywhere {
            self.blocked.insert(key, BlockedKey::Rejected);
            return Finding::WaitsOnStep;
        }
        Finding::TakeUp
    }

    /// A rejected message with this key has been found due on its backoff step.
    pub(super) fn availability_of_rejected(&mut self, key: Key, claimed: &Claimed) -> Availability {
        let is_moving = |id| matches!(claimed.stage(id), Some(Stage::Moving(_)));
        match self.blocked.get(&key).copied() {
            Some(BlockedKey::Rejected) => Availability::Now,
            Some(BlockedKey::Active(id)) if is_moving(id) => Availability::Soon,
            Some(BlockedKey::Active(_)) => Availability::ByLookup,
            Some(BlockedKey::Looking(_)) => Availability::Soon,
            None if self.first_in_line(key).is_some_and(is_moving) => Availability::Soon,
            None | Some(BlockedKey::Unknown(_)) => {
                self.look_up(key, Lookup::Everywhere);
                Availability::ByLookup
            }
        }
    }

    /// Squares the blocked keys with what the retry queue held a moment ago.
    pub(super) fn scanned(&mut self, inventory: &Inventory) {
        // A key that the scan does not list is looked up, and not freed: the scan may be stale or cut short.
        let rejected = self.blocked.iter().filter(|(_, state)| **state == BlockedKey::Rejected).map(|(key, _)| *key);
        let mut unlisted: Vec<Key> = rejected.filter(|key| !inventory.rejected_keys.contains(key)).collect();
        // Sorting makes a simulation repeatable.
        unlisted.sort_unstable();
        for key in unlisted {
            self.look_up(key, Lookup::Everywhere);
        }
        for &key in &inventory.rejected_keys {
            if !self.is_known(key) {
                self.blocked.insert(key, BlockedKey::Rejected);
            }
        }
        for &key in &inventory.parked_keys {
            if !self.is_known(key) {
                self.look_up(key, Lookup::Everywhere);
            }
        }
    }

    fn look_up(&mut self, key: Key, lookup: Lookup) {
        self.blocked.insert(key, BlockedKey::Unknown(lookup));
        self.to_look_up.push_back(key);
    }

    fn first_in_line(&self, key: Key) -> Option<Id> {
        self.lines.get(&key)?.front().copied()
    }

    fn leave_line(&mut self, id: Id, key: Key) {
        let Some(line) = self.lines.get_mut(&key) else { return };
        if line.pop_front_if(|first| *first == id).is_none() {
            line.retain(|&other| other != id);
        }
        if line.is_empty() {
            self.lines.remove(&key);
        }
    }

    /// Whether the first in a key's line is doing anything that a message from the retry queue must not overlap.
    fn line_is_busy(&self, key: Key, claimed: &Claimed) -> bool {
        let Some(first) = self.first_in_line(key).and_then(|id| claimed.get(id)) else { return false };
        match first.stage {
            Stage::Behind | Stage::ToMove(Move::Park) => false,
            Stage::Waiting(_) => first.obstacle.is_none(),
            _ => true,
        }
    }

    /// Panics unless the lines and the blocked keys agree with the messages in hand.
    #[cfg(test)]
    pub(super) fn check_invariants(&self, claimed: &Claimed) {
        let mut in_lines = 0;
        for (&key, line) in &self.lines {
            in_lines += line.len();
            for (place, &id) in line.iter().enumerate() {
                let message = claimed.get(id).expect("a line names only messages in hand");
                assert_eq!(message.line(), Some(key));
                let may_act = place == 0 || message.cancelled;
                let follows = matches!(
                    message.stage,
                    Stage::Behind
                        | Stage::LoadingBehind
                        | Stage::Delivered
                        | Stage::Sending { seat: super::message::Seat::Behind, .. }
                );
                assert!(may_act || follows, "{:?} out of turn", message.stage);
            }
        }
        let keyed = claimed.iter().filter(|(_, message)| message.line().is_some());
        assert_eq!(keyed.count(), in_lines, "a message is not in its key's line");
        for (_, message) in claimed.iter() {
            assert!(message.stage != Stage::Behind || message.line().is_some(), "a message is behind nothing");
        }
        for (&key, state) in &self.blocked {
            if let BlockedKey::Active(id) = *state {
                assert_eq!(claimed.get(id).and_then(|message| message.key), Some(key), "a key waits for nothing");
            }
        }
    }
}
