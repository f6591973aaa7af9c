//! `backup`: every destination's queues, one after another, into a file.

use std::collections::HashMap;
use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use indicatif::{HumanBytes, ProgressBar};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::signal::unix::{SignalKind, signal};
use waystation_api::{BackupStep, Catalog, Client, Route};
use waystation_message::ENDPOINT;
use waystation_message::backup::{BackupWriter, Frame, Source};

use super::file::CheckedFile;
use super::link::Link;
use crate::exit::Code;
use crate::operate::actions::progress;
use crate::operate::args::Common;
use crate::operate::output::count;

#[derive(clap::Args)]
pub(crate) struct BackupArgs {
    /// The file to write; one that exists is replaced once the new one is complete
    file: PathBuf,
    #[command(flatten)]
    common: Common,
}

/// How often the whole hub is gone through while held messages are being released.
const MAX_PASSES: u32 = 3;

const RELEASING: &str = "held messages were being released all the while, so the file may have some of them twice";

/// Writes every message to a file, and reads that back.
pub(in crate::operate) async fn backup(BackupArgs { file: path, common }: &BackupArgs) -> anyhow::Result<()> {
    let name = path.display();
    let draft = draft_beside(path).with_context(|| name.to_string())?;
    // Catching the signals lets the draft be deleted.
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let stopped = || Code::Failed.because(format!("the backup was interrupted, and {name} is as it was"));
    let copying = async {
        let (link, catalog) = Link::open(&common.place).await?;
        Copier::new(link, draft.as_file(), path)?.copy_all(catalog).await
    };
    tokio::select! {
        copied = copying => copied?,
        _ = interrupt.recv() => return Err(stopped()),
        _ = terminate.recv() => return Err(stopped()),
    }
    let CheckedFile { backup, counts } = CheckedFile::open(draft.path())?;
    let bytes = publish(draft, path).with_context(|| format!("cannot write {name}"))?;

    let messages: u64 = counts.iter().sum();
    let with_messages = backup.sources().iter().zip(counts).filter(|(_, messages)| *messages > 0);
    let destinations: Vec<_> =
        with_messages.map(|(source, messages)| json!({"id": source.id, "messages": messages})).collect();
    let result = json!({"messages": messages, "bytes": bytes, "destinations": destinations});
    common.output.print(&result, |_| format!("Saved {} to {name} ({}).", count(messages, "message"), HumanBytes(bytes)))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A file that only the user can read, and that is deleted unless it is published.
fn draft_beside(path: &Path) -> anyhow::Result<NamedTempFile> {
    let is_special = path == Path::new("-") || path.symlink_metadata().is_ok_and(|metadata| !metadata.is_file());
    if is_special {
        bail!("is not a regular file, and a backup is read back before it replaces one");
    }
    Ok(tempfile::Builder::new().prefix("waystation-backup-").suffix(".partial").tempfile_in(folder_of(path))?)
}

/// Gives the draft its name, so that it outlasts a power cut. Returns its size.
fn publish(draft: NamedTempFile, path: &Path) -> anyhow::Result<u64> {
    draft.as_file().sync_all()?;
    let file = draft.persist(path)?;
    File::open(folder_of(path))?.sync_all()?;
    Ok(file.metadata()?.len())
}

struct Copier<'a> {
    link: Link,
    writer: BackupWriter<BufWriter<&'a File>>,
    path: &'a Path,
    bar: ProgressBar,
    /// How far each id's queues have been read, in the hub's own terms.
    walks: HashMap<String, Value>,
}

impl<'a> Copier<'a> {
    fn new(link: Link, draft: &'a File, path: &'a Path) -> anyhow::Result<Self> {
        let writer = BackupWriter::new(BufWriter::new(draft))?;
        Ok(Self { link, writer, path, bar: progress("Saving")?, walks: HashMap::new() })
    }

    /// The held messages are read first, and the destinations are listed only then. So one that is released meanwhile
    /// is found in its queues. If it had been read as held too, the next pass takes that copy out.
    async fn copy_all(mut self, mut catalog: Catalog) -> anyhow::Result<()> {
        self.bar.set_length(catalog.messages);
        let mut held = 0;
        for pass in 1..=MAX_PASSES {
            let released_before = catalog.released;
            held += self.copy(Source { id: ENDPOINT.into(), namespace: String::new() }).await?;
            for source in self.link.catalog().await?.sources {
                self.copy(source).await?;
            }
            if held == 0 {
                break;
            }
            catalog = self.link.catalog().await?;
            if catalog.released == released_before {
                break;
            }
            if pass == MAX_PASSES {
                self.bar.suspend(|| eprintln!("warning: {RELEASING}"));
            }
        }
        self.writer.finish().with_context(|| format!("cannot write {}", self.path.display()))?;
        Ok(())
    }

    /// Adds what has not been read yet of one id's queues, and returns how many messages that was.
    async fn copy(&mut self, source: Source) -> anyhow::Result<u64> {
        let id = source.id.clone();
        let mut walk = self.walks.remove(&id).unwrap_or_default();
        let mut messages = 0;
        self.write(&Frame::Source(source))?;
        loop {
            let (step, frames) = self.step(&id, &walk).await.with_context(|| format!("cannot save {id:?}"))?;
            for frame in &frames {
                self.write(frame)?;
            }
            let found = frames.iter().filter(|frame| matches!(frame, Frame::Message(_))).count() as u64;
            messages += found;
            self.bar.inc(found);
            // More may have come since they were counted.
            self.bar.set_length(self.bar.length().unwrap_or_default().max(self.bar.position()));
            walk = step.walk;
            if step.finished {
                self.walks.insert(id, walk);
                return Ok(messages);
            }
        }
    }

    async fn step(&mut self, id: &str, walk: &Value) -> anyhow::Result<(BackupStep, Vec<Frame>)> {
        let answer = self.link.call(Route::Backup, &[id], &(), walk.to_string().as_bytes()).await?;
        let head = answer.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();
        let step = Client::read(head)?;
        Ok((step, Frame::read_all(&answer[head.len()..]).context("the hub's answer")?))
    }

    fn write(&mut self, frame: &Frame) -> anyhow::Result<()> {
        self.writer.write(frame).with_context(|| format!("cannot write {}", self.path.display()))
    }
}
