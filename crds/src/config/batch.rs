//! Validates a destination's `batch`, and what cannot be combined with it.

use std::time::Duration;

use http::HeaderName;
use waystation_routing::template::expressions_in;

use super::policy::Tuning;
use super::values::{bytes, count, span};
use crate::Invalid;
use crate::invalid::require;
use crate::resource::{BatchFormat, BatchSpec, DestinationSpec, RequestSpec};
use crate::size::{KI, MI};

const MAX_AFFIX_BYTES: usize = 1024;
const NO_SENDERS_HEADERS: &str = "cannot be combined with batch, in which no sender's header goes on";

/// How a destination's messages are put together.
#[derive(Clone, Debug, PartialEq)]
pub struct Batch {
    /// How the items are written.
    pub format: BatchFormat,
    /// The most messages in one request.
    pub max_messages: u32,
    /// The largest body before compression, unless it has one item.
    pub max_bytes: usize,
    /// How long a message may wait for others.
    pub max_wait: Duration,
    /// The text before the items.
    pub prefix: String,
    /// The text after them.
    pub suffix: String,
    /// The headers that `request` sets, which are the same for every message.
    pub template_headers: Vec<HeaderName>,
    /// Whether `request` builds each item, so that the sender's charset and compression no longer apply.
    pub has_new_bodies: bool,
}

impl Batch {
    pub(super) fn compile(spec: &DestinationSpec) -> Result<Option<Self>, Invalid> {
        let Some(given) = &spec.batch else { return Ok(None) };
        let mut batch = Self::of(given).map_err(|invalid| invalid.under("batch"))?;
        let cause = "needs a durable destination, since the messages of a rejected batch are sent again";
        require(spec.durable != Some(false), "batch", cause)?;
        let cause = "cannot be combined with the format Bulk, whose answer is judged item by item";
        require(spec.success_when.is_none() || batch.format != BatchFormat::Bulk, "successWhen", cause)?;
        let fits = spec.dispatcher.max_queue_size.is_none_or(|most| i64::from(most) >= batch.max_messages.into());
        require(fits, "dispatcher.maxQueueSize", "must be at least batch.maxMessages")?;
        if let Some(request) = &spec.request {
            require_same_for_all(request).map_err(|invalid| invalid.under("request"))?;
            batch.has_new_bodies = request.json.is_some() || request.text.is_some();
            batch.template_headers = request.headers.keys().filter_map(|name| name.parse().ok()).collect();
        }
        Ok(Some(batch))
    }

    fn of(spec: &BatchSpec) -> Result<Self, Invalid> {
        let affix = |field, given: &Option<String>| {
            let text = given.clone().unwrap_or_default();
            require(text.len() <= MAX_AFFIX_BYTES, field, "may have 1 KiB")?;
            require(text.is_empty() || spec.format != BatchFormat::Bulk, field, "has no place in the format Bulk")?;
            require(
                expressions_in(&text).is_empty(),
                field,
                "is not a template, so its `${` would be sent as it stands",
            )?;
            Ok::<_, Invalid>(text)
        };
        Ok(Self {
            format: spec.format,
            max_messages: count("maxMessages", spec.max_messages, 100, 1..=10_000)?,
            max_bytes: bytes("maxBytes", &spec.max_bytes, MI, KI..=16 * MI)? as usize,
            max_wait: span("maxWait", &spec.max_wait, Duration::ZERO, Duration::ZERO..=Duration::from_mins(1))?,
            prefix: affix("prefix", &spec.prefix)?,
            suffix: affix("suffix", &spec.suffix)?,
            template_headers: Vec::new(),
            has_new_bodies: false,
        })
    }

    /// Lets a worker claim batches where it would claim messages. It has room for two, unless its own spec says otherwise.
    pub(super) fn widen(&self, tuning: &mut Tuning, spec: &DestinationSpec) {
        if spec.dispatcher.max_queue_size.is_none() {
            tuning.max_queue_size = tuning.max_queue_size.max(2 * self.max_messages);
        }
        tuning.dispatch_list_multiplier =
            (tuning.dispatch_list_multiplier * self.max_messages).min(tuning.max_queue_size);
    }
}

/// The messages of a batch share one method, one URL and one set of headers.
fn require_same_for_all(request: &RequestSpec) -> Result<(), Invalid> {
    let cause = "cannot depend on the message, since the messages of a batch share it";
    let line = [("method", &request.method), ("path", &request.path)];
    let line = line.into_iter().filter_map(|(field, text)| Some((field.to_owned(), text.as_ref()?)));
    let maps = [("query", &request.query), ("headers", &request.headers)];
    let entries = maps
        .into_iter()
        .flat_map(|(field, map)| map.iter().map(move |(name, text)| (format!("{field}[{name:?}]"), text)));
    for (field, text) in line.chain(entries) {
        require(expressions_in(text).is_empty(), field, cause)?;
    }
    require(
        request.forward_path != Some(true),
        "forwardPath",
        "cannot be combined with batch, whose messages share one path",
    )?;
    require(request.form.is_none(), "form", "cannot be combined with batch, whose items are JSON")?;
    require(request.forward_headers.as_ref().is_none_or(Vec::is_empty), "forwardHeaders", NO_SENDERS_HEADERS)?;
    require(request.remove_headers.is_empty(), "removeHeaders", NO_SENDERS_HEADERS)
}

#[cfg(test)]
mod tests {
    use crate::config::{DestinationConfig, Settings};

    fn compile(fields: &str) -> Result<DestinationConfig, String> {
        let spec = serde_yaml::from_str(&format!("{{url: 'http://h/', {fields}}}")).unwrap();
        DestinationConfig::compile("shop", "d", &spec, &Settings::default()).map_err(|invalid| invalid.to_string())
    }

    #[test]
    fn what_cannot_work_is_refused_by_its_field() {
        let with_batch = [
            ("request: {path: '/${body.id}'}", "request.path"),
            ("request: {method: '${method}'}", "request.method"),
            ("request: {query: {a: '${id}'}}", r#"request.query["a"]"#),
            ("request: {headers: {X-A: '${sender}'}}", r#"request.headers["X-A"]"#),
            ("request: {forwardPath: true}", "request.forwardPath"),
            ("request: {forwardHeaders: [x-a]}", "request.forwardHeaders"),
            ("request: {form: {a: b}}", "request.form"),
            ("durable: false", "batch"),
            ("successWhen: response.status == 200", "successWhen"),
            ("dispatcher: {maxQueueSize: 99}", "dispatcher.maxQueueSize"),
        ];
        let others = [
            ("batch: {format: Bulk, prefix: a}", "batch.prefix"),
            ("batch: {format: NDJSON, suffix: '${id}'}", "batch.suffix"),
            ("batch: {format: NDJSON, maxMessages: 0}", "batch.maxMessages"),
            ("batch: {format: NDJSON, maxBytes: 17Mi}", "batch.maxBytes"),
            ("batch: {format: NDJSON, maxWait: 2m}", "batch.maxWait"),
            ("compression: gzip, headers: {Content-Encoding: br}", "compression"),
            ("compression: gzip, request: {headers: {Content-Encoding: br}}", r#"request.headers["Content-Encoding"]"#),
            ("maxAge: 0s", "maxAge"),
            ("maxAge: 2s, batch: {format: NDJSON, maxWait: 2s}", "maxAge"),
            ("maxAge: 1h, ordering: {}", "maxAge"),
            ("successWhen: body.ok", "successWhen"),
            ("request: {json: {}, form: {a: b}}", "request.form"),
        ];
        let with_batch = with_batch.map(|(fields, field)| (format!("batch: {{format: Bulk}}, {fields}"), field));
        for (fields, field) in with_batch.into_iter().chain(others.map(|(fields, field)| (fields.into(), field))) {
            let error = compile(&fields).err().unwrap_or_default();
            assert!(error.starts_with(&format!("spec.{field}: ")), "{fields}: {error}");
        }
    }

    #[test]
    fn a_worker_may_claim_whole_batches() {
        let window = |fields| compile(fields).unwrap().tuning.window();
        assert_eq!(window("batch: {format: NDJSON}, request: {path: '/a$${b}'}"), 1000);
        assert_eq!(window("batch: {format: NDJSON}, dispatcher: {handlers: 1, dispatchListMultiplier: 1}"), 100);
        assert_eq!(window("batch: {format: NDJSON, maxMessages: 10000}, dispatcher: {handlers: 4096}"), 20_000);
    }
}
