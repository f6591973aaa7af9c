//! A stored message.

use std::time::Duration;

use bytes::Bytes;

/// What the file store adds to each message, and to its headers if it has any.
const RECORD_BYTES: usize = 30;
const HEADER_LENGTH_BYTES: usize = 4;

/// A stored message.
#[derive(Clone, Debug)]
pub struct Record {
    /// Its subject.
    pub subject: String,
    /// Its payload.
    pub payload: Bytes,
    /// When it was stored.
    pub stored: Duration,
    pub(super) header_bytes: usize,
}

impl Record {
    pub(super) fn size(&self) -> u64 {
        let headers = if self.header_bytes == 0 { 0 } else { HEADER_LENGTH_BYTES + self.header_bytes };
        (RECORD_BYTES + self.subject.len() + headers + self.payload.len()) as u64
    }
}
