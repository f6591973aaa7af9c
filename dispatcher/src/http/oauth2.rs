//! Fetching a token by OAuth2's client credentials grant (RFC 6749, section 4.4).

use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method};
use reqwest::{Request, Response};
use serde_json::Value;
use waystation_crds::config::OAuth2;
use waystation_crds::resource::OAuth2Style;
use waystation_crds::timespan;
use waystation_queue::Credentials;

use super::auth::sensitive;
use super::error::{SetupError, describe_error};
use super::no_answer::NoAnswer;
use super::request::RequestBase;
use super::token_cache::Token;
use super::transport::Connections;

const MAX_ANSWER_BYTES: usize = 64 << 10;
const MAX_TOKEN_BYTES: usize = 8 << 10;

/// The lifetime of a token whose answer states none.
const ASSUMED_LIFETIME: Duration = Duration::from_hours(1);
const LONGEST_LIFETIME: Duration = Duration::from_hours(24);
/// A token is renewed this long before it expires, or a quarter of its lifetime before if that is less.
const RENEWAL_MARGIN: Duration = Duration::from_mins(1);

/// Why there is no token. No variant quotes a successful answer, which may hold a token in any form.
#[derive(Debug, thiserror::Error)]
pub(super) enum TokenError {
    #[error("tokenUrl: {0}")]
    NoAnswer(#[from] NoAnswer),
    #[error("tokenUrl: timeout: no answer within {}", timespan::format(*.0))]
    TimedOut(Duration),
    #[error("tokenUrl answered {}", .0.status().as_u16())]
    Refused(Box<Response>),
    #[error("the answer from tokenUrl was cut short: {}", describe_error(.0))]
    CutShort(#[from] reqwest::Error),
    #[error("the answer from tokenUrl is larger than {} KiB", MAX_ANSWER_BYTES >> 10)]
    TooLarge,
    #[error("the answer from tokenUrl is not JSON with an access_token: check that it is the token endpoint")]
    NoToken,
    #[error("the access_token from tokenUrl has a control character, or more than {} KiB", MAX_TOKEN_BYTES >> 10)]
    UnusableToken,
}

/// The request for a token, which is always the same.
pub(super) struct Grant {
    /// The token endpoint's URL, and the request's headers.
    pub head: RequestBase,
    form: Bytes,
}

impl Grant {
    pub(super) fn new(client: &OAuth2, secret: &str) -> Result<Self, SetupError> {
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded"));
        headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials");
        if !client.scopes.is_empty() {
            form.append_pair("scope", &client.scopes.join(" "));
        }
        form.extend_pairs(&client.params);
        match client.style {
            OAuth2Style::Basic => {
                headers.insert(AUTHORIZATION, sensitive(&format!("Basic {}", basic_login(client, secret)))?);
            }
            OAuth2Style::Body => {
                form.append_pair("client_id", &client.client_id).append_pair("client_secret", secret);
            }
        }
        let head = RequestBase::new(&client.token_url, &headers, &Credentials::default())?;
        Ok(Self { head, form: form.finish().into() })
    }

    /// Asks for a token, and waits at most `timeout` for the whole answer.
    pub(super) async fn fetch(&self, connections: &Connections, timeout: Duration) -> Result<Token, TokenError> {
        let mut request = Request::new(Method::POST, self.head.url.clone());
        *request.headers_mut() = self.head.headers.clone();
        *request.body_mut() = Some(self.form.clone().into());
        // The token's lifetime may have begun as soon as the request arrived.
        let asked_at = Instant::now();
        let exchange = async { read_answer(connections.execute(request).await?).await };
        let answer = tokio::time::timeout(timeout, exchange).await.map_err(|_elapsed| TokenError::TimedOut(timeout))?;
        token_in(&answer?, asked_at)
    }
}

/// Each form in which a client's secret is sent, and so could be repeated in an answer.
pub(super) fn forms_of_secret(client: &OAuth2, secret: &str) -> [String; 3] {
    [secret.to_owned(), form_encoded(secret), basic_login(client, secret)]
}

/// Unlike in plain HTTP, the id and the secret are form-encoded before they are joined.
fn basic_login(client: &OAuth2, secret: &str) -> String {
    BASE64_STANDARD.encode(format!("{}:{}", form_encoded(&client.client_id), form_encoded(secret)))
}

fn form_encoded(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

/// The body of a successful answer.
async fn read_answer(mut response: Response) -> Result<Vec<u8>, TokenError> {
    if !response.status().is_success() {
        return Err(TokenError::Refused(Box::new(response)));
    }
    let mut body = Vec::new();
    while let Some(piece) = response.chunk().await? {
        if body.len() + piece.len() > MAX_ANSWER_BYTES {
            return Err(TokenError::TooLarge);
        }
        body.extend_from_slice(&piece);
    }
    Ok(body)
}

/// Reads the token in an answer. `token_type` is ignored, since endpoints have many names for a bearer token.
fn token_in(answer: &[u8], asked_at: Instant) -> Result<Token, TokenError> {
    let answer: Value = serde_json::from_str(&waystation_routing::text::decode(answer).text).unwrap_or_default();
    let text = answer["access_token"].as_str().map(str::trim).filter(|text| !text.is_empty());
    let text = text.ok_or(TokenError::NoToken)?;
    let header = sensitive(&format!("Bearer {text}")).ok().filter(|_| text.len() <= MAX_TOKEN_BYTES);
    let lifetime = lifetime(&answer["expires_in"]);
    let renew_at = asked_at + (lifetime - RENEWAL_MARGIN.min(lifetime / 4));
    Ok(Token { text: text.into(), header: header.ok_or(TokenError::UnusableToken)?, renew_at })
}

/// Some endpoints write the seconds as a string, and some write 0 or -1 for a token that never expires.
fn lifetime(expires_in: &Value) -> Duration {
    let seconds = expires_in.as_f64().or_else(|| expires_in.as_str()?.parse().ok());
    match seconds {
        Some(seconds) if seconds > 0.0 => Duration::from_secs_f64(seconds.min(LONGEST_LIFETIME.as_secs_f64())),
        _ => ASSUMED_LIFETIME,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_token_is_renewed_before_it_expires() {
        let now = Instant::now();
        for (expires_in, seconds) in [
            (json!(300), 240),
            (json!("300"), 240),
            (json!(8.0), 6),
            (json!(1e300), 86_340),
            (json!(null), 3540),
            (json!(-1), 3540),
            (json!("NaN"), 3540),
        ] {
            let answer = format!("\u{feff}{}", json!({"access_token": "a", "expires_in": expires_in}));
            let token = token_in(answer.as_bytes(), now).unwrap();
            assert_eq!(token.header, "Bearer a");
            assert_eq!(token.renew_at - now, Duration::from_secs(seconds), "{expires_in}");
        }
    }

    #[test]
    fn an_answer_without_a_usable_token_is_not_quoted() {
        let long = json!({"access_token": "hunter2".repeat(2000)}).to_string();
        for answer in
            ["", "access_token=hunter2", r#"{"token": "hunter2"}"#, r#"{"access_token": "hunter2\na"}"#, &long]
        {
            let error = token_in(answer.as_bytes(), Instant::now()).err().unwrap().to_string();
            assert!(error.contains("access_token") && !error.contains("hunter2"), "{error}");
        }
    }
}
