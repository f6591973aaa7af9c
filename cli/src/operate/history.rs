//! `history`.

use std::collections::HashSet;
use std::io::{Write, stdout};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde_json::json;
use waystation_api::{CallError, Client, CopyState, HistoryPage, Search, Selection, Story};
use waystation_crds::text::printable;

use super::args::Common;
use super::inspect::write_body;
use super::output::{Format, count, json_line};
use super::story;
use crate::exit::Code;

/// How long a search that has found nothing goes on, before it gives the user its cursor.
const SEARCH_FOR: Duration = Duration::from_secs(30);
const FOLLOW_INTERVAL: Duration = Duration::from_secs(1);
/// A message can enter history this long after it was accepted, so `--follow` looks that far back each time.
const FOLLOW_OVERLAP: Duration = Duration::from_secs(5);

// The flags that choose messages from history. A doc comment here would become a part of each command's help.
#[derive(clap::Args)]
#[group(id = "filters")]
pub(crate) struct Filters {
    /// Accepted within this span (2h), or since this time or UTC date
    #[arg(long, value_name = "WHEN")]
    since: Option<String>,
    /// Accepted before this time, which is written like --since
    #[arg(long, value_name = "WHEN")]
    until: Option<String>,
    /// Routed to this destination
    #[arg(long, value_name = "ID")]
    destination: Option<String>,
    /// With a copy in this state
    #[arg(long, value_parser = PossibleValuesParser::new(CopyState::ALL.map(CopyState::label)).try_map(state))]
    state: Option<CopyState>,
    /// From this sender
    #[arg(long, value_name = "NAME")]
    sender: Option<String>,
    /// Posted to this path, or to one below it
    #[arg(long)]
    path: Option<String>,
    /// With this idempotency key
    #[arg(long)]
    key: Option<String>,
    /// With this value in one of history.fields; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = field)]
    field: Vec<(String, String)>,
    /// For which this CEL filter is true; it needs history.bodies
    #[arg(long, value_name = "EXPRESSION")]
    cel: Option<String>,
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Tell the whole story of the message with this id or address (ID@TIME), in place of a search
    #[arg(conflicts_with_all = ["filters", "limit", "after", "follow"])]
    message: Option<String>,
    #[command(flatten)]
    filters: Filters,
    /// The most messages to list
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u16).range(1..=1000))]
    limit: u16,
    /// Go on from this cursor, as the last page says
    #[arg(long, value_name = "CURSOR")]
    after: Option<String>,
    /// Show new messages as they come, oldest first; as JSON, each is one line
    #[arg(long, short, conflicts_with_all = ["until", "after", "limit"])]
    follow: bool,
    /// Write the message's exact body to this file, or with - to standard output; it needs history.bodies
    #[arg(long, value_name = "FILE", requires = "message")]
    body: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
}

fn state(label: String) -> Result<CopyState, &'static str> {
    CopyState::ALL.into_iter().find(|state| state.label() == label).ok_or("is not a state")
}

fn field(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE, such as order=1234")?;
    Ok((name.into(), value.into()))
}

impl Filters {
    pub(super) fn selection(&self) -> anyhow::Result<Selection> {
        let selection = Selection {
            since: self.since.clone(),
            until: self.until.clone(),
            destination: self.destination.clone(),
            state: self.state,
            sender: self.sender.clone(),
            path: self.path.clone(),
            key: self.key.clone(),
            fields: self.field.iter().cloned().collect(),
            cel: self.cel.clone(),
        };
        if selection.fields.len() < self.field.len() {
            return Err(Code::Usage.because("--field names one field twice"));
        }
        Ok(selection)
    }
}

/// Says that some of the time that was asked for is not in history.
pub(super) fn warn_of_reach(starts_at: &str) {
    eprintln!("warning: history only reaches back to {}, so any earlier message is left out", printable(starts_at));
}

/// Says that some messages may match, and history cannot tell.
pub(super) fn warn_of_unsearched(messages: u64) {
    if messages > 0 {
        let cause = "history lacks the field or the body, or an expression fails";
        eprintln!("warning: could not search {}: {cause}", count(messages, "message"));
    }
}

/// Tells one message's story, or searches.
pub(super) async fn history(args: &Args) -> anyhow::Result<()> {
    let select = args.filters.selection()?;
    let admin = args.common.place.connect().await?;
    match &args.message {
        Some(message) => tell(&admin, message, args).await,
        None if args.follow => follow(&admin, select, &args.common).await,
        None => search(&admin, select, args).await,
    }
}

async fn tell(admin: &Client, message: &str, args: &Args) -> anyhow::Result<()> {
    if let Some(file) = &args.body {
        let content = admin.content(message).await?;
        write_body(file, &BASE64_STANDARD.decode(content.body_base64)?)?;
        if file == "-" {
            return Ok(());
        }
    }
    args.common.output.print(&admin.story(message).await?, story::tell)
}

async fn search(admin: &Client, select: Selection, args: &Args) -> anyhow::Result<()> {
    let started = Instant::now();
    let mut ask = Search { select, limit: Some(args.limit.into()), after: args.after.clone(), ..Search::default() };
    let mut page: HistoryPage = admin.search(&ask).await?;
    if let Some(starts_at) = page.history_starts_at.as_ref().filter(|_| args.after.is_none()) {
        warn_of_reach(starts_at);
    }
    let mut unsearched = page.unsearched;
    while page.messages.is_empty() && page.next.is_some() && started.elapsed() < SEARCH_FOR {
        ask.after = page.next;
        page = admin.search(&ask).await?;
        unsearched += page.unsearched;
    }
    warn_of_unsearched(unsearched);
    args.common.output.print(&json!({"messages": page.messages, "next": page.next, "unsearched": unsearched}), |_| {
        let found = match (&page.messages[..], &page.next) {
            ([], None) if unsearched > 0 => "None of the messages that could be searched matches.".into(),
            ([], None) => "No message in history matches.".into(),
            ([], Some(_)) => "No message matches so far.".into(),
            (messages, _) => story::list(messages, ask.select.destination.as_deref()),
        };
        let is_full = page.messages.len() == usize::from(args.limit);
        let more = if is_full { "There may be more" } else { "The search has not reached the end" };
        found + &page.next.as_ref().map(|next| format!("\n\n{more}: add --after {next}")).unwrap_or_default()
    })
}

/// Asks every second for the latest messages, and prints those that it has not printed yet.
async fn follow(admin: &Client, select: Selection, common: &Common) -> anyhow::Result<()> {
    let mut ask = Search { select, limit: Some(1000), oldest_first: true, ..Search::default() };
    ask.select.since.get_or_insert_with(|| "0s".into());
    let mut printed = HashSet::new();
    let mut earliest = None;
    loop {
        let page: HistoryPage = match admin.search(&ask).await {
            Ok(page) => page,
            // It outlasts a restart of the operator.
            Err(error @ CallError::Unreachable(_)) => {
                eprintln!("error: {}", printable(&error.to_string()));
                tokio::time::sleep(FOLLOW_INTERVAL).await;
                continue;
            }
            Err(error) => return Err(error.into()),
        };
        for message in page.messages.iter().filter(|message| printed.insert((message.accepted_at.clone(), message.id)))
        {
            print_line(message, ask.select.destination.as_deref(), common.output)?;
        }
        let as_of: jiff::Timestamp = page.as_of.parse()?;
        if ask.after.is_none() {
            let from_now = earliest.is_none() && ask.select.since.as_deref() == Some("0s");
            let overlap = (as_of - FOLLOW_OVERLAP).max(earliest.unwrap_or(jiff::Timestamp::MIN));
            earliest = Some(if from_now { as_of } else { overlap });
        }
        ask.after = page.next;
        if let Some(earliest) = earliest.filter(|_| ask.after.is_none()) {
            let since = format!("{earliest:.3}");
            printed.retain(|(accepted_at, _)| *accepted_at >= since);
            ask.select.since = Some(since);
            tokio::time::sleep(FOLLOW_INTERVAL).await;
        }
    }
}

fn print_line(message: &Story, destination: Option<&str>, format: Format) -> anyhow::Result<()> {
    let line = match format {
        Format::Json => json_line(message)?,
        Format::Text => printable(&story::line(message, destination)).into_owned(),
    };
    Ok(writeln!(stdout(), "{line}")?)
}
