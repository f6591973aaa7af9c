//! The files that `-f` names, chosen as kubectl chooses them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

const MAX_FILE_BYTES: u64 = 16 << 20;
const ENDINGS: [&str; 3] = [".yaml", ".yml", ".json"];
const STANDARD_INPUT: &str = "-";

/// The content of each file.
pub(super) type Files = BTreeMap<PathBuf, Vec<u8>>;

/// A file or folder that cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct ReadError {
    path: PathBuf,
    cause: io::Error,
}

/// The values of `-f`.
#[derive(Clone, Default)]
pub(super) struct Paths {
    /// The files and folders, which are read again and again.
    followed: Vec<PathBuf>,
    /// The content of standard input and of pipes, which can be read only once.
    fixed: Files,
}

impl Paths {
    pub(super) fn open(given: &[PathBuf]) -> Result<Self, ReadError> {
        let mut paths = Self::default();
        for path in given {
            let is_pipe = path.metadata().is_ok_and(|metadata| !metadata.is_dir() && !metadata.is_file());
            if path != STANDARD_INPUT && !is_pipe {
                paths.followed.push(path.clone());
            } else if !paths.fixed.contains_key(path) {
                paths.fixed.insert(path.clone(), read_file(path)?);
            }
        }
        Ok(paths)
    }

    pub(super) fn given(&self) -> impl Iterator<Item = &PathBuf> {
        self.followed.iter().chain(self.fixed.keys())
    }

    pub(super) fn read(&self) -> Result<Files, ReadError> {
        let mut files = self.fixed.clone();
        for path in &self.followed {
            for file in files_in(path).map_err(|cause| ReadError { path: path.clone(), cause })? {
                let content = read_file(&file)?;
                files.insert(file, content);
            }
        }
        Ok(files)
    }
}

/// The manifests directly in a folder, or else the path itself.
fn files_in(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files = Vec::new();
    for entry in path.read_dir()? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_ascii_lowercase();
        // Editors and mounted ConfigMaps keep their own files under names that start with a dot.
        let is_manifest = !name.starts_with('.') && ENDINGS.iter().any(|ending| name.ends_with(ending));
        if is_manifest && !entry.path().is_dir() {
            files.push(entry.path());
        }
    }
    Ok(files)
}

fn read_file(path: &Path) -> Result<Vec<u8>, ReadError> {
    let read = || {
        let source: Box<dyn Read> =
            if path == STANDARD_INPUT { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        let mut content = Vec::new();
        if source.take(MAX_FILE_BYTES + 1).read_to_end(&mut content)? as u64 > MAX_FILE_BYTES {
            return Err(io::Error::other("is larger than 16Mi"));
        }
        Ok(content)
    };
    read().map_err(|cause| ReadError { path: path.into(), cause })
}
