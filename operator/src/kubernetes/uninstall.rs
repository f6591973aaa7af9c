//! Removing all of the hub's finalizers, so that nothing waits for an operator that is gone.

use std::time::Duration;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, ListParams, Patch, PatchParams};
use serde_json::json;
use tokio::time::{sleep, timeout};
use tracing::info;

use super::finalizers::{Change, change, has_finalizer};
use super::scope::{Kind, Scope};

/// How long to wait for the operator's pods to end.
const OPERATOR_STOP: Duration = Duration::from_secs(40);
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How often a namespace is tried again when an object in it changes meanwhile.
const MOST_CONFLICTS: usize = 10;

/// Removes all of the hub's finalizers, and deletes no message. With `deployment`, it first stops that operator, which
/// would put them back.
pub async fn release(scope: &Scope, deployment: Option<&str>) -> kube::Result<()> {
    if let Some(deployment) = deployment {
        unless_gone(stop_operator(scope, deployment).await)?;
    }
    for namespace in scope.namespaces() {
        let mut outcome = release_namespace(scope, namespace).await;
        for _ in 0..MOST_CONFLICTS {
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
    if let Some(name) = scope.binding_in(namespace) {
        let binding = Kind::RoleBinding.api(scope, namespace).get(name).await?;
        change(scope, Kind::RoleBinding, &binding, Change::Remove).await?;
    }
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
