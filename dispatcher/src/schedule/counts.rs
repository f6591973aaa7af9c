//! Running totals over the claimed messages, so that no limit needs a walk through them.

use super::message::{Message, Seat, Source, Stage};
use super::summary::Obstacle;

/// How many claimed messages there are of each kind.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Counts {
    by_source: [usize; 4],
    by_obstacle: [usize; Obstacle::ALL.len()],
    /// Bodies that are in memory or on their way there.
    pub bodies: usize,
    /// The size of those bodies.
    pub bytes: usize,
    pub ready: usize,
    /// The messages that are `Ready` or `Behind`, and the length of their bodies.
    pub unsent: usize,
    pub unsent_bytes: usize,
    /// What occupies a handler: each request, and each message that is being loaded to be sent.
    pub attempts: usize,
    /// How many of the attempts are for non-durable copies.
    pub once_attempts: usize,
    pub loading_to_send: usize,
    /// Messages whose move is decided and not yet confirmed.
    pub moving: usize,
}

impl Counts {
    /// How many messages came from `source`.
    pub(super) fn of(&self, source: Source) -> usize {
        self.by_source[source as usize]
    }

    /// The first obstacle that holds up any message.
    pub(super) fn obstacle(&self) -> Option<Obstacle> {
        Obstacle::ALL.into_iter().find(|&obstacle| self.by_obstacle[obstacle as usize] > 0)
    }

    pub(super) fn add(&mut self, message: &Message) {
        self.apply(message, |count, by| *count += by);
    }

    pub(super) fn subtract(&mut self, message: &Message) {
        self.apply(message, |count, by| *count -= by);
    }

    fn apply(&mut self, message: &Message, change: impl Fn(&mut usize, usize)) {
        change(&mut self.by_source[message.source as usize], 1);
        if let Some(obstacle) = message.obstacle {
            change(&mut self.by_obstacle[obstacle as usize], 1);
        }
        if message.takes_memory() {
            change(&mut self.bodies, 1);
            change(&mut self.bytes, message.size);
        }
        if matches!(message.stage, Stage::Ready | Stage::Behind) {
            change(&mut self.unsent, 1);
            change(&mut self.unsent_bytes, message.body_len);
        }
        match message.stage {
            Stage::Behind | Stage::Waiting(_) | Stage::Sending { seat: Seat::Beside | Seat::Behind, .. } => {}
            Stage::Ready => change(&mut self.ready, 1),
            Stage::LoadingToSend | Stage::LoadingBehind | Stage::Sending { .. } => {
                change(&mut self.attempts, 1);
                change(&mut self.once_attempts, usize::from(message.source == Source::Once));
                change(&mut self.loading_to_send, usize::from(message.stage.is_loading()));
            }
            Stage::Delivered | Stage::ToMove(_) | Stage::LoadingToMove(_) | Stage::Moving(_) => {
                change(&mut self.moving, 1);
            }
        }
    }
}
