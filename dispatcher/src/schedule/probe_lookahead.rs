//! Finding a message to probe with, once all the claimed ones have failed. They may be at fault themselves, and
//! must not keep a healthy destination offline. The scout reads ahead in the queue, and claims nothing.

use std::collections::HashSet;
use std::time::Duration;

use waystation_queue::{Queue, Record, Timestamp};

use super::claimed::Slot;
use super::{Action, Id, Schedule};

/// How many of its finds are kept to probe with again.
const MOST_KEPT: usize = 4;
const MOST_PASSED_KEYS: usize = 10_000;
const REST: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Scout {
    cursor: u64,
    /// Keys with a message behind the cursor that is not held, so that no later one of them may go.
    passed: HashSet<u128>,
    reading: bool,
    resting_until: Timestamp,
}

impl Scout {
    pub(super) fn pass(&mut self, key: Option<u128>) {
        self.passed.extend(key);
    }
}

impl Schedule {
    pub(super) fn start_scouting(&mut self) {
        if self.held.scout.reading {
            return;
        }
        if !self.health.is_doubted() {
            if self.held.scout.cursor > 0 {
                self.held.scout = Scout::default();
            }
            return;
        }
        let is_needed = (self.health.is_offline() || self.window_is_full()) && !self.rules.one_key;
        let has_room =
            self.held.table.counts().of(Slot::Extra) <= MOST_KEPT && self.held.scout.passed.len() < MOST_PASSED_KEYS;
        if !is_needed || !has_room || self.held.table.counts().loading > 0 || self.has_untried() {
            return;
        }
        if self.held.scout.resting_until > self.now {
            return self.wake(self.held.scout.resting_until);
        }
        self.held.scout.cursor = self.held.scout.cursor.max(self.held.intake.fed_to + 1);
        self.held.scout.reading = self.start_read(Action::Scout(self.held.scout.cursor));
    }

    pub(super) fn scouted(&mut self, record: Option<Record>) {
        self.held.reads -= 1;
        self.held.scout.reading = false;
        let Some(record) = record else {
            self.held.scout.resting_until = self.now + REST.min(self.health.probe_delay(&self.rules) / 2);
            return;
        };
        self.held.scout.cursor = record.position.sequence + 1;
        let key = record.envelope.key;
        // Anything else that the feed has reached is finished, however long ago.
        if self.knows(Queue::Queue, &record) || record.position.sequence <= self.held.intake.fed_to {
            return;
        }
        if key.is_some_and(|key| self.held.keys.is_known(key) || self.held.scout.passed.contains(&key)) {
            return self.held.scout.pass(key);
        }
        let id = self.admit(Queue::Queue, Slot::Extra, record);
        self.enter_line(id);
    }

    /// Lets go of a find that has failed too, if enough are kept.
    pub(super) fn dismiss_if_spare(&mut self, id: Id) {
        let find = self.held.table.get(id).filter(|item| item.slot() == Slot::Extra).map(|item| item.key);
        if let Some(key) = find.filter(|_| self.held.table.counts().of(Slot::Extra) > MOST_KEPT) {
            self.held.scout.pass(key);
            self.vanished(id);
        }
    }
}
