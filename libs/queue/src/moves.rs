//! The ids that let NATS store a move once, however often it is tried.

use crate::handle::MessageHandle;

/// A kind of move. The letter is a part of the move's id.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Move {
    /// From the endpoint queue to a destination's queue.
    Release = b'e',
    /// To a backoff step.
    Retry = b'r',
    /// Behind a key's rejected message.
    Park = b'p',
    /// To the dead letters.
    DeadLetter = b'd',
    /// From the dead letters to the queue.
    Replay = b'q',
}

impl Move {
    /// An id that is the same for each try of one move, and different for any other. Only a move out of a pack has
    /// a longer one, so rescheduling a message never makes it larger.
    pub fn id(self, from: MessageHandle) -> String {
        let (kind, queue, position) = (char::from(self as u8), from.queue() as u8, from.position());
        let id = format!("{kind}{queue}{:016x}{:016x}", position.sequence, position.stored.0);
        match from.part().number() {
            Some(number) => format!("{id}{number:02x}"),
            None => id,
        }
    }
}
