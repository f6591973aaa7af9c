//! A validated destination.

use std::time::Duration;

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use url::Url;

use super::{Retries, Settings, Storage, Tuning, count, secret_ref, secret_refs, span};
use crate::invalid::{each, require};
use crate::resource::{AuthSpec, DeletionPolicy, DestinationSpec, OnGiveup, Scheme, SecretRef, ServiceRef};
use crate::routing::{Filter, Source};
use crate::{DestinationId, Invalid};

/// Has no `Debug`, since the URL may hold credentials.
#[derive(Clone)]
pub struct DestinationConfig {
    pub id: DestinationId,
    pub url: Url,
    pub durable: bool,
    pub suspend: bool,
    pub timeout: Duration,
    pub offline_statuses: Vec<u16>,
    pub rate_limit: Option<f64>,
    pub ordering: Option<Ordering>,
    pub deletion_policy: DeletionPolicy,
    pub headers: HeaderMap,
    pub auth: Option<Auth>,
    pub ca: Option<SecretRef>,
    pub client_certificate: Option<String>,
    pub signing: Vec<SecretRef>,
    pub retries: Retries,
    pub storage: Storage,
    pub tuning: Tuning,
    pub(crate) filter: Filter,
}

#[derive(Clone, Debug)]
pub struct Ordering {
    pub on_giveup: OnGiveup,
    pub(crate) key: Vec<Source>,
}

impl Ordering {
    /// Whether all messages share one key.
    pub fn is_total(&self) -> bool {
        self.key.is_empty()
    }
}

#[derive(Clone, Debug)]
pub enum Auth {
    Bearer(SecretRef),
    Basic(String, SecretRef),
    Header(HeaderName, SecretRef),
}

impl DestinationConfig {
    /// The id of the resource called `name`.
    pub fn id_of(name: &str, spec: &DestinationSpec) -> Result<DestinationId, Invalid> {
        let (field, id) = spec.id.as_deref().map_or(("metadata.name", name), |id| ("spec.id", id));
        DestinationId::new(id).map_err(|cause| Invalid::new(field, cause))
    }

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
        let plausible = |rate: f64| (0.001..=1e6).contains(&rate);
        require(spec.rate_limit.is_none_or(plausible), "rateLimit", "must be from 0.001 to 1000000")?;
        let timeouts = Duration::from_millis(1)..=crate::timespan::MAX;
        Ok(Self {
            id,
            url,
            durable: spec.durable.unwrap_or(true),
            suspend: spec.suspend.unwrap_or(false),
            timeout: span("timeout", &spec.timeout, Duration::from_secs(30), timeouts)?,
            offline_statuses: match &spec.offline_statuses {
                Some(given) => each("offlineStatuses", given, 300, |&n| Ok(count("", Some(n), 0, 300..=599)? as u16))?,
                None => vec![404, 408, 429, 501, 502, 503, 504, 505],
            },
            rate_limit: spec.rate_limit,
            ordering: match &spec.ordering {
                Some(ordering) => Some(Ordering {
                    on_giveup: ordering.on_giveup.unwrap_or(OnGiveup::Block),
                    key: each("ordering.key", &ordering.key, 8, Source::compile)?,
                }),
                None => None,
            },
            deletion_policy: spec.deletion_policy.unwrap_or(DeletionPolicy::Block),
            headers: fixed_headers(spec)?,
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
            filter: Filter::compile(spec.include.as_deref(), spec.exclude.as_deref())?,
        })
    }

    /// An entry of `include`, or else of `exclude`, in a few words.
    pub fn describe_rule(&self, include: bool, entry: usize) -> String {
        self.filter.describe(include, entry)
    }

    /// The URL without its user, password and query, which is all of it that may be shown or stored in clear.
    pub fn public_url(&self) -> String {
        format!("{}{}", self.url.origin().ascii_serialization(), self.url.path())
    }
}

/// No error repeats the URL, which may hold credentials.
pub(crate) fn http_url(text: &str) -> Result<Url, String> {
    let scheme = text.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
    if !matches!(scheme.as_deref(), Some("http" | "https")) {
        return Err("must start with http:// or https://".into());
    }
    let url = Url::parse(text).map_err(|error| format!("is not a URL: {error}"))?;
    // The pods read it again in this form, so this is the one that must fit.
    if url.as_str().len() > 2048 {
        return Err("may have 2048 characters, once it is percent-encoded".into());
    }
    url.as_str().parse::<http::Uri>().map_err(|error| format!("is not a URL: {error}"))?;
    Ok(url)
}

fn service_url(service: &ServiceRef, namespace: &str) -> Result<Url, Invalid> {
    let ServiceRef { name, port, path, scheme } = service;
    let label = (1..=63).contains(&name.len()) && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'));
    require(label, "name", format_args!("{name:?} is not a Service's name"))?;
    let (scheme, default_port) = if *scheme == Some(Scheme::Https) { ("https", 443) } else { ("http", 80) };
    let port = count("port", *port, default_port, 1..=65535)?;
    let path = path.as_deref().unwrap_or("/");
    require(path.starts_with('/'), "path", "must start with /")?;
    http_url(&format!("{scheme}://{name}.{namespace}.svc:{port}{path}")).map_err(|cause| Invalid::new("", cause))
}

/// Whether a header describes one connection or one request's framing, and so is never passed on.
pub fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection"
            | "content-length"
            | "expect"
            | "keep-alive"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "proxy-connection"
            | "te"
            | "trailer"
            | "transfer-encoding"
            | "upgrade"
    )
}

fn settable_header(field: &str, name: &str) -> Result<HeaderName, Invalid> {
    let name: HeaderName = name.parse().map_err(|_| Invalid::new(field, "is not a header name"))?;
    let reserved = is_hop_by_hop(&name) || name == header::VIA || name.as_str().starts_with("waystation-");
    require(!reserved, field, "is a header that only the hub may set")?;
    Ok(name)
}

fn fixed_headers(spec: &DestinationSpec) -> Result<HeaderMap, Invalid> {
    require(spec.headers.len() <= 32, "headers", "may have 32 entries")?;
    let mut headers = HeaderMap::new();
    for (name, value) in &spec.headers {
        let field = format!("headers[{name:?}]");
        let name = settable_header(&field, name)?;
        require(name != header::AUTHORIZATION, &field, "would be stored in clear: use auth")?;
        require(value.len() <= 4096, &field, "may have 4096 bytes")?;
        let value = HeaderValue::from_str(value).map_err(|_| Invalid::new(&field, "has a control character"))?;
        require(headers.insert(name, value).is_none(), &field, "is given twice")?;
    }
    Ok(headers)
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
    fn each_error_names_its_field() {
        for (yaml, field) in [
            ("errorBackoff: [1s, soon]", "spec.errorBackoff[1]"),
            ("timeout: true", "spec.timeout"),
            ("dispatcher: {maxPingInterval: 2}", "spec.dispatcher.maxPingInterval"),
            ("dispatcher: {handlers: 0}", "spec.dispatcher.handlers"),
            ("offlineStatuses: [200]", "spec.offlineStatuses[0]"),
            ("include: [{cel: '1 +'}]", "spec.include[0].cel"),
            ("exclude: []", "spec.exclude"),
            ("headers: {Via: x}", "spec.headers[\"Via\"]"),
            ("ordering: {key: [{json: a}]}", "spec.ordering.key[0].json"),
            ("auth: {}", "spec.auth"),
        ] {
            assert_eq!(compile(&format!("url: http://h\n{yaml}")).err().unwrap().field, field);
        }
    }
}
