//! The flags of the services. Each has an environment variable.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use clap::builder::BoolishValueParser;
use clap::{Args, ValueEnum};
use waystation_crds::{size, timespan};
use waystation_dispatcher::ProxySettings;
use waystation_jetstream::{Nats, NatsOptions};
use waystation_operator::kubernetes::{READ_TIMEOUT, Scope};
use waystation_operator::{Disk, files};

#[derive(Args)]
pub(crate) struct Common {
    /// Where NATS is; several URLs may be joined with commas [default: nats://127.0.0.1:4222, or its own under `run`]
    #[arg(long, env = "WAYSTATION_NATS_URL", value_name = "URL", hide_env_values = true)]
    pub nats_url: Option<String>,
    /// The JetStream domain, if the server reaches JetStream through one, as a leafnode does
    #[arg(long, env = "WAYSTATION_NATS_DOMAIN", value_name = "NAME", value_parser = domain)]
    nats_domain: Option<String>,
    /// The NATS user
    #[arg(long, env = "WAYSTATION_NATS_USER", value_name = "NAME")]
    nats_user: Option<String>,
    /// The NATS user's password
    #[arg(long, env = "WAYSTATION_NATS_PASSWORD", value_name = "PASSWORD", hide_env_values = true)]
    nats_password: Option<String>,
    /// A NATS token
    #[arg(long, env = "WAYSTATION_NATS_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    nats_token: Option<String>,
    /// A NATS credentials file
    #[arg(long, env = "WAYSTATION_NATS_CREDS", value_name = "FILE")]
    nats_creds: Option<PathBuf>,
    /// A NATS NKey seed
    #[arg(long, env = "WAYSTATION_NATS_NKEY", value_name = "SEED", hide_env_values = true)]
    nats_nkey: Option<String>,
    /// The CA of NATS's certificate, in PEM
    #[arg(long, env = "WAYSTATION_NATS_TLS_CA", value_name = "FILE")]
    nats_tls_ca: Option<PathBuf>,
    /// A client certificate for NATS, in PEM
    #[arg(long, env = "WAYSTATION_NATS_TLS_CERT", value_name = "FILE", requires = "nats_tls_key")]
    nats_tls_cert: Option<PathBuf>,
    /// That certificate's key, in PEM
    #[arg(long, env = "WAYSTATION_NATS_TLS_KEY", value_name = "FILE", requires = "nats_tls_cert")]
    nats_tls_key: Option<PathBuf>,
    /// What this hub's streams start with; hubs that share a NATS account each need their own
    #[arg(long, env = "WAYSTATION_STREAM_PREFIX", value_name = "PREFIX", default_value = "WS", value_parser = prefix)]
    stream_prefix: String,
    /// Where /metrics, /healthz and /readyz are served [default: port 9090; loopback only under `run`]
    #[arg(long, env = "WAYSTATION_METRICS_LISTEN", value_name = "ADDRESS", value_parser = address)]
    pub metrics_listen: Option<SocketAddr>,
    /// The least important lines to log: error, warn, info, debug or trace
    #[arg(long, env = "WAYSTATION_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    pub log_level: tracing::Level,
    /// How log lines are written [default: text on a terminal, else json]
    #[arg(long, env = "WAYSTATION_LOG_FORMAT", value_name = "FORMAT")]
    pub log_format: Option<LogFormat>,
    /// This process's name in status [default: the host name]
    #[arg(long, env = "WAYSTATION_POD_NAME", value_name = "NAME")]
    pod_name: Option<String>,
    /// One hub's folder for the keys that seal credentials, and for the mark that tells a wiped store [default: ~/.local/state/waystation/keys, or in --data-dir]
    #[arg(long, env = "WAYSTATION_KEY_DIR", value_name = "FOLDER")]
    pub key_dir: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

impl Common {
    pub(crate) fn pod_name(&self) -> String {
        let host = || nix::unistd::gethostname().map_or("waystation".into(), |name| name.to_string_lossy().into());
        self.pod_name.clone().unwrap_or_else(host)
    }

    pub(crate) fn key_dir(&self) -> PathBuf {
        let state = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from);
        let state = || state.unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(".local/state"));
        self.key_dir.clone().unwrap_or_else(|| state().join("waystation/keys"))
    }

    /// The file that remembers NATS's store. Several hubs may share a key folder, so its name says which NATS.
    fn store_mark(&self) -> PathBuf {
        let first_url = self.nats_url.as_deref().and_then(|urls| urls.split(',').next());
        // A user and a password stand before the last `@`, and must not be in a file's name.
        let server = first_url.and_then(|url| url.trim().rsplit(['@', '/']).find(|part| !part.is_empty()));
        let words: Vec<&str> =
            ["store", &self.stream_prefix].into_iter().chain(server).chain(self.nats_domain.as_deref()).collect();
        let name = words.join("-").replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        self.key_dir().join(format!("{name}.json"))
    }

    pub(crate) async fn connect(&self, service: &str) -> anyhow::Result<Nats> {
        let options = NatsOptions {
            url: self.nats_url.clone().unwrap_or_else(|| "nats://127.0.0.1:4222".into()),
            prefix: self.stream_prefix.clone(),
            domain: self.nats_domain.clone(),
            user: self.nats_user.clone(),
            password: self.nats_password.clone(),
            token: self.nats_token.clone(),
            credentials: self.nats_creds.clone(),
            nkey: self.nats_nkey.clone(),
            tls_ca: self.nats_tls_ca.clone(),
            tls_identity: self.nats_tls_cert.clone().zip(self.nats_tls_key.clone()),
        };
        Ok(Nats::connect(&options, &format!("waystation {service} {}", self.pod_name())).await?)
    }
}

#[derive(Args)]
pub(crate) struct Ingest {
    /// Where messages are accepted [default: port 8080; loopback only under `run`]
    #[arg(long, env = "WAYSTATION_LISTEN", value_name = "ADDRESS", value_parser = address)]
    pub listen: Option<SocketAddr>,
    /// The most connections from senders; at the limit idle ones are closed, and if there are none a new one gets 503
    #[arg(long, env = "WAYSTATION_MAX_CONNECTIONS", value_name = "N", default_value_t = 4096, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    max_connections: u32,
    /// The most copies being stored at one time; a sender may have half, and beyond that gets 503
    #[arg(long, env = "WAYSTATION_MAX_COPIES_IN_FLIGHT", value_name = "N", default_value_t = waystation_ingest::Options::DEFAULT_MAX_COPIES, value_parser = clap::value_parser!(u32).range(4..=100_000_000))]
    max_copies_in_flight: u32,
    /// The memory for bodies that are being received or stored
    #[arg(long, env = "WAYSTATION_INGEST_MEMORY", value_name = "SIZE", default_value = "128Mi", value_parser = memory)]
    ingest_memory: usize,
    /// How long a body may take to arrive; headers get 10s, or this if it is less
    #[arg(long, env = "WAYSTATION_REQUEST_TIMEOUT", value_name = "SPAN", default_value = "30s", value_parser = limit)]
    request_timeout: Duration,
    /// How long a connection is kept between requests; set it above the idle timeout of the proxy in front
    #[arg(long, env = "WAYSTATION_IDLE_TIMEOUT", value_name = "SPAN", default_value = "120s", value_parser = limit)]
    idle_timeout: Duration,
    /// Accept nothing while the settings list no sender
    #[arg(long, env = "WAYSTATION_REQUIRE_SENDERS", value_parser = BoolishValueParser::new())]
    require_senders: bool,
    /// How long to go on accepting after SIGTERM, while load balancers learn of it
    #[arg(long, env = "WAYSTATION_SHUTDOWN_DELAY", value_name = "SPAN", default_value = "0s", value_parser = timespan::parse)]
    shutdown_delay: Duration,
}

impl Ingest {
    pub(crate) fn options(&self) -> waystation_ingest::Options {
        let Self { max_connections, ingest_memory: memory, request_timeout, idle_timeout, shutdown_delay, .. } = *self;
        waystation_ingest::Options {
            max_connections: max_connections as usize,
            max_copies: self.max_copies_in_flight as usize,
            memory,
            request_timeout,
            idle_timeout,
            requires_senders: self.require_senders,
            shutdown_delay,
        }
    }
}

#[derive(Args)]
pub(crate) struct Dispatcher {
    /// Log a line for every attempt
    #[arg(long, env = "WAYSTATION_DELIVERY_LOG", value_parser = BoolishValueParser::new())]
    delivery_log: bool,
    /// The memory for bodies that wait to be sent or are being sent
    #[arg(long, env = "WAYSTATION_DISPATCH_MEMORY", value_name = "SIZE", default_value = "256Mi", value_parser = memory)]
    dispatch_memory: usize,
    /// The most connections to receivers, idle ones too; destinations share them, and each can always have one
    #[arg(long, env = "WAYSTATION_MAX_DELIVERY_CONNECTIONS", value_name = "N", default_value_t = 2048, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    max_delivery_connections: u32,
    /// How long a connection to a destination takes new requests; names are resolved again after it
    #[arg(long, env = "WAYSTATION_CONNECTION_LIFETIME", value_name = "SPAN", default_value = "60s", value_parser = limit)]
    connection_lifetime: Duration,
    #[command(flatten)]
    pub proxy: Proxy,
    /// Where AWS's STS is, if it is not at its region's public address
    #[arg(long, env = "WAYSTATION_STS_URL", value_name = "URL", value_parser = waystation_crds::config::http_url)]
    sts_url: Option<url::Url>,
    /// How long to wait after SIGTERM for the requests under way
    #[arg(long, env = "WAYSTATION_SHUTDOWN_TIMEOUT", value_name = "SPAN", default_value = "35s", value_parser = timespan::parse)]
    shutdown_timeout: Duration,
}

impl Dispatcher {
    pub(crate) fn options(&self) -> anyhow::Result<waystation_dispatcher::Options> {
        let Self { delivery_log, dispatch_memory: memory, connection_lifetime, shutdown_timeout, .. } = *self;
        Ok(waystation_dispatcher::Options {
            memory,
            max_connections: self.max_delivery_connections as usize,
            connection_lifetime,
            proxy: self.proxy.settings()?,
            sts_url: self.sts_url.clone(),
            delivery_log,
            shutdown_timeout,
            stand_in: None,
        })
    }
}

#[derive(Args)]
pub(crate) struct Proxy {
    /// An HTTP proxy for deliveries, tokens and issuers' keys; HTTP_PROXY and the like are ignored
    #[arg(long, env = "WAYSTATION_PROXY", value_name = "URL", hide_env_values = true)]
    proxy: Option<String>,
    /// Hosts, domains and CIDRs that skip --proxy, separated by commas
    #[arg(long, env = "WAYSTATION_NO_PROXY", value_name = "LIST")]
    no_proxy: Option<waystation_dispatcher::NoProxy>,
}

impl Proxy {
    fn settings(&self) -> anyhow::Result<ProxySettings> {
        // Parsed here, since clap would repeat a bad value, and with it any password.
        let parse = |text: &str| url::Url::parse(text).ok().filter(|url| url.scheme() == "http");
        let url = self.proxy.as_deref().map(|text| parse(text).context("--proxy must be an http URL")).transpose()?;
        Ok(ProxySettings { url, exceptions: self.no_proxy.clone().unwrap_or_default() })
    }

    /// The operator fetches documents as a dispatcher makes requests.
    pub(crate) fn fetch_document(&self) -> anyhow::Result<waystation_operator::FetchDocument> {
        let proxy = self.settings()?;
        Ok(std::sync::Arc::new(move |url, egress| {
            Box::pin(waystation_dispatcher::fetch_document(url, egress, proxy.clone()))
        }))
    }
}

#[derive(Args)]
pub(crate) struct Operator {
    /// Where the admin API is served; it has no login, so only loopback is allowed
    #[arg(long, env = "WAYSTATION_ADMIN_LISTEN", value_name = "ADDRESS", default_value = "127.0.0.1:8081", value_parser = loopback)]
    pub admin_listen: SocketAddr,
    /// The number of NATS servers that hold each stream
    #[arg(long, env = "WAYSTATION_REPLICAS", value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=5))]
    pub replicas: u8,
    /// The disk that the hub may use in NATS, counting one copy of each message [default: the account's limit, or its own disk under `run`]
    #[arg(long, env = "WAYSTATION_STORAGE_POOL", value_name = "SIZE", value_parser = size::parse)]
    pub storage_pool: Option<u64>,
    /// What one NATS server may store, if that is less than the pool; queues grow only while they all fit on one
    #[arg(long, env = "WAYSTATION_SERVER_STORAGE", value_name = "SIZE", value_parser = size::parse)]
    pub server_storage: Option<u64>,
    /// On a first install, refuse messages until there are settings, so that the hub is never open by accident
    #[arg(long, env = "WAYSTATION_AWAIT_SETTINGS", value_parser = BoolishValueParser::new())]
    pub await_settings: bool,
}

impl Operator {
    pub(crate) fn disk(&self) -> Disk {
        Disk { pool: self.storage_pool, server: self.server_storage }
    }

    pub(crate) fn file_options(&self, common: &Common) -> files::Options {
        files::Options { store_mark: common.store_mark(), awaits_settings: self.await_settings }
    }
}

#[derive(Args)]
pub(crate) struct Cluster {
    /// The hub's namespace [default: the pod's or the kubeconfig's]
    #[arg(long, short, env = "WAYSTATION_NAMESPACE", value_name = "NAME")]
    namespace: Option<String>,
    /// Other namespaces whose Destinations count, if the settings have a tenant for them
    #[arg(long, env = "WAYSTATION_WATCH_NAMESPACES", value_name = "NAMES", value_delimiter = ',')]
    watch_namespaces: Vec<String>,
    /// The operator's RoleBinding in each of those, which it keeps until it has let their Destinations go
    #[arg(long, env = "WAYSTATION_ROLE_BINDING", value_name = "NAME")]
    role_binding: Option<String>,
    /// The hub's own ServiceAccounts, whose tokens no Destination may get
    #[arg(long, env = "WAYSTATION_OWN_ACCOUNTS", value_name = "NAMES", value_delimiter = ',')]
    own_accounts: Vec<String>,
}

impl Cluster {
    pub(crate) async fn scope(&self) -> anyhow::Result<Scope> {
        let mut config = kube::Config::infer().await.context("cannot find a cluster; to run from files, use -f")?;
        config.read_timeout = Some(READ_TIMEOUT);
        let namespace = self.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        let others = self.watch_namespaces.iter().filter(|other| !other.is_empty() && **other != namespace);
        let watched = others.cloned().collect::<std::collections::BTreeSet<_>>().into_iter().collect();
        Ok(Scope {
            client: config.try_into()?,
            namespace,
            watched,
            role_binding: self.role_binding.clone(),
            own_accounts: self.own_accounts.clone(),
        })
    }
}

/// `HOST:PORT`, or `:PORT` for every interface.
pub(crate) fn address(text: &str) -> Result<SocketAddr, String> {
    let full = match text.split_once(':') {
        Some(("", port)) => format!("0.0.0.0:{port}"),
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        _ => text.into(),
    };
    full.parse().or(Err("write an address and a port, such as 127.0.0.1:8080".into()))
}

pub(crate) fn loopback(text: &str) -> Result<SocketAddr, String> {
    Some(address(text)?).filter(|address| address.ip().is_loopback()).ok_or_else(|| "must be a loopback address".into())
}

fn prefix(text: &str) -> Result<String, String> {
    let fits = (1..=32).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    fits.then(|| text.into()).ok_or_else(|| "must be 1 to 32 letters, digits and `-`".into())
}

fn domain(text: &str) -> Result<String, String> {
    let fits = !text.is_empty() && !text.contains(|c: char| c.is_whitespace() || ".*>".contains(c));
    fits.then(|| text.into()).ok_or_else(|| "must be a name with no space, `.`, `*` or `>`".into())
}

fn memory(text: &str) -> Result<usize, String> {
    Some(size::parse(text)?)
        .filter(|&bytes| bytes >= size::MI)
        .map(|bytes| bytes as usize)
        .ok_or_else(|| "must be at least 1Mi".into())
}

fn limit(text: &str) -> Result<Duration, String> {
    let fits = |span: &Duration| !span.is_zero() && *span <= Duration::from_hours(24);
    Some(timespan::parse(text)?).filter(fits).ok_or_else(|| "must be more than 0 and at most 24h".into())
}

#[derive(Args)]
pub(crate) struct Files {
    /// A manifest, a folder of them, or - for standard input; may be repeated
    #[arg(long, short, value_name = "PATH", required = true)]
    pub file: Vec<PathBuf>,
}
