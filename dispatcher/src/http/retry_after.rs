//! The `Retry-After` header.

use std::time::{Duration, SystemTime};

use http::header::RETRY_AFTER;
use reqwest::Response;

/// How long the answer asks the hub to wait.
pub(super) fn asked_wait(response: &Response) -> Option<Duration> {
    retry_after(&String::from_utf8_lossy(response.headers().get(RETRY_AFTER)?.as_bytes()), SystemTime::now())
}

/// Reads a `Retry-After` header, which holds seconds or an HTTP date. Anything else is ignored.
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
