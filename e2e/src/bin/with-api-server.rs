//! Runs a command, such as `cargo nextest run`, beside one API server that all of its tests share.
//!
//! Each test would otherwise start a server of its own, which takes several seconds of CPU.

use std::process::{Command, ExitCode};

use anyhow::Context;
use waystation_e2e::Kubernetes;

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    let mut command = Command::new(arguments.next().context("usage: with-api-server COMMAND [ARGUMENT]...")?);
    command.args(arguments);

    let kubernetes = Kubernetes::shared().await;
    kubernetes.share_with(&mut command);
    let status = command.status().with_context(|| format!("cannot run {}", command.get_program().display()))?;
    Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
