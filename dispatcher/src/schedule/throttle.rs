//! The pace that a destination takes, as learnt from its 429s.
//!
//! | Phase | Entered | The pace |
//! |---|---|---|
//! | Measuring | On a first 429 with no `Retry-After` | None yet. The answers are counted |
//! | Searching | On a first 429 with `Retry-After`, or on a flood of 429s | It starts low, and doubles quickly |
//! | Holding | On a later 429 | Just under the rate that was taken. It grows slowly at first, and then faster |
//!
//! Pacing ends when the pace has grown so far that it limits nothing. It also starts afresh when the destination takes
//! much less than it did at a higher pace. Its 429s then do not depend on the pace, and slowing further would not help.

use std::time::Duration;

use waystation_message::Timestamp;

const SECOND: Duration = Duration::from_secs(1);
/// The pace is set to this share of the rate that was taken.
const MARGIN: f64 = 0.95;
/// The lowest pace, in requests a second. Below it, the circuit's own waits take over.
const MIN_PACE: f64 = 0.5;
/// The pace from which a search starts, unless a higher rate is known to be taken.
const FIRST_PACE: f64 = 50.0;
/// A searching pace doubles in this time.
const SEARCH_DOUBLING: Duration = Duration::from_millis(500);
/// A held pace first doubles after this time.
const MIN_HOLD: Duration = Duration::from_secs(6);
/// After a pause it is held for this many times the pause, up to [`MAX_HOLD`], so that pauses stay rare.
const HOLD_PER_PAUSE: u32 = 10;
const MAX_HOLD: Duration = Duration::from_mins(1);
/// Pacing ends when the pace has doubled this often.
const LAST_DOUBLING: f64 = 14.0;
/// Measuring ends when no 429 has come for this long.
const MEASURING_TIMEOUT: Duration = Duration::from_secs(2);
/// A rate is measured over at least this time.
const MIN_SAMPLE_TIME: Duration = Duration::from_millis(100);
/// A rate is measured over at least this many answers, or else over a second.
const MIN_SAMPLE_SIZE: u32 = 20;
/// A shorter sample will do once it has this many refusals, beyond two for each request that was taken.
const FLOOD: u32 = 32;
/// Pacing starts afresh when the rate that is taken falls below this share of its best.
const FUTILE_SHARE: f64 = 2.0 / 3.0;

/// Learns how many requests a second a destination takes.
#[derive(Default)]
pub(super) struct Throttle {
    /// It is empty while there is no recent 429.
    round: Option<Round>,
    /// How long the last request that was taken lasted.
    latency: Duration,
}

/// The time from one change of pace to the next.
struct Round {
    phase: Phase,
    /// When its requests may start. A 429 for an earlier request says nothing about this pace.
    began: Timestamp,
    /// The highest rate that was taken in the rounds before it.
    best_rate: f64,
    last_refusal: Timestamp,
    refusals: u32,
    /// The requests that were taken in about the last second, and in the one before that.
    taken: [AnswerCount; 2],
}

#[derive(Clone, Copy)]
enum Phase {
    Measuring,
    Searching { from: f64 },
    Holding { from: f64, doubles_after: Duration },
}

/// A count of requests since a time.
#[derive(Clone, Copy)]
struct AnswerCount {
    since: Timestamp,
    count: u32,
}

impl Throttle {
    /// The most requests a second, if the destination is being paced.
    pub(super) fn pace(&self, now: Timestamp) -> Option<f64> {
        let round = self.round.as_ref().filter(|round| !round.is_over(now))?;
        match round.phase {
            Phase::Measuring => None,
            Phase::Searching { from } | Phase::Holding { from, .. } => Some(from * round.doublings(now).exp2()),
        }
    }

    /// What was learnt no longer holds.
    pub(super) fn forget(&mut self) {
        self.round = None;
    }

    /// A request has had a success or an error.
    pub(super) fn taken(&mut self, started: Timestamp, now: Timestamp) {
        self.latency = now.since(started);
        self.round.take_if(|round| round.is_over(now));
        let Some(round) = self.round.as_mut().filter(|round| now >= round.began) else { return };
        let [earlier, latest] = &mut round.taken;
        if now.since(latest.since) >= SECOND.max(self.latency) && latest.count >= MIN_SAMPLE_SIZE {
            *earlier = *latest;
            *latest = AnswerCount { since: now, count: 0 };
        }
        latest.count = latest.count.saturating_add(1);
    }

    /// A request has had a 429, after which nothing is sent for the length of `pause`.
    pub(super) fn refused(&mut self, started: Timestamp, pause: Duration, now: Timestamp) {
        let Some(round) = self.round.as_mut().filter(|round| !round.is_over(now)) else {
            self.round = Some(Round::first(FIRST_PACE, pause, now));
            return;
        };
        round.last_refusal = now;
        if started < round.began {
            return;
        }
        round.refusals = round.refusals.saturating_add(1);
        if !pause.is_zero() || round.has_sample(self.latency, now) {
            *round = round.next(pause, now);
        }
    }
}

impl Round {
    fn new(phase: Phase, best_rate: f64, began: Timestamp) -> Self {
        let taken = [AnswerCount { since: began, count: 0 }; 2];
        Self { phase, began, best_rate, last_refusal: began, refusals: 0, taken }
    }

    /// The round after a first 429.
    fn first(search_from: f64, pause: Duration, now: Timestamp) -> Self {
        let phase = if pause.is_zero() { Phase::Measuring } else { Phase::Searching { from: search_from } };
        Self::new(phase, 0.0, now + pause)
    }

    /// The round that follows when a 429 ends this one.
    fn next(&self, pause: Duration, now: Timestamp) -> Self {
        let count = f64::from(self.count());
        // A destination that takes nothing is away, which says nothing about its rate.
        if count == 0.0 {
            return Self::new(self.phase, self.best_rate, now + pause);
        }
        // A pause lets the destination save up for a burst. Counting a part of it keeps that burst out of the rate.
        let span = now.since(self.taken[0].since) + pause.min(SECOND) / 4;
        let seconds = span.max(Duration::from_millis(1)).as_secs_f64();
        if span < MIN_SAMPLE_TIME && pause.is_zero() {
            // A flood has cut the sample short, so its rate is only a place to search from.
            let from = (count / seconds / 2.0).max(MIN_PACE);
            return Self::new(Phase::Searching { from }, self.best_rate, now);
        }
        // A count can be off by one, which must not look like a fall.
        if (count + 1.0) / seconds < self.best_rate * FUTILE_SHARE {
            return Self::first(FIRST_PACE.max(self.best_rate * 2.0), pause, now);
        }
        let best_rate = self.best_rate.max((count - 1.0) / seconds);
        let from = (count / seconds * MARGIN).max(MIN_PACE);
        let doubles_after = pause.saturating_mul(HOLD_PER_PAUSE).clamp(MIN_HOLD, MAX_HOLD);
        Self::new(Phase::Holding { from, doubles_after }, best_rate, now + pause)
    }

    fn count(&self) -> u32 {
        self.taken[0].count.saturating_add(self.taken[1].count)
    }

    /// Whether enough has happened to measure a rate. Slow answers come in clumps, so they need a longer time.
    fn has_sample(&self, latency: Duration, now: Timestamp) -> bool {
        let age = now.since(self.began);
        let has_enough_answers = self.count().saturating_add(self.refusals) >= MIN_SAMPLE_SIZE || age >= SECOND;
        let is_flooded = self.refusals >= self.count().saturating_mul(2).saturating_add(FLOOD);
        let is_large_enough = is_flooded || (has_enough_answers && age >= MIN_SAMPLE_TIME);
        self.count() > 0 && is_large_enough && age >= latency.saturating_mul(2)
    }

    /// How often the pace has doubled since the round began.
    fn doublings(&self, now: Timestamp) -> f64 {
        let age = now.since(self.began);
        match self.phase {
            Phase::Measuring => 0.0,
            Phase::Searching { .. } => age.div_duration_f64(SEARCH_DOUBLING),
            Phase::Holding { doubles_after, .. } => age.div_duration_f64(doubles_after).powi(2),
        }
    }

    fn is_over(&self, now: Timestamp) -> bool {
        match self.phase {
            Phase::Measuring => now.since(self.last_refusal) > MEASURING_TIMEOUT,
            Phase::Searching { .. } | Phase::Holding { .. } => self.doublings(now) > LAST_DOUBLING,
        }
    }
}
