//! `explain`: which destinations would get a message, by which rule, and in what request.

use std::io::{Write, stdout};
use std::path::PathBuf;

use http::{HeaderMap, HeaderName, HeaderValue};
use waystation_crds::config::{self, DestinationConfig, Settings};
use waystation_crds::text::printable;
use waystation_dispatcher::preview;
use waystation_operator::files::Checked;
use waystation_queue::{Envelope, Message, Timestamp};
use waystation_routing::budget::Allowance;
use waystation_routing::{Entry, Request, Verdict, is_binary_cloud_event};

use crate::flags;
use crate::offline::{checked, read};

#[derive(clap::Args)]
pub(crate) struct ExplainArgs {
    #[command(flatten)]
    files: flags::Files,
    /// A header of the message; may be repeated
    #[arg(long, short = 'H', value_name = "NAME: VALUE", value_parser = header)]
    header: Vec<(HeaderName, HeaderValue)>,
    /// The message's body, or - for standard input
    #[arg(long, value_name = "FILE")]
    body: Option<PathBuf>,
    /// The path and query that it is posted to
    #[arg(long, value_name = "PATH", default_value = "/")]
    path: String,
    /// The name of its sender
    #[arg(long, value_name = "NAME")]
    sender: Option<String>,
}

fn header(text: &str) -> Result<(HeaderName, HeaderValue), &'static str> {
    let parsed = text.split_once(':').and_then(|(name, value)| name.trim().parse().ok().zip(value.trim().parse().ok()));
    parsed.ok_or("write a header as 'Name: value'")
}

/// Prints the message's ids, each destination's verdict, what else would happen to the message, and the requests.
pub(crate) fn explain(args: &ExplainArgs) -> anyhow::Result<()> {
    let Checked { settings, destinations, .. } = checked(&args.files)?;
    let headers: HeaderMap = args.header.iter().cloned().collect();
    let body = args.body.as_deref().map(read).transpose()?;
    let mut notes = notes(&settings, &headers, body.as_deref());
    if destinations.is_empty() || !settings.dispatch_from_endpoint {
        notes.push("the message would be held in the endpoint queue, and routed when it is released".into());
    }

    let router = config::router(&settings, &destinations);
    let stored_headers = waystation_ingest::end_to_end(headers);
    let request = Request {
        method: "POST",
        headers: &stored_headers,
        target: &args.path,
        sender: args.sender.as_deref().unwrap_or_default(),
        body: body.as_deref().unwrap_or_default(),
    };
    let fields = router.fields(request);
    let verdicts = router.explain(&fields, &Allowance::until(&|| false))?;
    let rows: Vec<_> =
        destinations.iter().zip(&verdicts).map(|(destination, verdict)| row(destination, verdict)).collect();

    let mut out = stdout().lock();
    for (name, value) in [("company:    ", fields.company()), ("application:", fields.application())] {
        writeln!(out, "{name} {}", printable(value.unwrap_or("(none)")))?;
    }
    writeln!(out, "\n{}", crate::operate::table(&["DESTINATION", "GETS IT", "RULE"], rows))?;
    for note in notes {
        writeln!(out, "note: {note}")?;
    }
    let envelope = Envelope::new(&Message {
        id: uuid::Uuid::now_v7(),
        accepted: Timestamp::now(),
        sender: request.sender,
        idempotency_key: "",
        target: request.target,
        headers: request.headers,
        body: request.body,
    });
    for (destination, verdict) in destinations.iter().zip(&verdicts) {
        if verdict.matches() {
            print_request(&mut out, destination, &envelope)?;
        }
    }
    Ok(())
}

/// Prints the request that a destination would get, or why it would get none.
fn print_request(out: &mut impl Write, destination: &DestinationConfig, envelope: &Envelope) -> std::io::Result<()> {
    let id = printable(destination.id.as_str());
    let request = match preview(destination, envelope) {
        Ok(request) => request,
        Err(error) => return writeln!(out, "\nNo request to {id}: {}", printable(&error.to_string())),
    };
    writeln!(out, "\nRequest to {id}:\n  {} {}", request.method, printable(&request.url))?;
    let mut headers = Vec::from_iter(&request.headers);
    headers.sort_by_key(|(name, _)| name.as_str());
    for (name, value) in headers {
        writeln!(out, "  {name}: {}", printable(&String::from_utf8_lossy(value.as_bytes())))?;
    }
    if request.body.is_empty() {
        return Ok(());
    }
    writeln!(out)?;
    if request.body == envelope.body() {
        return writeln!(out, "  (the sender's body, unchanged)");
    }
    for line in String::from_utf8_lossy(&request.body).split_terminator('\n') {
        writeln!(out, "  {}", printable(line))?;
    }
    Ok(())
}

/// Why the message would be discarded, or its body could not be read. `body` is `None` if the user gave none.
fn notes(settings: &Settings, headers: &HeaderMap, body: Option<&[u8]>) -> Vec<String> {
    let mut notes = Vec::new();
    let is_empty = body.is_some_and(<[u8]>::is_empty) && !is_binary_cloud_event(headers);
    if is_empty && settings.discard_empty_messages {
        notes.push("the body is empty, so the message would be discarded (discardEmptyMessages)".into());
    }
    if let Some(hub_name) = &settings.hub_name
        && waystation_ingest::via::rounds(headers, hub_name) > settings.loop_limit as usize
    {
        notes.push("Via names this hub too often, so the message would be discarded (loopLimit)".into());
    }
    if let Ok(text) = str::from_utf8(body.unwrap_or_default())
        && text.trim_start().starts_with(['{', '['])
        && let Err(error) = serde_json::from_str::<serde::de::IgnoredAny>(text)
    {
        notes.push(format!("the body is not valid JSON, so it has no fields: {error}"));
    }
    notes
}

fn row(destination: &DestinationConfig, verdict: &Verdict) -> Vec<String> {
    let rule = |entry| format!("{entry} ({})", destination.describe_rule(entry));
    let mut reasons = vec![match (verdict.included_by, verdict.excluded_by) {
        (_, Some(position)) => format!("excluded by {}", rule(Entry::Exclude(position))),
        (Some(position), None) => format!("included by {}", rule(Entry::Include(position))),
        (None, None) => "meets no include entry".into(),
    }];
    for error in &verdict.errors {
        reasons.push(format!("{}.cel failed: {}", error.entry, error.failure));
    }
    let gets_it = if verdict.matches() { "yes" } else { "no" };
    vec![destination.id.to_string(), gets_it.into(), reasons.join("; ")]
}
