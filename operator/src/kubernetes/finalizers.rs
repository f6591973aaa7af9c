//! The finalizer that keeps a Destination until it has drained, and the ways in which it never blocks for good.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::ResourceExt;
use kube::api::{Api, DynamicObject, ListParams, Patch, PatchParams};
use serde_json::json;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::cache::{Kind, Object, View, is_deleting};
use super::{PAUSE, Scope};

pub(super) const QUEUES: &str = "waystation.dev/queues";

/// On the RoleBinding of a watched namespace. Deleting the namespace would otherwise take the operator's access
/// away while the Destinations in it still need their finalizers removed.
const RELEASE: &str = "waystation.dev/release";

pub(super) const AT_ONCE: usize = 16;
const OPERATOR_STOP: Duration = Duration::from_secs(40);

pub(super) fn has_finalizer(object: &DynamicObject, finalizer: &str) -> bool {
    object.finalizers().iter().any(|name| name == finalizer)
}

/// Adds or removes the kind's finalizer, unless the object has changed since it was read. Returns it as it now is.
async fn set(scope: &Scope, kind: Kind, object: &DynamicObject, present: bool) -> kube::Result<DynamicObject> {
    let finalizer = if kind == Kind::Destination { QUEUES } else { RELEASE };
    let others = object.finalizers().iter().map(String::as_str).filter(|name| *name != finalizer);
    let finalizers: Vec<&str> = others.chain(present.then_some(finalizer)).collect();
    let patch = json!({"metadata": {"resourceVersion": object.resource_version(), "finalizers": finalizers}});
    let api = kind.api(scope, &object.namespace().unwrap_or_default());
    api.patch(&object.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await
}

/// A failure is left for the next pass.
async fn try_set(scope: &Scope, kind: Kind, object: &DynamicObject, present: bool) -> Option<DynamicObject> {
    match timeout(PAUSE * 5, set(scope, kind, object, present)).await.ok()? {
        Ok(object) => return Some(object),
        Err(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found() => {}
        Err(error) => warn!(?kind, name = object.name_any(), %error, "cannot change a finalizer"),
    }
    None
}

pub(super) async fn is_terminating(scope: &Scope, namespace: &str) -> Option<bool> {
    match timeout(PAUSE * 3, Api::<Namespace>::all(scope.client.clone()).get(namespace)).await.ok()? {
        Ok(namespace) => Some(namespace.metadata.deletion_timestamp.is_some()),
        Err(kube::Error::Api(status)) if status.is_forbidden() => Some(false),
        Err(_) => None,
    }
}

/// Tells a Destination that is deleted by itself from one that goes with its namespace, which must neither wait nor
/// purge. While that cannot be told, its namespace is left as it is.
pub(super) async fn find_terminating(scope: &Scope, view: &mut View) {
    let deleting = view.destinations.iter().filter(|object| is_deleting(object) && has_finalizer(object, QUEUES));
    for namespace in deleting.filter_map(|object| object.namespace()).collect::<HashSet<_>>() {
        match is_terminating(scope, &namespace).await {
            Some(true) => _ = view.terminating.insert(namespace),
            Some(false) => {}
            None => _ = view.unread.insert(namespace),
        }
    }
}

/// Puts the finalizer on everything that lacks it, and updates the view to match.
pub(super) async fn protect(scope: &Scope, view: &mut View) {
    for binding in view.bindings.iter().filter(|binding| !has_finalizer(binding, RELEASE) && !is_deleting(binding)) {
        try_set(scope, Kind::RoleBinding, binding, true).await;
    }
    let lacks = |object: &Object| !has_finalizer(object, QUEUES) && !is_deleting(object) && !view.is_leaving(object);
    let lacking: Vec<bool> = view.destinations.iter().map(lacks).collect();
    let mut patches = Vec::new();
    for (object, _) in view.destinations.iter_mut().zip(lacking).filter(|(_, lacks)| *lacks) {
        patches.push(async move {
            if let Some(patched) = try_set(scope, Kind::Destination, object, true).await {
                *object = Arc::new(patched);
            }
        });
    }
    futures::stream::iter(patches).buffer_unordered(AT_ONCE).count().await;
}

/// Lets the `released` Destinations go, and all of a namespace that the operator is leaving.
pub(super) async fn let_go(scope: &Scope, view: &View, released: &HashSet<String>) {
    let held = || view.destinations.iter().filter(|object| has_finalizer(object, QUEUES));
    let done =
        held().filter(|object| view.is_leaving(object) || object.uid().is_some_and(|uid| released.contains(&uid)));
    let patches: Vec<_> = done.map(|object| try_set(scope, Kind::Destination, object, false)).collect();
    futures::stream::iter(patches).buffer_unordered(AT_ONCE).count().await;
    for binding in view.bindings.iter().filter(|binding| is_deleting(binding) && has_finalizer(binding, RELEASE)) {
        if !held().any(|object| object.metadata.namespace == binding.metadata.namespace) {
            try_set(scope, Kind::RoleBinding, binding, false).await;
        }
    }
}

/// Removes all of the hub's finalizers, and deletes no message. With `deployment`, first stops that operator, which
/// would put them back.
pub async fn release(scope: &Scope, deployment: Option<&str>) -> kube::Result<()> {
    if let Some(deployment) = deployment {
        unless_gone(stop_operator(scope, deployment).await)?;
    }
    for namespace in scope.namespaces() {
        let mut outcome = release_namespace(scope, namespace).await;
        for _ in 0..10 {
            if matches!(&outcome, Err(kube::Error::Api(status)) if status.is_conflict()) {
                outcome = release_namespace(scope, namespace).await;
            }
        }
        match outcome {
            // Access to a watched namespace ends with it.
            Err(kube::Error::Api(status)) if status.is_forbidden() && namespace != scope.namespace => {}
            outcome => unless_gone(outcome)?,
        }
    }
    info!("removed the finalizers; the queues are kept");
    Ok(())
}

fn unless_gone<T>(outcome: kube::Result<T>) -> kube::Result<()> {
    match outcome {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        outcome => outcome.map(drop),
    }
}

async fn release_namespace(scope: &Scope, namespace: &str) -> kube::Result<()> {
    let destinations = Kind::Destination.api(scope, namespace).list(&ListParams::default()).await?;
    for object in destinations.iter().filter(|object| has_finalizer(object, QUEUES)) {
        unless_gone(set(scope, Kind::Destination, object, false).await)?;
    }
    if let Some(name) = scope.role_binding.as_ref().filter(|_| namespace != scope.namespace) {
        set(scope, Kind::RoleBinding, &Kind::RoleBinding.api(scope, namespace).get(name).await?, false).await?;
    }
    Ok(())
}

async fn stop_operator(scope: &Scope, deployment: &str) -> kube::Result<()> {
    let deployments = Api::<Deployment>::namespaced(scope.client.clone(), &scope.namespace);
    let scale = deployments
        .patch_scale(deployment, &PatchParams::default(), &Patch::Merge(json!({"spec": {"replicas": 0}})))
        .await?;
    let Some(selector) = scale.status.and_then(|status| status.selector) else { return Ok(()) };
    let pods = Api::<Pod>::namespaced(scope.client.clone(), &scope.namespace);
    let gone = async {
        while !pods.list_metadata(&ListParams::default().labels(&selector)).await?.items.is_empty() {
            sleep(PAUSE / 4).await;
        }
        Ok(())
    };
    timeout(OPERATOR_STOP, gone).await.unwrap_or(Ok(()))
}
