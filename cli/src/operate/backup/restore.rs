//! `restore`: a file's messages to their destinations, in batches.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use serde::Serialize;
use serde_json::json;
use waystation_api::{Client, RestoreQuery, Restored, Route};
use waystation_crds::DestinationId;
use waystation_message::ENDPOINT;
use waystation_message::backup::{BadFile, Frame, Saved, Source};

use super::file::CheckedFile;
use super::link::Link;
use crate::exit::Code;
use crate::operate::actions::progress;
use crate::operate::args::Common;
use crate::operate::output::count;

#[derive(clap::Args)]
pub(crate) struct RestoreArgs {
    /// A file that `waystation backup` wrote
    file: PathBuf,
    /// Restore only this id's messages, or with _endpoint the held ones; may be repeated
    #[arg(long, value_name = "ID", conflicts_with = "skip")]
    only: Vec<String>,
    /// Leave out this id's messages, or with _endpoint the held ones; may be repeated
    #[arg(long, value_name = "ID")]
    skip: Vec<String>,
    /// Restore the messages that have the id OLD in the file to the destination NEW; may be repeated
    #[arg(long, num_args = 2, value_names = ["OLD", "NEW"])]
    rename: Vec<String>,
    /// Also add the messages that this hub has had from this file before
    #[arg(long)]
    again: bool,
    /// Only check the file and the destinations, and count what would be restored
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    common: Common,
}

/// A batch ends with this many messages, or with the one that takes it past this many bytes.
const BATCH_MESSAGES: u64 = 500;
const BATCH_BYTES: usize = 2 << 20;

/// How long a full queue gets to make any room, before the restore goes on with the next destination.
const FULL_TIMEOUT: Duration = Duration::from_secs(5);
const FULL_PAUSE: Duration = Duration::from_millis(250);

/// The most destinations that an error names.
const MAX_NAMED: usize = 20;

const NOTHING_RESTORED: &str =
    "nothing was restored: apply those Destinations, or use --rename OLD NEW or --skip ID for them";

/// One id's messages in the file, and how far they have been restored.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Job {
    /// The destination that gets them.
    id: String,
    messages: u64,
    /// How many an earlier run has restored.
    restored_before: u64,
    /// How many this run has restored.
    restored: u64,
    /// The source's position in the file.
    #[serde(skip)]
    source: usize,
    /// The query of its calls.
    #[serde(skip)]
    query: RestoreQuery,
    /// The number of the first message that is not restored.
    #[serde(skip)]
    next: u64,
}

impl Job {
    fn left(&self) -> u64 {
        self.messages.saturating_sub(self.restored_before + self.restored)
    }
}

/// Checks a file and its destinations, and then adds its messages to them.
pub(in crate::operate) async fn restore(args: &RestoreArgs) -> anyhow::Result<()> {
    let mut file = CheckedFile::open(&args.file)?;
    let mut jobs = select(args, &file)?;
    let (link, _) = Link::open(&args.common.place).await?;
    check_destinations(&link, &mut jobs, args.again).await?;
    let obstacles = if args.dry_run { Vec::new() } else { run(&link, &mut file, &mut jobs, args.again).await? };

    let left: u64 = jobs.iter().map(Job::left).sum();
    let before: u64 = jobs.iter().map(|job| job.restored_before).sum();
    let restored = if args.dry_run { left } else { jobs.iter().map(|job| job.restored).sum() };
    let verb = if args.dry_run { "Would restore" } else { "Restored" };
    let mut text = format!("{verb} {}.", count(restored, "message"));
    if before > 0 {
        text += &format!(" This hub has had {before} from this file before; --again adds those too.");
    }
    let result = json!({"restored": restored, "restoredBefore": before, "dryRun": args.dry_run, "destinations": jobs});
    args.common.output.print(&result, |_| text)?;
    if obstacles.is_empty() {
        return Ok(());
    }
    // With that flag, the next run would store again all that this one has.
    let how = if args.again { " without --again" } else { "" };
    let advice = format!("not restored yet: {}; run this again{how} to go on from here", count(left, "message"));
    Err(Code::Partial.because(listing(obstacles, &advice)))
}

fn listing(mut lines: Vec<String>, advice: &str) -> String {
    if lines.len() > MAX_NAMED {
        let more = lines.len() - MAX_NAMED;
        lines.truncate(MAX_NAMED);
        lines.push(format!("and {more} more"));
    }
    lines.push(advice.into());
    lines.join("\n")
}

/// The position of the source that a flag names.
fn find(sources: &[Source], flag: &str, id: &str) -> anyhow::Result<usize> {
    let wanted = DestinationId::new(id).ok();
    let is_meant =
        |source: &Source| source.id == id || (wanted.is_some() && DestinationId::new(&source.id).ok() == wanted);
    let missing = || Code::NotFound.because(format!("{flag}: the file has no destination with the id {id:?}"));
    sources.iter().position(is_meant).ok_or_else(missing)
}

/// What the flags ask for. The held messages come last, since they were accepted after the queued ones.
fn select(args: &RestoreArgs, file: &CheckedFile) -> anyhow::Result<Vec<Job>> {
    let sources = file.backup.sources();
    let find_all = |flag, ids: &[String]| ids.iter().map(|id| find(sources, flag, id)).collect::<Result<Vec<_>, _>>();
    let only = find_all("--only", &args.only)?;
    let skipped = find_all("--skip", &args.skip)?;
    let mut new_ids = HashMap::new();
    for [old, new] in args.rename.as_chunks().0 {
        new_ids.insert(find(sources, "--rename", old)?, new);
    }

    let mut jobs = Vec::new();
    for (position, source) in sources.iter().enumerate() {
        let messages = file.counts[position];
        let is_selected = (only.is_empty() || only.contains(&position)) && !skipped.contains(&position);
        if messages == 0 || !is_selected {
            continue;
        }
        let new_id = new_ids.get(&position).copied();
        let id = new_id.unwrap_or(&source.id).clone();
        // A user who names the destination has decided whose it may be.
        let namespace = new_id.is_none().then(|| source.namespace.clone());
        let query =
            RestoreQuery { file: file.backup.name().to_string(), source: source.id.clone(), namespace, first: 0 };
        jobs.push(Job { id, messages, restored_before: 0, restored: 0, source: position, query, next: 0 });
    }
    jobs.sort_by_key(|job| job.id == ENDPOINT);
    Ok(jobs)
}

/// Makes one of a job's calls. `first` is the number of the first message in `batch`.
async fn call(link: &Link, route: Route, job: &Job, first: u64, batch: &[u8]) -> anyhow::Result<Restored> {
    let query = RestoreQuery { first, ..job.query.clone() };
    Ok(Client::read(&link.call(route, &[&job.id], &query, batch).await?)?)
}

/// Asks how far each job has got, and fails unless every destination can take its messages.
async fn check_destinations(link: &Link, jobs: &mut [Job], starts_over: bool) -> anyhow::Result<()> {
    let mut refusals = Vec::new();
    let mut code = Code::NotFound;
    for job in jobs {
        match call(link, Route::RestoreProgress, job, 0, &[]).await {
            Ok(_) if starts_over => {}
            Ok(progress) => {
                job.next = progress.next;
                job.restored_before = progress.restored;
            }
            Err(error) if Code::of(&error) == Code::Unreachable => return Err(error),
            Err(error) => {
                code = Some(Code::of(&error)).filter(|code| *code != Code::NotFound).unwrap_or(code);
                refusals.push(format!("{error:#} ({} in the file)", count(job.messages, "message")));
            }
        }
    }
    if refusals.is_empty() { Ok(()) } else { Err(code.because(listing(refusals, NOTHING_RESTORED))) }
}

/// Restores as much as it can, and returns what stopped the rest.
async fn run(link: &Link, file: &mut CheckedFile, jobs: &mut [Job], starts_over: bool) -> anyhow::Result<Vec<String>> {
    if starts_over {
        for job in &*jobs {
            call(link, Route::ForgetRestore, job, 0, &[]).await?;
        }
    }
    let bar = progress("Restoring")?;
    bar.set_length(jobs.iter().map(Job::left).sum());
    let mut obstacles = Vec::new();
    for job in jobs.iter_mut().filter(|job| job.left() > 0) {
        if job.id == ENDPOINT && !obstacles.is_empty() {
            obstacles.push("the held messages wait for the rest, so that they do not overtake it".into());
            break;
        }
        let messages = file.backup.messages(job.source);
        if let Err(error) = send_all(link, job, messages, &bar).await {
            obstacles.push(format!("{:?}: {error:#}", job.id));
            if Code::of(&error) == Code::Unreachable {
                break;
            }
        }
    }
    Ok(obstacles)
}

async fn send_all(
    link: &Link,
    job: &mut Job,
    messages: impl Iterator<Item = Result<Saved, BadFile>>,
    bar: &ProgressBar,
) -> anyhow::Result<()> {
    let mut first = job.next;
    let mut batch = Vec::new();
    for (number, message) in (0..).zip(messages) {
        let message = message?;
        if number < first {
            continue;
        }
        Frame::Message(message).write(&mut batch);
        let end = number + 1;
        if end - first == BATCH_MESSAGES || batch.len() >= BATCH_BYTES || end == job.messages {
            send_batch(link, job, first, &batch, bar).await?;
            batch.clear();
            first = end;
        }
    }
    Ok(())
}

/// Sends a batch until the hub has all of it. The hub passes over the messages that it has had.
async fn send_batch(link: &Link, job: &mut Job, first: u64, batch: &[u8], bar: &ProgressBar) -> anyhow::Result<()> {
    let mut last_progress = Instant::now();
    loop {
        let progress = call(link, Route::Restore, job, first, batch).await?;
        let added = progress.restored.saturating_sub(job.restored_before + job.restored);
        job.restored += added;
        bar.inc(added);
        let Some(cause) = progress.no_room else { return Ok(()) };
        if added > 0 {
            last_progress = Instant::now();
        } else if last_progress.elapsed() > FULL_TIMEOUT {
            return Err(Code::Partial.because(cause));
        }
        tokio::time::sleep(FULL_PAUSE).await;
    }
}
