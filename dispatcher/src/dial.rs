//! An HTTP client for one destination: whom it trusts, who it is, and which addresses it may dial.

use std::sync::{Arc, LazyLock};

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{Client, Proxy, redirect};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use url::{Host, Url};
use waystation_crds::config::Egress;
use waystation_queue::Credentials;

use crate::Options;

/// Read once, for all destinations. A machine with none still serves `http` and private CAs.
static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

pub(crate) fn client(
    url: &Url,
    credentials: &Credentials,
    egress: &Egress,
    handlers: usize,
    options: &Options,
) -> Result<Client, String> {
    // An address in the URL never reaches the resolver.
    match url.host() {
        Some(Host::Ipv4(address)) => egress.check(address.into())?,
        Some(Host::Ipv6(address)) => egress.check(address.into())?,
        _ => {}
    }
    let builder = Client::builder()
        .redirect(redirect::Policy::none())
        .no_proxy()
        .pool_max_idle_per_host(handlers)
        .pool_idle_timeout(options.connection_lifetime)
        .tls_backend_preconfigured(tls(url, credentials).map_err(|cause| format!("cannot set up TLS: {cause}"))?);
    let builder = match &options.proxy {
        Some(proxy) => builder.proxy(Proxy::all(proxy.clone()).map_err(|_| "--proxy is not a usable URL")?),
        None => builder.dns_resolver(GuardedResolver(Arc::new(egress.clone()))),
    };
    builder.build().map_err(|error| error.without_url().to_string())
}

fn tls(url: &Url, credentials: &Credentials) -> Result<ClientConfig, Box<dyn std::error::Error>> {
    let certificates = |pem: &str| CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
    let roots = match &credentials.ca {
        Some(pem) => {
            let mut roots = RootCertStore::empty();
            certificates(pem)?.into_iter().try_for_each(|certificate| roots.add(certificate))?;
            Arc::new(roots)
        }
        None if url.scheme() == "https" => SYSTEM_ROOTS.clone(),
        None => Arc::new(RootCertStore::empty()),
    };
    let provider = rustls::crypto::CryptoProvider::get_default().ok_or("no TLS provider is installed")?.clone();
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
struct GuardedResolver(Arc<Egress>);

impl Resolve for GuardedResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let egress = self.0.clone();
        Box::pin(async move {
            let mut denial = None;
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let permitted: Vec<_> =
                found.filter(|a| egress.check(a.ip()).map_err(|rule| _ = denial.get_or_insert(rule)).is_ok()).collect();
            match denial {
                Some(rule) if permitted.is_empty() => Err(rule.into()),
                _ => Ok(Box::new(permitted.into_iter()) as Addrs),
            }
        })
    }
}
