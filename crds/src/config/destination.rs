//! A validated destination.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderName};
use url::Url;
use waystation_routing::template::RequestTemplate;
use waystation_routing::{Entry, Filter, OrderingKey, Route, Router, Source, level};

use super::filter::{self, Flaw};
use super::headers::{fixed_headers, settable_header};
use super::policy::{Retries, Storage, Tuning};
use super::settings::Settings;
use super::statuses::Statuses;
use super::values::{count, secret_ref, secret_refs, span};
use super::{request, source};
use crate::invalid::require;
use crate::resource::{AuthSpec, DeletionPolicy, DestinationSpec, OnGiveup, Scheme, SecretRef, ServiceRef};
use crate::{DestinationId, Invalid};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// A destination's spec, merged with the settings. It does not implement `Debug`, since the URL may hold credentials.
#[derive(Clone)]
pub struct DestinationConfig {
    /// The name in logs, metrics and commands.
    pub id: DestinationId,
    /// Where messages are posted. A `serviceRef` has been turned into its URL.
    pub url: Url,
    /// When false, each message gets one attempt, and a failure drops it.
    pub durable: bool,
    /// When true, messages are queued and none is sent.
    pub suspend: bool,
    /// How long one attempt may take.
    pub timeout: Duration,
    /// What each status of an answer means.
    pub statuses: Statuses,
    /// The most requests a second, for the whole hub.
    pub rate_limit: Option<f64>,
    /// How messages are ordered, if they are.
    pub ordering: Option<Ordering>,
    /// What deleting the resource does to its messages.
    pub deletion_policy: DeletionPolicy,
    /// How each message is reshaped. Without a template, it is posted as it came.
    pub request: Option<Arc<RequestTemplate>>,
    /// The headers to set on every request.
    pub headers: HeaderMap,
    /// Whether header names are written as `Content-Type`, and not in lower case.
    pub title_case_headers: bool,
    /// The credentials to send.
    pub auth: Option<Auth>,
    /// The certificates to trust, in place of the system's.
    pub ca: Option<SecretRef>,
    /// The name of the Secret that holds the client certificate and its key.
    pub client_certificate: Option<String>,
    /// The secrets that each attempt is signed with.
    pub signing: Vec<SecretRef>,
    /// When failed attempts are repeated.
    pub retries: Retries,
    /// The sizes of the queues.
    pub storage: Storage,
    /// The parameters of the destination's worker.
    pub tuning: Tuning,
    filter: Arc<Filter>,
    /// The feature level of the newest field that the spec sets.
    level_of_fields: u32,
}

/// How an ordered destination groups its messages into keys.
#[derive(Clone, Debug)]
pub struct Ordering {
    /// What happens to a key whose first message is given up.
    pub on_giveup: OnGiveup,
    key: Vec<Source>,
}

impl Ordering {
    /// Whether all messages share one key.
    pub fn is_total(&self) -> bool {
        self.key.is_empty()
    }
}

/// The credentials that are sent with each request.
#[derive(Clone, Debug)]
pub enum Auth {
    /// `Authorization: Bearer`, with this token.
    Bearer(SecretRef),
    /// `Authorization: Basic`, with this user and password.
    Basic(String, SecretRef),
    /// This header, with the secret as its value.
    Header(HeaderName, SecretRef),
}

impl DestinationConfig {
    /// The id of the resource called `name`.
    pub fn id_of(name: &str, spec: &DestinationSpec) -> Result<DestinationId, Invalid> {
        let (field, id) = spec.id.as_deref().map_or(("metadata.name", name), |id| ("spec.id", id));
        DestinationId::new(id).map_err(|cause| Invalid::new(field, cause))
    }

    /// Validates the spec of the resource called `name`, and fills in its defaults from the settings.
    ///
    /// Whatever an earlier release accepted is still accepted. See [`DestinationConfig::flaws`].
    pub fn compile(namespace: &str, name: &str, spec: &DestinationSpec, settings: &Settings) -> Result<Self, Invalid> {
        Self::merge(Self::id_of(name, spec)?, namespace, spec, settings).map_err(|invalid| invalid.under("spec"))
    }

    fn merge(id: DestinationId, namespace: &str, spec: &DestinationSpec, settings: &Settings) -> Result<Self, Invalid> {
        let url = match (&spec.url, &spec.service_ref) {
            (Some(url), None) => http_url(url).map_err(|cause| Invalid::new("url", cause))?,
            (None, Some(service)) => service_url(service, namespace).map_err(|invalid| invalid.under("serviceRef"))?,
            _ => return Err(Invalid::new("url", "give exactly one of url and serviceRef")),
        };
        let has_login = !url.username().is_empty() || url.password().is_some();
        let sets_authorization = spec.auth.as_ref().is_some_and(|auth| auth.header.is_none());
        require(!(has_login && sets_authorization), "auth", "cannot be combined with a user or password in url")?;
        require(spec.tls == Default::default() || url.scheme() == "https", "tls", "needs an https destination")?;
        require(spec.dispatcher.restart_period.is_none(), "dispatcher.restartPeriod", "belongs in DispatchSettings")?;
        let is_plausible = |rate: f64| (0.001..=1e6).contains(&rate);
        require(spec.rate_limit.is_none_or(is_plausible), "rateLimit", "must be from 0.001 to 1000000")?;
        let timeouts = Duration::from_millis(1)..=crate::timespan::MAX;
        Ok(Self {
            id,
            url,
            durable: spec.durable.unwrap_or(true),
            suspend: spec.suspend.unwrap_or(false),
            timeout: span("timeout", &spec.timeout, DEFAULT_TIMEOUT, timeouts)?,
            statuses: Statuses::compile(spec)?,
            rate_limit: spec.rate_limit,
            ordering: match &spec.ordering {
                Some(ordering) => Some(Ordering {
                    on_giveup: ordering.on_giveup.unwrap_or(OnGiveup::Block),
                    key: source::key_sources("ordering.key", &ordering.key)?,
                }),
                None => None,
            },
            deletion_policy: spec.deletion_policy.unwrap_or(DeletionPolicy::Block),
            request: request::compile(spec, &settings.sources).map_err(|invalid| invalid.under("request"))?,
            headers: fixed_headers(&spec.headers)?,
            title_case_headers: spec.title_case_headers.unwrap_or(false),
            auth: spec.auth.as_ref().map(auth).transpose().map_err(|invalid| invalid.under("auth"))?,
            ca: spec.tls.ca_ref.as_ref().map(secret_ref).transpose().map_err(|invalid| invalid.under("tls.caRef"))?,
            client_certificate: spec.tls.client_certificate_ref.as_ref().map(|reference| reference.name.clone()),
            signing: match &spec.signing {
                Some(signing) => secret_refs(&signing.secret_refs).map_err(|invalid| invalid.under("signing"))?,
                None => Vec::new(),
            },
            retries: settings.retries.overridden(
                &spec.offline_retry,
                &spec.error_retry,
                &spec.error_backoff,
                &spec.error_giveup,
            )?,
            storage: settings.storage.overridden(&spec.storage)?,
            tuning: settings.tuning.overridden(&spec.dispatcher)?,
            filter: Arc::new(filter::compile(spec)?),
            level_of_fields: level_of_fields(spec),
        })
    }

    /// The filter's expressions that can never work.
    pub fn flaws(&self) -> Vec<Flaw> {
        filter::flaws(&self.filter)
    }

    /// The lowest level of a pod that understands this config and applies it rightly. [`crate::FEATURE_LEVEL`] says how
    /// a new field gets its level.
    pub fn feature_level(&self) -> u32 {
        self.filter.feature_level().max(self.level_of_fields)
    }

    /// An entry of the filter, in a few words.
    pub fn describe_rule(&self, entry: Entry) -> String {
        self.filter.criterion(entry).map(ToString::to_string).unwrap_or_default()
    }

    fn route(&self) -> Route {
        let key = |ordering: &Ordering| OrderingKey { sources: ordering.key.clone(), is_durable: self.durable };
        Route { filter: self.filter.clone(), ordering_key: self.ordering.as_ref().map(key) }
    }

    /// The URL without its user, password and query, which is all of it that may be shown or stored in clear.
    pub fn public_url(&self) -> String {
        format!("{}{}", self.url.origin().ascii_serialization(), self.url.path())
    }
}

/// Builds the routing table for a config. The router names each destination by its position in `destinations`.
pub fn router(settings: &Settings, destinations: &[Arc<DestinationConfig>]) -> Router {
    Router::new(&settings.sources, destinations.iter().map(|destination| destination.route()).collect())
}

/// A field counts even if it has its default value, since an older pod would not know its name.
fn level_of_fields(spec: &DestinationSpec) -> u32 {
    let has_new_field = spec.request.is_some()
        || spec.success_statuses.is_some()
        || spec.final_statuses.is_some()
        || spec.title_case_headers.is_some();
    // The first release refuses a header value that is not ASCII.
    let has_new_value = spec.headers.values().any(|value| !value.is_ascii());
    if has_new_field || has_new_value { level::SECOND_RELEASE } else { level::FIRST_RELEASE }
}

/// Parses a destination's URL. No error repeats the URL, which may hold credentials.
pub(crate) fn http_url(text: &str) -> Result<Url, String> {
    let scheme = text.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
    if !matches!(scheme.as_deref(), Some("http" | "https")) {
        return Err("must start with http:// or https://".into());
    }
    let url = Url::parse(text).map_err(|error| format!("is not a URL: {error}"))?;
    // The pods read the URL again in its encoded form, so that is the form that must fit.
    if url.as_str().len() > 2048 {
        return Err("may have 2048 characters, once it is percent-encoded".into());
    }
    url.as_str().parse::<http::Uri>().map_err(|error| format!("is not a URL: {error}"))?;
    Ok(url)
}

fn service_url(service: &ServiceRef, namespace: &str) -> Result<Url, Invalid> {
    let ServiceRef { name, port, path, scheme } = service;
    let is_label = (1..=63).contains(&name.len()) && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'));
    require(is_label, "name", format_args!("{name:?} is not a Service's name"))?;
    let (scheme, default_port) = match scheme {
        Some(Scheme::Https) => ("https", 443),
        Some(Scheme::Http) | None => ("http", 80),
    };
    let port = count("port", *port, default_port, 1..=65535)?;
    let path = path.as_deref().unwrap_or("/");
    require(path.starts_with('/'), "path", "must start with /")?;
    http_url(&format!("{scheme}://{name}.{namespace}.svc:{port}{path}")).map_err(|cause| Invalid::new("", cause))
}

fn auth(spec: &AuthSpec) -> Result<Auth, Invalid> {
    let secret = |kind: &str, given| secret_ref(given).map_err(|invalid| invalid.under(format!("{kind}.secretRef")));
    match (&spec.bearer, &spec.basic, &spec.header) {
        (Some(bearer), None, None) => Ok(Auth::Bearer(secret("bearer", &bearer.secret_ref)?)),
        (None, Some(basic), None) => {
            require(!basic.username.contains(':'), "basic.username", "must not contain a colon")?;
            Ok(Auth::Basic(basic.username.clone(), secret("basic", &basic.secret_ref)?))
        }
        (None, None, Some(header)) => {
            Ok(Auth::Header(settable_header("header.name", &header.name)?, secret("header", &header.secret_ref)?))
        }
        _ => Err(Invalid::new("", "give exactly one of bearer, basic and header")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compile(yaml: &str) -> Result<DestinationConfig, Invalid> {
        DestinationConfig::compile("shop", "d", &serde_yaml::from_str(yaml).unwrap(), &Settings::default())
    }

    #[test]
    fn a_service_is_addressed_in_the_destinations_namespace() {
        let url = |yaml| compile(yaml).unwrap().url.to_string();
        assert_eq!(url("serviceRef: {name: a}"), "http://a.shop.svc/");
        assert_eq!(url("serviceRef: {name: a, port: 8443, scheme: https, path: /in}"), "https://a.shop.svc:8443/in");
    }

    #[test]
    fn the_public_url_has_no_credentials() {
        assert_eq!(compile("url: 'https://u:p@h:1/in?token=t#f'").unwrap().public_url(), "https://h:1/in");
    }

    #[test]
    fn a_url_that_grows_too_long_when_it_is_encoded_is_refused() {
        assert_eq!(compile(&format!("url: http://h/{}", "語".repeat(230))).err().unwrap().field, "spec.url");
    }

    #[test]
    fn a_header_value_beyond_ascii_waits_for_pods_that_take_it() {
        let level = |value| compile(&format!("url: http://h\nheaders: {{X-Team: {value}}}")).unwrap().feature_level();
        assert_eq!([level("Team"), level("Équipe")], [level::FIRST_RELEASE, level::SECOND_RELEASE]);
    }

    #[test]
    fn each_error_names_its_field() {
        for (yaml, field) in [
            ("errorBackoff: [1s, soon]", "spec.errorBackoff[1]"),
            ("timeout: true", "spec.timeout"),
            ("dispatcher: {maxPingInterval: 2}", "spec.dispatcher.maxPingInterval"),
            ("dispatcher: {handlers: 0}", "spec.dispatcher.handlers"),
            ("offlineStatuses: [200]", "spec.offlineStatuses[0]"),
            ("include: [{cel: '1 +'}]", "spec.include[0].cel"),
            ("finalStatuses: [400]\nordering: {}", "spec.finalStatuses"),
            ("exclude: []", "spec.exclude"),
            ("headers: {Via: x}", "spec.headers[\"Via\"]"),
            ("ordering: {key: [{json: a}]}", "spec.ordering.key[0].json"),
            ("auth: {}", "spec.auth"),
        ] {
            assert_eq!(compile(&format!("url: http://h\n{yaml}")).err().unwrap().field, field);
        }
    }
}
