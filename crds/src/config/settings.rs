//! The hub's validated settings.

use std::net::IpAddr;
use std::time::Duration;

use waystation_routing::{HubSources, Source};

use super::account::audience;
use super::egress::Egress;
use super::header_list::HeaderList;
use super::history::HistorySettings;
use super::policy::{Retries, Storage, Tuning};
use super::sender::{self, Response, Sender};
use super::source;
use super::tenant::{Tenant, Tenants};
use super::values::{ANY_COUNT, ANY_SPAN, QUEUE_SIZE, bytes, check_name, count, optional_bytes, span};
use crate::Invalid;
use crate::invalid::compile_each;
use crate::resource::{IngestSpec, SettingsSpec};
use crate::size::MI;

/// The hub's own state takes 96Mi of the pool.
const MIN_POOL_SIZE: u64 = 100 * MI;

/// The hub's settings, with defaults filled in.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// The retry intervals of a destination that sets none.
    pub retries: Retries,
    /// The queue sizes of a destination that sets none.
    pub storage: Storage,
    /// The worker parameters of a destination that sets none.
    pub tuning: Tuning,
    /// How long a pod may be silent before its work restarts elsewhere.
    pub restart_period: Duration,
    /// How long dead letters are kept. Zero discards a message when it is given up.
    pub dead_letter_retention: Duration,
    /// How often `Via` may name this hub before a message is discarded.
    pub loop_limit: u32,
    /// Whether a message with no content is discarded.
    pub discard_empty_messages: bool,
    /// When false, new messages are held in the endpoint queue.
    pub dispatch_from_endpoint: bool,
    /// The hub's name in `Via`, if the user has chosen one.
    pub hub_name: Option<String>,
    /// The size of the endpoint queue, in bytes. Without one it is elastic.
    pub endpoint_queue_size: Option<u64>,
    /// The disk that the hub may use in NATS, in bytes, if the user has given it.
    pub storage_pool: Option<u64>,
    /// The largest body that is accepted, in bytes.
    pub max_body_size: u64,
    /// How long an idempotency key is remembered.
    pub idempotency_window: Duration,
    /// The origins whose pages may post from a browser, or `*`.
    pub allowed_origins: Vec<String>,
    /// `ingest.keepHeaders`.
    pub kept_headers: HeaderList,
    /// The headers that are stored although they look like credentials. After an upgrade they can be more.
    pub stored_headers: HeaderList,
    /// Who may post. With none listed, anyone may.
    pub senders: Vec<Sender>,
    /// The answer to an accepted message, if `ingest.response` is set. Each of the `senders` has its own.
    pub response: Option<Response>,
    /// Which addresses may be dialled.
    pub egress: Egress,
    /// The audiences for which destinations may get tokens.
    pub audiences: Vec<String>,
    /// The namespaces that have limits. [`Self::tenant`] gives one namespace's.
    pub tenants: Tenants,
    /// What is remembered of each message.
    pub history: HistorySettings,
    pub(super) sources: HubSources,
    /// See [`Self::await_upgrade`].
    pub(super) awaits_upgrade: bool,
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
            endpoint_queue_size: None,
            storage_pool: None,
            max_body_size: 4 * MI,
            idempotency_window: Duration::from_mins(10),
            allowed_origins: Vec::new(),
            kept_headers: HeaderList::default(),
            stored_headers: HeaderList::default(),
            senders: Vec::new(),
            response: None,
            egress: Egress::default(),
            audiences: Vec::new(),
            tenants: Tenants::default(),
            history: HistorySettings::default(),
            sources: HubSources::default(),
            awaits_upgrade: false,
        }
    }
}

impl Settings {
    /// The sources of one sender's idempotency key.
    pub fn idempotency_key_of(&self, sender: &str) -> &[Source] {
        self.sources.idempotency_key_of(sender)
    }

    /// Validates the settings, and fills in their defaults. Where tenants matter, use [`Self::compile_in`].
    pub fn compile(spec: &SettingsSpec) -> Result<Self, Invalid> {
        Self::default().merge(spec).map_err(|invalid| invalid.under("spec"))
    }

    /// Like [`Self::compile`], for the hub whose own namespace is `hub_namespace`.
    pub fn compile_in(hub_namespace: &str, spec: &SettingsSpec) -> Result<Self, Invalid> {
        let mut settings = Self::compile(spec)?;
        settings.tenants.exempt(hub_namespace, spec)?;
        Ok(settings)
    }

    /// The limits of a namespace, from its own entry or else from `*`. A trusted one, such as the hub's own, has none.
    pub fn tenant(&self, namespace: &str) -> Option<&Tenant> {
        self.tenants.get(namespace)
    }

    /// The rules for a destination in this namespace. `own_service` has the addresses of the Service that it names.
    pub fn egress_for(&self, namespace: &str, own_service: &[IpAddr]) -> Egress {
        let Some(tenant) = self.tenant(namespace).filter(|_| !self.awaits_upgrade) else { return self.egress.clone() };
        self.egress.confined_to(tenant.allowed.iter().copied().chain(own_service.iter().map(|&address| address.into())))
    }

    /// Puts off the rules whose exceptions cannot be published while a pod of the previous release is alive. Otherwise
    /// an upgrade would strip headers and deny addresses that the user has asked to keep.
    pub fn await_upgrade(&mut self) {
        self.stored_headers = HeaderList::everything();
        self.awaits_upgrade = true;
    }

    /// Goes on storing these headers, which something has read since before they were removed.
    pub fn keep_storing<'a>(&mut self, names: impl IntoIterator<Item = &'a String>) {
        self.stored_headers = self.stored_headers.with(names);
    }

    fn merge(self, spec: &SettingsSpec) -> Result<Self, Invalid> {
        if let Some(hub_name) = &spec.hub_name {
            check_name("hubName", hub_name)?;
        }
        let restart_periods = Duration::from_secs(2)..=Duration::from_secs(3540);
        let history = HistorySettings::compile(&spec.history).map_err(|invalid| invalid.under("history"))?;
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
            endpoint_queue_size: optional_bytes("endpointQueueSize", &spec.endpoint_queue_size, QUEUE_SIZE)?,
            storage_pool: optional_bytes("storagePool", &spec.storage_pool, MIN_POOL_SIZE..=u64::MAX)?,
            egress: Egress::compile(&spec.egress)?,
            audiences: compile_each("egress.audiences", &spec.egress.audiences, 256, |text| audience("", text))?,
            tenants: Tenants::compile(spec)?,
            sources: HubSources {
                kept: history.fields.iter().map(|(_, source)| source.clone()).collect(),
                ..self.sources
            },
            history,
            ..self
        };
        merged.merge_ingest(&spec.ingest).map_err(|invalid| invalid.under("ingest"))
    }

    fn merge_ingest(self, spec: &IngestSpec) -> Result<Self, Invalid> {
        let kept_headers = HeaderList::kept(&spec.keep_headers)?;
        let windows = Duration::ZERO..=Duration::from_hours(24);
        let response = spec.response.as_ref().map(|given| Response::default().overridden(given));
        let response = response.transpose().map_err(|invalid| invalid.under("response"))?;
        let senders = sender::compile_all(&spec.senders, &response.clone().unwrap_or_default())?;
        Ok(Self {
            max_body_size: bytes("maxBodySize", &spec.max_body_size, self.max_body_size, 1..=32 * MI)?,
            idempotency_window: span("idempotencyWindow", &spec.idempotency_window, self.idempotency_window, windows)?,
            sources: hub_sources(spec, &senders, self.sources)?,
            allowed_origins: compile_each("allowedOrigins", &spec.allowed_origins, 100, |text| origin(text))?,
            stored_headers: kept_headers.clone(),
            kept_headers,
            senders,
            response,
            ..self
        })
    }
}

/// The sources that the spec gives, in place of the `defaults`.
fn hub_sources(spec: &IngestSpec, senders: &[Sender], defaults: HubSources) -> Result<HubSources, Invalid> {
    let mut sources = defaults;
    if let Some(given) = &spec.idempotency_key {
        sources.idempotency_key = source::key_sources("idempotencyKey", given)?;
    }
    for sender in senders {
        if let Some(own) = &sender.idempotency_key {
            sources.idempotency_key_by_sender.insert(sender.name.clone(), own.clone());
        }
    }
    if !spec.company.is_empty() {
        sources.company = source::id_sources("company", &spec.company)?;
    }
    if !spec.application.is_empty() {
        sources.application = source::id_sources("application", &spec.application)?;
    }
    Ok(sources)
}

/// Validates an origin, and writes it as browsers send it.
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
