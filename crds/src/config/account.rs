//! A ServiceAccount whose tokens a destination uses.

use crate::Invalid;
use crate::invalid::require;
use crate::resource::ServiceAccountAuth;

/// The audience of the tokens that AWS exchanges for keys.
const STS_AUDIENCE: &str = "sts.amazonaws.com";
/// A token for this audience signs in to the hub.
pub const ADMIN_AUDIENCE: &str = "waystation";
const MAX_AUDIENCE_BYTES: usize = 256;

/// An account in the destination's own namespace, and the audience of its tokens.
#[derive(Clone, Debug, PartialEq)]
pub struct Account {
    /// The ServiceAccount's name.
    pub name: String,
    /// The tokens' audience.
    pub audience: String,
}

impl Account {
    /// An account whose tokens go to a URL that the spec names.
    pub(super) fn compile(spec: &ServiceAccountAuth) -> Result<Self, Invalid> {
        let cause = "is only for STS: use auth.aws with a roleArn";
        require(!spec.audience.starts_with(STS_AUDIENCE), "audience", cause)?;
        require(spec.audience != ADMIN_AUDIENCE, "audience", "is that of the hub's admin API")?;
        Ok(Self { name: account_name("name", &spec.name)?, audience: audience("audience", &spec.audience)? })
    }

    /// An account whose tokens go to STS.
    pub(super) fn for_aws(name: &str) -> Result<Self, Invalid> {
        Ok(Self { name: account_name("name", name)?, audience: STS_AUDIENCE.into() })
    }

    /// Fails unless its audience is among those that the settings list.
    pub fn check_audience(&self, listed: &[String]) -> Result<(), Invalid> {
        let cause =
            format_args!("egress.audiences in the hub's settings does not list the audience {:?}", self.audience);
        require(listed.contains(&self.audience), "spec.auth", cause)
    }
}

/// The name becomes a part of a path in the API server.
pub(super) fn account_name(field: &str, name: &str) -> Result<String, Invalid> {
    let is_label =
        |label: &str| !label.is_empty() && label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    let is_valid = name.len() <= 253 && name.split('.').all(is_label);
    require(is_valid, field, "must be a ServiceAccount's name: lower-case letters, digits, `-` and `.`")?;
    Ok(name.into())
}

pub(super) fn audience(field: &str, text: &str) -> Result<String, Invalid> {
    let is_valid = (1..=MAX_AUDIENCE_BYTES).contains(&text.len()) && !text.contains(char::is_control);
    require(is_valid, field, format_args!("must be one line of 1 to {MAX_AUDIENCE_BYTES} bytes"))?;
    Ok(text.into())
}
