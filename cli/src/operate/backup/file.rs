//! Checking a backup's file, and counting its messages.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use anyhow::{Context, bail};
use indicatif::{ProgressBar, ProgressBarIter, ProgressFinish, ProgressStyle};
use waystation_message::backup::Backup;

use crate::operate::actions::progress;

/// A backup that has been checked, and how many messages each of its sources has.
pub(super) struct CheckedFile {
    pub backup: Backup<BufReader<ProgressBarIter<File>>>,
    pub counts: Vec<u64>,
}

impl CheckedFile {
    pub(super) fn open(path: &Path) -> anyhow::Result<Self> {
        Self::read(path).with_context(|| path.display().to_string())
    }

    fn read(path: &Path) -> anyhow::Result<Self> {
        let metadata = path.metadata()?;
        if !metadata.is_file() {
            bail!("is not a regular file, and a backup is read more than once");
        }
        let style = ProgressStyle::with_template("{spinner} Checking {wide_bar} {bytes}/{total_bytes} {elapsed}")?;
        let checking = ProgressBar::new(metadata.len()).with_style(style).with_finish(ProgressFinish::AndClear);
        let opened = Backup::open(BufReader::new(checking.wrap_read(File::open(path)?)));
        checking.finish_and_clear();
        let mut backup = opened?;

        let counting = progress("Counting")?;
        counting.set_length(backup.sources().len() as u64);
        let mut counts = vec![0; backup.sources().len()];
        for (source, count) in counts.iter_mut().enumerate() {
            for message in backup.messages(source) {
                message?;
                *count += 1;
            }
            counting.inc(1);
        }
        Ok(Self { backup, counts })
    }
}
