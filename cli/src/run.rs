//! The whole hub in one process.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::bail;
use clap::builder::BoolishValueParser;
use tokio::net::TcpListener;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};
use waystation_admin as admin;
use waystation_cluster::{ClusterState, Member};
use waystation_jetstream::{Error, Nats};
use waystation_message::Role;
use waystation_operator::Hub;
use waystation_operator::files::{self, Leftovers, Manifests, Removed};

use crate::flags;
use crate::health::{self, Health};
use crate::nats_server::NatsServer;
use crate::operate::OwnConsole;
use crate::services::{self, INGEST_PORT, METRICS_PORT, listen};

const POLL_INTERVAL: Duration = Duration::from_millis(20);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
#[command(mut_args = grouped)]
pub(crate) struct Args {
    /// A manifest, a folder of them, or - for standard input; may be repeated, and changes are followed
    #[arg(long, short, env = "WAYSTATION_FILE", value_name = "PATH", required = true)]
    file: Vec<PathBuf>,
    /// Where messages and keys are kept
    #[arg(long, env = "WAYSTATION_DATA_DIR", value_name = "FOLDER", default_value = ".waystation")]
    data_dir: PathBuf,
    /// The nats-server to start [default: the one on PATH, or beside this program]
    #[arg(long, env = "WAYSTATION_NATS_SERVER", value_name = "FILE")]
    nats_server: Option<PathBuf>,
    /// Answer before a message is on disk, which is faster; a power cut can then lose the last two minutes
    #[arg(long, env = "WAYSTATION_NO_SYNC", value_parser = BoolishValueParser::new(), conflicts_with = "nats_url")]
    no_sync: bool,
    /// Delete the messages of destinations that are no longer in the manifests
    #[arg(long, env = "WAYSTATION_PURGE_REMOVED", value_parser = BoolishValueParser::new())]
    purge_removed: bool,
    #[command(flatten)]
    console: OwnConsole,
    #[command(flatten, next_help_heading = "Accepting")]
    ingest: flags::Ingest,
    #[command(flatten, next_help_heading = "Delivery")]
    dispatcher: flags::Dispatcher,
    #[command(flatten, next_help_heading = "Operating")]
    operator: flags::Operator,
    #[command(flatten)]
    common: flags::Common,
}

/// Puts a flag under its heading in the help. The three that a newcomer needs have none, and so come first.
fn grouped(flag: clap::Arg) -> clap::Arg {
    let heading = match flag.get_long().unwrap_or_default() {
        "file" | "data-dir" | "listen" => return flag.help_heading(None),
        "no-sync" | "replicas" | "stream-prefix" => "NATS",
        name if name.starts_with("nats-") => "NATS",
        name if name.starts_with("console-") => "Console",
        "metrics-listen" | "log-level" | "log-format" | "pod-name" => "Logs and metrics",
        _ if flag.get_help_heading().is_some() => return flag,
        _ => "Operating",
    };
    flag.help_heading(heading)
}

pub(crate) async fn run(mut args: Args) -> anyhow::Result<()> {
    let stop = services::begin(&args.common)?;
    let _traces = waystation_telemetry::traces::start("waystation", args.common.pod_name());
    let manifests = services::read_manifests(&args.file)?;
    args.common.key_dir.get_or_insert_with(|| args.data_dir.join("keys"));
    // The mark's name depends on `--nats-url`, so it is chosen before that is set to the hub's own server.
    let options = args.operator.file_options(&args.common);
    if args.common.nats_url.is_some() {
        return serve(&args, manifests, options, Server::External, stop).await;
    }
    let mut server = NatsServer::start(args.nats_server.as_deref(), &args.data_dir, !args.no_sync).await?;
    args.common.nats_url = Some(server.url().into());
    args.operator.storage_pool.get_or_insert(server.storage());
    args.operator.server_storage.get_or_insert(server.storage());
    let outcome = tokio::select! {
        outcome = serve(&args, manifests, options, Server::Own, stop) => outcome,
        error = server.keep_running() => Err(error),
    };
    server.stop().await;
    outcome
}

/// Whose nats-server the hub uses.
#[derive(Clone, Copy, PartialEq)]
enum Server {
    /// This process has started it, so no other pod uses it.
    Own,
    External,
}

/// The three services of one process.
struct Parts {
    hub: Arc<Hub>,
    /// Ingest and the dispatcher, once they have started.
    members: OnceLock<[Arc<Member>; 2]>,
    stop: CancellationToken,
}

impl Health for Parts {
    fn is_alive(&self) -> bool {
        self.hub.is_alive() && self.members.get().into_iter().flatten().all(|member| member.is_alive())
    }

    fn is_ready(&self) -> bool {
        let members_are_ready =
            self.members.get().is_some_and(|members| members.iter().all(|member| member.is_ready()));
        self.hub.is_ready() && members_are_ready && !self.stop.is_cancelled()
    }
}

async fn serve(
    args: &Args,
    manifests: Manifests,
    options: files::Options,
    server: Server,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let common = &args.common;
    let dispatching = args.dispatcher.options()?;
    let on_loopback = |given: Option<SocketAddr>, port| given.unwrap_or((Ipv4Addr::LOCALHOST, port).into());
    let intake = listen("--listen", on_loopback(args.ingest.listen, INGEST_PORT))?;
    let metrics = listen("--metrics-listen", on_loopback(common.metrics_listen, METRICS_PORT))?;
    let commands = listen("--admin-listen", args.operator.admin_listen)?;
    let _console = args.console.serve(commands.local_addr()?, &args.data_dir)?;
    let keys = services::keys_in(&common.key_dir())?;
    let nats = common.connect("operator").await?;
    let hub = Hub::new(nats.clone(), args.operator.replicas, args.operator.disk(), admin::finish_action);
    hub.fetch_documents_with(args.dispatcher.proxy.fetch_document()?);
    let parts = Arc::new(Parts { hub: hub.clone(), members: OnceLock::new(), stop: stop.clone() });
    let _health = health::serve(metrics, parts.clone());
    let _admin =
        AbortOnDropHandle::new(tokio::spawn(admin::serve(commands, hub.clone(), admin::Callers::OwnerAndRoot)));

    let removed = if args.purge_removed { Removed::Purge } else { Removed::Keep };
    let Some(leftovers) = stop.run_until_cancelled(find_leftovers(&hub, &manifests, removed)).await else {
        return Ok(());
    };
    refuse_to_start_over(&leftovers)?;
    if server == Server::Own {
        revoke_old_leases(&nats).await?;
    }
    let operator = async {
        stop.run_until_cancelled(manifests.operate(hub.clone(), keys, options)).await;
        Ok(())
    };
    tokio::try_join!(operator, run_pods(args, &parts, intake, dispatching))?;
    Ok(())
}

async fn run_pods(
    args: &Args,
    parts: &Parts,
    intake: TcpListener,
    dispatching: waystation_dispatcher::Options,
) -> anyhow::Result<()> {
    let stop = &parts.stop;
    let address = intake.local_addr()?;
    // They start after the operator's first pass, so that they never act on the last run's config.
    while !parts.hub.is_ready() && !stop.is_cancelled() {
        sleep(POLL_INTERVAL).await;
    }
    let ingest = services::join(&args.common, Role::Ingest).await?;
    let dispatcher = services::join(&args.common, Role::Dispatcher).await?;
    parts.members.get_or_init(|| [ingest.clone(), dispatcher.clone()]);
    let accepting = async {
        // Early senders wait in the listener's backlog, where a moment ago they would have been refused.
        while !parts.is_ready() && !stop.is_cancelled() {
            sleep(POLL_INTERVAL).await;
        }
        info!("ready: POST messages to http://{address}/");
        waystation_ingest::serve(intake, ingest.clone(), args.ingest.options(), stop.clone()).await;
    };
    tokio::join!(accepting, waystation_dispatcher::run(dispatcher.clone(), dispatching, stop.clone()));
    tokio::join!(ingest.leave(), dispatcher.leave());
    Ok(())
}

/// Waits for NATS, and compares the manifests with what the last run left in it.
async fn find_leftovers(hub: &Hub, manifests: &Manifests, removed: Removed) -> Leftovers {
    let mut complained_at = Instant::now();
    loop {
        match manifests.leftovers(hub, removed).await {
            Ok(leftovers) => return leftovers,
            Err(error) if complained_at.elapsed() > COMPLAINT_INTERVAL => {
                complained_at = Instant::now();
                let hint =
                    (error == Error::NoResponders.into()).then_some("if JetStream has a domain, give --nats-domain");
                warn!(%error, hint, "waiting for NATS");
            }
            Err(_) => sleep(POLL_INTERVAL).await,
        }
    }
}

fn refuse_to_start_over(Leftovers { stranded, new_flaws }: &Leftovers) -> anyhow::Result<()> {
    if !new_flaws.is_empty() {
        bail!(new_flaws.join("\n"));
    }
    if !stranded.is_empty() {
        let lines = stranded.iter().map(|(id, messages)| {
            format!("the destination {id:?} is not in the manifests, and still has {messages} messages\n")
        });
        bail!("{}put it back to deliver them, or start with --purge-removed to delete them", lines.collect::<String>());
    }
    Ok(())
}

/// Ends the leases of a run that was killed, so that they need not be waited for.
async fn revoke_old_leases(nats: &Nats) -> Result<(), Error> {
    let mut cluster = ClusterState::new(nats).await?;
    // A first run has no bucket to read.
    if cluster.refresh().await.is_ok() {
        for (pod, _) in cluster.pods() {
            cluster.revoke(pod).await?;
        }
    }
    Ok(())
}
