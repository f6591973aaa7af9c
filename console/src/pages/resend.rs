//! The form that chooses what to send to a destination again.

use std::sync::Arc;

use axum::extract::{Query, State};
use maud::html;
use waystation_api::{Search, Selection};

use crate::filter::Filter;
use crate::state::Console;
use crate::view::frame::Page;
use crate::view::parts::{Tone, badge};

pub(crate) async fn show(State(console): State<Arc<Console>>, Query(filter): Query<Filter>) -> Page {
    let history = console.admin.history_settings().await.ok();
    let is_new = has_had_nothing(&console, &filter.destination).await;
    let content = html! {
        form.card.blank method="post" action="/actions" {
            h1 { "Resend from history" }
            @if let Some(history) = history.as_ref().filter(|history| !history.on || !history.bodies) {
                p {
                    (badge(Tone::Warning, "Note")) " Nothing can be resent: "
                    @if history.on { "history keeps no bodies." } @else { "history is off, since " code { "history.retention" } " is 0." }
                }
            }
            input type="hidden" name="kind" value="resend";
            input type="hidden" name="all" value="true";
            (filter.fields(history.as_ref()))
            fieldset {
                legend { "Of those messages, send" }
                label.choice {
                    input type="radio" name="missing" value="false" checked[!is_new];
                    span {
                        "What was routed to the destination" small {
                            "For a receiver that answered 200, and then lost them."
                        }
                    }
                }
                label.choice {
                    input type="radio" name="missing" value="true" checked[is_new];
                    span {
                        "What it is missing" small {
                            "For a new destination, a fixed filter, or copies that were dropped."
                        }
                    }
                }
            }
            label.choice {
                input type="checkbox" name="new-ids" value="true";
                span { "Give the messages new ids" small { "For a receiver that ignores the ids it has seen." } }
            }
            div.actions { button.primary { "Count them" } span.muted { "Nothing is sent until you confirm." } }
        }
    };
    Page::new("Resend", content)
}

/// Whether a brief search of history finds nothing that was routed to a destination.
async fn has_had_nothing(console: &Console, destination: &str) -> bool {
    if destination.is_empty() {
        return false;
    }
    let select = Selection { destination: Some(destination.into()), ..Selection::default() };
    let search = Search { select, limit: Some(1), brief: true, ..Search::default() };
    console.admin.search(&search).await.is_ok_and(|page| page.messages.is_empty())
}
