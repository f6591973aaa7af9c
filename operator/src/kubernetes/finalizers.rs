//! The finalizer that keeps a Destination until it has drained, and the ways in which it never blocks for good.

use std::collections::HashSet;
use std::sync::Arc;

use futures::StreamExt;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use tracing::warn;

use super::object::Object;
use super::scope::{AT_ONCE, Kind, Scope};
use super::view::{View, is_deleting};
use crate::api_call::call;

/// The finalizer of a Destination.
const QUEUES: &str = "waystation.dev/queues";

/// The finalizer of the RoleBinding in a watched namespace. Deleting the namespace would otherwise take the operator's
/// access away while the Destinations in it still need their finalizers removed.
const RELEASE: &str = "waystation.dev/release";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Change {
    Add,
    Remove,
}

fn finalizer_of(kind: Kind) -> &'static str {
    if kind == Kind::Destination { QUEUES } else { RELEASE }
}

pub(super) fn has_finalizer(kind: Kind, object: &Object) -> bool {
    object.finalizers().iter().any(|name| name == finalizer_of(kind))
}

/// Adds or removes the kind's finalizer, unless the object has changed since it was read.
pub(super) async fn change(scope: &Scope, kind: Kind, object: &Object, change: Change) -> kube::Result<()> {
    let finalizer = finalizer_of(kind);
    let mut finalizers: Vec<&str> = object.finalizers().iter().map(String::as_str).collect();
    finalizers.retain(|name| *name != finalizer);
    if change == Change::Add {
        finalizers.push(finalizer);
    }
    let patch = json!({"metadata": {"resourceVersion": object.resource_version(), "finalizers": finalizers}});
    let api = kind.api(scope, &object.namespace().unwrap_or_default());
    api.patch(&object.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await?;
    Ok(())
}

/// Changes the finalizers of several objects. A failure is left for the next pass.
async fn change_all(scope: &Scope, kind: Kind, objects: Vec<&Arc<Object>>, wanted: Change) {
    let change_one = async |object: &Object| match call(change(scope, kind, object, wanted)).await {
        Err(error) if !error.is_outdated() => {
            warn!(?kind, name = object.name_any(), %error, "cannot change a finalizer");
        }
        _ => {}
    };
    futures::stream::iter(0..objects.len()).for_each_concurrent(AT_ONCE, |index| change_one(objects[index])).await;
}

/// Puts the finalizer on everything that lacks it. `kubectl replace` takes it off, for example.
pub(super) async fn protect(scope: &Scope, view: &View) {
    for (kind, objects) in [(Kind::RoleBinding, &view.bindings), (Kind::Destination, &view.destinations)] {
        let lacks =
            |object: &&Arc<Object>| !has_finalizer(kind, object) && !is_deleting(object) && !view.is_leaving(object);
        change_all(scope, kind, objects.iter().filter(lacks).collect(), Change::Add).await;
    }
}

/// Lets the `released` Destinations go, and all of a namespace that the operator is leaving.
pub(super) async fn let_go(scope: &Scope, view: &View, released: &HashSet<String>) {
    let held = || view.destinations.iter().filter(|object| has_finalizer(Kind::Destination, object));
    let may_go =
        |object: &&Arc<Object>| view.is_leaving(object) || object.uid().is_some_and(|uid| released.contains(&uid));
    change_all(scope, Kind::Destination, held().filter(may_go).collect(), Change::Remove).await;

    let is_needed =
        |binding: &Arc<Object>| held().any(|object| object.metadata.namespace == binding.metadata.namespace);
    let ending =
        view.bindings.iter().filter(|binding| is_deleting(binding) && has_finalizer(Kind::RoleBinding, binding));
    change_all(scope, Kind::RoleBinding, ending.filter(|binding| !is_needed(binding)).collect(), Change::Remove).await;
}
