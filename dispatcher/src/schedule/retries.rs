//! Finding the retries that are due. On each backoff step arrival order is due order, so only its head is watched.

use std::time::Duration;

use waystation_queue::{Queue, Record, RetrySubject, Timestamp};

use super::claimed::Slot;
use super::ordering::Turn;
use super::{Action, Schedule};

/// How soon a head is read again when its key is in the middle of a move.
const KEY_BUSY_RETRY: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Steps {
    steps: [Step; RetrySubject::STEPS],
    /// Where the next round of reads starts, so that no step starves another.
    turn: usize,
}

#[derive(Default)]
struct Step {
    /// Everything before this sequence is held or gone.
    cursor: u64,
    head: Head,
    reading: bool,
    /// A message was added, or the cursor was moved, while a read was under way.
    stirred: bool,
    rewound: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Head {
    #[default]
    Empty,
    /// To be read, but not before this time.
    Unknown(Timestamp),
    Waiting {
        last_attempt: Timestamp,
        errors: u32,
    },
}

impl Steps {
    /// A message has been added to a step.
    pub(super) fn mark_nonempty(&mut self, step: usize) {
        let step = &mut self.steps[step];
        step.stirred = true;
        if step.head == Head::Empty {
            step.head = Head::Unknown(Timestamp(0));
        }
    }

    /// Reads the marked steps again from their start.
    pub(super) fn rewind(&mut self, marked: [bool; RetrySubject::STEPS]) {
        for (step, is_marked) in self.steps.iter_mut().zip(marked) {
            (step.cursor, step.rewound) = (0, step.reading);
            if is_marked {
                (step.head, step.stirred) = (Head::Unknown(Timestamp(0)), true);
            }
        }
    }
}

impl Schedule {
    /// Retries take at most one place for each handler, so that they cannot crowd out new messages.
    pub(super) fn has_room_for_retry(&self) -> bool {
        self.held.table.counts().of(Slot::Retry) + self.held.reads < self.rules.tuning.handlers as usize
    }

    pub(super) fn start_step_reads(&mut self) {
        for n in (0..RetrySubject::STEPS).map({
            let turn = self.held.steps.turn;
            move |n| (n + turn) % RetrySubject::STEPS
        }) {
            let step = &self.held.steps.steps[n];
            let at = match step.head {
                _ if step.reading => continue,
                Head::Empty => continue,
                Head::Unknown(at) => at,
                Head::Waiting { last_attempt, errors } => self.due_at(last_attempt, errors),
            };
            if at > self.now {
                self.wake(at);
            } else if self.has_room_for_retry() && self.start_read(Action::Read(n, step.cursor)) {
                let step = &mut self.held.steps.steps[n];
                (step.reading, step.stirred, step.rewound) = (true, false, false);
                self.held.steps.turn = n + 1;
            }
        }
    }

    pub(super) fn step_read(&mut self, n: usize, record: Option<Record>) {
        self.held.reads -= 1;
        let next = Head::Unknown(Timestamp(0));
        let (head, passed) = match record {
            None => (if self.held.steps.steps[n].stirred { next } else { Head::Empty }, None),
            Some(record) => {
                let passed = Some(record.position.sequence);
                let (last_attempt, errors) =
                    record.envelope.history.as_ref().map_or_else(Default::default, |h| (h.last_attempt, h.errors));
                if self.knows(Queue::Retry, &record) {
                    (next, passed)
                } else if self.due_at(last_attempt, errors) > self.now {
                    (Head::Waiting { last_attempt, errors }, None)
                } else {
                    match record.envelope.key.map_or(Turn::Now, |key| self.turn_of_rejected(key)) {
                        Turn::Now => {
                            self.take_up(record);
                            (next, passed)
                        }
                        Turn::Soon => (Head::Unknown(self.now + KEY_BUSY_RETRY), None),
                        Turn::Elsewhere => (next, passed),
                    }
                }
            }
        };
        let step = &mut self.held.steps.steps[n];
        step.reading = false;
        if step.rewound {
            step.head = next;
        } else {
            (step.head, step.cursor) = (head, passed.map_or(step.cursor, |sequence| sequence + 1));
        }
    }
}
