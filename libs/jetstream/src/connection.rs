//! The connection, and requests over it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use async_nats::connection::State;
use async_nats::{Client, Event, HeaderMap, Message, ServerAddr, StatusCode, Subject};
use bytes::Bytes;
use futures::StreamExt;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::{oneshot, watch};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};
use waystation_message::Timestamp;

use crate::clock::ServerClock;
use crate::deadline::Deadline;
use crate::error::{ApiError, Cause, Error};
use crate::options::{ConnectError, NatsOptions};
use crate::refusals::Refusals;
use crate::transport::{StandIn, Subscription, Transport};

/// How long an ordinary request waits for its answer.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);

/// How long a request waits if it needs the whole cluster, or a new Raft group.
pub const LONG_TIMEOUT: Duration = Duration::from_secs(10);

/// The status with which a busy stream answers. The answer also has the usual JSON body.
const TOO_MANY_REQUESTS: u16 = 429;

/// How many messages a subscription buffers. It is more than any pull asks for.
const SUBSCRIPTION_CAPACITY: usize = 1 << 17;

/// The requests that wait for an answer, by number.
type Waiting = Arc<Mutex<HashMap<u64, oneshot::Sender<Message>>>>;

/// A handle to the connection. Clones share it.
#[derive(Clone)]
pub struct Nats {
    shared: Arc<Shared>,
    deadline: Option<Deadline>,
}

struct Shared {
    transport: Transport,
    options: NatsOptions,
    lame_duck: Arc<LameDuck>,
    /// What the subject of each answer starts with.
    inbox: String,
    next_request: AtomicU64,
    waiting: Waiting,
    connections: watch::Receiver<()>,
    clock: ServerClock,
    refusals: Arc<Refusals>,
    /// What the users of this connection keep in common, one value of each type.
    state: Mutex<http::Extensions>,
    _tasks: Vec<AbortOnDropHandle<()>>,
}

/// Whether a server has announced that it will close the connection, as it does before a graceful restart.
#[derive(Default)]
struct LameDuck {
    is_announced: AtomicBool,
    ended_last_connection: AtomicBool,
}

impl Nats {
    /// Returns at once, and keeps trying to connect for as long as it lives.
    pub async fn connect(options: &NatsOptions, name: &str) -> Result<Self, ConnectError> {
        let servers = options.servers()?;
        let events = Events::default();
        let handler = events.clone();
        let client = options
            .with_credentials()
            .await?
            .name(name)
            .retry_on_initial_connect()
            .ping_interval(Duration::from_secs(2))
            .connection_timeout(REQUEST_TIMEOUT)
            .reconnect_delay_callback(reconnect_delay)
            .subscription_capacity(SUBSCRIPTION_CAPACITY)
            .skip_subject_validation(true)
            .event_callback(move |event| {
                handler.handle(event);
                async {}
            })
            .connect(servers.clone())
            .await?;
        let explainer = tokio::spawn(explain_outages(client.clone(), options.clone(), servers));
        Self::start(Transport::Nats(client), options, events, vec![AbortOnDropHandle::new(explainer)]).await
    }

    /// A handle whose messages go to a test's stand-in for NATS.
    pub async fn over(stand_in: Arc<dyn StandIn>, options: &NatsOptions) -> Result<Self, ConnectError> {
        let events = Events::default();
        let handler = events.clone();
        stand_in.on_event(Box::new(move |event| handler.handle(event)));
        Self::start(Transport::StandIn(stand_in), options, events, Vec::new()).await
    }

    async fn start(
        transport: Transport,
        options: &NatsOptions,
        Events { connected, waiting, refusals, lame_duck }: Events,
        mut tasks: Vec<AbortOnDropHandle<()>>,
    ) -> Result<Self, ConnectError> {
        let inbox = transport.new_inbox();
        let answers = transport.subscribe(format!("{inbox}.*")).await?;
        tasks.push(AbortOnDropHandle::new(tokio::spawn(pass_on_answers(answers, waiting.clone()))));
        let shared = Shared {
            transport,
            options: options.clone(),
            lame_duck,
            inbox,
            next_request: AtomicU64::new(0),
            waiting,
            connections: connected.subscribe(),
            clock: ServerClock::default(),
            refusals,
            state: Mutex::default(),
            _tasks: tasks,
        };
        Ok(Self { shared: Arc::new(shared), deadline: None })
    }

    /// The one value of this type that all users of the connection share.
    pub fn shared_state<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        self.shared.state.lock().get_or_insert_default::<Arc<T>>().clone()
    }

    /// A handle whose requests fail with [`Error::Deposed`] once `deadline` has passed.
    #[must_use]
    pub fn until(&self, deadline: Deadline) -> Self {
        Self { shared: self.shared.clone(), deadline: Some(deadline) }
    }

    /// Whether there is a connection at this moment.
    pub fn is_connected(&self) -> bool {
        self.shared.transport.is_connected()
    }

    /// Whether the last connection to end was closed by its server, so that nothing more can arrive through it.
    pub fn was_closed_by_server(&self) -> bool {
        self.shared.lame_duck.ended_last_connection.load(Ordering::Relaxed)
    }

    /// The time by NATS's clock. A pod that has a config has read that clock, and reads it again every second.
    pub fn now(&self) -> Timestamp {
        self.shared.clock.now()
    }

    /// The largest message that the server takes, its headers included.
    pub fn max_payload(&self) -> usize {
        self.shared.transport.max_payload()
    }

    /// What the names of this connection's streams and subjects start with.
    pub fn prefix(&self) -> &str {
        &self.shared.options.prefix
    }

    /// The transport underneath, for the calls that this crate does not wrap.
    pub fn transport(&self) -> &Transport {
        &self.shared.transport
    }

    /// What NATS has lately refused on this connection.
    pub fn refusals(&self) -> &Refusals {
        &self.shared.refusals
    }

    pub(super) fn clock(&self) -> &ServerClock {
        &self.shared.clock
    }

    pub(super) fn has_domain(&self) -> bool {
        self.shared.options.domain.is_some()
    }

    /// Fails unless the server is of a version that keeps the hub's promise. Earlier ones can lose synced messages.
    pub fn check_server(&self) -> Result<(), Error> {
        if !self.is_connected() {
            return Err(Error::Disconnected);
        }
        self.shared.transport.version_if_below(2, 15).map_or(Ok(()), |version| Err(Error::OldServer(version)))
    }

    /// Changes each time a connection is made from now on.
    pub fn connections(&self) -> watch::Receiver<()> {
        let mut connections = self.shared.connections.clone();
        connections.mark_unchanged();
        connections
    }

    /// Starts to receive the messages on a subject.
    pub async fn subscribe(&self, subject: String) -> Result<Subscription, Error> {
        let subscribed = timeout(REQUEST_TIMEOUT, self.shared.transport.subscribe(subject)).await;
        subscribed.or(Err(Error::Disconnected))?.map_err(|error| Error::Subscribe(Cause::new(error)))
    }

    /// Sends a message that has no answer. Nothing is sent while disconnected.
    pub async fn tell(&self, subject: Subject, payload: Bytes) {
        if self.may_send().is_ok() {
            _ = timeout(REQUEST_TIMEOUT, self.shared.transport.publish(subject, payload)).await;
        }
    }

    fn may_send(&self) -> Result<(), Error> {
        if self.deadline.as_ref().is_some_and(Deadline::has_passed) {
            return Err(Error::Deposed);
        }
        if self.is_connected() { Ok(()) } else { Err(Error::Disconnected) }
    }

    /// Sends a request, and waits up to `limit` for its answer.
    pub async fn request(
        &self,
        subject: Subject,
        headers: Option<HeaderMap>,
        payload: Bytes,
        limit: Duration,
    ) -> Result<Bytes, Error> {
        self.may_send()?;
        let Shared { transport, inbox, next_request, waiting, .. } = &*self.shared;
        let number = next_request.fetch_add(1, Ordering::Relaxed);
        let (answer, answered) = oneshot::channel();
        waiting.lock().insert(number, answer);
        let _entry = WaitingEntry { waiting, number };
        let exchange = async {
            let reply = format!("{inbox}.{number}");
            let sent = transport.publish_with_reply(subject, reply, headers, payload).await;
            sent.map_err(|error| Error::Send(Cause::new(error)))?;
            answered.await.or(Err(Error::Unanswered))
        };
        let message = timeout(limit, exchange).await.or(Err(Error::Unanswered))??;
        body_of(message.status, message.payload)
    }

    /// The subject of one of JetStream's operations, such as `STREAM.LIST`.
    pub(super) fn api_subject(&self, operation: &str) -> Subject {
        match &self.shared.options.domain {
            Some(domain) => format!("$JS.{domain}.API.{operation}").into(),
            None => format!("$JS.API.{operation}").into(),
        }
    }

    /// Calls one of JetStream's operations. The request `()` sends no body.
    pub async fn api<T: DeserializeOwned>(
        &self,
        operation: &str,
        request: impl Serialize,
        limit: Duration,
    ) -> Result<T, Error> {
        #[derive(Deserialize)]
        struct MaybeError {
            error: Option<ApiError>,
        }
        let request = serde_json::json!(request);
        let payload = if request.is_null() { Bytes::new() } else { request.to_string().into() };
        let answer = self.request(self.api_subject(operation), None, payload, limit).await?;
        match parse::<MaybeError>(&answer)?.error {
            Some(error) => Err(error.into()),
            None => parse(&answer),
        }
    }
}

/// Reads the JSON of an answer.
pub fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(json).map_err(|error| Error::BadAnswer(Cause::new(error)))
}

/// Writes a value as JSON.
pub fn encode(value: &impl Serialize) -> Bytes {
    serde_json::json!(value).to_string().into()
}

/// The body of an answer, unless its status says that it has none worth reading.
fn body_of(status: Option<StatusCode>, payload: Bytes) -> Result<Bytes, Error> {
    match status {
        None => Ok(payload),
        Some(StatusCode::NO_RESPONDERS) => Err(Error::NoResponders),
        Some(status) if status.as_u16() == TOO_MANY_REQUESTS && !payload.is_empty() => Ok(payload),
        Some(status) => Err(Error::Status(status.as_u16())),
    }
}

/// The first attempt is made at once, and later ones at most half a second apart.
fn reconnect_delay(attempts: usize) -> Duration {
    Duration::from_millis(50) * attempts.saturating_sub(1).min(10) as u32
}

/// What a change of the connection's state acts on.
#[derive(Clone, Default)]
struct Events {
    connected: watch::Sender<()>,
    waiting: Waiting,
    refusals: Arc<Refusals>,
    lame_duck: Arc<LameDuck>,
}

impl Events {
    fn handle(&self, event: Event) {
        match event {
            Event::Connected => {
                info!("connected to NATS");
                self.refusals.clear_all();
                self.connected.send_replace(());
            }
            Event::Disconnected => {
                warn!("disconnected from NATS");
                let was_announced = self.lame_duck.is_announced.swap(false, Ordering::Relaxed);
                self.lame_duck.ended_last_connection.store(was_announced, Ordering::Relaxed);
                self.waiting.lock().clear();
            }
            Event::LameDuckMode => self.lame_duck.is_announced.store(true, Ordering::Relaxed),
            // These come for each failed connection, without their cause. `explain_outages` finds that.
            Event::Closed | Event::Draining | Event::ClientError(_) => {}
            event => warn!(%event, "trouble with NATS"),
        }
    }
}

/// Takes a request off the waiting list when its caller is done with it.
struct WaitingEntry<'a> {
    waiting: &'a Waiting,
    number: u64,
}

impl Drop for WaitingEntry<'_> {
    fn drop(&mut self) {
        self.waiting.lock().remove(&self.number);
    }
}

async fn pass_on_answers(mut answers: Subscription, waiting: Waiting) {
    while let Some(answer) = answers.next().await {
        let number = answer.subject.rsplit('.').next().and_then(|number| number.parse().ok());
        if let Some(caller) = number.and_then(|number| waiting.lock().remove(&number)) {
            _ = caller.send(answer);
        }
    }
}

/// While the client cannot connect, this tries a connection of its own now and then, whose error does have a cause.
async fn explain_outages(client: Client, options: NatsOptions, servers: Vec<ServerAddr>) {
    loop {
        sleep(Duration::from_secs(1)).await;
        if client.connection_state() != State::Connected
            && let Ok(connect) = options.with_credentials().await
            && let Err(error) = connect.connection_timeout(REQUEST_TIMEOUT).connect(servers.clone()).await
        {
            warn!(%error, "cannot connect to NATS");
            sleep(LONG_TIMEOUT).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_streams_answer_is_worth_another_try() {
        let json = br#"{"error":{"code":429,"err_code":10167,"description":"too many requests"}}"#;
        let body = body_of(StatusCode::from_u16(429).ok(), Bytes::from_static(json)).unwrap();
        let error: ApiError =
            serde_json::from_value(parse::<serde_json::Value>(&body).unwrap()["error"].take()).unwrap();
        assert!(Error::from(error).is_passing());
    }
}
