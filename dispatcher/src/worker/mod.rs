//! The worker of one destination. It outlives its sessions: a rebuild ends one session and starts the next.

mod session;
mod storage;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};
use waystation_crds::config::Egress;
use waystation_crds::resource::OnGiveup;
use waystation_queue::control::{Answer, Listener, Responder};
use waystation_queue::{Config, Error, Lane, Lease, Position, Queue, Queues, Record, Report, Target, Timestamp};

pub(crate) use crate::clock::Clock;
use crate::http::Courier;
use crate::metrics::Meters;
use crate::pod::Pod;
pub(crate) use crate::reporter::keep_saving;
use crate::schedule::{Event, Rules, Schedule};
use session::{End, Session};

const PAUSE: Duration = Duration::from_millis(250);

/// What reaches a session from its feeds and its calls to NATS.
enum Input {
    Event(Event),
    Pulled(Lane, Result<waystation_queue::PullEnd, Error>),
    Failed(Error),
    Scanned(storage::Scan),
    /// The message that a `cancel` command names has been read.
    ToCancel((Queue, Position), Option<Record>),
}

struct Worker {
    pod: Arc<Pod>,
    lease: Lease,
    stop: CancellationToken,
    configs: watch::Receiver<Option<Arc<Config>>>,
    target: Arc<Target>,
    egress: Egress,
    /// With the time at which it was made.
    courier: Option<(Arc<Courier>, Timestamp)>,
    schedule: Schedule,
    commands: Listener,
    meters: Meters,
    reports: watch::Sender<Report>,
    clock: Clock,
}

/// Delivers until `stop`, until the destination is gone, or until the lease runs out.
pub(crate) async fn run(pod: Arc<Pod>, hash: String, lease: Lease, stop: CancellationToken) {
    let mut configs = pod.member.configs();
    let Some((target, rules, egress)) = current(&pod, &mut configs, &hash) else { return };
    let queues = target.queues.clone();
    let (report, commands) = match tokio::try_join!(Report::load(&queues), Listener::new(&queues)) {
        Ok(started) => started,
        Err(error) => return warn!(destination = %target.config.id, %error, "cannot start the worker"),
    };
    let (clock, reports) = (Clock::new(), watch::Sender::new(report.clone()));
    let _reporter = AbortOnDropHandle::new(tokio::spawn(keep_saving(reports.subscribe(), queues.clone())));
    let schedule = Schedule::new(rules, report, pod.budget.open(), clock.now());
    let meters = Meters::new(target.config.id.as_str());
    let mut worker =
        Worker { pod, lease, stop, configs, target, egress, courier: None, schedule, commands, meters, reports, clock };
    loop {
        let end = Session::new(&mut worker).run().await;
        if matches!(end, End::Stop) {
            _ = worker.schedule.report().save(&queues).await;
        }
        worker.schedule.reset();
        worker.courier = None;
        match end {
            End::Stop | End::Fenced | End::Removed => return,
            End::Purge(which, responder) => purge(&queues, &which, responder).await,
            End::Rebuild(reason) => {
                reason.announce(worker.target.config.id.as_str());
                if reason != crate::watchdog::Rebuild::Recycled {
                    sleep(PAUSE).await;
                }
            }
        }
    }
}

async fn purge(queues: &Queues, which: &[Queue], responder: Responder) {
    responder.answer(queues.purge(which).await.map_or_else(|error| Answer::Failed(error.to_string()), Answer::Done));
}

/// The destination in the latest config. The config itself is let go, since the operator waits for old ones.
fn current(
    pod: &Pod,
    configs: &mut watch::Receiver<Option<Arc<Config>>>,
    hash: &str,
) -> Option<(Arc<Target>, Rules, Egress)> {
    let hub = configs.borrow_and_update().clone()?;
    let target = hub.targets.iter().find(|target| target.queues.hash() == hash)?.clone();
    let config = &target.config;
    let rules = Rules {
        retries: config.retries.clone(),
        tuning: config.tuning,
        rate_limit: config.rate_limit,
        durable: config.durable,
        halted: config.suspend || target.credentials.is_err(),
        block_on_giveup: config.ordering.as_ref().is_some_and(|ordering| ordering.on_giveup == OnGiveup::Block),
        one_key: config.ordering.as_ref().is_some_and(|ordering| ordering.is_total()),
        keep_dead_letters: !hub.settings.dead_letter_retention.is_zero(),
        retargeted: target.entry.retargeted,
        largest: pod.member.nats().max_payload(),
    };
    Some((target, rules, hub.settings.egress.clone()))
}

impl Worker {
    fn id(&self) -> &str {
        self.target.config.id.as_str()
    }

    /// Applies the latest config. `None` if the destination is gone, and else whether to drop the requests under way.
    fn reconfigure(&mut self) -> Option<bool> {
        let (target, rules, egress) = current(&self.pod, &mut self.configs, self.target.queues.hash())?;
        let same_route = target.entry.spec == self.target.entry.spec && target.credentials == self.target.credentials;
        if !same_route || egress != self.egress || rules.tuning.handlers != self.schedule.rules().tuning.handlers {
            self.courier = None;
        }
        let abandon = self.schedule.configure(rules, self.clock.now());
        // A destination that was denied may be allowed now.
        if egress != self.egress && !self.schedule.is_online() {
            self.schedule.retry_now(self.clock.now());
        }
        (self.target, self.egress) = (target, egress);
        Some(abandon)
    }

    /// Requests under way keep the old courier, and its connections close when they end.
    fn retire_old_courier(&mut self, now: Timestamp) {
        self.courier.take_if(|(_, made)| now.since(*made) > self.pod.options.connection_lifetime);
    }

    fn courier(&mut self) -> Arc<Courier> {
        let make = || (Arc::new(Courier::new(&self.target, &self.egress, &self.pod.options)), self.clock.now());
        self.courier.get_or_insert_with(make).0.clone()
    }

    fn publish_report(&self) {
        let mut report = self.schedule.report();
        if let (Err(reason), None) = (&self.target.credentials, &self.target.entry.withheld) {
            report.blocked = Some(reason.clone());
        }
        self.reports.send_if_modified(|last| {
            let (destination, cause) =
                (self.id(), report.last_failure.as_ref().map(|failure| failure.message.as_str()));
            match (last.next_probe, report.next_probe) {
                (None, Some(_)) => warn!(destination, cause, "the destination is offline"),
                (Some(_), None) => info!(destination, "the destination is back online"),
                _ => {}
            }
            if let Some(cause) = report.blocked.as_ref().filter(|_| last.blocked.is_none()) {
                warn!(destination, cause, "messages cannot move on");
            }
            std::mem::replace(last, report) != *last
        });
    }
}
