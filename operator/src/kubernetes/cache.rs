//! The watched objects, in one of kube's reflectors for each kind and namespace.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{FutureExt, StreamExt};
use kube::ResourceExt;
use kube::api::Api;
use kube::runtime::reflector::store::Writer;
use kube::runtime::reflector::{Store, reflector};
use kube::runtime::watcher::{self, Event, watcher};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;
use waystation_crds::resource::DestinationStatus;

use super::object::Object;
use super::scope::{Kind, Scope, WATCH_SECONDS};
use super::view::View;
use crate::finding::{Reason, Verdict, VerdictSource};
use crate::resources::SECRET_LABEL;

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// A watch is reported once it has kept failing for this long, with no gap of [`MAX_GAP`].
const BROKEN_AFTER: Duration = Duration::from_secs(30);
const MAX_GAP: Duration = Duration::from_secs(10);

/// A watched namespace that cannot be listed holds up the rest of the hub for this long.
const LIST_TIMEOUT: Duration = Duration::from_secs(5);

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
    store: Store<Object>,
    failures: Arc<Mutex<Failures>>,
}

/// When the first and the last came of a watch's latest run of failures. A watch that works again does not say so.
#[derive(Default)]
struct Failures(Option<(Instant, Instant)>);

impl Failures {
    fn note(&mut self, now: Instant) {
        self.0 = Some((self.began(now).unwrap_or(now), now));
    }

    /// When the run began, unless it has ended.
    fn began(&self, now: Instant) -> Option<Instant> {
        self.0.filter(|(_, last)| now - *last < MAX_GAP).map(|(first, _)| first)
    }

    fn have_lasted(&self, now: Instant) -> bool {
        self.0.is_some_and(|(first, last)| self.began(now).is_some() && last - first >= BROKEN_AFTER)
    }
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
            if namespace != scope.namespace {
                selections.push((Kind::Service, all()));
            }
            if let Some(name) = scope.binding_in(namespace) {
                selections.push((Kind::RoleBinding, all().fields(&format!("metadata.name={name}"))));
            }
            for (kind, selection) in selections {
                let writer = Writer::new(kind.resource());
                let list =
                    List { kind, namespace: namespace.into(), store: writer.as_reader(), failures: Arc::default() };
                let watch = list.clone().follow(kind.api(scope, namespace), selection, writer, changed.clone());
                watches.push(AbortOnDropHandle::new(tokio::spawn(watch)));
                lists.push(list);
            }
        }
        Self { lists: Arc::new(Lists(lists)), changed, watches }
    }

    /// Returns once the hub's own namespace has been listed, and the others have too or have had their time.
    pub(super) async fn synced(&self, own_namespace: &str) {
        while self.view().unread.contains(own_namespace) {
            self.changed().await;
        }
        let others = async {
            while !self.view().unread.is_empty() {
                self.changed().await;
            }
        };
        _ = tokio::time::timeout(LIST_TIMEOUT, others).await;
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
                Kind::Service => &mut view.services,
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

    async fn follow(self, api: Api<Object>, selection: watcher::Config, writer: Writer<Object>, changed: Arc<Notify>) {
        let mut events = reflector(writer, watcher(api, selection)).boxed();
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
                    self.failures.lock().note(Instant::now());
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
    fn destinations(&self) -> Vec<Verdict> {
        let objects = self.0.iter().filter(|list| list.kind == Kind::Destination).flat_map(|list| list.store.state());
        let mut destinations: Vec<_> = objects.filter_map(|object| verdict(&object)).collect();
        destinations.sort_by(|a, b| a.id.cmp(&b.id));
        destinations
    }

    fn problems(&self) -> Vec<String> {
        let is_unread = |list: &&List| !list.is_listed() || list.failures.lock().have_lasted(Instant::now());
        let unread: BTreeSet<_> = self.0.iter().filter(is_unread).map(|list| &list.namespace).collect();
        let problem = |namespace| {
            format!("the namespace {namespace} cannot be read, so no change to its Destinations is put in force")
        };
        let settings = self.0.iter().filter(|list| list.kind == Kind::Settings).flat_map(|list| list.store.state());
        unread.into_iter().map(problem).chain(settings.filter_map(|object| settings_problem(&object))).collect()
    }
}

/// Why the hub's settings are not in force, if they are not.
fn settings_problem(object: &Object) -> Option<String> {
    let status = object.status();
    let ready = status["conditions"].as_array()?.iter().find(|condition| condition["type"] == "Ready")?;
    let reasons =
        [Reason::InvalidSpec, Reason::AwaitingUpgrade, Reason::InsufficientStorage, Reason::SecretUnavailable];
    let is_not_in_force = reasons.iter().any(|reason| ready["reason"] == reason.label());
    is_not_in_force.then(|| format!("the settings: {}", ready["message"].as_str().unwrap_or_default()))
}

fn verdict(object: &Object) -> Option<Verdict> {
    let status = DestinationStatus::deserialize(object.status()).ok()?;
    let ready = status.conditions.into_iter().find(|condition| condition.type_ == "Ready")?;
    Some(Verdict {
        namespace: object.namespace()?,
        name: object.name_any(),
        id: status.id?,
        reason: ready.reason,
        message: ready.message,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_watch_is_broken_while_its_failures_go_on() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut failures = Failures::default();
        for second in 0..=30 {
            assert!(!failures.have_lasted(at(second)));
            failures.note(at(second));
        }
        assert!(failures.have_lasted(at(35)) && !failures.have_lasted(at(45)));
        failures.note(at(60));
        assert!(!failures.have_lasted(at(60)));
    }
}
