//! The three services, each as a process of its own.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::info;
use waystation_admin as admin;
use waystation_cluster::Member;
use waystation_message::Role;
use waystation_operator::files::Manifests;
use waystation_operator::{Hub, Keys, kubernetes};

use crate::health::{self, Health};
use crate::{flags, logging};

pub(crate) const INGEST_PORT: u16 = 8080;
const SIGN_IN_PORT: u16 = 8082;
pub(crate) const METRICS_PORT: u16 = 9090;

#[derive(clap::Args)]
pub(crate) struct OperatorArgs {
    /// Read a manifest or a folder of them, in place of a cluster; may be repeated
    #[arg(long, short, env = "WAYSTATION_FILE", value_name = "PATH", conflicts_with_all = ["key_secret", "watch_namespaces"])]
    file: Vec<PathBuf>,
    #[command(flatten)]
    operator: flags::Operator,
    #[command(flatten)]
    cluster: flags::Cluster,
    #[command(flatten)]
    proxy: flags::Proxy,
    /// Keep the sealing keys in the Secrets NAME-ingest and NAME-dispatcher, in place of --key-dir
    #[arg(long, env = "WAYSTATION_KEY_SECRET", value_name = "NAME")]
    key_secret: Option<String>,
    /// The Lease by which operators elect a leader
    #[arg(long, env = "WAYSTATION_LEASE_NAME", value_name = "NAME", default_value = "waystation-operator")]
    lease_name: String,
    /// Let users sign in; this ValidatingAdmissionPolicy and its binding must vouch for their logins
    #[arg(long, env = "WAYSTATION_SIGN_IN_POLICY", value_name = "NAME", conflicts_with = "file")]
    sign_in_policy: Option<String>,
    /// Where the admin API is served to those who sign in [default: port 8082 of every interface]
    #[arg(long, env = "WAYSTATION_SIGN_IN_LISTEN", value_name = "ADDRESS", value_parser = flags::address, requires = "sign_in_policy")]
    sign_in_listen: Option<SocketAddr>,
    #[command(flatten)]
    common: flags::Common,
}

#[derive(clap::Args)]
pub(crate) struct IngestArgs {
    #[command(flatten)]
    ingest: flags::Ingest,
    #[command(flatten)]
    common: flags::Common,
}

#[derive(clap::Args)]
pub(crate) struct DispatcherArgs {
    #[command(flatten)]
    dispatcher: flags::Dispatcher,
    #[command(flatten)]
    common: flags::Common,
}

/// Sets up the process, and returns what SIGTERM or SIGINT cancels. A second signal ends it at once.
pub(crate) fn begin(common: &flags::Common) -> anyhow::Result<CancellationToken> {
    logging::start(common);
    if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
        _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    }
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let stop = CancellationToken::new();
    let stopping = stop.clone();
    tokio::spawn(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        info!("stopping");
        stopping.cancel();
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        std::process::exit(1);
    });
    Ok(stop)
}

pub(crate) fn listen(flag: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(4096)
    };
    let listener = bind().with_context(|| format!("cannot listen on {address}; choose another address with {flag}"))?;
    info!(address = %listener.local_addr()?, flag, "listening");
    Ok(listener)
}

/// Listens on the given address, or else on every interface, of both IP versions if the machine has both.
fn listen_widely(flag: &str, given: Option<SocketAddr>, port: u16) -> anyhow::Result<TcpListener> {
    match given {
        Some(address) => listen(flag, address),
        None => listen(flag, (std::net::Ipv6Addr::UNSPECIFIED, port).into())
            .or_else(|_| listen(flag, (Ipv4Addr::UNSPECIFIED, port).into())),
    }
}

fn serve_health(common: &flags::Common, health: Arc<dyn Health>) -> anyhow::Result<AbortOnDropHandle<()>> {
    Ok(health::serve(listen_widely("--metrics-listen", common.metrics_listen, METRICS_PORT)?, health))
}

impl Health for Hub {
    fn is_alive(&self) -> bool {
        Hub::is_alive(self)
    }

    fn is_ready(&self) -> bool {
        Hub::is_ready(self)
    }
}

/// An ingest or dispatcher process.
struct Pod {
    member: Arc<Member>,
    stop: CancellationToken,
}

impl Health for Pod {
    fn is_alive(&self) -> bool {
        self.member.is_alive()
    }

    fn is_ready(&self) -> bool {
        self.member.is_ready() && !self.stop.is_cancelled()
    }
}

/// Manifests to start from must be valid. A duplicate id or a missing Secret shows in status instead.
pub(crate) fn read_manifests(paths: &[PathBuf]) -> anyhow::Result<Manifests> {
    let manifests = Manifests::read(paths)?;
    match &manifests.check().errors[..] {
        [] => Ok(manifests),
        errors => bail!(errors.join("\n")),
    }
}

pub(crate) fn keys_in(folder: &Path) -> anyhow::Result<Keys> {
    Keys::in_folder(folder).with_context(|| {
        format!("cannot keep the sealing keys in {}; choose a folder with --key-dir", folder.display())
    })
}

pub(crate) async fn operator(args: OperatorArgs) -> anyhow::Result<()> {
    let common = &args.common;
    let stop = begin(common)?;
    let nats = common.connect("operator").await?;
    let hub = Hub::new(nats, args.operator.replicas, args.operator.disk(), admin::finish_action);
    hub.fetch_documents_with(args.proxy.fetch_document()?);
    let _health = serve_health(common, hub.clone())?;
    let commands = listen("--admin-listen", args.operator.admin_listen)?;
    let callers = if args.file.is_empty() { admin::Callers::Anyone } else { admin::Callers::OwnerAndRoot };
    let _admin = AbortOnDropHandle::new(tokio::spawn(admin::serve(commands, hub.clone(), callers)));
    if !args.file.is_empty() {
        let manifests = read_manifests(&args.file)?;
        let keys = keys_in(&common.key_dir())?;
        stop.run_until_cancelled(manifests.operate(hub, keys, args.operator.file_options(common))).await;
        return Ok(());
    }
    let scope = args.cluster.scope().await?;
    let keys = match &args.key_secret {
        Some(name) => kubernetes::keys_in_secrets(&scope, name).await?,
        None => keys_in(&common.key_dir())?,
    };
    let _sign_in = match args.sign_in_policy.clone() {
        Some(policy) => {
            let listener = listen_widely("--sign-in-listen", args.sign_in_listen, SIGN_IN_PORT)?;
            let serving = admin::serve_signed_in(listener, hub.clone(), scope.clone(), policy);
            Some(AbortOnDropHandle::new(tokio::spawn(serving)))
        }
        None => None,
    };
    let awaits_settings = args.operator.await_settings;
    let options = kubernetes::Options { lease: args.lease_name.clone(), pod: common.pod_name(), awaits_settings };
    kubernetes::operate(hub, keys, scope, options, stop).await;
    Ok(())
}

pub(crate) async fn join(common: &flags::Common, role: Role) -> anyhow::Result<Arc<Member>> {
    Ok(Arc::new(Member::join(common.connect(role.label()).await?, role, common.pod_name(), common.key_dir())))
}

pub(crate) async fn ingest(args: IngestArgs) -> anyhow::Result<()> {
    let stop = begin(&args.common)?;
    let _traces = waystation_telemetry::traces::start("waystation-ingest", args.common.pod_name());
    let listener = listen_widely("--listen", args.ingest.listen, INGEST_PORT)?;
    let member = join(&args.common, Role::Ingest).await?;
    let _health = serve_health(&args.common, Arc::new(Pod { member: member.clone(), stop: stop.clone() }))?;
    waystation_ingest::serve(listener, member.clone(), args.ingest.options(), stop).await;
    member.leave().await;
    Ok(())
}

pub(crate) async fn dispatcher(args: DispatcherArgs) -> anyhow::Result<()> {
    let stop = begin(&args.common)?;
    let _traces = waystation_telemetry::traces::start("waystation-dispatcher", args.common.pod_name());
    let options = args.dispatcher.options()?;
    let member = join(&args.common, Role::Dispatcher).await?;
    let _health = serve_health(&args.common, Arc::new(Pod { member: member.clone(), stop: stop.clone() }))?;
    waystation_dispatcher::run(member.clone(), options, stop).await;
    member.leave().await;
    Ok(())
}
