//! The arguments that the operating commands share, and those of the commands about queues.

use clap::{ArgGroup, Args, ValueEnum};
use waystation_api::{Address, parse_time};
use waystation_crds::timespan;
use waystation_message::{Queue, Timestamp};

use super::output::Format;
use super::place::Place;

// The flags of every operating command. A doc comment here would become a part of each command's help.
#[derive(Args)]
pub(crate) struct Common {
    #[command(flatten)]
    pub(super) place: Place,
    /// How to print the result
    #[arg(long, short, value_name = "FORMAT", default_value = "text")]
    pub(super) output: Format,
}

/// A value of `purge --queue`.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Which {
    Queue,
    Retry,
    Dead,
    All,
}

impl Which {
    pub(super) fn queues(self) -> &'static [Queue] {
        match self {
            Self::Queue => &[Queue::Queue],
            Self::Retry => &[Queue::Retry],
            Self::Dead => &[Queue::Dead],
            Self::All => &Queue::ALL,
        }
    }
}

#[derive(Args)]
pub(crate) struct Messages {
    /// The destination's id, or _endpoint for held messages
    pub(super) id: String,
    /// The queue to list
    #[arg(long, default_value = "queue", value_parser = ["queue", "retry", "dead"])]
    pub(super) queue: String,
    /// The most messages to list
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u16).range(1..=1000))]
    pub(super) limit: u16,
    /// Start after this sequence, as the last page says
    #[arg(long, value_name = "SEQUENCE", default_value_t = 0)]
    pub(super) after: u64,
    #[command(flatten)]
    pub(super) common: Common,
}

#[derive(Args)]
#[command(group = ArgGroup::new("selection").required(true).multiple(true))]
pub(crate) struct Replay {
    /// The destination's id
    pub(super) id: String,
    /// The ids of the dead letters, or their addresses (ID@TIME)
    #[arg(value_name = "MESSAGE", group = "selection", conflicts_with = "all")]
    pub(super) messages: Vec<Address>,
    /// Select every dead letter
    #[arg(long, group = "selection")]
    pub(super) all: bool,
    /// Select those whose last answer had this HTTP status
    #[arg(long, value_name = "CODE", group = "selection")]
    pub(super) status: Option<u16>,
    /// Select those that became dead letters within this span (2h), or since this time
    #[arg(long, value_name = "WHEN", group = "selection", value_parser = since)]
    pub(super) since: Option<Timestamp>,
    /// Only count what would be replayed
    #[arg(long)]
    pub(super) dry_run: bool,
    #[command(flatten)]
    pub(super) common: Common,
}

#[derive(Args)]
pub(crate) struct Purge {
    /// The destination's id, or _endpoint for held messages
    pub(super) id: String,
    /// The queues to empty
    #[arg(long, required = true, value_delimiter = ',')]
    pub(super) queue: Vec<Which>,
    /// Do not ask
    #[arg(long, short)]
    pub(super) yes: bool,
    /// Only count what would be deleted
    #[arg(long)]
    pub(super) dry_run: bool,
    /// Delete only what an earlier `--dry-run -o json` has counted, by passing its `end`
    #[arg(long)]
    pub(super) end: Option<String>,
    #[command(flatten)]
    pub(super) common: Common,
}

/// Reads `--since`, which is a span or a time.
fn since(text: &str) -> Result<Timestamp, String> {
    let now = Timestamp::now();
    match parse_time(text, now) {
        Ok(time) if time > now => Err("is in the future".into()),
        Ok(time) => Ok(time),
        // A span may also be written as in the settings.
        Err(error) => timespan::parse(text).map(|span| now.before(span)).or(Err(error.to_string())),
    }
}
