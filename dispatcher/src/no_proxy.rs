//! The hosts that are dialled directly although there is a proxy.

use std::net::IpAddr;
use std::str::FromStr;
use std::sync::Arc;

use hyper_util::client::proxy::matcher::Matcher;
use ipnet::IpNet;
use url::{Host, Url};

/// The matcher answers with the proxy to use, so it must have one. This one is never dialled.
const ANY_PROXY: &str = "http://proxy.invalid";

/// A list of names, addresses and CIDRs, as `--no-proxy` takes it: separated by commas.
#[derive(Clone, Debug, Default)]
pub struct NoProxy(Option<Arc<Matcher>>);

/// An entry of `--no-proxy` that could never match.
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a host name, an address or a CIDR. Give no scheme or port")]
pub struct InvalidNoProxy(String);

impl NoProxy {
    /// Whether this URL skips the proxy.
    pub(crate) fn covers(&self, url: &Url) -> bool {
        let (Some(matcher), Some(host)) = (&self.0, url.host()) else { return false };
        let host = match host {
            Host::Domain(name) => Host::Domain(name.trim_end_matches('.')),
            Host::Ipv6(address) => address.to_ipv4_mapped().map_or(host, Host::Ipv4),
            Host::Ipv4(_) => host,
        };
        format!("http://{host}").parse().is_ok_and(|uri| matcher.intercept(&uri).is_none())
    }
}

impl FromStr for NoProxy {
    type Err = InvalidNoProxy;

    fn from_str(list: &str) -> Result<Self, InvalidNoProxy> {
        let mut entries = Vec::new();
        for text in list.split(',').map(str::trim).filter(|text| !text.is_empty()) {
            entries.push(for_matcher(text).ok_or_else(|| InvalidNoProxy(text.into()))?);
        }
        Ok(Self(Some(Arc::new(Matcher::builder().all(ANY_PROXY).no(entries.join(",")).build()))))
    }
}

/// An entry as the matcher spells it. The matcher would take an invalid one for a name, and never match it.
fn for_matcher(entry: &str) -> Option<String> {
    // The matcher's own `*` covers names only.
    if entry == "*" {
        return Some("*,0.0.0.0/0,::/0".into());
    }
    if entry.parse::<IpNet>().is_ok() || entry.parse::<IpAddr>().is_ok() {
        return Some(entry.into());
    }
    let name = entry.strip_prefix("*.").or_else(|| entry.strip_prefix('.')).unwrap_or(entry);
    match Host::parse(name.trim_end_matches('.')).ok()? {
        Host::Domain(name) => {
            let is_name = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
            is_name.then_some(name)
        }
        Host::Ipv6(address) => Some(address.to_string()),
        // This is a short form such as `10.1`, which looks like a network and is read as one address.
        Host::Ipv4(_) => None,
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
