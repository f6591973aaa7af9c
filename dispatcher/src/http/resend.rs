//! Which failures of HTTP/2 say that the receiver has not processed the request (RFC 9113, section 8.7).

use std::error::Error;

use h2::Reason;

use super::error::causes;

/// How a request that the receiver has not processed can be sent again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Resend {
    AsBefore,
    /// The receiver takes this request only in HTTP/1.1.
    InHttp1,
}

impl Resend {
    /// Returns nothing if the request may have been processed.
    pub(super) fn after(error: &reqwest::Error) -> Option<Self> {
        let Some(cause) = causes(error).find_map(|cause| cause.downcast_ref::<h2::Error>()) else {
            return was_never_started(error).then_some(Self::AsBefore);
        };
        match cause.reason() {
            _ if !cause.is_remote() => None,
            Some(Reason::HTTP_1_1_REQUIRED) => Some(Self::InHttp1),
            Some(Reason::REFUSED_STREAM) => Some(Self::AsBefore),
            // h2 gives a GOAWAY only to the streams beyond the last one that the receiver may have processed.
            _ => cause.is_go_away().then_some(Self::AsBefore),
        }
    }
}

/// Whether the request was still waiting for a stream when its HTTP/2 connection closed.
fn was_never_started(error: &reqwest::Error) -> bool {
    let client_error = error.source().and_then(|source| source.downcast_ref::<hyper_util::client::legacy::Error>());
    let connection = client_error.and_then(|error| error.connect_info());
    let is_cancelled = causes(error).filter_map(|cause| cause.downcast_ref()).any(hyper::Error::is_canceled);
    is_cancelled && connection.is_some_and(|connection| connection.is_negotiated_h2())
}
