//! The checks that the fields of several schemes share.

use http::HeaderName;

use crate::Invalid;
use crate::config::headers::{header_name, is_hop_by_hop};
use crate::invalid::require;

const MAX_TEXT_BYTES: usize = 256;

pub(super) fn proof_header(field: &str, name: &str) -> Result<HeaderName, Invalid> {
    let name = header_name(field, &short_text(field, name)?)?;
    require(!is_hop_by_hop(&name), field, "is a header that proxies do not pass on")?;
    Ok(name)
}

pub(super) fn short_text(field: &str, text: &str) -> Result<String, Invalid> {
    require(text.len() <= MAX_TEXT_BYTES, field, format_args!("may have {MAX_TEXT_BYTES} bytes"))?;
    Ok(text.into())
}
