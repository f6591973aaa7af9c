//! How the process ends.

use std::process::ExitCode;

use waystation_crds::text::printable;

/// An error with an exit code of its own. Any other exits with 1, and a usage error with 2.
#[derive(Debug)]
pub(crate) struct Failure(pub Code, pub String);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Code {
    Failed = 1,
    Usage = 2,
    NotFound = 3,
    Unreachable = 4,
    Partial = 5,
}

impl Code {
    pub(crate) fn because(self, message: impl Into<String>) -> anyhow::Error {
        Failure(self, message.into()).into()
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.1)
    }
}

impl std::error::Error for Failure {}

pub(crate) fn report(outcome: anyhow::Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    // A reader such as `head` has seen all that it wants.
    if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    format!("{error:#}").lines().for_each(|line| eprintln!("error: {}", printable(line)));
    ExitCode::from(error.downcast_ref::<Failure>().map_or(Code::Failed, |failure| failure.0) as u8)
}
