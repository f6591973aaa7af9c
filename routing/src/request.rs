//! A message as it was posted.

use std::borrow::Cow;

use http::HeaderMap;

/// A message, as filters see it.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// The HTTP method, in upper case.
    pub method: &'a str,
    /// The headers as they are stored.
    pub headers: &'a HeaderMap,
    /// The path and query that the message was posted to.
    pub target: &'a str,
    /// The sender's name, which is empty when ingest is open to all.
    pub sender: &'a str,
    /// The body, as it arrived.
    pub body: &'a [u8],
}

impl<'a> Request<'a> {
    /// The target without its query.
    pub(crate) fn path(&self) -> &'a str {
        self.target.split_once('?').map_or(self.target, |(path, _)| path)
    }

    /// The query's parameters, decoded and in order.
    pub(crate) fn query(&self) -> form_urlencoded::Parse<'a> {
        let query = self.target.split_once('?').map_or("", |(_, query)| query);
        form_urlencoded::parse(query.as_bytes())
    }
}

/// Reads a header's value as UTF-8, or else as Latin-1. Replacing the bad bytes instead would make two different
/// idempotency keys equal.
pub(crate) fn header_text(bytes: &[u8]) -> Cow<'_, str> {
    match str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => encoding_rs::mem::decode_latin1(bytes),
    }
}
