//! Who has subscribed to what.

use std::collections::BTreeMap;

use async_nats::Message;

use super::wire::overlaps;

/// Names one client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClientId(pub(super) u32);

/// A client, and its number for one of its subscriptions.
pub(super) type SubscriptionId = (ClientId, u64);

/// The subscriptions, and the messages that have been sent to them.
#[derive(Default)]
pub(super) struct Subscribers {
    pub filters: BTreeMap<SubscriptionId, String>,
    pub sent: Vec<(SubscriptionId, Message)>,
}

/// Whether a filter matches a subject. Comparing their starts first saves most of the work.
fn matches(filter: &str, subject: &str) -> bool {
    let start = filter.len().min(10);
    (subject.starts_with(&filter[..start]) || filter[..start].contains('*') || filter[..start].contains('>'))
        && overlaps(filter, subject)
}

impl Subscribers {
    pub(super) fn has_any(&self, subject: &str) -> bool {
        self.filters.values().any(|filter| matches(filter, subject))
    }

    /// Sends a message to all who have subscribed to `subject`, and says whether anyone has.
    pub(super) fn send(&mut self, subject: &str, message: &Message) -> bool {
        let before = self.sent.len();
        for (&id, filter) in &self.filters {
            if matches(filter, subject) {
                self.sent.push((id, message.clone()));
            }
        }
        self.sent.len() > before
    }
}
