//! The hosts that are dialled directly although there is a proxy.

use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use url::{Host, Url};

/// A list of names, addresses and CIDRs, as `--no-proxy` takes it: separated by commas.
#[derive(Clone, Debug, Default)]
pub struct NoProxy(Vec<Entry>);

#[derive(Clone, Debug)]
enum Entry {
    Everything,
    /// This name, and every name under it.
    Domain(String),
    /// The addresses in this network, where a URL has one written in it.
    Network(IpNet),
}

/// An entry of `--no-proxy` that could never match.
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a host name, an address or a CIDR. Give no scheme or port")]
pub struct InvalidNoProxy(String);

impl NoProxy {
    /// Whether this URL skips the proxy.
    pub(crate) fn covers(&self, url: &Url) -> bool {
        url.host().is_some_and(|host| self.0.iter().any(|entry| entry.covers(&host)))
    }
}

impl FromStr for NoProxy {
    type Err = InvalidNoProxy;

    fn from_str(list: &str) -> Result<Self, InvalidNoProxy> {
        let texts = list.split(',').map(str::trim).filter(|text| !text.is_empty());
        let entries = texts.map(|text| Entry::parse(text).ok_or_else(|| InvalidNoProxy(text.into())));
        entries.collect::<Result<_, _>>().map(Self)
    }
}

impl Entry {
    fn parse(text: &str) -> Option<Self> {
        if text == "*" {
            return Some(Self::Everything);
        }
        if let Ok(network) = text.parse() {
            return Some(Self::Network(network));
        }
        if let Ok(address) = text.parse::<IpAddr>() {
            return Some(Self::Network(address.into()));
        }
        let name = text.strip_prefix("*.").or_else(|| text.strip_prefix('.')).unwrap_or(text);
        match Host::parse(name.trim_end_matches('.')).ok()? {
            Host::Domain(name) => {
                let is_name = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
                is_name.then_some(Self::Domain(name))
            }
            Host::Ipv6(address) => Some(Self::Network(IpAddr::from(address).into())),
            // This is a short form such as `10.1`, which looks like a network and is read as one address.
            Host::Ipv4(_) => None,
        }
    }

    fn covers(&self, host: &Host<&str>) -> bool {
        match (self, host) {
            (Self::Everything, _) => true,
            (Self::Domain(domain), Host::Domain(name)) => {
                let before = name.trim_end_matches('.').strip_suffix(domain.as_str());
                before.is_some_and(|before| before.is_empty() || before.ends_with('.'))
            }
            (Self::Network(network), Host::Ipv4(address)) => network.contains(&IpAddr::from(*address)),
            (Self::Network(network), Host::Ipv6(address)) => network.contains(&address.to_canonical()),
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn covers(list: &str, host: &str) -> bool {
        list.parse::<NoProxy>().unwrap().covers(&Url::parse(&format!("http://{host}:81/")).unwrap())
    }

    #[test]
    fn a_name_covers_those_under_it_and_a_network_covers_its_addresses() {
        let list = "Example.test, .svc,*.bücher.test,, 10.0.0.0/8,192.0.2.1,fd00::/8,[::1]";
        for host in ["example.test", "a.EXAMPLE.test.", "a.shop.svc", "bücher.test", "10.1.2.3", "192.0.2.1"] {
            assert!(covers(list, host), "{host}");
        }
        for host in ["[fd00::1]", "[::1]", "[::ffff:10.0.0.1]"] {
            assert!(covers(list, host), "{host}");
        }
        for host in ["notexample.test", "example.test.other", "svc.test", "11.0.0.1", "192.0.2.2", "[::2]"] {
            assert!(!covers(list, host), "{host}");
            assert!(covers("*", host) && !covers("", host));
        }
    }

    #[test]
    fn an_entry_that_could_never_match_is_refused_by_name() {
        for entry in ["10.0.0.0/33", "a.test:8080", "http://a.test", "a b", "10.*", "10.1", "a.test;b.test", "."] {
            let error = format!("good.test,{entry}").parse::<NoProxy>().unwrap_err();
            assert!(error.to_string().starts_with(&format!("{entry:?} is not")), "{error}");
        }
    }
}
