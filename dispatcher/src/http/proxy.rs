//! The forward proxy of a destination, and telling its own refusals from the receiver's answers.

use std::io;

use http::header::{PROXY_AUTHENTICATE, SERVER, VIA};
use http::{HeaderMap, HeaderValue, StatusCode, Uri};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use url::Url;

use super::auth;
use super::error::SetupError;

/// The most that is read of the proxy's status line.
const MAX_STATUS_LINE_BYTES: u64 = 256;

/// The proxy through which one URL is reached. It does not implement `Debug`, since it may hold a password.
pub(super) struct Proxy {
    /// Its host and port.
    address: String,
    login: Option<HeaderValue>,
    /// The receiver's host and port, if requests go in a tunnel, as they do for `https`.
    tunnel_to: Option<String>,
}

impl Proxy {
    pub(super) fn new(proxy: &Url, receiver: &Url) -> Result<Self, SetupError> {
        let login = auth::basic_login(proxy).map(|login| auth::sensitive(&login)).transpose()?;
        let tunnel_to = (receiver.scheme() == "https").then(|| host_and_port(receiver));
        Ok(Self { address: host_and_port(proxy), login, tunnel_to })
    }

    pub(super) fn for_reqwest(&self) -> Result<reqwest::Proxy, SetupError> {
        let origin = format!("http://{}", self.address);
        // reqwest silently goes around a proxy whose URL is not a valid `Uri`.
        origin.parse::<Uri>()?;
        let proxy = reqwest::Proxy::all(origin)?;
        match &self.login {
            Some(login) => Ok(proxy.custom_http_auth(login.clone())),
            None => Ok(proxy),
        }
    }

    /// Whether an answer is the proxy's own. One that comes through a tunnel never is.
    pub(super) fn has_refused(&self, status: StatusCode, headers: &HeaderMap) -> bool {
        let is_failure = status.is_client_error() || status.is_server_error();
        self.tunnel_to.is_none() && is_failure && is_from_a_proxy(status, headers)
    }

    /// Asks for the tunnel once more, and returns the status of the answer. reqwest does not pass that on.
    pub(super) async fn answer_to_tunnel(&self) -> io::Result<StatusCode> {
        let receiver = self.tunnel_to.as_ref().ok_or(io::ErrorKind::Unsupported)?;
        let mut request = format!("CONNECT {receiver} HTTP/1.1\r\nHost: {receiver}\r\n").into_bytes();
        if let Some(login) = &self.login {
            request.extend([b"Proxy-Authorization: ", login.as_bytes(), b"\r\n"].concat());
        }
        request.extend(b"\r\n");
        let mut socket = TcpStream::connect(&self.address).await?;
        socket.write_all(&request).await?;
        let mut line = Vec::new();
        BufReader::new(socket.take(MAX_STATUS_LINE_BYTES)).read_until(b'\n', &mut line).await?;
        let code = line.split(u8::is_ascii_whitespace).nth(1).unwrap_or_default();
        StatusCode::from_bytes(code).map_err(io::Error::other)
    }
}

fn host_and_port(url: &Url) -> String {
    format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default())
}

/// HTTP has no one mark for an answer that a proxy made itself, so this knows the standard ones and two proxies' own.
fn is_from_a_proxy(status: StatusCode, headers: &HeaderMap) -> bool {
    let has = |name: &str, text: &str| {
        headers.get_all(name).iter().any(|value| String::from_utf8_lossy(value.as_bytes()).contains(text))
    };
    // Tinyproxy adds `Via` to the answers that it passes on.
    let is_from_tinyproxy = has(SERVER.as_str(), "tinyproxy") && !headers.contains_key(VIA);
    status == StatusCode::PROXY_AUTHENTICATION_REQUIRED
        || headers.contains_key(PROXY_AUTHENTICATE)
        || has("proxy-status", "error=")
        || headers.contains_key("x-squid-error")
        || is_from_tinyproxy
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_failure_with_a_proxys_mark_is_its_refusal_and_never_in_a_tunnel() {
        let proxy = Url::parse("http://proxy.test").unwrap();
        let plain = Proxy::new(&proxy, &Url::parse("http://receiver.test").unwrap()).unwrap();
        let tunnel = Proxy::new(&proxy, &Url::parse("https://receiver.test").unwrap()).unwrap();
        for (status, name, value, is_refusal) in [
            (407, "server", "any", true),
            (403, "x-squid-error", "ERR_ACCESS_DENIED 0", true),
            (500, "server", "tinyproxy/1.11.1", true),
            (403, "proxy-status", "gate; error=http_request_denied", true),
            (403, "proxy-status", "gate; received-status=403", false),
            (403, "server", "nginx", false),
            (200, "server", "tinyproxy/1.11.1", false),
        ] {
            let status = StatusCode::from_u16(status).unwrap();
            let headers = HeaderMap::from_iter([(name.parse().unwrap(), HeaderValue::from_static(value))]);
            assert_eq!(plain.has_refused(status, &headers), is_refusal, "{status} {value}");
            assert!(!tunnel.has_refused(status, &headers));
        }
    }
}
