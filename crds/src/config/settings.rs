//! The hub's validated settings.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;

use super::{ANY_COUNT, ANY_SPAN, Egress, QUEUE_SIZE, Retries, Storage, Tuning, bytes, count, secret_refs, span};
use crate::Invalid;
use crate::invalid::{each, require};
use crate::resource::{IngestSpec, SenderSpec, SettingsSpec};
use crate::routing::Source;
use crate::size::{GI, MI};

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub retries: Retries,
    pub storage: Storage,
    pub tuning: Tuning,
    pub restart_period: Duration,
    pub dead_letter_retention: Duration,
    pub loop_limit: u32,
    pub discard_empty_messages: bool,
    pub dispatch_from_endpoint: bool,
    pub hub_name: Option<String>,
    pub endpoint_queue_size: u64,
    pub max_body_size: u64,
    pub idempotency_window: Duration,
    pub allowed_origins: Vec<String>,
    pub senders: Vec<SenderSpec>,
    pub egress: Egress,
    pub(crate) idempotency_key: Vec<Source>,
    pub(crate) company: Vec<Source>,
    pub(crate) application: Vec<Source>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            retries: Retries::default(),
            storage: Storage::default(),
            tuning: Tuning::default(),
            restart_period: Duration::from_secs(10),
            dead_letter_retention: Duration::from_hours(14 * 24),
            loop_limit: 2,
            discard_empty_messages: true,
            dispatch_from_endpoint: true,
            hub_name: None,
            endpoint_queue_size: GI,
            max_body_size: 4 * MI,
            idempotency_window: Duration::from_mins(10),
            allowed_origins: Vec::new(),
            senders: Vec::new(),
            egress: Egress::default(),
            idempotency_key: vec![Source::Header(http::HeaderName::from_static("idempotency-key"))],
            company: Source::built_in("x-ri-cid", "/companyId", "MessageCache/Business/CompanyId"),
            application: Source::built_in("x-ri-aid", "/app/id", "MessageCache/Application/Id"),
        }
    }
}

impl Settings {
    pub fn compile(spec: &SettingsSpec) -> Result<Self, Invalid> {
        Self::default().merge(spec).map_err(|invalid| invalid.under("spec"))
    }

    fn merge(self, spec: &SettingsSpec) -> Result<Self, Invalid> {
        if let Some(hub_name) = &spec.hub_name {
            name("hubName", hub_name)?;
        }
        let restart_periods = Duration::from_secs(2)..=Duration::from_secs(3540);
        let merged = Self {
            retries: self.retries.overridden(
                &spec.offline_retry,
                &spec.error_retry,
                &spec.error_backoff,
                &spec.error_giveup,
            )?,
            storage: self.storage.overridden(&spec.storage)?,
            tuning: self.tuning.overridden(&spec.dispatcher)?,
            restart_period: span(
                "dispatcher.restartPeriod",
                &spec.dispatcher.restart_period,
                self.restart_period,
                restart_periods,
            )?,
            dead_letter_retention: span(
                "deadLetterRetention",
                &spec.dead_letter_retention,
                self.dead_letter_retention,
                ANY_SPAN,
            )?,
            loop_limit: count("loopLimit", spec.loop_limit, self.loop_limit, ANY_COUNT)?,
            discard_empty_messages: spec.discard_empty_messages.unwrap_or(self.discard_empty_messages),
            dispatch_from_endpoint: spec.dispatch_from_endpoint.unwrap_or(self.dispatch_from_endpoint),
            hub_name: spec.hub_name.clone(),
            endpoint_queue_size: bytes(
                "endpointQueueSize",
                &spec.endpoint_queue_size,
                self.endpoint_queue_size,
                QUEUE_SIZE,
            )?,
            egress: Egress::compile(&spec.egress)?,
            ..self
        };
        merged.merge_ingest(&spec.ingest).map_err(|invalid| invalid.under("ingest"))
    }

    fn merge_ingest(self, spec: &IngestSpec) -> Result<Self, Invalid> {
        let id_sources = |field, given: &[_], built_in| match given {
            [] => Ok(built_in),
            given => each(field, given, 8, Source::compile_for_id),
        };
        let windows = Duration::ZERO..=Duration::from_hours(24);
        Ok(Self {
            max_body_size: bytes("maxBodySize", &spec.max_body_size, self.max_body_size, 1..=32 * MI)?,
            idempotency_window: span("idempotencyWindow", &spec.idempotency_window, self.idempotency_window, windows)?,
            idempotency_key: match &spec.idempotency_key {
                Some(sources) => each("idempotencyKey", sources, 8, Source::compile)?,
                None => self.idempotency_key,
            },
            allowed_origins: each("allowedOrigins", &spec.allowed_origins, 100, |text| origin(text))?,
            company: id_sources("company", &spec.company, self.company)?,
            application: id_sources("application", &spec.application, self.application)?,
            senders: each("senders", &spec.senders, 100, |sender| {
                name("name", &sender.name)?;
                let namesakes = spec.senders.iter().filter(|other| other.name == sender.name).count();
                require(namesakes == 1, "name", format_args!("{:?} is used twice", sender.name))?;
                secret_refs(&sender.secret_refs)?;
                Ok(sender.clone())
            })?,
            ..self
        })
    }
}

fn name(field: &str, name: &str) -> Result<(), Invalid> {
    let fits = name.len() <= 63
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    require(fits, field, "must be up to 63 letters, digits, `-`, `.` and `_`, and start with a letter or digit")
}

/// An origin as browsers send it.
fn origin(text: &str) -> Result<String, Invalid> {
    if text == "*" {
        return Ok(text.into());
    }
    match url::Url::parse(text) {
        Ok(url) if url.has_host() && matches!(url.path(), "" | "/") && url.query().is_none() && !text.contains('*') => {
            Ok(url[..url::Position::AfterPort].into())
        }
        _ => Err(Invalid::new("", format!("{text:?} is neither `*` nor an origin, such as https://app.example.com"))),
    }
}

/// The key in a Standard Webhooks secret.
pub fn signing_key(secret: &[u8]) -> Result<Vec<u8>, &'static str> {
    let encoded = secret.strip_prefix(b"whsec_").unwrap_or(secret);
    let unpadded = encoded.strip_suffix(b"==").or_else(|| encoded.strip_suffix(b"=")).unwrap_or(encoded);
    let key = BASE64_STANDARD_NO_PAD.decode(unpadded).ok().filter(|key| !key.is_empty());
    key.ok_or("is not a Standard Webhooks secret, which is `whsec_` and then base64")
}
