//! An OAuth2 token endpoint, and an API that takes only its tokens.

use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use serde_json::{Value, json};
use waystation_e2e::{Received, Receiver, Reply, merge};

use crate::support::reference;

pub const CLIENT_ID: &str = "hub:one";
/// It has characters that a form must encode.
pub const CLIENT_SECRET: &str = "s3cret +/&=é";

/// What a request for a token proves and asks for.
#[derive(Debug, PartialEq, Eq)]
pub struct Grant {
    /// The id and the secret in the `Authorization` header.
    pub basic: Option<(String, String)>,
    pub form: Vec<(String, String)>,
}

impl Grant {
    /// Reads a request as RFC 6749 says.
    pub fn of(request: &Received) -> Self {
        assert_eq!(request.method, "POST");
        assert_eq!(request.header("content-type"), Some("application/x-www-form-urlencoded"));
        let basic = request.header("authorization").map(|value| {
            let login = String::from_utf8(BASE64_STANDARD.decode(&value["Basic ".len()..]).unwrap()).unwrap();
            form_urlencoded::parse(login.replacen(':', "=", 1).as_bytes()).into_owned().next().unwrap()
        });
        Self { basic, form: form_urlencoded::parse(&request.body).into_owned().collect() }
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.form.iter().find(|(given, _)| given == name).map(|(_, value)| value.as_str())
    }

    fn secret(&self) -> Option<&str> {
        self.basic.as_ref().map(|(_, secret)| secret.as_str()).or(self.parameter("client_secret"))
    }
}

/// Issues `token-1`, `token-2` and so on. Each is valid until it expires or is revoked.
pub struct Issuer {
    pub endpoint: Receiver,
    /// When each token expires.
    expiries: Arc<Mutex<Vec<Instant>>>,
}

impl Issuer {
    pub async fn start() -> Self {
        Self::on(Receiver::start().await, CLIENT_SECRET, Duration::from_hours(1))
    }

    /// Makes `endpoint` give tokens to the client that has this secret. Like some real ones, its refusal repeats what
    /// it was sent.
    pub fn on(endpoint: Receiver, secret: &'static str, lifetime: Duration) -> Self {
        let expiries = Arc::new(Mutex::new(Vec::new()));
        let issued = expiries.clone();
        endpoint.answer(move |request| {
            let grant = Grant::of(request);
            if grant.secret() != Some(secret) || grant.parameter("grant_type") != Some("client_credentials") {
                let sent = json!([grant.secret(), request.header("authorization"), request.text()]);
                return Reply::status(401).body(json!({"error": "invalid_client", "sent": sent}).to_string());
            }
            let mut issued = issued.lock();
            issued.push(Instant::now() + lifetime);
            let token = format!("token-{}", issued.len());
            let answer = json!({"access_token": token, "token_type": "bearer", "expires_in": lifetime.as_secs()});
            // The delay lets other requests pile up behind this one.
            Reply::ok().body(answer.to_string()).after(Duration::from_millis(50))
        });
        Self { endpoint, expiries }
    }

    /// Makes `api` answer 200 to a valid token, and else 401.
    pub fn guard(&self, api: &Receiver) {
        let expiries = self.expiries.clone();
        api.answer(move |request| {
            let number = request.header("authorization").and_then(|value| value.strip_prefix("Bearer token-"));
            let expiry = number.and_then(|number| expiries.lock().get(number.parse::<usize>().ok()? - 1).copied());
            Reply::status(if expiry.is_some_and(|expiry| request.at < expiry) { 200 } else { 401 })
        });
    }

    pub fn revoke_all(&self) {
        self.expiries.lock().fill(Instant::now());
    }

    /// The spec of a destination that uses this issuer with the Secret `client`. `client` overrides parts of `oauth2`.
    pub fn spec(&self, client: Value) -> Value {
        let token_url = format!("{}/token", self.endpoint.url());
        let usual = json!({"tokenUrl": token_url, "clientId": CLIENT_ID, "secretRef": reference("client")});
        json!({"auth": {"oauth2": merge(usual, client)}, "offlineRetry": "300ms", "errorRetry": "1h"})
    }
}
