//! Times as people type them. Every form in which the hub prints a time is one of these.

use std::time::Duration;

use jiff::civil;
use jiff::tz::TimeZone;
use waystation_crds::timespan;
use waystation_message::Timestamp;

/// A text that is not a time.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "{0:?} is not a time: write now, a span before now (2h), a time with its zone (2026-03-01 10:00:00 UTC) or a date \
     (2026-03-01)"
)]
pub struct NotATime(String);

/// Reads a time. One that has no zone is taken only in the forms that the hub prints, which are all in UTC.
pub fn parse_time(text: &str, now: Timestamp) -> Result<Timestamp, NotATime> {
    let trimmed = text.trim();
    let time = absolute(trimmed, now).map(|time| Timestamp(time.as_microsecond().try_into().unwrap_or(0)));
    time.or_else(|| Some(now.before(span_ago(trimmed)?))).ok_or_else(|| NotATime(text.into()))
}

fn absolute(text: &str, now: Timestamp) -> Option<jiff::Timestamp> {
    if let Ok(time) = text.parse() {
        return Some(time);
    }
    let in_utc = text.strip_suffix("UTC").map(str::trim_end);
    let local = in_utc.unwrap_or(text);
    let has_seconds = local.matches(':').count() == 2;
    let is_a_date = !local.contains(':') && local.contains('-');
    let is_as_printed = (has_seconds || is_a_date) && !local.contains(['T', 't', '[']);
    if in_utc.is_none() && !is_as_printed {
        return None;
    }
    let today = TimeZone::UTC.to_datetime(jiff::Timestamp::from_microsecond(now.0.try_into().ok()?).ok()?).date();
    let time_of_today =
        || local.parse::<civil::Time>().ok().filter(|_| local.contains(':') && !local.contains(['+', '-']));
    let time = local.parse::<civil::DateTime>().ok().or_else(|| Some(today.to_datetime(time_of_today()?)))?;
    TimeZone::UTC.to_timestamp(time).ok()
}

/// Reads `now`, a span such as `2h`, or an age such as `5 min ago`.
fn span_ago(text: &str) -> Option<Duration> {
    if ["now", "just now"].iter().any(|word| text.eq_ignore_ascii_case(word)) {
        return Some(Duration::ZERO);
    }
    let span =
        text.trim_end_matches("ago").replace(' ', "").replace("mins", "m").replace("min", "m").replace("days", "d");
    // The settings would read 10:00 as ten hours, but here it looks like a time of day.
    let has_unit = span.ends_with(|last: char| last.is_ascii_alphabetic());
    timespan::parse(&span).ok().filter(|_| has_unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It is 02:46:40 on the second day of 1970.
    fn seconds(text: &str) -> Option<u64> {
        parse_time(text, Timestamp(96_400_000_000)).ok().map(|time| time.0 / 1_000_000)
    }

    #[test]
    fn a_time_is_never_guessed() {
        let good = ["1h", "999d", "1970-01-02", "1970-01-01T02:00:05+01:00", "1901-01-01T00:00:00Z"];
        assert_eq!(good.map(seconds), [92_800, 0, 86_400, 3605, 0].map(Some));
        assert_eq!(["30mins", "30 mins ago"].map(seconds), [Some(94_600); 2]);
        let bad = ["10:00", "2026", "2026-03-01T10:00:00", "yesterday", "", "-1h", "2026-03-01 10:00:00 CET", "10 UTC"];
        assert_eq!(bad.map(seconds), [None; 8]);
    }

    #[test]
    fn every_time_that_the_hub_prints_is_read_back() {
        let exact = ["1970-01-02 00:01:00 UTC", " 1970-01-02 00:01:00.250 UTC", "1970-01-02 00:01:00", "00:01:00"];
        assert_eq!(exact.map(seconds), [Some(86_460); 4]);
        assert_eq!(["00:01 UTC", "1970-01-02T00:01:00.000Z"].map(seconds), [Some(86_460); 2]);
        let ages = ["now", "just now", "40 s ago", "5 min ago", "1m40s ago", "2 h ago", "1 days ago"];
        assert_eq!(ages.map(seconds), [96_400, 96_400, 96_360, 96_100, 96_300, 89_200, 10_000].map(Some));
    }
}
