//! The watched objects, in one of kube's reflectors for each kind and namespace.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use kube::ResourceExt;
use kube::api::{Api, DynamicObject};
use kube::runtime::WatchStreamExt;
use kube::runtime::reflector::store::Writer;
use kube::runtime::reflector::{Store, reflector};
use kube::runtime::watcher::{self, Event, watcher};
use serde::Deserialize;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;
use waystation_crds::resource::DestinationStatus;

use super::scope::{Kind, Scope, WATCH_SECONDS};
use super::view::{Object, View};
use crate::finding::{Verdict, VerdictSource, Verdicts};
use crate::resources::SECRET_LABEL;

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// The watches stop when this is dropped.
pub(super) struct Cache {
    lists: Arc<Lists>,
    changed: Arc<Notify>,
    watches: Vec<AbortOnDropHandle<()>>,
}

struct Lists(Vec<List>);

/// The objects of one kind in one namespace.
#[derive(Clone)]
struct List {
    kind: Kind,
    namespace: String,
    store: Store<DynamicObject>,
}

impl Cache {
    pub(super) fn start(scope: &Scope) -> Self {
        let changed = Arc::new(Notify::new());
        let mut lists = Vec::new();
        let mut watches = Vec::new();
        for namespace in scope.namespaces() {
            let all = || watcher::Config::default().timeout(WATCH_SECONDS);
            let secrets = all().labels(&format!("{SECRET_LABEL}=true"));
            let mut selections = vec![(Kind::Destination, all()), (Kind::Settings, all()), (Kind::Secret, secrets)];
            if let Some(name) = scope.binding_in(namespace) {
                selections.push((Kind::RoleBinding, all().fields(&format!("metadata.name={name}"))));
            }
            for (kind, selection) in selections {
                let writer = Writer::new(kind.resource());
                let list = List { kind, namespace: namespace.into(), store: writer.as_reader() };
                let watch = list.clone().follow(kind.api(scope, namespace), selection, writer, changed.clone());
                watches.push(AbortOnDropHandle::new(tokio::spawn(watch)));
                lists.push(list);
            }
        }
        Self { lists: Arc::new(Lists(lists)), changed, watches }
    }

    /// Returns once everything in a namespace has been listed.
    pub(super) async fn synced(&self, namespace: &str) {
        while self.view().unread.contains(namespace) {
            self.changed().await;
        }
    }

    /// Returns when something has changed that a pass should see.
    pub(super) async fn changed(&self) {
        self.changed.notified().await;
    }

    /// Whether every watch still runs. One ends only by a panic.
    pub(super) fn is_alive(&self) -> bool {
        !self.watches.iter().any(AbortOnDropHandle::is_finished)
    }

    pub(super) fn verdicts(&self) -> Arc<dyn VerdictSource> {
        self.lists.clone()
    }

    pub(super) fn view(&self) -> View {
        let Lists(lists) = &*self.lists;
        let unread = lists.iter().filter(|list| !list.is_listed()).map(|list| list.namespace.clone()).collect();
        let mut view = View { unread, ..View::default() };
        for list in lists.iter().filter(|list| !view.unread.contains(&list.namespace)) {
            let objects = match list.kind {
                Kind::Destination => &mut view.destinations,
                Kind::Settings => &mut view.settings,
                Kind::Secret => &mut view.secrets,
                Kind::RoleBinding => &mut view.bindings,
            };
            objects.extend(list.store.state());
        }
        view.destinations
            .sort_by_cached_key(|object| (object.creation_timestamp(), object.namespace(), object.name_any()));
        view
    }
}

impl List {
    fn is_listed(&self) -> bool {
        matches!(self.store.wait_until_ready().now_or_never(), Some(Ok(())))
    }

    async fn follow(
        self,
        api: Api<DynamicObject>,
        selection: watcher::Config,
        writer: Writer<DynamicObject>,
        changed: Arc<Notify>,
    ) {
        let slimmed = watcher(api, selection).modify(|object| {
            object.metadata.managed_fields = None;
            object.metadata.annotations = None;
        });
        let mut events = reflector(writer, slimmed).boxed();
        let mut revisions = HashMap::new();
        let mut last_error = String::new();
        while let Some(event) = events.next().await {
            let needs_pass = match event {
                Ok(Event::Init | Event::InitApply(_)) => false,
                Ok(Event::InitDone) => {
                    revisions.clear();
                    last_error.clear();
                    true
                }
                // The operator's own writes to status need no new pass.
                Ok(Event::Apply(object)) => {
                    let revision = (object.uid(), object.metadata.generation, object.finalizers().len());
                    let is_same = revisions.insert(object.name_any(), revision.clone()) == Some(revision);
                    !is_same || object.metadata.generation.is_none()
                }
                Ok(Event::Delete(object)) => {
                    revisions.remove(&object.name_any());
                    true
                }
                Err(error) => {
                    if std::mem::replace(&mut last_error, error.to_string()) != last_error {
                        warn!(kind = ?self.kind, namespace = self.namespace, %error, "cannot watch");
                    }
                    tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
                    false
                }
            };
            if needs_pass {
                changed.notify_one();
            }
        }
    }
}

/// The verdicts are read from the resources' status, so that an operator that does not lead can answer too.
impl VerdictSource for Lists {
    fn verdicts(&self) -> Verdicts {
        let objects = self.0.iter().filter(|list| list.kind == Kind::Destination).flat_map(|list| list.store.state());
        let mut destinations: Vec<_> = objects.filter_map(|object| verdict(&object)).collect();
        destinations.sort_by(|a, b| a.id.cmp(&b.id));
        Verdicts { destinations, problems: Vec::new() }
    }
}

fn verdict(object: &Object) -> Option<Verdict> {
    let status = DestinationStatus::deserialize(&object.data["status"]).ok()?;
    let ready = status.conditions.into_iter().find(|condition| condition.type_ == "Ready")?;
    Some(Verdict {
        namespace: object.namespace()?,
        name: object.name_any(),
        id: status.id?,
        reason: ready.reason,
        message: ready.message,
    })
}
