//! The messages that a worker holds, and the counts that its limits are checked against.

use std::collections::{BTreeMap, HashMap};

use waystation_queue::metrics::Dropped;
use waystation_queue::{DeadReason, Envelope, History, Lane, Position, Queue, Receipt, Record, Timestamp};

use super::Id;
use super::circuit::OfflineStreak;

/// How a message came to be held, which says whose limit it counts against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Slot {
    /// Claimed through a feed.
    Durable,
    Once,
    /// Read from the retry queue.
    Retry,
    /// Read from beyond the claimed ones, to be a probe or to be cancelled.
    Extra,
}

impl From<Lane> for Slot {
    fn from(lane: Lane) -> Self {
        if lane == Lane::Once { Self::Once } else { Self::Durable }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// An earlier message has its key.
    Behind,
    Ready,
    /// After an offline result, or for room in the next queue.
    Waiting(Timestamp),
    /// Its body is being read again, for a move or else for an attempt.
    Loading(Option<Move>),
    Sending {
        started: Timestamp,
        probe: bool,
    },
    ToMove(Move),
    Moving(Move),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Move {
    /// Delivered, or dropped for the reason given.
    Remove(Option<Dropped>),
    /// To the retry queue, behind its key's rejected message.
    Park,
    /// To the retry queue, to be tried again.
    ToRetry,
    DeadLetter(DeadReason),
}

/// What is known of a message and not yet stored with it.
#[derive(Clone, Default)]
pub(super) struct Notes {
    pub history: History,
    pub strikes: OfflineStreak,
    /// The move that its last error calls for.
    pub owed: Option<Move>,
}

pub(super) struct Item {
    pub queue: Queue,
    pub position: Position,
    pub receipt: Option<Receipt>,
    pub key: Option<u128>,
    pub size: usize,
    pub notes: Notes,
    /// Its move found no room.
    pub stuck: bool,
    pub cancelled: bool,
    slot: Slot,
    stage: Stage,
    envelope: Option<Envelope>,
}

impl Item {
    pub(super) fn slot(&self) -> Slot {
        self.slot
    }

    pub(super) fn stage(&self) -> Stage {
        self.stage
    }

    pub(super) fn envelope(&self) -> Option<&Envelope> {
        self.envelope.as_ref()
    }

    /// The schedule waits for an answer about it.
    pub(super) fn is_busy(&self) -> bool {
        matches!(self.stage, Stage::Loading(_) | Stage::Sending { .. } | Stage::Moving(_))
    }

    fn takes_memory(&self) -> bool {
        self.envelope.is_some() || matches!(self.stage, Stage::Loading(_))
    }
}

#[derive(Default)]
pub(super) struct Counts {
    slots: [usize; 4],
    /// Bodies in memory or on their way there, and their size.
    pub bodies: usize,
    pub bytes: usize,
    pub ready: usize,
    /// Attempts under way, those that are still loading included.
    pub attempts: usize,
    pub once_attempts: usize,
    pub loading: usize,
    pub moving: usize,
    pub stuck: usize,
}

impl Counts {
    pub(super) fn of(&self, slot: Slot) -> usize {
        self.slots[slot as usize]
    }

    fn apply(&mut self, item: &Item, change: fn(&mut usize, usize)) {
        let attempting = matches!(item.stage, Stage::Sending { .. } | Stage::Loading(None));
        change(&mut self.slots[item.slot as usize], 1);
        change(&mut self.bodies, item.takes_memory().into());
        change(&mut self.bytes, if item.takes_memory() { item.size } else { 0 });
        change(&mut self.ready, (item.stage == Stage::Ready).into());
        change(&mut self.attempts, attempting.into());
        change(&mut self.once_attempts, (attempting && item.slot == Slot::Once).into());
        change(&mut self.loading, (item.stage == Stage::Loading(None)).into());
        change(
            &mut self.moving,
            matches!(item.stage, Stage::ToMove(_) | Stage::Moving(_) | Stage::Loading(Some(_))).into(),
        );
        change(&mut self.stuck, item.stuck.into());
    }
}

#[derive(Default)]
pub(super) struct Table {
    items: BTreeMap<Id, Box<Item>>,
    ids: HashMap<(Queue, Position), Id>,
    next_id: Id,
    counts: Counts,
}

impl Table {
    pub(super) fn counts(&self) -> &Counts {
        &self.counts
    }

    pub(super) fn get(&self, id: Id) -> Option<&Item> {
        self.items.get(&id).map(|item| &**item)
    }

    pub(super) fn stage(&self, id: Id) -> Option<Stage> {
        self.get(id).map(Item::stage)
    }

    pub(super) fn find(&self, queue: Queue, position: Position) -> Option<Id> {
        self.ids.get(&(queue, position)).copied()
    }

    pub(super) fn iter(&self) -> impl DoubleEndedIterator<Item = (Id, &Item)> {
        self.items.iter().map(|(id, item)| (*id, &**item))
    }

    pub(super) fn insert(&mut self, queue: Queue, slot: Slot, record: Record, notes: Option<Notes>) -> Id {
        let Record { position, mut envelope, receipt } = record;
        let history = envelope.history.take().unwrap_or_default();
        let notes = notes.unwrap_or(Notes { history, ..Notes::default() });
        let (key, size, stage, envelope) = (envelope.key, envelope.size(), Stage::Behind, Some(envelope));
        let item =
            Item { queue, position, receipt, key, size, notes, stuck: false, cancelled: false, slot, stage, envelope };
        self.counts.apply(&item, |count, by| *count += by);
        self.next_id += 1;
        self.ids.insert((queue, position), self.next_id);
        self.items.insert(self.next_id, Box::new(item));
        self.next_id
    }

    pub(super) fn remove(&mut self, id: Id) -> Option<Box<Item>> {
        let item = self.items.remove(&id)?;
        self.ids.remove(&(item.queue, item.position));
        self.counts.apply(&item, |count, by| *count -= by);
        Some(item)
    }

    /// The only way to change an item, which keeps the counts true.
    pub(super) fn update<T>(&mut self, id: Id, change: impl FnOnce(&mut Item) -> T) -> Option<T> {
        let item = self.items.get_mut(&id)?;
        self.counts.apply(item, |count, by| *count -= by);
        let result = change(item);
        self.counts.apply(item, |count, by| *count += by);
        Some(result)
    }

    pub(super) fn set_stage(&mut self, id: Id, stage: Stage) {
        self.update(id, |item| item.stage = stage);
    }

    pub(super) fn set_slot(&mut self, id: Id, slot: Slot) {
        self.update(id, |item| item.slot = slot);
    }

    pub(super) fn set_body(&mut self, id: Id, envelope: Option<Envelope>) {
        self.update(id, |item| item.envelope = envelope);
    }

    fn idle_bodies(&self) -> impl DoubleEndedIterator<Item = Id> {
        self.iter().filter(|(_, item)| item.envelope.is_some() && !item.is_busy()).map(|(id, _)| id)
    }

    /// Drops the body that will be needed last, if any can be spared.
    pub(super) fn unload_one(&mut self) -> bool {
        let last = self.idle_bodies().next_back();
        last.map(|id| self.set_body(id, None)).is_some()
    }

    pub(super) fn unload_all(&mut self) {
        if self.counts.bodies > 0 {
            self.idle_bodies().collect::<Vec<_>>().into_iter().for_each(|id| self.set_body(id, None));
        }
    }
}
