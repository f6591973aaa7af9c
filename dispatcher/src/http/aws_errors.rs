//! AWS answers 400 or 403 for keys that have expired and for too many requests. Neither is the message's fault.

use http::HeaderMap;

/// The codes that are about the hub's keys, its clock or its pace.
const NOT_ABOUT_THE_MESSAGE: &str = "ExpiredToken ExpiredTokenException InvalidAccessKeyId InvalidClientTokenId InvalidToken \
    ProvisionedThroughputExceededException RequestExpired RequestLimitExceeded RequestThrottled RequestTimeTooSkewed \
    ThrottledException Throttling ThrottlingException UnrecognizedClientException";

/// Whether a refusal would have met any other message too.
pub(super) fn is_outage(headers: &HeaderMap, body: &str) -> bool {
    let in_header = || Some(headers.get("x-amzn-errortype")?.to_str().ok()?.split(':').next()?.to_owned());
    let in_json = || Some(serde_json::from_str::<serde_json::Value>(body).ok()?["__type"].as_str()?.to_owned());
    let in_xml = || {
        let answer = roxmltree::Document::parse(body).ok()?;
        Some(answer.descendants().find(|node| node.has_tag_name("Code"))?.text()?.to_owned())
    };
    let code = in_header().or_else(in_json).or_else(in_xml).unwrap_or_default();
    let code = code.rsplit('#').next().unwrap_or_default();
    NOT_ABOUT_THE_MESSAGE.split_whitespace().any(|known| known == code)
}

/// S3 repeats a wrongly signed request in hexadecimal, where the session token could not be found and redacted.
pub(super) fn without_request_bytes(mut body: String) -> String {
    body.truncate(body.find("<CanonicalRequestBytes>").unwrap_or(body.len()));
    body
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_errors_own_code_counts() {
        let none = HeaderMap::new();
        let typed =
            HeaderMap::from_iter([("x-amzn-errortype".parse().unwrap(), "Throttling:http://a/".parse().unwrap())]);
        assert!(is_outage(&typed, ""));
        assert!(is_outage(&none, r#"{"__type": "com.amazon.coral.service#ExpiredTokenException"}"#));
        assert!(is_outage(&none, "<Error><Code>ExpiredToken</Code></Error>"));
        assert!(!is_outage(&none, "<Error><Code>InvalidArgument</Code><Message>ExpiredToken</Message></Error>"));
        assert!(!is_outage(&none, r#"{"__type": "ValidationException", "message": "<Code>Throttling</Code>"}"#));
    }
}
