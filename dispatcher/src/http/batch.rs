//! Putting messages together in one request.

use http::header::{CONTENT_TYPE, VIA};
use http::{HeaderMap, HeaderValue};
use ring::digest::{Context, SHA256};
use uuid::Uuid;
use waystation_crds::config::Batch;
use waystation_crds::resource::BatchFormat;
use waystation_message::Envelope;
use waystation_routing::json_line;

use super::forwarding::hubs_in_via;
use super::request::Content;

/// The body of a batch, as its items are added.
pub(super) struct BatchWriter<'a> {
    batch: &'a Batch,
    max_bytes: usize,
    body: String,
    /// The first item's content, for the method, the URL and the headers that all share.
    first: Option<Content>,
    /// The hubs that the items have passed, by which the next hub finds a loop.
    via: Option<HeaderValue>,
    ids: Context,
    count: usize,
}

/// What the hub says about a batch in its request.
#[derive(Clone, Copy)]
pub(super) struct BatchLabel {
    /// It is the same whenever the same messages are sent together.
    pub id: Uuid,
    pub size: usize,
}

/// What tells a message from every other. An idempotency key gives the same id again after its window, and a store would
/// take that new message for a repeat. So such an id has the message's time added.
fn document_id(envelope: &Envelope) -> String {
    let Envelope { id, accepted, .. } = envelope;
    if envelope.idempotency_key().is_empty() { id.to_string() } else { format!("{id}-{}", accepted.0) }
}

/// The headers that say how to read an item's body. Those that a template sets describe the batch.
pub(super) fn headers_of_item(batch: &Batch, envelope: &Envelope) -> HeaderMap {
    if batch.has_new_bodies { HeaderMap::new() } else { envelope.headers() }
}

/// An item's body as one line of JSON, or else why it cannot be one.
pub(super) fn line_of(headers: &HeaderMap, body: &[u8]) -> Result<String, String> {
    json_line(headers, body).map_err(|cause| format!("spec.batch: each item must be JSON, and {cause}"))
}

impl<'a> BatchWriter<'a> {
    pub(super) fn new(batch: &'a Batch, max_bytes: usize) -> Self {
        let body = batch.prefix.clone() + if batch.format == BatchFormat::JsonArray { "[" } else { "" };
        Self { batch, max_bytes, body, first: None, via: None, ids: Context::new(&SHA256), count: 0 }
    }

    /// Whether a message has passed the same hubs as those before it. A hub discards a request that is in a loop, and must
    /// find no other message in it.
    pub(super) fn admits(&mut self, envelope: &Envelope) -> bool {
        let via = hubs_in_via(&envelope.headers());
        if self.count == 0 {
            self.via.clone_from(&via);
        }
        self.via == via
    }

    /// Adds a message's `line` of JSON, and returns whether there was room. The first always has room.
    pub(super) fn add(&mut self, envelope: &Envelope, content: Content, line: &str) -> bool {
        let action;
        let (before, after) = match self.batch.format {
            BatchFormat::Ndjson => ("", "\n"),
            BatchFormat::JsonArray => (if self.count == 0 { "" } else { "," }, ""),
            BatchFormat::Bulk => {
                action = format!("{{\"create\":{{\"_id\":\"{}\"}}}}\n", document_id(envelope));
                (action.as_str(), "\n")
            }
        };
        let length =
            self.body.len() + before.len() + line.len() + after.len() + self.closing().len() + self.batch.suffix.len();
        if self.count > 0 && length > self.max_bytes {
            return false;
        }
        self.body.extend([before, line, after]);
        self.ids.update(document_id(envelope).as_bytes());
        self.count += 1;
        // A body that a template has built must not be kept, since later items may need its room.
        self.first.get_or_insert(Content { body: Default::default(), ..content });
        true
    }

    fn closing(&self) -> &'static str {
        if self.batch.format == BatchFormat::JsonArray { "]" } else { "" }
    }

    /// The batch, unless it has no item.
    pub(super) fn finish(mut self) -> Option<(Content, BatchLabel)> {
        self.body.extend([self.closing(), &self.batch.suffix]);
        self.body.shrink_to_fit();
        let first = self.first?;
        let content_type = match self.batch.format {
            BatchFormat::JsonArray => "application/json",
            BatchFormat::Ndjson | BatchFormat::Bulk => "application/x-ndjson",
        };
        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(content_type))]);
        headers.extend(self.via.map(|hubs| (VIA, hubs)));
        for name in &self.batch.template_headers {
            if let Some(value) = first.headers.get(name) {
                headers.insert(name, value.clone());
            }
        }
        let id = uuid::Builder::from_custom_bytes(*self.ids.finish().as_ref().first_chunk()?).into_uuid();
        Some((Content { headers, body: self.body.into(), ..first }, BatchLabel { id, size: self.count }))
    }
}
