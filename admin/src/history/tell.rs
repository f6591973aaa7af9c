//! The story and the content of the message at one address.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::{Extension, Json};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use waystation_api::{self as api, Address, Content};
use waystation_cluster::Entry;
use waystation_crds::DestinationId;
use waystation_history::{Arrivals, RawStory, Reader, Step};
use waystation_operator::{Hub, refused_actions};

use super::describe;
use super::view::View;
use crate::access::{Caller, Reach};
use crate::audit;
use crate::error::ApiError;

/// The most other uses of a key that a story lists. They are the latest.
const MAX_OTHER_USES: usize = 100;

/// One use of an id.
pub(super) struct Use {
    pub address: Address,
    pub arrivals: Arrivals,
    /// The entries of them all.
    pub raw: RawStory,
    /// The address that was asked for names it.
    pub is_named: bool,
}

/// Divides the entries that were found for an address into the messages that have had its id, oldest first. It leaves
/// out the arrivals that the reader hides, since a repeat of a key may have another body and other destinations.
pub(super) fn uses(reader: &Reader, address: Address, found: &RawStory, window: Duration) -> Vec<Use> {
    let describe = |message: Arrivals| {
        let raw = message.whole();
        let story = reader.story(&raw);
        let steps = story.deliveries.iter().flat_map(|copy| &copy.steps);
        let mut new_ids =
            steps.filter_map(|(_, step)| if let Step::Resent { new_id, .. } = step { *new_id } else { None });
        let is_named =
            message.keys().any(|key| address.names(key.id, key.accepted)) || new_ids.any(|id| id == address.id);
        let address = Address::of(story.key.id, story.key.accepted);
        Use { address, arrivals: message, raw, is_named }
    };
    let shown = |message: Arrivals| message.filter(|raw| !reader.story(raw).is_hidden);
    found.messages(window).into_iter().filter_map(shown).map(describe).collect()
}

/// The message at an address, and the other uses of its key. An id alone stands for its latest use.
async fn find(view: &mut View, message: &str) -> Result<(RawStory, Vec<Address>), ApiError> {
    let not_an_id = |error| ApiError::new(400, format!("{error}; to search by idempotency key, use --key"));
    let address: Address = message.parse().map_err(not_an_id)?;
    let found = view.reader.find(&[address.id]).await?.remove(&address.id).unwrap_or_default();
    let mut uses = uses(&view.reader, address, &found, view.settings.idempotency_window);
    let Some(place) = uses.iter().rposition(|one| one.is_named) else {
        let starts_at = view.reader.starts_at();
        return Err(ApiError::new(
            404,
            format!("history, which reaches back to {starts_at}, has no message {address}"),
        ));
    };
    let raw = uses.remove(place).raw;
    Ok((raw, uses[uses.len().saturating_sub(MAX_OTHER_USES)..].iter().map(|other| other.address).collect()))
}

pub(crate) async fn story(
    State(hub): State<Arc<Hub>>,
    Extension(caller): Extension<Caller>,
    Path(message): Path<String>,
) -> Result<Json<api::Story>, ApiError> {
    let mut view = View::open(&hub, &caller.reach).await?;
    let (raw, other_uses) = find(&mut view, &message).await?;
    let mut story = api::Story { other_uses, ..describe::story(&view.reader.story(&raw)) };
    let entries: HashMap<_, _> =
        view.snapshot.destinations.iter().filter_map(|entry| Some((entry.id()?.folded().to_owned(), entry))).collect();
    for copy in &mut story.destinations {
        copy.refuses =
            refused_actions(DestinationId::new(&copy.id).ok().and_then(|id| entries.get(id.folded()).copied()));
    }
    Ok(Json(story))
}

pub(crate) async fn content(
    State(hub): State<Arc<Hub>>,
    Extension(caller): Extension<Caller>,
    Path(message): Path<String>,
) -> Result<Json<Content>, ApiError> {
    let mut view = View::open(&hub, &caller.reach).await?;
    let (raw, _) = find(&mut view, &message).await?;
    let story = view.reader.story(&raw);
    let kept = match story.body {
        Some((key, place)) => view.reader.store().bodies(&[place].into()).await?.remove(&key),
        None => view.require_bodies("this").map(|()| None)?,
    };
    let envelope = kept.ok_or_else(|| ApiError::new(404, format!("history does not have the body of {message}")))?;
    let copies = Vec::from_iter(story.deliveries.iter().map(|copy| copy.destination));
    audit::read(&caller.name, "history: a body is read", &copies.join(", "), Some(envelope.id), 1);
    let went_to = |entry: &&Entry| entry.id().is_some_and(|id| story.delivery_to(id.as_str()).is_some());
    let entries = view.snapshot.destinations.iter().filter(|_| view.reader.is_limited()).filter(went_to);
    let destinations = Vec::from_iter(entries.filter_map(|entry| entry.clone().compile(&view.settings).ok()));
    Ok(Json(Content {
        method: Some(envelope.method.to_string()),
        path: envelope.target().into(),
        headers: caller.headers_of(&envelope, &destinations),
        body_base64: BASE64_STANDARD.encode(envelope.body()),
    }))
}

/// What to add to the refusal of a message that is in none of a destination's queues. It is empty if history has
/// nothing to say.
pub(crate) async fn where_it_went(hub: &Hub, reach: &Reach, destination: &str, message: &str) -> String {
    // A team's quick calls must not wait in the line for history.
    if !reach.is_everything() {
        return format!("; `waystation history {message}` may tell its story");
    }
    let Ok(mut view) = View::open(hub, reach).await else { return String::new() };
    let Ok((raw, _)) = find(&mut view, message).await else { return String::new() };
    let story = view.reader.story(&raw);
    let state = story.delivery_to(destination).map(|copy| format!("its state is {}, and ", copy.state.label()));
    format!("; {}`waystation history {message}` tells its story", state.unwrap_or_default())
}
