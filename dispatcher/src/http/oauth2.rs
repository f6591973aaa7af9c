//! Fetching a token by OAuth2's client credentials grant (RFC 6749, section 4.4).

use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use serde_json::Value;
use waystation_crds::config::{ClientProof, OAuth2};
use waystation_crds::resource::OAuth2Style;

use super::auth::sensitive;
use super::endpoint::{Endpoint, Failure, accepting_json};
use super::token_cache::{Proof, Token};

const MAX_TOKEN_BYTES: usize = 8 << 10;
/// The lifetime of a token whose answer states none.
const ASSUMED_LIFETIME: Duration = Duration::from_hours(1);
const MAX_LIFETIME: Duration = Duration::from_hours(24);
const JWT_ASSERTION: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

/// Asks for a token. `secret` is the client's secret, or its assertion.
pub(super) async fn fetch(endpoint: &Endpoint, client: &OAuth2, secret: &str) -> Result<Token, Failure> {
    let (headers, form) = request(client, secret);
    let asked_at = Instant::now();
    Ok(token_in(&endpoint.post(headers, form).await?, asked_at)?)
}

fn request(client: &OAuth2, secret: &str) -> (HeaderMap, String) {
    let mut headers = accepting_json();
    let mut form = form_urlencoded::Serializer::new(String::new());
    form.append_pair("grant_type", "client_credentials");
    if !client.scopes.is_empty() {
        form.append_pair("scope", &client.scopes.join(" "));
    }
    form.extend_pairs(&client.params);
    match client.proof {
        ClientProof::Secret(_, OAuth2Style::Basic) => {
            let login = sensitive(&format!("Basic {}", basic_login(client, secret)));
            headers.insert(AUTHORIZATION, login.expect("base64 is valid in a header"));
        }
        ClientProof::Secret(_, OAuth2Style::Body) => {
            form.append_pair("client_id", &client.client_id).append_pair("client_secret", secret);
        }
        ClientProof::Assertion(_) => {
            form.append_pair("client_id", &client.client_id).append_pair("client_assertion_type", JWT_ASSERTION);
            form.append_pair("client_assertion", secret);
        }
    }
    (headers, form.finish())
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

/// Reads the token in an answer. `token_type` is ignored, since endpoints have many names for a bearer token.
fn token_in(answer: &str, asked_at: Instant) -> Result<Token, String> {
    let answer: Value = serde_json::from_str(answer).unwrap_or_default();
    let text = answer["access_token"].as_str().map(str::trim).filter(|text| !text.is_empty());
    let text =
        text.ok_or("the answer from tokenUrl is not JSON with an access_token: check that it is the token endpoint")?;
    let header = sensitive(&format!("Bearer {text}")).ok().filter(|_| text.len() <= MAX_TOKEN_BYTES);
    let header = header.ok_or_else(|| {
        format!("the access_token from tokenUrl has a control character, or more than {} KiB", MAX_TOKEN_BYTES >> 10)
    })?;
    Ok(Token::new(text, Proof::Bearer(header), asked_at, lifetime(&answer["expires_in"])))
}

/// Some endpoints write the seconds as a string, and some write 0 or -1 for a token that never expires.
fn lifetime(expires_in: &Value) -> Duration {
    let seconds = expires_in.as_f64().or_else(|| expires_in.as_str()?.parse().ok());
    match seconds {
        Some(seconds) if seconds > 0.0 => Duration::from_secs_f64(seconds.min(MAX_LIFETIME.as_secs_f64())),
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
            let answer = json!({"access_token": "a", "expires_in": expires_in}).to_string();
            let token = token_in(&answer, now).unwrap();
            assert!(matches!(&token.proof, Proof::Bearer(header) if header == "Bearer a"));
            assert_eq!(*token.renew_at.lock() - now, Duration::from_secs(seconds), "{expires_in}");
        }
    }

    #[test]
    fn an_answer_without_a_usable_token_is_not_quoted() {
        let long = json!({"access_token": "hunter2".repeat(2000)}).to_string();
        for answer in
            ["", "access_token=hunter2", r#"{"token": "hunter2"}"#, r#"{"access_token": "hunter2\na"}"#, &long]
        {
            let error = token_in(answer, Instant::now()).err().unwrap();
            assert!(error.contains("access_token") && !error.contains("hunter2"), "{error}");
        }
    }
}
