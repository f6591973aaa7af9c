//! One destination's connections. Each request has one to itself, so there are never more than handlers.

use bytes::Bytes;
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::{HeaderMap, HeaderValue, Method, Request, Response, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use parking_lot::Mutex;
use url::{Position, Url};

use super::client::{Connection, Dialer, Failure};

pub(crate) struct Pool {
    dialer: Dialer,
    uri: Uri,
    host: HeaderValue,
    idle: Mutex<Vec<Connection>>,
}

impl Pool {
    pub(crate) fn new(url: &Url, dialer: Dialer) -> Result<Self, Failure> {
        let origin = dialer.forwarding_proxy().map(|_| url.origin().ascii_serialization()).unwrap_or_default();
        let uri = (origin + &url[Position::BeforePath..Position::AfterQuery]).parse()?;
        Ok(Self { dialer, uri, host: url[Position::BeforeHost..Position::AfterPort].parse()?, idle: Mutex::default() })
    }

    /// Returns the answer's head. Its connection may go to [`Self::keep`] once the body has been read to its end.
    pub(crate) async fn post(
        &self,
        mut headers: HeaderMap,
        body: Bytes,
    ) -> Result<(Response<Incoming>, Connection), Failure> {
        headers.entry(HOST).or_insert_with(|| self.host.clone());
        headers.extend(self.dialer.forwarding_proxy().flatten().map(|login| (PROXY_AUTHORIZATION, login.clone())));
        let mut request = Request::new(Full::new(body));
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) = (Method::POST, self.uri.clone(), headers);
        loop {
            let idle = self.idle.lock().pop();
            let Some(mut connection) = idle else { break };
            // The destination may have closed an idle connection. If nothing was written to it, the next is tried.
            if connection.sender.ready().await.is_ok() {
                match connection.sender.try_send_request(request).await {
                    Ok(response) => return Ok((response, connection)),
                    Err(mut error) => request = error.take_message().ok_or_else(|| error.into_error())?,
                }
            }
        }
        // Boxed, or every request would carry the room for a TLS handshake.
        let mut connection = Box::pin(self.dialer.connect()).await?;
        Ok((connection.sender.send_request(request).await?, connection))
    }

    pub(crate) fn keep(&self, connection: Connection) {
        self.idle.lock().push(connection);
    }
}
