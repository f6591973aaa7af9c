//! Commands that run to their end.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::Value;
use tokio::io::AsyncWriteExt;

/// A command that takes longer than this fails the test.
const LIMIT: Duration = Duration::from_secs(300);

/// What a finished command printed, and how it ended.
#[derive(Debug)]
pub struct Output {
    /// The command line, for error messages.
    pub command: String,
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Output {
    /// Whether it exited with 0.
    pub fn succeeded(&self) -> bool {
        self.code == Some(0)
    }

    /// Asserts that it exited with 0.
    #[track_caller]
    pub fn success(self) -> Self {
        assert!(self.succeeded(), "`{}` exited with {:?}:\n{}", self.command, self.code, self.text());
        self
    }

    /// Asserts that it exited with an error, and did not crash.
    #[track_caller]
    pub fn failure(self) -> Self {
        let refused = self.code.is_some_and(|code| code != 0 && code != 101);
        assert!(refused, "`{}` exited with {:?}:\n{}", self.command, self.code, self.text());
        self
    }

    /// Standard output, followed by standard error.
    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    /// Parses its standard output, which must be JSON.
    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("`{}` printed no JSON ({error}):\n{}", self.command, self.text()),
        }
    }
}

/// Runs the `waystation` binary.
pub async fn cli(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Output {
    let mut command = waystation_command(&crate::waystation());
    command.args(args);
    output(command).await
}

/// A command for this `waystation` binary, shielded from any settings in the developer's own environment.
pub(crate) fn waystation_command(binary: &Path) -> Command {
    let mut command = Command::new(binary);
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("WAYSTATION_")) {
        command.env_remove(name);
    }
    command.env("KUBECONFIG", "/dev/null");
    command
}

/// Runs a command to its end, with nothing on its standard input.
pub async fn output(command: Command) -> Output {
    output_with_input(command, b"").await
}

/// Runs a command to its end, with these bytes on its standard input.
pub async fn output_with_input(command: Command, input: &[u8]) -> Output {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let line = words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ");
    let mut command = tokio::process::Command::from(command);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().unwrap_or_else(|error| panic!("cannot start `{line}`: {error}"));
    let mut stdin = child.stdin.take().expect("a pipe");
    // A command is free not to read its input.
    let feed = async move { drop(stdin.write_all(input).await) };
    let ((), ended) = tokio::join!(feed, tokio::time::timeout(LIMIT, child.wait_with_output()));
    let ended = ended.unwrap_or_else(|_| panic!("`{line}` did not end")).expect("a command's output");
    Output {
        command: line,
        code: ended.status.code(),
        stdout: String::from_utf8_lossy(&ended.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&ended.stderr).into_owned(),
    }
}

/// A command that runs as root. Any other user needs `sudo` with no password.
///
/// The name of a test that gets here must end in `_needs_root`, which is how `scripts/test.sh` knows it.
pub fn as_root(program: &str) -> Command {
    if fs::metadata("/proc/self").is_ok_and(|this| this.uid() == 0) {
        return Command::new(program);
    }
    let has_sudo =
        Command::new("sudo").args(["--non-interactive", "true"]).output().is_ok_and(|ran| ran.status.success());
    assert!(has_sudo, "this needs root, or sudo with no password");
    let mut command = Command::new("sudo");
    command.args(["--non-interactive", program]);
    command
}
