//! A message as it was posted.

use std::borrow::Cow;
use std::sync::Arc;

use http::{HeaderMap, HeaderName};

use crate::body::form::{self, Field};

/// Tells the headers whose values a tenant may not learn.
pub type IsSecret = Arc<dyn Fn(&HeaderName) -> bool + Send + Sync>;

/// What stands for the value of a secret header.
pub(crate) const HIDDEN: &str = "hidden";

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
    /// What stands for anything that has only headers and a body.
    pub(crate) fn with_only(headers: &'a HeaderMap, body: &'a [u8]) -> Self {
        Self { method: "", headers, target: "", sender: "", body }
    }

    /// The target without its query.
    pub(crate) fn path(&self) -> &'a str {
        self.target.split_once('?').map_or(self.target, |(path, _)| path)
    }

    /// The query's parameters, decoded and in order.
    pub(crate) fn query(&self) -> impl Iterator<Item = Field<'a>> {
        let query = self.target.split_once('?').map_or("", |(_, query)| query);
        form::fields(query, encoding_rs::UTF_8)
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
