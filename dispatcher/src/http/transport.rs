//! How reqwest is set up for one destination. Building a client reads no file and opens no connection.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::header::HOST;
use reqwest::{ClientBuilder, Response, redirect, retry};
use rustls::client::Resumption;
use waystation_cluster::Credentials;
use waystation_crds::config::Egress;

use super::egress::{self, GuardedResolver};
use super::error::SetupError;
use super::no_answer::{NoAnswer, is_refused_tunnel};
use super::proxy::Proxy;
use super::request::{Content, RequestBase};
use super::resend::Resend;
use super::tls;
use crate::options::ProxySettings;

/// It is sent when the sender gave none.
const USER_AGENT: &str = concat!("waystation/", env!("CARGO_PKG_VERSION"));
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a connection may be silent before TCP, and HTTP/2 during a request, ask whether the receiver is there.
const KEEPALIVE: Duration = Duration::from_secs(15);
/// A destination's `timeout` can be longer than the kernel's timers can count.
const MAX_SILENCE: Duration = Duration::from_hours(24);
/// The most header lines in an HTTP/1 answer. hyper limits their bytes to about 400 KiB.
const MAX_ANSWER_HEADERS: usize = 1000;
/// The most bytes of headers in an HTTP/2 answer, and the most of its body that may be sent before any is read.
const HTTP2_ANSWER_BUFFER: u32 = 64 << 10;
/// How often one attempt sends a request again that the receiver has not processed.
const MAX_RESENDS: usize = 5;
/// rustls reserves room for this many sessions at once, at eight for each host. A client has one host, and perhaps a proxy.
const TLS_SESSIONS: usize = 24;

/// What a destination's connections depend on.
#[derive(Clone, Copy)]
pub(super) struct Transport<'a> {
    pub credentials: &'a Credentials,
    pub egress: &'a Egress,
    pub proxy: &'a ProxySettings,
    /// Whether header names are written as `Content-Type`.
    pub title_case_headers: bool,
    /// How long an attempt may wait for its answer.
    pub timeout: Duration,
}

/// How long opening a connection may take. reqwest divides this among a name's addresses, so one that drops packets
/// leaves time for the others. A destination with a long timeout may be slow to connect too.
fn connect_timeout(attempt_timeout: Duration) -> Duration {
    attempt_timeout.min(CONNECT_TIMEOUT.max(attempt_timeout / 3))
}

/// Makes requests to one host, and keeps its connections open between them.
pub(super) struct Connections {
    client: reqwest::Client,
    /// It is empty if `client` does not offer HTTP/2.
    fallback: Option<Http1Fallback>,
    proxy: Option<Proxy>,
    connect_timeout: Duration,
}

/// The client for a receiver that agrees to HTTP/2, and then asks for HTTP/1.1.
struct Http1Fallback {
    is_required: AtomicBool,
    client: LazyLock<Option<reqwest::Client>, Box<dyn FnOnce() -> Option<reqwest::Client> + Send>>,
}

impl Http1Fallback {
    fn new(builder: ClientBuilder) -> Self {
        Self { is_required: AtomicBool::new(false), client: LazyLock::new(Box::new(|| builder.build().ok())) }
    }

    fn client_if_required(&self) -> Option<&reqwest::Client> {
        if self.is_required.load(Ordering::Relaxed) { self.client.as_ref() } else { None }
    }
}

impl Connections {
    /// Sends a request, and returns the head of the receiver's answer. A refusal by the proxy is no such answer.
    pub(super) async fn execute(&self, request: Content) -> Result<Response, NoAnswer> {
        match (self.send(request).await, &self.proxy) {
            (Ok(response), Some(proxy)) if proxy.has_refused(response.status(), response.headers()) => {
                Err(NoAnswer::refused_by_proxy(response.status()))
            }
            (Ok(response), _) => Ok(response),
            (Err(error), Some(proxy)) => Err(Box::pin(self.failed_through(proxy, &error)).await),
            (Err(error), None) => Err(NoAnswer::new(&error, self.connect_timeout)),
        }
    }

    /// Sends a request, and sends it again while HTTP/2 says that the receiver has not processed it.
    async fn send(&self, request: Content) -> reqwest::Result<Response> {
        let Some(fallback) = &self.fallback else { return self.client.execute(request.into()).await };
        let mut resends = 0;
        loop {
            let client = fallback.client_if_required().unwrap_or(&self.client);
            let error = match client.execute(request.clone().into()).await {
                Ok(response) => return Ok(response),
                Err(error) => error,
            };
            match Resend::after(&error).filter(|_| resends < MAX_RESENDS) {
                None => return Err(error),
                Some(Resend::InHttp1) => fallback.is_required.store(true, Ordering::Relaxed),
                Some(Resend::AsBefore) => {}
            }
            resends += 1;
        }
    }

    async fn failed_through(&self, proxy: &Proxy, error: &reqwest::Error) -> NoAnswer {
        if is_refused_tunnel(error)
            && let Ok(Ok(status)) = tokio::time::timeout(self.connect_timeout, proxy.answer_to_tunnel()).await
            && !status.is_success()
        {
            return NoAnswer::refused_by_proxy(status);
        }
        NoAnswer::new(error, self.connect_timeout).through_proxy()
    }
}

impl Transport<'_> {
    /// `max_idle` is the most connections that are kept open between requests.
    pub(super) fn connections_for(&self, request: &RequestBase, max_idle: usize) -> Result<Connections, SetupError> {
        egress::check_literal(&request.url, self.egress)?;
        let proxy_url = self.proxy.for_url(&request.url);
        let proxy = proxy_url.map(|proxy| Proxy::new(proxy, &request.url)).transpose()?;
        let is_https = request.url.scheme() == "https";
        let mut tls = if is_https { tls::config(self.credentials) } else { tls::trusting_nobody() }?;
        tls.resumption = Resumption::in_memory_sessions(TLS_SESSIONS);
        let offering = |protocols: &[&str]| -> Result<ClientBuilder, SetupError> {
            let mut tls = tls.clone();
            tls.alpn_protocols = protocols.iter().map(|protocol| protocol.as_bytes().into()).collect();
            let resolver = GuardedResolver::new(self.egress, proxy_url, connect_timeout(self.timeout));
            let builder = self.builder(tls).pool_max_idle_per_host(max_idle).dns_resolver(resolver);
            let Some(proxy) = &proxy else { return Ok(builder) };
            Ok(builder.proxy(proxy.for_reqwest()?))
        };
        let http1 = offering(&["http/1.1"])?;
        let (builder, fallback) = if is_https && self.may_use_http2(request) {
            (offering(&["h2", "http/1.1"])?, Some(Http1Fallback::new(http1)))
        } else {
            (http1, None)
        };
        Ok(Connections { client: builder.build()?, fallback, proxy, connect_timeout: connect_timeout(self.timeout) })
    }

    fn builder(&self, tls: rustls::ClientConfig) -> ClientBuilder {
        // A connection on which nothing moves is closed just after its attempt has timed out. hyper would else wait
        // without end to write what it has buffered, or go on using a dead HTTP/2 connection.
        let longest_silence = self.timeout.min(MAX_SILENCE) + Duration::from_secs(1);
        let mut builder = reqwest::Client::builder()
            // An attempt is one request to one URL. The scheduler alone decides what follows it.
            .redirect(redirect::Policy::none())
            .retry(retry::never())
            // This turns off HTTP_PROXY and the like.
            .no_proxy()
            .user_agent(USER_AGENT)
            .tls_backend_preconfigured(tls)
            .connect_timeout(connect_timeout(self.timeout))
            .tcp_keepalive(KEEPALIVE)
            .tcp_user_timeout(longest_silence)
            // A success that cannot be parsed would make the message repeat for ever.
            .http1_allow_obsolete_multiline_headers_in_responses(true)
            .http1_allow_spaces_after_header_name_in_responses(true)
            .http1_ignore_invalid_headers_in_responses(true)
            .http1_max_headers(MAX_ANSWER_HEADERS)
            .http2_keep_alive_interval(KEEPALIVE)
            .http2_keep_alive_timeout(longest_silence)
            .http2_max_header_list_size(HTTP2_ANSWER_BUFFER)
            .http2_initial_stream_window_size(HTTP2_ANSWER_BUFFER);
        if self.title_case_headers {
            builder = builder.http1_title_case_headers();
        }
        builder
    }

    /// HTTP/2 takes the host from the URL, and receivers ignore or refuse a `Host` header that differs from it. It also
    /// writes every header name in lower case.
    fn may_use_http2(&self, request: &RequestBase) -> bool {
        !request.headers.contains_key(HOST) && !self.title_case_headers
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use http::HeaderMap;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{TcpListener, TcpSocket, TcpStream};
    use url::Url;

    use super::*;
    use crate::http::envelope_with_body;

    /// Linux drops the packets of new connections to a listener whose backlog is full.
    async fn listener_that_drops_packets() -> (TcpListener, TcpStream) {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
        let listener = socket.listen(0).unwrap();
        let backlog = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        (listener, backlog)
    }

    #[allow(deprecated, reason = "ring has no post-quantum key exchange, which these tests do not need")]
    fn base_and_builder(url: &Url, timeout: Duration) -> (RequestBase, ClientBuilder) {
        _ = rustls::crypto::ring::default_provider().install_default();
        let credentials = &Credentials::default();
        let request = RequestBase::new(url, &HeaderMap::new(), credentials).unwrap();
        let egress = &Egress::default();
        let builder =
            Transport { credentials, egress, proxy: &ProxySettings::default(), title_case_headers: false, timeout }
                .builder(tls::trusting_nobody().unwrap());
        (request, builder)
    }

    #[tokio::test]
    async fn a_request_that_is_dropped_is_not_completed_later() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = Url::parse(&format!("http://{}", listener.local_addr().unwrap())).unwrap();
        let (base, builder) = base_and_builder(&url, Duration::from_hours(1));
        let client = builder.build().unwrap();
        // The body is far larger than the kernel's buffers.
        let body = vec![0; 64 << 20];
        let envelope = envelope_with_body(&body);
        let first_byte = async {
            let (mut socket, _) = listener.accept().await.unwrap();
            socket.read_u8().await.unwrap();
            socket
        };

        let mut socket = tokio::select! {
            answer = client.execute(base.request(base.unchanged(&envelope), &envelope, 1).into()) => panic!("nothing has answered: {answer:?}"),
            socket = first_byte => socket,
        };

        let arrived = tokio::io::copy(&mut socket, &mut tokio::io::sink()).await.unwrap();
        assert!(arrived < body.len() as u64 / 2, "{arrived} bytes arrived");
    }

    #[tokio::test]
    async fn a_dead_address_of_a_name_does_not_hide_a_live_one() {
        let (dead, _backlog) = listener_that_drops_packets().await;
        let live = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let addresses = [dead.local_addr().unwrap(), live.local_addr().unwrap()];
        let url = Url::parse("http://localhost/").unwrap();
        let (_, builder) = base_and_builder(&url, Duration::from_secs(6));
        let client = builder.resolve_to_addrs("localhost", &addresses).build().unwrap();
        tokio::spawn(async move {
            let (mut socket, _) = live.accept().await.unwrap();
            socket.read_u8().await.unwrap();
            socket.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
            _ = socket.read_to_end(&mut Vec::new()).await;
        });

        let answer = tokio::time::timeout(Duration::from_secs(60), client.post(url).send()).await;

        assert_eq!(answer.unwrap().unwrap().remote_addr(), Some(addresses[1]));
    }
}
