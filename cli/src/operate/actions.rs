//! `retry`, `replay`, `cancel` and `purge`.

use std::io::{IsTerminal, stdin};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;
use waystation_api::{self as api, Address, Cancelled, Client, Purged, Replayed, Retried};
use waystation_message::Timestamp;

use super::args::{Common, Purge, Replay};
use super::output::count;
use crate::exit::Code;

/// How long a replay waits for a full queue to make any room.
const FULL_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a replay pauses when it finds the queue full.
const FULL_PAUSE: Duration = Duration::from_millis(250);

/// A progress bar, which is shown only on a terminal.
pub(super) fn progress(doing: &'static str) -> anyhow::Result<ProgressBar> {
    let style = ProgressStyle::with_template("{spinner} {msg} {wide_bar} {human_pos}/{human_len} {elapsed}")?;
    let bar = ProgressBar::no_length().with_style(style).with_message(doing).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(200));
    Ok(bar)
}

fn list(ids: &[Address]) -> String {
    ids.iter().map(Address::to_string).collect::<Vec<_>>().join(", ")
}

/// Probes a destination now, and makes every waiting retry due.
pub(super) async fn retry(id: &str, common: &Common) -> anyhow::Result<()> {
    let admin = common.place.connect().await?;
    let done: Retried = admin.retry(id).await?;
    let start = if done.suspended {
        format!("{id:?} is suspended, so nothing is sent yet")
    } else {
        format!("Probing {id:?} now")
    };
    let text = format!("{start}. Due for a retry: {}.", count(done.retrying, "message"));
    common.output.print(&done, |_| text)
}

/// Makes some waiting retries due.
pub(super) async fn retry_messages(id: &str, messages: Vec<Address>, common: &Common) -> anyhow::Result<()> {
    let admin = common.place.connect().await?;
    let done = admin.retry_messages(id, &api::RetryMessages { messages, dry_run: false }).await?;
    common.output.print(&done, |done| format!("Due for a retry: {}.", count(done.due.len() as u64, "message")))?;
    let left_out = [
        ("waiting behind a rejected message with the same key", &done.behind),
        ("not in the retry queue", &done.not_found),
    ];
    fail_for(&left_out, !done.due.is_empty())
}

/// Fails if any messages were left out. The first list has those that were found, and the second those that were not.
fn fail_for(left_out: &[(&str, &Vec<Address>); 2], has_done_some: bool) -> anyhow::Result<()> {
    let lines = left_out.iter().filter(|(_, ids)| !ids.is_empty()).map(|(why, ids)| format!("{why}: {}", list(ids)));
    let lines = Vec::from_iter(lines);
    let code = match left_out {
        _ if lines.is_empty() => return Ok(()),
        _ if has_done_some => Code::Partial,
        [(_, found), _] if found.is_empty() => Code::NotFound,
        _ => Code::Failed,
    };
    Err(code.because(lines.join("\n")))
}

/// How far a replay got.
struct ReplayResult {
    replayed: u64,
    /// The messages that were named and have not been found.
    missing: Vec<Address>,
    /// Why the replay ended before it had looked at every dead letter, if it did.
    stopped_by: Option<String>,
}

/// Queues the selected dead letters again.
pub(super) async fn replay(args: &Replay) -> anyhow::Result<()> {
    let Replay { id, dry_run, common, .. } = args;
    let admin = common.place.connect().await?;
    let ReplayResult { replayed, missing, stopped_by } = replay_in_steps(&admin, args).await?;
    // After an early end, a message that was not found may be among those that were not looked at.
    let not_found = if stopped_by.is_none() { missing } else { Vec::new() };
    let verb = if *dry_run { "Would replay" } else { "Replayed" };
    let result = json!({"replayed": replayed, "dryRun": dry_run, "notFound": not_found});
    common.output.print(&result, |_| format!("{verb} {} to {id:?}.", count(replayed, "dead letter")))?;
    if let Some(cause) = stopped_by {
        return Err(Code::Partial.because(format!("{cause}; the rest are still dead letters, so run this again")));
    }
    if !not_found.is_empty() {
        let code = if replayed == 0 { Code::NotFound } else { Code::Partial };
        return Err(code.because(format!("not among the dead letters: {}", list(&not_found))));
    }
    Ok(())
}

/// The admin API replays for a moment at a time, and says where the next step must start.
async fn replay_in_steps(admin: &Client, args: &Replay) -> anyhow::Result<ReplayResult> {
    let Replay { id, messages, status, since, dry_run, .. } = args;
    let bar = progress("Replaying")?;
    let mut last_progress = Instant::now();
    let mut ask = api::Replay { messages: messages.clone(), status: *status, dry_run: *dry_run, ..Default::default() };
    let mut result = ReplayResult { replayed: 0, missing: messages.clone(), stopped_by: None };
    loop {
        // The span grows with the time that has passed, so that it always starts at the same moment.
        ask.within_millis = since.map(|time| Timestamp::now().since(time).as_millis() as u64);
        let step: Replayed = match admin.replay(id, &ask).await {
            Ok(step) => step,
            Err(error) if result.replayed == 0 => return Err(error.into()),
            Err(error) => return Ok(ReplayResult { stopped_by: Some(format!("{error:#}")), ..result }),
        };
        bar.set_length(bar.length().unwrap_or(step.total));
        bar.inc(step.scanned);
        result.replayed += step.replayed;
        result.missing.retain(|id| !step.found.contains(id));
        let has_found_all_named = !messages.is_empty() && result.missing.is_empty();
        let Some(next) = step.next.filter(|_| !has_found_all_named) else { return Ok(result) };
        ask.after = next;
        ask.until = Some(step.until);
        if step.replayed > 0 || !step.queue_full {
            last_progress = Instant::now();
        } else if last_progress.elapsed() > FULL_TIMEOUT {
            return Ok(ReplayResult { stopped_by: Some("the queue is full".into()), ..result });
        }
        if step.queue_full {
            tokio::time::sleep(FULL_PAUSE).await;
        }
    }
}

/// Makes waiting messages dead letters.
pub(super) async fn cancel(id: &str, messages: Vec<Address>, dry_run: bool, common: &Common) -> anyhow::Result<()> {
    let admin = common.place.connect().await?;
    let bar = progress("Cancelling")?;
    bar.set_length(messages.len() as u64);
    let done: Cancelled = admin.cancel(id, &api::Cancel { messages, dry_run }).await?;
    drop(bar);
    let verb = if dry_run { "Would cancel" } else { "Cancelled" };
    common.output.print(&done, |done| format!("{verb} {}.", count(done.cancelled.len() as u64, "message")))?;
    let left_out =
        [("in flight, so try again in a moment", &done.in_flight), ("not waiting in a queue", &done.not_found)];
    fail_for(&left_out, !done.cancelled.is_empty())
}

/// Counts the messages in some of a destination's queues, asks, and deletes them.
pub(super) async fn purge(Purge { id, queue, yes, dry_run, end, common }: &Purge) -> anyhow::Result<()> {
    let admin = common.place.connect().await?;
    let queues: Vec<_> = queue.iter().flat_map(|which| which.queues()).copied().collect();
    let mut request = api::Purge { queues, dry_run: true, end: end.clone() };
    if !yes && !dry_run {
        let counted: Purged = admin.purge(id, &request).await?;
        confirm(&format!("Delete {} of {id:?} for good?", count(counted.purged, "message")))?;
        request.end = counted.end;
    }
    request.dry_run = *dry_run;
    let bar = progress("Purging")?.with_style(ProgressStyle::default_spinner());
    let done: Purged = admin.purge(id, &request).await?;
    drop(bar);
    let verb = if *dry_run { "Would purge" } else { "Purged" };
    let mut result = json!({"purged": done.purged, "dryRun": dry_run});
    if *dry_run {
        result["end"] = json!(done.end);
    }
    common.output.print(&result, |_| format!("{verb} {}.", count(done.purged, "message")))
}

fn confirm(question: &str) -> anyhow::Result<()> {
    eprint!("{question} [y/N] ");
    let mut answer = String::new();
    stdin().read_line(&mut answer)?;
    // Only a terminal echoes the line break that ends the answer.
    if !stdin().is_terminal() {
        eprintln!();
    }
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Code::Failed.because("nothing was deleted; to purge without being asked, add --yes")),
    }
}
