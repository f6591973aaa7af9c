//! The table of the messages that a worker has in hand, with the lists and timers that find them by stage.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use waystation_message::{Envelope, Timestamp};
use waystation_queue::{MessageHandle, StoredMessage};

use super::counts::Counts;
use super::message::{Message, Notes, Seat, Source, Stage};
use super::protocol::{Cancellation, Id, Rules};
use crate::recent::Recent;

/// The lists in which ready messages wait for a handler.
#[derive(Clone, Copy)]
pub(super) enum ReadyList {
    /// Durable messages whose last result, if any, was not offline.
    Untried,
    /// Durable messages whose last result was offline.
    Tried,
    /// Messages that get one attempt.
    Once,
}

/// Where a message joins its ready list.
#[derive(Clone, Copy)]
pub(super) enum Place {
    Front,
    Back,
}

/// The messages that a worker has in hand.
#[derive(Default)]
pub(super) struct Claimed {
    messages: BTreeMap<Id, Box<Message>>,
    ids: HashMap<MessageHandle, Id>,
    last_id: Id,
    counts: Counts,
    /// A list or a timer may name a message that has moved on. The message's stage is the truth.
    ready: [VecDeque<Id>; 3],
    timers: BTreeSet<(Timestamp, Id)>,
    finished: Recent,
    /// The notes on the messages that were in hand before the last rebuild.
    remembered: HashMap<MessageHandle, Notes>,
}

impl Claimed {
    pub(super) fn counts(&self) -> &Counts {
        &self.counts
    }

    pub(super) fn get(&self, id: Id) -> Option<&Message> {
        self.messages.get(&id).map(Box::as_ref)
    }

    pub(super) fn stage(&self, id: Id) -> Option<Stage> {
        self.get(id).map(|message| message.stage)
    }

    pub(super) fn find(&self, handle: MessageHandle) -> Option<Id> {
        self.ids.get(&handle).copied()
    }

    /// Every message, the earliest first.
    pub(super) fn iter(&self) -> impl DoubleEndedIterator<Item = (Id, &Message)> {
        self.messages.iter().map(|(id, message)| (*id, message.as_ref()))
    }

    pub(super) fn was_just_finished(&self, handle: MessageHandle) -> bool {
        self.finished.contains(handle)
    }

    /// Whether a message that a read has returned is in hand already, or was finished while the read was under way.
    pub(super) fn knows(&self, handle: MessageHandle) -> bool {
        self.ids.contains_key(&handle) || self.was_just_finished(handle)
    }

    /// The answer to a cancellation of this message, if it cannot be cancelled now.
    pub(super) fn why_not_cancel(&self, handle: MessageHandle) -> Option<Cancellation> {
        let Some(message) = self.find(handle).and_then(|id| self.get(id)) else {
            return self.was_just_finished(handle).then_some(Cancellation::Gone);
        };
        if message.stage.awaits_answer() || message.cancelled {
            return Some(Cancellation::InFlight);
        }
        message.stage.awaits_removal().then_some(Cancellation::Gone)
    }

    /// Takes a message in hand, in the stage `Behind`.
    pub(super) fn admit(&mut self, source: Source, stored: StoredMessage, now: Timestamp) -> Id {
        let StoredMessage { handle, mut envelope, claim } = stored;
        let attempt_log = envelope.attempt_log.take().unwrap_or_default();
        // The check spares nearly every message the hashing.
        let remembered = if self.remembered.is_empty() { None } else { self.remembered.remove(&handle) };
        let message = Message {
            handle,
            claim,
            story: envelope.story_key(),
            key: envelope.key,
            size: envelope.size(),
            body_len: envelope.body_len(),
            born: envelope.age_counts_from(),
            taken_at: now,
            half: None,
            source,
            stage: Stage::Behind,
            envelope: Some(envelope),
            notes: remembered.unwrap_or(Notes { attempt_log, ..Notes::default() }),
            obstacle: None,
            cancelled: false,
        };
        self.counts.add(&message);
        self.last_id += 1;
        self.ids.insert(handle, self.last_id);
        self.messages.insert(self.last_id, Box::new(message));
        self.last_id
    }

    /// Lets go of a message that may still be in its queue.
    pub(super) fn let_go(&mut self, id: Id) -> Option<Box<Message>> {
        let message = self.messages.remove(&id)?;
        self.ids.remove(&message.handle);
        self.counts.subtract(&message);
        Some(message)
    }

    /// Lets go of a message that has left its queue, and remembers it for a while.
    pub(super) fn finish(&mut self, id: Id, rules: &Rules) -> Option<Box<Message>> {
        let message = self.let_go(id)?;
        self.finished.insert(message.handle, rules.tuning.window());
        Some(message)
    }

    /// Lets go of every message. The notes on those that have failed are kept, for when they are claimed again.
    pub(super) fn clear(&mut self, rules: &Rules) {
        let Self { messages, finished, mut remembered, .. } = std::mem::take(self);
        if remembered.len() > rules.tuning.window() {
            remembered.clear();
        }
        for message in messages.into_values() {
            if message.notes.offline_streak.count > 0 || message.notes.owed_move.is_some() {
                remembered.insert(message.handle, message.notes);
            }
        }
        self.finished = finished;
        self.remembered = remembered;
    }

    /// This is the only way to change a message, which keeps the counts true.
    pub(super) fn update<T>(&mut self, id: Id, change: impl FnOnce(&mut Message) -> T) -> Option<T> {
        let message = self.messages.get_mut(&id)?;
        #[cfg(test)]
        let before = message.stage;
        self.counts.subtract(message);
        let result = change(message);
        self.counts.add(message);
        #[cfg(test)]
        assert!(before == message.stage || before.may_become(message.stage), "{before:?} became {:?}", message.stage);
        Some(result)
    }

    pub(super) fn set_stage(&mut self, id: Id, stage: Stage) {
        self.update(id, |message| message.stage = stage);
    }

    /// Puts a message on the ready list that fits it.
    pub(super) fn make_ready(&mut self, id: Id, place: Place, rules: &Rules) {
        let list = self.update(id, |message| {
            message.stage = Stage::Ready;
            message.obstacle = None;
            if message.gets_one_attempt(rules) {
                ReadyList::Once
            } else if message.notes.offline_streak.count == 0 {
                ReadyList::Untried
            } else {
                ReadyList::Tried
            }
        });
        let Some(list) = list else { return };
        match place {
            Place::Front => self.ready[list as usize].push_front(id),
            Place::Back => self.ready[list as usize].push_back(id),
        }
    }

    /// The first message on a list that is still ready.
    pub(super) fn first_ready(&mut self, list: ReadyList) -> Option<Id> {
        loop {
            let id = *self.ready[list as usize].front()?;
            if self.stage(id) == Some(Stage::Ready) {
                return Some(id);
            }
            self.ready[list as usize].pop_front();
        }
    }

    /// The ready messages on a list, in order. One may come twice.
    pub(super) fn all_ready(&self, list: ReadyList) -> impl Iterator<Item = (Id, &Message)> {
        let listed = self.ready[list as usize].iter().filter_map(|&id| Some((id, self.get(id)?)));
        listed.filter(|(_, message)| message.stage == Stage::Ready)
    }

    /// A message's request has come to nothing, so it waits where it did before.
    pub(super) fn put_back(&mut self, id: Id, rules: &Rules) {
        match self.stage(id) {
            Some(Stage::Sending { seat: Seat::Behind, .. }) => self.set_stage(id, Stage::Behind),
            _ => self.make_ready(id, Place::Front, rules),
        }
    }

    /// Takes a message that has started off its ready list, where it is nearly always first.
    pub(super) fn unlist(&mut self, id: Id) {
        if let Some(list) = self.ready.iter_mut().find(|list| list.front() == Some(&id)) {
            list.pop_front();
            return;
        }
        for list in &mut self.ready {
            list.retain(|&other| other != id);
        }
    }

    /// Makes the ready non-durable copies wait with the durable ones, as they do once the destination is durable.
    pub(super) fn promote_once_list(&mut self) {
        let promoted = std::mem::take(&mut self.ready[ReadyList::Once as usize]);
        self.ready[ReadyList::Untried as usize].extend(promoted);
    }

    /// Makes a message wait, and sets its timer.
    pub(super) fn wait(&mut self, id: Id, until: Timestamp) {
        self.set_stage(id, Stage::Waiting(until));
        self.timers.insert((until, id));
    }

    pub(super) fn next_timer(&self) -> Option<Timestamp> {
        self.timers.first().map(|&(at, _)| at)
    }

    /// The next message whose wait ends by `time`. The caller must move it on.
    pub(super) fn pop_waited(&mut self, time: Timestamp) -> Option<Id> {
        while self.next_timer()? <= time {
            let (at, id) = self.timers.pop_first()?;
            if self.stage(id) == Some(Stage::Waiting(at)) {
                return Some(id);
            }
        }
        None
    }

    pub(super) fn load(&mut self, id: Id, envelope: Envelope) {
        self.update(id, |message| message.envelope = Some(envelope));
    }

    /// Drops a message's body from memory.
    pub(super) fn unload(&mut self, id: Id) {
        self.update(id, |message| message.envelope = None);
    }

    /// The body in memory that will be needed last, among those that no action is using.
    pub(super) fn last_idle_body(&self) -> Option<Id> {
        self.idle_bodies().next_back()
    }

    /// Drops every body that no action is using.
    pub(super) fn unload_idle(&mut self) {
        if self.counts.bodies == 0 {
            return;
        }
        let idle: Vec<Id> = self.idle_bodies().collect();
        for id in idle {
            self.unload(id);
        }
    }

    fn idle_bodies(&self) -> impl DoubleEndedIterator<Item = Id> {
        self.iter()
            .filter(|(_, message)| message.envelope.is_some() && !message.stage.awaits_answer())
            .map(|(id, _)| id)
    }

    /// Panics unless the counts, the index, the lists and the timers agree with the messages.
    #[cfg(test)]
    pub(super) fn check_invariants(&self) {
        let mut counts = Counts::default();
        let listed: BTreeSet<Id> = self.ready.iter().flatten().copied().collect();
        for (id, message) in self.iter() {
            counts.add(message);
            assert_eq!(self.find(message.handle), Some(id), "a message is in hand twice");
            match message.stage {
                Stage::Ready => assert!(listed.contains(&id), "a ready message is on no list"),
                Stage::Waiting(until) => assert!(self.timers.contains(&(until, id)), "a waiting message has no timer"),
                _ => {}
            }
        }
        assert_eq!(counts, self.counts);
        assert_eq!(self.ids.len(), self.messages.len());
    }
}
