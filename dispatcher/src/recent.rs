//! The messages that were finished last.
//!
//! A finished message can come again, because its acknowledgement was lost or a read overtook its removal. If it is
//! remembered here, it is not sent again.

use std::collections::VecDeque;

use waystation_message::{Position, Queue};
use waystation_queue::{Cursor, MessageHandle};

/// How many windows of messages are remembered. That is more than can be unconfirmed at a fault.
const WINDOWS: usize = 3;
const MIN_CLAIMS: usize = 256;
const MAX_CLAIMS: usize = 8192;

/// The handles of the messages that were finished last.
#[derive(Default)]
pub(crate) struct Recent {
    finished: VecDeque<MessageHandle>,
    /// The furthest finished message in each queue. Anything later is new, which spares nearly every search.
    furthest: [Cursor; Queue::ALL.len()],
}

impl Recent {
    /// Remembers a finished message. `window` is how many messages its owner claims at once.
    pub(crate) fn insert(&mut self, handle: MessageHandle, window: usize) {
        while self.finished.len() >= (window * WINDOWS).clamp(MIN_CLAIMS, MAX_CLAIMS) {
            self.finished.pop_front();
        }
        self.finished.push_back(handle);
        let furthest = &mut self.furthest[handle.queue() as usize];
        *furthest = handle.cursor().max(*furthest);
    }

    /// Whether this message is remembered as finished.
    pub(crate) fn contains(&self, handle: MessageHandle) -> bool {
        handle.cursor() <= self.furthest[handle.queue() as usize] && self.finished.contains(&handle)
    }

    /// [`Self::insert`], for a message that is named by its position.
    pub(crate) fn add(&mut self, queue: Queue, position: Position, window: usize) {
        self.insert(MessageHandle::new(queue, position), window);
    }

    /// [`Self::contains`], for a message that is named by its position.
    pub(crate) fn has(&self, queue: Queue, position: Position) -> bool {
        self.contains(MessageHandle::new(queue, position))
    }
}
