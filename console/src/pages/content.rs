//! Finding a message's headers and body. History has them only if it keeps bodies, and a queue only until delivery.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use waystation_api::{self as api, Address, CallError, Client, CopyState, MessageDetail, Story};

use crate::admin::optional;
use crate::view::link::Link;

/// How long a queue is searched for a message whose place in it is not known, unless the reader asks for longer.
pub(super) const BRIEF_SEARCH: Duration = Duration::from_secs(1);
pub(super) const LONG_SEARCH: Duration = Duration::from_secs(12);

/// A message, and where it was last seen.
pub(super) struct Whereabouts<'a> {
    pub address: Address,
    pub destination: Option<&'a str>,
    /// Its place in that destination's queues, such as `dead:17`.
    pub place: Option<&'a str>,
}

/// The part of a page's address that says which message it is about.
#[derive(Deserialize)]
pub(crate) struct Wanted {
    id: String,
    /// The destination that the reader came from.
    destination: Option<String>,
    /// The message's place there, such as `dead:17`.
    at: Option<String>,
}

impl Wanted {
    pub(super) fn whereabouts(&self) -> Result<Whereabouts<'_>, CallError> {
        let address = self.id.trim().parse::<Address>().map_err(|error| CallError::Refused(error.to_string()))?;
        Ok(Whereabouts { address, destination: self.destination.as_deref(), place: self.at.as_deref() })
    }
}

/// What a search for a message's content has come to.
pub(super) enum Lookup {
    Found(Box<Content>),
    /// This destination's queues are too long to have been searched to their end.
    Unfinished(String),
    Absent,
}

pub(super) struct Content {
    pub method: Option<String>,
    pub target: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    /// The destination whose queue it was read from, and all else that is stored there, unless it came from history.
    pub stored: Option<(String, MessageDetail)>,
}

impl Content {
    /// A link to a page that needs this content, and so must find it again.
    pub(super) fn link(&self, path: &str, address: Address) -> Link {
        let link = Link::to(path).with("id", address);
        let Some((destination, MessageDetail { summary, .. })) = &self.stored else { return link };
        link.with("destination", destination).with("at", summary.place())
    }
}

/// The message's story, or else why history cannot tell it.
pub(super) async fn story(admin: &Client, address: Address) -> Result<Result<Story, CallError>, CallError> {
    match admin.story(&address.to_string()).await {
        Err(unreachable @ CallError::Unreachable(_)) => Err(unreachable),
        story => Ok(story),
    }
}

/// What names a message in the queues. A copy may be that of a repeat, and have its time. So the id is used alone
/// where that leaves no doubt.
pub(super) fn in_queues(story: &Story) -> Address {
    if story.other_uses.is_empty() && !story.repeated_at.is_empty() { story.id.into() } else { story.address() }
}

fn decode(base64: &str) -> Result<Vec<u8>, CallError> {
    BASE64_STANDARD.decode(base64).map_err(|error| CallError::Refused(format!("the hub gave a damaged body: {error}")))
}

/// Looks in history, then at the message's last place, and then through a queue for as long as `patience`.
pub(super) async fn find(
    admin: &Client,
    message: &Whereabouts<'_>,
    story: Option<&Story>,
    patience: Duration,
) -> Result<Lookup, CallError> {
    let id = story.map_or(message.address, in_queues);
    if story.is_some_and(|story| story.has_body) {
        match admin.content(&story.map_or(id, Story::address).to_string()).await {
            Ok(api::Content { method, path, headers, body_base64 }) => {
                return Ok(Lookup::Found(Box::new(Content {
                    method,
                    target: path,
                    headers,
                    body: decode(&body_base64)?,
                    stored: None,
                })));
            }
            Err(unreachable @ CallError::Unreachable(_)) => return Err(unreachable),
            // The body may have been discarded before the rest of the story.
            Err(_) => {}
        }
    }
    if let Some((destination, place)) = message.destination.zip(message.place)
        && let Some(content) = in_queue(admin, destination, place, id).await?
    {
        return Ok(Lookup::Found(content));
    }
    let is_stored = |state| matches!(state, CopyState::Queued | CopyState::Retrying | CopyState::Dead);
    let holder = match story {
        Some(story) if story.result == "held" && story.released_at.is_none() => Some(waystation_message::ENDPOINT),
        Some(story) => story.destinations.iter().find(|copy| is_stored(copy.state)).map(|copy| copy.id.as_str()),
        None => message.destination,
    };
    let Some(holder) = holder else { return Ok(Lookup::Absent) };
    match tokio::time::timeout(patience, in_queue(admin, holder, &id.to_string(), id)).await {
        Ok(found) => Ok(found?.map_or(Lookup::Absent, Lookup::Found)),
        Err(_elapsed) => Ok(Lookup::Unfinished(holder.into())),
    }
}

/// Reads the message with this id from a destination's queues. `name` is its id, or its place.
async fn in_queue(
    admin: &Client,
    destination: &str,
    name: &str,
    id: Address,
) -> Result<Option<Box<Content>>, CallError> {
    let found = optional(admin.message(destination, name).await)?;
    let is_it =
        |detail: &MessageDetail| id.names(detail.summary.id, detail.summary.address().accepted.unwrap_or_default());
    let Some(mut detail) = found.filter(is_it) else { return Ok(None) };
    Ok(Some(Box::new(Content {
        method: detail.method.take(),
        target: detail.summary.path.clone(),
        headers: std::mem::take(&mut detail.headers),
        body: decode(&std::mem::take(&mut detail.body_base64))?,
        stored: Some((destination.into(), detail)),
    })))
}
