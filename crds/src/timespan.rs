//! Time spans: seconds, .NET's `[d.]hh:mm[:ss[.fff]]`, or units.

use std::time::Duration;

/// .NET's `TimeSpan.MaxValue`, to the millisecond.
pub const MAX: Duration = Duration::from_millis(922_337_203_685_477);

/// Each unit with its length in milliseconds, in the order in which units must be written.
const UNITS: [(&str, u128); 5] = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];

/// Reads a span in any of the three forms. The error is a sentence for the user.
pub fn parse(text: &str) -> Result<Duration, String> {
    let millis = if text.contains(':') { clock(text) } else { thousandths(text).or_else(|| units(text)) };
    let millis = millis.ok_or_else(|| {
        format!("{text:?} is not a time span: write seconds (1.5), [d.]hh:mm[:ss[.fff]] (24:00) or units (1h30m)")
    })?;
    match u64::try_from(millis).map(Duration::from_millis) {
        Ok(span) if span <= MAX => Ok(span),
        _ => Err(format!("{text:?} is longer than the longest time span, 10675199.02:48:05.477")),
    }
}

/// Writes a span in units, as [`parse`] reads them.
pub fn format(span: Duration) -> String {
    let mut left = span.as_millis();
    let mut text = String::new();
    for (unit, millis) in UNITS {
        if left >= millis {
            text += &format!("{}{unit}", left / millis);
            left %= millis;
        }
    }
    if text.is_empty() { "0s".into() } else { text }
}

/// Reads digits, without a sign.
fn whole(text: &str) -> Option<u128> {
    // Twenty-four digits are far past the maximum, and still cannot overflow below.
    let is_whole = text.len() <= 24 && text.bytes().all(|byte| byte.is_ascii_digit());
    if is_whole { text.parse().ok() } else { None }
}

/// Reads a number with up to three decimals, and returns it times 1,000.
pub(crate) fn thousandths(text: &str) -> Option<u128> {
    let (integer, decimals) = text.split_once('.').unwrap_or((text, "0"));
    let scale = match decimals.len() {
        1 => 100,
        2 => 10,
        3 => 1,
        _ => return None,
    };
    Some(whole(integer)? * 1000 + whole(decimals)? * scale)
}

/// Reads `[d.]hh:mm[:ss[.fff]]`, in milliseconds.
fn clock(text: &str) -> Option<u128> {
    let mut parts = text.splitn(3, ':');
    let days_and_hours = parts.next()?;
    let minutes = whole(parts.next()?)?;
    let millis = thousandths(parts.next().unwrap_or("0"))?;
    let hours = match days_and_hours.split_once('.') {
        Some((days, hours)) => whole(days)? * 24 + whole(hours).filter(|&hours| hours < 24)?,
        None => whole(days_and_hours)?,
    };
    (minutes < 60 && millis < 60_000).then_some(hours * 3_600_000 + minutes * 60_000 + millis)
}

/// Reads a span such as `1h30m`, in milliseconds. Each unit may come once, with the longer ones first.
fn units(mut text: &str) -> Option<u128> {
    let mut allowed = UNITS.iter();
    let mut total = 0;
    loop {
        let (number, rest) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic())?);
        let (unit, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(rest.len()));
        let micros = thousandths(number)? * allowed.find(|(name, _)| *name == unit)?.1;
        total += micros.is_multiple_of(1000).then_some(micros / 1000)?;
        if rest.is_empty() {
            return Some(total);
        }
        text = rest;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_form_is_read() {
        let day = 86_400_000;
        for (text, millis) in [
            ("86400", day),
            ("24:00", day),
            ("1.00:00", day),
            ("1d", day),
            ("36:00", day * 3 / 2),
            ("1.5", 1500),
            ("1.5s", 1500),
            ("0", 0),
            ("500ms", 500),
            ("1h30m", 5_400_000),
            ("3.12:00:00.250", day * 7 / 2 + 250),
        ] {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        assert_eq!(parse("10675199.02:48:05.477"), Ok(MAX));
    }

    #[test]
    fn near_misses_are_refused() {
        for text in ["", "-1", "+1", "1.", ".5", "1.2345", "1.24:00", "0:60", "0:0:60", "1m1h", "1h1h", "1h30", "0.5ms"]
        {
            assert!(parse(text).unwrap_err().contains("not a time span"), "{text}");
        }
        assert!(parse("10675199.02:48:05.478").unwrap_err().contains("longest"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn all_spellings_of_a_span_agree(ms in 0..=MAX.as_millis() as u64) {
            let span = Duration::from_millis(ms);
            let hours = ms / 3_600_000;
            let tail = format!("{:02}:{:02}.{:03}", ms / 60_000 % 60, ms / 1000 % 60, ms % 1000);
            for text in [
                format(span),
                format!("{}.{:03}", ms / 1000, ms % 1000),
                format!("{hours}:{tail}"),
                format!("{}.{:02}:{tail}", hours / 24, hours % 24),
            ] {
                prop_assert_eq!(parse(&text), Ok(span));
            }
        }

        #[test]
        fn nothing_parses_past_the_maximum(text in "[0-9.:dhms]{0,40}") {
            prop_assert!(parse(&text).unwrap_or(MAX) <= MAX);
        }
    }
}
