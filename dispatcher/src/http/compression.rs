//! Compressing a request's body.

use std::io::Write;

use flate2::write::GzEncoder;
use http::header::CONTENT_ENCODING;
use http::{HeaderName, HeaderValue};
use waystation_crds::config::Forwarding;
use waystation_routing::is_about_body;

use super::forwarding::remove_where;
use super::lane;
use super::request::Content;

/// A body up to this size is compressed in well under a millisecond.
const SMALL_BODY_BYTES: usize = 16 << 10;

/// Sets the headers for a body in gzip, and returns whether it is to be compressed. One that is empty, or that its sender
/// has compressed, goes as it is.
pub(super) fn announce(content: &mut Content, forwarding: &Forwarding) -> bool {
    let is_encoded = content.headers.get(CONTENT_ENCODING).is_some_and(|coding| coding != "identity");
    if is_encoded || content.body.is_empty() {
        return false;
    }
    // A sender's signature is for the body without compression, which is what most receivers check. A digest is not.
    let is_signature = |name: &str| name.contains("sig") || name.contains("hmac");
    let is_digest = |name: &HeaderName| is_about_body(name) && !is_signature(name.as_str());
    remove_where(&mut content.headers, |name| is_digest(name) && !forwarding.is_from_template(name));
    content.headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    true
}

pub(super) async fn gzip(content: &mut Content, forwarding: &Forwarding) {
    if !announce(content, forwarding) {
        return;
    }
    let body = std::mem::take(&mut content.body);
    let is_slow = body.len() > SMALL_BODY_BYTES;
    let compress = move || {
        let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(&body).and_then(|()| encoder.finish()).expect("writing to memory does not fail")
    };
    content.body = lane::run(is_slow, compress).await.into();
}
