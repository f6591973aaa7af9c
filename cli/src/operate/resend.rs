//! `resend`.

use std::time::{Duration, Instant};

use clap::Args;
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use waystation_api::{self as api, Address, Client, Resent, Selection};

use super::args::Common;
use super::history::{Filters, warn_of_reach, warn_of_unsearched};
use super::output::count;
use crate::exit::Code;

/// How long a resend waits for a queue to make any room.
const FULL_TIMEOUT: Duration = Duration::from_secs(30);
/// How long it pauses when the queue has no room.
const FULL_PAUSE: Duration = Duration::from_millis(250);
/// The length of the progress bar.
const WHOLE: u64 = 1000;

#[derive(Args)]
pub(crate) struct Resend {
    /// The destination's id
    id: String,
    /// The ids of the messages, or their addresses (ID@TIME)
    #[arg(value_name = "MESSAGE", conflicts_with = "all")]
    messages: Vec<Address>,
    /// Send every message in history that was routed to it
    #[arg(long)]
    all: bool,
    /// Send what its present filter matches and it never got
    #[arg(long)]
    missing: bool,
    #[command(flatten)]
    filters: Filters,
    /// Give each message a new id, for a receiver that ignores the ids that it has seen
    #[arg(long)]
    new_ids: bool,
    /// Only count what would be sent
    #[arg(long)]
    dry_run: bool,
    /// Go on from this cursor, which a resend prints when it stops early; give the same flags again
    #[arg(long, value_name = "CURSOR")]
    resume: Option<String>,
    #[command(flatten)]
    common: Common,
}

/// Queues the selected messages from history.
pub(super) async fn resend(args: &Resend) -> anyhow::Result<()> {
    let Resend { id, messages, all, missing, new_ids, dry_run, common, .. } = args;
    let select = args.filters.selection()?;
    if messages.is_empty() && !all && !missing && select == Selection::default() {
        return Err(
            Code::Usage.because("say what to resend: name messages, or add --all, --missing or a flag such as --since")
        );
    }
    let after = args.resume.clone();
    let ask = api::Resend {
        messages: messages.clone(),
        select,
        missing: *missing,
        new_ids: *new_ids,
        dry_run: *dry_run,
        after,
    };
    let total = in_steps(&common.place.connect().await?, id, ask).await?;

    let mut result = json!({"resent": total.resent});
    for (name, number) in [
        ("filtered", total.filtered),
        ("withoutBody", total.without_body),
        ("unknown", total.unknown),
        ("unsearched", total.unsearched),
    ] {
        if number > 0 {
            result[name] = number.into();
        }
    }
    if let Some(next) = &total.next {
        result["next"] = next.as_str().into();
    }
    let verb = if *dry_run { "Would resend" } else { "Resent" };
    common.output.print(&result, |_| format!("{verb} {} to {id:?}.", count(total.resent, "message")))?;
    report_what_is_left(&total, args)
}

fn report_what_is_left(total: &Resent, args: &Resend) -> anyhow::Result<()> {
    if let Some(starts_at) = &total.history_starts_at {
        warn_of_reach(starts_at);
    }
    warn_of_unsearched(total.unsearched);
    if total.resent == 0 && !args.missing && args.messages.is_empty() {
        eprintln!("note: this sends only what was routed to the destination; for what it never got, add --missing");
    }
    if total.filtered > 0 {
        eprintln!("warning: left out {} that the present filter does not match", count(total.filtered, "message"));
    }
    if total.unknown > 0 {
        let advice = "to send those, use --state unknown in place of --missing";
        eprintln!("warning: left out {} that may have been delivered; {advice}", count(total.unknown, "message"));
    }
    let mut failures = Vec::new();
    if total.without_body > 0 {
        let gap = format!("left out {}, whose bodies history does not have", count(total.without_body, "message"));
        // Nothing says that the filter would have matched them.
        if args.missing { eprintln!("warning: {gap}") } else { failures.push(gap) }
    }
    if !total.not_found.is_empty() {
        let ids: Vec<_> = total.not_found.iter().map(Address::to_string).collect();
        let cause = if args.missing { "not missing there" } else { "never routed there, which needs --missing" };
        failures.push(format!("not in history, not selected by the flags, or {cause}: {}", ids.join(", ")));
    }
    if let Some(cause) = &total.stopped_by {
        let resume = total.next.as_ref().map(|next| format!("; to go on, add --resume {next}")).unwrap_or_default();
        failures.push(format!("{cause}{resume}"));
    }
    if failures.is_empty() {
        return Ok(());
    }
    let found_nothing = total.resent == 0 && total.stopped_by.is_none() && total.without_body == 0;
    Err(if found_nothing { Code::NotFound } else { Code::Partial }.because(failures.join("\n")))
}

/// The admin API resends for a moment at a time, and says where the next step must start. Returns the sum of the steps.
async fn in_steps(admin: &Client, id: &str, mut ask: api::Resend) -> anyhow::Result<Resent> {
    let interrupted = interruption()?;
    let style = ProgressStyle::with_template("{spinner} {msg} {wide_bar} {percent}% {elapsed}")?;
    let bar = ProgressBar::new(WHOLE).with_style(style).with_message("Resending").with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(200));
    let mut total = Resent::default();
    let mut last_progress = Instant::now();
    loop {
        let step: Resent = match admin.resend(id, &ask).await {
            Ok(step) => step,
            Err(error) if total.next.is_none() => return Err(error.into()),
            Err(error) => return Ok(Resent { stopped_by: Some(format!("{error:#}")), ..total }),
        };
        if step.resent > 0 || !step.queue_full {
            last_progress = Instant::now();
        }
        total = Resent {
            resent: total.resent + step.resent,
            filtered: total.filtered + step.filtered,
            without_body: total.without_body + step.without_body,
            unknown: total.unknown + step.unknown,
            unsearched: total.unsearched + step.unsearched,
            not_found: [total.not_found, step.not_found].concat(),
            history_starts_at: step.history_starts_at.or(total.history_starts_at),
            ..step
        };
        bar.set_position((total.progress * WHOLE as f64) as u64);
        bar.set_message(format!("Resending, {} so far", HumanCount(total.resent)));
        if total.next.is_none() || total.stopped_by.is_some() {
            return Ok(total);
        }
        if interrupted.is_cancelled() {
            return Ok(Resent { stopped_by: Some("interrupted".into()), ..total });
        }
        if last_progress.elapsed() > FULL_TIMEOUT {
            let cause = "the queue is half full and does not drain, and its other half is left to new messages";
            return Ok(Resent { stopped_by: Some(cause.into()), ..total });
        }
        if total.queue_full {
            tokio::time::sleep(FULL_PAUSE).await;
        }
        ask.after.clone_from(&total.next);
    }
}

/// What SIGINT or SIGTERM cancels, so that the step under way can end. A second signal ends the process at once.
fn interruption() -> anyhow::Result<CancellationToken> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let interrupted = CancellationToken::new();
    let token = interrupted.clone();
    tokio::spawn(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        token.cancel();
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        std::process::exit(Code::Partial as i32);
    });
    Ok(interrupted)
}
