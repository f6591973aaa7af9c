//! Every way that a request can end, and how each is written.

use bytes::Bytes;
use http::header::{ALLOW, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, Response, StatusCode};
use http_body_util::Full;
use serde_json::json;
use uuid::Uuid;
use waystation_queue::{ENDPOINT, Refusal};

pub(crate) type Reply = Response<Full<Bytes>>;

/// The ends that are answered 202.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Accepted {
    Stored { destinations: usize },
    Duplicate { destinations: usize },
    Held { duplicate: bool },
    Empty,
    Loop,
}

/// The ends that are answered with an error.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Refused {
    #[error("the request does not come from a known sender")]
    UnknownSender,
    #[error("only POST is accepted")]
    Method,
    #[error("this origin is not in ingest.allowedOrigins")]
    Origin,
    #[error("the body is larger than the limit of {0} bytes")]
    BodyTooLarge(u64),
    #[error("the request line and headers are larger than the limit of 32768 bytes")]
    HeadTooLarge,
    #[error("the body took too long to arrive")]
    TooSlow,
    #[error("the body was cut short or is badly framed")]
    BadBody,
    #[error("{} is full", queue_name(.0))]
    Full(String),
    #[error("the message cannot be stored: {0}")]
    Unavailable(String),
    #[error("this pod is handling all that it can")]
    Overloaded,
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
pub(crate) const RESULTS: [&str; 14] = [
    "accepted",
    "held",
    "unmatched",
    "duplicate",
    "empty",
    "loop",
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

    pub(crate) fn reply(self, id: Uuid) -> Reply {
        let (destinations, more) = match self {
            Self::Stored { destinations } => (destinations, ""),
            Self::Duplicate { destinations } => (destinations, r#","duplicate":true"#),
            Self::Held { duplicate: false } => (0, r#","held":true"#),
            Self::Held { duplicate: true } => (0, r#","held":true,"duplicate":true"#),
            Self::Empty => (0, r#","discarded":"empty""#),
            Self::Loop => (0, r#","discarded":"loop""#),
        };
        reply(
            StatusCode::ACCEPTED,
            "application/json",
            format!("{{\"id\":\"{id}\",\"destinations\":{destinations}{more}}}\n"),
        )
    }
}

impl Refused {
    fn status_and_result(&self) -> (StatusCode, &'static str) {
        match self {
            Self::UnknownSender => (StatusCode::UNAUTHORIZED, "unauthorized"),
            Self::Origin => (StatusCode::FORBIDDEN, "unauthorized"),
            Self::Method => (StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed"),
            Self::BodyTooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            Self::HeadTooLarge => (StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, "too_large"),
            Self::TooSlow => (StatusCode::REQUEST_TIMEOUT, "timeout"),
            Self::BadBody => (StatusCode::BAD_REQUEST, "bad_request"),
            Self::Full(_) => (StatusCode::SERVICE_UNAVAILABLE, "queue_full"),
            Self::Unavailable(_) => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
            Self::Overloaded => (StatusCode::SERVICE_UNAVAILABLE, "overloaded"),
        }
    }

    pub(crate) fn result(&self) -> &'static str {
        self.status_and_result().1
    }

    fn problem(&self) -> (StatusCode, String) {
        let status = self.status_and_result().0;
        let mut problem = json!({
            "type": "about:blank",
            "title": status.canonical_reason(),
            "status": status.as_u16(),
            "detail": self.to_string(),
        });
        if let Self::Full(destination) = self {
            problem["destination"] = destination.as_str().into();
        }
        (status, format!("{problem}\n"))
    }

    pub(crate) fn reply(&self) -> Reply {
        let (status, problem) = self.problem();
        let mut reply = reply(status, "application/problem+json", problem);
        let extra = match self {
            Self::UnknownSender => Some((WWW_AUTHENTICATE, "Bearer")),
            Self::Method => Some((ALLOW, "POST")),
            Self::Full(_) => Some((RETRY_AFTER, "5")),
            Self::Unavailable(_) | Self::Overloaded => Some((RETRY_AFTER, "1")),
            _ => None,
        };
        reply.headers_mut().extend(extra.map(|(name, value)| (name, HeaderValue::from_static(value))));
        reply
    }

    /// The whole answer as bytes, for a connection that has no request to attach it to.
    pub(crate) fn last_words(&self) -> String {
        let (status, problem) = self.problem();
        let headers = "content-type: application/problem+json\r\nretry-after: 1\r\nconnection: close";
        format!("HTTP/1.1 {status}\r\n{headers}\r\ncontent-length: {}\r\n\r\n{problem}", problem.len())
    }
}

fn reply(status: StatusCode, content_type: &'static str, body: String) -> Reply {
    let mut reply = Response::new(body.into());
    *reply.status_mut() = status;
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply
}
