//! Asking the API server itself whether something is gone. No answer means that it is not.

use std::collections::HashSet;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Namespace;
use kube::ResourceExt;
use kube::api::Api;
use waystation_cluster::Entry;

use super::scope::{AT_ONCE, Kind, Scope};
use super::view::{View, is_deleting};
use crate::api_call::call;

/// Whether a namespace is being deleted, if that can be found out.
pub(super) async fn is_terminating(scope: &Scope, namespace: &str) -> Option<bool> {
    match call(Api::<Namespace>::all(scope.client.clone()).get(namespace)).await {
        Ok(namespace) => Some(namespace.metadata.deletion_timestamp.is_some()),
        // An operator that may not read namespaces treats every deletion as that of one Destination.
        Err(error) if error.is_forbidden() => Some(false),
        Err(_) => None,
    }
}

/// Tells a Destination that is deleted by itself from one that goes with its namespace, which must neither wait nor
/// purge. While that cannot be told, its namespace is left as it is.
///
/// `doomed` keeps the uids of the Destinations in such namespaces from one pass to the next. The operator's access can be
/// gone before their deletion has begun, and nothing else would then show that their namespace is going.
pub(super) async fn find_terminating(scope: &Scope, view: &mut View, doomed: &mut HashSet<String>) {
    let known = view.destinations.iter().filter(|object| object.uid().is_some_and(|uid| doomed.contains(&uid)));
    view.terminating.extend(known.filter_map(|object| object.namespace()));
    let deleting = view.destinations.iter().chain(&view.bindings).filter(|object| is_deleting(object));
    let namespaces: HashSet<String> = deleting.filter_map(|object| object.namespace()).collect();
    for namespace in namespaces {
        match is_terminating(scope, &namespace).await {
            Some(true) => view.terminating.insert(namespace),
            Some(false) => continue,
            None => view.unread.insert(namespace),
        };
    }
    let going = view.destinations.iter().filter(|object| view.is_terminating(object));
    *doomed = going.filter_map(|object| object.uid()).collect();
}

/// The published destinations whose resources are known to be gone, by uid. `known` is the last result.
pub(super) async fn confirm_gone(
    scope: &Scope,
    view: &View,
    published: &[Entry],
    known: &HashSet<String>,
) -> HashSet<String> {
    let uids = |is_terminating: bool| -> HashSet<String> {
        let objects = view.destinations.iter().filter(|object| view.is_terminating(object) == is_terminating);
        objects.filter_map(|object| object.uid()).collect()
    };
    let present = uids(false);
    let terminating = uids(true);
    let missing = published.iter().filter(|entry| !present.contains(&entry.uid));
    let checks: Vec<_> = missing
        .map(async |entry| {
            let is_gone = known.contains(&entry.uid) || terminating.contains(&entry.uid) || is_gone(scope, entry).await;
            is_gone.then(|| entry.uid.clone())
        })
        .collect();
    let results: Vec<_> = futures::stream::iter(checks).buffer_unordered(AT_ONCE).collect().await;
    results.into_iter().flatten().collect()
}

async fn is_gone(scope: &Scope, entry: &Entry) -> bool {
    // During a rollout one operator may watch a namespace that the other does not. So a namespace that this one does
    // not watch has left the hub only once its access has been taken away too.
    let is_watched = scope.namespaces().any(|namespace| namespace == entry.namespace);
    match call(Kind::Destination.api(scope, &entry.namespace).get_opt(&entry.name)).await {
        Ok(None) => true,
        Ok(Some(object)) => object.uid().as_ref() != Some(&entry.uid) || (!is_watched && is_deleting(&object)),
        Err(error) => !is_watched && error.is_forbidden(),
    }
}
