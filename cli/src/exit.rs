//! How the process ends.

use std::process::ExitCode;

use waystation_api::CallError;
use waystation_crds::text::printable;

/// An error with an exit code of its own, and its message. Any other error exits with 1.
#[derive(Debug)]
struct Exit(Code, String);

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
    /// The code that an error ends the process with.
    pub(crate) fn of(error: &anyhow::Error) -> Self {
        match (error.downcast_ref(), error.downcast_ref()) {
            (Some(Exit(code, _)), _) => *code,
            (_, Some(CallError::Invalid(_))) => Self::Usage,
            (_, Some(CallError::NotFound(_))) => Self::NotFound,
            (_, Some(CallError::Unreachable(_))) => Self::Unreachable,
            _ => Self::Failed,
        }
    }

    /// An error that ends the process with this code.
    pub(crate) fn because(self, message: impl Into<String>) -> anyhow::Error {
        Exit(self, message.into()).into()
    }
}

impl std::fmt::Display for Exit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.1)
    }
}

impl std::error::Error for Exit {}

/// Whether the error says only that a reader such as `head` has seen all that it wants.
pub(crate) fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
}

/// Prints a command's error, if it has one, and returns the code to exit with.
pub(crate) fn report(outcome: anyhow::Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    if is_broken_pipe(&error) {
        return ExitCode::SUCCESS;
    }
    for line in format!("{error:#}").lines() {
        eprintln!("error: {}", printable(line));
    }
    ExitCode::from(Code::of(&error) as u8)
}
