//! The sending side: ordinary posts, bulk posts, and requests written byte by byte.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, Method};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::PATIENCE;

const BULK_CONNECTIONS: usize = 64;

/// A client for plain HTTP on loopback: no proxy, no redirects, no CA roots to load.
pub fn http_client() -> reqwest::Client {
    client_builder().tls_certs_only([]).build().expect("an HTTP client")
}

pub(crate) fn client_builder() -> reqwest::ClientBuilder {
    crate::certificates::install_crypto();
    reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).timeout(PATIENCE)
}

/// What ingest answered.
#[derive(Clone, Debug)]
pub struct Answer {
    /// The answer's status.
    pub status: u16,
    /// The answer's headers.
    pub headers: HeaderMap,
    /// The answer's body.
    pub body: Bytes,
}

impl Answer {
    /// The first value of a header, if that is text.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Parses the body, which must be JSON.
    #[track_caller]
    pub fn json(&self) -> Value {
        let parsed = serde_json::from_slice(&self.body);
        assert!(parsed.is_ok(), "the answer is not JSON: {self:?}");
        parsed.unwrap_or_default()
    }

    /// Asserts a 202 and returns its JSON.
    #[track_caller]
    pub fn accepted(&self) -> Value {
        assert_eq!(self.status, 202, "{self:?}");
        self.json()
    }

    /// Asserts a 202 and returns the message id.
    #[track_caller]
    pub fn id(&self) -> String {
        self.accepted()["id"].as_str().expect("a message id").to_owned()
    }

    /// Asserts a refusal with this status, and returns its problem document.
    #[track_caller]
    pub fn refused(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{self:?}");
        assert_eq!(self.header("content-type"), Some("application/problem+json"), "{self:?}");
        self.json()
    }
}

/// Posts messages to one ingest.
#[derive(Clone)]
pub struct Sender {
    address: SocketAddr,
    client: reqwest::Client,
}

impl Sender {
    /// A sender for the ingest at this address.
    pub fn new(address: SocketAddr) -> Self {
        Self { address, client: http_client() }
    }

    /// The address that it posts to.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Posts a body to `/`. Panics if no answer comes.
    pub async fn post(&self, body: impl Into<Bytes>) -> Answer {
        self.post_with(&[], body).await
    }

    /// Posts a body to `/` with these headers. Panics if no answer comes.
    pub async fn post_with(&self, headers: &[(&str, &str)], body: impl Into<Bytes>) -> Answer {
        self.post_to("/", headers, body).await
    }

    /// Posts a body to a path with these headers. Panics if no answer comes.
    pub async fn post_to(&self, path: &str, headers: &[(&str, &str)], body: impl Into<Bytes>) -> Answer {
        self.request(Method::POST, path, headers, body).await.expect("an answer from ingest")
    }

    /// Any request. An error means that no answer came.
    pub async fn request(
        &self,
        method: Method,
        path: &str,
        headers: &[(&str, &str)],
        body: impl Into<Bytes>,
    ) -> reqwest::Result<Answer> {
        let mut request = self.client.request(method, format!("http://{}{path}", self.address)).body(body.into());
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let response = request.send().await?;
        let status = response.status().as_u16();
        let headers = response.headers().clone();
        Ok(Answer { status, headers, body: response.bytes().await? })
    }

    /// Posts `count` messages over many connections, in no fixed order, and asserts a 202 for each.
    ///
    /// Like a real sender it repeats a message after a 503, so a destination may get that one twice.
    pub async fn post_many<B: Into<Bytes>>(&self, count: usize, body: impl Fn(usize) -> B) {
        let next = AtomicUsize::new(0);
        let lanes = (0..BULK_CONNECTIONS.min(count)).map(|_| async {
            let mut connection = self.connect().await;
            while let index = next.fetch_add(1, Ordering::Relaxed)
                && index < count
            {
                let body = body(index).into();
                let head = format!("POST / HTTP/1.1\r\nHost: hub\r\nContent-Length: {}\r\n\r\n", body.len());
                self.repeat_until_accepted(&mut connection, &[head.as_bytes(), &body].concat()).await;
            }
        });
        futures::future::join_all(lanes).await;
    }

    async fn repeat_until_accepted(&self, connection: &mut RawConnection, request: &[u8]) {
        let start = std::time::Instant::now();
        loop {
            connection.write(request).await;
            match connection.answer().await {
                Some(answer) if answer.status == 202 => return,
                Some(answer) if answer.status == 503 && start.elapsed() < PATIENCE => {}
                other => panic!("a message was not accepted: {other:?}"),
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
            *connection = self.connect().await;
        }
    }

    /// Writes these bytes on a new connection and reads one answer.
    pub async fn raw(&self, request: impl AsRef<[u8]>) -> Answer {
        let mut connection = self.connect().await;
        connection.write(request).await;
        connection.answer().await.expect("an answer before the connection closed")
    }

    /// Opens a connection on which the test writes the bytes itself.
    pub async fn connect(&self) -> RawConnection {
        let stream = TcpStream::connect(self.address).await.expect("a connection to ingest");
        stream.set_nodelay(true).expect("TCP_NODELAY");
        RawConnection(BufReader::new(stream))
    }
}

/// A connection on which the test writes the bytes itself.
pub struct RawConnection(BufReader<TcpStream>);

impl RawConnection {
    /// Writes these bytes. Returns false if the server has closed the connection, as it may when it refuses a request early.
    pub async fn write(&mut self, bytes: impl AsRef<[u8]>) -> bool {
        self.0.write_all(bytes.as_ref()).await.is_ok()
    }

    /// The next answer, a `100 Continue` included, or `None` if the connection closes first.
    pub async fn answer(&mut self) -> Option<Answer> {
        tokio::time::timeout(PATIENCE, self.read_answer()).await.expect("an answer or a closed connection")
    }

    async fn read_answer(&mut self) -> Option<Answer> {
        let status = self.line().await?.split(' ').nth(1)?.parse().ok()?;
        let mut headers = HeaderMap::new();
        while let Some((name, value)) = self.line().await?.split_once(':') {
            headers.append(name.parse::<HeaderName>().ok()?, value.trim().parse().ok()?);
        }
        let length = headers.get("content-length").and_then(|value| value.to_str().ok()?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        self.0.read_exact(&mut body).await.ok()?;
        Some(Answer { status, headers, body: body.into() })
    }

    async fn line(&mut self) -> Option<String> {
        let mut line = String::new();
        (self.0.read_line(&mut line).await.ok()? > 0).then_some(line)
    }
}
