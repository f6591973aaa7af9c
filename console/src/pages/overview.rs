//! The overview: what is wrong, then every destination, the charts, the storage and the pods.

use std::sync::Arc;

use axum::extract::{Query, State};
use maud::{Markup, html};
use serde::Deserialize;
use waystation_api::{ChartQuery, ChartSpan, HistoryStatus, HubStatus, Severity, TroubleGroup};
use waystation_message::{ENDPOINT, Queue};

use super::action;
use super::attention::{self, Naming};
use super::destination_list::{self, Selection};
use crate::admin::optional;
use crate::state::Console;
use crate::view::chart::charts;
use crate::view::format::{age, count, number, text};
use crate::view::frame::{LIVE, Page, Section};
use crate::view::link::Link;
use crate::view::parts::{Tone, badge, length, space};

/// How many concerns are listed at first, and how many once the reader has asked for more.
const FEW_CONCERNS: usize = 5;
const MAX_CONCERNS: usize = 200;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct View {
    span: ChartSpan,
    /// The longer list of concerns is wanted.
    more: bool,
}

pub(crate) async fn show(
    State(console): State<Arc<Console>>,
    Query(view): Query<View>,
    Query(selection): Query<Selection>,
) -> Result<Page, Page> {
    let admin = &console.admin;
    let span = (view.span == ChartSpan::Day).then_some("day");
    let status = crate::admin::status(admin).await?;
    let rates = optional(admin.rates().await)?;
    let chart = optional(admin.chart(&ChartQuery { destination: None, span: view.span }).await)?;

    let here = selection.added_to(&Link::to("/").with_some("span", span).with_some("more", view.more.then_some(true)));
    let concerns = TroubleGroup::all(&status.troubles);
    let urgent = concerns.iter().filter(|concern| concern.first.severity != Severity::Note).count() as u64;
    let content = html! {
        section.card #attention {
            header {
                @match urgent {
                    _ if status.healthy => h1 { (badge(Tone::Good, "Healthy")) "Nothing needs attention" },
                    0 => h1 { (badge(Tone::Neutral, "Unknown")) "This hub's operator is too old to judge its health" },
                    1 => h1 { "1 thing needs attention" },
                    _ => h1 { (number(urgent)) " things need attention" },
                }
                span.muted { "Hub " (text(&status.hub_name)) }
            }
            @if !concerns.is_empty() { (some_concerns(&console, &concerns, &view, &here)) }
        }
        (action::under_way(&console, None))
        (destination_list::show(&status, rates.as_ref(), &selection, &here))
        (charts(chart.as_ref(), view.span, &here))
        @if !status.scoped { div.columns { (storage(&status)) (pods(&status)) } }
    };
    let title = if urgent == 0 { "Overview".into() } else { format!("({urgent}) Overview") };
    Ok(Page::new(title, content).under(Section::Overview).refreshed(LIVE))
}

fn some_concerns(console: &Console, concerns: &[TroubleGroup<'_>], view: &View, here: &Link) -> Markup {
    let shown = concerns.len().min(if view.more { MAX_CONCERNS } else { FEW_CONCERNS });
    let left_out = number((concerns.len() - shown) as u64);
    html! {
        (attention::list(console, &concerns[..shown], Naming::Named))
        @if shown < concerns.len() {
            footer {
                @if view.more {
                    span.muted { code { "waystation status" } " lists the other " (left_out) "." }
                } @else {
                    a href=(here.with("more", true)) { "Show more (" (left_out) ")" }
                }
            }
        }
    }
}

fn storage(status: &HubStatus) -> Markup {
    let endpoint = &status.endpoint_queue;
    html! {
        section.card #storage {
            header { h2 { "Storage" } }
            dl.facts {
                dt { "Pool reserved" }
                dd {
                    @match &status.pool {
                        Some(pool) => (space(pool.used_bytes, pool.bytes)),
                        None => span.muted { "Unknown" },
                    }
                }
                dt { "Endpoint queue" }
                dd { (space(endpoint.bytes, endpoint.capacity_bytes)) }
                dt { "Held messages" }
                dd {
                    (length(endpoint.held, &Link::queue(ENDPOINT, Queue::Queue)))
                    @if endpoint.holding { ", and new messages are being held" }
                }
                dt { "History" }
                dd { (history(status.history.as_ref())) }
            }
        }
    }
}

fn history(history: Option<&HistoryStatus>) -> Markup {
    let Some(history) = history.filter(|history| history.retention_seconds > 0) else { return html! { "Off" } };
    html! {
        @if let Some((used, capacity)) = history.bytes.zip(history.capacity_bytes) { (space(used, capacity)) }
        span.muted {
            @match history.oldest_age_seconds {
                Some(seconds) => { "Reaches back " (age(seconds)) },
                None if history.bytes.is_none() => "Unavailable",
                None => "Empty",
            }
            @if history.bodies { ", with bodies" } @else { ", without bodies" }
        }
    }
}

fn pods(status: &HubStatus) -> Markup {
    let mut pods = Vec::from_iter(&status.pods);
    pods.sort_by_key(|pod| (std::cmp::Reverse(pod.role.label()), &pod.name));
    let owned_by =
        |name: &str| status.destinations.iter().filter(|other| other.owner.as_deref() == Some(name)).count() as u64;
    html! {
        section.card #pods {
            header { h2 { "Pods" } }
            @if pods.is_empty() {
                p.empty { "No ingest or dispatcher pod is running." }
            } @else {
                table {
                    thead { tr { th { "Name" } th { "Role" } th { "Version" } } }
                    tbody {
                        @for pod in &pods {
                            tr {
                                td.wraps { (text(&pod.name)) }
                                td {
                                    (pod.role.label())
                                    @if pod.role == waystation_message::Role::Dispatcher {
                                        span.muted { " of " (count(owned_by(&pod.name), "destination")) }
                                    }
                                }
                                td { (text(&pod.version)) }
                            }
                        }
                    }
                }
            }
        }
    }
}
