//! Calling CEL's functions within the budget.
//!
//! Most calls go to the `cel` crate, once their cost has been counted. The searches in strings are done here, because
//! the crate can call a method only on copies of its arguments, and compiles a pattern at every call.

use cel::ExecutionError;
use cel::common::ast::{CallExpr, Expr, IdedExpr};
use cel::common::types::{CelDouble, CelInt, CelList, Kind};
use cel::common::value::CowVal;

use super::environment::{EXTENDED, ROOT_CONTEXT, SORT_BY_KEYS, written_name};
use super::exact;
use super::long_number::LongNumber;
use super::operators::comparison_steps;
use super::pattern::Pattern;
use super::value::{
    AnyValue, VALUE_BYTES, Value, as_double, as_int, as_list, as_text, boolean, is_null, keep, kind, present, size,
    wrong_types,
};
use crate::budget::Meter;
use crate::failure::Stop;

/// What finding and calling one of the crate's functions costs, apart from the function's own work.
const STEPS_PER_CALL: usize = 8;

/// Searching this many bytes of a string counts as one step.
const BYTES_SEARCHED_PER_STEP: usize = 128;

/// The crate has these only for doubles. JSON has one kind of number, so `12` must work wherever `12.5` does.
const DOUBLE_FUNCTIONS: [&str; 7] =
    ["math.ceil", "math.floor", "math.round", "math.trunc", "math.isInf", "math.isNaN", "math.isFinite"];

/// Only these functions take `null`. For any other, it is a value that the message lacks.
const NULL_FUNCTIONS: [&str; 5] = ["type", "dyn", "orValue", "optional.of", "optional.ofNonZeroValue"];

/// How a call is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Style {
    /// `name(a, b)`.
    Global,
    /// `a.name(b)`.
    Method,
}

/// The function that one call names. It need not exist.
pub(super) struct Function {
    pub name: String,
    pub style: Style,
    /// For `matches` with a literal pattern, the result of [`Pattern::precompile`].
    pub pattern: Result<Option<Pattern>, String>,
    /// The call as a method, with variables for its arguments. This is the only way to reach the crate's methods.
    method_call: IdedExpr,
}

impl Function {
    /// `arity` includes a method's receiver.
    pub(super) fn new(name: String, style: Style, arity: usize) -> Self {
        let variable = |position| IdedExpr { id: 0, expr: Expr::Ident(argument_name(position)) };
        let target = Some(Box::new(variable(0)));
        let call = CallExpr { func_name: name.clone(), target, args: (1..arity).map(variable).collect() };
        Self { name, style, pattern: Ok(None), method_call: IdedExpr { id: 0, expr: Expr::Call(call) } }
    }

    pub(super) fn call<'a>(&self, mut arguments: Vec<Value<'a>>, meter: &Meter<'_>) -> Result<Value<'a>, Stop> {
        if let Some(result) = self.search(&arguments, meter)? {
            return Ok(result);
        }
        let name = self.name.as_str();
        if arguments.iter().any(|argument| is_null(&**argument)) && !NULL_FUNCTIONS.contains(&name) {
            return Err(Stop::NULL);
        }
        if name == "value" && arguments.iter().all(|optional| present(&**optional).is_none()) {
            return Err(Stop::missing("`value` was called on an empty optional"));
        }
        meter.spend(STEPS_PER_CALL)?;
        exact::check_arguments(name, &arguments)?;
        for argument in &mut arguments {
            exact::prepare_argument(name, argument, meter)?;
        }
        match (name, &mut arguments[..]) {
            // Both ways to write `size` are the same function, and the global one needs no copy.
            ("size", [value]) => {
                meter.spend(as_text(&**value).map_or(0, str::len) / BYTES_SEARCHED_PER_STEP)?;
                return self.call_global(arguments);
            }
            ("type" | "dyn", _) if self.style == Style::Global => return self.call_global(arguments),
            ("sort", [list]) if self.style == Style::Method => {
                if let Some(keys) = mixed_numbers_as_doubles(&**list, meter)? {
                    arguments.push(keys);
                    return Self::new(SORT_BY_KEYS.into(), Style::Method, 2).call(arguments, meter);
                }
            }
            (SORT_BY_KEYS, [_, keys]) => {
                if let Some(doubles) = mixed_numbers_as_doubles(&**keys, meter)? {
                    *keys = doubles;
                }
            }
            (_, [number]) if DOUBLE_FUNCTIONS.contains(&name) => {
                if let Some(double) = as_double(&**number) {
                    *number = CowVal::owned(CelDouble::from(double));
                }
            }
            _ => {}
        }
        meter.allocate(largest_result(name, &arguments))?;
        meter.spend(comparisons(name, &arguments))?;
        match self.style {
            Style::Global => self.call_global(arguments),
            Style::Method => self.call_method(arguments, meter),
        }
    }

    /// Answers a call that searches in a string. Returns `None` for any other call.
    fn search(&self, arguments: &[Value<'_>], meter: &Meter<'_>) -> Result<Option<Value<'static>>, Stop> {
        let [text, wanted, rest @ ..] = arguments else { return Ok(None) };
        let (Some(text), Some(wanted)) = (as_text(&**text), as_text(&**wanted)) else { return Ok(None) };
        let read = |bytes: usize| meter.spend(1 + bytes / BYTES_SEARCHED_PER_STEP);
        let found = match (self.name.as_str(), self.style, rest) {
            ("matches", _, []) => match &self.pattern {
                Ok(Some(pattern)) => pattern.is_match(text, meter)?,
                _ => Pattern::compile(wanted, meter)?.is_match(text, meter)?,
            },
            ("contains", Style::Method, []) => {
                read(text.len() + wanted.len())?;
                text.contains(wanted)
            }
            ("startsWith", Style::Method, []) => {
                read(wanted.len())?;
                text.starts_with(wanted)
            }
            ("endsWith", Style::Method, []) => {
                read(wanted.len())?;
                text.ends_with(wanted)
            }
            ("indexOf" | "lastIndexOf", Style::Method, [] | [_]) => {
                /// Finding a position walks the characters, which is slower than a plain search.
                const PASSES: usize = 8;
                read(PASSES * (text.len() + wanted.len()))?;
                let start = match rest.first().map(|start| as_int(&**start)) {
                    Some(None) => return Ok(None),
                    given => given.flatten(),
                };
                return Ok(Some(CowVal::owned(CelInt::from(self.position(text, wanted, start)?))));
            }
            _ => return Ok(None),
        };
        Ok(Some(boolean(found)))
    }

    /// `indexOf` and `lastIndexOf`, which count in characters. The crate's own refuse to start at the end of the text,
    /// so that `''.indexOf('a', 0)` fails where CEL gives -1, and they take time by the product of the two lengths.
    fn position(&self, text: &str, wanted: &str, start: Option<i64>) -> Result<i64, Stop> {
        let mut boundaries = text.char_indices().map(|(offset, _)| offset).chain([text.len()]);
        let start = match start.map(|start| usize::try_from(start).map(|start| boundaries.nth(start))) {
            None => None,
            Some(Ok(Some(offset))) => Some(offset),
            Some(Ok(None)) if wanted.is_empty() => Some(text.len()),
            Some(_) => return Err(self.failed()),
        };
        let found = if self.name == "indexOf" {
            let start = start.unwrap_or(0);
            text[start..].find(wanted).map(|offset| start + offset)
        } else {
            let end = start.map_or(text.len(), |start| text.floor_char_boundary(start + wanted.len()));
            text[..end].rfind(wanted)
        };
        Ok(found.map_or(-1, |offset| text[..offset].chars().count() as i64))
    }

    fn call_global<'a>(&self, arguments: Vec<Value<'a>>) -> Result<Value<'a>, Stop> {
        match EXTENDED.find_overload(&self.name, &arguments) {
            Some(overload) => overload(arguments).map_err(|_quotes_the_values| self.failed()),
            None => Err(wrong_types(written_name(&self.name), arguments.iter().map(|argument| &**argument))),
        }
    }

    fn call_method(&self, arguments: Vec<Value<'_>>, meter: &Meter<'_>) -> Result<Value<'static>, Stop> {
        let mut context = ROOT_CONTEXT.new_inner_scope();
        for (position, argument) in arguments.into_iter().enumerate() {
            context.add_variable_as_val(argument_name(position), keep(argument, meter)?);
        }
        let name = written_name(&self.name);
        match cel::Value::resolve_val(&self.method_call, &context) {
            Ok(result) => Ok(CowVal::Owned(result.into_owned())),
            Err(ExecutionError::UndeclaredReference(_)) => Err(Stop::error(format!("there is no method `{name}`"))),
            Err(ExecutionError::NoSuchOverload(overload)) => {
                Err(Stop::error(format!("`{name}` does not take ({})", overload.argument_types().join(", "))))
            }
            Err(_) => Err(self.failed()),
        }
    }

    /// The error for a call with the right types and the wrong values. The crate's own messages are left out, since
    /// they quote the values.
    fn failed(&self) -> Stop {
        let name = written_name(&self.name);
        let cause = match name {
            "bool" | "double" | "int" | "string" | "uint" => "cannot convert its argument",
            "timestamp" => "needs a time such as 2030-01-31T12:00:00Z",
            "duration" => "needs a duration such as 90s or 1h30m",
            "charAt" | "indexOf" | "lastIndexOf" | "slice" | "substring" => "was given a position that is out of range",
            "sort" | "sortBy" => "needs values of one type that can be compared",
            "join" => "needs a list of strings",
            "format" => "has a clause that does not fit its argument",
            "math.greatest" | "math.least" => "needs at least one number, and nothing else",
            _ if name.starts_with("get") => "was given an unknown time zone",
            _ => "was given a value that is out of range",
        };
        Stop::error(format!("`{name}` {cause}"))
    }
}

fn argument_name(position: usize) -> String {
    format!("@{position}")
}

/// The elements as doubles, for a list of numbers of more than one type. The crate sorts only values of one type.
fn mixed_numbers_as_doubles(list: &AnyValue, meter: &Meter<'_>) -> Result<Option<Value<'static>>, Stop> {
    let elements = as_list(list).unwrap_or_default();
    meter.allocate(elements.len() * VALUE_BYTES)?;
    let has_long_number = elements.iter().any(|element| LongNumber::of(&**element).is_some());
    if !has_long_number && elements.windows(2).all(|pair| kind(&*pair[0]) == kind(&*pair[1])) {
        return Ok(None);
    }
    let double = |element: &AnyValue| Some(Box::new(CelDouble::from(as_double(element)?)) as Box<AnyValue>);
    let doubles: Option<Vec<_>> = elements.iter().map(|element| double(&**element)).collect();
    Ok(doubles.map(|doubles| CowVal::owned(CelList::from(doubles))))
}

/// The most bytes that a call's result can take. Most results are no larger than the arguments.
fn largest_result(name: &str, arguments: &[Value<'_>]) -> usize {
    /// A double is written with up to 309 digits and 100 decimals, which is under this many times its size.
    const FORMAT_GROWTH: usize = 7;
    let input: usize = arguments.iter().map(|argument| size(&**argument)).sum();
    let text = |position: usize| arguments.get(position).and_then(|value| as_text(&**value)).unwrap_or_default();
    let count = |position: usize| usize::try_from(as_int(&**arguments.get(position)?)?).ok();
    let occurrences = |limit: Option<usize>| text(0).matches(text(1)).take(limit.unwrap_or(usize::MAX)).count();
    let growth = match (name, arguments) {
        ("replace", _) => occurrences(count(3)).saturating_mul(text(2).len()),
        ("split", _) => (occurrences(count(2)) + 1) * VALUE_BYTES,
        ("join", [list, _]) => as_list(&**list).map_or(0, <[_]>::len).saturating_mul(text(1).len()),
        ("lists.range", _) => count(0).unwrap_or(0).saturating_mul(VALUE_BYTES),
        ("format", _) => input * FORMAT_GROWTH,
        ("strings.quote", _) => input,
        _ => 0,
    };
    input.saturating_add(growth)
}

/// The steps for the comparisons that a call makes between the elements of a list.
fn comparisons(name: &str, arguments: &[Value<'_>]) -> usize {
    let Some(list) = arguments.last().filter(|list| kind(&***list) == Kind::List) else { return 0 };
    let elements = as_list(&**list).unwrap_or_default();
    match name {
        "distinct" => {
            let with_earlier = elements.iter().enumerate().map(|(earlier, value)| comparison_steps(&**value, earlier));
            with_earlier.fold(0, usize::saturating_add)
        }
        "sort" | SORT_BY_KEYS => comparison_steps(&**list, elements.len().max(1).ilog2() as usize),
        _ => 0,
    }
}
