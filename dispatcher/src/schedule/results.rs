//! What the end of a request means for its messages, and for the destination.

use std::time::Duration;

use http::StatusCode;
use waystation_cluster::Withheld;
use waystation_message::{AttemptLog, DeadReason, Timestamp};
use waystation_telemetry::metrics::Dropped;

use super::attempts::Attempts;
use super::circuit::blip_delay;
use super::claimed::{Claimed, Place};
use super::context::Context;
use super::memory::Memory;
use super::message::{Move, Seat, Stage};
use super::poison::OfflineStreak;
use super::protocol::{Attempt, Fate, Id, Outcome};
use super::retries::Rejection;
use super::summary::FailedAttempt;

/// What a result means for its message.
pub(super) enum Verdict {
    /// It is done with, and must leave its queue in this way.
    Finished(Move),
    /// It has had an error.
    Rejected(Rejection),
    /// It has had an offline result, and already waits for its next attempt.
    Unanswered,
}

/// What one message's result says about its request.
#[derive(Clone, Copy, PartialEq)]
enum Voice {
    /// The request had no other message, so this one may be the cause of an offline result.
    Only,
    /// It stands for the request.
    Speaker,
    /// Nothing, since another has spoken.
    Silent,
}

impl Attempts {
    /// The filter has not matched a message that was to be sent, so it has made no request.
    pub(super) fn withheld(
        &mut self,
        id: Id,
        why: Withheld,
        claimed: &mut Claimed,
        context: &Context,
    ) -> Option<Verdict> {
        self.withdraw(id, claimed, context)?;
        let Withheld::Undecided(cause) = why else { return Some(Verdict::Finished(Move::Drop(Dropped::Unmatched))) };
        claimed.update(id, |message| message.notes.attempt_log = AttemptLog::of_filter_failure(cause));
        Some(Verdict::Finished(Move::DeadLetter(DeadReason::FilterFailed)))
    }

    /// A message has started and made no request. The circuit learns nothing from it, and its turn as a probe or under
    /// the rate limit is given back. Returns when it started, or nothing if it was not being sent.
    fn withdraw(&mut self, id: Id, claimed: &Claimed, context: &Context) -> Option<Timestamp> {
        let started = self.forget_result(id, claimed, context)?;
        if matches!(claimed.stage(id), Some(Stage::Sending { seat: Seat::Alone, .. })) {
            self.give_turn_back(id);
        }
        Some(started)
    }

    fn give_turn_back(&mut self, id: Id) {
        self.circuit.withdrawn(id);
        self.pacing.withdrawn(id);
        self.throttled_pacing.withdrawn(id);
    }

    /// No request could be made of a message.
    fn unsent(&mut self, id: Id, attempt: Attempt, claimed: &Claimed, context: &Context) -> Option<Verdict> {
        let started = self.withdraw(id, claimed, context)?;
        self.recent.record(attempt.outcome, context.now);
        let verdict = if claimed.get(id)?.gets_one_attempt(&context.rules) {
            Verdict::Finished(Move::Drop(Dropped::NotDurable))
        } else {
            Verdict::Rejected(Rejection::new(started, &attempt))
        };
        // While the destination is offline, status must go on saying why.
        if !self.circuit.is_doubted() {
            self.last_failure = Some(FailedAttempt { at: context.now, attempt });
        }
        Some(verdict)
    }

    /// A request for one message has ended. Returns nothing if its message was not being sent.
    pub(super) fn ended(
        &mut self,
        id: Id,
        attempt: Attempt,
        claimed: &mut Claimed,
        context: &Context,
    ) -> Option<Verdict> {
        self.take_result(id, attempt, Voice::Only, claimed, context)
    }

    /// A batch has ended. The circuit and the throttle hear of it once, as of any request.
    pub(super) fn batch_ended(
        &mut self,
        mut fates: Vec<(Id, Fate)>,
        claimed: &mut Claimed,
        memory: &mut Memory,
        context: &Context,
    ) -> Vec<(Id, Verdict)> {
        let Some(&(first, _)) = fates.first() else { return Vec::new() };
        let Some(Stage::Sending { started, .. }) = claimed.stage(first) else { return Vec::new() };
        self.batches.ended(&fates, claimed, memory);
        let sent = fates.iter().filter(|(_, fate)| fate.outcome().is_some()).count();
        let answered =
            fates.iter().position(|(_, fate)| fate.outcome().is_some_and(|outcome| outcome != Outcome::Offline));
        let speaker = answered.or_else(|| fates.iter().position(|(_, fate)| fate.outcome().is_some()));
        let is_partly_refused = answered.is_some()
            && fates.iter().any(|(_, fate)| matches!(fate, Fate::Attempted(attempt) if is_throttled(attempt)));
        if sent == 0 {
            self.give_turn_back(first);
        } else if is_partly_refused {
            self.throttle.refused(started, Duration::ZERO, context.now);
        }

        let mut verdicts = Vec::new();
        if let Some(position) = speaker {
            if let Fate::Suspected(_) = fates[position].1 {
                self.circuit.answered();
                self.throttle.taken(started, context.now);
            } else {
                let (id, fate) = fates.remove(position);
                let voice = if sent == 1 { Voice::Only } else { Voice::Speaker };
                verdicts.extend(self.take_fate(id, fate, voice, claimed, context));
            }
        }
        // Those that are put back go to the front of their list, so the last goes first.
        for (id, fate) in fates.into_iter().rev() {
            verdicts.extend(self.take_fate(id, fate, Voice::Silent, claimed, context));
        }
        verdicts.sort_unstable_by_key(|(id, _)| *id);
        verdicts
    }

    fn take_fate(
        &mut self,
        id: Id,
        fate: Fate,
        voice: Voice,
        claimed: &mut Claimed,
        context: &Context,
    ) -> Option<(Id, Verdict)> {
        let verdict = match fate {
            Fate::Attempted(attempt) => self.take_result(id, attempt, voice, claimed, context),
            Fate::Withheld(why) => self.withheld(id, why, claimed, context),
            Fate::Suspected(_) | Fate::PutBack => {
                self.forget_result(id, claimed, context)?;
                claimed.update(id, |message| message.notes.attempt_log.attempts -= 1);
                claimed.put_back(id, &context.rules);
                None
            }
        };
        Some((id, verdict?))
    }

    fn take_result(
        &mut self,
        id: Id,
        mut attempt: Attempt,
        voice: Voice,
        claimed: &mut Claimed,
        context: &Context,
    ) -> Option<Verdict> {
        claimed.update(id, |message| {
            message.notes.has_matched = true;
            message.notes.attempt_log.dead_reason = DeadReason::Waiting;
        });
        if attempt.outcome == Outcome::Unsent {
            return self.unsent(id, attempt, claimed, context);
        }
        let message = claimed.get(id)?;
        let Stage::Sending { started, is_probe, seat } = message.stage else { return None };
        let is_durable = !message.gets_one_attempt(&context.rules);
        let mut streak = message.notes.offline_streak;
        if is_probe {
            self.circuit.probe_ended();
        }
        if is_durable {
            attempt.outcome = self.judge(&attempt, &mut streak, voice, context.now);
            if attempt.outcome != Outcome::Offline && voice != Voice::Silent {
                self.circuit.answered();
                self.throttle.taken(started, context.now);
            }
        }
        self.recent.record(attempt.outcome, context.now);
        let verdict = match attempt.outcome {
            Outcome::Success if seat == Seat::Behind => {
                claimed.set_stage(id, Stage::Delivered);
                claimed.unload(id);
                return None;
            }
            Outcome::Success => return Some(Verdict::Finished(Move::Remove)),
            _ if seat == Seat::Behind => {
                claimed.update(id, |message| message.notes.offline_streak = streak);
                claimed.put_back(id, &context.rules);
                return None;
            }
            _ if !is_durable => Verdict::Finished(Move::Drop(Dropped::NotDurable)),
            Outcome::Error | Outcome::Final | Outcome::Unsent => Verdict::Rejected(Rejection::new(started, &attempt)),
            Outcome::Offline => {
                claimed.update(id, |message| message.notes.offline_streak = streak);
                if voice != Voice::Silent {
                    self.request_unanswered(started, &attempt, claimed, context);
                }
                self.wait_for_next_attempt(id, &attempt, streak, claimed, context);
                Verdict::Unanswered
            }
        };
        self.last_failure = Some(FailedAttempt { at: context.now, attempt });
        Some(verdict)
    }

    /// What a durable message's result counts as. An offline result is an error if the message is at fault.
    fn judge(&mut self, attempt: &Attempt, streak: &mut OfflineStreak, voice: Voice, now: Timestamp) -> Outcome {
        if streak.count == 0 {
            self.poison.first_attempt_ended(attempt.outcome);
        }
        if attempt.outcome != Outcome::Offline {
            return attempt.outcome;
        }
        self.poison.extend(streak, now);
        // With Retry-After the destination has said that the trouble is its own.
        let may_be_at_fault = attempt.retry_after.is_none() && voice == Voice::Only;
        if may_be_at_fault && self.poison.blames(streak) { Outcome::Error } else { Outcome::Offline }
    }

    fn request_unanswered(&mut self, started: Timestamp, attempt: &Attempt, claimed: &mut Claimed, context: &Context) {
        let was_offline = self.circuit.is_offline();
        self.circuit.unanswered(attempt.retry_after, &context.rules, context.now);
        if self.circuit.is_offline() {
            // Probes have their own schedule.
            self.throttle.forget();
            if !was_offline {
                claimed.unload_idle();
            }
        } else if is_throttled(attempt) {
            self.throttle.refused(started, pause_after(attempt, context), context.now);
        }
    }

    fn wait_for_next_attempt(
        &self,
        id: Id,
        attempt: &Attempt,
        streak: OfflineStreak,
        claimed: &mut Claimed,
        context: &Context,
    ) {
        if self.circuit.is_offline() {
            // An offline destination keeps no bodies in memory.
            claimed.make_ready(id, Place::Back, &context.rules);
            return claimed.unload(id);
        }
        // Paced requests go one by one. A message that is always refused must not be first after every pause.
        let pause = if is_throttled(attempt) { pause_after(attempt, context) } else { Duration::ZERO };
        claimed.wait(id, context.now + blip_delay(streak.count, &context.rules).saturating_add(pause));
    }
}

fn is_throttled(attempt: &Attempt) -> bool {
    attempt.status == Some(StatusCode::TOO_MANY_REQUESTS.as_u16())
}

fn pause_after(attempt: &Attempt, context: &Context) -> Duration {
    attempt.retry_after.unwrap_or_default().min(context.rules.tuning.max_ping_interval)
}
