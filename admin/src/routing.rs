//! A destination's config, and trying a route. Both go by the published config, which is what the pods act on.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::{Extension, Json};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderName, HeaderValue};
use tokio::sync::Semaphore;
use tokio::time::Instant;
use waystation_api::{DestinationDetail, Explanation, MAX_REQUESTS_SHOWN, Trial};
use waystation_cluster::{Config, Snapshot};
use waystation_crds::config::{DestinationConfig, public_url};
use waystation_crds::text::clip;
use waystation_crds::timespan;
use waystation_operator::Hub;
use waystation_routing::budget::Allowance;
use waystation_routing::{Entry, Interrupted, Origin};

use crate::access::Caller;
use crate::error::ApiError;
use crate::explain::{Question, explain};
use crate::subject::Subject;

/// So many items of a request that is split are tried.
const MAX_ITEMS_TRIED: usize = 100;

/// How long the filters may take on one trial.
const TRIAL_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_BODY_SHOWN: usize = 64 << 10;

/// Trials run one at a time, on a thread of their own, so that they never hold up the reconciler.
static TRIALS: Semaphore = Semaphore::const_new(1);

pub(crate) fn not_understood() -> ApiError {
    ApiError::new(409, "the config in force was written by a later version, which this operator cannot read")
}

pub(crate) async fn destination(
    State(hub): State<Arc<Hub>>,
    Path(id): Path<String>,
) -> Result<Json<DestinationDetail>, ApiError> {
    let subject = Subject::find(&hub, &id).await?;
    let mut entry = subject.require_destination()?.clone();
    let config = subject.settings.as_ref().and_then(|settings| entry.compile(settings).ok());
    let config = config.filter(|_| entry.not_understood.is_none()).ok_or_else(not_understood)?;
    let rules = |list: fn(usize) -> Entry| {
        (0..).map(|position| config.describe_rule(list(position))).take_while(|rule| !rule.is_empty()).collect()
    };
    Ok(Json(DestinationDetail {
        id: subject.id,
        url: config.address.url().map(public_url),
        include: rules(Entry::Include),
        exclude: rules(Entry::Exclude),
        error_giveup: timespan::format(config.retries.error_giveup),
        spec: Arc::unwrap_or_clone(entry.spec),
    }))
}

pub(crate) async fn route(
    State(hub): State<Arc<Hub>>,
    Extension(caller): Extension<Caller>,
    Json(trial): Json<Trial>,
) -> Result<Json<Explanation>, ApiError> {
    let turn = TRIALS.acquire().await;
    let snapshot = Snapshot::load(&hub.nats).await?.map(|(snapshot, _)| snapshot).unwrap_or_default();
    let work = tokio::task::spawn_blocking(move || {
        // The turn lasts as long as the work, even if the caller has left.
        let _turn = turn;
        try_route(&hub, &caller, snapshot, &trial)
    });
    work.await.map_err(|error| ApiError::new(500, format!("the trial has failed: {error}")))?.map(Json)
}

fn try_route(hub: &Hub, caller: &Caller, snapshot: Snapshot, trial: &Trial) -> Result<Explanation, ApiError> {
    let path = &target_of(trial.path.as_deref())?;
    let method = trial.method.as_deref().unwrap_or("POST").parse();
    let method = method.map_err(|error| ApiError::new(400, format!("method: {error}")))?;
    let body = decode_body(trial.body_base64.as_deref())?;

    let settings = snapshot.compile_settings().ok().filter(|_| snapshot.not_understood.is_none());
    let mut settings = settings.ok_or_else(not_understood)?;
    settings.hub_name.get_or_insert(snapshot.generated_name);
    let mut notes = Vec::new();
    let mut destinations = Vec::new();
    for mut entry in
        snapshot.destinations.into_iter().filter(|entry| !entry.draining && caller.reach.covers_entry(entry))
    {
        if entry.disabled.is_some() {
            notes.push(format!("{} is disabled, so any copy for it would be dropped", entry.name));
        }
        match entry.compile(&settings) {
            Ok(config) if entry.not_understood.is_none() => destinations.push(Arc::new(config)),
            _ => notes.push(format!("{} is left out, since this operator cannot read its config", entry.name)),
        }
    }

    let mut closed = snapshot.closed.as_deref();
    let mut offered = None;
    if !caller.reach.is_everything() {
        if destinations.is_empty() {
            return Err(ApiError::new(409, "you have no destination that takes messages"));
        }
        closed = closed.and(Some("the hub's settings are not in force"));
        offered = offered_to(&destinations);
        notes.push("only your own destinations are tried, and only the senders that they are offered".into());
    }

    let question = Question {
        settings: &settings,
        destinations: &destinations,
        method,
        path,
        sender: trial.sender.as_deref().unwrap_or_default(),
        headers: header_map(&trial.headers)?,
        body: body.as_deref(),
        body_limit: Config::body_limit(&settings, &hub.nats),
        closed,
        only_senders: offered.as_ref(),
        max_requests: MAX_REQUESTS_SHOWN,
        max_items: MAX_ITEMS_TRIED,
    };
    let started = Instant::now();
    let explained = explain(question, &Allowance::until(&|| started.elapsed() > TRIAL_TIMEOUT));
    let too_slow = |Interrupted| ApiError::new(422, "the filters took more than 5s on this message");
    let mut explanation = explained.map_err(too_slow)?;
    explanation.notes.extend(notes);
    for body in explanation.destinations.iter_mut().filter_map(|verdict| verdict.request.as_mut()?.body.as_mut()) {
        body.truncate(clip(body, MAX_BODY_SHOWN).len());
    }
    Ok(explanation)
}

/// The senders whose messages some of these destinations are offered. `None` is all of them.
fn offered_to(destinations: &[Arc<DestinationConfig>]) -> Option<BTreeSet<String>> {
    let mut senders = BTreeSet::new();
    for destination in destinations.iter().filter(|destination| destination.origin == Origin::Senders) {
        senders.extend(destination.senders.as_deref()?.iter().cloned());
    }
    Some(senders)
}

pub(crate) fn target_of(path: Option<&str>) -> Result<String, ApiError> {
    let target = Trial::encode_target(path.unwrap_or("/"));
    if !target.starts_with('/') || target.parse::<PathAndQuery>().is_err() {
        return Err(ApiError::new(400, "path: must start with /, and be written as in a URL"));
    }
    Ok(target)
}

pub(crate) fn decode_body(base64: Option<&str>) -> Result<Option<Vec<u8>>, ApiError> {
    let body = base64.map(|text| BASE64_STANDARD.decode(text)).transpose();
    body.map_err(|error| ApiError::new(400, format!("bodyBase64: {error}")))
}

pub(crate) fn header_map(lines: &[(String, String)]) -> Result<HeaderMap, ApiError> {
    let mut headers = HeaderMap::new();
    for (name, value) in lines {
        let invalid =
            |cause: &dyn std::fmt::Display| ApiError::new(400, format!("headers: {:?}: {cause}", clip(name, 80)));
        let parsed_name = HeaderName::try_from(name).map_err(|error| invalid(&error))?;
        let value = HeaderValue::from_bytes(value.as_bytes()).map_err(|error| invalid(&error))?;
        headers.try_append(parsed_name, value).map_err(|error| invalid(&error))?;
    }
    Ok(headers)
}
