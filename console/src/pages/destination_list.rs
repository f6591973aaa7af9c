//! The overview's table of destinations, filtered, sorted and paged.

use std::cmp::Reverse;

use maud::{Markup, html};
use serde::Deserialize;
use waystation_api::{DestinationStatus, HubStatus, Rate, Rates};
use waystation_message::Queue;

use crate::view::format::{age, decimal, latency, number, relative, text};
use crate::view::link::Link;
use crate::view::parts::{failed_messages, failure_words, folded, health, health_words, hidden, length};

const PAGE_SIZE: usize = 25;

/// Which destinations are listed.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Selection {
    /// A part of an id, a namespace, a state or a kind of trouble.
    find: String,
    sort: Column,
    reverse: bool,
    /// From 1.
    page: usize,
}

/// A column to sort by. Each puts first what most needs a look.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Column {
    Id,
    #[default]
    State,
    Queued,
    Retrying,
    Dead,
    Oldest,
    Delivered,
    Failed,
    Latency,
}

/// Each column's name in the address, its heading, and its classes.
const COLUMNS: [(Column, &str, &str, &str); 9] = [
    (Column::Id, "id", "Destination", ""),
    (Column::State, "", "State", ""),
    (Column::Queued, "queued", "Queued", "number"),
    (Column::Retrying, "retrying", "Retrying", "number"),
    (Column::Dead, "dead", "Dead", "number"),
    (Column::Oldest, "oldest", "Oldest", "number"),
    (Column::Delivered, "delivered", "Delivered/s", "number"),
    (Column::Failed, "failed", "Failed/s", "number"),
    (Column::Latency, "latency", "Latency", "number"),
];

struct Row<'a> {
    destination: &'a DestinationStatus,
    rate: Option<Rate>,
}

impl Row<'_> {
    fn latency_millis(&self) -> Option<f64> {
        self.rate?.latency_millis
    }
}

impl Selection {
    pub(super) fn added_to(&self, link: &Link) -> Link {
        let sort = COLUMNS.iter().find(|(column, ..)| *column == self.sort).map(|(_, name, ..)| name);
        link.with("find", &self.find)
            .with_some("sort", sort)
            .with_some("reverse", self.reverse.then_some(true))
            .with_some("page", (self.page > 1).then_some(self.page))
    }

    fn rows<'a>(&self, status: &'a HubStatus, rates: Option<&Rates>) -> Vec<Row<'a>> {
        let wanted = self.find.trim().to_lowercase();
        let matches = |destination: &&DestinationStatus| {
            let words = health_words(destination);
            let mut names =
                [&destination.id, &destination.namespace].into_iter().chain(&words).chain(&destination.troubles);
            names.any(|name| name.to_lowercase().contains(&wanted))
        };
        let rate_of = |id: &String| rates?.destinations.get(id).copied().or(rates?.complete.then(Rate::default));
        let row = |destination: &'a DestinationStatus| Row { destination, rate: rate_of(&destination.id) };
        let mut rows: Vec<_> = status.destinations.iter().filter(matches).map(row).collect();

        rows.sort_by_cached_key(|row| row.destination.id.to_lowercase());
        let per_thousand_seconds = |rate: f64| (rate * 1000.0) as u64;
        match self.sort {
            Column::Id => {}
            Column::State => rows.sort_by_key(|row| row.destination.urgency()),
            Column::Latency => {
                rows.sort_by_key(|row| Reverse(row.latency_millis().map(|millis| (millis * 1e3) as u64)));
            }
            Column::Queued => rows.sort_by_key(|row| Reverse(row.destination.queued)),
            Column::Retrying => rows.sort_by_key(|row| Reverse(row.destination.retrying)),
            Column::Dead => rows.sort_by_key(|row| Reverse(row.destination.dead_letters)),
            Column::Oldest => rows.sort_by_key(|row| Reverse(row.destination.oldest_age_seconds)),
            Column::Delivered => {
                rows.sort_by_key(|row| Reverse(row.rate.map(|rate| per_thousand_seconds(rate.delivered))));
            }
            Column::Failed => rows.sort_by_key(|row| Reverse(row.rate.map(|rate| per_thousand_seconds(rate.failed)))),
        }
        if self.reverse {
            rows.reverse();
        }
        rows
    }
}

pub(super) fn show(status: &HubStatus, rates: Option<&Rates>, selection: &Selection, here: &Link) -> Markup {
    let here = here.at("destinations");
    let first_page = here.with("page", "");
    let rows = selection.rows(status, rates);
    let last_page = rows.len().div_ceil(PAGE_SIZE).max(1);
    let page = selection.page.clamp(1, last_page);
    let start = (page - 1) * PAGE_SIZE;
    let shown = &rows[start..rows.len().min(start + PAGE_SIZE)];
    html! {
        section.card #destinations {
            header {
                h2 { "Destinations " span.muted { (number(status.destinations.len() as u64)) } }
                form.inline role="search" action="/#destinations" autocomplete="off" {
                    (hidden(&first_page.with("find", "")))
                    input type="search" name="find" value=(selection.find)
                        placeholder="Id, state or trouble" aria-label="Find destinations";
                    button { "Find" }
                }
            }
            @if status.destinations.is_empty() {
                p.empty {
                    "There are no destinations yet, so every message is held. "
                    "Add a Destination to the manifests, or apply one with "
                    code { "kubectl" } ", and it will appear here."
                }
            } @else if rows.is_empty() {
                p.empty { "No destination matches. " a href=(first_page.with("find", "")) { "Show them all" } }
            } @else {
                table.stacks {
                    thead { tr { (headings(selection, &first_page)) th.unsorted { "Last failure" } } }
                    tbody { @for row in shown { (table_row(row)) } }
                }
            }
            @if last_page > 1 {
                footer {
                    span.muted { (start + 1) "–" (start + shown.len()) " of " (number(rows.len() as u64)) }
                    @if page > 1 { a.button rel="prev" href=(here.with("page", page - 1)) { "Previous" } }
                    @if page < last_page { a.button rel="next" href=(here.with("page", page + 1)) { "Next" } }
                }
            }
        }
    }
}

fn headings(selection: &Selection, first_page: &Link) -> Markup {
    html! {
        @for (column, name, heading, class) in COLUMNS {
            @let is_current = column == selection.sort;
            @let ascends = matches!(column, Column::Id | Column::State) != selection.reverse;
            @let reverse = (is_current && !selection.reverse).then_some(true);
            th class=(class) aria-sort=[is_current.then_some(if ascends { "ascending" } else { "descending" })] {
                a href=(first_page.with("sort", name).with_some("reverse", reverse)) { (heading) }
            }
        }
    }
}

fn table_row(row: &Row<'_>) -> Markup {
    let Row { destination, rate } = row;
    let id = &destination.id;
    let per_second = |value: Option<f64>| {
        html! {
            span.muted[value.is_none_or(|value| value == 0.0)] { (value.map_or("?".into(), decimal)) }
        }
    };
    html! {
        tr data-key={ (destination.namespace) "/" (destination.name) } {
            td.lead.wraps { a.name href=(Link::destination(id)) { (text(id)) } }
            td { (health(destination)) }
            td.number data-label="Queued" { (length(destination.queued, &Link::queue(id, Queue::Queue))) }
            td.number data-label="Retrying" { (length(destination.retrying, &Link::queue(id, Queue::Retry))) }
            td.number data-label="Dead" { (length(destination.dead_letters, &Link::queue(id, Queue::Dead))) }
            td.number data-label="Oldest" {
                @match destination.oldest_age_seconds { Some(seconds) => (age(seconds)), None => span.muted { "–" } }
            }
            td.number data-label="Delivered/s" { (per_second(rate.map(|rate| rate.delivered))) }
            td.number data-label="Failed/s" { (per_second(rate.map(|rate| rate.failed))) }
            td.number data-label="Latency" {
                @match row.latency_millis() { Some(millis) => (latency(millis * 1e3)), None => span.muted { "–" } }
            }
            td.text.whole {
                @if let Some(failure) = &destination.last_failure {
                    a href=(failed_messages(destination, failure)) { (relative(&failure.time)) } " "
                    (folded(&failure_words(failure)))
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use waystation_api::Severity;
    use waystation_crds::resource::State;

    use super::*;

    fn thousand() -> HubStatus {
        let destination = |number: u64| DestinationStatus {
            id: format!("d{number:03}"),
            state: Some(if number == 700 { State::Offline } else { State::Online }),
            owner: Some("dispatcher".into()),
            queued: Some(number % 500),
            healthy: ![700, 900].contains(&number),
            severity: [700, 900].contains(&number).then_some(Severity::Warning),
            troubles: Vec::from_iter((number == 900).then(|| "DeadLetters".into())),
            ..DestinationStatus::default()
        };
        HubStatus { destinations: (0..1000).rev().map(destination).collect(), ..HubStatus::default() }
    }

    fn first_ids(selection: &Selection) -> Vec<String> {
        selection.rows(&thousand(), None).iter().take(3).map(|row| row.destination.id.clone()).collect()
    }

    #[test]
    fn those_in_trouble_come_first_unless_another_order_is_asked_for() {
        assert_eq!(first_ids(&Selection::default()), ["d700", "d900", "d000"]);
        assert_eq!(first_ids(&Selection { sort: Column::Queued, ..Selection::default() }), ["d499", "d999", "d498"]);
        assert_eq!(
            first_ids(&Selection { sort: Column::Id, reverse: true, ..Selection::default() }),
            ["d999", "d998", "d997"]
        );
        assert_eq!(first_ids(&Selection { find: " OFFLINE".into(), ..Selection::default() }), ["d700"]);
        for find in ["dead letters", "DeadLetters"] {
            assert_eq!(first_ids(&Selection { find: find.into(), ..Selection::default() }), ["d900"]);
        }
    }

    #[test]
    fn a_page_beyond_the_end_is_the_last_and_a_rate_that_is_unknown_is_not_zero() {
        let page = show(&thousand(), None, &Selection { page: usize::MAX, ..Selection::default() }, &Link::to("/")).0;
        assert_eq!(page.matches("<tr data-key").count(), PAGE_SIZE);
        assert!(page.contains("976–1000 of 1,000") && !page.contains("Next"));
        assert!(page.contains(r#"data-label="Delivered/s"><span class="muted">?"#));
    }
}
