//! Which headers a destination may set.

use std::collections::BTreeMap;

use http::header::{self, HeaderMap, HeaderName, HeaderValue};

use crate::Invalid;
use crate::invalid::require;

/// Whether a header describes one connection or one request's framing, and so is never passed on.
pub(super) fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection"
            | "content-length"
            | "expect"
            | "keep-alive"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "proxy-connection"
            | "te"
            | "trailer"
            | "transfer-encoding"
            | "upgrade"
    )
}

/// Whether the hub adds this header for its own purposes.
pub(super) fn is_hubs_own(name: &HeaderName) -> bool {
    name == header::VIA || name.as_str().starts_with("waystation-")
}

pub(super) fn header_name(field: &str, name: &str) -> Result<HeaderName, Invalid> {
    name.parse().map_err(|_has_no_detail| Invalid::new(field, "is not a header name"))
}

pub(super) fn settable_header(field: &str, name: &str) -> Result<HeaderName, Invalid> {
    let name = header_name(field, name)?;
    require(!is_hop_by_hop(&name) && !is_hubs_own(&name), field, "is a header that only the hub may set")?;
    Ok(name)
}

pub(super) fn fixed_headers(given: &BTreeMap<String, String>) -> Result<HeaderMap, Invalid> {
    require(given.len() <= 32, "headers", "may have 32 entries")?;
    let mut headers = HeaderMap::new();
    for (name, value) in given {
        let field = format!("headers[{name:?}]");
        let name = settable_header(&field, name)?;
        require(name != header::AUTHORIZATION, &field, "would be stored in clear: use auth")?;
        require(value.len() <= 4096, &field, "may have 4096 bytes")?;
        // Text in any script is sent as UTF-8. HTTP/2 forbids spaces around a value.
        let Ok(value) = HeaderValue::from_bytes(value.trim_matches([' ', '\t']).as_bytes()) else {
            return Err(Invalid::new(&field, "has a line break or another control character"));
        };
        require(headers.insert(name, value).is_none(), &field, "is given twice")?;
    }
    Ok(headers)
}
