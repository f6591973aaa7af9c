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

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Connection {
    sender: SendRequest<Full<Bytes>>,
    host: String,
}

impl Connection {
    pub(crate) async fn over(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        host: &str,
    ) -> anyhow::Result<Self> {
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Self { sender, host: host.into() })
    }

    pub(crate) async fn to(url: &str) -> anyhow::Result<Self> {
        let uri = url.parse::<Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http") | None));
        let authority = uri.as_ref().and_then(Uri::authority).context("not an http URL")?;
        let address = (authority.host().trim_matches(['[', ']']), authority.port_u16().unwrap_or(80));
        let socket = tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await??;
        Self::over(socket, authority.as_str()).await
    }

    pub(crate) async fn send(
        &mut self,
        request: http::request::Builder,
        body: Vec<u8>,
    ) -> anyhow::Result<(StatusCode, Bytes)> {
        self.sender.ready().await?;
        let response = self.sender.send_request(request.header(header::HOST, &self.host).body(body.into())?).await?;
        Ok((response.status(), response.collect().await?.to_bytes()))
    }
}

pub(crate) async fn healthcheck(url: &str) -> anyhow::Result<()> {
    let get = async {
        let path = url.parse::<Uri>()?.path_and_query().map_or("/".into(), ToString::to_string);
        Connection::to(url).await?.send(Request::get(path), Vec::new()).await
    };
    match tokio::time::timeout(CONNECT_TIMEOUT, get).await?.with_context(|| url.to_owned())? {
        (status, _) if status.is_success() => Ok(()),
        (status, _) => bail!("{url} answered {status}"),
    }
}
