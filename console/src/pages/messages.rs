//! The search of history. Its first page is a live tail.

use std::sync::Arc;

use axum::extract::{Query, State};
use maud::{Markup, html};
use serde::Deserialize;
use waystation_api::{CallError, HistoryPage, Search, Story};

use super::timeline::{copies_worst_first, copy_tone, result_badge};
use crate::filter::Filter;
use crate::state::Console;
use crate::view::format::{clock, count, in_utc, sentence, size};
use crate::view::frame::{LIVE, Page, Section};
use crate::view::link::Link;
use crate::view::parts::{Tone, badge, complaint, folded, hidden, searching_on, switch};

const PAGE_SIZE: usize = 50;
/// The most destinations that one row names.
const MAX_COPIES: usize = 4;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct View {
    oldest: bool,
    paused: bool,
    after: Option<String>,
    /// The earlier pages have had no match, and could not search this many messages.
    passed: Option<u64>,
}

pub(crate) async fn show(
    State(console): State<Arc<Console>>,
    Query(filter): Query<Filter>,
    Query(view): Query<View>,
) -> Result<Page, Page> {
    let found = match search(&console, &filter, &view).await {
        Err(unreachable @ CallError::Unreachable(_)) => return Err(unreachable.into()),
        found => found,
    };
    let history = console.admin.history_settings().await.ok();
    let unfiltered = Link::to("/messages")
        .with_some("oldest", view.oldest.then_some(true))
        .with_some("paused", view.paused.then_some(true));
    let first_page = filter.added_to(&unfiltered);
    let is_filtered = first_page.parameters().len() > unfiltered.parameters().len();
    let is_tail = !view.oldest && view.after.is_none();
    let may_resend = !console.offers.read_only && console.offers.me().may_anywhere(waystation_api::Right::Resend);
    let orders = [
        ("Newest first", first_page.with("oldest", ""), !view.oldest),
        ("Oldest first", first_page.with("oldest", true), view.oldest),
    ];
    let tail = [
        ("Live", first_page.with("paused", ""), !view.paused),
        ("Paused", first_page.with("paused", true), view.paused),
    ];
    let content = html! {
        header.heading {
            h1 { "Messages" }
            form.inline action="/message" {
                input name="id" required placeholder="Message id" aria-label="Message id"
                    autocomplete="off" spellcheck="false";
                button { "Open" }
            }
        }
        form.card.padded #search role="search" action="/messages" autocomplete="off" {
            (hidden(&unfiltered))
            (filter.fields(history.as_ref()))
            div.actions {
                button.primary { "Search" }
                @if is_filtered { a.button href=(unfiltered) { "Clear" } }
                // It sends this form, so that what has been typed applies even if it has not been searched for.
                @if may_resend && history.as_ref().is_none_or(|history| history.bodies) {
                    button formaction="/resend" { "Resend these…" }
                }
            }
        }
        section.card #found {
            header { (switch("Order", orders)) @if is_tail { (switch("Tail", tail)) } }
            @match &found {
                Err(failure) => (complaint(&sentence(&failure.to_string()))),
                Ok(page) => {
                    @let unsearched = page.unsearched.saturating_add(view.passed.unwrap_or(0));
                    @if unsearched > 0 { (warning_of_unsearched(unsearched)) }
                    @if let Some(next) = page.next.as_ref().filter(|_| page.messages.is_empty()) {
                        @let passed = (view.after.is_none() || view.passed.is_some()).then_some(unsearched);
                        p.empty { (searching_on(&first_page.with("after", next).with_some("passed", passed))) }
                    } @else if page.messages.is_empty() {
                        p.empty { (why_empty(&view, is_filtered, unsearched)) }
                    } @else {
                        (table(&page.messages))
                    }
                    (footer(page, &view, &first_page))
                }
            }
        }
    };
    let is_searching_on = found.as_ref().is_ok_and(|page| page.messages.is_empty() && page.next.is_some());
    let is_live = is_searching_on || (is_tail && !view.paused && found.is_ok());
    Ok(Page::new("Messages", content).under(Section::Messages).refreshed(is_live.then_some(LIVE)))
}

async fn search(console: &Console, filter: &Filter, view: &View) -> Result<HistoryPage, CallError> {
    let search = Search {
        select: filter.selection()?,
        limit: Some(PAGE_SIZE),
        oldest_first: view.oldest,
        brief: true,
        after: view.after.clone(),
    };
    console.admin.search(&search).await
}

fn warning_of_unsearched(messages: u64) -> Markup {
    html! {
        p.complaint #unsearched {
            (badge(Tone::Warning, "Incomplete"))
            span {
                (count(messages, "message")) " could not be searched, and may match. History lacks the field or the body, \
                or the expression fails. It has a field or a body only of the messages that came after the settings asked for it."
            }
        }
    }
}

fn why_empty(view: &View, is_filtered: bool, unsearched: u64) -> Markup {
    html! {
        @if view.after.is_some() && view.passed.is_none() {
            "There are no more messages."
        } @else if unsearched > 0 {
            "None of the other messages matches."
        } @else if is_filtered {
            "No message matches. Widen the time, or clear a field."
        } @else {
            "History has no messages yet. POST one to the hub, and it will appear here."
        }
    }
}

fn footer(page: &HistoryPage, view: &View, first_page: &Link) -> Markup {
    html! {
        @if page.next.is_some() || view.after.is_some() || page.history_starts_at.is_some() {
            footer {
                @if let Some(start) = &page.history_starts_at {
                    span.muted { "History reaches back only to " (in_utc(start, "%F %T UTC")) "." }
                }
                @if view.after.is_some() { a.button href=(first_page) { "First page" } }
                @if let Some(next) = &page.next { a.button rel="next" href=(first_page.with("after", next)) { "Next" } }
            }
        }
    }
}

fn table(messages: &[Story]) -> Markup {
    html! {
        table.stacks.unsortable {
            thead {
                tr {
                    th { "Message" }
                    th { "Accepted (UTC)" }
                    th { "Path" }
                    th { "Sender and fields" }
                    th.number { "Size" }
                    th { "Destinations" }
                }
            }
            tbody { @for message in messages { (row(message)) } }
        }
    }
}

fn row(message: &Story) -> Markup {
    let fields = message.fields.iter().map(|(name, value)| format!("{name}={value}"));
    let about = message.sender.clone().into_iter().chain(fields).collect::<Vec<_>>().join(" · ");
    let copies = copies_worst_first(message);
    html! {
        tr data-key={ (message.id) " " (message.accepted_at) } {
            td.whole { a.id href=(Link::message(message.address())) { (message.id) } }
            td data-label="Accepted" { (clock(&message.accepted_at)) }
            td.text.narrow data-label="Path" { (folded(&message.path)) }
            td.text.narrow.whole { (folded(&about)) }
            td.number data-label="Size" { @if message.partial { "?" } @else { (size(message.size)) } }
            td.whole.wide {
                div.copies {
                    @if message.result != "accepted" { (result_badge(&message.result)) }
                    @for copy in copies.iter().take(MAX_COPIES) {
                        (badge(copy_tone(copy.state), &format!("{}: {}", copy.id, copy.state.label())))
                    }
                    @if copies.len() > MAX_COPIES { span.tag { (copies.len() - MAX_COPIES) " more" } }
                }
            }
        }
    }
}
