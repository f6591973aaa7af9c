//! `make chaos`: a replicated hub under load and faults, judged by a ledger that is kept outside it.
//!
//! A seed gives the [`plan`] of faults, which the [`injector`] carries out while the [`load`] posts to the
//! [`destination`]s. The senders and the receivers write all they see into the [`ledger`]. Once the hub has had its
//! [`recovery`], its [`counters`] are checked and the ledger is audited, against its [`history`] too.

mod bodies;
mod counters;
mod destination;
mod faults;
mod history;
mod injector;
mod ledger;
mod load;
mod manifests;
mod plan;
mod recovery;
mod report;
mod senders;
mod stage;

use std::cell::Cell;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

use crate::injector::Injector;
use crate::load::Load;
use crate::plan::Fault;
use crate::report::Report;
use crate::stage::Stage;

/// Runs three NATS nodes, an API server, two operators, two ingests and three dispatchers under load and faults, and
/// checks that nothing was lost, changed, reordered or needlessly repeated. Exits with 1 if something was. The power cuts
/// need root, or sudo with no password.
#[derive(Parser)]
struct Arguments {
    /// Decides the faults, their order and their lengths, and the messages.
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many faults to inject.
    #[arg(long, default_value_t = 400)]
    faults: usize,
    /// The least number of messages to have accepted. They are spread over the time of the faults.
    #[arg(long, default_value_t = 2_000_000, value_parser = clap::value_parser!(u64).range(1..))]
    messages: u64,
    /// Milliseconds from the start of one fault to the start of the next.
    #[arg(long, default_value_t = 2400, value_parser = clap::value_parser!(u64).range(1..))]
    gap: u64,
    /// Only faults whose description has one of these words, such as `dispatcher`, `freeze` or `power`.
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
    /// NATS does not sync before it answers, so a power cut of every node should break the checks.
    #[arg(long)]
    no_sync: bool,
    /// Keeps the logs of the processes even if every check passes.
    #[arg(long)]
    keep_logs: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<ExitCode> {
    let arguments = Arguments::parse();
    let gap = Duration::from_millis(arguments.gap);
    let plan = plan::draw(arguments.seed, arguments.faults, gap, &arguments.only)?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;

    let mut stage = Stage::set(arguments.seed, !arguments.no_sync).await;
    // After a signal too, dropping the stage kills every process, frozen ones included, and removes their data.
    let report = tokio::select! {
        report = run(&mut stage, plan, &arguments) => Some(report),
        _ = interrupt.recv() => None,
        _ = terminate.recv() => None,
    };
    let passed = report.inspect(|report| print!("{report}")).is_some_and(|report| report.passed());
    if arguments.keep_logs || !passed {
        println!("\nThe logs are in {}.", stage.save_logs()?.display());
    }
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn run(stage: &mut Stage, plan: Vec<Fault>, arguments: &Arguments) -> Report {
    let Arguments { seed, faults, messages, gap, .. } = *arguments;
    let rate = messages as f64 * 1000.0 / (gap as f64 * faults.max(1) as f64);
    let load = Load::new(stage, seed);
    stage.note(format_args!("seed {seed}: {faults} faults, and {messages} messages at {rate:.0} a second"));

    let injecting = Cell::new(true);
    let inject = async {
        let injected = Injector::new(stage, &load).run(plan).await;
        injecting.set(false);
        injected
    };
    let (injected, loaded) = tokio::join!(inject, load.run(rate, messages, &injecting));

    let mut recovery_problems = injected.problems;
    recovery_problems.extend(loaded.err());
    stage.note("the faults and the load are over");
    let recovery = recovery::wait(stage).await;
    let metric_problems = match &recovery {
        Ok(_) => counters::check(stage, &load).await,
        Err(_) => vec!["not checked, since the hub did not recover".to_owned()],
    };
    recovery_problems.extend(recovery.clone().err());
    recovery_problems.extend(recovery::replay_dead_letters(stage).await.err());
    recovery_problems.extend(recovery::panics(stage));

    let history = history::check(stage).await;
    stage.ledger.lock().counted_as_purged(faults::logged_as_purged(stage));
    let took = stage.clock();
    Report {
        seed,
        took,
        faults: injected.counts,
        answers: load.answers(),
        audit: stage.ledger.lock().audit(),
        history,
        recovered_in: recovery.ok(),
        metric_problems,
        recovery_problems,
    }
}
