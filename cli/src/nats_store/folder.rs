//! Listing a folder.

use std::path::{Path, PathBuf};

use anyhow::Context;

/// What a folder holds. Anything that is no folder holds nothing.
pub(super) fn entries(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    if !folder.is_dir() {
        return Ok(Vec::new());
    }
    let paths = std::fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    paths.with_context(|| format!("cannot list {}", folder.display()))
}
