//! A sender's own path.

use waystation_routing::path::has_dot_segment;

use crate::Invalid;
use crate::invalid::require;
use crate::resource::{SenderScheme, SenderSpec};

/// A `GET` of this path is a load balancer's health check.
pub const HEALTH_PATH: &str = "/healthz";

const MAX_PATH_BYTES: usize = 256;

/// Validates a sender's path, and drops the `/` at its end.
pub(super) fn compile(spec: &SenderSpec) -> Result<Option<String>, Invalid> {
    let Some(given) = &spec.path else {
        let opens_the_hub = "is needed by the scheme None, or anyone could post anywhere";
        require(spec.scheme != SenderScheme::None, "path", opens_the_hub)?;
        require(spec.scheme != SenderScheme::Meta, "path", "is needed by the scheme Meta, for its challenge")?;
        let is_in_body = matches!(spec.scheme, SenderScheme::Mailgun | SenderScheme::MicrosoftGraph);
        require(!is_in_body, "path", "is needed by this scheme, since only the body shows who has sent it")?;
        return Ok(None);
    };
    require(given.starts_with('/'), "path", "must start with /")?;
    require(given.len() <= MAX_PATH_BYTES, "path", format_args!("may have {MAX_PATH_BYTES} characters"))?;
    let is_plain = given.chars().all(|c| c.is_ascii_alphanumeric() || "/-._~".contains(c));
    let plain = "may have only ASCII letters, digits, `/`, `-`, `.`, `_` and `~`: the paths below it are included";
    require(is_plain, "path", plain)?;
    require(!given.contains("//") && !has_dot_segment(given), "path", "has an empty, `.` or `..` segment")?;
    let path = given.trim_end_matches('/');
    let hides_challenge = spec.scheme == SenderScheme::Meta && path == HEALTH_PATH;
    require(!hides_challenge, "path", "is the health check's, so Meta's challenge could not be answered")?;
    Ok(Some(path.into()))
}
