//! Using the values that stand in for parts of a message: a long number, and what could not be read.

use std::any::Any;

use cel::common::types::{CelList, CelString, ERROR_TYPE, Kind, Type};
use cel::common::value::{CowVal, StaticVal, Val};

use super::long_number::LongNumber;
use super::value::{AnyValue, Value, as_list, as_text, keep, kind};
use crate::body::Unreadable;
use crate::budget::Meter;
use crate::failure::Stop;

static ERROR: Type = ERROR_TYPE;

/// Fails if a function would give other digits than a [`LongNumber`] among its arguments has.
pub(super) fn check_arguments(function: &str, arguments: &[Value<'_>]) -> Result<(), Stop> {
    let is_inexact = |value: &AnyValue| LongNumber::of(value).is_some_and(LongNumber::is_beyond_doubles);
    let would_change = match (function, arguments) {
        ("int" | "uint", [number]) => is_inexact(&**number),
        // `format` gets a long integer as a text, and `%x` would then give that text's bytes.
        ("format", [pattern, values]) => {
            as_text(&**pattern).is_some_and(|pattern| pattern.contains("%x") || pattern.contains("%X"))
                && as_list(&**values).is_some_and(|values| values.iter().any(|value| is_inexact(&**value)))
        }
        _ => false,
    };
    if would_change {
        Err(Stop::error(format!("`{function}` was given a number that is too large to be exact")))
    } else {
        Ok(())
    }
}

/// Replaces the [`LongNumber`]s in a function's argument, which the crate's functions do not know.
pub(super) fn prepare_argument(function: &str, argument: &mut Value<'_>, meter: &Meter<'_>) -> Result<(), Stop> {
    let replacement = |number: &LongNumber| -> Box<AnyValue> {
        match function {
            "string" => Box::new(CelString::from(number.written().to_owned())),
            "format" if number.is_integer() => Box::new(CelString::from(number.written().to_owned())),
            _ => Box::new(*number.rounded()),
        }
    };
    let only_passes_it_on = || matches!(function, "dyn" | "orValue" | "optional.of" | "optional.ofNonZeroValue");
    if let Some(number) = LongNumber::of(&**argument).filter(|_| !only_passes_it_on()) {
        *argument = CowVal::Owned(replacement(number));
    } else if let Some(elements) = as_list(&**argument)
        && matches!(function, "format" | "math.@max" | "math.@min")
        && elements.iter().any(|element| LongNumber::of(&**element).is_some())
    {
        let replace = |element: &AnyValue| match LongNumber::of(element) {
            Some(number) => Ok(replacement(number)),
            None => keep(CowVal::Borrowed(element), meter),
        };
        let replaced: Vec<_> = elements.iter().map(|element| replace(&**element)).collect::<Result<_, _>>()?;
        *argument = CowVal::owned(CelList::from(replaced));
    }
    Ok(())
}

/// In a list or a map, this stands for the value that could not be read. It fails only the expressions that use it.
impl Val for Unreadable {
    fn get_type(&self) -> &Type {
        &ERROR
    }

    fn cel_type() -> &'static Type {
        &ERROR
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(*self)
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

impl StaticVal for Unreadable {}

/// Fails if the value stands for one that could not be read.
pub(super) fn check_readable(value: &AnyValue) -> Result<(), Stop> {
    if kind(value) != Kind::Error {
        return Ok(());
    }
    value.downcast_ref::<Unreadable>().map_or(Ok(()), |unreadable| Err((*unreadable).into()))
}
