//! The egress rules, applied to the addresses that are really dialled.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Url};
use waystation_crds::config::Egress;

use super::error::Denied;

/// Counts the look-ups, so that each starts from another address.
static LOOKUPS: AtomicUsize = AtomicUsize::new(0);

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
    /// The addresses of one IP version share the connect timeout, so too many would leave none enough time.
    most_addresses: usize,
}

impl GuardedResolver {
    pub(super) fn new(egress: &Egress, proxy: Option<&Url>, connect_timeout: Duration) -> Self {
        Self {
            egress: Arc::new(egress.clone()),
            proxy_host: proxy.and_then(Url::host_str).map(String::from),
            most_addresses: (connect_timeout.as_secs() as usize).max(2),
        }
    }
}

impl Resolve for GuardedResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let egress = self.egress.clone();
        let is_proxy = self.proxy_host.as_deref() == Some(name.as_str());
        let most = self.most_addresses;
        Box::pin(async move {
            let mut addresses: Vec<_> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            if !is_proxy {
                addresses = permitted(addresses, &egress)?;
            }
            let turn = LOOKUPS.fetch_add(1, Ordering::Relaxed);
            Ok(Box::new(at_most(addresses, most, turn).into_iter()) as Addrs)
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

/// At most `most` addresses of each IP version. If there are more, `turn` chooses which, so that each gets its chance.
fn at_most(addresses: Vec<SocketAddr>, most: usize, turn: usize) -> Vec<SocketAddr> {
    let prefers_ipv4 = addresses.first().is_some_and(SocketAddr::is_ipv4);
    let (preferred, others): (Vec<_>, Vec<_>) =
        addresses.into_iter().partition(|address| address.is_ipv4() == prefers_ipv4);
    let choose = |mut version: Vec<SocketAddr>| {
        if version.len() > most {
            let start = turn % version.len();
            version.rotate_left(start);
            version.truncate(most);
        }
        version
    };
    [choose(preferred), choose(others)].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_many_addresses_is_tried_a_few_at_a_time_in_both_ip_versions() {
        let parse = |texts: &[&str]| Vec::from_iter(texts.iter().map(|text| SocketAddr::new(text.parse().unwrap(), 0)));
        let all = parse(&["::1", "127.0.0.1", "127.0.0.2", "127.0.0.3"]);
        assert_eq!(at_most(all.clone(), 3, 2), all);
        assert_eq!(at_most(all, 2, 2), parse(&["::1", "127.0.0.3", "127.0.0.1"]));
    }
}
