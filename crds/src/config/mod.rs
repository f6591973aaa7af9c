//! Validated config. One fallible step makes each of these from a resource, and nothing after it can be invalid.

mod destination;
mod egress;
mod policy;
mod settings;

pub(crate) use destination::http_url;
pub use destination::{Auth, DestinationConfig, Ordering, is_hop_by_hop};
pub use egress::Egress;
pub use policy::{Retries, Storage, Tuning};
pub use settings::{Settings, signing_key};

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::invalid::require;
use crate::resource::{SecretRef, Size, Span};
use crate::{Invalid, size, timespan};

fn span_in(field: &str, text: &str, range: RangeInclusive<Duration>) -> Result<Duration, Invalid> {
    let span = timespan::parse(text).map_err(|cause| Invalid::new(field, cause))?;
    require(span >= *range.start(), field, format_args!("must be at least {}", timespan::format(*range.start())))?;
    require(span <= *range.end(), field, format_args!("must be at most {}", timespan::format(*range.end())))?;
    Ok(span)
}

fn span(
    field: &str,
    given: &Option<Span>,
    default: Duration,
    range: RangeInclusive<Duration>,
) -> Result<Duration, Invalid> {
    given.as_ref().map_or(Ok(default), |span| span_in(field, &span.text(), range))
}

const ANY_SPAN: RangeInclusive<Duration> = Duration::ZERO..=timespan::MAX;

fn bytes(field: &str, given: &Option<Size>, default: u64, range: RangeInclusive<u64>) -> Result<u64, Invalid> {
    let Some(given) = given else { return Ok(default) };
    let bytes = size::parse(&given.text()).map_err(|cause| Invalid::new(field, cause))?;
    require(bytes >= *range.start(), field, format_args!("must be at least {}", size::format(*range.start())))?;
    require(bytes <= *range.end(), field, format_args!("must be at most {}", size::format(*range.end())))?;
    Ok(bytes)
}

const QUEUE_SIZE: RangeInclusive<u64> = size::KI..=u64::MAX;

fn count(field: &str, given: Option<i32>, default: u32, range: RangeInclusive<u32>) -> Result<u32, Invalid> {
    let Some(given) = given else { return Ok(default) };
    let outside = || Invalid::new(field, format!("is {given}, and must be from {} to {}", range.start(), range.end()));
    u32::try_from(given).ok().filter(|n| range.contains(n)).ok_or_else(outside)
}

const ANY_COUNT: RangeInclusive<u32> = 0..=i32::MAX as u32;

fn secret_ref(reference: &SecretRef) -> Result<SecretRef, Invalid> {
    require((1..=253).contains(&reference.name.len()), "name", "must have 1 to 253 characters")?;
    require((1..=253).contains(&reference.key.len()), "key", "must have 1 to 253 characters")?;
    Ok(reference.clone())
}

fn secret_refs(references: &[SecretRef]) -> Result<Vec<SecretRef>, Invalid> {
    require(!references.is_empty(), "secretRefs", "must not be empty")?;
    crate::invalid::each("secretRefs", references, 8, secret_ref)
}
