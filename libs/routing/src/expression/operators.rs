//! CEL's binary operators and look-ups, with their costs.
//!
//! The crate copies both operands into the error for a wrong type, however large they are. So each function here
//! checks the types before it calls the crate.

use std::cmp::Ordering;

use cel::ExecutionError;
use cel::common::ast::operators;
use cel::common::types::{CelDouble, Kind};
use cel::common::value::{CowVal, Val};

use super::long_number::{LongNumber, rounded};
use super::value::{AnyValue, VALUE_BYTES, Value, as_double, as_list, boolean, is_container, kind, size, wrong_types};
use crate::budget::Meter;
use crate::failure::Stop;

/// Comparing this many bytes of strings or numbers counts as one step.
const BYTES_COMPARED_PER_STEP: usize = 512;

/// An operator that evaluates both of its operands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operator {
    Equal,
    NotEqual,
    In,
    Order(Order),
    Arithmetic(Arithmetic),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

/// Each operator, with its name in the crate's tree and its symbol.
const OPERATORS: [(Operator, &str, &str); 12] = [
    (Operator::Equal, operators::EQUALS, "=="),
    (Operator::NotEqual, operators::NOT_EQUALS, "!="),
    (Operator::In, operators::IN, "in"),
    (Operator::Order(Order::Less), operators::LESS, "<"),
    (Operator::Order(Order::LessOrEqual), operators::LESS_EQUALS, "<="),
    (Operator::Order(Order::Greater), operators::GREATER, ">"),
    (Operator::Order(Order::GreaterOrEqual), operators::GREATER_EQUALS, ">="),
    (Operator::Arithmetic(Arithmetic::Add), operators::ADD, "+"),
    (Operator::Arithmetic(Arithmetic::Subtract), operators::SUBSTRACT, "-"),
    (Operator::Arithmetic(Arithmetic::Multiply), operators::MULTIPLY, "*"),
    (Operator::Arithmetic(Arithmetic::Divide), operators::DIVIDE, "/"),
    (Operator::Arithmetic(Arithmetic::Remainder), operators::MODULO, "%"),
];

impl Operator {
    pub(super) fn from_function(function: &str) -> Option<Self> {
        OPERATORS.into_iter().find_map(|(operator, name, _)| (name == function).then_some(operator))
    }

    pub(super) fn symbol(self) -> &'static str {
        OPERATORS.into_iter().find_map(|(operator, _, symbol)| (operator == self).then_some(symbol)).unwrap_or("?")
    }

    pub(super) fn apply(self, left: &AnyValue, right: &AnyValue, meter: &Meter<'_>) -> Result<Value<'static>, Stop> {
        let result = match self {
            Self::Equal => Some(boolean(equals(left, right, meter)?)),
            Self::NotEqual => Some(boolean(!equals(left, right, meter)?)),
            Self::In => contains(right, left, meter)?.map(boolean),
            Self::Order(order) => {
                compare(rounded(left), rounded(right), meter)?.map(|found| boolean(order.allows(found)))
            }
            Self::Arithmetic(arithmetic) => arithmetic.apply(left, right, meter)?,
        };
        result.ok_or_else(|| wrong_types(self.symbol(), [left, right]))
    }
}

impl Order {
    fn allows(self, found: Ordering) -> bool {
        match self {
            Self::Less => found.is_lt(),
            Self::LessOrEqual => found.is_le(),
            Self::Greater => found.is_gt(),
            Self::GreaterOrEqual => found.is_ge(),
        }
    }
}

/// The steps for comparing `value` with `count` others.
pub(super) fn comparison_steps(value: &AnyValue, count: usize) -> usize {
    let bytes_per_step = if is_container(value) { VALUE_BYTES } else { BYTES_COMPARED_PER_STEP };
    size(value).saturating_mul(count) / bytes_per_step
}

fn equals(left: &AnyValue, right: &AnyValue, meter: &Meter<'_>) -> Result<bool, Stop> {
    let length = |value: &AnyValue| value.as_sizer().map(|sizer| *sizer.size().inner());
    let needs_content = match (kind(left), kind(right)) {
        (Kind::List, Kind::List) | (Kind::Map, Kind::Map) => length(left) == length(right),
        (Kind::String, Kind::String) | (Kind::Bytes, Kind::Bytes) => size(left) == size(right),
        (Kind::Opaque, Kind::Opaque) => true,
        _ => false,
    };
    if needs_content {
        meter.spend(comparison_steps(left, 1))?;
    }
    Ok(are_equal(left, right))
}

/// The crate's numbers do not know a [`LongNumber`], so that one has to be asked.
fn are_equal(left: &AnyValue, right: &AnyValue) -> bool {
    LongNumber::of(right).map_or_else(|| left.equals(right), |number| number.equals(left))
}

/// Returns `None` if the types do not fit.
fn contains(container: &AnyValue, wanted: &AnyValue, meter: &Meter<'_>) -> Result<Option<bool>, Stop> {
    if let Some(elements) = as_list(container) {
        let position = elements.iter().position(|element| are_equal(wanted, &**element));
        let compared = position.unwrap_or(elements.len()) + 1;
        meter.spend(comparison_steps(wanted, compared))?;
        return Ok(Some(position.is_some()));
    }
    meter.spend(size(wanted) / VALUE_BYTES)?;
    Ok(container.as_container().and_then(|map| map.contains(wanted).ok()))
}

/// Returns `None` if the types do not fit.
fn compare(left: &AnyValue, right: &AnyValue, meter: &Meter<'_>) -> Result<Option<Ordering>, Stop> {
    let are_numbers = as_double(left).is_some() && as_double(right).is_some();
    let Some(comparer) = left.as_comparer().filter(|_| are_numbers || kind(left) == kind(right)) else {
        return Ok(None);
    };
    meter.spend(size(left).min(size(right)) / BYTES_COMPARED_PER_STEP)?;
    match comparer.compare(right) {
        Err(_) if are_numbers => Err(Stop::error("NaN cannot be compared")),
        compared => Ok(compared.ok()),
    }
}

impl Arithmetic {
    /// Returns `None` if the types do not fit.
    fn apply(self, left: &AnyValue, right: &AnyValue, meter: &Meter<'_>) -> Result<Option<Value<'static>>, Stop> {
        let has_double = kind(left) == Kind::Double || kind(right) == Kind::Double;
        if has_double && let (Some(left), Some(right)) = (as_double(left), as_double(right)) {
            return Ok(Some(CowVal::owned(CelDouble::from(self.on_doubles(left, right)))));
        }
        let is_fixed_size = |value| matches!(kind(value), Kind::Int | Kind::UInt | Kind::Timestamp | Kind::Duration);
        match (kind(left), kind(right)) {
            (Kind::String, Kind::String) | (Kind::Bytes, Kind::Bytes) | (Kind::List, Kind::List | Kind::Map)
                if self == Self::Add =>
            {
                meter.allocate(size(left) + size(right))?;
            }
            _ if is_fixed_size(left) && is_fixed_size(right) => {}
            _ => return Ok(None),
        }
        let result = match self {
            Self::Add => left.as_adder().map(|left| left.add(right)),
            Self::Subtract => left.as_subtractor().map(|left| left.sub(right)),
            Self::Multiply => left.as_multiplier().map(|left| left.mul(right)),
            Self::Divide => left.as_divider().map(|left| left.div(right)),
            Self::Remainder => left.as_modder().map(|left| left.modulo(right)),
        };
        match result {
            Some(Ok(value)) => Ok(Some(CowVal::Owned(value.into_owned()))),
            Some(Err(ExecutionError::DivisionByZero(_) | ExecutionError::RemainderByZero(_))) => {
                Err(Stop::error("it divides by zero"))
            }
            Some(Err(ExecutionError::Overflow(..) | ExecutionError::FunctionError { .. })) => {
                Err(Stop::error(format!("the result of `{}` is out of range", Operator::Arithmetic(self).symbol())))
            }
            Some(Err(_)) | None => Ok(None),
        }
    }

    fn on_doubles(self, left: f64, right: f64) -> f64 {
        match self {
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left * right,
            Self::Divide => left / right,
            Self::Remainder => left % right,
        }
    }
}

/// What a look-up in a map or a list found.
pub(super) enum Lookup<'a> {
    Found(Value<'a>),
    /// The map lacks the key, or the list is too short.
    Absent,
    /// The container is neither a map nor a list, or it cannot have such a key.
    WrongTypes,
}

pub(super) fn look_up<'a>(container: &'a AnyValue, key: &AnyValue, meter: &Meter<'_>) -> Result<Lookup<'a>, Stop> {
    let is_whole = |number: f64| number.fract() == 0.0 && number.abs() < i64::MAX as f64;
    let key_fits = match kind(container) {
        Kind::List => as_double(key).is_some_and(is_whole),
        Kind::Map => !is_container(key),
        _ => false,
    };
    let Some(indexer) = container.as_indexer().filter(|_| key_fits) else { return Ok(Lookup::WrongTypes) };
    meter.spend(size(key) / VALUE_BYTES)?;
    // For a key that is absent the crate builds an error, which costs more than to ask first.
    if kind(container) == Kind::Map && container.as_container().is_some_and(|map| map.contains(key) == Ok(false)) {
        return Ok(Lookup::Absent);
    }
    Ok(match indexer.get(key) {
        Ok(value) => Lookup::Found(value),
        Err(ExecutionError::NoSuchKey(_) | ExecutionError::IndexOutOfBounds(_)) => Lookup::Absent,
        Err(_) => Lookup::WrongTypes,
    })
}
