//! AWS Signature Version 4, over the body as it is sent.

use std::time::SystemTime;

use aws_sigv4::http_request::{
    PayloadChecksumKind, PercentEncodingMode, SignableBody, SignableRequest, SigningSettings, UriPathNormalizationMode,
    sign,
};
use aws_sigv4::sign::v4::SigningParams;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, HOST};
use http::{HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use ring::digest::{SHA256, digest};
use waystation_cluster::AwsKeys;
use waystation_crds::config::Aws;

use super::auth::sensitive;
use super::request::Content;

/// The headers that signing sets.
const OWN_HEADERS: [&str; 3] = ["x-amz-content-sha256", "x-amz-date", "x-amz-security-token"];
/// What S3 escapes in a key before it checks a signature.
const ESCAPED_IN_KEY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Signs for one service with one set of keys.
pub(super) struct Signer {
    keys: aws_credential_types::Credentials,
    region: String,
    service: String,
}

impl Signer {
    pub(super) fn new(aws: &Aws, keys: &AwsKeys) -> Self {
        let AwsKeys { id, secret, session_token } = keys.clone();
        let keys = aws_credential_types::Credentials::new(id, secret, session_token, None, "waystation");
        Self { keys, region: aws.region.clone(), service: aws.service.clone() }
    }

    pub(super) fn sign(&self, request: &mut Content, now: SystemTime) -> Result<(), String> {
        self.try_sign(request, now).map_err(|error| format!("the request cannot be signed for AWS: {error}"))
    }

    fn try_sign(&self, request: &mut Content, now: SystemTime) -> Result<(), Box<dyn std::error::Error>> {
        let mut settings = SigningSettings::default();
        settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
        if self.service == "s3" || self.service.starts_with("s3-") {
            settings.percent_encoding_mode = PercentEncodingMode::Single;
            settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
            request.url.set_path(&escaped_for_s3(request.url.path()));
        }
        // A `+` is signed as a space, so it is sent as one.
        if let Some(query) = request.url.query().map(|query| query.replace('+', "%20")) {
            request.url.set_query(Some(&query));
        }
        for name in OWN_HEADERS {
            request.headers.remove(name);
        }
        let identity = self.keys.clone().into();
        let parameters = SigningParams::builder().identity(&identity).region(&self.region).name(&self.service);
        let parameters = parameters.time(now).settings(settings).build()?.into();
        let headers = request.headers.iter().filter(|(name, _)| is_signed(name)).filter_map(as_text);
        let body = SignableBody::Precomputed(hex::encode(digest(&SHA256, &request.body)));
        let url = &request.url[..url::Position::AfterQuery];
        let signable = SignableRequest::new(request.method.as_str(), url, headers, body)?;
        let (instructions, _signature) = sign(signable, &parameters)?.into_parts();
        for (name, value) in instructions.headers() {
            request.headers.insert(name.parse::<HeaderName>()?, sensitive(value)?);
        }
        Ok(())
    }
}

/// These are the headers that AWS acts on. A proxy may change the others.
fn is_signed(name: &HeaderName) -> bool {
    [HOST, CONTENT_TYPE, CONTENT_ENCODING].contains(name) || name.as_str().starts_with("x-amz-")
}

fn as_text<'a>((name, value): (&'a HeaderName, &'a HeaderValue)) -> Option<(&'a str, &'a str)> {
    Some((name.as_str(), str::from_utf8(value.as_bytes()).ok()?))
}

/// S3 checks the signature against its own spelling of the path, so that is the one to send.
fn escaped_for_s3(path: &str) -> String {
    let escape = |segment| percent_encode(&Vec::from_iter(percent_decode_str(segment)), ESCAPED_IN_KEY).to_string();
    Vec::from_iter(path.split('/').map(escape)).join("/")
}
