//! Claiming messages from the queue, within the limits on their number and their bytes.

use waystation_jetstream::{Pull, PullEnd};
use waystation_message::Lane;
use waystation_message::compressed::MAX_RATIO;
use waystation_queue::{Cursor, StoredMessage};

use super::circuit::Circuit;
use super::claimed::Claimed;
use super::context::Context;
use super::memory::{Memory, Need};
use super::message::Source;
use super::protocol::{Action, Rules};

/// The most that one pull's messages may take in memory, unless a message is larger. They are then at most 1 MiB as they
/// are stored. Many workers share a connection, which must not be flooded.
const MAX_PULL_BYTES: usize = MAX_RATIO << 20;
const MIN_PULL_BYTES: usize = 16 << 10;

/// The pulls on the queue's two lanes.
#[derive(Default)]
pub(super) struct Prefetch {
    lanes: [LaneState; 2],
    /// The queue has had non-durable copies.
    has_once: bool,
    /// Every durable message before this cursor is in hand or finished.
    claimed_until: Cursor,
    /// The last message that was claimed had expired, so the next ones may have too.
    is_expiring: bool,
}

#[derive(Default)]
struct LaneState {
    is_pulling: bool,
    /// How many messages the pull under way has brought.
    received: usize,
    /// How many pulls in a row have brought nothing, because the next message was too large for them.
    oversize_pulls: u32,
}

impl Prefetch {
    /// Every durable message before this cursor is in hand or finished.
    pub(super) fn claimed_until(&self) -> Cursor {
        self.claimed_until
    }

    /// The queue may have non-durable copies, so their lane must be pulled even if the destination is durable.
    pub(super) fn expect_once_copies(&mut self) {
        self.has_once = true;
    }

    /// A pull has brought a message.
    pub(super) fn received(&mut self, lane: Lane, stored: &StoredMessage, has_expired: bool, memory: &mut Memory) {
        self.is_expiring = has_expired;
        self.lanes[lane as usize].received += 1;
        memory.pull_brought(lane, stored.envelope.size());
        if lane == Lane::Durable {
            self.claimed_until = stored.handle.cursor().after();
        }
    }

    pub(super) fn pull_ended(&mut self, lane: Lane, end: PullEnd, memory: &mut Memory) {
        let state = &mut self.lanes[lane as usize];
        let was_too_small = end == PullEnd::NextTooLarge && state.received == 0;
        let oversize_pulls = if was_too_small { state.oversize_pulls.saturating_add(1) } else { 0 };
        *state = LaneState { oversize_pulls, ..LaneState::default() };
        memory.pull_ended(lane);
    }

    /// Starts a pull on each lane that has room for one.
    pub(super) fn start(&mut self, circuit: &Circuit, claimed: &Claimed, memory: &mut Memory, context: &mut Context) {
        for lane in [Lane::Durable, Lane::Once] {
            let gets_one_attempt = lane == Lane::Once && !context.rules.durable;
            let is_in_use = lane == Lane::Durable || gets_one_attempt || self.has_once;
            if !is_in_use || self.lanes[lane as usize].is_pulling {
                continue;
            }
            // While nothing can be sent the messages stay where they are, except for one to probe with or to watch the age of.
            let is_probed = (circuit.is_offline() && !gets_one_attempt) || context.rules.halted;
            if is_probed && claimed.counts().of(lane.into()) > 0 {
                continue;
            }
            let Some(mut pull) = self.size_pull(lane, claimed, memory, context) else { continue };
            if is_probed && !self.is_expiring {
                pull.messages = 1;
            }
            self.lanes[lane as usize].is_pulling = true;
            memory.pull_started(lane, pull.bytes);
            context.ask(Action::Pull(lane, pull));
        }
    }

    /// How much to pull, if it is time to.
    fn size_pull(&self, lane: Lane, claimed: &Claimed, memory: &mut Memory, context: &mut Context) -> Option<Pull> {
        let rules = &context.rules;
        let counts = claimed.counts();
        let room = room(lane, claimed, rules);
        // Pulling only when half the window is free makes for fewer and larger pulls.
        let is_running_low = counts.ready < rules.handlers().max(rules.batch.map_or(0, |batch| batch.max_messages))
            || lane == Lane::Once;
        if room == 0 || !(is_running_low || room >= window(lane, claimed, rules) / 2) {
            return None;
        }
        let share = memory.share();
        let spare = share.saturating_sub(memory.bytes_held(claimed, rules)).min(MAX_PULL_BYTES).min(share / 2);
        let pull = match self.lanes[lane as usize].oversize_pulls {
            0 if spare >= MIN_PULL_BYTES => return Some(Pull { messages: room, bytes: spare }),
            0 => Pull { messages: room, bytes: MIN_PULL_BYTES },
            failed => Pull { messages: 1, bytes: Pull::bytes_for_any(rules.largest_message, failed - 1) },
        };
        // Beyond its share, a worker takes only what an idle handler needs.
        let lane_is_empty = counts.of(lane.into()) == 0;
        if !lane_is_empty && counts.ready > 0 {
            return None;
        }
        let need = if lane_is_empty || counts.bytes == 0 { Need::First } else { Need::More };
        memory.try_borrow(need, pull.bytes, claimed, context).then_some(pull)
    }
}

/// How many more messages may be claimed from a lane.
pub(super) fn room(lane: Lane, claimed: &Claimed, rules: &Rules) -> usize {
    window(lane, claimed, rules).saturating_sub(claimed.counts().of(lane.into()))
}

/// A lane's part of the window. The lanes share it, but neither can take more than half from the other.
fn window(lane: Lane, claimed: &Claimed, rules: &Rules) -> usize {
    let whole = rules.tuning.window();
    let other = match lane {
        Lane::Durable => Source::Once,
        Lane::Once => Source::Durable,
    };
    whole.saturating_sub(claimed.counts().of(other)).max(whole.div_ceil(2))
}
