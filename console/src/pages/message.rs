//! One message: its timeline for each destination, its headers and its body.

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::response::{IntoResponse, Redirect, Response};
use http::{HeaderMap, header};
use maud::{Markup, html};
use serde::Deserialize;
use waystation_api::{Action, CallError, CopyState, CopyStory, HistorySettings, MessageDetail, Right, Story};
use waystation_message::Queue;

use super::content::{self, BRIEF_SEARCH, LONG_SEARCH, Lookup, Wanted, Whereabouts};
use super::queue_list::name_of;
use super::timeline::{self, copies_worst_first, copy_tone, reason_words, result_badge, state_badge};
use crate::offers::Offers;
use crate::state::Console;
use crate::view::body;
use crate::view::format::{clock, count, in_utc, number, relative, sentence, text};
use crate::view::frame::{LIVE, Page, Section};
use crate::view::link::Link;
use crate::view::parts::{Tone, action, action_button, answer_words, badge, headers};

/// The script sends this header with each update. The message's content never changes, so it is then left out.
const UPDATE_HEADER: &str = "waystation-update";

/// The most destinations that get a timeline. The others are links, which bring theirs to the top.
const MAX_TIMELINES: usize = 20;

#[derive(Deserialize)]
pub(crate) struct View {
    /// A queue may be searched for longer.
    #[serde(default)]
    search: bool,
}

pub(crate) async fn show(
    State(console): State<Arc<Console>>,
    Query(wanted): Query<Wanted>,
    Query(view): Query<View>,
    request: HeaderMap,
) -> Result<Response, Page> {
    let message = wanted.whereabouts()?;
    let id = message.address.id;
    let story = content::story(&console.admin, message.address).await?;
    // The key may be used again while the page is open, and the page must stay with this message.
    if let Some(address) =
        story.as_ref().ok().and_then(|story| story.address).filter(|_| message.address.accepted.is_none())
    {
        let link = Link::message(address).with_some("destination", message.destination).with_some("at", message.place);
        return Ok(Redirect::to(&link.to_string()).into_response());
    }
    let is_update = story.is_ok() && request.contains_key(UPDATE_HEADER);
    let lookup = if is_update {
        Lookup::Absent
    } else {
        let patience = if view.search { LONG_SEARCH } else { BRIEF_SEARCH };
        content::find(&console.admin, &message, story.as_ref().ok(), patience).await?
    };
    let fate = match (&story, &lookup) {
        (Ok(story), _) => told_by_history(story, &message, &console.offers),
        (Err(failure), Lookup::Absent) => return Err(failure.clone().into()),
        (Err(failure), lookup) => html! {
            @if let Lookup::Found(content) = lookup {
                @if let Some((destination, stored)) = &content.stored {
                    (told_by_queue(destination, stored, &console.offers))
                }
            }
            p.muted { "There is no timeline. " (sentence(&failure.to_string())) }
        },
    };
    let needs_advice = !is_update && matches!(lookup, Lookup::Absent);
    let history = if needs_advice { console.admin.history_settings().await.ok() } else { None };
    let route = Link::to("/route")
        .with("id", message.address)
        .with_some("destination", message.destination)
        .with_some("at", message.place);
    let content = html! {
        header.heading {
            h1 { "Message " span.id { (id) } }
            @if console.offers.me().may_anywhere(Right::Status) { a.button href=(route) { "Try its route" } }
        }
        div.columns {
            div.pile #fate { (fate) }
            div.pile #content data-keep { (content_cards(&lookup, &message, story.as_ref().ok(), history.as_ref())) }
        }
    };
    let page = Page::new(format!("Message {id}"), content).under(Section::Messages);
    Ok(page.refreshed(story.is_ok().then_some(LIVE)).into_response())
}

/// The exact body, as a file that a browser saves and never shows.
pub(crate) async fn download(
    State(console): State<Arc<Console>>,
    Query(wanted): Query<Wanted>,
) -> Result<Response, Page> {
    let message = wanted.whereabouts()?;
    let story = content::story(&console.admin, message.address).await?.ok();
    let Lookup::Found(content) = content::find(&console.admin, &message, story.as_ref(), LONG_SEARCH).await? else {
        return Err(CallError::NotFound("the hub no longer has this message's body".into()).into());
    };
    let disposition = format!("attachment; filename=\"{}.bin\"", message.address.id);
    let headers = [(header::CONTENT_TYPE, "application/octet-stream"), (header::CONTENT_DISPOSITION, &disposition)];
    Ok((headers, content.body).into_response())
}

fn told_by_history(story: &Story, message: &Whereabouts<'_>, offers: &Offers) -> Markup {
    let mut copies = copies_worst_first(story);
    copies.sort_by_key(|copy| Some(copy.id.as_str()) != message.destination);
    let (with_timeline, others) = copies.split_at(copies.len().min(MAX_TIMELINES));
    html! {
        section.card #arrival { header { h2 { "Arrival" } (result_badge(&story.result)) } (arrival(story)) }
        @for copy in with_timeline {
            section.card data-key=(copy.id) {
                header {
                    h2 {
                        a href=(Link::destination(&copy.id)) {
                            (text(&copy.id))
                        } (state_badge(copy.state))
                    }
                    (copy_actions(story, copy, message, offers))
                }
                (timeline::show(copy))
            }
        }
        @if !others.is_empty() {
            section.card #others {
                header { h2 { (count(others.len() as u64, "other destination")) } }
                div.padded { div.copies {
                    @for copy in others {
                        a href=(Link::message(story.address()).with("destination", &copy.id)) {
                            (badge(copy_tone(copy.state), &format!("{}: {}", copy.id, copy.state.label())))
                        }
                    }
                } }
            }
        }
        @if !story.skipped.is_empty() {
            section.card #skipped {
                ul.concerns {
                    @for skipped in &story.skipped {
                        li {
                            (badge(Tone::Warning, "No copy"))
                            div {
                                p {
                                    a.name href=(Link::destination(&skipped.id)) {
                                        (text(&skipped.id))
                                    } " " (reason_words(&skipped.reason))
                                }
                                @if let Some(detail) = &skipped.detail { samp { (text(detail)) } }
                            }
                        }
                    }
                }
            }
        }
    }
}

fn arrival(story: &Story) -> Markup {
    let outcome = match story.result.as_str() {
        _ if story.partial => Some("Its arrival is not in history, so only its attempts are known."),
        "unmatched" => Some("No destination's filter matched it. Try its route to see why."),
        "duplicate" => Some("Its idempotency key had been seen before, so it was not queued again."),
        "held" if story.released_at.is_none() => {
            Some("It is held in the endpoint queue, and is routed when it is released.")
        }
        "empty" => Some("Its body was empty, so it was discarded."),
        "loop" => Some("It had come through this hub too often, so it was discarded."),
        "purged" => Some("It was purged while it was held."),
        _ => None,
    };
    html! {
        dl.facts {
            dt { "Accepted" }
            dd { (in_utc(&story.accepted_at, "%F %T%.3f UTC")) span.muted { ", " (relative(&story.accepted_at)) } }
            @if !story.partial { dt { "Path" } dd { code { (text(&story.path)) } } }
            @if let Some(sender) = &story.sender { dt { "Sender" } dd { (text(sender)) } }
            @if let Some(key) = &story.idempotency_key { dt { "Idempotency key" } dd { code { (text(key)) } } }
            @for (name, value) in &story.fields { dt { (text(name)) } dd { code { (text(value)) } } }
            @if let Some(time) = &story.released_at { dt { "Released" } dd { (clock(time)) } }
            @if let Some(last) = story.repeated_at.last() {
                dt { "Posted again" } dd { (count(story.repeated_at.len() as u64, "time")) ", last at " (clock(last)) }
            }
            @if !story.other_uses.is_empty() {
                dt { "Same id" }
                dd {
                    "Its key was also used outside this message's window. Each of these is another message: "
                    @for other in &story.other_uses {
                        a href=(Link::message(other)) { (clock(&other.accepted.unwrap_or_default().to_string())) } " "
                    }
                }
            }
            @if story.shortened { dt { "Left out" } dd { "Some older attempts or repeats, since there are too many." } }
            @if let Some(outcome) = outcome { dt { "Outcome" } dd { (outcome) } }
        }
    }
}

fn copy_actions(story: &Story, copy: &CopyStory, message: &Whereabouts<'_>, offers: &Offers) -> Markup {
    let place = message.place.filter(|_| message.destination == Some(&copy.id));
    let address = content::in_queues(story);
    let named = match place.and_then(|place| place.strip_prefix("dead:")) {
        Some(sequence) => format!("{address} {sequence}"),
        None => address.to_string(),
    };
    let (offered, label, kind, named) = match copy.state {
        CopyState::Dead => (Action::Replay, "Replay…", "replay", named),
        CopyState::Queued | CopyState::Retrying => (Action::Cancel, "Cancel…", "cancel", named),
        _ if story.has_body => (Action::Resend, "Resend…", "resend", story.address().to_string()),
        _ => return html! {},
    };
    let is_offered = offers.action(offered.into(), &copy.id) && !copy.refuses.contains(&offered);
    html! {
        div.actions {
            @if copy.state == CopyState::Retrying { (retry_button(&copy.id, &named, &copy.refuses, offers)) }
            @if is_offered { (action_button(label, &action(kind, &copy.id).with("message", named))) }
        }
    }
}

fn retry_button(destination: &str, message: &str, refuses: &[Action], offers: &Offers) -> Markup {
    let is_offered = offers.action(Action::Retry.into(), destination) && !refuses.contains(&Action::Retry);
    html! { @if is_offered { (action_button("Retry…", &action("retry-some", destination).with("message", message))) } }
}

/// What a queue knows of a message that history does not have.
fn told_by_queue(destination: &str, stored: &MessageDetail, offers: &Offers) -> Markup {
    let message = &stored.summary;
    let (tone, label, kind) = match message.queue {
        Queue::Dead => (Tone::Bad, "Replay…", "replay"),
        Queue::Retry => (Tone::Warning, "Cancel…", "cancel"),
        Queue::Queue => (Tone::Neutral, "Cancel…", "cancel"),
    };
    let offered = if message.queue == Queue::Dead { Action::Replay } else { Action::Cancel };
    let named = format!("{} {}", message.address(), message.sequence);
    html! {
        section.card {
            header {
                h2 {
                    a href=(Link::queue(destination, message.queue)) {
                        (text(destination))
                    } (badge(tone, name_of(message.queue)))
                }
                div.actions {
                    @if message.queue == Queue::Retry { (retry_button(destination, &named, &stored.refuses, offers)) }
                    @if offers.action(offered.into(), destination) && !stored.refuses.contains(&offered) {
                        (action_button(label, &action(kind, destination).with("message", named)))
                    }
                }
            }
            dl.facts {
                dt { "Accepted" } dd { (in_utc(&message.accepted_at, "%F %T%.3f UTC")) }
                @if let Some(sender) = &stored.sender { dt { "Sender" } dd { (text(sender)) } }
                @if let Some(key) = &stored.idempotency_key { dt { "Idempotency key" } dd { code { (text(key)) } } }
                dt { "Attempts" } dd { (number(message.attempts.into())) }
                @if let Some(excerpt) = &message.excerpt {
                    dt { "Last answer" } dd { code { (answer_words(message.last_status, excerpt)) } }
                }
                @if let Some(time) = &message.next_retry_at { dt { "Next retry" } dd { (relative(time)) } }
                @if let Some(reason) = &message.reason { dt { "Outcome" } dd { (reason_words(reason)) } }
            }
        }
    }
}

/// Why the hub does not have a message's headers and body.
fn why_no_content(story: Option<&Story>, history: Option<&HistorySettings>) -> Markup {
    html! {
        @match (story, history) {
            (Some(story), _) if ["empty", "loop"].contains(&story.result.as_str()) => "A message that is discarded is not kept.",
            (Some(story), _) if story.has_body || story.partial => "History no longer has them. It discards its oldest entries by age, and to make room.",
            (_, Some(history)) if history.bodies => "The message came before history kept bodies.",
            (_, Some(_)) => {
                "No queue holds the message, and history keeps no bodies. With " code { "history.bodies: true" }
                " in the settings, it keeps those of later messages, which can then be resent."
            }
            (_, None) => "The hub no longer has them.",
        }
    }
}

fn content_cards(
    lookup: &Lookup,
    message: &Whereabouts<'_>,
    story: Option<&Story>,
    history: Option<&HistorySettings>,
) -> Markup {
    html! {
        @match lookup {
            Lookup::Found(content) => {
                section.card #body {
                    // With the attribute `download`, a browser would not show the page that says why there is no file.
                    header { h2 { "Body" } a.button #download href=(content.link("/message/body", message.address)) { "Download" } }
                    (body::show(&content.headers, &content.body))
                }
                section.card #headers {
                    header { h2 { "Headers" } code.muted { (text(&content.target)) } }
                    (headers(&content.headers))
                }
            }
            Lookup::Unfinished(destination) => section.card {
                header { h2 { "Headers and body" } }
                p.empty {
                    "They are somewhere in the long queues of " (text(destination)) ". "
                    a href=(Link::message(message.address).with("destination", destination).with("search", true)) {
                        "Search for longer"
                    }
                    ", or run " code { "waystation show" } "."
                }
            },
            Lookup::Absent => section.card {
                header { h2 { "Headers and body" } }
                p.empty { (why_no_content(story, history)) }
            },
        }
    }
}
