//! What became of a message at one destination.

use maud::{Markup, html};
use waystation_api::{AttemptStory, CopyEvent, CopyState, CopyStory, Story};

use crate::view::format::{clock, count, latency, number, text};
use crate::view::link::Link;
use crate::view::parts::{Tone, answer_words, badge};

/// The most entries that are shown from the start of a timeline, and from its end.
const MAX_AT_EACH_END: usize = 25;

pub(super) fn copy_tone(state: CopyState) -> Tone {
    match state {
        CopyState::Delivered => Tone::Good,
        CopyState::Queued => Tone::Neutral,
        CopyState::Retrying | CopyState::Unknown => Tone::Warning,
        CopyState::Dead | CopyState::Dropped => Tone::Bad,
    }
}

pub(super) fn copies_worst_first(story: &Story) -> Vec<&CopyStory> {
    let mut copies = Vec::from_iter(&story.destinations);
    copies.sort_by_key(|copy| (copy_tone(copy.state), &copy.id));
    copies
}

/// What ingest made of a message.
pub(super) fn result_badge(result: &str) -> Markup {
    let tone = match result {
        "accepted" => Tone::Good,
        "loop" | "purged" => Tone::Bad,
        "unknown" => Tone::Warning,
        _ => Tone::Neutral,
    };
    badge(tone, &capitalized(result))
}

pub(super) fn state_badge(state: CopyState) -> Markup {
    badge(copy_tone(state), &capitalized(state.label()))
}

fn capitalized(word: &str) -> String {
    word.chars().take(1).flat_map(char::to_uppercase).chain(word.chars().skip(1)).collect()
}

/// A metric's `reason` label, in words.
pub(super) fn reason_words(reason: &str) -> String {
    match reason {
        "gave_up" => "The hub gave up on it.".into(),
        "expired" => "It was older than the destination's maxAge.".into(),
        "cancelled" => "Someone cancelled it.".into(),
        "purged" => "Someone purged it.".into(),
        "queue_full" => "The queue was full.".into(),
        "not_durable" => "Its one attempt failed, and the destination is not durable.".into(),
        "no_queue" => "The destination had no queues.".into(),
        "duplicate" => "It already had a message with this idempotency key.".into(),
        "filter_failed" => "Its filter failed on this message.".into(),
        other => format!("The reason is: {}.", text(&other.replace('_', " "))),
    }
}

/// A copy's attempts and events, oldest first.
pub(super) fn show(copy: &CopyStory) -> Markup {
    let attempts = copy.attempts.iter().map(|attempt| (&attempt.time, attempt_entry(attempt)));
    let mut entries: Vec<_> =
        attempts.chain(copy.events.iter().map(|event| (&event.time, event_entry(event)))).collect();
    entries.sort_by_key(|(time, _)| time.parse::<jiff::Timestamp>().ok());
    let left_out = MAX_AT_EACH_END..entries.len().saturating_sub(MAX_AT_EACH_END);
    html! {
        @if entries.is_empty() {
            p.empty { (copy.reason.as_deref().map_or("No attempt is on record yet.".into(), reason_words)) }
        } @else {
            ol.timeline {
                @for (place, (time, entry)) in entries.iter().enumerate() {
                    @if !left_out.contains(&place) {
                        li { span.muted { (clock(time)) } (entry) }
                    } @else if place == left_out.start {
                        li {
                            span {} span {} div.muted {
                                (number(left_out.len() as u64)) " more, which " code { "waystation history" } " shows"
                            }
                        }
                    }
                }
            }
        }
    }
}

fn attempt_entry(attempt: &AttemptStory) -> Markup {
    let (tone, label) = match attempt.result.as_str() {
        "success" => (Tone::Good, "Delivered"),
        "offline" => (Tone::Warning, "Offline"),
        _ => (Tone::Bad, "Rejected"),
    };
    let noun = if attempt.result == "offline" { "probe" } else { "attempt" };
    html! {
        (badge(tone, label))
        div {
            code { (answer_words(attempt.status, &attempt.excerpt)) }
            span.muted {
                " in " (if attempt.millis == 0 { "under 1 ms".into() } else { latency(attempt.millis as f64 * 1e3) })
                @if let Some((folded, until)) = attempt.count.zip(attempt.until.as_ref()) {
                    ", the last of " (count(folded, noun)) " until " (clock(until))
                }
            }
        }
    }
}

fn event_entry(event: &CopyEvent) -> Markup {
    let (tone, label, words) = match event.event.as_str() {
        "parked" => (Tone::Neutral, "Parked", "It waits behind a rejected message with the same key."),
        "dead" => (Tone::Bad, "Dead letter", ""),
        "dropped" => (Tone::Bad, "Dropped", ""),
        "replayed" => (Tone::Neutral, "Replayed", "It was queued again from the dead letters."),
        "resent" => (Tone::Neutral, "Resent", "It was queued again from history."),
        other => (Tone::Neutral, other, ""),
    };
    html! {
        (badge(tone, label))
        div {
            (words)
            @if let Some(reason) = &event.reason { " " (reason_words(reason)) }
            @if let Some(user) = &event.user { " By " (text(user)) "." }
            @if let Some(id) = event.new_id { " Its new id is " a.id href=(Link::message(id)) { (id) } "." }
        }
    }
}
