//! One attempt: the request, and what its answer means.

use std::cmp::Reverse;
use std::error::Error;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::{AUTHORIZATION, CONTENT_LENGTH, LOCATION, RETRY_AFTER};
use http::{HeaderMap, HeaderName, HeaderValue, Response};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use percent_encoding::percent_decode_str;
use ring::hmac;
use tokio::time::timeout;
use url::Url;
use waystation_crds::config::Egress;
use waystation_crds::text::{clip, printable};
use waystation_crds::timespan;
use waystation_queue::{Credentials, Envelope, History, Target, Timestamp};

use super::client::{Dialer, Failure, basic_login};
use super::pool::Pool;
use crate::Options;
use crate::schedule::{Attempt, Outcome};

const ATTEMPT: HeaderName = HeaderName::from_static("waystation-attempt");
const MESSAGE_ID: HeaderName = HeaderName::from_static("waystation-message-id");
const PATH: HeaderName = HeaderName::from_static("waystation-path");
const SENDER: HeaderName = HeaderName::from_static("waystation-sender");
const WEBHOOK_ID: HeaderName = HeaderName::from_static("webhook-id");
const WEBHOOK_TIMESTAMP: HeaderName = HeaderName::from_static("webhook-timestamp");
const WEBHOOK_SIGNATURE: HeaderName = HeaderName::from_static("webhook-signature");

/// An answer's body is read this far and for this long, which lets the connection be used again.
const MOST_READ: usize = 64 << 10;
const LONGEST_READ: Duration = Duration::from_secs(1);
/// How much of it is searched for credentials before an excerpt is cut from it.
const MOST_KEPT: usize = 16 << 10;

pub(crate) struct Courier {
    /// Or why no request can be made.
    pool: Result<Pool, String>,
    headers: HeaderMap,
    signing_keys: Vec<hmac::Key>,
    timeout: Duration,
    offline_statuses: Vec<u16>,
    /// What an answer may echo, and must not be shown. Longest first.
    secrets: Vec<String>,
}

impl Courier {
    pub(crate) fn new(target: &Target, egress: &Egress, options: &Options) -> Self {
        let config = &target.config;
        let mut courier = Self {
            pool: Err(String::new()),
            headers: config.headers.clone(),
            signing_keys: Vec::new(),
            timeout: config.timeout,
            offline_statuses: config.offline_statuses.clone(),
            secrets: Vec::new(),
        };
        courier.pool = target.credentials.as_ref().map_err(String::clone).and_then(|credentials| {
            let mut open = || {
                let url = courier.adopt(&config.url, credentials)?;
                Pool::new(&url, Dialer::new(&url, credentials, egress, options.proxy.as_ref())?)
            };
            open().map_err(|cause| cause.to_string())
        });
        courier.secrets.retain(|secret| secret.len() >= 4);
        courier.secrets.sort_by_key(|secret| Reverse(secret.len()));
        courier
    }

    /// Takes in the credentials, and returns the URL to request.
    fn adopt(&mut self, public_url: &Url, credentials: &Credentials) -> Result<Url, Failure> {
        let url = credentials.url.as_deref().map_or(Ok(public_url.clone()), Url::parse)?;
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login = basic_login(&url).map(|login| (AUTHORIZATION.to_string(), login));
        for (name, value) in login.into_iter().chain(credentials.header.clone()) {
            let token = value.strip_prefix("Bearer ").or(value.strip_prefix("Basic ")).unwrap_or(&value);
            let login = value
                .strip_prefix("Basic ")
                .and_then(|encoded| String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok());
            self.secrets
                .extend(login.as_deref().and_then(|login| login.split_once(':')).map(|(_, password)| password.into()));
            self.secrets.push(token.into());
            let (name, mut value) = (name.parse::<HeaderName>()?, HeaderValue::try_from(value)?);
            value.set_sensitive(true);
            self.headers.insert(name, value);
        }
        let query = url.query().unwrap_or_default();
        let values = query.split('&').map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value));
        self.secrets.extend(values.chain([query]).flat_map(|text| [text.into(), decode(text)]));
        self.signing_keys = credentials.signing_keys.iter().map(|key| hmac::Key::new(hmac::HMAC_SHA256, key)).collect();
        Ok(url)
    }

    pub(crate) async fn deliver(&self, envelope: &Envelope, attempt: u32) -> Attempt {
        let pool = match &self.pool {
            Ok(pool) => pool,
            Err(cause) => return self.unanswered(cause),
        };
        match timeout(self.timeout, pool.post(self.headers(envelope, attempt), envelope.body())).await {
            Ok(Ok((response, connection))) => {
                let (attempt, is_read) = self.answered(response).await;
                if is_read {
                    pool.keep(connection);
                }
                attempt
            }
            Ok(Err(error)) => self.unanswered(&cause(&*error)),
            Err(_) => self.unanswered(&format!("timeout: no answer within {}", timespan::format(self.timeout))),
        }
    }

    fn headers(&self, envelope: &Envelope, attempt: u32) -> HeaderMap {
        let mut headers = envelope.headers();
        for (name, value) in &self.headers {
            headers.insert(name, value.clone());
        }
        headers.insert(ATTEMPT, attempt.into());
        let mut set = |name: HeaderName, value: &str| {
            if let Some(value) = HeaderValue::from_str(value).ok().filter(|value| !value.is_empty()) {
                headers.insert(name, value);
            }
        };
        let mut id = uuid::Uuid::encode_buffer();
        let id = &*envelope.id.hyphenated().encode_lower(&mut id);
        set(MESSAGE_ID, id);
        set(PATH, envelope.target());
        set(SENDER, envelope.sender());
        if envelope.body().is_empty() {
            set(CONTENT_LENGTH, "0");
        }
        if !self.signing_keys.is_empty() {
            let time = (Timestamp::now().0 / 1_000_000).to_string();
            let sign = |key| {
                let mut mac = hmac::Context::with_key(key);
                mac.update(format!("{id}.{time}.").as_bytes());
                mac.update(&envelope.body());
                format!("v1,{}", BASE64_STANDARD.encode(mac.sign()))
            };
            set(WEBHOOK_ID, id);
            set(WEBHOOK_TIMESTAMP, &time);
            set(WEBHOOK_SIGNATURE, &self.signing_keys.iter().map(sign).collect::<Vec<_>>().join(" "));
        }
        headers
    }

    /// Also says whether the body was read to its end.
    async fn answered(&self, mut response: Response<Incoming>) -> (Attempt, bool) {
        let status = response.status();
        let outcome = match status.as_u16() {
            200..=299 => Outcome::Success,
            code if self.offline_statuses.contains(&code) => Outcome::Offline,
            _ => Outcome::Error,
        };
        let (mut kept, mut read, is_empty) = (Vec::new(), 0, response.body().is_end_stream());
        let reading = async {
            while let Some(frame) = response.frame().await {
                let piece = frame.ok()?.into_data().unwrap_or_default();
                if outcome != Outcome::Success {
                    kept.extend_from_slice(&piece[..piece.len().min(MOST_KEPT - kept.len())]);
                }
                read = Some(read + piece.len()).filter(|&read| read <= MOST_READ)?;
            }
            Some(())
        };
        let is_read = is_empty || timeout(LONGEST_READ.min(self.timeout), reading).await == Ok(Some(()));
        let mut attempt = Attempt { outcome, status: Some(status.as_u16()), excerpt: String::new(), retry_after: None };
        if outcome == Outcome::Success {
            return (attempt, is_read);
        }
        let header = |name| response.headers().get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
        let text = String::from_utf8_lossy(&kept);
        attempt.excerpt = self.excerpt(&match header(LOCATION).filter(|_| status.is_redirection()) {
            Some(to) => format!(
                "{status}: a redirect to {}, which is not followed",
                to.split(['?', '#']).next().unwrap_or_default()
            ),
            None if status.is_redirection() => format!("{status}: a redirect, which is not followed"),
            None if text.trim().is_empty() => status.to_string(),
            None => text.trim().into(),
        });
        attempt.retry_after = header(RETRY_AFTER).and_then(|value| retry_after(&value, SystemTime::now()));
        (attempt, is_read)
    }

    fn unanswered(&self, cause: &str) -> Attempt {
        Attempt { outcome: Outcome::Offline, status: None, excerpt: self.excerpt(cause), retry_after: None }
    }

    fn excerpt(&self, text: &str) -> String {
        let text = self.secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[redacted]"));
        clip(&printable(clip(&text, History::EXCERPT)), History::EXCERPT).into()
    }
}

fn cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// Seconds or an HTTP date. Anything else is ignored.
fn retry_after(value: &str, now: SystemTime) -> Option<Duration> {
    let value = value.trim();
    if !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_digit()) {
        return Some(Duration::from_secs(value.parse().unwrap_or(u64::MAX)));
    }
    httpdate::parse_http_date(value).ok()?.duration_since(now).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_to_come() {
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(10);
        let seconds = |value| retry_after(value, now).map(|wait| wait.as_secs());
        assert_eq!(
            ["3", "Thu, 01 Jan 1970 00:00:15 GMT", "99999999999999999999"].map(seconds),
            [3, 5, u64::MAX].map(Some)
        );
        assert_eq!(["-1", "abc", "", "1.5", "Thu, 01 Jan 1970 00:00:05 GMT"].map(seconds), [None; 5]);
    }
}
