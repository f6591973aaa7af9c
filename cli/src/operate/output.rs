//! Writing to the terminal. Everything that a sender or a receiver could have chosen goes through here.

use std::io::{self, Write};

use comfy_table::{Table, presets};
use serde::Serialize;
use waystation_crds::text::printable;

use crate::exit::is_broken_pipe;

/// A value of `--output`.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

impl Format {
    /// Prints a value as JSON, or else as the text that `describe` makes of it.
    ///
    /// A reader that has left, such as `head`, is no error here. The command goes on to exit with its own verdict.
    pub(crate) fn print<T: Serialize>(self, value: &T, describe: impl FnOnce(&T) -> String) -> anyhow::Result<()> {
        self.print_while_read(value, describe).or_else(|error| if is_broken_pipe(&error) { Ok(()) } else { Err(error) })
    }

    /// The same, for a command that ends when its reader leaves.
    pub(super) fn print_while_read<T: Serialize>(
        self,
        value: &T,
        describe: impl FnOnce(&T) -> String,
    ) -> anyhow::Result<()> {
        let text = match self {
            Self::Json => serde_json::to_string_pretty(value)?.chars().map(printable_in_json).collect(),
            Self::Text => describe(value).lines().map(printable).collect::<Vec<_>>().join("\n"),
        };
        Ok(writeln!(io::stdout(), "{text}")?)
    }
}

/// A value as one line of JSON that is safe for a terminal.
pub(super) fn json_line(value: &impl Serialize) -> anyhow::Result<String> {
    Ok(serde_json::to_string(value)?.chars().map(printable_in_json).collect())
}

/// One character of a JSON text, made safe for a terminal. JSON itself escapes only the first 32 control codes.
fn printable_in_json(character: char) -> String {
    let text = character.to_string();
    let is_safe = character == '\n' || printable(&text) == text;
    if is_safe { text } else { format!("\\u{:04x}", character as u32) }
}

/// A table with no borders, and two spaces between its columns.
pub(crate) fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    for row in rows {
        let cells: Vec<_> = row.iter().map(|cell| printable(cell).into_owned()).collect();
        table.add_row(cells);
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// One line for each name and its value. A name with no value is left out.
pub(super) fn fields(pairs: impl IntoIterator<Item = (&'static str, Option<String>)>) -> String {
    let mut lines = String::new();
    for (name, value) in pairs {
        let Some(value) = value else { continue };
        let label = format!("{name}:");
        lines += &format!("{label:<17}{}\n", printable(&value));
    }
    lines
}

/// The value, or a dash if there is none.
pub(super) fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// A text in at most `most` characters. One that had to be cut ends with an ellipsis.
pub(super) fn brief(text: &str, most: usize) -> String {
    if text.chars().count() <= most { text.into() } else { text.chars().take(most - 1).chain(['…']).collect() }
}

/// A span, rounded down to its two largest units.
pub(super) fn age(seconds: u64) -> String {
    const MINUTE: u64 = 60;
    const HOUR: u64 = 60 * MINUTE;
    const DAY: u64 = 24 * HOUR;
    let smallest_unit = match seconds {
        DAY.. => HOUR,
        HOUR.. => MINUTE,
        _ => 1,
    };
    waystation_crds::timespan::format(std::time::Duration::from_secs(seconds - seconds % smallest_unit))
}

/// An RFC 3339 time, as so long ago or so far ahead.
pub(super) fn relative(time: &str) -> String {
    let Ok(parsed) = time.parse::<jiff::Timestamp>() else { return time.into() };
    match parsed.duration_since(jiff::Timestamp::now()).as_secs() {
        0 => "now".into(),
        ahead @ 1.. => format!("in {}", age(ahead.unsigned_abs())),
        ago => format!("{} ago", age(ago.unsigned_abs())),
    }
}

/// A number and a noun, such as `1 message` or `2 messages`.
pub(super) fn count(number: u64, noun: &str) -> String {
    let plural = if number == 1 { "" } else { "s" };
    format!("{number} {noun}{plural}")
}
