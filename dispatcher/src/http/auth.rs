//! A destination's credentials as headers, and keeping them out of the text that is shown and stored.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::{AUTHORIZATION, InvalidHeaderValue};
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;
use url::Url;
use waystation_cluster::Credentials;

use super::error::SetupError;

/// What is shown in place of a credential.
pub(super) const REDACTED: &str = "[redacted]";

/// A shorter value, such as the `1` of `?site=1`, is no secret, and blanking it would garble every excerpt.
const MIN_SECRET_BYTES: usize = 4;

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
    texts: BTreeSet<String>,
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
        self.texts.extend(texts.into_iter().filter(|text| text.len() >= MIN_SECRET_BYTES));
    }

    /// The text with `[redacted]` in place of each secret.
    pub(super) fn redact(&self, text: &str) -> String {
        redact_all(text, self.texts.iter().map(String::as_str))
    }
}

/// The text with `[redacted]` in place of one secret.
pub(super) fn redact(text: &str, secret: &str) -> String {
    redact_all(text, std::iter::once(secret))
}

/// It also finds a secret where JSON has escaped some of its characters.
fn redact_all<'a>(text: &str, secrets: impl Iterator<Item = &'a str> + Clone) -> String {
    let redacted = blank(text, secrets.clone());
    let unescaped = without_json_escapes(&redacted);
    let has_escaped_secret = unescaped != redacted && secrets.clone().any(|secret| unescaped.contains(secret));
    if has_escaped_secret { blank(&unescaped, secrets) } else { redacted }
}

/// All secrets are found before any is replaced. One that is a part of `[redacted]` would otherwise multiply the text.
fn blank<'a>(text: &str, secrets: impl Iterator<Item = &'a str>) -> String {
    let mut is_secret = vec![false; text.len()];
    for (start, found) in secrets.flat_map(|secret| text.match_indices(secret)) {
        is_secret[start..start + found.len()].fill(true);
    }
    let mut blanked = String::with_capacity(text.len());
    let mut start = 0;
    for run in is_secret.chunk_by(bool::eq) {
        blanked += if run[0] { REDACTED } else { &text[start..start + run.len()] };
        start += run.len();
    }
    blanked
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

/// The token without its scheme, and for `Basic` also the password inside it, or the user if there is no password.
fn secrets_in_header(value: &str) -> Vec<String> {
    let (scheme, token) = value.split_once(' ').unwrap_or(("", value));
    let mut secrets = vec![token.to_owned()];
    match scheme {
        "Basic" => {
            let login = BASE64_STANDARD.decode(token).unwrap_or_default();
            if let Some((user, password)) = String::from_utf8_lossy(&login).split_once(':') {
                secrets.push(if password.is_empty() { user } else { password }.to_owned());
            }
        }
        "Bearer" => {}
        // The first word may be a part of the secret, and no scheme.
        _ => secrets.push(value.to_owned()),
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
    fn a_key_after_any_scheme_or_in_place_of_a_user_is_redacted() {
        let header = Some(("authorization".into(), "Splunk a-token".into()));
        let url = Url::parse("https://sk_live_1@example.test/").unwrap();
        let secrets = Secrets::new(&url, &Credentials { header, ..Credentials::default() }, None);
        assert_eq!(secrets.redact("not a-token or sk_live_1"), "not [redacted] or [redacted]");
    }

    #[test]
    fn secrets_that_are_parts_of_the_mark_do_not_multiply_the_text() {
        let url = Url::parse(&format!("http://h/?denied{}", "&reda&cted&edac&acte".repeat(2))).unwrap();
        let secrets = Secrets::new(&url, &Credentials::default(), None);
        assert_eq!(secrets.redact("é is denied"), "é is [redacted]");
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
