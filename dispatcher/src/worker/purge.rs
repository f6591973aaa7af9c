//! A purge that a user waits for, from its command to its answer.
//!
//! The schedule first lets go of the purge's messages, and requests that take too long are dropped. The messages are
//! then deleted, and the user is told how many there were.

use std::time::Duration;

use waystation_cluster::Purge;
use waystation_cluster::control::{Answer, Responder};
use waystation_message::Timestamp;

use crate::schedule::{Id, Schedule};

/// How long a purge waits for the requests of its own messages.
const PURGE_TIMEOUT: Duration = Duration::from_secs(2);

/// A session's purge. It has at most one at a time.
#[derive(Default)]
pub(super) struct Purging(Option<UnderWay>);

struct UnderWay {
    /// It is taken once the schedule has let go of its messages, and their deletion begins.
    purge: Option<Purge>,
    /// When their requests are dropped, if that has not been done.
    abandon_at: Option<Timestamp>,
    responder: Responder,
}

impl Purging {
    pub(super) fn is_under_way(&self) -> bool {
        self.0.is_some()
    }

    /// Has the schedule let go of the purge's messages. If another purge is under way, the user must ask again.
    pub(super) fn begin(&mut self, purge: Purge, responder: Responder, schedule: &mut Schedule, now: Timestamp) {
        if self.is_under_way() {
            return responder.answer(Answer::Busy);
        }
        schedule.begin_purge(purge.end.clone());
        self.0 = Some(UnderWay { purge: Some(purge), abandon_at: Some(now + PURGE_TIMEOUT), responder });
    }

    /// When [`Self::abandon_overdue`] is due.
    pub(super) fn abandon_at(&self) -> Option<Timestamp> {
        self.0.as_ref()?.abandon_at
    }

    /// Once the purge has waited long enough, this gives up on its messages' requests and returns those to drop.
    pub(super) fn abandon_overdue(&mut self, schedule: &mut Schedule, now: Timestamp) -> Option<Vec<Id>> {
        self.0.as_mut()?.abandon_at.take_if(|at| now >= *at)?;
        Some(schedule.abandon_purged())
    }

    /// The purge, if its deletion should begin now.
    pub(super) fn take_ready(&mut self, schedule: &Schedule) -> Option<Purge> {
        self.0.as_mut()?.purge.take_if(|_| schedule.is_ready_for_purge())
    }

    /// The deletion has ended, and has taken this many messages.
    pub(super) fn end(&mut self, purged: u64, schedule: &mut Schedule) {
        schedule.end_purge();
        self.answer(Answer::Done(purged));
    }

    /// The session ends first, so the user must ask again.
    pub(super) fn interrupt(&mut self) {
        self.answer(Answer::Busy);
    }

    fn answer(&mut self, answer: Answer) {
        if let Some(under_way) = self.0.take() {
            under_way.responder.answer(answer);
        }
    }
}
