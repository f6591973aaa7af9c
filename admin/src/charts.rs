//! Attempts over time. For a team, the whole hub is the sum of its own destinations.

use std::collections::HashSet;
use std::sync::Arc;

use axum::extract::{Query, State};
use axum::{Extension, Json};
use waystation_api::{Chart, ChartQuery, Rate, Rates};
use waystation_cluster::Snapshot;
use waystation_crds::DestinationId;
use waystation_operator::Hub;

use crate::access::Caller;
use crate::error::ApiError;
use crate::subject::Subject;

async fn own_ids(hub: &Hub, caller: &Caller) -> Result<Vec<DestinationId>, ApiError> {
    Ok(Snapshot::load(&hub.nats).await?.map(|(snapshot, _)| caller.reach.ids_in(&snapshot)).unwrap_or_default())
}

pub(crate) async fn chart(
    State(hub): State<Arc<Hub>>,
    Extension(caller): Extension<Caller>,
    Query(ChartQuery { destination, span }): Query<ChartQuery>,
) -> Result<Json<Chart>, ApiError> {
    if caller.reach.is_everything() {
        let id = match &destination {
            Some(id) => Some(Subject::find(&hub, id).await?.id),
            None => None,
        };
        return Ok(Json(hub.chart(id.as_ref().map(std::slice::from_ref), span)));
    }
    let mut ids = own_ids(&hub, &caller).await?;
    if let Some(wanted) = &destination {
        let found = DestinationId::new(wanted).ok().and_then(|wanted| ids.iter().find(|id| **id == wanted));
        ids = vec![found.ok_or_else(|| ApiError::unknown_id(wanted, ids.iter().map(DestinationId::as_str)))?.clone()];
    }
    Ok(Json(hub.chart(Some(&Vec::from_iter(ids.iter().map(ToString::to_string))), span)))
}

pub(crate) async fn rates(
    State(hub): State<Arc<Hub>>,
    Extension(caller): Extension<Caller>,
) -> Result<Json<Rates>, ApiError> {
    let mut rates = hub.rates();
    if !caller.reach.is_everything() {
        let own: HashSet<String> = own_ids(&hub, &caller).await?.iter().map(ToString::to_string).collect();
        rates.destinations.retain(|id, _| own.contains(id));
        rates.hub = sum(rates.destinations.values());
    }
    Ok(Json(rates))
}

fn sum<'a>(rates: impl Iterator<Item = &'a Rate>) -> Rate {
    let mut total = Rate::default();
    let mut millis = 0.0;
    for rate in rates {
        total.delivered += rate.delivered;
        total.failed += rate.failed;
        millis += rate.latency_millis.unwrap_or(0.0) * (rate.delivered + rate.failed);
    }
    let attempts = total.delivered + total.failed;
    Rate { latency_millis: (attempts > 0.0).then(|| millis / attempts), ..total }
}
