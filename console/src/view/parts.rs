//! Small pieces that several pages use.

use maud::{Markup, html};
use waystation_api::{self as api, DestinationStatus, Severity};
use waystation_crds::resource::{LastFailure, State};
use waystation_crds::text::shorten;
use waystation_message::Queue;

use super::format::{number, size, text};
use super::link::Link;

/// How good a state is. Each tone has a shape of its own as well as a colour, and a badge always has a word.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tone {
    Bad,
    Warning,
    Neutral,
    Good,
}

pub(crate) fn badge(tone: Tone, label: &str) -> Markup {
    let (class, shape) = match tone {
        Tone::Bad => ("bad", "M2.5 2.5l7 7m0-7l-7 7"),
        Tone::Warning => ("warning", "M6 1.8l4.5 8.2h-9z"),
        Tone::Neutral => ("neutral", "M6 2a4 4 0 1 0 0.01 0z"),
        Tone::Good => ("good", "M2 6.5l2.8 2.8l5.2-6.3"),
    };
    html! { span.badge.(class) { svg viewBox="0 0 12 12" aria-hidden="true" { path d=(shape) {} } (text(label)) } }
}

pub(crate) fn tone_of(severity: Severity) -> Tone {
    match severity {
        Severity::Problem => Tone::Bad,
        Severity::Warning => Tone::Warning,
        Severity::Note => Tone::Neutral,
    }
}

/// A destination's state and the kinds of its troubles, as the operator has judged them.
pub(crate) fn health_words(destination: &DestinationStatus) -> Vec<String> {
    let mut words = vec![destination.state.map_or("No queues".into(), |state| format!("{state:?}"))];
    for kind in &destination.troubles {
        // `DeadLetters` becomes `Dead letters`.
        let spaced = kind.char_indices().map(|(place, letter)| match letter {
            'A'..='Z' if place > 0 => format!(" {}", letter.to_ascii_lowercase()),
            _ => letter.into(),
        });
        words.extend(Some(spaced.collect()).filter(|kind| !words.contains(kind)));
    }
    words
}

/// A destination's health in one badge, which is green only if the operator calls it healthy.
pub(crate) fn health(destination: &DestinationStatus) -> Markup {
    let is_well = destination.healthy && destination.state == Some(State::Online);
    let tone = destination.severity.map_or(if is_well { Tone::Good } else { Tone::Neutral }, tone_of);
    let mut words = health_words(destination);
    // An online destination's trouble says more than that it is online.
    if words.len() > 1 && destination.state == Some(State::Online) {
        words.remove(0);
    }
    badge(tone, &words[0])
}

/// A text of any length in a table's cell. The rest of a long one opens at a touch or a key.
pub(crate) fn folded(content: &str) -> Markup {
    const MAX_UNFOLDED: usize = 120;
    let content = text(content);
    html! {
        @if content.len() <= MAX_UNFOLDED {
            (content)
        } @else {
            details.folded { summary { span { (shorten(&content, MAX_UNFOLDED)) } } (content) }
        }
    }
}

/// The status and the start of a failed attempt's answer, or the reason why there was none.
pub(crate) fn failure_words(failure: &LastFailure) -> String {
    answer_words(failure.status, &failure.message)
}

/// Where the messages that a failure concerns are: in a queue, or else in history.
pub(crate) fn failed_messages(destination: &DestinationStatus, failure: &LastFailure) -> Link {
    let queues = match failure.result.as_str() {
        "error" => [(Queue::Retry, destination.retrying), (Queue::Dead, destination.dead_letters)],
        _ => [(Queue::Queue, destination.queued), (Queue::Retry, destination.retrying)],
    };
    match queues.into_iter().find(|(_, length)| *length != Some(0)) {
        Some((queue, _)) => Link::queue(&destination.id, queue),
        None => Link::to("/messages").with("destination", &destination.id),
    }
}

/// An answer's status and its start.
pub(crate) fn answer_words(status: Option<impl TryInto<u16>>, excerpt: &str) -> String {
    text(&api::answer_words(status, excerpt)).into_owned()
}

/// A queue's length. It links to the messages if there are any, and is a question mark if NATS has not given it.
pub(crate) fn length(messages: Option<u64>, list: &Link) -> Markup {
    match messages {
        None => html! { span title="NATS has not given this number" { "?" } },
        Some(0) => html! { span.muted { "0" } },
        Some(messages) => html! { a href=(list) { (number(messages)) } },
    }
}

/// How much of some space is used.
pub(crate) fn space(used: u64, capacity: u64) -> Markup {
    html! {
        span.space {
            progress value=(used) max=(capacity.max(1)) aria-hidden="true" {}
            span { (size(used)) " of " (size(capacity)) }
        }
    }
}

/// Hidden fields that make a form send a link's parameters.
pub(crate) fn hidden(link: &Link) -> Markup {
    html! { @for (name, value) in link.parameters() { input type="hidden" name=(name) value=(value); } }
}

/// A button that starts the action which these parameters describe. The action then counts, and asks.
pub(crate) fn action_button(label: &str, action: &Link) -> Markup {
    html! { form method="post" action="/actions" { (hidden(action)) button { (label) } } }
}

/// The parameters of an action of this kind.
pub(crate) fn action(kind: &str, destination: &str) -> Link {
    Link::to("/actions").with("kind", kind).with("destination", destination)
}

/// Links of which one is the current choice.
pub(crate) fn switch<'a>(label: &str, choices: impl IntoIterator<Item = (&'a str, Link, bool)>) -> Markup {
    html! {
        nav.switch aria-label=(label) {
            @for (name, link, is_current) in choices {
                a href=(link) aria-current=[is_current.then_some("true")] { (name) }
            }
        }
    }
}

/// A text field with its label.
pub(crate) fn field(label: &str, name: &str, value: &str, example: &str) -> Markup {
    html! {
        label.field {
            span { (label) }
            input name=(name) value=(value) placeholder=(example) spellcheck="false";
        }
    }
}

/// The way on through a search that has found nothing yet. The script takes it by itself.
pub(crate) fn searching_on(next: &Link) -> Markup {
    html! { "Still searching, and no message has matched so far. " a href=(next) data-continue { "Search on" } }
}

/// Why something that was asked for cannot be shown.
pub(crate) fn complaint(cause: &Markup) -> Markup {
    html! { p.complaint role="alert" { (badge(Tone::Bad, "Error")) span { (cause) } } }
}

/// A request's headers.
pub(crate) fn headers(lines: &[(String, String)]) -> Markup {
    html! {
        dl.facts.headers {
            @for (name, value) in lines { dt { (text(name)) } dd { (text(value)) } }
        }
    }
}
