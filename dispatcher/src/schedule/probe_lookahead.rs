//! Finding a message to probe with, once all the claimed ones have failed.
//!
//! The claimed messages may be at fault themselves, and must not keep a healthy destination offline. So this part
//! reads ahead in the queue for one that has not been tried. It claims nothing.

use std::collections::HashSet;
use std::time::Duration;

use waystation_message::{Lane, Timestamp};
use waystation_queue::{Cursor, StoredMessage};

use super::circuit::Circuit;
use super::claimed::{Claimed, ReadyList};
use super::context::Context;
use super::memory::Memory;
use super::message::Source;
use super::ordering::Ordering;
use super::prefetch::{self, Prefetch};
use super::protocol::{Action, Id, Key};

/// How many of the messages that were read ahead are kept to probe with again.
const MAX_KEPT_MESSAGES: usize = 4;
/// Reading ahead stops once this many keys have been passed over.
const MAX_PASSED_KEYS: usize = 10_000;
/// The longest wait after finding the end of the queue.
const REST: Duration = Duration::from_secs(1);

/// How far the queue has been read ahead.
#[derive(Default)]
pub(super) struct ProbeLookahead {
    /// Where the next read starts. It is empty until the first read of an outage.
    cursor: Option<Cursor>,
    /// The keys that have a message before the cursor which is not in hand. No later message of theirs may go.
    passed_keys: HashSet<Key>,
    is_reading: bool,
    resting_until: Timestamp,
}

impl ProbeLookahead {
    /// A message with this key stays in the queue and is not in hand.
    pub(super) fn pass(&mut self, key: Key) {
        self.passed_keys.insert(key);
    }

    /// Asks for the next message, if the destination is doubted and there is no untried one to probe it with.
    pub(super) fn start(
        &mut self,
        circuit: &Circuit,
        prefetch: &Prefetch,
        claimed: &mut Claimed,
        memory: &mut Memory,
        context: &mut Context,
    ) {
        if self.is_reading {
            return;
        }
        if !circuit.is_doubted() {
            if self.cursor.is_some() {
                *self = Self::default();
            }
            return;
        }
        let no_more_is_claimed = circuit.is_offline() || prefetch::room(Lane::Durable, claimed, &context.rules) == 0;
        let has_room =
            claimed.counts().of(Source::Ahead) <= MAX_KEPT_MESSAGES && self.passed_keys.len() < MAX_PASSED_KEYS;
        let has_candidate = claimed.counts().loading_to_send > 0 || claimed.first_ready(ReadyList::Untried).is_some();
        if !no_more_is_claimed || context.rules.one_key || !has_room || has_candidate {
            return;
        }
        if self.resting_until > context.now {
            context.wake_at(self.resting_until);
            return;
        }
        let from = self.cursor.unwrap_or_default().max(prefetch.claimed_until());
        self.cursor = Some(from);
        self.is_reading = memory.try_read(Action::ReadAhead(from), claimed, context);
    }

    /// A read has found the end of the queue.
    pub(super) fn found_nothing(&mut self, circuit: &Circuit, context: &Context) {
        self.is_reading = false;
        self.resting_until = context.now + REST.min(circuit.probe_delay(&context.rules) / 2);
    }

    /// A read has found a message. Returns it if it may be a probe.
    pub(super) fn found(
        &mut self,
        stored: StoredMessage,
        prefetch: &Prefetch,
        ordering: &Ordering,
        claimed: &Claimed,
    ) -> Option<StoredMessage> {
        self.is_reading = false;
        self.cursor = Some(stored.handle.cursor().after());
        // A message that a pull has reached is in hand or finished, however long ago.
        if claimed.knows(stored.handle) || stored.handle.cursor() < prefetch.claimed_until() {
            return None;
        }
        if let Some(key) = stored.envelope.key
            && (ordering.is_known(key) || self.passed_keys.contains(&key))
        {
            self.pass(key);
            return None;
        }
        Some(stored)
    }
}

/// Whether a message that has just had an offline result was read ahead, and enough others are kept.
pub(super) fn is_spare(id: Id, claimed: &Claimed) -> bool {
    claimed.counts().of(Source::Ahead) > MAX_KEPT_MESSAGES
        && claimed.get(id).is_some_and(|message| message.source == Source::Ahead)
}
