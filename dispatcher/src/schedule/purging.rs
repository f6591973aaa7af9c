//! Letting go of the messages that a purge is about to delete, while the other messages go on.

use waystation_message::Queue;
use waystation_queue::PurgeEnd;

use super::claimed::Claimed;
use super::message::{Message, Stage};
use super::protocol::Id;

/// The purges since the last rebuild.
#[derive(Default)]
pub(super) struct Purging {
    /// It stays after the purge, since a read or a pull that was under way may still bring one of its messages.
    end: PurgeEnd,
    /// The queues of the purge that is under way, if one is.
    under_way: Vec<Queue>,
    /// The messages up to this one have been looked at since the purge ended.
    checked: Id,
}

impl Purging {
    pub(super) fn begin(&mut self, end: PurgeEnd) {
        self.under_way = end.0.keys().copied().collect();
        for (queue, place) in end.0 {
            let known = self.end.0.entry(queue).or_insert(place);
            // A purge that is carried out late may end before one that came after it.
            if place.stored > known.stored {
                *known = place;
            }
        }
        self.checked = 0;
    }

    pub(super) fn ended(&mut self) {
        self.under_way.clear();
    }

    /// Whether nothing may be read from this queue now, since it would bring the same messages back.
    pub(super) fn pauses(&self, queue: Queue) -> bool {
        self.under_way.contains(&queue)
    }

    /// The purge's messages that are in hand.
    pub(super) fn in_hand<'a>(&'a self, claimed: &'a Claimed) -> impl Iterator<Item = (Id, &'a Message)> {
        let unchecked = claimed.iter().rev().take_while(|(id, _)| *id > self.checked);
        unchecked.filter(|(_, message)| self.end.covers(message.handle))
    }

    /// The messages to let go of now. One that has been delivered is removed as usual, and so is not counted.
    pub(super) fn take_idle(&mut self, claimed: &Claimed) -> Vec<Id> {
        if self.end.0.is_empty() {
            return Vec::new();
        }
        let is_busy = |stage: Stage| stage.awaits_answer() || stage.awaits_removal();
        let idle = self.in_hand(claimed).filter(|(_, message)| !is_busy(message.stage)).map(|(id, _)| id).collect();
        if self.under_way.is_empty() {
            self.checked = claimed.iter().next_back().map_or(self.checked, |(id, _)| id);
        }
        idle
    }
}
