//! What a source gives the reconciler.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use k8s_openapi::api::core::v1::ServiceSpec;
use waystation_crds::Invalid;
use waystation_crds::content::SecretData;
use waystation_crds::resource::{DestinationSpec, SettingsSpec};
use waystation_message::Queue;

/// Only a Secret with this label, set to `"true"`, may be sent anywhere.
pub(crate) const SECRET_LABEL: &str = "waystation.dev/secret";

/// All of a hub's resources at one moment.
#[derive(Clone, Default)]
pub(crate) struct Resources {
    pub source: Source,
    pub settings: Option<Resource<SettingsSpec>>,
    /// The oldest comes first, which is the order of their claims to an id.
    pub destinations: Vec<Resource<DestinationSpec>>,
    /// The Secrets, by namespace and name.
    pub secrets: HashMap<(String, String), SecretData>,
    /// The Services outside the hub's own namespace, by namespace and name.
    pub services: HashMap<(String, String), ServiceSpec>,
    /// The namespaces that could not be read. Their destinations stay as they are.
    pub unread: HashSet<String>,
    /// The uids of the Destinations that the API server has confirmed to be gone.
    pub gone: HashSet<String>,
}

/// Where resources come from.
#[derive(Clone, Default, PartialEq)]
pub(crate) enum Source {
    /// A Destination is deleted by taking it out of the files. It then drains.
    #[default]
    Files,
    /// A Destination drains while the API server shows it as being deleted. If it vanishes, its queues stay as orphans.
    Cluster {
        /// The hub's own namespace.
        namespace: String,
    },
}

impl Resources {
    pub(crate) fn are_files(&self) -> bool {
        self.source == Source::Files
    }

    /// Whether a namespace is one of a cluster's, and is not the hub's own. Files all have one owner.
    pub(crate) fn is_foreign(&self, namespace: &str) -> bool {
        matches!(&self.source, Source::Cluster { namespace: own } if own != namespace)
    }
}

#[derive(Clone)]
pub(crate) struct Resource<T> {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub deleting: bool,
    /// A spec is large, so clones share it.
    pub spec: Result<Arc<T>, Invalid>,
    /// The queues' lengths in the resource's status. They outlive NATS's store, and so tell what was lost with it.
    pub last_lengths: BTreeMap<Queue, u64>,
    /// The id that its status gives for those queues.
    pub last_id: Option<String>,
}

impl<T> Resource<T> {
    /// A resource that is not being deleted, and has no status.
    pub(crate) fn new(namespace: String, name: String, uid: String, spec: Result<T, Invalid>) -> Self {
        Self {
            namespace,
            name,
            uid,
            deleting: false,
            spec: spec.map(Arc::new),
            last_lengths: BTreeMap::new(),
            last_id: None,
        }
    }
}

impl Resource<DestinationSpec> {
    /// The id that the resource asks for, as written.
    pub(crate) fn wanted_id(&self) -> &str {
        self.spec.as_ref().ok().and_then(|spec| spec.id.as_ref()).unwrap_or(&self.name)
    }
}
