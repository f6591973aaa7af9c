//! The versions of NATS whose stores the repair has been tested on. A store does not say which version wrote it.

use std::process::Command;

use anyhow::Context;

/// The tested series. The chart's notes name it too.
const TESTED: &str = "2.15";

/// Fails unless NATS's version is a tested one. If none is given, the `nats-server` on `PATH` is asked.
pub(super) fn check(given: Option<&str>) -> anyhow::Result<()> {
    let version = given.map_or_else(installed, |version| Ok(version.into()))?;
    anyhow::ensure!(is_tested(&version), "the repair is tested only with NATS {TESTED}, and this is {version:?}");
    Ok(())
}

fn installed() -> anyhow::Result<String> {
    let output = Command::new("nats-server").arg("--version").output();
    let output = output.context("NATS's version is unknown: give --nats-version, or put nats-server on PATH")?;
    Ok(String::from_utf8_lossy(&output.stdout).trim_start_matches("nats-server:").trim().into())
}

/// The version may be an image's tag, such as `2.15.1-alpine`.
fn is_tested(version: &str) -> bool {
    let rest = version.trim_start_matches('v').strip_prefix(TESTED);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '-', '@']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_version_or_a_tag_of_the_tested_series_passes() {
        for version in ["2.15", "2.15.1", "v2.15.1", "2.15-alpine", "2.15.1@sha256:0f"] {
            assert!(is_tested(version), "{version}");
        }
        for version in ["", "latest", "2", "2.1", "2.14.3", "2.16.0", "2.150.0", "12.15.0"] {
            assert!(!is_tested(version), "{version}");
        }
    }
}
