//! Every decision of the releaser. Events and the time go in, and actions come out.
//!
//! Messages leave the endpoint queue in waves, from its front. A wave is read if it is not in memory, routed, stored
//! and removed. These invariants hold throughout:
//!
//! - **No loss.** A message is removed only when every destination that it matches is served, or when it has been
//!   counted as unmatched. A read that finds nothing removes nothing, since a disk error looks the same.
//! - **Order.** A wave has no two messages with one key at one destination, and the next wave starts only when this
//!   one's removals are confirmed. So order survives even a crash.
//! - **Limits.** A wave has at most `handlers` messages, and at most a window of messages is claimed.
//!
//! The caller repeats three steps: [`Scheduler::configure`] if the config has changed, [`Scheduler::next_action`],
//! and [`Scheduler::handle`] for what came of that action and for what the consumer has brought.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::mem::take;
use std::time::Duration;

use waystation_cluster::Refusal;
use waystation_jetstream::{Error, Pull, PullEnd, Receipt};
use waystation_message::{Position, Queue, Timestamp};
use waystation_queue::Record;

use super::claims::Claims;
use super::protocol::{Action, Conditions, CopyKind, Event, Outcome, Removal, Rules};
use crate::recent::Recent;

/// How long the set of destinations must be unchanged, so that all that were applied together get the backlog.
pub(super) const SETTLED_AFTER: Duration = Duration::from_secs(5);
/// The longest that changes of that set put the release off. After that it goes on through further changes.
pub(super) const MAX_SETTLING: Duration = Duration::from_secs(15);
/// How long the messages in memory are taken to be still held. The admin API purges by itself when no releaser
/// answers, as when this pod is cut off from NATS. Reading the oldest claim again reveals such a purge.
pub(super) const TRUSTED_FOR: Duration = Duration::from_millis(500);
/// A full queue is probed as an offline destination is, but at least this often.
const MAX_PROBE_DELAY: Duration = Duration::from_secs(2);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(200);

pub(super) struct Scheduler<D> {
    rules: Rules<D>,
    destinations_changed_at: Timestamp,
    /// When the first of the changes came that have followed one another with no rest between.
    changing_since: Timestamp,
    claims: Claims<D>,
    consumer: ConsumerState,
    /// The messages that have all their copies, and whose removal is not yet confirmed.
    removals: BTreeMap<Position, Option<Receipt>>,
    released: Recent,
    uncounted_unmatched: u64,
    /// The last time at which no claimed message had been purged.
    verified_at: Timestamp,
    /// The next wave is being read and routed.
    preparing_wave: bool,
    attempts_since_refresh: u32,
    paused_until: Timestamp,
    full_queue: Option<FullQueue>,
}

/// What is known of the current consumer.
#[derive(Default)]
struct ConsumerState {
    must_be_replaced: bool,
    pulling: bool,
    /// The pulls that ended on a message too large for them, since the last message came.
    oversize_pulls: u32,
    next_scan_at: Timestamp,
    /// The last scan found messages, and none has come since.
    starved: bool,
    /// An unreadable message was left in the endpoint queue, because it could not become a dead letter.
    left_unreadable: bool,
}

/// The full queue that stops the release.
struct FullQueue {
    destination: String,
    /// The waves in a row that a full queue has stopped.
    probes: u32,
}

impl<D: Clone + Eq + Hash> Scheduler<D> {
    /// Starts with a consumer that is new.
    pub(super) fn new(rules: Rules<D>, now: Timestamp) -> Self {
        Self {
            consumer: ConsumerState { next_scan_at: now + rules.tuning.scan_interval, ..ConsumerState::default() },
            rules,
            destinations_changed_at: now,
            changing_since: now,
            claims: Claims::new(),
            removals: BTreeMap::new(),
            released: Recent::default(),
            uncounted_unmatched: 0,
            verified_at: now,
            preparing_wave: false,
            attempts_since_refresh: 0,
            paused_until: now,
            full_queue: None,
        }
    }

    pub(super) fn rules(&self) -> &Rules<D> {
        &self.rules
    }

    /// Takes in a new config. Every claimed message is routed again.
    pub(super) fn configure(&mut self, rules: Rules<D>, now: Timestamp) {
        if rules.destinations != self.rules.destinations {
            // The first destinations after a time with none always get their whole wait.
            if now >= self.destinations_changed_at + SETTLED_AFTER || self.rules.destinations.is_empty() {
                self.changing_since = now;
            }
            self.destinations_changed_at = now;
        }
        self.rules = rules;
        self.claims.forget_matches();
        // The new config may have a place for those messages, and a new consumer brings them again at once.
        if self.consumer.left_unreadable {
            self.start_over();
        }
    }

    /// Gives up every claim, so that a new consumer brings again whatever is still held.
    pub(super) fn start_over(&mut self) {
        self.claims.clear();
        self.preparing_wave = false;
        self.consumer.must_be_replaced = true;
    }

    /// Whether held messages may go.
    pub(super) fn may_release(&self, conditions: Conditions) -> bool {
        let settled_at = (self.destinations_changed_at + SETTLED_AFTER).min(self.changing_since + MAX_SETTLING);
        let is_settled = conditions.now >= settled_at;
        // With no destination, every message would be dropped as unmatched.
        conditions.config_is_confirmed && is_settled && !self.rules.holding && !self.rules.destinations.is_empty()
    }

    /// Whether there is work that no full queue holds up. If that lasts with no progress, the releaser has stalled.
    pub(super) fn has_work_due(&self) -> bool {
        self.consumer.starved || !self.removals.is_empty() || (!self.claims.is_empty() && self.full_queue.is_none())
    }

    /// The id of the destination whose full queue stops the release.
    pub(super) fn blocked_by(&self) -> Option<&str> {
        self.full_queue.as_ref().map(|full| full.destination.as_str())
    }

    /// Whether a message has all its copies, and has not been removed yet.
    pub(super) fn is_to_be_removed(&self, position: Position) -> bool {
        self.removals.contains_key(&position)
    }

    pub(super) fn bytes_in_memory(&self) -> usize {
        self.claims.bytes_in_memory()
    }

    /// The next step in ending the last wave, if it needs one. A caller that is about to stop or purge takes these.
    pub(super) fn next_to_finish_wave(&mut self) -> Option<Action<D>> {
        // Counting comes before removing, so that a message cannot vanish uncounted between the two.
        if self.uncounted_unmatched > 0 {
            return Some(Action::CountUnmatched(take(&mut self.uncounted_unmatched)));
        }
        let removals = self.removals.iter().map(|(&position, receipt)| Removal { position, receipt: receipt.clone() });
        (!self.removals.is_empty()).then(|| Action::Remove(removals.collect()))
    }

    pub(super) fn next_action(&mut self, conditions: Conditions) -> Action<D> {
        let now = conditions.now;
        if self.consumer.must_be_replaced {
            self.claims.clear();
            self.consumer = ConsumerState { next_scan_at: now + self.rules.tuning.scan_interval, ..Default::default() };
            self.verified_at = now;
            return Action::ReplaceConsumer;
        }
        let is_paused = now < self.paused_until;
        if !is_paused && let Some(action) = self.next_to_finish_wave() {
            return action;
        }
        if !self.may_release(conditions) {
            self.claims.evict(usize::MAX);
            self.full_queue = None;
            return Action::Wait(None);
        }
        if let Some(pull) = self.next_pull(conditions.max_payload) {
            return Action::Pull(pull);
        }
        if is_paused {
            return Action::Wait(Some(self.paused_until));
        }
        if !self.claims.is_empty() {
            return self.next_for_wave(conditions);
        }
        self.full_queue = None;
        if now >= self.consumer.next_scan_at { Action::Scan } else { Action::Wait(Some(self.consumer.next_scan_at)) }
    }

    fn next_pull(&mut self, max_payload: usize) -> Option<Pull> {
        let window = self.rules.tuning.window();
        let room = window.saturating_sub(self.claims.len() + self.removals.len());
        if self.consumer.pulling || room <= window / 2 || self.claims.bytes() >= max_payload {
            return None;
        }
        self.consumer.pulling = true;
        // The first oversize pull may only have been filled by the messages before the one that did not fit.
        Some(match self.consumer.oversize_pulls {
            0 | 1 => Pull { messages: room, bytes: Pull::bytes_for_any(max_payload, 0) },
            failed => Pull { messages: 1, bytes: Pull::bytes_for_any(max_payload, failed - 2) },
        })
    }

    fn next_for_wave(&mut self, conditions: Conditions) -> Action<D> {
        // This is asked once for each wave, or slow reading and routing could keep a wave from ever starting.
        if !self.preparing_wave && conditions.now.since(self.verified_at) > TRUSTED_FOR {
            self.claims.evict(1);
        }
        self.preparing_wave = true;
        let size = self.wave_size(conditions.attempts_left);
        let evicted = self.claims.evicted(size);
        if !evicted.is_empty() {
            return Action::Read(evicted);
        }
        let unrouted = self.claims.unrouted(size);
        if !unrouted.is_empty() {
            return Action::Route(unrouted);
        }
        self.preparing_wave = false;
        Action::Store(self.claims.wave(size, &self.rules))
    }

    fn wave_size(&self, attempts_left: usize) -> usize {
        let tuning = &self.rules.tuning;
        let until_refresh = match tuning.memory_queue_refresh_rate {
            0 => u32::MAX,
            rate => rate.saturating_sub(self.attempts_since_refresh),
        };
        attempts_left.min(tuning.handlers.min(until_refresh) as usize).max(1)
    }

    pub(super) fn handle(&mut self, event: Event<D>, now: Timestamp) {
        match event {
            Event::Arrived(record) => self.arrived(*record),
            Event::PullEnded(end) => {
                self.consumer.pulling = false;
                self.consumer.oversize_pulls += u32::from(end == Ok(PullEnd::NextTooLarge));
            }
            Event::Scanned { found_messages } => {
                self.consumer.starved = found_messages && !self.consumer.left_unreadable;
                self.consumer.next_scan_at = now + self.rules.tuning.scan_interval;
            }
            Event::Read(reads) => self.read(reads, now),
            Event::Routed(routes) => {
                for (position, matches) in routes {
                    self.claims.set_matches(position, matches);
                }
            }
            Event::Stored(outcomes) => self.stored(outcomes, now),
            Event::Removed(results) => {
                for (position, result) in results {
                    match result {
                        Ok(()) => _ = self.removals.remove(&position),
                        Err(_) => self.paused_until = now + PAUSE_AFTER_FAILURE,
                    }
                }
            }
        }
    }

    fn arrived(&mut self, record: Record) {
        self.consumer.starved = false;
        self.consumer.oversize_pulls = 0;
        // A released message comes again when its acknowledgement was lost.
        if self.removals.contains_key(&record.position) || self.released.has(Queue::Queue, record.position) {
            self.removals.insert(record.position, record.receipt);
        } else {
            self.claims.add(record);
        }
    }

    fn read(&mut self, reads: Vec<(Position, Result<Option<Record>, Error>)>, now: Timestamp) {
        for (position, result) in reads {
            match result {
                Ok(Some(record)) if record.position == position => {
                    if self.claims.oldest() == Some(position) {
                        self.verified_at = now;
                    }
                    self.claims.restore(record);
                }
                // The message may be gone, or NATS may have failed to read it. A new consumer shows which.
                Ok(_) => self.start_over(),
                Err(_) => {
                    self.preparing_wave = false;
                    self.paused_until = now + PAUSE_AFTER_FAILURE;
                }
            }
        }
    }

    fn stored(&mut self, outcomes: Vec<Outcome<D>>, now: Timestamp) {
        let attempts = outcomes.len() as u32;
        let mut full = None;
        let mut has_failed = false;
        for outcome in outcomes {
            match self.settle(outcome) {
                Ok(()) => {}
                Err(Refusal::Full(destination)) => full = full.or(Some(destination)),
                Err(Refusal::Unavailable(_)) => has_failed = true,
            }
        }
        let tuning = &self.rules.tuning;
        if let Some(destination) = full {
            let probes = self.full_queue.as_ref().map_or(0, |full| full.probes).saturating_add(1);
            self.paused_until = now + tuning.probe_delay(self.rules.offline_retry, probes).min(MAX_PROBE_DELAY);
            self.full_queue = Some(FullQueue { destination, probes });
        } else if has_failed {
            self.paused_until = now + PAUSE_AFTER_FAILURE;
        } else {
            self.full_queue = None;
        }
        self.attempts_since_refresh = self.attempts_since_refresh.saturating_add(attempts);
        if tuning.memory_queue_refresh_rate > 0 && self.attempts_since_refresh >= tuning.memory_queue_refresh_rate {
            self.attempts_since_refresh = 0;
            self.claims.evict(usize::MAX);
        }
    }

    /// Decides what becomes of one message of a wave. An error means that it stays claimed, and holds up the release.
    fn settle(&mut self, Outcome { position, served, refusal }: Outcome<D>) -> Result<(), Refusal> {
        let is_unreadable = self.claims.kind(position) == Some(CopyKind::DeadLetter);
        if is_unreadable && (refusal.is_some() || self.rules.dead_letter_destinations.is_empty()) {
            // It has no key, so nothing needs to wait for it. It is not acknowledged, and so NATS brings it again.
            self.claims.add_served(position, served);
            self.claims.take(position);
            self.consumer.left_unreadable = true;
            return Ok(());
        }
        if let Some(refusal) = refusal {
            self.claims.add_served(position, served);
            return Err(refusal);
        }
        let Some(claim) = self.claims.take(position) else { return Ok(()) };
        let served_before = self.claims.take_served(position);
        if served.is_empty() && served_before.is_empty() {
            self.uncounted_unmatched += 1;
        }
        self.released.add(Queue::Queue, position, self.rules.tuning.window());
        self.removals.insert(position, claim.receipt);
        Ok(())
    }
}
