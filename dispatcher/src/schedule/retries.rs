//! When a retry is due, and when a message is given up.
//!
//! A rejected message waits in the retry queue, on the backoff step for its number of errors. All messages on a step
//! wait equally long, so they fall due in the order in which they arrived. Only each step's head is watched.

use std::time::Duration;

use waystation_crds::text::shorten;
use waystation_message::{AttemptLog, DeadReason, Envelope, Queue, Timestamp};
use waystation_queue::{BACKOFF_STEPS, Cursor, StoredMessage, backoff_step, retry_due_at};

use super::claimed::Claimed;
use super::context::Context;
use super::memory::Memory;
use super::message::{Message, Move, Source};
use super::poison::OfflineStreak;
use super::protocol::{Action, Attempt, Outcome, Rules};

/// A stored time that differs from NATS's by more than this was taken from a wrong clock.
const CLOCK_TOLERANCE: Duration = Duration::from_mins(1);

/// An attempt that ended in an error.
pub(super) struct Rejection {
    pub started: Timestamp,
    pub status: Option<u16>,
    pub excerpt: String,
    /// The answer says that no retry can succeed.
    pub is_final: bool,
}

impl Rejection {
    pub(super) fn new(started: Timestamp, attempt: &Attempt) -> Self {
        let is_final = attempt.outcome == Outcome::Final;
        Self {
            started,
            status: attempt.status,
            excerpt: shorten(&attempt.excerpt, AttemptLog::EXCERPT).into(),
            is_final,
        }
    }
}

pub(super) fn count_error(attempt_log: &mut AttemptLog, now: Timestamp) {
    if attempt_log.errors == 0 {
        attempt_log.first_error = now;
    }
    attempt_log.errors = attempt_log.errors.saturating_add(1);
    attempt_log.last_attempt = now;
}

/// Adds an error to a message's history, and returns the move that it now owes.
pub(super) fn record_rejection(message: &mut Message, rejection: Rejection, context: &Context) -> Move {
    let attempt_log = &mut message.notes.attempt_log;
    count_error(attempt_log, context.now);
    attempt_log.status = rejection.status;
    attempt_log.excerpt = rejection.excerpt;

    let is_out_of_time = rejection.started.since(attempt_log.first_error) >= context.rules.retries.error_giveup;
    let blocks_its_key = message.key.is_some() && context.rules.block_on_giveup;
    let gives_up = (is_out_of_time || rejection.is_final) && !blocks_its_key;
    let owed = if gives_up { Move::DeadLetter(DeadReason::GaveUp) } else { Move::ToRetry };
    message.notes.owed_move = Some(owed);
    message.notes.offline_streak = OfflineStreak::default();
    owed
}

/// Corrects the times of a rejected message that was stored by a pod with a wrong clock, as the first release could.
///
/// A message enters the retry queue just after its last attempt, and NATS knows when that was. A message that had to
/// wait for room looks like one from a clock that is behind. So a correction never brings a give-up forward.
pub(super) fn correct_clock(stored: &mut StoredMessage) {
    let Some(attempt_log) = stored.envelope.attempt_log.as_mut() else { return };
    if attempt_log.errors == 0 || stored.handle.queue() != Queue::Retry {
        return;
    }
    let stored_at = stored.handle.stored_at();
    let behind = stored_at.since(attempt_log.last_attempt);
    let ahead = attempt_log.last_attempt.since(stored_at);
    if behind.max(ahead) > CLOCK_TOLERANCE {
        attempt_log.last_attempt = stored_at;
        attempt_log.first_error = attempt_log.first_error + behind;
    }
    attempt_log.first_error = attempt_log.first_error.min(attempt_log.last_attempt);
}

/// Retries take at most one place for each handler, so that they cannot crowd out new messages.
pub(super) fn has_room_for_retry(claimed: &Claimed, memory: &Memory, rules: &Rules) -> bool {
    claimed.counts().of(Source::Retry) + memory.reads() < rules.handlers()
}

/// What a message's next attempt is timed from.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct LastError {
    at: Timestamp,
    /// How many errors the message has had.
    number: u32,
}

/// The first message on a step.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Head {
    last_error: LastError,
    /// The time from which its age counts. It has none once it has expired and has found no room among the dead letters.
    born: Option<Timestamp>,
}

impl From<&Envelope> for Head {
    fn from(envelope: &Envelope) -> Self {
        Self {
            last_error: envelope.attempt_log.as_ref().map(LastError::from).unwrap_or_default(),
            born: (envelope.dead_reason() != DeadReason::Expired).then(|| envelope.age_counts_from()),
        }
    }
}

impl From<&AttemptLog> for LastError {
    fn from(attempt_log: &AttemptLog) -> Self {
        Self { at: attempt_log.last_attempt, number: attempt_log.errors }
    }
}

/// What a read of a step has found, and what became of it.
pub(super) enum StepHead {
    Empty,
    /// The head is not due yet.
    NotDue(Head),
    /// The head cannot be taken before this time, because its key is in the middle of a move.
    BusyUntil(Timestamp),
    /// The message at this cursor is dealt with, so the next one is the head.
    Passed(Cursor),
}

/// Watches the backoff steps.
pub(super) struct Retries {
    steps: [BackoffStep; BACKOFF_STEPS],
    /// The step at which the next round of reads starts, so that no step starves another.
    first_to_read: usize,
    /// Every retry that was last attempted before this time is due.
    due_before: Timestamp,
}

#[derive(Default)]
struct BackoffStep {
    /// Everything before this cursor is in hand or gone.
    cursor: Cursor,
    next_read: NextRead,
    /// The head as it was last seen waiting. It stays while the step is read again, so that status does not flicker.
    last_seen: Option<LastError>,
    read: Option<ReadUnderWay>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum NextRead {
    /// The step is empty.
    #[default]
    Never,
    /// The head is unknown, and is read at this time.
    At(Timestamp),
    /// The head is known, and is read when it is due.
    WhenDue(Head),
}

impl NextRead {
    const NOW: Self = Self::At(Timestamp(0));
}

/// What has happened since a read began, which may make its answer stale.
#[derive(Clone, Copy, Default)]
struct ReadUnderWay {
    message_added: bool,
    rewound: bool,
}

impl Retries {
    pub(super) fn new(due_before: Timestamp) -> Self {
        Self { steps: Default::default(), first_to_read: 0, due_before }
    }

    /// When a rejected message is next tried. It follows the rules now in force, so an edit applies to those that wait.
    pub(super) fn due_at(&self, last_error: LastError, rules: &Rules) -> Timestamp {
        retry_due_at(last_error.at, rules.retries.delay_after(last_error.number), self.due_before)
    }

    /// When a step's head is taken in hand: to be tried, or sooner if it expires.
    pub(super) fn turn_at(&self, head: Head, rules: &Rules) -> Timestamp {
        let due_at = self.due_at(head.last_error, rules);
        head.born.and_then(|born| rules.expiry(born)).map_or(due_at, |expiry| expiry.min(due_at))
    }

    /// When the earliest message that was seen waiting is due.
    pub(super) fn next_due(&self, rules: &Rules) -> Option<Timestamp> {
        self.steps.iter().filter_map(|step| step.last_seen).map(|head| self.due_at(head, rules)).min()
    }

    /// Every retry that was last attempted before this time is due.
    pub(super) fn due_before(&self) -> Timestamp {
        self.due_before
    }

    /// Makes every waiting retry due.
    pub(super) fn retry_now(&mut self, now: Timestamp) {
        self.due_before = now;
    }

    /// A message with this many errors has been added to its step.
    pub(super) fn mark_nonempty(&mut self, errors: u32) {
        let step = &mut self.steps[backoff_step(errors)];
        if let Some(read) = &mut step.read {
            read.message_added = true;
        }
        if step.next_read == NextRead::Never {
            step.next_read = NextRead::NOW;
        }
    }

    /// Goes back to the start of every step, and reads those that are in use or whose head may have been removed.
    pub(super) fn rewind(&mut self, steps_in_use: [bool; BACKOFF_STEPS]) {
        for (step, is_in_use) in self.steps.iter_mut().zip(steps_in_use) {
            step.cursor = Cursor::START;
            if let Some(read) = &mut step.read {
                read.rewound = true;
            }
            if is_in_use || matches!(step.next_read, NextRead::WhenDue(_)) {
                step.next_read = NextRead::NOW;
            }
        }
    }

    /// Reads every step again from its start.
    pub(super) fn rewind_all(&mut self) {
        self.rewind([true; BACKOFF_STEPS]);
    }

    /// Asks for the head of each step that is due or unknown.
    pub(super) fn start_reads(&mut self, claimed: &mut Claimed, memory: &mut Memory, context: &mut Context) {
        let first = self.first_to_read;
        for offset in 0..BACKOFF_STEPS {
            let index = (first + offset) % BACKOFF_STEPS;
            let step = &self.steps[index];
            let read_at = match step.next_read {
                _ if step.read.is_some() => continue,
                NextRead::Never => continue,
                NextRead::At(at) => at,
                NextRead::WhenDue(head) => self.turn_at(head, &context.rules),
            };
            if read_at > context.now {
                context.wake_at(read_at);
                continue;
            }
            let read = Action::ReadStep { step: index, from: step.cursor };
            if has_room_for_retry(claimed, memory, &context.rules) && memory.try_read(read, claimed, context) {
                self.steps[index].read = Some(ReadUnderWay::default());
                self.first_to_read = index + 1;
            }
        }
    }

    /// A read of a step has been answered.
    pub(super) fn read_ended(&mut self, index: usize, head: StepHead) {
        let step = &mut self.steps[index];
        let read = step.read.take().unwrap_or_default();
        if read.rewound {
            step.next_read = NextRead::NOW;
            return;
        }
        match head {
            StepHead::Empty if read.message_added => step.next_read = NextRead::NOW,
            StepHead::Empty => {
                step.next_read = NextRead::Never;
                step.last_seen = None;
            }
            StepHead::NotDue(head) => {
                step.next_read = NextRead::WhenDue(head);
                step.last_seen = Some(head.last_error);
            }
            StepHead::BusyUntil(at) => step.next_read = NextRead::At(at),
            StepHead::Passed(cursor) => {
                step.next_read = NextRead::NOW;
                step.cursor = cursor.after();
            }
        }
    }
}
