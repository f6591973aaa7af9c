//! Taking up the actions whose caller, operator or owner has died. Only the leading operator does this.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;
use waystation_cluster::ClusterState;

use crate::hub::Hub;

/// An action whose record has not been written for this long is taken up by the leading operator.
pub const LEFT_ALONE: Duration = Duration::from_secs(10);
/// No purge or cancellation begins while this many actions are unfinished, as they can be while an owner is frozen.
pub const MAX_UNFINISHED: usize = 64;

/// Finishes the actions that were cut short. Its work stops when it is dropped.
#[derive(Default)]
pub(crate) struct Finisher {
    running: HashMap<Uuid, AbortOnDropHandle<()>>,
}

impl Finisher {
    /// Takes up each action that has been left alone, and does not wait for it.
    pub(crate) fn take_up(&mut self, hub: &Arc<Hub>, cluster: &ClusterState) {
        self.running.retain(|_, task| !task.is_finished());
        for (kind, id, _) in cluster.actions().filter(|(_, _, age)| *age > LEFT_ALONE) {
            if self.running.len() < MAX_UNFINISHED && !self.running.contains_key(&id) {
                let task = tokio::spawn((hub.finish_action)(hub.clone(), kind.to_owned(), id));
                self.running.insert(id, AbortOnDropHandle::new(task));
            }
        }
    }
}
