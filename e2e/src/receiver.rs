//! A scriptable HTTP or HTTPS server that plays a destination.

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use http::HeaderMap;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use crate::address::{free_address, listen};
use crate::reply::Response;
use crate::{Answer, Authority, Identity, Reply, destination, eventually, merge};

/// One request, as it arrived.
#[derive(Clone, Debug)]
pub struct Received {
    /// When its body had arrived.
    pub at: Instant,
    /// The request's method.
    pub method: String,
    /// The path with its query.
    pub target: String,
    /// The request's headers.
    pub headers: HeaderMap,
    /// The request's body.
    pub body: Bytes,
    /// Which connection brought it, counted from 1.
    pub connection: usize,
    /// The certificate that the client presented, if any.
    pub client_certificate: Option<CertificateDer<'static>>,
    /// The status that the script chose. `None` while the script runs, and if it chose not to answer.
    pub status: Option<u16>,
}

impl Received {
    /// The first value of a header, if that is text.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Every value of a repeated header, in order.
    pub fn header_values(&self, name: &str) -> Vec<&str> {
        self.headers.get_all(name).iter().filter_map(|value| value.to_str().ok()).collect()
    }

    /// The body as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// The id that the hub gave the message.
    pub fn id(&self) -> &str {
        self.header("waystation-message-id").expect("a Waystation-Message-Id header")
    }

    /// The attempt's number, as the hub counts it.
    pub fn attempt(&self) -> u32 {
        self.header("waystation-attempt").and_then(|value| value.parse().ok()).expect("a Waystation-Attempt header")
    }

    /// Whether the script answered with a 2xx.
    pub fn succeeded(&self) -> bool {
        matches!(self.status, Some(200..300))
    }
}

type Script = Box<dyn FnMut(&Received) -> Reply + Send>;

#[derive(Default)]
struct State {
    script: Option<Script>,
    forgetful: bool,
    requests: Vec<Received>,
    count: usize,
    successes: usize,
    connections: usize,
    in_flight: usize,
    peak_in_flight: usize,
}

/// Answers 200 until told otherwise, and records what it gets.
pub struct Receiver {
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
    state: Arc<Mutex<State>>,
    server: Mutex<Option<AbortOnDropHandle<()>>>,
}

impl Receiver {
    /// Serves HTTP on a free address.
    pub async fn start() -> Self {
        Self::start_on(free_address()).await
    }

    /// Serves HTTP on this address.
    pub async fn start_on(address: SocketAddr) -> Self {
        let receiver = Self::new(address, None);
        receiver.up().await;
        receiver
    }

    /// Serves HTTPS. With `clients`, it requires a client certificate from that authority.
    pub async fn start_tls(identity: &Identity, clients: Option<&Authority>) -> Self {
        let receiver = Self::new(free_address(), Some(identity.server_config(clients).into()));
        receiver.up().await;
        receiver
    }

    /// Serves HTTP on a free address, with this script. See [`Self::answer`].
    pub async fn answering(script: impl FnMut(&Received) -> Reply + Send + 'static) -> Self {
        let receiver = Self::start().await;
        receiver.answer(script);
        receiver
    }

    /// A receiver that refuses connections until [`Self::up`].
    pub fn stopped() -> Self {
        Self::new(free_address(), None)
    }

    fn new(address: SocketAddr, tls: Option<TlsAcceptor>) -> Self {
        Self { address, tls, state: Arc::default(), server: Mutex::default() }
    }

    /// The address that it listens on while it is up.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Its URL, with no path.
    pub fn url(&self) -> String {
        format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.address)
    }

    /// A Destination that posts to this receiver, at the path `/NAME`.
    pub fn destination(&self, name: &str, spec: Value) -> Value {
        destination(name, merge(json!({"url": format!("{}/{name}", self.url())}), spec))
    }

    /// Sets the script. It sees one request at a time, in order of arrival, and must not call the receiver.
    pub fn answer(&self, script: impl FnMut(&Received) -> Reply + Send + 'static) {
        self.state.lock().script = Some(Box::new(script));
    }

    /// Answers every request with this status from now on.
    pub fn answer_status(&self, status: u16) {
        self.answer(move |_| Reply::status(status));
    }

    /// Answers no request from now on, and keeps the connections open.
    pub fn hang(&self) {
        self.answer(|_| Reply::hang());
    }

    /// From now on requests are counted and shown to the script, but not kept: for long runs.
    pub fn stop_recording(&self) {
        self.state.lock().forgetful = true;
    }

    /// Closes the port and every connection.
    pub async fn down(&self) {
        let server = self.server.lock().take();
        if let Some(server) = server {
            server.abort();
            let _ = server.await;
        }
    }

    /// Opens the port. If it was open, every connection is closed first.
    pub async fn up(&self) {
        self.down().await;
        let listener = listen(self.address).await;
        let state = self.state.clone();
        let tls = self.tls.clone();
        let server = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                connections.spawn(accept(stream, tls.clone(), state.clone()));
            }
        });
        *self.server.lock() = Some(AbortOnDropHandle::new(server));
    }

    /// The requests so far, in order of arrival.
    pub fn requests(&self) -> Vec<Received> {
        self.state.lock().requests.clone()
    }

    /// The requests so far that meet a condition.
    pub fn requests_where(&self, wanted: impl Fn(&Received) -> bool) -> Vec<Received> {
        self.state.lock().requests.iter().filter(|request| wanted(request)).cloned().collect()
    }

    /// The bodies that it answered with a 2xx, in order, repeats included.
    pub fn delivered(&self) -> Vec<String> {
        self.state.lock().requests.iter().filter(|request| request.succeeded()).map(Received::text).collect()
    }

    /// How many requests it has had.
    pub fn count(&self) -> usize {
        self.state.lock().count
    }

    /// How many requests it has answered with a 2xx.
    pub fn successes(&self) -> usize {
        self.state.lock().successes
    }

    /// How many connections it has accepted in all.
    pub fn connections(&self) -> usize {
        self.state.lock().connections
    }

    /// How many requests are waiting for their answer.
    pub fn in_flight(&self) -> usize {
        self.state.lock().in_flight
    }

    /// The most requests that it has had unanswered at once.
    pub fn peak_concurrency(&self) -> usize {
        self.state.lock().peak_in_flight
    }

    /// Forgets the requests and the counts so far.
    pub fn clear(&self) {
        let mut state = self.state.lock();
        state.requests.clear();
        state.count = 0;
        state.successes = 0;
        state.connections = 0;
        state.peak_in_flight = state.in_flight;
    }

    /// Waits for at least `count` requests, however they were answered, and returns all so far.
    pub async fn wait_for(&self, count: usize) -> Vec<Received> {
        let enough = async || Some(self.count()).filter(|seen| *seen < count).map_or(Ok(()), Err);
        eventually(&format!("the receiver has {count} requests"), enough).await;
        self.requests()
    }

    /// Waits for as many copies of a message as ingest announced, and names the [`Self::destination`]s that got one.
    pub async fn destinations_of(&self, answer: &Answer) -> BTreeSet<String> {
        let id = answer.id();
        let copies = answer.json()["destinations"].as_u64().expect("a count of destinations");
        eventually(&format!("{copies} copies arrive"), async || {
            let requests = self.requests_where(|request| request.id() == id);
            let names: BTreeSet<String> = requests.iter().map(|request| request.target[1..].to_owned()).collect();
            if names.len() as u64 == copies { Ok(names) } else { Err(names) }
        })
        .await
    }

    /// Waits until each of these bodies has been answered with a 2xx.
    pub async fn wait_for_bodies(&self, bodies: impl IntoIterator<Item = impl ToString>) {
        let mut missing: BTreeSet<String> = bodies.into_iter().map(|body| body.to_string()).collect();
        eventually("every message is delivered", async || {
            for body in self.delivered() {
                missing.remove(&body);
            }
            missing.first().map_or(Ok(()), |first| Err(format!("{} missing, such as {first:.80}", missing.len())))
        })
        .await;
    }
}

async fn accept(stream: TcpStream, tls: Option<TlsAcceptor>, state: Arc<Mutex<State>>) {
    let connection = {
        let mut state = state.lock();
        state.connections += 1;
        state.connections
    };
    let _ = stream.set_nodelay(true);
    let Some(tls) = tls else { return serve(stream, connection, None, state).await };
    if let Ok(stream) = tls.accept(stream).await {
        let certificate = stream.get_ref().1.peer_certificates().and_then(|chain| chain.first().cloned());
        serve(stream, connection, certificate, state).await;
    }
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    connection: usize,
    certificate: Option<CertificateDer<'static>>,
    state: Arc<Mutex<State>>,
) {
    let service =
        hyper::service::service_fn(|request| respond(request, connection, certificate.clone(), state.clone()));
    // Tests kill clients on purpose, so a broken connection is no error.
    let _ = hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
}

async fn respond(
    request: http::Request<Incoming>,
    connection: usize,
    client_certificate: Option<CertificateDer<'static>>,
    state: Arc<Mutex<State>>,
) -> io::Result<Response> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
    let received = Received {
        at: Instant::now(),
        method: head.method.to_string(),
        target: head.uri.to_string(),
        headers: head.headers,
        body,
        connection,
        client_certificate,
        status: None,
    };
    let reply = state.lock().begin(received);
    let _in_flight = InFlight(state);
    reply.perform().await.ok_or_else(|| io::ErrorKind::ConnectionAborted.into())
}

impl State {
    fn begin(&mut self, received: Received) -> Reply {
        let reply = self.script.as_mut().map_or_else(Reply::ok, |script| script(&received));
        let received = Received { status: reply.status, ..received };
        self.count += 1;
        self.successes += usize::from(received.succeeded());
        self.in_flight += 1;
        self.peak_in_flight = self.peak_in_flight.max(self.in_flight);
        if !self.forgetful {
            self.requests.push(received);
        }
        reply
    }
}

/// Ends a request on drop, which also covers a client that hangs up.
struct InFlight(Arc<Mutex<State>>);

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.lock().in_flight -= 1;
    }
}
