//! `explain`: which destinations would get a message, by which rule, and in what request.

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::Context;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderName, HeaderValue};
use waystation_admin::Question;
use waystation_api::{Explanation, RouteVerdict, RuleResult, Trial};
use waystation_crds::text::printable;
use waystation_operator::files::{Checked, Manifests};
use waystation_routing::budget::Allowance;

use crate::exit::Code;
use crate::flags;
use crate::offline::{checked, read};
use crate::operate::Format;

#[derive(clap::Args)]
pub(crate) struct ExplainArgs {
    #[command(flatten)]
    files: flags::Files,
    /// A file with the whole request, as it is on the wire or as a curl command, or - for standard input
    #[arg(long, value_name = "FILE", conflicts_with_all = ["header", "body", "path", "method"])]
    request: Option<PathBuf>,
    /// A header of the message; may be repeated
    #[arg(long, short = 'H', value_name = "NAME: VALUE", value_parser = header)]
    header: Vec<(HeaderName, HeaderValue)>,
    /// The message's body, or - for standard input
    #[arg(long, value_name = "FILE")]
    body: Option<PathBuf>,
    /// The path and query that it is posted to
    #[arg(long, value_name = "PATH", default_value = "/")]
    path: String,
    /// The method that it is sent with
    #[arg(long, value_name = "METHOD", default_value = "POST", value_parser = method)]
    method: http::Method,
    /// The name of its sender, whose proof is then taken as given [default: the one that the path and the proof point to]
    #[arg(long, value_name = "NAME")]
    sender: Option<String>,
    /// How to print the result
    #[arg(long, short, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

pub(crate) fn method(text: &str) -> Result<http::Method, http::method::InvalidMethod> {
    text.to_ascii_uppercase().parse()
}

fn header(text: &str) -> Result<(HeaderName, HeaderValue), &'static str> {
    let parsed = text.split_once(':').and_then(|(name, value)| name.trim().parse().ok().zip(value.trim().parse().ok()));
    parsed.ok_or("write a header as 'Name: value'")
}

/// The request that the flags describe, or that the file has.
pub(crate) struct Given {
    pub method: http::Method,
    pub path: String,
    pub headers: Vec<(HeaderName, HeaderValue)>,
    pub body: Option<Vec<u8>>,
}

impl Given {
    fn read(args: &ExplainArgs) -> anyhow::Result<Self> {
        let Some(file) = &args.request else {
            let body = args.body.as_deref().map(read).transpose()?;
            let path = Trial::encode_target(&args.path);
            return Ok(Self { method: args.method.clone(), path, headers: args.header.clone(), body });
        };
        let bytes = read(file)?;
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        anyhow::ensure!(!is_malformed, "{}: is not UTF-8 text; give a binary body with --body", file.display());
        let trial = Trial::from_pasted(&text).with_context(|| file.display().to_string())?;
        let parse_header = |(name, value)| {
            header(&format!("{name}: {value}")).ok().with_context(|| format!("{name:?} is not a valid header"))
        };
        Ok(Self {
            method: method(trial.method.as_deref().unwrap_or("POST"))?,
            path: trial.path.unwrap_or("/".into()),
            headers: trial.headers.into_iter().map(parse_header).collect::<anyhow::Result<_>>()?,
            body: trial.body_base64.map(|body| BASE64_STANDARD.decode(body)).transpose()?,
        })
    }
}

/// What would become of a request under checked manifests.
pub(crate) fn ask(checked: &Checked, given: &Given, sender: &str) -> anyhow::Result<Explanation> {
    let question = Question {
        only_senders: None,
        settings: &checked.settings,
        destinations: &checked.destinations,
        method: given.method.clone(),
        path: &given.path,
        sender,
        headers: given.headers.iter().cloned().collect(),
        body: given.body.as_deref(),
        body_limit: checked.settings.max_body_size,
        closed: None,
        max_requests: usize::MAX,
        max_items: usize::MAX,
    };
    Ok(waystation_admin::explain(question, &Allowance::until(&|| false))?)
}

/// Prints the explanation, and fails if a filter or a template has.
pub(crate) fn explain(args: &ExplainArgs) -> anyhow::Result<()> {
    let checked = checked(&Manifests::read(&args.files.file)?)?;
    let explanation = ask(&checked, &Given::read(args)?, args.sender.as_deref().unwrap_or_default())?;
    let printed = match args.output {
        Format::Text => print(&explanation).map_err(Into::into),
        Format::Json => args.output.print(&explanation, |_| String::new()),
    };
    let failures = Vec::from_iter(explanation.failures().map(|failure| printable(&failure).into_owned()));
    if failures.is_empty() { printed } else { Err(Code::Partial.because(failures.join("\n"))) }
}

/// Prints what would happen, the message's ids, each destination's verdict and rules, and the requests.
fn print(
    Explanation { outcome, routed, company, application, notes, destinations, .. }: &Explanation,
) -> std::io::Result<()> {
    let mut out = stdout().lock();
    writeln!(out, "outcome:     {}", printable(outcome))?;
    for (name, value) in [("company:    ", company), ("application:", application)] {
        writeln!(out, "{name} {}", printable(value.as_deref().unwrap_or("(none)")))?;
    }
    let header = ["DESTINATION", if *routed { "GETS IT" } else { "MATCHES" }, "RULE"];
    writeln!(out, "\n{}", crate::operate::table(&header, destinations.iter().flat_map(rows)))?;
    for note in notes {
        writeln!(out, "note: {note}")?;
    }
    for verdict in destinations {
        print_request(&mut out, verdict)?;
    }
    Ok(())
}

/// A destination's verdict, and below it each rule that the verdict does not already quote.
fn rows(verdict: &RouteVerdict) -> Vec<Vec<String>> {
    let below = |text: String| vec![String::new(), String::new(), format!("  {text}")];
    let mut rows =
        vec![vec![verdict.id.clone(), if verdict.matches { "yes" } else { "no" }.into(), verdict.rule.clone()]];
    for RuleResult { entry, text, result, cause } in &verdict.rules {
        if !verdict.rule.contains(&format!("{entry} ({text})")) {
            let cause = cause.as_ref().map(|cause| format!(": {cause}")).unwrap_or_default();
            rows.push(below(format!("{entry} ({text}): {result}{cause}")));
        }
    }
    rows.extend((verdict.rules_left_out > 0).then(|| below(format!("and {} more", verdict.rules_left_out))));
    rows
}

/// Prints the request that a matching destination would get, or why it would get none.
fn print_request(out: &mut impl Write, verdict: &RouteVerdict) -> std::io::Result<()> {
    let id = printable(&verdict.id);
    if let Some(error) = &verdict.request_error {
        return writeln!(out, "\nNo request to {id}: {}", printable(error));
    }
    let Some(request) = &verdict.request else { return Ok(()) };
    writeln!(out, "\nRequest to {id}:\n  {} {}", request.method, printable(&request.url))?;
    for (name, value) in &request.headers {
        writeln!(out, "  {name}: {}", printable(value))?;
    }
    for (name, reason) in &request.withheld {
        writeln!(out, "  (no {name}: {reason})")?;
    }
    if request.size == 0 {
        return Ok(());
    }
    writeln!(out)?;
    let Some(body) = &request.body else { return writeln!(out, "  (the sender's body, unchanged)") };
    for line in body.split_terminator('\n') {
        writeln!(out, "  {}", printable(line))?;
    }
    Ok(())
}
