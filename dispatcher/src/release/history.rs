//! Recording the release of held messages in history.

use std::collections::HashMap;

use waystation_cluster::{Destined, Refusal, Routed};
use waystation_history::{Entry, Fact, Recorder, Routing};
use waystation_message::{Position, Timestamp};
use waystation_queue::{Record, Stored};

/// The routed messages that have not been released yet.
pub(super) struct Releases {
    recorder: Recorder,
    /// What the filters said of each message, but for its copies.
    routed: HashMap<Position, Routed>,
}

impl Releases {
    pub(super) fn new(recorder: &Recorder) -> Self {
        Self { recorder: recorder.clone(), routed: HashMap::new() }
    }

    pub(super) fn routed(&mut self, position: Position, routed: Routed) {
        self.routed.insert(position, routed);
    }

    /// What the filters said of a message that is leaving the endpoint queue.
    pub(super) fn take(&mut self, position: Position) -> Routed {
        self.routed.remove(&position).unwrap_or_default()
    }

    pub(super) fn keep_only(&mut self, is_kept: impl Fn(Position) -> bool) {
        self.routed.retain(|position, _| is_kept(*position));
    }

    /// Records the copies that were stored by a try that began at `started`.
    pub(super) fn record(
        &self,
        held: &Record,
        started: Timestamp,
        copies: &[Destined],
        results: &[Result<Stored, Refusal>],
    ) {
        let is_whole = results.iter().all(Result::is_ok);
        let routed = self.routed.get(&held.position).filter(|_| is_whole);
        let mut routing = routed.map_or_else(Routing::default, |routed| routed.routing(&[]));
        for (copy, stored) in copies.iter().zip(results) {
            let Ok(stored) = stored else { continue };
            routing.copies.push((copy.target.config.id.as_str(), copy.placement(*stored)));
        }
        routing.failures.retain(|(id, _)| routing.copies.iter().all(|(other, _)| other != id));
        let key = held.envelope.story_key();
        if is_whole {
            self.recorder.record(&Entry { key, fact: Fact::Released(started, routing) });
        } else if !routing.copies.is_empty() {
            self.recorder.record(&Entry { key, fact: Fact::PartlyReleased(started, routing) });
        }
    }
}
