//! What the operator says is wrong, and what to do about it. The console judges nothing by itself.

use maud::{Markup, html};
use waystation_api::{Severity, TroubleGroup};
use waystation_message::Queue;

use super::action::is_replaying;
use crate::state::Console;
use crate::view::format::{number, sentence, text};
use crate::view::link::Link;
use crate::view::parts::{badge, tone_of};

/// The most destinations that one line links to.
const MAX_NAMED: usize = 5;

/// Whether a list names the destinations of each trouble.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Naming {
    Named,
    /// The page is about that destination.
    Implied,
}

pub(super) fn list(console: &Console, groups: &[TroubleGroup<'_>], naming: Naming) -> Markup {
    html! { ul.concerns { @for group in groups { (line(console, group, naming)) } } }
}

fn line(console: &Console, group: &TroubleGroup<'_>, naming: Naming) -> Markup {
    let trouble = group.first;
    let name = match trouble.severity {
        Severity::Problem => "Problem",
        Severity::Warning => "Warning",
        Severity::Note => "Note",
    };
    let only = group.destinations.first().filter(|_| group.destinations.len() == 1);
    let is_being_replayed = trouble.queue == Some(Queue::Dead) && only.is_some_and(|id| is_replaying(console, id));
    html! {
        li data-key={ (trouble.kind) " " (only.unwrap_or(&trouble.cause())) } {
            (badge(tone_of(trouble.severity), name))
            div {
                p {
                    @if naming == Naming::Named { (names(group)) }
                    (sentence(&group.message()))
                }
                p.muted { @if is_being_replayed { "A replay is under way." } @else { (trouble.advice) } }
            }
            @match (only, trouble.queue) {
                (Some(id), Some(queue)) => a.more href=(Link::queue(id, queue)) {
                    @if queue == Queue::Dead { "See the dead letters" } @else { "See the messages" }
                },
                (None, _) if !group.destinations.is_empty() => {
                    a.more href=(Link::to("/").with("find", &trouble.kind).at("destinations")) { "List them" }
                }
                _ => {},
            }
        }
    }
}

fn names(group: &TroubleGroup<'_>) -> Markup {
    let others = group.destinations.len().saturating_sub(MAX_NAMED) as u64;
    html! {
        @for id in group.destinations.iter().take(MAX_NAMED) { a.name href=(Link::destination(id)) { (text(id)) } " " }
        @if others > 0 { span.name { "and " (number(others)) " more" } " " }
    }
}
