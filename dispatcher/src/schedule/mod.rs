//! Every decision of one worker, with no I/O and no clock. It is given [`Event`]s and the time, and returns
//! [`Action`]s.
//!
//! | Part | Decides |
//! |---|---|
//! | `intake` | what to claim from the queue, and what fits in memory |
//! | `attempts` | what to send, and what follows a result |
//! | `moves` | what goes to the retry queue or the dead letters, and what happens when they are full |
//! | `steps` | which retries are due |
//! | `keys` | which of a key's messages is next |
//! | `scout` | what to probe with when all the claimed messages have failed |
//! | `health` | whether the destination is offline |

mod attempts;
mod circuit;
mod claimed;
mod moves;
mod ordering;
mod prefetch;
mod probe_lookahead;
mod protocol;
mod retries;
#[cfg(test)]
mod simulation;

use std::collections::{BTreeSet, HashMap, VecDeque};

use waystation_crds::resource::LastFailure;
use waystation_queue::{Position, Queue, Report, Timestamp};

pub(crate) use protocol::*;

use crate::budget::Account;
use crate::recent::Recent;
use circuit::{Health, PoisonDetector};
use claimed::{Move, Notes, Slot, Stage, Table};

pub(crate) struct Schedule {
    rules: Rules,
    now: Timestamp,
    account: Account,
    health: Health,
    witnesses: PoisonDetector,
    recent: Recent,
    /// Retries last attempted before this are due.
    hurried: Timestamp,
    /// The earliest start that the rate limit allows.
    paced_until: Timestamp,
    last_failure: Option<(Timestamp, Attempt)>,
    /// The notes on the messages that were held before the last rebuild.
    remembered: HashMap<(Queue, Position), Notes>,
    inherited_failure: Option<LastFailure>,
    held: Held,
}

/// All that a rebuild throws away.
#[derive(Default)]
struct Held {
    table: Table,
    /// These lists may name an item that has moved on. Its stage is the truth.
    untried: VecDeque<Id>,
    tried: VecDeque<Id>,
    once: VecDeque<Id>,
    to_move: VecDeque<Id>,
    timers: BTreeSet<(Timestamp, Id)>,
    intake: prefetch::Intake,
    steps: retries::Steps,
    keys: ordering::Keys,
    scout: probe_lookahead::Scout,
    /// Reads under way whose size is not known yet.
    reads: usize,
    attempts_since_refresh: u32,
    dead_letters_full: bool,
    closing: bool,
    actions: Vec<Action>,
    cancellations: Vec<((Queue, Position), Cancellation)>,
    wake_at: Option<Timestamp>,
}

impl Schedule {
    /// Carries on from the last owner's `report`.
    pub(crate) fn new(rules: Rules, report: Report, account: Account, now: Timestamp) -> Self {
        let mut schedule = Self {
            health: Health::restore(&report, &rules, now),
            witnesses: PoisonDetector::default(),
            recent: Recent::default(),
            hurried: report.hurried.min(now),
            // The last owner may have sent something a moment ago.
            paced_until: now + attempts::pace(&rules).min(std::time::Duration::from_secs(1)),
            last_failure: None,
            remembered: HashMap::new(),
            inherited_failure: report.last_failure,
            held: Held::default(),
            rules,
            now,
            account,
        };
        if schedule.rules.retargeted != report.retargeted {
            schedule.hurried = schedule.hurried.max(schedule.rules.retargeted.min(now));
            schedule.health.retry_now();
        }
        schedule
    }

    pub(crate) fn rules(&self) -> &Rules {
        &self.rules
    }

    /// Returns true if the requests under way must be dropped: they go to an address that has been failing, and
    /// has just been replaced.
    #[must_use]
    pub(crate) fn configure(&mut self, rules: Rules, now: Timestamp) -> bool {
        let old = std::mem::replace(&mut self.rules, rules);
        self.now = now;
        self.held.intake.has_once |= !old.durable;
        self.paced_until = self.paced_until.min(now + attempts::pace(&self.rules));
        if self.rules.halted {
            self.held.table.unload_all();
        }
        while self.held.table.counts().bodies > self.rules.tuning.max_queue_size as usize
            && self.held.table.unload_one()
        {}
        let retargeted = old.retargeted != self.rules.retargeted;
        let abandon = retargeted && self.health.is_doubted();
        if abandon {
            self.abandon_attempts();
        }
        if retargeted {
            self.retry_now(now);
        }
        abandon
    }

    /// Probes now, and makes every waiting retry due.
    pub(crate) fn retry_now(&mut self, now: Timestamp) {
        (self.now, self.hurried) = (now, now);
        self.health.retry_now();
        self.fire_timers(Timestamp(u64::MAX));
    }

    pub(crate) fn handle(&mut self, event: Event, now: Timestamp) {
        self.now = now;
        match event {
            Event::Attempted(id, attempt) => self.attempted(id, attempt),
            Event::Fed(lane, record) => self.fed(lane, record),
            Event::Pulled(lane, too_large) => self.held.intake.ended(lane, too_large),
            Event::Reloaded(id, record) => self.reloaded(id, record),
            Event::Read(step, record) => self.step_read(step, record),
            Event::Looked(key, record) => self.looked(key, record),
            Event::Scouted(record) => self.scouted(record),
            Event::Settled(id, settled) => self.settled(id, settled),
            Event::Scanned(retry_subjects, once) => {
                self.held.intake.has_once |= once;
                self.held.dead_letters_full &=
                    retry_subjects.steps.contains(&true) || self.held.table.counts().stuck > 0;
                self.held.steps.rewind(retry_subjects.steps);
                self.learn_keys(&retry_subjects);
            }
        }
    }

    /// Adds what should be done now to `actions`, with at most `most_attempts` requests, and says when to ask again.
    pub(crate) fn poll(
        &mut self,
        now: Timestamp,
        most_attempts: usize,
        actions: &mut Vec<Action>,
    ) -> Option<Timestamp> {
        (self.now, self.held.wake_at) = (now, None);
        let was_offline = self.health.is_offline();
        if let Some(at) = self.health.tick(&self.rules, now) {
            self.wake(at);
        }
        if self.health.is_offline() && !was_offline {
            self.held.table.unload_all();
        }
        self.fire_timers(now);
        let working = !self.held.closing && !self.rules.halted;
        if working {
            self.start_attempts(most_attempts);
            self.start_looks();
        }
        self.start_moves();
        if working {
            self.start_step_reads();
            self.start_scouting();
            self.start_pulls();
        }
        if let Some(&(at, _)) = self.held.timers.first() {
            self.wake(at);
        }
        self.account.hold(self.bytes_held());
        actions.append(&mut self.held.actions);
        self.held.wake_at
    }

    /// Starts nothing more. What is under way goes on until [`Self::is_quiet`].
    pub(crate) fn close(&mut self) {
        self.held.closing = true;
    }

    pub(crate) fn is_quiet(&self) -> bool {
        self.held.table.counts().attempts + self.held.table.counts().moving == 0
    }

    /// Whether there is work that only an answer from NATS holds up.
    pub(crate) fn awaits_storage(&self) -> bool {
        let counts = self.held.table.counts();
        counts.loading + counts.moving + self.held.reads > 0
    }

    /// Whether a message in the queue would have been claimed by now.
    pub(crate) fn is_hungry(&self) -> bool {
        let counts = self.held.table.counts();
        !self.rules.halted && !self.health.is_offline() && counts.of(Slot::Durable) + counts.of(Slot::Once) == 0
    }

    /// Lets go of every message and forgets every action, as a new owner would. No event for those may follow.
    pub(crate) fn reset(&mut self) {
        let held = std::mem::take(&mut self.held);
        let noted = held.table.iter().filter(|(_, item)| item.notes.strikes.count > 0 || item.notes.owed.is_some());
        if self.remembered.len() > self.rules.tuning.window() {
            self.remembered.clear();
        }
        self.remembered.extend(noted.map(|(_, item)| ((item.queue, item.position), item.notes.clone())));
        self.health.probe_ended();
        self.witnesses.abandoned();
        self.account.hold(0);
    }

    pub(crate) fn is_online(&self) -> bool {
        !(self.rules.durable && self.health.is_offline())
    }

    pub(crate) fn blocked_keys(&self) -> usize {
        self.held.keys.blocked()
    }

    pub(crate) fn report(&self) -> Report {
        let blocked = match (self.held.dead_letters_full, self.held.table.counts().stuck) {
            (true, _) => Some("there is no room for dead letters: replay or purge them, or raise storage.deadLetters"),
            (_, 1..) => Some("the retry queue is full: raise storage.retry, or purge it"),
            _ => None,
        };
        let last_failure = self.last_failure.as_ref().map(|(time, attempt)| LastFailure {
            time: time.to_string(),
            result: attempt.outcome.label().into(),
            status: attempt.status.map(i32::from),
            message: attempt.excerpt.clone(),
        });
        let mut report = Report {
            hurried: self.hurried,
            retargeted: self.rules.retargeted,
            blocked: blocked.map(String::from),
            blocked_keys: self.blocked_keys() as u64,
            last_failure: last_failure.or_else(|| self.inherited_failure.clone()),
            ..Report::default()
        };
        self.health.describe(&self.rules, &mut report);
        report
    }

    fn wake(&mut self, at: Timestamp) {
        self.held.wake_at = Some(self.held.wake_at.map_or(at, |earlier| earlier.min(at)));
    }

    fn wait(&mut self, id: Id, until: Timestamp) {
        self.held.table.set_stage(id, Stage::Waiting(until));
        self.held.timers.insert((until, id));
    }

    fn fire_timers(&mut self, up_to: Timestamp) {
        while let Some(&(at, id)) = self.held.timers.first().filter(|(at, _)| *at <= up_to) {
            self.held.timers.pop_first();
            if self.held.table.stage(id) == Some(Stage::Waiting(at)) {
                self.release(id);
            }
        }
    }

    /// It is this message's turn: sends it on to an attempt, or to the move that comes first.
    fn release(&mut self, id: Id) {
        let Some(item) = self.held.table.get(id) else { return };
        let history = &item.notes.history;
        let first = match item.notes.owed {
            _ if history.dead_reason == waystation_queue::DeadReason::Unreadable => {
                Some(Move::DeadLetter(history.dead_reason))
            }
            _ if item.queue == Queue::Queue && item.key.is_some_and(|key| self.held.keys.is_blocked(key)) => {
                Some(Move::Park)
            }
            Some(owed) if self.due_at(history.last_attempt, history.errors) > self.now => Some(owed),
            _ => None,
        };
        match first {
            Some(first) => self.plan_move(id, first),
            None => self.make_ready(id, false),
        }
    }

    /// When a rejected message is next tried, by the values now in force.
    fn due_at(&self, last_attempt: Timestamp, errors: u32) -> Timestamp {
        if last_attempt < self.hurried { Timestamp(0) } else { last_attempt + self.rules.retries.delay_after(errors) }
    }
}
