//! A value that keeps the digits of a JSON number which CEL's own types would round.

use std::any::Any;

use cel::common::types::{CelDouble, DOUBLE_TYPE, Kind, Type};
use cel::common::value::{StaticVal, Val};

static DOUBLE: Type = DOUBLE_TYPE;

/// From here on a double stands for several whole numbers.
pub(super) const FIRST_INEXACT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

/// A double is sure to keep this many digits, and may change a number that is written with more.
const MAX_DOUBLE_DIGITS: usize = f64::DIGITS as usize;

/// A JSON number that neither a 64-bit integer nor a double is sure to hold.
///
/// It is compared and calculated with as a double. It is written out as it came.
#[derive(Clone, Debug)]
pub(crate) struct LongNumber {
    written: String,
    rounded: CelDouble,
}

impl LongNumber {
    /// The value of a JSON number that is no 64-bit integer.
    pub(crate) fn or_double(written: &str, rounded: f64) -> Box<dyn Val> {
        let digits = written.bytes().filter(u8::is_ascii_digit).count();
        let has_underflowed = !rounded.is_normal() && written.contains(['e', 'E']);
        if digits > MAX_DOUBLE_DIGITS || rounded.abs() >= FIRST_INEXACT || has_underflowed {
            Box::new(Self { written: written.into(), rounded: rounded.into() })
        } else {
            Box::new(CelDouble::from(rounded))
        }
    }

    pub(super) fn of<'a>(value: &'a (dyn Val + 'static)) -> Option<&'a Self> {
        if value.get_type().kind() == Kind::Double { value.downcast_ref() } else { None }
    }

    pub(super) fn written(&self) -> &str {
        &self.written
    }

    pub(super) fn rounded(&self) -> &CelDouble {
        &self.rounded
    }

    /// Whether its double stands for several whole numbers.
    pub(super) fn is_beyond_doubles(&self) -> bool {
        self.rounded.abs() >= FIRST_INEXACT
    }

    pub(super) fn is_integer(&self) -> bool {
        !self.written.contains(['.', 'e', 'E'])
    }
}

/// A [`LongNumber`] as the double that the crate's operators know. Any other value is returned as it is.
pub(super) fn rounded<'a>(value: &'a (dyn Val + 'static)) -> &'a (dyn Val + 'static) {
    LongNumber::of(value).map_or(value, |number| number.rounded())
}

impl Val for LongNumber {
    fn get_type(&self) -> &Type {
        &DOUBLE
    }

    fn cel_type() -> &'static Type {
        &DOUBLE
    }

    fn equals(&self, other: &dyn Val) -> bool {
        match other.downcast_ref::<Self>() {
            Some(other) if self.is_integer() && other.is_integer() => self.written == other.written,
            Some(other) => self.rounded == other.rounded,
            None => self.rounded.equals(other),
        }
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(self.clone())
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

impl StaticVal for LongNumber {}
