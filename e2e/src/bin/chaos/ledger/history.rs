//! The judgement on what the hub's history says, once the queues are empty.

use serde::Deserialize;

use super::audit::{ACKNOWLEDGEMENT, AFTERMATH};
use super::{Ledger, Message};
use crate::destination::Destination;

/// A copy's state in history.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Queued,
    Retrying,
    Delivered,
    Dead,
    Dropped,
    Unknown,
}

/// What history says of one arrival of a message whose body it has.
pub struct Told {
    pub number: usize,
    pub is_held: bool,
    pub states: [Option<State>; Destination::COUNT],
}

#[derive(Debug, Default)]
pub struct HistoryAudit {
    /// The copies that history shows as delivered, and the delivered ones that a fault has hidden from it.
    pub delivered: usize,
    pub unrecorded: usize,
    pub problems: Vec<String>,
}

impl Ledger {
    pub fn audit_history(&self, told: &[Told]) -> HistoryAudit {
        let mut audit = HistoryAudit::default();
        // For each message that history has, the destinations at which it is shown as delivered.
        let mut shown = vec![None; self.messages.len()];
        for Told { number, is_held, states } in told {
            let Some(message) = self.messages.get(*number) else {
                audit.problems.push(format!("history has message {number}, which was never sent"));
                continue;
            };
            let delivered = shown[*number].get_or_insert([false; Destination::COUNT]);
            if *is_held {
                audit.problems.push(format!("{} is still shown as held", self.describe(*number)));
            }
            for (destination, state) in Destination::ALL.into_iter().zip(states) {
                delivered[destination as usize] |= *state == Some(State::Delivered);
                let wrong = match state {
                    Some(State::Queued | State::Retrying) => "is still shown as waiting for",
                    Some(State::Delivered) if message.fates[destination as usize].successes == 0 => {
                        "is shown as delivered, and never reached"
                    }
                    Some(State::Unknown) if destination == Destination::Purged && self.is_plainly_purged(message) => {
                        "is not shown as purged at"
                    }
                    _ => continue,
                };
                audit.problems.push(format!("{} {wrong} {}", self.describe(*number), destination.id()));
            }
        }
        for (number, message) in self.messages.iter().enumerate().filter(|(_, message)| message.accepted) {
            match shown[number] {
                Some(delivered) => self.audit_gaps(number, message, delivered, &mut audit),
                None => audit.problems.push(format!("{} got a 202, and cannot be resent", self.describe(number))),
            }
        }
        audit
    }

    /// Whether the message's one copy for the purged destination can only have been purged.
    fn is_plainly_purged(&self, message: &Message) -> bool {
        message.accepted && message.resends == 0 && message.fates[Destination::Purged as usize].successes == 0
    }

    /// Only a fault that was not graceful may keep a delivery out of history.
    fn audit_gaps(
        &self,
        number: usize,
        message: &Message,
        shown: [bool; Destination::COUNT],
        audit: &mut HistoryAudit,
    ) {
        for destination in Destination::ALL {
            let fate = message.fates[destination as usize];
            let was_caught = || {
                let harsh = self.disturbances.iter().filter(|fault| fault.in_flight > 0);
                harsh.map(|fault| &fault.during).any(|during| {
                    during.start <= fate.last_request + ACKNOWLEDGEMENT && message.sent <= during.end + AFTERMATH
                })
            };
            if shown[destination as usize] {
                audit.delivered += 1;
            } else if fate.successes == 0 {
                continue;
            } else if was_caught() {
                audit.unrecorded += 1;
            } else {
                audit.problems.push(format!("{} reached {}, unrecorded", self.describe(number), destination.id()));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::destination::{Audience, Outcome};
    use crate::ledger::Arrival;

    /// The number of problems with one accepted message, which history shows in this state if it has it at all.
    fn problems(outcome: Outcome, state: Option<State>, faults_in_flight: usize) -> usize {
        let mut ledger = Ledger::new(1);
        let number = ledger.sent(0, Audience::with([]), Duration::ZERO);
        ledger.accepted(number, "id");
        let body = ledger.body(number);
        ledger.arrived(
            Arrival { destination: Destination::Healthy, number, id: "id", body: &body, outcome },
            Duration::ZERO,
        );
        ledger.disturbed(Duration::ZERO..Duration::from_secs(1), faults_in_flight);
        let mut states = [None; Destination::COUNT];
        states[Destination::Healthy as usize] = state;
        let told = Vec::from_iter(state.map(|_| Told { number, is_held: false, states }));
        ledger.audit_history(&told).problems.len()
    }

    #[test]
    fn history_may_not_lie_and_may_have_gaps_only_after_a_harsh_fault() {
        assert_eq!(problems(Outcome::Success, Some(State::Delivered), 0), 0);
        assert_eq!(problems(Outcome::Success, Some(State::Unknown), 1), 0);
        assert_eq!(problems(Outcome::Success, Some(State::Unknown), 0), 1);
        assert_eq!(problems(Outcome::Success, Some(State::Queued), 1), 1);
        assert_eq!(problems(Outcome::Error, Some(State::Delivered), 1), 1);
        assert_eq!(problems(Outcome::Success, None, 1), 1);
    }
}
