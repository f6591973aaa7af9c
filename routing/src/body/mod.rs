//! Reading a message's body. The stored bytes are never changed.
//!
//! This file turns a body into text, whatever it was wrapped in. [`json`] and [`xml`] find the values of field sources
//! in that text. [`document`] and [`form`] read it for expressions.

pub(crate) mod document;
pub(crate) mod form;
pub(crate) mod json;
pub(crate) mod xml;

use std::borrow::Cow;
use std::io::Read;

use flate2::bufread::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use http::header::CONTENT_ENCODING;

use crate::request::Request;
use crate::text;

const MAX_INFLATED_BYTES: usize = 16 << 20;

/// A body up to this size is parsed in well under a millisecond.
const SMALL_BODY_BYTES: usize = 16 * 1024;

/// How deeply JSON and XML are read.
const MAX_DEPTH: usize = 128;

const GZIP_SIGNATURE: &[u8] = &[0x1f, 0x8b];
const ZLIB_SIGNATURE: &[u8] = &[0x78];

/// Whether just reading the body could take long enough to hold up other work on the same thread.
pub(crate) fn is_slow_to_read(request: &Request<'_>) -> bool {
    request.body.len() > SMALL_BODY_BYTES || may_be_compressed(request)
}

/// Whether reading the body starts with an attempt to inflate it.
fn may_be_compressed(request: &Request<'_>) -> bool {
    request.body.starts_with(GZIP_SIGNATURE) || request.body.starts_with(ZLIB_SIGNATURE) || declares_deflate(request)
}

fn declares_deflate(request: &Request<'_>) -> bool {
    request.headers.get(CONTENT_ENCODING).is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"deflate"))
}

/// The body as text, or `None` for gzip that is broken or inflates too far.
///
/// The bytes decide how it is read, since `Content-Type` and `Content-Encoding` are often wrong. Only raw deflate,
/// which has no signature, must be declared.
pub(crate) fn text<'a>(request: &Request<'a>) -> Option<Cow<'a, str>> {
    let body = request.body;
    let mut inflated = None;
    if body.starts_with(GZIP_SIGNATURE) {
        inflated = Some(inflate(MultiGzDecoder::new(body))?);
    } else if may_be_compressed(request) {
        inflated = inflate(ZlibDecoder::new(body));
    }
    if inflated.is_none() && declares_deflate(request) {
        inflated = inflate(DeflateDecoder::new(body));
    }
    Some(match inflated {
        Some(bytes) => text::decode(&bytes).text.into_owned().into(),
        None => text::decode(body).text,
    })
}

fn inflate(decoder: impl Read) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    decoder.take(MAX_INFLATED_BYTES as u64 + 1).read_to_end(&mut bytes).ok()?;
    (1..=MAX_INFLATED_BYTES).contains(&bytes.len()).then_some(bytes)
}

/// Some .NET clients put a byte order mark before the JSON in a form field.
pub(crate) fn without_byte_order_mark(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}
