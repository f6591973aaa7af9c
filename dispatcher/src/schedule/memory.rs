//! Keeps a worker's bodies within `maxQueueSize` and within its part of the pod's memory.
//!
//! Memory is set aside before a read or a pull starts. When there is too little, idle bodies are dropped, and each is
//! read again when its turn comes.

use std::time::Duration;

use waystation_message::Lane;

use super::claimed::Claimed;
use super::context::Context;
use super::message::Stage;
use super::protocol::{Action, Id, Rules};
use crate::budget::Account;

/// How soon to ask again when the pod has no memory to lend.
const MEMORY_RETRY: Duration = Duration::from_millis(50);

/// One worker's use of memory, beyond the bodies that [`Claimed`] counts.
pub(super) struct Memory {
    account: Account,
    /// Reads under way whose size is not known yet. Each counts as the largest message.
    reads: usize,
    /// For each lane, the bytes that its pull may still bring.
    pull_bytes: [usize; 2],
    /// The bytes for the bodies of the batches under way.
    batch_bytes: usize,
}

impl Memory {
    pub(super) fn new(account: Account) -> Self {
        Self { account, reads: 0, pull_bytes: [0; 2], batch_bytes: 0 }
    }

    /// The bytes that this worker is sure of.
    pub(super) fn share(&self) -> usize {
        self.account.share()
    }

    /// How many reads of unknown size are under way.
    pub(super) fn reads(&self) -> usize {
        self.reads
    }

    /// The bytes that are in use or set aside.
    pub(super) fn bytes_held(&self, claimed: &Claimed, rules: &Rules) -> usize {
        self.bytes_without_pulls(claimed, rules) + self.pull_bytes.iter().sum::<usize>()
    }

    fn bytes_without_pulls(&self, claimed: &Claimed, rules: &Rules) -> usize {
        claimed.counts().bytes + self.reads * rules.largest_message + self.batch_bytes
    }

    /// How many bodies are in memory or on their way there.
    pub(super) fn bodies(&self, claimed: &Claimed) -> usize {
        claimed.counts().bodies + self.reads
    }

    /// Tells the pod's budget what is held now, which gives back any loan that is no longer needed.
    pub(super) fn update_account(&mut self, claimed: &Claimed, rules: &Rules) {
        self.account.hold(self.bytes_held(claimed, rules));
    }

    /// Forgets every read and pull.
    pub(super) fn clear(&mut self) {
        self.reads = 0;
        self.pull_bytes = [0; 2];
        self.batch_bytes = 0;
        self.account.hold(0);
    }

    /// Asks for a read whose size is not known, if there is memory for the largest message. Returns whether it did.
    pub(super) fn try_read(&mut self, read: Action, claimed: &mut Claimed, context: &mut Context) -> bool {
        let has_room = self.make_room(context.rules.largest_message, claimed, context);
        if has_room {
            self.reads += 1;
            context.ask(read);
        }
        has_room
    }

    /// A read that [`Self::try_read`] asked for has been answered.
    pub(super) fn read_ended(&mut self) {
        self.reads -= 1;
    }

    /// Asks for a message's body and puts it in the stage `loading`, if there is memory. Returns whether it did.
    pub(super) fn try_reload(&mut self, id: Id, loading: Stage, claimed: &mut Claimed, context: &mut Context) -> bool {
        let Some(message) = claimed.get(id) else { return false };
        let handle = message.handle;
        let has_room = self.make_room(message.size, claimed, context);
        if has_room {
            claimed.set_stage(id, loading);
            context.ask(Action::Reload(id, handle));
        }
        has_room
    }

    /// Whether one more body of this size fits beside all that are in memory.
    pub(super) fn has_room_for(&mut self, bytes: usize, claimed: &Claimed, rules: &Rules) -> bool {
        self.bodies(claimed) < rules.most_bodies() && self.ask(Need::More, self.bytes_held(claimed, rules), bytes)
    }

    /// Sets memory aside for a batch's body. Returns whether there was enough.
    pub(super) fn try_reserve_batch(&mut self, bytes: usize, claimed: &Claimed, rules: &Rules) -> bool {
        let has_room = self.ask(Need::More, self.bytes_held(claimed, rules), bytes);
        self.batch_bytes += if has_room { bytes } else { 0 };
        has_room
    }

    pub(super) fn batch_ended(&mut self, bytes: usize) {
        self.batch_bytes -= bytes;
    }

    /// Finds memory for one more body, by dropping idle ones if need be.
    fn make_room(&mut self, bytes: usize, claimed: &mut Claimed, context: &mut Context) -> bool {
        loop {
            let rules = &context.rules;
            let held = self.bytes_held(claimed, rules);
            // A pull may never bring anything, so it does not count as having something to work on.
            let need = if self.bytes_without_pulls(claimed, rules) == 0 { Need::First } else { Need::More };
            if self.bodies(claimed) < rules.most_bodies() && self.ask(need, held, bytes) {
                return true;
            }
            let Some(idle) = claimed.last_idle_body() else {
                context.wake_at(context.now + MEMORY_RETRY);
                return false;
            };
            claimed.unload(idle);
        }
    }

    /// Borrows memory for a pull that goes beyond the worker's share. Returns whether the pod lent it.
    pub(super) fn try_borrow(&mut self, need: Need, bytes: usize, claimed: &Claimed, context: &mut Context) -> bool {
        let granted = self.ask(need, self.bytes_held(claimed, &context.rules), bytes);
        if !granted {
            context.wake_at(context.now + MEMORY_RETRY);
        }
        granted
    }

    fn ask(&mut self, need: Need, held: usize, bytes: usize) -> bool {
        match need {
            Need::First => self.account.ask(0, held + bytes),
            Need::More => self.account.ask(held, bytes),
        }
    }

    pub(super) fn pull_started(&mut self, lane: Lane, bytes: usize) {
        self.pull_bytes[lane as usize] = bytes;
    }

    pub(super) fn pull_brought(&mut self, lane: Lane, bytes: usize) {
        let left = &mut self.pull_bytes[lane as usize];
        *left = left.saturating_sub(bytes);
    }

    pub(super) fn pull_ended(&mut self, lane: Lane) {
        self.pull_bytes[lane as usize] = 0;
    }
}

/// How badly a worker needs memory. The pod lends more readily to one that has nothing to work on.
#[derive(Clone, Copy)]
pub(super) enum Need {
    /// It has nothing to work on without it.
    First,
    /// It has something to work on already.
    More,
}
