//! Telling callers who they are, and what they may do.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::extract::{Query, State};
use axum::{Extension, Json};
use waystation_api::{Me, MeQuery, Right};
use waystation_cluster::Snapshot;
use waystation_operator::Hub;

use super::caller::Identity;
use super::grants::Grants;
use super::rbac::User;
use crate::error::ApiError;

pub(crate) async fn me(
    State(hub): State<Arc<Hub>>,
    Extension(identity): Extension<Identity>,
    Query(query): Query<MeQuery>,
) -> Result<Json<Me>, ApiError> {
    let Identity::SignedIn(user, _) = identity else { return Ok(Json(Me::owner())) };
    let _turn = user.wait_for_turn().await?;
    let mut me = Me { user: Some(user.name().into()), ..Me::default() };
    for right in Right::ALL {
        if user.may_on_hub(right.on_hub()).await? {
            me.everywhere.insert(right);
        }
    }
    if !query.brief && !me.is_owner() {
        add_grants(&hub, &user, &mut me).await?;
    }
    Ok(Json(me))
}

/// Adds the rights for single namespaces and destinations. It looks for actions only where the user can see something.
async fn add_grants(hub: &Hub, user: &User, me: &mut Me) -> Result<(), ApiError> {
    let mut seen = Grants::default();
    for right in [Right::Status, Right::Messages] {
        seen.add(user.grants(right).await?);
    }
    if seen.is_empty() {
        return Ok(());
    }
    let named = seen.names.into_iter().map(|(namespace, _)| namespace);
    let namespaces: BTreeSet<String> = named.chain(seen.namespaces).collect();
    let snapshot = Snapshot::load(&hub.nats).await?.map(|(snapshot, _)| snapshot).unwrap_or_default();
    for right in Right::ALL {
        let grants = user.grants_within(right, &namespaces).await?;
        let covered = snapshot.destinations.iter().filter(|entry| grants.cover(&entry.namespace, Some(&entry.name)));
        for id in covered.filter_map(|entry| entry.id()) {
            me.destinations.entry(id.to_string()).or_default().insert(right);
        }
        for namespace in grants.namespaces {
            me.namespaces.entry(namespace).or_default().insert(right);
        }
    }
    Ok(())
}
