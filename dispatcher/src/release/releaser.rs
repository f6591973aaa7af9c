//! The loop around the releaser's scheduler. It follows the config, carries out actions and answers commands.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, warn};
use waystation_cluster::control::{Answer, Command, Listener, Responder};
use waystation_cluster::{Config, ConfigGuard, Hold, Lease, Purge, Refusal, Report};
use waystation_jetstream::Error;
use waystation_message::{ENDPOINT, Lane, Timestamp};
use waystation_queue::{Consumer, ConsumerEvent, MessageStore, QueueError, Queues};
use waystation_telemetry::metrics::{self, Dropped};

use super::protocol::{Action, Conditions, Event, Rules};
use super::scheduler::Scheduler;
use super::storage::{Destination, Storage};
use crate::clock::Clock;
use crate::pod::Pod;
use crate::reporter::keep_saving;
use crate::watchdog::{Rebuild, Watchdog};

/// How often a releaser with nothing to do looks at its config and its lease.
const TICK: Duration = Duration::from_millis(200);
/// How long the removals of the last wave may take before a stop, a purge or a rebuild goes on without them.
const FINISH_TIMEOUT: Duration = Duration::from_secs(2);

struct Releaser {
    pod: Arc<Pod>,
    lease: Lease,
    stop: CancellationToken,
    clock: Clock,
    scheduler: Scheduler<Destination>,
    storage: Storage,
    arrivals: Arrivals,
    commands: Listener,
    watchdog: Watchdog,
    reports: watch::Sender<Report>,
}

/// A consumer of the endpoint queue, and what it has brought.
struct Arrivals {
    consumer: Consumer,
    events: mpsc::UnboundedReceiver<ConsumerEvent>,
}

impl Arrivals {
    fn start(endpoint: &Queues, lease: &Lease) -> Self {
        let (emit, events) = mpsc::unbounded_channel();
        let lease = lease.clone();
        let consumer = Consumer::start(
            &MessageStore::new(endpoint),
            Lane::Durable,
            move || lease.is_held(),
            move |event| {
                _ = emit.send(event);
            },
        );
        Self { consumer, events }
    }
}

/// Releases held messages until `stop`, or until the lease runs out.
pub(crate) async fn run(pod: Arc<Pod>, lease: Lease, stop: CancellationToken) {
    crate::metrics::introduce_restarts(ENDPOINT);
    let Some(rules) = pod.member.configs().borrow().as_deref().map(rules_of) else { return };
    let storage = Storage::new(&pod.member);
    // Listening starts before anything is claimed, so a purge that finds no listener finds nothing in memory either.
    let commands = match Listener::new(&storage.endpoint).await {
        Ok(commands) => commands,
        Err(error) => return warn!(%error, "cannot start the releaser"),
    };
    let reports = watch::Sender::new(Report::default());
    let _reporter = AbortOnDropHandle::new(tokio::spawn(keep_saving(reports.subscribe(), storage.endpoint.clone())));
    // The empty report replaces that of the last owner.
    reports.send_modify(|_| {});
    let clock = Clock::new();
    let mut releaser = Releaser {
        scheduler: Scheduler::new(rules, clock.now()),
        arrivals: Arrivals::start(&storage.endpoint, &lease),
        watchdog: Watchdog::default(),
        pod,
        lease,
        stop,
        clock,
        storage,
        commands,
        reports,
    };
    releaser.run().await;
}

fn rules_of(config: &Config) -> Rules<Destination> {
    let settings = &config.settings;
    let destinations: Vec<_> = config.routed().iter().cloned().map(Destination).collect();
    let keeps_dead_letters = |Destination(target): &&Destination| {
        // The sender of an unreadable message is not known, so a tenant that is offered only some must not get it.
        target.config.durable && target.config.senders.is_none() && !settings.dead_letter_retention.is_zero()
    };
    Rules {
        generation: config.generation,
        // A hold is entered in steps, but the release stops with the first of them.
        holding: config.hold == Hold::On || !settings.dispatch_from_endpoint,
        dead_letter_destinations: destinations.iter().filter(keeps_dead_letters).cloned().collect(),
        destinations,
        tuning: settings.tuning,
        offline_retry: settings.retries.offline_retry,
    }
}

impl Releaser {
    async fn run(&mut self) {
        let mut account = self.pod.budget.open();
        while !self.stop.is_cancelled() {
            if !self.lease.is_held() {
                return;
            }
            self.step().await;
            while let Ok(event) = self.arrivals.events.try_recv() {
                self.take_from_consumer(event);
            }
            if let Some((command, responder)) = self.commands.next().now_or_never() {
                self.obey(command, responder).await;
            }
            account.hold(self.scheduler.bytes_in_memory());
            self.report();
            // Routing does no I/O, and must not keep the pod's other tasks waiting.
            tokio::task::coop::consume_budget().await;
        }
        self.finish_wave().await;
    }

    /// Carries out the scheduler's next action.
    async fn step(&mut self) {
        let config = self.pod.member.confirmed_config();
        let now = self.clock.now();
        if let Some(config) = &config
            && config.generation != self.scheduler.rules().generation
        {
            self.scheduler.configure(rules_of(config), now);
        }
        let conditions = Conditions {
            now,
            config_is_confirmed: config.is_some(),
            attempts_left: self.watchdog.attempts_left(&self.scheduler.rules().tuning),
            max_payload: self.pod.member.nats().max_payload(),
        };
        if let Some(reason) = self.reason_to_rebuild(conditions) {
            drop(config);
            return self.rebuild(reason).await;
        }
        let action = self.scheduler.next_action(conditions);
        // The operator waits for every guard of an old config, so only the actions that go by the config keep theirs.
        let config = config.filter(|_| matches!(action, Action::Route(_) | Action::Store(_)));
        self.perform(action, config).await;
    }

    async fn perform(&mut self, action: Action<Destination>, config: Option<ConfigGuard>) {
        let confirmed = || config.as_deref().expect("the scheduler routes and stores only by a confirmed config");
        let event = match action {
            Action::ReplaceConsumer => {
                // What a released message misses is counted when it is removed.
                self.storage.forget_routed_but(|position| self.scheduler.is_to_be_removed(position));
                self.arrivals = Arrivals::start(&self.storage.endpoint, &self.lease);
                return;
            }
            Action::Pull(pull) => return self.arrivals.consumer.pull(pull),
            Action::CountUnmatched(messages) => return metrics::dropped(ENDPOINT, Dropped::Unmatched, messages),
            Action::Wait(until) => return self.wait(until).await,
            Action::Scan => self.storage.scan().await,
            Action::Read(positions) => self.storage.read(positions).await,
            Action::Route(records) => self.storage.route(confirmed(), records).await,
            Action::Store(wave) => self.storage.store(confirmed(), wave).await,
            Action::Remove(removals) => self.storage.remove(removals, self.pod.member.troubles()).await,
        };
        self.handle(event);
    }

    async fn wait(&mut self, until: Option<Timestamp>) {
        let longest = until.map_or(TICK, |until| until.since(self.clock.now()).min(TICK));
        tokio::select! {
            Some(event) = self.arrivals.events.recv() => self.take_from_consumer(event),
            (command, responder) = self.commands.next() => Box::pin(self.obey(command, responder)).await,
            () = self.stop.cancelled() => {}
            () = sleep(longest) => {}
        }
    }

    fn take_from_consumer(&mut self, event: ConsumerEvent) {
        self.handle(match event {
            ConsumerEvent::Record(record) => Event::Arrived(Box::new(record)),
            ConsumerEvent::Resting => return,
            ConsumerEvent::Ended(end) => Event::PullEnded(end),
        });
    }

    /// Tells the watchdog and then the scheduler what has happened.
    fn handle(&mut self, event: Event<Destination>) {
        if let Event::Stored(outcomes) = &event {
            for _released in outcomes.iter().filter(|outcome| outcome.refusal.is_none()) {
                self.watchdog.attempted();
            }
        }
        match first_failure(&event) {
            Some(error) => self.watchdog.failed(ENDPOINT, &error),
            None if matches!(event, Event::PullEnded(_) | Event::Stored(_)) => self.watchdog.succeeded(),
            None => {}
        }
        self.scheduler.handle(event, self.clock.now());
    }

    fn reason_to_rebuild(&mut self, conditions: Conditions) -> Option<Rebuild> {
        if !self.scheduler.may_release(conditions) {
            // The time that a hold lasts is no stall.
            self.watchdog.progressed();
            return None;
        }
        // Each action has ended before the next is chosen.
        let is_running = false;
        self.watchdog.check(&self.scheduler.rules().tuning, self.scheduler.has_work_due(), is_running, conditions.now)
    }

    async fn rebuild(&mut self, reason: Rebuild) {
        reason.announce(ENDPOINT);
        self.finish_wave().await;
        self.scheduler.start_over();
        self.watchdog = Watchdog::default();
        // A fault that lasts must not make the releaser create consumers as fast as it can.
        if reason != Rebuild::Recycled {
            sleep(TICK).await;
        }
    }

    /// Tries once to remove the messages that have all their copies, while their consumer still exists.
    async fn finish_wave(&mut self) {
        while let Some(action) = self.scheduler.next_to_finish_wave() {
            let is_removal = matches!(action, Action::Remove(_));
            self.perform(action, None).await;
            if is_removal {
                break;
            }
        }
        let removed = timeout(FINISH_TIMEOUT, self.storage.await_removals()).await;
        if let Err(error) = removed.unwrap_or(Err(Error::Unanswered)) {
            debug!(%error, "cannot confirm that the last released messages have left the endpoint queue");
        }
    }

    async fn obey(&mut self, command: Command, responder: Responder) {
        let answer = match command {
            // Another pod may be the releaser by now, and the admin API asks again.
            _ if !self.lease.is_held() => Answer::Busy,
            Command::Purge(purge) => self.purge(&purge).await,
            _ => Answer::Failed("held messages can only be listed, shown and purged".into()),
        };
        responder.answer(answer);
    }

    async fn purge(&mut self, purge: &Purge) -> Answer {
        // A message that has been released must not be counted as purged.
        self.finish_wave().await;
        // Even a purge that fails may have taken effect.
        self.scheduler.start_over();
        match purge.carry_out(&self.storage.endpoint).await {
            Ok(purged) => Answer::Done(purged),
            Err(error) => {
                warn!(%error, "cannot finish the purge of held messages yet");
                Answer::Busy
            }
        }
    }

    fn report(&self) {
        let blocked_by = self.scheduler.blocked_by();
        if self.reports.borrow().blocked.as_deref() == blocked_by {
            return;
        }
        if let Some(destination) = blocked_by {
            warn!(destination, "a full queue stops the release of held messages");
        }
        self.reports.send_modify(|report| report.blocked = blocked_by.map(String::from));
    }
}

/// The first call to NATS that failed, among those that an event reports. A full queue is no failure.
fn first_failure(event: &Event<Destination>) -> Option<QueueError> {
    match event {
        Event::PullEnded(end) => end.as_ref().err().cloned(),
        Event::Read(reads) => reads.iter().find_map(|(_, result)| result.as_ref().err()).cloned().map(Into::into),
        Event::Removed(results) => {
            results.iter().find_map(|(_, result)| result.as_ref().err()).cloned().map(Into::into)
        }
        Event::Stored(outcomes) => outcomes.iter().find_map(|outcome| match &outcome.refusal {
            Some(Refusal::Unavailable(error)) => Some(error.clone()),
            _ => None,
        }),
        Event::Arrived(_) | Event::Scanned { .. } | Event::Routed(_) => None,
    }
}
