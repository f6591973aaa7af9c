//! The whole hub in one process.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::bail;
use clap::builder::BoolishValueParser;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};
use waystation_operator::files::Manifests;
use waystation_operator::{Hub, admin};
use waystation_queue::{ClusterState, Nats, Role};

use crate::nats_server::NatsServer;
use crate::services::{self, INGEST_PORT, METRICS_PORT, listen};
use crate::{flags, health};

const POLL: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A manifest, or a folder of them; changes are followed
    #[arg(long, short, env = "WAYSTATION_FILE", value_name = "PATH")]
    file: PathBuf,
    /// Where messages and keys are kept
    #[arg(long, env = "WAYSTATION_DATA_DIR", value_name = "FOLDER", default_value = ".waystation")]
    data_dir: PathBuf,
    /// The nats-server to start [default: the one on PATH, or beside this program]
    #[arg(long, env = "WAYSTATION_NATS_SERVER", value_name = "FILE")]
    nats_server: Option<PathBuf>,
    /// Delete the messages of destinations that are no longer in the manifests
    #[arg(long, env = "WAYSTATION_PURGE_REMOVED", value_parser = BoolishValueParser::new())]
    purge_removed: bool,
    #[command(flatten)]
    ingest: flags::Ingest,
    #[command(flatten)]
    dispatcher: flags::Dispatcher,
    #[command(flatten)]
    operator: flags::Operator,
    #[command(flatten)]
    common: flags::Common,
}

pub(crate) async fn run(mut args: Args) -> anyhow::Result<()> {
    let stop = services::begin(&args.common)?;
    let manifests = services::read_manifests(&args.file)?;
    args.common.key_dir.get_or_insert_with(|| args.data_dir.join("keys"));
    if args.common.nats_url.is_some() {
        return serve(&args, manifests, false, stop).await;
    }
    let mut server = NatsServer::start(args.nats_server.as_deref(), &args.data_dir).await?;
    args.common.nats_url = Some(server.url().into());
    let outcome = tokio::select! {
        outcome = serve(&args, manifests, true, stop) => outcome,
        error = server.keep_running() => Err(error),
    };
    server.stop().await;
    outcome
}

async fn serve(args: &Args, manifests: Manifests, owns_nats: bool, stop: CancellationToken) -> anyhow::Result<()> {
    let local = |given: Option<SocketAddr>, port| given.unwrap_or((Ipv4Addr::LOCALHOST, port).into());
    let (common, dispatching) = (&args.common, args.dispatcher.options()?);
    let intake = listen("--listen", local(args.ingest.listen, INGEST_PORT))?;
    let metrics = listen("--metrics-listen", local(common.metrics_listen, METRICS_PORT))?;
    let (commands, address) = (listen("--admin-listen", args.operator.admin_listen)?, intake.local_addr()?);
    let keys = services::keys_in(&common.key_dir())?;
    let nats = common.connect("operator").await?;
    let hub = Hub::new(nats.clone(), args.operator.replicas);
    let members = Arc::new(std::sync::OnceLock::<[Arc<waystation_queue::Member>; 2]>::new());
    let is_ready = {
        let (hub, members, stop) = (hub.clone(), members.clone(), stop.clone());
        move || {
            hub.is_ready() && members.get().is_some_and(|all| all.iter().all(|m| m.is_ready())) && !stop.is_cancelled()
        }
    };
    let _health = health::serve(metrics, is_ready.clone());

    match stop.run_until_cancelled(prepare(&nats, &hub, &manifests, args.purge_removed, owns_nats)).await {
        Some(prepared) => prepared?,
        None => return Ok(()),
    }
    let _admin = AbortOnDropHandle::new(tokio::spawn(admin::serve(commands, hub.clone())));
    let operator = async {
        stop.run_until_cancelled(manifests.operate(hub.clone(), keys)).await;
        Ok(())
    };
    let pods = async {
        // They start after the operator's first pass, so that they never act on the last run's config.
        while !hub.is_ready() && !stop.is_cancelled() {
            sleep(POLL).await;
        }
        let (ingest, dispatcher) =
            (services::join(common, Role::Ingest).await?, services::join(common, Role::Dispatcher).await?);
        members.get_or_init(|| [ingest.clone(), dispatcher.clone()]);
        let delivering = waystation_dispatcher::run(dispatcher.clone(), dispatching, stop.clone());
        let accepting = async {
            // Early senders wait in the listener's backlog, where a moment ago they would have been refused.
            while !is_ready() && !stop.is_cancelled() {
                sleep(POLL).await;
            }
            info!("ready: POST messages to http://{address}/");
            waystation_ingest::serve(intake, ingest.clone(), args.ingest.options(), stop.clone()).await;
        };
        tokio::join!(accepting, delivering);
        tokio::join!(ingest.leave(), dispatcher.leave());
        anyhow::Ok(())
    };
    tokio::try_join!(operator, pods).map(drop)
}

/// Waits for NATS, and refuses to start if that would strand messages.
async fn prepare(nats: &Nats, hub: &Hub, manifests: &Manifests, purge: bool, owns_nats: bool) -> anyhow::Result<()> {
    let mut complained = Instant::now();
    let removed = loop {
        match manifests.removed(hub, purge).await {
            Ok(removed) => break removed,
            Err(error) if complained.elapsed() > Duration::from_secs(3) => {
                complained = Instant::now();
                warn!(%error, "waiting for NATS");
            }
            Err(_) => sleep(POLL).await,
        }
    };
    if !removed.is_empty() {
        let lines = removed.iter().map(|(id, messages)| {
            format!("the destination {id:?} is not in the manifests, and still has {messages} messages\n")
        });
        bail!("{}put it back to deliver them, or start with --purge-removed to delete them", lines.collect::<String>());
    }
    // No other pod can be using this NATS, so the leases of a run that was killed need not be waited for.
    let mut cluster = ClusterState::new(nats).await?;
    if owns_nats && cluster.refresh().await.is_ok() {
        for (pod, _) in cluster.pods() {
            cluster.revoke(pod).await?;
        }
    }
    Ok(())
}
