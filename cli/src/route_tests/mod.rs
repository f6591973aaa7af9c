//! `test`: runs the `RouteTest`s among manifests, with the code that `explain` uses.

mod case;
mod compare;
mod junit;

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use waystation_crds::Invalid;
use waystation_crds::text::printable;
use waystation_manifests::{Content, Manifest, line_of};
use waystation_operator::files::{Checked, Manifests};

use self::case::Case;
use self::junit::Verdict;
use crate::offline::checked;
use crate::{explain, flags};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    files: flags::Files,
    /// Write the results to this file too, as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

/// Runs every case, and fails if any does, if any is written wrongly, or if there is none.
pub(crate) fn test(args: &Args) -> anyhow::Result<()> {
    let manifests = Manifests::read(&args.files.file)?;
    let checked = checked(&manifests)?;
    let mut verdicts = Vec::new();
    for (path, content, manifest) in manifests.tests() {
        verdicts.extend(run(&Test { path, content, manifest }, &checked)?);
    }
    if let Some(file) = &args.junit {
        std::fs::write(file, junit::report(&verdicts)?).with_context(|| file.display().to_string())?;
    }
    ensure!(!verdicts.is_empty(), "there is no RouteTest in these files; a subfolder needs its own -f");

    let mut text = String::new();
    for Verdict { test, case, faults, .. } in &verdicts {
        text += &format!("{} {test}: {}\n", if faults.is_empty() { "ok  " } else { "FAIL" }, printable(case));
        text.extend(faults.iter().map(|fault| format!("     {}\n", printable(fault))));
    }
    let failed = verdicts.iter().filter(|verdict| !verdict.faults.is_empty()).count();
    let printed = writeln!(stdout(), "{text}\n{} passed, {failed} failed", verdicts.len() - failed);
    // A reader that has left, such as `head`, must not turn a failure into a success.
    if failed > 0 {
        bail!("{failed} of {} cases failed", verdicts.len());
    }
    Ok(printed?)
}

/// A `RouteTest` in its file.
struct Test<'a> {
    path: &'a Path,
    content: &'a [u8],
    manifest: &'a Manifest,
}

impl Test<'_> {
    /// A fault with its file and line.
    fn locate(&self, invalid: &Invalid) -> String {
        let line = line_of(self.content, self.manifest.document, &invalid.field);
        format!("{}{}: {invalid}", self.path.display(), line.map(|line| format!(":{line}")).unwrap_or_default())
    }

    fn verdict(&self, case: &str, faults: &[Invalid], is_invalid: bool) -> Verdict {
        let faults = faults.iter().map(|fault| self.locate(fault)).collect();
        Verdict { test: self.manifest.name.clone(), case: case.into(), faults, is_invalid }
    }
}

fn run(test: &Test<'_>, checked: &Checked) -> anyhow::Result<Vec<Verdict>> {
    let cases = match &test.manifest.content {
        Content::RouteTest(Ok(spec)) if !spec.cases.is_empty() => &spec.cases,
        Content::RouteTest(Err(invalid)) => return Ok(vec![test.verdict("spec", std::slice::from_ref(invalid), true)]),
        _ => return Ok(vec![test.verdict("spec", &[Invalid::new("spec.cases", "must not be empty")], true)]),
    };
    let mut verdicts = Vec::new();
    for (position, spec) in cases.iter().enumerate() {
        let in_case = |Invalid { field, cause }| Invalid::new(format!("spec.cases[{position}].{field}"), cause);
        verdicts.push(match Case::prepare(spec, checked, test.path.parent().unwrap_or(Path::new(""))) {
            Err(invalid) => test.verdict(&spec.name, &[in_case(invalid)], true),
            Ok(case) => {
                let explanation = explain::ask(checked, &case.request, &case.sender)?;
                let faults = compare::differences(&case, &explanation).into_iter().map(in_case);
                test.verdict(&spec.name, &Vec::from_iter(faults), false)
            }
        });
    }
    Ok(verdicts)
}
