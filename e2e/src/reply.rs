//! What a receiver does with a request.

use std::convert::Infallible;
use std::io::Read;
use std::time::Duration;

use bytes::Bytes;
use flate2::Compression;
use flate2::read::GzEncoder;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use tokio_util::sync::CancellationToken;

/// A receiver's reaction to one request: an answer, a closed connection, or silence.
#[derive(Clone, Debug, Default)]
pub struct Reply {
    /// `None`: the connection is closed with no answer.
    pub(crate) status: Option<u16>,
    headers: Vec<(String, String)>,
    body: Bytes,
    endless: bool,
    delay: Duration,
    gate: Option<CancellationToken>,
}

pub(crate) type Response = http::Response<UnsyncBoxBody<Bytes, Infallible>>;

impl Reply {
    /// Answers with this status.
    pub fn status(status: u16) -> Self {
        Self { status: Some(status), ..Self::default() }
    }

    /// Answers 200.
    pub fn ok() -> Self {
        Self::status(200)
    }

    /// Closes the connection without answering.
    pub fn close() -> Self {
        Self::default()
    }

    /// Never answers.
    pub fn hang() -> Self {
        Self::close().when(&CancellationToken::new())
    }

    /// Adds a header to the answer.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Sets the answer's body.
    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Sets the answer's body, compressed with gzip.
    pub fn gzipped(self, body: impl AsRef<[u8]>) -> Self {
        let mut compressed = Vec::new();
        GzEncoder::new(body.as_ref(), Compression::default()).read_to_end(&mut compressed).expect("gzip in memory");
        self.header("Content-Encoding", "gzip").body(compressed)
    }

    /// Sends a body that never ends.
    pub fn endless_body(self) -> Self {
        Self { endless: true, ..self }
    }

    /// Holds the answer back for this long.
    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Holds the answer back until the token is cancelled.
    pub fn when(self, gate: &CancellationToken) -> Self {
        Self { gate: Some(gate.clone()), ..self }
    }

    pub(crate) async fn perform(self) -> Option<Response> {
        if let Some(gate) = self.gate {
            gate.cancelled().await;
        }
        if !self.delay.is_zero() {
            tokio::time::sleep(self.delay).await;
        }
        let mut response = http::Response::builder().status(self.status?);
        for (name, value) in self.headers {
            response = response.header(name, value);
        }
        let body = if self.endless {
            let frames = futures::stream::repeat_with(|| Ok(Frame::data(Bytes::from_static(&[b'x'; 16 * 1024]))));
            StreamBody::new(frames).boxed_unsync()
        } else {
            Full::new(self.body).boxed_unsync()
        };
        Some(response.body(body).expect("a valid reply"))
    }
}
