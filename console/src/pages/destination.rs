//! One destination: its state in plain words, its config, its charts and its queues.

use std::sync::Arc;

use axum::extract::{Query, State as Shared};
use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};
use serde::Deserialize;
use waystation_api::{
    Action, CallError, ChartQuery, ChartSpan, DestinationDetail, DestinationStatus, Problem, Right, Severity, Trouble,
    TroubleGroup,
};
use waystation_crds::DestinationId;
use waystation_crds::resource::OnGiveup;
use waystation_crds::resource::State;
use waystation_message::ENDPOINT;

use super::action::under_way;
use super::attention::{self, Naming};
use super::queue_list::{self, Holder, Selection};
use crate::admin::optional;
use crate::offers::Offers;
use crate::state::Console;
use crate::view::body::printable_lines;
use crate::view::chart::charts;
use crate::view::format::{relative, sentence, text};
use crate::view::frame::{LIVE, Page, Section};
use crate::view::link::Link;
use crate::view::parts::{Tone, action, action_button, badge, failed_messages, failure_words, health};

/// The most entries that are listed of each half of a filter. The spec below it has them all.
const MAX_RULES: usize = 10;

#[derive(Deserialize)]
pub(crate) struct View {
    id: String,
    #[serde(default)]
    span: ChartSpan,
}

pub(crate) async fn show(
    Shared(console): Shared<Arc<Console>>,
    Query(view): Query<View>,
    Query(selection): Query<Selection>,
) -> Result<Response, Page> {
    let status = crate::admin::status(&console.admin).await?;
    let wanted = DestinationId::new(&view.id);
    let is_wanted = |id: &str| id == view.id || (wanted.is_ok() && DestinationId::new(id) == wanted);
    // A Destination whose id is taken has no queues. The one that has them comes first in the list.
    let is_named =
        |other: &&DestinationStatus| other.state.is_none() && view.id == format!("{}/{}", other.namespace, other.name);
    let destination = status.destinations.iter().find(|other| is_wanted(&other.id) || is_named(other));
    // A problem of the whole hub is every destination's, and may mean that the rest of the page is out of date.
    let is_shown =
        |trouble: &&Trouble| trouble.destination.as_deref().map_or(trouble.severity == Severity::Problem, is_wanted);
    let troubles = TroubleGroup::all(status.troubles.iter().filter(is_shown));
    let concerns = html! {
        @if !troubles.is_empty() { section.card #attention { (attention::list(&console, &troubles, Naming::Implied)) } }
        (under_way(&console, Some(destination.map_or(&view.id, |destination| &destination.id))))
    };
    let span = (view.span == ChartSpan::Day).then_some("day");
    let here = selection.added_to(&Link::destination(&view.id).with_some("span", span));

    let holder = match (destination, status.orphaned_queues.iter().find(|orphan| is_wanted(&orphan.id))) {
        (Some(destination), _) => Holder::destination(destination),
        (None, Some(orphan)) => Holder::orphan(orphan),
        (None, None) if view.id == ENDPOINT && !status.scoped => Holder::endpoint(&status.endpoint_queue),
        (None, None) => {
            let known = status.destinations.iter().map(|other| other.id.as_str());
            return Err(CallError::from(Problem::unknown_id(&view.id, known)).into());
        }
    };
    // The tab is put in the address, so that a live page never changes it under the reader.
    if !selection.has_queue() {
        let queue = holder.first_tab(troubles.iter().filter_map(|group| group.first.queue));
        return Ok(Redirect::to(&here.with("queue", queue.label()).to_string()).into_response());
    }
    let content = match destination {
        Some(destination) if destination.state.is_none() => {
            html! { (heading(destination, &console.offers)) (concerns) }
        }
        Some(destination) => html! {
            (heading(destination, &console.offers))
            (concerns)
            (details(&console, destination, &view, &selection, &here).await?)
        },
        None => html! {
            @let kind = if view.id == ENDPOINT { "Held messages" } else { "Orphaned" };
            header.heading { h1 { (text(&view.id)) (badge(Tone::Neutral, kind)) } }
            (concerns)
            (queue_list::show(&console, &holder, &selection, &here).await?)
        },
    };
    Ok(Page::new(&view.id, content).under(Section::Overview).refreshed(LIVE).into_response())
}

fn heading(destination: &DestinationStatus, offered: &Offers) -> Markup {
    let id = &destination.id;
    let offers = |action: Action| offered.action(action.into(), id) && !destination.refuses.contains(&action);
    let retry = match destination.state {
        _ if destination.retrying != Some(0) => Some("Retry now…"),
        Some(State::Offline) => Some("Probe now…"),
        _ => None,
    };
    html! {
        header.heading {
            h1 { (text(id)) (health(destination)) }
            div.actions {
                @if offered.me().may(Right::Messages, id) {
                    a.button href=(Link::to("/messages").with("destination", id)) { "History" }
                }
                @if offers(Action::Resend) { a.button href=(Link::to("/resend").with("destination", id)) { "Resend…" } }
                @if destination.state.is_some() && offered.action(Right::Ping, id) { (action_button("Ping…", &action("ping", id))) }
                @if destination.state == Some(State::Disabled) && offered.action(Right::Enable, id) {
                    (action_button("Enable…", &action("enable", id)))
                }
                @if let Some(label) = retry.filter(|_| offers(Action::Retry)) { (action_button(label, &action("retry", id))) }
            }
        }
    }
}

/// All that is shown of a destination that has queues.
async fn details(
    console: &Console,
    destination: &DestinationStatus,
    view: &View,
    selection: &Selection,
    here: &Link,
) -> Result<Markup, CallError> {
    let id = &destination.id;
    let config = console.admin.destination(id).await;
    let chart = optional(console.admin.chart(&ChartQuery { destination: Some(id.clone()), span: view.span }).await)?;
    Ok(html! {
        div.columns #about {
            section.card { header { h2 { "State" } } (state(destination)) }
            section.card {
                header { h2 { "Config" } span.muted { "Edit it in the resource" } }
                @match &config {
                    Ok(config) => (configuration(destination, config)),
                    Err(failure) => p.empty { "The config cannot be shown. " (sentence(&failure.to_string())) },
                }
            }
        }
        (charts(chart.as_ref(), view.span, here))
        (queue_list::show(console, &Holder::destination(destination), selection, here).await?)
    })
}

fn state(destination: &DestinationStatus) -> Markup {
    html! {
        dl.facts {
            dt { "Now" }
            dd {
                @match destination.state {
                    Some(State::Online) if destination.healthy => "Messages are sent as they come.",
                    Some(State::Online) => "It is online, with the trouble that is shown above.",
                    Some(State::Offline) => "The receiver takes no requests. Messages wait while the hub probes it.",
                    Some(State::Disabled) => "Nothing is sent. What is queued stays, and new messages are dropped.",
                    Some(State::Suspended) => "Its spec says suspend, so messages are queued and none is sent.",
                    _ => (sentence(destination.blocked_by.as_ref().unwrap_or(&destination.message))),
                }
            }
            dt { "Last failure" }
            dd {
                @if let Some(failure) = &destination.last_failure {
                    @match (failure.result.as_str(), failure.status) {
                        ("error", Some(_)) => "The receiver rejected a message ",
                        ("error", None) => "No request could be made of a message ",
                        _ => "The receiver was offline ",
                    }
                    (relative(&failure.time)) ":"
                    samp { (failure_words(failure)) }
                    a href=(failed_messages(destination, failure)) { "See the messages" }
                } @else {
                    span.muted { "None" }
                }
            }
            @if let Some(time) = &destination.next_probe { dt { "Next probe" } dd { (relative(time)) } }
            @if let Some(time) = &destination.next_retry { dt { "Next retry" } dd { (relative(time)) } }
            dt { "Owner" }
            dd { (text(destination.owner.as_deref().unwrap_or("None"))) }
        }
    }
}

fn configuration(destination: &DestinationStatus, config: &DestinationDetail) -> Markup {
    let spec = serde_yaml::to_string(&config.spec).unwrap_or_default();
    let blocks_its_key = config.spec.ordering.as_ref().is_some_and(|order| order.on_giveup != Some(OnGiveup::Continue));
    html! {
        dl.facts {
            dt { "Sends to" }
            dd { @match &config.url { Some(url) => code { (text(url)) }, None => "A URL that is kept in a Secret" } }
            dt { "Gets" }
            dd { @if config.spec.hub_events == Some(true) { div { "Only the hub's events:" } } (rules(&config.include)) }
            @if !config.exclude.is_empty() { dt { "Except" } dd { (rules(&config.exclude)) } }
            dt { "On rejection" }
            dd {
                @if config.spec.durable == Some(false) {
                    "The message is dropped, since the destination is not durable."
                } @else if blocks_its_key {
                    "The message is retried until it succeeds or is cancelled, and its key waits."
                } @else {
                    "The message is retried for " (config.error_giveup) ", and then given up."
                }
            }
            @if let Some(age) = &config.spec.max_age {
                dt { "Expiry" }
                dd { "A message that is older than " (text(&age.text())) " is not sent." }
            }
        }
        details.spec {
            summary { "The spec of " (text(&destination.namespace)) "/" (text(&destination.name)) }
            pre.body tabindex="0" { (printable_lines(&spec)) }
        }
    }
}

fn rules(rules: &[String]) -> Markup {
    html! {
        @for (place, rule) in rules.iter().take(MAX_RULES).enumerate() {
            div {
                @if rule == "all" {
                    "Every message"
                } @else {
                    @if place == 0 { "Messages " } @else { "or " }
                    @match rule.strip_prefix("cel ") {
                        Some(expression) => { "where " code { (text(expression)) } }
                        None => { "of " (text(rule)) }
                    }
                }
            }
        }
        @if rules.len() > MAX_RULES { div.muted { "and " (rules.len() - MAX_RULES) " more rules" } }
    }
}
