//! The hub's status, or a team's part of it.

use std::sync::Arc;

use axum::extract::State;
use axum::{Extension, Json};
use waystation_api::HubStatus;
use waystation_operator::{Hub, narrow, read_status};

use crate::access::Caller;

pub(crate) async fn status(State(hub): State<Arc<Hub>>, Extension(caller): Extension<Caller>) -> Json<HubStatus> {
    let status = read_status(&hub).await;
    if caller.reach.is_everything() {
        return Json(status);
    }
    Json(narrow(status, |namespace, name| caller.reach.covers(namespace, name)))
}
