//! What each provider's documentation asks of whoever receives its webhooks, apart from checking the proof.

use std::time::Duration;

use http::{HeaderName, HeaderValue, StatusCode};
use waystation_routing::{Path, Source};

use super::{FixedBody, Response};
use crate::resource::SenderScheme;

/// A request by which a provider tests the hub before it sends messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handshake {
    /// Slack posts a challenge, which is sent back.
    Slack,
    /// Zoom posts a token, which is sent back with its HMAC.
    Zoom,
    /// Meta sends a `GET` with the verify token and a challenge, which is sent back.
    Meta,
    /// Discord posts a ping.
    Discord,
    /// Microsoft Graph posts a token in the query, with no proof. It is sent back.
    MicrosoftGraph,
}

/// The defaults of a provider's senders.
pub(super) struct Provider {
    pub response: Response,
    pub idempotency_key: Vec<Source>,
    pub handshake: Option<Handshake>,
    pub deadline: Option<Duration>,
}

impl Provider {
    /// The defaults that come with a scheme. `GitHub`, `Stripe` and `StandardWebhooks` have none, because new ones
    /// would change the answers and the message ids of the hubs that already use them.
    pub(super) fn of(scheme: SenderScheme) -> Option<Self> {
        let header = |name| Source::Header(HeaderName::from_static(name));
        let field = |pointer| Source::Json(Path::from_json_pointer(pointer));
        let empty = |status| Response { status, body: Some(FixedBody::default()) };
        let plain = Self {
            response: Response { status: StatusCode::OK, body: None },
            idempotency_key: Vec::new(),
            handshake: None,
            deadline: None,
        };
        match scheme {
            SenderScheme::Slack => Some(Self {
                // Slack shows the body of the answer to whoever typed a slash command.
                response: empty(StatusCode::OK),
                idempotency_key: vec![field("/event_id")],
                handshake: Some(Handshake::Slack),
                deadline: Some(Duration::from_secs(3)),
            }),
            SenderScheme::Shopify => Some(Self {
                // The event's id comes second, since all the subscriptions to an event share it.
                idempotency_key: [
                    "x-shopify-webhook-id",
                    "shopify-webhook-id",
                    "x-shopify-event-id",
                    "shopify-event-id",
                ]
                .map(header)
                .into(),
                deadline: Some(Duration::from_secs(5)),
                ..plain
            }),
            SenderScheme::GitLab => Some(Self { idempotency_key: vec![header("idempotency-key")], ..plain }),
            // Zoom and Meta promise no id that is the same in a retry, and a wrong guess at one could drop messages.
            SenderScheme::Zoom => {
                Some(Self { handshake: Some(Handshake::Zoom), deadline: Some(Duration::from_secs(3)), ..plain })
            }
            SenderScheme::Meta => Some(Self { handshake: Some(Handshake::Meta), ..plain }),
            SenderScheme::Twilio => {
                // Twilio reads the answer as instructions, and this one has none.
                let content_type = Some(HeaderValue::from_static("text/xml"));
                let body = Some(FixedBody { content_type, text: "<Response/>".into() });
                let response = Response { status: StatusCode::OK, body };
                Some(Self { response, deadline: Some(Duration::from_secs(15)), ..plain })
            }
            SenderScheme::Paddle => Some(Self {
                idempotency_key: vec![field("/notification_id")],
                deadline: Some(Duration::from_secs(5)),
                ..plain
            }),
            SenderScheme::Mailgun => Some(Self { idempotency_key: vec![field("/event-data/id")], ..plain }),
            // The id is that of one event, so it is found once the array has been split.
            SenderScheme::SendGrid => Some(Self { idempotency_key: vec![field("/sg_event_id")], ..plain }),
            SenderScheme::Discord => Some(Self {
                response: empty(StatusCode::NO_CONTENT),
                handshake: Some(Handshake::Discord),
                deadline: Some(Duration::from_secs(3)),
                ..plain
            }),
            SenderScheme::MicrosoftGraph => Some(Self {
                response: empty(StatusCode::ACCEPTED),
                handshake: Some(Handshake::MicrosoftGraph),
                deadline: Some(Duration::from_secs(3)),
                ..plain
            }),
            _ => None,
        }
    }
}
