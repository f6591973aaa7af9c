//! Letting go of the hub's resources, so that none waits for an operator that is gone, or still says that it is ready.

use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use kube::api::{Api, ListParams, Patch, PatchParams};
use serde_json::json;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::finalizers::{Change, change, has_finalizer};
use super::object::Object;
use super::scope::{AT_ONCE, Kind, Scope};

/// How long to wait for the operator's pods to end.
const OPERATOR_STOP: Duration = Duration::from_secs(40);
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How often a namespace is tried again when an object in it changes meanwhile.
const MAX_CONFLICTS: usize = 10;

/// Removes all of the hub's finalizers, and deletes no message. With `deployment`, it first stops that operator, which
/// would put them back.
pub async fn release(scope: &Scope, deployment: Option<&str>) -> kube::Result<()> {
    if let Some(deployment) = deployment {
        unless_gone(stop_operator(scope, deployment).await)?;
    }
    for namespace in scope.namespaces() {
        let mut outcome = release_namespace(scope, namespace).await;
        for _ in 0..MAX_CONFLICTS {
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

fn unless_gone(outcome: kube::Result<()>) -> kube::Result<()> {
    match outcome {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        outcome => outcome,
    }
}

async fn release_namespace(scope: &Scope, namespace: &str) -> kube::Result<()> {
    let destinations = Kind::Destination.api(scope, namespace).list(&ListParams::default()).await?;
    for object in destinations.iter().filter(|object| has_finalizer(Kind::Destination, object)) {
        unless_gone(change(scope, Kind::Destination, object, Change::Remove).await)?;
    }
    for kind in [Kind::Destination, Kind::Settings] {
        // The finalizers matter more, so a status that cannot be written does not stop the uninstall.
        if let Err(error) = mark_all_uninstalled(scope, kind, namespace).await {
            warn!(?kind, namespace, %error, "cannot say in status that the hub is uninstalled");
        }
    }
    if let Some(name) = scope.binding_in(namespace) {
        let binding = Kind::RoleBinding.api(scope, namespace).get(name).await?;
        change(scope, Kind::RoleBinding, &binding, Change::Remove).await?;
    }
    Ok(())
}

async fn mark_all_uninstalled(scope: &Scope, kind: Kind, namespace: &str) -> kube::Result<()> {
    let api = kind.api(scope, namespace);
    let objects = api.list(&ListParams::default()).await?;
    let writes =
        futures::stream::iter(0..objects.items.len()).map(|index| mark_uninstalled(&api, &objects.items[index]));
    let outcomes: Vec<_> = writes.buffer_unordered(AT_ONCE).collect().await;
    outcomes.into_iter().try_for_each(unless_gone)
}

/// The queues' lengths stay in status. They are still true, and a later install compares the queues with them.
async fn mark_uninstalled(api: &Api<Object>, object: &Object) -> kube::Result<()> {
    let not_ready = json!({
        "type": "Ready",
        "status": "False",
        "reason": "Uninstalled",
        "message": "the hub has been uninstalled, so nothing is accepted or delivered",
        "observedGeneration": object.metadata.generation,
        "lastTransitionTime": Time(jiff::Timestamp::now()),
    });
    let status = json!({"status": {"conditions": [not_ready], "state": null, "owner": null, "nextProbe": null}});
    api.patch_status(&object.name_any(), &PatchParams::default(), &Patch::Merge(status)).await?;
    Ok(())
}

async fn stop_operator(scope: &Scope, deployment: &str) -> kube::Result<()> {
    let deployments = Api::<Deployment>::namespaced(scope.client.clone(), &scope.namespace);
    let no_replicas = Patch::Merge(json!({"spec": {"replicas": 0}}));
    let scale = deployments.patch_scale(deployment, &PatchParams::default(), &no_replicas).await?;
    let Some(selector) = scale.status.and_then(|status| status.selector) else { return Ok(()) };
    let pods = Api::<Pod>::namespaced(scope.client.clone(), &scope.namespace);
    let gone = async {
        while !pods.list_metadata(&ListParams::default().labels(&selector)).await?.items.is_empty() {
            sleep(POLL_INTERVAL).await;
        }
        Ok(())
    };
    // A pod on a lost node never ends, and puts no finalizer back either.
    timeout(OPERATOR_STOP, gone).await.unwrap_or(Ok(()))
}
