//! A request for a small document: a token, or an issuer's keys. No error quotes a successful answer.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method};
use reqwest::Response;
use url::Url;
use waystation_cluster::Credentials;
use waystation_crds::config::Egress;
use waystation_crds::timespan;

use super::answer_text;
use super::error::{SetupError, describe_error};
use super::request::{Content, RequestBase};
use super::transport::{Connections, Transport};
use crate::options::ProxySettings;

const MAX_TOKEN_ANSWER_BYTES: usize = 64 << 10;
const MAX_DOCUMENT_BYTES: usize = 256 << 10;
const DOCUMENT_TIMEOUT: Duration = Duration::from_secs(10);

/// Why there is no document.
pub(super) struct Failure {
    /// The hub's own words.
    pub cause: String,
    /// The answer, if it was no success.
    pub refusal: Option<Box<Response>>,
}

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Self { cause, refusal: None }
    }
}

/// A URL that is asked seldom, so that no connection to it is kept.
pub(super) struct Endpoint {
    /// What an error calls it.
    name: String,
    head: RequestBase,
    http: Connections,
    timeout: Duration,
}

impl Endpoint {
    pub(super) fn new(name: &str, url: &Url, transport: Transport<'_>) -> Result<Self, SetupError> {
        let head = RequestBase::new(url, &HeaderMap::new(), &Credentials::default())?;
        let http = transport.connections_for(&head, 0)?;
        Ok(Self { name: name.into(), head, http, timeout: transport.timeout })
    }

    /// Posts a form, and returns the text of the answer.
    pub(super) async fn post(&self, mut headers: HeaderMap, form: String) -> Result<String, Failure> {
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded"));
        self.ask(Method::POST, headers, form.into(), MAX_TOKEN_ANSWER_BYTES).await
    }

    async fn ask(&self, method: Method, headers: HeaderMap, body: Bytes, limit: usize) -> Result<String, Failure> {
        let Self { name, head, http, timeout } = self;
        let exchange = async {
            let answer = http.execute(Content { method, url: head.url.clone(), headers, body }).await;
            self.read(answer.map_err(|error| format!("{name}: {error}"))?, limit).await
        };
        let timed_out = |_elapsed| format!("{name}: timeout: no answer within {}", timespan::format(*timeout));
        tokio::time::timeout(*timeout, exchange).await.map_err(timed_out)?
    }

    async fn read(&self, mut response: Response, limit: usize) -> Result<String, Failure> {
        let name = &self.name;
        if !response.status().is_success() {
            let cause = format!("{name} answered {}", response.status().as_u16());
            return Err(Failure { cause, refusal: Some(Box::new(response)) });
        }
        let too_large = || Failure::from(format!("the answer from {name} is larger than {} KiB", limit >> 10));
        let cut_short = |error| format!("the answer from {name} was cut short: {}", describe_error(&error));
        let mut body = Vec::new();
        while let Some(piece) = response.chunk().await.map_err(cut_short)? {
            if body.len() + piece.len() > limit {
                return Err(too_large());
            }
            body.extend_from_slice(&piece);
        }
        let text = answer_text::read(response.headers(), &body, limit).await;
        let text = text.map_err(|error| format!("the answer from {name} cannot be read: {error}"))?;
        if text.len() > limit { Err(too_large()) } else { Ok(text) }
    }
}

/// The headers of a request that asks for JSON.
pub(super) fn accepting_json() -> HeaderMap {
    HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static("application/json"))])
}

/// Gets a public document under the egress rules, and follows no redirect. The error is a sentence for the user.
pub async fn fetch_document(url: Url, egress: Egress, proxy: ProxySettings) -> Result<String, String> {
    let transport = Transport {
        credentials: &Credentials::default(),
        egress: &egress,
        proxy: &proxy,
        title_case_headers: false,
        timeout: DOCUMENT_TIMEOUT,
    };
    let name = &url[..url::Position::AfterPath];
    let endpoint = Endpoint::new(name, &url, transport).map_err(|error| describe_error(&error))?;
    endpoint.ask(Method::GET, accepting_json(), Bytes::new(), MAX_DOCUMENT_BYTES).await.map_err(|failure| failure.cause)
}
