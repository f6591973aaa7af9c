//! Keeping connections to the admin API between calls.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Context;
use bytes::Bytes;
use futures::future::BoxFuture;
use http::header::AUTHORIZATION;
use http::{HeaderValue, StatusCode};
use parking_lot::Mutex;
use waystation_api::Transport;

use crate::http_client::Connection;

/// The most connections to the admin API that are kept between calls.
const MAX_IDLE: usize = 4;
/// A port-forward can die without a word, so a connection that has not been used for this long is not trusted.
const IDLE_TIMEOUT: Duration = Duration::from_secs(20);

type Open = dyn Fn() -> BoxFuture<'static, anyhow::Result<Connection>> + Send + Sync;

/// Connections to the admin API. Each new one looks for the operator afresh, and so finds a pod that has replaced it.
pub(super) struct Connections {
    open: Box<Open>,
    /// Each with the time of its last answer.
    idle: Mutex<Vec<(Connection, Instant)>>,
    /// The file with a token to send. It is read for each call, since the kubelet renews it.
    token_file: Option<PathBuf>,
}

impl Connections {
    pub(super) fn new(
        open: impl Fn() -> BoxFuture<'static, anyhow::Result<Connection>> + Send + Sync + 'static,
        first: Option<Connection>,
        token_file: Option<PathBuf>,
    ) -> Self {
        Self {
            open: Box::new(open),
            token_file,
            idle: Mutex::new(Vec::from_iter(first.map(|connection| (connection, Instant::now())))),
        }
    }

    fn take_idle(&self) -> Option<Connection> {
        let mut idle = self.idle.lock();
        idle.retain(|(connection, since)| !connection.is_closed() && since.elapsed() < IDLE_TIMEOUT);
        idle.pop().map(|(connection, _)| connection)
    }

    async fn call(
        &self,
        mut request: http::request::Builder,
        body: Vec<u8>,
        limit: Duration,
    ) -> anyhow::Result<(StatusCode, Bytes)> {
        if let Some(file) = &self.token_file {
            let saved = std::fs::read(file).with_context(|| format!("--token-file: cannot read {}", file.display()))?;
            let token = encoding_rs::UTF_8.decode(&saved).0;
            let value = HeaderValue::try_from(format!("Bearer {}", token.trim()));
            request = request.header(AUTHORIZATION, value.context("--token-file: it must have one token on one line")?);
        }
        let mut connection = match self.take_idle() {
            Some(connection) => connection,
            None => (self.open)().await?,
        };
        let answer = connection.send(request, body, limit).await;
        let mut idle = self.idle.lock();
        if answer.is_err() {
            // The others lead to the same pod.
            idle.clear();
        } else if idle.len() < MAX_IDLE {
            idle.push((connection, Instant::now()));
        }
        answer.map_err(|error| error.context("the hub did not answer"))
    }
}

impl Transport for Connections {
    fn send(
        &self,
        request: http::request::Builder,
        body: Vec<u8>,
        limit: Duration,
    ) -> BoxFuture<'_, Result<(StatusCode, Bytes), String>> {
        Box::pin(async move { self.call(request, body, limit).await.map_err(|error| format!("{error:#}")) })
    }
}
