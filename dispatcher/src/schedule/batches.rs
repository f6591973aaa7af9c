//! Which messages go together in one request, and how a rejected batch is divided.
//!
//! A batch starts with the message whose turn it is. Others that are ready join it, and so do those behind each of them
//! in its key's line. Batches are smaller than the rules allow in these cases:
//!
//! | After | The batch |
//! |---|---|
//! | A rejection of a whole batch | Is one of that batch's two halves, until the messages at fault are alone |
//! | More such rejections in a row than one message can cause | Has one message, until a request succeeds |
//! | A 413 | Has at most half the bytes that were refused, until a message gets one alone |
//! | A message's own error | Has only that message, unless answers are itemized |
//! | A message's third offline result in a row | Is halved with each further one, since a message may be the cause |

use std::collections::{BTreeMap, HashSet};

use http::StatusCode;
use waystation_message::DeadReason;

use super::claimed::{Claimed, ReadyList};
use super::context::Context;
use super::memory::Memory;
use super::message::{Message, Seat, Source, Stage};
use super::ordering::Ordering;
use super::protocol::{BatchRules, Fate, Id, Outcome};

const TOO_LARGE: u16 = StatusCode::PAYLOAD_TOO_LARGE.as_u16();
/// A batch's body may be this many times as large as its stored messages, as after a template.
const MOST_GROWTH: usize = 4;
/// So many offline results in a row do not make a message's batch smaller.
const FREE_OFFLINE_RESULTS: u32 = 2;

/// The batches under way, and what earlier ones have shown.
#[derive(Default)]
pub(super) struct Batches {
    /// By the id of each one's first message.
    under_way: BTreeMap<Id, Batch>,
    last_half: u64,
    /// The most bytes of bodies in a batch, if a 413 has shown that the rules allow too many.
    fitting_bytes: Option<usize>,
    /// The batches that have been rejected as a whole since the last success.
    rejected_in_a_row: u32,
    /// Bodies have been read for the next batch, which then goes with those that are there.
    has_loaded: bool,
}

/// The messages of one request.
#[derive(Clone)]
pub(super) struct Batch {
    pub members: Vec<(Id, Seat)>,
    /// The memory that is set aside for its body. A batch of one needs none.
    pub bytes: usize,
}

impl Batches {
    /// The batch that starts with `first`, unless it has to wait for more messages or for their bodies.
    pub(super) fn start(
        &mut self,
        first: Id,
        is_trial: bool,
        ordering: &Ordering,
        claimed: &mut Claimed,
        memory: &mut Memory,
        context: &mut Context,
    ) -> Option<Batch> {
        let rules = context.rules.batch.filter(|_| claimed.counts().loading_to_send == 0)?;
        let message = claimed.get(first)?;
        let is_rejecting = self.rejected_in_a_row > rules.max_messages.ilog2() + 2;
        let limits = BatchRules {
            max_messages: if is_trial || is_rejecting { 1 } else { most_with(message, &rules) },
            max_bytes: self.fitting_bytes.map_or(rules.max_bytes, |fitting| fitting.min(rules.max_bytes)),
            ..rules
        };
        let is_full =
            claimed.counts().unsent >= limits.max_messages || claimed.counts().unsent_bytes >= limits.max_bytes;
        let due_at = message.taken_at + rules.max_wait;
        if !is_full && context.now < due_at && message.half.is_none() && message.source != Source::Retry {
            context.wake_at(due_at);
            return None;
        }

        let mut members = gather(first, &limits, ordering, claimed, context);
        let loaded = members.iter().take_while(|(id, _)| is_loaded(*id, claimed)).count();
        if loaded == 0 || !self.has_loaded {
            self.has_loaded = load(&members, claimed, memory, context);
            if loaded == 0 || self.has_loaded {
                return None;
            }
        }
        self.has_loaded = false;
        members.truncate(loaded);
        let batch = reserve(members, &rules, claimed, memory, context);
        self.under_way.insert(first, batch.clone());
        Some(batch)
    }

    /// Learns from a batch's end, and divides it if it has been rejected as a whole.
    pub(super) fn ended(&mut self, fates: &[(Id, Fate)], claimed: &mut Claimed, memory: &mut Memory) {
        if let Some(batch) = fates.first().and_then(|(first, _)| self.under_way.remove(first)) {
            memory.batch_ended(batch.bytes);
        }
        if fates.iter().any(|(_, fate)| fate.outcome() == Some(Outcome::Success)) {
            self.rejected_in_a_row = 0;
        }
        // A message that is too large by itself explains the 413s of the batches that it was in.
        if fates.iter().any(|(_, fate)| matches!(fate, Fate::Attempted(attempt) if attempt.status == Some(TOO_LARGE))) {
            self.fitting_bytes = None;
        }
        let suspects = Vec::from_iter(fates.iter().filter(|(_, fate)| matches!(fate, Fate::Suspected(_))));
        let Some((_, Fate::Suspected(status))) = suspects.first() else { return };
        let mut bytes = 0;
        for half in suspects.chunks(suspects.len().div_ceil(2)) {
            self.last_half += 1;
            for (id, _) in half {
                claimed.update(*id, |message| {
                    message.half = Some(self.last_half);
                    bytes += message.body_len;
                });
            }
        }
        if *status == Some(TOO_LARGE) {
            self.fitting_bytes = Some(bytes.div_ceil(2).min(self.fitting_bytes.unwrap_or(usize::MAX)));
        } else {
            self.rejected_in_a_row = self.rejected_in_a_row.saturating_add(1);
        }
    }

    /// Forgets the batches that have any of these messages, and returns all of their messages.
    pub(super) fn abandon_with(&mut self, ids: &[Id], memory: &mut Memory) -> Vec<Id> {
        let ids: HashSet<&Id> = ids.iter().collect();
        let mut members = Vec::new();
        for (_, batch) in self.under_way.extract_if(.., |_, batch| batch.members.iter().any(|(id, _)| ids.contains(id)))
        {
            memory.batch_ended(batch.bytes);
            members.extend(batch.members.iter().map(|(id, _)| id));
        }
        members
    }

    /// The worker is rebuilt. What has been learnt about the destination stays.
    pub(super) fn clear(&mut self) {
        self.under_way.clear();
    }

    /// The destination may have changed, so batches start at their full size again.
    pub(super) fn forget_limits(&mut self) {
        self.fitting_bytes = None;
        self.rejected_in_a_row = 0;
    }
}

/// The most messages in a batch that has this one.
fn most_with(message: &Message, rules: &BatchRules) -> usize {
    if message.notes.attempt_log.errors > 0 && !rules.is_itemized {
        return 1;
    }
    let halvings = message.notes.offline_streak.count.saturating_sub(FREE_OFFLINE_RESULTS);
    rules.max_messages.checked_shr(halvings).unwrap_or(0).max(1)
}

/// The messages that can go with `first`, in the order in which they are sent.
fn gather(
    first: Id,
    limits: &BatchRules,
    ordering: &Ordering,
    claimed: &Claimed,
    context: &Context,
) -> Vec<(Id, Seat)> {
    let mut members = Vec::new();
    let (Some(leader), Some(rules)) = (claimed.get(first), &context.rules.batch) else { return members };
    let fits_in = |message: &Message| message.half == leader.half && most_with(message, rules) >= limits.max_messages;
    let may_follow = |(_, message): &(Id, &Message)| {
        let is_sendable = message.notes.attempt_log.dead_reason == DeadReason::Waiting
            && !message.has_expired(&context.rules, context.now);
        // An itemized answer could take a message and reject the one before it.
        message.stage == Stage::Behind && is_sendable && fits_in(message) && !rules.is_itemized
    };
    let list = if leader.notes.offline_streak.count == 0 { ReadyList::Untried } else { ReadyList::Tried };
    let others = claimed.all_ready(list).filter(|(_, message)| fits_in(message));
    let mut seen = HashSet::new();
    let mut bytes = 0;
    for (id, head) in [(first, leader)].into_iter().chain(others).filter(|(id, _)| seen.insert(*id)) {
        let line = head.line().into_iter().flat_map(|key| ordering.followers(key));
        let followers = line.map_while(|id| Some((id, claimed.get(id)?))).take_while(may_follow);
        let seat = if id == first { Seat::First } else { Seat::Beside };
        for (id, message, seat) in
            [(id, head, seat)].into_iter().chain(followers.map(|(id, message)| (id, message, Seat::Behind)))
        {
            bytes += message.body_len;
            if id != first && bytes > limits.max_bytes {
                return members;
            }
            members.push((id, seat));
            if members.len() == limits.max_messages {
                return members;
            }
        }
    }
    members
}

fn is_loaded(id: Id, claimed: &Claimed) -> bool {
    claimed.get(id).is_some_and(|message| message.envelope.is_some())
}

/// Asks for the bodies that are not in memory, and returns whether it has asked for any. Only the first may push others out.
fn load(members: &[(Id, Seat)], claimed: &mut Claimed, memory: &mut Memory, context: &mut Context) -> bool {
    for &(id, seat) in members {
        let Some(size) = claimed.get(id).filter(|message| message.envelope.is_none()).map(|message| message.size)
        else {
            continue;
        };
        let loading = if seat == Seat::Behind { Stage::LoadingBehind } else { Stage::LoadingToSend };
        let may_load = seat == Seat::First || memory.has_room_for(size, claimed, &context.rules);
        if !may_load || !memory.try_reload(id, loading, claimed, context) {
            break;
        }
        if seat != Seat::Behind {
            claimed.unlist(id);
        }
    }
    claimed.counts().loading_to_send > 0
}

/// Sets memory aside for a batch's body, and halves the batch until there is enough.
fn reserve(
    mut members: Vec<(Id, Seat)>,
    rules: &BatchRules,
    claimed: &Claimed,
    memory: &mut Memory,
    context: &Context,
) -> Batch {
    while members.len() > 1 {
        let stored: usize = members.iter().filter_map(|(id, _)| claimed.get(*id)).map(|message| message.size).sum();
        let bytes = rules.max_bytes.min(stored * MOST_GROWTH);
        if memory.try_reserve_batch(bytes, claimed, &context.rules) {
            return Batch { members, bytes };
        }
        members.truncate(members.len() / 2);
    }
    Batch { members, bytes: 0 }
}
