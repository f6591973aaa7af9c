//! Why a request got no answer from its receiver, in words that say what to change.

use std::error::Error;
use std::io;
use std::time::Duration;

use http::StatusCode;
use waystation_crds::timespan;

use super::error::{causes, describe_error};
use super::tls_advice;

/// A request that the receiver has not answered. The destination counts as offline.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub(super) struct NoAnswer {
    cause: String,
    /// The status with which the proxy refused the request, if it did.
    pub proxy_status: Option<u16>,
}

impl NoAnswer {
    pub(super) fn new(error: &reqwest::Error, connect_timeout: Duration) -> Self {
        Self { cause: explain(error, connect_timeout), proxy_status: None }
    }

    /// The proxy has answered in the receiver's place.
    pub(super) fn refused_by_proxy(status: StatusCode) -> Self {
        let advice = match status.as_u16() {
            401 | 407 => "check the user and password in --proxy",
            403 => "allow this host and port in the proxy, or list the host in --no-proxy",
            _ => "check that the proxy can reach the receiver, or list the host in --no-proxy",
        };
        Self { cause: format!("the proxy answered {status}: {advice}"), proxy_status: Some(status.as_u16()) }
    }

    /// Says that the connection which failed was the one to or through the proxy.
    pub(super) fn through_proxy(self) -> Self {
        Self { cause: format!("through the proxy: {}", self.cause), ..self }
    }
}

/// Whether the proxy has answered a request for a tunnel with anything but 200. hyper-util does not export the
/// error's type, so its text must do.
pub(super) fn is_refused_tunnel(error: &reqwest::Error) -> bool {
    let refusals = ["tunnel error: unsuccessful", "tunnel error: proxy authorization required"];
    causes(error).any(|cause| refusals.contains(&cause.to_string().as_str()))
}

fn explain(error: &reqwest::Error, connect_timeout: Duration) -> String {
    if error.is_connect() && error.is_timeout() {
        return format!("timeout: no connection within {}", timespan::format(connect_timeout));
    }
    if error.is_dns()
        && let Some(cause) = causes(error).last()
    {
        return format!("dns error: {cause}");
    }
    let text = describe_error(error);
    let advice = causes(error).find_map(tls_error).map(tls_advice::for_error);
    if let Some(advice) = advice.or_else(|| tls_advice::for_alert_in(&text)) {
        return format!("TLS handshake failed: {advice}");
    }
    // The errors of TCP and the proxy say where they come from. Those of TLS are plain I/O errors.
    if error.is_connect() && causes(error).next().is_some_and(|cause| cause.is::<io::Error>()) {
        return format!("TLS handshake failed: {} ({text})", tls_advice::CLOSED);
    }
    match causes(error).find_map(|cause| cause.downcast_ref::<hyper::Error>()) {
        Some(cause) if cause.is_parse() => format!(
            "the answer is not valid HTTP ({text}), so the message may have arrived: \
             check the URL's scheme and port, or fix the receiver's status line and headers"
        ),
        Some(cause) if cause.is_incomplete_message() => {
            "the connection closed before the blank line that ends an answer's headers, so the message may have arrived"
                .into()
        }
        _ => text,
    }
}

/// The TLS error inside any number of I/O errors, whose `source` passes over it.
fn tls_error<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a rustls::Error> {
    match error.downcast_ref::<io::Error>() {
        Some(wrapper) => tls_error(wrapper.get_ref()?),
        None => error.downcast_ref(),
    }
}
