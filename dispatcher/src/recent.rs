//! The messages that were finished last. One that comes again, because its acknowledgement was lost or a read
//! overtook its removal, is then not sent again.

use std::collections::VecDeque;

use waystation_queue::{Position, Queue};

#[derive(Default)]
pub(crate) struct Recent {
    finished: VecDeque<(Queue, Position)>,
    /// For each queue. Anything later is new, which spares nearly every message the search.
    highest: [u64; 3],
}

impl Recent {
    /// Remembers a few windows' worth, which is more than can be unconfirmed at a fault.
    pub(crate) fn add(&mut self, queue: Queue, position: Position, window: usize) {
        while self.finished.len() >= (window * 3).clamp(256, 8192) {
            self.finished.pop_front();
        }
        self.finished.push_back((queue, position));
        self.highest[queue as usize] = self.highest[queue as usize].max(position.sequence);
    }

    pub(crate) fn has(&self, queue: Queue, position: Position) -> bool {
        position.sequence <= self.highest[queue as usize] && self.finished.contains(&(queue, position))
    }
}
