//! Where the admin API is, and choosing a way to it: a URL, a sign-in, or a port-forward to the operator's pod.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use futures::FutureExt;
use http::Request;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, ListParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Config, ResourceExt};
use waystation_api::{CallError, Client, GUARD_HEADER, MeQuery};

use super::connections::Connections;
use super::sign_in::{SignedIn, explain};
use crate::http_client::{CONNECT_TIMEOUT, Connection};

const ADMIN_PORT: u16 = 8081;
const LOCAL: &str = "http://127.0.0.1:8081";
const OPERATORS: &str = "app.kubernetes.io/name=waystation,app.kubernetes.io/component=operator";
/// How long finding the operator's pod and forwarding a port to it may take.
const FORWARD_TIMEOUT: Duration = Duration::from_secs(20);

// The flags that say where the hub is. A doc comment here would become a part of each command's help.
#[derive(Clone, clap::Args)]
pub(crate) struct Place {
    /// The admin API's URL, in place of the kubeconfig; for `waystation run` it is http://127.0.0.1:8081
    #[arg(long, env = "WAYSTATION_ADMIN_URL", value_name = "URL")]
    admin_url: Option<String>,
    /// A ServiceAccount token with the audience waystation, for the Service waystation-admin
    #[arg(long, env = "WAYSTATION_TOKEN_FILE", value_name = "FILE", requires = "admin_url")]
    token_file: Option<PathBuf>,
    /// The hub's namespace [default: the kubeconfig's]
    #[arg(long, short, env = "WAYSTATION_NAMESPACE", value_name = "NAME")]
    namespace: Option<String>,
    /// The kubeconfig's context [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

/// A client of the admin API at this URL, which makes its connections as it needs them.
pub(super) fn client_at(url: String, token_file: Option<PathBuf>, first: Option<Connection>) -> Client {
    let open = move || {
        let url = url.clone();
        async move { connect_directly(&url).await }.boxed()
    };
    Client::new(Arc::new(Connections::new(open, first, token_file)))
}

impl Place {
    /// A client of the admin API, once something has answered there.
    pub(super) async fn connect(&self) -> anyhow::Result<Client> {
        let connected = match self.admin_url.as_deref() {
            None if self.has_cluster() => self.connect_in_cluster().await.with_context(|| {
                format!("cannot reach a hub in the cluster (for `waystation run`, use --admin-url {LOCAL})")
            }),
            given => {
                let url = given.unwrap_or(LOCAL);
                connect_directly(url).await.map(|first| client_at(url.into(), self.token_file.clone(), Some(first)))
            }
        };
        Ok(connected.map_err(|error| CallError::Unreachable(format!("{error:#}")))?)
    }

    fn has_cluster(&self) -> bool {
        self.namespace.is_some() || self.context.is_some() || Kubeconfig::read().is_ok() || Config::incluster().is_ok()
    }

    /// Signs in, so that what the user does has their name on it. It forwards a port only if that gives more rights.
    async fn connect_in_cluster(&self) -> anyhow::Result<Client> {
        let config = match &self.context {
            Some(context) => {
                Config::from_kubeconfig(&KubeConfigOptions { context: Some(context.clone()), ..Default::default() })
                    .await?
            }
            None => Config::infer().await?,
        };
        let namespace = self.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        let signed_in = Client::new(Arc::new(SignedIn::new(config.clone(), &namespace)?));
        let me = signed_in.within(CONNECT_TIMEOUT).me(&MeQuery { brief: true }).await;
        if me.as_ref().is_ok_and(|me| me.is_owner()) {
            return Ok(signed_in);
        }
        let pods = Api::<Pod>::namespaced(config.try_into()?, &namespace);
        let open = move || forward(pods.clone(), namespace.clone()).boxed();
        match (open().await, me) {
            (Ok(first), _) => Ok(Client::new(Arc::new(Connections::new(open, Some(first), None)))),
            (Err(_), Ok(_)) => Ok(signed_in),
            (Err(error), Err(refusal)) if error.to_string() == refusal.to_string() => Err(error),
            (Err(error), Err(refusal)) => bail!("cannot sign in: {refusal}\ncannot forward a port: {error:#}"),
        }
    }
}

async fn forward(pods: Api<Pod>, namespace: String) -> anyhow::Result<Connection> {
    let forward = async {
        let operators = pods.list(&ListParams::default().labels(OPERATORS).fields("status.phase=Running")).await;
        let operators = operators.map_err(|error| explain(error, "list on pods", &namespace))?;
        // A pod that is shutting down is chosen only if there is no other.
        let pod = operators.iter().min_by_key(|pod| pod.metadata.deletion_timestamp.is_some());
        let pod = pod
            .with_context(|| format!("no operator is running in the namespace {namespace}; choose another with -n"))?;
        let forwarder = pods.portforward(&pod.name_any(), &[ADMIN_PORT]).await;
        let mut forwarder =
            forwarder.map_err(|error| explain(error, "get and create on pods/portforward", &namespace))?;
        let stream = forwarder.take_stream(ADMIN_PORT).context("the port-forward has no stream")?;
        tokio::spawn(forwarder.join());
        Connection::over(stream, "localhost").await
    };
    let forwarded = tokio::time::timeout(FORWARD_TIMEOUT, forward).await;
    let mut connection = forwarded.ok().context("the API server does not answer")??;
    expect_an_answer(&mut connection).await?;
    Ok(connection)
}

async fn connect_directly(url: &str) -> anyhow::Result<Connection> {
    let connect = async {
        expect_an_answer(&mut Connection::to(url).await?).await?;
        // A proxy in between may close a connection after one answer.
        Connection::to(url).await
    };
    connect.await.with_context(|| format!("cannot reach the hub at {url}"))
}

/// Asks for a route that does not exist, which the admin API refuses at once. Without this, an address that accepts
/// connections and says nothing could not be told from a long search.
async fn expect_an_answer(connection: &mut Connection) -> anyhow::Result<()> {
    connection.send(Request::get("/v1/").header(GUARD_HEADER, "1"), Vec::new(), CONNECT_TIMEOUT).await?;
    Ok(())
}
