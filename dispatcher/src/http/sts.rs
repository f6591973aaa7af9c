//! Exchanging a ServiceAccount's token for temporary keys, with STS's `AssumeRoleWithWebIdentity`.

use std::time::Duration;

use http::HeaderMap;
use waystation_cluster::AwsKeys;

use super::endpoint::{Endpoint, Failure};

/// Every role allows a session of this length.
pub(super) const SESSION: Duration = Duration::from_hours(1);

pub(super) async fn assume_role(endpoint: &Endpoint, arn: &str, token: &str) -> Result<AwsKeys, Failure> {
    let form = form_urlencoded::Serializer::new(String::new())
        .append_pair("Action", "AssumeRoleWithWebIdentity")
        .append_pair("Version", "2011-06-15")
        .append_pair("RoleArn", arn)
        .append_pair("RoleSessionName", "waystation")
        .append_pair("DurationSeconds", &SESSION.as_secs().to_string())
        .append_pair("WebIdentityToken", token)
        .finish();
    let answer = endpoint.post(HeaderMap::new(), form).await?;
    keys_in(&answer).ok_or_else(|| "the answer from STS has no keys".to_owned().into())
}

fn keys_in(answer: &str) -> Option<AwsKeys> {
    let answer = roxmltree::Document::parse(answer).ok()?;
    let text = |name| Some(answer.descendants().find(|node| node.has_tag_name(name))?.text()?.trim().to_owned());
    Some(AwsKeys {
        id: text("AccessKeyId")?,
        secret: text("SecretAccessKey")?,
        session_token: Some(text("SessionToken")?),
    })
}
