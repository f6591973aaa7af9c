//! What every part of a schedule is given: the rules, the time, and a place to put what it asks for.

use waystation_message::Timestamp;

use super::protocol::{Action, Rules};

/// The circumstances of one round of decisions.
pub(super) struct Context {
    pub rules: Rules,
    pub now: Timestamp,
    /// The schedule only finishes what is under way.
    pub closed: bool,
    actions: Vec<Action>,
    next_poll: Option<Timestamp>,
}

impl Context {
    pub(super) fn new(rules: Rules, now: Timestamp) -> Self {
        Self { rules, now, closed: false, actions: Vec::new(), next_poll: None }
    }

    /// Asks the worker to do something.
    pub(super) fn ask(&mut self, action: Action) {
        self.actions.push(action);
    }

    /// Asks to be polled again no later than `at`.
    pub(super) fn wake_at(&mut self, at: Timestamp) {
        self.next_poll = Some(self.next_poll.map_or(at, |earlier| earlier.min(at)));
    }

    /// Hands over the actions that were asked for, and returns when to poll again.
    pub(super) fn flush(&mut self, actions: &mut Vec<Action>) -> Option<Timestamp> {
        actions.append(&mut self.actions);
        self.next_poll.take()
    }
}
