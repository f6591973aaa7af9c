//! Finds the nats-server program, and checks that it is recent enough.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, bail};
use tokio::process::Command;
use tokio::time::timeout;

/// The oldest major and minor version that the hub works with.
const OLDEST: (u32, u32) = (2, 15);
const OTHER_WAYS: &str = "name it with --nats-server, or use a running one with --nats-url";
const VERSION_TIMEOUT: Duration = Duration::from_secs(30);

/// Returns the program to start: the given one, or else the one on `PATH` or beside this program.
pub(super) async fn choose(given: Option<&Path>) -> anyhow::Result<PathBuf> {
    let (major, minor) = OLDEST;
    let missing = || {
        format!(
            "cannot find nats-server ({major}.{minor} or later). Install it from https://nats.io/download or with \
             `brew install nats-server`, {OTHER_WAYS}"
        )
    };
    let program = match given {
        // The server starts in its data folder, where a relative path would mean something else.
        Some(path) if path.exists() => std::path::absolute(path)?,
        Some(name) => name.to_owned(),
        None => std::path::absolute(find().with_context(missing)?)?,
    };

    let asked = Command::new(&program).arg("--version").stdin(Stdio::null()).kill_on_drop(true).output();
    let answer = timeout(VERSION_TIMEOUT, asked).await;
    let answer = answer.with_context(|| format!("`{} --version` did not end", program.display()))?;
    let answer = answer.with_context(|| format!("cannot start {}", program.display())).with_context(missing)?;
    // A program that names no version, such as a wrapper script, gets its chance to start.
    if let Some(version) = version_in(&String::from_utf8_lossy(&answer.stdout))
        && version < OLDEST
    {
        let (its_major, its_minor) = version;
        let path = program.display();
        bail!(
            "{path} is nats-server {its_major}.{its_minor}, and {major}.{minor} or later is needed. \
             Install a newer one from https://nats.io/download, {OTHER_WAYS}"
        );
    }
    Ok(program)
}

fn find() -> Option<PathBuf> {
    let beside = std::env::current_exe().ok().and_then(|program| Some(program.parent()?.to_owned()));
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).chain(beside).map(|folder| folder.join("nats-server")).find(|file| file.is_file())
}

/// The major and minor version in a line such as `nats-server: v2.9.10`.
fn version_in(text: &str) -> Option<(u32, u32)> {
    let (_, version) = text.split_once("nats-server: v")?;
    let mut numbers = version.split('.');
    let major = numbers.next()?.parse().ok()?;
    let minor = numbers.next()?.parse().ok()?;
    Some((major, minor))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_as_numbers() {
        assert!(version_in("nats-server: v2.9.25\n").unwrap() < OLDEST);
        assert_eq!(version_in("nats-server: v2.15.0-beta.3\n"), Some(OLDEST));
        assert!(version_in("nats-server: v3.0.0\n").unwrap() > OLDEST);
        assert_eq!(version_in("usage: something else"), None);
    }
}
