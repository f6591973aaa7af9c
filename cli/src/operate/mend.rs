//! `retry`, `replay`, `cancel` and `purge`.

use std::io::{IsTerminal, stdin};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;
use uuid::Uuid;
use waystation_operator::admin::api::{self, Cancelled, Purged, Replayed, Retried};

use super::output::count;
use super::{Common, Purge, Replay};
use crate::exit::Code;

/// How long a replay waits for a full queue to make any room.
const FULL_TIMEOUT: Duration = Duration::from_secs(10);

/// Shown only on a terminal.
fn progress(doing: &'static str) -> anyhow::Result<ProgressBar> {
    let style = ProgressStyle::with_template("{spinner} {msg} {wide_bar} {human_pos}/{human_len} {elapsed}")?;
    let bar = ProgressBar::no_length().with_style(style).with_message(doing).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(200));
    Ok(bar)
}

fn list(ids: &[Uuid]) -> String {
    ids.iter().map(Uuid::to_string).collect::<Vec<_>>().join(", ")
}

pub(super) async fn retry(id: &str, common: &Common) -> anyhow::Result<()> {
    let done: Retried = common.place.connect().await?.post(id, "retry", &json!({})).await?;
    common
        .output
        .print(&done, |done| format!("Probing {id:?} now. Due for a retry: {}.", count(done.retrying, "message")))
}

pub(super) async fn replay(Replay { id, messages, status, since, dry_run, common, .. }: &Replay) -> anyhow::Result<()> {
    let (mut admin, bar, started) = (common.place.connect().await?, progress("Replaying")?, Instant::now());
    let mut ask = api::Replay { messages: messages.clone(), status: *status, dry_run: *dry_run, ..Default::default() };
    let (mut replayed, mut missing, mut progressed) = (0, messages.clone(), Instant::now());
    let stopped = loop {
        ask.within_millis = since.map(|span| (span + started.elapsed()).as_millis() as u64);
        let step: Replayed = match admin.post(id, "replay", &ask).await {
            Ok(step) => step,
            Err(error) if replayed == 0 => return Err(error),
            Err(error) => break Some(format!("{error:#}")),
        };
        bar.set_length(bar.length().unwrap_or(step.total));
        bar.inc(step.scanned);
        replayed += step.replayed;
        missing.retain(|id| !step.found.contains(id));
        let Some(next) = step.next.filter(|_| messages.is_empty() || !missing.is_empty()) else { break None };
        (ask.after, ask.until) = (next, Some(step.until));
        if step.replayed > 0 || !step.queue_full {
            progressed = Instant::now();
        } else if progressed.elapsed() > FULL_TIMEOUT {
            break Some("the queue is full".into());
        }
        if step.queue_full {
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    };
    drop(bar);
    let verb = if *dry_run { "Would replay" } else { "Replayed" };
    let result = json!({"replayed": replayed, "dryRun": dry_run, "notFound": if stopped.is_none() { &missing[..] } else { &[] }});
    common.output.print(&result, |_| format!("{verb} {} to {id:?}.", count(replayed, "dead letter")))?;
    match stopped {
        Some(cause) => {
            Err(Code::Partial.because(format!("{cause}; the rest are still dead letters, so run this again")))
        }
        None if missing.is_empty() => Ok(()),
        None => Err(if replayed == 0 { Code::NotFound } else { Code::Partial }
            .because(format!("not among the dead letters: {}", list(&missing)))),
    }
}

pub(super) async fn cancel(id: &str, messages: Vec<Uuid>, dry_run: bool, common: &Common) -> anyhow::Result<()> {
    let (mut admin, bar) = (common.place.connect().await?, progress("Cancelling")?);
    bar.set_length(messages.len() as u64);
    let done: Cancelled = admin.post(id, "cancel", &api::Cancel { messages, dry_run }).await?;
    drop(bar);
    let verb = if dry_run { "Would cancel" } else { "Cancelled" };
    common.output.print(&done, |done| format!("{verb} {}.", count(done.cancelled.len() as u64, "message")))?;
    let refusals =
        [("in flight, so try again in a moment", &done.in_flight), ("not waiting in a queue", &done.not_found)];
    let refusals: Vec<_> =
        refusals.iter().filter(|(_, ids)| !ids.is_empty()).map(|(why, ids)| format!("{why}: {}", list(ids))).collect();
    let code = match () {
        () if refusals.is_empty() => return Ok(()),
        () if !done.cancelled.is_empty() => Code::Partial,
        () if done.in_flight.is_empty() => Code::NotFound,
        () => Code::Failed,
    };
    Err(code.because(refusals.join("\n")))
}

pub(super) async fn purge(Purge { id, queue, yes, dry_run, common }: &Purge) -> anyhow::Result<()> {
    let mut admin = common.place.connect().await?;
    let queues: Vec<_> = queue.iter().flat_map(|which| which.queues()).copied().collect();
    let mut done: Purged = admin.post(id, "purge", &api::Purge { queues: queues.clone(), dry_run: true }).await?;
    if !dry_run {
        if !yes {
            confirm(&format!("Delete {} of {id:?} for good?", count(done.purged, "message")))?;
        }
        let (mut admin, bar) = (common.place.connect().await?, progress("Purging")?);
        bar.set_length(done.purged);
        done = admin.post(id, "purge", &api::Purge { queues, dry_run: false }).await?;
    }
    let verb = if *dry_run { "Would purge" } else { "Purged" };
    common.output.print(&json!({"purged": done.purged, "dryRun": dry_run}), |_| {
        format!("{verb} {}.", count(done.purged, "message"))
    })
}

fn confirm(question: &str) -> anyhow::Result<()> {
    eprint!("{question} [y/N] ");
    let mut answer = String::new();
    stdin().read_line(&mut answer)?;
    if !stdin().is_terminal() {
        eprintln!();
    }
    let is_yes = matches!(answer.trim().to_lowercase().as_str(), "y" | "yes");
    is_yes
        .then_some(())
        .ok_or_else(|| Code::Failed.because("nothing was deleted; to purge without being asked, add --yes"))
}
