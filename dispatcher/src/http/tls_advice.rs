//! TLS failures in plain words, each with its fix. Status keeps 256 bytes of a cause, so the texts are short.

use rustls::pki_types::UnixTime;
use rustls::{AlertDescription, CertificateError, Error};
use waystation_message::Timestamp;

/// The advice for a connection that ends during the handshake.
pub(super) const CLOSED: &str = "the receiver closed the connection. Check that this port serves TLS 1.2 or 1.3";

const NOTHING_IN_COMMON: &str = "no cipher or key type in common. The receiver needs TLS 1.3, or 1.2 with ECDHE and \
    GCM (not only CBC), and an RSA, P-256, P-384 or Ed25519 key (not P-521). Or it wants tls.clientCertificateRef";
const OLD_VERSION: &str = "the receiver has only TLS 1.1 or older. Enable TLS 1.2 or 1.3 on it";
const WEAK_SIGNATURE: &str = "the receiver's certificate has a key or signature that is not supported. Reissue it \
    with SHA-256 and an RSA key of 2048 bits or more, or a P-256, P-384 or Ed25519 key";
const CLIENT_REFUSED: &str = "the receiver does not accept the client certificate. Give tls.clientCertificateRef one \
    from an authority that the receiver trusts, with its intermediates";

/// What a receiver means by each alert.
const ALERTS: [(AlertDescription, &str); 12] = [
    (AlertDescription::HandshakeFailure, NOTHING_IN_COMMON),
    (AlertDescription::InsufficientSecurity, NOTHING_IN_COMMON),
    (AlertDescription::ProtocolVersion, OLD_VERSION),
    (AlertDescription::CertificateRequired, "the receiver wants a client certificate. Set tls.clientCertificateRef"),
    (AlertDescription::UnknownCA, CLIENT_REFUSED),
    (AlertDescription::BadCertificate, CLIENT_REFUSED),
    (AlertDescription::CertificateUnknown, CLIENT_REFUSED),
    (AlertDescription::UnsupportedCertificate, CLIENT_REFUSED),
    (AlertDescription::CertificateRevoked, CLIENT_REFUSED),
    (AlertDescription::AccessDenied, CLIENT_REFUSED),
    (AlertDescription::CertificateExpired, "the client certificate has expired. Renew tls.clientCertificateRef"),
    (AlertDescription::UnrecognisedName, "the receiver serves no site of this name. Check the host in the URL"),
];

/// The advice for an error of a handshake.
pub(super) fn for_error(error: &Error) -> String {
    match error {
        Error::InvalidCertificate(fault) => for_certificate(fault),
        Error::InvalidMessage(_) => "the receiver does not speak TLS on this port. Use http://, or its TLS port".into(),
        Error::PeerIncompatible(rustls::PeerIncompatible::ServerDoesNotSupportTls12Or13) => OLD_VERSION.into(),
        Error::PeerIncompatible(_) => NOTHING_IN_COMMON.into(),
        _ => {
            let text = error.to_string();
            for_alert_in(&text).unwrap_or_else(|| format!("{text}. The receiver's own log may say why"))
        }
    }
}

/// The advice for an alert that an error's text names. Under TLS 1.3 a receiver refuses a client certificate after
/// the handshake, and the HTTP/2 library then keeps only the error's text.
pub(super) fn for_alert_in(text: &str) -> Option<String> {
    let named = ALERTS.iter().find(|(alert, _)| text.ends_with(&Error::AlertReceived(*alert).to_string()));
    named.map(|(_, advice)| (*advice).into())
}

fn for_certificate(fault: &CertificateError) -> String {
    match fault {
        CertificateError::UnknownIssuer => "the issuer of the receiver's certificate is not trusted. Put its \
            authority, or the certificate itself, in tls.caRef, and have the receiver send its intermediates"
            .into(),
        CertificateError::ExpiredContext { not_after, .. } => {
            format!("the receiver's certificate expired at {}. Renew it", time(*not_after))
        }
        CertificateError::NotValidYetContext { not_before, .. } => {
            format!("the receiver's certificate is not valid before {}. Check the clocks", time(*not_before))
        }
        CertificateError::NotValidForNameContext { expected, presented } if presented.is_empty() => format!(
            "the receiver's certificate has no subjectAltName, and a common name is not enough. Reissue it for {}, \
             or put the certificate itself in tls.caRef",
            expected.to_str()
        ),
        CertificateError::NotValidForNameContext { expected, presented } => format!(
            "the receiver's certificate is not for the name {}. Reissue it, or use one of its names in the URL: {}",
            expected.to_str(),
            presented.iter().map(|name| bare_name(name)).collect::<Vec<_>>().join(", ")
        ),
        CertificateError::BadSignature => "a signature in the receiver's certificates does not verify. Check that \
            tls.caRef has the current issuer, and that RSA keys have 2048 bits or more"
            .into(),
        CertificateError::UnsupportedSignatureAlgorithmContext { .. }
        | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => WEAK_SIGNATURE.into(),
        CertificateError::InvalidPurposeContext { .. } => {
            "the receiver's certificate is not meant for a server. Reissue it with the key usage serverAuth".into()
        }
        CertificateError::Other(other) => match other.0.downcast_ref() {
            Some(webpki::Error::CaUsedAsEndEntity) => "the receiver's certificate is self-signed, or is an \
                authority's. Put that very certificate in tls.caRef"
                .into(),
            Some(webpki::Error::UnsupportedCertVersion) => "the receiver's certificate is X.509 version 1. Reissue \
                it with a subjectAltName, which makes it version 3"
                .into(),
            _ => format!("the receiver's certificate breaks a rule of X.509 ({}). Reissue it", other.0),
        },
        _ => format!("the receiver's certificate cannot be used ({fault}). Reissue it"),
    }
}

fn time(time: UnixTime) -> Timestamp {
    Timestamp(time.as_secs().saturating_mul(1_000_000))
}

/// The name inside `DnsName("a.example")` or `IpAddress(10.0.0.1)`.
fn bare_name(presented: &str) -> &str {
    presented.split_once('(').map_or(presented, |(_kind, rest)| rest.trim_end_matches(')').trim_matches('"'))
}

#[cfg(test)]
mod tests {
    use waystation_message::AttemptLog;

    use super::*;

    #[test]
    fn the_advice_for_each_alert_is_found_by_its_text_and_fits_in_status() {
        for (alert, advice) in ALERTS {
            let text = format!("connection error: {}", Error::AlertReceived(alert));
            assert_eq!(for_alert_in(&text).as_deref(), Some(advice));
            assert!(
                format!("through the proxy: TLS handshake failed: {advice}").len() <= AttemptLog::EXCERPT,
                "{advice}"
            );
        }
    }
}
