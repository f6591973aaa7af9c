//! Which message is sent next, and what follows its result.

use std::collections::VecDeque;
use std::time::Duration;

use waystation_queue::metrics::Dropped;
use waystation_queue::{DeadReason, Timestamp};

use super::circuit::blip_delay;
use super::claimed::{Item, Move, Slot, Stage, Table};
use super::{Action, Attempt, Id, Outcome, Rules, Schedule};

/// How late a start may be without slowing the ones after it. Timers are not exact.
const PACE_SLACK: Duration = Duration::from_millis(4);

/// The time between starts that the rate limit asks for.
pub(super) fn pace(rules: &Rules) -> Duration {
    rules.rate_limit.map_or(Duration::ZERO, |rate| Duration::from_micros((1e6 / rate).ceil() as u64))
}

/// The first item of a list that is still ready.
fn first_ready(list: &mut VecDeque<Id>, table: &Table) -> Option<Id> {
    while list.front().is_some_and(|&id| table.stage(id) != Some(Stage::Ready)) {
        list.pop_front();
    }
    list.front().copied()
}

impl Schedule {
    /// A copy that was queued as non-durable is kept like any other once its destination is durable.
    pub(super) fn is_once(&self, item: &Item) -> bool {
        item.slot() == Slot::Once && !self.rules.durable
    }

    pub(super) fn make_ready(&mut self, id: Id, at_front: bool) {
        let Some(item) = self.held.table.get(id) else { return };
        let list = match item.notes.strikes.count {
            _ if self.is_once(item) => &mut self.held.once,
            0 => &mut self.held.untried,
            _ => &mut self.held.tried,
        };
        if at_front {
            list.push_front(id)
        } else {
            list.push_back(id)
        }
        self.held.table.set_stage(id, Stage::Ready);
        self.held.table.update(id, |item| item.stuck = false);
    }

    /// Takes an item that is about to start off its list, where it is nearly always first.
    fn unlist(&mut self, id: Id) {
        let mut lists = [&mut self.held.untried, &mut self.held.tried, &mut self.held.once];
        if !lists.iter_mut().any(|list| list.pop_front_if(|first| *first == id).is_some()) {
            lists.into_iter().for_each(|list| list.retain(|&other| other != id));
        }
    }

    pub(super) fn has_untried(&mut self) -> bool {
        first_ready(&mut self.held.untried, &self.held.table).is_some()
    }

    /// The next durable message, if the destination's health lets one go.
    fn next_durable(&mut self) -> Option<Id> {
        let held = &mut self.held;
        let (untried, tried) = (first_ready(&mut held.untried, &held.table), first_ready(&mut held.tried, &held.table));
        // A trial says most about the destination if its message has not failed before.
        let id = if self.health.is_doubted() { untried.or(tried) } else { tried.or(untried) }?;
        let (counts, handlers) = (held.table.counts(), self.rules.tuning.handlers as usize);
        let most = if self.rules.durable { handlers } else { handlers.div_ceil(2) }.min(self.health.ramp());
        let opens_at = self.health.opens_at(&self.rules);
        if opens_at > self.now {
            self.wake(opens_at);
            return None;
        }
        let under_way = if self.rules.durable { counts.attempts } else { counts.attempts - counts.once_attempts };
        let on_trial = self.health.is_probing() || (self.health.is_doubted() && counts.loading > 0);
        let longest_rested = || {
            let ready = self.held.table.iter().filter(|(_, item)| item.stage() == Stage::Ready && !self.is_once(item));
            ready.min_by_key(|(_, item)| item.notes.strikes.last).map_or(id, |(id, _)| id)
        };
        (under_way < most && !on_trial)
            .then(|| if self.health.is_offline() && untried.is_none() { longest_rested() } else { id })
    }

    pub(super) fn start_attempts(&mut self, mut most: usize) {
        if self.rules.durable {
            let promoted = std::mem::take(&mut self.held.once);
            self.held.untried.extend(promoted);
        }
        while most > 0 && self.held.table.counts().attempts < self.rules.tuning.handlers as usize {
            let Some(id) = first_ready(&mut self.held.once, &self.held.table).or_else(|| self.next_durable()) else {
                return;
            };
            let is_paced = self.rules.rate_limit.is_some();
            if is_paced && self.paced_until > self.now {
                return self.wake(self.paced_until);
            }
            if self.held.table.get(id).is_some_and(|item| item.envelope().is_some()) {
                self.start_attempt(id);
                most -= 1;
            } else if (is_paced && self.held.table.counts().loading > 0) || !self.start_reload(id, None) {
                return;
            }
            self.unlist(id);
        }
    }

    fn start_attempt(&mut self, id: Id) {
        let Some((item, envelope)) = self.held.table.get(id).and_then(|item| Some((item, item.envelope()?.clone())))
        else {
            return;
        };
        let (is_once, attempt) = (self.is_once(item), item.notes.history.attempts.saturating_add(1));
        if !is_once && item.notes.strikes.count == 0 {
            self.witnesses.started();
        }
        let probe = !is_once && self.health.started(self.now);
        let on_time = Timestamp(self.now.0.saturating_sub(PACE_SLACK.as_micros() as u64));
        self.paced_until = if self.paced_until < on_time { self.now } else { self.paced_until } + pace(&self.rules);
        self.held.table.update(id, |item| item.notes.history.attempts = attempt);
        self.held.table.set_stage(id, Stage::Sending { started: self.now, probe });
        self.held.actions.push(Action::Send(id, envelope, attempt));

        self.held.attempts_since_refresh += 1;
        let rate = self.rules.tuning.memory_queue_refresh_rate;
        if self.held.attempts_since_refresh >= rate {
            self.held.attempts_since_refresh = 0;
            if rate > 0 {
                self.held.table.unload_all();
            }
        }
    }

    pub(super) fn abandon_attempts(&mut self) {
        let sending = self.held.table.iter().filter(|(_, item)| matches!(item.stage(), Stage::Sending { .. }));
        sending.map(|(id, _)| id).collect::<Vec<_>>().into_iter().for_each(|id| self.make_ready(id, true));
        self.witnesses.abandoned();
    }

    pub(super) fn attempted(&mut self, id: Id, attempt: Attempt) {
        let Some(item) = self.held.table.get(id) else { return };
        let Stage::Sending { started, probe } = item.stage() else { return };
        let (is_once, mut strikes) = (self.is_once(item), item.notes.strikes);
        if probe {
            self.health.probe_ended();
        }
        if !is_once && strikes.count == 0 {
            self.witnesses.ended(attempt.outcome != Outcome::Offline);
        }
        let outcome = match attempt.outcome {
            // With Retry-After the destination has said that the trouble is its own.
            Outcome::Offline if !is_once && self.witnesses.strike(&mut strikes) && attempt.retry_after.is_none() => {
                Outcome::Error
            }
            outcome => outcome,
        };
        if outcome != Outcome::Offline && !is_once {
            self.health.answered();
        }
        match outcome {
            Outcome::Success => return self.plan_move(id, Move::Remove(None)),
            _ if is_once => self.plan_move(id, Move::Remove(Some(Dropped::NotDurable))),
            Outcome::Error => self.rejected(id, started, &attempt),
            Outcome::Offline => {
                strikes.last = self.now;
                let was_offline = self.health.is_offline();
                self.health.unanswered(attempt.retry_after, &self.rules, self.now);
                self.held.table.update(id, |item| item.notes.strikes = strikes);
                if self.health.is_offline() {
                    self.make_ready(id, false);
                    if was_offline { self.held.table.set_body(id, None) } else { self.held.table.unload_all() }
                } else {
                    self.wait(id, self.now + blip_delay(strikes.count, &self.rules));
                }
                self.dismiss_if_spare(id);
            }
        }
        self.last_failure = Some((self.now, Attempt { outcome, ..attempt }));
    }

    fn rejected(&mut self, id: Id, started: Timestamp, attempt: &Attempt) {
        let (now, rules) = (self.now, &self.rules);
        let next = self.held.table.update(id, |item| {
            let history = &mut item.notes.history;
            if history.errors == 0 {
                history.first_error = now;
            }
            history.errors = history.errors.saturating_add(1);
            history.last_attempt = now;
            (history.status, history.excerpt) = (attempt.status, attempt.excerpt.clone());
            let is_time = started.since(history.first_error) >= rules.retries.error_giveup;
            let blocks = item.key.is_some() && rules.block_on_giveup;
            let next = if is_time && !blocks { Move::DeadLetter(DeadReason::GaveUp) } else { Move::ToRetry };
            (item.notes.owed, item.notes.strikes) = (Some(next), Default::default());
            next
        });
        match next {
            // It was under way when retries were made due, and has not had its turn since.
            Some(Move::ToRetry) if started < self.hurried && !self.held.closing => self.make_ready(id, false),
            Some(next) => self.plan_move(id, next),
            None => {}
        }
    }
}
