//! Which messages a resend sends, as far as their stories show.

use waystation_history::{Reception, Step, Story};
use waystation_message::{CopyState, Timestamp};

/// What a resend wants.
#[derive(Clone, Copy)]
pub(super) struct Goal<'a> {
    pub destination: &'a str,
    /// It wants what the destination never got, in place of what was routed to it.
    pub missing: bool,
    /// When it began.
    pub run: Timestamp,
}

/// What a resend does with a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Choice {
    /// It is sent, if it passes the filter.
    Send,
    Skip,
    /// It is left out, because history cannot tell whether the destination got it.
    Unknown,
}

impl Goal<'_> {
    /// What tells this copy of a message from those that other resends store. All that fill one gap have the same, so
    /// NATS stores one copy even if they run at once, or if history has missed the first.
    pub(super) fn occasion(self, story: &Story<'_>) -> Timestamp {
        if !self.missing {
            return self.run;
        }
        let last_step = story.delivery_to(self.destination).and_then(|copy| copy.steps.last());
        last_step.map(|(at, _)| *at).unwrap_or_default()
    }

    pub(super) fn choose(self, story: &Story<'_>) -> Choice {
        let Some(arrival) = &story.arrival else { return Choice::Skip };
        if matches!(arrival.reception, Reception::Empty | Reception::Loop) {
            return Choice::Skip;
        }
        let Some(copy) = story.delivery_to(self.destination) else {
            // Nothing says where the duplicate of a held message would have gone, so the filter decides.
            let is_unrouted_duplicate = arrival.reception == Reception::Duplicate && story.duplicates.is_empty();
            let was_routed = is_unrouted_duplicate || story.is_duplicate_at(self.destination);
            return match story.hold.as_ref().map(|hold| hold.state) {
                // Its release will route it.
                Some(CopyState::Queued) => Choice::Skip,
                Some(CopyState::Unknown) if self.missing && !was_routed => Choice::Unknown,
                // Nothing says where its release has put it, so the filter decides.
                Some(CopyState::Unknown) if !self.missing => Choice::Send,
                _ if was_routed == self.missing => Choice::Skip,
                _ => Choice::Send,
            };
        };
        if copy.steps.iter().any(|(_, step)| matches!(step, Step::Resent { run, .. } if *run == self.run)) {
            return Choice::Skip;
        }
        match copy.state {
            _ if !self.missing => Choice::Send,
            CopyState::Dropped if !copy.was_delivered => Choice::Send,
            CopyState::Unknown if !copy.was_delivered => Choice::Unknown,
            _ => Choice::Skip,
        }
    }
}
