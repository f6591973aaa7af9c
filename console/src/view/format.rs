//! Numbers, sizes, times and texts, as pages write them.

use std::borrow::Cow;

use jiff::Timestamp;
use maud::{Markup, html};
use waystation_crds::text::printable;

/// A text from outside the console. Templates escape markup. This also spells out control codes and direction marks.
pub(crate) fn text(given: &str) -> Cow<'_, str> {
    printable(given)
}

/// One of the hub's lower-case messages, as a sentence. What it has between backticks is set as code.
pub(crate) fn sentence(message: &str) -> Markup {
    let message = text(message.trim_end());
    let first_word = message.split(' ').next().unwrap_or_default();
    // A field's name, such as `since:` or `spec.url`, keeps its case.
    let starts_with_a_word = first_word.chars().all(|c| c.is_ascii_lowercase());
    let mut whole = Vec::from_iter(message.split(' ').map(readable_time)).join(" ");
    if let Some(initial) = whole.get_mut(..1).filter(|_| starts_with_a_word) {
        initial.make_ascii_uppercase();
    }
    if !whole.ends_with(['.', '?']) {
        whole.push('.');
    }
    if whole.matches('`').count() % 2 == 1 {
        return html! { (whole) };
    }
    html! {
        @for (place, part) in whole.split('`').enumerate() {
            @if place % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

/// A word as it is, unless it is an RFC 3339 time. That is written as the pages write times.
fn readable_time(word: &str) -> String {
    let bare = word.trim_end_matches([',', ';', '.', ':']);
    match bare.parse::<Timestamp>() {
        Ok(time) => format!("{}{}", time.strftime("%F %T UTC"), &word[bare.len()..]),
        Err(_) => word.into(),
    }
}

/// A whole number, with a comma between thousands.
pub(crate) fn number(value: u64) -> String {
    let digits = value.to_string();
    let mut grouped = String::new();
    for (place, digit) in digits.chars().enumerate() {
        if place > 0 && (digits.len() - place).is_multiple_of(3) {
            grouped.push(',');
        }
        grouped.push(digit);
    }
    grouped
}

/// A number and a noun, such as `1 message` or `1,200 messages`.
pub(crate) fn count(value: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(value), if value == 1 { "" } else { "s" })
}

/// A number that may have a fraction, to about two digits. Only zero is written as `0`.
pub(crate) fn decimal(value: f64) -> String {
    match value {
        ..=0.0 => "0".into(),
        ..0.095 => format!("{:.2}", value.max(0.01)),
        ..9.95 => format!("{value:.1}"),
        _ => number(value.round() as u64),
    }
}

pub(crate) fn size(bytes: u64) -> String {
    let units = [(1 << 40, "TiB"), (1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
    match units.into_iter().find(|(unit, _)| bytes >= *unit) {
        Some((unit, name)) => format!("{} {name}", decimal(bytes as f64 / unit as f64)),
        None => format!("{bytes} B"),
    }
}

/// How long a request took.
pub(crate) fn latency(micros: f64) -> String {
    if micros < 999_500.0 { format!("{} ms", decimal(micros / 1e3)) } else { format!("{} s", decimal(micros / 1e6)) }
}

/// A span, rounded down to its largest unit.
pub(crate) fn age(seconds: u64) -> String {
    match seconds {
        ..60 => format!("{seconds} s"),
        60..7200 => format!("{} min", seconds / 60),
        7200..172_800 => format!("{} h", seconds / 3600),
        _ => format!("{} days", seconds / 86_400),
    }
}

/// An RFC 3339 time, as so long ago or so far ahead. The exact time is in its tooltip.
pub(crate) fn relative(time: &str) -> Markup {
    let Ok(parsed) = time.parse::<Timestamp>() else { return html! { (text(time)) } };
    let until = parsed.duration_since(Timestamp::now());
    let words = match until.as_secs() {
        0 if until.is_negative() => "just now".into(),
        0 => "now".into(),
        ahead @ 1.. => format!("in {}", age(ahead.unsigned_abs())),
        ago => format!("{} ago", age(ago.unsigned_abs())),
    };
    html! { time datetime=(time) title=(in_utc(time, "%F %T UTC")) { (words) } }
}

/// An RFC 3339 time in UTC, by a `strftime` pattern.
pub(crate) fn in_utc(time: &str, pattern: &str) -> String {
    time.parse::<Timestamp>().map_or_else(|_| text(time).into(), |time| time.strftime(pattern).to_string())
}

/// An RFC 3339 time in UTC, with its date unless that is today's.
pub(crate) fn clock(time: &str) -> Markup {
    let is_today = in_utc(time, "%F") == Timestamp::now().strftime("%F").to_string();
    html! { time datetime=(time) title=(time) { (in_utc(time, if is_today { "%T" } else { "%F %T" })) } }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_short_and_never_round_to_zero() {
        assert_eq!([0, 999, 1000, 1_234_567].map(number), ["0", "999", "1,000", "1,234,567"]);
        assert_eq!([0.0, 0.001, 0.25, 9.96, 1234.5].map(decimal), ["0", "0.01", "0.2", "10", "1,235"]);
        assert_eq!([1023, 1536, 64 << 20].map(size), ["1023 B", "1.5 KiB", "64 MiB"]);
        assert_eq!([450.0, 999_900.0].map(latency), ["0.5 ms", "1.0 s"]);
    }

    #[test]
    fn a_sentence_keeps_markup_as_text_and_a_fields_case() {
        assert_eq!(sentence("run `<b>`\u{202e}").0, "Run <code>&lt;b&gt;</code>\\u{202e}.");
        assert_eq!(sentence("since: one ` is no code").0, "since: one ` is no code.");
        assert_eq!(sentence("é").0, "é.");
        assert_eq!(sentence("due at 2026-03-01T10:00:00.123Z; soon").0, "Due at 2026-03-01 10:00:00 UTC; soon.");
    }
}
