//! Try a route: who would get a request, why, and as what request. Nothing is sent or stored.

use std::sync::Arc;

use axum::Form;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::response::{IntoResponse, Redirect, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use maud::{Markup, html};
use serde::Deserialize;
use waystation_api::{CallError, Explanation, MAX_REQUESTS_SHOWN, RouteVerdict, RuleResult, Trial};

use super::content::{self, LONG_SEARCH, Lookup, Wanted};
use crate::state::{Console, Pasted};
use crate::view::body;
use crate::view::format::{count, number, sentence, size, text};
use crate::view::frame::{LIVE, Page, Section};
use crate::view::link::Link;
use crate::view::parts::{Tone, badge, complaint, field, headers};

const EXAMPLE: &str = "POST /invoices\nContent-Type: application/json\n\n{\"invoice\": 1, \"amount\": 120}";

/// The most destinations that are listed of those that match, and of those that do not.
const MAX_LISTED: usize = 100;

/// The longest body of a stored message that is put in the form.
const MAX_EDITED: usize = 256 << 10;

#[derive(Deserialize)]
pub(crate) struct View {
    trial: Option<String>,
}

/// A pasted request may hold credentials, so it stays in the console's memory, and the address has only its number.
pub(crate) async fn submit(State(console): State<Arc<Console>>, Form(pasted): Form<Pasted>) -> Response {
    let id = console.trials.add(pasted);
    Redirect::to(&Link::to("/route").with("trial", id).to_string()).into_response()
}

/// A request to try, and what stands for it in the form.
struct Tried {
    trial: Result<Trial, CallError>,
    pasted: Pasted,
    /// How it differs from the message that it was made of.
    caveat: Option<&'static str>,
}

impl From<Pasted> for Tried {
    fn from(pasted: Pasted) -> Self {
        let trial = Trial::from_pasted(&pasted.request).map_err(|error| CallError::Invalid(error.to_string()));
        let trial = trial.map(|trial| Trial { sender: Some(pasted.sender.trim().into()), ..trial });
        Self { trial, pasted, caveat: None }
    }
}

/// The request of a stored message, as far as the hub still has it.
async fn stored(console: &Console, wanted: &Wanted) -> Result<Tried, CallError> {
    let message = wanted.whereabouts()?;
    let story = content::story(&console.admin, message.address).await?;
    let lookup = content::find(&console.admin, &message, story.as_ref().ok(), LONG_SEARCH).await?;
    let Lookup::Found(content) = lookup else {
        let story = story?;
        let pasted = Pasted {
            request: format!("POST {}\n", story.path),
            sender: story.sender.clone().unwrap_or_default(),
            ..Pasted::default()
        };
        let caveat = "The hub has kept only this message's path and sender. A rule that reads the query, a header or the \
                      body may have had another result. Paste the whole request to be sure.";
        return Ok(Tried {
            trial: Ok(Trial { path: Some(story.path), sender: story.sender, ..Trial::default() }),
            pasted,
            caveat: Some(caveat),
        });
    };
    let sender = story.ok().and_then(|story| story.sender).or_else(|| content.stored.as_ref()?.1.sender.clone());
    let method = content.method.as_deref().unwrap_or("POST");
    let head: String = content.headers.iter().map(|(name, value)| format!("{name}: {value}\n")).collect();
    let text = str::from_utf8(&content.body).ok().filter(|text| text.len() <= MAX_EDITED && !text.contains('\0'));
    let request = format!("{method} {}\n{head}\n{}", content.target, text.unwrap_or_default());
    let trial = Trial {
        method: Some(method.into()),
        path: Some(content.target.clone()),
        sender: sender.clone(),
        headers: content.headers.clone(),
        body_base64: Some(BASE64_STANDARD.encode(&content.body)),
    };
    let caveat = text
        .is_none()
        .then_some("This result is for the whole message. Its body is too long or too binary for the form.");
    Ok(Tried {
        trial: Ok(trial),
        pasted: Pasted { request, sender: sender.unwrap_or_default(), ..Pasted::default() },
        caveat,
    })
}

pub(crate) async fn show(
    State(console): State<Arc<Console>>,
    Query(view): Query<View>,
    message: Result<Query<Wanted>, QueryRejection>,
) -> Result<Page, Page> {
    let tried = match message {
        Ok(Query(message)) => Some(stored(&console, &message).await?),
        Err(_) => view.trial.as_ref().and_then(|id| console.trials.get(id)).map(Tried::from),
    };
    let mut should_try_again = false;
    let result = match &tried {
        Some(tried) => match explain(&console, tried).await {
            Ok(explanation) => verdicts(&explanation, tried),
            Err(failure) => {
                should_try_again = matches!(failure, CallError::Unreachable(_));
                html! { section.card { (complaint(&sentence(&failure.to_string()))) } }
            }
        },
        None if view.trial.is_some() => {
            html! { section.card { p.empty { "The console no longer has that request. Paste it again." } } }
        }
        None => html! { section.card { p.empty { "Paste a request or a curl command, and choose Try it." } } },
    };
    let pasted = tried.map_or_else(|| Pasted { request: EXAMPLE.into(), ..Pasted::default() }, |tried| tried.pasted);
    let content = html! {
        header.heading { h1 { "Try a route" } span.muted { "Nothing is sent or stored." } }
        div.columns.unequal {
            form.card.padded method="post" action="/route" autocomplete="off" {
                label.field {
                    span { "Request" }
                    // A browser drops a line break that comes first in a text area.
                    textarea name="request" rows="12" spellcheck="false" required { "\n" (pasted.request) }
                    small {
                        "A curl command, or the request line, the headers, an empty line and the body. A JSON or XML body alone will do."
                    }
                }
                div.fields {
                    (field("Sender", "sender", &pasted.sender, "by the path and proof"))
                    (field("Only destinations with", "find", &pasted.find, "part of an id"))
                }
                div { button.primary { "Try it" } }
            }
            div.pile #result { (result) }
        }
    };
    Ok(Page::new("Try a route", content).under(Section::Route).refreshed(should_try_again.then_some(LIVE)))
}

async fn explain(console: &Console, tried: &Tried) -> Result<Explanation, CallError> {
    console.admin.explain(tried.trial.as_ref().map_err(Clone::clone)?).await
}

fn verdicts(explanation: &Explanation, tried: &Tried) -> Markup {
    let wanted = tried.pasted.find.trim().to_lowercase();
    let (tone, label) = match explanation.refused_with {
        Some(_) => (Tone::Bad, "Refused"),
        None if !explanation.routed => (Tone::Warning, "Not routed"),
        None if explanation.destinations.iter().any(|verdict| verdict.matches) => (Tone::Good, "Accepted"),
        None => (Tone::Warning, "Unmatched"),
    };
    let listed = explanation.destinations.iter().filter(|verdict| verdict.id.to_lowercase().contains(&wanted));
    let (takers, others): (Vec<_>, Vec<_>) = listed.partition(|verdict| verdict.matches);
    let left_out = takers.len().saturating_sub(MAX_LISTED) + others.len().saturating_sub(MAX_LISTED);
    let seen = [("Company", &explanation.company), ("Application", &explanation.application)];
    html! {
        section.card {
            header { h2 #outcome { (badge(tone, label)) span { (sentence(&explanation.outcome)) } } }
            @if seen.iter().any(|(_, value)| value.is_some()) {
                dl.facts {
                    @for (name, value) in seen { dt { (name) } dd { (text(value.as_deref().unwrap_or("None"))) } }
                }
            }
            ul.concerns {
                @if let Some(caveat) = tried.caveat { li { (badge(Tone::Warning, "Note")) div { (caveat) } } }
                @if !explanation.routed && !explanation.destinations.is_empty() {
                    li { span {} p.muted { "No destination would get it now. This is only what the filters make of it." } }
                }
                @for note in &explanation.notes { li { (badge(Tone::Warning, "Note")) div { (sentence(note)) } } }
                @for verdict in takers.iter().take(MAX_LISTED).chain(others.iter().take(MAX_LISTED)) {
                    (verdict_row(verdict, explanation.routed))
                }
            }
            @if left_out > 0 {
                p.footnote { (number(left_out as u64)) " more are not listed. Give a part of an id to see those." }
            }
        }
    }
}

fn rules(verdict: &RouteVerdict) -> Markup {
    html! {
        ul.rules {
            @for RuleResult { entry, text: rule, result, cause } in &verdict.rules {
                li {
                    span.muted { (entry) } " " code { (text(rule.trim_start_matches("cel "))) } " " b { (result) }
                    @if let Some(cause) = cause { span.muted { ": " (text(cause)) } }
                }
            }
            @if verdict.rules_left_out > 0 { li.muted { "and " (count(verdict.rules_left_out as u64, "more rule")) } }
        }
    }
}

fn verdict_row(verdict: &RouteVerdict, is_routed: bool) -> Markup {
    html! {
        li data-key=(verdict.id) {
            @match (verdict.matches, is_routed) {
                (true, true) => (badge(Tone::Good, "Gets it")),
                (true, false) => (badge(Tone::Neutral, "Matches")),
                (false, _) => (badge(Tone::Neutral, "Does not")),
            }
            div {
                p {
                    a.name href=(Link::destination(&verdict.id)) { (text(&verdict.id)) }
                    " " span.muted { (text(&verdict.rule)) }
                }
                (rules(verdict))
                @if let Some(cause) = &verdict.request_error {
                    p { "No request can be made of this message. " (sentence(cause)) }
                } @else if let Some(request) = &verdict.request {
                    details.request open[request.body.is_some()] {
                        summary { code { (text(&request.method)) " " (text(&request.url)) } }
                        (headers(&request.headers))
                        @for (name, reason) in &request.withheld {
                            p.footnote { "It has no " code { (text(name)) } ": " (text(reason)) "." }
                        }
                        @match &request.body {
                            Some(content) if (content.len() as u64) < request.size => {
                                pre.body tabindex="0" { (body::printable_lines(content)) }
                                p.footnote { "The start of " (size(request.size)) "." }
                            }
                            Some(content) => (body::show(&[], content.as_bytes())),
                            None => p.footnote { "The body is the sender's own, unchanged." },
                        }
                    }
                } @else if verdict.matches {
                    p.muted { "Only the first " (MAX_REQUESTS_SHOWN) " requests are made." }
                }
            }
        }
    }
}
