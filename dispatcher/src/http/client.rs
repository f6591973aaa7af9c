//! The HTTP client of one destination.

use tokio::time::timeout;
use waystation_crds::config::Egress;
use waystation_queue::{Credentials, Envelope, Target};

use super::attempt::{Classifier, describe_error};
use super::auth::Secrets;
use super::error::SetupError;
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

struct Sender {
    template: Template,
    http: Connections,
}

impl Client {
    pub(crate) fn new(target: &Target, egress: &Egress, options: &Options) -> Self {
        let config = &target.config;
        let mut secrets = Secrets::default();
        let sender = match &target.credentials {
            Ok(credentials) => {
                secrets = Secrets::new(&config.url, credentials, options.proxy.as_ref());
                Sender::new(target, credentials, egress, options).map_err(|error| describe_error(&error))
            }
            Err(reason) => Err(reason.clone()),
        };
        let offline_statuses = config.offline_statuses.clone();
        Self { sender, classifier: Classifier { timeout: config.timeout, offline_statuses, secrets } }
    }

    /// Sends a message once. Attempts are numbered from 1. Dropping the future stops the request.
    pub(crate) async fn deliver(&self, envelope: &Envelope, attempt: u32) -> Attempt {
        let sender = match &self.sender {
            Ok(sender) => sender,
            Err(cause) => return self.classifier.unanswered(cause),
        };
        let answer = sender.http.execute(sender.template.request(envelope, attempt));
        match timeout(self.classifier.timeout, answer).await {
            Ok(Ok(response)) => self.classifier.answered(response).await,
            Ok(Err(error)) => self.classifier.failed(&error),
            Err(_elapsed) => self.classifier.timed_out(),
        }
    }
}

impl Sender {
    fn new(target: &Target, credentials: &Credentials, egress: &Egress, options: &Options) -> Result<Self, SetupError> {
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
        Ok(Self { template, http })
    }
}
