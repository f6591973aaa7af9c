//! The frame around every page, and the pages that say why there is nothing else to show.

use std::time::Duration;

use axum::response::{AppendHeaders, IntoResponse, Response};
use http::{StatusCode, header};
use maud::{DOCTYPE, Markup, html};
use waystation_api::{CallError, Me, Right};

use super::format::{sentence, text};

/// How often a live page is fetched again.
pub(crate) const LIVE: Duration = Duration::from_secs(2);

/// The most that is read of a refusal which axum has written by itself.
const MAX_REFUSAL_BYTES: usize = 4096;

/// An entry of the navigation bar.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Section {
    Overview,
    Messages,
    Route,
}

/// A page without its frame. As a response it only carries itself to [`around`], which renders it.
#[derive(Clone)]
pub(crate) struct Page {
    status: StatusCode,
    title: String,
    section: Option<Section>,
    refresh: Option<Duration>,
    content: Markup,
}

impl Page {
    pub(crate) fn new(title: impl Into<String>, content: Markup) -> Self {
        Self { status: StatusCode::OK, title: title.into(), section: None, refresh: None, content }
    }

    /// Marks this entry of the navigation bar as the current one.
    pub(crate) fn under(self, section: Section) -> Self {
        Self { section: Some(section), ..self }
    }

    /// Has the browser fetch the page again at this interval, if there is one.
    pub(crate) fn refreshed(self, refresh: impl Into<Option<Duration>>) -> Self {
        Self { refresh: refresh.into(), ..self }
    }

    pub(crate) fn signed_out() -> Self {
        let advice = html! {
            p #cause { "This browser is not signed in, or the console has been restarted." }
            p {
                "Open the last address that " code { "waystation console" } " or " code { "waystation run" }
                " has printed. Each address works once, and a new one is printed when it has been used. \
                  You then come back to this page."
            }
        };
        Self::trouble(StatusCode::UNAUTHORIZED, "Sign in from the terminal", &advice).refreshed(LIVE)
    }

    fn trouble(status: StatusCode, title: &str, advice: &Markup) -> Self {
        Self { status, ..Self::new(title, html! { section.card.blank { h1 { (title) } (advice) } }) }
    }

    fn render(&self, me: &Me, read_only: bool) -> Markup {
        let may = |right| me.user.is_none() || me.may_anywhere(right);
        let entries = [
            Some((Section::Overview, "/", "Overview")),
            may(Right::Messages).then_some((Section::Messages, "/messages", "Messages")),
            may(Right::Status).then_some((Section::Route, "/route", "Try a route")),
        ];
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta name="color-scheme" content="light dark";
                    title { (text(&self.title)) " · Waystation" }
                    link rel="icon" href="/icon.svg";
                    link rel="stylesheet" href="/console.css";
                    script type="module" src="/console.js" {}
                }
                body {
                    a.skip href="#main" { "Skip to the content" }
                    header.bar {
                        a.brand href="/" aria-label="Waystation" {
                            img src="/icon.svg" alt="" width="20" height="20"; span { "Waystation" }
                        }
                        nav aria-label="Pages" {
                            @for (section, path, name) in entries.into_iter().flatten() {
                                a href=(path) aria-current=[(self.section == Some(section)).then_some("page")] {
                                    (name)
                                }
                            }
                        }
                        @if let Some(user) = &me.user { span.muted #user { "Signed in as " (text(user)) } }
                        @if read_only { span.tag { "Read-only" } }
                    }
                    div #notice role="alert" hidden {}
                    main #main data-status=(self.status.as_u16())
                        data-refresh=[self.refresh.map(|every| every.as_millis())] {
                        (self.content)
                    }
                }
            }
        }
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        let mut response = self.status.into_response();
        response.extensions_mut().insert(self);
        response
    }
}

impl From<CallError> for Page {
    fn from(failure: CallError) -> Self {
        let cause = sentence(&failure.to_string());
        let way_out = html! { p #cause { (cause) } p { a href="/" { "Go to the overview" } } };
        match failure {
            CallError::Unreachable(_) => {
                let advice = html! { p #cause { (cause) } p.muted { "This page tries again by itself." } };
                Self::trouble(StatusCode::SERVICE_UNAVAILABLE, "The hub cannot be reached", &advice).refreshed(LIVE)
            }
            CallError::NotFound(_) => Self::trouble(StatusCode::NOT_FOUND, "Not found", &way_out),
            CallError::Invalid(_) | CallError::Refused(_) => {
                Self::trouble(StatusCode::BAD_REQUEST, "That cannot be done", &way_out)
            }
        }
    }
}

/// Renders the page that a response carries. A bare refusal, as of a malformed address, becomes a page too.
pub(crate) async fn around(mut response: Response, me: &Me, read_only: bool) -> Response {
    let status = response.status();
    let cookies =
        AppendHeaders(response.headers().get(header::SET_COOKIE).map(|cookie| (header::SET_COOKIE, cookie.clone())));
    let page = match response.extensions_mut().remove::<Page>() {
        Some(page) => page,
        None if status.is_client_error() => {
            let body = axum::body::to_bytes(response.into_body(), MAX_REFUSAL_BYTES).await.unwrap_or_default();
            let cause = match status {
                StatusCode::PAYLOAD_TOO_LARGE => {
                    "the form is larger than 1 MiB; `waystation explain` takes a file".into()
                }
                _ if body.is_empty() => status.to_string(),
                _ => String::from_utf8_lossy(&body).into_owned(),
            };
            Page { status, ..CallError::Refused(cause).into() }
        }
        None => return response,
    };
    (
        page.status,
        cookies,
        [(header::CONTENT_TYPE, "text/html; charset=utf-8")],
        page.render(me, read_only).into_string(),
    )
        .into_response()
}
