//! Every way that a request can end, and how each is written.

use bytes::Bytes;
use http::header::{ALLOW, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderName, HeaderValue, Method, Response, StatusCode};
use http_body_util::Full;
use uuid::Uuid;
use waystation_api::{IngestProblem, Receipt};
use waystation_cluster::Refusal;
use waystation_crds::config::{self, AmbiguousPath, FixedBody};
use waystation_message::ENDPOINT;
use waystation_routing::SplitError;

use crate::senders::HandshakeAnswer;

const MESSAGE_ID: HeaderName = HeaderName::from_static("waystation-message-id");
const TEXT: &str = "text/plain; charset=utf-8";

pub(crate) type Reply = Response<Full<Bytes>>;

/// The answer to a request, and the `result` that it is counted under.
pub(crate) struct Answered {
    /// The id of the message, if the request was accepted as one.
    pub message: Option<Uuid>,
    pub result: &'static str,
    /// The request has been split, and each of its items has been counted.
    pub is_counted: bool,
    pub reply: Reply,
}

/// The ends that are answered 202, or with the answer that the settings give.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Accepted {
    Stored { destinations: usize },
    Duplicate { destinations: usize },
    Held { duplicate: bool },
    Empty,
    Loop,
}

/// A request that has been accepted.
pub(crate) struct Taken {
    pub id: Uuid,
    pub accepted: Accepted,
    /// How many messages it has been split into, if it has been.
    pub messages: Option<usize>,
}

/// The ends that are answered with an error.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Refused {
    #[error("the request does not come from a known sender")]
    UnknownSender { may_use_basic: bool },
    #[error("only {} is accepted", .0.iter().map(Method::as_str).collect::<Vec<_>>().join(" or "))]
    Method(Vec<Method>),
    #[error(transparent)]
    Path(#[from] AmbiguousPath),
    #[error("the query needs hub.mode=subscribe and a hub.challenge")]
    NoChallenge,
    #[error("this origin is not in ingest.allowedOrigins")]
    Origin,
    #[error("the body is larger than the limit of {0} bytes")]
    BodyTooLarge(u64),
    #[error("the copies for the {0} destinations that match are together larger than the limit of 4 GiB")]
    CopiesTooLarge(usize),
    #[error("the request line and headers are larger than the limit of 32768 bytes")]
    HeadTooLarge,
    #[error("the request has more headers than the limit of {0}")]
    TooManyHeaders(usize),
    #[error("the body took too long to arrive")]
    TooSlow,
    #[error("the body was cut short or is badly framed")]
    BadBody,
    #[error("the only Transfer-Encoding that is accepted is chunked: name a compression in Content-Encoding")]
    TransferCoding,
    #[error("the request cannot be split: {0}")]
    Split(#[from] SplitError),
    #[error("{} is full", queue_name(.0))]
    Full(String),
    #[error("the message cannot be stored: {0}")]
    Unavailable(String),
    /// The config keeps the door shut.
    #[error("the message cannot be stored: {0}")]
    Closed(String),
    #[error("this pod is handling all that it can")]
    Overloaded,
    #[error("this pod is storing as many copies as it can")]
    TooManyCopies,
}

fn json_line(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("an answer has only texts and numbers") + "\n"
}

fn queue_name(destination: &str) -> String {
    if destination == ENDPOINT {
        "the endpoint queue".into()
    } else {
        format!("the queue of destination {destination:?}")
    }
}

impl From<Refusal> for Refused {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Full(destination) => Self::Full(destination),
            Refusal::Unavailable(error) => Self::Unavailable(error.to_string()),
        }
    }
}

/// The values of the metrics' `result` label.
pub(crate) const RESULTS: [&str; 15] = [
    "accepted",
    "held",
    "unmatched",
    "duplicate",
    "empty",
    "loop",
    "handshake",
    "unauthorized",
    "method_not_allowed",
    "too_large",
    "timeout",
    "bad_request",
    "queue_full",
    "unavailable",
    "overloaded",
];

impl Accepted {
    pub(crate) fn result(self) -> &'static str {
        match self {
            Self::Stored { destinations: 0 } => "unmatched",
            Self::Stored { .. } => "accepted",
            Self::Duplicate { .. } | Self::Held { duplicate: true } => "duplicate",
            Self::Held { .. } => "held",
            Self::Empty => "empty",
            Self::Loop => "loop",
        }
    }

    /// The end of a request of which some items have ended like this, and one more like `next`.
    pub(crate) fn and(self, next: Self) -> Self {
        use Accepted::{Duplicate, Held, Stored};
        match (self, next) {
            (Duplicate { destinations }, Duplicate { destinations: more }) => {
                Duplicate { destinations: destinations + more }
            }
            (
                Stored { destinations } | Duplicate { destinations },
                Stored { destinations: more } | Duplicate { destinations: more },
            ) => Stored { destinations: destinations + more },
            (Held { duplicate }, Held { duplicate: next_too }) => Held { duplicate: duplicate && next_too },
            _ => Held { duplicate: false },
        }
    }
}

impl Taken {
    pub(crate) fn whole(id: Uuid, accepted: Accepted) -> Self {
        Self { id, accepted, messages: None }
    }

    /// The answer that the settings give for this request's sender.
    pub(crate) fn answer(&self, response: &config::Response) -> Answered {
        let id = self.id;
        let reply = match &response.body {
            Some(body) => fixed_reply(response.status, body, id),
            None => reply(response.status, "application/json", self.receipt()),
        };
        Answered {
            message: Some(id),
            result: self.accepted.result(),
            is_counted: self.messages.is_some_and(|items| items > 0),
            reply,
        }
    }

    fn receipt(&self) -> String {
        let receipt = Receipt { id: self.id, messages: self.messages, ..Receipt::default() };
        json_line(&match self.accepted {
            Accepted::Stored { destinations } => Receipt { destinations, ..receipt },
            Accepted::Duplicate { destinations } => Receipt { destinations, duplicate: true, ..receipt },
            Accepted::Held { duplicate } => Receipt { held: true, duplicate, ..receipt },
            Accepted::Empty => Receipt { discarded: Some("empty"), ..receipt },
            Accepted::Loop => Receipt { discarded: Some("loop"), ..receipt },
        })
    }
}

impl Refused {
    pub(crate) fn status_and_result(&self) -> (StatusCode, &'static str) {
        match self {
            Self::UnknownSender { .. } => (StatusCode::UNAUTHORIZED, "unauthorized"),
            Self::Origin => (StatusCode::FORBIDDEN, "unauthorized"),
            Self::Method(_) => (StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed"),
            Self::BodyTooLarge(_) | Self::CopiesTooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            Self::HeadTooLarge | Self::TooManyHeaders(_) => (StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, "too_large"),
            Self::TooSlow => (StatusCode::REQUEST_TIMEOUT, "timeout"),
            Self::BadBody | Self::TransferCoding | Self::Split(_) | Self::Path(_) | Self::NoChallenge => {
                (StatusCode::BAD_REQUEST, "bad_request")
            }
            Self::Full(_) => (StatusCode::SERVICE_UNAVAILABLE, "queue_full"),
            Self::Unavailable(_) | Self::Closed(_) => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
            Self::Overloaded | Self::TooManyCopies => (StatusCode::SERVICE_UNAVAILABLE, "overloaded"),
        }
    }

    pub(crate) fn result(&self) -> &'static str {
        self.status_and_result().1
    }

    fn problem(&self) -> (StatusCode, String) {
        let status = self.status_and_result().0;
        let problem = IngestProblem {
            r#type: "about:blank",
            title: status.canonical_reason().unwrap_or_default(),
            status: status.as_u16(),
            detail: self.to_string(),
            destination: if let Self::Full(destination) = self { Some(destination) } else { None },
        };
        (status, json_line(&problem))
    }

    pub(crate) fn reply(&self) -> Reply {
        let (status, problem) = self.problem();
        let mut reply = reply(status, "application/problem+json", problem);
        let extra = match self {
            Self::UnknownSender { may_use_basic: true } => Some((WWW_AUTHENTICATE, r#"Basic realm="waystation""#)),
            Self::UnknownSender { may_use_basic: false } => Some((WWW_AUTHENTICATE, "Bearer")),
            Self::Full(_) => Some((RETRY_AFTER, "5")),
            Self::Unavailable(_) | Self::Closed(_) | Self::Overloaded | Self::TooManyCopies => Some((RETRY_AFTER, "1")),
            _ => None,
        };
        reply.headers_mut().extend(extra.map(|(name, value)| (name, HeaderValue::from_static(value))));
        if let Self::Method(allowed) = self {
            reply.headers_mut().insert(ALLOW, method_list(allowed));
        }
        reply
    }

    /// The whole answer as bytes, for a connection that has no request to attach it to.
    pub(crate) fn last_words(&self) -> String {
        let (status, problem) = self.problem();
        let headers = "content-type: application/problem+json\r\nretry-after: 1\r\nconnection: close";
        format!("HTTP/1.1 {status}\r\n{headers}\r\ncontent-length: {}\r\n\r\n{problem}", problem.len())
    }
}

impl From<HandshakeAnswer> for Answered {
    fn from(answer: HandshakeAnswer) -> Self {
        let mut reply = match answer {
            HandshakeAnswer::Text(text) => reply(StatusCode::OK, TEXT, text),
            HandshakeAnswer::Json(value) => reply(StatusCode::OK, "application/json", value.to_string()),
            HandshakeAnswer::NoContent => reply(StatusCode::NO_CONTENT, "application/json", String::new()),
            HandshakeAnswer::Consent(origin, methods) => {
                let mut reply = reply(StatusCode::OK, TEXT, String::new());
                reply.headers_mut().insert("webhook-allowed-origin", origin);
                reply.headers_mut().insert("webhook-allowed-rate", HeaderValue::from_static("*"));
                reply.headers_mut().insert(ALLOW, method_list(&methods));
                reply
            }
        };
        // The body repeats a part of the request, so no browser may take it for a page.
        reply.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        Self { message: None, result: "handshake", is_counted: false, reply }
    }
}

/// The answer to a load balancer's health check. A pod that is shutting down asks to be taken out.
pub(crate) fn health(is_leaving: bool) -> Reply {
    if is_leaving {
        reply(StatusCode::SERVICE_UNAVAILABLE, TEXT, "shutting down\n".into())
    } else {
        reply(StatusCode::OK, TEXT, "ok\n".into())
    }
}

/// The value of a header that lists methods.
pub(crate) fn method_list(methods: &[Method]) -> HeaderValue {
    let names = Vec::from_iter(methods.iter().map(Method::as_str));
    HeaderValue::try_from(names.join(", ")).expect("a method's name is valid in a header")
}

/// A fixed body cannot hold the message's id, so a header does.
fn fixed_reply(status: StatusCode, body: &FixedBody, id: Uuid) -> Reply {
    let mut reply = Response::new(body.text.clone().into());
    *reply.status_mut() = status;
    reply.headers_mut().extend(body.content_type.clone().map(|value| (CONTENT_TYPE, value)));
    reply.headers_mut().insert(MESSAGE_ID, HeaderValue::try_from(id.to_string()).expect("a UUID is valid in a header"));
    reply
}

fn reply(status: StatusCode, content_type: &'static str, body: String) -> Reply {
    let mut reply = Response::new(body.into());
    *reply.status_mut() = status;
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply
}
