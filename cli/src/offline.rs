//! The commands that need no hub.

use std::io::{Read, Write, stdout};
use std::path::Path;

use anyhow::{Context, bail};
use waystation_crds::text::printable;
use waystation_crds::{data_hub, resource};
use waystation_operator::files::{Checked, Manifests};

const LARGEST_INPUT: u64 = 64 << 20;

/// The content of a file, or of standard input for `-`.
pub(crate) fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = match path.to_str() {
        Some("-") => std::io::stdin().take(LARGEST_INPUT + 1).read_to_end(&mut bytes),
        _ => std::fs::File::open(path).and_then(|file| file.take(LARGEST_INPUT + 1).read_to_end(&mut bytes)),
    };
    if read.with_context(|| path.display().to_string())? as u64 > LARGEST_INPUT {
        bail!("{}: is larger than 64Mi", path.display());
    }
    Ok(bytes)
}

/// Reads manifests, and fails unless all of them could be put in force.
pub(crate) fn checked(files: &crate::flags::Files) -> anyhow::Result<Checked> {
    let checked = Manifests::read(&files.file)?.check();
    match &[&checked.errors[..], &checked.flaws, &checked.duplicates].concat()[..] {
        [] => Ok(checked),
        errors => bail!(errors.iter().map(|error| printable(error)).collect::<Vec<_>>().join("\n")),
    }
}

pub(crate) fn check(files: &crate::flags::Files) -> anyhow::Result<()> {
    let checked = checked(files)?;
    for warning in &checked.warnings {
        eprintln!("warning: {}", printable(warning));
    }
    let plural = if checked.destinations.len() == 1 { "" } else { "s" };
    Ok(writeln!(stdout(), "valid: {} destination{plural}", checked.destinations.len())?)
}

pub(crate) fn import(path: &Path) -> anyhow::Result<()> {
    let imported = data_hub::import(&read(path)?).map_err(|problems| {
        let lines: Vec<_> =
            problems.iter().map(|problem| format!("{}: {}", path.display(), printable(&problem.to_string()))).collect();
        anyhow::Error::msg(lines.join("\n"))
    })?;
    Ok(write!(stdout(), "{}{}", resource::to_yaml(&[imported.settings])?, resource::to_yaml(&imported.destinations)?)?)
}

pub(crate) fn crds(reference: bool) -> anyhow::Result<()> {
    let text = if reference { resource::reference() } else { resource::to_yaml(&resource::definitions())? };
    Ok(stdout().write_all(text.as_bytes())?)
}
