//! Validates the kinds of value that many fields have: time spans, sizes, counts and references to Secrets.
//!
//! Where a function takes a `default`, that is the result for a field that was left out.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::invalid::{compile_each, require};
use crate::resource::{SecretRef, Size, Span};
use crate::{Invalid, size, timespan};

pub(super) const ANY_SPAN: RangeInclusive<Duration> = Duration::ZERO..=timespan::MAX;
pub(super) const ANY_COUNT: RangeInclusive<u32> = 0..=i32::MAX as u32;
pub(super) const QUEUE_SIZE: RangeInclusive<u64> = size::KI..=u64::MAX;

pub(super) const MAX_SECRET_REFS: usize = 8;

pub(super) fn span(
    field: &str,
    given: &Option<Span>,
    default: Duration,
    range: RangeInclusive<Duration>,
) -> Result<Duration, Invalid> {
    given.as_ref().map_or(Ok(default), |span| parse_span(field, &span.text(), range))
}

pub(super) fn parse_span(field: &str, text: &str, range: RangeInclusive<Duration>) -> Result<Duration, Invalid> {
    let span = timespan::parse(text).map_err(|cause| Invalid::new(field, cause))?;
    require(span >= *range.start(), field, format_args!("must be at least {}", timespan::format(*range.start())))?;
    require(span <= *range.end(), field, format_args!("must be at most {}", timespan::format(*range.end())))?;
    Ok(span)
}

/// A size that has no default.
pub(super) fn optional_bytes(
    field: &str,
    given: &Option<Size>,
    range: RangeInclusive<u64>,
) -> Result<Option<u64>, Invalid> {
    given.is_some().then(|| bytes(field, given, 0, range)).transpose()
}

pub(super) fn bytes(
    field: &str,
    given: &Option<Size>,
    default: u64,
    range: RangeInclusive<u64>,
) -> Result<u64, Invalid> {
    let Some(given) = given else { return Ok(default) };
    let bytes = size::parse(&given.text()).map_err(|cause| Invalid::new(field, cause))?;
    require(bytes >= *range.start(), field, format_args!("must be at least {}", size::format(*range.start())))?;
    require(bytes <= *range.end(), field, format_args!("must be at most {}", size::format(*range.end())))?;
    Ok(bytes)
}

pub(super) fn count(field: &str, given: Option<i32>, default: u32, range: RangeInclusive<u32>) -> Result<u32, Invalid> {
    let Some(given) = given else { return Ok(default) };
    match u32::try_from(given) {
        Ok(count) if range.contains(&count) => Ok(count),
        _ => Err(Invalid::new(field, format!("is {given}, and must be from {} to {}", range.start(), range.end()))),
    }
}

pub(super) fn secret_ref(reference: &SecretRef) -> Result<SecretRef, Invalid> {
    require((1..=253).contains(&reference.name.len()), "name", "must have 1 to 253 characters")?;
    require((1..=253).contains(&reference.key.len()), "key", "must have 1 to 253 characters")?;
    Ok(reference.clone())
}

pub(super) fn secret_refs(references: &[SecretRef]) -> Result<Vec<SecretRef>, Invalid> {
    require(!references.is_empty(), "secretRefs", "must not be empty")?;
    compile_each("secretRefs", references, MAX_SECRET_REFS, secret_ref)
}

/// Checks the name of the hub or of a sender. Both are sent in headers.
pub(super) fn check_name(field: &str, name: &str) -> Result<(), Invalid> {
    let fits = name.len() <= 63
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    require(fits, field, "must be up to 63 ASCII letters, digits, `-`, `.` and `_`, and start with a letter or digit")
}
