//! The commands that need no hub.

use std::io::{Read, Write, stdout};
use std::path::Path;

use anyhow::{Context, bail};
use waystation_crds::resource;
use waystation_crds::text::printable;
use waystation_manifests::{data_hub, to_yaml};
use waystation_operator::files::{Checked, Manifests};

const MAX_INPUT_BYTES: u64 = 64 << 20;

/// The content of a file, or of standard input for `-`.
pub(crate) fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = match path.to_str() {
        Some("-") => std::io::stdin().take(MAX_INPUT_BYTES + 1).read_to_end(&mut bytes),
        _ => std::fs::File::open(path).and_then(|file| file.take(MAX_INPUT_BYTES + 1).read_to_end(&mut bytes)),
    };
    if read.with_context(|| path.display().to_string())? as u64 > MAX_INPUT_BYTES {
        bail!("{}: is larger than 64Mi", path.display());
    }
    Ok(bytes)
}

/// Fails unless all of the manifests could be put in force.
pub(crate) fn checked(manifests: &Manifests) -> anyhow::Result<Checked> {
    let checked = manifests.check();
    match &[&checked.errors[..], &checked.flaws, &checked.duplicates].concat()[..] {
        [] => Ok(checked),
        errors => bail!(errors.iter().map(|error| printable(error)).collect::<Vec<_>>().join("\n")),
    }
}

pub(crate) fn check(files: &crate::flags::Files) -> anyhow::Result<()> {
    let checked = checked(&Manifests::read(&files.file)?)?;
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
    Ok(write!(stdout(), "{}{}", to_yaml(&[imported.settings])?, to_yaml(&imported.destinations)?)?)
}

#[derive(clap::Args)]
#[group(multiple = false)]
pub(crate) struct CrdsArgs {
    /// Print a reference of every field instead, in Markdown
    #[arg(long)]
    reference: bool,
    /// Print a JSON Schema instead, with which an editor completes and checks manifests
    #[arg(long)]
    json_schema: bool,
}

pub(crate) fn crds(args: &CrdsArgs) -> anyhow::Result<()> {
    let text = match args {
        CrdsArgs { reference: true, .. } => resource::reference(),
        CrdsArgs { json_schema: true, .. } => format!("{:#}\n", resource::json_schema()),
        _ => to_yaml(&resource::all_definitions())?,
    };
    Ok(stdout().write_all(text.as_bytes())?)
}

/// One of the hub's two HTTP APIs.
#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Api {
    Admin,
    Ingest,
}

pub(crate) fn openapi(api: Api) -> anyhow::Result<()> {
    let description = match api {
        Api::Admin => waystation_api::openapi::admin(),
        Api::Ingest => waystation_api::openapi::ingest(),
    };
    Ok(writeln!(stdout(), "{description:#}")?)
}
