//! Claiming messages from the queue, within the limits on their number and their bytes.

use std::time::Duration;

use waystation_queue::{Lane, Pull, Queue, Record};

use super::claimed::{Move, Slot, Stage};
use super::{Action, Id, Schedule};

/// One pull's bytes, unless a message is larger. Many workers share a connection, which must not be flooded.
const PULL_BYTES: usize = 1 << 20;
const SMALLEST_PULL: usize = 16 << 10;
const MEMORY_RETRY: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Intake {
    lanes: [LaneState; 2],
    /// The queue has had non-durable copies.
    pub has_once: bool,
    /// Every durable message up to this sequence is held or finished.
    pub fed_to: u64,
}

#[derive(Default)]
struct LaneState {
    /// The bytes that the pull under way may still bring.
    pulling: Option<usize>,
    received: usize,
    /// How many pulls in a row the next message has been too large for.
    oversize_pulls: u32,
}

impl Intake {
    pub(super) fn ended(&mut self, lane: Lane, too_large: bool) {
        let state = &mut self.lanes[lane as usize];
        let oversize_pulls = if too_large && state.received == 0 { state.oversize_pulls + 1 } else { 0 };
        *state = LaneState { oversize_pulls, ..LaneState::default() };
    }
}

impl Schedule {
    pub(super) fn bytes_held(&self) -> usize {
        let pulling: usize = self.held.intake.lanes.iter().filter_map(|lane| lane.pulling).sum();
        self.held.table.counts().bytes + self.held.reads * self.rules.largest + pulling
    }

    /// Finds memory for one more body, by dropping idle ones if need be.
    pub(super) fn make_room(&mut self, bytes: usize) -> bool {
        loop {
            let counts = self.held.table.counts();
            let in_use = counts.bytes + self.held.reads * self.rules.largest;
            // A pull that may never bring anything must not make a worker count as one that holds something.
            let (held, more) = if in_use == 0 { (0, self.bytes_held() + bytes) } else { (self.bytes_held(), bytes) };
            if counts.bodies + self.held.reads < self.rules.tuning.max_queue_size as usize
                && self.account.ask(held, more)
            {
                return true;
            }
            if !self.held.table.unload_one() {
                self.wake(self.now + MEMORY_RETRY);
                return false;
            }
        }
    }

    /// Starts a read whose size is not known, if there is memory for the largest.
    pub(super) fn start_read(&mut self, read: Action) -> bool {
        let started = self.make_room(self.rules.largest);
        if started {
            self.held.reads += 1;
            self.held.actions.push(read);
        }
        started
    }

    /// Reads an item's body again, if there is memory for it.
    pub(super) fn start_reload(&mut self, id: Id, purpose: Option<Move>) -> bool {
        let Some((queue, position, size)) = self.held.table.get(id).map(|item| (item.queue, item.position, item.size))
        else {
            return true;
        };
        let started = self.make_room(size);
        if started {
            self.held.table.set_stage(id, Stage::Loading(purpose));
            self.held.actions.push(Action::Reload(id, queue, position.sequence));
        }
        started
    }

    pub(super) fn reloaded(&mut self, id: Id, record: Option<Record>) {
        let Some(item) = self.held.table.get(id) else { return };
        let Stage::Loading(purpose) = item.stage() else { return };
        let Some(record) = record.filter(|record| record.position == item.position) else { return self.vanished(id) };
        self.held.table.set_body(id, Some(record.envelope));
        match purpose {
            Some(purpose) => self.plan_move(id, purpose),
            None => self.make_ready(id, true),
        }
    }

    pub(super) fn window_is_full(&self) -> bool {
        self.room() == 0
    }

    /// The lanes share the window, but neither can take it all from the other.
    fn window(&self, lane: Lane) -> usize {
        let window = self.rules.tuning.window();
        let other = if lane == Lane::Once { Slot::Durable } else { Slot::Once };
        window.saturating_sub(self.held.table.counts().of(other)).max(window.div_ceil(2))
    }

    fn room(&self) -> usize {
        self.window(Lane::Durable).saturating_sub(self.held.table.counts().of(Slot::Durable))
    }

    pub(super) fn start_pulls(&mut self) {
        let counts = self.held.table.counts();
        // An offline destination's messages stay where they are, but for enough to probe with.
        if !self.health.is_offline() {
            self.start_pull(Lane::Durable, usize::MAX);
        } else if counts.of(Slot::Durable) == 0 {
            self.start_pull(Lane::Durable, 1);
        }
        if !self.rules.durable || (self.held.intake.has_once && !self.health.is_offline()) {
            self.start_pull(Lane::Once, usize::MAX);
        } else if self.held.intake.has_once && self.held.table.counts().of(Slot::Once) == 0 {
            self.start_pull(Lane::Once, 1);
        }
    }

    fn start_pull(&mut self, lane: Lane, most: usize) {
        let (counts, state, window) =
            (self.held.table.counts(), &self.held.intake.lanes[lane as usize], self.window(lane));
        let room = window.saturating_sub(counts.of(lane.into()));
        let running_low = counts.ready < self.rules.tuning.handlers as usize || lane == Lane::Once;
        if state.pulling.is_some() || room == 0 || !(running_low || room >= window / 2) {
            return;
        }
        let (held, oversize_pulls, is_large) = (self.bytes_held(), state.oversize_pulls, state.oversize_pulls > 0);
        let spare = self.account.share().saturating_sub(held).min(PULL_BYTES).min(self.account.share() / 2);
        let pull = if is_large || spare < SMALLEST_PULL {
            // Beyond its share a worker takes only what an idle handler needs.
            let bytes =
                if is_large { Pull::bytes_for_any(self.rules.largest, oversize_pulls - 1) } else { SMALLEST_PULL };
            let has_none = counts.of(lane.into()) == 0;
            if !(has_none || running_low && counts.ready == 0) {
                return;
            }
            let (held, more) = if has_none || counts.bytes == 0 { (0, held + bytes) } else { (held, bytes) };
            if !self.account.ask(held, more) {
                return self.wake(self.now + MEMORY_RETRY);
            }
            Pull { messages: if is_large { 1 } else { room.min(most) }, bytes }
        } else {
            Pull { messages: room.min(most), bytes: spare }
        };
        self.held.intake.lanes[lane as usize].pulling = Some(pull.bytes);
        self.held.actions.push(Action::Pull(lane, pull));
    }

    pub(super) fn fed(&mut self, lane: Lane, record: Record) {
        let state = &mut self.held.intake.lanes[lane as usize];
        state.received += 1;
        state.pulling = state.pulling.map(|bytes| bytes.saturating_sub(record.envelope.size()));
        if lane == Lane::Durable {
            self.held.intake.fed_to = record.position.sequence;
        }
        if let Some(id) = self.held.table.find(Queue::Queue, record.position) {
            let was_extra = self.held.table.update(id, |item| {
                item.receipt = record.receipt;
                item.slot() == Slot::Extra
            });
            if was_extra == Some(true) {
                self.held.table.set_slot(id, lane.into());
                self.requeue_if_cancelled(id);
            }
        } else if self.recent.has(Queue::Queue, record.position) {
            self.held.actions.extend(record.receipt.map(Action::Acknowledge));
        } else {
            let id = self.admit(Queue::Queue, lane.into(), record);
            let is_crowded =
                self.held.table.counts().bodies + self.held.reads > self.rules.tuning.max_queue_size as usize;
            if is_crowded || self.rules.halted || (self.health.is_offline() && lane == Lane::Durable) {
                self.held.table.set_body(id, None);
            }
            self.enter_line(id);
        }
    }

    pub(super) fn admit(&mut self, queue: Queue, slot: Slot, record: Record) -> Id {
        let notes = if self.remembered.is_empty() { None } else { self.remembered.remove(&(queue, record.position)) };
        self.held.table.insert(queue, slot, record, notes)
    }

    /// Whether a record that a read has returned is held already, or was finished while the read was under way.
    pub(super) fn knows(&self, queue: Queue, record: &Record) -> bool {
        self.held.table.find(queue, record.position).is_some() || self.recent.has(queue, record.position)
    }
}
