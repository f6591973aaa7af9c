//! `explain`: which destinations would get a message, and by which rule.

use std::io::{Write, stdout};
use std::path::PathBuf;

use http::{HeaderMap, HeaderName, HeaderValue};
use waystation_crds::routing::{Request, Router};
use waystation_crds::text::printable;
use waystation_operator::files::Checked;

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

pub(crate) fn explain(args: &ExplainArgs) -> anyhow::Result<()> {
    let Checked { settings, destinations, .. } = checked(&args.files)?;
    let (headers, body) =
        (args.header.iter().cloned().collect::<HeaderMap>(), args.body.as_deref().map(read).transpose()?);
    let mut notes = Vec::new();
    if body.as_ref().is_some_and(Vec::is_empty) && settings.discard_empty_messages {
        notes.push("the body is empty, so the message would be discarded (discardEmptyMessages)");
    }
    if settings
        .hub_name
        .as_ref()
        .is_some_and(|name| waystation_ingest::via::rounds(&headers, name) > settings.loop_limit as usize)
    {
        notes.push("Via names this hub too often, so the message would be discarded (loopLimit)");
    }
    let json = body
        .as_deref()
        .and_then(|body| str::from_utf8(body).ok())
        .filter(|text| text.trim_start().starts_with(['{', '[']));
    let malformed = json.and_then(|text| serde_json::from_str::<serde::de::IgnoredAny>(text).err());
    let malformed = malformed.map(|error| format!("the body is not valid JSON, so it has no fields: {error}"));
    notes.extend(malformed.as_deref());
    if destinations.is_empty() || !settings.dispatch_from_endpoint {
        notes.push("the message would be held in the endpoint queue, and routed when it is released");
    }
    let (router, headers) = (Router::new(&settings, destinations.clone()), waystation_ingest::end_to_end(headers));
    let sender = args.sender.as_deref().unwrap_or_default();
    let fields = router.fields(Request {
        headers: &headers,
        target: &args.path,
        sender,
        body: body.as_deref().unwrap_or_default(),
    });
    let mut out = stdout().lock();
    for (name, value) in [("company:    ", fields.company()), ("application:", fields.application())] {
        writeln!(out, "{name} {}", printable(value.unwrap_or("(none)")))?;
    }
    let mut rows = Vec::new();
    for (destination, verdict) in destinations.iter().zip(router.explain(&fields)) {
        let rule = |list: &str, n| format!("{list}[{n}] ({})", destination.describe_rule(list == "include", n));
        let mut reasons = vec![match (verdict.included_by, verdict.excluded_by) {
            (_, Some(n)) => format!("excluded by {}", rule("exclude", n)),
            (Some(n), None) => format!("included by {}", rule("include", n)),
            (None, None) => "meets no include entry".into(),
        }];
        reasons.extend(verdict.errors.iter().map(|error| format!("{} failed: {}", error.field, error.cause)));
        rows.push(vec![
            destination.id.to_string(),
            if verdict.matches() { "yes" } else { "no" }.into(),
            reasons.join("; "),
        ]);
    }
    writeln!(out, "\n{}", crate::operate::table(&["DESTINATION", "GETS IT", "RULE"], rows))?;
    Ok(notes.iter().try_for_each(|note| writeln!(out, "note: {note}"))?)
}
