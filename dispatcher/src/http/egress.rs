//! The egress rules, applied to the addresses that are really dialled.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Url};
use waystation_crds::config::Egress;

use super::error::Denied;

/// Checks an address that is written in a URL, since that never reaches [`GuardedResolver`].
pub(super) fn check_literal(url: &Url, egress: &Egress) -> Result<(), Denied> {
    let address = match url.host() {
        Some(Host::Ipv4(address)) => IpAddr::from(address),
        Some(Host::Ipv6(address)) => IpAddr::from(address),
        Some(Host::Domain(_)) | None => return Ok(()),
    };
    egress.check(address).map_err(Denied)
}

/// Resolves a name to its permitted addresses only, so the ones that are checked are the ones that are dialled.
pub(super) struct GuardedResolver {
    egress: Arc<Egress>,
    /// The proxy's address is the administrator's own choice, so the rules do not apply to this name.
    proxy_host: Option<String>,
}

impl GuardedResolver {
    pub(super) fn new(egress: &Egress, proxy: Option<&Url>) -> Self {
        Self { egress: Arc::new(egress.clone()), proxy_host: proxy.and_then(Url::host_str).map(String::from) }
    }
}

impl Resolve for GuardedResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let egress = self.egress.clone();
        let is_proxy = self.proxy_host.as_deref() == Some(name.as_str());
        Box::pin(async move {
            let mut addresses: Vec<_> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            if !is_proxy {
                addresses = permitted(addresses, &egress)?;
            }
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

/// The addresses that may be dialled. If the rules leave none, the error is that of the first.
fn permitted(addresses: Vec<SocketAddr>, egress: &Egress) -> Result<Vec<SocketAddr>, Denied> {
    let mut permitted = Vec::new();
    let mut first_denial = None;
    for address in addresses {
        match egress.check(address.ip()) {
            Ok(()) => permitted.push(address),
            Err(rule) => first_denial = first_denial.or(Some(Denied(rule))),
        }
    }
    match first_denial {
        Some(denial) if permitted.is_empty() => Err(denial),
        _ => Ok(permitted),
    }
}
