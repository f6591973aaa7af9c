//! The schemes that sign the body, and put the signature in a header. Each provider's is one value of a type here.

use std::time::Duration;

use http::HeaderName;

use super::fields::{proof_header, short_text};
use super::key::KeyForm;
use crate::Invalid;
use crate::invalid::require;
use crate::resource::{HmacAlgorithm, HmacEncoding, HmacSpec, KeyEncoding};

/// Stands for the timestamp in the text that a [`Signature`] signs.
pub const TIMESTAMP: &str = "{timestamp}";
const BODY: &str = "{body}";

/// How a signature is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    /// With a shared secret and this hash function.
    Hmac(HmacAlgorithm),
    /// With a private key.
    Ed25519,
    /// With a private key and SHA-256. The signature is in DER.
    EcdsaP256,
}

/// What a sender signs, and where it puts the signature.
#[derive(Clone, Debug, PartialEq)]
pub struct Signature {
    /// The names under which the header with the signatures may come.
    pub headers: Vec<HeaderName>,
    /// The text before the signature in that header.
    pub prefix: String,
    /// How a signature is made.
    pub algorithm: Algorithm,
    /// How the keys are written.
    pub key_form: KeyForm,
    /// How the signature is written.
    pub encoding: HmacEncoding,
    /// The text that is signed before the body. It may contain [`TIMESTAMP`].
    pub before_body: String,
    /// The text that is signed after the body. It may contain [`TIMESTAMP`].
    pub after_body: String,
    /// The header that has the timestamp, if one is signed.
    pub timestamp_header: Option<HeaderName>,
    /// How far that may be from now.
    pub tolerance: Duration,
}

/// A header that lists a time and signatures. Each is an HMAC-SHA256 of the time and the body, in hexadecimal.
#[derive(Debug, PartialEq)]
pub struct SignatureList {
    /// The header's name.
    pub header: &'static str,
    /// What stands between its items.
    pub separator: char,
    /// What stands before the time.
    pub time_prefix: &'static str,
    /// What stands before each signature.
    pub signature_prefix: &'static str,
    /// What is signed between the time and the body.
    pub joint: char,
}

impl SignatureList {
    pub(super) const STRIPE: Self =
        Self { header: "stripe-signature", separator: ',', time_prefix: "t=", signature_prefix: "v1=", joint: '.' };
    pub(super) const PADDLE: Self =
        Self { header: "paddle-signature", separator: ';', time_prefix: "ts=", signature_prefix: "h1=", joint: ':' };
}

impl Signature {
    /// How far a signed time may be from now, so that an old request cannot be sent again.
    pub const TOLERANCE: Duration = Duration::from_mins(5);
    /// The same, for a provider that retries for up to a day, and does not say that it signs each try anew.
    pub const TOLERANCE_OF_RETRIES: Duration = Duration::from_hours(25);

    /// SHA-256 over the body alone, in hexadecimal.
    fn of_body(header: &'static str, prefix: &str) -> Self {
        Self {
            headers: vec![HeaderName::from_static(header)],
            prefix: prefix.into(),
            algorithm: Algorithm::Hmac(HmacAlgorithm::Sha256),
            key_form: KeyForm::Text,
            encoding: HmacEncoding::Hex,
            before_body: String::new(),
            after_body: String::new(),
            timestamp_header: None,
            tolerance: Self::TOLERANCE,
        }
    }

    pub(super) fn github() -> Self {
        Self::of_body("x-hub-signature-256", "sha256=")
    }

    pub(super) fn shopify() -> Self {
        let headers = ["x-shopify-hmac-sha256", "shopify-hmac-sha256"].map(HeaderName::from_static).into();
        Self { headers, encoding: HmacEncoding::Base64, ..Self::of_body("shopify-hmac-sha256", "") }
    }

    pub(super) fn discord() -> Self {
        Self {
            algorithm: Algorithm::Ed25519,
            key_form: KeyForm::Ed25519Hex,
            before_body: TIMESTAMP.into(),
            timestamp_header: Some(HeaderName::from_static("x-signature-timestamp")),
            ..Self::of_body("x-signature-ed25519", "")
        }
    }

    pub(super) fn sendgrid() -> Self {
        Self {
            algorithm: Algorithm::EcdsaP256,
            key_form: KeyForm::P256Base64,
            encoding: HmacEncoding::Base64,
            before_body: TIMESTAMP.into(),
            timestamp_header: Some(HeaderName::from_static("x-twilio-email-event-webhook-timestamp")),
            tolerance: Self::TOLERANCE_OF_RETRIES,
            ..Self::of_body("x-twilio-email-event-webhook-signature", "")
        }
    }

    /// The `v0` signature of Slack and Zoom.
    pub(super) fn version_zero(header: &'static str, timestamp_header: &'static str) -> Self {
        Self {
            before_body: format!("v0:{TIMESTAMP}:"),
            timestamp_header: Some(HeaderName::from_static(timestamp_header)),
            ..Self::of_body(header, "v0=")
        }
    }

    pub(super) fn compile(spec: &HmacSpec) -> Result<Self, Invalid> {
        let header = proof_header("header", &spec.header)?;
        let signed = short_text("signed", spec.signed.as_deref().unwrap_or(BODY))?;
        let Some((before_body, after_body)) = signed.split_once(BODY) else {
            return Err(Invalid::new("signed", "must contain {body}, or anyone could change the body"));
        };
        for text in [before_body, after_body] {
            let has_other_names = text.replace(TIMESTAMP, "").contains(['{', '}']);
            require(!has_other_names, "signed", "may have braces only in {timestamp} and in one {body}")?;
        }
        let timestamp_header = spec.timestamp_header.as_ref().map(|name| proof_header("timestampHeader", name));
        let timestamp_header = timestamp_header.transpose()?;
        if signed.contains(TIMESTAMP) {
            require(timestamp_header.is_some(), "timestampHeader", "is needed, since `signed` has {timestamp}")?;
        } else {
            let is_unsigned = "must contain {timestamp}, or anyone could change the timestamp";
            require(timestamp_header.is_none(), "signed", is_unsigned)?;
        }
        require(timestamp_header.as_ref() != Some(&header), "timestampHeader", "must differ from `header`")?;
        Ok(Self {
            headers: vec![header],
            prefix: short_text("prefix", spec.prefix.as_deref().unwrap_or_default())?,
            algorithm: Algorithm::Hmac(spec.algorithm.unwrap_or(HmacAlgorithm::Sha256)),
            key_form: if spec.key_encoding == Some(KeyEncoding::Base64) { KeyForm::Base64 } else { KeyForm::Text },
            encoding: spec.encoding.unwrap_or(HmacEncoding::Hex),
            before_body: before_body.into(),
            after_body: after_body.into(),
            timestamp_header,
            tolerance: Self::TOLERANCE,
        })
    }
}
