//! A worker between two rebuilds: carries out the schedule's actions, and brings back what happened.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use tokio::task::coop::unconstrained;
use tokio::time::{sleep, timeout};
use tracing::info;
use waystation_queue::control::{Answer, Command, Responder};
use waystation_queue::{
    Consumer, ConsumerEvent, Envelope, Lane, Position, Queue, Receipt, RetrySubject, Timestamp, metrics,
};

use super::storage::Storage;
use super::{Input, Worker};
use crate::DELIVERY_LOG;
use crate::schedule::{Action, Attempt, Cancellation, Event, Id};
use crate::watchdog::{Rebuild, Watchdog};

/// How often a busy worker checks its lease and reports.
const TICK: Duration = Duration::from_millis(100);
/// How long an ending session waits for its moves, once its requests are done. One that is cut short is repeated.
const SETTLING: Duration = Duration::from_secs(5);
/// How long a purge waits for the requests under way.
const PURGE_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) enum End {
    Stop,
    Fenced,
    Removed,
    Rebuild(Rebuild),
    Purge(Vec<Queue>, Responder),
}

struct Sent {
    id: Id,
    envelope: Envelope,
    number: u32,
    started: Timestamp,
    attempt: Attempt,
}

pub(super) struct Session<'a> {
    worker: &'a mut Worker,
    storage: Arc<Storage>,
    feeds: [Option<Consumer>; 2],
    emit: mpsc::UnboundedSender<Input>,
    inputs: mpsc::UnboundedReceiver<Input>,
    requests: FuturesUnordered<BoxFuture<'static, Sent>>,
    calls: FuturesUnordered<BoxFuture<'static, Input>>,
    /// Those that found the connection's buffer full.
    acknowledgements: FuturesUnordered<BoxFuture<'static, ()>>,
    cancels: HashMap<(Queue, Position), Responder>,
    watchdog: Watchdog,
    /// Nothing is polled before the first scan has shown which keys are blocked.
    begun: bool,
    /// When the last scan ended. Empty while one is under way.
    scanned: Option<Timestamp>,
    /// The last scan found messages in the queue, and none has come since.
    starved: bool,
    last_acknowledged: Option<Receipt>,
    /// Why the session is ending, and when it stops waiting.
    ending: Option<(End, Option<Timestamp>)>,
    /// When to report, if anything may have changed.
    tick: Option<Timestamp>,
}

impl<'a> Session<'a> {
    pub(super) fn new(worker: &'a mut Worker) -> Self {
        let (emit, inputs) = mpsc::unbounded_channel();
        let storage = Storage::new(worker.id(), &worker.target.queues, &worker.lease, emit.clone());
        Self {
            worker,
            storage,
            feeds: [None, None],
            emit,
            inputs,
            requests: FuturesUnordered::new(),
            calls: FuturesUnordered::new(),
            acknowledgements: FuturesUnordered::new(),
            cancels: HashMap::new(),
            watchdog: Watchdog::default(),
            begun: false,
            scanned: None,
            starved: false,
            last_acknowledged: None,
            ending: None,
            tick: None,
        }
    }

    pub(super) async fn run(mut self) -> End {
        if self.reconfigure().is_none() {
            return End::Removed;
        }
        self.feed(Lane::Durable);
        self.start_scan();
        let (lease, stop, mut configs) =
            (self.worker.lease.clone(), self.worker.stop.clone(), self.worker.configs.clone());
        let (mut stopped, mut timer) = (pin!(stop.cancelled().fuse()), pin!(sleep(Duration::ZERO)));
        let mut reconfigured = Box::pin(changed(configs.clone()));
        let (mut actions, mut timer_at, mut was_timer) = (Vec::new(), Timestamp(0), false);
        loop {
            let now = self.worker.clock.now();
            let wake_at = self.step(now, was_timer, &mut actions);
            if let Some((end, _)) = self.ending.take_if(|(_, deadline)| {
                self.worker.schedule.is_quiet() || deadline.is_some_and(|deadline| now >= deadline)
            }) {
                self.requests.clear();
                self.confirm_acknowledgements().await;
                return end;
            }
            if wake_at < timer_at || timer.is_elapsed() {
                timer_at = wake_at;
                timer.as_mut().reset(self.worker.clock.instant(wake_at));
            }
            was_timer = false;
            tokio::select! {
                biased;
                // First, so that a pod that wakes from a freeze touches no request.
                () = poll_fn(|_| if lease.is_held() { Poll::Pending } else { Poll::Ready(()) }) => return End::Fenced,
                () = &mut stopped => self.end(End::Stop, None),
                () = &mut reconfigured => {
                    configs.mark_unchanged();
                    reconfigured = Box::pin(changed(configs.clone()));
                    if self.reconfigure().is_none() {
                        return End::Removed;
                    }
                }
                (command, responder) = self.worker.commands.next() => self.obey(command, responder),
                Some(()) = self.acknowledgements.next() => {}
                Some(sent) = self.requests.next() => self.sent(sent),
                Some(input) = self.calls.next() => self.take(input),
                Some(input) = self.inputs.recv() => self.take(input),
                () = &mut timer => was_timer = true,
            }
            // Whatever else is ready goes into the same round of decisions.
            while let Some(Some(sent)) = self.requests.next().now_or_never() {
                self.sent(sent);
            }
            while let Some(input) = self.calls.next().now_or_never().flatten().or_else(|| self.inputs.try_recv().ok()) {
                self.take(input);
            }
            tokio::task::coop::consume_budget().await;
        }
    }

    /// One round of decisions. Returns when the next is due.
    fn step(&mut self, now: Timestamp, was_timer: bool, actions: &mut Vec<Action>) -> Timestamp {
        let tuning = self.worker.schedule.rules().tuning;
        self.worker.retire_old_courier(now);
        let mut wake_at = None;
        if self.begun {
            wake_at = self.worker.schedule.poll(now, self.watchdog.attempts_left(&tuning), actions);
            self.perform(actions, now);
        }
        let due =
            !self.begun || self.worker.schedule.awaits_storage() || (self.starved && self.worker.schedule.is_hungry());
        if let Some(reason) =
            self.watchdog.check(&tuning, due, !self.requests.is_empty(), now).filter(|_| self.ending.is_none())
        {
            self.end(End::Rebuild(reason), (reason == Rebuild::Stalled).then_some(now));
        }
        if let Some((_, deadline @ None)) = self.ending.as_mut().filter(|_| self.requests.is_empty()) {
            *deadline = Some(now + SETTLING);
        }
        if self.scanned.is_some_and(|last| now >= last + tuning.scan_interval) {
            self.start_scan();
        }
        let Worker { meters, schedule, .. } = &*self.worker;
        meters.in_flight.set(self.requests.len() as i64);
        meters.online.set(schedule.is_online().into());
        meters.blocked_keys.set(schedule.blocked_keys() as i64);
        let ticked = self.tick.take_if(|at| now >= *at).is_some();
        if ticked && self.begun {
            self.worker.publish_report();
        }
        if !(ticked && was_timer && self.requests.is_empty()) {
            self.tick.get_or_insert(now + TICK);
        }
        let next_scan = self.scanned.map(|last| last + tuning.scan_interval);
        let deadline = self.ending.as_ref().map_or(self.watchdog.deadline(&tuning), |(_, deadline)| *deadline);
        [wake_at, next_scan, deadline, self.tick].into_iter().flatten().min().unwrap_or(Timestamp(u64::MAX))
    }

    fn perform(&mut self, actions: &mut Vec<Action>, now: Timestamp) {
        let mut receipts = Vec::new();
        for action in actions.drain(..) {
            match action {
                Action::Send(id, envelope, number) => {
                    let courier = self.worker.courier();
                    self.watchdog.attempted();
                    self.requests.push(Box::pin(async move {
                        let attempt = courier.deliver(&envelope, number).await;
                        Sent { id, envelope, number, started: now, attempt }
                    }));
                }
                Action::Acknowledge(receipt) => receipts.push(receipt),
                Action::CountDrop(reason) => metrics::dropped(self.worker.id(), reason, 1),
                Action::Pull(lane, pull) => self.feed(lane).pull(pull),
                Action::Reload(id, queue, at) => {
                    self.call(|s| async move { Event::Reloaded(id, s.get(queue, at).await) })
                }
                Action::Read(n, at) => {
                    self.call(|s| async move { Event::Read(n, s.read(RetrySubject::Step(n), at).await) })
                }
                Action::Lookup(key, rejected) => {
                    self.call(|s| async move { Event::Looked(key, s.look(key, rejected).await) })
                }
                Action::Scout(at) => self.call(|s| async move { Event::Scouted(s.scout(at).await) }),
                Action::Settle(id, what) => self.call(|s| async move { Event::Settled(id, s.settle(what).await) }),
            }
        }
        if let Some(last) = receipts.last() {
            self.last_acknowledged = Some(last.clone());
            let queue = self.worker.target.queues.stream(Queue::Queue).clone();
            // The runtime rations a task's work, and a busy worker's requests would use up the ration. Acknowledgements
            // would then fall ever further behind, and a crash or a handover would repeat all of their messages.
            let mut sending = Box::pin(unconstrained(async move {
                for receipt in receipts {
                    queue.acknowledge(receipt).await;
                }
            }));
            if (&mut sending).now_or_never().is_none() {
                self.acknowledgements.push(sending);
            }
        }
        for (at, cancellation) in self.worker.schedule.cancellations() {
            let answer = match cancellation {
                Cancellation::Done => Answer::Done(1),
                Cancellation::InFlight => Answer::InFlight,
                Cancellation::Gone => Answer::Gone,
                Cancellation::NoRoom => Answer::Failed("there is no room for another dead letter".into()),
            };
            self.cancels.remove(&at).into_iter().for_each(|responder| responder.answer(answer.clone()));
        }
    }

    fn call<F: Future<Output = Event> + Send + 'static>(&mut self, call: impl FnOnce(Arc<Storage>) -> F) {
        self.calls.push(call(self.storage.clone()).map(Input::Event).boxed());
    }

    fn feed(&mut self, lane: Lane) -> &Consumer {
        self.feeds[lane as usize].get_or_insert_with(|| {
            let emit = self.emit.clone();
            Consumer::start(&self.worker.target.queues, lane, self.worker.lease.clone(), move |event| {
                _ = match event {
                    ConsumerEvent::Record(record) => emit.send(Input::Event(Event::Fed(lane, record))),
                    ConsumerEvent::Ended(ended) => emit.send(Input::Pulled(lane, ended)),
                };
            })
        })
    }

    fn start_scan(&mut self) {
        let (storage, fence) = (self.storage.clone(), !self.begun && self.worker.target.config.ordering.is_some());
        self.scanned = None;
        self.calls.push(Box::pin(async move { Input::Scanned(storage.scan(fence).await) }));
    }

    fn take(&mut self, input: Input) {
        let now = self.worker.clock.now();
        let event = match input {
            Input::Event(event) => {
                self.starved &= !matches!(event, Event::Fed(..));
                self.watchdog.succeeded();
                self.watchdog.progressed();
                event
            }
            Input::Pulled(lane, ended) => {
                match &ended {
                    Ok(_) => self.watchdog.succeeded(),
                    Err(error) => self.watchdog.failed(self.worker.id(), error),
                }
                Event::Pulled(lane, ended == Ok(waystation_queue::PullEnd::NextTooLarge))
            }
            Input::Scanned(scan) => {
                (self.begun, self.scanned, self.starved) = (true, Some(now), scan.has_queued);
                Event::Scanned(scan.retry_subjects, scan.has_once)
            }
            Input::Failed(error) => return self.watchdog.failed(self.worker.id(), &error),
            Input::ToCancel((queue, position), record) => {
                return match record.filter(|record| record.position == position) {
                    Some(record) => self.worker.schedule.cancel(queue, record),
                    None => self.cancels.remove(&(queue, position)).into_iter().for_each(|r| r.answer(Answer::Gone)),
                };
            }
        };
        self.worker.schedule.handle(event, now);
    }

    fn sent(&mut self, Sent { id, envelope, number, started, attempt }: Sent) {
        let now = self.worker.clock.now();
        self.worker.meters.attempt(attempt.outcome, now.since(started), Timestamp::now().since(envelope.accepted));
        if self.worker.pod.options.delivery_log {
            info!(
                target: DELIVERY_LOG,
                destination = self.worker.id(),
                id = %envelope.id,
                idempotency_key = Some(envelope.idempotency_key()).filter(|key| !key.is_empty()),
                attempt = number,
                result = attempt.outcome.label(),
                status = attempt.status,
                cause = Some(attempt.excerpt.as_str()).filter(|excerpt| !excerpt.is_empty()),
                millis = now.since(started).as_millis() as u64,
                "attempt",
            );
        }
        self.worker.schedule.handle(Event::Attempted(id, attempt), now);
    }

    fn reconfigure(&mut self) -> Option<()> {
        if self.worker.reconfigure()? {
            self.requests.clear();
        }
        self.storage.retry_limit.store(self.worker.target.config.storage.retry, Relaxed);
        Some(())
    }

    fn obey(&mut self, command: Command, responder: Responder) {
        let now = self.worker.clock.now();
        match command {
            Command::Retry => {
                self.worker.schedule.retry_now(now);
                responder.answer(Answer::Done(0));
            }
            _ if !self.begun || self.ending.is_some() => responder.answer(Answer::Busy),
            Command::Cancel(queue, position) => {
                let storage = self.storage.clone();
                self.cancels.insert((queue, position), responder);
                let read =
                    async move { Input::ToCancel((queue, position), storage.get(queue, position.sequence).await) };
                self.calls.push(Box::pin(read));
            }
            Command::Purge(queues) => self.end(End::Purge(queues, responder), Some(now + PURGE_TIMEOUT)),
        }
    }

    fn end(&mut self, end: End, deadline: Option<Timestamp>) {
        self.worker.schedule.close();
        if let Some((End::Purge(_, responder), _)) = self.ending.replace((end, deadline)) {
            responder.answer(Answer::Busy);
        }
    }

    /// The next session deletes the consumer, and with it any acknowledgement that NATS has yet to act on.
    async fn confirm_acknowledgements(&mut self) {
        self.cancels.drain().for_each(|(_, responder)| responder.answer(Answer::Busy));
        let Some(last) = self.last_acknowledged.take() else { return };
        let queue = self.worker.target.queues.stream(Queue::Queue);
        let confirmed = async {
            while self.acknowledgements.next().await.is_some() {}
            queue.await_removal(last).await
        };
        _ = timeout(Duration::from_secs(2), confirmed).await;
    }
}

async fn changed<T>(mut values: tokio::sync::watch::Receiver<T>) {
    if values.changed().await.is_err() {
        std::future::pending().await
    }
}
