//! Helpers for the `cel` crate's values: reading them, sizing them, and copying them within the budget.

use cel::common::types::{
    CelBool, CelBytes, CelDouble, CelInt, CelList, CelMap, CelOptional, CelString, CelUInt, Kind,
};
use cel::common::value::{CowVal, Val};

use super::long_number::{LongNumber, rounded};
use crate::budget::Meter;
use crate::failure::Stop;

/// A value of any type that borrows nothing.
pub(crate) type AnyValue = dyn Val + 'static;

/// A value that is borrowed from the message or the expression, or else newly computed.
pub(super) type Value<'a> = CowVal<'a, 'static>;

/// About what a value takes in memory, without its text or its elements.
pub(super) const VALUE_BYTES: usize = 64;

/// What kind of result an expression has, as far as a template cares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shape {
    /// An optional that holds nothing.
    Absent,
    Null,
    /// A list or a map.
    Collection,
    /// Any other single value.
    Scalar,
}

impl Shape {
    pub(crate) fn of(value: &AnyValue) -> Self {
        let Some(value) = present(value) else { return Self::Absent };
        match kind(value) {
            Kind::NullType => Self::Null,
            Kind::List | Kind::Map => Self::Collection,
            _ => Self::Scalar,
        }
    }
}

/// What an optional holds. Any other value is returned as it is.
pub(super) fn present(mut value: &AnyValue) -> Option<&AnyValue> {
    while let Some(optional) = value.downcast_ref::<CelOptional>() {
        value = optional.option()?;
    }
    Some(value)
}

pub(super) fn boolean(truth: bool) -> Value<'static> {
    CowVal::Borrowed(if truth { &CelBool::TRUE } else { &CelBool::FALSE })
}

pub(super) fn kind(value: &AnyValue) -> Kind {
    value.get_type().kind()
}

pub(super) fn is_null(value: &AnyValue) -> bool {
    kind(value) == Kind::NullType
}

pub(super) fn as_bool(value: &AnyValue) -> Option<bool> {
    value.downcast_ref::<CelBool>().map(|truth| *truth.inner())
}

pub(super) fn as_int(value: &AnyValue) -> Option<i64> {
    value.downcast_ref::<CelInt>().map(|number| *number.inner())
}

pub(super) fn as_text(value: &AnyValue) -> Option<&str> {
    value.downcast_ref::<CelString>().map(CelString::inner)
}

pub(super) fn as_list(value: &AnyValue) -> Option<&[Box<AnyValue>]> {
    value.downcast_ref::<CelList>().map(CelList::inner)
}

/// A number of any of the three types, as a double.
pub(super) fn as_double(value: &AnyValue) -> Option<f64> {
    match kind(value) {
        Kind::Int => as_int(value).map(|number| number as f64),
        Kind::UInt => value.downcast_ref::<CelUInt>().map(|number| *number.inner() as f64),
        Kind::Double => rounded(value).downcast_ref::<CelDouble>().map(|number| *number.inner()),
        _ => None,
    }
}

/// Whether a value holds other values.
pub(super) fn is_container(value: &AnyValue) -> bool {
    matches!(kind(value), Kind::List | Kind::Map | Kind::Opaque)
}

/// About how many bytes a value takes, with all that it holds.
pub(super) fn size(value: &AnyValue) -> usize {
    let content = match kind(value) {
        Kind::String => as_text(value).map(str::len),
        Kind::Bytes => value.downcast_ref::<CelBytes>().map(|bytes| bytes.inner().len()),
        Kind::Double => LongNumber::of(value).map(|number| number.written().len()),
        Kind::List => as_list(value).map(|elements| elements.iter().map(|element| size(&**element)).sum()),
        Kind::Map => value.downcast_ref::<CelMap>().map(|map| {
            // Even the smallest hash table has room for several entries.
            let table = 2 * VALUE_BYTES;
            table + map.inner().iter().map(|(key, value)| size(key.inner()) + size(&**value)).sum::<usize>()
        }),
        Kind::Opaque => value.downcast_ref::<CelOptional>().and_then(CelOptional::option).map(size),
        _ => None,
    };
    VALUE_BYTES + content.unwrap_or(0)
}

/// Takes a value to keep it. A borrowed one is copied, and the copy is counted.
pub(super) fn keep(value: Value<'_>, meter: &Meter<'_>) -> Result<Box<AnyValue>, Stop> {
    if value.is_borrowed() {
        meter.allocate(size(&*value))?;
    }
    Ok(value.into_owned())
}

/// The error for an operator or function that does not take values of these types. `null` is a missing value.
pub(super) fn wrong_types<'a>(operation: &str, operands: impl IntoIterator<Item = &'a AnyValue> + Clone) -> Stop {
    if operands.clone().into_iter().any(is_null) {
        return Stop::NULL;
    }
    let types: Vec<&str> = operands.into_iter().map(|operand| operand.get_type().name()).collect();
    Stop::error(format!("`{operation}` does not take ({})", types.join(", ")))
}
