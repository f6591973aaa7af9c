//! The broker, which releases the endpoint queue by the config in force.
//!
//! It works in waves, from the front of the queue. A wave has no two messages with one ordering key, and the next
//! starts only when this one's are stored and removed, so order survives even a crash.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use waystation_crds::config::{Settings, Tuning};
use waystation_queue::metrics::{self, Dropped};
use waystation_queue::{
    Config, ConfigGuard, Consumer, ConsumerEvent, ENDPOINT, Error, Fanout, Hold, Lane, Lease, Position, Pull, PullEnd,
    Queue, Queues, Receipt, Record, Refusal, Report, Target,
};

use crate::ownership::Pod;
use crate::recent::Recent;
use crate::watchdog::{Rebuild, Watchdog};
use crate::worker::{Clock, keep_saving};

/// How long the set of destinations must be unchanged, so that all those applied together get the backlog.
const SETTLED_AFTER: Duration = Duration::from_secs(5);
/// A full queue is probed as an offline destination is, but at least this often.
const LONGEST_PROBE: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(200);

struct Broker {
    pod: Arc<Pod>,
    lease: Lease,
    endpoint: Queues,
    fanout: Fanout,
    reports: watch::Sender<Report>,
    recent: Recent,
    destinations: (Vec<String>, Instant),
    /// Waves in a row that a full queue has stopped.
    probes: u32,
}

type Copy = (Arc<Target>, Option<u128>);

struct Claimed {
    position: Position,
    receipt: Option<Receipt>,
    /// Empty if it must be read again.
    record: Option<Record>,
    /// The copies that it still needs, by the config of this generation.
    routed: Option<(u64, Vec<Copy>)>,
    released: bool,
    /// The hashes of the destinations that have their copy.
    stored: Vec<String>,
}

struct Session {
    feed: Consumer,
    events: mpsc::UnboundedReceiver<ConsumerEvent>,
    pulling: bool,
    /// Pulls that ended on a message too large for them, since the last one came.
    oversize_pulls: u32,
    claimed: VecDeque<Claimed>,
    watchdog: Watchdog,
    attempts_since_refresh: u32,
    scanned: Instant,
    /// The last scan found messages, and none has come since.
    starved: bool,
}

impl Session {
    fn bytes(&self) -> usize {
        self.claimed.iter().flat_map(|claimed| &claimed.record).map(|record| record.envelope.size()).sum()
    }
}

pub(crate) async fn run(pod: Arc<Pod>, lease: Lease, stop: CancellationToken) {
    crate::metrics::introduce_restarts(ENDPOINT);
    let (endpoint, reports) = (Queues::endpoint(pod.member.nats()), watch::Sender::new(Report::default()));
    let _reporter = AbortOnDropHandle::new(tokio::spawn(keep_saving(reports.subscribe(), endpoint.clone())));
    reports.send_modify(|_| {});
    let (fanout, destinations) = (Fanout::new(pod.member.nats()), (Vec::new(), Instant::now()));
    let mut broker =
        Broker { pod, lease, endpoint, fanout, reports, recent: Recent::default(), destinations, probes: 0 };
    while let Some(reason) = broker.session(&stop).await {
        reason.announce(ENDPOINT);
    }
}

impl Broker {
    async fn session(&mut self, stop: &CancellationToken) -> Option<Rebuild> {
        let (emit, events) = mpsc::unbounded_channel();
        let mut session = Session {
            feed: Consumer::start(&self.endpoint, Lane::Durable, self.lease.clone(), move |event| _ = emit.send(event)),
            events,
            pulling: false,
            oversize_pulls: 0,
            claimed: VecDeque::new(),
            watchdog: Watchdog::default(),
            attempts_since_refresh: 0,
            scanned: Instant::now(),
            starved: false,
        };
        let (clock, mut account) = (Clock::new(), self.pod.budget.open());
        while !stop.is_cancelled() && self.lease.is_held() {
            let Some(tuning) = self.releasing().map(|config| config.settings.tuning) else {
                session.claimed.iter_mut().for_each(|claimed| claimed.record = None);
                self.report(None);
                sleep(PAUSE).await;
                continue;
            };
            let due = session.starved || (!session.claimed.is_empty() && self.probes == 0);
            if let Some(reason) = session.watchdog.check(&tuning, due, false, clock.now()) {
                return Some(reason);
            }
            self.claim(&mut session, &tuning).await;
            account.hold(session.bytes());
            let Some(config) = self.releasing().filter(|_| !session.claimed.is_empty()) else { continue };
            let (outcome, settings) = (self.wave(&mut session, &config).await, config.settings.clone());
            drop(config);
            let pause = self.pause_after(outcome, &mut session.watchdog, &settings);
            if !pause.is_zero() {
                stop.run_until_cancelled(sleep(pause)).await;
            }
        }
        None
    }

    /// The config, if it lets held messages go.
    fn releasing(&mut self) -> Option<ConfigGuard> {
        let config = self.pod.member.confirmed_config()?;
        let hashes = config.routed().iter().map(|target| target.queues.hash());
        if !hashes.clone().eq(&self.destinations.0) {
            self.destinations = (hashes.map(String::from).collect(), Instant::now());
        }
        (config.hold != Hold::On && self.destinations.1.elapsed() >= SETTLED_AFTER && self.lease.is_held())
            .then_some(config)
    }

    /// Takes in what the feed has brought, and waits a moment for more if nothing is claimed.
    async fn claim(&mut self, session: &mut Session, tuning: &Tuning) {
        let mut next = None;
        let (room, largest) =
            (tuning.window().saturating_sub(session.claimed.len()), self.pod.member.nats().max_payload());
        if room > tuning.window() / 2 && session.bytes() < largest && !std::mem::replace(&mut session.pulling, true) {
            session.feed.pull(Pull {
                messages: room,
                bytes: Pull::bytes_for_any(largest, session.oversize_pulls.saturating_sub(1)),
            });
        }
        if session.claimed.is_empty() {
            self.report(None);
            if session.scanned.elapsed() >= tuning.scan_interval {
                session.starved = self.fanout.endpoint_is_empty().await == Ok(false);
                session.scanned = Instant::now();
            }
            next = timeout(PAUSE, session.events.recv()).await.ok().flatten();
        }
        while let Some(event) = next.take().or_else(|| session.events.try_recv().ok()) {
            match event {
                ConsumerEvent::Record(Record { position, receipt: Some(receipt), .. })
                    if self.recent.has(Queue::Queue, position) =>
                {
                    self.endpoint.stream(Queue::Queue).acknowledge(receipt).await;
                }
                ConsumerEvent::Record(record) => {
                    let (position, receipt) = (record.position, record.receipt.clone());
                    (session.starved, session.oversize_pulls) = (false, 0);
                    match session.claimed.iter_mut().find(|claimed| claimed.position == position) {
                        Some(claimed) => claimed.receipt = receipt,
                        None => session.claimed.push_back(Claimed {
                            position,
                            receipt,
                            record: Some(record),
                            routed: None,
                            released: false,
                            stored: Vec::new(),
                        }),
                    }
                }
                ConsumerEvent::Ended(ended) => {
                    session.pulling = false;
                    session.oversize_pulls += u32::from(ended == Ok(PullEnd::NextTooLarge));
                    match ended {
                        Ok(_) => session.watchdog.succeeded(),
                        Err(error) => session.watchdog.failed(ENDPOINT, &error),
                    }
                }
            }
        }
    }

    async fn wave(&mut self, session: &mut Session, config: &Config) -> Result<(), Refusal> {
        let tuning = &config.settings.tuning;
        let mut most = (tuning.handlers as usize).min(session.watchdog.attempts_left(tuning));
        if tuning.memory_queue_refresh_rate > 0 {
            most = most
                .min(tuning.memory_queue_refresh_rate.saturating_sub(session.attempts_since_refresh).max(1) as usize);
        }
        let (mut keys, mut wave, mut has_passed_over) = (HashSet::new(), Vec::new(), false);
        for claimed in &mut session.claimed {
            // One that would have to be read only to be passed over waits for a later wave, with all behind it.
            if wave.len() == most || (claimed.record.is_none() && has_passed_over) {
                break;
            }
            self.route(claimed, config).await?;
            let copies = claimed.routed.iter().flat_map(|(_, copies)| copies);
            // One that is passed over keeps its keys too, so that nothing behind it overtakes it.
            let taken =
                copies.filter(|(target, key)| key.is_some_and(|key| !keys.insert((Arc::as_ptr(target) as usize, key))));
            match taken.count() {
                0 => wave.push(self.release(claimed, config)),
                _ => has_passed_over = true,
            }
        }
        let outcomes = join_all(wave).await;
        session.claimed.retain(|claimed| {
            if claimed.released {
                self.recent.add(Queue::Queue, claimed.position, tuning.window());
                session.watchdog.attempted();
            }
            !claimed.released
        });
        session.attempts_since_refresh = session.attempts_since_refresh.saturating_add(outcomes.len() as u32);
        if (1..=session.attempts_since_refresh).contains(&tuning.memory_queue_refresh_rate) {
            session.attempts_since_refresh = 0;
            session.claimed.iter_mut().for_each(|claimed| claimed.record = None);
        }
        outcomes.into_iter().collect()
    }

    /// Makes sure that a message is in memory, and routed by this config.
    async fn route(&self, claimed: &mut Claimed, config: &Config) -> Result<(), Error> {
        if claimed.record.is_none() {
            let record = self.endpoint.stream(Queue::Queue).get(claimed.position.sequence).await?;
            claimed.record = record.filter(|record| record.position == claimed.position);
        }
        let is_routed = claimed.routed.as_ref().is_some_and(|(generation, _)| *generation == config.generation);
        if let Some(Record { envelope, .. }) = claimed.record.as_ref().filter(|_| !is_routed) {
            claimed.routed = Some((config.generation, config.route_held(envelope).await.copies));
        }
        if let Some((_, copies)) = &mut claimed.routed {
            copies.retain(|(target, _)| !claimed.stored.iter().any(|hash| hash == target.queues.hash()));
        }
        Ok(())
    }

    async fn release(&self, claimed: &mut Claimed, config: &Config) -> Result<(), Refusal> {
        // With no record, someone else has removed it.
        if let (Some(record), Some((_, copies))) = (&claimed.record, &claimed.routed) {
            let outcomes = self.fanout.release(config, record, copies).await?;
            let stored = copies.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_ok());
            claimed.stored.extend(stored.map(|((target, _), _)| target.queues.hash().into()));
            outcomes.into_iter().try_for_each(|outcome| outcome.map(drop))?;
            self.endpoint.stream(Queue::Queue).remove(claimed.position, claimed.receipt.clone()).await?;
            if claimed.stored.is_empty() {
                metrics::dropped(ENDPOINT, Dropped::Unmatched, 1);
            }
        }
        claimed.released = true;
        Ok(())
    }

    fn pause_after(&mut self, wave: Result<(), Refusal>, watchdog: &mut Watchdog, settings: &Settings) -> Duration {
        match wave {
            Ok(()) => {
                watchdog.succeeded();
                self.report(None);
                Duration::ZERO
            }
            Err(Refusal::Full(destination)) => {
                self.report(Some(destination));
                settings.tuning.probe_delay(settings.retries.offline_retry, self.probes).min(LONGEST_PROBE)
            }
            Err(Refusal::Unavailable(error)) => {
                watchdog.failed(ENDPOINT, &error);
                PAUSE
            }
        }
    }

    fn report(&mut self, full: Option<String>) {
        self.probes = if full.is_some() { self.probes.saturating_add(1) } else { 0 };
        if let Some(destination) = full.as_ref().filter(|_| self.probes == 1) {
            tracing::warn!(destination, "a full queue stops the release of held messages");
        }
        self.reports.send_if_modified(|report| std::mem::replace(&mut report.blocked, full) != report.blocked);
    }
}
