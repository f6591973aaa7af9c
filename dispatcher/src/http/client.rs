//! Opening a connection to one destination: whom it trusts, who it is, and which addresses it may dial.

use std::error::Error;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use futures::future::BoxFuture;
use http::{HeaderValue, Uri};
use http_body_util::Full;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::dns::Name;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;
use tower_service::Service;
use url::{Host, Url};
use waystation_crds::config::Egress;
use waystation_queue::Credentials;

pub(crate) type Failure = Box<dyn Error + Send + Sync>;

/// Bounds an answer's headers.
const LARGEST_BUFFER: usize = 64 << 10;

/// Read once, for all destinations. A machine with none still serves `http` and private CAs.
static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

pub(crate) struct Dialer {
    origin: Uri,
    tcp: HttpConnector<GuardedResolver>,
    tls: Option<(TlsConnector, ServerName<'static>)>,
    /// With the credentials in its URL.
    proxy: Option<(Uri, Option<HeaderValue>)>,
}

/// Dropping it closes the socket at once, with whatever is left unsent.
pub(crate) struct Connection {
    pub sender: SendRequest<Full<Bytes>>,
    _driver: AbortOnDropHandle<hyper::Result<()>>,
}

/// The user and password in a URL, as a `Basic` header's value.
pub(crate) fn basic_login(url: &Url) -> Option<String> {
    let login =
        percent_decode_str(&format!("{}:{}", url.username(), url.password().unwrap_or_default())).collect::<Vec<_>>();
    (login != b":").then(|| format!("Basic {}", BASE64_STANDARD.encode(login)))
}

impl Dialer {
    pub(crate) fn new(
        url: &Url,
        credentials: &Credentials,
        egress: &Egress,
        proxy: Option<&Url>,
    ) -> Result<Self, Failure> {
        // An address in the URL never reaches the resolver.
        let name = match url.host().ok_or("the URL has no host")? {
            Host::Ipv4(address) => egress.check(address.into()).map(|()| Ok(address.into()))?,
            Host::Ipv6(address) => egress.check(address.into()).map(|()| Ok(address.into()))?,
            Host::Domain(name) => ServerName::try_from(name.to_owned()),
        };
        let tls = match url.scheme() {
            "https" => {
                Some((Arc::new(tls(credentials).map_err(|cause| format!("cannot set up TLS: {cause}"))?).into(), name?))
            }
            _ => None,
        };
        // A proxy resolves the destination's name itself, and its own address is the administrator's choice.
        let mut tcp =
            HttpConnector::new_with_resolver(GuardedResolver(proxy.is_none().then(|| Arc::new(egress.clone()))));
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let origin = |url: &Url| url.origin().ascii_serialization().parse::<Uri>();
        let proxy = match proxy {
            Some(proxy) => Some((origin(proxy)?, basic_login(proxy).map(HeaderValue::try_from).transpose()?)),
            None => None,
        };
        Ok(Self { origin: origin(url)?, tcp, tls, proxy })
    }

    /// Present if requests go to a proxy as they are, and not through a tunnel. It holds the proxy's credentials.
    pub(crate) fn forwarding_proxy(&self) -> Option<Option<&HeaderValue>> {
        self.proxy.as_ref().filter(|_| self.tls.is_none()).map(|(_, login)| login.as_ref())
    }

    pub(crate) async fn connect(&self) -> Result<Connection, Failure> {
        let (mut tcp, origin) = (self.tcp.clone(), self.origin.clone());
        let socket = match (&self.proxy, &self.tls) {
            (None, _) => tcp.call(origin).await?,
            (Some((proxy, _)), None) => tcp.call(proxy.clone()).await?,
            (Some((proxy, login)), Some(_)) => {
                login.iter().cloned().fold(Tunnel::new(proxy.clone(), tcp), Tunnel::with_auth).call(origin).await?
            }
        };
        match &self.tls {
            Some((tls, name)) => {
                let secured = tls.connect(name.clone(), socket.into_inner()).await;
                speak_http(secured.map_err(|cause| format!("TLS handshake failed: {cause}"))?).await
            }
            None => speak_http(socket.into_inner()).await,
        }
    }
}

async fn speak_http(socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Result<Connection, Failure> {
    let (sender, driver) = http1::Builder::new().max_buf_size(LARGEST_BUFFER).handshake(TokioIo::new(socket)).await?;
    Ok(Connection { sender, _driver: AbortOnDropHandle::new(tokio::spawn(driver)) })
}

fn tls(credentials: &Credentials) -> Result<ClientConfig, Failure> {
    let certificates = |pem: &str| CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
    let roots = match &credentials.ca {
        Some(pem) => {
            let mut roots = RootCertStore::empty();
            certificates(pem)?.into_iter().try_for_each(|certificate| roots.add(certificate))?;
            Arc::new(roots)
        }
        None => SYSTEM_ROOTS.clone(),
    };
    let provider = CryptoProvider::get_default().ok_or("no TLS provider is installed")?.clone();
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    Ok(match &credentials.identity {
        Some((chain, key)) => {
            builder.with_client_auth_cert(certificates(chain)?, PrivateKeyDer::from_pem_slice(key.as_bytes())?)?
        }
        None => builder.with_no_client_auth(),
    })
}

/// Hands out only permitted addresses, so the ones that are checked are the ones that are dialled.
#[derive(Clone)]
struct GuardedResolver(Option<Arc<Egress>>);

impl Service<Name> for GuardedResolver {
    type Response = std::vec::IntoIter<SocketAddr>;
    type Error = Failure;
    type Future = BoxFuture<'static, Result<Self::Response, Failure>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, name: Name) -> Self::Future {
        let egress = self.0.clone();
        Box::pin(async move {
            let (mut permitted, mut denial) = (Vec::new(), None);
            for address in tokio::net::lookup_host((name.as_str(), 0)).await? {
                match egress.as_ref().map_or(Ok(()), |egress| egress.check(address.ip())) {
                    Ok(()) => permitted.push(address),
                    Err(rule) => _ = denial.get_or_insert(rule),
                }
            }
            denial.filter(|_| permitted.is_empty()).map_or(Ok(permitted.into_iter()), |rule| Err(rule.into()))
        })
    }
}
