//! The commands.

use std::io::Write;
use std::path::PathBuf;

use clap::{CommandFactory, FromArgMatches, Parser};
use waystation_operator::kubernetes;

use crate::{explain, flags, http_client, nats_store, offline, operate, route_tests, run, services};

const EXIT_CODES: &str =
    "Exit codes: 0 done, 1 failed, 2 usage, 3 not found, 4 hub unreachable, 5 partly done or degraded";

/// A store-and-forward HTTP dispatch hub
#[derive(Parser)]
#[command(name = "waystation", version, after_help = EXIT_CODES)]
pub(crate) enum Command {
    /// Run the whole hub in one process, with no Kubernetes
    #[command(after_help = "Example:\n  waystation run -f examples/")]
    Run(run::Args),
    /// Run the operator, which turns resources into queues and config
    Operator(services::OperatorArgs),
    /// Run an ingest pod, which accepts and stores messages
    Ingest(services::IngestArgs),
    /// Run a dispatcher pod, which delivers them
    Dispatcher(services::DispatcherArgs),
    /// Validate manifests offline
    #[command(after_help = "Example:\n  waystation check -f manifests/")]
    Check(flags::Files),
    /// Say which destinations would get a message, and by which rule
    #[command(after_help = "Example:\n  waystation explain -f manifests/ -H 'X-RI-CID: acme' --body order.json")]
    Explain(explain::ExplainArgs),
    /// Run the RouteTests among manifests, offline
    #[command(
        after_help = "Example:\n  waystation test -f examples/ -f examples/tests/invoices.yaml --junit report.xml"
    )]
    Test(route_tests::Args),
    /// Print the manifests for a Data Hub Dispatch.config
    #[command(after_help = "Example:\n  waystation import Dispatch.config | kubectl apply -f -")]
    Import {
        /// The config file, or - for standard input
        file: PathBuf,
    },
    /// Print the CustomResourceDefinitions
    #[command(after_help = "Example:\n  waystation crds | kubectl apply -f -")]
    Crds(offline::CrdsArgs),
    /// Print the OpenAPI description of ingest or of the admin API
    #[command(after_help = "Example:\n  waystation openapi admin > admin.json")]
    Openapi {
        /// Which API
        api: offline::Api,
    },
    #[command(flatten)]
    Operate(operate::Command),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(waystation completions bash)")]
    Completions { shell: clap_complete::Shell },
    /// Remove the hub's finalizers and keep its messages; the chart runs this before it is uninstalled
    Release {
        #[command(flatten)]
        cluster: flags::Cluster,
        /// The operator's Deployment, which is scaled to 0 first
        #[arg(long, value_name = "NAME")]
        deployment: Option<String>,
    },
    /// Repair what a power cut did to a stopped NATS cluster node's store; the chart runs this before each start
    MendNatsStore(nats_store::Args),
    /// Create a Secret with a random password, unless it exists; the chart runs this for NATS
    #[command(hide = true)]
    InitSecret {
        #[command(flatten)]
        cluster: flags::Cluster,
        name: String,
    },
    /// Exit with 0 if an http URL answers 2xx; the chart's test runs this
    #[command(hide = true)]
    Healthcheck { url: String },
}

/// Linked as `kubectl-waystation`, the help reads as that of a kubectl plugin.
pub(crate) fn parse() -> Command {
    let program = std::env::args_os().next().map(PathBuf::from).unwrap_or_default();
    let mut command = Command::command();
    if program.file_name().is_some_and(|name| name == "kubectl-waystation") {
        command = command.bin_name("kubectl waystation");
    }
    // clap's own usage line would put the required choice before the id.
    let name = command.get_bin_name().unwrap_or("waystation");
    let usage = format!("{name} replay [OPTIONS] <ID> <MESSAGE...|--all|--status <CODE>|--since <WHEN>>");
    let command = command.mut_subcommand("replay", |replay| replay.override_usage(usage));
    Command::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit())
}

impl Command {
    pub(crate) fn execute(self) -> anyhow::Result<()> {
        match self {
            Self::Run(args) => block_on(run::run(args)),
            Self::Operator(args) => block_on(services::operator(args)),
            Self::Ingest(args) => block_on(services::ingest(args)),
            Self::Dispatcher(args) => block_on(services::dispatcher(args)),
            Self::Check(files) => offline::check(&files),
            Self::Explain(args) => explain::explain(&args),
            Self::Import { file } => offline::import(&file),
            Self::Crds(args) => offline::crds(&args),
            Self::Test(args) => route_tests::test(&args),
            Self::Openapi { api } => offline::openapi(api),
            Self::Operate(command) => block_on(command.execute()),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "waystation", &mut script);
                Ok(std::io::stdout().write_all(&script)?)
            }
            Self::Release { cluster, deployment } => {
                block_on(async { Ok(kubernetes::release(&cluster.scope().await?, deployment.as_deref()).await?) })
            }
            Self::MendNatsStore(args) => nats_store::repair(&args),
            Self::InitSecret { cluster, name } => {
                block_on(async { Ok(kubernetes::create_password(&cluster.scope().await?, &name).await?) })
            }
            Self::Healthcheck { url } => block_on(http_client::healthcheck(&url)),
        }
    }
}

/// One thread for each service: a second costs far more CPU than it adds rate, and pods scale by replicas.
pub(crate) fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A name lookup that hangs must not keep the process.
    runtime.shutdown_background();
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_commands_are_consistent_and_every_service_flag_has_a_variable() {
        let command = Command::command();
        for service in ["run", "operator", "ingest", "dispatcher"] {
            for flag in command.find_subcommand(service).unwrap().get_arguments() {
                let expected = format!("WAYSTATION_{}", flag.get_long().unwrap().to_uppercase().replace('-', "_"));
                assert_eq!(flag.get_env().and_then(|name| name.to_str()), Some(&*expected));
            }
        }
        command.debug_assert();
    }
}
