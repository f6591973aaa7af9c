//! Which of a sender's headers travel on.

use std::net::IpAddr;

use http::header::{AUTHORIZATION, CONNECTION, COOKIE, HOST, VIA};
use http::{HeaderMap, HeaderName, HeaderValue, Version};
use waystation_crds::config::is_hop_by_hop;

const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");

/// What this hop adds to each message of one connection.
pub(crate) struct Peer(HeaderValue);

impl Peer {
    pub(crate) fn new(address: IpAddr) -> Self {
        Self(HeaderValue::try_from(address.to_canonical().to_string()).expect("an address is ASCII"))
    }
}

/// The headers that travel on, which are also the ones that filters see.
pub fn end_to_end(mut headers: HeaderMap) -> HeaderMap {
    let listed = headers.get_all(CONNECTION).iter().flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    // A sender cannot erase the evidence of a loop by naming Via as hop-by-hop.
    let listed = listed.filter_map(|name| HeaderName::from_bytes(name.trim_ascii()).ok()).filter(|name| name != VIA);
    let is_private = |name: &&HeaderName| {
        is_hop_by_hop(name) || [HOST, AUTHORIZATION, COOKIE].contains(name) || name.as_str().starts_with("waystation-")
    };
    for name in headers.keys().filter(is_private).cloned().chain(listed).collect::<Vec<_>>() {
        headers.remove(name);
    }
    headers
}

/// The headers to store: the end-to-end ones, with this hop appended.
pub(crate) fn forwardable(headers: HeaderMap, version: Version, hub_name: &str, peer: &Peer) -> HeaderMap {
    let mut headers = end_to_end(headers);
    let hop = [if version == Version::HTTP_10 { "1.0 " } else { "1.1 " }, hub_name].concat();
    if let Ok(hop) = HeaderValue::try_from(hop) {
        // A line of its own cannot be swallowed by a comment that an earlier hop left open.
        let is_balanced = |value: &HeaderValue| crate::via::mentions(&[value.as_bytes(), b", 1.1 _"].concat(), "_") > 0;
        match headers.get_all(VIA).iter().all(is_balanced) {
            true => extend(&mut headers, VIA, hop),
            false => _ = headers.append(VIA, hop),
        }
    }
    extend(&mut headers, X_FORWARDED_FOR, peer.0.clone());
    headers
}

/// Appends to a list, leaving it as one line, since many receivers read only one.
fn extend(headers: &mut HeaderMap, name: HeaderName, item: HeaderValue) {
    let mut line = Vec::new();
    for earlier in headers.get_all(&name).iter().filter(|value| !value.is_empty()) {
        line.extend([earlier.as_bytes(), b", "].concat());
    }
    let joined = (!line.is_empty()).then(|| HeaderValue::from_bytes(&[&line, item.as_bytes()].concat()).ok()).flatten();
    headers.insert(name, joined.unwrap_or(item));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_open_comment_cannot_hide_this_hop() {
        let headers = HeaderMap::from_iter([(VIA, HeaderValue::from_static("1.1 p (open"))]);
        let stored = forwardable(headers, Version::HTTP_11, "hub", &Peer::new([127, 0, 0, 1].into()));
        assert_eq!(crate::via::rounds(&stored, "hub"), 1);
    }
}
