//! A destination's credentials as headers, and keeping them out of the text that is shown and stored.

use std::cmp::Reverse;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::{AUTHORIZATION, InvalidHeaderValue};
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;
use url::Url;
use waystation_queue::Credentials;

use super::error::SetupError;

/// What is shown in place of a credential.
pub(super) const REDACTED: &str = "[redacted]";

/// A shorter value, such as the `1` of `?site=1`, is no secret, and blanking it would garble every excerpt.
const SHORTEST_SECRET: usize = 4;

/// The headers that prove who the hub is. `auth` wins over a user and password in the URL.
pub(super) fn headers(url: &Url, credentials: &Credentials) -> Result<HeaderMap, SetupError> {
    let mut headers = HeaderMap::new();
    if let Some(login) = basic_login(url) {
        headers.insert(AUTHORIZATION, sensitive(&login)?);
    }
    if let Some((name, value)) = &credentials.header {
        headers.insert(name.parse::<HeaderName>()?, sensitive(value)?);
    }
    Ok(headers)
}

/// The user and password in a URL, as the value of a `Basic` header.
pub(super) fn basic_login(url: &Url) -> Option<String> {
    let escaped = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    let login: Vec<u8> = percent_decode_str(&escaped).collect();
    (login != b":").then(|| format!("Basic {}", BASE64_STANDARD.encode(login)))
}

/// A header value that `Debug` hides, and that HTTP/2 keeps out of its compression tables. It may be in any
/// script. HTTP/2 forbids spaces around it.
pub(super) fn sensitive(value: &str) -> Result<HeaderValue, InvalidHeaderValue> {
    let mut value = HeaderValue::from_bytes(value.trim_ascii().as_bytes())?;
    value.set_sensitive(true);
    Ok(value)
}

/// The credentials that an answer or an error could repeat. It does not implement `Debug`, so it cannot be logged.
#[derive(Default)]
pub(super) struct Secrets {
    /// The longest comes first, so that a secret that contains another is blanked whole.
    texts: Vec<String>,
}

impl Secrets {
    /// `url` is the destination's whole URL, with its secret parts.
    pub(super) fn new(url: &Url, credentials: &Credentials, proxy: Option<&Url>) -> Self {
        let auth_header = credentials.header.as_ref().map(|(_, value)| value.clone());
        let mut secrets = Self::default();
        secrets.add(secrets_in_query(url.query().unwrap_or_default()));
        for value in [basic_login(url), auth_header, proxy.and_then(basic_login)].into_iter().flatten() {
            secrets.add(secrets_in_header(&value));
        }
        secrets
    }

    /// Adds the host and the path of a URL that is a secret as a whole. The token may be in any part of either.
    pub(super) fn add_address(&mut self, url: &Url) {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        for text in url.path().split('/').chain([url.path(), host]) {
            self.add([text.to_owned(), percent_decode_str(text).decode_utf8_lossy().into_owned()]);
        }
    }

    pub(super) fn add(&mut self, texts: impl IntoIterator<Item = String>) {
        self.texts.extend(texts.into_iter().filter(|text| text.len() >= SHORTEST_SECRET));
        self.texts.sort_by_key(|text| Reverse(text.len()));
    }

    /// The text with `[redacted]` in place of each secret.
    pub(super) fn redact(&self, text: &str) -> String {
        let mut redacted = text.to_owned();
        for secret in &self.texts {
            redacted = redact(&redacted, secret);
        }
        redacted
    }
}

/// The text with `[redacted]` in place of one secret, also where JSON has escaped some of its characters.
pub(super) fn redact(text: &str, secret: &str) -> String {
    let redacted = text.replace(secret, REDACTED);
    let unescaped = without_json_escapes(&redacted);
    if unescaped.contains(secret) { unescaped.replace(secret, REDACTED) } else { redacted }
}

/// Undoes the escapes that JSON writers use for printable characters, such as `\/` and `\u002B`.
fn without_json_escapes(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('\\') {
        let length = if after.starts_with('u') { "u0000".len() } else { 1 };
        let escaped =
            after.get(..length).and_then(|escape| serde_json::from_str::<char>(&format!("\"\\{escape}\"")).ok());
        plain.push_str(before);
        plain.push(escaped.unwrap_or('\\'));
        rest = if escaped.is_some() { &after[length..] } else { after };
    }
    plain + rest
}

/// The token without its scheme, and for `Basic` also the password inside it.
fn secrets_in_header(value: &str) -> Vec<String> {
    let Some(token) = value.strip_prefix("Basic ") else {
        return vec![value.strip_prefix("Bearer ").unwrap_or(value).to_owned()];
    };
    let mut secrets = vec![token.to_owned()];
    let login = BASE64_STANDARD.decode(token).unwrap_or_default();
    if let Some((_user, password)) = String::from_utf8_lossy(&login).split_once(':') {
        secrets.push(password.to_owned());
    }
    secrets
}

/// The whole query and each value in it, both as written and decoded.
fn secrets_in_query(query: &str) -> Vec<String> {
    let values = query.split('&').map(|pair| pair.split_once('=').map_or(pair, |(_name, value)| value));
    let mut secrets = Vec::new();
    for text in values.chain([query]) {
        secrets.push(text.to_owned());
        secrets.push(percent_decode_str(text).decode_utf8_lossy().into_owned());
    }
    secrets
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_a_credential_is_redacted_and_short_values_are_left() {
        let credentials =
            Credentials { header: Some(("authorization".into(), "Bearer a-token".into())), ..Credentials::default() };
        let url = Url::parse("https://hub:pass%20word@example.test/?site=1&key=a%2Fkey").unwrap();
        let proxy = Url::parse("http://hub:for-the-proxy@proxy.test").unwrap();
        let secrets = Secrets::new(&url, &credentials, Some(&proxy));

        for echoed in ["pass word", "aHViOnBhc3Mgd29yZA==", "a%2Fkey", "site=1&key=a/key", "a-token", "for-the-proxy"] {
            assert_eq!(secrets.redact(&format!("1: {echoed}.")), "1: [redacted].");
        }
    }

    #[test]
    fn a_secret_is_redacted_however_json_escapes_it() {
        for echoed in [r"ab\/cd+ef", r"ab/cd\u002Bef"] {
            assert_eq!(redact(&format!(r"\x {echoed}\"), "ab/cd+ef"), r"\x [redacted]\");
        }
        assert_eq!(redact(r"a\/b", "ab/cd+ef"), r"a\/b");
    }

    #[test]
    fn every_part_of_a_secret_url_is_redacted() {
        let mut secrets = Secrets::default();
        secrets.add_address(&Url::parse("https://a1b2.hooks.test/v1/T0123/se%20cret").unwrap());

        for echoed in ["a1b2.hooks.test", "/v1/T0123/se%20cret", "T0123", "se cret"] {
            assert_eq!(secrets.redact(&format!("v1: {echoed}.")), "v1: [redacted].");
        }
    }
}
