//! The held messages that the releaser has claimed, and which of them may be released together.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::hash::Hash;

use waystation_jetstream::Receipt;
use waystation_message::pack::Part;
use waystation_message::{DeadReason, Envelope, Position};
use waystation_queue::Record;
use waystation_routing::Standing;

use super::protocol::{CopyKind, Match, Release, Rules};

/// The most messages whose partial release is remembered. Forgetting one can only repeat a copy.
const MAX_PARTLY_RELEASED: usize = 4096;

/// The messages that the consumer has brought and that still need copies, in the endpoint queue's order.
pub(super) struct Claims<D> {
    claims: VecDeque<Claim<D>>,
    /// The destinations that have their copy of a message that still needs others. This outlives the claim, since
    /// NATS recognises a repeated copy only for a while.
    served: BTreeMap<Position, Vec<D>>,
}

/// One claimed message.
pub(super) struct Claim<D> {
    pub position: Position,
    pub receipt: Option<Receipt>,
    pub kind: CopyKind,
    size: usize,
    /// `None` while the message is not in memory.
    envelope: Option<Envelope>,
    /// `None` until the message has been routed by the current config.
    matches: Option<Vec<Match<D>>>,
}

impl<D> Claim<D> {
    fn record(&self) -> Option<Record> {
        Some(Record { position: self.position, part: Part::ONLY, envelope: self.envelope.clone()?, receipt: None })
    }
}

impl<D: Clone + Eq + Hash> Claims<D> {
    pub(super) fn new() -> Self {
        Self { claims: VecDeque::new(), served: BTreeMap::new() }
    }

    pub(super) fn len(&self) -> usize {
        self.claims.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.claims.is_empty()
    }

    /// The size of all claimed messages, which is what they would take if all were in memory.
    pub(super) fn bytes(&self) -> usize {
        self.claims.iter().map(|claim| claim.size).sum()
    }

    pub(super) fn bytes_in_memory(&self) -> usize {
        self.claims.iter().filter(|claim| claim.envelope.is_some()).map(|claim| claim.size).sum()
    }

    pub(super) fn oldest(&self) -> Option<Position> {
        self.claims.front().map(|claim| claim.position)
    }

    /// Claims a message. One that is claimed already keeps its place, and takes the new receipt.
    pub(super) fn add(&mut self, Record { position, envelope, receipt, .. }: Record) {
        if let Some(claim) = self.find(position) {
            claim.receipt = receipt;
            return;
        }
        let is_unreadable = envelope.dead_reason() == DeadReason::Unreadable;
        let kind = if is_unreadable { CopyKind::DeadLetter } else { CopyKind::Queued };
        let size = envelope.size();
        self.claims.push_back(Claim { position, receipt, kind, size, envelope: Some(envelope), matches: None });
    }

    /// Gives up one claim. The message stays in the endpoint queue.
    pub(super) fn take(&mut self, position: Position) -> Option<Claim<D>> {
        let index = self.claims.iter().position(|claim| claim.position == position)?;
        self.claims.remove(index)
    }

    /// Gives up every claim.
    pub(super) fn clear(&mut self) {
        self.claims.clear();
    }

    pub(super) fn kind(&mut self, position: Position) -> Option<CopyKind> {
        self.find(position).map(|claim| claim.kind)
    }

    /// Drops the oldest `count` messages from memory. Each is read again when its turn comes.
    pub(super) fn evict(&mut self, count: usize) {
        for claim in self.claims.iter_mut().take(count) {
            claim.envelope = None;
        }
    }

    /// Those of the oldest `count` messages that are not in memory.
    pub(super) fn evicted(&self, count: usize) -> Vec<Position> {
        self.claims.iter().take(count).filter(|claim| claim.envelope.is_none()).map(|claim| claim.position).collect()
    }

    pub(super) fn restore(&mut self, record: Record) {
        if let Some(claim) = self.find(record.position) {
            claim.envelope = Some(record.envelope);
        }
    }

    /// Up to `count` messages that could be in the next wave, but have not been routed by the current config.
    pub(super) fn unrouted(&self, count: usize) -> Vec<Record> {
        let in_memory = self.claims.iter().take_while(|claim| claim.envelope.is_some());
        let unrouted = in_memory.filter(|claim| claim.kind == CopyKind::Queued && claim.matches.is_none());
        unrouted.filter_map(Claim::record).take(count).collect()
    }

    pub(super) fn set_matches(&mut self, position: Position, matches: Vec<Match<D>>) {
        if let Some(claim) = self.find(position) {
            claim.matches = Some(matches);
        }
    }

    pub(super) fn forget_matches(&mut self) {
        for claim in &mut self.claims {
            claim.matches = None;
        }
    }

    /// Notes that these destinations have their copy of a message that still needs others.
    pub(super) fn add_served(&mut self, position: Position, destinations: Vec<D>) {
        if destinations.is_empty() {
            return;
        }
        self.served.entry(position).or_default().extend(destinations);
        if self.served.len() > MAX_PARTLY_RELEASED {
            self.served.pop_first();
        }
    }

    /// Returns the destinations that [`Self::add_served`] has noted, and forgets them.
    pub(super) fn take_served(&mut self, position: Position) -> Vec<D> {
        self.served.remove(&position).unwrap_or_default()
    }

    /// Up to `count` of the oldest messages, none of which shares a key at any destination with an older claim.
    pub(super) fn wave(&self, count: usize, rules: &Rules<D>) -> Vec<Release<D>> {
        let no_key =
            |destination: &D| Match { destination: destination.clone(), key: None, standing: Standing::Matched };
        let dead_letters: Vec<_> = rules.dead_letter_destinations.iter().map(no_key).collect();
        let mut taken_keys = HashSet::new();
        let mut wave = Vec::new();
        for claim in &self.claims {
            let matches = match (claim.kind, &claim.matches) {
                (CopyKind::DeadLetter, _) => &dead_letters,
                (CopyKind::Queued, Some(matches)) => matches,
                // Its keys are not known, so nothing behind it may go.
                (CopyKind::Queued, None) => break,
            };
            // A message that must wait takes its keys too, so that nothing behind it overtakes it.
            let mut must_wait = false;
            for Match { destination, key, .. } in matches {
                if let Some(key) = key {
                    must_wait |= !taken_keys.insert((destination, key));
                }
            }
            if must_wait {
                continue;
            }
            let Some(record) = claim.record() else { break };
            let served = self.served.get(&claim.position).map_or(&[][..], Vec::as_slice);
            let copies = matches.iter().filter(|copy| !served.contains(&copy.destination)).cloned().collect();
            wave.push(Release { record, kind: claim.kind, copies });
            if wave.len() == count {
                break;
            }
        }
        wave
    }

    fn find(&mut self, position: Position) -> Option<&mut Claim<D>> {
        self.claims.iter_mut().find(|claim| claim.position == position)
    }
}
