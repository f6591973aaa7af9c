//! Finding the messages in hand that are older than `maxAge`.
//!
//! Only the front of a queue is ever in hand. So a backlog costs nothing until its turn comes.

use waystation_message::Timestamp;

use super::claimed::Claimed;
use super::context::Context;
use super::message::Stage;
use super::protocol::Id;

/// When the messages in hand must next be looked at.
#[derive(Default)]
pub(super) struct Expiry {
    /// The messages up to this one have been looked at.
    checked: Id,
    /// None of those expires before this time.
    next: Option<Timestamp>,
}

impl Expiry {
    /// The messages that have expired, and whose turn it is. The others are found again when their turn has come.
    pub(super) fn find(&mut self, claimed: &Claimed, context: &mut Context) -> Vec<Id> {
        let Some(max_age) = context.rules.max_age else { return Vec::new() };
        if self.next.is_some_and(|next| next <= context.now) {
            *self = Self::default();
        }
        let mut expired = Vec::new();
        let checked = self.checked;
        for (id, message) in claimed.iter().rev().take_while(|(id, _)| *id > checked) {
            self.checked = self.checked.max(id);
            let expiry = message.born + max_age;
            self.next = Some(self.next.map_or(expiry, |next| next.min(expiry)));
            // One that waits for room keeps to that wait.
            let has_turn = matches!(message.stage, Stage::Ready | Stage::Waiting(_)) && message.obstacle.is_none();
            if expiry > context.now {
                context.wake_at(expiry);
            } else if has_turn {
                expired.push(id);
            }
        }
        if let Some(next) = self.next.filter(|&next| next > context.now) {
            context.wake_at(next);
        }
        expired.reverse();
        expired
    }
}
