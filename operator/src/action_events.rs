//! The actions that wait for their Events. A replay takes many steps, which are added up meanwhile.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tokio::sync::Notify;
use waystation_cluster::Entry;

/// The most Events that wait. The log has every action, however many there are.
const MAX_WAITING: usize = 1000;

/// One user's action on one Destination.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ActionEvent {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// What was done, such as `Replayed`.
    pub reason: &'static str,
    pub user: String,
}

/// The number of messages of each action that has no Event yet.
#[derive(Default)]
pub struct ActionEvents {
    waiting: Mutex<BTreeMap<ActionEvent, u64>>,
    added: Notify,
}

impl ActionEvents {
    /// Notes that a user has acted on some of a Destination's messages.
    pub fn add(&self, destination: &Entry, reason: &'static str, user: &str, messages: u64) {
        let Entry { namespace, name, uid, .. } = destination;
        let event = ActionEvent {
            namespace: namespace.clone(),
            name: name.clone(),
            uid: uid.clone(),
            reason,
            user: user.into(),
        };
        let mut waiting = self.waiting.lock();
        if waiting.len() < MAX_WAITING || waiting.contains_key(&event) {
            *waiting.entry(event).or_default() += messages;
            self.added.notify_one();
        }
    }

    /// Waits until something has been added, and takes all that waits.
    pub(crate) async fn take(&self) -> BTreeMap<ActionEvent, u64> {
        self.added.notified().await;
        std::mem::take(&mut self.waiting.lock())
    }
}
