//! Why no request can be made to a destination, and how an error is put into words.

use std::error::Error;

/// A fault in a destination's URL or credentials. Status shows it with its causes, as the last failure.
#[derive(Debug, thiserror::Error)]
pub(super) enum SetupError {
    #[error(transparent)]
    Url(#[from] url::ParseError),
    #[error(transparent)]
    HeaderName(#[from] http::header::InvalidHeaderName),
    #[error(transparent)]
    HeaderValue(#[from] http::header::InvalidHeaderValue),
    #[error(transparent)]
    Denied(#[from] Denied),
    #[error("cannot set up TLS")]
    Pem(#[from] rustls::pki_types::pem::Error),
    #[error(
        "the key in tls.clientCertificateRef cannot be used: give an RSA key of 2048 to 4096 bits, \
         or a P-256, P-384 or Ed25519 key"
    )]
    ClientKey(#[source] rustls::Error),
    #[error("the key in tls.clientCertificateRef is not that of its first certificate: put the hub's own one first")]
    ClientKeyMismatch,
    #[error("tls.caRef has a certificate that cannot be read: export it again, as PEM")]
    Authority(#[source] rustls::Error),
    #[error("cannot set up TLS")]
    Verifier(#[from] rustls::client::VerifierBuilderError),
    #[error("cannot set up TLS")]
    Tls(#[from] rustls::Error),
    #[error("cannot set up TLS: no TLS provider is installed")]
    NoTlsProvider,
    #[error("cannot use the proxy's URL")]
    Proxy(#[from] http::uri::InvalidUri),
    #[error("cannot set up the HTTP client")]
    Client(#[from] reqwest::Error),
}

/// Why a client can make no request.
#[derive(Debug, thiserror::Error)]
pub(super) enum Unusable {
    #[error(transparent)]
    Destination(#[from] SetupError),
    #[error("{0}")]
    TokenEndpoint(&'static str, #[source] SetupError),
    #[error("the published config lacks the value of spec.{0}")]
    NotPublished(&'static str),
}

/// An egress rule forbids an address. The text names both.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Denied(pub String);

/// An error and its causes, on one line.
pub(super) fn describe_error(error: &(dyn Error + 'static)) -> String {
    let texts: Vec<_> = causes(error).map(ToString::to_string).collect();
    if texts.is_empty() { "the request could not be sent".into() } else { texts.join(": ") }
}

/// An error and its causes, without the client's own wrappers. Those say nothing of the cause, and reqwest's holds the
/// URL with its query.
pub(super) fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
        .filter(|error| !error.is::<reqwest::Error>() && !error.is::<hyper_util::client::legacy::Error>())
}
