//! The destinations that the next config should have.

use std::collections::HashMap;
use std::sync::Arc;

use waystation_cluster::{ClusterState, Entry};
use waystation_crds::config::{DestinationConfig, Settings};
use waystation_crds::resource::DeletionPolicy;
use waystation_queue::Queues;

use crate::finding::Finding;
use crate::hub::TokenUser;

/// The destinations that the config should have.
#[derive(Default)]
pub(super) struct Plan {
    /// They are in the order of their folded ids.
    pub destinations: Vec<Planned>,
    /// What is wrong with a Destination, by uid.
    pub findings: HashMap<String, Finding>,
}

/// One destination of the next config.
pub(super) struct Planned {
    /// Its `since` is still the previous entry's.
    pub entry: Entry,
    pub config: Arc<DestinationConfig>,
    /// The entry with the same id in the published config.
    pub previous: Option<Entry>,
}

impl Planned {
    /// The published entry, left as it is.
    pub(super) fn unchanged(previous: &Entry, settings: &Settings) -> Option<Self> {
        let mut entry = previous.clone();
        let config = entry.compile(settings).ok()?.into();
        Some(Self { previous: Some(entry.clone()), entry, config })
    }

    /// The published entry of a Destination that is being deleted, and whose latest edit is not in force. That edit may
    /// be the one that takes a purge back, so the messages are purged only if it `asks_for_purge` too.
    pub(super) fn draining(previous: &Entry, asks_for_purge: bool, settings: &Settings) -> Option<Self> {
        let mut planned = Self::unchanged(previous, settings)?;
        planned.entry.draining = true;
        if planned.is_purging() && !asks_for_purge {
            Arc::make_mut(&mut planned.entry.spec).deletion_policy = None;
            planned.config = planned.entry.compile(settings).ok()?.into();
        }
        Some(planned)
    }

    /// Publishes that the destination is disabled for as long as its owner says so.
    pub(super) fn follow_owner(&mut self, cluster: &ClusterState) {
        let Some(addressed) = self.entry.addressed else {
            self.entry.disabled = None;
            return;
        };
        let failing = cluster.report(&Queues::hash_of(&self.config.id)).failing;
        // A report that is lost or cannot be read says nothing of this URL, so what has been published stays.
        let published = self.previous.as_ref().filter(|previous| previous.addressed == Some(addressed));
        let published = published.and_then(|previous| previous.disabled);
        self.entry.disabled = if failing.addressed == Some(addressed) { failing.disabled } else { published };
    }

    pub(super) fn is_unchanged(&self) -> bool {
        self.previous.as_ref() == Some(&self.entry)
    }

    pub(super) fn is_purging(&self) -> bool {
        self.entry.draining && self.config.deletion_policy == DeletionPolicy::Purge
    }
}

impl Plan {
    /// The destinations that may have tokens of their ServiceAccounts, by the hash of their queues.
    pub(super) fn token_users(&self, settings: &Settings) -> HashMap<String, Arc<TokenUser>> {
        let user = |Planned { entry, config, .. }: &Planned| {
            config.account().filter(|_| entry.withheld.is_none())?.check_audience(&settings.audiences).ok()?;
            let user = TokenUser { namespace: entry.namespace.clone(), config: DestinationConfig::clone(config) };
            Some((Queues::hash_of(&config.id), Arc::new(user)))
        };
        self.destinations.iter().filter_map(user).collect()
    }
}
