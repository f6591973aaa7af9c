//! Having a destination's owner send a test request.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::{Extension, Json};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::HeaderValue;
use http::header::CONTENT_TYPE;
use waystation_api::{Ping, Pinged};
use waystation_cluster::Entry;
use waystation_cluster::control::{Answer, Command, PingResult};
use waystation_crds::config::Settings;
use waystation_message::{Envelope, Message, Timestamp};
use waystation_operator::Hub;
use waystation_operator::hub_events::Event;

use crate::access::Caller;
use crate::audit::{self, Done};
use crate::error::ApiError;
use crate::routing::{decode_body, header_map, not_understood, target_of};
use crate::subject::Subject;

/// The message travels in one command, which must fit NATS's default `max_payload` in base64.
const MAX_BODY_BYTES: usize = 256 << 10;
const MAX_HEAD_BYTES: usize = 32 << 10;
const DEFAULT_BODY: &[u8] = br#"{"ping":true}"#;

pub(crate) async fn ping(
    State(hub): State<Arc<Hub>>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    Json(request): Json<Ping>,
) -> Result<Json<Pinged>, ApiError> {
    let subject = Subject::find(&hub, &id).await?;
    let entry = subject.require_destination()?;
    if let Some(cause) = &entry.withheld {
        return Err(ApiError::new(409, format!("nothing can be sent to it: {cause}")));
    }
    let envelope = envelope(&request, entry, subject.settings.as_ref().ok_or_else(not_understood)?, hub.nats.now())?;
    audit::action(&hub, &subject, &caller.name, Done::Pinged, 0);
    match subject.ask_owner(&hub, &Command::Ping(BASE64_STANDARD.encode(envelope.encode()))).await? {
        Answer::Pinged(PingResult { result, status, excerpt, took }) => {
            Ok(Json(Pinged { result, status, excerpt, millis: took.as_millis() as u64 }))
        }
        other => Err(ApiError::new(500, format!("the dispatcher has answered {other:?}"))),
    }
}

/// The message has no sender, so that a ping cannot pass for one's.
fn envelope(request: &Ping, entry: &Entry, settings: &Settings, now: Timestamp) -> Result<Envelope, ApiError> {
    let mut body = decode_body(request.body_base64.as_deref())?;
    let mut content_type = "application/json";
    if body.is_none() && entry.spec.hub_events == Some(true) {
        let event = Event::new("ping", now, "is being tested").envelope(entry, "ping", now);
        body = Some(event.body().into());
        content_type = "application/cloudevents+json";
    }
    let body = body.as_deref().unwrap_or(DEFAULT_BODY);
    let mut headers = waystation_ingest::end_to_end(header_map(&request.headers)?, &settings.stored_headers);
    headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(content_type));
    let target = &target_of(request.path.as_deref())?;
    let head_bytes: usize = request.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
    if body.len() > MAX_BODY_BYTES || target.len() + head_bytes > MAX_HEAD_BYTES {
        return Err(ApiError::new(400, "a ping may have a body of 256 KiB, and 32 KiB of headers"));
    }
    let id = uuid::Uuid::now_v7();
    Ok(Envelope::new(&Message { id, accepted: now, sender: "", idempotency_key: "", target, headers: &headers, body }))
}
