//! What ingest would make of a request before it routes it. A proof is looked for, and is never checked.

use std::collections::BTreeSet;

use http::request::Parts;
use http::{HeaderMap, Method, StatusCode};
use waystation_crds::config::{Sender, Settings, senders_at};
use waystation_routing::Origin;

/// Why ingest would refuse a request.
#[derive(Clone)]
pub(super) struct Refusal {
    pub status: StatusCode,
    pub cause: String,
}

/// A request as the router would get it.
pub(super) struct Arrival<'a> {
    /// The sender that was named, or else the one that the path and the proof point to.
    pub sender: Option<&'a Sender>,
    /// The path and query, without the sender's token.
    pub target: String,
    /// The headers, without the sender's token.
    pub headers: HeaderMap,
    pub refusal: Option<Refusal>,
}

impl<'a> Arrival<'a> {
    /// `named` is the sender's name, which is empty if the user gave none. A named sender's proof is taken as given.
    /// With `only`, every other sender is left out.
    pub(super) fn new(
        settings: &'a Settings,
        method: &Method,
        target: &str,
        named: &str,
        headers: HeaderMap,
        only: Option<&BTreeSet<String>>,
    ) -> Self {
        let Ok(request) = http::Request::builder().method(method).uri(target).body(()) else {
            let refusal = refuse(StatusCode::BAD_REQUEST, "the path is not one that a URL can have");
            return Self { sender: None, target: target.into(), headers, refusal };
        };
        let (mut head, ()) = request.into_parts();
        head.headers = headers;
        let (sender, refusal) = find_sender(settings, &head, named, only);
        if let Some(place) = sender.and_then(|sender| sender.verification.token_place()) {
            waystation_ingest::remove_token(place, &mut head);
        }
        Self { sender, target: head.uri.to_string(), headers: head.headers, refusal }
    }
}

pub(super) fn refuse(status: StatusCode, cause: impl Into<String>) -> Option<Refusal> {
    Some(Refusal { status, cause: cause.into() })
}

/// Takes ingest's checks in ingest's order.
fn find_sender<'a>(
    settings: &'a Settings,
    head: &Parts,
    named: &str,
    only: Option<&BTreeSet<String>>,
) -> (Option<&'a Sender>, Option<Refusal>) {
    // The hub's own events do not come through ingest.
    if Origin::of(named) == Origin::Hub {
        return (None, None);
    }
    let candidates = match senders_at(&settings.senders, head.uri.path()) {
        Ok(candidates) => {
            Vec::from_iter(candidates.filter(|sender| only.is_none_or(|only| only.contains(&sender.name))))
        }
        Err(ambiguous) => return (None, refuse(StatusCode::BAD_REQUEST, ambiguous.to_string())),
    };
    let is_shown = |sender: &&Sender| match named {
        "" => waystation_ingest::has_proof(&sender.verification, head),
        _ => sender.name == named,
    };
    let shown = candidates.iter().copied().find(is_shown);
    // The filters are still tried as that sender's, if the path has only one.
    let sender = shown.or(candidates.first().copied().filter(|_| candidates.len() == 1 && named.is_empty()));

    let allows_method = match shown {
        Some(sender) => sender.methods.contains(&head.method),
        None if candidates.is_empty() => head.method == Method::POST,
        None => candidates.iter().any(|sender| sender.methods.contains(&head.method)),
    };
    let refusal = if !allows_method {
        let allowed = if settings.senders.is_empty() { "POST" } else { "among the sender's `methods`" };
        refuse(StatusCode::METHOD_NOT_ALLOWED, format!("{} is not {allowed}", head.method))
    } else if shown.is_some() || settings.senders.is_empty() {
        None
    } else if !named.is_empty() {
        refuse(StatusCode::UNAUTHORIZED, format!("no sender named {named:?} may post to this path"))
    } else if candidates.is_empty() {
        refuse(StatusCode::UNAUTHORIZED, "no sender may post to this path")
    } else {
        let names = Vec::from_iter(candidates.iter().map(|sender| sender.name.as_str())).join(" or ");
        refuse(
            StatusCode::UNAUTHORIZED,
            format!("it has no proof of {names}; name the sender to take its proof as given"),
        )
    };
    (sender, refusal)
}
