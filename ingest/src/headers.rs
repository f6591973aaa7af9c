//! Which of a sender's headers travel on.

use std::net::IpAddr;

use http::header::{CONNECTION, VIA};
use http::{HeaderMap, HeaderName, HeaderValue, Version};
use waystation_crds::config::{HeaderList, why_removed};

const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");

/// The sender's address, as it is added to `X-Forwarded-For` in each message of one connection.
pub struct Peer(HeaderValue);

impl Peer {
    /// The sender at this address.
    pub fn new(address: IpAddr) -> Self {
        Self(HeaderValue::try_from(address.to_canonical().to_string()).expect("an address is ASCII"))
    }
}

/// The headers that are stored, which are also the ones that filters see. `kept` is `ingest.keepHeaders`.
pub fn end_to_end(mut headers: HeaderMap, kept: &HeaderList) -> HeaderMap {
    let mut dropped = named_by_connection(&headers);
    dropped.extend(headers.keys().filter(|name| why_removed(name, kept).is_some()).cloned());
    for name in dropped {
        headers.remove(name);
    }
    headers
}

/// The headers that the sender has made hop-by-hop, by listing them in `Connection`.
fn named_by_connection(headers: &HeaderMap) -> Vec<HeaderName> {
    let items = headers.get_all(CONNECTION).iter().flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    let names = items.filter_map(|item| HeaderName::from_bytes(item.trim_ascii()).ok());
    // A sender cannot erase the evidence of a loop by naming Via as hop-by-hop.
    names.filter(|name| name != VIA).collect()
}

/// The headers to store: the end-to-end ones, with this hop appended.
pub(crate) fn forwardable(
    headers: HeaderMap,
    kept: &HeaderList,
    version: Version,
    hub_name: &str,
    peer: &Peer,
) -> HeaderMap {
    let mut headers = end_to_end(headers, kept);
    let protocol = match version {
        Version::HTTP_10 => "1.0",
        Version::HTTP_2 => "2",
        _ => "1.1",
    };
    if let Ok(hop) = HeaderValue::try_from([protocol, hub_name].join(" ")) {
        if headers.get_all(VIA).iter().any(|value| crate::via::leaves_comment_open(value.as_bytes())) {
            // The open comment would swallow this hop, unless the hop has a line of its own.
            headers.append(VIA, hop);
        } else {
            append_to_list(&mut headers, VIA, hop);
        }
    }
    append_to_list(&mut headers, X_FORWARDED_FOR, peer.0.clone());
    headers
}

/// Appends an item to a header that is a list. The list is left on one line, since many receivers read only one.
fn append_to_list(headers: &mut HeaderMap, name: HeaderName, item: HeaderValue) {
    let mut line = Vec::new();
    for earlier in headers.get_all(&name).iter().filter(|value| !value.is_empty()) {
        line.extend_from_slice(earlier.as_bytes());
        line.extend_from_slice(b", ");
    }
    if line.is_empty() {
        headers.insert(name, item);
        return;
    }
    line.extend_from_slice(item.as_bytes());
    headers.insert(name, HeaderValue::from_bytes(&line).unwrap_or(item));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_open_comment_cannot_hide_this_hop() {
        let headers = HeaderMap::from_iter([(VIA, HeaderValue::from_static("1.1 p (open"))]);
        let stored =
            forwardable(headers, &HeaderList::default(), Version::HTTP_11, "hub", &Peer::new([127, 0, 0, 1].into()));
        assert_eq!(crate::via::rounds(&stored, "hub"), 1);
    }
}
