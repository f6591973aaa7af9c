//! Removing retries quickly, when many are delivered at once.
//!
//! NATS deletes by sequence, and a stream that was made again uses the same sequences. So a removal first checks
//! whether the stream still holds the message. One such check also vouches, for a moment, for the messages that were
//! stored after that one: they are in the same stream, and the hub deletes no stream that has just had a message.

use parking_lot::Mutex;
use tokio::time::Instant;
use waystation_jetstream::{Error, Stream};
use waystation_message::Position;
use waystation_message::timing::CHECK_VALID_FOR;

/// Removes the messages of one retry queue.
#[derive(Default)]
pub(crate) struct RetryRemover(Mutex<Option<StreamCheck>>);

/// A message that the stream held at some time after `asked_at`.
#[derive(Clone, Copy)]
struct StreamCheck {
    found: Position,
    asked_at: Instant,
}

impl StreamCheck {
    fn vouches_for(self, position: Position, now: Instant) -> bool {
        let is_later = position.sequence > self.found.sequence && position.stored >= self.found.stored;
        is_later && now < self.asked_at + CHECK_VALID_FOR
    }
}

impl RetryRemover {
    /// Removes a message, and returns only once that is confirmed.
    pub(crate) async fn remove(&self, stream: &Stream, position: Position) -> Result<(), Error> {
        let asked_at = Instant::now();
        if !self.0.lock().is_some_and(|check| check.vouches_for(position, asked_at)) {
            if !stream.holds_unless_gone(position).await? {
                return Ok(());
            }
            *self.0.lock() = Some(StreamCheck { found: position, asked_at });
        }
        stream.remove_unchecked(position).await
    }
}

#[cfg(test)]
mod tests {
    use waystation_message::Timestamp;

    use super::*;

    #[test]
    fn a_check_vouches_only_for_later_messages_of_the_same_stream_and_only_for_a_moment() {
        let at = |sequence, stored| Position { sequence, stored: Timestamp(stored) };
        let now = Instant::now();
        let check = StreamCheck { found: at(5, 100), asked_at: now };
        assert!(check.vouches_for(at(6, 101), now));
        assert!(!check.vouches_for(at(6, 99), now), "it is from a stream that has been deleted");
        assert!(!check.vouches_for(at(4, 101), now), "it is from a stream that has been made since");
        assert!(!check.vouches_for(at(6, 101), now + CHECK_VALID_FOR));
    }
}
