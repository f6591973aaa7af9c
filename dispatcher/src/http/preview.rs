//! The request that a message would become, for `explain`. It is made by the code that makes real requests, from
//! credentials that are placeholders.

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method};
use url::{Position, Url};
use waystation_cluster::Credentials;
use waystation_crds::config::{Address, Auth, DestinationConfig};
use waystation_message::{Envelope, Timestamp};

use super::auth::REDACTED;
use super::batch::{BatchWriter, headers_of_item, line_of};
use super::compression;
use super::error::describe_error;
use super::render::{Renderer, Share, TemplateFailure};
use super::request::RequestBase;
use super::signing::{WEBHOOK_SIGNATURE, WEBHOOK_TIMESTAMP};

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
    /// The request's body, before `compression`.
    pub body: Bytes,
    /// For a batch, why each message that would fail is in none.
    pub failures: Vec<PreviewError>,
}

/// Why a message would become no request.
#[derive(Debug, thiserror::Error)]
pub enum PreviewError {
    /// The destination's template fails on the message.
    #[error(transparent)]
    Template(#[from] TemplateFailure),
    /// No request can be made to the destination, or the message cannot be an item of its batches.
    #[error("{0}")]
    Destination(String),
}

/// The request that a destination would get for a message. If it has `batch`, as many of the `others` as fit are in it
/// too. No Secret is read, and no connection is opened.
pub fn preview<'a>(
    config: &DestinationConfig,
    envelope: &'a Envelope,
    others: impl Iterator<Item = &'a Envelope>,
) -> Result<Preview, PreviewError> {
    let url = config.address.url().cloned().unwrap_or_else(|| Url::parse(SECRET_URL).expect("a valid URL"));
    let base = RequestBase::of(config, &url, &placeholders(config))
        .map_err(|error| PreviewError::Destination(describe_error(&error)))?;
    let content_of = |envelope| match config.request.clone() {
        Some(request) => Renderer::new(request, &base, &Share::default()).render_blocking(envelope),
        None => Ok(base.unchanged(envelope)),
    };
    let mut failures = Vec::new();
    let mut content = match &config.batch {
        None => base.request(content_of(envelope)?, envelope, 1),
        Some(batch) => {
            let item_of = |envelope: &'a Envelope| {
                let content = content_of(envelope)?;
                let line =
                    line_of(&headers_of_item(batch, envelope), &content.body).map_err(PreviewError::Destination)?;
                Ok::<_, PreviewError>((envelope, content, line))
            };
            let mut writer = BatchWriter::new(batch, batch.max_bytes);
            let mut room = batch.max_messages;
            // The items that no longer fit are made too, since one of them may fail.
            for item in std::iter::once(envelope).chain(others).map(item_of) {
                match item {
                    Ok((envelope, content, line)) if room > 0 => {
                        room = if writer.add(envelope, content, &line) { room - 1 } else { 0 };
                    }
                    Ok(_) => {}
                    Err(error) => failures.push(error),
                }
            }
            // The first item always fits, so there is no batch only if every item has failed.
            let Some((content, label)) = writer.finish() else { return Err(failures.swap_remove(0)) };
            base.batch_request(content, label.id, label.size)
        }
    };
    if config.compression.is_some() {
        compression::announce(&mut content, &config.forwarding);
    }
    for value in content.headers.values_mut().filter(|value| value.is_sensitive()) {
        *value = redacted_header(value);
    }
    if !config.signing.is_empty() {
        content.headers.insert(WEBHOOK_TIMESTAMP, envelope.accepted.since(Timestamp(0)).as_secs().into());
        content.headers.insert(WEBHOOK_SIGNATURE, HeaderValue::from_static("v1,[redacted]"));
    }
    let mut url = format!("{}{}", &content.url[..Position::AfterPath], shown_query(&content.url, &base.url));
    if let Address::Secret(secret) = &config.address {
        url = url.replacen(SECRET_URL, &format!("[the URL in the Secret {}]", secret.name), 1);
    }
    Ok(Preview { method: content.method, url, headers: content.headers, body: content.body, failures })
}

fn placeholders(config: &DestinationConfig) -> Credentials {
    let header = config.auth.as_deref().map(|auth| match auth {
        Auth::Aws(_) => ("authorization".into(), format!("AWS4-HMAC-SHA256 {REDACTED}")),
        Auth::Bearer(_) | Auth::OAuth2(_) | Auth::ServiceAccount(_) => {
            ("authorization".into(), format!("Bearer {REDACTED}"))
        }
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
