//! A worker between two rebuilds: it carries out the schedule's actions, and brings back what happened.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::watch;
use tokio::time::sleep;
use waystation_cluster::Lease;
use waystation_cluster::control::{Answer, Command, Responder};
use waystation_jetstream::PullEnd;
use waystation_message::Timestamp;
use waystation_queue::MessageHandle;

use super::acknowledgements::Acknowledgements;
use super::calls::{Calls, Reply};
use super::ended::Ended;
use super::ping;
use super::purge::Purging;
use super::requests::Requests;
use super::setup::Setup;
use super::state::Worker;
use super::status::describe_cancellation;
use super::wind_down::{Course, Directive, Goal, WindDown};
use crate::schedule::{Action, Cancellation, EarlyRetry, Event, Id, InFlight};
use crate::watchdog::{Rebuild, Watchdog};

/// How often a busy worker checks its lease, its clock and its report.
const TICK: Duration = Duration::from_millis(100);
/// How long an ending session waits for its moves, once its requests are done. A move that is cut short is repeated.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(5);
const NEVER: Timestamp = Timestamp(u64::MAX);

/// Why a session has ended.
pub(super) enum End {
    /// The worker has finished its requests, and ends.
    Stop,
    LeaseLost,
    /// The destination is no longer in the config.
    Removed,
    Rebuild(Rebuild),
}

/// An end that has been decided. It comes once the schedule is quiet, or at the deadline.
struct Ending {
    end: End,
    /// A wind-down has none while requests are under way, and can still be put off.
    deadline: Option<Timestamp>,
}

/// A worker between two rebuilds.
pub(super) struct Session<'a> {
    worker: &'a mut Worker,
    requests: Requests,
    calls: Calls,
    acknowledgements: Acknowledgements,
    /// Who waits to hear how each cancellation ends.
    cancels: HashMap<MessageHandle, Responder>,
    purging: Purging,
    watchdog: Watchdog,
    /// What the watchdog said after the last round of decisions.
    rebuild_wanted: Option<Rebuild>,
    directive: Directive,
    wind_down: WindDown,
    ending: Option<Ending>,
    /// When the last scan ended. It is empty while one is under way.
    last_scan_at: Option<Timestamp>,
    /// The last scan found messages in the queue, and none has been claimed since.
    queue_has_unclaimed: bool,
    /// When to tick. It is empty while the worker is idle.
    next_tick: Option<Timestamp>,
    /// When a change to the report that was held back is due.
    report_due: Option<Timestamp>,
}

impl<'a> Session<'a> {
    pub(super) fn new(worker: &'a mut Worker) -> Self {
        let history = worker.pod.member.history();
        let calls = Calls::new(worker.id(), &worker.target.queues, &worker.lease, history);
        Self {
            requests: Requests::new(&worker.pod),
            acknowledgements: Acknowledgements::new(calls.storage().store().clone()),
            calls,
            cancels: HashMap::new(),
            purging: Purging::default(),
            watchdog: Watchdog::default(),
            rebuild_wanted: None,
            directive: Directive::Keep,
            wind_down: WindDown::default(),
            ending: None,
            last_scan_at: None,
            queue_has_unclaimed: false,
            next_tick: None,
            report_due: None,
            worker,
        }
    }

    pub(super) async fn run(&mut self) -> End {
        let mut directive_changed = Box::pin(next_change(&self.worker.directives));
        self.read_directive();
        let mut config_changed = Box::pin(next_change(&self.worker.configs));
        if let Err(end) = self.reconfigure() {
            return end;
        }
        self.start_scan();
        let lease = self.worker.lease.clone();
        let mut timer = pin!(sleep(Duration::ZERO));
        let mut timer_at = Timestamp(0);
        let mut actions = Vec::new();
        loop {
            let now = self.worker.clock.now();
            let wake_at = self.step(now, &mut actions);
            if let Some(end) = self.take_end(now) {
                self.finish().await;
                return end;
            }
            if let Some(purge) = self.purging.take_ready(&self.worker.schedule) {
                // A message that has been delivered must not be counted as purged.
                self.acknowledgements.confirm().await;
                self.calls.purge(purge);
            }
            if wake_at < timer_at || timer.is_elapsed() {
                timer_at = wake_at;
                timer.as_mut().reset(self.worker.clock.instant(wake_at));
            }
            tokio::select! {
                biased;
                // The lease comes first, so that a pod that wakes from a freeze touches no request.
                () = is_lost(&lease) => return End::LeaseLost,
                () = &mut directive_changed => {
                    directive_changed = Box::pin(next_change(&self.worker.directives));
                    self.read_directive();
                }
                () = &mut config_changed => {
                    config_changed = Box::pin(next_change(&self.worker.configs));
                    if let Err(end) = self.reconfigure() {
                        return end;
                    }
                }
                (command, responder) = self.worker.commands.next() => self.obey(command, responder),
                Some(()) = self.acknowledgements.send_waiting() => {}
                Some(ended) = self.requests.next() => self.request_ended(ended),
                Some(reply) = self.calls.next() => self.take_reply(reply),
                () = &mut timer => {}
            }
            // Whatever else is ready goes into the same round of decisions.
            while let Some(ended) = self.requests.next().now_or_never().flatten() {
                self.request_ended(ended);
            }
            while let Some(reply) = self.calls.try_next() {
                self.take_reply(reply);
            }
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Makes one round of decisions, and returns when the next is due.
    fn step(&mut self, now: Timestamp, actions: &mut Vec<Action>) -> Timestamp {
        let tuning = self.worker.schedule.rules().tuning;
        self.requests.review_connections(now);
        self.steer(now);
        if let Some(dropped) = self.purging.abandon_overdue(&mut self.worker.schedule, now) {
            self.requests.abandon_some(&dropped);
            self.wind_down.some_requests_dropped(&dropped);
        }
        let max_requests = self.wind_down.allowance().unwrap_or_else(|| self.watchdog.attempts_left(&tuning));
        let next_poll = self.worker.schedule.poll(now, max_requests.min(self.requests.room()), actions);
        self.perform(actions, now);

        let schedule = &self.worker.schedule;
        let has_work_due = schedule.awaits_storage() || (self.queue_has_unclaimed && schedule.would_claim());
        let has_requests = !self.requests.is_empty();
        let rebuild = self.watchdog.check(&tuning, has_work_due, has_requests, now);
        let steer_again = (rebuild != self.rebuild_wanted).then_some(now);
        self.rebuild_wanted = rebuild;

        if self.last_scan_at.is_some_and(|last| now >= last + tuning.scan_interval) {
            self.start_scan();
        }
        self.worker.meters.show(&self.worker.schedule, self.requests.len());
        self.tick(now);
        let next_scan = self.last_scan_at.map(|last| last + tuning.scan_interval);
        let deadline = self.ending.as_ref().map_or(self.watchdog.deadline(&tuning), |ending| ending.deadline);
        let abandon_at = self.purging.abandon_at();
        let review_at = self.requests.next_review();
        let times =
            [next_poll, steer_again, next_scan, deadline, abandon_at, review_at, self.next_tick, self.report_due];
        times.into_iter().flatten().min().unwrap_or(NEVER)
    }

    /// Follows NATS's clock and publishes the report, shortly after anything has happened.
    fn tick(&mut self, now: Timestamp) {
        self.report_due.take_if(|at| now >= *at);
        if self.next_tick.is_none_or(|at| now < at) {
            self.next_tick.get_or_insert(now + TICK);
            return;
        }
        self.worker.follow_nats_clock();
        if self.worker.schedule.has_scanned() {
            self.report_due = self.worker.publish_report(now);
        }
        self.next_tick = (!self.requests.is_empty()).then_some(now + TICK);
    }

    /// Begins a wind-down, or puts one off.
    fn steer(&mut self, now: Timestamp) {
        if self.ending.as_ref().is_some_and(|ending| ending.deadline.is_some()) {
            return;
        }
        if self.rebuild_wanted == Some(Rebuild::Stalled) && self.ending.is_none() {
            return self.end_by(End::Rebuild(Rebuild::Stalled), Some(now));
        }
        let should_end = self.directive == Directive::HandOver || self.worker.clock.is_lost();
        let wanted = self.rebuild_wanted.map(Goal::Rebuild).or(should_end.then_some(Goal::End));
        let course = self.wind_down.steer(wanted, now);
        if let Course::WindDown(goal) = course {
            let end = match goal {
                Goal::Rebuild(reason) => End::Rebuild(reason),
                Goal::End => End::Stop,
            };
            return self.end_by(end, self.requests.is_empty().then_some(now + SETTLE_TIMEOUT));
        }
        if self.ending.take().is_some() {
            self.worker.schedule.reopen(now);
        }
        if course == Course::RenewConnections {
            self.requests.renew_connections();
            self.watchdog.recycled();
            self.rebuild_wanted = None;
            Rebuild::Recycled.announce(self.worker.id());
        }
    }

    fn end_by(&mut self, end: End, deadline: Option<Timestamp>) {
        self.worker.schedule.close();
        self.ending = Some(Ending { end, deadline });
    }

    /// The session's end, if it has come.
    fn take_end(&mut self, now: Timestamp) -> Option<End> {
        let is_quiet = self.worker.schedule.is_quiet() && !self.purging.is_under_way();
        let has_come = |ending: &mut Ending| is_quiet || ending.deadline.is_some_and(|at| now >= at);
        self.ending.take_if(has_come).map(|ending| ending.end)
    }

    async fn finish(&mut self) {
        self.requests.abandon();
        self.calls.abandon();
        for (_, responder) in self.cancels.drain() {
            responder.answer(Answer::Busy);
        }
        self.purging.interrupt();
        self.acknowledgements.confirm().await;
    }

    fn perform(&mut self, actions: &mut Vec<Action>, now: Timestamp) {
        let mut finished = Vec::new();
        for action in actions.drain(..) {
            match action {
                Action::Send(item) => {
                    self.request_started(item.id, now);
                    self.requests.start(item, self.worker, now);
                }
                Action::SendBatch { items, max_bytes } => {
                    self.request_started(items[0].id, now);
                    self.requests.start_batch(items, max_bytes, self.worker, now);
                }
                Action::Acknowledge(handle, claim) => finished.push((handle, claim)),
                Action::CountDrop(story, reason) => self.worker.count_drop(story, reason),
                Action::AnswerCancel(handle, Cancellation::Done) => self.calls.confirm_cancel(handle),
                Action::AnswerCancel(handle, cancellation) => {
                    self.answer_cancel(handle, describe_cancellation(cancellation));
                }
                Action::Pull(lane, pull) => self.calls.pull(lane, pull),
                Action::Reload(id, handle) => self.calls.reload(id, handle),
                Action::ReadStep { step, from } => self.calls.read_step(step, from),
                Action::ReadKey(key, search) => self.calls.read_key(key, search),
                Action::ReadAhead(from) => self.calls.read_ahead(from),
                Action::Settle(id, settlement) => self.calls.settle(id, settlement),
            }
        }
        self.acknowledgements.send(finished);
    }

    fn start_scan(&mut self) {
        self.last_scan_at = None;
        if !self.worker.schedule.has_scanned() && self.worker.target.config.ordering.is_some() {
            self.calls.fence_and_scan();
        } else {
            self.calls.scan();
        }
    }

    fn take_reply(&mut self, reply: Reply) {
        let now = self.worker.clock.now();
        let event = match reply {
            Reply::Event(event) => {
                if matches!(event, Event::Claimed(..)) {
                    self.queue_has_unclaimed = false;
                    self.worker.meters.introduce();
                }
                self.watchdog.succeeded();
                self.watchdog.progressed();
                event
            }
            Reply::PullEnded(lane, Ok(end)) => {
                self.watchdog.succeeded();
                Event::PullEnded(lane, end)
            }
            Reply::PullEnded(lane, Err(error)) => {
                self.watchdog.failed(self.worker.id(), &error);
                Event::PullEnded(lane, PullEnd::Finished)
            }
            Reply::Resting(lane) => Event::Resting(lane),
            Reply::Scanned(inventory) => {
                self.last_scan_at = Some(now);
                self.queue_has_unclaimed = inventory.has_durable || inventory.has_once;
                self.calls.wake(&inventory);
                // An idle worker makes no other call that could show that NATS works.
                if !self.queue_has_unclaimed {
                    self.watchdog.succeeded();
                }
                Event::Scanned(inventory)
            }
            Reply::ToCancel(_, Some(stored)) => Event::Cancel(stored),
            Reply::ToCancel(handle, None) => {
                return self.answer_cancel(handle, describe_cancellation(Cancellation::Gone));
            }
            Reply::ToRetry(stored, responder) => {
                let retry = stored.map_or(EarlyRetry::Gone, |stored| self.worker.schedule.retry_one(stored, now));
                return responder.answer(match retry {
                    EarlyRetry::Due => Answer::Done(1),
                    EarlyRetry::NotNow => Answer::Busy,
                    EarlyRetry::Gone => Answer::Gone,
                });
            }
            Reply::Cancelled(handle, Ok(())) => {
                return self.answer_cancel(handle, describe_cancellation(Cancellation::Done));
            }
            Reply::Cancelled(handle, Err(error)) => {
                let cause = format!("the message is cancelled, but a restart of its dispatcher may undo that: {error}");
                return self.answer_cancel(handle, Answer::Failed(cause));
            }
            Reply::Purged(purged) => {
                self.purging.end(purged, &mut self.worker.schedule);
                self.watchdog.progressed();
                return self.scan_soon();
            }
            Reply::Failed(error) => return self.watchdog.failed(self.worker.id(), &error),
        };
        self.worker.schedule.handle(event, now);
    }

    fn request_started(&mut self, id: Id, now: Timestamp) {
        self.watchdog.attempted();
        self.wind_down.request_started(id, now);
    }

    fn request_ended(&mut self, ended: Ended) {
        let now = self.worker.clock.now();
        ended.record(self.worker, now);
        self.wind_down.request_ended(ended.id(), ended.started, ended.outcome(), now);
        self.worker.schedule.handle(ended.into(), now);
    }

    fn read_directive(&mut self) {
        self.directive = *self.worker.directives.borrow();
        if self.directive == Directive::Stop {
            self.wind_down.pod_stops(self.worker.pod.options.shutdown_timeout, self.worker.clock.now());
        }
    }

    /// Puts the latest config in force. Fails if the destination is no longer in it.
    fn reconfigure(&mut self) -> Result<(), End> {
        let worker = &mut *self.worker;
        let setup = Setup::latest(&worker.pod, &mut worker.configs, worker.target.queues.hash()).ok_or(End::Removed)?;
        self.calls.storage().set_retry_size(setup.retry_size);
        let changes = worker.adopt(setup);
        if changes.needs_new_client {
            self.requests.renew_connections();
        }
        if changes.in_flight == InFlight::Abandon {
            self.requests.abandon();
            self.wind_down.requests_dropped();
        }
        Ok(())
    }

    fn obey(&mut self, command: Command, responder: Responder) {
        let now = self.worker.clock.now();
        let is_ending = self.ending.is_some() || self.directive == Directive::Stop;
        match command {
            Command::Retry => {
                self.worker.schedule.retry_now(now);
                // A restore may have put messages in the retry queue since the last scan.
                self.scan_soon();
                responder.answer(Answer::Done(0));
            }
            _ if is_ending || !self.worker.schedule.has_scanned() => responder.answer(Answer::Busy),
            Command::Ping(envelope) => ping::start(self.worker, &envelope, responder),
            Command::RetryOne(handle) => self.calls.find_to_retry(handle, responder),
            Command::Enable if !self.worker.schedule.is_disabled() => responder.answer(Answer::Done(0)),
            Command::Enable => {
                self.worker.schedule.enable(now);
                // If the destination has just been removed, the change of config ends the session.
                _ = self.reconfigure();
                responder.answer(Answer::Done(1));
            }
            Command::Cancel(queue, position) => self.start_cancel(MessageHandle::new(queue, position), responder),
            Command::CancelPacked(position, part) => {
                self.start_cancel(MessageHandle::packed(position, part), responder);
            }
            Command::Purge(purge) => self.purging.begin(purge, responder, &mut self.worker.schedule, now),
        }
    }

    /// Scans now, unless the first scan is still under way.
    fn scan_soon(&mut self) {
        if self.worker.schedule.has_scanned() {
            self.start_scan();
        }
    }

    fn start_cancel(&mut self, handle: MessageHandle, responder: Responder) {
        self.cancels.insert(handle, responder);
        self.calls.find_to_cancel(handle);
    }

    fn answer_cancel(&mut self, handle: MessageHandle, answer: Answer) {
        if let Some(responder) = self.cancels.remove(&handle) {
            responder.answer(answer);
        }
    }
}

/// Is ready if the lease has run out. Nothing wakes it, so it is checked whenever the session wakes.
fn is_lost(lease: &Lease) -> impl Future<Output = ()> {
    poll_fn(|_| if lease.is_held() { Poll::Pending } else { Poll::Ready(()) })
}

/// Waits for the first change after this call. It waits for ever if the sender is gone.
fn next_change<T: Send + Sync>(values: &watch::Receiver<T>) -> impl Future<Output = ()> + use<T> {
    let mut values = values.clone();
    values.mark_unchanged();
    async move {
        if values.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
    }
}
