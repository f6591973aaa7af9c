//! The requests by which providers test the hub. None is stored. One that has a proof is answered only once that is checked.

use http::request::Parts;
use http::{HeaderValue, Method, Uri};
use ring::hmac;
use serde::Deserialize;
use serde_json::json;
use waystation_crds::config::{Handshake, Sender};

use super::identified::Identified;

/// A larger body is a message. So only small ones are parsed here.
const MAX_BODY_BYTES: usize = 4 << 10;

/// The answer to a handshake.
#[derive(Debug, PartialEq)]
pub(crate) enum HandshakeAnswer {
    Text(String),
    Json(serde_json::Value),
    NoContent,
    /// CloudEvents from this origin may be sent, in these methods.
    Consent(HeaderValue, Vec<Method>),
}

#[derive(Deserialize)]
struct SlackChallenge {
    r#type: String,
    challenge: String,
}

#[derive(Deserialize)]
struct ZoomChallenge {
    event: String,
    payload: ZoomToken,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ZoomToken {
    plain_token: String,
}

#[derive(Deserialize)]
struct DiscordRequest {
    r#type: u8,
    event: Option<serde::de::IgnoredAny>,
}

impl Identified<'_> {
    /// The answer to a posted body, if that is its provider's handshake.
    pub(crate) fn answer_handshake(&self, body: &[u8]) -> Option<HandshakeAnswer> {
        if body.len() > MAX_BODY_BYTES {
            return None;
        }
        match self.sender.handshake? {
            Handshake::Slack => slack(body),
            Handshake::Zoom => zoom(body, self.key),
            Handshake::Discord => discord(body),
            Handshake::Meta | Handshake::MicrosoftGraph => None,
        }
    }
}

fn slack(body: &[u8]) -> Option<HandshakeAnswer> {
    let Ok(SlackChallenge { r#type, challenge }) = serde_json::from_slice(body) else {
        // Slack tests the certificate of a slash command's URL with a form, and needs only the 200.
        // An event is JSON, and the text of a chat message in it may look like a part of a form.
        let is_form = !body.trim_ascii_start().starts_with(b"{");
        let is_check = is_form && body.split(|&byte| byte == b'&').any(|field| field == b"ssl_check=1");
        return is_check.then(|| HandshakeAnswer::Text(String::new()));
    };
    (r#type == "url_verification").then_some(HandshakeAnswer::Text(challenge))
}

/// `key` is the secret that the request was signed with, which matters while there are two.
fn zoom(body: &[u8], key: &[u8]) -> Option<HandshakeAnswer> {
    let ZoomChallenge { event, payload } = serde_json::from_slice(body).ok()?;
    (event == "endpoint.url_validation").then(|| {
        let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), payload.plain_token.as_bytes());
        HandshakeAnswer::Json(json!({"plainToken": payload.plain_token, "encryptedToken": hex::encode(signature)}))
    })
}

/// Type 0 is the ping of a webhook for events. Type 1 is that of an interactions endpoint, unless it has an event.
fn discord(body: &[u8]) -> Option<HandshakeAnswer> {
    match serde_json::from_slice(body).ok()? {
        DiscordRequest { r#type: 0, event: None } => Some(HandshakeAnswer::NoContent),
        DiscordRequest { r#type: 1, event: None } => Some(HandshakeAnswer::Json(json!({"type": 1}))),
        _ => None,
    }
}

/// The answer to a request to a sender's own path that comes with no proof, and asks only whether the hub is there.
pub(super) fn unproved(owner: &Sender, head: &Parts, has_body: bool) -> Option<HandshakeAnswer> {
    match head.method {
        Method::HEAD => Some(HandshakeAnswer::Text(String::new())),
        Method::OPTIONS => {
            Some(HandshakeAnswer::Consent(head.headers.get("webhook-request-origin")?.clone(), owner.methods.clone()))
        }
        // A request with a body may be a message, which must not be answered with a success and then dropped.
        Method::POST if owner.handshake == Some(Handshake::MicrosoftGraph) && !has_body => {
            parameter(&head.uri, "validationToken").map(HandshakeAnswer::Text)
        }
        _ => None,
    }
}

fn parameter(uri: &Uri, name: &str) -> Option<String> {
    form_urlencoded::parse(uri.query()?.as_bytes())
        .find(|(given, _)| given == name)
        .map(|(_, value)| value.into_owned())
}

/// The answer to Meta's `GET`, if its query asks to subscribe.
pub(super) fn meta(uri: &Uri) -> Option<HandshakeAnswer> {
    let challenge = parameter(uri, "hub.challenge")?;
    (parameter(uri, "hub.mode")? == "subscribe").then_some(HandshakeAnswer::Text(challenge))
}
