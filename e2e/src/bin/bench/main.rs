//! `make bench`: the hub's speed and size, beside nginx and the previous release in the same run, as Markdown.
//!
//! Each measurement has a new [`rig`]: separate processes on a file-backed NATS. [`wrk`] sends and [`nginx`] receives.
//! Figures go to stderr as they come, and the [`table`] to stdout at the end.

mod arguments;
mod backlog;
mod bulk;
mod comparison;
mod dead_letters;
mod disk;
mod elastic;
mod figure;
mod history;
mod latency;
mod loads;
mod many;
mod nginx;
mod orders;
mod rate;
mod readiness;
mod results;
mod retries;
mod rig;
mod statistics;
mod storage_rows;
mod table;
mod throttled;
mod throughput;
mod wrk;

use std::process::ExitCode;

use anyhow::Context;
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

use crate::arguments::{Arguments, Row};
use crate::loads::LOADS;
use crate::results::Results;

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<ExitCode> {
    let mut arguments = Arguments::parse();
    if arguments.wants(&[Row::Disk]) || LOADS.iter().any(|load| arguments.wants(&[load.row])) {
        let path = &arguments.previous_release;
        let missing = || format!("cannot find {}: run `scripts/released.sh --release`", path.display());
        arguments.previous_release = path.canonicalize().with_context(missing)?;
    }
    let mut terminate = signal(SignalKind::terminate())?;
    let mut results = Results::default();
    // A signal drops the measurement, which stops its processes and removes their data.
    let finished = tokio::select! {
        () = results.measure(&arguments) => true,
        _ = tokio::signal::ctrl_c() => false,
        _ = terminate.recv() => false,
    };
    print!("{}", table::render(&arguments, &results));
    Ok(if finished && results.failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
