//! The HTTP client of one destination.

use tokio::time::timeout;
use waystation_crds::config::Egress;
use waystation_queue::{Credentials, Envelope, Target};

use super::attempt::{Classifier, describe_error};
use super::auth::Secrets;
use super::error::SetupError;
use super::render::{Renderer, Share};
use super::request::Template;
use super::transport::{Connections, Transport};
use crate::Options;
use crate::schedule::Attempt;

/// Makes the attempts for one destination, and keeps its connections open between them.
///
/// Dropping it closes those connections. The worker replaces it when they have reached their lifetime, and when the
/// destination or the egress rules change.
pub(crate) struct Client {
    /// The error says why no request can be made. Every attempt then fails with it.
    sender: Result<Sender, String>,
    classifier: Classifier,
}

/// What one destination's clients pass on to each other.
#[derive(Default)]
pub(crate) struct Lasting {
    share: Share,
}

struct Sender {
    template: Template,
    renderer: Option<Renderer>,
    http: Connections,
}

impl Client {
    pub(crate) fn new(target: &Target, egress: &Egress, options: &Options, lasting: &Lasting) -> Self {
        let config = &target.config;
        let mut secrets = Secrets::default();
        let sender = match &target.credentials {
            Ok(credentials) => {
                secrets = Secrets::new(&config.url, credentials, options.proxy.as_ref());
                Sender::new(target, credentials, egress, options, lasting).map_err(|error| describe_error(&error))
            }
            Err(reason) => Err(reason.clone()),
        };
        let statuses = config.statuses.clone();
        Self { sender, classifier: Classifier { timeout: config.timeout, statuses, secrets } }
    }

    /// Sends a message once. Attempts are numbered from 1. Dropping the future stops the request.
    pub(crate) async fn deliver(&self, envelope: &Envelope, attempt: u32) -> Attempt {
        let sender = match &self.sender {
            Ok(sender) => sender,
            Err(cause) => return self.classifier.unanswered(cause),
        };
        let content = match &sender.renderer {
            None => sender.template.unchanged(envelope),
            // The box keeps the future small for the destinations that have no template.
            Some(renderer) => match Box::pin(renderer.render(envelope)).await {
                Ok(content) => content,
                Err(error) => return self.classifier.unsent(&error.to_string()),
            },
        };
        let answer = sender.http.execute(sender.template.request(content, envelope, attempt));
        match timeout(self.classifier.timeout, answer).await {
            Ok(Ok(response)) => self.classifier.answered(response).await,
            Ok(Err(error)) => self.classifier.failed(&error),
            Err(_elapsed) => self.classifier.timed_out(),
        }
    }
}

impl Sender {
    fn new(
        target: &Target,
        credentials: &Credentials,
        egress: &Egress,
        options: &Options,
        lasting: &Lasting,
    ) -> Result<Self, SetupError> {
        let config = &target.config;
        let template = Template::new(&config.url, &config.headers, credentials)?;
        let transport = Transport {
            request: &template,
            credentials,
            egress,
            proxy: options.proxy_for(&template.url),
            title_case_headers: config.title_case_headers,
            timeout: config.timeout,
            handlers: config.tuning.handlers as usize,
        };
        let http = transport.build()?;
        let renderer = config.request.clone().map(|request| Renderer::new(request, &template.url, &lasting.share));
        Ok(Self { template, renderer, http })
    }
}
