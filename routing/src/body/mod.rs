//! A body as text, whatever it was wrapped in. The stored bytes are never changed.

use std::borrow::Cow;
use std::io::Read;

use flate2::bufread::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};

use super::Request;
use crate::text;

const MOST_INFLATED: usize = 16 << 20;

/// How deeply JSON and XML may nest.
pub(super) const DEEPEST: usize = 128;

pub(super) fn may_be_compressed(request: &Request<'_>) -> bool {
    matches!(request.body, [0x1f, 0x8b, ..] | [0x78, ..]) || declares_deflate(request)
}

fn declares_deflate(request: &Request<'_>) -> bool {
    request.headers.get(http::header::CONTENT_ENCODING).is_some_and(|v| v.as_bytes().eq_ignore_ascii_case(b"deflate"))
}

/// The bytes decide, since `Content-Type` and `Content-Encoding` are often wrong. Only raw deflate, which has no
/// signature, must be declared.
pub(super) fn text<'a>(request: &Request<'a>) -> Option<Cow<'a, str>> {
    let body = request.body;
    let inflated = match body {
        [0x1f, 0x8b, ..] => Some(inflate(MultiGzDecoder::new(body))?),
        _ if may_be_compressed(request) => inflate(ZlibDecoder::new(body))
            .or_else(|| declares_deflate(request).then(|| inflate(DeflateDecoder::new(body)))?),
        _ => None,
    };
    Some(match inflated {
        Some(bytes) => text::decode(&bytes).0.into_owned().into(),
        None => text::decode(body).0,
    })
}

fn inflate(decoder: impl Read) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    decoder.take(MOST_INFLATED as u64 + 1).read_to_end(&mut bytes).ok()?;
    (1..=MOST_INFLATED).contains(&bytes.len()).then_some(bytes)
}
