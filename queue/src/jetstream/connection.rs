//! The connection, and requests over it.
//!
//! The hub speaks the JetStream API itself. It needs few calls, and needs to know of each whether it happened, did
//! not happen, or may have.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_nats::connection::State;
use async_nats::{Client, ConnectOptions, Event, HeaderMap, Message, ServerAddr, StatusCode, Subject, Subscriber};
use bytes::Bytes;
use futures::StreamExt;
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::{oneshot, watch};
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use crate::Error;
use crate::jetstream::error::ApiError;

/// How long an ordinary request waits for its answer.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);

/// How long one waits that needs the whole cluster, or a new Raft group.
pub(crate) const LONG_TIMEOUT: Duration = Duration::from_secs(10);

/// Has no `Debug`, since it holds credentials.
#[derive(Clone, Default)]
pub struct NatsOptions {
    /// One URL, or several with commas between.
    pub url: String,
    /// What this hub's streams and subjects start with.
    pub prefix: String,
    pub user: Option<String>,
    pub password: Option<String>,
    pub token: Option<String>,
    pub credentials: Option<PathBuf>,
    pub nkey: Option<String>,
    pub tls_ca: Option<PathBuf>,
    pub tls_identity: Option<(PathBuf, PathBuf)>,
}

type Waiting = Arc<Mutex<HashMap<u64, oneshot::Sender<Message>>>>;

#[derive(Clone)]
pub struct Nats(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub clock_offset: std::sync::atomic::AtomicI64,
    client: Client,
    prefix: String,
    inbox: String,
    next_request: AtomicU64,
    waiting: Waiting,
    connections: watch::Receiver<()>,
    _tasks: [AbortOnDropHandle<()>; 2],
}

impl Nats {
    /// Returns at once, and keeps trying to connect for as long as it lives.
    pub async fn connect(options: &NatsOptions, name: &str) -> Result<Self, Error> {
        let servers = options.url.split(',').map(|url| url.trim().parse()).collect::<Result<Vec<ServerAddr>, _>>();
        let servers =
            servers.map_err(|_| Error::unexpected("--nats-url is not a NATS URL, such as nats://host:4222"))?;
        let (waiting, (connected, connections)) = (Waiting::default(), watch::channel(()));
        let abandoned = waiting.clone();
        let client = authenticate(options, &servers)
            .await?
            .name(name)
            .retry_on_initial_connect()
            .ping_interval(Duration::from_secs(2))
            .connection_timeout(REQUEST_TIMEOUT)
            .reconnect_delay_callback(|attempts| Duration::from_millis(attempts.saturating_sub(1).min(10) as u64 * 50))
            .subscription_capacity(1 << 17)
            .skip_subject_validation(true)
            .event_callback(move |event| {
                match event {
                    Event::Connected => {
                        info!("connected to NATS");
                        connected.send_replace(());
                    }
                    Event::Disconnected => {
                        warn!("disconnected from NATS");
                        abandoned.lock().clear();
                    }
                    // These come for each failed connection, without their cause. `explain_outages` finds that.
                    Event::Closed | Event::Draining | Event::ClientError(_) => {}
                    event => warn!(%event, "trouble with NATS"),
                }
                async {}
            })
            .connect(servers.clone())
            .await
            .map_err(|error| Error::Unexpected(format!("cannot connect to NATS: {error}")))?;
        let inbox = client.new_inbox();
        let replies = client.subscribe(format!("{inbox}.*")).await.map_err(Error::unexpected)?;
        let explaining = explain_outages(client.clone(), options.clone(), servers);
        let _tasks =
            [tokio::spawn(hand_out(replies, waiting.clone())), tokio::spawn(explaining)].map(AbortOnDropHandle::new);
        let (prefix, next_request) = (options.prefix.clone(), AtomicU64::new(0));
        Ok(Self(Arc::new(Shared {
            clock_offset: 0.into(),
            client,
            prefix,
            inbox,
            next_request,
            waiting,
            connections,
            _tasks,
        })))
    }

    pub fn is_connected(&self) -> bool {
        self.0.client.connection_state() == State::Connected
    }

    /// The time by NATS's clock. A pod that has a config has read that clock, and reads it again every second.
    pub fn now(&self) -> crate::Timestamp {
        crate::Timestamp(crate::Timestamp::now().0.saturating_add_signed(self.0.clock_offset.load(Ordering::Relaxed)))
    }

    /// The largest message that the server takes, its headers included.
    pub fn max_payload(&self) -> usize {
        self.0.client.max_payload()
    }

    pub(crate) fn prefix(&self) -> &str {
        &self.0.prefix
    }

    pub(crate) fn client(&self) -> &Client {
        &self.0.client
    }

    pub(crate) fn server_is_at_least(&self, major: i64, minor: i64) -> bool {
        self.0.client.is_server_compatible(major, minor, 0)
    }

    /// Changes each time a connection is made from now on.
    pub(crate) fn connections(&self) -> watch::Receiver<()> {
        let mut connections = self.0.connections.clone();
        connections.mark_unchanged();
        connections
    }

    pub(crate) async fn subscribe(&self, subject: String) -> Result<Subscriber, Error> {
        let subscribed = tokio::time::timeout(REQUEST_TIMEOUT, self.0.client.subscribe(subject)).await;
        subscribed.map_err(|_| Error::Disconnected)?.map_err(Error::unexpected)
    }

    /// Sends with no answer, and not at all while disconnected.
    pub(crate) async fn tell(&self, subject: Subject, payload: Bytes) {
        if self.is_connected() {
            _ = tokio::time::timeout(REQUEST_TIMEOUT, self.0.client.publish(subject, payload)).await;
        }
    }

    /// Unlike the client's own requests, one that is never answered leaves nothing behind, and one made while
    /// disconnected is not sent later.
    pub(crate) async fn request(
        &self,
        subject: Subject,
        headers: Option<HeaderMap>,
        payload: Bytes,
        limit: Duration,
    ) -> Result<Bytes, Error> {
        if !self.is_connected() {
            return Err(Error::Disconnected);
        }
        let Shared { client, inbox, next_request, waiting, .. } = &*self.0;
        let (id, (answer, answered)) = (next_request.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        waiting.lock().insert(id, answer);
        let _entry = Forget(waiting, id);
        let exchange = async {
            let reply = format!("{inbox}.{id}");
            let sent = match headers {
                Some(headers) => client.publish_with_reply_and_headers(subject, reply, headers, payload).await,
                None => client.publish_with_reply(subject, reply, payload).await,
            };
            sent.map_err(Error::unexpected)?;
            answered.await.map_err(|_| Error::Unanswered)
        };
        let message = tokio::time::timeout(limit, exchange).await.map_err(|_| Error::Unanswered)??;
        match message.status {
            None => Ok(message.payload),
            Some(StatusCode::NO_RESPONDERS) => Err(Error::NoResponders),
            Some(status) => Err(Error::Unexpected(format!("NATS answered with status {status}"))),
        }
    }

    /// Calls `$JS.API.<operation>`. A null `body` sends none.
    pub(crate) async fn api<T: DeserializeOwned>(
        &self,
        operation: &str,
        body: serde_json::Value,
        limit: Duration,
    ) -> Result<T, Error> {
        #[derive(Deserialize)]
        struct Failure {
            error: Option<ApiError>,
        }
        let payload = if body.is_null() { Bytes::new() } else { body.to_string().into() };
        let answer = self.request(format!("$JS.API.{operation}").into(), None, payload, limit).await?;
        match parse::<Failure>(&answer)?.error {
            Some(error) => Err(error.into()),
            None => parse(&answer),
        }
    }
}

pub(crate) fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(json).map_err(|error| Error::Unexpected(format!("cannot read NATS's answer: {error}")))
}

struct Forget<'a>(&'a Waiting, u64);

impl Drop for Forget<'_> {
    fn drop(&mut self) {
        self.0.lock().remove(&self.1);
    }
}

async fn hand_out(mut replies: Subscriber, waiting: Waiting) {
    while let Some(reply) = replies.next().await {
        let id = reply.subject.rsplit('.').next().and_then(|id| id.parse().ok());
        if let Some(answer) = id.and_then(|id| waiting.lock().remove(&id)) {
            _ = answer.send(reply);
        }
    }
}

/// While the client cannot connect, tries a connection of its own now and then, whose error does have a cause.
async fn explain_outages(client: Client, options: NatsOptions, servers: Vec<ServerAddr>) {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        if client.connection_state() != State::Connected
            && let Ok(connect) = authenticate(&options, &servers).await
            && let Err(error) = connect.connection_timeout(REQUEST_TIMEOUT).connect(servers.clone()).await
        {
            warn!(%error, "cannot connect to NATS");
            tokio::time::sleep(LONG_TIMEOUT).await;
        }
    }
}

async fn authenticate(options: &NatsOptions, servers: &[ServerAddr]) -> Result<ConnectOptions, Error> {
    let mut connect = ConnectOptions::new();
    let in_url = |part: fn(&ServerAddr) -> Option<&str>| {
        servers.iter().find_map(part).map(|text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into())
    };
    let user = options.user.clone().or_else(|| in_url(ServerAddr::username));
    match (user, options.password.clone().or_else(|| in_url(ServerAddr::password))) {
        (Some(user), Some(password)) => connect = connect.user_and_password(user, password),
        (Some(token), None) if options.user.is_none() => connect = connect.token(token),
        (None, None) => {}
        _ => return Err(Error::unexpected("--nats-user and --nats-password go together")),
    }
    if let Some(token) = &options.token {
        connect = connect.token(token.clone());
    }
    if let Some(seed) = &options.nkey {
        connect = connect.nkey(seed.clone());
    }
    let unreadable = |path: &PathBuf, error| Error::Unexpected(format!("cannot read {}: {error}", path.display()));
    if let Some(path) = &options.credentials {
        connect = connect.credentials_file(path).await.map_err(|error| unreadable(path, error))?;
    }
    for path in options.tls_ca.iter().chain(options.tls_identity.iter().flat_map(|(cert, key)| [cert, key])) {
        std::fs::File::open(path).map_err(|error| unreadable(path, error))?;
        connect = connect.require_tls(true);
    }
    if let Some(ca) = &options.tls_ca {
        connect = connect.add_root_certificates(ca.clone());
    }
    if let Some((certificate, key)) = &options.tls_identity {
        connect = connect.add_client_certificate(certificate.clone(), key.clone());
    }
    Ok(connect)
}
