//! Counts the answers of about the last five minutes, so that status can give the share that was rejected.

use std::collections::VecDeque;
use std::time::Duration;

use waystation_message::Timestamp;

use super::protocol::Outcome;
use super::summary::AnswerCounts;

/// How long an answer counts, at most.
const WINDOW: Duration = Duration::from_mins(5);
/// The answers within this span are counted together, and stop counting together.
const BUCKET: Duration = Duration::from_secs(30);

/// The recent answers, in buckets by the time of their first.
#[derive(Default)]
pub(super) struct RecentAnswers {
    buckets: VecDeque<(Timestamp, AnswerCounts)>,
}

impl RecentAnswers {
    /// Carries on from a former owner's counts. Their ages are not known, so they count for half a window.
    pub(super) fn inherit(counts: AnswerCounts, as_of: Timestamp) -> Self {
        let mut buckets = VecDeque::new();
        if counts.answers > 0 {
            let half_window = (WINDOW / 2).as_micros() as u64;
            buckets.push_back((Timestamp(as_of.0.saturating_sub(half_window)), counts));
        }
        Self { buckets }
    }

    /// Counts an attempt's result, unless it was offline.
    pub(super) fn record(&mut self, outcome: Outcome, now: Timestamp) {
        if outcome == Outcome::Offline {
            return;
        }
        let rejections = u64::from(outcome.is_error());
        match self.buckets.back_mut() {
            Some((opened, counts)) if now < *opened + BUCKET => {
                counts.answers += 1;
                counts.rejections += rejections;
            }
            _ => self.buckets.push_back((now, AnswerCounts { answers: 1, rejections })),
        }
    }

    /// Forgets the answers that are too old, and says when the next ones will be.
    pub(super) fn expire(&mut self, now: Timestamp) -> Option<Timestamp> {
        loop {
            let expires_at = self.buckets.front()?.0 + WINDOW;
            if now < expires_at {
                return Some(expires_at);
            }
            self.buckets.pop_front();
        }
    }

    pub(super) fn total(&self) -> AnswerCounts {
        let mut total = AnswerCounts::default();
        for (_, counts) in &self.buckets {
            total.answers = total.answers.saturating_add(counts.answers);
            total.rejections = total.rejections.saturating_add(counts.rejections);
        }
        total
    }
}
