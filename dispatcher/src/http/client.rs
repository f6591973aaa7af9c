//! The HTTP client of one destination.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use http::{HeaderValue, StatusCode};
use reqwest::Response;
use tokio::time::timeout;
use tracing::warn;
use url::Url;
use waystation_cluster::{Credentials, Target};
use waystation_crds::config::{Address, Auth, Batch, Egress};
use waystation_crds::resource::BatchFormat;
use waystation_message::Envelope;
use waystation_routing::is_slow_to_read;
use waystation_telemetry::traces::AttemptSpan;

use super::attempt::Classifier;
use super::auth::Secrets;
use super::batch::{BatchLabel, BatchWriter, headers_of_item, line_of};
use super::error::{SetupError, Unusable, describe_error};
use super::grant::Grant;
use super::render::{Renderer, Share};
use super::request::{Content, RequestBase};
use super::retry_after::asked_wait;
use super::token_cache::{Fetched, Token, TokenCache};
use super::token_pacing::TokenPacing;
use super::transport::{Connections, Transport};
use super::{compression, lane, oauth2};
use crate::schedule::{Attempt, Fate, Item, Outcome};
use crate::{Options, StandIn};

/// Makes the attempts for one destination, and keeps its connections open between them.
///
/// Dropping it closes those connections. The worker replaces it when they have reached their lifetime, and when the
/// destination or the egress rules change.
pub(crate) struct Client {
    /// The error says why no request can be made. Every attempt then fails with it.
    sender: Result<Sender, String>,
    classifier: Classifier,
    stand_in: Option<StandIn>,
}

/// What one destination's clients pass on to each other.
#[derive(Default)]
pub(crate) struct Lasting {
    share: Share,
    tokens: Arc<TokenCache>,
    token_pacing: Arc<TokenPacing>,
}

impl Lasting {
    /// Makes the next client fetch a token of its own.
    pub(crate) fn forget_token(&mut self) {
        self.tokens = Arc::default();
        self.token_pacing = Arc::default();
    }
}

struct Sender {
    base: RequestBase,
    renderer: Option<Renderer>,
    tokens: Option<Arc<TokenSource>>,
    http: Connections,
    is_compressed: bool,
}

/// An answer, and the token that its request had.
type Answered = (Response, Option<Arc<Token>>);

/// Where a destination's tokens come from.
struct TokenSource {
    destination: String,
    grant: Grant,
    cache: Arc<TokenCache>,
    pacing: Arc<TokenPacing>,
    rate_limit: Option<f64>,
}

impl TokenSource {
    /// Replaces a token that is still valid. Requests go on with it meanwhile, and also if this fails.
    async fn renew_early(self: Arc<Self>, old: Arc<Token>) {
        match self.grant.fetch().await {
            Ok(new) => self.cache.replace(&old, new).await,
            Err(error) => {
                let (what, cause) = (self.grant.name(), error.failure.cause);
                warn!(destination = self.destination, error = cause, "cannot renew the {what}, which is still valid");
                old.renewal_failed(error.failure.refusal.and_then(|refusal| asked_wait(&refusal)), Instant::now());
            }
        }
    }
}

impl Client {
    pub(crate) fn new(target: &Target, egress: &Egress, options: &Options, lasting: &Lasting) -> Self {
        let config = &target.config;
        let mut secrets = Secrets::default();
        let sender = match &target.credentials {
            Ok(credentials) => {
                let builder = Builder { target, credentials, egress, options, lasting };
                let sender = builder.url().and_then(|url| {
                    secrets = builder.secrets(&url);
                    builder.sender(&url)
                });
                sender.map_err(|error| describe_error(&error))
            }
            Err(halted) => Err(halted.to_string()),
        };
        let statuses = config.statuses.clone();
        let classifier = Classifier {
            timeout: config.timeout,
            statuses,
            success_when: config.success_when.clone(),
            secrets,
            is_for_aws: matches!(config.auth.as_deref(), Some(Auth::Aws(_))),
        };
        Self { sender, classifier, stand_in: options.stand_in.clone() }
    }

    /// Marks every request of this new client as a test, which `rateLimit` does not hold up.
    pub(crate) fn for_pings(mut self) -> Self {
        if let Ok(sender) = &mut self.sender {
            if let Some(tokens) = sender.tokens.as_mut().and_then(Arc::get_mut) {
                tokens.rate_limit = None;
            }
            sender.base.headers.insert("waystation-ping", HeaderValue::from_static("true"));
        }
        self
    }

    /// Makes one attempt. Attempts are numbered from 1. Dropping the future stops the request.
    pub(crate) async fn deliver(&self, envelope: &Envelope, attempt: u32, span: &mut AttemptSpan) -> Attempt {
        let sender = match &self.sender {
            Ok(sender) => sender,
            Err(cause) => return self.classifier.unanswered(cause),
        };
        let mut content = match self.content_of(sender, envelope).await {
            Ok(content) => content,
            Err(unsent) => return unsent,
        };
        span.set_method(&content.method);
        span.pass_on(&mut content.headers);
        match self.exchange(sender, content, |content| sender.base.request(content, envelope, attempt)).await {
            Ok((response, token)) => self.classifier.answered(response, token.as_ref().map(|token| &*token.text)).await,
            Err(failure) => failure,
        }
    }

    /// Makes one request of as many items as fit in `max_bytes`, and returns the fate of every item.
    pub(crate) async fn deliver_batch(&self, target: &Target, items: &[Item], max_bytes: usize) -> Vec<Fate> {
        let (sender, batch) = match (&self.sender, &target.config.batch) {
            (Ok(sender), Some(batch)) => (sender, batch),
            (Err(cause), _) => {
                return items.iter().map(|_| Fate::Attempted(self.classifier.unanswered(cause))).collect();
            }
            (_, None) => unreachable!("a schedule has the rules of its target"),
        };
        let mut writer = BatchWriter::new(batch, max_bytes);
        let mut fates = Vec::from_iter(items.iter().map(|_| Fate::PutBack));
        let mut sent = Vec::new();
        // Each key that has come, and whether all of its items so far are in the request.
        let mut keys = HashMap::new();
        for (position, Item { envelope, .. }) in items.iter().enumerate() {
            let earlier = envelope.key.and_then(|key| keys.get(&key).copied());
            if earlier == Some(false) || !writer.admits(envelope) {
                keys.extend(envelope.key.map(|key| (key, false)));
                continue;
            }
            let prepared = self.item_of(sender, target, batch, envelope).await;
            keys.extend(envelope.key.map(|key| (key, prepared.is_ok())));
            match prepared {
                Ok((content, line)) => {
                    if !writer.add(envelope, content, &line) {
                        break;
                    }
                    sent.push(position);
                }
                // A message fails only in its turn, once those before it have gone.
                Err(_) if earlier.is_some() => {}
                Err(fate) => fates[position] = fate,
            }
            tokio::task::coop::consume_budget().await;
        }
        if let Some((content, label)) = writer.finish() {
            for (position, fate) in sent.into_iter().zip(self.send_batch(sender, batch, content, label).await) {
                fates[position] = fate;
            }
        }
        fates
    }

    /// A message's content and its line of JSON, or else why it is not sent.
    async fn item_of(
        &self,
        sender: &Sender,
        target: &Target,
        batch: &Batch,
        envelope: &Envelope,
    ) -> Result<(Content, String), Fate> {
        target.filter(envelope).await.map_err(Fate::Withheld)?;
        let content = self.content_of(sender, envelope).await.map_err(Fate::Attempted)?;
        let headers = headers_of_item(batch, envelope);
        let is_slow = is_slow_to_read(&headers, &content.body);
        match lane::run(is_slow, move || (line_of(&headers, &content.body), content)).await {
            (Ok(line), content) => Ok((content, line)),
            (Err(cause), _) => Err(Fate::Attempted(self.classifier.unsent(&cause))),
        }
    }

    async fn send_batch(&self, sender: &Sender, batch: &Batch, content: Content, label: BatchLabel) -> Vec<Fate> {
        let BatchLabel { id, size } = label;
        let attempt = match self.exchange(sender, content, |content| sender.base.batch_request(content, id, size)).await
        {
            Ok((response, token)) => {
                let token = token.as_ref().map(|token| &*token.text);
                let is_taken = self.classifier.outcome_of(response.status().as_u16()) == Outcome::Success;
                if is_taken && batch.format == BatchFormat::Bulk {
                    let each = self.classifier.answered_each(response, size, token).await;
                    return each.into_iter().map(Fate::Attempted).collect();
                }
                self.classifier.answered(response, token).await
            }
            Err(failure) => failure,
        };
        let fate = || match attempt.outcome {
            _ if size == 1 => Fate::Attempted(attempt.clone()),
            Outcome::Success => Fate::Attempted(Attempt { excerpt: String::new(), ..attempt }),
            Outcome::Offline => Fate::Attempted(attempt.clone()),
            _ => Fate::Suspected(attempt.status),
        };
        std::iter::repeat_with(fate).take(size).collect()
    }

    /// A message as it was posted, or as the template reshapes it.
    async fn content_of(&self, sender: &Sender, envelope: &Envelope) -> Result<Content, Attempt> {
        let Some(renderer) = &sender.renderer else { return Ok(sender.base.unchanged(envelope)) };
        // The boxes here and below keep the future small for a destination that has no use for them.
        Box::pin(renderer.render(envelope)).await.map_err(|error| self.classifier.unsent(&error.to_string()))
    }

    /// Sends content, to which `request` adds the last headers.
    async fn exchange(
        &self,
        sender: &Sender,
        mut content: Content,
        request: impl Fn(Content) -> Content,
    ) -> Result<Answered, Attempt> {
        if sender.is_compressed {
            Box::pin(compression::gzip(&mut content, &sender.base.forwarding)).await;
        }
        match &sender.tokens {
            Some(tokens) => Box::pin(self.send_with_token(&sender.http, tokens, content, request)).await,
            None => Ok((self.send(&sender.http, request(content)).await?, None)),
        }
    }

    /// A 401 may only mean that the token was revoked, so the same attempt then sends the message with a new one.
    async fn send_with_token(
        &self,
        http: &Connections,
        tokens: &Arc<TokenSource>,
        content: Content,
        request: impl Fn(Content) -> Content,
    ) -> Result<Answered, Attempt> {
        let mut rejected: Option<Arc<Token>> = None;
        loop {
            let token = tokens.cache.get(rejected.as_ref(), self.fetch_token(tokens)).await?;
            if token.begin_renewal(Instant::now()) {
                tokio::spawn(tokens.clone().renew_early(token.clone()));
            }
            tokens.pacing.take_turn(tokens.rate_limit).await;
            let mut request = request(content.clone());
            token.authorize(&mut request).map_err(|cause| self.classifier.unsent(&cause))?;
            let response = self.send(http, request).await?;
            // That is how AWS refuses the keys of a session that has been revoked.
            if self.classifier.is_for_aws && matches!(response.status().as_u16(), 400 | 403) {
                token.doubt();
            }
            if response.status() != StatusCode::UNAUTHORIZED {
                tokens.pacing.token_accepted();
            } else if rejected.is_some() {
                tokens.pacing.renewal_failed();
            } else if tokens.pacing.may_renew() {
                rejected = Some(token);
                continue;
            }
            return Ok((response, Some(token)));
        }
    }

    async fn fetch_token(&self, tokens: &TokenSource) -> Fetched {
        match tokens.grant.fetch().await {
            Ok(token) => Ok(Arc::new(token)),
            Err(error) => Err(self.classifier.without_token(tokens.grant.name(), error).await),
        }
    }

    /// The head of the answer to a request, or else how the attempt has ended.
    async fn send(&self, http: &Connections, request: Content) -> Result<Response, Attempt> {
        if let Some(stand_in) = &self.stand_in {
            let status = timeout(self.classifier.timeout, stand_in(&request.url, request.body)).await;
            let mut response = http::Response::new("");
            *response.status_mut() = status.map_err(|_elapsed| self.classifier.timed_out())?;
            return Ok(response.into());
        }
        match timeout(self.classifier.timeout, http.execute(request)).await {
            Ok(answer) => answer.map_err(|error| self.classifier.failed(&error)),
            Err(_elapsed) => Err(self.classifier.timed_out()),
        }
    }
}

/// All that a client is made from.
struct Builder<'a> {
    target: &'a Target,
    credentials: &'a Credentials,
    egress: &'a Egress,
    options: &'a Options,
    lasting: &'a Lasting,
}

impl Builder<'_> {
    /// The destination's whole URL. The credentials hold it if any part of it is secret.
    fn url(&self) -> Result<Url, Unusable> {
        match &self.credentials.url {
            Some(sealed) => Ok(Url::parse(sealed).map_err(SetupError::from)?),
            None => self.target.config.address.url().cloned().ok_or(Unusable::NotPublished("urlSecretRef")),
        }
    }

    fn secrets(&self, url: &Url) -> Secrets {
        let mut secrets = Secrets::new(url, self.credentials, self.options.proxy.url.as_ref());
        if let Address::Secret(_) = self.target.config.address {
            secrets.add_address(url);
        }
        if let Some((client, secret)) = self.target.config.oauth2().zip(self.credentials.client_secret.as_deref()) {
            secrets.add(oauth2::forms_of_secret(client, secret));
        }
        secrets
    }

    fn sender(&self, url: &Url) -> Result<Sender, Unusable> {
        let config = &self.target.config;
        let base = RequestBase::of(config, url, self.credentials)?;
        let renderer = |request| Renderer::new(request, &base, &self.lasting.share);
        let transport = Transport {
            credentials: self.credentials,
            egress: self.egress,
            proxy: &self.options.proxy,
            title_case_headers: config.title_case_headers,
            timeout: config.timeout,
        };
        let source = |grant| TokenSource {
            destination: config.id.to_string(),
            grant,
            cache: self.lasting.tokens.clone(),
            pacing: self.lasting.token_pacing.clone(),
            rate_limit: config.rate_limit,
        };
        Ok(Sender {
            renderer: config.request.clone().map(renderer),
            http: transport.connections_for(&base, config.tuning.handlers as usize)?,
            tokens: Grant::of(self.target, transport, self.options.sts_url.as_ref())?.map(source).map(Arc::new),
            base,
            is_compressed: config.compression.is_some(),
        })
    }
}
