//! Which of a sender's headers are stored, and which of those a destination gets.

use std::sync::LazyLock;

use http::HeaderName;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};

use super::header_list::{HeaderList, is_never_stored};
use super::headers::is_hubs_own;
use super::sender::{Sender, Verification};
use super::settings::Settings;
use crate::Invalid;
use crate::invalid::require;
use crate::resource::DestinationSpec;

const A_CREDENTIAL: &str = "it looks like a credential, and ingest.keepHeaders does not list it";

/// A header with one of these words in its name, or at the end of a word, holds a credential.
const SECRET_WORDS: [&str; 12] = [
    "assertion",
    "authorization",
    "bearer",
    "cookie",
    "credential",
    "credentials",
    "jwt",
    "passphrase",
    "passwd",
    "password",
    "secret",
    "token",
];
/// These words do so at the end of a name.
const SECRET_LAST_WORDS: [&str; 3] = ["auth", "authentication", "pass"];
/// `Key` does so after one of these words, or after a word that ends in one. Other keys, such as `Idempotency-Key`, are ordinary.
const SECRET_KEYS: &str = "access account admin api app application auth client consumer developer functions ingest insert \
    license mashape master private sas secret security service session shared signing subscription user webhook write";
/// `Token` does not after one of these words.
const PLAIN_TOKENS: [&str; 6] = ["continuation", "idempotency", "lock", "next", "page", "sync"];
/// A name that ends with one of these words says something about a credential, and does not hold it.
const ABOUT_A_SECRET: [&str; 6] = ["count", "expires", "id", "name", "type", "version"];
/// These hold a credential, and have no word that says so.
const OTHER_CREDENTIALS: [&str; 8] = [
    "dpop",
    "verif-hash",
    "x-amzn-oidc-data",
    "x-clickhouse-key",
    "x-gotify-key",
    "x-honeycomb-team",
    "x-vercel-protection-bypass",
    "x-wsse",
];

/// A header with one of these words in its name is taken for a signature.
const SIGNATURE_WORDS: [&str; 3] = ["hmac", "sig", "signature"];

/// What proxies, load balancers and CDNs say about their own hop. `Accept-Encoding` is the sender's wish for the hub's
/// answer.
static OF_THE_LAST_HOP: LazyLock<HeaderList> = LazyLock::new(|| {
    let names = "accept-encoding akamai-* cdn-loop cf-* cloudfront-* early-data fastly-* fly-* forwarded l5d-* ssl-client-* \
        true-client-ip x-amz-cf-* x-amzn-mtls-* x-amzn-oidc-* x-amzn-tls-* x-appengine-* x-arr-* x-auth-request-* x-azure-* \
        x-client-ip x-cluster-client-ip x-envoy-* x-fd-* x-forwarded-* x-goog-authenticated-user-* x-ms-client-principal* \
        x-nginx-proxy x-original-* x-real-ip x-request-start x-scheme x-varnish x-vercel-forwarded-for x-vercel-ip-*";
    HeaderList::of_words(names)
});

/// Whether a header can choose the operation in AWS, or make an object public.
fn instructs_aws(name: &str) -> bool {
    ["x-amz", "x-http-method", "x-method-override"].iter().any(|start| name.starts_with(start))
}

fn words(name: &HeaderName) -> impl DoubleEndedIterator<Item = &str> {
    name.as_str().split(['-', '_', '.'])
}

fn looks_like_a_credential(name: &HeaderName) -> bool {
    let last = words(name).next_back().unwrap_or_default();
    let is_secret = |(before, word): (&str, &str)| {
        let qualifier = |start| if str::is_empty(start) { before } else { start };
        if let Some(start) = word.strip_suffix("key") {
            SECRET_KEYS.split_whitespace().any(|secret| qualifier(start).ends_with(secret))
        } else if let Some(start) = word.strip_suffix("token") {
            !PLAIN_TOKENS.contains(&qualifier(start))
        } else {
            SECRET_WORDS.iter().any(|secret| word.ends_with(secret))
        }
    };
    let has_secret_word =
        SECRET_LAST_WORDS.contains(&last) || [""].into_iter().chain(words(name)).zip(words(name)).any(is_secret);
    (has_secret_word && !ABOUT_A_SECRET.contains(&last)) || OTHER_CREDENTIALS.contains(&name.as_str())
}

/// Why ingest removes a header, if it does. `kept` is `ingest.keepHeaders`.
pub fn why_removed(name: &HeaderName, kept: &HeaderList) -> Option<&'static str> {
    if is_never_stored(name) {
        return Some("it is never stored");
    }
    (looks_like_a_credential(name) && !kept.has(name)).then_some(A_CREDENTIAL)
}

/// Which of a message's stored headers one destination gets.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Forwarding {
    /// `request.forwardHeaders`.
    only: Option<HeaderList>,
    removed: HeaderList,
    /// `Content-Encoding` is removed by its own name, and the hub sets none. A wider pattern does not count.
    removes_encoding: bool,
    /// The headers that the destination's template sets, which are not the sender's.
    from_template: Vec<HeaderName>,
    /// For a tenant's destination, the headers in which the hub's senders have their signatures.
    signatures: Option<Vec<HeaderName>>,
    /// `ingest.keepHeaders`. A message may have been stored with other credentials, under an earlier list.
    kept: HeaderList,
    /// If its requests are signed for AWS, the headers with instructions that it asks for. A wider pattern does not count.
    for_aws: Option<HeaderList>,
    /// The defaults do not apply yet. See [`Settings::await_upgrade`].
    awaits_upgrade: bool,
}

impl Forwarding {
    /// An error's field is one inside `request`.
    pub(super) fn compile(spec: &DestinationSpec, settings: &Settings, is_tenant: bool) -> Result<Self, Invalid> {
        let signature = |sender: &Sender| match &sender.verification {
            Verification::Signature(scheme) => scheme.headers.clone(),
            _ => Vec::new(),
        };
        let signatures = is_tenant.then(|| settings.senders.iter().flat_map(signature).collect());
        let kept = settings.kept_headers.clone();
        let is_for_aws = spec.auth.as_ref().is_some_and(|auth| auth.aws.is_some());
        let listed = spec.request.iter().flat_map(|request| request.forward_headers.iter().flatten());
        let listed = listed.filter(|name| instructs_aws(&name.to_ascii_lowercase()));
        let for_aws =
            is_for_aws.then(|| HeaderList::of_words(&Vec::from_iter(listed.cloned()).join(" ").to_ascii_lowercase()));
        let defaults = Self { signatures, kept, for_aws, awaits_upgrade: settings.awaits_upgrade, ..Self::default() };
        let Some(request) = &spec.request else { return Ok(defaults) };
        let removable = |name: &HeaderName| {
            require(!is_hubs_own(name), "", "is one of the hub's own headers, which cannot be removed")
        };
        let has_new_body = request.json.is_some() || request.text.is_some() || request.form.is_some();
        let set = request.headers.keys().filter_map(|name| name.parse().ok());
        Ok(Self {
            only: request
                .forward_headers
                .as_ref()
                .map(|names| HeaderList::compile("forwardHeaders", names, |_| Ok(())))
                .transpose()?,
            removed: HeaderList::compile("removeHeaders", &request.remove_headers, removable)?,
            removes_encoding: spec.compression.is_none()
                && request.remove_headers.iter().any(|name| CONTENT_ENCODING == **name),
            from_template: set.chain(has_new_body.then_some(CONTENT_TYPE)).collect(),
            ..defaults
        })
    }

    /// Whether the destination gets only the headers that it lists.
    pub fn is_listed_only(&self) -> bool {
        self.only.is_some()
    }

    /// Whether the destination gets one of the headers in which the hub describes the sender's request.
    pub fn wants(&self, name: &HeaderName) -> bool {
        self.only.as_ref().is_none_or(|only| only.has(name))
    }

    /// Whether not even the destination's template may read a header. With a signature, a tenant could post the message
    /// again as its sender.
    pub fn hides(&self, name: &HeaderName) -> bool {
        let is_signature =
            |known: &Vec<HeaderName>| known.contains(name) || words(name).any(|word| SIGNATURE_WORDS.contains(&word));
        self.signatures.as_ref().is_some_and(|known| is_signature(known) || self.is_credential(name))
    }

    fn is_credential(&self, name: &HeaderName) -> bool {
        !self.awaits_upgrade && looks_like_a_credential(name) && !self.kept.has(name)
    }

    /// Whether a header is kept from the destination, and so from those who may read only its messages.
    pub fn is_secret(&self, name: &HeaderName) -> bool {
        self.is_credential(name) || self.hides(name)
    }

    /// Whether the destination's template sets a header, which is then not the sender's.
    pub fn is_from_template(&self, name: &HeaderName) -> bool {
        self.from_template.contains(name)
    }

    /// Why the destination does not get a header, if it does not.
    pub fn why_withheld(&self, name: &HeaderName) -> Option<&'static str> {
        match &self.only {
            _ if self.is_from_template(name) || is_hubs_own(name) => None,
            _ if self.is_credential(name) => Some(A_CREDENTIAL),
            _ if self.hides(name) => Some("a tenant does not get a sender's signature"),
            // Without this header, the body would pass for what it is not.
            _ if name == CONTENT_ENCODING && !self.removes_encoding => None,
            _ if self.removed.has(name) => Some("request.removeHeaders lists it"),
            _ if instructs_aws(name.as_str()) && self.for_aws.as_ref().is_some_and(|listed| !listed.has(name)) => {
                Some("AWS would take it for the hub's own wish, and request.forwardHeaders does not name it")
            }
            Some(only) => (!only.has(name)).then_some("request.forwardHeaders does not list it"),
            None if name == "x-forwarded-for" || self.awaits_upgrade => None,
            None => OF_THE_LAST_HOP
                .has(name)
                .then_some("it describes the hop to the hub, and request.forwardHeaders does not list it"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The headers of real providers and gateways that hold a credential.
    const CREDENTIALS: &str = "X-Api-Key api-key apikey X-API-Token X-Gitlab-Token Private-Token Cf-Access-Client-Secret \
        Cf-Access-Jwt-Assertion Cf-Webhook-Auth X-Forwarded-Access-Token X-Auth-Request-Access-Token X-Amz-Security-Token \
        X-Amz-Firehose-Access-Key X-Amzn-Oidc-Accesstoken X-Amzn-Oidc-Data X-Goog-Api-Key X-Goog-Channel-Token \
        X-Goog-Iap-Jwt-Assertion X-Serverless-Authorization X-MS-Token-AAD-Id-Token Ocp-Apim-Subscription-Key aeg-sas-key \
        x-functions-key DD-API-KEY DD-Application-Key X-Honeycomb-Team X-Insert-Key X-Sentry-Auth X-Vault-Token X-CSRFToken \
        X-Telegram-Bot-Api-Secret-Token X-Buildkite-Token X-Hasura-Admin-Secret X-Shopify-Access-Token X-Auth-Key \
        X-AccessKey X_API_KEY X-Storage-Pass X-Password verif-hash X-RapidAPI-Key X-Consumer-Key X-Session-Key user_key X-MyApiKey \
        X-ClickHouse-Key X-Gotify-Key X-Vercel-Protection-Bypass X-WSSE";
    /// Theirs that hold none.
    const ORDINARY: &str = "Content-Type User-Agent X-RI-CID SOAPAction X-GitHub-Event X-GitHub-Delivery X-Hub-Signature-256 \
        X-Gitlab-Event X-Gitlab-Event-UUID X-Event-Key X-Hook-UUID Idempotency-Key X-Idempotency-Token Stripe-Signature \
        X-Shopify-Topic X-Shopify-API-Version X-Slack-Request-Timestamp webhook-id Paypal-Auth-Algo X-Amz-Sns-Topic-Arn \
        X-Goog-Resource-State aeg-event-type ce-partitionkey ce-subject traceparent baggage X-Request-Id X-Session-Id \
        X-Api-Key-Id X-Token-Type X-Routing-Key X-Author X-Secretary Sentry-Hook-Resource X-Forwarded-For x-ms-continuationtoken";
    const OF_PROXIES: &str = "CF-Connecting-IP CF-Ray CDN-Loop X-Envoy-Attempt-Count X-Real-IP Forwarded X-Forwarded-Proto \
        X-Forwarded-Client-Cert CloudFront-Viewer-Country X-Azure-Ref Fastly-Client-IP X-Original-Forwarded-For Accept-Encoding";

    fn names(text: &str) -> impl Iterator<Item = HeaderName> {
        text.split_whitespace().map(|name| name.parse().unwrap())
    }

    fn passing(forwarding: &Forwarding, text: &str) -> String {
        let passing = names(text).filter(|name| forwarding.why_withheld(name).is_none());
        Vec::from_iter(passing.map(|name| name.to_string())).join(" ")
    }

    #[test]
    fn aws_gets_a_senders_instructions_only_where_they_are_named() {
        let passes = |listed: &str, name: &str| {
            let spec = format!("{{auth: {{aws: {{region: a, service: b}}}}, request: {{forwardHeaders: {listed}}}}}");
            let forwarding = Forwarding::compile(&serde_yaml::from_str(&spec).unwrap(), &Settings::default(), false);
            forwarding.unwrap().why_withheld(&name.parse().unwrap()).is_none()
        };
        assert!(passes("[X-Amz-Meta-*]", "x-amz-meta-note") && passes("['*']", "x-other"));
        assert!(!passes("[X-Amz-Meta-*, X-*]", "x-amz-acl") && !passes("['*']", "x-http-method-override"));
    }

    #[test]
    fn a_compressed_body_keeps_its_content_encoding_unless_that_is_removed_by_name() {
        let keeps = |spec: &str| {
            let forwarding = Forwarding::compile(&serde_yaml::from_str(spec).unwrap(), &Settings::default(), false);
            forwarding.unwrap().why_withheld(&CONTENT_ENCODING).is_none()
        };
        assert!(keeps("request: {removeHeaders: ['*']}") && keeps("request: {forwardHeaders: []}"));
        assert!(keeps("{compression: gzip, request: {removeHeaders: [Content-Encoding]}}"));
        assert!(!keeps("request: {removeHeaders: [Content-Encoding]}"));
    }

    fn forwarding(request: &str, is_tenant: bool) -> Result<Forwarding, Invalid> {
        let spec = DestinationSpec { request: Some(serde_yaml::from_str(request).unwrap()), ..Default::default() };
        Forwarding::compile(&spec, &Settings::default(), is_tenant)
    }

    #[test]
    fn credentials_stop_at_ingest_a_proxys_headers_stop_at_the_hub_and_ordinary_ones_go_on() {
        let is_stored = |name: &HeaderName| why_removed(name, &HeaderList::default()).is_none();
        assert_eq!(names(CREDENTIALS).find(is_stored), None);
        assert_eq!(names(ORDINARY).chain(names(OF_PROXIES)).find(|name| !is_stored(name)), None);
        assert_eq!([OF_PROXIES, CREDENTIALS].map(|stored| passing(&Forwarding::default(), stored)), ["", ""]);
        assert_eq!(names(ORDINARY).find(|name| Forwarding::default().why_withheld(name).is_some()), None);
    }

    #[test]
    fn no_exception_keeps_authorization_or_a_cookie() {
        let kept = HeaderList::kept(&["X-Api-*".into(), "Auth*".into(), "C*".into()]).unwrap();
        let stored = names("X-Api-Key X-Token Authorization Cookie").filter(|name| why_removed(name, &kept).is_none());
        assert_eq!(Vec::from_iter(stored), ["x-api-key"]);
        assert_eq!(HeaderList::kept(&["Cookie".into()]).unwrap_err().to_string(), "keepHeaders[0]: is never stored");
    }

    #[test]
    fn a_list_replaces_the_defaults_but_gives_a_tenant_no_signature() {
        let sent = "CF-Ray CF-Visitor X-Kind X-Other X-Hub-Signature Content-Type Content-Encoding X-Forwarded-For";
        let listed = "{forwardHeaders: [cf-*, X-Kind, X-Hub-*], removeHeaders: [CF-V*]}";
        assert_eq!(
            passing(&forwarding(listed, false).unwrap(), sent),
            "cf-ray x-kind x-hub-signature content-encoding"
        );
        assert_eq!(passing(&forwarding(listed, true).unwrap(), sent), "cf-ray x-kind content-encoding");
        let reshaped = forwarding("{forwardHeaders: [], text: t, headers: {X-Other: o}}", false).unwrap();
        assert_eq!(passing(&reshaped, "X-Kind X-Other Content-Type"), "x-other content-type");
        let error = forwarding("{forwardHeaders: ['X-*-Id']}", false).unwrap_err();
        assert_eq!(error.to_string(), "forwardHeaders[0]: may have a `*` only at its end");
    }
}
