//! The request that delivers a message: its URL, its headers and its body.

use std::borrow::Cow;
use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::SystemTime;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, HOST};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use hyper::body::{Body, Frame, SizeHint};
use percent_encoding::{CONTROLS, utf8_percent_encode};
use url::Url;
use uuid::Uuid;
use waystation_cluster::Credentials;
use waystation_crds::config::{DestinationConfig, Forwarding};
use waystation_message::Envelope;

use super::error::SetupError;
use super::signing::Signer;
use super::{auth, forwarding};

const ATTEMPT: HeaderName = HeaderName::from_static("waystation-attempt");
const BATCH_ID: HeaderName = HeaderName::from_static("waystation-batch-id");
const BATCH_SIZE: HeaderName = HeaderName::from_static("waystation-batch-size");
const MESSAGE_ID: HeaderName = HeaderName::from_static("waystation-message-id");
const PATH: HeaderName = HeaderName::from_static("waystation-path");
const RESENT: HeaderName = HeaderName::from_static("waystation-resent");
const SENDER: HeaderName = HeaderName::from_static("waystation-sender");

/// How much of a body hyper is given at a time.
const PIECE: usize = 64 << 10;

/// What a message gives to its request: as it was posted, or as the destination's `request` has reshaped it.
#[derive(Clone)]
pub(super) struct Content {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl From<Content> for reqwest::Request {
    fn from(content: Content) -> Self {
        let mut request = Self::new(content.method, content.url);
        *request.headers_mut() = content.headers;
        *request.body_mut() = Some(reqwest::Body::wrap(Pieces { unsent: content.body }));
        request
    }
}

/// What is the same in all requests to one destination.
pub(super) struct RequestBase {
    /// The URL with its query, but with no user or password.
    pub url: Url,
    /// The destination's fixed headers and its credentials, which replace the sender's headers of the same names.
    pub headers: HeaderMap,
    pub forwarding: Arc<Forwarding>,
    signer: Option<Signer>,
}

impl RequestBase {
    /// A user and a password in the `url` become a header.
    pub(super) fn new(url: &Url, headers: &HeaderMap, credentials: &Credentials) -> Result<Self, SetupError> {
        let mut url = url.clone();
        let mut headers = headers.clone();
        headers.extend(auth::headers(&url, credentials)?);
        // These fail only for a URL with no host, which has no user or password to remove.
        _ = url.set_username("");
        _ = url.set_password(None);
        Ok(Self { url, headers, forwarding: Arc::default(), signer: None })
    }

    /// The base of the requests that deliver a destination's messages to `url`.
    pub(super) fn of(config: &DestinationConfig, url: &Url, credentials: &Credentials) -> Result<Self, SetupError> {
        let ends = config.signing.iter().map(|key| key.until);
        let signer = Signer::new(credentials.signing_keys.iter().map(Vec::as_slice).zip(ends));
        Ok(Self { forwarding: config.forwarding.clone(), signer, ..Self::new(url, &config.headers, credentials)? })
    }

    /// The content of a message that is posted as it came.
    pub(super) fn unchanged(&self, envelope: &Envelope) -> Content {
        Content { method: Method::POST, url: self.url.clone(), headers: envelope.headers(), body: envelope.body() }
    }

    /// The request for one attempt. Attempts are numbered from 1.
    pub(super) fn request(&self, mut content: Content, envelope: &Envelope, attempt: u32) -> Content {
        self.add_headers(&mut content, envelope, attempt);
        content
    }

    /// The request for a batch of `size` messages.
    pub(super) fn batch_request(&self, mut content: Content, id: Uuid, size: usize) -> Content {
        let id = self.add_fixed_and_sign(id, &content.body, &mut content.headers);
        content.headers.insert(BATCH_ID, id);
        content.headers.insert(BATCH_SIZE, size.into());
        content
    }

    /// The signature covers the body as it is sent. Returns the id as a header's value.
    fn add_fixed_and_sign(&self, id: Uuid, body: &[u8], headers: &mut HeaderMap) -> HeaderValue {
        for (name, value) in &self.headers {
            headers.insert(name, value.clone());
        }
        let id = id_header(id);
        if let Some(signer) = &self.signer {
            signer.sign(&id, body, SystemTime::now(), headers);
        }
        id
    }

    /// Adds the destination's headers and the hub's own.
    fn add_headers(&self, content: &mut Content, envelope: &Envelope, attempt: u32) {
        let Content { headers, body, .. } = content;
        // Ingest stores no `Host`. One that was written into NATS could lead the credentials to another site.
        headers.remove(HOST);
        forwarding::apply(&self.forwarding, headers);
        let id = self.add_fixed_and_sign(envelope.id, body, headers);
        headers.insert(ATTEMPT, attempt.into());
        headers.insert(MESSAGE_ID, id);
        if envelope.resent.is_some() {
            headers.insert(RESENT, HeaderValue::from_static("true"));
        }
        // A path that was posted with raw non-ASCII text is written as a URL should have it.
        for (name, text) in [(PATH, envelope.target()), (SENDER, envelope.sender())] {
            if !text.is_empty()
                && self.forwarding.wants(&name)
                && let Ok(value) = HeaderValue::from_str(&Cow::from(utf8_percent_encode(text, CONTROLS)))
            {
                headers.insert(name, value);
            }
        }
        // hyper states no length for an empty body, and some receivers answer such a POST with 411.
        if body.is_empty() {
            headers.insert(CONTENT_LENGTH, HeaderValue::from_static("0"));
        }
    }
}

fn id_header(id: Uuid) -> HeaderValue {
    let mut buffer = Uuid::encode_buffer();
    HeaderValue::from_str(id.hyphenated().encode_lower(&mut buffer)).expect("a UUID is valid in a header")
}

/// A body of a known length that is handed over in pieces.
///
/// When a request is dropped, hyper still writes all that it has been given. Given the whole body, it could complete
/// an attempt long after the hub had given that up and sent later messages.
struct Pieces {
    unsent: Bytes,
}

impl Body for Pieces {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        if self.unsent.is_empty() {
            return Poll::Ready(None);
        }
        let length = self.unsent.len().min(PIECE);
        Poll::Ready(Some(Ok(Frame::data(self.unsent.split_to(length)))))
    }

    fn is_end_stream(&self) -> bool {
        self.unsent.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.unsent.len() as u64)
    }
}
