//! What a caller's rights come to.

use std::collections::BTreeSet;
use std::sync::Arc;

use waystation_cluster::{Entry, Snapshot};
use waystation_crds::DestinationId;

/// Where a user has a right.
#[derive(Default)]
pub(crate) struct Grants {
    /// They have it for all of these namespaces.
    pub(super) namespaces: BTreeSet<String>,
    /// They have it for these Destinations, each by its namespace and its name.
    pub(super) names: BTreeSet<(String, String)>,
}

impl Grants {
    pub(super) fn add(&mut self, more: Self) {
        self.namespaces.extend(more.namespaces);
        self.names.extend(more.names);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.namespaces.is_empty() && self.names.is_empty()
    }

    /// `name` is missing for orphaned queues, which only a right for their whole namespace covers.
    pub(super) fn cover(&self, namespace: &str, name: Option<&str>) -> bool {
        self.namespaces.contains(namespace)
            || name.is_some_and(|name| self.names.contains(&(namespace.into(), name.into())))
    }
}

/// The destinations that an answer may tell of.
#[derive(Clone)]
pub(crate) enum Reach {
    /// The whole hub, with its held and its unmatched messages.
    Everything,
    Only(Arc<Grants>),
}

impl Reach {
    pub(super) fn nothing() -> Self {
        Self::Only(Arc::default())
    }

    /// One Destination, or else the orphaned queues of a namespace.
    pub(super) fn one(namespace: &str, name: Option<&str>) -> Self {
        let mut grants = Grants::default();
        match name {
            Some(name) => grants.names.insert((namespace.into(), name.into())),
            None => grants.namespaces.insert(namespace.into()),
        };
        Self::Only(Arc::new(grants))
    }

    pub(crate) fn is_everything(&self) -> bool {
        matches!(self, Self::Everything)
    }

    pub(crate) fn covers(&self, namespace: &str, name: Option<&str>) -> bool {
        match self {
            Self::Everything => true,
            Self::Only(grants) => grants.cover(namespace, name),
        }
    }

    pub(crate) fn covers_entry(&self, entry: &Entry) -> bool {
        self.covers(&entry.namespace, Some(&entry.name))
    }

    /// The ids of the destinations in a config that it covers.
    pub(crate) fn ids_in(&self, snapshot: &Snapshot) -> Vec<DestinationId> {
        snapshot.destinations.iter().filter(|entry| self.covers_entry(entry)).filter_map(Entry::id).collect()
    }

    /// The namespaces whose limits a call counts against. It has none if it is about no namespace, or about all.
    pub(super) fn team(&self) -> BTreeSet<String> {
        let Self::Only(grants) = self else { return BTreeSet::new() };
        grants.namespaces.iter().chain(grants.names.iter().map(|(namespace, _)| namespace)).cloned().collect()
    }
}
