//! Where a message goes, and how history records that.

use std::sync::Arc;

use waystation_crds::config::Settings;
use waystation_history::{Placement, Routing};
use waystation_queue::Stored;
use waystation_telemetry::metrics::{self, Dropped};

use super::target::{Destined, Target};
use crate::trouble::{Kind, Troubles};

/// The most failed filters that are recorded for one message.
const MAX_FAILURES: usize = 16;

/// Where a message goes.
#[derive(Default)]
pub struct Routed {
    /// The destinations that get a copy.
    pub copies: Vec<Destined>,
    /// The sender's own key for the message.
    pub idempotency_key: Option<String>,
    /// The Destinations that would get a copy if they had queues or dead letters, if they were enabled, or if the message had fewer copies.
    pub missed: Missed,
    /// The destinations that miss it because their filters could not decide, each with the cause.
    pub(crate) failures: Vec<(Arc<Target>, String)>,
    /// The start of the value of each of `history.fields`.
    pub(crate) fields: Vec<Option<String>>,
}

/// The ids of the Destinations that miss a message, each with the reason.
#[derive(Default)]
pub struct Missed(Vec<(Arc<str>, Dropped)>);

impl Missed {
    pub(super) fn add(&mut self, id: Arc<str>, reason: Dropped) {
        self.0.push((id, reason));
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, Dropped)> {
        self.0.iter().map(|(id, reason)| (&**id, *reason))
    }

    /// Counts the message as dropped for each of them. Call it once the message will not be routed again.
    pub fn count(&self, troubles: &Troubles) {
        for (id, reason) in self.iter() {
            metrics::dropped(id, reason, 1);
            match reason {
                // Status says of every disabled destination that its copies are dropped.
                Dropped::Disabled => {}
                Dropped::NoQueue => troubles.note(Kind::NoQueue, id, reason.label()),
                _ => troubles.note(Kind::Dropped, id, reason.label()),
            }
        }
    }
}

impl Routed {
    /// Where the message went, given how each of [`Self::copies`] was `stored`.
    pub fn routing(&self, stored: &[Stored]) -> Routing<'_> {
        let placed = self.copies.iter().zip(stored);
        let mut copies: Vec<_> =
            placed.map(|(copy, &stored)| (copy.target.config.id.as_str(), copy.placement(stored))).collect();
        copies.extend(self.missed.iter().map(|(id, reason)| (id, Placement::Dropped(reason.label()))));
        let failures = self.failures.iter().map(|(target, cause)| (target.config.id.as_str(), cause.as_str()));
        Routing { copies, failures: failures.take(MAX_FAILURES).collect() }
    }

    /// Whether some destination misses the message because its filter could not decide.
    pub fn has_undecided(&self) -> bool {
        !self.failures.is_empty()
    }

    /// The name of each of `history.fields` that has a value, and that value.
    pub fn kept_fields<'a>(&'a self, settings: &'a Settings) -> Vec<(&'a str, &'a str)> {
        let named = settings.history.fields.iter().zip(&self.fields);
        named.filter_map(|((name, _), value)| Some((name.as_str(), value.as_deref()?))).collect()
    }
}
