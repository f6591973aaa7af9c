//! Subjects, messages, errors and times as NATS writes them.

use std::time::Duration;

use async_nats::{HeaderMap, Message, StatusCode};
use bytes::Bytes;
use serde_json::{Value, json};

/// What the server's clock shows at the start, counted from 1970.
const EPOCH: Duration = Duration::from_secs(1_900_000_000);

/// Whether some subject matches both filters. A filter without wildcards is a subject.
pub(super) fn overlaps(one: &str, other: &str) -> bool {
    let mut others = other.split('.');
    for token in one.split('.') {
        match others.next() {
            None => return false,
            Some(other) if token == ">" || other == ">" => return true,
            Some(other) if token == other || token == "*" || other == "*" => {}
            Some(_) => return false,
        }
    }
    others.next().is_none()
}

/// A message with no headers and no subject for answers.
pub(super) fn message(subject: &str, payload: Bytes) -> Message {
    let length = subject.len() + payload.len();
    Message { subject: subject.into(), reply: None, payload, headers: None, status: None, description: None, length }
}

/// A message that has only a status.
pub(super) fn status(subject: &str, code: u16, description: &str, headers: &[(&str, u64)]) -> Message {
    Message {
        status: StatusCode::from_u16(code).ok(),
        description: Some(description.into()),
        headers: Some(numeric_headers(headers)),
        ..message(subject, Bytes::new())
    }
}

pub(super) fn numeric_headers(numbers: &[(&str, u64)]) -> HeaderMap {
    let mut headers = HeaderMap::new();
    for (name, number) in numbers {
        headers.insert(*name, number.to_string());
    }
    headers
}

/// The value of one of a message's headers.
pub(super) fn header<'a>(message: &'a Message, name: &str) -> Option<&'a str> {
    Some(message.headers.as_ref()?.get(name)?.as_str())
}

/// How many bytes a message's headers take on the wire.
pub(super) fn header_bytes(message: &Message) -> usize {
    let Some(headers) = &message.headers else { return 0 };
    let line = |name: &str, value: &str| name.len() + ": ".len() + value.len() + "\r\n".len();
    let lines = headers.iter().map(|(name, values)| line(name.as_ref(), values[0].as_str()));
    "NATS/1.0\r\n\r\n".len() + lines.sum::<usize>()
}

/// Nanoseconds since 1970.
pub(super) fn nanos(time: Duration) -> u128 {
    (EPOCH + time).as_nanos()
}

/// A time in RFC 3339. NATS writes "no time" as the year 1.
pub(super) fn rfc3339(time: Option<Duration>) -> String {
    let Some(time) = time else { return "0001-01-01T00:00:00Z".into() };
    jiff::Timestamp::from_nanosecond(nanos(time).cast_signed()).expect("a time in this century").to_string()
}

/// One of JetStream's errors: its number, and its description.
#[derive(Clone, Copy, Debug)]
pub(super) struct ApiError(u32, &'static str);

impl ApiError {
    pub(super) const UNAVAILABLE: Self = Self(10008, "JetStream system temporarily unavailable");
    pub(super) const NO_CONSUMER: Self = Self(10014, "consumer not found");
    pub(super) const NO_MESSAGE: Self = Self(10037, "no message found");
    pub(super) const NOT_DELETED: Self = Self(10043, "sequence not found");
    pub(super) const NAME_IN_USE: Self = Self(10058, "stream name already in use with a different configuration");
    pub(super) const NO_STREAM: Self = Self(10059, "stream not found");
    pub(super) const SUBJECTS_OVERLAP: Self = Self(10065, "subjects overlap with an existing stream");
    pub(super) const WRONG_LAST_SEQUENCE: Self = Self(10071, "wrong last sequence");
    pub(super) const FULL: Self = Self(10077, "maximum bytes exceeded");
    pub(super) const FILTER_IN_USE: Self = Self(10100, "filtered consumer not unique on workqueue stream");

    pub(super) fn answer(self) -> Value {
        json!({"error": {"err_code": self.0, "description": self.1}})
    }
}
