//! Plain HTTP over any byte stream, which may be a socket or a port-forward.

use std::time::Duration;

use anyhow::{Context, bail};
use bytes::Bytes;
use http::{Request, StatusCode, Uri, header};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use waystation_crds::timespan;

/// How long connecting may take, and how long a request may take that the server answers without any work.
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// One HTTP/1 connection, which takes one request at a time.
pub(crate) struct Connection {
    sender: SendRequest<Full<Bytes>>,
    host: String,
}

impl Connection {
    /// Speaks HTTP over a stream that is already open. `host` is the `Host` header of each request.
    pub(crate) async fn over(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        host: &str,
    ) -> anyhow::Result<Self> {
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Self { sender, host: host.into() })
    }

    /// Connects to the host and port of an `http` URL.
    pub(crate) async fn to(url: &str) -> anyhow::Result<Self> {
        let uri = url.parse::<Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http") | None));
        let authority = uri.as_ref().and_then(Uri::authority).context("not an http URL")?;
        let host = authority.host().trim_matches(['[', ']']);
        let port = authority.port_u16().unwrap_or(80);
        let socket = within(CONNECT_TIMEOUT, TcpStream::connect((host, port))).await??;
        Self::over(socket, authority.as_str()).await
    }

    /// Whether the other end is known to have closed it.
    pub(crate) fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }

    /// Sends a request, and returns the status and the body of an answer that is complete within `limit`.
    pub(crate) async fn send(
        &mut self,
        request: http::request::Builder,
        body: Vec<u8>,
        limit: Duration,
    ) -> anyhow::Result<(StatusCode, Bytes)> {
        let request = request.header(header::HOST, &self.host).body(body.into())?;
        let exchange = async {
            self.sender.ready().await?;
            let response = self.sender.send_request(request).await?;
            let status = response.status();
            Ok((status, response.collect().await?.to_bytes()))
        };
        within(limit, exchange).await?
    }
}

pub(crate) async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> anyhow::Result<T> {
    timeout(limit, work).await.ok().with_context(|| format!("no answer within {}", timespan::format(limit)))
}

/// Succeeds if a GET of this URL is answered with a 2xx.
pub(crate) async fn healthcheck(url: &str) -> anyhow::Result<()> {
    let get = async {
        let path = url.parse::<Uri>()?.path_and_query().map_or("/".into(), ToString::to_string);
        Connection::to(url).await?.send(Request::get(path), Vec::new(), CONNECT_TIMEOUT).await
    };
    let (status, _body) = get.await.with_context(|| url.to_owned())?;
    if !status.is_success() {
        bail!("{url} answered {status}");
    }
    Ok(())
}
