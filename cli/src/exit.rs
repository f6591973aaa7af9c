//! How the process ends.

use std::process::ExitCode;

use waystation_crds::text::printable;

/// An error with an exit code of its own, and its message. Any other error exits with 1.
#[derive(Debug)]
pub(crate) struct Failure(pub Code, pub String);

/// The exit codes of a command that did not succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Code {
    /// No other code fits.
    Failed = 1,
    /// The arguments are wrong.
    Usage = 2,
    /// There is no such destination or message.
    NotFound = 3,
    /// The hub cannot be reached, or cannot reach NATS.
    Unreachable = 4,
    /// Only a part of the work was done.
    Partial = 5,
}

impl Code {
    /// An error that ends the process with this code.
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

/// Prints a command's error, if it has one, and returns the code to exit with.
pub(crate) fn report(outcome: anyhow::Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    // A reader such as `head` has seen all that it wants.
    if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    for line in format!("{error:#}").lines() {
        eprintln!("error: {}", printable(line));
    }
    let code = error.downcast_ref::<Failure>().map_or(Code::Failed, |Failure(code, _)| *code);
    ExitCode::from(code as u8)
}
