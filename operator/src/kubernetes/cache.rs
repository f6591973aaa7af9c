//! The watched objects. They are kept untyped, so that one that cannot be read never hides the others.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::rbac::v1::RoleBinding;
use kube::ResourceExt;
use kube::api::{Api, ApiResource, DynamicObject};
use kube::runtime::watcher::{self, Event, watcher};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;
use waystation_crds::manifest;
use waystation_crds::resource::{Destination, DestinationStatus, DispatchSettings, SETTINGS_NAME};

use super::finalizers::{QUEUES, has_finalizer};
use super::{PAUSE, SECRET_LABEL, Scope};
use crate::Hub;
use crate::resources::{Resource, Resources, Verdict};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Destination,
    Settings,
    Secret,
    RoleBinding,
}

impl Kind {
    pub(super) fn resource(self) -> ApiResource {
        match self {
            Self::Destination => ApiResource::erase::<Destination>(&()),
            Self::Settings => ApiResource::erase::<DispatchSettings>(&()),
            Self::Secret => ApiResource::erase::<Secret>(&()),
            Self::RoleBinding => ApiResource::erase::<RoleBinding>(&()),
        }
    }

    pub(super) fn api(self, scope: &Scope, namespace: &str) -> Api<DynamicObject> {
        Api::namespaced_with(scope.client.clone(), namespace, &self.resource())
    }
}

pub(super) type Object = Arc<DynamicObject>;

/// The objects of each kind in each namespace, by name. Empty until they have all been listed.
type Lists = HashMap<(Kind, String), Option<BTreeMap<String, Object>>>;

struct Shared {
    lists: Mutex<Lists>,
    changed: Notify,
    hub: Arc<Hub>,
}

pub(super) struct Cache {
    shared: Arc<Shared>,
    namespace: String,
    _watchers: Vec<AbortOnDropHandle<()>>,
}

/// The cache at one moment.
#[derive(Default)]
pub(super) struct View {
    pub destinations: Vec<Object>,
    pub settings: Vec<Object>,
    pub bindings: Vec<Object>,
    secrets: Vec<Object>,
    pub unread: HashSet<String>,
    /// Namespaces that are being deleted.
    pub terminating: HashSet<String>,
}

impl Cache {
    pub(super) fn start(scope: &Scope, hub: Arc<Hub>) -> Self {
        let (shared, mut watchers) =
            (Arc::new(Shared { lists: Mutex::default(), changed: Notify::new(), hub }), Vec::new());
        for namespace in scope.namespaces() {
            let all = watcher::Config::default;
            let mut kinds = vec![(Kind::Destination, all()), (Kind::Settings, all())];
            kinds.push((Kind::Secret, all().labels(&format!("{SECRET_LABEL}=true"))));
            let binding = scope.role_binding.as_ref().filter(|_| namespace != scope.namespace);
            kinds.extend(binding.map(|name| (Kind::RoleBinding, all().fields(&format!("metadata.name={name}")))));
            for (kind, config) in kinds {
                shared.lists.lock().insert((kind, namespace.into()), None);
                let follow = shared.clone().follow(kind.api(scope, namespace), config, (kind, namespace.into()));
                watchers.push(AbortOnDropHandle::new(tokio::spawn(follow)));
            }
        }
        Self { shared, namespace: scope.namespace.clone(), _watchers: watchers }
    }

    /// Returns once the hub's own namespace has been read.
    pub(super) async fn synced(&self) {
        while self.view().unread.contains(&self.namespace) {
            self.changed().await;
        }
    }

    pub(super) async fn changed(&self) {
        self.shared.changed.notified().await;
    }

    pub(super) fn view(&self) -> View {
        let (lists, mut view) = (self.shared.lists.lock(), View::default());
        view.unread =
            lists.iter().filter(|(_, list)| list.is_none()).map(|((_, namespace), _)| namespace.clone()).collect();
        for ((kind, _), list) in lists.iter().filter(|((_, namespace), _)| !view.unread.contains(namespace)) {
            let objects = match kind {
                Kind::Destination => &mut view.destinations,
                Kind::Settings => &mut view.settings,
                Kind::Secret => &mut view.secrets,
                Kind::RoleBinding => &mut view.bindings,
            };
            objects.extend(list.iter().flat_map(BTreeMap::values).cloned());
        }
        view.destinations
            .sort_by_cached_key(|object| (object.creation_timestamp(), object.namespace(), object.name_any()));
        view
    }
}

impl Shared {
    async fn follow(self: Arc<Self>, api: Api<DynamicObject>, config: watcher::Config, key: (Kind, String)) {
        let (mut events, mut listing, mut complaint) = (watcher(api, config).boxed(), BTreeMap::new(), None);
        while let Some(event) = events.next().await {
            let event = match event {
                Ok(event) => event,
                Err(error) => {
                    let error = error.to_string();
                    if complaint.replace(error.clone()).is_none_or(|last| last != error) {
                        warn!(kind = ?key.0, namespace = key.1, error, "cannot watch");
                    }
                    tokio::time::sleep(PAUSE).await;
                    continue;
                }
            };
            let slim = |mut object: DynamicObject| {
                (object.metadata.managed_fields, object.metadata.annotations) = (None, None);
                (object.name_any(), Arc::new(object))
            };
            let mut lists = self.lists.lock();
            let list = lists.entry(key.clone()).or_default();
            let matters = match event {
                Event::Init => {
                    listing.clear();
                    continue;
                }
                Event::InitApply(object) => {
                    listing.extend([slim(object)]);
                    continue;
                }
                Event::InitDone => {
                    (*list, complaint) = (Some(std::mem::take(&mut listing)), None);
                    true
                }
                Event::Apply(object) => {
                    let (name, new) = slim(object);
                    let old = list.get_or_insert_default().insert(name, new.clone());
                    // The operator's own writes to status need no new pass.
                    let essence =
                        |object: &Object| (object.metadata.generation, object.uid(), object.finalizers().len());
                    old.is_none_or(|old| new.metadata.generation.is_none() || essence(&old) != essence(&new))
                }
                Event::Delete(object) => list.get_or_insert_default().remove(&object.name_any()).is_some(),
            };
            if key.0 == Kind::Destination {
                let lists = lists.iter().filter(|((kind, _), _)| *kind == Kind::Destination);
                let objects: Vec<Object> =
                    lists.flat_map(|(_, list)| list.iter().flat_map(BTreeMap::values)).cloned().collect();
                *self.hub.verdicts.lock() =
                    Box::new(move || (objects.iter().filter_map(verdict).collect(), Vec::new()));
            }
            if matters {
                self.changed.notify_one();
            }
        }
    }
}

/// Read from status, so that an operator that does not lead can answer too.
fn verdict(object: &Object) -> Option<Verdict> {
    let status: DestinationStatus = stored_status(object);
    let ready = status.conditions.into_iter().find(|condition| condition.type_ == "Ready")?;
    Some(Verdict {
        namespace: object.namespace()?,
        name: object.name_any(),
        id: status.id?,
        reason: ready.reason,
        message: ready.message,
    })
}

pub(super) fn stored_status<T: DeserializeOwned + Default>(object: &DynamicObject) -> T {
    T::deserialize(&object.data["status"]).unwrap_or_default()
}

pub(super) fn is_deleting(object: &DynamicObject) -> bool {
    object.metadata.deletion_timestamp.is_some()
}

pub(super) fn is_the_settings(object: &DynamicObject, scope: &Scope) -> bool {
    object.name_any() == SETTINGS_NAME && object.namespace().as_ref() == Some(&scope.namespace)
}

impl View {
    /// Whether an object's namespace, or the operator's access to it, is ending. Its queues then stay behind as orphans.
    pub(super) fn is_leaving(&self, object: &DynamicObject) -> bool {
        object.metadata.namespace.as_ref().is_some_and(|namespace| self.terminating.contains(namespace))
            || self
                .bindings
                .iter()
                .any(|binding| is_deleting(binding) && binding.metadata.namespace == object.metadata.namespace)
    }

    /// A Destination counts only once it has its finalizer, so none that has queues can vanish unseen.
    pub(super) fn resources(&self, scope: &Scope) -> Resources {
        let counts = |object: &&Object| has_finalizer(object, QUEUES) && !self.is_leaving(object);
        let secret = |object: &Object| {
            let data = manifest::secret(&object.data).ok()?;
            Some(((object.namespace()?, object.name_any()), data))
        };
        Resources {
            settings: self.settings.iter().find(|object| is_the_settings(object, scope)).map(resource),
            destinations: self.destinations.iter().filter(counts).map(resource).collect(),
            secrets: self.secrets.iter().filter_map(secret).collect(),
            in_cluster: true,
            unread: self.unread.clone(),
        }
    }
}

fn resource<T: DeserializeOwned>(object: &Object) -> Resource<T> {
    Resource {
        namespace: object.namespace().unwrap_or_default(),
        name: object.name_any(),
        uid: object.uid().unwrap_or_default(),
        deleting: is_deleting(object),
        spec: manifest::spec(&object.data),
    }
}
