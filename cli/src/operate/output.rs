//! Writing to the terminal. Everything that a sender or a receiver could have chosen goes through here.

use std::io::{self, Write};

use comfy_table::{Table, presets};
use serde::Serialize;
use waystation_crds::text::printable;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

impl Format {
    /// Prints a value as JSON, or else as the text that `describe` makes of it.
    pub(super) fn print<T: Serialize>(self, value: &T, describe: impl FnOnce(&T) -> String) -> anyhow::Result<()> {
        let text = match self {
            Self::Json => serde_json::to_string_pretty(value)?.chars().map(inert_json).collect(),
            Self::Text => describe(value).lines().map(printable).collect::<Vec<_>>().join("\n"),
        };
        Ok(writeln!(io::stdout(), "{text}")?)
    }
}

/// JSON escapes only the first 32 control codes by itself.
fn inert_json(c: char) -> String {
    let text = c.to_string();
    if c == '\n' || printable(&text) == text { text } else { format!("\\u{:04x}", c as u32) }
}

pub(crate) fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.iter().map(|cell| printable(cell).into_owned()).collect::<Vec<_>>()));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// Lines of a name and a value. Those with no value are left out.
pub(super) fn fields(pairs: impl IntoIterator<Item = (&'static str, Option<String>)>) -> String {
    let line =
        |(name, value): (&str, Option<String>)| Some(format!("{:<17}{}\n", format!("{name}:"), printable(&value?)));
    pairs.into_iter().filter_map(line).collect()
}

pub(super) fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// The first characters of a text that may be long.
pub(super) fn brief(text: &str, most: usize) -> String {
    if text.chars().count() <= most { text.into() } else { text.chars().take(most - 1).chain(['…']).collect() }
}

/// A span, to its two largest units.
pub(super) fn age(seconds: u64) -> String {
    let unit = [(86400, 3600), (3600, 60)].into_iter().find(|(from, _)| seconds >= *from).map_or(1, |(_, unit)| unit);
    waystation_crds::timespan::format(std::time::Duration::from_secs(seconds / unit * unit))
}

/// An RFC 3339 time, as so long ago or so far ahead.
pub(super) fn relative(time: &str) -> String {
    match time.parse().map(|time: jiff::Timestamp| time.duration_since(jiff::Timestamp::now()).as_secs()) {
        Ok(ahead @ 1..) => format!("in {}", age(ahead.unsigned_abs())),
        Ok(0) => "now".into(),
        Ok(ago) => format!("{} ago", age(ago.unsigned_abs())),
        Err(_) => time.into(),
    }
}

pub(super) fn count(n: u64, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}
