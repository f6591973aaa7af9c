//! A validated destination.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use http::header::CONTENT_ENCODING;
use url::Url;
use waystation_routing::template::RequestTemplate;
use waystation_routing::{
    AnswerCondition, Criterion, Entry, Expression, Filter, IsSecret, OrderingKey, Origin, PatternBudget, Route, Router,
    Source,
};

use super::account::Account;
use super::address::{Address, has_login, http_url};
use super::auth::{Auth, OAuth2};
use super::batch::Batch;
use super::flaw::{self, Flaw};
use super::headers::fixed_headers;
use super::policy::{Retries, Storage, Tuning};
use super::sender_headers::Forwarding;
use super::settings::Settings;
use super::signing::{self, SigningKey};
use super::statuses::Statuses;
use super::values::{parse_span, secret_ref, span};
use super::{audience, filter, request, source};
use crate::invalid::require;
use crate::resource::{Compression, DeletionPolicy, DestinationSpec, OnGiveup, SecretRef, Span};
use crate::{DestinationId, Invalid};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const AGES: RangeInclusive<Duration> = Duration::from_secs(1)..=crate::timespan::MAX;
const SEARCH_PATTERN_BYTES: usize = 1 << 20;

/// A destination's spec, merged with the settings. It does not implement `Debug`, since the URL may hold credentials.
#[derive(Clone)]
pub struct DestinationConfig {
    /// The name in logs, metrics and commands.
    pub id: DestinationId,
    /// Where messages are sent.
    pub address: Address,
    /// When false, each message gets one attempt, and a failure drops it.
    pub durable: bool,
    /// When true, messages are queued and none is sent.
    pub suspend: bool,
    /// Whose messages it gets.
    pub origin: Origin,
    /// For how long messages may be tried with no success before it is disabled.
    pub disable_after: Option<Duration>,
    /// How long one attempt may take.
    pub timeout: Duration,
    /// What each status of an answer means.
    pub statuses: Statuses,
    /// What an answer must meet besides, to count as a success.
    pub success_when: Option<Arc<AnswerCondition>>,
    /// The age beyond which a message is not sent.
    pub max_age: Option<Duration>,
    /// How messages are put together, if they are.
    pub batch: Option<Arc<Batch>>,
    /// How bodies are compressed, if they are.
    pub compression: Option<Compression>,
    /// The most requests a second, for the whole hub.
    pub rate_limit: Option<f64>,
    /// How messages are ordered, if they are.
    pub ordering: Option<Ordering>,
    /// What deleting the resource does to its messages.
    pub deletion_policy: DeletionPolicy,
    /// How each message is reshaped. Without a template, it is posted as it came.
    pub request: Option<Arc<RequestTemplate>>,
    /// Which of the sender's headers it gets.
    pub forwarding: Arc<Forwarding>,
    /// The headers to set on every request.
    pub headers: HeaderMap,
    /// Whether header names are written as `Content-Type`, and not in lower case.
    pub title_case_headers: bool,
    /// The credentials to send.
    pub auth: Option<Arc<Auth>>,
    /// The certificates to trust, in place of the system's.
    pub ca: Option<SecretRef>,
    /// The name of the Secret that holds the client certificate and its key.
    pub client_certificate: Option<String>,
    /// The secrets that each attempt is signed with.
    pub signing: Vec<SigningKey>,
    /// When failed attempts are repeated.
    pub retries: Retries,
    /// The sizes of the queues.
    pub storage: Storage,
    /// The parameters of the destination's worker.
    pub tuning: Tuning,
    /// The senders whose messages it is offered, if it is a tenant's and is not offered everyone's.
    pub senders: Option<Arc<BTreeSet<String>>>,
    /// Its namespace, if that is a tenant.
    tenant: Option<Arc<str>>,
    filter: Arc<Filter>,
    flaws: Vec<Flaw>,
    audience: String,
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
        let address = Address::compile(spec, namespace)?;
        require(spec.dispatcher.restart_period.is_none(), "dispatcher.restartPeriod", "belongs in DispatchSettings")?;
        let is_plausible = |rate: f64| (0.001..=1e6).contains(&rate);
        require(spec.rate_limit.is_none_or(is_plausible), "rateLimit", "must be from 0.001 to 1000000")?;
        let timeouts = Duration::from_millis(1)..=crate::timespan::MAX;
        let tenant = settings.tenant(namespace);
        let origin = if spec.hub_events == Some(true) { Origin::Hub } else { Origin::Senders };
        let mut config = Self {
            id,
            audience: audience::of(&address, spec),
            address,
            durable: spec.durable.unwrap_or(true),
            suspend: spec.suspend.unwrap_or(false),
            origin,
            disable_after: optional_span("disableAfter", &spec.disable_after)?,
            timeout: span("timeout", &spec.timeout, DEFAULT_TIMEOUT, timeouts)?,
            statuses: Statuses::compile(spec)?,
            success_when: match &spec.success_when {
                Some(source) => Some(Arc::new(
                    AnswerCondition::compile(source).map_err(|cause| Invalid::new("successWhen", cause))?,
                )),
                None => None,
            },
            max_age: optional_span("maxAge", &spec.max_age)?,
            batch: Batch::compile(spec)?.map(Arc::new),
            compression: spec.compression,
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
            forwarding: Forwarding::compile(spec, settings, tenant.is_some())
                .map(Arc::new)
                .map_err(|invalid| invalid.under("request"))?,
            headers: fixed_headers(&spec.headers)?,
            title_case_headers: spec.title_case_headers.unwrap_or(false),
            auth: spec
                .auth
                .as_deref()
                .map(|auth| Auth::compile(auth).map(Arc::new))
                .transpose()
                .map_err(|invalid| invalid.under("auth"))?,
            ca: spec.tls.ca_ref.as_ref().map(secret_ref).transpose().map_err(|invalid| invalid.under("tls.caRef"))?,
            client_certificate: spec.tls.client_certificate_ref.as_ref().map(|reference| reference.name.clone()),
            signing: match &spec.signing {
                Some(given) => signing::compile(given).map_err(|invalid| invalid.under("signing"))?,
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
            senders: tenant.and_then(|tenant| match origin {
                Origin::Senders => tenant.senders.clone(),
                Origin::Hub => Some(Arc::new([Origin::sender_of_events(namespace)].into())),
            }),
            tenant: tenant.map(|_| namespace.into()),
            filter: Arc::new(filter::compile(spec)?),
            flaws: Vec::new(),
        };
        if let Some(tenant) = tenant {
            config.storage.when_full = tenant.when_full;
        }
        if let Some(batch) = &config.batch {
            batch.widen(&mut config.tuning, spec);
        }
        config.check_combinations()?;
        if let Some(url) = config.address.url() {
            config.check_url(url)?;
            config.flaws.extend(flaw::in_url(url, spec));
        }
        config.flaws.extend(flaw::in_filter(&config.filter));
        config.flaws.extend(config.request.iter().flat_map(|template| flaw::in_template(template)));
        config.flaws.extend(flaw::in_fixed_headers(&spec.headers));
        Ok(config)
    }

    /// Refuses the fields that cannot go together.
    fn check_combinations(&self) -> Result<(), Invalid> {
        let leaves_time = self.max_age.zip(self.batch.as_ref()).is_none_or(|(age, batch)| age > batch.max_wait);
        require(leaves_time, "maxAge", "must be longer than batch.maxWait, or a message would expire while it waits")?;
        let is_encoded_twice = self.compression.is_some() && self.headers.contains_key(CONTENT_ENCODING);
        require(!is_encoded_twice, "compression", "sets Content-Encoding, so spec.headers cannot")?;
        let cause = "needs a durable destination, since no other keeps trying: use disableStatuses";
        require(self.disable_after.is_none() || self.durable, "disableAfter", cause)
    }

    /// Whether its spec asks for it to be disabled in some case.
    pub fn may_be_disabled(&self) -> bool {
        self.disable_after.is_some() || self.statuses.may_disable()
    }

    /// The parts of the spec that can never work.
    pub fn flaws(&self) -> &[Flaw] {
        &self.flaws
    }

    /// An entry of the filter, in a few words.
    pub fn describe_rule(&self, entry: Entry) -> String {
        self.filter.criterion(entry).map(ToString::to_string).unwrap_or_default()
    }

    fn route(&self) -> Route {
        let key = |ordering: &Ordering| OrderingKey { sources: ordering.key.clone(), is_durable: self.durable };
        Route {
            filter: self.filter.clone(),
            ordering_key: self.ordering.as_ref().map(key),
            origin: Some(self.origin),
            senders: self.senders.clone(),
            tenant: self.tenant.clone(),
            is_secret: self.tenant.as_ref().map(|_| secrets_of(self.forwarding.clone())),
        }
    }

    /// All that decides where the destination's credentials are sent, as a text to seal them with.
    pub fn audience(&self) -> &str {
        &self.audience
    }

    /// The OAuth2 client, if the destination has one.
    pub fn oauth2(&self) -> Option<&OAuth2> {
        match self.auth.as_deref() {
            Some(Auth::OAuth2(client)) => Some(client),
            _ => None,
        }
    }

    /// The ServiceAccount whose tokens the destination needs, if it needs any.
    pub fn account(&self) -> Option<&Account> {
        self.auth.as_ref()?.account()
    }

    /// Validates the URL that `urlSecretRef` holds. The error reads on from the entry's name, and never repeats it.
    pub fn secret_url(&self, text: &str) -> Result<Url, String> {
        let url = http_url(text)?;
        self.check_url(&url).map_err(|invalid| format!("has a URL that does not fit spec.{invalid}"))?;
        Ok(url)
    }

    /// Checks the fields that depend on the URL.
    fn check_url(&self, url: &Url) -> Result<(), Invalid> {
        let sets_authorization = !matches!(self.auth.as_deref(), None | Some(Auth::Header(..)));
        require(!(has_login(url) && sets_authorization), "auth", "cannot be combined with a user or password in url")?;
        let has_tls = self.ca.is_some() || self.client_certificate.is_some();
        let token_url = self.oauth2().map(|client| &client.token_url);
        let uses_tls = token_url.into_iter().chain([url]).any(|url| url.scheme() == "https");
        require(!has_tls || uses_tls, "tls", "needs an https destination")
    }
}

fn optional_span(field: &str, given: &Option<Span>) -> Result<Option<Duration>, Invalid> {
    given.as_ref().map(|span| parse_span(field, &span.text(), AGES)).transpose()
}

/// Builds the routing table for a config. The router names each destination by its position in `destinations`.
pub fn router(settings: &Settings, destinations: &[Arc<DestinationConfig>]) -> Router {
    Router::new(&settings.sources, destinations.iter().map(|destination| destination.route()).collect())
}

fn secrets_of(forwarding: Arc<Forwarding>) -> IsSecret {
    Arc::new(move |name| forwarding.is_secret(name))
}

/// A router with one route, which matches the messages that the expression `cel` is true of. If it `is_a_teams`, it has
/// the limits of a tenant's filter.
pub fn search_router(settings: &Settings, cel: &str, is_a_teams: bool) -> Result<Router, Invalid> {
    if is_a_teams && PatternBudget::new(SEARCH_PATTERN_BYTES).spend_on_filter(cel).is_err() {
        return Err(Invalid::new("cel", "its patterns need more than 1Mi of memory"));
    }
    let expression = Expression::compile(cel).map_err(|error| Invalid::new("cel", error))?;
    if let Some(flaw) = expression.flaw_as_condition() {
        return Err(Invalid::new("cel", flaw));
    }
    let mut route = Route::of(Filter { include: vec![Criterion::Cel(expression)], exclude: Vec::new() });
    if is_a_teams {
        route.is_secret = Some(secrets_of(Arc::new(Forwarding::compile(&DestinationSpec::default(), settings, true)?)));
    }
    Ok(Router::new(&settings.sources, vec![route]))
}

#[cfg(test)]
mod tests {
    use waystation_routing::Request;

    use super::*;

    fn compile(yaml: &str) -> Result<DestinationConfig, Invalid> {
        DestinationConfig::compile("shop", "d", &serde_yaml::from_str(yaml).unwrap(), &Settings::default())
    }

    #[test]
    fn a_service_is_addressed_in_the_destinations_namespace() {
        let url = |yaml| compile(yaml).unwrap().address.url().unwrap().to_string();
        assert_eq!(url("serviceRef: {name: a}"), "http://a.shop.svc/");
        assert_eq!(url("serviceRef: {name: a, port: 8443, scheme: https, path: /in}"), "https://a.shop.svc:8443/in");
    }

    #[test]
    fn a_tenants_filter_and_a_teams_search_see_that_a_signature_is_there_and_not_what_it_is() {
        let spec = serde_yaml::from_str("tenants: [{namespace: shop}]").unwrap();
        let settings = Settings::compile(&spec).unwrap();
        let headers = [("x-hub-signature", "s3"), ("ce-specversion", "1.0"), ("ce-sig", "s3"), ("x-kind", "a")];
        let headers =
            HeaderMap::from_iter(headers.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())));
        let request = Request { method: "POST", headers: &headers, target: "/", sender: "", body: b"" };
        let matched = |router: Router| {
            let routing = router.route(&router.fields(request), &router.ordinary_allowance()).unwrap();
            Vec::from_iter(routing.matches.iter().map(|found| found.destination))
        };
        for (cel, is_open) in [
            ("headers['X-Hub-Signature'] == 's3'", false),
            ("headers.exists(name, headers[name] == 's3')", false),
            ("ce.sig == 's3'", false),
            ("'x-hub-signature' in headers && headers['x-kind'] == 'a'", true),
        ] {
            let spec =
                serde_json::from_value(serde_json::json!({"url": "http://h/", "include": [{"cel": cel}]})).unwrap();
            let of = |namespace| Arc::new(DestinationConfig::compile(namespace, "d", &spec, &settings).unwrap());
            let expected = if is_open { vec![0, 1] } else { vec![0] };
            assert_eq!(matched(router(&settings, &[of("trusted"), of("shop")])), expected, "{cel}");
            assert_eq!(matched(search_router(&settings, cel, false).unwrap()), [0], "{cel}");
            assert_eq!(matched(search_router(&settings, cel, true).unwrap()).len(), usize::from(is_open), "{cel}");
        }
    }

    #[test]
    fn a_teams_search_has_a_limit_on_its_patterns() {
        let cel = [r"path.matches('\\pL{12}')"; 8].join(" || ");
        let error = search_router(&Settings::default(), &cel, true).err().unwrap();
        assert_eq!(error.to_string(), "cel: its patterns need more than 1Mi of memory");
    }

    #[test]
    fn the_public_url_has_no_credentials() {
        let config = compile("url: 'https://u:p@h:1/in?token=t#f'").unwrap();
        assert_eq!(crate::config::public_url(config.address.url().unwrap()), "https://h:1/in");
    }

    #[test]
    fn a_secret_url_must_fit_the_other_fields() {
        let secret = "{name: a, key: b}";
        let config = compile(&format!(
            "{{urlSecretRef: {secret}, tls: {{caRef: {secret}}}, auth: {{bearer: {{secretRef: {secret}}}}}}}"
        ));
        let error = |url| config.as_ref().unwrap().secret_url(url).err();
        assert_eq!(error("https://h/hunter2"), None);
        assert_eq!(error("hunter2").unwrap(), "must start with http:// or https://");
        assert!(error("http://h/hunter2").unwrap().ends_with("spec.tls: needs an https destination"));
        assert!(error("https://u:hunter2@h").unwrap().contains("spec.auth: cannot be combined"));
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
            ("finalStatuses: [400]\nordering: {}", "spec.finalStatuses"),
            ("exclude: []", "spec.exclude"),
            ("headers: {Via: x}", "spec.headers[\"Via\"]"),
            ("ordering: {key: [{json: a}]}", "spec.ordering.key[0].json"),
            ("auth: {}", "spec.auth"),
            ("urlSecretRef: {name: a, key: b}", "spec.url"),
        ] {
            assert_eq!(compile(&format!("url: http://h\n{yaml}")).err().unwrap().field, field);
        }
    }
}
