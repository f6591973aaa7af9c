//! The request that a message would become, for `explain`. It is made by the code that makes real requests, from
//! credentials that are placeholders.

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method};
use url::{Position, Url};
use waystation_crds::config::{Address, Auth, DestinationConfig};
use waystation_queue::{Credentials, Envelope};

use super::auth::REDACTED;
use super::error::describe_error;
use super::render::{Renderer, Share, TemplateFailure};
use super::request::RequestBase;
use super::signing::WEBHOOK_SIGNATURE;

/// Stands for a URL that is in a Secret. The name is reserved, and never resolves.
const SECRET_URL: &str = "https://secret.invalid/url";

/// A first attempt's request, with `[redacted]` in place of each credential.
pub struct Preview {
    /// The request's method.
    pub method: Method,
    /// The request's URL.
    pub url: String,
    /// The request's headers, without those that describe the connection or the body's length.
    pub headers: HeaderMap,
    /// The request's body.
    pub body: Bytes,
}

/// Why a message would become no request.
#[derive(Debug, thiserror::Error)]
pub enum PreviewError {
    /// The destination's template fails on the message.
    #[error(transparent)]
    Template(#[from] TemplateFailure),
    /// No request can be made to the destination.
    #[error("{0}")]
    Destination(String),
}

/// The request that a destination would get for a message. No Secret is read, and no connection is opened.
pub fn preview(config: &DestinationConfig, envelope: &Envelope) -> Result<Preview, PreviewError> {
    let url = config.address.url().cloned().unwrap_or_else(|| Url::parse(SECRET_URL).expect("a valid URL"));
    let base = RequestBase::new(&url, &config.headers, &placeholders(config))
        .map_err(|error| PreviewError::Destination(describe_error(&error)))?;
    let mut content = match config.request.clone() {
        Some(request) => Renderer::new(request, &base.url, &Share::default()).render_blocking(envelope)?,
        None => base.unchanged(envelope),
    };
    base.add_headers(&mut content, envelope, 1);
    for value in content.headers.values_mut().filter(|value| value.is_sensitive()) {
        *value = redacted_header(value);
    }
    if !config.signing.is_empty() {
        content.headers.insert(WEBHOOK_SIGNATURE, HeaderValue::from_static("v1,[redacted]"));
    }
    let mut url = format!("{}{}", &content.url[..Position::AfterPath], shown_query(&content.url, &base.url));
    if let Address::Secret(secret) = &config.address {
        url = url.replacen(SECRET_URL, &format!("[the URL in the Secret {}]", secret.name), 1);
    }
    Ok(Preview { method: content.method, url, headers: content.headers, body: content.body })
}

fn placeholders(config: &DestinationConfig) -> Credentials {
    let header = config.auth.as_ref().map(|auth| match auth {
        Auth::Bearer(_) | Auth::OAuth2(_) => ("authorization".into(), format!("Bearer {REDACTED}")),
        Auth::Basic(..) => ("authorization".into(), format!("Basic {REDACTED}")),
        Auth::Header(name, _) => (name.to_string(), REDACTED.into()),
    });
    let signing_keys = config.signing.iter().map(|_| REDACTED.into()).collect();
    Credentials { header, signing_keys, ..Credentials::default() }
}

/// The only real credential that a preview has in a header is the login from a URL.
fn redacted_header(value: &HeaderValue) -> HeaderValue {
    if value.as_bytes().starts_with(b"Basic ") { HeaderValue::from_static("Basic [redacted]") } else { value.clone() }
}

/// The query of `url` with its `?`. The values of the destination's own parameters are credentials, and come first.
fn shown_query(url: &Url, of_destination: &Url) -> String {
    let Some(query) = url.query() else { return String::new() };
    let own = of_destination.query().unwrap_or_default();
    let redact = |parameter: &str| match parameter.split_once('=') {
        Some((name, _value)) => format!("{name}={REDACTED}"),
        None => REDACTED.into(),
    };
    let own_shown: Vec<_> = own.split_terminator('&').map(redact).collect();
    format!("?{}{}", own_shown.join("&"), query.strip_prefix(own).unwrap_or_default())
}
