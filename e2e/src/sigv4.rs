//! Judging a signature for AWS with botocore.

use std::collections::BTreeMap;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::command::output_with_input;
use crate::receiver::Received;
use crate::tools::repository;

/// Asserts that a request is signed with this key id and secret, for a service in `eu-north-1`.
pub async fn assert_signed_for_aws(request: &Received, (id, secret): (&str, &str), service: &str) {
    let header = |name| request.header(name).unwrap_or_else(|| panic!("the request has no {name}"));
    let authorization = header("authorization").strip_prefix("AWS4-HMAC-SHA256 ").expect("a signature for AWS");
    let parts = BTreeMap::from_iter(authorization.split(", ").filter_map(|part| part.split_once('=')));
    let day = &header("x-amz-date")[..8];
    assert_eq!(parts["Credential"], format!("{id}/{day}/eu-north-1/{service}/aws4_request"));
    let headers = BTreeMap::from_iter(parts["SignedHeaders"].split(';').map(|name| (name, header(name))));
    let mut for_aws = request.headers.keys().map(http::HeaderName::as_str).filter(|name| name.starts_with("x-amz-"));
    assert!(for_aws.all(|name| headers.contains_key(name)), "{headers:?}");
    let case = json!({
        "method": request.method, "url": format!("http://{}{}", headers["host"], request.target), "headers": headers,
        "body": BASE64_STANDARD.encode(&request.body), "region": "eu-north-1", "service": service, "secret": secret,
    });
    let mut command = Command::new(repository().join(".tools/python/bin/python"));
    command.env_clear().env("AWS_EC2_METADATA_DISABLED", "true").arg(repository().join("e2e/clients/check_sigv4.py"));
    let judged = output_with_input(command, json!([case]).to_string().as_bytes()).await.success().json();
    assert_eq!(judged, json!([parts["Signature"]]), "{case}");
}
