//! The judgement on a ledger.

use std::collections::HashMap;
use std::time::Duration;

use super::{Disturbance, Ledger, Repeat};
use crate::destination::Destination;

/// For this long after a request, the hub may not yet have recorded its result.
pub(super) const ACKNOWLEDGEMENT: Duration = Duration::from_secs(2);
/// For this long after a fault, elections and takeovers may still follow from it.
pub(super) const AFTERMATH: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub struct Audit {
    pub accepted: usize,
    /// Copies of accepted messages that were delivered, and that became dead letters.
    pub delivered: usize,
    pub dead_letters: usize,
    /// Copies of accepted messages that a purge has deleted.
    pub purged: usize,
    /// Messages that came again because `waystation resend` was asked for them.
    pub from_history: usize,
    /// Accepted messages whose place in a key's order was checked.
    pub ordered: usize,
    /// Repeats that the hub made, and repeats that a sender's own second post explains.
    pub repeats: usize,
    pub resent: usize,
    pub lost: Vec<String>,
    pub corrupted: Vec<String>,
    pub reordered: Vec<String>,
    pub excess_repeats: Vec<String>,
}

impl Ledger {
    pub fn audit(&self) -> Audit {
        let mut audit = Audit { repeats: self.repeats.len(), corrupted: self.corrupted.clone(), ..Audit::default() };
        self.audit_copies(&mut audit);
        // The hub also counts the copies of messages that got no 202, so its count may be the higher.
        if audit.purged as u64 > self.counted_as_purged {
            audit
                .lost
                .push(format!("{} messages are gone in purges that counted {}", audit.purged, self.counted_as_purged));
        }
        self.audit_resends(&mut audit);
        self.audit_order(&mut audit);
        for destination in Destination::ALL {
            self.audit_repeats(destination, &mut audit);
        }
        audit
    }

    fn audit_copies(&self, audit: &mut Audit) {
        for (number, message) in self.messages.iter().enumerate().filter(|(_, message)| message.accepted) {
            audit.accepted += 1;
            for destination in Destination::ALL.into_iter().filter(|destination| message.audience.has(*destination)) {
                let fate = message.fates[destination as usize];
                audit.resent += fate.successes.saturating_sub(1).min(message.resends) as usize;
                if fate.successes == 0 && fate.excused {
                    continue;
                }
                if fate.successes == 0 && destination == Destination::Purged && message.sent < self.purged_until {
                    audit.purged += 1;
                } else if fate.successes == 0 {
                    audit.lost.push(format!("{} never reached {}", self.describe(number), destination.id()));
                } else if !fate.dead {
                    audit.delivered += 1;
                } else if fate.rejected || destination == Destination::Expiring {
                    audit.dead_letters += 1;
                } else {
                    audit.lost.push(format!("{} was given up, but never rejected", self.describe(number)));
                }
            }
        }
    }

    fn audit_resends(&self, audit: &mut Audit) {
        for (&number, &has_come) in &self.from_history {
            if has_come {
                audit.from_history += 1;
            } else {
                audit.lost.push(format!("{} was resent, and never came again", self.describe(number)));
            }
        }
    }

    /// A message that got no 202 has no place in the order: it may have been stored at any later time.
    fn audit_order(&self, audit: &mut Audit) {
        let mut latest = HashMap::new();
        for &(destination, number) in self.sequence.iter().filter(|(_, number)| self.messages[*number].accepted) {
            audit.ordered += 1;
            let key = self.messages[number].key;
            let latest = latest.entry((destination.id(), key)).or_insert(number);
            if number < *latest {
                audit.reordered.push(format!("{} came after {}", self.describe(number), self.describe(*latest)));
            }
            *latest = number.max(*latest);
        }
    }

    /// Charges each repeat to a fault that can have caught its message, and to no fault more than was in flight.
    fn audit_repeats(&self, destination: Destination, audit: &mut Audit) {
        let mut repeats: Vec<&Repeat> =
            self.repeats.iter().filter(|repeat| repeat.destination == destination).collect();
        // The repeats with the fewest faults to choose from go first, and take the fault that is of least use to others.
        repeats.sort_by_key(|repeat| repeat.under_way.end);
        let mut faults: Vec<(&Disturbance, usize)> =
            self.disturbances.iter().map(|fault| (fault, fault.in_flight)).collect();
        faults.sort_by_key(|(fault, _)| fault.during.end);

        for Repeat { number, under_way, .. } in repeats {
            let caught = |fault: &Disturbance| {
                fault.during.start <= under_way.end + ACKNOWLEDGEMENT && under_way.start <= fault.during.end + AFTERMATH
            };
            match faults.iter_mut().find(|(fault, room)| *room > 0 && caught(fault)) {
                Some((_, room)) => *room -= 1,
                None => audit.excess_repeats.push(format!(
                    "{} got {} again, after a request at {:.1?}",
                    destination.id(),
                    self.describe(*number),
                    under_way.end
                )),
            }
        }
    }

    pub(super) fn describe(&self, number: usize) -> String {
        let message = &self.messages[number];
        format!("message {number} (key {}, sent at {:.1?})", message.key, message.sent)
    }
}
